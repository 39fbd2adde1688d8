//! The program of `tests/peers`: a dataflow written by hand on differential, with no durability.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bench;
use super::program::Program;
use crate::{process, settings};

pub struct Differential {
    program: Program,
    time_limit: Duration,
}

impl Differential {
    pub fn start(bench: &Bench, dataflow: &str) -> Result<Option<Self>> {
        if bench.options.alone {
            return Ok(None);
        }
        let mut command = Command::new(settings::sibling_binary("differential-peer"));
        let program = Program::start(command.args([dataflow, &bench.options.workers.to_string()]))?;
        Ok(Some(Differential { program, time_limit: bench.time_limit() }))
    }

    /// Each line starts with `+` or `-`.
    pub fn send(&mut self, facts: &str) -> Result<()> {
        self.program.write(facts)
    }

    pub fn commit(&mut self) -> Result<()> {
        self.ask("commit\n").map(drop)
    }

    pub fn rows_starting_with(&mut self, prefix: &str) -> Result<Vec<String>> {
        self.ask(&format!("read {prefix}\n"))
    }

    pub fn peak_memory(&self) -> Option<u64> {
        process::peak_memory(self.program.id())
    }

    fn ask(&mut self, line: &str) -> Result<Vec<String>> {
        self.program.write(line)?;
        self.program.read_until("done", Instant::now() + self.time_limit)
    }
}
