//! Filters on `now()`, and reading the past.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use freshet_tests::{Server, Sql};
use postgres::Client;

const MILLISECOND: i64 = 1000;

fn system_time() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as i64
}

fn sleep_until(time: i64) {
    std::thread::sleep(Duration::from_micros((time - system_time()).max(0) as u64));
}

fn timestamp(time: i64) -> String {
    format!("(timestamptz 'epoch' + interval '{time} microseconds')")
}

fn read_time(client: &mut Client) -> i64 {
    client.row("SELECT (extract(epoch FROM mz_now()) * 1000000)::bigint").parse().unwrap()
}

/// Each has the events' count by the start of the window, in milliseconds.
const WINDOWS: &str = "
    CREATE MATERIALIZED VIEW sliding WITH (RETAIN HISTORY FOR '1h') AS
    SELECT 0 AS start, count(*) FROM events
    WHERE at <= now() AND at > now() - interval '300 ms' HAVING count(*) > 0;

    CREATE MATERIALIZED VIEW tumbling WITH (RETAIN HISTORY FOR '1h') AS
    SELECT (extract(epoch FROM start) * 1000)::bigint AS start, count(*)
    FROM (SELECT date_bin('200 ms', at, 'epoch') FROM events) AS e (start)
    WHERE now() >= start AND now() < start + interval '200 ms' GROUP BY 1;

    CREATE MATERIALIZED VIEW hopping WITH (RETAIN HISTORY FOR '1h') AS
    SELECT (extract(epoch FROM start) * 1000)::bigint AS start, count(*)
    FROM events, generate_series(0, 2) AS hop,
         LATERAL (SELECT date_bin('100 ms', at, 'epoch') - hop * interval '100 ms') AS w (start)
    WHERE now() >= start AND now() < start + interval '300 ms' GROUP BY 1";

fn expected_windows(view: &str, events: &[i64], now: i64) -> Vec<String> {
    let mut counts = BTreeMap::<i64, usize>::new();
    for at in events {
        let bin = |width: i64| at - at % (width * MILLISECOND);
        let windows = match view {
            "sliding" => vec![(0, *at, 300)],
            "tumbling" => vec![(bin(200), bin(200), 200)],
            _ => (0..3).map(|hop| bin(100) - hop * 100_000).map(|it| (it, it, 300)).collect(),
        };
        for (name, start, length) in windows {
            if (start..start + length * MILLISECOND).contains(&now) {
                *counts.entry(name / MILLISECOND).or_default() += 1;
            }
        }
    }
    counts.iter().map(|(start, count)| format!("{start}|{count}")).collect()
}

#[test]
fn windows_are_exact_at_every_time_and_over_a_crash() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(&format!("CREATE TABLE events (at timestamptz); {WINDOWS}"));
    let first = system_time();
    let events: Vec<_> = (0..40).map(|n| first + n * n * 1237).collect();
    let values: Vec<_> = events.iter().map(|at| format!("({})", timestamp(*at))).collect();
    client.run(&format!("INSERT INTO events VALUES {}", values.join(", ")));
    let start = read_time(client);
    sleep_until(first + 600 * MILLISECOND);
    server.restart();

    let client = &mut server.connect();
    let edges = events.iter().flat_map(|at| [*at, at + 300_000, at - at % 100_000]);
    let times = edges.flat_map(|edge| [edge - 1, edge]).filter(|time| *time >= start);
    for time in times.chain([start]) {
        for view in ["sliding", "tumbling", "hopping"] {
            let rows = client.rows(&format!("SELECT * FROM {view} ORDER BY 1 AS OF {time}"));
            assert_eq!(rows, expected_windows(view, &events, time), "{view} at {time}");
        }
    }
}

#[test]
fn rows_leave_with_no_write() {
    let server = Server::start();
    let (client, subscriber) = (&mut server.connect(), &mut server.connect());
    client.run(
        "CREATE TABLE leases (holder text, ends timestamptz);
         CREATE VIEW held AS SELECT holder FROM leases WHERE now() < ends;
         CREATE INDEX ON held (holder);
         CREATE MATERIALIZED VIEW stored AS SELECT * FROM held;
         CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM stored",
    );
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE held");
    let end = system_time() + 1500 * MILLISECOND;
    client.run(&format!("INSERT INTO leases VALUES ('a', {}), ('b', 'infinity')", timestamp(end)));
    sleep_until(end + 15 * MILLISECOND);
    assert_eq!(client.row("SELECT * FROM total"), "1");
    assert_eq!(client.rows("SELECT * FROM held"), ["b"]);
    assert_eq!(client.rows("SELECT * FROM stored"), ["b"]);
    let updates = subscriber.rows("FETCH 3 c WITH (timeout = '1h')");
    assert_eq!(updates[2], format!("{end}|-1|a"));
    client.run("BEGIN; INSERT INTO leases VALUES ('c', 'infinity')");
    assert_eq!(client.row("SELECT * FROM total"), "2");
}

#[test]
fn memory_follows_the_window_and_not_the_history() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE events (id int, at timestamptz);
         INSERT INTO events SELECT n, now() - n * interval '1 minute' FROM generate_series(0, 19999) n;
         CREATE MATERIALIZED VIEW recent AS SELECT DISTINCT id FROM events
         WHERE now() < at + interval '100 minutes' AND id >= 0",
    );
    assert_eq!(client.row("SELECT count(*) FROM recent"), "100");
    let arranged = "SELECT arranged_rows FROM freshet_catalog.dataflows";
    // The latest measurement may still be from the middle of the build.
    let rows: u64 =
        freshet_tests::eventually(|| client.row(arranged).parse().ok().filter(|it| *it >= 100));
    assert!(rows < 1000, "{rows} rows are held");
}

#[test]
fn history_is_retained_over_restarts_and_no_longer_than_asked() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE kept (n int) WITH (RETAIN HISTORY FOR '1h'); CREATE TABLE plain (n int);
         CREATE MATERIALIZED VIEW total WITH (RETAIN HISTORY FOR '1h') AS SELECT sum(n) FROM plain",
    );
    let mut times = Vec::new();
    for n in 1..=4 {
        let client = &mut server.connect();
        client.run(&format!(
            "DELETE FROM kept; INSERT INTO kept VALUES ({n}); INSERT INTO plain VALUES ({n})"
        ));
        times.push(read_time(client));
        if n % 2 == 0 {
            server.terminate();
        }
        server.restart();
    }
    let client = &mut server.connect();
    for (n, time) in (1..).zip(&times) {
        let both = client.row(&format!("SELECT * FROM kept, total AS OF {time}"));
        assert_eq!(both, format!("{n}|{}", n * (n + 1) / 2));
        assert_eq!(
            client.row(&format!("SELECT * FROM kept AS OF {}", timestamp(*time))),
            n.to_string()
        );
    }
    let too_early = format!("SELECT * FROM plain AS OF {}", times[0]);
    let error = freshet_tests::eventually(|| client.try_rows(&too_early).err());
    assert_eq!(error.state, "22023");
    let earliest: i64 = error.message.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(earliest > times[0], "{error}");
}
