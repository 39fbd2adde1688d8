//! Short runs of the suites that `make soak`, `make corpus` and `make bench` run in full.

use freshet_tests::{Server, bench, churn, constraints, corpus, debian, tpch};

#[test]
#[cfg_attr(lacks_debian, ignore = "needs the Debian data of FRESHET_SHARED_DIR")]
fn closure_of_debians_database_packages_equals_a_search() {
    let mut graph = debian::graph().unwrap();
    graph.restrict_to("database");
    debian::exercise(&mut Server::start(), graph).unwrap();
}

#[test]
#[cfg_attr(lacks_debian, ignore = "needs the Debian data of FRESHET_SHARED_DIR")]
fn the_search_finds_the_known_size_of_debians_closure() {
    let graph = debian::graph().unwrap();
    assert_eq!(graph.edges().count(), 275_375);
    assert_eq!(graph.closure().len(), 3_479_389);
    let from_section = graph.section("database").map(|package| graph.reach(package).len());
    assert_eq!(from_section.sum::<usize>(), 17_985);
}

#[test]
fn random_stacks_of_views_and_indexes_equal_postgresql() {
    churn::run(&mut Server::start(), &churn::Options { steps: 1500, seed: 1 }).unwrap();
}

#[test]
fn random_writes_under_random_constraints_equal_postgresql() {
    constraints::run(&mut Server::start(), &constraints::Options { schemas: 12, seed: 1 }).unwrap();
}

#[test]
fn tpch_views_equal_postgresql() {
    let options = tpch::Options { scale: 0.01, thin: 4, queries: Vec::new() };
    tpch::run(&Server::start(), &options).unwrap();
}

#[test]
#[cfg_attr(lacks_corpus, ignore = "needs the corpus of FRESHET_SHARED_DIR")]
fn a_sample_of_the_corpus_passes_as_queries_and_as_views() {
    corpus::run(&corpus::Options {
        dir: None,
        every: 101,
        offset: 0,
        no_views: false,
        postgres: false,
        max_failures: 20,
        filters: Vec::new(),
    })
    .unwrap();
}

#[test]
fn the_benchmarks_give_right_results_at_a_tiny_scale() {
    run_benchmarks(
        "shop reads statements scans growth copy files replication scaling memory idle restart workers processes tpch/q1 tpch/q3 nexmark",
    );
}

#[test]
#[cfg_attr(lacks_debian, ignore = "needs the Debian data of FRESHET_SHARED_DIR")]
fn the_benchmark_of_the_closure_gives_right_results_at_a_tiny_scale() {
    run_benchmarks("closure");
}

fn run_benchmarks(workloads: &str) {
    let options = bench::Options {
        scale: 0.001,
        workers: 2,
        time_limit: freshet_tests::settings::test_timeout().as_secs(),
        alone: false,
        workloads: workloads.split(' ').map(str::to_owned).collect(),
    };
    assert_eq!(bench::run(&options).unwrap(), 0, "some steps did not finish");
}
