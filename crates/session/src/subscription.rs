//! `SUBSCRIBE`: following a shard. Subscribers of a relation share its shard and need no dataflow,
//! and one that is slow reads the log, so it takes no memory from the server.
//!
//! After `UPDATE t SET a = 2`, the `reader` finds a retraction and an insertion at one time. A sorter
//! puts them in order and adds up equal rows, and the `envelope` makes two differences of them, or one upsert.

mod envelope;
mod reader;

use freshet_bind::Provenance;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_bind::{Subscribe, SubscribeSource};
use freshet_catalog::{Catalog, Item, Needs, TableKey, TypeReliance, builtin};
use freshet_coordinator::{Collection, Coordinator, Question, TemporaryView, Watch};
use freshet_expr::{Literal, Scalar};
use freshet_plan::physical::Reliance;
use freshet_repr::{Error, Interrupt, ObjectId, Result, Row, Time, TimeZone, bail, error};
use freshet_storage::{Hold, ReadAt};

use self::envelope::{Envelope, Form};
use self::reader::{Contents, Reader};
use crate::executor::evaluate_time;
use crate::settings::Settings;
use crate::sources::{check_followed, source_tables, stalls_beneath};
use crate::transaction::{SessionContext, Transaction};

const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
/// How stale the time of a progress row may be. Subscribers that are this close share a tick.
const TICK_TOLERANCE: Duration = Duration::from_millis(100);
/// How long the subscriber's transaction may still read at its snapshot.
const SNAPSHOT_LIFETIME: Duration = Duration::from_secs(60);

/// Dropping it frees its dataflow and its hold on history.
pub struct Subscription {
    coordinator: Arc<Coordinator>,
    collection: Arc<Collection>,
    temporary: Option<Arc<TemporaryView>>,
    /// For the tables that it reads.
    watches: Vec<Watch>,
    hold: Hold,
    as_of: Time,
    up_to: Time,
    /// Of the contents at `as_of`, or without a snapshot of their errors, and then of the changes.
    reader: Reader,
    progress_due: Instant,
    /// It follows the rows of earlier times.
    failure: Option<Error>,
    allows_failed_sources: bool,
    /// The stalls that the client knows of, and the zone of their times.
    stalls: BTreeSet<(i64, Error)>,
    time_zone: TimeZone,
    needs: Needs,
    provenance: Provenance,
    types: TypeReliance,
    /// The role and its database, and the last catalog in which that had the `needs`.
    allowed: (ObjectId, ObjectId, Catalog),
}

pub enum Event {
    /// Output rows, perhaps none. They may end within a time; if not, any progress row follows.
    Rows(Vec<Row>),
    /// A source beneath it has stopped.
    Warning(Error),
    /// The deadline has passed.
    Idle,
    /// `UP TO` is reached.
    End,
}

impl Subscription {
    pub fn start(
        transaction: &Transaction,
        subscribe: Subscribe,
        parameters: &[Literal],
        session_context: &SessionContext,
        settings: &Settings,
    ) -> Result<Subscription> {
        if transaction.has_written() {
            let error = error!(
                ACTIVE_SQL_TRANSACTION,
                "SUBSCRIBE cannot run in a transaction that has written"
            );
            return Err(error.with_hint("Commit first."));
        }
        let Subscribe {
            source,
            needs,
            provenance,
            columns,
            upsert_key,
            snapshot: has_snapshot,
            progress,
            as_of,
            up_to,
        } = subscribe;
        let time = |time: Option<Scalar>| {
            time.map(|time| evaluate_time(time, parameters, &*session_context.context)).transpose()
        };
        let (is_from_now, as_of) = (as_of.is_none(), time(as_of)?.unwrap_or(transaction.time()));
        let up_to = time(up_to)?.unwrap_or(Time::MAX);
        if up_to < as_of && !is_from_now {
            bail!(INVALID_PARAMETER_VALUE, "UP TO {up_to} is before AS OF {as_of}");
        }

        let (coordinator, snapshot) = (transaction.coordinator(), transaction.snapshot());
        let (mut watches, mut primary_key, mut types) = (Vec::new(), None, TypeReliance::default());
        types.add_columns(&columns);
        let (collection, temporary, hold) = match source {
            SubscribeSource::Durable(id) => {
                let collection = snapshot
                    .collection(id)
                    .ok_or_else(|| Error::internal("a relation has no shard"))?;
                if let Some(Item::MaterializedView(view)) =
                    snapshot.catalog().owner_of(id).map(|it| &it.item)
                {
                    view.plan.check_all_stored()?;
                }
                if let Some(Item::Table(table)) = snapshot.catalog().owner_of(id).map(|it| &it.item)
                    && let TableKey::Primary { columns, .. } = &table.key
                {
                    primary_key = Some(columns);
                }
                let (columns, not_null, keys) =
                    ((0..columns.len()).collect(), Vec::new(), Vec::new());
                watches.extend(snapshot.watch(Reliance {
                    collection: id,
                    columns,
                    not_null,
                    keys,
                }));
                (Arc::clone(collection), None, collection.shard.hold(as_of)?)
            }
            SubscribeSource::Query(mut relation) => {
                relation.bind_parameters(parameters);
                types.add_query(&relation);
                let (cluster, context) = (session_context.cluster, &*session_context.context);
                let time_zone = context.time_zone().name().to_owned();
                let question = Question { relation: relation.clone(), time_zone, cluster };
                let plan = transaction
                    .planning(cluster, |it| freshet_plan::lower(relation, it, context))?;
                watches.extend(plan.relies_on.iter().filter_map(|it| snapshot.watch(it.clone())));
                let (view, hold) = TemporaryView::join_or_start(
                    coordinator,
                    snapshot,
                    (question, plan),
                    as_of,
                    &session_context.interrupt,
                )?;
                (Arc::clone(&view.collection), Some(view), hold)
            }
        };
        snapshot.expire_after(SNAPSHOT_LIFETIME);
        let (shard, at) = (&collection.shard, ReadAt::committed(as_of));
        let scan = match has_snapshot {
            true => Some(shard.scan(at)),
            false => shard.is_view().then(|| shard.scan_errors(at)),
        };
        // Only a sort can tell whether any other key is unique.
        let is_streamed = upsert_key.as_ref().is_none_or(|key| {
            primary_key.is_some_and(|primary| primary.iter().all(|column| key.contains(column)))
        });
        let contents = scan.map(|scan| Contents { scan, time: as_of, is_streamed });
        let form = upsert_key.map_or(Form::Differences, Form::Upserts);
        let envelope = Envelope { width: columns.len(), has_progress: progress, form };
        let changes = shard.changes(as_of + 1);
        Ok(Subscription {
            coordinator: Arc::clone(coordinator),
            reader: Reader::new(contents, changes, envelope, coordinator.scratch_space()),
            stalls: stalls_beneath(coordinator, &collection, &settings.time_zone),
            time_zone: settings.time_zone.clone(),
            collection,
            temporary,
            watches,
            hold: hold.lapsing(settings.subscribe_max_lag.unwrap_or(Duration::MAX)),
            as_of,
            up_to,
            progress_due: Instant::now(),
            failure: None,
            allows_failed_sources: settings.allows_failed_sources,
            needs,
            provenance,
            types,
            allowed: (
                settings.identity.user,
                session_context.subject.as_ref().map_or(builtin::DATABASE, |it| it.database),
                transaction.catalog().clone(),
            ),
        })
    }

    /// Waits for output. With a deadline in the past it returns what is ready.
    pub fn next(&mut self, deadline: Option<Instant>, interrupt: &Interrupt) -> Result<Event> {
        let shard = Arc::clone(&self.collection.shard);
        loop {
            interrupt.check()?;
            let left = deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(Instant::now())
            });
            if let Some(event) =
                shard.wait_for(left.min(Interrupt::POLL), || self.poll(interrupt))?
            {
                return Ok(event);
            }
            if left <= Interrupt::POLL {
                return Ok(Event::Idle);
            }
        }
    }

    pub fn collection(&self) -> &Arc<Collection> {
        &self.collection
    }

    /// The last time whose updates have all been returned. `None` if the next call fails.
    pub fn delivered(&self) -> Option<Time> {
        self.failure.is_none().then(|| self.reader.position() - 1)
    }

    /// Whether it has returned rows of a time that may have more. The next call does not wait then.
    pub fn is_within_time(&self) -> bool {
        self.reader.is_within_time()
    }

    /// Keeps the updates of one time and key in one batch, in place of retractions coming first.
    pub fn keep_together(&mut self, key: Vec<usize>) {
        self.reader.envelope.form = Form::DifferencesByKey(key);
    }

    fn poll(&mut self, interrupt: &Interrupt) -> Result<Option<Event>> {
        if let Some(failure) = self.failure.take() {
            return Err(failure);
        }
        if self.reader.position() >= self.up_to {
            return Ok(Some(Event::End));
        }
        self.check_sources()?;
        self.collection.hurry();
        let has_progress = self.reader.envelope.has_progress;
        let is_progress_due = has_progress && Instant::now() >= self.progress_due;
        if is_progress_due {
            self.coordinator.tick(TICK_TOLERANCE)?;
        }
        self.coordinator.reach_if_past(if self.reader.is_in_contents() {
            self.as_of
        } else {
            self.up_to - 1
        })?;
        // Looked at first, so that all that was committed before a drop is delivered.
        let inputs = self.temporary.as_ref().map_or(&[][..], |view| &view.inputs);
        let is_dropped = inputs.iter().chain([&self.collection]).any(|it| it.is_dropped());
        let now = self.coordinator.now();
        self.check_catalog()?;
        let end = self.watches.iter_mut().filter_map(Watch::end).fold(Time::MAX, Time::min);
        let upper = self.collection.complete_upper(now).min(self.up_to).min(end);
        if upper <= now
            && (is_progress_due || self.reader.is_in_contents() || self.up_to <= now + 1)
        {
            self.collection.catch_up();
        }

        let (mut rows, was_within_time) = (Vec::new(), self.is_within_time());
        self.failure = self.reader.read(upper, &mut rows, interrupt).err();
        self.hold.advance(self.reader.read_position().saturating_sub(1));
        let has_news = !rows.is_empty() || (was_within_time && !self.is_within_time());
        let has_started = !self.reader.is_in_contents() && now >= self.as_of;
        if has_progress
            && has_started
            && self.failure.is_none()
            && !self.is_within_time()
            && (is_progress_due || has_news || self.reader.position() >= self.up_to)
        {
            self.progress_due = Instant::now() + PROGRESS_PERIOD;
            rows.push(self.reader.envelope.progress(self.reader.position()));
        }
        if has_news || !rows.is_empty() {
            return Ok(Some(Event::Rows(rows)));
        }
        if self.failure.is_some() || self.reader.position() >= self.up_to {
            return self.poll(interrupt);
        }
        if self.reader.position() >= end {
            return Err(error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "the subscription has ended because its table was altered"
            )
            .with_detail("A column or constraint that it relied on was dropped or changed."));
        }
        if is_dropped {
            bail!(UNDEFINED_TABLE, "the subscription has ended because its relation was dropped");
        }
        self.collection.check_maintained().map(|()| self.new_stall().map(Event::Warning))
    }

    fn new_stall(&mut self) -> Option<Error> {
        let present = stalls_beneath(&self.coordinator, &self.collection, &self.time_zone);
        self.stalls.retain(|known| present.contains(known));
        present.into_iter().find(|stall| self.stalls.insert(stall.clone())).map(|it| it.1)
    }

    /// Called after the time is read, so nothing that commits after a `REVOKE` or `ALTER TYPE` gets through.
    fn check_catalog(&mut self) -> Result<()> {
        let ((role, database, checked), catalog) = (&mut self.allowed, self.coordinator.catalog());
        if !catalog.is_same(checked) {
            self.needs.check(&catalog.authority(*role, *database))?;
            if !self.provenance.holds_in(&catalog, *database) {
                return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "the subscription has ended because a policy or function that it uses has changed")
                    .with_hint("Subscribe again, with a snapshot."));
            }
            if let Some(ty) = self.types.outdated_in(&catalog) {
                let name = &ty.name;
                return Err(error!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "the subscription has ended because type {name} was altered"
                )
                .with_hint("Subscribe again, with a snapshot."));
            }
            *checked = catalog;
        }
        Ok(())
    }

    fn check_sources(&self) -> Result<()> {
        if self.allows_failed_sources || !self.coordinator.connectors().has_failures() {
            return Ok(());
        }
        let catalog = self.coordinator.catalog();
        let mut tables = source_tables(&catalog, &self.collection).into_iter();
        tables.try_for_each(|table| check_followed(&self.coordinator, &catalog, table))
    }
}
