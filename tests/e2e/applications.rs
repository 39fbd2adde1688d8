//! Real applications' schemas and suites, unmodified. `make applications` runs the ignored ones too.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use freshet_tests::{Endpoint, Postgres, Server, Sql, settings};

use crate::clients::{path, run};
use crate::dumps::statements;

fn django(modules: &str) {
    let server = Server::for_long_run(1);
    let mut python = server.endpoint().client_command(path(".venv/bin/python"));
    python.env("PYTHONPATH", std::env::join_paths([path("django"), path("python")]).unwrap());
    python.arg("-B").arg(path("django/tests/runtests.py"));
    python.args(["--settings", "django_settings", "--noinput", "--parallel", "1"]);
    let printed = run(python.args(modules.split_whitespace()));
    println!(
        "{}",
        printed
            .lines()
            .filter(|it| it.starts_with("Ran ") || it.starts_with("OK"))
            .collect::<Vec<_>>()
            .join(", ")
    );
}

#[test]
fn a_part_of_djangos_suite_passes() {
    django("basic constraints indexes lookup");
}

#[test]
#[ignore = "long"]
fn djangos_suite_passes() {
    django(
        "basic queries aggregation expressions lookup db_functions transactions model_fields constraints \
         indexes schema select_for_update backends migrations.test_operations",
    );
}

/// Returns what went wrong.
fn load(server: Endpoint, database: &str, script: &[u8]) -> Result<(), String> {
    server.connect().run(&format!("CREATE DATABASE {database}"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let mut psql = server.client_command("psql");
    let output = psql
        .args(["-X", "-q", "-v", "ON_ERROR_STOP=1", "-d", database, "-f"])
        .arg(file.path())
        .output()
        .unwrap();
    output
        .status
        .success()
        .then_some(())
        .ok_or_else(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

fn schemas_load_dump_and_restore(is_wanted: impl Fn(&str) -> bool) {
    let server = Server::for_long_run(1);
    let endpoint = server.endpoint();
    endpoint.connect().run("CREATE ROLE postgres");
    let dump = |database: &str| crate::dumps::run(endpoint, "pg_dump", &[database]);
    let mut count = 0;
    for file in std::fs::read_dir(settings::shared("schemas").unwrap())
        .unwrap()
        .map(|it| it.unwrap().path())
    {
        let name = file.file_name().and_then(|it| it.to_str()?.strip_suffix(".sql.gz"));
        let Some(name) = name.filter(|it| is_wanted(it)) else { continue };
        let script = Command::new("gzip").arg("-dc").arg(&file).output().unwrap().stdout;
        assert_eq!(load(endpoint, name, &script), Ok(()), "{name}");
        let (first, restored) = (dump(name), format!("{name}_restored"));
        assert_eq!(load(endpoint, &restored, first.as_bytes()), Ok(()), "{name}");
        assert_eq!(statements(&dump(&restored)).len(), statements(&first).len(), "{name}");
        let copied = format!("{name}_copied");
        endpoint.connect().run(&format!("CREATE DATABASE {copied} TEMPLATE {name}"));
        assert_eq!(statements(&dump(&copied)), statements(&first), "{name}");
        count += 1;
    }
    assert!(count > 0);
}

#[test]
#[cfg_attr(lacks_schemas, ignore = "needs the schemas of FRESHET_SHARED_DIR")]
fn two_real_schemas_load_dump_and_restore() {
    schemas_load_dump_and_restore(|name| ["pagila", "graphile_worker"].contains(&name));
}

#[test]
#[ignore = "long"]
fn all_real_schemas_load_dump_and_restore() {
    schemas_load_dump_and_restore(|_| true);
}

#[test]
#[ignore = "long"]
fn all_of_postgresqls_regression_files_agree() {
    let (server, postgres) = (Server::for_long_run(2), Postgres::start());
    let files = std::fs::read_dir(settings::shared("postgres/regress").unwrap())
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut runner = server.endpoint().client_command(path(".venv/bin/python"));
    runner.arg(settings::shared("tools/regress.py").unwrap()).args(["--at-least", "89"]);
    runner.args(
        [server.endpoint(), postgres.endpoint()]
            .map(|it| format!("postgresql://freshet@{}/freshet", it.address)),
    );
    let printed = run(runner.args(files.filter(|it| it.to_string_lossy().ends_with(".sql.gz"))));
    println!("{}", printed.lines().last().unwrap_or_default());
}

#[test]
fn pgbouncer_serves_a_live_view_in_transaction_mode() {
    struct Bouncer(std::process::Child);
    impl Drop for Bouncer {
        fn drop(&mut self) {
            _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    let server = Server::start();
    server.connect().run(
        "CREATE TABLE sales (amount int); CREATE MATERIALIZED VIEW total AS SELECT sum(amount) FROM sales;
         CREATE ROLE clerk LOGIN PASSWORD 'sesame'; GRANT ALL ON sales, total TO clerk",
    );
    let (folder, upstream) = (tempfile::tempdir().unwrap(), server.endpoint().address.port());
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    // It looks the role up in `pg_shadow`.
    let config = format!(
        "[databases]\nfreshet = host=127.0.0.1 port={upstream} auth_user=freshet\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {}\nunix_socket_dir =\nauth_type = scram-sha-256\npool_mode = transaction\ndefault_pool_size = 2\n",
        address.port()
    );
    std::fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
    let mut command = Command::new(path("pgbouncer"));
    if rustix::process::geteuid().is_root() {
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        command.args(["--user", "nobody"]);
    }
    let _bouncer = Bouncer(
        command.arg(folder.path().join("pgbouncer.ini")).stderr(Stdio::null()).spawn().unwrap(),
    );
    let connect =
        || Endpoint { address }.config().user("clerk").password("sesame").connect(postgres::NoTls);
    freshet_tests::eventually(|| connect().ok());
    std::thread::scope(|scope| {
        for mut client in [(); 6].map(|()| connect().unwrap()) {
            scope.spawn(move || {
                for round in 1..=10 {
                    client.run("BEGIN; INSERT INTO sales VALUES (1); COMMIT");
                    assert!(client.row("TABLE total").parse::<i32>().unwrap() >= round);
                }
            });
        }
    });
    assert_eq!(connect().unwrap().row("TABLE total"), "60");
}
