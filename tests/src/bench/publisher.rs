//! A PostgreSQL that subscribes to Freshet, beside one that subscribes to PostgreSQL, and the round trip.

use std::time::Duration;

use anyhow::Result;

use super::copy::TABLE;
use super::replication::{TOTALS, insertion, poll, small_updates};
use super::report::{Figure, Reach, grouped};
use super::session::Session;
use super::{Bench, POSTGRES_SETTINGS, check_rows, percentile, timed};
use crate::{Endpoint, Postgres, link_to, source_sql};

fn postgres() -> Postgres {
    Postgres::with_settings(
        &[POSTGRES_SETTINGS, &["wal_level=logical", "wal_retrieve_retry_interval=10ms"]].concat(),
    )
}

const PAUSE: Duration = Duration::from_millis(5);
const IS_SYNCHRONIZED: &str = "SELECT FROM pg_subscription_rel WHERE srsubstate = 'r'";

/// The snapshot, and three backlogs.
fn measure(
    bench: &Bench,
    publisher: Endpoint,
    [rows, updates, large]: [usize; 3],
) -> Result<Vec<Figure>> {
    let subscriber = postgres();
    let (upstream, session) =
        (&mut bench.connect(publisher)?, &mut bench.connect(subscriber.endpoint())?);
    upstream.loading(|it| {
        it.run(&format!("{TABLE}; CREATE PUBLICATION p FOR TABLE payments; {}", insertion(1, rows)))
    })?;
    upstream.vacuum()?;
    session.run(TABLE)?;
    let arrival = |session: &mut Session, id| {
        poll(bench, session, &format!("SELECT FROM payments WHERE id = {id}"), PAUSE)
    };
    let subscription =
        format!("CREATE SUBSCRIPTION s CONNECTION {} PUBLICATION p", link_to(publisher));
    let mut rates = vec![Figure::rate(
        rows,
        timed(|| session.run(&subscription).and_then(|()| arrival(session, rows)))?.1,
    )];
    poll(bench, session, IS_SYNCHRONIZED, PAUSE)?;
    let backlogs = [
        (small_updates(updates, rows), updates),
        (insertion(rows + 1, rows + large), large),
        (format!("UPDATE payments SET amount = amount + 1 WHERE id <= {large}"), large),
    ];
    for ((backlog, count), marker) in backlogs.into_iter().zip(2 * rows + 1..) {
        session.run("ALTER SUBSCRIPTION s DISABLE")?;
        poll(
            bench,
            upstream,
            "SELECT FROM pg_replication_slots HAVING NOT bool_or(active)",
            PAUSE,
        )?;
        upstream.loading(|it| it.run(&backlog))?;
        upstream.run(&insertion(marker, marker))?;
        session.run("CHECKPOINT")?;
        rates.push(Figure::rate(
            count,
            timed(|| {
                session.run("ALTER SUBSCRIPTION s ENABLE").and_then(|()| arrival(session, marker))
            })?
            .1,
        ));
    }
    check_rows("the table", &session.rows("TABLE payments")?, &upstream.rows("TABLE payments")?)?;
    Ok(rates)
}

/// From the end of a commit in PostgreSQL until that has the view's row.
fn round_trip(bench: &Bench) -> Result<Vec<Duration>> {
    let (postgres, server) = (postgres(), bench.freshet());
    let (session, freshet) =
        (&mut bench.connect(postgres.endpoint())?, &mut bench.connect(server.endpoint())?);
    session.run(&format!(
        "{TABLE}; CREATE PUBLICATION p FOR TABLE payments; {}",
        insertion(1, bench.size(100_000, 100))
    ))?;
    freshet.run(&format!(
        "{}; CREATE TABLE payments FROM SOURCE s",
        source_sql(postgres.endpoint())
    ))?;
    freshet.run(&format!(
        "CREATE MATERIALIZED VIEW totals AS {TOTALS}; CREATE PUBLICATION back FOR TABLE totals"
    ))?;
    session.run("CREATE TABLE totals (account int PRIMARY KEY, count bigint, sum numeric)")?;
    session.run(&format!(
        "CREATE SUBSCRIPTION back CONNECTION {} PUBLICATION back",
        link_to(server.endpoint())
    ))?;
    poll(bench, session, IS_SYNCHRONIZED, PAUSE)?;
    bench.settle(&server);
    let mut delays = Vec::new();
    for n in 1..=bench.size(500, 5) {
        session.run(&format!("INSERT INTO payments VALUES (-{n}, -{n}, 1)"))?;
        delays.push(
            timed(|| {
                poll(
                    bench,
                    session,
                    &format!("SELECT FROM totals WHERE account = -{n}"),
                    Duration::from_micros(100),
                )
            })?
            .1,
        );
    }
    check_rows("the view", &session.rows("TABLE totals")?, &session.rows(TOTALS)?)?;
    Ok(delays)
}

pub fn run(bench: &Bench) -> Result<()> {
    let sizes = [1_000_000, 50_000, 500_000].map(|full| bench.size(full, 100));
    let theirs =
        bench.postgres().map(|_| measure(bench, postgres().endpoint(), sizes)).transpose()?;
    let ours = measure(bench, bench.freshet().endpoint(), sizes)?;
    let [rows, updates, large] = sizes.map(grouped);
    let names = [
        format!("a snapshot of {rows} rows"),
        format!("{updates} transactions of one update"),
        format!("a transaction of {large} insertions"),
        format!("a transaction of {large} updates"),
    ];
    for (at, name) in names.iter().enumerate() {
        bench.report.compare(
            name,
            Ok(ours[at]),
            &[("PostgreSQL", theirs.as_ref().map(|it| Ok(it[at])), Some(Reach::Better(1.0)))],
        );
    }
    let delays = round_trip(bench)?;
    bench.report.under(
        "the round trip, median",
        Ok(Figure::Time(percentile(&delays, 50))),
        Figure::Time(Duration::from_millis(10)),
    );
    bench.report.figure("the same, 99th percentile", Ok(Figure::Time(percentile(&delays, 99))));
    Ok(())
}
