//! Row policies on each way out of the server.

use std::io::Read;

use freshet_tests::{Server, Shape, Sql};
use postgres::Client;

const SCHEMA: &str = "
    CREATE ROLE app; CREATE TABLE t (k int PRIMARY KEY, tenant text, v text);
    INSERT INTO t VALUES (1, 'a', '10'), (2, 'b', 'secret');
    CREATE MATERIALIZED VIEW counts AS SELECT tenant, count(*) FROM t GROUP BY tenant;
    ALTER TABLE t ENABLE ROW LEVEL SECURITY; ALTER MATERIALIZED VIEW counts ENABLE ROW LEVEL SECURITY;
    GRANT ALL ON t, counts TO app; GRANT CREATE ON SCHEMA public TO app; GRANT CREATE ON CLUSTER default TO app";

fn changes(subscriber: &mut Client, count: usize) -> Vec<String> {
    let mut all = Vec::new();
    while all.len() < count {
        all.extend(
            subscriber
                .rows("FETCH ALL c")
                .iter()
                .map(|it| it.split_once('|').unwrap().1.to_owned()),
        );
    }
    all.sort();
    all
}

#[test]
fn one_maintained_view_serves_each_tenant_its_own_rows() {
    let server = Server::start();
    let (admin, app) = (&mut server.connect(), &mut server.connect());
    admin.run(SCHEMA);
    admin.run("CREATE POLICY own ON counts USING (tenant = current_setting('app.tenant'))");
    app.run("SET ROLE app; SET app.tenant = 'b'");
    assert_eq!(app.rows("TABLE counts"), ["b|1"]);
    app.run("SET app.tenant = 'a'");
    assert_eq!(app.rows("TABLE counts"), ["a|1"]);
    app.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE counts");
    assert_eq!(changes(app, 1), ["1|a|1"]);
    admin.run("INSERT INTO t VALUES (3, 'b', '0'), (4, 'a', '0')");
    assert_eq!(changes(app, 2), ["-1|a|1", "1|a|2"]);
    admin.run("ALTER POLICY own ON counts USING (false); INSERT INTO t VALUES (5, 'a', '0')");
    assert_eq!(app.error_state("FETCH ALL c"), "55000");
}

#[test]
fn a_materialized_view_reads_as_its_owner_and_follows_policies() {
    let server = Server::start();
    let (admin, app) = (&mut server.connect(), &mut server.connect());
    admin.run(SCHEMA);
    app.run("SET ROLE app; CREATE MATERIALIZED VIEW keys AS SELECT k FROM t");
    for (change, expected) in [
        ("SELECT", &[][..]),
        (
            "CREATE TABLE open (tenant text); GRANT SELECT ON open TO app; CREATE POLICY own ON t USING (tenant IN (TABLE open))",
            &[],
        ),
        ("INSERT INTO open VALUES ('a')", &["1"]),
        ("ALTER ROLE app BYPASSRLS", &["1", "2"]),
        ("ALTER ROLE app NOBYPASSRLS", &["1"]),
        ("ALTER TABLE t DISABLE ROW LEVEL SECURITY", &["1", "2"]),
        ("ALTER TABLE t ENABLE ROW LEVEL SECURITY; DROP POLICY own ON t; DROP TABLE open", &[]),
        ("ALTER TABLE t OWNER TO app", &["1", "2"]),
    ] {
        admin.run(change);
        assert_eq!(admin.sorted_rows("TABLE keys"), expected, "{change}");
    }
}

#[test]
fn copy_shapes_errors_and_statistics_tell_nothing_of_hidden_rows() {
    let server = Server::with_flags(&["--shape-open", "--shape-role", "app"]);
    let (admin, app) = (&mut server.connect(), &mut server.connect());
    admin.run(SCHEMA);
    admin.run(
        "CREATE POLICY own ON t USING (tenant = 'a'); CREATE UNIQUE INDEX ON t (v); ANALYZE t",
    );
    app.run("SET ROLE app");
    let mut copied = String::new();
    app.copy_out("COPY t TO STDOUT").unwrap().read_to_string(&mut copied).unwrap();
    assert_eq!(copied, "1\ta\t10\n");
    assert_eq!(app.rows("SELECT attname FROM pg_stats WHERE tablename = 't'").len(), 0);
    let error = app.batch_execute("INSERT INTO t VALUES (9, 'a', 'secret')").unwrap_err();
    assert_eq!(error.as_db_error().unwrap().detail(), None);

    let mut shape = Shape::new(server.http_address(), &[("table", "t"), ("where", "v::int > 0")]);
    assert_eq!(shape.sync().rows("k"), ["1"]);
    admin.run("INSERT INTO t VALUES (3, 'b', 'other'), (4, 'a', '4')");
    assert_eq!(shape.sync().rows("k"), ["1", "4"]);
    admin.run("ALTER POLICY own ON t USING (k = 4)");
    assert_eq!(shape.sync().rows("k"), ["4"]);

    admin.run(
        "CREATE MATERIALIZED VIEW broken AS SELECT tenant, v::int FROM t WHERE k < 3;
         ALTER MATERIALIZED VIEW broken ENABLE ROW LEVEL SECURITY; GRANT SELECT ON broken TO app;
         CREATE POLICY own ON broken USING (tenant = 'a')",
    );
    assert!(format!("{:?}", admin.batch_execute("TABLE broken")).contains("secret"));
    assert!(!format!("{:?}", app.batch_execute("TABLE broken").unwrap_err()).contains("secret"));
    assert_eq!(app.rows("TABLE freshet_catalog.view_errors").len(), 0);
}

#[test]
fn no_plan_tries_a_hidden_row() {
    let server = Server::start();
    let (admin, app) = (&mut server.connect(), &mut server.connect());
    admin.run(SCHEMA);
    admin.run(
        "INSERT INTO t SELECT n, 'b', 'secret' FROM generate_series(3, 100000) n; CREATE INDEX ON t (v);
         CREATE TABLE open AS SELECT 'a' AS tenant; GRANT SELECT ON open TO app; CREATE POLICY own ON t USING (false)",
    );
    app.run("SET ROLE app");
    for policy in [
        "tenant = 'a'",
        "upper(tenant) = 'A' OR k < 0",
        "tenant IN (TABLE open)",
        "EXISTS (SELECT FROM open WHERE open.tenant = t.tenant)",
    ] {
        admin.run(&format!("ALTER POLICY own ON t USING ({policy})"));
        for query in [
            "SELECT k FROM t WHERE v::int = 10",
            "SELECT k FROM t WHERE k <= 2 AND v::int = 10",
            "SELECT k FROM t WHERE v >= '1' AND v::int > 0",
            "SELECT k FROM t JOIN (VALUES (10)) x (n) ON v::int = n",
            "SELECT k FROM t WHERE v::int IN (SELECT k * 10 FROM t)",
            "SELECT min(k) FROM t GROUP BY v::int",
            "SELECT k FROM t ORDER BY v::int LIMIT 1",
            "UPDATE t SET v = v WHERE v::int = 10 RETURNING k",
        ] {
            assert_eq!(app.rows(query), ["1"], "{query} under {policy}");
        }
        app.run("CREATE MATERIALIZED VIEW m AS SELECT k FROM t WHERE v::int = 10");
        assert_eq!(app.rows("TABLE m"), ["1"], "under {policy}");
        app.run("DROP MATERIALIZED VIEW m");
    }
}
