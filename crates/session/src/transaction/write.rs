//! Applying rows to a table, under its constraints.

use std::cell::RefMut;
use std::sync::Arc;

use freshet_catalog::{Item, Object, Table, TableKey};
use freshet_coordinator::TableRead;
use freshet_repr::{Datum, Error, Result, Row, RowRef, bail, codec, error};
use freshet_sql::WriteKind;
use freshet_storage::Probe;

use super::overlay::Overlay;
use super::{Surroundings, Transaction};

/// Up to this many keys are looked up one by one; an iterator that is kept pays off for more.
const SINGLE_LOOKUPS: u64 = 8;
/// PostgreSQL shows no more of a value in a failing row.
const SHOWN_BYTES: usize = 64;

struct Writer<'a> {
    transaction: &'a Transaction,
    surroundings: &'a Surroundings,
    object: &'a Object,
    table: &'a Table,
    overlay: Overlay,
    count: u64,
    /// Updated rows with a new key. They are inserted once all old keys are free, so that the
    /// outcome does not depend on the order of the rows.
    moved: Vec<Row>,
    moved_bytes: usize,
}

type Written<'a> = Option<&'a mut dyn FnMut(&Row) -> Result<()>>;

impl Transaction {
    /// Applies the rows of a `Write`, as `WriteKind` describes them, and checks all constraints.
    /// Calls `written` with the visible columns of each row, for `RETURNING`, and returns the count.
    /// After an error the transaction must be dropped, or rolled back to a savepoint.
    pub fn write(
        &mut self,
        object: &Arc<Object>,
        kind: WriteKind,
        rows: &mut dyn Iterator<Item = Result<Row>>,
        mut written: Written<'_>,
        surroundings: &Surroundings,
    ) -> Result<u64> {
        let Item::Table(table) = &object.item else {
            return Err(Error::internal("only tables are written"));
        };
        self.reads.borrow_mut().catalog.objects.insert(object.id);
        let committed = || {
            self.snapshot.collection(table.collection).map(|it| Overlay::new(Arc::clone(&it.shard)))
        };
        let overlay = self.private.tables.remove(&table.durable.shard).or_else(committed);
        let overlay = overlay.ok_or_else(|| Error::internal("a table has no shard"))?;
        let mut writer = Writer {
            transaction: self,
            surroundings,
            object,
            table,
            overlay,
            count: 0,
            moved: Vec::new(),
            moved_bytes: 0,
        };
        writer.each(rows, |writer, row, probe| writer.apply(kind, row, probe, &mut written))?;
        let mut moved = std::mem::take(&mut writer.moved).into_iter().map(Ok);
        writer.each(&mut moved, Writer::insert)?;
        let Writer { overlay, count, .. } = writer;
        self.private.tables.insert(table.durable.shard, overlay);
        self.snapshot.check()?;
        Ok(count)
    }
}

impl<'a> Writer<'a> {
    /// Applies `rows`, and stages them whenever the overlay is full.
    fn each(
        &mut self,
        rows: &mut dyn Iterator<Item = Result<Row>>,
        mut apply: impl FnMut(
            &mut Self,
            Row,
            &mut dyn FnMut(&[u8]) -> Result<Option<Row>>,
        ) -> Result<()>,
    ) -> Result<()> {
        let shard = Arc::clone(&self.overlay.shard);
        loop {
            let at = self.overlay.read_at(self.transaction.time());
            let (mut lookups, mut probe) = (0, None::<Probe<'_>>);
            let mut stored = |key: &[u8]| {
                lookups += 1;
                match lookups <= SINGLE_LOOKUPS {
                    true => shard.get(&at, key),
                    false => probe.get_or_insert_with(|| shard.probe(&at)).get(key),
                }
            };
            while !self.overlay.is_full() {
                let Some(row) = rows.next() else { return Ok(()) };
                apply(self, row?, &mut stored)?;
            }
            self.surroundings.interrupt.check()?;
            let stamp = self.transaction.coordinator.new_stamp();
            let mut read = self.read();
            self.overlay.stage(stamp, &mut read)?;
        }
    }

    fn read(&self) -> RefMut<'a, TableRead> {
        let Transaction { reads, snapshot, .. } = self.transaction;
        RefMut::map(reads.borrow_mut(), |reads| reads.table(&self.overlay.shard, snapshot))
    }

    fn apply(
        &mut self,
        kind: WriteKind,
        row: Row,
        stored: &mut dyn FnMut(&[u8]) -> Result<Option<Row>>,
        written: &mut Written<'_>,
    ) -> Result<()> {
        let width = self.table.columns.len();
        let (old, new) = match kind {
            WriteKind::Insert => (None, Some(row.as_ref())),
            WriteKind::Delete => (Some(row.as_ref()), None),
            WriteKind::Update => {
                let (old, new) = row.as_ref().split_at(self.table.arity());
                (Some(old), Some(new))
            }
        };
        new.map(|new| self.check_not_null(new)).transpose()?;
        if let (Some(written), Some(shown)) = (written, new.or(old)) {
            written(&shown.split_at(width).0.to_row())?;
        }
        self.count += 1;
        let Some(old) = old else { return self.insert(row, stored) };

        let key = self.overlay.shard.key_of(old, false);
        let mut new = new.map(RowRef::to_row);
        // The row id, if there is one, stays.
        new.iter_mut().for_each(|new| new.append(old.split_at(width).1));
        if let Some(moved) =
            new.take_if(|new| self.overlay.shard.key_of(new.as_ref(), false) != key)
        {
            self.moved_bytes += size_of::<Row>() + moved.bytes().len();
            if self.moved_bytes > self.surroundings.memory_limit {
                bail!(
                    OUT_OF_MEMORY,
                    "out of memory: too many primary keys change in one statement"
                );
            }
            self.moved.push(moved);
        }
        self.overlay.set(key, Some(old.to_row()), new);
        Ok(())
    }

    fn insert(
        &mut self,
        mut row: Row,
        stored: &mut dyn FnMut(&[u8]) -> Result<Option<Row>>,
    ) -> Result<()> {
        if let TableKey::RowId = self.table.key {
            row.push(Datum::Int(self.transaction.coordinator.new_row_id()?));
        }
        let key = self.overlay.shard.key_of(row.as_ref(), false);
        if let TableKey::Primary { name, columns } = &self.table.key {
            let is_taken = match self.overlay.get(&key) {
                Some(current) => current.is_some(),
                None => stored(&key)?.is_some(),
            };
            if is_taken {
                self.read().add_key(key);
                return Err(self.duplicate_key(name, columns, row.as_ref()));
            }
        }
        self.overlay.set(key, None, Some(row));
        Ok(())
    }

    fn check_not_null(&self, row: RowRef<'_>) -> Result<()> {
        let mut columns = self.table.columns.iter().zip(row.iter());
        let Some((column, _)) = columns.find(|(column, value)| !column.nullable && value.is_null())
        else {
            return Ok(());
        };
        let (name, table) = (&column.name, &self.object.name);
        let shown = (0..self.table.columns.len()).map(|column| {
            let text = self.show(row, column);
            match text.len() > SHOWN_BYTES {
                true => format!("{}...", &text[..text.floor_char_boundary(SHOWN_BYTES)]),
                false => text,
            }
        });
        let mut error = error!(
            NOT_NULL_VIOLATION,
            "null value in column \"{name}\" of relation \"{table}\" violates not-null constraint"
        )
        .with_detail(format!("Failing row contains ({}).", shown.collect::<Vec<_>>().join(", ")));
        error.column = Some(name.clone());
        Err(self.located(error))
    }

    fn duplicate_key(&self, constraint: &str, columns: &[usize], row: RowRef<'_>) -> Error {
        let names: Vec<_> =
            columns.iter().map(|column| &*self.table.columns[*column].name).collect();
        let values: Vec<_> = columns.iter().map(|column| self.show(row, *column)).collect();
        let mut error = error!(
            UNIQUE_VIOLATION,
            "duplicate key value violates unique constraint \"{constraint}\""
        )
        .with_detail(format!(
            "Key ({})=({}) already exists.",
            names.join(", "),
            values.join(", ")
        ));
        error.constraint = Some(constraint.to_owned());
        self.located(error)
    }

    fn show(&self, row: RowRef<'_>, column: usize) -> String {
        let Some(value) = row.iter().nth(column).filter(|value| !value.is_null()) else {
            return "null".to_owned();
        };
        let mut text = String::new();
        codec::write_text(
            value,
            &self.table.columns[column].ty,
            self.surroundings.context.time_zone(),
            &mut text,
        );
        text
    }

    fn located(&self, mut error: Error) -> Error {
        let schema = self.object.parent.and_then(|schema| self.transaction.catalog().get(schema));
        error.schema = schema.map(|schema| schema.name.clone());
        error.table = Some(self.object.name.clone());
        error
    }
}
