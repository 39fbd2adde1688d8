//! The types of text search and extensions in dumps, indexes and restarts, and the letters of a database.

use freshet_tests::{Postgres, Server, Sql};

use crate::dumps::run;

const LIBRARY: &str = r#"
    CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION pg_trgm; CREATE EXTENSION "uuid-ossp";
    CREATE EXTENSION pgcrypto;
    CREATE TABLE books (
        id int PRIMARY KEY, title text, code text COLLATE "C", shelf ltree, facts hstore, lent daterange,
        ip inet DEFAULT '::1', flags bit(3) DEFAULT 5::bit(3), due timetz, words tsvector,
                digest bytea DEFAULT digest('a', 'sha1'), token uuid DEFAULT uuid_generate_v5(uuid_nil(), 'a'));
    CREATE INDEX by_words ON books USING gin (words);
    CREATE INDEX by_title ON books USING gin (title gin_trgm_ops);
    CREATE INDEX by_shelf ON books USING gist (shelf);
    CREATE INDEX by_facts ON books USING gin (facts);
    CREATE TRIGGER words BEFORE INSERT OR UPDATE ON books FOR EACH ROW
        EXECUTE FUNCTION tsvector_update_trigger('words', 'pg_catalog.english', 'title');
    INSERT INTO books (id, title, code, shelf, facts, lent, due)
        SELECT n, 'Émile reads volume' || n, 'É', text2ltree('a.s' || n), hstore('k' || n, 'v'),
            daterange('2024-01-01', date '2024-01-01' + n), '10:00+02' FROM generate_series(1, 500) n;
    CREATE MATERIALIZED VIEW found AS
        SELECT id, lower(title) AS title, lower(code) AS code FROM books
        WHERE words @@ to_tsquery('english', 'reading & volume7') AND flags = B'101';
    ANALYZE books;"#;

const MORE: &str =
    "INSERT INTO books (id, title, code) VALUES (0, 'Österreich: read volume7', 'Ö');
    REFRESH MATERIALIZED VIEW found;";

#[test]
fn dumps_restore_in_both_directions_and_go_on_after_a_restart() {
    let (mut original, mut copy, reference) = (Server::start(), Server::start(), Postgres::start());
    let restored = Postgres::start();
    original.endpoint().psql(LIBRARY);
    reference.endpoint().psql(LIBRARY);
    copy.endpoint().psql(&run(reference.endpoint(), "pg_dump", &[]));
    restored.endpoint().psql(&run(original.endpoint(), "pg_dump", &[]));
    original.restart();
    copy.restart();
    let [expected, others @ ..] =
        [reference.endpoint(), original.endpoint(), copy.endpoint(), restored.endpoint()].map(
            |it| {
                it.psql(MORE);
                ["TABLE books", "TABLE found"].map(|query| it.connect().sorted_rows(query))
            },
        );
    assert_eq!(expected[1], ["0|österreich: read volume7|Ö", "7|émile reads volume7|É"]);
    others.iter().for_each(|it| assert_eq!(*it, expected));
}

#[test]
fn inverted_indexes_serve_searches_patterns_paths_and_keys() {
    let server = Server::start();
    server.endpoint().psql(LIBRARY);
    let client = &mut server.connect();
    for (condition, index) in [
        ("words @@ to_tsquery('english', 'volume77 & !dog')", "by_words"),
        ("title ILIKE '%UME77'", "by_title"),
        ("shelf <@ 'a.s77'", "by_shelf"),
        ("facts ? 'k77'", "by_facts"),
    ] {
        let query = format!("SELECT id FROM books WHERE {condition}");
        let plan = client.rows(&format!("EXPLAIN {query}")).concat();
        assert!(plan.contains(index), "{plan}");
        assert_eq!(client.rows(&query), ["77"]);
    }
}

#[test]
fn a_database_keeps_the_letters_that_it_was_made_with() {
    let mut server = Server::start();
    server.connect().run("CREATE DATABASE plain LOCALE 'C'");
    server.restart();
    let question = "SELECT upper('é'), 'É' ILIKE 'é', 'é' ~ '\\w', current_setting('lc_ctype')";
    let plain = &mut server.endpoint().config().dbname("plain").connect(postgres::NoTls).unwrap();
    assert_eq!(plain.row(question), "é|f|f|C");
    assert_eq!(server.connect().row(question), "É|t|t|C.UTF-8");
}

#[test]
fn only_superusers_read_pg_shadow() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE ROLE ann LOGIN PASSWORD 'sesame'");
    assert_eq!(
        client.row("SELECT left(passwd, 13) FROM pg_shadow WHERE usename = 'ann'"),
        "SCRAM-SHA-256"
    );
    client.run("SET ROLE ann");
    assert_eq!(client.error_state("TABLE pg_shadow"), "42501");
}
