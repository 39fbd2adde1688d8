//! Following a PostgreSQL table, beside PostgreSQL's own logical subscriber.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::copy::TABLE;
use super::report::{Figure, Reach, Unfinished, grouped};
use super::{Bench, POSTGRES_SETTINGS, Session, check_rows, percentile, timed};
use crate::{Endpoint, Postgres, Server, source_sql};

pub const TOTALS: &str = "SELECT account, count(*), sum(amount) FROM payments GROUP BY account";

enum Subscriber {
    Freshet(Server),
    Postgres(Postgres),
}

impl Subscriber {
    fn endpoint(&self) -> Endpoint {
        match self {
            Subscriber::Freshet(server) => server.endpoint(),
            Subscriber::Postgres(postgres) => postgres.endpoint(),
        }
    }

    fn subscription(&self, upstream: Endpoint) -> Vec<String> {
        match self {
            Subscriber::Freshet(_) => {
                vec![source_sql(upstream) + "; CREATE TABLE payments FROM SOURCE s"]
            }
            Subscriber::Postgres(_) => vec![
                TABLE.to_owned(),
                format!(
                    "CREATE SUBSCRIPTION s CONNECTION {} PUBLICATION p",
                    crate::link_to(upstream)
                ),
            ],
        }
    }

    fn pause(&self, session: &mut Session) -> Result<()> {
        match self {
            Subscriber::Freshet(server) => _ = server.terminate(),
            Subscriber::Postgres(_) => session.run("ALTER SUBSCRIPTION s DISABLE")?,
        }
        Ok(())
    }

    fn resume(&mut self, bench: &Bench, session: &mut Session) -> Result<()> {
        let Subscriber::Freshet(server) = self else {
            return session.run("ALTER SUBSCRIPTION s ENABLE");
        };
        server.restart();
        bench.connect(server.endpoint()).map(|new| *session = new)
    }
}

pub fn insertion(first: usize, last: usize) -> String {
    format!(
        "INSERT INTO payments SELECT id, id % 10000, id * 31 % 500000 / 100.0, date '2024-01-01' + id % 366, 'Payment ' || id
         FROM generate_series({first}, {last}) id"
    )
}

/// Each in a transaction of its own.
pub fn small_updates(updates: usize, rows: usize) -> String {
    format!(
        "DO $$ BEGIN FOR n IN 1..{updates} LOOP
             SET LOCAL synchronous_commit = off;
             UPDATE payments SET amount = amount + 1 WHERE id = 1 + n::bigint * 7919 % {rows};
             COMMIT;
         END LOOP; END $$"
    )
}

/// Asks until `sql` has a row.
pub fn poll(bench: &Bench, session: &mut Session, sql: &str, pause: Duration) -> Result<()> {
    let deadline = Instant::now() + bench.time_limit();
    while session.rows(sql)?.is_empty() {
        if Instant::now() > deadline {
            return Err(Unfinished::Time.into());
        }
        std::thread::sleep(pause);
    }
    Ok(())
}

/// The snapshot, the two backlogs, and the median and 99th percentile of the delay.
fn measure(
    bench: &Bench,
    mut subscriber: Subscriber,
    [rows, updates, insertions]: [usize; 3],
) -> Result<[Figure; 5]> {
    let postgres = Postgres::with_settings(&[POSTGRES_SETTINGS, &["wal_level=logical"]].concat());
    let (upstream, session) =
        (&mut bench.connect(postgres.endpoint())?, &mut bench.connect(subscriber.endpoint())?);
    upstream.loading(|it| {
        it.run(&format!("{TABLE}; CREATE PUBLICATION p FOR TABLE payments; {}", insertion(1, rows)))
    })?;
    upstream.vacuum()?;
    let arrival = |session: &mut Session, id| {
        poll(
            bench,
            session,
            &format!("SELECT FROM payments WHERE id = {id}"),
            Duration::from_millis(5),
        )
    };
    let ((), snapshot) = timed(|| {
        subscriber.subscription(postgres.endpoint()).iter().try_for_each(|sql| session.run(sql))?;
        arrival(session, rows)
    })?;

    let mut rates = Vec::new();
    for (backlog, count, marker) in [
        (small_updates(updates, rows), updates, 2 * rows + 1),
        (insertion(rows + 1, rows + insertions), insertions, 2 * rows + 2),
    ] {
        subscriber.pause(session)?;
        poll(
            bench,
            upstream,
            "SELECT FROM pg_replication_slots HAVING NOT bool_or(active)",
            Duration::from_millis(5),
        )?;
        upstream.loading(|it| it.run(&backlog))?;
        upstream.run(&insertion(marker, marker))?;
        let ((), time) =
            timed(|| subscriber.resume(bench, session).and_then(|()| arrival(session, marker)))?;
        rates.push(Figure::rate(count, time));
    }

    let mut relation = "payments";
    if let Subscriber::Freshet(server) = &subscriber {
        session.run(&format!("CREATE MATERIALIZED VIEW totals AS {TOTALS}"))?;
        session.run("SELECT FROM totals")?;
        bench.settle(server);
        relation = "totals";
    }
    let mut delays = Vec::new();
    for n in 1..=bench.size(500, 5) {
        upstream.run(&format!("INSERT INTO payments VALUES (-{n}, -{n}, 1)"))?;
        let key = if relation == "totals" { "account" } else { "id" };
        let sql = format!("SELECT FROM {relation} WHERE {key} = -{n}");
        delays.push(timed(|| poll(bench, session, &sql, Duration::from_micros(100)))?.1);
    }
    check_rows("the table", &session.rows("TABLE payments")?, &upstream.rows("TABLE payments")?)?;
    if relation == "totals" {
        check_rows("the view", &session.rows("TABLE totals")?, &upstream.rows(TOTALS)?)?;
    }
    let [median, tail] = [50, 99].map(|percent| Figure::Time(percentile(&delays, percent)));
    Ok([Figure::rate(rows, snapshot), rates[0], rates[1], median, tail])
}

pub fn run(bench: &Bench) -> Result<()> {
    let sizes = [1_000_000, 100_000, 500_000].map(|full| bench.size(full, 100));
    let run = |subscriber| bench.attempt(|| measure(bench, subscriber, sizes));
    let theirs = bench.postgres().map(Subscriber::Postgres).map(run).transpose()?;
    let ours = run(Subscriber::Freshet(bench.freshet()))?;
    let ([rows, updates, insertions], level) = (sizes.map(grouped), Some(Reach::Better(1.0)));
    let lines = [
        (format!("a snapshot of {rows} rows"), level),
        (format!("{updates} transactions of one update"), level),
        (format!("a transaction of {insertions} insertions"), level),
        ("from a commit to the view, median".to_owned(), None),
        ("the same, 99th percentile".to_owned(), None),
    ];
    for (at, (name, reach)) in lines.into_iter().enumerate() {
        let peers = [("subscriber", theirs.map(|it| it.map(|figures| figures[at])), reach)];
        bench.report.compare(&name, ours.map(|figures| figures[at]), &peers);
    }
    Ok(())
}
