//! `max_staleness`.

use freshet_tests::{Server, Sql, eventually};

#[test]
fn a_query_takes_the_last_time_at_which_its_views_are_ready() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (step int); INSERT INTO t VALUES (1);
         CREATE MATERIALIZED VIEW quick AS SELECT count(*) FROM t;
         CREATE MATERIALIZED VIEW stuck AS WITH RECURSIVE r (n, round) AS (
             SELECT 0, 0 UNION SELECT n + step, round + 1 FROM r, t WHERE n = 0) SELECT count(*) FROM r;
         SET max_staleness = '1h'",
    );
    let read = "SELECT *, (SELECT count(*) FROM t) FROM quick, stuck";
    assert_eq!(client.row(read), "1|2|1");
    client.run("INSERT INTO t VALUES (2)");
    eventually(|| (client.row(read) == "2|3|2").then_some(()));

    // This loop never ends.
    client.run("INSERT INTO t VALUES (0)");
    eventually(|| (client.row("TABLE quick") == "3").then_some(()));
    assert_eq!(client.row(read), "2|3|2");
    assert_eq!(client.row("SELECT count(*) FROM t"), "3");
    client.run("SET statement_timeout = 300");
    for waits in ["BEGIN", "ROLLBACK; SET max_staleness = '1ms'", "RESET max_staleness"] {
        client.run(waits);
        assert_eq!(client.error_state(read), "57014", "{waits}");
    }
}
