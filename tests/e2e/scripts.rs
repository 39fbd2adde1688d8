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
fn expect_what_postgresql_answers() {
    slt::run(Mode::Postgres, &[]).unwrap();
}
