//! Who waits for whom.

mod advisory;
mod applications;
mod offers;
mod pairs;
mod rows;
mod tables;

use freshet_tests::{Postgres, Server, settings};

#[test]
#[cfg_attr(lacks_isolation_specs, ignore = "needs the isolation specs of FRESHET_SHARED_DIR")]
fn postgresqls_isolation_specs_pass() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let specs = std::fs::read_dir(settings::shared("postgres/isolation").unwrap()).unwrap();
    let specs = specs.map(|file| file.unwrap().path());
    let urls = [server.endpoint(), postgres.endpoint()]
        .map(|it| format!("postgresql://freshet@{}/freshet", it.address));
    let python = settings::repository().join("tests/clients/.venv/bin/python");
    let mut runner = server.endpoint().client_command(python);
    runner.arg(settings::shared("tools/isolation.py").unwrap()).arg("--show");
    let output = runner.args(urls).args(specs).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(printed, "30 passed, 0 failed\n");
}
