//! Making a new constraint hold for the rows that its table has.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Check, ForeignKey, Item, Object, Timing, UniqueKey};
use freshet_plan::Condition;
use freshet_plan::index::IndexLayout;
use freshet_repr::{Arena, Datum, Diff, Error, ObjectId, Result, RowRef, Time};

use crate::entries::Entries;
use crate::keyed::Duplicate;
use crate::reference::Ends;
use crate::workspace::table_of;
use crate::{Overlay, Workspace};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    /// For a new constraint: make its entries, and check the rows if it is to be valid.
    Build,
    Validate,
}

fn is_valid(constraint: &Item) -> bool {
    !matches!(
        constraint,
        Item::Check(Check { is_valid: false, .. })
            | Item::ForeignKey(ForeignKey { is_valid: false, .. })
    )
}

impl<'t> Workspace<'t> {
    /// For an object that has just been created, or has replaced `before`. Its shard exists.
    pub fn establish(&mut self, object: &Object, before: Option<&Object>) -> Result<()> {
        if let Item::Table(_) = object.item {
            return self.move_in_tree(object, before);
        }
        let duty = match before {
            None => Duty::Build,
            Some(before) if is_valid(&object.item) && !is_valid(&before.item) => Duty::Validate,
            Some(_) => return Ok(()),
        };
        let Some(postponed) = &mut self.writes.postponed else {
            return self.fulfil(object.id, duty);
        };
        postponed.retain(|(id, _)| *id != object.id || duty == Duty::Validate);
        postponed.push((object.id, duty));
        Ok(())
    }

    /// Ends a statement that may have given tables new versions.
    pub fn establish_postponed(&mut self) -> Result<()> {
        let mut postponed = self.writes.postponed.take().into_iter().flatten();
        postponed.try_for_each(|(id, duty)| self.fulfil(id, duty))
    }

    fn fulfil(&mut self, id: ObjectId, duty: Duty) -> Result<()> {
        let Some(object) = self.catalog.get(id) else { return Ok(()) };
        if let Item::UniqueKey(unique) = &object.item {
            self.fill_unique_key(object, unique)?;
        } else if let Item::ForeignKey(key) = &object.item {
            self.scan_references(object, key, duty)?;
        } else if let Item::Check(check @ Check { is_valid: true, .. }) = &object.item {
            self.validate_check(object, check)?;
        }
        Ok(())
    }

    /// Fails if an entry cannot be made of some row of `table`.
    pub fn check_entries(&self, table: &Object, layout: &IndexLayout) -> Result<()> {
        let scan = self.tables().scan(table, RowRef::default(), &Condition::default())?;
        self.for_each_of(scan, |row| layout.check_row(row.iter()))
    }

    fn table_under(&self, constraint: &Object) -> Result<&'t Arc<Object>> {
        self.catalog
            .table_of(constraint)
            .ok_or_else(|| Error::internal("a constraint has no table"))
    }

    fn fill_unique_key(&mut self, object: &Arc<Object>, unique: &UniqueKey) -> Result<()> {
        let Some(durable) = unique.durable else { return Ok(()) };
        let table = self.table_under(object)?;
        let entries = Entries::new(object, table_of(table)?)?;
        let mut writer = self.keyed(durable.shard)?;
        self.for_each_row(table, |row| {
            let Some(entry) = entries.of(row)? else { return Ok(()) };

            self.violations(table).refuse(entries.collision(&mut writer, entry.as_ref())?, true)?;
            let may_repeat = !unique.is_exclusion() && unique.timing() != Timing::NotDeferrable;
            let duplicate = match may_repeat && writer.count(entries.split(&entry).0, 1)? > 0 {
                true => Some(Duplicate(entry)),
                false => writer.insert(entry)?,
            };
            duplicate.map_or(Ok(()), |Duplicate(entry)| {
                Err(self.violations(table).duplicate_key(object, entry.as_ref(), true))
            })
        })?;
        self.keep([writer.finish()?])
    }

    /// Brings the entries of a unique key, which were made at `time`, up to the snapshot.
    pub fn catch_up_unique_key(&mut self, object: &Arc<Object>, time: Time) -> Result<()> {
        let Some(durable) = object.item.durable() else { return Ok(()) };
        let table = self.table_under(object)?;
        let entries = Entries::new(object, table_of(table)?)?;
        let mut changes = self.tables().shard(table_of(table)?.durable.shard)?.changes(time + 1);
        let (mut diffs, mut bytes, end) =
            (BTreeMap::<Vec<u8>, Diff>::new(), 0, self.snapshot.time() + 1);
        while changes.position() < end {
            self.statement.interrupt().check()?;
            for update in changes.next_chunk(end)? {
                let Some(entry) = entries.of(&Vec::from_iter(update.row.iter()))? else { continue };
                bytes += Overlay::entry_size(&[], [&entry]);
                *diffs.entry(entry.bytes().to_vec()).or_default() += update.diff;
            }
            self.check_memory(bytes)?;
        }
        let mut writer = self.keyed(durable.shard)?;
        for (entry, _) in diffs.iter().filter(|(_, diff)| **diff < 0) {
            writer.replace(Some(RowRef::from_bytes(entry)), None)?;
        }
        for (entry, _) in diffs.iter().filter(|(_, diff)| **diff > 0) {
            let entry = RowRef::from_bytes(entry).to_row();
            self.violations(table).refuse(entries.collision(&mut writer, entry.as_ref())?, true)?;
            if let Some(Duplicate(entry)) = writer.insert(entry)? {
                return Err(self.violations(table).duplicate_key(object, entry.as_ref(), true));
            }
        }
        self.keep([writer.finish()?])
    }

    fn validate_check(&self, object: &Object, check: &Check) -> Result<()> {
        let table = self.table_under(object)?;
        self.for_each_row(table, |row| {
            let arena = Arena::new();
            if check.condition.eval(row, &arena, self.statement.context())? == Datum::Bool(false) {
                return Err(self.violations(table).failed_check(&object.name, None));
            }
            Ok(())
        })
    }

    fn scan_references(
        &mut self,
        object: &Arc<Object>,
        key: &ForeignKey,
        duty: Duty,
    ) -> Result<()> {
        let ends = Ends::of(self.catalog, object, key)?;
        let entries = Entries::new(object, table_of(ends.referencing)?)?;
        let violations = self.violations(ends.referencing);
        let (mut writer, mut parents) =
            (self.keyed(key.durable.shard)?, self.keyed(ends.key_shard)?);
        // A key that was there already has held for all that others have written since.
        if key.is_valid && duty == Duty::Build {
            self.rely_on_rows(parents.shard());
        }
        self.for_each_row(ends.referencing, |row| {
            if key.is_valid && key.mixes_nulls(row) {
                return Err(violations.mixed_nulls(&object.name));
            }
            let Some(entry) = entries.of(row)? else { return Ok(()) };
            let values = entries.split(&entry).0;
            if key.is_valid && parents.current(&parents.shard().key_prefix(values))?.is_none() {
                return Err(violations.broken_reference(object, values, false));
            }
            if duty == Duty::Build { writer.insert_unchecked(entry) } else { Ok(()) }
        })?;
        self.keep([writer.finish()?])
    }
}
