//! Watching a socket for a moment, in place of going to sleep.
//!
//! An application often sends its next statement as soon as it has an answer. A thread that has slept in
//! between takes longer to wake, and to warm its core's caches again, than to run a small statement.

use std::net::TcpStream;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const LONGEST_SPIN: Duration = Duration::from_micros(150);
/// After spins in vain, up to this many waits go without one.
const MAX_PAUSE: u32 = 256;

/// The address of the socket that was last waited on.
static LAST_WAITER: AtomicUsize = AtomicUsize::new(0);
static HAS_SPARE_CORE: LazyLock<bool> =
    LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));

#[derive(Default)]
pub struct Spinner {
    pause: u32,
    waits_to_skip: u32,
}

impl Spinner {
    /// Returns once `socket` can be read, or soon. While other sessions are at work, it leaves the core to them.
    pub fn wait(&mut self, socket: &TcpStream) {
        let own = std::ptr::from_ref(socket).addr();
        if LAST_WAITER.swap(own, Ordering::Relaxed) != own || !*HAS_SPARE_CORE {
            self.waits_to_skip = self.waits_to_skip.max(2);
        }
        if self.waits_to_skip > 0 {
            return self.waits_to_skip -= 1;
        }
        let (start, at_once) = (Instant::now(), Timespec::default());
        while poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&at_once)) == Ok(0) {
            if start.elapsed() > LONGEST_SPIN {
                self.pause = MAX_PAUSE.min(2 * self.pause + 1);
                return self.waits_to_skip = self.pause;
            }
        }
        self.pause /= 2;
    }
}
