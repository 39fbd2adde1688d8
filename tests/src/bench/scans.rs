//! Queries that read all of a large table, one-shot and as the first build of a view.

use std::time::Duration;

use anyhow::Result;

use super::report::{Figure, Reach, grouped};
use super::{Bench, Session, check_rows, geometric_mean, percentile, timed};

const TABLES: &str = "
    CREATE TABLE users (id int PRIMARY KEY, country text NOT NULL);
    CREATE TABLE events (id bigint PRIMARY KEY, user_id int NOT NULL, kind text NOT NULL,
                         amount numeric(12, 2) NOT NULL, at timestamptz NOT NULL, note text NOT NULL)";
const EVENTS_PER_USER: usize = 20;
const QUERIES: [(&str, &str); 7] = [
    ("count", "SELECT count(*) FROM events"),
    ("filtered sum", "SELECT sum(amount) FROM events WHERE kind = 'kind 3' AND amount > 100"),
    ("few groups", "SELECT kind, count(*), sum(amount) FROM events GROUP BY kind"),
    (
        "join and group",
        "SELECT country, sum(amount) FROM events JOIN users ON users.id = user_id GROUP BY country",
    ),
    ("count distinct", "SELECT count(DISTINCT user_id) FROM events"),
    ("LIKE", "SELECT count(*) FROM events WHERE note LIKE '%abc%'"),
    ("group by day", "SELECT date_trunc('day', at), count(*) FROM events GROUP BY 1"),
];
const RUNS: usize = 5;

fn load(session: &mut Session, rows: usize) -> Result<()> {
    let users = rows / EVENTS_PER_USER;
    session.run(&format!("SET TimeZone = 'UTC'; {TABLES}"))?;
    session.loading(|session| {
        session.run(&format!(
            "INSERT INTO users SELECT n, 'country ' || n % 50 FROM generate_series(1, {users}) n;
             INSERT INTO events SELECT n, 1 + n * 7919 % {users}, 'kind ' || n * n % 11, n * 31 % 50000 / 100.0,
                                       to_timestamp(1700000000 + 7 * n), md5(n::text)
             FROM generate_series(1, {rows}::bigint) n"
        ))
    })
}

type Answers = Vec<(Vec<String>, Duration)>;

fn ask(session: &mut Session) -> Result<Answers> {
    let median = |(_, query): &(_, &str)| {
        let mut runs =
            (0..RUNS).map(|_| timed(|| session.rows(query))).collect::<Result<Answers>>()?;
        let time = percentile(&Vec::from_iter(runs.iter().map(|(_, time)| *time)), 50);
        Ok((runs.swap_remove(0).0, time))
    };
    QUERIES.iter().map(median).collect()
}

fn report(
    bench: &Bench,
    title: &str,
    ours: &Answers,
    theirs: Option<&Answers>,
    reach: Option<Reach>,
) -> Result<()> {
    let figure = |time| Ok(Figure::Time(time));
    for (at, ((name, _), (rows, time))) in QUERIES.iter().zip(ours).enumerate() {
        theirs.iter().try_for_each(|theirs| check_rows(name, rows, &theirs[at].0))?;
        let peers = [("PostgreSQL's query", theirs.map(|it| figure(it[at].1)), None)];
        bench.report.compare(&format!("{title}: {name}"), figure(*time), &peers);
    }
    let mean = |answers: &Answers| {
        geometric_mean(&Vec::from_iter(answers.iter().map(|it| it.1))).map(figure)
    };
    let peers = [("PostgreSQL's query", theirs.and_then(mean), reach)];
    mean(ours)
        .into_iter()
        .for_each(|it| bench.report.compare(&format!("{title}: geometric mean"), it, &peers));
    Ok(())
}

pub fn run(bench: &Bench) -> Result<()> {
    let rows = bench.size(1_000_000, 1000);
    // A tenth of the rows, spread over all blocks.
    let change = "UPDATE events SET amount = amount + 1 WHERE id % 10 = 0";
    let theirs = bench.postgres().map(|postgres| {
        let session = &mut bench.connect(postgres.endpoint())?;
        load(session, rows)?;
        session.vacuum()?;
        let before = ask(session)?;
        session.run(change)?;
        session.vacuum()?;
        anyhow::Ok((before, ask(session)?))
    });
    let (before, after) = theirs.transpose()?.unzip();

    let server = bench.freshet();
    let session = &mut bench.connect(server.endpoint())?;
    load(session, rows)?;
    bench.settle(&server);
    report(bench, &grouped(rows), &ask(session)?, before.as_ref(), Some(Reach::Better(4.0)))?;
    let build = |(_, query): &(_, &str)| {
        bench.settle(&server);
        let create = format!("CREATE MATERIALIZED VIEW v AS {query}");
        let built = timed(|| session.run(&create).and_then(|()| session.rows("TABLE v")))?;
        session.run("DROP MATERIALIZED VIEW v").map(|()| built)
    };
    let built = QUERIES.iter().map(build).collect::<Result<_>>()?;
    report(bench, "as a view", &built, before.as_ref(), Some(Reach::Better(2.0)))?;
    session.run(change)?;
    report(bench, "a tenth changed", &ask(session)?, after.as_ref(), None)?;
    bench.report_footprint(&server);
    Ok(())
}
