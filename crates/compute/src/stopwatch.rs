//! The time that a worker spends in each of timely's operators.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use timely::logging::{StartStop, TimelyEvent, TimelyEventBuilder};

/// Operators go by timely's identifiers.
#[derive(Clone, Default)]
pub struct Stopwatch(Rc<RefCell<Times>>);

#[derive(Default)]
struct Times {
    totals: HashMap<usize, Duration>,
    /// Those that are running, each within the one before.
    started: Vec<(usize, Duration)>,
}

impl Stopwatch {
    pub fn attach(worker: &timely::worker::Worker) -> Stopwatch {
        let stopwatch = Stopwatch::default();
        let times = Rc::clone(&stopwatch.0);
        if let Some(mut register) = worker.log_register() {
            register.insert::<TimelyEventBuilder, _>("timely", move |_, events| {
                let Times { totals, started } = &mut *times.borrow_mut();
                for (at, event) in events.iter().flatten() {
                    match event {
                        TimelyEvent::Schedule(event) if event.start_stop == StartStop::Start => {
                            started.push((event.id, *at));
                        }
                        TimelyEvent::Schedule(event) => {
                            *totals.entry(event.id).or_default() +=
                                *at - started.pop().map_or(*at, |it| it.1);
                        }
                        TimelyEvent::Shutdown(event) => _ = totals.remove(&event.id),
                        _ => {}
                    }
                }
            });
        }
        stopwatch
    }

    /// After a panic, the operator that it came from.
    pub fn unfinished(&self, worker: &timely::worker::Worker) -> Option<usize> {
        worker.log_register()?.flush();
        self.0.borrow().started.last().map(|it| it.0)
    }

    /// As of the end of the last step.
    pub fn total(&self, operators: std::ops::Range<usize>) -> Duration {
        let times = self.0.borrow();
        operators.filter_map(|id| times.totals.get(&id)).sum()
    }
}
