//! `/v1/shape`, through a plain HTTP client. Electric's own client is in `clients`.

mod restarts;

use std::time::Duration;

use freshet_tests::{Http, Postgres, Server, Shape, Sql, eventually, meanwhile, source_sql};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::json;

fn open_server(schema: &str) -> (Server, postgres::Client) {
    let server = Server::with_flags(&["--shape-open", "--shape-role", "freshet"]);
    let mut client = server.connect();
    client.run(schema);
    (server, client)
}

fn follow(server: &Server, query: &[(&str, &str)]) -> Shape {
    let mut shape = Shape::new(server.http_address(), query);
    shape.sync();
    shape
}

#[test]
fn the_route_is_off_until_it_has_a_secret_or_is_opened() {
    let ask = |server: &Server, secret: &[(&str, &str)]| {
        server.connect().run("CREATE TABLE IF NOT EXISTS t (k int)");
        let query = [&[("table", "t"), ("offset", "-1")], secret].concat();
        Http::new(server.http_address()).get("/v1/shape", &query).status
    };
    assert_eq!(ask(&Server::start(), &[]), 404);
    let server = &Server::with_flags(&["--shape-secret", "s3 &é", "--shape-role", "freshet"]);
    for wrong in [&[][..], &[("secret", "")], &[("secret", "s3")], &[("secret", "s3 &é"); 2]] {
        assert_eq!(ask(server, wrong), 401, "{wrong:?}");
    }
    assert_eq!(ask(server, &[("secret", "s3 &é")]), 200);
    assert!(!server.log().contains("s3 &"));
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let (server, mut client) = open_server(
        "CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t VALUES (0, 'a');
         CREATE VIEW plain AS TABLE t; CREATE SEQUENCE s",
    );
    let http = Http::new(server.http_address());
    let deep = format!("{}true{}", "(".repeat(5000), ")".repeat(5000));
    let cases: &[(&[(&str, &str)], &str)] = &[
        (&[("table", "missing")], "42P01"),
        (&[("table", "plain")], "42809"),
        (&[("table", "pg_class")], "42809"),
        (&[("table", "t; DROP TABLE t")], "42602"),
        (&[("where", "true; DROP TABLE t")], "42601"),
        (&[("where", "true) OR (true")], "42601"),
        (&[("where", "true UNION SELECT 1")], "42601"),
        (&[("where", "k IN (SELECT k FROM t WHERE random() < 2)")], "0A000"),
        (&[("where", "count(*) > 0")], "42803"),
        (&[("where", "nextval('s') > 0")], "0A000"),
        (&[("where", "current_setting('TimeZone') = v")], "0A000"),
        (&[("where", "k")], "42804"),
        (&[("where", "1 / k = 1")], "22012"),
        (&[("where", &deep)], "54001"),
        (&[("where", "k = $1")], "42P02"),
        (&[("where", "k = $1"), ("params[1]", "1 OR true")], "22P02"),
        (&[("where", "v = $1"), ("params[1]", "\0")], "22021"),
        (&[("where", "k = $1"), ("params[2]", "1")], "22023"),
        (&[("where", "true"), ("where", "false")], "22023"),
        (&[("columns", "v")], "22023"),
        (&[("columns", "k, nothing")], "42703"),
        (&[("replica", "some")], "22023"),
        (&[("live", "true")], "22023"),
        (&[("offset", "1_0")], "22023"),
        (&[("offset", "x"), ("handle", "1-1")], "22023"),
        (&[("subset__limit", "-1")], "22023"),
        (&[("subset__where", "k IN (SELECT k FROM t)")], "0A000"),
        (&[("subset__where", "v = 'a'"), ("columns", "k")], "42703"),
        (&[("subset__order_by", "k; DROP TABLE t")], "42601"),
    ];
    for (given, state) in cases {
        let mut query = vec![("table", "t"), ("offset", "-1")];
        query.retain(|usual| given.iter().all(|it| it.0 != usual.0));
        let reply = http.get("/v1/shape", &[&query, *given].concat());
        assert_eq!(
            (reply.status, &reply.json()["code"]),
            (400, &json!(state)),
            "{:.200}",
            reply.body
        );
    }
    let hostile = [("table", "t"), ("where", "v = $1"), ("params[1]", "' OR ''='")];
    assert!(follow(&server, &hostile).rows("k").is_empty());
    assert_eq!(client.row("TABLE t"), "0|a");
}

#[test]
fn messages_and_headers_are_those_of_the_protocol() {
    let (server, mut client) = open_server(
        "CREATE TABLE \"Tä\" (k text PRIMARY KEY, a varchar(5), b numeric(6, 2), hidden int[]);
         INSERT INTO \"Tä\" VALUES ('x/y', 'one', 1, NULL)",
    );
    let query = [("table", "public.\"Tä\""), ("columns", "k,a,\"b\"")];
    let mut full = follow(&server, &[query[0], query[1], ("replica", "full")]);
    let mut brief = Shape::new(server.http_address(), &query);
    let first = brief.step(false);
    assert_eq!(first.json()[0]["key"], r#""public"."Tä"/"x//y""#);
    assert_eq!(
        first.header("electric-schema").parse::<serde_json::Value>().unwrap(),
        json!({
            "k": {"type": "text", "pk_index": 0, "not_null": true},
            "a": {"type": "varchar", "max_length": 5},
            "b": {"type": "numeric", "precision": 6, "scale": 2},
        })
    );
    assert_eq!(first.header("access-control-allow-origin"), "*");
    assert!(first.header("cache-control").starts_with("public, max-age="));
    let again = [query[0], query[1], ("offset", "-1")];
    let known = [("if-none-match", first.header("etag"))];
    assert_eq!(brief.http.try_get("/v1/shape", &again, &known).unwrap().status, 304);

    let mut next = |sql: &str| {
        client.run(&format!("UPDATE \"Tä\" SET hidden = hidden || 1; COMMIT; {sql}"));
        [&mut brief, &mut full].map(|shape| {
            let messages = shape.step(true).json();
            assert_eq!(messages[1]["headers"]["control"], "up-to-date");
            json!([
                messages[0]["headers"]["operation"],
                messages[0]["value"],
                messages[0]["old_value"]
            ])
        })
    };
    assert_eq!(
        next("UPDATE \"Tä\" SET a = NULL"),
        [
            json!(["update", {"k": "x/y", "a": null}, null]),
            json!(["update", {"k": "x/y", "a": null, "b": "1.00"}, {"a": "one"}]),
        ]
    );
    assert_eq!(
        next("DELETE FROM \"Tä\""),
        [
            json!(["delete", {"k": "x/y"}, null]),
            json!(["delete", {"k": "x/y", "a": null, "b": "1.00"}, null])
        ]
    );
}

/// The operations and values of what the shape has yet to get.
fn news(shape: &mut Shape) -> Vec<String> {
    let messages = shape.step(false).json();
    let changes = messages.as_array().unwrap().iter().filter(|it| it["key"].is_string());
    changes
        .map(|it| format!("{} {}", it["headers"]["operation"].as_str().unwrap(), it["value"]))
        .collect()
}

#[test]
fn a_changed_row_of_a_keyed_view_is_an_update() {
    let (server, mut client) = open_server(
        "CREATE TABLE t (k int PRIMARY KEY, g citext, v int); INSERT INTO t VALUES (1, 'secret', 1), (2, NULL, 1), (3, '', 1);
         CREATE MATERIALIZED VIEW sums AS SELECT sum(v), g FROM t GROUP BY g;
         CREATE MATERIALIZED VIEW total AS SELECT sum(v) FROM t;
         CREATE MATERIALIZED VIEW latest AS SELECT DISTINCT ON (g) g, k FROM t ORDER BY g, k DESC;
         CREATE MATERIALIZED VIEW keyless AS SELECT sum(v) FROM t GROUP BY g",
    );
    let [mut sums, mut total, mut latest, mut keyless] =
        ["sums", "total", "latest", "keyless"].map(|view| follow(&server, &[("table", view)]));
    let mut filtered = follow(&server, &[("table", "sums"), ("where", "g = 'SECRET'")]);
    let mut narrow = Shape::new(server.http_address(), &[("table", "sums"), ("columns", "sum")]);
    assert!(!narrow.step(false).body.contains("secret"));
    let schema = sums.step(false).header("electric-schema").parse::<serde_json::Value>().unwrap();
    assert_eq!(schema, json!({"sum": {"type": "int8"}, "g": {"type": "citext", "pk_index": 0}}));

    client.run("INSERT INTO t VALUES (4, 'secret', 2), (5, NULL, 4)");
    assert_eq!(
        news(&mut sums),
        [r#"update {"g":"secret","sum":"3"}"#, r#"update {"g":null,"sum":"5"}"#]
    );
    assert_eq!(news(&mut filtered), [r#"update {"g":"secret","sum":"3"}"#]);
    assert_eq!(news(&mut total), [r#"update {"sum":"9"}"#]);
    assert_eq!(
        news(&mut latest),
        [r#"update {"g":"secret","k":"4"}"#, r#"update {"g":null,"k":"5"}"#]
    );
    assert_eq!(news(&mut narrow), [r#"update {"sum":"3"}"#, r#"update {"sum":"5"}"#]);
    assert!(news(&mut keyless).iter().all(|it| !it.starts_with("update")));
    assert_eq!(keyless.rows("sum"), ["1", "3", "5"]);

    // The client knows a row by the spelling of its key.
    client.run("UPDATE t SET g = upper(g)");
    assert_eq!(news(&mut sums), [r#"delete {"g":"secret"}"#, r#"insert {"g":"SECRET","sum":"3"}"#]);

    client.run(
        "CREATE REPLACEMENT MATERIALIZED VIEW next FOR sums AS SELECT 1::int8 AS sum, g FROM t;
         COMMIT; ALTER MATERIALIZED VIEW sums APPLY REPLACEMENT next",
    );
    assert_eq!(sums.sync().rows("sum, g"), client.sorted_rows("TABLE sums"));
    assert_eq!(sums.refetches, 1);
}

#[test]
fn up_to_date_tells_how_far_the_server_has_got() {
    let (server, mut client) = open_server(
        "CREATE TABLE a (k int); CREATE TABLE b (k int); CREATE MATERIALIZED VIEW c AS TABLE b",
    );
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|table| follow(&server, &[("table", table)]));
    let number = |text: &serde_json::Value| text.as_str().unwrap().parse::<u64>().unwrap();
    client.run("INSERT INTO a VALUES (1)");
    let committed = number(&a.step(true).json()[0]["headers"]["lsn"]);
    for quiet in [&mut b, &mut c] {
        let before = quiet.offset.clone();
        let seen = number(&quiet.step(false).json()[0]["headers"]["global_last_seen_lsn"]);
        assert!(seen >= committed, "{seen} {committed}");
        // So that clients which wait for the same change send the same URL.
        assert_eq!(quiet.offset, before);
        // Where one with server-sent events goes on.
        quiet.offset = format!("{seen}_0");
    }
    client.run("INSERT INTO b VALUES (2)");
    for shape in [&mut b, &mut c] {
        assert_eq!(news(shape), [r#"insert {"k":"2"}"#]);
    }
}

#[test]
fn shapes_have_postgresqls_rows_under_random_writes_and_partition_changes() {
    let schema = "
        CREATE TABLE r (k int PRIMARY KEY, g int, v numeric) PARTITION BY RANGE (k);
        CREATE TABLE low PARTITION OF r FOR VALUES FROM (0) TO (20);
        CREATE TABLE high PARTITION OF r FOR VALUES FROM (20) TO (40);
        CREATE TABLE loose (k int, g int, v numeric);
        CREATE MATERIALIZED VIEW joined AS SELECT r.g AS k, l.g, 1 AS v FROM r JOIN loose l ON l.g >= r.g;
        CREATE MATERIALIZED VIEW sums AS SELECT count(*) AS k, g, sum(v) AS v FROM r GROUP BY g;
        CREATE MATERIALIZED VIEW reach AS WITH RECURSIVE p (k, g, v) AS
            (SELECT k, g, 0 FROM r UNION SELECT p.k, r.g, 0 FROM p JOIN r ON r.k = p.g) TABLE p";
    let ((server, mut client), postgres) = (open_server(schema), Postgres::start());
    let mut oracle = postgres.connect();
    oracle.run(&schema.replace("MATERIALIZED ", ""));
    let filters = [
        "true",
        "g = 1",
        "g IN (0, 2) AND k IN (1, 2, 3, 25)",
        "v = 2.0 OR v = 3",
        "k > g * 9",
        "g IS NULL",
    ];
    let mut shapes = Vec::new();
    for table in ["r", "low", "high", "loose", "joined", "sums", "reach"] {
        for filter in filters {
            let sql = format!("SELECT k, g, v FROM {table} WHERE {filter}");
            shapes.push((sql, follow(&server, &[("table", table), ("where", filter)])));
        }
    }
    let random = &mut StdRng::seed_from_u64(1);
    for step in 0..150 {
        let (k, g) = (random.random_range(0..40), random.random_range(0..4));
        let table = ["r", "r", "loose"][random.random_range(0..3)];
        let sql = match random.random_range(0..16) {
            0 => "TRUNCATE low".to_owned(),
            1 => "ALTER TABLE r DETACH PARTITION high".to_owned(),
            2..=4 => "ALTER TABLE r ATTACH PARTITION high FOR VALUES FROM (20) TO (40)".to_owned(),
            5 => format!("DELETE FROM {table} WHERE k % 7 = {g}"),
            6 | 7 => {
                format!("UPDATE {table} SET g = nullif({g}, 3), v = v + 1 WHERE k % 3 = {k} % 3")
            }
            8 => format!("UPDATE {table} SET k = 39 - k WHERE k = (SELECT min(k) FROM {table})"),
            _ => format!("INSERT INTO {table} VALUES ({k}, {g}, {g}.00), ({k} / 2, 1, 2)"),
        };
        assert_eq!(client.try_rows(&sql).is_ok(), oracle.try_rows(&sql).is_ok(), "{sql}");
        for (query, shape) in shapes.iter_mut().skip(step % 3).step_by(3) {
            assert_eq!(
                shape.sync().rows("k, g, v"),
                oracle.sorted_rows(query),
                "{query} after {sql}"
            );
            assert_eq!(shape.refetches, 0, "{query} after {sql}");
        }
    }
}

#[test]
fn large_snapshots_and_commits_come_in_pages_and_only_whole_ones_are_up_to_date() {
    let (server, mut client) = open_server(
        "CREATE TABLE t (k int PRIMARY KEY, version int, pad text);
         INSERT INTO t SELECT n, 0, repeat('x', 3000) FROM generate_series(1, 1000) n",
    );
    let mut shape = Shape::new(server.http_address(), &[("table", "t"), ("replica", "full")]);
    let (mut whole, mut partial) = (0, 0);
    let write = || {
        client.run("UPDATE t SET version = version + 1");
        std::thread::sleep(Duration::from_millis(700));
    };
    meanwhile(write, || {
        while whole < 3 {
            assert!(shape.step(shape.is_up_to_date).body.len() < 2 << 20);
            let mut versions = shape.rows("version");
            if shape.is_up_to_date {
                assert_eq!(versions.len(), 1000);
                versions.dedup();
                assert_eq!(versions.len(), 1, "{versions:?}");
            }
            *if shape.is_up_to_date { &mut whole } else { &mut partial } += 1;
        }
    });
    assert!(partial >= 6 && shape.refetches == 0, "{partial}");
}

#[test]
fn a_client_is_told_to_refetch_when_its_log_cannot_go_on() {
    let server =
        Server::with_flags(&["--shape-open", "--shape-role", "freshet", "--shape-expiry", "1"]);
    let mut client = server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    let mut shape = follow(&server, &[("table", "t"), ("where", "v > 0")]);
    assert_eq!(
        follow(&server, &[("table", "public.T"), ("where", "(t.v>0)")]).handle,
        shape.handle
    );

    let mut refetches = 0;
    let mut expect_refetch = |shape: &mut Shape, rows: &[&str]| {
        refetches += 1;
        assert_eq!(shape.sync().rows("k, v"), rows);
        assert_eq!(shape.refetches, refetches);
    };
    client.run("INSERT INTO t VALUES (2, 2)");
    client.run("ALTER TABLE t ADD w int DEFAULT 7");
    expect_refetch(&mut shape, &["1|1", "2|2"]);
    assert_eq!(shape.rows("w"), ["7", "7"]);
    client.run(
        "DROP TABLE t; CREATE TABLE t (k int PRIMARY KEY, v int); INSERT INTO t VALUES (3, 3)",
    );
    expect_refetch(&mut shape, &["3|3"]);
    shape.offset = format!("{}_0", u64::MAX);
    expect_refetch(&mut shape, &["3|3"]);

    let threads =
        || std::fs::read_dir(format!("/proc/{}/task", server.process_id())).unwrap().flatten();
    let is_feed = |it: std::fs::DirEntry| {
        std::fs::read(it.path().join("comm")).is_ok_and(|it| it == b"shapes\n")
    };
    eventually(|| (!threads().any(is_feed)).then_some(()));
    expect_refetch(&mut shape, &["3|3"]);
}

#[test]
fn an_error_ends_the_shapes_that_meet_it_and_no_others() {
    let (server, mut client) = open_server(
        "CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1);
         CREATE MATERIALIZED VIEW v AS SELECT 1 / k AS k FROM t",
    );
    let mut sound = follow(&server, &[("table", "t")]);
    let mut failing = [
        follow(&server, &[("table", "t"), ("where", "1 / k = 1")]),
        follow(&server, &[("table", "v")]),
    ];
    client.run("INSERT INTO t VALUES (0)");
    for shape in &mut failing {
        let mut replies = std::iter::repeat_with(|| shape.try_step(false).unwrap());
        let refusal = replies.find(|reply| reply.status != 409).unwrap();
        assert_eq!(refusal.json()["code"], "22012", "{}", refusal.body);
    }
    client.run("DELETE FROM t WHERE k = 0");
    failing.iter_mut().for_each(|shape| assert_eq!(shape.sync().rows("k"), ["1"]));
    assert_eq!((sound.sync().rows("k"), sound.refetches), (vec!["1".to_owned()], 0));
}

#[test]
fn the_root_and_a_leaf_of_a_source_are_followed_through_partition_changes() {
    let postgres = Postgres::with_settings(&["fsync=off", "wal_level=logical"]);
    let mut upstream = postgres.connect();
    upstream.run(
        "CREATE PUBLICATION p FOR ALL TABLES;
         CREATE TABLE r (k int PRIMARY KEY) PARTITION BY LIST (k);
         CREATE TABLE one PARTITION OF r FOR VALUES IN (1, 11); INSERT INTO r VALUES (1)",
    );
    let (server, _) = open_server(&format!(
        "{}; CREATE TABLE r FROM SOURCE s (REFERENCE r); CREATE TABLE one FROM SOURCE s (REFERENCE one)",
        source_sql(postgres.endpoint())
    ));
    let mut shapes = ["r", "one"].map(|table| (table, follow(&server, &[("table", table)])));
    assert_eq!(shapes[0].1.rows("k"), ["1"]);
    for change in [
        "CREATE TABLE two PARTITION OF r FOR VALUES IN (2); INSERT INTO r VALUES (2), (11)",
        "TRUNCATE one",
    ] {
        upstream.run(change);
        for (table, shape) in &mut shapes {
            while shape.rows("k") != upstream.sorted_rows(&format!("TABLE {table}")) {
                shape.step(true);
            }
            assert_eq!(shape.refetches, 0);
        }
    }
}

#[test]
fn shapes_are_on_only_with_a_role() {
    let folder = tempfile::tempdir().unwrap();
    for flags in [&["--shape-open"][..], &["--shape-secret", "sesame"]] {
        assert!(Server::refusal_of(folder.path(), flags).contains("need --shape-role"));
    }
    let server = Server::with_flags(&["--shape-role", "freshet"]);
    server.connect().run("CREATE TABLE t (k int)");
    let query = [("table", "t"), ("offset", "-1")];
    assert_eq!(Http::new(server.http_address()).get("/v1/shape", &query).status, 404);
}
