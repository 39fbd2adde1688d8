//! The real `freshet` binary, on a temporary data folder and ports of its own.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::{Context, Result};
use postgres::{Client, NoTls};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, cpu_time, memory, peak_memory, threads};
use crate::{Endpoint, Sql, Worker, eventually, settings};

/// A running server. Dropping it kills the process, and fails the test if the server panicked.
pub struct Server {
    process: Process,
    endpoint: Endpoint,
    http: SocketAddr,
    launch: Launch,
    folder: TempDir,
    /// The processes of the cluster `default`, if it has any.
    pub workers: Vec<Worker>,
}

impl Server {
    /// The flags under which every page goes to disk, and every dataflow saves its state at once.
    pub const SPILLING: &[&str] = &["--state-memory", "0", "--save-interval", "0"];

    /// A server for a test, with two workers.
    pub fn start() -> Self {
        Self::with_workers(2)
    }

    /// A server for a test. It is killed after [`settings::test_timeout`], which ends any hang.
    pub fn with_workers(workers: usize) -> Self {
        Self::new(Launch::for_test(workers))
    }

    /// A server for a test, with further flags for `freshet serve`.
    pub fn with_flags(flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self::new(Launch { flags, ..Launch::for_test(2) })
    }

    /// A server for a test, from another binary than that of the settings.
    pub fn of_program(program: &Path) -> Self {
        Self::new(Launch { program: program.to_owned(), ..Launch::for_test(2) })
    }

    /// A server for a benchmark or a soak, with no limit on its life.
    pub fn for_long_run(workers: usize) -> Self {
        Self::for_long_run_with(workers, &[])
    }

    pub fn for_long_run_with(workers: usize, flags: &[&str]) -> Self {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self::new(Launch { lifetime: None, flags, ..Launch::for_test(workers) })
    }

    /// A server for a test, on a copy of a data folder.
    pub fn from_folder(original: &Path, flags: &[&str]) -> Self {
        let folder = TempDir::with_prefix("freshet-").expect("a temporary folder");
        let copied =
            Command::new("cp").arg("-R").arg(original).arg(folder.path().join("data")).status();
        assert!(copied.unwrap().success());
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        Self::within(folder, Launch { flags, ..Launch::for_test(2) })
    }

    fn new(launch: Launch) -> Self {
        Self::within(TempDir::with_prefix("freshet-").expect("a temporary folder"), launch)
    }

    fn within(folder: TempDir, launch: Launch) -> Self {
        let (process, endpoint, http) = launch
            .listen(&folder.path().join("data"))
            .expect("the server starts (build it with `cargo build -p freshet`)");
        Server { process, endpoint, http, launch, folder, workers: Vec::new() }
    }

    /// Moves the cluster `default` to new worker processes, with any further `options`, and waits
    /// until they have joined.
    pub fn on_processes(mut self, count: usize, options: &str) -> Self {
        let spills = self.launch.flags.windows(2).any(|it| it == &Self::SPILLING[..2]);
        let flags = if spills { &Self::SPILLING[..2] } else { &[] };
        let worker = |_| Worker::with_flags(Worker::SECRET, self.launch.lifetime, flags);
        self.workers = (0..count).map(worker).collect();
        let addresses =
            Vec::from_iter(self.workers.iter().map(|it| format!("'{}'", it.address()))).join(", ");
        // In another database, where no test of the catalog meets the secret.
        let client = &mut self.endpoint.config().dbname("postgres").connect(NoTls).unwrap();
        client.run(&format!(
            "CREATE SECRET s AS '{}';
             ALTER CLUSTER default SET (ADDRESSES = ({addresses}), SECRET = s{options})",
            Worker::SECRET
        ));
        self.await_cluster("default", "running");
        self
    }

    /// Waits until a cluster has this status, and returns its error.
    pub fn await_cluster(&self, name: &str, status: &str) -> String {
        let client = &mut self.connect();
        let sql = format!(
            "SELECT error FROM freshet_catalog.clusters WHERE (name, status) = ('{name}', '{status}')"
        );
        eventually(|| client.rows(&sql).pop())
    }

    /// Where the server listens now. A restart changes the port.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    pub fn http_address(&self) -> SocketAddr {
        self.http
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn connect(&self) -> Client {
        self.endpoint.connect()
    }

    /// The bytes of all files in the data folder.
    pub fn disk_use(&self) -> u64 {
        folder_size(&self.data_dir())
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Those with the state of its dataflows.
    pub fn state_files(&self) -> Vec<PathBuf> {
        let entries = |folder: PathBuf| {
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path())
        };
        let mut files = Vec::from_iter(entries(self.data_dir().join("state")).flat_map(entries));
        files.sort_unstable();
        files
    }

    /// What the present process has written to stderr.
    pub fn log(&self) -> String {
        self.process.log()
    }

    /// The most memory that the present process has had resident, in bytes. Linux only.
    pub fn peak_memory(&self) -> Option<u64> {
        peak_memory(self.process.id())
    }

    /// What it has resident now.
    pub fn memory(&self) -> Option<u64> {
        memory(self.process.id())
    }

    /// What it has read from files and pipes so far.
    pub fn bytes_read(&self) -> Option<u64> {
        let counters = std::fs::read_to_string(format!("/proc/{}/io", self.process.id())).ok()?;
        counters.lines().find_map(|line| line.strip_prefix("rchar: ")?.parse().ok())
    }

    pub fn threads(&self) -> Option<u64> {
        threads(self.process.id())
    }

    /// The processor time that it has used.
    pub fn cpu_time(&self) -> Option<Duration> {
        cpu_time(self.process.id())
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&self) -> ExitStatus {
        self.stop(Signal::TERM)
    }

    /// Sends SIGKILL and waits for the exit.
    pub fn kill(&self) {
        self.stop(Signal::KILL);
    }

    /// Kills the server, if it still runs, and starts it again on the same data folder.
    pub fn restart(&mut self) {
        self.restart_with_workers(self.launch.workers);
    }

    pub fn restart_with_workers(&mut self, workers: usize) {
        self.kill();
        self.launch.workers = workers;
        (self.process, self.endpoint, self.http) =
            self.launch.listen(&self.data_dir()).expect("the server starts again");
    }

    /// As `restart`, with these in place of its further flags from now on.
    pub fn restart_with_flags(&mut self, flags: &[&str]) {
        self.launch.flags = flags.iter().map(|flag| flag.to_string()).collect();
        self.restart();
    }

    /// As `restart`, with these in the environment for once. False if the server does not come up.
    pub fn restart_with_variables(&mut self, variables: &[(&str, OsString)]) -> bool {
        self.kill();
        self.process = self.launch.spawn(&self.data_dir(), variables).expect("the program runs");
        let addresses = addresses(&self.process);
        assert_eq!(self.panic_message(), None, "the server panicked");
        addresses.map(|it| (self.endpoint, self.http) = it).is_ok()
    }

    /// As `restart`, under `ulimit -v` from now on.
    pub fn restart_with_address_space(&mut self, kilobytes: u64) {
        self.launch.address_space = Some(kilobytes);
        self.restart();
    }

    /// Starts another server on `data_dir`, which must refuse to run, and returns its log.
    pub fn refusal(data_dir: &Path) -> String {
        Self::refusal_of(data_dir, &[])
    }

    pub fn refusal_of(data_dir: &Path, flags: &[&str]) -> String {
        let flags = flags.iter().map(|flag| flag.to_string()).collect();
        let process = Launch { flags, ..Launch::for_test(1) }.spawn(data_dir, &[]).unwrap();
        let listening = process.wait_for_line(LISTENING);
        assert!(listening.is_err(), "the server started on {}", data_dir.display());
        let (status, log) = (process.wait().unwrap(), process.log());
        assert!(!status.success() && !log.contains(PANIC), "{status}:\n{log}");
        log
    }

    /// The server's first panic, if it has had one.
    pub fn panic_message(&self) -> Option<String> {
        let log = self.log();
        let start = log.find(PANIC)?;
        Some(log[start..].lines().take(4).collect::<Vec<_>>().join("\n"))
    }

    /// Kills the server and returns its panic, where dropping it would raise that.
    pub fn finish(self) -> Option<String> {
        self.process.signal(Signal::KILL);
        self.process.wait().expect("the server ends");
        let message = self.panic_message();
        self.process.clear_log();
        message
    }

    fn stop(&self, signal: Signal) -> ExitStatus {
        self.process.signal(signal);
        let status = self.process.wait().expect("the server ends");
        assert_eq!(self.panic_message(), None, "the server panicked");
        status
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("server log:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
        } else {
            self.kill();
        }
    }
}

const LISTENING: &str = "listening";
const PANIC: &str = "panicked at";

/// How to start the process, the first time and again.
struct Launch {
    program: PathBuf,
    workers: usize,
    flags: Vec<String>,
    lifetime: Option<Duration>,
    /// In kilobytes.
    address_space: Option<u64>,
}

impl Launch {
    fn for_test(workers: usize) -> Self {
        let lifetime = Some(settings::test_timeout());
        let program = settings::server_binary();
        Launch { program, workers, flags: Vec::new(), lifetime, address_space: None }
    }

    fn spawn(&self, data_dir: &Path, variables: &[(&str, OsString)]) -> Result<Process> {
        let mut command = Command::new(&self.program);
        if let Some(kilobytes) = self.address_space {
            command = Command::new("sh");
            command.args(["-c", &format!("ulimit -v {kilobytes} && exec \"$@\""), "sh"]);
            command.arg(&self.program);
        }
        command.arg("serve").arg("--data-dir").arg(data_dir).env("NO_COLOR", "1");
        command.envs([("FRESHET_LISTEN", "127.0.0.1:0"), ("FRESHET_HTTP_LISTEN", "127.0.0.1:0")]);
        command.envs(variables.iter().cloned());
        command.args(["--workers", &self.workers.to_string()]).args(&self.flags);
        Process::spawn(command, Signal::KILL, self.lifetime)
    }

    /// Starts the process and waits for its SQL and HTTP addresses.
    fn listen(&self, data_dir: &Path) -> Result<(Process, Endpoint, SocketAddr)> {
        let process = self.spawn(data_dir, &[])?;
        addresses(&process).map(|(endpoint, http)| (process, endpoint, http))
    }
}

/// From a log in either format.
pub(crate) fn addresses(process: &Process) -> Result<(Endpoint, SocketAddr)> {
    let line = process.wait_for_line(LISTENING)?;
    let mut found = line.split([' ', '=', '"']).filter_map(|word| word.parse().ok());
    let mut next = || found.next().with_context(|| format!("no address in {line:?}"));
    Ok((Endpoint { address: next()? }, next()?))
}

fn folder_size(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let size = |entry: std::fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => folder_size(&entry.path()),
        // A file may be deleted while the folder is read.
        metadata => metadata.map_or(0, |it| it.len()),
    };
    entries.map(size).sum()
}
