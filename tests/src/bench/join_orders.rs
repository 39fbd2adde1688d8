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

pub fn run(bench: &Bench) -> Result<()> {
    let (server, scale) = (bench.freshet(), bench.options.scale / 10.0);
    let (session, rng) = (&mut bench.connect(server.endpoint())?, &mut StdRng::seed_from_u64(12));
    Input::generate(scale)?.load(session)?;
    bench.settle(&server);
    for number in 1..=22 {
        let written = queries::text(number, scale);
        let mut texts =
            Vec::from_iter((1..ORDERS).map(|_| shuffled(&written, rng)).chain([written.clone()]));
        texts.sort_unstable();
        texts.dedup();
        if texts.len() == 1 {
            continue;
        }
        let (expected, mut times) = (session.rows(&written)?, Vec::new());
        for text in &texts {
            let ((rows, first), (_, second)) =
                (timed(|| session.rows(text))?, timed(|| session.rows(text))?);
            ensure!(rows == expected, "q{number} has other rows as {text}");
            times.push(first.min(second));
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
            text += &format!("{}\n", tables.join(", "));
        }
    }
    text
}
