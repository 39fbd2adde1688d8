//! Letting a running dataflow take over the shard of another view.
//!
//! The dataflow completes the time of the handover in its own shard, and then waits. The view gets
//! the difference between the two shards at that time, and all later output.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use freshet_repr::{Result, Time, Update};
use freshet_storage::{Hold, ReadAt, Scan, Shard, ViewWriter, view_order};

/// The rows that one step compares, so that other dataflows have their turns.
const STEP_ROWS: usize = 4096;

pub struct Handover {
    pub time: Time,
    /// One for each view of the dataflow.
    parts: Vec<Part>,
}

struct Part {
    old: Rows,
    new: Rows,
    writer: ViewWriter,
    _hold: Hold,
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
    /// Each part has the dataflow's own shard, the view's, and the writer of the view's.
    pub fn new<'a>(
        time: Time,
        parts: impl Iterator<Item = ((&'a Arc<Shard>, &'a Arc<Shard>), ViewWriter)>,
    ) -> Handover {
        let rows = |shard: &Arc<Shard>, time| Rows {
            // A view that has started afresh has nothing before then.
            scan: (shard.since() <= time).then(|| shard.scan(ReadAt::committed(time))),
            ready: VecDeque::new(),
        };
        let part = |((own, view), writer): ((&Arc<Shard>, _), _)| Part {
            _hold: own.hold_earliest(time),
            old: rows(view, time - 1),
            new: rows(own, time),
            writer,
        };
        Handover { time, parts: parts.map(part).collect() }
    }

    /// Call it once the dataflow has completed the time. Returns whether it is done.
    pub fn step(&mut self) -> Result<bool> {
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
