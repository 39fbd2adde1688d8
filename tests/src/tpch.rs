//! The 22 queries of TPC-H as materialized views, held against PostgreSQL through changes.

pub(crate) mod data;
pub(crate) mod queries;

use std::io::Write;

use anyhow::{Result, ensure};
use postgres::Client;

use self::data::{Data, SCHEMA};
use crate::{Postgres, Server, Sql};

/// Changes to every table that the queries filter or join on.
const DELETES_AND_UPDATES: &str = "
    DELETE FROM lineitem WHERE l_orderkey % 5 = 1 OR l_linenumber = 3;
    DELETE FROM orders WHERE o_orderkey % 5 = 1;
    DELETE FROM customer WHERE c_custkey % 11 = 0;
    DELETE FROM partsupp WHERE ps_partkey % 13 = 0;
    DELETE FROM part WHERE p_partkey % 13 = 0;
    DELETE FROM supplier WHERE s_suppkey % 17 = 0;
    UPDATE supplier SET s_comment = 'Customer Complaints' WHERE s_suppkey % 19 = 0;
    UPDATE partsupp SET ps_supplycost = ps_supplycost / 2 WHERE ps_suppkey % 7 = 0;
    UPDATE lineitem SET l_discount = 0.06 WHERE l_orderkey % 23 = 0;
    UPDATE nation SET n_regionkey = 3 WHERE n_name = 'JAPAN'";

#[derive(clap::Args)]
pub struct Options {
    /// TPC-H's scale factor; 0.01 at least.
    #[arg(long, default_value_t = 0.05)]
    pub scale: f64,
    /// Takes one order in this many.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(i32).range(1..))]
    pub thin: i32,
    /// The numbers of the queries to run; all, if there is none.
    #[arg(value_parser = clap::value_parser!(i32).range(1..=22))]
    pub queries: Vec<i32>,
}

pub fn run(server: &Server, options: &Options) -> Result<()> {
    ensure!(options.scale >= 0.01, "below scale 0.01 the generator repeats keys");
    let numbers = (1..=22).filter(|n| options.queries.is_empty() || options.queries.contains(n));
    let queries: Vec<_> =
        numbers.map(|number| (number, queries::text(number, options.scale))).collect();
    let data = Data::new(options.scale);
    let halves = options.thin * 2;

    let postgres = Postgres::start();
    let mut pair = Pair { freshet: server.connect(), postgres: postgres.connect(), failures: 0 };
    pair.run(SCHEMA);
    pair.run(&queries::revenue_view());
    pair.postgres.run("CREATE INDEX ON lineitem (l_partkey); CREATE INDEX ON orders (o_custkey)");
    pair.load(data.all_but_orders())?;
    pair.load(data.orders(1, halves))?;
    for (number, query) in &queries {
        pair.freshet.run(&format!("CREATE MATERIALIZED VIEW q{number} AS {query}"));
    }
    pair.compare("at first", &queries);

    pair.load(data.orders(2, halves))?;
    let empty = pair.compare("after inserts", &queries);
    ensure!(empty.is_empty(), "queries {empty:?} have no answer on this data, so prove nothing");

    pair.run(DELETES_AND_UPDATES);
    pair.compare("after deletes and updates", &queries);

    pair.run("DELETE FROM lineitem; DELETE FROM orders");
    pair.compare("without orders", &queries);

    ensure!(pair.failures == 0, "{} results differ from PostgreSQL's", pair.failures);
    println!("{} queries and their views equal PostgreSQL's at each of 4 stages", queries.len());
    Ok(())
}

struct Pair {
    freshet: Client,
    postgres: Client,
    failures: usize,
}

impl Pair {
    fn run(&mut self, sql: &str) {
        self.freshet.run(sql);
        self.postgres.run(sql);
    }

    fn load(&mut self, tables: Vec<(&str, String)>) -> Result<()> {
        for (table, rows) in tables {
            for client in [&mut self.freshet, &mut self.postgres] {
                let mut copy =
                    client.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')"))?;
                copy.write_all(rows.as_bytes())?;
                copy.finish()?;
            }
        }
        Ok(())
    }

    /// Prints each difference, and returns the queries whose right answer is empty.
    fn compare(&mut self, stage: &str, queries: &[(i32, String)]) -> Vec<i32> {
        self.postgres.run("ANALYZE");
        let mut empty = Vec::new();
        for (number, query) in queries {
            let expected = self.postgres.sorted_rows(query);
            if expected.iter().all(|row| row == "NULL") {
                empty.push(*number);
            }
            for (form, sql) in [("view", &format!("SELECT * FROM q{number}")), ("query", query)] {
                let fault = match self.freshet.try_rows(sql) {
                    Ok(rows) => difference(rows, &expected),
                    Err(error) => Some(error.to_string()),
                };
                if let Some(fault) = fault {
                    self.failures += 1;
                    println!("FAILED Q{number} as a {form}, {stage}: {fault}");
                }
            }
        }
        empty
    }
}

/// The first difference between `rows` and the sorted `expected`.
pub(crate) fn difference(mut rows: Vec<String>, expected: &[String]) -> Option<String> {
    rows.sort_unstable();
    let at = (0..rows.len().max(expected.len())).find(|&at| rows.get(at) != expected.get(at))?;
    let (got, wanted) = (rows.get(at), expected.get(at));
    Some(format!("{} rows for {}; {got:?} in place of {wanted:?}", rows.len(), expected.len()))
}
