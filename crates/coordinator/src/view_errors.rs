//! The errors that a view holds, and where they come from.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_repr::{CollectionId, Interrupt, Result, Row, Time, Update};
use freshet_storage::ReadAt;

use crate::Collection;

/// What has been found of the cause of an error.
#[derive(Clone, Default)]
pub struct Culprit {
    pub expression: Option<String>,
    /// Of the rows that it fails on, by their tables.
    pub keys: Vec<(CollectionId, String)>,
}

/// With its error, and the end of its use.
pub(crate) type KeptCulprit = (Row, Culprit, Instant);

impl Collection {
    /// So that a client which asks again and again does not search each time.
    pub fn keep_culprit(&self, error: &Row, culprit: &Culprit, duration: Duration) {
        *self.culprit.lock() = Some((error.clone(), culprit.clone(), Instant::now() + duration));
    }

    pub fn recent_culprit(&self, error: &Row) -> Option<Culprit> {
        let (known, culprit, end) = self.culprit.lock().clone()?;
        (known == *error && Instant::now() < end).then_some(culprit)
    }

    /// Shows `each` its errors at `time`, or at the nearest time that it has, for as long as that returns true.
    pub fn visit_errors(
        &self,
        time: Time,
        interrupt: &Interrupt,
        mut each: impl FnMut(Update) -> bool,
    ) -> Result<()> {
        if !self.shard.is_view() || !self.shard.may_have_errors() || !self.is_built() {
            return Ok(());
        }
        let hold = self.shard.hold_earliest(time.min(self.shard.upper() - 1));
        let mut scan = self.shard.scan_errors(ReadAt::committed(hold.time()));
        while let Some(errors) = scan.next_chunk(|_| false)? {
            interrupt.check()?;
            if !errors.into_iter().all(&mut each) {
                break;
            }
        }
        Ok(())
    }

    /// The view that has not got the error from one of its inputs: this one, or one beneath it.
    pub fn origin_of(
        self: &Arc<Self>,
        error: &Row,
        time: Time,
        interrupt: &Interrupt,
    ) -> Result<Arc<Collection>> {
        let (mut origin, mut seen) = (Arc::clone(self), BTreeSet::new());
        'down: loop {
            for input in origin.inputs().into_iter().filter(|input| seen.insert(input.shard.id)) {
                let mut has_it = false;
                input.visit_errors(time, interrupt, |own| {
                    has_it = own.row == *error;
                    own.row.bytes() < error.bytes()
                })?;
                if has_it {
                    origin = input;
                    continue 'down;
                }
            }
            return Ok(origin);
        }
    }
}
