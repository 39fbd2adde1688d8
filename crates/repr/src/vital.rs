//! Work without which the server must not go on.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// A panic in `work` stops the process, so that its supervisor starts a whole one.
pub fn vital<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    || {
        // The panic has been logged, with the name of its thread.
        catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Command;

    const SIGABRT: i32 = 6;

    #[test]
    fn a_panic_stops_the_process() {
        if std::env::var_os("IS_CHILD").is_some() {
            let _ = std::thread::spawn(super::vital(|| panic!("a fault"))).join();
            return;
        }
        let mut child = Command::new(std::env::current_exe().unwrap());
        let output = child.arg("vital::").env("IS_CHILD", "1").output().unwrap();
        assert_eq!(output.status.signal(), Some(SIGABRT));
    }
}
