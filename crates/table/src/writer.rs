//! Applying rows to a table, under its constraints.

use std::sync::Arc;

use freshet_catalog::{Check, Index, Item, Object, Table, TableKey, is_mutable_generation};
use freshet_expr::{FixedContext, Scalar};
use freshet_plan::index::IndexLayout;
use freshet_repr::{Arena, Datum, Result, Row, RowRef};

use crate::indexed::{IndexedShard, IndexedWriter};
use crate::locks::RowMode;
use crate::partitions::PartitionTree;
use crate::reference::{Referenced, Referencing};
use crate::violation::Violations;
use crate::workspace::table_of;
use crate::{KeyedWriter, Overlay, StatementChecks, Workspace};

pub struct TableWriter<'a> {
    workspace: &'a Workspace<'a>,
    pub table: &'a Table,
    violations: Violations<'a>,
    pub stored: IndexedWriter<'a>,
    /// Each with whether it is not immutable, and so must be kept from the session's settings.
    generated: Vec<(usize, &'a Scalar, bool)>,
    /// In the order of their names, in which PostgreSQL tries them.
    checks: Vec<(&'a str, &'a Check)>,
    /// For each column with a domain, what checks its value.
    guards: Vec<(usize, Scalar)>,
    /// The indexes with an expression that a row could fail.
    fallible_indexes: Vec<IndexLayout>,
    referencing: Vec<Referencing<'a>>,
    referenced: Vec<Referenced<'a>>,
    /// Whether [`TableWriter::was_written`] will be asked.
    pub notes_rows: bool,
    /// The table whose suspended foreign keys count for the row that is being written.
    pub leaf: Option<&'a Table>,
    /// Set for a partition or a partitioned table.
    tree: Option<Box<PartitionTree<'a>>>,
}

impl<'a> TableWriter<'a> {
    pub fn new(workspace: &'a Workspace<'a>, object: &'a Object) -> Result<TableWriter<'a>> {
        let parent = object.item.partition().map(|it| it.parent);
        let tree = || Box::new(PartitionTree::new(workspace, object, parent));
        let tree = object.item.is_in_tree().then(tree);
        Ok(TableWriter { tree, ..TableWriter::alone(workspace, object)? })
    }

    /// One that leaves the other tables of a tree as they are.
    pub fn alone(workspace: &'a Workspace<'a>, object: &'a Object) -> Result<TableWriter<'a>> {
        let (catalog, table, tables) = (workspace.catalog, table_of(object)?, workspace.tables());
        workspace.lock_for_writing(object, table)?;
        let shards = IndexedShard::of_table(catalog, table, |id| tables.shard(id).map(Arc::clone))?;
        let stored = IndexedWriter::new(shards, |shard| {
            let locking = (workspace.locker, tables.is_private(shard.id));
            KeyedWriter::new(workspace.server, tables.overlay_on(shard), Some(locking))
        });
        let mut writer = TableWriter {
            workspace,
            table,
            violations: workspace.violations(object),
            stored: IndexedWriter { stores_rows: table.partitioning.is_none(), ..stored },
            generated: (table.generated_columns())
                .map(|(column, value)| (column, value, is_mutable_generation(value)))
                .collect(),
            checks: Vec::new(),
            guards: (table.columns.iter().enumerate())
                .filter(|(_, it)| {
                    it.domain.is_some() || it.ty.element().unwrap_or(&it.ty).is_record()
                })
                .filter_map(|(at, column)| Some((at, catalog.domain_guard(column)?)))
                .collect(),
            fallible_indexes: Vec::new(),
            referencing: Vec::new(),
            referenced: Vec::new(),
            notes_rows: false,
            leaf: Some(table),
            tree: None,
        };
        for constraint in catalog.attachments(object.id) {
            if let Item::Check(check) = &constraint.item {
                writer.checks.push((&constraint.name, check));
            }
            let Item::ForeignKey(key) = &constraint.item else { continue };
            if constraint.parent == Some(object.id) {
                writer.referencing.push(Referencing::new(workspace, constraint, key, table)?);
            }
            // The key that a partition has inherited acts for it.
            if key.referenced_table == object.id && catalog.inherited_from(constraint).is_none() {
                writer.referenced.push(Referenced::new(workspace, constraint, key)?);
            }
        }
        for object in catalog.indexing(table.collection) {
            if let Item::Index(Index { key, form, .. }) = &object.item
                && key.iter().chain(&form.predicate).any(Scalar::can_fail)
            {
                writer.fallible_indexes.extend(catalog.layout_of(object)?);
            }
        }
        writer.checks.sort_by_key(|(name, _)| *name);
        Ok(writer)
    }

    #[inline]
    pub fn generate(&self, mut row: Row) -> Result<Row> {
        if !self.generated.is_empty() {
            let (arena, context) = (Arena::new(), self.workspace.statement.context());
            let mut values: Vec<_> = row.iter().collect();
            for (column, value, is_mutable) in &self.generated {
                let context = if *is_mutable { &FixedContext::default() } else { context };
                values[*column] = value.eval(&values, &arena, context)?;
            }
            row = Row::pack(values);
        }
        Ok(row)
    }

    /// Computes the generated columns of a new row, and applies the rules that need no other row.
    pub fn complete(&mut self, row: Row) -> Result<Row> {
        let row = self.generate(row)?;
        self.with_tree(|tree, this| tree.check(this, &row))
            .unwrap_or_else(|| self.check_values(&row))
            .map(|()| row)
    }

    /// `None` for a table that is in no tree.
    #[inline]
    pub fn with_tree<T>(
        &mut self,
        act: impl FnOnce(&mut PartitionTree<'a>, &mut Self) -> T,
    ) -> Option<T> {
        let mut tree = self.tree.take()?;
        let outcome = act(&mut tree, self);
        self.tree = Some(tree);
        Some(outcome)
    }

    pub fn restart(&self) -> freshet_repr::Error {
        self.workspace.locker.restart("concurrent update")
    }

    pub fn is_referenced(&self) -> bool {
        !self.referenced.is_empty()
    }

    /// False for a partitioned table that keeps nothing for each row.
    pub fn needs_rows(&self) -> bool {
        self.stored.stores_rows
            || self.notes_rows
            || self.stored.indexes.len() + self.referencing.len() > 0
    }

    pub fn check_values(&self, row: &Row) -> Result<()> {
        for (column, guard) in &self.guards {
            guard.eval(
                &[row.iter().nth(*column).unwrap_or(Datum::Null)],
                &Arena::new(),
                self.workspace.statement.context(),
            )?;
        }
        let last = self.table.columns.iter().rposition(|column| !column.nullable);
        let mut pairs = self.table.columns[..last.map_or(0, |it| it + 1)].iter().zip(row.iter());
        if let Some((column, _)) = pairs.find(|(column, value)| !column.nullable && value.is_null())
        {
            return Err(self.violations.null_value(column, row.as_ref()));
        }
        if !self.checks.is_empty() {
            let (arena, values): (_, Vec<_>) = (Arena::new(), row.iter().collect());
            let context = self.workspace.statement.context();
            for (name, check) in &self.checks {
                if check.condition.eval(&values, &arena, context)? == Datum::Bool(false) {
                    return Err(self.violations.failed_check(name, Some(row.as_ref())));
                }
            }
        }
        // In place of a row id.
        let columns = || row.iter().chain([Datum::Null]);
        self.fallible_indexes.iter().try_for_each(|index| index.check_row(columns()))
    }

    /// Fails if a key of a new row is taken, before anything of the row is written.
    pub fn check_keys(&mut self, row: &Row) -> Result<()> {
        self.with_tree(|tree, this| tree.in_leaf(this, row, TableWriter::check_keys))
            .transpose()?;
        if matches!(self.table.key, TableKey::Primary { .. }) && self.stored.rows.is_taken(row)? {
            return Err(self.violations.duplicate_row(row.as_ref()));
        }
        if self.stored.indexes.is_empty() {
            return Ok(());
        }
        // In place of a row id, which tells apart only entries that may repeat.
        let taken = self.stored.find_taken(&Vec::from_iter(row.iter().chain([Datum::Int(-1)])))?;

        self.violations.refuse(taken, false)
    }

    /// As [`TableWriter::check_keys`] for a row that replaces the stored one `old`, but without the
    /// keys that only its partition has.
    pub fn check_changed_keys(&mut self, old: &Row, new: &Row) -> Result<()> {
        let before = Vec::from_iter(old.iter());
        let after = Vec::from_iter(new.iter().chain(old.iter().skip(self.table.columns.len())));
        if let TableKey::Primary { columns } = &self.table.key
            && columns.iter().any(|column| before[*column] != after[*column])
            && self.stored.rows.is_taken(new)?
        {
            return Err(self.violations.duplicate_row(new.as_ref()));
        }
        for index in &mut self.stored.indexes {
            let Some(entry) = index.entries.of(&after)? else { continue };

            // The row's old entry is still there, so that check waits for the end of the statement.
            if index.entries.exclusion.is_some() {
                continue;
            }
            let is_same = |key: Row| key.iter().eq(index.entries.split(&entry).0.iter());
            if !index.entries.key_of(&before)?.is_some_and(is_same)
                && index.writer.is_taken(&entry)?
            {
                return Err(self.violations.duplicate_key(
                    &index.entries.constraint,
                    entry.as_ref(),
                    false,
                ));
            }
        }
        Ok(())
    }

    /// Locks the newest row that is stored under these values. It is first looked for in the leaf that
    /// would have a row `like` it.
    pub fn locked_row(
        &mut self,
        key: RowRef<'_>,
        like: Option<&Row>,
        mode: RowMode,
    ) -> Result<Option<Row>> {
        match self.tree.as_mut().filter(|_| !self.stored.stores_rows) {
            Some(tree) => tree.locked_row(key, like, mode),
            None => self.stored.rows.get_locked(key, mode),
        }
    }

    /// The lock that it takes to replace a row. Where a unique key changes too, that grows later.
    pub fn mode_for(&self, old: RowRef<'_>, new: Option<RowRef<'_>>) -> RowMode {
        let keeps_key = |new: RowRef<'_>| match &self.table.key {
            TableKey::Primary { columns } => {
                columns.iter().all(|at| old.iter().nth(*at) == new.iter().nth(*at))
            }
            TableKey::RowId => true,
        };
        if new.is_some_and(keeps_key) { RowMode::NoKeyUpdate } else { RowMode::KeyWrite }
    }

    /// `row` has the visible columns, and is complete.
    pub fn insert(&mut self, mut row: Row, checks: &mut StatementChecks) -> Result<()> {
        if let TableKey::RowId = self.table.key {
            row.push(Datum::Int(self.workspace.server.new_row_id()?));
        }
        self.with_tree(|tree, this| tree.change(this, None, Some(row.as_ref()), checks))
            .unwrap_or_else(|| self.insert_stored(row, checks))
    }

    /// Into this table alone. `row` has all stored columns.
    pub fn insert_stored(&mut self, row: Row, checks: &mut StatementChecks) -> Result<()> {
        self.note_written([row.as_ref()], checks);
        let copy = (!self.referencing.is_empty()).then(|| row.clone());
        let taken = self.stored.insert(row, matches!(self.table.key, TableKey::RowId), checks)?;

        self.violations.refuse(taken, false)?;
        let Some(copy) = copy else { return Ok(()) };
        self.change_references(None, Some(&Vec::from_iter(copy.iter())), checks)
    }

    /// `old` has all stored columns. `new` has the visible ones, and is complete.
    pub fn replace(
        &mut self,
        old: RowRef<'_>,
        mut new: Option<Row>,
        checks: &mut StatementChecks,
    ) -> Result<()> {
        // The row id, if there is one, stays.
        new.iter_mut().for_each(|new| new.append(old.split_at(self.table.columns.len()).1));
        self.with_tree(|tree, this| {
            tree.change(this, Some(old), new.as_ref().map(Row::as_ref), checks)
        })
        .unwrap_or_else(|| self.replace_stored(old, new, checks))
    }

    /// In this table alone. Both rows have all stored columns.
    pub fn replace_stored(
        &mut self,
        old: RowRef<'_>,
        new: Option<Row>,
        checks: &mut StatementChecks,
    ) -> Result<()> {
        self.note_written(new.iter().map(Row::as_ref).chain([old]), checks);
        if self.referencing.len() + self.referenced.len() == 0 {
            return self.stored.replace(old, new, checks);
        }
        self.stored.replace(old, new.clone(), checks)?;
        let old: Vec<_> = old.iter().collect();
        let new: Option<Vec<_>> = new.as_ref().map(|new| new.iter().collect());
        for referenced in &mut self.referenced {
            referenced.change(self.workspace, (&old, new.as_deref()), self.leaf, checks)?;
        }
        self.change_references(Some(&old), new.as_deref(), checks)
    }

    /// Whether the statement has already written the row that is stored as `row` is.
    pub fn was_written(&self, row: RowRef<'_>, checks: &StatementChecks) -> bool {
        checks.was_written(self.table.durable.shard, self.stored.rows.key_of(row))
    }

    fn note_written<'r>(
        &self,
        rows: impl IntoIterator<Item = RowRef<'r>>,
        checks: &mut StatementChecks,
    ) {
        for row in rows.into_iter().filter(|_| self.notes_rows) {
            checks.note_written(self.table.durable.shard, self.stored.rows.key_of(row));
        }
    }

    fn change_references(
        &mut self,
        old: Option<&[Datum<'_>]>,
        new: Option<&[Datum<'_>]>,
        checks: &mut StatementChecks,
    ) -> Result<()> {
        for referencing in &mut self.referencing {
            let own = self.stored.keyed_by(referencing.key.referenced_key);
            referencing.change(self.workspace, (old, new), own, self.leaf, checks)?;
        }
        Ok(())
    }

    fn shards(&mut self) -> impl Iterator<Item = &mut KeyedWriter<'a>> {
        self.stored.writers().chain(self.referencing.iter_mut().map(|key| &mut key.writer))
    }

    pub fn check_memory(&mut self, checks: &StatementChecks) -> Result<()> {
        let bytes = self.shards().map(|writer| writer.moved_bytes).sum::<usize>();
        freshet_repr::memory::check()?;
        self.workspace.check_memory(bytes + checks.bytes)
    }

    /// Gives the rows whose keys have changed their new ones.
    pub fn move_rows(&mut self) -> Result<()> {
        let mut others = self.tree.iter_mut().flat_map(|tree| tree.writers());
        others.try_for_each(TableWriter::move_rows)?;
        drop(others);
        let taken = self.stored.insert_moved()?;

        self.violations.refuse(taken, false)?;
        self.referencing.iter_mut().try_for_each(|key| key.writer.insert_moved().map(drop))
    }

    /// Moves what it holds to the disk.
    pub fn stage(&mut self) -> Result<()> {
        self.shards().try_for_each(KeyedWriter::stage)
    }

    pub fn finish(mut self, checks: &mut StatementChecks) -> Result<Vec<Overlay>> {
        let mut overlays = self.tree.take().map_or(Ok(Vec::new()), |tree| tree.finish(checks))?;
        self.move_rows()?;
        self.referenced.into_iter().for_each(|referenced| referenced.finish(checks));
        let foreign = self.referencing.into_iter().map(|key| key.writer);
        for writer in self.stored.into_writers().chain(foreign) {
            overlays.push(writer.finish()?);
        }
        Ok(overlays)
    }
}
