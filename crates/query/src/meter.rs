//! What `EXPLAIN` learns of an operator: how it works, and under `ANALYZE` what it has done.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use freshet_batch::Tally;
use freshet_plan::{Actual, Annotation, Method};
use freshet_repr::Result;

use crate::Rows;

#[derive(Default)]
struct Readings {
    method: RefCell<Option<Method>>,
    actual: Cell<Actual>,
    /// Of the rows that it has given in batches.
    tallies: RefCell<Vec<Tally>>,
}

/// The default does nothing.
#[derive(Clone, Default)]
pub struct Meter(Option<Rc<Readings>>);

impl Meter {
    pub fn running() -> Meter {
        Meter(Some(Rc::default()))
    }

    pub fn is_running(&self) -> bool {
        self.0.is_some()
    }

    pub fn describe(&self, method: impl FnOnce() -> Method) {
        self.0.as_ref().map(|readings| readings.method.replace(Some(method())));
    }

    fn update(&self, change: impl FnOnce(&mut Actual)) {
        if let Some(readings) = &self.0 {
            let mut actual = readings.actual.get();
            change(&mut actual);
            readings.actual.set(actual);
        }
    }

    /// `time` is what it took before its first batch. The rest counts for the operator that pulls them.
    pub fn note_batches(&self, tally: &Tally, time: Duration) {
        self.0.iter().for_each(|readings| readings.tallies.borrow_mut().push(Tally::clone(tally)));
        self.update(|actual| {
            actual.loops += 1;
            actual.times.iter_mut().for_each(|sum| *sum += time);
        });
    }

    pub fn note_spill(&self) {
        self.update(|actual| actual.has_spilled = true);
    }

    pub fn measure(&self, open: impl FnOnce() -> Result<Rows>) -> Result<Rows> {
        if !self.is_running() {
            return open();
        }
        let (meter, start) = (self.clone(), Instant::now());
        let mut rows = open()?;
        let (mut owed, mut is_first) = (start.elapsed(), true);
        meter.update(|actual| actual.loops += 1);
        Ok(Box::new(std::iter::from_fn(move || {
            let (start, next) = (Instant::now(), rows.next());
            let time = start.elapsed() + std::mem::take(&mut owed);
            meter.update(|actual| {
                let count = next.iter().flatten().map(|(_, count)| *count).sum();
                actual.rows = actual.rows.saturating_add(count);
                let times = &mut actual.times[usize::from(!std::mem::take(&mut is_first))..];
                times.iter_mut().for_each(|sum| *sum += time);
            });
            next
        })))
    }

    pub fn actual(&self) -> Option<Actual> {
        let Readings { actual, tallies, .. } = &**self.0.as_ref()?;
        let in_batches = tallies.borrow().iter().map(|tally| tally.load(Ordering::Relaxed)).sum();
        Some(Actual { rows: actual.get().rows.saturating_add_unsigned(in_batches), ..actual.get() })
    }
}

/// For each node of a plan, parents before their inputs: the meter that has its method, and the one
/// that counts its rows.
#[derive(Default)]
pub struct Profile(pub(crate) Vec<[Meter; 2]>);

impl Profile {
    pub fn annotations(&self, has_run: bool) -> Vec<Annotation> {
        let annotation = |[own, counting]: &[Meter; 2]| Annotation {
            method: own.0.as_ref().and_then(|readings| readings.method.borrow().clone()),
            actual: counting.actual().filter(|_| has_run),
        };
        self.0.iter().map(annotation).collect()
    }
}
