//! Runs SQLite's sqllogictest corpus: each query as it is, and again as a materialized view.

use std::fmt::Write;
use std::fs::File;
use std::io::read_to_string;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use flate2::read::GzDecoder;
use md5::{Digest, Md5};
use postgres::Client;
use sqllogictest::{
    Condition, DefaultColumnType as Letter, QueryExpect, Record, SortMode, StatementExpect,
};

use crate::slt::{column_list, files};
use crate::{Postgres, Server, Sql, SqlError, answer, settings};

/// The corpus marks its records by engine, and Freshet answers as this one does.
const ENGINE: &str = "postgresql";

#[derive(clap::Args)]
pub struct Options {
    /// The folder of .test and .test.gz files, in place of the shared one.
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Runs one query in this many. Every statement runs.
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    pub every: u64,
    /// Which of each `--every` queries to run.
    #[arg(long, default_value_t = 0)]
    pub offset: u64,
    /// Leaves out the materialized views.
    #[arg(long)]
    pub no_views: bool,
    /// Runs against PostgreSQL, which checks this runner.
    #[arg(long)]
    pub postgres: bool,
    /// Leaves a file after this many failures.
    #[arg(long, default_value_t = 20)]
    pub max_failures: usize,
    /// Only the files whose path contains one of these.
    pub filters: Vec<String>,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
}

pub fn run(options: &Options) -> Result<()> {
    let folder = options.dir.clone().map_or_else(|| settings::shared("sqllogictest"), Ok)?;
    let mut total = Tally::default();
    for path in files(&folder, &[".test", ".test.gz"], &options.filters)? {
        let started = Instant::now();
        let Tally { passed, failed } = run_file(&path, options)?;
        let (name, seconds) = (path.strip_prefix(&folder)?.display(), started.elapsed());
        println!("{name}: {passed} records right, {failed} wrong, in {seconds:.1?}");
        total.passed += passed;
        total.failed += failed;
    }
    println!("corpus: {} passed, {} failed", total.passed, total.failed);
    ensure!(total.failed == 0, "{} records failed", total.failed);
    ensure!(total.passed > 0, "{} has no record to run", folder.display());
    Ok(())
}

fn run_file(path: &Path, options: &Options) -> Result<Tally> {
    let records = parse(path)?;
    if options.postgres {
        let postgres = Postgres::start();
        return run_records(records, &mut postgres.connect(), options);
    }
    let server = Server::for_long_run(2);
    let mut tally = run_records(records, &mut server.connect(), options)?;
    if let Some(panic) = server.finish() {
        println!("FAILED: the server {panic}\n");
        tally.failed += 1;
    }
    Ok(tally)
}

fn run_records(
    records: Vec<Record<Letter>>,
    client: &mut Client,
    options: &Options,
) -> Result<Tally> {
    client.try_rows("SET statement_timeout = '60s'")?;
    let (mut tally, mut queries) = (Tally::default(), 0);
    for record in records {
        let (location, sql, outcome) = match record {
            Record::Statement { loc, conditions, sql, expected, .. } if applies(&conditions) => {
                let outcome = check_statement(client, &sql, &expected);
                (loc, sql, outcome)
            }
            Record::Query { loc, conditions, sql, expected, .. } if applies(&conditions) => {
                queries += 1;
                if queries % options.every != options.offset % options.every {
                    continue;
                }
                let outcome = check_query(client, &sql, &expected, !options.no_views);
                (loc, sql, outcome)
            }
            _ => continue,
        };
        match outcome {
            Ok(()) => tally.passed += 1,
            Err(error) => {
                tally.failed += 1;
                println!("FAILED {location}\n{sql}\n{error:#}\n");
                if tally.failed >= options.max_failures || client.is_closed() {
                    break;
                }
            }
        }
    }
    Ok(tally)
}

fn applies(conditions: &[Condition]) -> bool {
    conditions.iter().all(|condition| match condition {
        Condition::OnlyIf { label } => label == ENGINE,
        Condition::SkipIf { label } => label != ENGINE,
    })
}

/// The `sqllogictest` crate knows neither comments after a condition nor a conditional `halt`.
fn parse(path: &Path) -> Result<Vec<Record<Letter>>> {
    let file = File::open(path)?;
    let text = match path.extension() {
        Some(extension) if extension == "gz" => read_to_string(GzDecoder::new(file))?,
        _ => read_to_string(file)?,
    };
    let (mut lines, mut conditions) = (Vec::new(), Vec::new());
    for line in text.lines() {
        let code = line.split('#').next().unwrap_or(line).trim_end();
        match code.split_once(' ') {
            Some(("onlyif", label)) => conditions.push(Condition::OnlyIf { label: label.into() }),
            Some(("skipif", label)) => conditions.push(Condition::SkipIf { label: label.into() }),
            None if code == "halt" && applies(&conditions) => break,
            None if code == "halt" => {
                // Blank lines keep the numbering.
                let count = lines.len();
                lines.truncate(count - std::mem::take(&mut conditions).len());
                lines.resize(count + 1, "");
                continue;
            }
            _ => conditions.clear(),
        }
        lines.push(if conditions.is_empty() { line } else { code });
    }
    Ok(sqllogictest::parse_with_name(&lines.join("\n"), path.display().to_string())?)
}

fn check_statement(client: &mut Client, sql: &str, expected: &StatementExpect) -> Result<()> {
    match (answer(client, sql), expected) {
        (Ok(_), StatementExpect::Error(_)) => bail!("succeeded, but should fail"),
        (Err(error), StatementExpect::Error(_)) if !error.state.is_empty() => Ok(()),
        (outcome, _) => Ok(outcome.map(drop)?),
    }
}

fn check_query(
    client: &mut Client,
    sql: &str,
    expected: &QueryExpect<Letter>,
    as_view: bool,
) -> Result<()> {
    let QueryExpect::Results { types, sort_mode, results, .. } = expected else {
        bail!("the corpus has no queries that fail");
    };
    let rows = fetch(client, sql, types)?;
    let mut sorted = rows.clone();
    sorted.sort_unstable();
    let mut values = if *sort_mode == Some(SortMode::RowSort) { &sorted } else { &rows }.concat();
    if *sort_mode == Some(SortMode::ValueSort) {
        values.sort_unstable();
    }
    if matches!(results.as_slice(), [line] if line.contains(" values hashing to ")) {
        values = vec![digest(&values)];
    }
    ensure!(values == *results, "expected {results:?}\nbut got {values:?}");

    if as_view {
        // A view has no order of its own, so it is held against the rows that were just checked.
        let mut held = fetch_through_view(client, sql, types)
            .map_err(|error| anyhow::Error::from(error).context("as a materialized view"))?;
        held.sort_unstable();
        ensure!(held == sorted, "expected {sorted:?}\nbut the materialized view holds {held:?}");
    }
    Ok(())
}

type Rows = Vec<Vec<String>>;

fn fetch(client: &mut Client, sql: &str, types: &[Letter]) -> Result<Rows, SqlError> {
    let answer = answer(client, sql)?;
    if answer.width != Some(types.len()) {
        return Err(SqlError::local(format!("{:?} columns for {types:?}", answer.width)));
    }
    let spell_row = |row: Vec<_>| row.into_iter().zip(types).map(spell).collect();
    Ok(answer.rows.into_iter().map(spell_row).collect())
}

fn fetch_through_view(client: &mut Client, sql: &str, types: &[Letter]) -> Result<Rows, SqlError> {
    let columns = column_list(types.len());
    answer(client, &format!("CREATE MATERIALIZED VIEW corpus_view {columns} AS {sql}"))?;
    let rows = fetch(client, "SELECT * FROM corpus_view", types);
    answer(client, "DROP MATERIALIZED VIEW corpus_view")?;
    rows
}

/// A value as the corpus writes it.
fn spell((value, letter): (Option<String>, &Letter)) -> String {
    let Some(text) = value else { return "NULL".to_owned() };
    let number = || match text.as_str() {
        "t" => 1.0,
        // SQLite reads text that is no number as zero.
        _ => text.parse::<f64>().unwrap_or(0.0),
    };
    match letter {
        Letter::Integer => text.parse().unwrap_or_else(|_| number() as i64).to_string(),
        // Adding zero drops the sign of a negative zero.
        Letter::FloatingPoint => format!("{:.3}", number() + 0.0),
        _ if text.is_empty() => "(empty)".to_owned(),
        _ => {
            text.bytes().map(|b| if (b' '..=b'~').contains(&b) { b as char } else { '@' }).collect()
        }
    }
}

fn digest(values: &[String]) -> String {
    let mut md5 = Md5::new();
    for value in values {
        md5.update(value);
        md5.update("\n");
    }
    let mut line = format!("{} values hashing to ", values.len());
    for byte in md5.finalize() {
        write!(line, "{byte:02x}").expect("writing to a string");
    }
    line
}
