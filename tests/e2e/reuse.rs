//! A statement that is sent again with other constants means what it would mean on its own.

use freshet_tests::{Postgres, Server, Sql};
use postgres::Client;
use postgres::types::Type;

use crate::keywords::line;

const SCHEMA: &str = "
    CREATE TYPE mood AS ENUM ('sad', 'fine');
    CREATE TABLE t (k int PRIMARY KEY, big bigint, n numeric(6, 2), v varchar(3), m mood,
                    d interval day, day date, tags text[]);
    CREATE TABLE u (k int, live bool, n int DEFAULT 0);
    CREATE UNIQUE INDEX ON u (k) WHERE n = 0;
    INSERT INTO t SELECT n, n, n, 'v' || n, 'sad' FROM generate_series(1, 5) n";

const NUMBERS: &[&str] = &[
    "1",
    "2",
    "3",
    "0",
    "-1",
    "-2",
    "- 3",
    "-0",
    "1.5",
    "2.50",
    "-1.5",
    "1e2",
    "2147483647",
    "2147483648",
    "-2147483648",
    "3000000000",
    "3000000001",
    "-3000000000",
    "-9223372036854775808",
    "99999999999999999999",
    "4",
];
const STRINGS: &[&str] = &[
    "'1'",
    "'2'",
    "'3'",
    "'v1'",
    "'v%'",
    "''",
    "'long text'",
    "'fine'",
    "'sad'",
    "'it''s'",
    "E'a\\n'",
    "$$2$$",
    "'2001-02-03'",
    "'{a,b}'",
    "'t'",
    "'u'",
    "' 4 '",
];

/// Each takes the constants in turn for its `?`.
const STATEMENTS: &[&str] = &[
    "SELECT k FROM t WHERE k = ? ORDER BY 1",
    "SELECT k, ? FROM t WHERE k < ? ORDER BY 1 DESC LIMIT 2",
    "SELECT k FROM t WHERE k - ? > 0 AND k BETWEEN -? AND ? ORDER BY 1",
    "SELECT k FROM t WHERE k IN (?, 2, ?) OR v LIKE ? ORDER BY 1",
    "SELECT k FROM t WHERE pg_typeof(?)::text = 'integer' AND k = 1",
    "SELECT k FROM t WHERE pg_typeof(-(?))::text = 'integer' AND k = 1",
    "SELECT k FROM t WHERE k = 1 AND -?::text::int = 1",
    "SELECT k FROM t WHERE k = 1 AND ? ^ 2 > 0",
    "SELECT k FROM t WHERE v = ?::varchar(2) OR m = ? ORDER BY 1",
    "SELECT k FROM t WHERE k = 1 AND 't'::regclass = ?",
    "SELECT k FROM t WHERE k = 1 AND ? IS NOT NULL",
    "SELECT k % 2, count(*) FILTER (WHERE k > ?) FROM t GROUP BY 1 ORDER BY 1, 2",
    "SELECT k FROM t WHERE k IN (SELECT k FROM t ORDER BY 1 DESC LIMIT 2) AND k <> ? ORDER BY 1",
    "SELECT * FROM (VALUES (?), (?)) v (a)",
    "UPDATE t SET big = big + ? WHERE k = 1 RETURNING big",
    "UPDATE t SET n = ? WHERE k = 2 RETURNING n",
    "UPDATE t SET v = ? WHERE k = 3 RETURNING v, ?",
    "UPDATE t SET m = ? WHERE k = 4 RETURNING m",
    "UPDATE t SET d = ? WHERE k = 4 RETURNING d",
    "UPDATE t SET day = ? WHERE k = 5 RETURNING day",
    "UPDATE t SET tags = ? WHERE k = 5 RETURNING tags",
    "INSERT INTO t (k, v) VALUES (?, 'new') RETURNING k, v",
    "INSERT INTO u VALUES (?) ON CONFLICT (k) WHERE n = 0 DO UPDATE SET live = true RETURNING *",
    "DELETE FROM t WHERE k = ? AND v = 'new' RETURNING k",
];

/// Its columns and rows, or else its SQLSTATE with the position.
fn outcome(client: &mut Client, sql: &str) -> Result<Vec<String>, String> {
    let state = |error: postgres::Error| {
        let error = error.as_db_error().expect(sql);
        format!("{} at {:?}", error.code().code(), error.position())
    };
    Ok(client.simple_query(sql).map_err(state)?.into_iter().map(line).collect())
}

#[test]
fn statements_that_differ_in_their_constants_agree_with_postgresql() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let clients = &mut [server.connect(), postgres.connect()];
    clients.iter_mut().for_each(|client| client.run(SCHEMA));
    let mut differences = Vec::new();
    for statement in STATEMENTS {
        for constant in
            NUMBERS.iter().chain(STRINGS).cycle().take(3 * (NUMBERS.len() + STRINGS.len()))
        {
            let sql = statement.replace("-?", "- ?").replace('?', constant);
            let [found, expected] = clients.each_mut().map(|client| outcome(client, &sql));
            differences
                .extend((found != expected).then(|| format!("{sql}: {found:?}, not {expected:?}")));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_repeated_statement_follows_the_catalog_the_settings_and_the_clock() {
    let server = Server::start();
    let [client, other] = &mut [(); 2].map(|()| server.connect());
    other.run(
        "CREATE TABLE t (k int PRIMARY KEY, at timestamptz); INSERT INTO t VALUES (1, '2001-01-01Z');
         CREATE SCHEMA s; CREATE TABLE s.t AS SELECT 1 AS k, 'in s' AS v; CREATE ROLE nobody",
    );
    let thrice = |client: &mut Client, sql: &str| {
        let [first, second, third] = [(); 3].map(|()| client.try_rows(sql).map_err(|it| it.state));
        assert!(first == second && second == third, "{sql}");
        first.map_or_else(|state| state, |rows| rows.concat())
    };
    let (by_key, by_time) =
        ("SELECT * FROM t WHERE k = 1", "SELECT k FROM t WHERE at = '2001-01-01'");
    assert_eq!(
        [thrice(client, by_key), thrice(client, by_time)],
        ["1|2001-01-01 00:00:00+00", "1"]
    );
    client.run("SET TimeZone = 'Europe/Paris'");
    assert_eq!(thrice(client, by_time), "");
    other.run("ALTER TABLE t DROP at");
    assert_eq!([thrice(client, by_key), thrice(client, by_time)], ["1", "42703"]);
    client.run("SET search_path = s");
    assert_eq!(thrice(client, by_key), "1|in s");
    client.run("RESET search_path; SET ROLE nobody");
    assert_eq!(thrice(client, by_key), "42501");
    client.run("RESET ROLE");
    for sql in ["SELECT 'now'::timestamptz = now()", "SELECT true FROM t WHERE now() = 'now'"] {
        assert_eq!(thrice(client, sql), "t");
        (0..3).for_each(|_| assert!(client.query_typed(sql, &[]).unwrap()[0].get::<_, bool>(0)));
    }
}

#[test]
fn a_statement_that_is_prepared_again_gets_the_types_of_that_moment() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int)");
    let sql = "SELECT count(*) FROM t WHERE k = $1";
    let earlier = [(); 3].map(|()| client.prepare(sql).unwrap());
    client.run("ALTER TABLE t ALTER k TYPE bigint");
    client.query_one(&earlier[2], &[&1]).unwrap();
    assert_eq!(client.prepare(sql).unwrap().params(), [Type::INT8]);
}

#[test]
fn a_join_that_has_settled_on_one_plan_takes_any_parameters() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    let rows = "INSERT INTO u SELECT n % 7, n % 2 = 0, n FROM generate_series(1, 40) n";
    both.iter_mut().for_each(|client| client.run(&format!("{SCHEMA}; {rows}")));
    for query in [
        "SELECT u.n FROM t JOIN u USING (k) WHERE t.k = $1 ORDER BY 1",
        "SELECT u.n FROM t LEFT JOIN u ON u.k = t.k AND u.n > $1 WHERE u.n > 3 OR $1 IS NULL ORDER BY 1",
        "SELECT 100 / (u.n - $1) FROM t JOIN u USING (k) WHERE t.k <= $1 ORDER BY 1 LIMIT $1",
        "SELECT u.n FROM t JOIN u USING (k) WHERE NOT EXISTS (SELECT FROM u v WHERE v.k = $1 AND v.n = u.n) ORDER BY 1",
    ] {
        let statements = both.each_mut().map(|it| it.prepare_typed(query, &[Type::INT4]).unwrap());
        for value in [Some(41); 12].into_iter().chain([None, Some(0), Some(1), Some(3), Some(5)]) {
            let [ours, theirs] = [0, 1].map(|at| {
                let rows =
                    both[at].query(&statements[at], &[&value]).map_err(|it| it.code().cloned());
                rows.map(|rows| Vec::from_iter(rows.iter().map(|row| row.get::<_, Option<i32>>(0))))
            });
            assert_eq!(ours, theirs, "{query} with {value:?}");
        }
    }
}
