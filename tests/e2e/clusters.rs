//! Clusters of threads in the server.

use freshet_tests::{Follower, Server, Sql, eventually};

#[test]
fn a_stuck_cluster_does_not_delay_another() {
    let server = Server::start();
    let client = &mut server.connect();
    // One expression that never yields keeps the cluster's only worker.
    client.run(
        "CREATE TABLE t (n int); CREATE CLUSTER slow (WORKERS = 1);
         CREATE MATERIALIZED VIEW beside IN CLUSTER slow AS SELECT count(*) FROM t;
         CREATE MATERIALIZED VIEW stuck IN CLUSTER slow AS
         SELECT repeat('a', n) LIKE '%' || repeat('a', n / 2) || '_b' FROM t;
         CREATE MATERIALIZED VIEW quick AS SELECT count(*) FROM t",
    );
    client.run("INSERT INTO t VALUES (4000000)");
    // A view that nobody reads may not have begun on that row.
    assert_eq!(client.error_state("SET LOCAL statement_timeout = 200; TABLE stuck"), "57014");
    for count in 2..20 {
        client.run("INSERT INTO t VALUES (1)");
        assert_eq!(client.row("SELECT * FROM quick"), count.to_string());
    }
    client.run("SET statement_timeout = 200");
    assert_eq!(client.error_state("SELECT * FROM beside"), "57014");
    client.run("RESET statement_timeout; DROP CLUSTER slow CASCADE");
    assert_eq!(client.rows("SELECT objects FROM freshet_catalog.dataflows"), ["{quick}"]);
}

#[test]
fn views_read_across_clusters_through_a_resize_and_a_restart() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (n int); CREATE CLUSTER a (WORKERS = 1); CREATE CLUSTER b (WORKERS = 3);
         CREATE MATERIALIZED VIEW first IN CLUSTER a AS SELECT n % 3 AS k, sum(n) FROM t GROUP BY 1;
         CREATE MATERIALIZED VIEW second IN CLUSTER b AS SELECT max(sum) FROM first;
         CREATE MATERIALIZED VIEW third IN CLUSTER a AS SELECT max, count(*) FROM second, t GROUP BY 1",
    );
    let query =
        "SELECT max(sum), sum(count) FROM (SELECT sum(n), count(*) FROM t GROUP BY n % 3) AS sums";
    let mut follower = Follower::of(server.endpoint(), "third");
    for n in 1..=30 {
        client.run(&format!("INSERT INTO t VALUES ({n})"));
        if n % 10 == 5 {
            client.run(&format!("ALTER CLUSTER a SET (WORKERS = {})", 2 + n / 10));
        }
        assert_eq!(client.rows("SELECT * FROM third"), client.rows(query));
    }
    follower.catch_up(client);
    assert_eq!((follower.updates.len(), follower.rows()), (30, client.rows(query)));
    server.restart();
    let client = &mut server.connect();
    client.run("INSERT INTO t VALUES (100)");
    assert_eq!(client.rows("SELECT * FROM third"), client.rows(query));
    assert_eq!(
        client.sorted_rows("SELECT name, workers FROM freshet_catalog.clusters"),
        ["a|4", "b|3", "default|2"]
    );
}

#[test]
fn a_dropped_cluster_ends_its_subscriptions_and_its_threads() {
    let server = Server::start();
    let (client, subscriber) = (&mut server.connect(), &mut server.connect());
    client.run("CREATE TABLE t AS SELECT generate_series(1, 5000) AS n");
    let before = server.threads();
    client.run("CREATE CLUSTER c (WORKERS = 8)");
    subscriber
        .run("SET cluster = c; BEGIN; DECLARE s CURSOR FOR SUBSCRIBE (SELECT count(*) FROM t)");
    assert!(subscriber.row("FETCH s").ends_with("|1|5000"));
    client.run("DROP CLUSTER c");
    assert_eq!(subscriber.error_state("FETCH s"), "42704");
    eventually(|| (server.threads() <= before).then_some(()));
}
