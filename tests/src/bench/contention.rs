//! Clients that want the same rows or the same table.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::report::{Figure, Reach, grouped};
use super::{Bench, Session, check_rows, copy, pgbench, timed};
use crate::Endpoint;

const BALANCES: &str = "SELECT bid, sum(abalance) AS balance FROM pgbench_accounts GROUP BY bid";

const TAKE_JOB: &str = "
    BEGIN;
    SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED \\gset
    DELETE FROM jobs WHERE id = :id;
    INSERT INTO done VALUES (:id);
    COMMIT;";
/// The rate of a queue is taken in so many parts of its life.
const PARTS: usize = 10;
const LOADERS: usize = 16;

pub fn accounts(bench: &Bench) -> Result<()> {
    let measure = |endpoint, has_view| {
        bench.attempt(|| {
            pgbench::initialize(bench, endpoint, bench.size(4, 1))?;
            let session = &mut bench.connect(endpoint)?;
            let kind = if has_view { "MATERIALIZED VIEW" } else { "VIEW" };
            session.run(&format!("CREATE {kind} balances AS {BALANCES}"))?;
            session.run("TABLE balances")?;
            session.vacuum()?;
            let (count, time) = timed(|| {
                let count = pgbench::run_default(bench, endpoint)?;
                if has_view { session.run("TABLE balances").map(|()| count) } else { Ok(count) }
            })?;
            check_rows("the view", &session.rows("TABLE balances")?, &session.rows(BALANCES)?)?;
            let totals = "SELECT count(*), sum(delta) = (SELECT sum(balance) FROM balances),
                              sum(delta) = (SELECT sum(tbalance) FROM pgbench_tellers),
                              sum(delta) = (SELECT sum(bbalance) FROM pgbench_branches)
                          FROM pgbench_history";
            session.expect(totals, &format!("{count}|t|t|t"))?;
            Ok(Figure::rate(count, time))
        })
    };
    let theirs = bench.postgres().map(|postgres| measure(postgres.endpoint(), false));
    let peers = [("PostgreSQL, no view", theirs.transpose()?, Some(Reach::Better(1.0)))];
    let ours = measure(bench.freshet().endpoint(), true)?;
    bench.report.compare("its default script, 8 clients", ours, &peers);
    Ok(())
}

pub fn queue(bench: &Bench) -> Result<()> {
    let each = bench.size(1_000_000, 400) / PARTS / pgbench::CLIENTS;
    let part = each * pgbench::CLIENTS;
    // A queue with a million jobs is worked off in full only by Freshet.
    let measure = |endpoint: Endpoint, parts: usize| {
        bench.attempt(|| {
            let session = &mut bench.connect(endpoint)?;
            session.run(&format!(
                "CREATE TABLE jobs (id int PRIMARY KEY, payload text);
                 CREATE TABLE done (id int PRIMARY KEY);
                 INSERT INTO jobs SELECT n, 'Job ' || n FROM generate_series(1, {}) n",
                part * PARTS
            ))?;
            session.vacuum()?;
            let mut rates = Vec::new();
            for _ in 0..parts {
                let (count, time) = timed(|| pgbench::repeat(bench, endpoint, TAKE_JOB, each))?;
                rates.push(Figure::rate(count, time));
            }
            let counts = "SELECT (SELECT count(*) FROM done), (SELECT count(*) FROM jobs)";
            session.expect(counts, &format!("{}|{}", part * parts, part * (PARTS - parts)))?;
            Ok(rates)
        })
    };
    let theirs = bench.postgres().map(|postgres| measure(postgres.endpoint(), 1)).transpose()?;
    let peers = [("PostgreSQL", theirs.map(|it| Ok(it?[0])), Some(Reach::Better(1.0)))];
    let ours = measure(bench.freshet().endpoint(), PARTS)?;
    let [first, last] = [0, PARTS - 1].map(|place| ours.clone().map(|rates| rates[place]));
    bench.report.compare(&format!("the first {} jobs, 8 workers", grouped(part)), first, &peers);
    let peers = [("the first", Some(first), Some(Reach::Within(1.1)))];
    bench.report.compare(&format!("the last of {}", grouped(part * PARTS)), last, &peers);
    Ok(())
}

pub fn loads(bench: &Bench) -> Result<()> {
    let each = bench.size(50_000, 100);
    let file =
        |number| String::from_iter((number * each..).take(each).map(|id| copy::row(id) + "\n"));
    let files = Vec::from_iter((0..LOADERS).map(file));
    let load = |session: &mut Session, file: &String| {
        session.copy_as("payments", "FORMAT csv", file.as_bytes())
    };
    // With the longest that a commit to another table took.
    let measure = |at_once: usize| -> Result<(Duration, Duration)> {
        let server = bench.freshet();
        let mut other = bench.connect(server.endpoint())?;
        other.run(&format!("{}; CREATE TABLE other (n int)", copy::TABLE))?;
        let sessions = (0..at_once).map(|_| bench.connect(server.endpoint()));
        let (sessions, is_done) = (sessions.collect::<Result<Vec<_>>>()?, &AtomicBool::new(false));
        let times = thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let mut longest = Duration::ZERO;
                while !is_done.load(Ordering::Relaxed) {
                    longest = longest.max(timed(|| other.run("INSERT INTO other VALUES (1)"))?.1);
                    thread::sleep(Duration::from_millis(10));
                }
                anyhow::Ok(longest)
            });
            let loaded = timed(|| {
                let loaders = sessions.into_iter().zip(files.chunks(LOADERS / at_once)).map(
                    |(mut session, files)| {
                        scope.spawn(move || {
                            files.iter().try_for_each(|file| load(&mut session, file))
                        })
                    },
                );
                Vec::from_iter(loaders)
                    .into_iter()
                    .try_for_each(|it| it.join().expect("a load ends"))
            });
            is_done.store(true, Ordering::Relaxed);
            anyhow::Ok((loaded?.1, writer.join().expect("the writer ends")?))
        })?;
        let count = (LOADERS * each).to_string();
        other.expect("SELECT count(DISTINCT id) FROM payments", &count).map(|()| times)
    };
    let (in_turn, at_once) = (bench.attempt(|| measure(1))?, bench.attempt(|| measure(LOADERS))?);
    let peers = [("in turn", Some(in_turn.map(|it| Figure::Time(it.0))), Some(Reach::Better(1.0)))];
    let label = format!("{LOADERS} loads of {} rows at once", grouped(each));
    bench.report.compare(&label, at_once.map(|it| Figure::Time(it.0)), &peers);
    let bound = Figure::Time(Duration::from_millis(50));
    bench.report.under(
        "the slowest commit beside them",
        at_once.map(|it| Figure::Time(it.1)),
        bound,
    );
    Ok(())
}
