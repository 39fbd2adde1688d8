//! Applying rows to a table, under its constraints.

use std::sync::Arc;

use freshet_bind::WriteKind;
use freshet_catalog::{
    Check, Item, Object, Table, TableKey, Timing, UniqueKey, is_mutable_generation,
};
use freshet_expr::{FixedContext, Scalar};
use freshet_repr::{Arena, Datum, Error, Result, Row, RowRef};

use super::aftermath::{Aftermath, Cause};
use super::entries::Entries;
use super::keyed::{Duplicate, KeyedWriter};
use super::overlay::Overlay;
use super::partitions::Kin;
use super::reference::{Referenced, Referencing};
use super::upsert::Upsert;
use super::violation::Violations;
use super::{Surroundings, Transaction};

/// Gets the visible columns of each written row, and then the rest of the row that asked for it.
pub type Written<'a> = Option<&'a mut dyn FnMut(&Row) -> Result<()>>;

/// One of the writes of a statement.
pub struct Change<'a> {
    pub table: &'a Object,
    pub kind: WriteKind,
    pub upsert: Option<Upsert<'a>>,
    /// Whether the statement has other writes to this table. It changes each row only once.
    pub has_siblings: bool,
}

pub(super) struct TableWriter<'a> {
    transaction: &'a Transaction,
    surroundings: &'a Surroundings,
    pub table: &'a Table,
    violations: Violations<'a>,
    pub rows: KeyedWriter<'a>,
    pub unique_keys: Vec<UniqueWriter<'a>>,
    /// Each with whether it is not immutable, and so must be kept from the session's settings.
    generated: Vec<(usize, &'a Scalar, bool)>,
    /// In the order of their names, in which PostgreSQL tries them.
    checks: Vec<(&'a str, &'a Check)>,
    referencing: Vec<Referencing<'a>>,
    referenced: Vec<Referenced<'a>>,
    /// Whether [`TableWriter::was_written`] will be asked.
    pub notes_rows: bool,
    /// The table whose suspended foreign keys count for the row that is being written.
    pub leaf: Option<&'a Table>,
    /// Set for a table in a tree of partitions.
    kin: Option<Box<Kin<'a>>>,
}

pub(super) struct UniqueWriter<'a> {
    pub object: &'a Object,
    unique: &'a UniqueKey,
    pub entries: Entries<'a>,
    pub writer: KeyedWriter<'a>,
}

pub(super) fn table_of(object: &Object) -> Result<&Table> {
    match &object.item {
        Item::Table(table) => Ok(table),
        _ => Err(Error::internal("only tables are written")),
    }
}

impl Transaction {
    /// Does a statement's only write, with all that follows from it. Returns the number of rows.
    pub fn write(
        &mut self,
        table: &Arc<Object>,
        kind: WriteKind,
        rows: &mut dyn Iterator<Item = Result<Row>>,
        written: Written<'_>,
        surroundings: &Surroundings,
    ) -> Result<u64> {
        let mut aftermath = Aftermath::default();
        let change = Change { table, kind, upsert: None, has_siblings: false };
        let count = self.change(change, rows, written, &mut aftermath, surroundings)?;
        self.settle(aftermath, surroundings).map(|()| count)
    }

    /// Applies rows as `WriteKind` describes them, and returns the number that it wrote. The
    /// statement must end with [`Transaction::settle`], or else be rolled back.
    pub fn change(
        &mut self,
        Change { table, kind, upsert, has_siblings }: Change<'_>,
        rows: &mut dyn Iterator<Item = Result<Row>>,
        mut written: Written<'_>,
        aftermath: &mut Aftermath,
        surroundings: &Surroundings,
    ) -> Result<u64> {
        let mut writer = TableWriter::new(self, table, surroundings)?;
        let has_siblings =
            has_siblings || (table.item.is_in_tree() && aftermath.has_several_writes);
        writer.notes_rows = has_siblings || upsert.as_ref().is_some_and(|it| it.update.is_some());
        let (arity, width, mut count) = (writer.table.arity(), writer.table.columns.len(), 0);
        let is_shown = written.is_some();
        for row in rows {
            let row = row?;
            let shown = match (kind, &upsert) {
                (WriteKind::Insert, Some(upsert)) => {
                    let Some(new) = upsert.apply(&mut writer, row, aftermath)? else { continue };
                    Some(new)
                }
                (WriteKind::Insert, None) => {
                    let new = writer.complete(row)?;
                    let shown = is_shown.then(|| new.clone());
                    writer.insert(new, aftermath).map(|()| shown)?
                }
                (WriteKind::Update | WriteKind::Delete, _) => {
                    let (old, mut rest) = row.as_ref().split_at(arity);
                    if has_siblings && writer.was_written(old, aftermath) {
                        continue;
                    }
                    let mut new = None;
                    if kind == WriteKind::Update {
                        let (values, others) = rest.split_at(width);
                        (new, rest) = (Some(writer.complete(values.to_row())?), others);
                    }
                    let visible = || new.clone().unwrap_or_else(|| old.split_at(width).0.to_row());
                    let mut shown = is_shown.then(visible);
                    shown.iter_mut().for_each(|shown| shown.append(rest));
                    writer.replace(old, new, aftermath).map(|()| shown)?
                }
            };
            if let Some((written, shown)) = written.as_mut().zip(shown) {
                written(&shown)?;
            }
            writer.check_memory(aftermath)?;
            count += 1;
        }
        let overlays = writer.finish(aftermath)?;
        self.keep(overlays).map(|()| count)
    }

    /// Empties `tables`, which no other table references.
    pub fn truncate(&mut self, tables: &[Arc<Object>], surroundings: &Surroundings) -> Result<()> {
        let (ids, mut tables) = (tables.iter().map(|it| it.id).collect(), tables.to_vec());
        // What references a partition's parent has to be empty before the partition's rows leave that.
        tables.sort_by_key(|it| it.item.partition().is_some());
        let mut is_withdrawn = false;
        for object in &tables {
            if object.item.partition().is_some() && !std::mem::replace(&mut is_withdrawn, true) {
                self.withdraw(&ids, surroundings)?;
            }
            let table = table_of(object)?;
            self.rely_on_constraints(object, table);
            let unique = self.catalog().unique_keys(table.collection).map(|(_, key)| key.durable);
            let foreign = self.catalog().foreign_keys(object.id).map(|(_, key)| key.durable);
            let shards = unique.flatten().chain(foreign).chain([table.durable]);
            let clear = |shard| KeyedWriter::new(self, shard).map(KeyedWriter::clear);
            let overlays = shards.map(|durable| durable.shard).map(clear).collect::<Result<_>>()?;
            self.keep(overlays)?;
            self.forget_files(table.durable.shard)?;
        }
        Ok(())
    }

    fn rely_on_constraints(&self, object: &Object, table: &Table) {
        let reads = &mut self.reads.borrow_mut().catalog;
        reads.objects.insert(object.id);
        reads.constrained.insert(table.collection);
    }

    pub(super) fn violations<'a>(
        &'a self,
        table: &'a Object,
        surroundings: &'a Surroundings,
    ) -> Violations<'a> {
        Violations { catalog: self.catalog(), table, context: &*surroundings.context }
    }

    pub(super) fn keep(&mut self, overlays: Vec<Overlay>) -> Result<()> {
        self.snapshot.check()?;
        self.private.tables.extend(overlays.into_iter().map(|overlay| (overlay.shard.id, overlay)));
        Ok(())
    }
}

impl<'a> TableWriter<'a> {
    pub fn new(
        transaction: &'a Transaction,
        object: &'a Object,
        surroundings: &'a Surroundings,
    ) -> Result<TableWriter<'a>> {
        let parent = object.item.partition().map(|it| it.parent);
        let kin = object
            .item
            .is_in_tree()
            .then(|| Box::new(Kin::new(transaction, object, parent, surroundings)));
        Ok(TableWriter { kin, ..TableWriter::alone(transaction, object, surroundings)? })
    }

    /// One that leaves the other tables of a tree as they are.
    pub fn alone(
        transaction: &'a Transaction,
        object: &'a Object,
        surroundings: &'a Surroundings,
    ) -> Result<TableWriter<'a>> {
        let (catalog, table) = (transaction.catalog(), table_of(object)?);
        transaction.rely_on_constraints(object, table);
        let mut writer = TableWriter {
            transaction,
            surroundings,
            table,
            violations: transaction.violations(object, surroundings),
            rows: KeyedWriter::new(transaction, table.durable.shard)?,
            unique_keys: Vec::new(),
            generated: (table.generated_columns())
                .map(|(column, value)| (column, value, is_mutable_generation(value)))
                .collect(),
            checks: Vec::new(),
            referencing: Vec::new(),
            referenced: Vec::new(),
            notes_rows: false,
            leaf: Some(table),
            kin: None,
        };
        for (object, unique) in catalog.unique_keys(table.collection) {
            let Some(durable) = unique.durable else { continue };
            let entries = Entries::unique(unique, table)?;
            let keyed = KeyedWriter::new(transaction, durable.shard)?;
            writer.unique_keys.push(UniqueWriter { object, unique, entries, writer: keyed });
        }
        for constraint in catalog.attachments(object.id) {
            match &constraint.item {
                Item::Check(check) => writer.checks.push((&constraint.name, check)),
                Item::ForeignKey(key) => {
                    if constraint.parent == Some(object.id) {
                        writer.referencing.push(Referencing::new(
                            transaction,
                            constraint,
                            key,
                            table,
                        )?);
                    }
                    // The key that a partition has inherited acts for it.
                    if key.referenced_table == object.id
                        && catalog.inherited_from(constraint).is_none()
                    {
                        writer.referenced.push(Referenced::new(transaction, constraint, key)?);
                    }
                }
                _ => {}
            }
        }
        writer.checks.sort_by_key(|(name, _)| *name);
        Ok(writer)
    }

    /// Computes the generated columns of a new row, and applies the rules that need no other row.
    pub fn complete(&mut self, mut row: Row) -> Result<Row> {
        let context = &*self.surroundings.context;
        if !self.generated.is_empty() {
            let arena = Arena::new();
            let mut values: Vec<_> = row.iter().collect();
            for (column, value, is_mutable) in &self.generated {
                let context = if *is_mutable { &FixedContext::default() } else { context };
                values[*column] = value.eval(&values, &arena, context)?;
            }
            row = Row::pack(values);
        }
        self.with_kin(|kin, this| kin.check(this, &row))
            .unwrap_or_else(|| self.check_values(&row))
            .map(|()| row)
    }

    /// `None` for a table that is in no tree.
    #[inline]
    pub fn with_kin<T>(&mut self, act: impl FnOnce(&mut Kin<'a>, &mut Self) -> T) -> Option<T> {
        let mut kin = self.kin.take()?;
        let outcome = act(&mut kin, self);
        self.kin = Some(kin);
        Some(outcome)
    }

    pub fn is_referenced(&self) -> bool {
        !self.referenced.is_empty()
    }

    pub fn check_values(&self, row: &Row) -> Result<()> {
        let (columns, context) = (&self.table.columns, &*self.surroundings.context);
        let mut pairs = columns.iter().zip(row.iter());
        if let Some((column, _)) = pairs.find(|(column, value)| !column.nullable && value.is_null())
        {
            return Err(self.violations.null_value(column, row.as_ref()));
        }
        if !self.checks.is_empty() {
            let (arena, values): (_, Vec<_>) = (Arena::new(), row.iter().collect());
            for (name, check) in &self.checks {
                if check.condition.eval(&values, &arena, context)? == Datum::Bool(false) {
                    return Err(self.violations.failed_check(name, Some(row.as_ref())));
                }
            }
        }
        Ok(())
    }

    /// Fails if a key of a new row is taken, before anything of the row is written.
    pub fn check_keys(&mut self, row: &Row) -> Result<()> {
        self.with_kin(|kin, this| kin.in_leaf(this, row, TableWriter::check_keys)).transpose()?;
        if matches!(self.table.key, TableKey::Primary { .. }) && self.rows.is_taken(row)? {
            return Err(self.violations.duplicate_row(row.as_ref()));
        }
        // In place of a row id, which tells apart only entries that may repeat.
        let columns = Vec::from_iter(
            row.iter().chain([Datum::Int(-1)]).filter(|_| !self.unique_keys.is_empty()),
        );
        for UniqueWriter { object, entries, writer, .. } in &mut self.unique_keys {
            if let Some(entry) = entries.of(&columns)?
                && writer.is_taken(&entry)?
            {
                return Err(self.violations.duplicate_key(object, entry.as_ref(), false));
            }
        }
        Ok(())
    }

    /// `row` has the visible columns, and is complete.
    pub fn insert(&mut self, mut row: Row, aftermath: &mut Aftermath) -> Result<()> {
        if let TableKey::RowId = self.table.key {
            row.push(Datum::Int(self.transaction.coordinator.new_row_id()?));
        }
        self.with_kin(|kin, this| kin.change(this, None, Some(row.as_ref()), aftermath))
            .unwrap_or_else(|| self.insert_stored(row, aftermath))
    }

    /// Into this table alone. `row` has all stored columns.
    pub fn insert_stored(&mut self, row: Row, aftermath: &mut Aftermath) -> Result<()> {
        self.note_written([row.as_ref()], aftermath);
        let has_entries = !self.unique_keys.is_empty() || !self.referencing.is_empty();
        let copy = has_entries.then(|| row.clone());
        if let TableKey::RowId = self.table.key {
            self.rows.insert_unchecked(row)?;
        } else if let Some(Duplicate(row)) = self.rows.insert(row)? {
            return Err(self.violations.duplicate_row(row.as_ref()));
        }
        let Some(copy) = copy else { return Ok(()) };
        let columns: Vec<_> = copy.iter().collect();
        for UniqueWriter { object, unique, entries, writer } in &mut self.unique_keys {
            let Some(entry) = entries.of(&columns)? else { continue };
            if unique.timing() != Timing::NotDeferrable {
                let key = entries.split(&entry).0;
                if writer.count(key, 1)? > 0 {
                    aftermath.doubt(object.id, key, Cause::Duplicate);
                }
            }
            if let Some(Duplicate(entry)) = writer.insert(entry)? {
                return Err(self.violations.duplicate_key(object, entry.as_ref(), false));
            }
        }
        self.change_references(None, Some(&columns), aftermath)
    }

    /// `old` has all stored columns. `new` has the visible ones, and is complete.
    pub fn replace(
        &mut self,
        old: RowRef<'_>,
        mut new: Option<Row>,
        aftermath: &mut Aftermath,
    ) -> Result<()> {
        // The row id, if there is one, stays.
        new.iter_mut().for_each(|new| new.append(old.split_at(self.table.columns.len()).1));
        self.with_kin(|kin, this| {
            kin.change(this, Some(old), new.as_ref().map(Row::as_ref), aftermath)
        })
        .unwrap_or_else(|| self.replace_stored(old, new, aftermath))
    }

    /// In this table alone. Both rows have all stored columns.
    pub fn replace_stored(
        &mut self,
        old: RowRef<'_>,
        new: Option<Row>,
        aftermath: &mut Aftermath,
    ) -> Result<()> {
        self.note_written(new.iter().map(Row::as_ref).chain([old]), aftermath);
        if self.unique_keys.len() + self.referencing.len() + self.referenced.len() == 0 {
            return self.rows.replace(Some(old), new);
        }
        self.rows.replace(Some(old), new.clone())?;
        let old: Vec<_> = old.iter().collect();
        let new: Option<Vec<_>> = new.as_ref().map(|new| new.iter().collect());
        for UniqueWriter { object, unique, entries, writer } in &mut self.unique_keys {
            let (old, new) =
                (entries.of(&old)?, new.as_ref().map_or(Ok(None), |it| entries.of(it))?);
            if old == new {
                continue;
            }
            if let Some(new) = new.as_ref().filter(|_| unique.timing() != Timing::NotDeferrable) {
                aftermath.doubt(object.id, entries.split(new).0, Cause::Duplicate);
            }
            writer.replace(old.as_ref().map(Row::as_ref), new)?;
        }
        for referenced in &mut self.referenced {
            referenced.change(&old, new.as_deref(), self.leaf, aftermath)?;
        }
        self.change_references(Some(&old), new.as_deref(), aftermath)
    }

    /// Whether the statement has already written the row that is stored as `row` is.
    pub fn was_written(&self, row: RowRef<'_>, aftermath: &Aftermath) -> bool {
        aftermath.was_written(self.table.durable.shard, self.rows.key_of(row))
    }

    fn note_written<'r>(
        &self,
        rows: impl IntoIterator<Item = RowRef<'r>>,
        aftermath: &mut Aftermath,
    ) {
        for row in rows.into_iter().filter(|_| self.notes_rows) {
            aftermath.note_written(self.table.durable.shard, self.rows.key_of(row));
        }
    }

    fn change_references(
        &mut self,
        old: Option<&[Datum<'_>]>,
        new: Option<&[Datum<'_>]>,
        aftermath: &mut Aftermath,
    ) -> Result<()> {
        for referencing in &mut self.referencing {
            let id = referencing.key.referenced_key;
            let own = self.unique_keys.iter_mut().find(|unique| unique.object.id == id);
            let own = own.map_or(&mut self.rows, |unique| &mut unique.writer);
            referencing.change((old, new), own, self.leaf, aftermath)?;
        }
        Ok(())
    }

    pub fn check_memory(&self, aftermath: &Aftermath) -> Result<()> {
        let unique = self.unique_keys.iter().map(|unique| unique.writer.moved_bytes);
        let foreign = self.referencing.iter().map(|key| key.writer.moved_bytes);
        let bytes = self.rows.moved_bytes + unique.chain(foreign).sum::<usize>();
        freshet_repr::memory::check()?;
        super::aftermath::check_memory(bytes + aftermath.bytes, self.surroundings)
    }

    /// Gives the rows whose keys have changed their new ones.
    pub fn move_rows(&mut self) -> Result<()> {
        self.kin
            .iter_mut()
            .try_for_each(|kin| kin.writers().try_for_each(TableWriter::move_rows))?;
        if let Some(Duplicate(row)) = self.rows.insert_moved()? {
            return Err(self.violations.duplicate_row(row.as_ref()));
        }
        for UniqueWriter { object, writer, .. } in &mut self.unique_keys {
            if let Some(Duplicate(entry)) = writer.insert_moved()? {
                return Err(self.violations.duplicate_key(object, entry.as_ref(), false));
            }
        }
        self.referencing.iter_mut().try_for_each(|key| key.writer.insert_moved().map(drop))
    }

    /// Moves what it holds to the disk.
    pub fn stage(&mut self) -> Result<()> {
        let unique = self.unique_keys.iter_mut().map(|unique| &mut unique.writer);
        unique
            .chain(self.referencing.iter_mut().map(|key| &mut key.writer))
            .chain([&mut self.rows])
            .try_for_each(KeyedWriter::stage)
    }

    pub fn finish(mut self, aftermath: &mut Aftermath) -> Result<Vec<Overlay>> {
        let mut overlays = Vec::new();
        for writer in self.kin.take().map(|kin| kin.into_writers()).unwrap_or_default() {
            overlays.extend(writer.finish(aftermath)?);
        }
        self.move_rows()?;
        self.referenced.into_iter().for_each(|referenced| referenced.finish(aftermath));
        let unique = self.unique_keys.into_iter().map(|unique| unique.writer);
        let foreign = self.referencing.into_iter().map(|key| key.writer);
        overlays
            .extend([self.rows].into_iter().chain(unique).chain(foreign).map(KeyedWriter::finish));
        Ok(overlays)
    }
}
