//! A child process that cannot outlive its owner, and its log.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

/// How long a process may take to start or to stop, on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Default)]
struct Log {
    text: String,
    closed: bool,
}

/// What the owner shares with the threads that watch the process.
struct Shared {
    child: Mutex<Child>,
    log: Mutex<Log>,
    log_grew: Condvar,
}

impl Shared {
    fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("the status of a child")
    }

    fn signal(&self, signal: Signal) {
        // The lock keeps the child from being reaped, and so its id from being reused.
        let mut child = self.child.lock().unwrap();
        if let Ok(None) = child.try_wait() {
            kill_process(Pid::from_child(&child), signal).expect("signalling a child");
        }
    }

    fn append(&self, text: &str, closed: bool) {
        let mut log = self.log.lock().unwrap();
        log.text.push_str(text);
        log.closed |= closed;
        self.log_grew.notify_all();
    }
}

pub struct Process {
    shared: Arc<Shared>,
    last_signal: Signal,
}

impl Process {
    /// Starts `command`. It gets `last_signal` when this value is dropped, when this program dies,
    /// or at the end of its `lifetime`.
    pub fn spawn(
        mut command: Command,
        last_signal: Signal,
        lifetime: Option<Duration>,
    ) -> Result<Self> {
        let program = command.get_program().to_owned();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        #[cfg(target_os = "linux")]
        signal_when_orphaned(&mut command, last_signal);

        // The kernel takes the spawning thread for the parent, so that thread stays to the end.
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || {
            let mut child = match command.spawn() {
                Ok(child) => child,
                Err(error) => return drop(sender.send(Err(error))),
            };
            let stderr = BufReader::new(child.stderr.take().expect("stderr is piped"));
            let (child, log, log_grew) = (Mutex::new(child), Mutex::default(), Condvar::new());
            let shared = Arc::new(Shared { child, log, log_grew });
            drop(sender.send(Ok(Arc::clone(&shared))));
            for line in stderr.split(b'\n').map_while(Result::ok) {
                shared.append(&format!("{}\n", String::from_utf8_lossy(&line)), false);
            }
            shared.append("", true);
            // A process closes its files just before it exits, and must get to choose its status.
            while shared.status().is_none() {
                thread::sleep(Duration::from_millis(5));
            }
        });
        let shared =
            receiver.recv()?.with_context(|| format!("cannot start {}", program.display()))?;

        if let Some(lifetime) = lifetime {
            let shared = Arc::clone(&shared);
            thread::spawn(move || {
                let log = shared.log.lock().unwrap();
                let waited = shared.log_grew.wait_timeout_while(log, lifetime, |log| !log.closed);
                if waited.unwrap().1.timed_out() {
                    shared.append(&format!("killed by the test after {lifetime:?}\n"), false);
                    shared.signal(last_signal);
                }
            });
        }
        Ok(Process { shared, last_signal })
    }

    pub fn id(&self) -> u32 {
        self.shared.child.lock().unwrap().id()
    }

    pub fn log(&self) -> String {
        self.shared.log.lock().unwrap().text.clone()
    }

    pub fn clear_log(&self) {
        self.shared.log.lock().unwrap().text.clear();
    }

    /// Waits for the first line of the log that contains `needle`.
    pub fn wait_for_line(&self, needle: &str) -> Result<String> {
        let log = self.shared.log.lock().unwrap();
        let pending = |log: &mut Log| !log.closed && !log.text.contains(needle);
        let (log, _) = self.shared.log_grew.wait_timeout_while(log, PATIENCE, pending).unwrap();
        match log.text.lines().find(|line| line.contains(needle)) {
            Some(line) => Ok(line.to_owned()),
            None => bail!("the process never logged {needle:?}:\n{}", log.text),
        }
    }

    pub fn signal(&self, signal: Signal) {
        self.shared.signal(signal);
    }

    /// Waits until the process has ended and its log is complete.
    pub fn wait(&self) -> Result<ExitStatus> {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            if self.shared.log.lock().unwrap().closed
                && let Some(status) = self.shared.status()
            {
                return Ok(status);
            }
            thread::sleep(Duration::from_millis(2));
        }
        bail!("the process did not end:\n{}", self.log())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(self.last_signal);
        if self.wait().is_err() {
            self.signal(Signal::KILL);
        }
    }
}

/// The most memory that a process has had resident, in bytes. Linux only.
pub(crate) fn peak_memory(id: u32) -> Option<u64> {
    status_figure(id, "VmHWM:").map(|kibibytes| kibibytes << 10)
}

pub(crate) fn memory(id: u32) -> Option<u64> {
    status_figure(id, "VmRSS:").map(|kibibytes| kibibytes << 10)
}

pub(crate) fn threads(id: u32) -> Option<u64> {
    status_figure(id, "Threads:")
}

/// The processor time of all its threads so far, in steps of 10 ms. Linux only.
pub(crate) fn cpu_time(id: u32) -> Option<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    // User and system time follow the program's name, which may contain anything.
    let ticks = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    Some(Duration::from_millis(10) * ticks.map(|it| it.parse::<u32>().ok()).sum::<Option<u32>>()?)
}

fn status_figure(id: u32, label: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{id}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(label))?;
    line.split_whitespace().next()?.parse().ok()
}

#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "there is no safe way to run code between fork and exec")]
fn signal_when_orphaned(command: &mut Command, signal: Signal) {
    use std::os::unix::process::CommandExt;

    let request = move || Ok(rustix::process::set_parent_process_death_signal(Some(signal))?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(request) };
}
