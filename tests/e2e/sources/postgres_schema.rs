//! Upstream's migrations, under running views and subscribers.

use freshet_tests::{Follower, Postgres, Replication, Sql, eventually, meanwhile};
use rdkafka::Message;

use super::broker::Broker;
use super::postgres::ITEMS;

/// Upstream logs its statements, so that copies can be counted.
fn start(schema: &str, here: &str) -> Replication {
    let settings = [&Replication::SETTINGS[..], &["log_statement=all"]].concat();
    Replication::of(Postgres::with_settings(&settings), schema, here)
}

fn copies(it: &Replication) -> usize {
    it.postgres.log().matches("TO STDOUT").count()
}

/// Each view has the rows and types here that its query has upstream.
#[track_caller]
fn check_views(it: &mut Replication, views: &[(&str, &str)]) {
    for (name, query) in views {
        let view = format!("TABLE {name}");
        assert_eq!(it.client.sorted_rows(&view), it.upstream.sorted_rows(query), "{name}");
        let [ours, theirs] =
            [(&mut it.client, &*view), (&mut it.upstream, *query)].map(|(client, sql)| {
                Vec::from_iter(
                    client
                        .prepare(sql)
                        .unwrap()
                        .columns()
                        .iter()
                        .map(|it| it.type_().name().to_owned()),
                )
            });
        assert_eq!(ours, theirs, "{name}");
    }
}

const VIEWS: [(&str, &str); 5] = [
    ("counted", "SELECT count(*) AS c FROM t"),
    ("plain", "SELECT k % 2 AS odd, n, v FROM t"),
    (
        "summed",
        "SELECT odd, sum(n) AS total, max(v) AS last FROM (SELECT k % 2 AS odd, n, v FROM t) plain GROUP BY odd",
    ),
    ("halved", "SELECT sum(n) / 2 AS half FROM t GROUP BY k % 2"),
    ("priced", "SELECT k, price * 2 AS double, n IS NULL AS lacks FROM t"),
];

fn follow_harmless_migrations(key: &str, stops_freshet: bool) {
    let mut it = start(
        &format!(
            "CREATE TABLE t (k int, spare text, n int NOT NULL, v varchar(5), price numeric(6,2), a int, b int); {key};
             INSERT INTO t SELECT k, 'x', k, 'v' || k, k / 4.0, 1, 2 FROM generate_series(1, 9) k"
        ),
        "CREATE TABLE t FROM SOURCE s; CREATE INDEX ON t (spare); CREATE INDEX ON t ((n + 1));
         CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM t;
         CREATE VIEW plain AS SELECT k % 2 AS odd, n, v FROM t; CREATE INDEX ON plain ((n - 1));
         CREATE MATERIALIZED VIEW summed AS SELECT odd, sum(n) AS total, max(v) AS last FROM plain GROUP BY odd;
         CREATE INDEX ON summed (total);
         CREATE MATERIALIZED VIEW halved AS SELECT total / 2 AS half FROM summed;
         CREATE MATERIALIZED VIEW priced AS SELECT k, price * 2 AS double, n IS NULL AS lacks FROM t",
    );
    it.check("", &["TABLE t"]);
    let mut follower = Follower::of(it.server.endpoint(), "counted");
    if stops_freshet {
        it.server.kill();
    }
    for change in [
        "ALTER TABLE t ALTER v TYPE varchar(50); INSERT INTO t VALUES (10, 'x', 1, 'a longer one', 1, 3, 4)",
        "ALTER TABLE t ALTER v TYPE text; UPDATE t SET v = repeat('y', 99) WHERE k = 1",
        "UPDATE t SET n = 7 WHERE k = 3; ALTER TABLE t ALTER n TYPE bigint; UPDATE t SET n = 3000000001 WHERE k = 2",
        "ALTER TABLE t ALTER k TYPE bigint; UPDATE t SET k = k + 5000000000 WHERE k = 4",
        "ALTER TABLE t ALTER price TYPE numeric(9,2); UPDATE t SET price = 1234567.89 WHERE k = 5",
        "ALTER TABLE t ALTER price TYPE numeric(12,4); UPDATE t SET price = 0.0001 WHERE k = 6",
        "ALTER TABLE t ALTER n DROP NOT NULL; UPDATE t SET n = NULL WHERE k = 7",
        "ALTER TABLE t RENAME a TO c; UPDATE t SET c = 5 WHERE k = 8",
        "ALTER TABLE t DROP spare; DELETE FROM t WHERE k = 9",
        "DO $$ BEGIN FOR i IN 1..20 LOOP UPDATE t SET n = i WHERE k = 5; COMMIT; END LOOP; END $$",
        "ALTER TABLE t ALTER b TYPE smallint; ALTER TABLE t ALTER b TYPE int; UPDATE t SET b = 6 WHERE k = 8",
    ] {
        if stops_freshet {
            it.upstream.run(change);
            continue;
        }
        it.check(change, &["TABLE t"]);
        check_views(&mut it, &VIEWS);
        follower.catch_up(&mut it.client);
        assert_eq!(follower.rows(), it.upstream.rows(VIEWS[0].1));
    }
    it.restart_freshet();
    it.check("UPDATE t SET price = price + 1", &["TABLE t"]);
    check_views(&mut it, &VIEWS);
    assert_eq!(copies(&it), 1, "{}", it.server.log());
}

#[test]
fn harmless_migrations_need_no_action_and_no_copy() {
    follow_harmless_migrations("ALTER TABLE t ADD PRIMARY KEY (k)", false);
    follow_harmless_migrations("ALTER TABLE t REPLICA IDENTITY FULL", false);
}

#[test]
fn a_backlog_is_read_across_all_its_migrations() {
    follow_harmless_migrations("ALTER TABLE t ADD PRIMARY KEY (k)", true);
}

#[test]
fn columns_are_known_by_their_numbers_whatever_their_names() {
    let mut it = start(
        "CREATE TABLE t (k int PRIMARY KEY, a int, b int, c int); INSERT INTO t VALUES (1, 10, 100, 1000)",
        "CREATE TABLE t FROM SOURCE s; CREATE MATERIALIZED VIEW m AS SELECT sum(b) FROM t",
    );
    it.check("", &["TABLE t"]);
    let swap =
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b";
    it.check(
        &format!("INSERT INTO t VALUES (2, 20, 200); {swap}; INSERT INTO t VALUES (3, 30, 300)"),
        &["TABLE t"],
    );
    assert_eq!((it.client.row("TABLE m"), copies(&it)), ("600".to_owned(), 1));
    // The stream describes the table just as before.
    it.upstream.run("ALTER TABLE t DROP b; ALTER TABLE t RENAME a TO b; ALTER TABLE t RENAME c TO a; ALTER TABLE t ADD c int");
    it.check("INSERT INTO t VALUES (4, 400, 4000, 4)", &["SELECT k, b, a FROM t"]);
    assert_eq!(it.client.row("TABLE m"), "1000");
}

#[test]
fn a_null_arrives_although_upstream_forbids_it_again_by_then() {
    let mut it = start(
        "CREATE TABLE t (k int PRIMARY KEY, n int NOT NULL, m int); INSERT INTO t VALUES (1, 1)",
        "CREATE TABLE t FROM SOURCE s; CREATE MATERIALIZED VIEW v AS SELECT count(n) FROM t",
    );
    let required = "SELECT attname::text FROM pg_attribute WHERE attrelid = 't'::regclass AND attnotnull AND attnum > 0";
    it.check("", &["TABLE t", required]);
    let mut follower = Follower::of(it.server.endpoint(), "v");
    it.client.run("ALTER SOURCE s PAUSE");
    it.upstream.run("ALTER TABLE t ALTER n DROP NOT NULL; INSERT INTO t VALUES (2, NULL), (3, 3)");
    it.upstream.run("UPDATE t SET n = 2 WHERE k = 2; ALTER TABLE t ALTER n SET NOT NULL");
    it.client.run("ALTER SOURCE s RESUME");
    it.check("", &["TABLE t"]);
    follower.catch_up(&mut it.client);
    assert_eq!(Vec::from_iter(follower.states().into_iter().map(|it| it.1)), [["1"], ["2"], ["3"]]);
    it.client.run("ALTER TABLE t REFRESH SCHEMA");
    it.check("", &[required]);
}

#[test]
fn a_subscriber_goes_on_unless_its_columns_get_other_types() {
    let mut it = start(
        "CREATE TABLE t (k int PRIMARY KEY, v varchar(3)); INSERT INTO t VALUES (1, 'a')",
        "CREATE TABLE t FROM SOURCE s; CREATE MATERIALIZED VIEW m AS TABLE t",
    );
    it.check("", &["TABLE t"]);
    let mut followers = ["t", "m"].map(|name| Follower::of(it.server.endpoint(), name));
    it.check("ALTER TABLE t ALTER v TYPE text; INSERT INTO t VALUES (2, 'longer')", &["TABLE t"]);
    for follower in &mut followers {
        follower.catch_up(&mut it.client);
        assert_eq!(follower.rows(), ["1|a", "2|longer"]);
    }
    for name in ["t", "m"] {
        let mut subscriber = it.server.connect();
        subscriber
            .run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE {name} WITH (SNAPSHOT = false)"));
        let wider = if name == "t" { "bigint" } else { "numeric" };
        it.check(
            &format!("ALTER TABLE t ALTER k TYPE {wider}; UPDATE t SET k = k + 5000000000"),
            &["TABLE t"],
        );
        assert_eq!(subscriber.error_state("FETCH ALL c"), "55000");
    }
}

#[test]
fn a_sink_goes_on_under_a_wider_column_and_a_refresh() {
    let broker = Broker::start(&[("out", 1)]);
    let mut it = start(
        "CREATE TABLE t (k int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 1)",
        &format!(
            "{}; CREATE TABLE t FROM SOURCE s;
             CREATE SINK out FROM t INTO KAFKA CONNECTION kafka (TOPIC 'out') FORMAT CSV ENVELOPE UPSERT",
            broker.connections()
        ),
    );
    let await_last = |last: &str| {
        let line = |record: &_| {
            str::from_utf8(Message::payload(record).unwrap()).unwrap().trim().to_owned()
        };
        let lines = || Vec::from_iter(broker.records("out").iter().map(line));
        let mut lines =
            eventually(|| Some(lines()).filter(|it| it.last().is_some_and(|it| it == last)));
        // A sink that starts anew may repeat its last time.
        lines.dedup();
        lines
    };
    await_last("1,1");
    it.check(
        "ALTER TABLE t ALTER n TYPE bigint, ADD more int; INSERT INTO t VALUES (2, 5000000000, 7)",
        &[],
    );
    it.client.run("ALTER TABLE t REFRESH SCHEMA");
    it.upstream.run("INSERT INTO t VALUES (3, 3)");
    assert_eq!(await_last("3,3"), ["1,1", "2,5000000000", "3,3"]);
    it.upstream.run("ALTER TABLE t DROP n");
    assert!(it.await_status("source_tables", "t", "failed").contains("sink \"out\" cannot follow"));
}

#[test]
fn a_view_that_cannot_take_the_new_type_is_named() {
    let mut it =
        start(ITEMS, "CREATE TABLE t FROM SOURCE s; CREATE VIEW cut AS SELECT left(v, k) FROM t");
    it.check("", &["TABLE t"]);
    it.upstream.run("ALTER TABLE t ALTER k TYPE bigint");
    let error = it.await_status("source_tables", "t", "failed");
    assert!(error.contains("view cut") && error.contains("left(text, bigint)"), "{error}");
    it.client.run("CREATE OR REPLACE VIEW cut AS SELECT left(v, k::int) FROM t");
    it.client.run("ALTER TABLE t REFRESH SCHEMA");
    it.check("", &["TABLE t"]);
}

#[test]
fn a_refresh_takes_over_new_columns_with_their_values() {
    let mut it = start(
        &format!("{ITEMS}; ALTER TABLE t ADD secret text DEFAULT 'hidden'"),
        "CREATE TABLE t (k, v) FROM SOURCE s; CREATE MATERIALIZED VIEW m AS SELECT count(v) FROM t",
    );
    it.check("", &["SELECT k, v FROM t"]);
    let mut followers = ["t", "m"].map(|name| Follower::of(it.server.endpoint(), name));
    it.client.run("ALTER TABLE t REFRESH SCHEMA");
    assert_eq!(copies(&it), 1);
    it.upstream.run(
        "CREATE TYPE size AS ENUM ('small'); ALTER TABLE t ADD n int NOT NULL DEFAULT 7, ADD s size;
         UPDATE t SET s = 'small' WHERE k < 9",
    );
    let mut writer = it.postgres.connect();
    meanwhile(
        || writer.run("UPDATE t SET n = n + 1 WHERE k = 1"),
        || it.client.run("ALTER TABLE t REFRESH SCHEMA"),
    );
    assert_eq!(
        it.client.row("SET wait_for_upstream = off; SELECT * FROM t WHERE k = 2"),
        "2|v2|7|small"
    );
    it.check("DELETE FROM t WHERE k = 3", &["SELECT k, v, n, s FROM t"]);
    for (follower, query) in
        followers.iter_mut().zip(["SELECT k, v FROM t", "SELECT count(v) FROM t"])
    {
        follower.catch_up(&mut it.client);
        assert_eq!(follower.rows(), it.upstream.sorted_rows(query));
        assert_eq!(follower.states().len(), 2);
    }
    it.client.run("CREATE TABLE own (a int)");
    assert_eq!(it.client.error_state("ALTER TABLE own REFRESH SCHEMA"), "42809");
    assert_eq!(it.client.error_state("SELECT 1; ALTER TABLE t REFRESH SCHEMA"), "25001");
    it.client.run("ALTER SOURCE s PAUSE");
    assert_eq!(it.client.error_state("ALTER TABLE t REFRESH SCHEMA"), "55000");
}

#[test]
fn enums_arrive_in_their_order_and_follow_their_labels() {
    let views = [
        ("worst", "SELECT max(s), count(*) FILTER (WHERE s > 'low') FROM t"),
        ("spelled", "SELECT s::text || '!' AS s, all_of FROM t"),
    ];
    let mut it = start(
        "CREATE TYPE level AS ENUM ('low', 'medium', 'high');
         CREATE TABLE t (s level PRIMARY KEY, all_of level[]); CREATE TABLE u (k int PRIMARY KEY, s level);
         INSERT INTO t SELECT s, ARRAY[s, 'medium'] FROM unnest(enum_range(NULL::level)) s; INSERT INTO u VALUES (1, 'medium')",
        &format!(
            "CREATE TABLE t FROM SOURCE s; CREATE TABLE u FROM SOURCE s; {}",
            String::from_iter(views.map(|(name, query)| format!("CREATE MATERIALIZED VIEW {name} AS {query};")))
        ),
    );
    let queries =
        ["TABLE t", "SELECT array_agg(s ORDER BY s) FROM t", "SELECT * FROM t JOIN u USING (s)"];
    let changes = [
        [
            "ALTER TYPE level ADD VALUE 'mild' AFTER 'low'",
            "UPDATE u SET k = 2; INSERT INTO t VALUES ('mild', '{mild}')",
        ],
        ["ALTER TYPE level RENAME VALUE 'medium' TO 'middle'", "UPDATE t SET all_of = all_of || s"],
    ];
    it.check("", &queries);
    for [label, write] in changes {
        it.upstream.run(label);
        it.check(write, &queries);
        check_views(&mut it, &views);
    }
    it.server.kill();
    it.upstream.run("UPDATE u SET s = 'high'");
    it.upstream.run("ALTER TYPE level RENAME VALUE 'high' TO 'top'");
    it.restart_freshet();
    it.check("", &queries);
    check_views(&mut it, &views);
    assert_eq!(copies(&it), 2);
    assert_eq!(it.client.error_state("ALTER TYPE level ADD VALUE 'own'"), "42809");

    it.client.run("CREATE TABLE texts (k, s text) FROM SOURCE s (REFERENCE u)");
    it.check("ALTER TYPE level RENAME VALUE 'top' TO 'peak'", &queries);
    assert_eq!(it.client.row("SELECT s || '' FROM texts"), "peak");
    // What is not the source's keeps the type.
    it.client.run("CREATE TABLE kept AS TABLE u");
    it.client.run("DROP SOURCE s CASCADE; ALTER TYPE level ADD VALUE 'own'");
    assert_eq!(it.client.row("TABLE kept"), "2|peak");
    it.client.run("CREATE SOURCE s FROM POSTGRES CONNECTION pg (PUBLICATION 'p'); CREATE TABLE u FROM SOURCE s");
    let types = "SELECT typname FROM pg_type WHERE typtype = 'e'";
    assert_eq!(it.client.sorted_rows(types), ["level", "level1"]);
    it.client.run("DROP TABLE u; DROP SOURCE s");
    assert_eq!(it.client.sorted_rows(types), ["level"]);
}

#[test]
fn citext_arrives_as_such_and_a_type_that_comes_as_text_is_named() {
    let mut it = start(
        "CREATE EXTENSION citext; CREATE TABLE t (k int PRIMARY KEY, mail citext, others citext[], place point);
         INSERT INTO t VALUES (1, 'Ann@x.test', '{Bob}'), (2, 'ann@X.test', NULL)",
        "",
    );
    let mut psql = it.server.endpoint().psql_command();
    let created = psql.args(["-c", "CREATE TABLE t FROM SOURCE s"]).output().unwrap().stderr;
    let created = String::from_utf8(created).unwrap();
    assert!(
        created.contains("column \"place\" of \"t\" has type point upstream, and arrives as text"),
        "{created}"
    );
    let queries = [
        "SELECT k, mail, others FROM t WHERE mail = 'ann@x.test'",
        "SELECT count(DISTINCT mail) FROM t",
    ];
    it.check("INSERT INTO t VALUES (3, 'ANN@X.TEST', '{Cy}')", &queries);
}
