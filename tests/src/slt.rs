//! Runs the project's `.slt` scripts over the wire.

mod connection;
mod messages;
mod shadow;

use std::fs;
use std::future::ready;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use anyhow::{Result, anyhow, bail, ensure};
use sqllogictest::{
    Condition, DefaultColumnType, MakeConnection, Record, Runner, default_normalizer,
    default_validator,
};

use self::connection::Connection;
use self::shadow::Shadows;
pub(crate) use self::shadow::column_list;
use crate::{Endpoint, Postgres, Server, settings};

/// A script with this line is not run against PostgreSQL.
const FRESHET_ONLY: &str = "# freshet-only";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// Against Freshet, as written.
    Plain,
    /// Against Freshet, with each query also maintained as a materialized view.
    Views,
    /// As `views`, on a cluster of two worker processes.
    Processes,
    /// Against PostgreSQL, with plain views in place of materialized ones.
    Postgres,
    /// As `postgres`, but writes PostgreSQL's results into the scripts.
    Record,
    /// Against both, which must send the same command tags, notices and errors.
    Messages,
}

/// Runs the scripts whose path contains one of `filters` (all, if there is none) and prints each
/// failure.
pub fn run(mode: Mode, filters: &[String]) -> Result<()> {
    let scripts = files(&settings::repository().join("sqllogictest"), &[".slt"], filters)?;
    let postgres =
        (!matches!(mode, Mode::Plain | Mode::Views | Mode::Processes)).then(Postgres::start);
    let (mut passed, mut failed) = (0, 0);
    for script in &scripts {
        let failures = match &postgres {
            Some(_) if fs::read_to_string(script)?.lines().any(|line| line == FRESHET_ONLY) => {
                continue;
            }
            Some(postgres) if mode == Mode::Messages => {
                postgres.reset();
                messages::compare(script, Server::start().endpoint(), postgres.endpoint())?
            }
            Some(postgres) => {
                postgres.reset();
                run_script(script, postgres.endpoint(), mode)
            }
            None => {
                let (server, mode) = match mode {
                    Mode::Processes => (Server::start().on_processes(2, ""), Mode::Views),
                    _ => (Server::start(), mode),
                };
                let mut failures = run_script(script, server.endpoint(), mode);
                failures.extend(server.finish().map(|panic| format!("the server {panic}")));
                failures
            }
        };
        if failures.is_empty() {
            passed += 1;
        } else {
            failed += 1;
            println!("FAILED {} ({mode:?})\n{}\n", name(script), failures.join("\n"));
        }
    }
    println!("scripts: {passed} passed, {failed} failed");
    ensure!(failed == 0, "{failed} scripts failed");
    Ok(())
}

fn name(script: &Path) -> String {
    script.strip_prefix(settings::repository()).unwrap_or(script).display().to_string()
}

/// The files below `folder`, in order, with one of `endings` and, if there are any, of `filters`.
pub(crate) fn files(folder: &Path, endings: &[&str], filters: &[String]) -> Result<Vec<PathBuf>> {
    let (mut found, mut pending) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(path) = pending.pop() {
        let name = name(&path);
        if path.is_dir() {
            for entry in fs::read_dir(path)? {
                pending.push(entry?.path());
            }
        } else if endings.iter().any(|ending| name.ends_with(ending))
            && (filters.is_empty() || filters.iter().any(|part| name.contains(part)))
        {
            found.push(path);
        }
    }
    ensure!(!found.is_empty(), "nothing in {} matches {filters:?}", folder.display());
    found.sort();
    Ok(found)
}

fn run_script(script: &Path, endpoint: Endpoint, mode: Mode) -> Vec<String> {
    let text = fs::read_to_string(script).expect("the script is text");
    let alone = !text.lines().any(|line| line.starts_with("connection "));
    let mut runner =
        Runner::new(move || ready(Connection::open(endpoint, mode, Shadows::new(alone))));
    let outcome = match mode {
        Mode::Record => record(&mut runner, script).map(|()| Vec::new()),
        _ => check(&mut runner, script, mode),
    };
    outcome.unwrap_or_else(|error| vec![format!("{error:#}")])
}

/// Goes on past a wrong query, but not past a failed statement, on which the rest may depend.
fn check(
    runner: &mut Runner<Connection, impl MakeConnection<Conn = Connection>>,
    script: &Path,
    mode: Mode,
) -> Result<Vec<String>> {
    let records = sqllogictest::parse_file::<DefaultColumnType>(script)?;
    let mut failures = Vec::new();
    for mut record in records {
        // The query still runs, since later records may rely on its effect.
        if let Record::Query { conditions, sql, .. } = &mut record
            && mode == Mode::Views
            && conditions.contains(&Condition::SkipIf { label: "views".to_owned() })
        {
            sql.insert_str(0, shadow::NO_VIEW);
        }
        let essential = match &record {
            Record::Halt { loc } => bail!("{loc}: halt leaves the rest of the script unchecked"),
            Record::Query { .. } => false,
            Record::Statement { expected, .. } => {
                !matches!(expected, sqllogictest::StatementExpect::Error(_))
            }
            _ => true,
        };
        if let Err(error) = runner.run(record) {
            failures.push(error.display(false).to_string());
            if essential || failures.len() == 10 {
                break;
            }
        }
    }
    Ok(failures)
}

fn record(
    runner: &mut Runner<Connection, impl MakeConnection<Conn = Connection>>,
    script: &Path,
) -> Result<()> {
    let any_types = sqllogictest::default_column_validator;
    let update =
        runner.update_test_file(script, " ", default_validator, default_normalizer, any_types);
    match pin!(update).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome.map_err(|error| anyhow!("{error}")),
        Poll::Pending => unreachable!("connections are synchronous"),
    }
}
