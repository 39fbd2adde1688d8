//! What Freshet takes of the machine: memory, processor time at rest, time to restart, and cores.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::items::{Items, unrelated_views};
use super::report::{Figure, Outcome, Reach, grouped};
use super::{Bench, Session, check_rows, timed};
use crate::{Server, Worker};

const LINUX: &str = "this figure needs Linux's /proc";

const SUMMARY: &str = "
    CREATE MATERIALIZED VIEW summary AS
    SELECT o.region, count(*), sum(i.value), max(i.value)
    FROM items i JOIN owners o ON o.id = i.owner GROUP BY o.region";

const SUMMARY_ITEMS: usize = 2_000_000;

/// The time for `statement` and a read of the summary, which must be that of `items`.
fn time_summary(session: &mut Session, statement: &str, items: &Items) -> Result<Duration> {
    let (rows, time) = timed(|| {
        session.run(statement)?;
        session.rows("SELECT * FROM summary")
    })?;
    let mut regions = BTreeMap::new();
    for (id, &value) in (0..).zip(&items.values) {
        let (count, sum, max) = regions.entry(items.region(id)).or_insert((0, 0, value));
        (*count, *sum, *max) = (*count + 1, *sum + value, value.max(*max));
    }
    let line = |(region, (count, sum, max))| format!("{region}|{count}|{sum}|{max}");
    check_rows("the summary", &rows, &regions.into_iter().map(line).collect::<Vec<_>>())?;
    Ok(time)
}

pub fn memory(bench: &Bench) -> Result<()> {
    let mut server = bench.freshet();
    let count = bench.size(SUMMARY_ITEMS, 100);
    let items = Items::load(&mut bench.connect(server.endpoint())?, count)?;
    bench.settle(&server);
    // A new process has nothing left over from the load.
    server.terminate();
    server.restart();
    bench.settle(&server);
    let before = server.memory().context(LINUX)?;

    let session = &mut bench.connect(server.endpoint())?;
    time_summary(session, SUMMARY, &items)?;
    bench.settle(&server);
    std::thread::sleep(bench.seconds(3.0));
    let (steady, peak) = server.memory().zip(server.peak_memory()).context(LINUX)?;
    // The server measures a dataflow ten times a second, and a small one is built sooner.
    let deadline = Instant::now() + bench.time_limit();
    let (rows, bytes) = loop {
        match session.arranged()? {
            (0, _) => ensure!(Instant::now() < deadline, "the view has no arranged rows"),
            figures => break figures,
        }
        std::thread::sleep(Duration::from_millis(20));
    };

    let size = |bytes| Ok(Figure::Bytes(bytes));
    let label = format!("bytes per arranged row, of {}", grouped(rows as usize));
    bench.report.figure(&label, size(bytes / rows));
    bench
        .report
        .figure("resident growth per arranged row", size(steady.saturating_sub(before) / rows));
    let peers = [("steady state", Some(size(steady)), Some(Reach::Within(2.0)))];
    bench.report.compare("peak memory while building", size(peak), &peers);
    Ok(())
}

pub fn idle(bench: &Bench) -> Result<()> {
    let (server, count) = (bench.freshet(), bench.size(1000, 10));
    let session = &mut bench.connect(server.endpoint())?;
    unrelated_views(session, count)?;
    // Not `settle`, which waits for the very thing that is measured.
    std::thread::sleep(bench.seconds(2.0));
    let (used, time) = timed(|| {
        let before = server.cpu_time().context(LINUX)?;
        std::thread::sleep(bench.seconds(5.0));
        Ok(server.cpu_time().context(LINUX)? - before)
    })?;
    let share = Ok(Figure::Percent(100.0 * used.div_duration_f64(time)));
    let label = format!("use of one core, with {} views", grouped(count));
    bench.report.under(&label, share, Figure::Percent(2.0));
    bench.report.figure("resident memory", Ok(Figure::Bytes(server.memory().context(LINUX)?)));
    Ok(())
}

pub fn restart(bench: &Bench) -> Result<()> {
    let (mut server, count) = (bench.freshet(), bench.size(1_000_000, 100));
    let session = &mut bench.connect(server.endpoint())?;
    let items = Items::load(session, count)?;
    session.run(
        "CREATE TABLE factors (factor bigint PRIMARY KEY);
         INSERT INTO factors SELECT generate_series(1, 10);
         CREATE MATERIALIZED VIEW products AS
         SELECT id, factor, value * factor AS product FROM items, factors",
    )?;
    let first_read = "SELECT id, factor, product FROM products LIMIT 1";
    session.loading(|session| session.run(first_read))?;
    bench.settle(&server);

    for clean in [false, true] {
        match clean {
            true => ensure!(server.terminate().success(), "the server did not stop cleanly"),
            false => server.kill(),
        }
        let time = bench.attempt(|| {
            let (row, time) = timed(|| {
                server.restart();
                Ok(bench.connect(server.endpoint())?.client.query_one(first_read, &[])?)
            })?;
            let [id, factor, product] = [0, 1, 2].map(|column| row.get::<_, i64>(column));
            ensure!(product == items.values[id as usize] * factor, "item {id} has {product}");
            Ok(Figure::Time(time))
        })?;
        let signal = if clean { "SIGTERM" } else { "kill -9" };
        let label = format!("{signal} to first read, {} rows", grouped(count * 10));
        bench.report.under(&label, time, Figure::Time(Duration::from_secs(1)));
    }
    let expected = format!("{}|{}", count * 10, items.values.iter().sum::<i64>() * 55);
    bench
        .connect(server.endpoint())?
        .expect("SELECT count(*), sum(product) FROM products", &expected)
}

/// The times to build the summary, and to update a tenth of the items and read it.
fn build_and_update(bench: &Bench, server: &Server) -> Result<Outcome<[Figure; 2]>> {
    let session = &mut bench.connect(server.endpoint())?;
    let mut items = Items::load(session, bench.size(SUMMARY_ITEMS, 100))?;
    bench.settle(server);
    bench.attempt(|| {
        let build = time_summary(session, SUMMARY, &items)?;
        bench.settle(server);
        items.values.iter_mut().step_by(10).for_each(|value| *value += 1);
        let update = "UPDATE items SET value = value + 1 WHERE id % 10 = 0";
        Ok([build, time_summary(session, update, &items)?].map(Figure::Time))
    })
}

fn compare_steps(bench: &Bench, [one, two]: [(&str, Outcome<[Figure; 2]>); 2]) {
    for (step, label) in ["build", "UPDATE a tenth and read"].into_iter().enumerate() {
        let peers = [(one.0, Some(one.1.map(|times| times[step])), None)];
        bench.report.compare(
            &format!("{label}, {}", two.0),
            two.1.map(|times| times[step]),
            &peers,
        );
    }
}

pub fn workers(bench: &Bench) -> Result<()> {
    let measure = |workers| build_and_update(bench, &Server::for_long_run(workers));
    compare_steps(bench, [("1 worker", measure(1)?), ("2 workers", measure(2)?)]);
    Ok(())
}

/// Each process has one thread.
pub fn processes(bench: &Bench) -> Result<()> {
    let measure = |count| -> Result<_> {
        let server = Server::for_long_run(1).on_processes(count, "");
        let times = build_and_update(bench, &server)?;
        std::thread::sleep(bench.seconds(3.0));
        let largest = server.workers.iter().filter_map(Worker::memory).max().context(LINUX)?;
        Ok((times, Ok(Figure::Bytes(largest))))
    };
    let (one, two) = (measure(1)?, measure(2)?);
    compare_steps(bench, [("1 process", one.0), ("2 processes", two.0)]);
    bench.report.compare("memory of a process, of 2", two.1, &[("1 process", Some(one.1), None)]);
    Ok(())
}
