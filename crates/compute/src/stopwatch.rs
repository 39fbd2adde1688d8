//! The time that a worker spends in each of timely's operators.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use timely::logging::{StartStop, TimelyEvent, TimelyEventBuilder};

/// By timely's identifier.
#[derive(Clone, Default)]
pub struct Stopwatch(Rc<RefCell<HashMap<usize, Duration>>>);

impl Stopwatch {
    pub fn attach(worker: &timely::worker::Worker) -> Stopwatch {
        let (stopwatch, mut started) = (Stopwatch::default(), Vec::new());
        let times = Rc::clone(&stopwatch.0);
        if let Some(mut register) = worker.log_register() {
            register.insert::<TimelyEventBuilder, _>("timely", move |_, events| {
                let mut times = times.borrow_mut();
                for (at, event) in events.iter().flatten() {
                    match event {
                        TimelyEvent::Schedule(event) if event.start_stop == StartStop::Start => {
                            started.push(*at);
                        }
                        TimelyEvent::Schedule(event) => {
                            *times.entry(event.id).or_default() +=
                                *at - started.pop().unwrap_or(*at);
                        }
                        TimelyEvent::Shutdown(event) => _ = times.remove(&event.id),
                        _ => {}
                    }
                }
            });
        }
        stopwatch
    }

    /// As of the end of the last step.
    pub fn total(&self, operators: std::ops::Range<usize>) -> Duration {
        let times = self.0.borrow();
        operators.filter_map(|id| times.get(&id)).sum()
    }
}
