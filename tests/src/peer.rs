//! A real PostgreSQL, the source of right answers and the peer in benchmarks.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use postgres::{Client, NoTls};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::Process;
use crate::{Endpoint, Sql};

/// A PostgreSQL server of its own, with Freshet's user and database, collation C and UTC.
pub struct Postgres {
    _process: Process,
    endpoint: Endpoint,
    _folder: TempDir,
}

impl Postgres {
    /// A server that only has to give answers, so it does not sync.
    pub fn start() -> Self {
        Self::with_settings(&["fsync=off", "jit=off"])
    }

    /// A server with PostgreSQL's defaults, except for the given `name=value` settings.
    pub fn with_settings(settings: &[&str]) -> Self {
        let postgres =
            Self::launch(settings).expect("PostgreSQL starts (`make setup` installs it)");
        postgres.reset();
        postgres
    }

    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    pub fn connect(&self) -> Client {
        self.endpoint.connect()
    }

    /// Replaces the database with an empty one.
    pub fn reset(&self) {
        let mut admin = self.endpoint.config().dbname("postgres").connect(NoTls).unwrap();
        admin.run("DROP DATABASE IF EXISTS freshet WITH (FORCE)");
        admin.run("CREATE DATABASE freshet");
    }

    fn launch(settings: &[&str]) -> Result<Self> {
        let folder = TempDir::with_prefix("freshet-postgres-")?;
        let programs = programs()?;
        let owner = unprivileged_user()?;
        if let Some((user, group)) = owner {
            std::os::unix::fs::chown(&folder, Some(user), Some(group))?;
        }
        let command = |program: &str| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(&folder).args(["-D", "data"]).env("LC_ALL", "C");
            if let Some((user, group)) = owner {
                command.uid(user).gid(group);
            }
            command
        };
        let options = ["--username=freshet", "--auth=trust", "--locale=C", "--encoding=UTF8"];
        output(command("initdb").args(options).arg("--no-sync"))?;

        // PostgreSQL cannot choose its own port, and another test may take ours before it does.
        let mut attempts = 1..5;
        loop {
            let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
            let mut server = command("postgres");
            server.args(["-h", "127.0.0.1", "-k", "", "-p", &address.port().to_string()]);
            for setting in ["timezone=UTC", "log_min_messages=log"].iter().chain(settings) {
                server.args(["-c", setting]);
            }
            let process = Process::spawn(server, Signal::QUIT, None)?;
            match process.wait_for_line("ready to accept connections") {
                Ok(_) => {
                    let endpoint = Endpoint { address };
                    return Ok(Postgres { _process: process, endpoint, _folder: folder });
                }
                Err(error) if attempts.next().is_none() => return Err(error),
                Err(_) => {}
            }
        }
    }
}

/// The folder of PostgreSQL's programs: the one that `pg_config` names, else Debian's newest.
pub(crate) fn programs() -> Result<PathBuf> {
    let configured = output(Command::new("pg_config").arg("--bindir")).map(PathBuf::from);
    let debian = (15..100).rev().map(|major| format!("/usr/lib/postgresql/{major}/bin").into());
    let complete = |folder: &Path| ["initdb", "psql"].iter().all(|name| folder.join(name).exists());
    let found = configured.into_iter().chain(debian).find(|folder| complete(folder));
    found.context("PostgreSQL 15 or later is not installed")
}

/// The user and group to run as when we are root, which PostgreSQL refuses to be.
fn unprivileged_user() -> Result<Option<(u32, u32)>> {
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    let id = |flag| anyhow::Ok(output(Command::new("id").args([flag, "nobody"]))?.parse()?);
    Ok(Some((id("-u")?, id("-g")?)))
}

/// What a program that must succeed prints.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
