//! Figures, their ratios, and the lines that show them as soon as they are measured.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use crate::SqlError;

/// Why a step has no figure.
#[derive(Clone, Copy, Debug)]
pub enum Unfinished {
    Time,
    Memory,
}

pub type Outcome<T = Figure> = Result<T, Unfinished>;

impl Unfinished {
    pub fn behind(error: &anyhow::Error) -> Option<Self> {
        error.chain().find_map(|cause| {
            let state = match cause.downcast_ref::<postgres::Error>() {
                Some(error) => error.code().map(|state| state.code()),
                None => cause.downcast_ref::<SqlError>().map(|error| error.state.as_str()),
            };
            match state {
                Some("57014") => Some(Unfinished::Time),
                Some("53200") => Some(Unfinished::Memory),
                _ => cause.downcast_ref().copied(),
            }
        })
    }
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Unfinished::Time => "out of time",
            Unfinished::Memory => "out of memory",
        })
    }
}

impl std::error::Error for Unfinished {}

#[derive(Clone, Copy)]
pub enum Figure {
    Time(Duration),
    PerSecond(f64),
    Bytes(u64),
    Percent(f64),
}

impl Figure {
    pub fn rate(count: usize, time: Duration) -> Self {
        Figure::PerSecond(count as f64 / time.as_secs_f64())
    }

    /// Less is better.
    fn cost(self) -> f64 {
        match self {
            Figure::Time(time) => time.as_secs_f64(),
            Figure::PerSecond(rate) => rate.recip(),
            Figure::Bytes(bytes) => bytes as f64,
            Figure::Percent(percent) => percent,
        }
    }

    fn text(self) -> String {
        match self {
            Figure::Time(time) => format!("{time:.2?}"),
            Figure::PerSecond(rate) => format!("{}/s", grouped(rate.round() as usize)),
            Figure::Bytes(bytes @ ..1_000_000) => format!("{} B", grouped(bytes as usize)),
            Figure::Bytes(bytes) => format!("{} MB", grouped(bytes as usize / 1_000_000)),
            Figure::Percent(percent) => format!("{percent:.1}%"),
        }
    }
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: usize) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// The ratio that Freshet aims for.
#[derive(Clone, Copy)]
pub enum Reach {
    /// At least this many times better.
    Better(f64),
    /// At most this many times worse.
    Within(f64),
}

#[derive(Default)]
pub struct Report {
    met: Cell<usize>,
    short: Cell<usize>,
    unfinished: Cell<usize>,
}

impl Report {
    pub fn heading(&self, workload: &str) {
        println!();
        line([&workload.to_uppercase(), "Freshet", "against", "", "Freshet is", "reach"]);
    }

    pub fn left_out(&self, what: &str, reason: &str) {
        println!("left out: {what}, as {reason}");
    }

    pub fn figure(&self, label: &str, ours: Outcome) {
        line([label, &self.cell(ours), "", "", "", ""]);
    }

    pub fn under(&self, label: &str, ours: Outcome, bound: Figure) {
        let verdict = self.verdict(ours.is_ok_and(|ours| ours.cost() < bound.cost()));
        line([label, &self.cell(ours), "", "", "", &format!("under {}: {verdict}", bound.text())]);
    }

    /// A line for each peer that ran, or else Freshet's figure alone.
    pub fn compare(
        &self,
        label: &str,
        ours: Outcome,
        peers: &[(&str, Option<Outcome>, Option<Reach>)],
    ) {
        if peers.iter().all(|(_, theirs, _)| theirs.is_none()) {
            return self.figure(label, ours);
        }
        let mut start = [label.to_owned(), self.cell(ours)];
        for &(peer, theirs, reach) in peers {
            let Some(theirs) = theirs else { continue };
            let gain = ours.and_then(|ours| Ok(theirs?.cost() / ours.cost())).ok();
            let ratio = gain.map_or(String::new(), |gain| match gain >= 1.0 {
                true => format!("{gain:.2}x better"),
                false => format!("{:.2}x worse", gain.recip()),
            });
            let reach = reach.map_or(String::new(), |reach| {
                let (text, least) = match reach {
                    Reach::Better(times) => (format!("{times}x"), times),
                    Reach::Within(times) => (format!("within {times}x"), times.recip()),
                };
                match ours.is_ok() && theirs.is_err() {
                    true => format!("{text}: unknown"),
                    false => format!("{text}: {}", self.verdict(gain >= Some(least))),
                }
            });
            let [label, ours] = std::mem::take(&mut start);
            line([&label, &ours, peer, &self.cell(theirs), &ratio, &reach]);
        }
    }

    pub fn unfinished(&self) -> usize {
        self.unfinished.get()
    }

    pub fn close(&self) {
        let (met, short, unfinished) = (self.met.get(), self.short.get(), self.unfinished());
        println!("\nreaches met: {met}, short: {short}; out of time or memory: {unfinished}");
    }

    fn cell(&self, outcome: Outcome) -> String {
        self.unfinished.update(|count| count + usize::from(outcome.is_err()));
        outcome.map_or_else(|unfinished| unfinished.to_string(), Figure::text)
    }

    fn verdict(&self, met: bool) -> &'static str {
        let (tally, word) = if met { (&self.met, "met") } else { (&self.short, "SHORT") };
        tally.update(|count| count + 1);
        word
    }
}

fn line([label, ours, peer, theirs, ratio, reach]: [&str; 6]) {
    let text = format!("{label:<42}{ours:>14}  {peer:<21}{theirs:>14}{ratio:>17}  {reach}");
    println!("{}", text.trim_end());
}
