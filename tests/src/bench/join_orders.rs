//! TPC-H's queries, one-shot, with their `FROM` lists as written and in random orders.

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::report::{Figure, Reach};
use super::tpch::Input;
use super::{Bench, timed};
use crate::tpch::queries;

const ORDERS: usize = 5;
/// Of each order. The quickest counts.
const RUNS: usize = 3;

pub fn run(bench: &Bench) -> Result<()> {
    let (server, scale) = (bench.freshet(), bench.options.scale / 10.0);
    let (session, rng) = (&mut bench.connect(server.endpoint())?, &mut StdRng::seed_from_u64(12));
    Input::generate(scale)?.load(session)?;
    bench.settle(&server);
    for number in 1..=22 {
        let written = queries::text(number, scale);
        let unshuffled =
            String::from_iter(written.lines().map(|line| format!("{}\n", line.trim())));
        let mut texts =
            Vec::from_iter((1..ORDERS).map(|_| shuffled(&written, rng)).chain([unshuffled]));
        texts.sort_unstable();
        texts.dedup();
        if texts.len() == 1 {
            continue;
        }
        let (expected, mut times) = (session.rows(&written)?, Vec::new());
        // That scan has asked for segments, which the first orders would do without.
        bench.settle(&server);
        for text in &texts {
            let runs =
                (0..RUNS).map(|_| timed(|| session.rows(text))).collect::<Result<Vec<_>>>()?;
            ensure!(
                runs.iter().all(|(rows, _)| *rows == expected),
                "q{number} has other rows as {text}"
            );
            times.extend(runs.iter().map(|(_, time)| *time).min());
        }
        times.sort_unstable();
        let peers =
            [("its best order", Some(Ok(Figure::Time(times[0]))), Some(Reach::Within(2.0)))];
        let label = format!("q{number}, the worst of {} orders", times.len());
        bench.report.compare(&label, Ok(Figure::Time(times[times.len() - 1])), &peers);
    }
    Ok(())
}

/// The templates have each table of a list on a line of its own, between `from` and `where`.
fn shuffled(query: &str, rng: &mut StdRng) -> String {
    let (mut lines, mut text) = (query.lines().map(str::trim).peekable(), String::new());
    while let Some(line) = lines.next() {
        text += &format!("{line}\n");
        if line == "from" && lines.peek().is_some_and(|first| first.ends_with(',')) {
            let tables = std::iter::from_fn(|| lines.next_if(|line| *line != "where"));
            let mut tables = Vec::from_iter(tables.map(|table| table.trim_end_matches(',')));
            tables.shuffle(rng);
            text += &format!("{}\n", tables.join(",\n"));
        }
    }
    text
}
