//! Concurrent transactions that append to lists and read them through tables and views, while others
//! replace those views, change indexes and move a bank's money, and the server is killed now and then.
//! A checker then judges the history.

mod check;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use postgres::Client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub use self::check::{Anomaly, Key, Level, Step, Transaction, check};
use crate::{Server, Sql, SqlError, bank};

/// How many lists are in use at a time, and for how many transactions each is.
const ACTIVE_KEYS: usize = 6;
const KEY_LIFE: usize = 60;
const DEADLOCK: &str = "40P01";

/// An even key's list is one row. An odd key's has a row for each item, so appends are phantoms,
/// which only `SERIALIZABLE` keeps in order.
const SCHEMA: &str = "
    CREATE TABLE arrays (k int PRIMARY KEY, items int[] NOT NULL);
    CREATE TABLE entries (k int, place bigint, item int);
    CREATE VIEW plain AS SELECT * FROM arrays
        UNION ALL SELECT k, array_agg(item ORDER BY place) FROM entries GROUP BY k;
    CREATE MATERIALIZED VIEW materialized AS SELECT * FROM plain;
    CREATE VIEW indexed AS SELECT * FROM plain;
    CREATE INDEX ON indexed (k)";

const CHAIN: &str = "
    CREATE MATERIALIZED VIEW link AS SELECT * FROM materialized;
    CREATE VIEW middle AS SELECT * FROM link;
    CREATE MATERIALIZED VIEW replaced AS SELECT * FROM middle;
    CREATE INDEXES INDEX ON middle (k), INDEX ON replaced (k)";

/// None of these gives any transaction a conflict.
const UNRELATED_DDL: &[&str] = &[
    "CREATE INDEX IF NOT EXISTS by_key ON entries (k)",
    "DROP INDEX IF EXISTS by_key",
    "CREATE MATERIALIZED VIEW IF NOT EXISTS size AS SELECT count(*) FROM entries, total",
    "DROP MATERIALIZED VIEW IF EXISTS size",
    "CREATE TABLE other (k serial PRIMARY KEY); INSERT INTO other DEFAULT VALUES; DROP TABLE other",
    "CREATE TEMP TABLE entries (k int) ON COMMIT DROP",
];

#[derive(clap::Args)]
pub struct Options {
    /// Each on a new server, and at the next isolation level.
    #[arg(long, default_value_t = 21)]
    pub histories: u64,
    /// In each history.
    #[arg(long, default_value_t = 3000)]
    pub transactions: usize,
    #[arg(long, default_value_t = 6)]
    pub clients: usize,
    /// In each history.
    #[arg(long, default_value_t = 3)]
    pub kills: usize,
    /// That of the first history. It fixes what each client does, but not how they interleave.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

pub fn run(options: &Options) -> Result<()> {
    for seed in options.seed..options.seed + options.histories {
        let level = Level::ALL[seed as usize % 3];
        let server = &mut Server::with_workers(1 + (seed + seed / 3) as usize % 3);
        let (history, replacements) = record(server, options, level, seed)?;
        check(&history, level).map_err(|anomaly| anyhow!("seed {seed}: {anomaly:#?}"))?;
        let lost: Vec<_> = history.iter().filter(|it| it.has_lost).collect();
        for loser in &lost {
            let is_outdated = loser.read_replaced_view
                && replacements.iter().any(|(start, end)| *start < loser.end && loser.start < *end);
            ensure!(
                level != Level::ReadCommitted
                    && loser.has_writes()
                    && (is_outdated || history.iter().any(|it| it.overlaps(loser))),
                "seed {seed}: 40001 without an overlap: {loser:#?}"
            );
        }
        println!(
            "seed {seed}: {} commits are {}, beside {} conflicts and {} replacements of views",
            history.iter().filter(|it| it.is_committed).count(),
            level.sql(),
            lost.len(),
            replacements.len()
        );
    }
    Ok(())
}

type Interval = (Instant, Instant);

/// The transactions, the last of which reads every list, and when the chain of views was replaced.
fn record(
    server: &mut Server,
    options: &Options,
    level: Level,
    seed: u64,
) -> Result<(Vec<Transaction>, Vec<Interval>)> {
    server.connect().run(&format!("{SCHEMA}; {CHAIN}"));
    bank::open(&mut server.connect());
    let (mut history, mut replacements, items) = (Vec::new(), Vec::new(), AtomicUsize::new(0));
    for life in 0..=options.kills {
        let count = options.transactions / (options.kills + 1);
        let life = Life {
            server,
            level,
            seed: seed << 16 | (life as u64) << 8,
            items: &items,
            begun: AtomicUsize::new(life * count),
            end: (life + 1) * count,
            is_over: AtomicBool::new(false),
        };
        let (mut transactions, replaced) = life.run(options.clients)?;
        server.restart();
        transactions.iter_mut().filter(|it| it.is_in_doubt).for_each(|it| it.end = Instant::now());
        history.extend(transactions);
        replacements.extend(replaced);
    }
    let (client, mut last) = (&mut server.connect(), Transaction::new(Instant::now()));
    let mut kept = HashSet::new();
    let lists = client.rows("SELECT k, array_to_string(items, ' ') FROM plain");
    for (key, items) in lists.iter().filter_map(|row| row.split_once('|')) {
        kept.extend(parse_items(items));
        last.steps.push(Step::Read(key.parse()?, parse_items(items)));
    }
    for transaction in history.iter_mut().filter(|it| it.is_in_doubt) {
        let is_kept = transaction.appends().any(|(_, item)| kept.contains(&item));
        transaction.is_committed = is_kept;
    }
    history.push(Transaction { end: Instant::now(), is_committed: true, ..last });
    bank::audit(client);
    Ok((history, replacements))
}

/// The work on one process of the server, which is killed in the middle of it.
struct Life<'a> {
    server: &'a Server,
    level: Level,
    seed: u64,
    items: &'a AtomicUsize,
    /// The transactions of the whole history so far.
    begun: AtomicUsize,
    end: usize,
    is_over: AtomicBool,
}

impl Life<'_> {
    fn run(&self, clients: usize) -> Result<(Vec<Transaction>, Vec<Interval>)> {
        let serials = bank::audit(&mut self.server.connect());
        let user =
            |role: usize| (self.server.connect(), StdRng::seed_from_u64(self.seed | role as u64));
        let (tellers, definer) = ([user(0), user(1)], user(2));
        let actors = Vec::from_iter((3..3 + clients).map(user));
        thread::scope(|scope| {
            for (teller, (mut client, random)) in tellers.into_iter().enumerate() {
                let serial = serials.get(&teller).copied().unwrap_or(0);
                scope.spawn(move || {
                    self.expect_kill(work_at_bank(&mut client, (teller, serial), random))
                });
            }
            let definer = scope.spawn(|| self.define(definer));
            let actors = actors.into_iter().map(|actor| scope.spawn(|| self.act(actor)));
            let actors =
                Vec::from_iter(actors).into_iter().map(|it| it.join().expect("a client ends"));
            let histories: Result<Vec<_>> = actors.collect();
            Ok((histories?.concat(), definer.join().expect("DDL succeeds")))
        })
    }

    fn expect_kill(&self, error: SqlError) {
        assert!(error.state.is_empty() && self.is_over.load(Ordering::SeqCst), "{error}");
    }

    fn act(&self, (mut client, random): (Client, StdRng)) -> Result<Vec<Transaction>> {
        let _ =
            client.try_rows(&format!("SET default_transaction_isolation = '{}'", self.level.sql()));
        let mut actor = Actor { client, random, level: self.level, items: self.items };
        let mut history = Vec::new();
        let outcome = loop {
            let number = self.begun.fetch_add(1, Ordering::Relaxed);
            if number >= self.end {
                break Ok(history);
            }
            match actor.transact(number * ACTIVE_KEYS / KEY_LIFE, &self.is_over) {
                Ok(transaction) => history.push(transaction),
                Err(error) => break Err(error),
            }
        };
        if !self.is_over.swap(true, Ordering::SeqCst) {
            self.server.kill();
        }
        outcome
    }

    fn define(&self, (mut client, mut random): (Client, StdRng)) -> Vec<Interval> {
        let mut replacements = Vec::new();
        loop {
            let (start, replaces) = (Instant::now(), random.random_ratio(1, 6));
            let definition = match replaces {
                true => &format!("DROP MATERIALIZED VIEW link CASCADE; {CHAIN}"),
                false => *UNRELATED_DDL.choose(&mut random).expect("there is DDL"),
            };
            let outcome = ["BEGIN", definition, "COMMIT"]
                .iter()
                .try_for_each(|it| client.try_rows(it).map(drop));
            replacements.extend(replaces.then(|| (start, Instant::now())));
            let outcome = match outcome {
                Err(error) if error.state == DEADLOCK => client.try_rows("ROLLBACK"),
                // The new views must come up before they are replaced again.
                outcome => outcome.and_then(|()| client.try_rows("SELECT count(*) FROM replaced")),
            };
            if let Err(error) = outcome {
                self.expect_kill(error);
                return replacements;
            }
        }
    }
}

/// Goes on until the first error.
fn work_at_bank(
    client: &mut Client,
    (teller, mut serial): (usize, usize),
    mut random: StdRng,
) -> SqlError {
    loop {
        let transferred = bank::transfer(client, teller, serial, &mut random);
        match transferred.and_then(|()| client.try_rows("SELECT * FROM total, indexed_total")) {
            Ok(totals) => assert_eq!(totals, [format!("{0}|{0}", bank::TOTAL)]),
            Err(error) => return error,
        }
        serial += 1;
    }
}

fn parse_items(text: &str) -> Vec<usize> {
    text.split_whitespace().map(|item| item.parse().expect("an item")).collect()
}

struct Actor<'a> {
    client: Client,
    random: StdRng,
    level: Level,
    /// Gives each append an item of its own.
    items: &'a AtomicUsize,
}

impl Actor<'_> {
    fn transact(&mut self, first_key: Key, is_killed: &AtomicBool) -> Result<Transaction> {
        let mut transaction = Transaction::new(Instant::now());
        let is_block = self.random.random_ratio(3, 4);
        let outcome = match is_block {
            true => self.block(first_key, &mut transaction),
            false => self.step(first_key, false, &mut transaction).map(|()| true),
        };
        match outcome {
            Ok(is_committed) => transaction.is_committed = is_committed,
            Err(error) if error.state == DEADLOCK || (error.state == "40001" && is_block) => {
                transaction.has_lost = error.state != DEADLOCK;
                // If the server has gone, the next transaction finds out.
                let _ = self.client.try_rows("ROLLBACK");
            }
            Err(error) if error.state.is_empty() && is_killed.load(Ordering::SeqCst) => {
                transaction.is_in_doubt = true;
            }
            Err(error) => return Err(anyhow!("{error} in {transaction:#?}")),
        }
        Ok(Transaction { end: Instant::now(), ..transaction })
    }

    fn block(&mut self, first_key: Key, transaction: &mut Transaction) -> Result<bool, SqlError> {
        self.client.try_rows("BEGIN")?;
        for _ in 0..self.random.random_range(1..5) {
            if self.random.random_ratio(1, 12) {
                let (key, item) = self.new_item(first_key);
                let append = append_statement(key, item);
                transaction.steps.push(Step::Undone(key));
                self.client.try_rows(&format!("SAVEPOINT s; {append}; ROLLBACK TO s"))?;
            }
            self.step(first_key, true, transaction)?;
        }
        let commits = self.random.random_ratio(15, 16);
        self.client.try_rows(if commits { "COMMIT" } else { "ROLLBACK" }).map(|_| commits)
    }

    fn new_item(&mut self, first_key: Key) -> (Key, usize) {
        let key = first_key + self.random.random_range(0..ACTIVE_KEYS);
        let key = if self.level == Level::Serializable { key } else { key / 2 * 2 };
        (key, self.items.fetch_add(1, Ordering::Relaxed))
    }

    fn step(
        &mut self,
        first_key: Key,
        in_block: bool,
        transaction: &mut Transaction,
    ) -> Result<(), SqlError> {
        let (key, item) = self.new_item(first_key);
        let statement = match self.random.random_range(0..4) {
            0 | 1 => return self.read(key, transaction).map(drop),
            // The client computes the new list, so only isolation keeps an update from being lost.
            2 if in_block && self.level != Level::ReadCommitted => {
                let old = self.read(key, transaction)?;
                match key % 2 {
                    0 => format!(
                        "INSERT INTO arrays VALUES ({key}, ARRAY{:?})
                         ON CONFLICT (k) DO UPDATE SET items = excluded.items",
                        [old, vec![item]].concat()
                    ),
                    _ => format!("INSERT INTO entries VALUES ({key}, {}, {item})", old.len()),
                }
            }
            _ => append_statement(key, item),
        };
        transaction.steps.push(Step::Append(key, item));
        self.client.try_rows(&statement).map(drop)
    }

    fn read(&mut self, key: Key, transaction: &mut Transaction) -> Result<Vec<usize>, SqlError> {
        let views = ["plain", "materialized", "indexed", "middle", "replaced"];
        let view = *views.choose(&mut self.random).expect("there are views");
        transaction.read_replaced_view |= matches!(view, "middle" | "replaced");
        let query = format!("SELECT array_to_string(items, ' ') FROM {view} WHERE k = {key}");
        let items = parse_items(&self.client.try_rows(&query)?.join(" "));
        transaction.steps.push(Step::Read(key, items.clone()));
        Ok(items)
    }
}

fn append_statement(key: Key, item: usize) -> String {
    match key % 2 {
        0 => format!(
            "INSERT INTO arrays VALUES ({key}, ARRAY[{item}])
             ON CONFLICT (k) DO UPDATE SET items = arrays.items || excluded.items"
        ),
        _ => format!(
            "INSERT INTO entries SELECT {key}, count(*), {item} FROM entries WHERE k = {key}"
        ),
    }
}
