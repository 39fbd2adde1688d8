//! Reading the shards of a [`Plan`] side by side, one time after the other.
//!
//! Each time becomes a transaction, with two exceptions. Times at which a view has an error wait, and go with
//! the first at which none has. And no catalog of the past is kept, so a stream that starts before a relation was
//! rewritten or redefined sends all up to then as one: its *crossing*. Either way, the subscriber only ever has a state that the
//! publisher has had.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::sync::Arc;

use freshet_coordinator::{Collection, Coordinator, Snapshot};
use freshet_expr::Context;
use freshet_repr::{Diff, Error, Interrupt, ObjectId, Result, Row, Time, Update};
use freshet_storage::{Changes, Hold, ReadAt};

use crate::batch::Batch;
use crate::{Encoder, Outlet, Plan};

pub struct Stream<'a> {
    coordinator: &'a Coordinator,
    plan: Plan,
    leaves: Vec<Leaf>,
    batch: Batch<'a>,
    /// All earlier times have been sent.
    position: Time,
    /// The last time of what is in the batch, or of the crossing.
    open: Option<Time>,
    /// Those that the views have at that time, by leaf.
    errors: BTreeMap<(usize, Row), Diff>,
    /// Of a view that is not being maintained.
    failure: Option<Error>,
}

struct Leaf {
    target: usize,
    collection: Arc<Collection>,
    order: Option<Vec<usize>>,
    hold: Hold,
    changes: Changes,
    unread: VecDeque<Update>,
    /// For a view, until its errors from before the first change have been read.
    needs_errors: bool,
    /// Whether a truncation reaches the subscriber as deletions, since other leaves keep their rows.
    deletes_truncated: bool,
}

impl Leaf {
    /// The time of its next update or truncation.
    fn peek(&mut self, upper: Time) -> Result<Option<Time>> {
        while self.unread.is_empty() && self.changes.position() < upper {
            if self.changes.is_truncating() && !self.deletes_truncated {
                return Ok(Some(self.changes.position()));
            }
            self.unread = self.changes.next_chunk(upper)?.into();
        }
        Ok(self.unread.front().map(|update| update.time))
    }

    fn arranged(&self, update: Update) -> Row {
        let Some(order) = &self.order else { return update.row };
        let values = Vec::from_iter(update.row.iter());
        Row::pack(order.iter().filter_map(|at| values.get(*at).copied()))
    }
}

/// Whether a stream of these publications sends the snapshot's time only together with later ones.
pub fn is_paused_at(
    snapshot: &Snapshot,
    (database, publications): (ObjectId, &[String]),
    interrupt: &Interrupt,
) -> Result<bool> {
    let (catalog, time) = (snapshot.catalog(), snapshot.time());
    let publications =
        publications.iter().filter_map(|name| catalog.publication_named(database, name).ok());
    let views = publications
        .flat_map(|it| catalog.published(it))
        .filter_map(|it| snapshot.collection(it.relation.item.view()?.collection));
    for view in views {
        if !view.wait_until_readable(time, interrupt)? {
            continue;
        }
        let mut scan = view.shard.scan_errors(ReadAt::committed(time));
        while let Some(errors) = scan.next_chunk(|_| false)? {
            if !errors.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

impl<'a> Stream<'a> {
    /// `wake` is called when there may be more to send.
    pub fn new(
        coordinator: &'a Coordinator,
        (plan, position): (Plan, Time),
        (context, interrupt): (&'a dyn Context, &'a Interrupt),
        wake: &Arc<dyn Fn() + Send + Sync>,
    ) -> Stream<'a> {
        let mut batch =
            Batch::new(coordinator.scratch_space(), plan.targets.len(), context, interrupt);
        let (mut leaves, mut open) = (Vec::new(), None);
        for (number, target) in plan.targets.iter().enumerate() {
            let start = position.max(target.since);
            for (collection, order) in &target.leaves {
                let (shard, hold) = (&collection.shard, collection.shard.hold_earliest(start - 1));
                // A view that has been built anew lacks the history. A table does only from before it was published.
                let is_new = shard.is_view() && hold.time() >= start;
                let changed_at = [shard.valid_from(), shard.redefined_at()]
                    .into_iter()
                    .filter(|it| *it <= plan.time)
                    .chain(is_new.then(|| hold.time()));
                if let Some(time) = changed_at.max().filter(|it| *it >= start) {
                    open = open.max(Some(time));
                    batch.cross(number, is_new);
                }
                shard.watch(wake);
                leaves.push(Leaf {
                    target: number,
                    collection: Arc::clone(collection),
                    order: order.clone(),
                    changes: shard.changes(hold.time() + 1),
                    hold,
                    unread: VecDeque::new(),
                    needs_errors: shard.is_view(),
                    deletes_truncated: target.truncates
                        && (target.leaves.len() > 1 || target.is_filtered_by_policies),
                });
            }
        }
        Stream {
            coordinator,
            plan,
            leaves,
            batch,
            position,
            open,
            errors: BTreeMap::new(),
            failure: None,
        }
    }

    pub fn position(&self) -> Time {
        self.position
    }

    /// Why nothing can be sent for now.
    pub fn pause(&self) -> Option<Error> {
        self.failure
            .clone()
            .or_else(|| self.errors.keys().next().map(|(_, row)| Error::from_row(row.as_ref())))
    }

    /// Gives up the history that has been sent.
    pub fn release(&mut self) {
        self.leaves.iter_mut().for_each(|leaf| leaf.hold.advance(self.position - 1));
    }

    /// The first time that some relation has not completed.
    fn upper(&mut self, now: Time) -> Time {
        let mut upper = now + 1;
        self.failure = None;
        for Leaf { collection, hold, .. } in
            self.leaves.iter().filter(|it| it.collection.shard.is_view())
        {
            collection.hurry();
            let own = collection.complete_upper(now);
            if own <= now {
                collection.catch_up();
                self.failure = self.failure.take().or(collection.check_maintained().err());
            }
            // One that has just been added holds up no earlier time.
            upper = upper.min(own.max(hold.time()));
        }
        upper
    }

    /// Sends all that is complete. False once it takes a new plan to go on from [`Stream::position`].
    pub fn advance(&mut self, encoder: &mut Encoder<'_>, outlet: &mut dyn Outlet) -> Result<bool> {
        let now = self.coordinator.now();
        let end = self.plan.end.get().copied().unwrap_or(Time::MAX);
        let is_dropped = end <= now
            && self
                .leaves
                .iter()
                .any(|it| it.collection.is_dropped() && it.collection.shard.is_view());
        let (upper, mut next) = (self.upper(now).min(end), BinaryHeap::new());
        for (number, leaf) in self.leaves.iter_mut().enumerate() {
            if leaf.needs_errors && leaf.hold.time() < upper {
                let mut scan =
                    leaf.collection.shard.scan_errors(ReadAt::committed(leaf.hold.time()));
                while let Some(chunk) = scan.next_chunk(|_| false)? {
                    self.errors.extend(chunk.into_iter().map(|it| ((number, it.row), it.diff)));
                }
                leaf.needs_errors = false;
            }
            next.extend(leaf.peek(upper)?.map(|time| Reverse((time, number))));
        }
        loop {
            let time = next.peek().map_or(upper, |it| it.0.0);
            if let Some(open) = self.open.take_if(|open| *open < time && self.errors.is_empty()) {
                self.send(open, encoder, outlet)?;
            }
            let Some(Reverse((time, number))) = next.pop() else { break };
            self.open = self.open.max(Some(time));
            next.extend(
                self.gather(number, time, upper, outlet)?.map(|time| Reverse((time, number))),
            );
        }
        if self.open.is_none() {
            self.position = self.position.max(upper);
        }
        Ok(end > now || (upper < end && !is_dropped && self.failure.is_none()))
    }

    /// Puts a leaf's updates of one time into the batch, and returns its next time.
    fn gather(
        &mut self,
        number: usize,
        time: Time,
        upper: Time,
        outlet: &mut dyn Outlet,
    ) -> Result<Option<Time>> {
        let leaf = &mut self.leaves[number];
        let target = (leaf.target, &self.plan.targets[leaf.target]);
        loop {
            while let Some(update) = leaf.unread.pop_front_if(|it| it.time == time) {
                let diff = update.diff;
                if !update.is_error {
                    self.batch.add(target, &leaf.arranged(update), diff)?;
                } else if let error = (number, update.row)
                    && let count = self.errors.remove(&error).unwrap_or(0) + diff
                    && count != 0
                {
                    self.errors.insert(error, count);
                }
            }
            outlet.tend()?;
            match leaf.peek(upper)? {
                Some(next) if next == time && leaf.unread.is_empty() => {
                    leaf.changes.skip_truncation();
                    target.1.truncates.then(|| self.batch.truncate(leaf.target));
                }
                Some(next) if next == time => {}
                next => return Ok(next),
            }
        }
    }

    fn send(
        &mut self,
        time: Time,
        encoder: &mut Encoder<'_>,
        outlet: &mut dyn Outlet,
    ) -> Result<()> {
        for number in self.batch.take_stale() {
            self.batch.truncate(number);
            for leaf in self.leaves.iter().filter(|it| it.target == number) {
                let mut scan = leaf.collection.shard.scan(ReadAt::committed(time));
                while let Some(chunk) = scan.next_chunk(|_| false)? {
                    for update in chunk.into_iter().filter(|it| !it.is_error) {
                        let diff = update.diff;
                        self.batch.add(
                            (number, &self.plan.targets[number]),
                            &leaf.arranged(update),
                            diff,
                        )?;
                    }
                    outlet.tend()?;
                }
            }
        }
        self.batch.send(&self.plan.targets, &mut encoder.transaction(time, outlet))?;
        self.position = time + 1;
        Ok(())
    }
}
