//! A peer keeps one result in memory, and is spoken to in lines.
//!
//! | Line | Meaning |
//! |---|---|
//! | `+fact`, `-fact` | Adds or removes a fact, whose values have `\|` between them |
//! | `commit` | Brings the result up to date, and answers `done` |
//! | `read <prefix>` | Answers with the rows that start so, and `done` |

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};

/// `None` for a fact that the dataflow has no use for.
pub type Parse<D> = fn(&str) -> Result<Option<D>>;
pub type Output = Mutex<BTreeMap<String, isize>>;

pub enum Request<D> {
    Update(D, isize),
    Commit,
}

/// The dataflow's name and the number of workers.
pub fn arguments() -> Result<(String, usize)> {
    let [_, name, workers, ..] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("give a dataflow's name and a number of workers");
    };
    Ok((name.clone(), workers.parse().context("the number of workers")?))
}

pub fn obey<D>(
    parse: Parse<D>,
    output: &Output,
    mut engine: impl FnMut(Request<D>) -> Result<()>,
) -> Result<()> {
    let mut answers = std::io::BufWriter::new(std::io::stdout().lock());
    for line in std::io::stdin().lock().lines() {
        let line = line?;
        if let Some((sign @ ("+" | "-"), fact)) = line.split_at_checked(1) {
            let diff = if sign == "+" { 1 } else { -1 };
            parse(fact)?.into_iter().try_for_each(|fact| engine(Request::Update(fact, diff)))?;
            continue;
        } else if let Some(prefix) = line.strip_prefix("read ") {
            let output = output.lock().unwrap();
            let rows = output.range(prefix.to_owned()..);
            for (row, count) in rows.take_while(|(row, _)| row.starts_with(prefix)) {
                (0..*count).try_for_each(|_| writeln!(answers, "{row}"))?;
            }
        } else if line == "commit" {
            engine(Request::Commit)?;
        } else {
            bail!("cannot understand {line:?}");
        }
        writeln!(answers, "done")?;
        answers.flush()?;
    }
    Ok(())
}
