//! Publications, followed by PostgreSQL's own subscribers and by another Freshet.

mod pgoutput;

use freshet_tests::{
    Postgres, Replication, Server, Sql, await_rows, eventually, link_to, meanwhile, source_sql,
};
use postgres::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const SETTINGS: [&str; 4] = [
    "fsync=off",
    "wal_level=logical",
    "wal_retrieve_retry_interval=50ms",
    "log_min_messages=warning",
];

/// A Freshet with the publication `p`, and a PostgreSQL whose subscription `s` follows it.
struct Pair {
    here: Client,
    there: Client,
    postgres: Postgres,
    server: Server,
}

impl Pair {
    fn start(here: &str, there: &str) -> Pair {
        Pair::of(Postgres::with_settings(&SETTINGS), (here, there), "")
    }

    fn of(postgres: Postgres, schemas: (&str, &str), options: &str) -> Pair {
        let server = Server::start();
        let (mut here, mut there) = (server.connect(), postgres.connect());
        here.run(schemas.0);
        there.run(schemas.1);
        there.run(&format!(
            "CREATE SUBSCRIPTION s CONNECTION {} PUBLICATION p {options}",
            link_to(server.endpoint())
        ));
        let mut pair = Pair { here, there, postgres, server };
        pair.await_copies();
        pair
    }

    fn await_copies(&mut self) {
        await_rows(&mut self.there, "SELECT DISTINCT srsubstate FROM pg_subscription_rel", &["r"]);
    }

    #[track_caller]
    fn change(&mut self, change: &str, relations: &[&str]) {
        self.here.run(change);
        for sql in relations.iter().map(|it| format!("SELECT * FROM {it}")) {
            await_rows(&mut self.there, &sql, &self.here.rows(&sql));
        }
    }

    fn disable(&mut self) {
        self.there.run("ALTER SUBSCRIPTION s DISABLE");
        await_rows(&mut self.here, "SELECT DISTINCT active FROM pg_replication_slots", &["f"]);
    }

    /// With SIGKILL.
    fn restart_freshet(&mut self) {
        self.server.restart();
        self.here = self.server.connect();
        self.there
            .run(&format!("ALTER SUBSCRIPTION s CONNECTION {}", link_to(self.server.endpoint())));
    }
}

const ORDERS: &str = "CREATE TABLE orders (id int PRIMARY KEY, customer int NOT NULL, total int)";
const VIEWS: &str = "
    CREATE MATERIALIZED VIEW spent AS SELECT customer, sum(total) FROM orders GROUP BY customer;
    CREATE MATERIALIZED VIEW overall AS SELECT sum(total) FROM orders;
    CREATE MATERIALIZED VIEW large AS SELECT customer, total / 10 AS tens FROM orders WHERE total > 50;
    CREATE PUBLICATION p FOR TABLE orders, spent, overall, large";
const COPIES: &str = "CREATE TABLE spent (customer int PRIMARY KEY, sum bigint);
    CREATE TABLE overall (sum bigint); CREATE TABLE large (customer int, tens int)";
const ALL: [&str; 4] = ["orders", "spent", "overall", "large"];

fn random_write(random: &mut StdRng) -> String {
    let (id, customer, total) =
        (random.random_range(0..60), random.random_range(0..8), random.random_range(0..100));
    match random.random_range(0..20) {
        0 => format!(
            "UPDATE orders SET id = 59 - id WHERE customer = {customer} OR 59 - id IN (SELECT id FROM orders WHERE customer = {customer})"
        ),
        1..5 => format!("DELETE FROM orders WHERE id = {id}"),
        5..8 => {
            format!("UPDATE orders SET total = {total} - total % 7 WHERE customer = {customer}")
        }
        _ => format!(
            "INSERT INTO orders VALUES ({id}, {customer}, {total}) ON CONFLICT (id) DO UPDATE SET customer = {customer}"
        ),
    }
}

fn views_agree_downstream_through_kills(postgres: Postgres, options: &str) {
    let here = format!(
        "{ORDERS}; INSERT INTO orders SELECT n, n % 8, n FROM generate_series(0, 40) n; {VIEWS}"
    );
    let (mut pair, mut random) = (
        Pair::of(postgres, (&here, &format!("{ORDERS}; {COPIES}")), options),
        StdRng::seed_from_u64(26),
    );
    let agreement = "SELECT count(DISTINCT coalesce(sum, 0)), (SELECT count(*) FROM large) - (SELECT count(*) FROM orders WHERE total > 50)
        FROM (SELECT sum(total) FROM orders UNION ALL SELECT sum(sum) FROM spent UNION ALL TABLE overall) sums";
    for round in 0..4 {
        let mut watcher = pair.postgres.connect();
        meanwhile(
            || assert_eq!(watcher.row(agreement), "1|0"),
            || (0..60).for_each(|_| pair.here.run(&random_write(&mut random))),
        );
        if round % 2 == 0 {
            pair.restart_freshet();
        } else {
            pair.postgres.restart();
            pair.there = pair.postgres.connect();
        }
    }
    pair.change("UPDATE orders SET total = total + 1", &ALL);
    pair.change("BEGIN; TRUNCATE orders; INSERT INTO orders VALUES (1, 1, 77); COMMIT", &ALL);
    await_rows(
        &mut pair.here,
        "SELECT confirmed_flush_lsn = pg_current_wal_lsn(), wal_status FROM pg_replication_slots",
        &["t|reserved"],
    );
    await_rows(
        &mut pair.here,
        "SELECT application_name, state, flush_lsn = sent_lsn FROM pg_stat_replication",
        &["s|streaming|t"],
    );
    pair.there.run("DROP SUBSCRIPTION s");
    assert!(pair.here.rows("TABLE pg_replication_slots").is_empty());
}

#[test]
fn postgresql_15_gets_views_that_agree_through_kills_of_both_sides() {
    views_agree_downstream_through_kills(Postgres::with_settings(&SETTINGS), "");
}

#[test]
#[cfg_attr(lacks_postgres_18, ignore = "needs PostgreSQL 18")]
fn postgresql_18_gets_them_in_binary() {
    views_agree_downstream_through_kills(Postgres::version_18(&SETTINGS), "WITH (binary)");
}

#[test]
fn filters_column_lists_partitions_and_types_arrive() {
    let schema = "CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE TABLE things (id int PRIMARY KEY, mood mood, at timestamptz, data jsonb, tags text[], price numeric(6, 2), bytes bytea, span interval);
        CREATE TABLE people (id int PRIMARY KEY, name text UNIQUE, age int, secret text);
        CREATE TABLE parts (k int, v text, PRIMARY KEY (k)) PARTITION BY RANGE (k);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10); CREATE TABLE high (v text, k int NOT NULL);
        ALTER TABLE parts ATTACH PARTITION high FOR VALUES FROM (10) TO (20)";
    let publication = "INSERT INTO people VALUES (1, 'a', 20, 'x'), (2, 'b', 10, 'y'), (3, 'c', 30, 'z'); INSERT INTO parts VALUES (1, 'one');
        CREATE PUBLICATION p FOR TABLE things, people (id, name, age) WHERE (age >= 18), parts WITH (publish_via_partition_root)";
    for options in ["", "WITH (binary)"] {
        let mut pair = Pair::of(
            Postgres::with_settings(&SETTINGS),
            (&format!("{schema}; {publication}"), schema),
            options,
        );
        pair.there.run("SET TimeZone = 'UTC'");
        pair.change(r#"INSERT INTO things VALUES (1, 'glad', now(), '{"é": [1]}', '{a,NULL,"b c"}', 1.5, '\x00ff', '1 day -2 hours'), (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"#, &["things"]);
        pair.here.run("UPDATE people SET age = 40 - age WHERE id > 1");
        await_rows(
            &mut pair.there,
            "SELECT id, name, secret IS NULL FROM people",
            &["1|a|t", "2|b|t"],
        );
        pair.here
            .run("UPDATE people SET name = CASE name WHEN 'a' THEN 'b' ELSE 'a' END WHERE id < 3");
        await_rows(&mut pair.there, "SELECT id, name FROM people", &["1|b", "2|a"]);
        pair.change("INSERT INTO parts VALUES (2, 'two'), (12, 'twelve'); UPDATE parts SET k = 11 WHERE k = 1", &["parts", "high"]);
        pair.change("TRUNCATE low", &["parts"]);
    }
}

#[test]
fn an_error_pauses_the_stream_and_a_replacement_is_its_difference() {
    let here = format!(
        "{ORDERS}; INSERT INTO orders VALUES (1, 1, 10), (2, 2, 20);
         CREATE MATERIALIZED VIEW shares AS SELECT customer, 100 / sum(total) AS share FROM orders GROUP BY customer;
         CREATE PUBLICATION p FOR TABLE orders, shares"
    );
    let there = format!("{ORDERS}; CREATE TABLE shares (customer int PRIMARY KEY, share bigint)");
    let mut pair = Pair::start(&here, &there);
    pair.here.run("UPDATE orders SET total = 0 WHERE id = 1");
    pair.here.run("INSERT INTO orders VALUES (3, 3, 50)");
    let status = "SELECT status, error LIKE '%division by zero%' FROM freshet_catalog.replication_slots WHERE name = 's'";
    await_rows(&mut pair.here, status, &["paused|t"]);
    pair.restart_freshet();
    await_rows(&mut pair.here, status, &["paused|t"]);
    assert_eq!(pair.there.sorted_rows("TABLE orders"), ["1|1|10", "2|2|20"]);
    pair.change("UPDATE orders SET total = 25 WHERE id = 1", &["orders", "shares"]);

    let untouched = "SELECT xmin FROM shares WHERE customer = 3";
    let before = pair.there.row(untouched);
    pair.change("CREATE OR REPLACE MATERIALIZED VIEW shares AS SELECT customer, least(3, 100 / sum(total)) AS share FROM orders GROUP BY customer", &["shares"]);
    assert_eq!(pair.there.row(untouched), before);
}

#[test]
fn a_subscriber_that_was_away_gets_through_migrations() {
    let schema = "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (id text PRIMARY KEY, v int); CREATE TABLE c (id int, v int)";
    let rows = "INSERT INTO a VALUES (1, '1'), (2, '2'); INSERT INTO b VALUES ('1', 1), ('2', 2); INSERT INTO c VALUES (1, 1), (1, 2), (2, 2)";
    let mut pair =
        Pair::start(&format!("{schema}; {rows}; CREATE PUBLICATION p FOR ALL TABLES"), schema);
    pair.disable();
    let migration = "ALTER TABLE a ALTER v TYPE int USING v::int, ADD w int NOT NULL DEFAULT 5; ALTER TABLE b ALTER id TYPE int USING id::int";
    for sql in [
        "UPDATE a SET v = '7' WHERE id = 1; DELETE FROM b WHERE v = 1; DELETE FROM c WHERE (id, v) = (1, 2)",
        migration,
        "ALTER TABLE c ADD PRIMARY KEY (id)",
        "INSERT INTO b VALUES (3, 3)",
    ] {
        pair.here.run(sql);
    }
    pair.there.run(migration);
    pair.restart_freshet();
    pair.there.run("ALTER SUBSCRIPTION s ENABLE");
    pair.change("UPDATE a SET w = 6", &["a", "b", "c"]);

    pair.there.run("ALTER TABLE a ADD r float8; CREATE TABLE d (n int)");
    pair.change(
        "ALTER TABLE a ADD r float8 DEFAULT random(); CREATE TABLE d AS SELECT 1 AS n",
        &["a"],
    );
    pair.there.run("ALTER SUBSCRIPTION s REFRESH PUBLICATION");
    pair.await_copies();
    pair.change("UPDATE d SET n = 2", &["d"]);
}

#[test]
fn a_slot_past_its_bound_is_lost_loudly_and_for_good() {
    let schema = "CREATE TABLE t (id int PRIMARY KEY, v text)";
    let mut pair = Pair::start(
        &format!("{schema}; INSERT INTO t VALUES (1, ''); CREATE PUBLICATION p FOR TABLE t"),
        schema,
    );
    pair.disable();
    pair.here.run("ALTER SYSTEM SET max_slot_wal_keep_size = '1MB'");
    eventually(|| {
        pair.here.run("UPDATE t SET v = repeat(md5(v), 10000)");
        (pair.here.row("SELECT wal_status FROM pg_replication_slots") == "lost").then_some(())
    });
    pair.restart_freshet();
    assert_eq!(pair.here.row("SELECT status FROM freshet_catalog.replication_slots"), "lost");
    pair.there.run("ALTER SUBSCRIPTION s ENABLE");
    eventually(|| {
        pair.postgres
            .log()
            .contains("can no longer get changes from replication slot \"s\"")
            .then_some(())
    });
}

#[test]
fn a_view_of_a_postgresql_table_is_written_back_to_that_database() {
    let here = "CREATE TABLE orders FROM SOURCE s; CREATE MATERIALIZED VIEW spent AS SELECT customer, sum(total) FROM orders GROUP BY customer";
    let schema = format!(
        "{ORDERS}; {COPIES}; INSERT INTO orders VALUES (1, 1, 1); DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE orders"
    );
    let (mut it, mut random) = (
        Replication::of(Postgres::with_settings(&SETTINGS), &schema, here),
        StdRng::seed_from_u64(7),
    );
    it.client.run("CREATE PUBLICATION back FOR TABLE spent");
    it.upstream.run(&format!(
        "CREATE SUBSCRIPTION back CONNECTION {} PUBLICATION back",
        link_to(it.server.endpoint())
    ));
    (0..100)
        .map(|_| random_write(&mut random))
        .filter(|it| !it.contains("59"))
        .for_each(|sql| it.upstream.run(&sql));
    let expected = it.upstream.rows("SELECT customer, sum(total) FROM orders GROUP BY customer");
    await_rows(&mut it.upstream, "TABLE spent", &expected);
}

#[test]
fn another_freshet_follows_tables_and_views() {
    let (first, mut second, mut random) =
        (Server::start(), Server::start(), StdRng::seed_from_u64(3));
    let mut upstream = first.connect();
    upstream.run(&format!("{ORDERS}; INSERT INTO orders VALUES (1, 1, 60); {VIEWS}"));
    second.connect().run(&format!("{}; CREATE TABLES FROM SOURCE s", source_sql(first.endpoint())));
    for change in [
        "SELECT",
        "ALTER TABLE orders ADD note text",
        "ALTER PUBLICATION p SET TABLE orders, spent, overall, large",
        "TRUNCATE orders",
    ] {
        (0..40).for_each(|_| upstream.run(&random_write(&mut random)));
        upstream.run(change);
        (0..10).for_each(|_| upstream.run(&random_write(&mut random)));
        let mut client = second.connect();
        client.run("SET wait_for_upstream = on");
        for sql in [
            "SELECT id, customer, total FROM orders",
            "TABLE spent",
            "TABLE overall",
            "TABLE large",
        ] {
            assert_eq!(client.sorted_rows(sql), upstream.sorted_rows(sql), "{sql} after {change}");
        }
        second.restart();
    }
}

#[test]
fn a_table_that_is_copied_during_a_pause_gets_no_change_twice() {
    let here = format!(
        "{ORDERS}; CREATE MATERIALIZED VIEW inverse AS SELECT 1 / total AS n FROM orders; CREATE PUBLICATION p FOR TABLE inverse"
    );
    let mut pair = Pair::start(&here, "CREATE TABLE inverse (n int); CREATE TABLE log (n int)");
    for sql in [
        "CREATE TABLE log (n int); ALTER PUBLICATION p ADD TABLE log",
        "INSERT INTO orders VALUES (1, 1, 0)",
        "INSERT INTO log VALUES (1)",
    ] {
        pair.here.run(sql);
    }
    pair.there.run("ALTER SUBSCRIPTION s REFRESH PUBLICATION");
    await_rows(
        &mut pair.here,
        "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'CREATE_REPLICATION_SLOT%' AND state = 'active'",
        &["1"],
    );
    pair.here.run("UPDATE orders SET total = 1");
    pair.await_copies();
    pair.change("INSERT INTO log VALUES (2)", &["log", "inverse"]);
}
