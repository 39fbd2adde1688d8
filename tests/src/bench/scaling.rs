//! The time for one change and a read of its result, at two sizes of the data.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use postgres::types::ToSql;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::items::{Items, unrelated_views};
use super::report::{Figure, Reach, grouped};
use super::{Bench, Session, percentile, timed};
use crate::Server;

/// The parameters of a write, that of the read after it, and the values that the read must return.
struct Change {
    write: Vec<i64>,
    read: i64,
    expected: Vec<i64>,
}

struct Case {
    name: &'static str,
    view: &'static str,
    write: &'static str,
    read: &'static str,
    /// Makes the nth change to the items.
    change: fn(&mut Items, usize, &mut StdRng) -> Change,
}

const UPDATE: &str = "UPDATE items SET value = $2 WHERE id = $1";
const DELETE: &str = "DELETE FROM items WHERE id = $1";
const READ_ITEM: &str = "SELECT result FROM v WHERE id = $1";
const READ_PART: &str = "SELECT result FROM v WHERE part = $1 ORDER BY result DESC";

const CASES: &[Case] = &[
    Case {
        name: "join",
        view: "SELECT i.id, o.region AS result FROM items i JOIN owners o ON o.id = i.owner",
        write: "INSERT INTO items VALUES ($1, 0, $2, 0)",
        read: READ_ITEM,
        change: |items, nth, random| {
            let id = (items.values.len() + nth) as i64;
            let like = random.random_range(0..id);
            Change {
                write: vec![id, items.owner(like)],
                read: id,
                expected: vec![items.region(like)],
            }
        },
    },
    Case {
        name: "max",
        view: "SELECT part, max(value) AS result FROM items GROUP BY part",
        write: DELETE,
        read: READ_PART,
        change: |items, nth, _| delete_greatest(items, nth, 1),
    },
    Case {
        name: "top",
        view: "SELECT part, id, value AS result FROM items ORDER BY value DESC LIMIT 10",
        write: DELETE,
        read: READ_PART,
        change: |items, nth, _| delete_greatest(items, nth, 10),
    },
    Case {
        name: "lag",
        view: "SELECT id, lag(value) OVER (PARTITION BY part ORDER BY id) AS result FROM items",
        write: UPDATE,
        read: READ_ITEM,
        change: |items, _, random| update_earlier(items, random, |rows| rows[FRAME - 1]),
    },
    Case {
        name: "frame",
        view:
            "SELECT id, (sum(value) OVER (PARTITION BY part ORDER BY id ROWS 10 PRECEDING))::bigint
               AS result FROM items",
        write: UPDATE,
        read: READ_ITEM,
        change: |items, _, random| update_earlier(items, random, |rows| rows.iter().sum()),
    },
];

/// The rows before the current one in the frame.
const FRAME: usize = 10;

const VIEWS: &str = "views";

/// The values are the numbers below their count, so the nth greatest is known.
fn delete_greatest(items: &Items, nth: usize, shown: usize) -> Change {
    let greatest = (items.values.len() - 1 - nth) as i64;
    let id = items.values.iter().position(|&value| value == greatest).expect("a value's item");
    Change { write: vec![id as i64], read: 0, expected: (0..greatest).rev().take(shown).collect() }
}

/// Reads a row after updating the one before it. `result` gets the values of its frame.
fn update_earlier(items: &mut Items, random: &mut StdRng, result: fn(&[i64]) -> i64) -> Change {
    let id = random.random_range(FRAME..items.values.len());
    items.values[id - 1] += 1;
    let expected = vec![result(&items.values[id - FRAME..=id])];
    Change { write: vec![id as i64 - 1, items.values[id - 1]], read: id as i64, expected }
}

pub fn parts() -> Vec<String> {
    CASES.iter().map(|case| case.name).chain([VIEWS]).map(str::to_owned).collect()
}

pub fn run(bench: &Bench) -> Result<()> {
    for case in CASES.iter().filter(|case| bench.wants(case.name)) {
        at_both_sizes(
            bench,
            case.name,
            "rows",
            bench.size(100_000, 100),
            |server, session, size| {
                let mut items = Items::load(session, size)?;
                session.run(&format!("CREATE MATERIALIZED VIEW v AS {}", case.view))?;
                if case.read == READ_ITEM {
                    session.run("CREATE INDEX ON v (id)")?;
                }
                session.run(&case.read.replace("$1", "0"))?;
                bench.settle(server);
                let random = &mut StdRng::seed_from_u64(12);
                let change = |nth| (case.change)(&mut items, nth, random);
                median_time(bench, session, case.write, case.read, change)
            },
        )?;
    }
    if bench.wants(VIEWS) {
        at_both_sizes(bench, "commit", "views", bench.size(100, 2), |server, session, size| {
            unrelated_views(session, size + 1)?;
            bench.settle(server);
            let write = "UPDATE t0 SET value = $1 WHERE id = 0";
            let change = |value| Change { write: vec![value], read: 0, expected: vec![value] };
            let read = "SELECT total FROM v0 WHERE part = $1";
            median_time(bench, session, write, read, |nth| change(nth as i64 + 1))
        })?;
    }
    Ok(())
}

fn at_both_sizes(
    bench: &Bench,
    name: &str,
    unit: &str,
    size: usize,
    measure: impl Fn(&Server, &mut Session, usize) -> Result<Duration>,
) -> Result<()> {
    let at = |size| {
        let server = bench.freshet();
        let session = &mut bench.connect(server.endpoint())?;
        bench.attempt(|| measure(&server, session, size).map(Figure::Time))
    };
    let (small, large) = (at(size)?, at(size * 10)?);
    bench.report.compare(
        &format!("{name}, at {} {unit}", grouped(size * 10)),
        large,
        &[(&format!("{} {unit}", grouped(size)), Some(small), Some(Reach::Within(1.5)))],
    );
    Ok(())
}

/// Makes up to 300 changes at scale 1, and fewer if they are slow.
fn median_time(
    bench: &Bench,
    session: &mut Session,
    write: &str,
    read: &str,
    mut change: impl FnMut(usize) -> Change,
) -> Result<Duration> {
    let client = &mut session.client;
    let (write, read) = (client.prepare(write)?, client.prepare(read)?);
    // Made beforehand, since a pause between changes would let the server's threads fall asleep.
    let changes: Vec<_> = (0..bench.size(300, 5).min(300)).map(&mut change).collect();
    let (started, mut times) = (Instant::now(), Vec::new());
    for Change { write: values, read: key, expected } in changes {
        if times.len() >= 3 && started.elapsed() > bench.seconds(3.0) {
            break;
        }
        let values: Vec<_> = values.iter().map(|value| value as &(dyn ToSql + Sync)).collect();
        let (rows, time) = timed(|| {
            client.execute(&write, &values)?;
            Ok(client.query(&read, &[&key])?)
        })?;
        let found = rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<i64>, _>>()?;
        ensure!(found == expected, "read {found:?} in place of {expected:?}");
        times.push(time);
    }
    Ok(percentile(&times, 50))
}
