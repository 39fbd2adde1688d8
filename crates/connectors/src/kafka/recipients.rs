//! Handing each record to the tables of a source.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_repr::Result;
use freshet_table::Intake;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use super::records::{Change, Recipient, fault_of};
use super::registry::is_missing;
use super::topic::Offsets;
use crate::{Ingestion, SourceTable, Task, pause};

/// How long a record waits for a schema that the registry lacks, since it may only lag.
const SCHEMA_PATIENCE: Duration = Duration::from_secs(10);
/// After a wait in vain there is none for this long, so that bad records cannot hold up the others.
const IMPATIENCE: Duration = Duration::from_secs(60);
const SCHEMA_RETRY: Duration = Duration::from_millis(200);

pub struct Recipients<'a> {
    task: &'a Task<Ingestion>,
    tables: Vec<Recipient>,
    /// Records before these offsets are passed over.
    pub starts: Offsets,
    gave_up_at: Option<Instant>,
}

impl<'a> Recipients<'a> {
    pub fn new(
        task: &'a Task<Ingestion>,
        tables: &[Arc<SourceTable>],
        spec: &Ingestion,
    ) -> Result<Recipients<'a>> {
        let tables = tables.iter().map(|table| Recipient::new(table, spec, &task.host));
        let tables = tables.collect::<Result<_>>()?;
        Ok(Recipients { task, tables, starts: Offsets::new(), gave_up_at: None })
    }

    pub fn append(&mut self, mut others: Recipients<'_>) {
        self.tables.append(&mut others.tables);
    }

    pub fn take(&mut self, record: &BorrowedMessage<'_>, intake: &mut Intake<'_>) -> Result<()> {
        if self.starts.get(&record.partition()).is_some_and(|start| record.offset() < *start) {
            return Ok(());
        }
        for at in 0..self.tables.len() {
            if !self.tables[at].is_too_old(record) {
                let change = self.decode(at, record)?;
                self.tables[at].apply(record, change, intake)?;
            }
        }
        Ok(())
    }

    fn decode(&mut self, at: usize, record: &BorrowedMessage<'_>) -> Result<Result<Change>> {
        let (mut change, mut deadline) = (self.tables[at].decode(record)?, None);
        while let Some(cause) = fault_of(&change)
            && is_missing(cause)
            && self.gave_up_at.is_none_or(|it| it.elapsed() > IMPATIENCE)
        {
            self.task.stall(cause.clone());
            pause(SCHEMA_RETRY, &self.task.interrupt)?;
            change = self.tables[at].decode(record)?;
            if Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + SCHEMA_PATIENCE) {
                self.gave_up_at = Some(Instant::now());
            }
        }
        if deadline.is_some() {
            self.task.set_running();
        }
        Ok(change)
    }

    /// Call it before what they have taken is committed.
    pub fn finish(&mut self, intake: &mut Intake<'_>) -> Result<()> {
        let mut retentions = self.tables.iter_mut().filter_map(|table| table.retention.as_mut());
        retentions.try_for_each(|retention| retention.note(intake))
    }

    /// Commits the removal of some rows that are too old. Returns whether there may be more.
    pub fn remove_old_rows(&self, intake: &mut Intake<'_>) -> Result<bool> {
        let mut has_more = false;
        for retention in self.tables.iter().filter_map(|table| table.retention.as_ref()) {
            has_more |= retention.remove_due(intake)?;
        }
        intake.commit().map(|()| has_more)
    }
}
