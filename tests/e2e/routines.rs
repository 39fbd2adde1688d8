//! Users' functions where the scripts cannot show them: in dataflows, over restarts, and through other clients.

use std::io::Write;

use freshet_tests::{Postgres, Server, Sql, eventually, settings};

use crate::dumps::{run, statements};

const ROUTINES: &str = include_str!("fixtures/routines.sql");

#[test]
#[cfg_attr(lacks_regression_files, ignore = "needs the regression files of FRESHET_SHARED_DIR")]
fn postgresqls_regression_files_agree() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let names = "async create_function_sql create_procedure domain merge plpgsql plpgsql_control plpgsql_record \
        plpgsql_simple plpgsql_transaction plpgsql_trap rangefuncs rowtypes triggers updatable_views";
    let files = names
        .split_whitespace()
        .map(|it| settings::shared(&format!("postgres/regress/{it}.sql.gz")).unwrap());
    let urls = [server.endpoint(), postgres.endpoint()]
        .map(|it| format!("postgresql://freshet@{}/freshet", it.address));
    let mut runner = server
        .endpoint()
        .client_command(settings::repository().join("tests/clients/.venv/bin/python"));
    runner.arg(settings::shared("tools/regress.py").unwrap()).args(["--at-least", "85"]);
    let output = runner.args(urls).args(files).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
fn psql_and_pg_dump_show_them_as_postgresql_does() {
    let (mut server, direct, restored) = (Server::start(), Postgres::start(), Postgres::start());
    server.endpoint().psql(ROUTINES);
    direct.endpoint().psql(ROUTINES);
    server.restart();
    for command in [
        r"\df",
        r"\df+ gross",
        r"\sf cheaper",
        r"\sf count_edit",
        r"\sf raise_prices",
        r"\da",
        r"\dD",
        r"\d address",
        r"\d parts_1",
    ] {
        assert_eq!(server.endpoint().psql(command), direct.endpoint().psql(command), "{command}");
    }
    let (script, copy) = (run(server.endpoint(), "pg_dump", &[]), Server::start());
    for endpoint in [restored.endpoint(), copy.endpoint()] {
        endpoint.psql(&format!("CREATE ROLE clerk;\n{script}"));
        let client = &mut endpoint.connect();
        client.run("CALL raise_prices(0); REFRESH MATERIALIZED VIEW totals");
        assert_eq!(client.row("TABLE totals"), "12.600|2");
    }
    let schema = |it: &Postgres| statements(&run(it.endpoint(), "pg_dump", &["--schema-only"]));
    assert_eq!(schema(&restored), schema(&direct));
}

#[test]
fn functions_run_in_workers_and_are_replaced_under_subscribers() {
    let mut server = Server::start().on_processes(2, "");
    let client = &mut server.connect();
    let define = |factor| {
        format!(
            "CREATE OR REPLACE FUNCTION scaled(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN helper(n) * {factor}; END'"
        )
    };
    client.run("CREATE FUNCTION helper(n int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT sum(i) FROM generate_series(1, n) i'");
    client.run(&define(1));
    client.run(
        "CREATE TABLE t (n int); INSERT INTO t VALUES (0), (3); CREATE VIEW plain AS SELECT scaled(n) FROM t;
         CREATE MATERIALIZED VIEW v AS SELECT * FROM plain",
    );
    let subscriber = &mut server.connect();
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE v WITH (SNAPSHOT = false)");
    client.run(&format!("BEGIN; {}", define(10)));
    assert_eq!(client.sorted_rows("TABLE v"), ["60", "NULL"]);
    assert_eq!(server.connect().sorted_rows("TABLE v"), ["6", "NULL"]);
    client.run("COMMIT");
    let mut changes = Vec::from_iter(
        subscriber.rows("FETCH 2 c").iter().map(|it| it.split_once('|').unwrap().1.to_owned()),
    );
    changes.sort();
    assert_eq!(changes, ["-1|6", "1|60"]);

    assert_eq!(client.error_state("DROP FUNCTION helper"), "2BP01");
    assert_eq!(client.error_state("ALTER FUNCTION scaled VOLATILE"), "0A000");
    client.run(
        "CREATE OR REPLACE FUNCTION helper(n int) RETURNS int LANGUAGE sql IMMUTABLE RETURN n",
    );
    server.restart();
    let client = &mut server.connect();
    client.run("INSERT INTO t VALUES (4)");
    assert_eq!(client.sorted_rows("TABLE v"), ["0", "30", "40"]);
}

#[test]
fn a_function_that_lies_or_never_ends_harms_only_its_view() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (n int); CREATE MATERIALIZED VIEW sound AS SELECT count(*) FROM t");
    let faults = [
        ("RETURN random();", "0A000"),
        ("RETURN (SELECT count(*) FROM t);", "0A000"),
        ("RETURN f2(n + 1);", "54001"),
        ("LOOP END LOOP;", "57014"),
    ];
    for (number, (body, _)) in faults.iter().enumerate() {
        client.run(&format!(
            "CREATE FUNCTION f{number}(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN {body} END';
             CREATE MATERIALIZED VIEW v{number} AS SELECT f{number}(n) FROM t"
        ));
    }
    client.run("INSERT INTO t SELECT generate_series(1, 20)");
    for (number, (_, state)) in faults.iter().enumerate() {
        assert_eq!(client.error_state(&format!("TABLE v{number}")), *state);
    }
    assert_eq!(client.row("TABLE sound"), "20");
    client.run("CREATE OR REPLACE FUNCTION f3(n int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN RETURN n; END'");
    assert_eq!(eventually(|| client.try_rows("SELECT sum(f3) FROM v3").ok()), ["210"]);
}

#[test]
fn errors_have_postgresqls_context() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let [ours, theirs] = [server.endpoint(), postgres.endpoint()].map(|endpoint| {
        let client = &mut endpoint.connect();
        client.run(
            "CREATE TABLE t (n int);
             CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN\nRAISE ''no %'', NEW.n USING HINT = ''h''; END';
             CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION refuse();
             CREATE FUNCTION put(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN\n\nINSERT INTO t VALUES (n); END'",
        );
        let error = client.batch_execute("DO 'DECLARE x int; BEGIN x := put(7); END'").unwrap_err();
        let error = error.as_db_error().unwrap();
        [Some(error.message()), error.hint(), error.where_()].map(|it| it.map(str::to_owned))
    });
    assert_eq!(ours, theirs);
}

#[test]
fn copy_fires_triggers_and_concurrent_ones_lose_no_update() {
    let server = Server::start();
    server.connect().run(
        "CREATE TABLE t (n int); CREATE TABLE sums (k int PRIMARY KEY, total bigint); INSERT INTO sums VALUES (1, 0);
         CREATE FUNCTION add() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE sums SET total = total + NEW.n WHERE k = 1; RETURN NEW; END';
         CREATE TRIGGER add BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION add()",
    );
    std::thread::scope(|scope| {
        for isolation in ["serializable", "serializable", "read committed", "read committed"] {
            let mut client = server.connect();
            scope.spawn(move || {
                client.run(&format!("SET default_transaction_isolation = '{isolation}'"));
                for _ in 0..20 {
                    let mut writer = client.copy_in("COPY t FROM STDIN").unwrap();
                    writer.write_all(b"1\n2\n").unwrap();
                    assert_eq!(writer.finish().unwrap(), 2);
                    client.run("INSERT INTO t VALUES (3), (4)");
                }
            });
        }
    });
    assert_eq!(server.connect().row("SELECT total, (SELECT sum(n) FROM t) FROM sums"), "800|800");
}
