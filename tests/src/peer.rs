//! A real PostgreSQL, the source of right answers and the peer in benchmarks.

use std::fs::Permissions;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use postgres::{Client, NoTls};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::Process;
use crate::{Endpoint, Sql};

/// A PostgreSQL server of its own, with Freshet's user and database, collation C and UTC.
pub struct Postgres {
    process: Process,
    endpoint: Endpoint,
    programs: PathBuf,
    settings: Vec<String>,
    folder: TempDir,
}

impl Postgres {
    /// A server that only has to give answers, so it does not sync.
    pub fn start() -> Self {
        Self::with_settings(&["fsync=off", "jit=off"])
    }

    /// A server with PostgreSQL's defaults, except for the given `name=value` settings.
    pub fn with_settings(settings: &[&str]) -> Self {
        Self::launch(programs(), settings)
    }

    /// As `with_settings`, for what only later versions have.
    pub fn version_18(settings: &[&str]) -> Self {
        let programs = Path::new(env!("CARGO_MANIFEST_DIR")).join("clients/postgres-18");
        Self::launch(programs.canonicalize().map_err(Into::into), settings)
    }

    pub fn log(&self) -> String {
        self.process.log()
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

    /// Sends SIGKILL, and waits until its other processes have noticed.
    pub fn kill(&self) {
        self.process.signal(Signal::KILL);
        self.process.wait().expect("PostgreSQL ends");
    }

    /// Kills the server, if it still runs, and starts it again on the same port.
    pub fn restart(&mut self) {
        self.kill();
        // Another test's client may have been given the port for a while.
        let mut attempts = (0..100).map(|_| {
            serve(&self.programs, self.folder.path(), self.endpoint, &self.settings)
                .inspect_err(|_| std::thread::sleep(Duration::from_millis(500)))
        });
        self.process = attempts.find_map(Result::ok).expect("PostgreSQL starts again");
    }

    /// Writes a file into its data folder, for its eyes only.
    pub fn write_file(&self, name: &str, contents: &[u8]) {
        let path = self.folder.path().join("data").join(name);
        std::fs::write(&path, contents).unwrap();
        std::fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        give_away(&path).unwrap();
    }

    /// Runs a program such as `cp` beside its folder `data`.
    pub fn handle_folder(&self, program: &str, arguments: &[&str]) {
        output(Command::new(program).args(arguments).current_dir(&self.folder)).unwrap();
    }

    /// Another server, which starts as a standby from a copy of this one.
    pub fn standby(&self, settings: &[&str]) -> Self {
        let folder = new_folder().unwrap();
        let link = format!(
            "host=127.0.0.1 port={} user=freshet dbname=freshet",
            self.endpoint.address.port()
        );
        let mut copy = command(&self.programs.join("pg_basebackup"), folder.path()).unwrap();
        output(copy.args(["-d", &link, "-R", "-C", "-S", "standby", "-c", "fast", "--no-sync"]))
            .unwrap();
        let settings = self.settings.iter().map(String::as_str).chain(settings.iter().copied());
        Self::serve_anywhere(self.programs.clone(), folder, settings.map(str::to_owned).collect())
            .unwrap()
    }

    fn launch(programs: Result<PathBuf>, settings: &[&str]) -> Self {
        let started = programs.and_then(|programs| Self::create(programs, settings));
        let postgres = started.expect("PostgreSQL starts (`make setup` installs it)");
        postgres.reset();
        postgres
    }

    fn create(programs: PathBuf, settings: &[&str]) -> Result<Self> {
        let folder = new_folder()?;
        let options = ["--username=freshet", "--auth=trust", "--locale=C.UTF-8", "--encoding=UTF8"];
        output(command(&programs.join("initdb"), folder.path())?.args(options).arg("--no-sync"))?;
        let common = ["timezone=UTC", "log_min_messages=log"];
        let settings = Vec::from_iter(common.iter().chain(settings).map(|it| it.to_string()));
        Self::serve_anywhere(programs, folder, settings)
    }

    fn serve_anywhere(programs: PathBuf, folder: TempDir, settings: Vec<String>) -> Result<Self> {
        // PostgreSQL cannot choose its own port, and another test may take ours before it does.
        let mut attempts = 1..5;
        loop {
            let endpoint = Endpoint { address: TcpListener::bind("127.0.0.1:0")?.local_addr()? };
            match serve(&programs, folder.path(), endpoint, &settings) {
                Ok(process) => {
                    return Ok(Postgres { process, endpoint, programs, settings, folder });
                }
                Err(error) if attempts.next().is_none() => return Err(error),
                Err(_) => {}
            }
        }
    }
}

fn new_folder() -> Result<TempDir> {
    let folder = TempDir::with_prefix("freshet-postgres-")?;
    give_away(folder.path()).map(|()| folder)
}

fn command(program: &Path, folder: &Path) -> Result<Command> {
    let mut command = Command::new(program);
    command.current_dir(folder).args(["-D", "data"]).env("LC_ALL", "C");
    if let Some((user, group)) = unprivileged_user()? {
        command.uid(user).gid(group);
    }
    Ok(command)
}

fn serve(
    programs: &Path,
    folder: &Path,
    endpoint: Endpoint,
    settings: &[String],
) -> Result<Process> {
    let mut server = command(&programs.join("postgres"), folder)?;
    server.args(["-h", "127.0.0.1", "-k", "", "-p", &endpoint.address.port().to_string()]);
    server.args(settings.iter().flat_map(|setting| ["-c", setting]));
    let process = Process::spawn(server, Signal::QUIT, None)?;
    process.wait_for_line("ready to accept").map(|_| process)
}

fn give_away(path: &Path) -> Result<()> {
    let (user, group) = unprivileged_user()?.unzip();
    Ok(std::os::unix::fs::chown(path, user, group)?)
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
