//! Pinned plans: what changes them, and what does not.

use freshet_storage::Storage;
use freshet_tests::{Follower, Server, Sql, meanwhile};

const CHAIN: &str =
    "SELECT a.k, count(*) FROM a JOIN b ON b.k = a.k JOIN c ON c.v = b.v GROUP BY a.k";
const PLANS: &str = "SELECT name, fingerprint FROM freshet_catalog.plans ORDER BY name";

#[test]
fn a_restart_changes_no_plan_and_replan_does() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE a (k int, v int); CREATE TABLE b (k int, v int); CREATE TABLE c (k int, v int);
         INSERT INTO a VALUES (1, 1);
         INSERT INTO b SELECT n, n FROM generate_series(1, 100) n;
         INSERT INTO c SELECT n, n FROM generate_series(1, 5000) n",
    );
    client.run(&format!(
        "CREATE MATERIALIZED VIEW m AS {CHAIN}; CREATE VIEW plain AS {CHAIN}; CREATE INDEX i ON plain (k)"
    ));
    let objects = ["MATERIALIZED VIEW m", "INDEX i"];
    let pinned = objects.map(|object| client.rows(&format!("EXPLAIN {object}")));
    let fingerprints = client.rows(PLANS);
    // The join now starts best at the other end.
    client.run("INSERT INTO a SELECT n % 100, n FROM generate_series(1, 5000) n; DELETE FROM c WHERE k > 2");
    server.restart();

    let (client, writer) = (&mut server.connect(), &mut server.connect());
    assert_eq!(client.rows(PLANS), fingerprints);
    let mut follower = Follower::of(server.endpoint(), "m");
    for (object, pinned) in objects.iter().zip(pinned) {
        assert_eq!(client.rows(&format!("EXPLAIN {object}")), pinned);
        let todays = client.rows(&format!("EXPLAIN REPLAN {object}"));
        assert_ne!(todays, pinned);
        let write = || writer.run("INSERT INTO a VALUES (2, 0)");
        meanwhile(write, || client.run(&format!("ALTER {object} REPLAN")));
        assert_eq!(client.rows(&format!("EXPLAIN {object}")), todays);
    }
    follower.catch_up(client);
    assert!(follower.updates.values().skip(1).flatten().all(|(row, _)| row.starts_with("2|")));
    assert_eq!(follower.rows(), client.sorted_rows(CHAIN));
    assert_eq!(client.sorted_rows("SELECT * FROM plain"), client.sorted_rows(CHAIN));
    assert_eq!(
        client.sorted_rows("SELECT objects, hydrated FROM freshet_catalog.dataflows"),
        ["{i}|t", "{m}|t"]
    );

    let replanned = client.rows(PLANS);
    assert!(replanned.iter().all(|plan| !fingerprints.contains(plan)));
    server.restart();
    assert_eq!(server.connect().rows(PLANS), replanned);
}

/// As if a later version had lost the operator.
fn spoil_stored_plans(server: &Server) {
    edit_stored_catalog(server, |entry| entry.replace("{\"reduce\":", "{\"unheard_of\":"));
}

pub fn edit_stored_catalog(server: &Server, edit: impl Fn(&str) -> String) {
    let storage = Storage::open(&server.data_dir()).unwrap();
    let (recovered, mut batch) = (storage.recover().unwrap(), storage.batch());
    for entry in &recovered.catalog_entries {
        let entry = String::from_utf8(entry.clone()).unwrap();
        let id = entry.split([':', ',']).nth(1).unwrap().parse().unwrap();
        batch.set_catalog_entry(freshet_repr::ObjectId(id), Some(edit(&entry).as_bytes()));
    }
    batch.commit(recovered.counters).unwrap();
}

#[test]
fn a_plan_that_cannot_be_read_is_replanned_with_a_warning() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2);
         CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t;
         CREATE MATERIALIZED VIEW above AS SELECT sum + 1 FROM total;
         CREATE VIEW plain AS SELECT count(*) FROM t; CREATE DEFAULT INDEX i ON plain",
    );
    assert_eq!(server.connect().row("SELECT * FROM above"), "4");
    server.terminate();
    spoil_stored_plans(&server);
    let warned = "SELECT name FROM freshet_catalog.plans WHERE warning LIKE '%unheard_of%planned anew' ORDER BY 1";
    for (round, expected) in ["4|2", "14|3"].into_iter().enumerate() {
        server.restart();
        assert_eq!(
            server.log().contains("materialized view \"total\": its stored plan"),
            round == 0
        );
        let client = &mut server.connect();
        assert_eq!(client.rows(warned), ["i", "total"]);
        assert_eq!(client.row("SELECT * FROM above, plain"), expected);
        client.run("INSERT INTO t VALUES (10)");
    }
    let client = &mut server.connect();
    client.run("ALTER MATERIALIZED VIEW total REPLAN");
    assert_eq!(
        (client.rows(warned), client.row("SELECT * FROM above")),
        (vec!["i".to_owned()], "24".to_owned())
    );
}

#[test]
fn explain_analyze_counts_the_rows_of_each_operator() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE items AS SELECT n, n % 10 AS kind FROM generate_series(1, 10000) n;
         CREATE TABLE kinds (kind int PRIMARY KEY, name text);
         INSERT INTO kinds SELECT n, 'kind ' || n / 2 FROM generate_series(0, 5) n",
    );
    client.run(
        "CREATE MATERIALIZED VIEW m AS
         SELECT name, count(*) FROM items JOIN kinds USING (kind) WHERE n <= 1000 GROUP BY name",
    );
    assert_eq!(client.row("SELECT sum(count) FROM m"), "600");
    client.run("DELETE FROM items WHERE n IN (1, 9999)");
    assert_eq!(client.row("SELECT sum(count) FROM m"), "599");

    let plan = client.row("EXPLAIN (ANALYZE, FORMAT JSON) MATERIALIZED VIEW m");
    let nodes = client.rows(&format!(
        "WITH RECURSIVE nodes (node) AS (
             SELECT $${plan}$$::jsonb #> '{{0,Plan}}'
             UNION ALL SELECT jsonb_array_elements(node -> 'Plans') FROM nodes)
         SELECT node ->> 'Node Type', node -> 'Actual Rows', (node -> 'Arranged Bytes')::bigint > 0,
                (node -> 'Actual Total Time')::float > 0
         FROM nodes"
    ));
    for expected in ["Write|3|f|t", "Reduce|3|t|t", "Join|599|t|t", "Filter|999|f|t"] {
        assert!(nodes.iter().any(|node| node == expected), "no {expected} in {nodes:?}");
    }
    let text = client.rows("EXPLAIN ANALYZE MATERIALIZED VIEW m").join("\n");
    assert!(text.contains("Read items  (rows=9998 arranged=0 memory=0kB time="), "{text}");
}
