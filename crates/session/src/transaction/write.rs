//! Applying rows to a table, under its constraints.

use std::sync::Arc;

use freshet_catalog::{Check, Item, Object, Table, TableKey, Timing, UniqueKey};
use freshet_expr::Scalar;
use freshet_repr::{Arena, Datum, Error, Result, Row, RowRef};
use freshet_sql::WriteKind;

use super::aftermath::{Aftermath, Cause};
use super::entries::Entries;
use super::keyed::{Duplicate, KeyedWriter};
use super::overlay::Overlay;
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
    generated: Vec<(usize, &'a Scalar)>,
    /// In the order of their names, in which PostgreSQL tries them.
    checks: Vec<(&'a str, &'a Check)>,
    referencing: Vec<Referencing<'a>>,
    referenced: Vec<Referenced<'a>>,
    /// Whether [`TableWriter::was_written`] will be asked.
    notes_rows: bool,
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
        for object in tables {
            let table = table_of(object)?;
            self.rely_on_constraints(object, table);
            let unique = self.catalog().unique_keys(table.collection).map(|(_, key)| key.durable);
            let foreign = self.catalog().foreign_keys(object.id).map(|(_, key)| key.durable);
            let shards = unique.flatten().chain(foreign).chain([table.durable]);
            let clear = |shard| KeyedWriter::new(self, shard)?.clear(&surroundings.interrupt);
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
        let (catalog, table) = (transaction.catalog(), table_of(object)?);
        transaction.rely_on_constraints(object, table);
        let mut writer = TableWriter {
            transaction,
            surroundings,
            table,
            violations: transaction.violations(object, surroundings),
            rows: KeyedWriter::new(transaction, table.durable.shard)?,
            unique_keys: Vec::new(),
            generated: table.generated_columns().collect(),
            checks: Vec::new(),
            referencing: Vec::new(),
            referenced: Vec::new(),
            notes_rows: false,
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
                    if key.referenced_table == object.id {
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
    pub fn complete(&self, mut row: Row) -> Result<Row> {
        let (columns, context) = (&self.table.columns, &*self.surroundings.context);
        if !self.generated.is_empty() {
            let arena = Arena::new();
            let mut values: Vec<_> = row.iter().collect();
            for (column, value) in &self.generated {
                values[*column] = value.eval(&values, &arena, context)?;
            }
            row = Row::pack(values);
        }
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
        Ok(row)
    }

    /// Fails if a key of a new row is taken, before anything of the row is written.
    pub fn check_keys(&mut self, row: &Row) -> Result<()> {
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
            referenced.change(&old, new.as_deref(), aftermath)?;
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
            referencing.change((old, new), own, aftermath)?;
        }
        Ok(())
    }

    pub fn check_memory(&self, aftermath: &Aftermath) -> Result<()> {
        let unique = self.unique_keys.iter().map(|unique| unique.writer.moved_bytes);
        let foreign = self.referencing.iter().map(|key| key.writer.moved_bytes);
        let bytes = self.rows.moved_bytes + unique.chain(foreign).sum::<usize>();
        super::aftermath::check_memory(bytes + aftermath.bytes, self.surroundings)
    }

    /// Gives the rows whose keys have changed their new ones.
    pub fn move_rows(&mut self) -> Result<()> {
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

    pub fn finish(mut self, aftermath: &mut Aftermath) -> Result<Vec<Overlay>> {
        self.move_rows()?;
        self.referenced.into_iter().for_each(|referenced| referenced.finish(aftermath));
        let unique = self.unique_keys.into_iter().map(|unique| unique.writer);
        let foreign = self.referencing.into_iter().map(|key| key.writer);
        Ok([self.rows].into_iter().chain(unique).chain(foreign).map(KeyedWriter::finish).collect())
    }
}
