//! The programs of `tests/peers`: dataflows written by hand, with no durability.

use std::ffi::OsString;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bench;
use super::program::Program;
use crate::{process, settings};

pub struct Handwritten {
    program: Program,
    time_limit: Duration,
}

impl Handwritten {
    /// `engine` is `differential` or `dbsp`. `None` if it is left out.
    pub fn start(bench: &Bench, engine: &str, dataflow: &str) -> Result<Option<Self>> {
        Self::start_with(bench, engine, dataflow, &[])
    }

    pub fn start_with(
        bench: &Bench,
        engine: &str,
        dataflow: &str,
        further: &[OsString],
    ) -> Result<Option<Self>> {
        let path = settings::sibling_binary(&format!("{engine}-peer"));
        if bench.options.alone {
            return Ok(None);
        } else if engine == "dbsp" && !path.exists() {
            bench.report.left_out("dbsp", "`make dbsp` has not built it");
            return Ok(None);
        }
        let arguments = [dataflow, &bench.options.workers.to_string()];
        let program = Program::start(Command::new(path).args(arguments).args(further))?;
        Ok(Some(Handwritten { program, time_limit: bench.time_limit() }))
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
