//! Concurrent transactions that append to lists and read them through tables and views, while others
//! replace those views, change indexes and move a bank's money. A checker then judges the history.

mod check;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use postgres::Client;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub use self::check::{Anomaly, Key, Step, Transaction, check};
use crate::{Server, Sql, SqlError, bank};

/// How many lists are in use at a time, and for how many transactions each is.
const ACTIVE_KEYS: usize = 6;
const KEY_LIFE: usize = 60;

/// An even key's list is one row. An odd key's has a row for each item, so appends are phantoms.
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

/// None of these gives any transaction a reason to fail.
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
    /// Each on a new server.
    #[arg(long, default_value_t = 20)]
    pub histories: u64,
    /// In each history.
    #[arg(long, default_value_t = 3000)]
    pub transactions: usize,
    #[arg(long, default_value_t = 6)]
    pub clients: usize,
    /// That of the first history. It fixes what each client does, but not how they interleave.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

pub fn run(options: &Options) -> Result<()> {
    for seed in options.seed..options.seed + options.histories {
        let server = Server::with_workers(1 + seed as usize % 3);
        let (history, replacements) = record(&server, options, seed)?;
        check(&history).map_err(|anomaly| anyhow!("seed {seed}: {anomaly:#?}"))?;
        let lost: Vec<_> = history.iter().filter(|it| it.has_lost).collect();
        for loser in &lost {
            let is_outdated = loser.read_replaced_view
                && replacements.iter().any(|(start, end)| *start < loser.end && loser.start < *end);
            ensure!(
                loser.has_writes() && (is_outdated || history.iter().any(|it| it.overlaps(loser))),
                "seed {seed}: 40001 without an overlap: {loser:#?}"
            );
        }
        println!(
            "seed {seed}: {} commits are strictly serializable, beside {} conflicts and {} \
             replacements of views",
            history.iter().filter(|it| it.is_committed).count(),
            lost.len(),
            replacements.len()
        );
    }
    Ok(())
}

type Interval = (Instant, Instant);

/// The transactions, the last of which reads every list, and when the chain of views was replaced.
fn record(
    server: &Server,
    options: &Options,
    seed: u64,
) -> Result<(Vec<Transaction>, Vec<Interval>)> {
    let client = &mut server.connect();
    client.run(&format!("{SCHEMA}; {CHAIN}"));
    bank::open(client);
    let random = |role: usize| StdRng::seed_from_u64(seed << 16 | role as u64);
    let (items, is_done) = (&AtomicUsize::new(0), &AtomicBool::new(false));
    let each = options.transactions / options.clients;
    let (histories, replacements) = thread::scope(|scope| {
        for teller in 0..2 {
            scope.spawn(move || {
                work_at_bank(&mut server.connect(), teller, random(teller), is_done)
            });
        }
        let definer = scope.spawn(|| define(&mut server.connect(), random(2), is_done));
        let start = |number| {
            scope.spawn(move || {
                let mut actor =
                    Actor { client: server.connect(), random: random(3 + number), items };
                let first_key = |done| done * options.clients * ACTIVE_KEYS / KEY_LIFE;
                (0..each).map(|done| actor.transact(first_key(done))).collect()
            })
        };
        let actors: Vec<_> = (0..options.clients).map(start).collect();
        let histories: Vec<_> = actors.into_iter().map(|actor| actor.join()).collect();
        is_done.store(true, Ordering::Relaxed);
        (histories, definer.join().expect("DDL succeeds"))
    });
    let mut history = Vec::new();
    for transactions in histories {
        let transactions: Result<Vec<_>> = transactions.expect("a client ends");
        history.extend(transactions?);
    }
    let mut last = Transaction::new(Instant::now());
    let lists = client.rows("SELECT k, array_to_string(items, ' ') FROM plain");
    for (key, items) in lists.iter().filter_map(|row| row.split_once('|')) {
        last.steps.push(Step::Read(key.parse()?, parse_items(items)));
    }
    history.push(Transaction { end: Instant::now(), is_committed: true, ..last });
    bank::audit(client);
    Ok((history, replacements))
}

fn work_at_bank(client: &mut Client, teller: usize, mut random: StdRng, is_done: &AtomicBool) {
    for serial in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
        bank::transfer(client, teller, serial, &mut random).expect("a transfer commits");
        let total = client.row("SELECT * FROM total, indexed_total");
        assert_eq!(total, format!("{0}|{0}", bank::TOTAL));
        if serial % 20 == 0 {
            bank::audit(client);
        }
    }
}

fn define(client: &mut Client, mut random: StdRng, is_done: &AtomicBool) -> Vec<Interval> {
    let mut replacements = Vec::new();
    while !is_done.load(Ordering::Relaxed) {
        let (start, replaces) = (Instant::now(), random.random_ratio(1, 6));
        client.run("BEGIN");
        match replaces {
            true => client.run(&format!("DROP MATERIALIZED VIEW link CASCADE; {CHAIN}")),
            false => client.run(UNRELATED_DDL.choose(&mut random).expect("there is DDL")),
        }
        client.run("COMMIT");
        replacements.extend(replaces.then(|| (start, Instant::now())));
        // The new views must come up before they are replaced again.
        client.run("SELECT count(*) FROM replaced");
    }
    replacements
}

fn parse_items(text: &str) -> Vec<usize> {
    text.split_whitespace().map(|item| item.parse().expect("an item")).collect()
}

struct Actor<'a> {
    client: Client,
    random: StdRng,
    /// Gives each append an item of its own.
    items: &'a AtomicUsize,
}

impl Actor<'_> {
    fn transact(&mut self, first_key: Key) -> Result<Transaction> {
        let mut transaction = Transaction::new(Instant::now());
        let is_block = self.random.random_ratio(3, 4);
        let outcome = match is_block {
            true => self.block(first_key, &mut transaction),
            false => self.step(first_key, false, &mut transaction).map(|()| true),
        };
        match outcome {
            Ok(is_committed) => transaction.is_committed = is_committed,
            Err(error) if error.state == "40001" && is_block => {
                transaction.has_lost = true;
                self.client.run("ROLLBACK");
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
                self.client.try_rows(&format!("SAVEPOINT s; {append}; ROLLBACK TO s"))?;
                transaction.steps.push(Step::Undone(key));
            }
            self.step(first_key, true, transaction)?;
        }
        let commits = self.random.random_ratio(15, 16);
        self.client.try_rows(if commits { "COMMIT" } else { "ROLLBACK" }).map(|_| commits)
    }

    fn new_item(&mut self, first_key: Key) -> (Key, usize) {
        let key = first_key + self.random.random_range(0..ACTIVE_KEYS);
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
            2 if in_block => {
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
