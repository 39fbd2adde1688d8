//! Real clients, unmodified. Their own tests are in `tests/clients`.

mod tokio_driver;

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use freshet_tests::{Endpoint, Postgres, Server, Sql, settings};

/// With `FRESHET_CLIENTS_ON_POSTGRES`, PostgreSQL stands in and proves what the test expects.
fn on_either_server(test: impl FnOnce(Endpoint)) {
    match std::env::var_os("FRESHET_CLIENTS_ON_POSTGRES") {
        Some(_) => test(Postgres::start().endpoint()),
        None => test(Server::start().endpoint()),
    }
}

pub fn path(name: &str) -> PathBuf {
    settings::repository().join("tests/clients").join(name)
}

/// Runs a program that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let home = tempfile::tempdir().unwrap();
    command.current_dir(&home).env("HOME", home.path());
    let output = command.output().expect("the client starts (`make setup` installs it)");
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{printed}");
    printed
}

fn pytest(endpoint: Endpoint, subject: &str) {
    let mut python = endpoint.client_command(path(".venv/bin/python"));
    python.args(["-B", "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]);
    run(python.arg(path(&format!("python/test_{subject}.py"))));
}

fn node(endpoint: Endpoint, subject: &str) {
    run(endpoint.client_command("node").arg(path(&format!("node/{subject}.test.js"))));
}

fn ruby(endpoint: Endpoint, subject: &str) {
    run(endpoint.client_command("ruby").arg(path(&format!("ruby/{subject}_test.rb"))));
}

macro_rules! clients {
    ($runner:ident: $($name:ident),*) => {$(
        #[test]
        fn $name() {
            on_either_server(|endpoint| $runner(endpoint, stringify!($name)));
        }
    )*};
}

clients!(pytest: psycopg2, psycopg3, asyncpg, sqlalchemy, dbt, procrastinate, encodings);
clients!(node: pg, postgres_js, prisma, graphile_worker, pg_boss, sequelize, typeorm);
clients!(ruby: activerecord);

#[test]
fn jdbc() {
    on_either_server(|endpoint| {
        let mut java = endpoint.client_command("java");
        java.args(["-XX:TieredStopAtLevel=1", "-cp"]).arg(path("postgresql.jar"));
        run(java.arg(path("java/JdbcTest.java")));
    });
}

#[test]
fn pgbench_loads_and_keeps_its_books_balanced() {
    on_either_server(|endpoint| {
        let pgbench = |flags: &str| run(endpoint.client_command("pgbench").args(flags.split(' ')));
        pgbench("--initialize");
        // Every transaction updates the only branch, so concurrent ones lose and try again.
        for flags in [
            "--client=1",
            "--no-vacuum --client=2 --protocol=extended --max-tries=10000",
            "--no-vacuum --client=4 --protocol=prepared --max-tries=10000",
        ] {
            pgbench(&format!("--transactions=25 {flags}"));
        }
        let books = endpoint.connect().row(
            "SELECT count(*), sum(delta) = ALL (ARRAY[
                 (SELECT sum(abalance) FROM pgbench_accounts),
                 (SELECT sum(tbalance) FROM pgbench_tellers),
                 (SELECT sum(bbalance) FROM pgbench_branches)]),
                 (SELECT count(*) FROM pgbench_accounts)
             FROM pgbench_history",
        );
        assert_eq!(books, "175|t|100000");
    });
}

#[test]
fn psycopg_subscribes() {
    pytest(Server::start().endpoint(), "subscribe");
}

#[test]
fn pg_subscribes() {
    node(Server::start().endpoint(), "subscribe");
}

#[test]
fn psql_subscribes() {
    let server = Server::start();
    let mut writer = server.connect();
    writer.run("CREATE TABLE t (v text); INSERT INTO t VALUES ('first')");
    let mut psql = server.endpoint().psql_command();
    psql.args(["--quiet", "--no-align", "--tuples-only"]);
    psql.args(["-c", "DECLARE c CURSOR WITH HOLD FOR SUBSCRIBE t", "-c", "FETCH ALL c"]);
    psql.args(["-c", "COPY (SUBSCRIBE t) TO STDOUT"]);
    let mut psql = psql.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(psql.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().ends_with("|1|first"));
    // Into a pipe psql writes whole buffers, so a long row comes last and pushes the others out.
    writer.run("UPDATE t SET v = 'second'");
    writer.run("INSERT INTO t VALUES (repeat('x', 100000))");
    assert!(lines.any(|line| line.ends_with("\t1\tsecond")));
    psql.kill().unwrap();
    psql.wait().unwrap();
}

fn follow_shapes(server: &Server, subject: &str, (name, value): (&str, &std::ffi::OsStr)) {
    let mut node = server.endpoint().client_command("node");
    node.env("SHAPE_URL", format!("http://{}/v1/shape", server.http_address())).env(name, value);
    run(node.arg(path(&format!("node/{subject}.test.js"))));
}

#[test]
fn electrics_client_follows_shapes() {
    let server = Server::with_flags(&["--shape-secret", "sesame", "--shape-role", "freshet"]);
    follow_shapes(&server, "electric", ("SHAPE_SECRET", "sesame".as_ref()));
}

#[test]
fn electrics_client_goes_on_after_restarts() {
    let mut server = Server::with_flags(&["--shape-open", "--shape-role", "freshet"]);
    let url = |server: &Server| format!("http://{}/v1/shape", server.http_address());
    let mut node = server.endpoint().client_command("node");
    node.env("SHAPE_URL", url(&server)).arg(path("node/electric_restart.test.js"));
    let mut node = node.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut answers, mut printed) = (node.stdin.take().unwrap(), Vec::new());
    for line in BufReader::new(node.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if let Some(signal) = line.strip_prefix("restart ") {
            assert!(signal == "KILL" || server.terminate().success());
            server.restart();
            writeln!(answers, "{} {}", server.endpoint().address.port(), url(&server)).unwrap();
        }
        printed.push(line);
    }
    assert!(node.wait().unwrap().success(), "{}", printed.join("\n"));
}

#[test]
fn a_browser_shows_a_live_view() {
    let server = Server::with_flags(&["--shape-open", "--shape-role", "freshet"]);
    follow_shapes(&server, "browser", ("CHROMIUM", path("chromium").as_os_str()));
}
