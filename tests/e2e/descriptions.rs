//! What preparing a statement tells a client, held against PostgreSQL.

use freshet_tests::{Postgres, Server, Sql};
use postgres::Client;

/// The parameter types and the columns of a statement, or its error.
fn describe(client: &mut Client, sql: &str) -> String {
    match client.prepare(sql) {
        Ok(statement) => {
            let columns = statement.columns().iter().map(|column| {
                (column.name(), column.type_(), column.type_modifier(), column.column_id())
            });
            format!("{:?} {:?}", statement.params(), columns.collect::<Vec<_>>())
        }
        Err(error) => {
            let error = error.as_db_error().expect("the server's error");
            format!("{} {} at {:?}", error.code().code(), error.message(), error.position())
        }
    }
}

fn check(statements: &[&str]) {
    let (server, postgres) = (Server::start(), Postgres::start());
    let (mut ours, mut theirs) = (server.connect(), postgres.connect());
    for client in [&mut ours, &mut theirs] {
        client.run(
            "CREATE TABLE t (id int PRIMARY KEY, g text, n int, d numeric(6,2), v varchar(5))",
        );
        client.run("CREATE TABLE u (id bigint, g text, m int); CREATE TABLE e (x int)");
    }
    for sql in statements {
        assert_eq!(describe(&mut ours, sql), describe(&mut theirs, sql), "{sql}");
    }
}

#[test]
fn columns_have_names_types_modifiers_and_origins() {
    check(&[
        "SELECT 1, 'a', true, NULL, 1.5, 3000000000, -2147483648, 1e3",
        "SELECT id, t.g, n + 1, abs(n), n::text, 1::int8, CASE WHEN true THEN 1 END, CASE WHEN \
         true THEN 1 ELSE n END, ARRAY[1], ROW(1), (SELECT max(m) FROM u), EXISTS (SELECT 1), \
         coalesce(n, 1), nullif(n, 0), greatest(n, 1) FROM t",
        "SELECT (SELECT * FROM e), (ARRAY[1])[1], date '2020-01-01', interval '1' day, \
         'a'::varchar(3), 'a'::char(3), '1'::numeric(5,2), 'a' COLLATE \"C\", extract(year FROM \
         date '2020-01-01'), trim(' a '), substring('abc' FROM 2), position('b' IN 'abc'), \
         overlay('abc' PLACING 'x' FROM 2)",
        "SELECT d, v, d::numeric, coalesce(d, d), CASE WHEN true THEN d ELSE d END, nullif(d, \
         1), nullif(v, 'x'), (SELECT d), greatest(v, v), ARRAY[v] FROM t",
        "SELECT d, v FROM t UNION SELECT d, v FROM t",
        "SELECT d, v FROM t UNION SELECT 1, 'a'",
        "SELECT * FROM (VALUES (1, 'a'), (2.5, NULL)) s",
        "SELECT FROM t",
        "SELECT count(*) FROM (SELECT FROM t UNION SELECT FROM t) s",
        "SELECT (timestamp '2020-01-01' AT TIME ZONE 'UTC'), (date '2020-01-01', date \
         '2020-02-01') OVERLAPS (date '2020-01-15', date '2020-03-01')",
        "SELECT * FROM t JOIN u USING (id, g)",
        "SELECT * FROM t FULL JOIN t w USING (d)",
        "SELECT (t).n, s.* FROM t, (SELECT v, n + 1 FROM t) s",
        "SELECT * FROM unnest(ARRAY[1], ARRAY['a']) WITH ORDINALITY, generate_series(1, 2) g",
    ]);
}

#[test]
fn parameters_take_their_types_from_their_uses() {
    check(&[
        "SELECT $1",
        "SELECT $1 + 1, $2::int8, $3 || 'a'",
        "SELECT * FROM t WHERE id = $1 AND g = $2 AND v = $3 AND d > $4 LIMIT $5 OFFSET $6",
        "SELECT $2::int",
        "SELECT $1, id FROM t WHERE id = $1",
        "SELECT * FROM t WHERE id IN ($1, $2) AND n = ANY ($3) AND $4 BETWEEN n AND d AND $5",
        "SELECT * FROM t WHERE $1 IS NULL",
        "SELECT * FROM t WHERE $1 IN (id, n)",
        "SELECT * FROM t WHERE $1 = ANY (ARRAY[1]) OR $2 IN (SELECT g FROM u) OR (id, g) > ($3, \
         $4)",
        "SELECT coalesce($1, n), CASE WHEN $2 THEN $3 ELSE d END, $4 = $5 FROM t",
        "SELECT 1 UNION SELECT $1",
        "INSERT INTO t VALUES ($1, $2, $3, $4, $5)",
        "INSERT INTO t (id, d) SELECT $1, $2",
        "INSERT INTO t (id, d) VALUES ($1, $2), ($3, DEFAULT) RETURNING id, $4",
        "UPDATE t SET n = $1, (g, d) = ($2, $3) WHERE id = $4",
        "SELECT sum(n) OVER (ORDER BY n RANGE $1 PRECEDING), sum(n) OVER (ROWS $2 PRECEDING) \
         FROM t",
        "SELECT $0",
        "SELECT g FROM t GROUP BY g, $1 ORDER BY $2",
        "SELECT n + $1 FROM t GROUP BY n + $1",
    ]);
}

#[test]
fn errors_point_at_their_cause() {
    check(&[
        "SELECT nope FROM t",
        "SELECT t.nope FROM t",
        "SELECT x.id FROM t",
        "SELECT t.id FROM t x",
        "SELECT id FROM t, u",
        "SELECT * FROM nope",
        "SELECT 'é', 1::nope",
        "SELECT nope(1)",
        "SELECT 1 + 'a'",
        "SELECT 1 + true",
        "SELECT 1 FROM t WHERE n",
        "SELECT g, n FROM t GROUP BY g",
        "SELECT 1 FROM t WHERE count(*) > 1",
        "SELECT id FROM t ORDER BY 2",
        "SELECT 1 UNION SELECT true",
        "SELECT (SELECT 1, 2)",
        "INSERT INTO t (id) VALUES (true)",
        "INSERT INTO t (id) VALUES (1, 2)",
    ]);
}
