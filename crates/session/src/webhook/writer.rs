//! The thread of one table's webhook.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crossbeam_channel::Receiver;
use freshet_catalog::Catalog;
use freshet_coordinator::Coordinator;
use freshet_expr::Literal;
use freshet_repr::datetime::wall_clock;
use freshet_repr::memory::{self, Claimant};
use freshet_repr::quote::double_quote;
use freshet_repr::{Arena, Array, Datum, Error, Interrupt, ObjectId, Result, SqlState, Type};

use super::request::{Event, Inspector};
use super::{Delivery, Refusal};
use crate::dispatch::Caller;
use crate::executor::Outcome;
use crate::prepared::Prepared;
use crate::session::{Notices, Session};
use crate::settings::SettingsStack;

/// One statement takes further deliveries until it has this much.
const BATCH_BYTES: usize = 4 << 20;
/// One statement deletes so many rows at most, so that deliveries get their turn.
const MAX_EXPIRED: usize = 10_000;
/// A sender waits for so long at most, and then tries again.
const SETTINGS: [(&str, &str); 3] = [
    ("default_transaction_isolation", "read committed"),
    ("lock_timeout", "10s"),
    ("statement_timeout", "60s"),
];

pub enum Job {
    Deliver(Delivery),
    Expire,
}

/// It holds for one catalog.
struct Writer {
    catalog: Catalog,
    session: Session,
    inspector: Inspector,
    types: [Type; 3],
    insertion: Prepared,
    /// With the retention, in microseconds.
    deletion: Option<(Prepared, u64)>,
}

pub fn work(coordinator: &Arc<Coordinator>, table: ObjectId, jobs: &Receiver<Job>) {
    let (mut writer, mut is_due) = (None::<Writer>, false);
    loop {
        let Ok(first) = (if is_due && jobs.is_empty() { Ok(Job::Expire) } else { jobs.recv() })
        else {
            return;
        };
        let (mut deliveries, mut bytes) = (Vec::new(), 0);
        for job in std::iter::once(first).chain(jobs.try_iter()) {
            match job {
                Job::Expire => is_due = true,
                Job::Deliver(delivery) => bytes += deliveries.push_mut(delivery).body.len(),
            }
            if bytes > BATCH_BYTES {
                break;
            }
        }
        let catalog = coordinator.catalog();
        let done = catch_unwind(AssertUnwindSafe(|| {
            let known = writer.take().filter(|it| it.catalog.is_same(&catalog));
            let mut current =
                known.map_or_else(|| Writer::open(coordinator, catalog, table), Ok)?;
            let outcomes = current.write(&deliveries);
            Ok((current, outcomes))
        }));
        let outcomes = match done
            .unwrap_or_else(|_| Err(Refusal::Failed(Error::internal("a webhook panicked"))))
        {
            Ok((current, outcomes)) => (writer = Some(current), outcomes).1,
            Err(refusal) => vec![Err(refusal); deliveries.len()],
        };
        deliveries
            .into_iter()
            .zip(outcomes)
            .for_each(|(delivery, outcome)| (delivery.answer)(outcome));
        is_due = is_due && writer.as_mut().is_some_and(Writer::expire);
    }
}

impl Writer {
    fn open(
        coordinator: &Arc<Coordinator>,
        catalog: Catalog,
        table: ObjectId,
    ) -> Result<Writer, Refusal> {
        let found = catalog
            .get(table)
            .zip(catalog.webhook_of(table))
            .and_then(|(table, it)| Some((table, it.1, catalog.schema_of(table)?)));
        let Some((table, webhook, schema)) = found else { return Err(Refusal::NoWebhook) };
        let open = || {
            let (owner, database) = (table.rights.owner, schema.parent.unwrap_or(schema.id));
            let settings = SettingsStack::of_role((owner, database), &SETTINGS, &catalog)?;
            let session = Session::new(
                coordinator,
                freshet_table::locks::Locker::server_owner(),
                database,
                settings,
                &Interrupt::default(),
            );
            let name = format!("{}.{}", double_quote(&schema.name), double_quote(&table.name));
            let columns =
                webhook.columns.iter().filter_map(|number| table.item.column_index(*number));
            let columns =
                Vec::from_iter(columns.map(|at| double_quote(&table.item.columns()[at].name)));
            let prepare = |sql: String, types: Vec<Type>| {
                Prepared::new(freshet_syntax::parse(&sql)?.pop(), types, &session)
            };
            let (key, repeats) = columns
                .get(3)
                .map(|key| (", k", format!("ON CONFLICT ({key}) DO NOTHING")))
                .unwrap_or_default();
            let types = [webhook.format.ty(), Type::Jsonb, Type::Text];
            let insertion = format!(
                "INSERT INTO {name} ({}) SELECT b, h, now(){key} FROM unnest($1, $2, $3) e (b, h, k) {repeats}",
                columns.join(", ")
            );
            let deletion = format!(
                "DELETE FROM {name} WHERE {0} <= (SELECT max(t) FROM (SELECT {0} FROM {name} WHERE {0} < $1 ORDER BY 1 LIMIT {MAX_EXPIRED}) due (t))",
                columns[2]
            );
            Ok(Writer {
                inspector: Inspector::new(webhook, &catalog)?,
                insertion: prepare(insertion, types.iter().cloned().map(Type::array_of).collect())?,
                deletion: webhook
                    .retention
                    .map(|it| prepare(deletion, vec![Type::TimestampTz]).map(|sql| (sql, it)))
                    .transpose()?,
                types,
                session,
                catalog: catalog.clone(),
            })
        };
        open().map_err(Refusal::Failed)
    }

    /// The outcome of each.
    fn write(&mut self, deliveries: &[Delivery]) -> Vec<Result<(), Refusal>> {
        self.session.request_timestamp = wall_clock();
        self.session.interrupt.set_timeout(self.session.settings.current().statement_timeout);
        let context = self.session.session_context().context;
        let inspect = |delivery| {
            memory::begin_work(Claimant::Statement, 0, usize::MAX);
            self.inspector.events(delivery, &*context)
        };
        let inspected = Vec::from_iter(deliveries.iter().map(inspect));
        let together = self.insert(&Vec::from_iter(inspected.iter().flatten().flatten()));
        let has_several = inspected.iter().flatten().nth(1).is_some();
        let outcome = |events: Result<Vec<Event>, Refusal>| match (events?, &together) {
            (events, Err(Refusal::Invalid(_))) if has_several => {
                self.insert(&Vec::from_iter(&events))
            }
            _ => together.clone(),
        };
        inspected.into_iter().map(outcome).collect()
    }

    fn insert(&mut self, events: &[&Event]) -> Result<(), Refusal> {
        if events.is_empty() {
            return Ok(());
        }
        let arena = Arena::new();
        let array = |(at, ty): (usize, &Type)| {
            Literal::new(
                Datum::Array(Array::list(&arena, events.iter().filter_map(|it| it.iter().nth(at)))),
                Type::array_of(ty.clone()),
            )
        };
        let parameters = Vec::from_iter(self.types.iter().enumerate().map(array));
        run(&mut self.session, &self.insertion, &parameters).map(drop).map_err(|error| match &error
            .state
            .code()[..2]
        {
            "22" | "23" | "44" | "54" | "P0" => Refusal::Invalid(error),
            _ => Refusal::Failed(error),
        })
    }

    /// Returns whether more rows may be due.
    fn expire(&mut self) -> bool {
        let Some((deletion, retention)) = &self.deletion else { return false };
        let limit = Literal::new(
            Datum::Timestamp(wall_clock().saturating_sub_unsigned(*retention)),
            Type::TimestampTz,
        );
        let deleted = run(&mut self.session, deletion, &[limit]);
        deleted
            .inspect_err(|error| tracing::warn!(%error, "a webhook's old rows stay for now"))
            .is_ok_and(|count| count >= MAX_EXPIRED)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.session.roll_back();
    }
}

struct Nobody;

impl Caller for Nobody {
    fn is_last_statement(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn flush_notices(&mut self, notices: &mut Notices) -> Result<()> {
        notices.truncate(0);
        Ok(())
    }
}

/// In a transaction of its own. Returns the number of rows.
fn run(session: &mut Session, statement: &Prepared, parameters: &[Literal]) -> Result<usize> {
    let mut tries = 0;
    loop {
        memory::begin_work(Claimant::Statement, 0, usize::MAX);
        session.interrupt.set_timeout(session.settings.current().statement_timeout);
        session.request_timestamp = wall_clock();
        let outcome = session
            .take_snapshot()
            .and_then(|()| session.start_prepared(statement, parameters, &mut Nobody));
        let outcome = outcome.and_then(|it| session.commit_implicit().map(|()| it));
        session.notices.truncate(0);
        tries += 1;
        match outcome.inspect_err(|_| session.abort()) {
            Ok(Outcome::Done(tag)) => {
                return Ok(tag.rsplit(' ').next().and_then(|it| it.parse().ok()).unwrap_or(0));
            }
            Ok(_) => return Err(Error::internal("a write has returned rows")),
            Err(error)
                if tries < 10
                    && [SqlState::SERIALIZATION_FAILURE, SqlState::DEADLOCK_DETECTED]
                        .contains(&error.state) => {}
            Err(error) => return Err(error),
        }
    }
}
