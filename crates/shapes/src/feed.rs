//! One subscription to a relation, whose updates go to the logs of all its shapes.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use freshet_bind::{Subscribe, SubscribeSource};
use freshet_catalog::Object;
use freshet_coordinator::{Collection, Coordinator};
use freshet_expr::Scalar;
use freshet_repr::{
    Arena, CollectionId, Column, Datum, Diff, Error, Interrupt, Result, Row, RowRef, Time, TimeZone,
};
use freshet_session::{Event, SessionContext, Settings, Subscription, Transaction, stalls_beneath};
use freshet_storage::{Hold, ReadAt};
use parking_lot::Mutex;

use crate::ShapeContext;
use crate::definition::Definition;
use crate::log::{Log, Offset};
use crate::matcher::{Matcher, Pinned};
use crate::message::Writer;
use crate::spool::{Piece, Spool};
use freshet_bind::key_of;

/// How long one filter may keep the others waiting over one row.
const FILTER_TIME: Duration = Duration::from_secs(1);

/// The history that a restart can replay: that of so many microseconds, within so many bytes.
const REPLAYABLE_TIME: Time = 60_000_000;
const REPLAYABLE_BYTES: u64 = 256 << 20;
/// Each move of its start costs a commit.
const REPLAYABLE_STEP: Time = 15_000_000;

/// A shape with its log.
pub type Follower = (Arc<Definition>, Arc<Log>);

pub struct Feed {
    coordinator: Arc<Coordinator>,
    collection: Arc<Collection>,
    /// As its subscription began with them.
    columns: Vec<Column>,
    key: Option<Vec<usize>>,
    spool: Arc<Spool>,
    /// The last time that all logs have.
    time: AtomicU64,
    /// That of the last update.
    changed_at: AtomicU64,
    /// At the earliest time that a bookmark of its shapes may have. It outlasts the subscription,
    /// which for a view ends while the server shuts down.
    replayable: Mutex<Hold>,
    state: Mutex<State>,
}

struct State {
    /// Why it has ended, once it has.
    subscription: Result<Subscription>,
    /// At the last time that all logs have.
    hold: Hold,
    members: HashMap<u64, Member>,
    matcher: Matcher,
    joined: u64,
    /// The relation as the catalog last had it.
    relation: (CollectionId, Option<Arc<Object>>),
}

struct Member {
    definition: Arc<Definition>,
    log: Arc<Log>,
    pinned: Pinned,
}

/// The messages of the commit that is being handed out, by member. A log takes only whole commits.
#[derive(Default)]
struct OpenCommit {
    time: Time,
    pieces: BTreeMap<u64, Vec<Piece>>,
}

impl OpenCommit {
    fn close(&mut self, state: &State) {
        for (number, pieces) in std::mem::take(&mut self.pieces) {
            if let Some(member) = state.members.get(&number) {
                member.log.append(self.time, pieces);
            }
        }
    }
}

impl Feed {
    /// Gives the changes after `time` to some shapes, which must all be of one version of a relation.
    pub fn start(
        transaction: &Transaction,
        time: Time,
        followers: Vec<Follower>,
        spool: &Arc<Spool>,
        (session_context, settings): (&SessionContext, &Settings),
    ) -> Result<Arc<Feed>> {
        let (definition, _) = followers.first().ok_or_else(|| Error::internal("no shape"))?;
        let subscribe = Subscribe {
            source: match &definition.query {
                Some(query) => SubscribeSource::Query(query.0.clone()),
                None => SubscribeSource::Durable(definition.collection),
            },
            // Each request is checked instead.
            needs: Default::default(),
            provenance: Default::default(),
            columns: definition.columns.clone(),
            upsert_key: None,
            snapshot: false,
            progress: false,
            as_of: Some(Scalar::int8(time as i64)),
            up_to: None,
        };
        let mut subscription =
            Subscription::start(transaction, subscribe, &[], session_context, settings)?;
        definition.key.iter().for_each(|key| subscription.keep_together(key.clone()));
        let collection = Arc::clone(subscription.collection());
        let (hold, mut replayable) = (collection.shard.hold(time)?, collection.shard.hold(time)?);
        if definition.query.is_some() {
            replayable.advance(Time::MAX);
        }
        let (members, matcher, joined) = Default::default();
        let relation = (definition.collection, None);
        let mut state =
            State { subscription: Ok(subscription), hold, members, matcher, joined, relation };
        followers.iter().for_each(|follower| state.add(follower.clone()));
        let feed = Arc::new(Feed {
            coordinator: Arc::clone(transaction.coordinator()),
            collection,
            columns: definition.columns.clone(),
            key: definition.key.clone(),
            spool: Arc::clone(spool),
            time: AtomicU64::new(time),
            changed_at: AtomicU64::new(0),
            replayable: Mutex::new(replayable.at_first_within(REPLAYABLE_BYTES)),
            state: Mutex::new(state),
        });

        let (follower, thread) = (Arc::clone(&feed), std::thread::Builder::new());
        let follow = move || {
            let advance = || follower.advance().map(|_| None::<()>);
            while follower.collection.shard.wait_for(Interrupt::POLL, advance).is_ok() {}
        };
        thread
            .name("shapes".into())
            .stack_size(freshet_repr::stack::size())
            .spawn(freshet_repr::vital(follow))
            .map_err(Error::internal)?;
        Ok(feed)
    }

    /// `None` if it has ended, or may be about to because a type has changed.
    pub fn join(self: &Arc<Self>, definition: &Arc<Definition>) -> Option<(Arc<Feed>, Arc<Log>)> {
        let mut state = self.state.lock();
        let is_alike = self.columns == definition.columns && self.key == definition.key;
        if state.subscription.is_err() || !is_alike {
            return None;
        }
        let log = Arc::new(Log::after(Offset::after(self.time()), Vec::new()));
        state.add((Arc::clone(definition), Arc::clone(&log)));
        Some((Arc::clone(self), log))
    }

    pub fn leave(&self, log: &Arc<Log>) {
        let mut state = self.state.lock();
        let found = state.members.iter().find(|(_, member)| Arc::ptr_eq(&member.log, log));
        if let Some(number) = found.map(|(number, _)| *number) {
            state.remove(number);
        }
    }

    pub fn is_running(&self) -> bool {
        self.state.lock().subscription.is_ok()
    }

    /// The earliest `timestamptz` since which a source beneath it has been stalled or paused.
    pub fn stale_since(&self) -> Option<i64> {
        let stalls = stalls_beneath(&self.coordinator, &self.collection, &TimeZone::UTC);
        stalls.first().map(|(since, _)| *since)
    }

    /// The last time that all logs have.
    pub fn time(&self) -> Time {
        self.time.load(Ordering::Acquire)
    }

    /// The time up to which the bookmarks of its shapes should move, if they should.
    pub fn due_bookmark(&self) -> Option<Time> {
        let (held, shard) = (self.replayable.lock().time(), &self.collection.shard);
        let aged = self.coordinator.new_stamp().saturating_sub(REPLAYABLE_TIME);
        let has_changed = self.changed_at.load(Ordering::Relaxed).max(shard.redefined_at()) > held;
        let due = if shard.since() > held {
            self.time()
        } else if has_changed && aged > held + REPLAYABLE_STEP {
            aged.min(self.time())
        } else {
            held
        };
        (due > held).then_some(due)
    }

    /// Gives up the history up to `time`, once the bookmarks have moved there.
    pub fn release(&self, time: Time) {
        if let Ok(hold) = self.collection.shard.hold(time) {
            *self.replayable.lock() = hold.at_first_within(REPLAYABLE_BYTES);
        }
    }

    /// Waits until the logs have every commit that has been acknowledged.
    pub fn catch_up(&self, interrupt: &Interrupt) -> Result<()> {
        let now = self.coordinator.snapshot().time();
        let has_arrived = || Ok((self.advance()? >= now).then_some(()));
        while self.collection.shard.wait_for(Interrupt::POLL, has_arrived)?.is_none() {
            interrupt.check()?;
        }
        Ok(())
    }

    /// Hands out what has happened so far, and returns the time up to which that is.
    fn advance(&self) -> Result<Time> {
        let (mut state, now) = (self.state.lock(), self.coordinator.now());
        let advanced = catch_unwind(AssertUnwindSafe(|| self.advance_to(now, &mut state)));
        let advanced = advanced.unwrap_or_else(|_| Err(Error::internal("a shape has panicked")));
        if let Err(error) = &advanced {
            tracing::debug!(%error, "the shapes of a relation have ended");
            state.subscription = Err(error.clone());
            state.hold.advance(Time::MAX);
            state.members.drain().for_each(|(_, member)| member.log.close());
        }
        advanced.map(|()| state.hold.time())
    }

    fn advance_to(&self, now: Time, state: &mut State) -> Result<()> {
        let catalog = self.coordinator.catalog();
        let present = catalog.owner_of(state.relation.0).cloned();
        if present.as_ref().map(Arc::as_ptr) != state.relation.1.as_ref().map(Arc::as_ptr) {
            if let Some(view) = present.as_ref().filter(|it| it.item.view().is_some())
                && self.key.is_some()
                && key_of(view, &catalog)? != self.key
            {
                freshet_repr::bail!(SERIALIZATION_FAILURE, "the view has got another key");
            }
            // Those who wait ask again, and so learn what has become of their shape.
            state.relation.1 = present;
            state.members.values().for_each(|member| member.log.wake());
        }
        let mut open = OpenCommit::default();
        loop {
            let subscription = state.subscription.as_mut().map_err(|error| error.clone())?;
            if state.members.is_empty() {
                freshet_repr::bail!(SERIALIZATION_FAILURE, "the shape has just ended");
            }
            let event = subscription.next(Some(Instant::now()), &Interrupt::default())?;
            let Some(reached) = subscription.delivered() else { continue };
            let is_within_time = subscription.is_within_time();
            if let Event::Rows(rows) = &event {
                let updates = Vec::from_iter(rows.iter().filter_map(split));
                for updates in updates.chunk_by(|a, b| a.0 == b.0) {
                    if updates[0].0 != open.time {
                        open.close(state);
                        open.time = updates[0].0;
                        self.changed_at.store(open.time, Ordering::Relaxed);
                    }
                    self.distribute(updates, &mut open, state);
                }
            }
            if is_within_time {
                continue;
            }
            open.close(state);
            state.hold.advance(reached);
            self.time.fetch_max(reached, Ordering::Release);
            if reached >= now || !matches!(event, Event::Rows(_)) {
                return Ok(());
            }
        }
    }

    /// A shape for which anything fails ends alone.
    fn distribute(
        &self,
        updates: &[(Time, RowRef<'_>, Diff)],
        open: &mut OpenCommit,
        state: &mut State,
    ) {
        let (context, mut arena) = (ShapeContext::default(), Arena::new());
        let mut shares = BTreeMap::<u64, Option<Vec<_>>>::new();
        for (_, row, diff) in updates {
            arena.reset();
            let values = Vec::from_iter(row.iter());
            for number in state.matcher.candidates(&values, &arena) {
                let share = shares.entry(number).or_insert_with(|| Some(Vec::new()));
                let Some(updates) = share else { continue };
                context.interrupt.set_timeout(Some(FILTER_TIME));
                match state.members[&number].definition.filter.eval(&values, &arena, &context) {
                    Ok(Datum::Bool(true)) => updates.push((*row, *diff)),
                    Ok(_) => {}
                    Err(_) => *share = None,
                }
            }
        }
        for (number, share) in shares {
            let member = &state.members[&number];
            let pieces = open.pieces.entry(number).or_default();
            let written = share.map(|updates| self.write(member, open.time, &updates, pieces));
            if !matches!(written, Some(Ok(()))) {
                tracing::debug!(
                    ?written,
                    "a shape has ended: its filter or its messages have failed"
                );
                state.remove(number);
            }
        }
    }

    fn write(
        &self,
        member: &Member,
        time: Time,
        updates: &[(RowRef<'_>, Diff)],
        pieces: &mut Vec<Piece>,
    ) -> Result<()> {
        let mut writer = Writer::new(&member.definition, &self.spool, Some(time));
        writer.go_on_after(std::mem::take(pieces));
        if let Some(key) = &member.definition.key {
            writer.change(updates, key)?;
        } else {
            for (row, diff) in updates {
                let copies = self.copies(*row, time)?;
                writer.recount(*row, copies - diff, copies)?;
            }
        }
        writer.finish().map(|all| *pieces = all)
    }

    /// How often a view has the row.
    fn copies(&self, row: RowRef<'_>, time: Time) -> Result<Diff> {
        let mut scan = self.collection.shard.scan_view_prefix(ReadAt::committed(time), row);
        let mut copies = 0;
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            copies += chunk.iter().map(|update| update.diff).sum::<Diff>();
        }
        Ok(copies)
    }
}

/// A row of a subscription.
fn split(row: &Row) -> Option<(Time, RowRef<'_>, Diff)> {
    let mut datums = row.iter();
    match (datums.next()?, datums.next()?) {
        (Datum::Int(time), Datum::Int(diff)) => Some((time as Time, datums.rest(), diff)),
        _ => None,
    }
}

impl State {
    fn add(&mut self, (definition, log): Follower) {
        let pinned = Pinned::by(&definition.filter, &ShapeContext::default());
        self.joined += 1;
        self.matcher.insert(self.joined, &pinned);
        self.members.insert(self.joined, Member { definition, log, pinned });
    }

    fn remove(&mut self, number: u64) {
        if let Some(member) = self.members.remove(&number) {
            self.matcher.remove(number, &member.pinned);
            member.log.close();
        }
    }
}
