//! What one-shot queries read, where they put what does not fit, and what the server says of them.

use freshet_tests::{Postgres, Server, Sql, await_rows};
use postgres::Client;
use serde_json::Value;

fn explain(client: &mut Client, sql: &str) -> Value {
    let text =
        client.row(&format!("EXPLAIN (ANALYZE, BUFFERS, VERBOSE, SETTINGS, FORMAT JSON) {sql}"));
    serde_json::from_str::<Value>(&text).unwrap()[0].take()
}

fn nodes(plan: &Value) -> Vec<&Value> {
    let inputs = plan["Plans"].as_array().into_iter().flatten();
    std::iter::once(plan).chain(inputs.flat_map(nodes)).collect()
}

fn rows_read(client: &mut Client, table: &str, sql: &str) -> u64 {
    let plan = explain(client, sql);
    let reads = nodes(&plan["Plan"]).into_iter().filter(|node| node["Relation Name"] == table);
    reads
        .map(|node| node["Actual Rows"].as_u64().unwrap() * node["Actual Loops"].as_u64().unwrap())
        .sum()
}

#[test]
fn a_condition_that_is_false_for_all_rows_spares_the_scan() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE flag AS SELECT false AS is_on; CREATE TABLE big AS SELECT generate_series(1, 1000) AS k");
    for query in [
        "SELECT * FROM big a JOIN big b USING (k) WHERE (SELECT is_on FROM flag)",
        "SELECT * FROM big WHERE NOT EXISTS (SELECT FROM flag)",
        "SELECT count(*) FROM big WHERE EXISTS (SELECT FROM flag WHERE is_on)",
        "SELECT * FROM big WHERE now() < '2000-01-01' OR current_user = 'nobody'",
        "DELETE FROM big WHERE (SELECT count(*) FROM flag) > 1",
    ] {
        client.run(query);
        let scanned =
            client.row("SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'big'");
        assert_eq!(scanned, "0", "{query}");
    }
    assert_eq!(rows_read(client, "big", "SELECT * FROM big WHERE EXISTS (SELECT FROM flag)"), 1000);
}

#[test]
fn statistics_choose_the_access_path_and_the_join_method() {
    // In batches, every join that reads both sides is a hash join.
    let server = Server::with_flags(&["--segment-rows", "1000000"]);
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE jobs (id int PRIMARY KEY, state text, note text); CREATE INDEX ON jobs (state);
         INSERT INTO jobs SELECT n, CASE WHEN n % 1000 = 0 THEN 'new' ELSE 'done' END FROM generate_series(1, 60000) n",
    );
    for (query, method) in [
        ("SELECT * FROM jobs WHERE state = 'new'", "Index Scan"),
        ("SELECT count(note) FROM jobs WHERE state = 'done'", "Seq Scan"),
        (
            "SELECT count(*) FROM jobs a JOIN jobs b ON b.id = a.id + 1 WHERE a.state = 'new'",
            "Nested Loop",
        ),
        ("SELECT count(*) FROM jobs a JOIN jobs b ON b.id = a.id + 1", "Hash Join"),
        ("SELECT count(*) FROM jobs a JOIN jobs b USING (id)", "Merge Join"),
    ] {
        let plan = explain(client, query);
        assert!(
            nodes(&plan["Plan"]).iter().any(|node| node["Node Type"] == method),
            "{query}: {plan:#}"
        );
        assert!(plan["Execution Time"].is_f64() && plan["Planning Time"].is_f64());
    }
    client.run("UPDATE jobs SET state = CASE state WHEN 'new' THEN 'done' ELSE 'new' END");
    let common = "SELECT (most_common_vals::text::text[])[1] FROM pg_stats WHERE attname = 'state'";
    await_rows(client, common, &["new"]);
    assert_eq!(rows_read(client, "jobs", "SELECT * FROM jobs WHERE state = 'done'"), 60);
}

#[test]
fn what_passes_the_memory_of_a_query_goes_to_disk() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let (ours, theirs) = (&mut server.connect(), &mut postgres.connect());
    let table = "CREATE TABLE t AS SELECT n, nullif(n * 7 % 5003, 1) AS g, md5((n % 7001)::text) AS s FROM generate_series(1, 12000) n";
    ours.run(&format!("{table}; SET query_memory_limit = '256kB'"));
    theirs.run(table);
    for query in [
        "SELECT s, n FROM t ORDER BY s DESC, n",
        "SELECT s, n FROM t ORDER BY s, n LIMIT 3 OFFSET 11000",
        "SELECT g, count(*), sum(n), max(s), count(DISTINCT s), string_agg(s, '' ORDER BY n) FROM t GROUP BY g ORDER BY g",
        "SELECT DISTINCT s FROM t ORDER BY 1",
        "SELECT a.n, b.n, a.s, b.s FROM t a FULL JOIN t b ON a.g = b.g + 1 AND a.s < b.s ORDER BY 1, 2",
        "SELECT n, s FROM t a WHERE NOT EXISTS (SELECT FROM t b WHERE b.s = a.s AND b.n > a.n) ORDER BY n",
        "SELECT n, rank() OVER (PARTITION BY g ORDER BY s) FROM t ORDER BY n",
        "SELECT DISTINCT ON (s) s, n FROM t ORDER BY s, n DESC",
        "SELECT s FROM t EXCEPT ALL SELECT s FROM t WHERE n % 3 > 0 ORDER BY 1",
    ] {
        assert!(ours.rows(query) == theirs.rows(query), "{query}");
        let plan = ours.rows(&format!("EXPLAIN ANALYZE {query}")).join("\n");
        assert!(plan.contains("on disk"), "{plan}");
    }
}

#[test]
fn statements_and_tables_are_counted() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE EXTENSION pg_stat_statements; CREATE TABLE t (k int PRIMARY KEY, s text); CREATE INDEX i ON t (s)");
    client.run("INSERT INTO t SELECT n, 'é' || n FROM generate_series(1, 1000) n; SELECT pg_stat_statements_reset()");
    client
        .run("SELECT * FROM t WHERE s = 'é1' AND k > 0; select *\nfrom t where s='é22' and k > 1");
    client.execute("UPDATE t SET s = 'x' WHERE k <= $1", &[&3]).unwrap();
    client
        .run("DELETE FROM t WHERE k = 9; SELECT sum(k) FROM t; CREATE ROLE ann PASSWORD 'sesame'");
    let counted = "SELECT query, calls, rows FROM pg_stat_statements WHERE total_exec_time > 0 AND query ~ 'WHERE|ROLE'";
    let expected = [
        "CREATE ROLE|1|0",
        "DELETE FROM t WHERE k = $1|1|1",
        "SELECT * FROM t WHERE s = $1 AND k > $2|2|2",
        "UPDATE t SET s = $2 WHERE k <= $1|1|3",
    ];
    assert_eq!(client.sorted_rows(counted), expected);
    let of_table = "SELECT seq_scan, seq_tup_read, idx_scan, idx_tup_fetch, n_tup_ins, n_tup_upd, n_tup_del, n_live_tup FROM pg_stat_user_tables";
    assert_eq!(client.row(of_table), "1|999|4|6|1000|3|1|999");
    assert_eq!(
        client.sorted_rows("SELECT indexrelname, idx_scan FROM pg_stat_user_indexes"),
        ["i|2", "t_pkey|2"]
    );
    client.run("SET ROLE ann");
    assert_eq!(
        client.rows("SELECT 1 FROM pg_stat_statements WHERE query LIKE '%UPDATE%'"),
        [""; 0]
    );
    assert_eq!(client.error_state("SELECT pg_stat_statements_reset()"), "42501");
}

#[test]
fn explain_runs_a_statement_only_under_analyze() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1), (2); PREPARE gone (int) AS DELETE FROM t WHERE k = $1");
    let state = "SELECT array_agg(k), to_regclass('copied') FROM t";
    for (statement, after) in [
        ("INSERT INTO t VALUES (3) RETURNING k", "{1,2,3}|NULL"),
        ("EXECUTE gone (1)", "{2,3}|NULL"),
        (
            "WITH old AS (DELETE FROM t WHERE k = 2 RETURNING k) INSERT INTO t SELECT k + 10 FROM old JOIN t USING (k)",
            "{3,12}|NULL",
        ),
        ("CREATE TABLE copied AS TABLE t", "{3,12}|copied"),
    ] {
        let before = client.row(state);
        assert!(!client.rows(&format!("EXPLAIN {statement}")).join("").contains("actual"));
        assert_eq!(client.row(state), before);
        assert!(explain(client, statement).to_string().contains("Actual Rows"));
        assert_eq!(client.row(state), after);
    }
    assert!(!client.row("SHOW CREATE TABLE copied").contains("EXPLAIN"));
    assert_eq!(rows_read(client, "t", "DECLARE c CURSOR FOR TABLE t"), 2);
    client.run("BEGIN READ ONLY");
    assert_eq!(client.error_state("EXPLAIN ANALYZE DELETE FROM t"), "25006");
}
