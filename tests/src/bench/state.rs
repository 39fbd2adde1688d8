//! Views whose state is larger than memory, and restarts that take it up again.

use std::fs::File;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::handwritten::Handwritten;
use super::items::Items;
use super::report::{Figure, Reach, grouped};
use super::{Bench, Session, percentile, timed};
use crate::Server;

const LARGER: &str = "larger";
const RESTART: &str = "restart";

const FACTS: usize = 20_000_000;
const FACTS_AN_OWNER: usize = 10;
const CHANGES: usize = 300;
const LATEST: &str = "
    CREATE MATERIALIZED VIEW latest AS
    SELECT f.owner, max(f.tag || o.region) AS tag FROM facts f JOIN owners o ON o.id = f.owner GROUP BY f.owner";

pub fn parts() -> Vec<String> {
    [LARGER, RESTART].map(str::to_owned).into()
}

pub fn run(bench: &Bench) -> Result<()> {
    if bench.wants(LARGER) {
        larger_than_memory(bench)?;
    }
    if bench.wants(RESTART) {
        let [small, large] = [10, 100].map(|factors| restarts(bench, factors));
        for ((signal, seconds), (small, large)) in
            [("SIGTERM", 1), ("kill -9", 3)].into_iter().zip(small?.into_iter().zip(large?))
        {
            let label = |(rows, _): (u64, _)| {
                format!("{signal}, write, read: {} rows", grouped(rows as usize))
            };
            let limit = Figure::Time(Duration::from_secs(seconds));
            bench.report.under(&label(small), Ok(Figure::Time(small.1)), limit);
            let peers = [("a tenth", Some(Ok(Figure::Time(small.1))), Some(Reach::Within(2.0)))];
            bench.report.compare(&label(large), Ok(Figure::Time(large.1)), &peers);
        }
    }
    Ok(())
}

/// Facts with 48 random hexadecimal digits each. Fact `id` has owner `id % owners`.
struct Facts {
    owners: usize,
}

impl Facts {
    fn tag(id: usize) -> String {
        let random = &mut rand::rngs::SmallRng::seed_from_u64(id as u64);
        format!("{:032x}{:016x}", random.random::<u128>(), random.random::<u64>())
    }

    fn line(&self, id: usize) -> String {
        format!("{id}|{}|{}\n", id % self.owners, Facts::tag(id))
    }

    fn owner_lines(&self) -> impl Iterator<Item = String> {
        (0..self.owners).map(|id| format!("{id}|{}\n", id % 100))
    }

    fn load(&self, session: &mut Session) -> Result<()> {
        session.run(
            "CREATE TABLE facts (id bigint PRIMARY KEY, owner bigint, tag text);
             CREATE TABLE owners (id bigint PRIMARY KEY, region bigint)",
        )?;
        let mut file = std::io::BufWriter::new(tempfile::NamedTempFile::new()?);
        (0..self.owners * FACTS_AN_OWNER)
            .try_for_each(|id| file.write_all(self.line(id).as_bytes()))?;
        let file = file.into_inner()?;
        session.loading(|session| session.copy("facts", file.reopen()?))?;
        session.copy("owners", String::from_iter(self.owner_lines()).as_bytes())
    }

    /// The greatest tag of an owner whose facts from `first` on are there.
    fn latest(&self, owner: usize, first: usize) -> String {
        let tags = (first..FACTS_AN_OWNER).map(|nth| Facts::tag(owner + nth * self.owners));
        format!("{}{}", tags.max().unwrap_or_default(), owner % 100)
    }

    /// Each round deletes the first fact of owners that no other round has.
    fn median_change(
        &self,
        round: usize,
        mut change: impl FnMut(usize) -> Result<Vec<String>>,
    ) -> Result<Figure> {
        let (mut owners, mut times) = (Vec::from_iter((round..self.owners).step_by(4)), Vec::new());
        let random = &mut StdRng::seed_from_u64(4);
        for _ in 0..CHANGES.min(owners.len()) {
            let owner = owners.swap_remove(random.random_range(0..owners.len()));
            let (rows, time) = timed(|| change(owner))?;
            ensure!(
                rows == [format!("{owner}|{}", self.latest(owner, 1))],
                "owner {owner} has {rows:?}"
            );
            times.push(time);
        }
        Ok(Figure::Time(percentile(&times, 50)))
    }

    fn change(&self, session: &mut Session, round: usize) -> Result<Figure> {
        self.median_change(round, |owner| {
            session.run(&format!("DELETE FROM facts WHERE id = {owner}"))?;
            session.rows(&format!("SELECT * FROM latest WHERE owner = {owner}"))
        })
    }

    fn build(&self, session: &mut Session) -> Result<Figure> {
        let read = format!("SELECT tag FROM latest WHERE owner = {}", self.owners - 1);
        let ((), time) = timed(|| {
            session.run(LATEST)?;
            session.loading(|session| session.expect(&read, &self.latest(self.owners - 1, 0)))
        })?;
        Ok(Figure::Time(time))
    }
}

/// Waits until every dataflow has saved its state.
fn await_saved(bench: &Bench, session: &mut Session) -> Result<()> {
    let deadline = Instant::now() + bench.time_limit();
    let unsaved = "SELECT id FROM freshet_catalog.dataflows WHERE saved_at IS NULL AND arranged_rows >= 100000";
    loop {
        std::thread::sleep(bench.seconds(0.3).max(Duration::from_millis(150)));
        if session.rows(unsaved)?.is_empty() {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "the state has not been saved");
    }
}

/// So that pages come from the disk itself.
fn evict_from_system_cache(server: &Server) -> Result<()> {
    for path in server.state_files() {
        let file = File::open(path)?;
        file.sync_all()?;
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

fn larger_than_memory(bench: &Bench) -> Result<()> {
    let facts = Facts { owners: 4 * (bench.size(FACTS, 400) / FACTS_AN_OWNER / 4) };
    let mut server = bench.freshet();
    let session = &mut bench.connect(server.endpoint())?;
    facts.load(session)?;
    bench.settle(&server);
    let ample_build = facts.build(session)?;
    session.run("CREATE INDEX ON latest (owner)")?;
    await_saved(bench, session)?;
    bench.settle(&server);
    let (ample_change, (rows, bytes)) = (facts.change(session, 0)?, session.arranged()?);
    bench
        .report
        .figure(&format!("state of {} rows", grouped(rows as usize)), Ok(Figure::Bytes(bytes)));
    session.run("DROP MATERIALIZED VIEW latest")?;

    let megabytes = (bytes >> 23).max(128);
    server.terminate();
    server.restart_with_flags(&["--memory", &megabytes.to_string()]);
    bench.settle(&server);
    let session = &mut bench.connect(server.endpoint())?;
    let build = bench.attempt(|| facts.build(session))?;
    let peak = server.peak_memory().context("this figure needs Linux's /proc")?;
    let dbsp = on_dbsp(bench, &facts, megabytes)?;
    let peers = [
        ("ample memory", Some(Ok(ample_build)), Some(Reach::Within(3.0))),
        ("dbsp", dbsp.map(|it| it.map(|[build, ..]| build)), None),
    ];
    bench.report.compare(&format!("build with --memory {megabytes}"), build, &peers);
    let peers = [
        ("--memory", Some(Ok(Figure::Bytes(megabytes << 20))), Some(Reach::Within(1.0))),
        ("dbsp", dbsp.map(|it| it.map(|[.., peak]| peak)), None),
    ];
    bench.report.compare("  peak memory", Ok(Figure::Bytes(peak)), &peers);
    if build.is_ok() {
        session.run("CREATE INDEX ON latest (owner)")?;
        await_saved(bench, session)?;
        bench.settle(&server);
        let disk = session.rows("SELECT sum(disk_bytes) FROM freshet_catalog.dataflows")?.concat();
        bench.report.figure("  state on disk", Ok(Figure::Bytes(disk.parse()?)));
        let in_memory = ("ample memory", Some(Ok(ample_change)), Some(Reach::Within(5.0)));
        let peers = [in_memory, ("dbsp", dbsp.map(|it| it.map(|[_, change, _]| change)), None)];
        bench.report.compare("one change on a cold key", Ok(facts.change(session, 1)?), &peers);
        evict_from_system_cache(&server)?;
        bench.report.compare(
            "  past the system's cache too",
            Ok(facts.change(session, 2)?),
            &[in_memory],
        );
    }
    Ok(())
}

/// The build, one change, and the peak of memory.
fn on_dbsp(
    bench: &Bench,
    facts: &Facts,
    megabytes: u64,
) -> Result<Option<super::Outcome<[Figure; 3]>>> {
    let folder = tempfile::tempdir()?;
    let storage = [folder.path().as_os_str().to_owned(), megabytes.to_string().into()];
    let Some(mut dbsp) = Handwritten::start_with(bench, "dbsp", "latest", &storage)? else {
        return Ok(None);
    };
    let owners = String::from_iter(facts.owner_lines().map(|line| format!("+owner|{line}")));
    let piece = |ids: &[usize]| {
        String::from_iter(ids.iter().map(|id| format!("+fact|{}", facts.line(*id))))
    };
    let ids = Vec::from_iter(0..facts.owners * FACTS_AN_OWNER);
    let pieces = Vec::from_iter([owners].into_iter().chain(ids.chunks(100_000).map(piece)));
    bench
        .attempt(|| {
            let ((), build) = timed(|| {
                pieces.iter().try_for_each(|it| dbsp.send(it).and_then(|()| dbsp.commit()))
            })?;
            let change = facts.median_change(1, |owner| {
                dbsp.send(&format!("-fact|{}", facts.line(owner)))?;
                dbsp.commit()?;
                dbsp.rows_starting_with(&format!("{owner}|"))
            })?;
            Ok([Figure::Time(build), change, Figure::Bytes(dbsp.peak_memory().unwrap_or(0))])
        })
        .map(Some)
}

/// From the start of the process to the read after a write, with the arranged rows: after SIGTERM and after a kill.
fn restarts(bench: &Bench, factors: i64) -> Result<[(u64, Duration); 2]> {
    let mut server = bench.freshet();
    let session = &mut bench.connect(server.endpoint())?;
    let count = Items::load(session, bench.size(1_000_000, 100))?.values.len() as i64;
    session.run(&format!(
        "CREATE TABLE factors AS SELECT generate_series(1, {factors}) AS factor;
         CREATE MATERIALIZED VIEW greatest AS
         SELECT owner, max(value * {factors} + factor) AS product FROM items, factors GROUP BY owner"
    ))?;
    session.loading(|session| {
        session.run("SELECT FROM greatest LIMIT 1; CREATE INDEX ON greatest (owner)")
    })?;
    await_saved(bench, session)?;
    bench.settle(&server);
    let rows = session.arranged()?.0;
    let write_and_read = |server: &Server, id: i64| {
        let session = &mut bench.connect(server.endpoint())?;
        session.run(&format!("UPDATE items SET value = {} WHERE id = {id}", count + id))?;
        let read = format!("SELECT product FROM greatest WHERE owner = {id}");
        session.expect(&read, &((count + id + 1) * factors).to_string())
    };
    let mut restart = |id, is_orderly| {
        // This one is not saved before the stop.
        write_and_read(&server, id)?;
        match is_orderly {
            true => ensure!(server.terminate().success(), "the server did not stop cleanly"),
            false => server.kill(),
        }
        let ((), time) = timed(|| {
            server.restart();
            write_and_read(&server, id + 1)
        })?;
        Ok((rows, time))
    };
    Ok([restart(0, true)?, restart(2, false)?])
}
