//! The scripts in sqllogictest/.

use freshet_tests::slt::{self, Mode};

#[test]
fn pass() {
    slt::run(Mode::Plain, &[]).unwrap();
}

#[test]
fn pass_with_each_query_as_a_materialized_view() {
    slt::run(Mode::Views, &[]).unwrap();
}

#[test]
fn on_recursion_and_windows_pass_on_worker_processes() {
    slt::run(Mode::Processes, &["/recursion/", "/window/"].map(str::to_owned)).unwrap();
}

#[test]
fn expect_what_postgresql_answers() {
    slt::run(Mode::Postgres, &[]).unwrap();
}

#[test]
fn on_tables_get_postgresqls_tags_notices_and_error_fields() {
    let folders = ["/constraint/", "/dml/", "/sequence/", "/transaction/", "/ddl/t"];
    slt::run(Mode::Messages, &folders.map(str::to_owned)).unwrap();
}
