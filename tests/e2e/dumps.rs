//! `pg_dump` and `pg_restore`, from and to both Freshet and PostgreSQL.

use freshet_tests::{Endpoint, Postgres, Server, Sql};

use crate::psql::{SHOP, assert_described_alike};

const STREAMS: &str = include_str!("fixtures/streams.sql");

/// Uses each default, sequence and foreign key of `shop.sql`.
const MORE_SALES: &str = "
    INSERT INTO customers (email, joined, referrer) VALUES ('new@example.com', '2025-01-01', 3);
    INSERT INTO products (code, price) VALUES ('00000000-0000-4000-8000-000000000003', 2.5);
    INSERT INTO sales.orders (customer, placed) VALUES (4, '2025-01-02');
    INSERT INTO sales.\"Order Lines\" VALUES (1030, 1, 110);
    DELETE FROM sales.orders WHERE number = 1010;
    DELETE FROM customers WHERE id = 2;
    REFRESH MATERIALIZED VIEW sales.revenue;";

#[track_caller]
pub fn run(server: Endpoint, program: &str, arguments: &[&str]) -> String {
    let output = server.client_command(program).args(arguments).output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{program} {arguments:?}: {errors}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn dump(server: Endpoint, arguments: &[&str]) -> String {
    run(server, "pg_dump", arguments)
}

/// Without the versions and the random key around them.
pub fn statements(dump: &str) -> Vec<String> {
    let is_said =
        |line: &&str| !line.is_empty() && !line.starts_with("--") && !line.starts_with('\\');
    dump.lines().filter(is_said).map(Into::into).collect()
}

fn schema(server: Endpoint) -> Vec<String> {
    statements(&dump(server, &["--schema-only"]))
}

#[track_caller]
fn assert_same_schema(server: Endpoint, reference: Endpoint) {
    let (actual, expected) = (schema(server), schema(reference));
    actual.iter().zip(&expected).for_each(|(actual, expected)| assert_eq!(actual, expected));
    assert_eq!(actual.len(), expected.len());
}

/// Of every table, view and materialized view.
#[track_caller]
fn assert_same_rows(server: Endpoint, reference: Endpoint) {
    let names =
        "SELECT oid::regclass FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'v', 'm')";
    let (mut actual, mut expected) = (server.connect(), reference.connect());
    let relations = expected.sorted_rows(names);
    assert!(relations.len() >= 10, "{relations:?}");
    assert_eq!(actual.sorted_rows(names), relations);
    for query in relations.iter().map(|name| format!("SELECT * FROM {name}")) {
        assert_eq!(actual.sorted_rows(&query), expected.sorted_rows(&query), "{query}");
    }
}

#[track_caller]
fn assert_go_on_alike(server: Endpoint, reference: Endpoint, writes: &str) {
    assert_same_rows(server, reference);
    server.psql(writes);
    reference.psql(writes);
    assert_same_rows(server, reference);
}

fn shop_with_streams() -> Server {
    let server = Server::start();
    server.endpoint().psql(&format!("{SHOP}{STREAMS}"));
    server
}

#[test]
fn a_dump_of_postgresql_restores_into_freshet() {
    let (server, postgres) = (Server::start(), Postgres::start());
    postgres.endpoint().psql(SHOP);
    server.endpoint().psql(&dump(postgres.endpoint(), &[]));
    assert_described_alike(server.endpoint(), postgres.endpoint());
    assert_go_on_alike(server.endpoint(), postgres.endpoint(), MORE_SALES);
}

#[test]
fn a_dump_of_freshet_restores_into_postgresql() {
    let (server, direct, restored) = (Server::start(), Postgres::start(), Postgres::start());
    server.endpoint().psql(SHOP);
    direct.endpoint().psql(SHOP);
    restored.endpoint().psql(&dump(server.endpoint(), &[]));
    assert_same_schema(restored.endpoint(), direct.endpoint());
    assert_go_on_alike(restored.endpoint(), direct.endpoint(), MORE_SALES);
}

#[test]
fn a_dump_of_freshet_restores_into_freshet() {
    let (original, mut copy) = (shop_with_streams(), Server::start());
    let script = dump(original.endpoint(), &[]);
    assert!(script.contains("CREATE INDEX fanout_by_source ON public.fanout"), "{script}");
    assert!(script.contains("retain_history='90 seconds'"), "{script}");
    copy.endpoint().psql(&script);
    copy.restart();
    assert_same_schema(copy.endpoint(), original.endpoint());
    let writes = format!(
        "{MORE_SALES} INSERT INTO links (src, target) VALUES (4, 7); DELETE FROM links WHERE src = 2;"
    );
    assert_go_on_alike(copy.endpoint(), original.endpoint(), &writes);
    assert_eq!(copy.connect().sorted_rows("SELECT * FROM fanout"), ["1|1", "3|4", "4|3", "7|1"]);
}

#[test]
fn archives_restore_in_one_transaction_in_parallel_and_over_themselves() {
    let (original, folder) = (shop_with_streams(), tempfile::tempdir().unwrap());
    let archive = folder.path().join("archive");
    let archive = archive.to_str().unwrap();
    dump(original.endpoint(), &["--format=custom", "--file", archive]);
    for options in ["--single-transaction", "--jobs=3"] {
        let copy = Server::start();
        run(copy.endpoint(), "pg_restore", &["--dbname=freshet", options, archive]);
        run(
            copy.endpoint(),
            "pg_restore",
            &["--dbname=freshet", options, "--clean", "--if-exists", archive],
        );
        assert_same_schema(copy.endpoint(), original.endpoint());
        assert_same_rows(copy.endpoint(), original.endpoint());
    }
}

#[test]
fn a_dump_as_inserts_creates_its_database() {
    let (original, copy) = (Server::start(), Server::start());
    original.endpoint().psql(&format!(
        "CREATE DATABASE shop;
         ALTER DATABASE shop SET search_path = public, sales;
         COMMENT ON DATABASE shop IS 'A shop';
         \\connect shop
         {SHOP}"
    ));
    copy.endpoint()
        .psql(&dump(original.endpoint(), &["--create", "--column-inserts", "--dbname=shop"]));
    let look = "\\connect shop
        SELECT shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = 'shop';
        SELECT * FROM revenue ORDER BY id;
        SELECT * FROM products ORDER BY id;";
    let shown = copy.endpoint().psql(look);
    assert!(shown.starts_with("A shop\n1|Ada|149.97|2\n"), "{shown}");
    assert_eq!(shown, original.endpoint().psql(look));
}

#[test]
fn partitioned_tables_are_dumped_and_restored_as_in_postgresql() {
    let (servers, postgres) = ([Server::start(), Server::start()], Postgres::start());
    let ([original, restored], reference) =
        (servers.each_ref().map(Server::endpoint), postgres.endpoint());
    [original, reference].iter().for_each(|it| drop(it.psql(crate::partitions::TREES)));
    assert_same_schema(original, reference);
    restored.psql(&dump(reference, &[]));
    assert_same_schema(restored, reference);
    postgres.reset();
    reference.psql(&dump(original, &[]));
    assert_go_on_alike(
        restored,
        reference,
        "DELETE FROM accounts WHERE id = 1; UPDATE events SET day = day + 90",
    );
}

#[test]
fn citext_keeps_its_meaning_through_dumps_in_both_directions() {
    let (first, server, last) = (Postgres::start(), Server::start(), Postgres::start());
    first.connect().run(
        "CREATE EXTENSION citext;
         CREATE TABLE users (email citext PRIMARY KEY CHECK (email <> 'root'), aliases citext[] DEFAULT '{X}');
         CREATE INDEX ON users (email citext_pattern_ops);
         CREATE VIEW found AS SELECT max(email) AS last, count(*) FILTER (WHERE email = 'ANN') AS anns,
             count(*) FILTER (WHERE email LIKE 'b%') AS bs, max(strpos(email, 'N')) AS place FROM users;
         INSERT INTO users VALUES ('ann'), ('Bob')",
    );
    server.endpoint().psql(&dump(first.endpoint(), &["--no-owner"]));
    assert_eq!(first.connect().row("TABLE found"), "Bob|1|1|2");
    assert_eq!(server.connect().row("TABLE found"), "Bob|1|1|2");
    // Its text names `public.max`, and a dump of Freshet has the extension in `pg_catalog`.
    server.connect().run(
        "DROP VIEW found; CREATE VIEW found AS SELECT max(email), count(*) FILTER (WHERE email = 'ANN') FROM users",
    );
    last.endpoint().psql(&dump(server.endpoint(), &["--no-owner"]));
    assert_eq!(last.connect().row("TABLE found"), "Bob|1");
    for mut client in [first.connect(), server.connect(), last.connect()] {
        assert_eq!(client.row("SELECT count(*) FROM users WHERE 'x' = ANY (aliases)"), "2");
        assert_eq!(client.error_state("INSERT INTO users VALUES ('ANN')"), "23505");
        assert_eq!(client.error_state("INSERT INTO users VALUES ('Root')"), "23514");
    }
}

#[test]
fn a_dump_says_what_it_leaves_out() {
    let server = Server::start();
    server.connect().run("CREATE SECRET token AS 'sesame'");
    let output = server.endpoint().client_command("pg_dump").output().unwrap();
    let warning = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && warning.contains("The database has secret token."),
        "{warning}"
    );
}

#[test]
fn a_copy_of_a_database_goes_on_as_postgresqls_does_and_leaves_its_template_alone() {
    const MORE: &str = "
        CREATE TYPE mood AS ENUM ('low', 'high');
        CREATE FUNCTION lift(m mood) RETURNS mood IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN greatest(m, 'high'::mood); END $$;
        CREATE TABLE days (n serial, m mood CHECK (lift(m) = 'high'), gone int, about regclass) PARTITION BY RANGE (n);
        CREATE TABLE first_days PARTITION OF days DEFAULT;
        INSERT INTO days (m, about) VALUES ('low', 'customers');
        CREATE MATERIALIZED VIEW lifted AS SELECT n, lift(m) FROM days;
        ALTER TABLE days DROP gone, ADD note text DEFAULT 'none'";
    const WRITES: &str = "INSERT INTO days (m) VALUES ('low'); REFRESH MATERIALIZED VIEW lifted;";
    let (mut server, postgres) = (Server::start(), Postgres::start());
    for endpoint in [server.endpoint(), postgres.endpoint()] {
        endpoint.psql(&format!("{SHOP}{MORE}"));
        endpoint.psql("CREATE DATABASE copied TEMPLATE freshet");
    }
    server.restart();
    for endpoint in [server.endpoint(), postgres.endpoint()] {
        endpoint.psql(&format!("\\c copied\n{MORE_SALES}{WRITES}"));
    }
    assert_same_rows(server.endpoint(), postgres.endpoint());
    let names =
        "SELECT oid::regclass FROM pg_class WHERE oid >= 16384 AND relkind IN ('r', 'v', 'm')";
    for name in postgres.connect().rows(names) {
        let read = format!("\\c copied\nSELECT t::text FROM {name} t ORDER BY 1");
        assert_eq!(server.endpoint().psql(&read), postgres.endpoint().psql(&read), "{name}");
    }
}
