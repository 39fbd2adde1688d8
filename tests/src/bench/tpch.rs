//! TPC-H's queries, one-shot and as materialized views: building each, and keeping it current under new orders.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::duckdb::{self, DuckDb};
use super::report::{Figure, Outcome, Reach};
use super::{Bench, Session, check_rows, geometric_mean, percentile, timed};
use crate::Server;
use crate::tpch::data::{Data, SCHEMA};
use crate::tpch::queries;

const ORDERS_PER_COMMIT: i32 = 100;
const COMMITS: i32 = 5;
const TOGETHER_MEGABYTES: u64 = 2000;

/// For the foreign keys and dates that the queries look rows up by.
const POSTGRES_INDEXES: &str = "
    CREATE INDEX ON lineitem (l_partkey, l_suppkey);
    CREATE INDEX ON lineitem (l_shipdate);
    CREATE INDEX ON orders (o_custkey);
    CREATE INDEX ON orders (o_orderdate);
    CREATE INDEX ON partsupp (ps_suppkey)";

pub fn parts() -> Vec<String> {
    (1..=22).map(|number| format!("q{number}")).collect()
}

/// A query's rows, and how long they took.
type Answer = Outcome<(Vec<String>, Duration)>;

fn time_of(answer: &Answer) -> Outcome<Duration> {
    answer.as_ref().map(|(_, time)| *time).map_err(|unfinished| *unfinished)
}

pub fn run(bench: &Bench) -> Result<()> {
    let text = |number| queries::text(number, bench.options.scale);
    let chosen = parts().into_iter().zip(1..).filter(|(name, _)| bench.wants(name));
    let queries: Vec<_> = chosen.map(|(name, number)| (name, text(number))).collect();
    let input = Input::generate(bench.options.scale)?;

    let duckdb = DuckDb::start(bench)?.map(|duckdb| on_duckdb(bench, duckdb, &input, &queries));
    let duckdb = duckdb.transpose()?;
    let postgres = bench.postgres().map(|postgres| {
        on_postgres(bench, &mut bench.connect(postgres.endpoint())?, &input, &queries)
    });
    let postgres = postgres.transpose()?;
    if postgres.is_none() {
        bench.report.left_out("the check of these results", "it needs PostgreSQL");
    }

    let mut server = bench.freshet();
    let session = &mut bench.connect(server.endpoint())?;
    let load = Ok(Figure::Time(input.load(session)?));
    let theirs = postgres.as_ref().map(|postgres| Ok(Figure::Time(postgres.load)));
    bench.report.compare("load the tables", load, &[("PostgreSQL", theirs, None)]);

    let (mut runs, mut builds, mut refreshes) = (Vec::new(), Vec::new(), Vec::new());
    for (index, (name, query)) in queries.iter().enumerate() {
        let figure = |answer: &Answer| time_of(answer).map(Figure::Time);
        let (first, last) = postgres.as_ref().map(|it| (&it.first[index], &it.last[index])).unzip();
        let scratch = duckdb.as_ref().and_then(|answers| answers.get(index));
        let read = format!("SELECT * FROM {name}");

        bench.settle(&server);
        let ran = bench.attempt(|| timed(|| session.rows(query)))?;
        check(name, &ran, first)?;
        let peers =
            [("PostgreSQL", first.map(figure), None), ("DuckDB", scratch.map(figure), None)];
        bench.report.compare(&format!("{name} one-shot"), figure(&ran), &peers);
        runs.push(time_of(&ran));

        let built = bench.attempt(|| {
            timed(|| {
                session.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"))?;
                session.rows(&read)
            })
        })?;
        check(name, &built, first)?;
        if let (Ok((ours, _)), Some(Ok((theirs, _)))) = (&built, scratch) {
            duckdb::check_rows(name, theirs, ours)?;
        }
        bench.report.compare(&format!("{name} build"), figure(&built), &peers);

        let mut refreshed = built.clone();
        if built.is_ok() {
            bench.settle(&server);
            let (_, bytes) = session.arranged()?;
            bench.report.figure(&format!("{name} arranged"), Ok(Figure::Bytes(bytes)));
            refreshed = bench.attempt(|| input.commit_each(session, Some(&read)))?;
            check(name, &refreshed, last)?;
            let peers = [("REFRESH", last.map(figure), Some(Reach::Better(5.0)))];
            bench.report.compare(&format!("{name} commit and read"), figure(&refreshed), &peers);
        }
        session.run(&format!("DROP MATERIALIZED VIEW {name}"))?;
        input.undo_commits(session)?;
        builds.push(time_of(&built));
        refreshes.push(time_of(&refreshed));
    }

    let (first, last) = postgres.as_ref().map(|it| (&it.first[..], &it.last[..])).unzip();
    report_mean(bench, "one-shot", &runs, "PostgreSQL", first, None);
    report_mean(bench, "build", &builds, "PostgreSQL", first, Some(Reach::Better(1.0)));
    if duckdb.is_some() {
        report_mean(
            bench,
            "one-shot",
            &runs,
            "DuckDB",
            duckdb.as_deref(),
            Some(Reach::Within(4.0)),
        );
        report_mean(bench, "build", &builds, "DuckDB", duckdb.as_deref(), None);
    }
    report_mean(bench, "commit and read", &refreshes, "REFRESH", last, Some(Reach::Better(100.0)));
    bench.report_footprint(&server);
    if queries.len() == parts().len() {
        server.terminate();
        server.restart_with_flags(&["--memory", &TOGETHER_MEGABYTES.to_string()]);
        all_together(bench, &server, &input, &queries, last)?;
    }
    Ok(())
}

/// Builds all views at once, and keeps them current together.
fn all_together(
    bench: &Bench,
    server: &Server,
    input: &Input,
    queries: &[(String, String)],
    last: Option<&[Answer]>,
) -> Result<()> {
    let session = &mut bench.connect(server.endpoint())?;
    let create = String::from_iter(
        queries.iter().map(|(name, query)| format!("CREATE MATERIALIZED VIEW {name} AS {query};")),
    );
    let read =
        String::from_iter(queries.iter().map(|(name, _)| format!("SELECT FROM {name} LIMIT 1;")));
    let built = bench.attempt(|| {
        timed(|| session.run(&create).and_then(|()| session.loading(|it| it.run(&read))))
    })?;
    let label = format!("all at once with --memory {TOGETHER_MEGABYTES}: build");
    bench.report.figure(&label, built.map(|((), time)| Figure::Time(time)));
    if built.is_ok() {
        bench.settle(server);
        let (_, time) = input.commit_each(session, Some(&read))?;
        bench.report.figure("  commit and read of all", Ok(Figure::Time(time)));
        for (index, (name, _)) in queries.iter().enumerate() {
            let rows = session.rows(&format!("SELECT * FROM {name}"))?;
            check(name, &Ok((rows, time)), last.map(|last| &last[index]))?;
        }
        bench.report.figure("  their state", Ok(Figure::Bytes(session.arranged()?.1)));
    }
    let (peak, limit) = (
        server.peak_memory().context("this figure needs Linux's /proc")?,
        TOGETHER_MEGABYTES << 20,
    );
    bench.report.under("  peak memory", Ok(Figure::Bytes(peak)), Figure::Bytes(limit));
    Ok(())
}

fn check(name: &str, ours: &Answer, postgres: Option<&Answer>) -> Result<()> {
    match (ours, postgres) {
        (Ok((rows, _)), Some(Ok((expected, _)))) => check_rows(name, rows, expected),
        _ => Ok(()),
    }
}

/// The geometric mean over the queries that both finished. Only all 22 can meet the reach.
fn report_mean(
    bench: &Bench,
    step: &str,
    ours: &[Outcome<Duration>],
    peer: &str,
    theirs: Option<&[Answer]>,
    reach: Option<Reach>,
) {
    let (mut our_times, mut their_times) = (Vec::new(), Vec::new());
    for (index, time) in ours.iter().enumerate() {
        let their_time = theirs.map(|answers| time_of(answers.get(index)?).ok());
        if let (Ok(time), None | Some(Some(_))) = (time, their_time) {
            our_times.push(*time);
            their_times.extend(their_time.flatten());
        }
    }
    let mean = |times: &[Duration]| geometric_mean(times).map(|mean| Ok(Figure::Time(mean)));
    if let Some(ours) = mean(&our_times) {
        let label = format!("{step}, geometric mean of {}", our_times.len());
        let reach = reach.filter(|_| our_times.len() == parts().len());
        bench.report.compare(&label, ours, &[(peer, mean(&their_times), reach)]);
    }
}

struct OnPostgres {
    load: Duration,
    /// Running each query, before the commits.
    first: Vec<Answer>,
    /// One commit, then refreshing each view and reading it, after the commits.
    last: Vec<Answer>,
}

fn on_postgres(
    bench: &Bench,
    session: &mut Session,
    input: &Input,
    queries: &[(String, String)],
) -> Result<OnPostgres> {
    let load = input.load(session)?;
    session.loading(|session| session.run(POSTGRES_INDEXES))?;
    session.vacuum()?;
    let run = |(_, query): &(_, String)| bench.attempt(|| timed(|| session.rows(query)));
    let first = queries.iter().map(run).collect::<Result<_>>()?;

    let (_, commit) = input.commit_each(session, None)?;
    let refresh = |(name, query): &(String, String)| {
        session.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query} WITH NO DATA"))?;
        let refresh = format!("REFRESH MATERIALIZED VIEW {name}; SELECT * FROM {name}");
        let answer = bench.attempt(|| timed(|| session.rows(&refresh)))?;
        Ok(answer.map(|(rows, time)| (rows, commit + time)))
    };
    Ok(OnPostgres { load, first, last: queries.iter().map(refresh).collect::<Result<_>>()? })
}

/// The answers up to the first one that is out of time.
fn on_duckdb(
    bench: &Bench,
    mut duckdb: DuckDb,
    input: &Input,
    queries: &[(String, String)],
) -> Result<Vec<Answer>> {
    duckdb.rows(SCHEMA)?;
    duckdb.rows(&queries::revenue_view())?;
    input.files.iter().try_for_each(|(table, file)| duckdb.load(table, file))?;
    let mut answers = Vec::new();
    for (_, query) in queries {
        if answers.last().is_none_or(Answer::is_ok) {
            answers.push(bench.attempt(|| timed(|| duckdb.rows(query)))?);
        }
    }
    Ok(answers)
}

pub struct Input {
    /// Each table's rows, without those of the commits.
    files: BTreeMap<&'static str, PathBuf>,
    /// New orders and their lines.
    commits: Vec<Vec<(&'static str, String)>>,
    _folder: TempDir,
}

impl Input {
    pub fn generate(scale: f64) -> Result<Self> {
        // The generator goes no lower, so a smaller scale takes only some of the orders.
        let factor = scale.max(0.01);
        let data = Data::new(factor);
        let shares = |scale: f64| (scale * 1_500_000.0) as i32 / ORDERS_PER_COMMIT;
        let share = |nth| data.orders(nth, shares(factor));

        let (folder, mut files) = (TempDir::with_prefix("freshet-tpch-")?, BTreeMap::new());
        let orders = (COMMITS + 1..=shares(scale).max(2 * COMMITS)).flat_map(share);
        for (table, rows) in data.all_but_orders().into_iter().chain(orders) {
            let path = files.entry(table).or_insert_with(|| folder.path().join(table));
            File::options().create(true).append(true).open(path)?.write_all(rows.as_bytes())?;
        }
        // Or the system writes them out while a server is being timed.
        files.values().try_for_each(|path| File::open(path)?.sync_all())?;
        Ok(Input { files, commits: (1..=COMMITS).map(share).collect(), _folder: folder })
    }

    pub fn load(&self, session: &mut Session) -> Result<Duration> {
        session.run(SCHEMA)?;
        session.run(&queries::revenue_view())?;
        let load = |session: &mut Session| {
            self.files.iter().try_for_each(|(table, file)| session.copy(table, File::open(file)?))
        };
        Ok(timed(|| session.loading(load))?.1)
    }

    /// Follows each commit with `read`. Returns the last rows, and the median time for both.
    fn commit_each(
        &self,
        session: &mut Session,
        read: Option<&str>,
    ) -> Result<(Vec<String>, Duration)> {
        let (mut rows, mut times) = (Vec::new(), Vec::new());
        for tables in &self.commits {
            let time;
            (rows, time) = timed(|| {
                session.commit(tables)?;
                read.map_or(Ok(Vec::new()), |read| session.rows(read))
            })?;
            times.push(time);
        }
        Ok((rows, percentile(&times, 50)))
    }

    /// Deletes the commits' rows by key, so that every view starts from the same tables.
    fn undo_commits(&self, session: &mut Session) -> Result<()> {
        let mut transaction = session.client.transaction()?;
        let order = transaction.prepare("DELETE FROM orders WHERE o_orderkey = $1")?;
        let item = transaction
            .prepare("DELETE FROM lineitem WHERE l_orderkey = $1 AND l_linenumber = $2")?;
        for (table, rows) in self.commits.iter().flatten() {
            for row in rows.lines() {
                let value = |index| row.split('|').nth(index).context("a short row");
                let key: i64 = value(0)?.parse()?;
                match *table {
                    "orders" => transaction.execute(&order, &[&key])?,
                    _ => transaction.execute(&item, &[&key, &value(3)?.parse::<i32>()?])?,
                };
            }
        }
        Ok(transaction.commit()?)
    }
}
