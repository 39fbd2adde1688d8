//! Where a source reads, and when it says that it has missed something.

use std::time::Duration;

use freshet_tests::{Server, Sql, await_rows};
use rdkafka::producer::{BaseRecord, Producer as _};
use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use super::{STATUS, send, start};
use crate::sources::broker::{Broker, Producer, relay};

/// Without the hint.
const FAILURE: &str =
    "SELECT split_part(error, '. ', 1) FROM freshet_catalog.sources WHERE status = 'failed'";

#[test]
fn a_topic_that_is_created_again_fails_its_source() {
    for is_down in [true, false] {
        let (mut server, mut client, producer, broker) = start(1);
        client.run("CREATE TABLE t FROM SOURCE s FORMAT TEXT");
        send(&producer, &[("", "old"); 3]);
        await_rows(&mut client, "TABLE t", &["old"; 3]);
        if is_down {
            server.kill();
        }
        broker.recreate("t");
        send(&broker.producer(), &[("", "new"); 5]);
        if is_down {
            server.restart();
        }
        let client = &mut server.connect();
        await_rows(client, STATUS, &["failed"]);
        assert_eq!(client.error_state("TABLE t"), "55000");
        if is_down {
            assert_eq!(client.row(FAILURE), r#"topic "t" has been deleted and created again"#);
            assert_eq!(client.rows("SET allow_failed_sources = on; TABLE t"), ["old"; 3]);
        }
    }
}

#[test]
fn a_marker_that_expires_is_no_loss_and_a_record_is() {
    let (mut server, mut client, producer, broker) = start(1);
    let port = relay::with_sound_markers(&broker);
    broker.advertise(port);
    client.run(&format!("ALTER CONNECTION kafka SET (BROKER 'localhost:{port}')"));
    client.run("CREATE TABLE t FROM SOURCE s FORMAT TEXT");
    client.run("TABLE t");
    let mut config = broker.config();
    let writer = Producer(config.set("transactional.id", "writer").create().unwrap());
    let patience = Duration::from_secs(60);
    writer.0.init_transactions(patience).and_then(|()| writer.0.begin_transaction()).unwrap();
    send(&writer, &[("", "first")]);
    await_rows(&mut client, "TABLE t", &["first"]);
    writer.0.commit_transaction(patience).unwrap();
    await_rows(&mut client, "TABLE s", &["0|2"]);
    server.kill();
    broker.expire("t", 0, 2);
    send(&producer, &[("", "second")]);
    server.restart();
    await_rows(&mut server.connect(), "TABLE t", &["first", "second"]);

    server.kill();
    send(&producer, &[("", "lost"), ("", "third")]);
    broker.expire("t", 0, 4);
    server.restart();
    await_rows(
        &mut server.connect(),
        FAILURE,
        &[r#"topic "t" no longer has the offset to read next"#],
    );
}

#[test]
fn a_source_needs_no_right_on_a_group() {
    let (_server, mut client, producer, broker) = start(1);
    let denials = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED; 10_000];
    broker.cluster.request_errors(RDKafkaApiKey::FindCoordinator, &denials);
    send(&producer, &[("", "first")]);
    client.run("CREATE TABLE t FROM SOURCE s FORMAT TEXT");
    await_rows(&mut client, "SELECT status FROM freshet_catalog.source_tables", &["running"]);
    send(&producer, &[("", "second")]);
    await_rows(&mut client, "TABLE t", &["first", "second"]);
    assert_eq!(client.row(STATUS), "running");
}

/// The broker cannot add partitions to a topic, so a second broker with more of them takes its place.
/// That is one from before topics had ids.
#[test]
fn new_partitions_are_picked_up_and_lost_records_are_reported() {
    let (_server, mut client, producer, _broker) = start(1);
    client.run("CREATE TABLE t FROM SOURCE s FORMAT TEXT INCLUDE PARTITION");
    send(&producer, &[("", "old")]);
    await_rows(&mut client, "TABLE t", &["old|0"]);
    let (wider, empty) = (Broker::start(&[("t", 2)]), Broker::start(&[("t", 2)]));
    send(&wider.producer(), &[("", "old")]);
    wider.producer().send("t", 1, None, Some(b"new"));
    let move_to = |broker: &Broker| {
        broker.cluster.apiversion(RDKafkaApiKey::Metadata, Some(0), Some(9)).unwrap();
        broker.cluster.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(11)).unwrap();
        format!("ALTER CONNECTION kafka SET (BROKER '{}')", broker.address())
    };
    client.run(&move_to(&wider));
    await_rows(&mut client, "TABLE t", &["old|0", "new|1"]);
    client.run(&move_to(&empty));
    await_rows(&mut client, FAILURE, &[r#"topic "t" no longer has the offset to read next"#]);
    assert_eq!(client.error_state("TABLE t"), "55000");
}

#[test]
fn each_table_begins_at_the_sources_start_offsets() {
    let (mut server, mut client, producer, _broker) = start(3);
    let fill = || (0..6).for_each(|n| producer.send("t", n % 3, None, Some(b"")));
    let table = |name| {
        format!("CREATE TABLE {name} FROM SOURCE late FORMAT TEXT INCLUDE PARTITION, OFFSET")
    };
    let read =
        |name| format!(r#"SELECT partition, min("offset"), count(*) FROM {name} GROUP BY 1"#);
    fill();
    client.run(&format!(
        "CREATE SOURCE late FROM KAFKA CONNECTION kafka (TOPIC 't', START OFFSET (1, 3)); {}",
        table("a")
    ));
    assert_eq!(client.sorted_rows(&read("a")), ["0|1|1", "2|0|2"]);
    server.restart();
    fill();
    let (client, expected) = (&mut server.connect(), ["0|1|3", "1|3|1", "2|0|4"]);
    await_rows(client, &read("a"), &expected);
    client.run(&table("b"));
    assert_eq!(client.sorted_rows(&read("b")), expected);
}

#[test]
fn a_broker_that_skips_the_rest_of_a_batch_loses_no_record() {
    let (broker, mut server) = (Broker::start(&[("t", 1)]), Server::start());
    // A batch leaves once it is full. A flush may overlook one that lingers.
    let mut config = broker.config();
    let writer = Producer(
        config.set("linger.ms", "60000").set("batch.num.messages", "100").create().unwrap(),
    );
    let send_batch = || {
        let record = || BaseRecord::<(), str>::to("t").partition(0).payload("x");
        (0..100).for_each(|_| writer.0.send(record()).unwrap());
        writer.0.flush(Duration::from_secs(60)).unwrap();
    };
    (0..3).for_each(|_| send_batch());
    let port = relay::with_whole_batches(&broker, 100);
    broker.advertise(port);
    server.connect().run(&format!(
        "CREATE CONNECTION kafka TO KAFKA (BROKER 'localhost:{port}');
         CREATE SOURCE s FROM KAFKA CONNECTION kafka (TOPIC 't', START OFFSET (150)) FORMAT TEXT INCLUDE OFFSET"
    ));
    let read = r#"SELECT min("offset"), max("offset"), count(*) FROM s"#;
    assert_eq!(server.connect().row(read), "150|299|150");
    server.restart();
    send_batch();
    await_rows(&mut server.connect(), read, &["150|399|250"]);
}

#[test]
fn each_table_begins_at_the_sources_start_time() {
    const TIMES: &[i64] = &[1000, 2000, 3000];
    let (broker, server) = (Broker::start(&[("t", 1)]), Server::start());
    let (client, producer) = (&mut server.connect(), broker.producer());
    TIMES.iter().for_each(|time| producer.send_at(*time, &time.to_string(), &[]));
    let port = relay::with_time_index(&broker, TIMES);
    broker.advertise(port);
    client.run(&format!("CREATE CONNECTION kafka TO KAFKA (BROKER 'localhost:{port}')"));
    for (name, time) in [("a", "1500"), ("b", "'1970-01-01 01:00:03+01'"), ("c", "-60000")] {
        client.run(&format!(
            "CREATE SOURCE {name} FROM KAFKA CONNECTION kafka (TOPIC 't', START TIMESTAMP {time}) FORMAT TEXT"
        ));
    }
    assert_eq!(
        ["a", "b", "c"].map(|it| client.sorted_rows(&format!("TABLE {it}")).join(" ")),
        ["2000 3000", "3000", ""]
    );
    producer.send_at(4000, "next", &[]);
    await_rows(client, "TABLE c", &["next"]);
    client.run("CREATE TABLE again FROM SOURCE c FORMAT TEXT");
    assert_eq!(client.rows("TABLE again"), ["next"]);
}
