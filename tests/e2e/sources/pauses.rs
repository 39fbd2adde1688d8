//! Sources that are paused or stalled, and servers that start from a backup.

use freshet_tests::{
    Postgres, Replication, Server, Shape, Sql, Wire, await_rows, eventually, source_sql,
};
use tempfile::TempDir;

use super::broker::Broker;
use super::postgres::ITEMS;

const STATUS: &str = "SELECT status FROM freshet_catalog.sources";
const SLOTS: &str = "SELECT slot_name, active_pid FROM pg_replication_slots WHERE NOT temporary";

/// The messages of the warnings that a new session gets.
pub fn warnings(server: &Server, script: &str) -> Vec<String> {
    let answers = Wire::connect(server.endpoint()).exchange(script);
    assert!(!answers.iter().any(|it| it.starts_with("ERROR")), "{answers:?}");
    let message = |it: &String| Some(it.strip_prefix("WARNING 01000 ")?.split(" [").next()?.into());
    answers.iter().filter_map(message).collect()
}

#[test]
fn a_pause_is_transactional_exact_and_durable() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE SOURCE s FROM LOAD GENERATOR COUNTER (TICK INTERVAL '1ms') EXPOSE PROGRESS AS p",
    );
    client.run("BEGIN; ALTER SOURCE s PAUSE; ROLLBACK");
    let count = |client: &mut postgres::Client| client.row("SELECT count(*) FROM s");
    for _ in 0..5 {
        client.run("ALTER SOURCE s RESUME");
        let before = count(client);
        eventually(|| (count(client) != before).then_some(()));
        client.run("ALTER SOURCE s PAUSE");
        let paused = count(client);
        client.run("SELECT pg_sleep(0.05)");
        assert_eq!((count(client), client.row(STATUS)), (paused, "paused".into()));
    }
    assert_eq!(client.error_state("ALTER SOURCE p RESUME"), "42809");
    assert_eq!(client.error_state("CREATE ROLE r; SET ROLE r; ALTER SOURCE s RESUME"), "42501");
    let paused = count(client);
    client.run("ALTER SYSTEM MIGRATE SOURCES TO TABLES");
    server.restart();
    let client = &mut server.connect();
    client.run("CREATE TABLE late FROM SOURCE p (REFERENCE counter)");
    assert_eq!(client.error_state("TABLE late"), "55000");
    assert_eq!((count(client), client.row(STATUS)), (paused.clone(), "paused".into()));
    client.run("ALTER SOURCE p RESUME");
    eventually(|| (count(client) != paused).then_some(()));
    assert_eq!(client.row("SELECT count(*) = max(counter) FROM s"), "t");
    assert_eq!(client.row("SELECT count(*) > 0 FROM late"), "t");
}

#[test]
fn a_reader_is_told_since_when_a_source_has_not_followed() {
    let mut it = Replication::start(
        ITEMS,
        "CREATE TABLE t FROM SOURCE s; CREATE MATERIALIZED VIEW m AS TABLE t; CREATE VIEW v AS TABLE m;
         CREATE TABLE own (k int)",
    );
    it.converge("SELECT * FROM t");
    let check = |it: &mut Replication, state: &str, earliest: &str| {
        for script in [
            "Query TABLE t",
            "Query SELECT FROM v, t LIMIT 1",
            "Query INSERT INTO own SELECT k FROM m",
            "Parse - - SELECT * FROM t WHERE k = 1\nBind\nExecute\nSync",
        ] {
            let [warning] = &warnings(&it.server, script)[..] else { panic!("{script}") };
            let since = warning.strip_prefix(&format!("source \"s\" has been {state} since "));
            let sql =
                format!("SELECT '{}' BETWEEN '{earliest}'::timestamptz AND now()", since.unwrap());
            assert_eq!(it.client.row(&sql), "t", "{warning}");
        }
        assert_eq!(warnings(&it.server, "Query TABLE own"), [""; 0]);
    };
    it.await_status("sources", "s", "running");
    assert_eq!(warnings(&it.server, "Query TABLE v"), [""; 0]);

    let start = it.client.row("SELECT now()");
    it.client.run("ALTER SOURCE s PAUSE");
    check(&mut it, "paused", &start);
    await_rows(&mut it.upstream, "SELECT count(*) FROM pg_replication_slots WHERE active", &["0"]);
    it.upstream.run("DELETE FROM t WHERE k > 3");
    it.client.run("ALTER SOURCE s RESUME");
    it.converge("SELECT * FROM t");
    it.await_status("sources", "s", "running");

    let stop = it.client.row("SELECT now()");
    it.postgres.kill();
    it.await_status("sources", "s", "stalled");
    check(&mut it, "stalled", &stop);
    let restart = it.client.row("SELECT now()");
    it.restart_freshet();
    it.await_status("sources", "s", "stalled");
    check(&mut it, "stalled", &start);
    let warning = warnings(&it.server, "Query TABLE t").remove(0);
    let since = warning.split_once("since ").unwrap().1;
    assert_eq!(it.client.row(&format!("SELECT '{since}'::timestamptz < '{restart}'")), "t");
    it.restart_postgres();
    it.await_status("sources", "s", "running");
    assert_eq!(warnings(&it.server, "Query TABLE v"), [""; 0]);
}

#[test]
fn a_running_subscription_and_a_shape_learn_that_their_source_has_stopped() {
    let server = Server::with_flags(&["--shape-open", "--shape-role", "freshet"]);
    let client = &mut server.connect();
    client.run("CREATE SOURCE s FROM LOAD GENERATOR COUNTER (TICK INTERVAL '1h')");
    client.run("CREATE MATERIALIZED VIEW v AS SELECT 1 AS k FROM s LIMIT 1");
    let mut shape = Shape::new(server.http_address(), &[("table", "v")]);
    let mut stale_since = || shape.sync().step(false).headers.remove("freshet-stale-since");
    assert_eq!(stale_since(), None);

    let mut wire = Wire::connect(server.endpoint());
    wire.send("Query COPY (SUBSCRIBE v) TO STDOUT");
    wire.read();
    client.run("ALTER SOURCE s PAUSE");
    let warning = std::iter::from_fn(|| wire.read()).find(|it| it.starts_with("WARNING")).unwrap();
    let since = warning.split_once("paused since ").unwrap().1.split(" [").next().unwrap();
    let header = stale_since().unwrap().to_str().unwrap().to_owned();
    assert_eq!(client.row(&format!("SELECT '{since}'::timestamptz = '{header}'")), "t");
    client.run("ALTER SOURCE s RESUME");
    assert_eq!(stale_since(), None);
}

#[test]
fn a_topic_is_read_with_a_warning_while_it_is_paused_or_its_brokers_are_away() {
    let (server, broker) = (Server::start(), Broker::start(&[("in", 1)]));
    let client = &mut server.connect();
    client.run(&format!(
        "{}; CREATE SOURCE s FROM KAFKA CONNECTION kafka (TOPIC 'in'); CREATE TABLE t FROM SOURCE s FORMAT TEXT",
        broker.connections()
    ));
    let is_warned = |state: &str| warnings(&server, "Query TABLE t").concat().contains(state);
    client.run("TABLE t");
    client.run("ALTER SOURCE s PAUSE");
    broker.producer().send("in", 0, None, Some(b"late"));
    assert!(is_warned("paused since") && client.rows("SELECT pg_sleep(0.2); TABLE t").is_empty());
    client.run("ALTER SOURCE s RESUME");
    await_rows(client, "TABLE t", &["late"]);
    broker.cluster.broker_down(1).unwrap();
    await_rows(client, STATUS, &["stalled"]);
    assert!(is_warned("stalled since"));
}

fn with_backups() -> (Replication, TempDir) {
    let backups = tempfile::tempdir().unwrap();
    let postgres = Postgres::with_settings(&["fsync=off", "wal_level=logical"]);
    let server = Server::with_flags(&["--backup-dir", backups.path().to_str().unwrap()]);
    let (upstream, client) = (postgres.connect(), server.connect());
    let mut it = Replication { upstream, client, server, postgres };
    it.upstream.run(&format!("CREATE PUBLICATION p FOR ALL TABLES; {ITEMS}"));
    it.client.run(&format!("{}; CREATE TABLE t FROM SOURCE s", source_sql(it.postgres.endpoint())));
    it.converge("SELECT * FROM t");
    (it, backups)
}

/// With the original's key, so that nothing but its own restraint keeps it from upstream.
fn copy_of(original: &Server, backups: &TempDir) -> Server {
    let key = original.data_dir().join("KEY");
    Server::from_folder(&backups.path().join("b"), &["--key-file", key.to_str().unwrap()])
}

/// The clean-up follows a drop at once, and leaves no sign of having done nothing.
fn drop_source(server: &Server) {
    server.connect().run("DROP SOURCE s CASCADE");
    server.connect().run("SELECT pg_sleep(0.5)");
}

#[test]
fn a_copy_leaves_the_slot_of_its_original_alone() {
    let (mut it, backups) = with_backups();
    it.client.run("BACKUP TO 'b'");
    let slots = it.upstream.rows(SLOTS);

    let mut copy = copy_of(&it.server, &backups);
    copy.restart();
    assert_eq!(copy.connect().row(STATUS), "paused");
    assert_eq!(copy.connect().row("SELECT count(*) FROM t"), "100");
    drop_source(&copy);
    assert_eq!(it.upstream.rows(SLOTS), slots);

    let copy = copy_of(&it.server, &backups);
    let (client, status) =
        (&mut copy.connect(), |words: &str| format!("{STATUS} WHERE error LIKE '%{words}%'"));
    client.run("ALTER SOURCE s RESUME");
    await_rows(client, &status("in use by another server"), &["stalled"]);
    it.change("DELETE FROM t WHERE k > 3", &["t"]);
    let lsn = it.upstream.row("SELECT pg_current_wal_lsn()");
    let has_moved = format!("SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots");
    await_rows(&mut it.upstream, &has_moved, &["t"]);
    assert_eq!(it.upstream.rows(SLOTS), slots);

    it.server.kill();
    await_rows(client, &status("has been advanced"), &["failed"]);
    drop_source(&copy);
    it.restart_freshet();
    it.change("DELETE FROM t WHERE k > 2", &["t"]);
}

#[test]
fn a_copy_takes_the_slot_over_once_it_is_resumed() {
    let (mut it, backups) = with_backups();
    it.client.run("ALTER SOURCE s PAUSE");
    it.client.run("BACKUP TO 'b'");
    it.server.kill();
    let copy = copy_of(&it.server, &backups);
    it.client = copy.connect();
    it.client.run("ALTER SOURCE s RESUME");
    it.change("DELETE FROM t WHERE k > 3", &["t"]);
    it.client.run("DROP SOURCE s CASCADE");
    await_rows(&mut it.upstream, SLOTS, &[""; 0]);
}

#[test]
fn a_copy_does_not_finish_the_removal_of_a_slot() {
    let (mut it, backups) = with_backups();
    it.postgres.kill();
    it.client.run("DROP SOURCE s CASCADE");
    it.client.run("BACKUP TO 'b'");
    it.server.kill();
    it.restart_postgres();
    copy_of(&it.server, &backups).connect().run("SELECT pg_sleep(0.5)");
    assert_eq!(it.upstream.rows(SLOTS).len(), 1);
    it.restart_freshet();
    await_rows(&mut it.upstream, SLOTS, &[""; 0]);
}
