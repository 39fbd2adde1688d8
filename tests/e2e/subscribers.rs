//! Subscribers that are many, slow, gone, or killed with the server.

use std::collections::BTreeMap;

use freshet_tests::{Server, Sql, Wire, eventually};

const DATAFLOWS: &str = "SELECT count(*) FROM freshet_catalog.dataflows";

#[test]
fn a_subscriber_resumes_after_a_crash_with_no_gap_or_repeat() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE TABLE t (n int PRIMARY KEY) WITH (RETAIN HISTORY FOR '1h');
         CREATE MATERIALIZED VIEW sums WITH (RETAIN HISTORY FOR '1h') AS
         SELECT n % 3 AS k, sum(n) FROM t GROUP BY 1",
    );
    let sources = ["t", "sums", "(SELECT n % 5, count(*) FROM t GROUP BY 1)"];
    let mut copies = sources.map(|_| (BTreeMap::<String, i64>::new(), None::<i64>));
    for round in 0..4 {
        let writer = &mut server.connect();
        let mut readers = sources.map(|_| server.connect());
        for ((source, (_, progress)), reader) in sources.iter().zip(&copies).zip(&mut readers) {
            let from = match progress {
                Some(time) => format!(", SNAPSHOT = false) AS OF {}", time - 1),
                None => ")".to_owned(),
            };
            reader.run(&format!(
                "BEGIN; DECLARE c CURSOR FOR SUBSCRIBE {source} WITH (PROGRESS{from}"
            ));
        }
        let mut write = |n: i32| {
            writer.run(&format!(
                "INSERT INTO t VALUES ({n}); DELETE FROM t WHERE n = {n} - 7 AND n % 2 = 0"
            ))
        };
        (0..10).for_each(|n| write(round * 20 + n));
        for ((source, (copy, progress)), reader) in
            sources.iter().zip(&mut copies).zip(&mut readers)
        {
            let checker = &mut server.connect();
            let now = "SELECT (extract(epoch FROM mz_now()) * 1000000)::bigint";
            let now: i64 = checker.row(now).parse().unwrap();
            while progress.is_none_or(|time| time <= now) {
                for row in reader.rows("FETCH ALL c") {
                    let [time, progressed, diff, data] = row.splitn(4, '|').collect::<Vec<_>>()[..]
                    else {
                        panic!("{row}")
                    };
                    let time: i64 = time.parse().unwrap();
                    assert!(progress.is_none_or(|progress| time >= progress), "{row}");
                    match progressed {
                        "t" => *progress = Some(time),
                        _ => {
                            *copy.entry(data.to_owned()).or_default() +=
                                diff.parse::<i64>().unwrap()
                        }
                    }
                }
            }
            copy.retain(|_, count| *count != 0);
            let rows = checker.sorted_rows(&format!("SELECT * FROM {source} AS s"));
            assert_eq!(*copy, rows.into_iter().map(|row| (row, 1)).collect(), "{source}");
        }
        // The subscribers never see these before the crash.
        (10..20).for_each(|n| write(round * 20 + n));
        server.restart();
    }
}

#[test]
fn a_thousand_subscribers_share_one_dataflow_which_goes_with_the_last() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (n int); CREATE VIEW total AS SELECT count(*) FROM t");
    let subscribe = |_| {
        let mut wire = Wire::connect(server.endpoint());
        wire.send("Query SUBSCRIBE total");
        assert!(wire.read_through("Row").pop().unwrap().ends_with("|1|0"));
        wire
    };
    let mut subscribers: Vec<_> = (0..1000).map(subscribe).collect();
    assert_eq!(client.row(DATAFLOWS), "1");
    client.run("INSERT INTO t VALUES (1), (2)");
    for wire in &mut subscribers {
        let mut next =
            || wire.read_through("Row").pop().unwrap().split_once('|').unwrap().1.to_owned();
        let mut updates = [next(), next()];
        updates.sort();
        assert_eq!(updates, ["-1|0", "1|2"]);
    }
    drop(subscribers);
    eventually(|| (client.row(DATAFLOWS) == "0").then_some(()));
}

#[test]
fn a_slow_subscriber_gets_an_error_and_lets_go_of_history() {
    let server = Server::start();
    let (writer, mut wire) = (&mut server.connect(), Wire::connect(server.endpoint()));
    writer.run("CREATE TABLE t (n int, pad text)");
    wire.exchange("Query SET subscribe_max_lag = '100ms'");
    wire.send("Query SUBSCRIBE t WITH (PROGRESS)");
    wire.read_through("Row");
    // More than the socket's buffers hold, so the subscriber stalls on it.
    writer.run("INSERT INTO t SELECT n, repeat('x', 1000000) FROM generate_series(1, 40) AS n");
    let stalled = writer.row("SELECT (extract(epoch FROM mz_now()) * 1000000)::bigint");
    eventually(|| {
        writer.run("INSERT INTO t VALUES (0, '')");
        writer.try_rows(&format!("SELECT 1 FROM t LIMIT 1 AS OF {stalled}")).err()
    });
    let end = wire.read_through("Ready");
    assert!(end[end.len() - 2].starts_with("ERROR 72000"), "{:.100}", end[end.len() - 2]);
}
