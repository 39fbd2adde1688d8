//! Definitions and `LOCK` wait for the users of a table, and those for them.

use freshet_tests::{Server, Sql, Waiting, Wire};

#[test]
fn a_table_lock_makes_those_wait_that_its_mode_excludes() {
    let server = Server::start();
    let [mut locker, mut other] = [server.connect(), server.connect()];
    locker.run("CREATE TABLE t (n int); CREATE VIEW v AS TABLE t");
    other.run("SET lock_timeout = 20");
    for (lock, may_read, may_write) in [
        ("LOCK t", false, false),
        ("LOCK v IN SHARE MODE", true, false),
        ("LOCK t IN SHARE UPDATE EXCLUSIVE MODE", true, true),
        ("ALTER TABLE t ADD m int", false, false),
        ("TRUNCATE t", false, false),
        ("CREATE INDEX ON t (n)", true, false),
        ("GRANT SELECT ON t TO PUBLIC", true, true),
    ] {
        locker.run(&format!("BEGIN; {lock}"));
        for (statement, may) in [("TABLE v", may_read), ("INSERT INTO t VALUES (1)", may_write)] {
            let state = other.try_rows(statement).err().map(|error| error.state);
            assert_eq!(state.as_deref(), (!may).then_some("55P03"), "{statement} beside {lock}");
        }
        locker.run("ROLLBACK");
    }
}

#[test]
fn a_definition_waits_for_a_writer_and_then_sees_its_rows() {
    let server = Server::start();
    let writer = &mut server.connect();
    writer.run("CREATE TABLE p (n int PRIMARY KEY); CREATE TABLE t (n int)");
    for (definition, state) in [
        ("ALTER TABLE t ADD CHECK (n > 0)", "23514"),
        ("CREATE UNIQUE INDEX ON t (n)", "23505"),
        ("ALTER TABLE t ADD FOREIGN KEY (n) REFERENCES p", "23503"),
    ] {
        writer.run("TRUNCATE t");
        writer.run("BEGIN; INSERT INTO t VALUES (0), (0)");
        let waiting = Waiting::start(&server, &format!("BEGIN; {definition}"));
        writer.run("COMMIT");
        assert_eq!(waiting.finish().unwrap_err().state, state, "{definition}");
    }
}

#[test]
fn a_statement_that_has_waited_for_a_definition_follows_it() {
    let server = Server::start();
    let definer = &mut server.connect();
    definer.run("CREATE TABLE t (n int)");
    definer.run("BEGIN; ALTER TABLE t ADD m int DEFAULT 7");
    let insert = Waiting::start(&server, "BEGIN; INSERT INTO t VALUES (1) RETURNING *");
    definer.run("COMMIT");
    assert_eq!(insert.finish().unwrap(), ["1|7"]);
}

#[test]
fn subscribers_hold_no_lock_and_replacements_wait_for_no_reader() {
    let server = Server::start();
    let [mut definer, mut reader] = [server.connect(), server.connect()];
    definer.run(
        "SET lock_timeout = 1;
         CREATE TABLE t (n int); INSERT INTO t VALUES (1);
         CREATE MATERIALIZED VIEW m AS SELECT n FROM t;
         CREATE SCHEMA blue; CREATE SCHEMA green; CREATE VIEW blue.v AS TABLE m",
    );
    let mut subscriber = Wire::connect(server.endpoint());
    subscriber.send("Query SUBSCRIBE t");
    subscriber.read_through("Row");
    definer.run("BEGIN; LOCK t; COMMIT");

    reader.run("BEGIN; TABLE blue.v");
    definer.run("CREATE REPLACEMENT MATERIALIZED VIEW r FOR m AS SELECT n + 1 AS n FROM t");
    definer.run("ALTER MATERIALIZED VIEW m APPLY REPLACEMENT r");
    definer.run("ALTER SCHEMA blue SWAP WITH green");
    assert_eq!([reader.row("TABLE blue.v"), definer.row("TABLE green.v")], ["1", "2"]);
}
