//! Collations of databases, in dumps, and under a new version of ICU. The scripts have the rest.

use freshet_tests::{Endpoint, Postgres, Server, Sql, settings};

use crate::dumps::{run, statements};

const PEOPLE: &str = r#"
    CREATE EXTENSION btree_gist WITH SCHEMA pg_catalog;
    CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE TABLE people (email text COLLATE caseless PRIMARY KEY, name text COLLATE "sv-x-icu", town text, stay int4range,
        EXCLUDE USING gist (town WITH =, stay WITH &&) WHERE (town <> ''));
    CREATE TABLE posts (author text COLLATE caseless REFERENCES people ON DELETE CASCADE);
    CREATE INDEX by_town ON people (town COLLATE "de-x-icu" DESC);
    CREATE STATISTICS places (mcv) ON name, town FROM people;
    INSERT INTO people VALUES ('Ann@x', 'Åsa', 'Öhringen', '[1,2)'), ('bob@x', 'Zorn', 'Zell', '[1,2)'), ('cy@x', 'ada', 'aue', NULL);
    INSERT INTO posts VALUES ('ANN@X');
    CREATE MATERIALIZED VIEW last AS SELECT max(name) AS name, max(town COLLATE "de-x-icu") AS town FROM people;"#;

fn assert_collated(server: Endpoint) {
    let client = &mut server.connect();
    assert_eq!(client.error_state("INSERT INTO people VALUES ('ANN@x')"), "23505");
    assert_eq!(
        client.error_state("INSERT INTO people VALUES ('dee@x', '', 'Zell', '[0,9)')"),
        "23P01"
    );
    assert_eq!(client.rows(r#"SELECT town FROM people WHERE town COLLATE "de-x-icu" > 'B' ORDER BY town COLLATE "de-x-icu" DESC"#), ["Zell", "Öhringen"]);
    assert_eq!(client.row("TABLE last"), "Åsa|Zell");
    client.run("BEGIN; DELETE FROM people WHERE email = 'ann@x'");
    assert_eq!(client.row("SELECT count(*) FROM posts"), "0");
}

#[test]
fn a_dump_is_postgresqls_and_restores_in_both() {
    let (server, copy, direct, restored) =
        (Server::start(), Server::start(), Postgres::start(), Postgres::start());
    server.endpoint().psql(PEOPLE);
    direct.endpoint().psql(PEOPLE);
    let script = run(server.endpoint(), "pg_dump", &[]);
    for endpoint in [restored.endpoint(), copy.endpoint()] {
        endpoint.psql(&script);
        assert_collated(endpoint);
    }
    let schema = |it: &Postgres| statements(&run(it.endpoint(), "pg_dump", &["--schema-only"]));
    assert_eq!(schema(&restored), schema(&direct));
}

#[test]
fn a_database_has_the_order_of_its_locale() {
    const SCRIPT: &str = r#"\c german
        CREATE TABLE t (k text PRIMARY KEY, c text COLLATE "C");
        INSERT INTO t SELECT w, w FROM unnest('{b,Ä,a,B,z}'::text[]) w;
        CREATE VIEW sorted AS SELECT array_agg(k ORDER BY k) AS k, array_agg(c ORDER BY c) AS c, 'a' < 'B' AS is_less FROM t;
        CREATE FUNCTION precedes(a text, b text) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN a < b; END';
        CREATE MATERIALIZED VIEW early AS SELECT min(k), count(*) FILTER (WHERE precedes(k, 'b')) FROM t;"#;
    const READS: &str = r"\c german
        TABLE sorted; TABLE early; SELECT k FROM t WHERE k > 'a' ORDER BY k LIMIT 2;
        SELECT datlocprovider, daticulocale, 'a'::name < 'B' FROM pg_database WHERE datname = 'german'";
    let (mut server, postgres) = (Server::start(), Postgres::start());
    for endpoint in [server.endpoint(), postgres.endpoint()] {
        endpoint.connect().run(
            "CREATE DATABASE german TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'de-DE'",
        );
        endpoint.psql(SCRIPT);
    }
    server.restart();
    assert_eq!(server.endpoint().psql(READS), postgres.endpoint().psql(READS));
    server.connect().run("CREATE DATABASE english LOCALE 'en_US.UTF-8'");
    assert_eq!(
        server.endpoint().psql("\\c english\nSELECT 'a' < 'B', current_setting('lc_collate')"),
        "t|en_US.UTF-8\n"
    );
}

/// The folder is written by a copy of the binary that names another version.
#[test]
fn keys_of_another_version_are_rebuilt_at_the_start() {
    let mut binary = std::fs::read(settings::server_binary()).unwrap();
    let places = Vec::from_iter(memchr::memmem::find_iter(&binary, b"cldr-"));
    places.into_iter().for_each(|at| binary[at] = b'C');
    let folder = tempfile::tempdir().unwrap();
    let older = folder.path().join("freshet");
    std::fs::copy(settings::server_binary(), &older)
        .and_then(|_| std::fs::write(&older, binary))
        .unwrap();

    let older = Server::of_program(&older);
    older.endpoint().psql(PEOPLE);
    assert!(older.terminate().success());
    let mut server = Server::from_folder(&older.data_dir(), &[]);
    assert!(
        server.log().contains("rebuilt keys for a new version of their collations keys=2"),
        "{}",
        server.log()
    );
    assert_collated(server.endpoint());
    server.restart();
    assert_collated(server.endpoint());
}
