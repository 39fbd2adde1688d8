//! Stops the server again and again under concurrent writes and DDL, and audits what is left.

use std::sync::mpsc;
use std::thread;

use postgres::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{Server, Sql, SqlError, bank};

/// The writers before this one transfer money. This one replaces a table and its view.
const REPLACER: usize = 3;
/// This writer's commits are too large for the server to keep in memory.
const REWRITER: usize = 4;
const WRITERS: usize = 5;

const WIDE_ROWS: usize = 200;
const WIDE_BYTES: usize = 50_000;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Stop {
    Kill,
    Terminate,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, default_value_t = 200)]
    pub rounds: usize,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    #[arg(long, value_enum, default_value = "kill")]
    pub stop: Stop,
}

pub fn run(server: &mut Server, options: &Options) {
    let random = &mut StdRng::seed_from_u64(options.seed);
    let mut client = server.connect();
    bank::open(&mut client);
    client.run(&create_generation(0));
    create_wide(&mut client);
    let first_plans = plans(&mut client);

    let mut committed = [0; WRITERS];
    for round in 0..options.rounds {
        let acknowledged = write_until_stopped(server, committed, options.stop, random);
        server.restart_with_workers(random.random_range(1..=3));
        if random.random_ratio(1, 4) {
            // Once more, while the views are being rebuilt.
            server.restart();
        }

        let client = &mut server.connect();
        let transfers = bank::audit(client);
        committed = std::array::from_fn(|teller| transfers.get(&teller).copied().unwrap_or(0));
        committed[REPLACER] = generation(client);
        committed[REWRITER] = rewrites(client);
        for (found, acknowledged) in committed.into_iter().zip(acknowledged) {
            // A commit that was under way may have landed without its acknowledgement.
            let possible = acknowledged..=acknowledged + 1;
            assert!(possible.contains(&found), "round {round}: {found} of {acknowledged} commits");
        }
        assert_eq!(plans(client), first_plans, "round {round}");
    }
    println!("{} stops lost none of {} commits", options.rounds, committed.iter().sum::<usize>());
}

/// Returns how many commits each writer has had acknowledged, counting on from `committed`.
fn write_until_stopped(
    server: &Server,
    committed: [usize; WRITERS],
    stop: Stop,
    random: &mut StdRng,
) -> [usize; WRITERS] {
    let (progress, commits) = mpsc::channel();
    thread::scope(|scope| {
        let writers: [_; WRITERS] = std::array::from_fn(|writer| {
            let (mut client, mut random) = (server.connect(), StdRng::from_rng(random));
            let progress = progress.clone();
            scope.spawn(move || {
                let mut count = committed[writer];
                loop {
                    let outcome = match writer {
                        REPLACER => replace_generation(&mut client, count),
                        REWRITER => client.try_rows("UPDATE wide SET n = n + 1").map(drop),
                        teller => bank::transfer(&mut client, teller, count, &mut random),
                    };
                    let failed = outcome.is_err();
                    progress.send(outcome).expect("the receiver outlives the writers");
                    if failed {
                        return count;
                    }
                    count += 1;
                }
            })
        });
        drop(progress);
        let early_failure = commits.iter().take(random.random_range(5..60)).find_map(Result::err);
        match stop {
            Stop::Kill => server.kill(),
            Stop::Terminate => assert!(server.terminate().success(), "{}", server.log()),
        }
        assert_eq!(early_failure, None, "a writer failed while the server ran");
        writers.map(|writer| writer.join().expect("a writer ends"))
    })
}

fn create_generation(n: usize) -> String {
    format!(
        "CREATE TABLE generation_{n} (n int);
         INSERT INTO generation_{n} VALUES ({n}), ({n});
         CREATE MATERIALIZED VIEW generation AS SELECT n, count(*) FROM generation_{n} GROUP BY n"
    )
}

fn replace_generation(client: &mut Client, old: usize) -> Result<(), SqlError> {
    let create = create_generation(old + 1);
    client.try_rows(&format!("BEGIN; DROP TABLE generation_{old} CASCADE; {create}; COMMIT"))?;
    Ok(())
}

/// The number of the one generation that exists, whole.
fn generation(client: &mut Client) -> usize {
    let table =
        client.row("SELECT name FROM freshet_catalog.objects WHERE name LIKE 'generation_%'");
    let number = table.trim_start_matches("generation_");
    assert_eq!(client.rows("SELECT * FROM generation"), [format!("{number}|2")]);
    number.parse().expect("a generation's number")
}

fn create_wide(client: &mut Client) {
    client.run(&format!(
        "CREATE TABLE wide (id int PRIMARY KEY, n int, filler text);
         INSERT INTO wide SELECT id, 0, repeat('x', {WIDE_BYTES})
         FROM generate_series(1, {WIDE_ROWS}) id;
         CREATE MATERIALIZED VIEW wide_copy AS SELECT * FROM wide;
         CREATE MATERIALIZED VIEW wide_ids AS SELECT id, n FROM wide_copy"
    ));
}

/// How often every wide row has been rewritten.
fn rewrites(client: &mut Client) -> usize {
    let n = client.row("SELECT DISTINCT n FROM wide");
    for relation in ["wide", "wide_copy", "wide_ids"] {
        let summary = format!("SELECT n, count(*), count(DISTINCT id) FROM {relation} GROUP BY n");
        assert_eq!(client.rows(&summary), [format!("{n}|{WIDE_ROWS}|{WIDE_ROWS}")], "{relation}");
    }
    n.parse().expect("a count")
}

fn plans(client: &mut Client) -> Vec<Vec<String>> {
    bank::VIEWS.map(|(name, _)| client.rows(&format!("EXPLAIN MATERIALIZED VIEW {name}"))).into()
}
