//! Random writes to tables with random keys, checks and foreign keys, beside PostgreSQL.
//!
//! PostgreSQL checks a key row by row, so some statements succeed or fail by the order of its heap.
//! None of those is generated: no update moves a row to a key that another is about to leave.

mod generate;

use anyhow::{Result, bail};
use postgres::Client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::generate::{Schema, TABLES};
use crate::{Postgres, Server, Sql, SqlError};

const STEPS: usize = 150;

#[derive(clap::Args)]
pub struct Options {
    /// Each has 150 statements.
    #[arg(long, default_value_t = 1000)]
    pub schemas: u64,
    /// That of the first schema; the next has the next.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

pub fn run(server: &mut Server, options: &Options) -> Result<()> {
    let postgres = Postgres::start();
    let (mut accepted, mut refused) = (0, 0);
    for seed in options.seed..options.seed + options.schemas {
        let mut pair = Pair {
            freshet: server.connect(),
            postgres: postgres.connect(),
            script: vec![format!("-- seed {seed}")],
            accepted: 0,
            refused: 0,
        };
        pair.exercise(server, &mut StdRng::seed_from_u64(seed))?;
        (accepted, refused) = (accepted + pair.accepted, refused + pair.refused);
    }
    println!("{accepted} writes accepted and {refused} refused, as by PostgreSQL");
    Ok(())
}

struct Pair {
    freshet: Client,
    postgres: Client,
    /// What reproduces a failure.
    script: Vec<String>,
    accepted: usize,
    refused: usize,
}

impl Pair {
    fn exercise(&mut self, server: &mut Server, random: &mut StdRng) -> Result<()> {
        let schema = Schema::new(random);
        let selects = (0..TABLES).map(|table| format!("SELECT {table} AS t, * FROM t{table}"));
        let everything = selects.collect::<Vec<_>>().join(" UNION ALL ");
        for statement in &schema.statements {
            self.require(statement)?;
        }
        self.require(&format!("CREATE MATERIALIZED VIEW everything AS {everything}"))?;
        let mut in_block = false;
        for _ in 0..STEPS {
            match (random.random_range(0..100), in_block) {
                (0..8, false) => in_block = self.both("BEGIN; SAVEPOINT early")?,
                (0..12, true) => in_block = self.both("COMMIT").map(|_| false)?,
                // PostgreSQL fails to take back a mode that was set under a released savepoint.
                (12..14, true) => {
                    self.require("ROLLBACK TO early; SET CONSTRAINTS ALL IMMEDIATE")?
                }
                (14..22, true) => {
                    let mode = ["DEFERRED", "DEFERRED", "IMMEDIATE"].choose(random).expect("modes");
                    self.attempt(&format!("SET CONSTRAINTS ALL {mode}"), true)?;
                }
                (8, false) => {
                    self.require(&format!("TRUNCATE t{} CASCADE", random.random_range(0..TABLES)))?
                }
                (9, false) if random.random_ratio(1, 4) => {
                    self.script.push("-- kill -9".to_owned());
                    server.restart();
                    self.freshet = server.connect();
                }
                _ => match self.attempt(&schema.write(random), in_block)? {
                    true => self.accepted += 1,
                    false => self.refused += 1,
                },
            }
            let read = if random.random() { &everything } else { "SELECT * FROM everything" };
            self.require(read)?;
            self.script.pop();
        }
        self.both("COMMIT")?;
        self.require("DROP TABLE t0, t1, t2, t3 CASCADE")
    }

    /// Leaves a block usable after an error.
    fn attempt(&mut self, sql: &str, in_block: bool) -> Result<bool> {
        if !in_block {
            return self.both(sql);
        }
        self.require("SAVEPOINT attempt")?;
        let succeeds = self.both(sql)?;
        self.require(if succeeds { "RELEASE attempt" } else { "ROLLBACK TO attempt" })?;
        Ok(succeeds)
    }

    fn require(&mut self, sql: &str) -> Result<()> {
        if !self.both(sql)? {
            bail!("{}\nfailed on both servers", self.script.join("\n"));
        }
        Ok(())
    }

    /// Whether it succeeded, on both.
    fn both(&mut self, sql: &str) -> Result<bool> {
        self.script.push(format!("{sql};"));
        let sorted = |mut rows: Vec<String>| {
            rows.sort_unstable();
            rows
        };
        let actual = self.freshet.try_rows(sql).map(sorted);
        let expected = self.postgres.try_rows(&sql.replace("MATERIALIZED ", "")).map(sorted);
        // Which of several violations comes first depends on the order of the rows.
        let is_violation =
            |error: &SqlError| error.state.starts_with("23") || error.state == "21000";
        match (&actual, &expected) {
            (Ok(rows), Ok(wanted)) if rows == wanted => Ok(true),
            (Err(error), Err(wanted)) if is_violation(error) && is_violation(wanted) => Ok(false),
            (Ok(_), Err(wanted)) if self.is_checked_too_early(sql, wanted) => Ok(false),
            _ => bail!("{}\ngave {actual:?}\nnot {expected:?}", self.script.join("\n")),
        }
    }

    /// PostgreSQL checks the unchanged reference of a row that the transaction has written before,
    /// and in a table that references itself it may do so ahead of the action that mends it. The
    /// caller rolls both servers back.
    fn is_checked_too_early(&self, sql: &str, error: &SqlError) -> bool {
        let Some(table) = sql.strip_prefix("UPDATE ").and_then(|rest| rest.split(' ').next())
        else {
            return false;
        };
        let mends_itself = |line: &String| {
            line.starts_with(&format!("CREATE TABLE {table} "))
                && line.contains(&format!("REFERENCES {table} "))
                && (line.contains("ON UPDATE CASCADE") || line.contains("ON UPDATE SET"))
        };
        self.script.iter().nth_back(1).is_some_and(|line| line == "SAVEPOINT attempt;")
            && error.message.starts_with(&format!("insert or update on table \"{table}\""))
            && self.script.iter().any(mends_itself)
    }
}
