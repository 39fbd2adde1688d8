//! Random creates, drops, writes, transactions and crashes over stacks of views and indexes.
//! PostgreSQL runs the same statements with plain views, and must give the same rows and errors.

use anyhow::{Result, bail};
use postgres::Client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{Postgres, Server, Sql};

/// Every relation has the columns `k` and `v`, so any can stand for `$a` or `$b`. Values stay below
/// 8, and a view has at most 64 rows or as many as its input, however high it is stacked.
const DEFINITIONS: &[&str] = &[
    "SELECT * FROM $a",
    "SELECT v AS k, k AS v FROM $a WHERE k <> 3",
    "SELECT k, (count(*) % 8)::int AS v FROM $a GROUP BY k",
    "SELECT min(k) AS k, max(v) AS v FROM $a",
    "SELECT DISTINCT a.k, b.v FROM $a a JOIN $b b ON a.v = b.k",
    "SELECT a.k, (sum(b.v) % 8)::int AS v FROM $a a LEFT JOIN $b b USING (k) GROUP BY a.k",
    "SELECT * FROM $a UNION SELECT * FROM $b",
    "SELECT * FROM $a EXCEPT ALL SELECT * FROM $b",
    "SELECT * FROM $a WHERE k IN (SELECT v FROM $b)",
    "SELECT * FROM $a ORDER BY v, k LIMIT 3",
    "WITH RECURSIVE r AS (SELECT * FROM $a UNION SELECT r.k, b.v FROM r JOIN $b b ON r.v = b.k)
     SELECT * FROM r",
];

const TABLES: &[&str] = &["t0", "t1", "t2"];
const VIEWS: &[&str] = &["v0", "v1", "v2", "m0", "m1", "m2", "m3", "m4", "m5"];

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 100_000)]
    pub steps: usize,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

pub fn run(server: &mut Server, options: &Options) -> Result<()> {
    let postgres = Postgres::start();
    let mut churn = Churn {
        random: StdRng::seed_from_u64(options.seed),
        freshet: server.connect(),
        postgres: postgres.connect(),
        in_transaction: false,
        history: Vec::new(),
        rows_compared: 0,
    };
    for _ in 0..options.steps {
        if churn.random.random_ratio(1, 150) {
            let workers = churn.random.random_range(1..=3);
            churn.history.push(format!("-- kill -9; start with {workers} workers"));
            server.restart_with_workers(workers);
            (churn.freshet, churn.in_transaction) = (server.connect(), false);
            churn.postgres.run("ROLLBACK");
        }
        churn.step()?;
    }
    println!("{} steps and {} rows equal PostgreSQL's", options.steps, churn.rows_compared);
    Ok(())
}

struct Churn {
    random: StdRng,
    freshet: Client,
    postgres: Client,
    in_transaction: bool,
    /// What Freshet has been sent, as a script that reproduces a failure.
    history: Vec<String>,
    rows_compared: usize,
}

impl Churn {
    fn step(&mut self) -> Result<()> {
        let existing = self.postgres.sorted_rows(
            "SELECT relname FROM pg_class
             WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'v')",
        );
        let missing = |name: &&&str| !existing.iter().any(|other| other == **name);
        let random = &mut self.random;
        if let Some(table) = TABLES.iter().find(missing) {
            let key = if *table == "t0" { ", PRIMARY KEY (k, v)" } else { "" };
            return self.both(&format!("CREATE TABLE {table} (k int, v int{key})"));
        }
        let [a, b] = [(); 2].map(|()| existing.choose(random).expect("the tables exist"));
        let table = TABLES.choose(random).expect("there are tables");
        let [k, v, w] = [(); 3].map(|()| random.random_range(0..8));
        let free: Vec<_> = VIEWS.iter().filter(missing).collect();

        let sql = match (random.random_range(0..100), free.choose(random)) {
            (0..10, Some(view)) => {
                let query = DEFINITIONS.choose(random).expect("there are definitions");
                let query = query.replace("$a", a).replace("$b", b);
                format!("CREATE {} {view} AS {query}", kind(view))
            }
            (10..13, _) => format!("DROP {} {a}", kind(a)),
            (13..15, _) => format!("DROP {} {a} CASCADE", kind(a)),
            (15..21, _) => {
                let key = ["k", "v", "k, v", "(k + 1)"][v % 4];
                return self.index(&format!("CREATE INDEX IF NOT EXISTS i{k} ON {a} ({key})"));
            }
            (21..24, _) => return self.index(&format!("DROP INDEX IF EXISTS i{k}")),
            (24..28, _) if !self.in_transaction => return self.set_transaction("BEGIN"),
            (24..34, _) if self.in_transaction => {
                return self.set_transaction(if k < 2 { "ROLLBACK" } else { "COMMIT" });
            }
            (34..50, _) => format!("INSERT INTO {table} VALUES ({k}, {v}), ({v}, {w})"),
            (50..52, _) => format!("INSERT INTO t1 VALUES ({k}, NULL), (NULL, {v})"),
            (52..55, _) => format!("INSERT INTO t2 SELECT DISTINCT * FROM {a} WHERE k = {k}"),
            (55..60, _) => format!("UPDATE {table} SET v = {v} WHERE k = {k} AND v = {w}"),
            (60..67, _) => format!("DELETE FROM {table} WHERE k = {k} OR v = {v}"),
            (67..78, _) => format!("SELECT * FROM {a} WHERE {} = {k}", ["k", "v"][v % 2]),
            (78..82, _) => format!("SELECT * FROM {a} a JOIN {b} b ON a.v = b.k"),
            _ => format!("SELECT * FROM {a}"),
        };
        self.both(&sql)
    }

    fn set_transaction(&mut self, sql: &str) -> Result<()> {
        self.in_transaction = sql == "BEGIN";
        self.both(sql)
    }

    /// An index changes no answer, and PostgreSQL has none on views.
    fn index(&mut self, sql: &str) -> Result<()> {
        self.compare(sql, "")
    }

    fn both(&mut self, sql: &str) -> Result<()> {
        self.compare(sql, &sql.replace("MATERIALIZED ", ""))
    }

    fn compare(&mut self, sql: &str, for_postgres: &str) -> Result<()> {
        self.history.push(format!("{sql};"));
        let sorted = |mut rows: Vec<String>| {
            rows.sort_unstable();
            rows
        };
        let actual = self.freshet.try_rows(sql).map(sorted);
        let expected = self.postgres.try_rows(for_postgres).map(sorted);
        match (&actual, &expected) {
            (Ok(rows), Ok(wanted)) if rows == wanted => self.rows_compared += rows.len(),
            (Err(error), Err(wanted)) if error.state == wanted.state => {
                if self.in_transaction {
                    self.set_transaction("ROLLBACK")?;
                }
            }
            _ => bail!("{}\ngave {actual:?}\nnot {expected:?}", self.history.join("\n")),
        }
        Ok(())
    }
}

fn kind(relation: &str) -> &'static str {
    match &relation[..1] {
        "t" => "TABLE",
        "v" => "VIEW",
        _ => "MATERIALIZED VIEW",
    }
}
