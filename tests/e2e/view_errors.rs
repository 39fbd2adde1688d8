//! Tracing the error of a view to its cause.

use freshet_tests::{Http, Server, Sql, eventually};
use postgres::Client;

fn context(client: &mut Client, sql: &str) -> String {
    client
        .batch_execute(sql)
        .unwrap_err()
        .as_db_error()
        .unwrap()
        .where_()
        .unwrap_or_default()
        .to_owned()
}

#[test]
fn an_error_names_its_view_expression_and_row_to_those_who_may_read_them() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (id int PRIMARY KEY, q int, note text); INSERT INTO t VALUES (1, 5, '1'), (7, 0, 'x');
         CREATE TABLE u (k text PRIMARY KEY, id int); INSERT INTO u VALUES ('a', 7);
         CREATE MATERIALIZED VIEW d1 AS SELECT 100 / q + 1 AS share FROM t;
         CREATE MATERIALIZED VIEW d2 AS SELECT sum(share) FROM d1;
         CREATE MATERIALIZED VIEW d3 AS SELECT k, sum(note::int) FROM t JOIN u USING (id) GROUP BY k;
         CREATE ROLE reader; GRANT SELECT ON d2 TO reader",
    );
    let listed = "SELECT name, origin, sqlstate, message, count FROM freshet_catalog.view_errors WHERE name < 'd3'";
    assert_eq!(
        context(client, "TABLE d2"),
        r#"materialized view "d1", expression 100 / q, row (id)=(7) of "t""#
    );
    assert!(context(client, "TABLE d3").ends_with(r#"row (id)=(7) of "t""#));
    assert_eq!(
        client.sorted_rows(listed),
        ["d1|d1|22012|division by zero|1", "d2|d1|22012|division by zero|1"]
    );
    assert!(
        server
            .log()
            .lines()
            .any(|line| line.contains("a view has an error") && line.contains("d1"))
    );
    let samples = crate::monitoring::samples(&Http::new(server.http_address()));
    assert_eq!(samples[r#"view_failing{database="freshet",schema="public",name="d2"}"#], 1.0);

    client.run("SET ROLE reader");
    assert_eq!(context(client, "TABLE d2"), "");
    assert_eq!(client.rows(listed), ["d2|NULL|22012|division by zero|1"]);
    client.run("RESET ROLE; GRANT SELECT ON d1 TO reader; SET ROLE reader");
    assert_eq!(context(client, "TABLE d2"), r#"materialized view "d1", expression 100 / q"#);
    client.run("RESET ROLE; DELETE FROM t WHERE q = 0");
    assert_eq!(client.row("TABLE d2"), "21");
    assert_eq!(client.rows(listed).len(), 0);
}

#[test]
fn a_suspended_dataflow_says_which_one_is_the_cause() {
    let server = Server::with_flags(&["--dataflow-memory", "1"]);
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (n int); CREATE MATERIALIZED VIEW large AS SELECT DISTINCT md5(n::text) FROM t;
         CREATE MATERIALIZED VIEW above AS SELECT count(*) FROM large;
         INSERT INTO t SELECT generate_series(1, 60000)",
    );
    let causes = "SELECT objects, cause FROM freshet_catalog.dataflows";
    eventually(|| (client.sorted_rows(causes) == ["{above}|large", "{large}|large"]).then_some(()));
    eventually(|| client.try_rows("TABLE above").err());
    assert_eq!(context(client, "TABLE above"), r#"the dataflow of "large""#);
}
