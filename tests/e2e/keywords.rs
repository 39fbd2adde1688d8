//! Keywords serve as names wherever PostgreSQL lets them. `FRESHET_SEED` changes which ones meet.

use freshet_tests::{Postgres, Server, Sql};
use postgres::{Client, SimpleQueryMessage};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

/// Leaves out the words that PostgreSQL has reserved since its release 15.
const OF_15: &str = "word !~ '^(json|merge_action|system_user)'";

/// With `{t}` for a table, `{c}` for a column and `{l}` for a label.
const AS_NAMES: &[&str] = &[
    "CREATE TABLE {t} ({c} text, n int, UNIQUE ({c}), CHECK ({c} <> ''))",
    "INSERT INTO {t} ({c}, n) VALUES ('abc', 1), ('de', 2) RETURNING {c} AS {l}",
    "INSERT INTO {t} AS {l} VALUES ('de') ON CONFLICT ({c}) DO UPDATE SET n = {l}.n + 1",
    "SELECT {c}, {t}.{c} {l}, n AS {l} FROM {t} ORDER BY {c} DESC NULLS LAST",
    "SELECT substring({c} FROM (2)), trim({c} FROM {c}), position({c} IN {c}) FROM {t} ORDER BY n",
    "SELECT {c} IS NULL, {c}::char(2), {c} || {c}, {c} IN ({c}), ({c}) FROM {t} ORDER BY n",
    "SELECT {l}.{c} FROM {t} {l} WHERE {c} BETWEEN {c} AND 'b' FOR NO KEY UPDATE OF {l} NOWAIT",
    "SELECT {c}, count(*) FROM {t} AS {l} GROUP BY {c} HAVING {c} LIKE {c} ORDER BY 1",
    "SELECT {c} FROM ({t} JOIN {t} other USING ({c})) {l} ORDER BY {c} FETCH FIRST ROW ONLY",
    "SELECT max({c}) OVER {l} FROM {t} WINDOW {l} AS (PARTITION BY {c} ORDER BY {c}) ORDER BY n",
    "WITH {l} ({c}) AS (TABLE {t}) SELECT {c} FROM {l} ORDER BY 1",
    "SELECT {c} FROM generate_series(1, 2) {t} ({c}) ORDER BY 1",
    "UPDATE {t} {l} SET {c} = {c} || '!' WHERE n = 1 RETURNING {c} {l}",
    "DELETE FROM {t} WHERE {c} = 'de' RETURNING {t}.*",
    "ALTER TABLE {t} ALTER {c} SET NOT NULL",
    "DROP TABLE {t}",
];

/// Reserved words too.
const AS_LABELS: &[&str] = &[
    "SELECT 1 {l}",
    "SELECT b {l}, b::int {l} FROM (VALUES (1)) v (b)",
    "SELECT b AS {l}, extract(year FROM date '2001-02-03') FROM (VALUES (1)) v (b)",
    "SELECT v.{l} FROM (SELECT 1 AS {l}) v",
];

pub fn line(message: SimpleQueryMessage) -> String {
    match message {
        SimpleQueryMessage::RowDescription(columns) => {
            format!("{:?}", Vec::from_iter(columns.iter().map(|column| column.name())))
        }
        SimpleQueryMessage::Row(row) => {
            format!("{:?}", Vec::from_iter((0..row.len()).map(|at| row.get(at))))
        }
        other => format!("{other:?}"),
    }
}

/// The names of the columns and then the rows, or else the SQLSTATE.
fn outcome(client: &mut Client, sql: &str) -> Result<Vec<String>, String> {
    let state = |error: postgres::Error| error.code().expect(sql).code().to_owned();
    Ok(client.simple_query(sql).map_err(state)?.into_iter().map(line).collect())
}

/// Runs the statements on both servers, and requires that nearly all succeed.
fn compare(statements: &[String], ours: &mut Client, theirs: &mut Client) {
    let (mut differences, mut refused) = (Vec::new(), 0);
    for sql in statements {
        let (found, expected) = (outcome(ours, sql), outcome(theirs, sql));
        refused += usize::from(expected.is_err());
        if found != expected {
            differences.push(format!("{sql}\n  gives {found:?}\n  and not {expected:?}"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(refused * 10 < statements.len(), "PostgreSQL refused {refused} statements");
}

fn keywords(postgres: &mut Client, categories: &str) -> Vec<String> {
    let words = postgres.rows(&format!(
        "SELECT word FROM pg_get_keywords() WHERE strpos('{categories}', catcode) > 0 AND {OF_15}"
    ));
    assert!(words.len() > 300, "{words:?}");
    words
}

#[test]
fn each_unreserved_keyword_names_a_table_a_column_and_a_label() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let (ours, theirs) = (&mut server.connect(), &mut postgres.connect());
    let seed = std::env::var("FRESHET_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut random, mut words) = (StdRng::seed_from_u64(seed), keywords(theirs, "UC"));
    let [tables, columns, labels] = [(); 3].map(|()| {
        words.shuffle(&mut random);
        words.clone()
    });
    let mut statements = Vec::new();
    for ((table, column), label) in tables.iter().zip(&columns).zip(&labels) {
        let fill = |sql: &str| sql.replace("{t}", table).replace("{c}", column);
        statements.extend(AS_NAMES.iter().map(|sql| fill(sql).replace("{l}", label)));
    }
    compare(&statements, ours, theirs);
}

#[test]
fn each_keyword_labels_a_column() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let (ours, theirs) = (&mut server.connect(), &mut postgres.connect());
    let fill = |word: &String| Vec::from_iter(AS_LABELS.iter().map(|sql| sql.replace("{l}", word)));
    compare(&Vec::from_iter(keywords(theirs, "UCTR").iter().flat_map(fill)), ours, theirs);
}

#[test]
fn reserved_words_have_the_categories_of_postgresql() {
    let sql =
        format!("SELECT word, catcode FROM pg_get_keywords() WHERE catcode <> 'U' AND {OF_15}");
    let (server, postgres) = (Server::start(), Postgres::start());
    assert_eq!(server.connect().sorted_rows(&sql), postgres.connect().sorted_rows(&sql));
}
