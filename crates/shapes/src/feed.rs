//! One subscription to a relation, whose updates go to the logs of all its shapes.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_bind::{Subscribe, SubscribeSource};
use freshet_catalog::Object;
use freshet_coordinator::{Collection, Coordinator};
use freshet_repr::{
    Arena, CollectionId, Column, Datum, Diff, Error, Interrupt, Result, Row, RowRef, Time,
};
use freshet_session::{Event, SessionContext, Settings, Subscription, Transaction};
use freshet_storage::{Hold, ReadAt};
use parking_lot::Mutex;

use crate::ShapeContext;
use crate::definition::Definition;
use crate::log::Log;
use crate::matcher::{Matcher, Pinned};
use crate::message::Writer;
use crate::spool::{Piece, Spool};

/// How long one filter may keep the others waiting over one row.
const FILTER_TIME: Duration = Duration::from_secs(1);

pub struct Feed {
    coordinator: Arc<Coordinator>,
    collection: Arc<Collection>,
    /// As its subscription began with them.
    columns: Vec<Column>,
    spool: Arc<Spool>,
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
    /// With its first shape.
    pub fn start(
        transaction: &Transaction,
        definition: &Arc<Definition>,
        spool: &Arc<Spool>,
        (session_context, settings): (&SessionContext, &Settings),
    ) -> Result<(Arc<Feed>, Arc<Log>)> {
        let subscribe = Subscribe {
            source: SubscribeSource::Durable(definition.collection),
            // Each request is checked instead.
            needs: Default::default(),
            columns: definition.columns.clone(),
            upsert_key: None,
            snapshot: false,
            progress: false,
            as_of: None,
            up_to: None,
        };
        let mut subscription =
            Subscription::start(transaction, subscribe, &[], session_context, settings)?;
        definition.key.iter().for_each(|key| subscription.keep_together(key.clone()));
        let collection = Arc::clone(subscription.collection());
        let hold = collection.shard.hold(transaction.time())?;
        let (members, matcher, joined) = Default::default();
        let relation = (definition.collection, None);
        let mut state =
            State { subscription: Ok(subscription), hold, members, matcher, joined, relation };
        let log = state.add(definition);
        let (coordinator, spool) = (Arc::clone(transaction.coordinator()), Arc::clone(spool));
        let columns = definition.columns.clone();
        let feed =
            Arc::new(Feed { coordinator, collection, columns, spool, state: Mutex::new(state) });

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
        Ok((feed, log))
    }

    /// `None` if it has ended, or may be about to because a type has changed.
    pub fn join(self: &Arc<Self>, definition: &Arc<Definition>) -> Option<(Arc<Feed>, Arc<Log>)> {
        let mut state = self.state.lock();
        let serves = state.subscription.is_ok() && self.columns == definition.columns;
        serves.then(|| (Arc::clone(self), state.add(definition)))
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

    /// The last time that all logs have.
    pub fn time(&self) -> Time {
        self.state.lock().hold.time()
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
            state.subscription = Err(error.clone());
            state.hold.advance(Time::MAX);
            state.members.drain().for_each(|(_, member)| member.log.close());
        }
        advanced.map(|()| state.hold.time())
    }

    fn advance_to(&self, now: Time, state: &mut State) -> Result<()> {
        let present = self.coordinator.catalog().owner_of(state.relation.0).cloned();
        if present.as_ref().map(Arc::as_ptr) != state.relation.1.as_ref().map(Arc::as_ptr) {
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
                    }
                    self.distribute(updates, &mut open, state);
                }
            }
            if is_within_time {
                continue;
            }
            open.close(state);
            state.hold.advance(reached);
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
            if share.is_none_or(|updates| self.write(member, open.time, &updates, pieces).is_err())
            {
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
    fn add(&mut self, definition: &Arc<Definition>) -> Arc<Log> {
        let log = Arc::new(Log::after(self.hold.time()));
        let pinned = Pinned::by(&definition.filter, &ShapeContext::default());
        self.joined += 1;
        self.matcher.insert(self.joined, &pinned);
        let member = Member { definition: Arc::clone(definition), log: Arc::clone(&log), pinned };
        self.members.insert(self.joined, member);
        log
    }

    fn remove(&mut self, number: u64) {
        if let Some(member) = self.members.remove(&number) {
            self.matcher.remove(number, &member.pinned);
            member.log.close();
        }
    }
}
