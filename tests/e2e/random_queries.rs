//! Short runs of the query generator. `FRESHET_QUERIES` and `FRESHET_SEED` change them.

use clap::Parser;
use freshet_tests::indexes;
use freshet_tests::random_queries::{self, Options};

#[test]
fn agree_with_postgresql() {
    random_queries::run(&Options::parse_from(["queries"])).unwrap();
}

#[test]
fn agree_with_postgresql_in_batches() {
    random_queries::run(&Options::parse_from(["queries", "--segments", "--seed=2000"])).unwrap();
}

#[test]
fn indexes_change_no_result() {
    indexes::run(&indexes::Options::parse_from(["indexes"])).unwrap();
}

#[test]
fn recursive_ones_agree_with_rounds_run_one_by_one() {
    random_queries::run(&Options::parse_from(["queries", "--family=recursive"])).unwrap();
}

#[test]
fn both_kinds_agree_on_worker_processes() {
    for family in ["--family=standard", "--family=recursive"] {
        let arguments = ["queries", family, "--processes", "--queries=100", "--seed=1000"];
        random_queries::run(&Options::parse_from(arguments)).unwrap();
    }
}

#[test]
fn views_are_right_with_all_state_on_disk_and_across_restarts() {
    for family in ["--family=standard", "--family=recursive"] {
        let options = ["queries", "--spilling", "--seed=3000", "--queries=60", family];
        random_queries::run(&Options::parse_from(options)).unwrap();
    }
}
