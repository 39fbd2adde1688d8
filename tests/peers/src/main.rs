//! `differential-peer <dataflow> <workers>`

mod closure;
mod events;
mod lines;
mod nexmark;

use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use differential_dataflow::input::Input;
use differential_dataflow::{Data, VecCollection};
use timely::dataflow::ProbeHandle;
use timely::worker::Worker;

use crate::lines::{Output, Parse, Request};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The reading worker does its share of the dataflow after this many updates.
const UPDATES_PER_STEP: usize = 4096;

type Collection<'scope, D> = VecCollection<'scope, u64, D>;
type Build<D> = for<'scope> fn(Collection<'scope, D>) -> Collection<'scope, String>;

fn main() -> Result<()> {
    let (name, workers) = lines::arguments()?;
    match &*name {
        "closure" => serve(workers, closure::parse, closure::counts),
        "q3" => serve(workers, events::parse_for_q3, nexmark::q3),
        "q4" => serve(workers, events::parse_for_q4, nexmark::q4),
        "q7" => serve(workers, events::parse_for_q7, nexmark::q7),
        _ => bail!("there is no dataflow {name:?}"),
    }
}

fn serve<D: Data>(workers: usize, parse: Parse<D>, build: Build<D>) -> Result<()> {
    let output = Arc::new(Output::default());
    let work = move |worker: &mut Worker| {
        let (probe, sink) = (ProbeHandle::new(), Arc::clone(&output));
        let mut input = worker.dataflow(|scope| {
            let (input, facts) = scope.new_collection();
            let keep = move |(row, _, diff): &(String, u64, isize)| {
                *sink.lock().unwrap().entry(row.clone()).or_default() += diff;
            };
            build(facts).inspect(keep).probe_with(&probe);
            input
        });
        if worker.index() != 0 {
            return Ok(());
        }
        let mut updates = 0;
        lines::obey(parse, &output, |request| {
            match request {
                Request::Update(fact, diff) => {
                    input.update(fact, diff);
                    updates += 1;
                    if updates % UPDATES_PER_STEP == 0 {
                        worker.step();
                    }
                }
                Request::Commit => {
                    input.advance_to(input.time() + 1);
                    input.flush();
                    worker.step_or_park_while(None, || probe.less_than(input.time()));
                }
            }
            Ok(())
        })
    };
    let guards = timely::execute(timely::Config::process(workers), work).map_err(|e| anyhow!(e))?;
    guards.join().into_iter().try_for_each(|outcome| outcome.map_err(|e| anyhow!(e))?)
}
