//! Runs the suites that take arguments or too long for `cargo test`.

use clap::Parser;
use freshet_tests::{
    Server, bench, churn, constraints, corpus, crash, debian, functions, fuzz, histories, indexes,
    migrations, random_queries, slt, steady, tpch,
};

/// Freshet's test and benchmark runner.
#[derive(Parser)]
enum Suite {
    /// Runs the scripts in sqllogictest/.
    Slt {
        #[arg(long, value_enum, default_value = "plain")]
        mode: slt::Mode,
        /// Only the scripts whose path contains one of these.
        filters: Vec<String>,
    },
    /// Runs SQLite's sqllogictest corpus, each query also as a materialized view.
    Corpus(corpus::Options),
    /// Holds TPC-H's queries, as materialized views, against PostgreSQL.
    Tpch(tpch::Options),
    /// Maintains the closure of Debian's dependencies through changes and a crash.
    Debian,
    /// Stops the server or fails its disk under all kinds of work, again and again.
    Crash(crash::Options),
    /// Creates and drops stacks of views and indexes at random, beside PostgreSQL.
    Churn(churn::Options),
    /// Writes at random to tables with random constraints, beside PostgreSQL.
    Constraints(constraints::Options),
    /// Checks that concurrent transactions, with DDL beside them, are strictly serializable.
    Histories(histories::Options),
    /// Holds random queries and their views against PostgreSQL, under random writes.
    Queries(random_queries::Options),
    /// Holds statements over random indexes against PostgreSQL, and against themselves without those.
    Indexes(indexes::Options),
    /// Alters tables at random among writes, views and crashes, beside PostgreSQL.
    Migrations(churn::Options),
    /// Holds every function, operator and cast against PostgreSQL on edge values.
    Functions(functions::Options),
    /// Sends mutated values, COPY data and protocol messages.
    Fuzz(fuzz::Options),
    /// Updates a fixed set of rows under views, and sees that memory and disk level off.
    Steady(steady::Options),
    /// Measures Freshet beside its peers.
    Bench(bench::Options),
}

fn main() -> anyhow::Result<()> {
    match Suite::parse() {
        Suite::Slt { mode, filters } => slt::run(mode, &filters),
        Suite::Corpus(options) => corpus::run(&options),
        Suite::Tpch(options) => tpch::run(&Server::for_long_run(2), &options),
        Suite::Debian => match debian::graph_or_skip()? {
            Some(graph) => debian::exercise(&mut Server::for_long_run(2), graph),
            None => Ok(()),
        },
        Suite::Crash(options) => {
            crash::run(|flags| Server::for_long_run_with(2, flags), &options);
            Ok(())
        }
        Suite::Churn(options) => churn::run(&mut Server::for_long_run(2), &options),
        Suite::Constraints(options) => constraints::run(&mut Server::for_long_run(2), &options),
        Suite::Histories(options) => histories::run(&options),
        Suite::Queries(options) => random_queries::run(&options),
        Suite::Indexes(options) => indexes::run(&options),
        Suite::Migrations(options) => migrations::run(&mut Server::for_long_run(2), &options),
        Suite::Functions(options) => functions::run(&options),
        Suite::Fuzz(options) => fuzz::run(&Server::for_long_run(2), &options).map(drop),
        Suite::Steady(options) => steady::run(&Server::for_long_run(2), &options),
        Suite::Bench(options) => bench::run(&options).map(drop),
    }
}
