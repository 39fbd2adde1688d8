//! From old-style sources to tables, while data flows.

use freshet_tests::{Follower, Replication, Sql, await_rows, meanwhile};

use super::broker::Broker;

const MIGRATE: &str = "ALTER SYSTEM MIGRATE SOURCES TO TABLES";
const KINDS: &str =
    "SELECT name, type FROM freshet_catalog.objects WHERE name LIKE 'old%' OR name = 'log'";

#[test]
fn the_migration_rereads_nothing_and_survives_a_kill() {
    let broker = Broker::start(&[("events", 1)]);
    let mut it = Replication::start(
        "CREATE TABLE log (n serial); ALTER TABLE log REPLICA IDENTITY FULL",
        "DROP SOURCE s",
    );
    it.client.run(&format!(
        "{}; CREATE SOURCE old_pg FROM POSTGRES CONNECTION pg (PUBLICATION 'p') FOR ALL TABLES;
         CREATE SOURCE old_kafka FROM KAFKA CONNECTION kafka (TOPIC 'events') FORMAT TEXT;
         CREATE MATERIALIZED VIEW m AS SELECT n::text FROM log UNION ALL SELECT text FROM old_kafka;
         CREATE MATERIALIZED VIEW lag AS SELECT lsn FROM old_pg_progress",
        broker.connections()
    ));
    it.converge("TABLE log");
    let (before, slots) = (
        it.client.sorted_rows(KINDS),
        "SELECT slot_name FROM pg_replication_slots WHERE NOT temporary",
    );
    let slot = it.upstream.rows(slots);
    let mut follower = Follower::of(it.server.endpoint(), "m");
    let (mut writer, producer, mut sent) = (it.postgres.connect(), broker.producer(), Vec::new());
    let write = || {
        let n = writer.row("INSERT INTO log DEFAULT VALUES RETURNING n");
        producer.send("events", 0, None, Some(format!("k{n}").as_bytes()));
        sent.extend([format!("k{n}"), n]);
        std::thread::sleep(std::time::Duration::from_millis(5));
    };
    meanwhile(write, || {
        it.client.run("BEGIN");
        let dry_run = it.client.rows(MIGRATE);
        it.client.run("ROLLBACK");
        assert_eq!(it.client.sorted_rows(KINDS), before);
        it.client.run(&format!("BEGIN; {MIGRATE}"));
        follower.catch_up(&mut it.server.connect());
        it.restart_freshet();
        assert_eq!(it.client.sorted_rows(KINDS), before);

        follower = Follower::of(it.server.endpoint(), "m");
        assert_eq!(it.client.rows(MIGRATE), dry_run);
        std::thread::sleep(std::time::Duration::from_millis(300));
        follower.catch_up(&mut it.client);
        assert!(follower.updates.values().flatten().all(|(_, diff)| *diff == 1));
        it.restart_freshet();
    });
    let after = [
        "log|table",
        "old_kafka_progress|source",
        "old_kafka|table",
        "old_pg_progress|view",
        "old_pg|source",
    ];
    assert_eq!(it.client.sorted_rows(KINDS), after);
    assert_eq!(it.client.rows(MIGRATE), [""; 0]);
    await_rows(&mut it.client, "TABLE m", &sent);
    assert_eq!(
        it.client
            .row("SELECT (TABLE lag) = (TABLE old_pg) AND (TABLE lag) = (TABLE old_pg_progress)"),
        "t"
    );
    assert_eq!(it.upstream.rows(slots), slot);
    it.client.run("DROP SOURCE old_pg, old_kafka_progress CASCADE");
    assert_eq!(it.client.rows(KINDS), [""; 0]);
    await_rows(&mut it.upstream, slots, &[""; 0]);
}
