//! Letting a running dataflow take over the shard of another view.
//!
//! The dataflow completes the time of the handover in its own shard, and then waits, also for the
//! view's former plan. The view gets the difference between the two shards at that time, and all
//! later output.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use freshet_repr::{Result, Time, Update};
use freshet_storage::{Hold, ReadAt, Scan, Shard, ViewWriter, view_order};

use super::{Mailbox, Recipe};
use crate::collection::Following;

/// The rows that one step compares, so that other dataflows have their turns.
const STEP_ROWS: usize = 4096;

pub struct Handover {
    pub time: Time,
    /// The dataflow's own shard for each view.
    own: Vec<(Arc<Shard>, Hold)>,
    /// Empty until the views are complete up to the time.
    parts: Vec<Part>,
    _followings: Vec<Following>,
}

struct Part {
    old: Rows,
    new: Rows,
    writer: ViewWriter,
}

/// The contents of a shard, in their stored order.
struct Rows {
    scan: Option<Scan>,
    ready: VecDeque<Update>,
}

impl Rows {
    fn peek(&mut self) -> Result<Option<&Update>> {
        while let Some(scan) = self.scan.as_mut().filter(|_| self.ready.is_empty()) {
            match scan.next_chunk(|_| false)? {
                Some(chunk) => self.ready = chunk.into(),
                None => self.scan = None,
            }
        }
        Ok(self.ready.front())
    }
}

impl Handover {
    pub fn new(time: Time, own: Vec<Arc<Shard>>, recipe: &Recipe, mailbox: &Mailbox) -> Handover {
        let own = own.into_iter().map(|shard| (Arc::clone(&shard), shard.hold_earliest(time)));
        let followings = recipe.views().iter().map(|view| view.follow(mailbox)).collect();
        Handover { time, own: own.collect(), parts: Vec::new(), _followings: followings }
    }

    fn begin(&mut self, recipe: &Recipe) -> Result<()> {
        let rows = |shard: &Arc<Shard>, time| Rows {
            // A view that has started afresh has nothing before then.
            scan: (shard.since() <= time).then(|| shard.scan(ReadAt::committed(time))),
            ready: VecDeque::new(),
        };
        let writers = recipe.views().iter().zip(recipe.take_views(self.time)?);
        for ((view, writer), (own, _)) in writers.zip(&self.own) {
            let last = self.time.min(view.shard.upper()) - 1;
            let (old, new) = (rows(&view.shard, last), rows(own, self.time));
            self.parts.push(Part { old, new, writer });
        }
        Ok(())
    }

    /// Call it once the dataflow has completed the time, and no view is switching. Returns whether
    /// it is done.
    pub fn step(&mut self, recipe: &Recipe) -> Result<bool> {
        if self.parts.is_empty() {
            self.begin(recipe)?;
        }
        for part in &mut self.parts {
            if !part.step(self.time)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn finish(self) -> Result<Vec<ViewWriter>> {
        let complete = |Part { mut writer, .. }| writer.advance(self.time + 1).map(|()| writer);
        self.parts.into_iter().map(complete).collect()
    }
}

impl Part {
    fn step(&mut self, time: Time) -> Result<bool> {
        let mut difference = Vec::new();
        for _ in 0..STEP_ROWS {
            let order = match (self.old.peek()?, self.new.peek()?) {
                (Some(old), Some(new)) => view_order(old, new),
                (Some(_), None) => Ordering::Less,
                (None, Some(_)) => Ordering::Greater,
                (None, None) => return self.writer.push(difference).map(|()| true),
            };
            let old = self.old.ready.pop_front_if(|_| order.is_le());
            let new = self.new.ready.pop_front_if(|_| order.is_ge());
            let count = |update: &Option<Update>| update.as_ref().map_or(0, |it| it.diff);
            let diff = count(&new) - count(&old);
            difference.extend(new.or(old).filter(|_| diff != 0).map(|it| Update {
                time,
                diff,
                ..it
            }));
        }
        self.writer.push(difference).map(|()| false)
    }
}
