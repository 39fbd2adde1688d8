//! The records of files in the history of a table, and the rows that it has rejected.

use std::collections::BTreeMap;
use std::rc::Rc;

use freshet_catalog::{Object, builtin};
use freshet_files::{Purge, Record, RejectedRow, Rejections};
use freshet_repr::{Interrupt, Result, Row, RowRef, ShardId};
use freshet_table::KeyedWriter;
use freshet_table::locks::RowMode;

use super::Transaction;

impl Transaction {
    fn ledger(&self) -> Result<KeyedWriter<'_>> {
        self.tables().keyed(&*self.coordinator, builtin::LEDGER)
    }

    /// For each of these locations, the records that the table and those above and beneath it have.
    pub fn file_records(
        &self,
        table: &Object,
        locations: &[String],
    ) -> Result<Vec<Vec<(ShardId, Record)>>> {
        let (mut ledger, catalog) = (self.ledger()?, self.catalog());
        let places = BTreeMap::from_iter(locations.iter().zip(0..));
        let mut found = vec![Vec::new(); locations.len()];
        let related = catalog.lineage(table.id).skip(1).chain(catalog.tree(table.id));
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
        let mut ledger = self.ledger()?;
        for (table, record) in records {
            let old = ledger
                .get_locked(Record::key(*table, &record.location).as_ref(), RowMode::KeyWrite)?;
            let old = old.as_ref().map(Row::as_ref);
            match record.entry(*table, old)? {
                new if old.is_some() => ledger.replace(old, Some(new))?,
                new => ledger.insert_unchecked(new)?,
            }
        }
        let overlay = ledger.finish()?;
        self.private.writes.keep(overlay);
        Ok(())
    }

    /// They take the place of those that earlier loads have had in the same lines.
    pub fn record_rejections(
        &mut self,
        table: ShardId,
        rejections: Rejections<'_>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut has_any = false;
        self.ledger()?.visit(RejectedRow::section(table).as_ref(), &mut |_| {
            has_any = true;
            Ok(false)
        })?;
        for file in rejections.files.iter().filter(|_| has_any) {
            self.forget(&file.prefix(table), &|entry| {
                interrupt.check().and_then(|()| file.outdates(entry))
            })?;
        }
        let mut ledger = self.ledger()?;
        rejections.visit_entries(table, |key, entry, file| {
            interrupt.check()?;
            match if file.is_appended { ledger.get(key.as_ref())? } else { None } {
                Some(old) => ledger.replace(Some(old.as_ref()), Some(entry)),
                None => ledger.insert_unchecked(entry),
            }
        })?;
        let overlay = ledger.finish()?;
        self.private.writes.keep(overlay);
        Ok(())
    }

    pub(super) fn forget_files(&mut self, table: ShardId) -> Result<()> {
        let sections = [Record::section(table), RejectedRow::section(table)];
        sections.iter().try_for_each(|section| self.forget(section, &|_| Ok(true)))
    }

    /// Removes some of the entries whose keys start with these values.
    fn forget(&mut self, prefix: &Row, goes: &dyn Fn(RowRef<'_>) -> Result<bool>) -> Result<()> {
        let (mut before, mut ledger) = (self.ledger()?, self.ledger()?);
        before.visit(prefix.as_ref(), &mut |entry| {
            if goes(entry.as_ref())? {
                ledger.replace(Some(entry.as_ref()), None)?;
            }
            Ok(true)
        })?;
        drop(before);
        let overlay = ledger.finish()?;
        self.private.writes.keep(overlay);
        Ok(())
    }

    pub fn purge_after_commit(&mut self, purge: Purge) {
        self.private.purges.push_back(Rc::new(purge));
    }

    pub fn purges(&self) -> imbl::Vector<Rc<Purge>> {
        self.private.purges.clone()
    }
}
