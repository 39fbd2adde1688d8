//! The time for one change and a read of its result, at two sizes of the data.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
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
const APPEND: &str = "INSERT INTO items VALUES ($1, 0, 0, $1)";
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
    Case {
        name: "rank",
        view: "SELECT id, rank() OVER (PARTITION BY part ORDER BY value) AS result FROM items",
        write: APPEND,
        read: READ_ITEM,
        change: |items, _, _| append_greatest(items, |count| count),
    },
    Case {
        name: "running",
        view: "SELECT id, (sum(value) OVER (ORDER BY id))::bigint AS result FROM items",
        write: APPEND,
        read: READ_ITEM,
        change: |items, _, _| append_greatest(items, |count| count * (count - 1) / 2),
    },
    Case {
        name: "partition",
        view: "SELECT id, value - min(value) OVER (PARTITION BY part) AS result FROM items",
        write: APPEND,
        read: READ_ITEM,
        change: |items, _, _| append_greatest(items, |count| count - 1),
    },
    Case {
        name: "median",
        view: "SELECT part, percentile_disc(0.5) WITHIN GROUP (ORDER BY value) AS result FROM items GROUP BY part",
        write: APPEND,
        read: READ_PART,
        change: |items, _, _| Change { read: 0, ..append_greatest(items, |count| (count - 1) / 2) },
    },
    Case {
        name: "mode",
        view: "SELECT part, mode() WITHIN GROUP (ORDER BY value DESC) AS result FROM items GROUP BY part",
        write: APPEND,
        read: READ_PART,
        change: |items, _, _| Change { read: 0, ..append_greatest(items, |count| count - 1) },
    },
    Case {
        name: "distinct",
        view: "SELECT part, count(DISTINCT value) + cardinality(array_agg(DISTINCT value % 7)) AS result
               FROM items GROUP BY part",
        write: APPEND,
        read: READ_PART,
        change: |items, _, _| Change { read: 0, ..append_greatest(items, |count| count + 7) },
    },
    Case {
        name: "band",
        view: "SELECT a.id, b.value AS result FROM items a JOIN items b ON b.value > a.value - 2 AND b.value < a.value",
        write: APPEND,
        read: READ_ITEM,
        change: |items, _, _| append_greatest(items, |count| count - 2),
    },
    Case {
        name: "as-of",
        view: "SELECT a.id, b.value AS result FROM items a, LATERAL (
                   SELECT value FROM items WHERE part = a.part AND value < a.value ORDER BY value DESC LIMIT 1) b",
        write: APPEND,
        read: READ_ITEM,
        change: |items, _, _| append_greatest(items, |count| count - 2),
    },
    Case {
        name: "or",
        view: "SELECT a.id, b.value AS result FROM items a JOIN items b ON a.id = b.value OR a.value = b.id",
        write: APPEND,
        read: READ_ITEM,
        change: |items, _, _| append_greatest(items, |count| count - 1),
    },
    Case {
        name: "clock",
        view: "SELECT id, value AS result FROM items
               WHERE value % 10 = 0 OR now() - interval '1 month' < to_timestamp(4e9 + value)",
        write: APPEND,
        read: READ_ITEM,
        change: |items, _, _| append_greatest(items, |count| count - 1),
    },
    Case {
        name: UNCOMMITTED,
        view: "SELECT part, sum(value + region)::bigint - sum(region)::bigint AS result
               FROM items JOIN owners ON owners.id = owner GROUP BY part",
        write: APPEND,
        read: READ_PART,
        change: |items, _, _| Change { read: 0, ..append_greatest(items, |count| count * (count - 1) / 2) },
    },
];

/// The rows before the current one in the frame.
const FRAME: usize = 10;

const VIEWS: &str = "views";
const FILTERS: &str = "filters";
const BUILD: &str = "build";
/// Its read comes before the commit.
const UNCOMMITTED: &str = "uncommitted";

/// `result` gets the number of items with the new one. The values stay the numbers below that.
fn append_greatest(items: &mut Items, result: fn(i64) -> i64) -> Change {
    let id = items.values.len() as i64;
    items.values.push(id);
    Change { write: vec![id], read: id, expected: vec![result(id + 1)] }
}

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
    CASES.iter().map(|case| case.name).chain([VIEWS, FILTERS, BUILD]).map(str::to_owned).collect()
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
                let ((), build) = timed(|| {
                    session.run(&format!("CREATE MATERIALIZED VIEW v AS {}", case.view))?;
                    session.run("SELECT FROM v LIMIT 1")
                })?;
                bench.report.compare(
                    &format!("  building on {} rows", grouped(size)),
                    Ok(Figure::Time(build)),
                    &[],
                );
                if case.read == READ_ITEM {
                    session.run("CREATE INDEX ON v (id)")?;
                }
                session.run(&case.read.replace("$1", "0"))?;
                bench.settle(server);
                let random = &mut StdRng::seed_from_u64(12);
                let change = |nth| (case.change)(&mut items, nth, random);
                median_time(
                    bench,
                    session,
                    (case.write, case.read),
                    case.name == UNCOMMITTED,
                    change,
                )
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
            median_time(bench, session, (write, read), false, |nth| change(nth as i64 + 1))
        })?;
    }
    if bench.wants(FILTERS) {
        at_both_sizes(bench, FILTERS, "views", bench.size(1000, 2), |server, session, size| {
            session.run("CREATE TABLE t (id bigint PRIMARY KEY, part bigint, value bigint); INSERT INTO t VALUES (0, 0, 0)")?;
            for part in 0..size {
                session.run(&format!("CREATE MATERIALIZED VIEW v{part} AS SELECT part, value FROM t WHERE part = {part}"))?;
            }
            session.expect(&format!("SELECT count(*) FROM v{}", size - 1), "0")?;
            bench.settle(server);
            let statements =
                ("UPDATE t SET value = $1 WHERE id = 0", "SELECT value FROM v0 WHERE part = $1");
            let change = |value| Change { write: vec![value], read: 0, expected: vec![value] };
            median_time(bench, session, statements, false, |nth| change(nth as i64 + 1))
        })?;
    }
    if bench.wants(BUILD) {
        let server = bench.freshet();
        let slowest = bench.attempt(|| slowest_beside_builds(bench, &server).map(Figure::Time))?;
        let limit = Some(Ok(Figure::Time(Duration::from_millis(50))));
        bench.report.compare(
            "the slowest read beside builds",
            slowest,
            &[("the goal", limit, Some(Reach::Within(1.0)))],
        );
    }
    Ok(())
}

/// Of the reads of a small view after a write, while each of the other views is built in its cluster.
fn slowest_beside_builds(bench: &Bench, server: &Server) -> Result<Duration> {
    let (builder, session) =
        (&mut bench.connect(server.endpoint())?, &mut bench.connect(server.endpoint())?);
    Items::load(builder, bench.size(1_000_000, 100))?;
    unrelated_views(session, 1)?;
    bench.settle(server);
    let mut slowest = Duration::ZERO;
    for Case { name, view, .. } in CASES {
        let mut own = Duration::ZERO;
        std::thread::scope(|scope| {
            let build = scope.spawn(|| {
                builder.run(&format!("CREATE MATERIALIZED VIEW v AS {view}"))?;
                builder.run("SELECT FROM v LIMIT 1")
            });
            for value in (1..).take_while(|_| !build.is_finished()) {
                session.run(&format!("UPDATE t0 SET value = {value}"))?;
                own = own
                    .max(timed(|| session.expect("SELECT total FROM v0", &value.to_string()))?.1);
                std::thread::sleep(Duration::from_millis(2));
            }
            build.join().map_err(|_| anyhow!("the builder has panicked"))?
        })?;
        builder.run("DROP MATERIALIZED VIEW v")?;
        bench.settle(server);
        bench.report.compare(&format!("  a read beside {name}"), Ok(Figure::Time(own)), &[]);
        slowest = slowest.max(own);
    }
    Ok(slowest)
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
    (write, read): (&str, &str),
    is_uncommitted: bool,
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
        if is_uncommitted {
            client.batch_execute("BEGIN")?;
        }
        let (rows, time) = timed(|| {
            client.execute(&write, &values)?;
            Ok(client.query(&read, &[&key])?)
        })?;
        if is_uncommitted {
            client.batch_execute("COMMIT")?;
        }
        let found = rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<i64>, _>>()?;
        ensure!(found == expected, "read {found:?} in place of {expected:?}");
        times.push(time);
    }
    Ok(percentile(&times, 50))
}
