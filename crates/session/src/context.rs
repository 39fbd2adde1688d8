//! The session, as the functions of a statement see it.

use std::rc::Rc;
use std::time::{SystemTime, UNIX_EPOCH};

use freshet_catalog::Catalog;
use freshet_expr::{Context, SequenceCall};
use freshet_repr::datetime::timestamp_of;
use freshet_repr::{Interrupt, ObjectId, Result, Time, TimeZone};

use crate::sequence::Sequences;
use crate::session::Session;
use crate::settings::{Settings, find_cluster};
use crate::transaction::Surroundings;

struct StatementContext {
    settings: Rc<Settings>,
    time_zone: TimeZone,
    catalog: Catalog,
    database: ObjectId,
    process_id: i32,
    sequences: Rc<Sequences>,
    interrupt: Interrupt,
    transaction_timestamp: i64,
    statement_timestamp: i64,
    read_timestamp: i64,
}

/// The present, as a `timestamptz`.
pub fn wall_clock() -> i64 {
    let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    timestamp_of(since_epoch.as_micros() as Time)
}

impl Session<'_> {
    fn transaction_timestamp(&self) -> i64 {
        self.block.started_at.unwrap_or(self.request_timestamp)
    }

    /// The session's time zone, in which `now` and `today` are valid input.
    pub fn input_zone(&self) -> TimeZone {
        self.settings.current().time_zone.with_now(self.transaction_timestamp())
    }

    pub fn surroundings(&self) -> Result<Surroundings> {
        let settings = self.settings.current();
        let catalog = self.catalog();
        let snapshot = self.block.transaction.as_ref().map(|transaction| transaction.time());
        Ok(Surroundings {
            cluster: find_cluster(&catalog, settings.cluster())?,
            interrupt: self.interrupt.clone(),
            memory_limit: settings.memory_limit,
            context: Rc::new(StatementContext {
                settings: Rc::clone(settings),
                time_zone: self.input_zone(),
                catalog,
                database: self.database,
                process_id: self.process_id,
                sequences: Rc::clone(&self.sequences),
                interrupt: self.interrupt.clone(),
                transaction_timestamp: self.transaction_timestamp(),
                statement_timestamp: self.request_timestamp,
                read_timestamp: snapshot.map_or(self.request_timestamp, timestamp_of),
            }),
        })
    }
}

impl Context for StatementContext {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn transaction_timestamp(&self) -> Result<i64> {
        Ok(self.transaction_timestamp)
    }

    fn statement_timestamp(&self) -> Result<i64> {
        Ok(self.statement_timestamp)
    }

    fn read_timestamp(&self) -> Result<i64> {
        Ok(self.read_timestamp)
    }

    fn setting(&self, name: &str) -> Result<Option<String>> {
        Ok(self.settings.get(name).map(str::to_owned))
    }

    fn database(&self) -> Result<String> {
        Ok(self.catalog.get(self.database).map(|it| it.name.clone()).unwrap_or_default())
    }

    fn current_schemas(&self) -> Result<Vec<String>> {
        let mut schemas = Vec::new();
        for schema in self.settings.search_path.iter() {
            let exists = self.catalog.find_schema(self.database, schema).is_some();
            if exists && !schemas.contains(schema) {
                schemas.push(schema.clone());
            }
        }
        Ok(schemas)
    }

    fn backend_pid(&self) -> Result<i32> {
        Ok(self.process_id)
    }

    fn sequence(&self, call: SequenceCall) -> Result<i64> {
        self.sequences.call(call, &self.catalog, self.settings.is_read_only())
    }

    fn check_interrupt(&self) -> Result<()> {
        self.interrupt.check()
    }
}
