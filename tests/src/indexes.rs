//! Random indexes, and the statements that use them, beside PostgreSQL. Each query must have the same
//! rows by the optimizer's choice, by indexes wherever they fit, and without any.

mod generate;

use anyhow::{Context, Result, ensure};
use postgres::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use self::generate::Generator;
use crate::{Postgres, Server, Sql, answer};

/// Settings under which Freshet answers each query.
const WAYS: [&str; 3] = [
    "SET enable_seqscan = off; SET enable_indexscan = on; SET enable_hashjoin = off",
    "SET enable_seqscan = on; SET enable_indexscan = off; SET enable_hashjoin = on",
    "SET enable_indexscan = on",
];
const STEPS: usize = 60;

#[derive(Clone, Debug, clap::Parser)]
pub struct Options {
    /// How many schemas to try.
    #[arg(long, default_value_t = 2)]
    pub schemas: u64,
    /// The seed of the first; each further one takes the next number.
    #[arg(long, env = "FRESHET_SEED", default_value_t = 1)]
    pub seed: u64,
}

#[derive(Default)]
struct Counts {
    queries: u64,
    with_rows: u64,
    by_index: u64,
}

struct Run<'a> {
    server: &'a mut Server,
    ours: Client,
    theirs: Client,
    /// The statements so far, but for queries.
    script: Vec<String>,
    counts: &'a mut Counts,
}

pub fn run(options: &Options) -> Result<()> {
    let (postgres, mut server) = (Postgres::start(), Server::for_long_run(2));
    let mut counts = Counts::default();
    for seed in options.seed..options.seed + options.schemas {
        let (ours, theirs) = (server.connect(), postgres.connect());
        let mut run =
            Run { server: &mut server, ours, theirs, script: Vec::new(), counts: &mut counts };
        let outcome = run.all(&mut Generator::new(StdRng::seed_from_u64(seed)));
        outcome.with_context(|| format!("seed {seed}, after:\n{};", run.script.join(";\n")))?;
    }
    let Counts { queries, with_rows, by_index } = counts;
    println!("{queries} queries, {with_rows} with rows, {by_index} by an index");
    ensure!(with_rows > queries / 2 && by_index > queries / 3, "too few queries test anything");
    Ok(())
}

impl Run<'_> {
    fn all(&mut self, generator: &mut Generator) -> Result<()> {
        self.write("DROP SCHEMA public CASCADE; CREATE SCHEMA public")?;
        for [ours, theirs] in generator.schema() {
            self.write_each(&ours, &theirs)?;
        }
        let (mut in_block, mut past) = (false, Vec::new());
        for _ in 0..STEPS {
            match generator.rng.random_range(0..40) {
                0..=2 if in_block => {
                    self.write(generator.pick(&["COMMIT", "COMMIT", "ROLLBACK"]))?;
                    in_block = false;
                }
                0..=3 if !in_block => in_block = self.write("BEGIN; SAVEPOINT s").map(|()| true)?,
                4 if in_block => self.write(generator.pick(&["SAVEPOINT s", "ROLLBACK TO s"]))?,
                4 => self.restart(),
                5..=8 => {
                    let [ours, theirs] = generator.definition();
                    self.write_each(&ours, &theirs)?;
                    // Another version of a table may have no history.
                    past.retain(|_| ours.contains("INDEX"));
                }
                _ => self.write(&generator.write())?,
            }
            for _ in 0..3 {
                let query = generator.query();
                let expected = self.compare(&query)?;
                if !in_block && generator.rng.random_bool(0.1) {
                    past.push((query, self.ours.row("SELECT mz_now()"), expected));
                }
            }
        }
        self.write("COMMIT")?;
        past.iter().try_for_each(|(query, time, rows)| {
            self.check(&format!("{query} AS OF timestamptz '{time}'"), rows)
        })
    }

    fn restart(&mut self) {
        self.script.push("-- kill and restart".to_owned());
        self.server.restart();
        self.ours = self.server.connect();
    }

    fn write(&mut self, sql: &str) -> Result<()> {
        self.write_each(sql, sql)
    }

    fn write_each(&mut self, ours: &str, theirs: &str) -> Result<()> {
        self.script.push(ours.to_owned());
        self.ours.run(WAYS[self.script.len() % WAYS.len()]);
        let (found, expected) = (answer(&mut self.ours, ours)?, answer(&mut self.theirs, theirs)?);
        ensure!(
            ours != theirs || found.count == expected.count,
            "{} rows, not {}",
            found.count,
            expected.count
        );
        Ok(())
    }

    fn compare(&mut self, query: &str) -> Result<Vec<String>> {
        let expected = self.theirs.try_rows(query).context(query.to_owned())?;
        self.ours.run(WAYS[0]);
        let plan = self.ours.try_rows(&format!("EXPLAIN {query}")).context(query.to_owned())?;
        self.counts.queries += 1;
        self.counts.with_rows += u64::from(!expected.is_empty());
        self.counts.by_index += u64::from(plan.iter().any(|line| line.contains(" using ")));
        self.check(query, &expected).map(|()| expected)
    }

    fn check(&mut self, query: &str, expected: &[String]) -> Result<()> {
        for way in WAYS {
            let found = self.ours.try_rows(&format!("{way}; {query}")).context(query.to_owned())?;
            ensure!(found == expected, "{way};\n{query};\nfound:  {found:?}\nwanted: {expected:?}");
        }
        Ok(())
    }
}
