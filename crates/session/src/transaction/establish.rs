//! Making a new constraint hold for the rows that its table has.

use freshet_catalog::{Check, ForeignKey, Item, Object, Timing, UniqueKey};
use freshet_plan::logical::Relation;
use freshet_repr::memory::{self, Claimant};
use freshet_repr::{Arena, Datum, Error, Result, ShardId, error};

use super::entries::Entries;
use super::keyed::{Duplicate, KeyedWriter};
use super::reference::Ends;
use super::write::table_of;
use super::{Surroundings, Transaction};

fn check_room_for_dataflow(object: &Object) -> Result<()> {
    if memory::has_room(Claimant::Definition, 0) {
        return Ok(());
    }
    Err(error!(OUT_OF_MEMORY, "out of memory: there is no room to maintain \"{}\"", object.name)
        .with_hint("Drop materialized views or indexes, or raise --memory."))
}

impl Transaction {
    /// For an object that has just been created, or has replaced `before`. Its shard exists.
    pub(super) fn establish(
        &mut self,
        object: &Object,
        before: Option<&Object>,
        surroundings: &Surroundings,
    ) -> Result<()> {
        match (&object.item, before.map(|before| &before.item)) {
            (Item::UniqueKey(unique @ UniqueKey { durable: Some(durable), .. }), None) => {
                self.fill_unique_key(object, unique, durable.shard, surroundings)
            }
            (Item::Check(check), None | Some(Item::Check(Check { is_valid: false, .. })))
                if check.is_valid =>
            {
                self.validate_check(object, check, surroundings)
            }
            (Item::ForeignKey(key), None) => self.scan_references(object, key, true, surroundings),
            (Item::ForeignKey(key), Some(Item::ForeignKey(old)))
                if key.is_valid && !old.is_valid =>
            {
                self.scan_references(object, key, false, surroundings)
            }
            (Item::MaterializedView(_) | Item::Index(_), None) => check_room_for_dataflow(object),
            (Item::Table(_), _) => self.move_in_tree(object, before, surroundings),
            (Item::Sequence(sequence), Some(_)) => {
                let (value, _) = self.coordinator.sequence_value(sequence);
                sequence.check_bounds("RESTART", value)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn for_each_row(
        &self,
        table: &Object,
        surroundings: &Surroundings,
        mut each: impl FnMut(&[Datum<'_>]) -> Result<()>,
    ) -> Result<()> {
        let table = table_of(table)?;
        let all = Relation::Get { collection: table.collection, arity: table.arity() };
        let mut rows = self.query(all, None, surroundings)?;
        rows.try_for_each(|row| each(&row?.0.iter().collect::<Vec<_>>()))
    }

    fn fill_unique_key(
        &mut self,
        object: &Object,
        unique: &UniqueKey,
        shard: ShardId,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let table = self.catalog().owner_of(unique.on).ok_or_else(no_table)?;
        let entries = Entries::unique(unique, table_of(table)?)?;
        let mut writer = KeyedWriter::new(self, shard)?;
        self.for_each_row(table, surroundings, |row| {
            let Some(entry) = entries.of(row)? else { return Ok(()) };
            let may_repeat = unique.timing() != Timing::NotDeferrable;
            let duplicate = match may_repeat && writer.count(entries.split(&entry).0, 1)? > 0 {
                true => Some(Duplicate(entry)),
                false => writer.insert(entry)?,
            };
            duplicate.map_or(Ok(()), |Duplicate(entry)| {
                Err(self.violations(table, surroundings).duplicate_key(
                    object,
                    entry.as_ref(),
                    true,
                ))
            })
        })?;
        let overlay = writer.finish();
        self.keep(vec![overlay])
    }

    fn validate_check(
        &self,
        object: &Object,
        check: &Check,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let table = object.parent.and_then(|id| self.catalog().get(id)).ok_or_else(no_table)?;
        self.for_each_row(table, surroundings, |row| {
            match check.condition.eval(row, &Arena::new(), &*surroundings.context)? {
                Datum::Bool(false) => {
                    Err(self.violations(table, surroundings).failed_check(&object.name, None))
                }
                _ => Ok(()),
            }
        })
    }

    /// Checks each reference if the key is to be valid, and with `fills` makes its entry.
    fn scan_references(
        &mut self,
        object: &Object,
        key: &ForeignKey,
        fills: bool,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let ends = Ends::of(self.catalog(), object, key)?;
        let entries = Entries::foreign(key, table_of(ends.referencing)?);
        let violations = self.violations(ends.referencing, surroundings);
        let mut writer = KeyedWriter::new(self, key.durable.shard)?;
        let mut parents = KeyedWriter::new(self, ends.key_shard)?;
        self.for_each_row(ends.referencing, surroundings, |row| {
            if key.is_valid && key.mixes_nulls(row) {
                return Err(violations.mixed_nulls(&object.name));
            }
            let Some(entry) = entries.of(row)? else { return Ok(()) };
            let values = entries.split(&entry).0;
            if key.is_valid && !parents.has(values)? {
                return Err(violations.broken_reference(object, values, false));
            }
            if fills { writer.insert_unchecked(entry) } else { Ok(()) }
        })?;
        drop(parents);
        let overlay = writer.finish();
        self.keep(vec![overlay])
    }
}

fn no_table() -> Error {
    Error::internal("a constraint has no table")
}
