//! The one clock.

use std::sync::atomic::{AtomicU64, Ordering};

use freshet_repr::Time;
use freshet_repr::datetime::wall_time;

/// Follows the system clock, but never gives a time twice, even when that steps back.
pub struct Clock(AtomicU64);

impl Clock {
    pub fn after(time: Time) -> Clock {
        Clock(AtomicU64::new(time))
    }

    pub fn next(&self) -> Time {
        self.0.fetch_max(wall_time().saturating_sub(1), Ordering::Relaxed);
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_increase_while_the_system_clock_is_behind() {
        let tomorrow = wall_time() + 86_400_000_000;
        let clock = Clock::after(tomorrow);
        assert_eq!([clock.next(), clock.next()], [tomorrow + 1, tomorrow + 2]);
    }
}
