//! Following PostgreSQL's tables.

use freshet_tests::{Follower, Replication, Sql, await_rows, eventually, meanwhile};

pub const ITEMS: &str = "CREATE TABLE t (k int PRIMARY KEY, v text);
    INSERT INTO t SELECT k, 'v' || k FROM generate_series(1, 100) k";

#[test]
fn one_transaction_makes_a_source_its_tables_and_views() {
    let view = "SELECT length(v), count(*) FROM t GROUP BY 1";
    let mut it = Replication::start(
        ITEMS,
        &format!("CREATE TABLE t FROM SOURCE s; CREATE MATERIALIZED VIEW m AS {view}"),
    );
    // The very first read has waited for the snapshot.
    assert_eq!(it.client.sorted_rows("SELECT * FROM m"), it.upstream.sorted_rows(view));
    for change in [
        "INSERT INTO t VALUES (0, NULL), (-1, E'a\\tb\\\\N\\n')",
        "UPDATE t SET v = v || 'x' WHERE k % 3 = 0",
        "UPDATE t SET k = k + 1000 WHERE k < 10",
        "DELETE FROM t WHERE k % 7 = 0",
        "INSERT INTO t VALUES (5, 'a'); UPDATE t SET v = 'b' WHERE k = 5; DELETE FROM t WHERE k = 11",
        "BEGIN; DELETE FROM t; ROLLBACK; INSERT INTO t VALUES (6, 'c')",
        "INSERT INTO t VALUES (7, 'lost'); TRUNCATE t; INSERT INTO t VALUES (7, 'kept')",
    ] {
        it.change(change, &["t"]);
        assert_eq!(it.client.sorted_rows("SELECT * FROM m"), it.upstream.sorted_rows(view));
    }
    it.client.run(r#"CREATE TABLE again (v, k) FROM SOURCE s (REFERENCE public.t)"#);
    assert_eq!(it.client.rows("SELECT * FROM again"), ["kept|7"]);
    for (sql, state) in [
        ("CREATE TABLE u FROM SOURCE s", "42P01"),
        ("CREATE TABLE u (v) FROM SOURCE s (REFERENCE t)", "42P16"),
        ("CREATE TABLE u (k, w) FROM SOURCE s (REFERENCE t)", "42703"),
        ("CREATE TABLE u (k text) FROM SOURCE s (REFERENCE t)", "42804"),
        ("CREATE TABLE u FROM SOURCE s (REFERENCE t) FORMAT JSON", "42601"),
    ] {
        assert_eq!(it.client.error_state(sql), state, "{sql}");
    }
}

#[test]
fn values_arrive_with_their_types_and_others_as_text() {
    let ours = [
        ("bool", "true"),
        ("int2", "-32768"),
        ("int4", "7"),
        ("int8", "9223372036854775807"),
        ("float4", "0.1"),
        ("float8", "1.7976931348623157e308"),
        ("float8", "NaN"),
        ("numeric", "-1.500"),
        ("numeric(6,2)", "1.5"),
        ("text", "é\\N\t\r\n\\"),
        ("varchar(3)", ""),
        ("char(4)", "ab"),
        ("bytea", "\\x00ff5c"),
        ("date", "0044-03-15 BC"),
        ("time", "24:00"),
        ("timestamp", "infinity"),
        ("timestamptz", "2024-02-29 01:02:03.456789+05:30"),
        ("interval", "-1 year 2 days -03:04:05.6"),
        ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("json", "{\"b\": 1,  \"a\": 2}"),
        ("jsonb", "{\"b\": [1.0], \"a\": null}"),
        ("int4[]", "{{1,NULL},{3,4}}"),
        ("text[]", "{\"a,b\",\"\",NULL,\"NULL\"}"),
        ("tsvector", "a:1A fat"),
        ("inet", "10.1.2.3/8"),
        ("tstzrange", "[2024-02-29 01:02+05:30,)"),
        ("bit(3)", "101"),
        ("mood", "calm"),
        ("mood[]", "{calm}"),
    ];
    let others = [("point", "(1,2)"), ("regconfig", "english"), ("pair", "(1,x)")];
    let all = Vec::from_iter(ours.iter().chain(&others).enumerate());
    let columns = Vec::from_iter(all.iter().map(|(at, (ty, _))| format!("c{at} {ty}"))).join(", ");
    let values = Vec::from_iter(all.iter().map(|(_, (_, text))| format!("'{text}'"))).join(", ");
    let mut it = Replication::start(
        &format!(
            "CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (a int, b text); CREATE DOMAIN id AS int8;
             CREATE TABLE t (k id PRIMARY KEY, {columns}); INSERT INTO t VALUES (1, {values}); INSERT INTO t VALUES (2);
             ALTER DATABASE freshet SET DateStyle = 'SQL, DMY'; ALTER DATABASE freshet SET IntervalStyle = iso_8601;
             ALTER DATABASE freshet SET extra_float_digits = -5; ALTER DATABASE freshet SET bytea_output = escape"
        ),
        "CREATE TABLE t FROM SOURCE s",
    );
    it.converge("SELECT * FROM t");
    it.change(&format!("INSERT INTO t VALUES (3, {values}); INSERT INTO t VALUES (4)"), &["t"]);
    // Both sides give each value the same text, so a rewrite finds nothing to copy.
    it.check("VACUUM FULL t", &["SELECT k FROM t"]);
    assert!(it.server.log().contains("equal=1 unequal=0"), "{}", it.server.log());
    let types = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 ORDER BY attnum";
    let mut expected = it.upstream.rows(types);
    expected[0] = "bigint".to_owned();
    expected[1 + ours.len()..].fill("text".to_owned());
    assert_eq!(it.client.rows(types), expected);
}

#[test]
fn a_label_that_is_renamed_upstream_changes_in_every_row() {
    let mut it = Replication::start(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE pair AS (m mood[]); CREATE DOMAIN wrapped AS pair;
         CREATE TABLE t (m mood PRIMARY KEY); INSERT INTO t VALUES ('sad');
         CREATE TABLE u (k int PRIMARY KEY, w wrapped); INSERT INTO u VALUES (1, '({sad})')",
        "CREATE TABLE t FROM SOURCE s; CREATE TABLE u FROM SOURCE s",
    );
    it.change("", &["t", "u"]);
    it.change("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", &["t", "u"]);
}

#[test]
fn large_values_that_did_not_change_are_kept() {
    let mut it = Replication::start(
        "CREATE TABLE t (k int PRIMARY KEY, n int, a text, b jsonb, c bytea, d text[]);
         INSERT INTO t SELECT k, 0, string_agg(x, ''), jsonb_agg(x), string_agg(x, '')::bytea, array_agg(x)
         FROM generate_series(1, 2) k, generate_series(1, 3200) i, md5(k || '.' || i) x GROUP BY k;
         CREATE TABLE bag AS SELECT * FROM t; ALTER TABLE bag REPLICA IDENTITY FULL",
        "CREATE TABLE t FROM SOURCE s; CREATE TABLE bag FROM SOURCE s",
    );
    it.converge("SELECT * FROM t");
    it.change("UPDATE t SET n = 1; UPDATE t SET k = k + 10; UPDATE bag SET n = 2", &["t", "bag"]);
    it.change("INSERT INTO t SELECT k, n, a || 'x' FROM bag; UPDATE t SET n = 3", &["t"]);
}

#[test]
fn tables_without_a_primary_key_need_another_identity() {
    let mut it = Replication::start(
        "CREATE TABLE bag (a int, b float8); ALTER TABLE bag REPLICA IDENTITY FULL;
         INSERT INTO bag VALUES (1, 0), (1, 0), (1, '-0'), (NULL, NULL), (NULL, NULL), (2, 'NaN');
         CREATE TABLE named (v text, k int NOT NULL); CREATE UNIQUE INDEX i ON named (k);
         ALTER TABLE named REPLICA IDENTITY USING INDEX i; INSERT INTO named VALUES ('a', 1), ('b', 2);
         CREATE TABLE nameless (a int)",
        "CREATE TABLE bag FROM SOURCE s; CREATE TABLE named FROM SOURCE s",
    );
    let refusal = it.client.try_rows("CREATE TABLE nameless FROM SOURCE s").unwrap_err();
    assert!(refusal.state == "55000" && refusal.hint.unwrap().contains("REPLICA IDENTITY FULL"));
    for change in [
        "DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag WHERE a IS NULL)",
        "DELETE FROM bag WHERE b::text = '-0'; UPDATE named SET v = 'c', k = k * 3",
        "INSERT INTO bag SELECT * FROM bag; UPDATE bag SET a = a + 1; DELETE FROM named WHERE k = 3",
        "TRUNCATE bag, named; INSERT INTO bag VALUES (1, 0)",
    ] {
        it.change(change, &["bag", "named"]);
    }
}

#[test]
fn an_upstream_transaction_is_never_seen_in_part() {
    let mut it = Replication::start(
        "CREATE TABLE a (k int PRIMARY KEY, n int, pad text); CREATE TABLE b (LIKE a INCLUDING ALL)",
        "CREATE TABLE a FROM SOURCE s; CREATE TABLE b FROM SOURCE s;
         CREATE MATERIALIZED VIEW gap AS
         SELECT (SELECT coalesce(sum(n), 0) FROM a) - (SELECT coalesce(sum(n), 0) FROM b)",
    );
    it.converge("SELECT * FROM a");
    let mut follower = Follower::of(it.server.endpoint(), "gap");
    for k in 1..200 {
        it.upstream
            .run(&format!("INSERT INTO a VALUES (-{k}, {k}); INSERT INTO b VALUES (-{k}, {k})"));
    }
    // Beyond what a source keeps in memory, and changing rows that it has already put on disk.
    it.upstream.run(
        "INSERT INTO a SELECT k, 1, repeat('x', 1000) FROM generate_series(1, 30000) k;
         UPDATE a SET n = 2 WHERE k BETWEEN 1 AND 100; DELETE FROM a WHERE k BETWEEN 101 AND 200;
         INSERT INTO b VALUES (1, 30000)",
    );
    it.converge("SELECT count(*), sum(n) FROM a");
    follower.catch_up(&mut it.client);
    let states = Vec::from_iter(follower.states().into_iter().map(|(_, rows)| rows));
    assert_eq!(states, [["0"]]);
}

#[test]
fn a_table_joins_a_busy_source_at_the_transaction_that_the_others_are_at() {
    let mut it = Replication::start(
        "CREATE TABLE a (k serial PRIMARY KEY); CREATE TABLE b (k serial PRIMARY KEY)",
        "CREATE TABLE a FROM SOURCE s",
    );
    it.converge("SELECT * FROM a");
    // The snapshot of `b` waits for this transaction.
    let mut open = it.postgres.connect();
    open.run("BEGIN; SELECT pg_current_xact_id()");
    it.client.run("CREATE TABLE b FROM SOURCE s");
    let (mut writer, both) =
        (it.postgres.connect(), "INSERT INTO a DEFAULT VALUES; INSERT INTO b DEFAULT VALUES");
    it.change(both, &["a"]);
    it.await_status("source_tables", "b", "loading");
    assert_eq!(
        it.client.error_state("SET LOCAL statement_timeout = 100; SELECT * FROM b"),
        "57014"
    );
    meanwhile(
        || writer.run(both),
        || {
            open.run("COMMIT");
            for _ in 0..50 {
                assert_eq!(it.client.row("SELECT (SELECT count(*) FROM a) - count(*) FROM b"), "0");
            }
        },
    );
    it.converge("SELECT * FROM b");
}

#[test]
fn a_new_column_waits_for_a_new_table() {
    let mut it = Replication::start(ITEMS, "CREATE TABLE t FROM SOURCE s");
    it.converge("SELECT * FROM t");
    it.upstream.run("ALTER TABLE t ADD w int DEFAULT 4, ADD g int GENERATED ALWAYS AS (k) STORED; UPDATE t SET v = 'new', w = 5 WHERE k = 1");
    await_rows(&mut it.client, "SELECT * FROM t", &it.upstream.rows("SELECT k, v FROM t"));
    it.client.run("CREATE TABLE wider FROM SOURCE s (REFERENCE t)");
    assert_eq!(
        it.client.sorted_rows("SELECT * FROM wider"),
        it.upstream.sorted_rows("SELECT k, v, w FROM t")
    );
    // A rewrite changes values, and sends nothing.
    it.upstream.run("ALTER TABLE t ALTER w TYPE int USING w + k; ALTER TABLE t RENAME TO renamed");
    await_rows(
        &mut it.client,
        "SELECT * FROM wider",
        &it.upstream.rows("SELECT k, v, w FROM renamed"),
    );
}

#[test]
fn the_slot_advances_while_idle_and_goes_with_the_source() {
    let mut it = Replication::start(ITEMS, "CREATE TABLE t FROM SOURCE s");
    it.converge("SELECT * FROM t");
    let slots = "SELECT slot_name FROM pg_replication_slots";
    await_rows(
        &mut it.upstream,
        slots,
        &it.client.rows("SELECT slot FROM freshet_catalog.sources"),
    );
    it.upstream.run("CREATE TABLE other AS SELECT generate_series(1, 10000)");
    let lsn = it.upstream.row("SELECT pg_current_wal_lsn() - '0/0'");
    await_rows(
        &mut it.upstream,
        &format!("SELECT confirmed_flush_lsn - '0/0' >= {lsn} FROM pg_replication_slots"),
        &["t"],
    );
    assert_eq!(it.client.row(&format!("SELECT lsn >= {lsn} FROM s")), "t");

    it.client.run("BEGIN; CREATE SOURCE never FROM POSTGRES CONNECTION pg (PUBLICATION 'p'); DROP SOURCE s CASCADE; ROLLBACK");
    it.change("DELETE FROM t WHERE k = 1", &["t"]);
    assert_eq!(it.upstream.rows(slots).len(), 1);
    // The intent to remove it outlasts the connection, and both servers.
    it.postgres.kill();
    it.client.run("DROP CONNECTION pg CASCADE");
    it.restart_freshet();
    it.restart_postgres();
    eventually(|| it.upstream.rows(slots).is_empty().then_some(()));
}
