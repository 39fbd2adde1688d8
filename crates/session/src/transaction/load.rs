//! The rows of a file, and its record in the table's history.

use std::collections::BTreeMap;
use std::rc::Rc;

use freshet_catalog::{Object, builtin};
use freshet_connectors::files::{Purge, Record};
use freshet_repr::{Error, Result, Row, ShardId};

use super::keyed::KeyedWriter;
use super::write::TableWriter;
use super::{Aftermath, Surroundings, Transaction};

pub struct Inserter<'a> {
    writer: TableWriter<'a>,
    aftermath: Aftermath,
}

impl Inserter<'_> {
    /// Returns why the table refuses the row, if it does. Without `goes_on`, that may be any error.
    #[inline]
    pub fn insert(&mut self, row: Row, goes_on: bool) -> Result<Option<Error>> {
        let checked = self.writer.complete(row).and_then(|row| {
            if goes_on { self.writer.check_keys(&row).map(|()| row) } else { Ok(row) }
        });
        match checked {
            Ok(row) => self.writer.insert(row, &mut self.aftermath)?,
            Err(refusal) => return Ok(Some(refusal)),
        }
        self.writer.check_memory(&self.aftermath).map(|()| None)
    }
}

impl Transaction {
    /// After an error, the transaction must go back to a savepoint.
    pub fn load(
        &mut self,
        table: &Object,
        surroundings: &Surroundings,
        fill: impl FnOnce(&mut Inserter<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut overlays, aftermath) = {
            let mut inserter = Inserter {
                writer: TableWriter::new(self, table, surroundings)?,
                aftermath: Aftermath::default(),
            };
            fill(&mut inserter)?;
            let Inserter { writer, mut aftermath } = inserter;
            (writer.finish(&mut aftermath)?, aftermath)
        };
        // The next file would copy these rows before it could add its own.
        for overlay in overlays.iter_mut().filter(|overlay| overlay.is_large()) {
            let mut reads = self.reads.borrow_mut();
            let read = reads.table(&overlay.shard, &self.snapshot);
            overlay.stage(self.coordinator.new_stamp(), read)?;
        }
        self.keep(overlays)?;
        self.settle(aftermath, surroundings)
    }

    /// For each of these locations, the records that the table and those above and beneath it have.
    pub fn file_records(
        &self,
        table: &Object,
        locations: &[String],
    ) -> Result<Vec<Vec<(ShardId, Record)>>> {
        let mut ledger = KeyedWriter::new(self, builtin::LEDGER)?;
        let places = BTreeMap::from_iter(locations.iter().zip(0..));
        let mut found = vec![Vec::new(); locations.len()];
        let related = self.catalog().lineage(table.id).skip(1).chain(self.catalog().tree(table.id));
        for shard in related.filter_map(|it| it.item.durable()).map(|it| it.shard) {
            // Whichever is shorter is gone through: the table's history, or the locations.
            let mut entries = Vec::new();
            ledger.visit(Record::section(shard).as_ref(), &mut |entry| {
                entries.push(entry);
                Ok(entries.len() <= locations.len())
            })?;
            if entries.len() > locations.len() {
                let entry = |location: &String| ledger.get(Record::key(shard, location).as_ref());
                entries = locations
                    .iter()
                    .map(entry)
                    .filter_map(Result::transpose)
                    .collect::<Result<_>>()?;
            }
            for entry in entries {
                for record in Record::read(entry.as_ref())? {
                    if let Some(&place) = places.get(&record.location) {
                        found[place].push((shard, record));
                    }
                }
            }
        }
        Ok(found)
    }

    /// Each record comes with the table that keeps it.
    pub fn record_files(&mut self, records: &[(ShardId, Record)]) -> Result<()> {
        let mut ledger = KeyedWriter::new(self, builtin::LEDGER)?;
        for (table, record) in records {
            let old = ledger.get(Record::key(*table, &record.location).as_ref())?;
            let old = old.as_ref().map(Row::as_ref);
            match record.entry(*table, old)? {
                new if old.is_some() => ledger.replace(old, Some(new))?,
                new => ledger.insert_unchecked(new)?,
            }
        }
        self.keep(vec![ledger.finish()])
    }

    pub(super) fn forget_files(&mut self, table: ShardId) -> Result<()> {
        let (before, mut ledger) =
            (KeyedWriter::new(self, builtin::LEDGER)?, KeyedWriter::new(self, builtin::LEDGER)?);
        before.visit(Record::section(table).as_ref(), &mut |entry| {
            ledger.replace(Some(entry.as_ref()), None).map(|()| true)
        })?;
        drop(before);
        self.keep(vec![ledger.finish()])
    }

    pub fn purge_after_commit(&mut self, purge: Purge) {
        self.private.purges.push_back(Rc::new(purge));
    }

    pub fn purges(&self) -> imbl::Vector<Rc<Purge>> {
        self.private.purges.clone()
    }
}
