//! `wait_for_upstream`, and the lag.

use freshet_tests::{Sql, await_rows};
use serde_json::json;

use super::avro::long;
use super::{AVRO, start};

#[test]
fn a_read_waits_for_all_that_the_topic_has() {
    let (mut server, mut client, producer, broker) = start(3);
    client.run("CREATE TABLE t FROM SOURCE s FORMAT TEXT; CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t");
    for count in 1..=30 {
        producer.send("t", count % 3, None, Some(b""));
        if count == 15 {
            server.restart();
            client = server.connect();
        }
        client.run("SET wait_for_upstream = on");
        assert_eq!(client.row("TABLE m"), count.to_string());
    }
    broker.cluster.broker_down(1).unwrap();
    client.run("SET statement_timeout = '200ms'");
    assert_eq!(client.error_state("TABLE m"), "57014");
}

/// A record whose schema the registry lacks holds the source up.
#[test]
fn the_lag_and_a_loads_progress_show() {
    let (mut server, mut client, producer, broker) = start(1);
    let register = || broker.registry.register("t-value", &json!("int"));
    let shown = |what: &str| format!("SELECT {what} FROM freshet_catalog.sources");
    let first = register();
    [first, first, first + 1].iter().for_each(|id| producer.send_framed(None, *id, &long(1)));
    client.run(&format!("CREATE TABLE t FROM SOURCE s {AVRO}"));
    await_rows(&mut client, &shown("snapshot_rows, snapshot_estimate"), &["2|3"]);
    register();
    let lag = shown("snapshot_rows, lag_bytes, lag_records, lag_seconds > 0");
    await_rows(&mut client, &lag, &["NULL|NULL|0|f"]);

    server.kill();
    (0..5).for_each(|_| producer.send_framed(None, first + 2, &long(1)));
    server.restart();
    client = server.connect();
    await_rows(&mut client, &lag, &["NULL|NULL|5|t"]);
    register();
    await_rows(&mut client, &lag, &["NULL|NULL|0|f"]);
    assert_eq!(client.row("SELECT count(*) FROM t"), "8");
}
