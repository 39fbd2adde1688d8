//! The real `freshet worker`, on a port of its own.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, memory};
use crate::settings;

/// Dropping it kills the process, and fails the test if that has panicked.
pub struct Worker {
    process: Process,
    address: String,
    secret: String,
    lifetime: Option<Duration>,
    flags: &'static [&'static str],
    folder: TempDir,
}

impl Worker {
    pub const SECRET: &str = "open sesame";

    /// It offers one thread.
    pub fn start(secret: &str, lifetime: Option<Duration>) -> Worker {
        Worker::with_flags(secret, lifetime, &[])
    }

    pub fn with_flags(secret: &str, lifetime: Option<Duration>, flags: &'static [&str]) -> Worker {
        let folder = TempDir::with_prefix("freshet-").expect("a temporary folder");
        let (process, address) = spawn(("127.0.0.1:0", folder.path()), secret, lifetime, flags)
            .expect("a worker starts");
        Worker { process, address, secret: secret.to_owned(), lifetime, flags, folder }
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn state_dir(&self) -> &Path {
        self.folder.path()
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// What it has resident, in bytes. Linux only.
    pub fn memory(&self) -> Option<u64> {
        memory(self.process.id())
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.process.wait().expect("the worker ends");
        assert!(!self.log().contains("panicked at"), "a worker panicked:\n{}", self.log());
    }

    /// On the same address, which a client of some other test may be using for a moment.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, _) = crate::eventually(|| {
            spawn((&self.address, self.folder.path()), &self.secret, self.lifetime, self.flags).ok()
        });
    }
}

fn spawn(
    (address, folder): (&str, &Path),
    secret: &str,
    lifetime: Option<Duration>,
    flags: &[&str],
) -> Result<(Process, String)> {
    let mut command = Command::new(settings::server_binary());
    command.args(["worker", "--listen", address, "--workers", "1"]).args(flags);
    command.arg("--state-dir").arg(folder);
    command.env("FRESHET_CLUSTER_SECRET", secret).env("NO_COLOR", "1");
    let process = Process::spawn(command, Signal::KILL, lifetime)?;
    let line = process.wait_for_line(" worker=")?;
    let (_, address) = line.rsplit_once('=').context("the log has no address")?;
    Ok((process, address.to_owned()))
}

impl Drop for Worker {
    fn drop(&mut self) {
        match std::thread::panicking() {
            true => eprintln!("log of the worker at {}:\n{}", self.address, self.log()),
            false => self.kill(),
        }
    }
}
