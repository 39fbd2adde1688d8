//! DuckDB's command line program on a database in memory: the limit for computing from scratch.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Bench;
use super::program::Program;

const END: &str = "end of the answer";

pub struct DuckDb {
    program: Program,
    time_limit: Duration,
}

impl DuckDb {
    pub fn start(bench: &Bench) -> Result<Option<Self>> {
        if bench.options.alone {
            return Ok(None);
        }
        if Command::new("duckdb").arg("--version").output().is_err() {
            bench.report.left_out("DuckDB", "`duckdb` is not on the PATH");
            return Ok(None);
        }
        let mut command = Command::new("duckdb");
        command.args(["-init", "/dev/null", "-batch", "-bail", "-list", "-noheader"]);
        let program = Program::start(command.args(["-nullvalue", "NULL"]))?;
        let mut duckdb = DuckDb { program, time_limit: bench.time_limit() };
        let threads = bench.options.workers;
        duckdb
            .rows(&format!("SET autoinstall_known_extensions = false; SET threads = {threads}"))?;
        Ok(Some(duckdb))
    }

    /// After an error, the time limit included, no further statement can run.
    pub fn rows(&mut self, sql: &str) -> Result<Vec<String>> {
        self.rows_within(sql, self.time_limit)
    }

    /// Loads a file that has `|` between its values.
    pub fn load(&mut self, table: &str, file: &Path) -> Result<()> {
        let file = file.display().to_string().replace('\'', "''");
        let copy = format!("COPY {table} FROM '{file}' (FORMAT csv, DELIMITER '|', HEADER false)");
        self.rows_within(&copy, self.time_limit * 10).map(drop)
    }

    fn rows_within(&mut self, sql: &str, limit: Duration) -> Result<Vec<String>> {
        self.program.write(&format!("{sql};\n.print {END}\n"))?;
        self.program.read_until(END, Instant::now() + limit)
    }
}

/// Like `check_rows`, but DuckDB does not pad `char(n)`, and divides decimals as floats.
pub fn check_rows(what: &str, rows: &[String], expected: &[String]) -> Result<()> {
    fn values(rows: &[String]) -> Vec<Vec<&str>> {
        let mut rows: Vec<Vec<_>> =
            rows.iter().map(|row| row.split('|').map(str::trim).collect()).collect();
        rows.sort_unstable();
        rows
    }
    let close = |(a, b): (&&str, &&str)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(a), Ok(b)) => (a - b).abs() <= b.abs() * 1e-12,
        _ => a == b,
    };
    let (count, wanted) = (rows.len(), expected.len());
    ensure!(count == wanted, "{what} has {count} rows in DuckDB, and {wanted} in Freshet");
    for (row, expected) in values(rows).iter().zip(values(expected)) {
        let equal = row.len() == expected.len() && row.iter().zip(&expected).all(close);
        ensure!(equal, "{what} has {row:?} in DuckDB, and {expected:?} in Freshet");
    }
    Ok(())
}
