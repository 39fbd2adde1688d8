//! `differential-peer <dataflow> <workers>` keeps one result in memory, and is spoken to in lines.
//!
//! | Line | Meaning |
//! |---|---|
//! | `+fact`, `-fact` | Adds or removes a fact, whose values have `\|` between them |
//! | `commit` | Brings the result up to date, and answers `done` |
//! | `read <prefix>` | Answers with the rows that start so, and `done` |

mod closure;
mod nexmark;

use std::collections::BTreeMap;
use std::io::{BufRead, Write};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, bail};
use differential_dataflow::input::{Input, InputSession};
use differential_dataflow::{Data, VecCollection};
use timely::dataflow::ProbeHandle;
use timely::worker::Worker;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The reading worker does its share of the dataflow after this many lines.
const LINES_PER_STEP: usize = 4096;

type Collection<'scope, D> = VecCollection<'scope, u64, D>;
/// `None` for a fact that the dataflow has no use for.
type Parse<D> = fn(&str) -> Result<Option<D>>;
type Build<D> = for<'scope> fn(Collection<'scope, D>) -> Collection<'scope, String>;
type Output = Mutex<BTreeMap<String, isize>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let [_, name, workers] = &arguments[..] else {
        bail!("usage: differential-peer <dataflow> <workers>");
    };
    let workers = workers.parse().context("the number of workers")?;
    match &**name {
        "closure" => serve(workers, closure::parse, closure::counts),
        "q3" => serve(workers, nexmark::parse_for_q3, nexmark::q3),
        "q4" => serve(workers, nexmark::parse_for_q4, nexmark::q4),
        "q7" => serve(workers, nexmark::parse_for_q7, nexmark::q7),
        _ => bail!("there is no dataflow {name:?}"),
    }
}

fn serve<D: Data>(workers: usize, parse: Parse<D>, build: Build<D>) -> Result<()> {
    let output = Arc::new(Output::default());
    let work = move |worker: &mut Worker| {
        let (probe, sink) = (ProbeHandle::new(), Arc::clone(&output));
        let input = worker.dataflow(|scope| {
            let (input, facts) = scope.new_collection();
            let keep = move |(row, _, diff): &(String, u64, isize)| {
                *sink.lock().unwrap().entry(row.clone()).or_default() += diff;
            };
            build(facts).inspect(keep).probe_with(&probe);
            input
        });
        if worker.index() == 0 { obey(worker, input, parse, &probe, &output) } else { Ok(()) }
    };
    let guards = timely::execute(timely::Config::process(workers), work).map_err(|e| anyhow!(e))?;
    guards.join().into_iter().try_for_each(|outcome| outcome.map_err(|e| anyhow!(e))?)
}

fn obey<D: Data>(
    worker: &mut Worker,
    mut input: InputSession<u64, D, isize>,
    parse: Parse<D>,
    probe: &ProbeHandle<u64>,
    output: &Output,
) -> Result<()> {
    let mut answers = std::io::BufWriter::new(std::io::stdout().lock());
    for (number, line) in std::io::stdin().lock().lines().enumerate() {
        let line = line?;
        if let Some((sign @ ("+" | "-"), fact)) = line.split_at_checked(1) {
            let diff = if sign == "+" { 1 } else { -1 };
            parse(fact)?.into_iter().for_each(|fact| input.update(fact, diff));
            if number % LINES_PER_STEP == 0 {
                worker.step();
            }
            continue;
        } else if let Some(prefix) = line.strip_prefix("read ") {
            let output = output.lock().unwrap();
            let rows = output.range(prefix.to_owned()..);
            for (row, count) in rows.take_while(|(row, _)| row.starts_with(prefix)) {
                (0..*count).try_for_each(|_| writeln!(answers, "{row}"))?;
            }
        } else if line == "commit" {
            input.advance_to(input.time() + 1);
            input.flush();
            worker.step_or_park_while(None, || probe.less_than(input.time()));
        } else {
            bail!("cannot understand {line:?}");
        }
        writeln!(answers, "done")?;
        answers.flush()?;
    }
    Ok(())
}
