//! Applying rows to a table, under its constraints.

use std::sync::Arc;

use freshet_catalog::{Item, Object, Table, TableKey, UniqueKey};
use freshet_expr::FixedContext;
use freshet_plan::logical::Relation;
use freshet_repr::{Arena, Datum, Error, Result, Row, RowRef, ShardId, TimeZone, bail};
use freshet_sql::WriteKind;

use super::keyed::{Duplicate, KeyedWriter};
use super::overlay::Overlay;
use super::violation::Violations;
use super::{Surroundings, Transaction};

struct TableWriter<'a> {
    transaction: &'a Transaction,
    table: &'a Table,
    violations: Violations<'a>,
    rows: KeyedWriter<'a>,
    unique_keys: Vec<(Entries<'a>, KeyedWriter<'a>)>,
}

/// Makes the rows of a unique key's shard.
struct Entries<'a> {
    name: &'a str,
    unique: &'a UniqueKey,
    table_key: Vec<usize>,
    context: FixedContext,
}

type Written<'a> = Option<&'a mut dyn FnMut(&Row) -> Result<()>>;

fn table_of(object: &Object) -> Result<&Table> {
    match &object.item {
        Item::Table(table) => Ok(table),
        _ => Err(Error::internal("only tables are written")),
    }
}

impl Transaction {
    /// Applies the rows of a `Write`, as `WriteKind` describes them, and checks all constraints.
    /// Calls `written` with the visible columns of each row, for `RETURNING`, and returns the count.
    /// An error leaves the table as it was.
    pub fn write(
        &mut self,
        object: &Arc<Object>,
        kind: WriteKind,
        rows: &mut dyn Iterator<Item = Result<Row>>,
        mut written: Written<'_>,
        surroundings: &Surroundings,
    ) -> Result<u64> {
        let mut writer = TableWriter::new(self, object, surroundings)?;
        let mut count = 0;
        for row in rows {
            writer.apply(kind, row?, &mut written)?;
            if writer.moved_bytes() > surroundings.memory_limit {
                bail!(OUT_OF_MEMORY, "out of memory: too many keys change in one statement");
            }
            count += 1;
        }
        let overlays = writer.finish()?;
        self.keep(overlays)?;
        Ok(count)
    }

    /// Fills the shard of a new unique key from the rows that its table has.
    pub(super) fn fill_unique_key(
        &mut self,
        object: &Object,
        unique: &UniqueKey,
        shard: ShardId,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let owner = self
            .catalog()
            .owner_of(unique.on)
            .ok_or_else(|| Error::internal("a key has no table"))?;
        let table = table_of(owner)?;
        let (entries, violations) =
            (Entries::new(object, unique, table)?, self.violations(owner, surroundings));
        let mut writer = KeyedWriter::new(self, shard)?;
        for row in self.query(
            Relation::Get { collection: unique.on, arity: table.arity() },
            None,
            surroundings,
        )? {
            if let Some(entry) = entries.of(row?.0.as_ref())?
                && let Some(duplicate) = writer.insert(entry)?
            {
                return Err(entries.violation(&violations, &duplicate, true));
            }
        }
        let overlay = writer
            .finish()?
            .map_err(|duplicate| entries.violation(&violations, &duplicate, true))?;
        self.keep(vec![overlay])
    }

    fn violations<'a>(
        &'a self,
        table: &'a Object,
        surroundings: &'a Surroundings,
    ) -> Violations<'a> {
        Violations { catalog: self.catalog(), table, time_zone: surroundings.context.time_zone() }
    }

    fn keep(&mut self, overlays: Vec<Overlay>) -> Result<()> {
        self.snapshot.check()?;
        self.private.tables.extend(overlays.into_iter().map(|overlay| (overlay.shard.id, overlay)));
        Ok(())
    }
}

impl<'a> TableWriter<'a> {
    fn new(
        transaction: &'a Transaction,
        object: &'a Object,
        surroundings: &'a Surroundings,
    ) -> Result<TableWriter<'a>> {
        let table = table_of(object)?;
        let reads = &mut transaction.reads.borrow_mut().catalog;
        reads.objects.insert(object.id);
        reads.constrained.insert(table.collection);
        let unique_keys = transaction.catalog().unique_keys(table.collection);
        let unique_keys =
            unique_keys.filter_map(|(object, unique)| Some((object, unique, unique.durable?)));
        let unique_keys = unique_keys.map(|(object, unique, durable)| {
            Ok((
                Entries::new(object, unique, table)?,
                KeyedWriter::new(transaction, durable.shard)?,
            ))
        });
        Ok(TableWriter {
            transaction,
            table,
            violations: transaction.violations(object, surroundings),
            rows: KeyedWriter::new(transaction, table.durable.shard)?,
            unique_keys: unique_keys.collect::<Result<_>>()?,
        })
    }

    fn apply(&mut self, kind: WriteKind, row: Row, written: &mut Written<'_>) -> Result<()> {
        let columns = &self.table.columns;
        let (old, new) = match kind {
            WriteKind::Insert => (None, Some(row.as_ref())),
            WriteKind::Delete => (Some(row.as_ref()), None),
            WriteKind::Update => {
                let (old, new) = row.as_ref().split_at(self.table.arity());
                (Some(old), Some(new))
            }
        };
        if let Some(new) = new
            && let Some((column, _)) = columns
                .iter()
                .zip(new.iter())
                .find(|(column, value)| !column.nullable && value.is_null())
        {
            return Err(self.violations.null_value(column, columns, new));
        }
        if let (Some(written), Some(shown)) = (written, new.or(old)) {
            written(&shown.split_at(columns.len()).0.to_row())?;
        }
        let Some(old) = old else { return self.insert(row) };
        let mut new = new.map(RowRef::to_row);
        // The row id, if there is one, stays.
        new.iter_mut().for_each(|new| new.append(old.split_at(columns.len()).1));
        for (entries, writer) in &mut self.unique_keys {
            let (old, new) =
                (entries.of(old)?, new.as_ref().map_or(Ok(None), |new| entries.of(new.as_ref()))?);
            if old != new {
                writer.replace(old.as_ref().map(Row::as_ref), new)?;
            }
        }
        self.rows.replace(Some(old), new)
    }

    fn insert(&mut self, mut row: Row) -> Result<()> {
        if let TableKey::RowId = self.table.key {
            row.push(Datum::Int(self.transaction.coordinator.new_row_id()?));
        }
        let copy = (!self.unique_keys.is_empty()).then(|| row.clone()).unwrap_or_default();
        if let TableKey::RowId = self.table.key {
            self.rows.insert_unchecked(row)?;
        } else if let Some(duplicate) = self.rows.insert(row)? {
            return Err(primary_key_violation(self.table, &self.violations, &duplicate));
        }
        for (entries, writer) in &mut self.unique_keys {
            if let Some(entry) = entries.of(copy.as_ref())?
                && let Some(duplicate) = writer.insert(entry)?
            {
                return Err(entries.violation(&self.violations, &duplicate, false));
            }
        }
        Ok(())
    }

    fn moved_bytes(&self) -> usize {
        self.unique_keys
            .iter()
            .fold(self.rows.moved_bytes, |sum, (_, writer)| sum + writer.moved_bytes)
    }

    fn finish(self) -> Result<Vec<Overlay>> {
        let TableWriter { table, violations, rows, unique_keys, .. } = self;
        let mut overlays =
            vec![rows.finish()?.map_err(|row| primary_key_violation(table, &violations, &row))?];
        for (entries, writer) in unique_keys {
            overlays.push(
                writer.finish()?.map_err(|entry| entries.violation(&violations, &entry, false))?,
            );
        }
        Ok(overlays)
    }
}

fn primary_key_violation(
    table: &Table,
    violations: &Violations<'_>,
    Duplicate(row): &Duplicate,
) -> Error {
    let mut keys = violations.catalog.unique_keys(table.collection);
    let primary = keys.find(|(_, unique)| unique.durable.is_none());
    let (TableKey::Primary { columns }, Some((primary, _))) = (&table.key, primary) else {
        return Error::internal("a row id is taken");
    };
    let values: Vec<_> = row.iter().collect();
    violations.duplicate_key(
        &primary.name,
        columns.iter().map(|column| (&table.columns[*column], values[*column])),
        false,
    )
}

impl<'a> Entries<'a> {
    fn new(object: &'a Object, unique: &'a UniqueKey, table: &Table) -> Result<Entries<'a>> {
        let context = FixedContext { time_zone: TimeZone::parse(&unique.time_zone)? };
        Ok(Entries { name: &object.name, unique, table_key: table.key_columns(), context })
    }

    /// `None` if the key has a NULL, which equals nothing.
    fn of(&self, row: RowRef<'_>) -> Result<Option<Row>> {
        let (columns, arena): (Vec<_>, _) = (row.iter().collect(), Arena::new());
        let mut entry = Row::default();
        for part in &self.unique.key {
            match part.eval(&columns, &arena, &self.context)? {
                Datum::Null => return Ok(None),
                value => entry.push(value),
            }
        }
        entry.extend(self.table_key.iter().map(|column| columns[*column]));
        Ok(Some(entry))
    }

    fn violation(
        &self,
        violations: &Violations<'_>,
        Duplicate(entry): &Duplicate,
        is_new: bool,
    ) -> Error {
        violations.duplicate_key(self.name, self.unique.columns.iter().zip(entry.iter()), is_new)
    }
}
