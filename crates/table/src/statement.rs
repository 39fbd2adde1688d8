//! The writes of statements: `INSERT`, `UPDATE`, `DELETE`, `TRUNCATE`, and the rows of a file.

use freshet_repr::Datum;
use std::sync::Arc;

use freshet_catalog::Object;
use freshet_repr::{Error, LockMode, LockWait, Result, Row};

use crate::locks::RowMode;
use crate::overlay::Beneath;
use crate::row_lock::Locked;
use crate::workspace::table_of;
use crate::writer::TableWriter;
use crate::{StatementChecks, Upsert, Workspace};

/// Gets the visible columns of each written row, and then the rest of the row that asked for it.
/// After an upsert, that is whether it has updated.
pub type Written<'a> = Option<&'a mut dyn FnMut(&Row) -> Result<()>>;

/// Makes the row of an `UPDATE` or `DELETE` again, from the stored columns that another transaction has
/// committed. `None` if the statement no longer applies to it.
pub type Recheck<'a> = &'a dyn Fn(Row) -> Result<Option<Row>>;

/// What the rows of a write stand for.
pub enum RowAction<'a> {
    /// The visible columns of a new row.
    Insert(Option<Upsert<'a>>),
    /// The stored columns of a row, its new visible columns, and any others.
    Update,
    /// The stored columns of a row, and any others.
    Delete,
}

/// One of the writes of a statement.
pub struct Change<'a> {
    pub table: &'a Object,
    pub action: RowAction<'a>,
    /// Whether the statement has other writes to this table. It changes each row only once.
    pub has_siblings: bool,
    /// Without it, the statement starts again when it meets a newer row.
    pub recheck: Option<Recheck<'a>>,
    /// With it, an `UPDATE` of one row may build on a commit that is still being synced.
    pub on_offer: Option<Recheck<'a>>,
}

/// Takes rows of which some may be refused.
pub struct Inserter<'a> {
    writer: TableWriter<'a>,
    checks: StatementChecks,
}

impl Inserter<'_> {
    /// Returns why the table refuses the row, if it does. Without `goes_on`, that may be any error.
    #[inline]
    pub fn insert(&mut self, row: Row, goes_on: bool) -> Result<Option<Error>> {
        let checked = self.writer.complete(row).and_then(|row| {
            if goes_on { self.writer.check_keys(&row).map(|()| row) } else { Ok(row) }
        });
        match checked {
            Ok(row) => self.writer.insert(row, &mut self.checks)?,
            Err(refusal) => return Ok(Some(refusal)),
        }
        self.writer.check_memory(&self.checks).map(|()| None)
    }

    /// The inner result says whether it wrote a row, or why the table refuses it. Unlike one `INSERT`,
    /// a load may change a row again.
    pub fn upsert(&mut self, row: Row, upsert: &Upsert<'_>, goes_on: bool) -> Result<Result<bool>> {
        let Inserter { writer, checks } = self;
        let decision = upsert.decide(writer, row, checks).and_then(|decision| {
            decision.iter().filter(|_| goes_on).try_for_each(|it| it.check_keys(writer))?;
            Ok(decision)
        });
        match decision {
            Ok(Some(decision)) => decision.write(writer, checks)?,
            Ok(None) => return Ok(Ok(false)),
            Err(refusal) => return Ok(Err(refusal)),
        };
        writer.check_memory(checks).map(|()| Ok(true))
    }
}

impl Workspace<'_> {
    /// Returns the number of rows that it wrote. The statement must end with [`Workspace::settle`].
    pub fn change(
        &mut self,
        Change { table, action, has_siblings, recheck, on_offer }: Change<'_>,
        rows: &mut dyn Iterator<Item = Result<Row>>,
        mut written: Written<'_>,
        checks: &mut StatementChecks,
    ) -> Result<u64> {
        let mut writer = TableWriter::new(self, table)?;
        let has_siblings = has_siblings || (table.item.is_in_tree() && checks.has_several_writes);
        writer.notes_rows = has_siblings
            || matches!(action, RowAction::Insert(Some(Upsert { update: Some(_), .. })));
        let (arity, width, mut count) = (writer.table.arity(), writer.table.columns.len(), 0);
        let is_shown = written.is_some();
        for row in rows {
            let row = row?;
            let shown = match &action {
                RowAction::Insert(Some(upsert)) => {
                    let Some(decision) = upsert.decide(&mut writer, row, checks)? else { continue };

                    let is_update = decision.is_update();
                    let mut shown = decision.write(&mut writer, checks)?;
                    shown.push(Datum::Bool(is_update));
                    Some(shown)
                }
                RowAction::Insert(None) => {
                    let new = writer.complete(row)?;
                    let shown = is_shown.then(|| new.clone());
                    writer.insert(new, checks).map(|()| shown)?
                }
                RowAction::Update | RowAction::Delete => {
                    let (old, rest) = row.as_ref().split_at(arity);
                    if has_siblings && writer.was_written(old, checks) {
                        continue;
                    }
                    let mode =
                        writer.mode_for(old, matches!(action, RowAction::Update).then_some(rest));
                    let mut offered = None;
                    if let Some(on_offer) = on_offer.filter(|_| mode == RowMode::NoKeyUpdate) {
                        offered = self.build_on_offer(table, &row, on_offer, &mut writer)?;
                    }
                    let row = match offered {
                        Some(row) => Some(row),
                        None => match (
                            self.tables().lock_row(table, old, mode, LockWait::Block)?,
                            recheck,
                        ) {
                            (Locked::Same, _) => Some(row),
                            (Locked::Changed(newest), Some(recheck)) => recheck(newest)?,
                            // One that has gone may only have another key, so the statement looks again.
                            (Locked::Changed(_) | Locked::Gone | Locked::Passed, _) => {
                                return Err(writer.restart());
                            }
                        },
                    };
                    let Some(row) = row else { continue };
                    let (old, mut rest) = row.as_ref().split_at(arity);
                    let mut new = None;
                    if let RowAction::Update = action {
                        let (values, others) = rest.split_at(width);
                        (new, rest) = (Some(writer.complete(values.to_row())?), others);
                    }
                    let visible = || new.clone().unwrap_or_else(|| old.split_at(width).0.to_row());
                    let mut shown = is_shown.then(visible);
                    shown.iter_mut().for_each(|shown| shown.append(rest));
                    writer.replace(old, new, checks).map(|()| shown)?
                }
            };
            if let Some((written, shown)) = written.as_mut().zip(shown) {
                written(&shown)?;
            }
            writer.check_memory(checks)?;
            count += 1;
        }
        let overlays = writer.finish(checks)?;
        self.keep(overlays).map(|()| count)
    }

    /// The row of an `UPDATE` anew, if its lock comes with an offer. The statement must succeed with
    /// that and without it, or else it starts again after the sync.
    fn build_on_offer(
        &self,
        table: &Object,
        row: &Row,
        on_offer: Recheck<'_>,
        writer: &mut TableWriter<'_>,
    ) -> Result<Option<Row>> {
        let (arity, width) = (writer.table.arity(), writer.table.columns.len());
        let (old, rest) = row.as_ref().split_at(arity);
        let Some(offered) = self.tables().take_offer(table, old)? else { return Ok(None) };
        let keeps_key = |row: &Row| {
            let (old, rest) = row.as_ref().split_at(arity);
            writer.mode_for(old, Some(rest)) == RowMode::NoKeyUpdate
        };
        match on_offer(offered)?.filter(keeps_key) {
            Some(row) if writer.complete(rest.split_at(width).0.to_row()).is_ok() => Ok(Some(row)),
            Some(_) | None => Err(writer.restart()),
        }
    }

    /// Takes all the table locks that insertions could need, for a statement that cannot start again.
    pub fn prepare_load(&self, table: &Object) -> Result<()> {
        let (catalog, tables) = (self.catalog, self.tables());
        for table in catalog.lineage(table.id).skip(1).chain(catalog.tree(table.id)) {
            tables.lock_table(table, LockMode::RowExclusive)?;
            let mut parents = catalog
                .foreign_keys(table.id)
                .filter_map(|(_, key)| catalog.get(key.referenced_table));
            parents.try_for_each(|parent| tables.lock_table(parent, LockMode::RowShare))?;
        }
        Ok(())
    }

    /// Inserts what `fill` gives, as one statement.
    pub fn load(
        &mut self,
        table: &Object,
        fill: impl FnOnce(&mut Inserter<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut overlays, checks) = {
            let writer = TableWriter::new(self, table)?;
            let mut inserter = Inserter { writer, checks: StatementChecks::default() };
            fill(&mut inserter)?;
            let Inserter { writer, mut checks } = inserter;
            (writer.finish(&mut checks)?, checks)
        };
        // The next file would copy these rows before it could add its own.
        overlays.iter_mut().filter(|it| it.is_large()).try_for_each(|it| self.stage(it))?;
        self.keep(overlays)?;
        self.settle(checks)
    }

    /// Empties `tables`, which no other table references, and which have their partitions among them.
    pub fn truncate(&mut self, tables: &[Arc<Object>]) -> Result<()> {
        // What references a partition's parent has to be empty before the partition's rows leave that.
        let (partitions, others): (Vec<_>, _) =
            tables.iter().partition(|it| it.item.partition().is_some());
        others.into_iter().try_for_each(|table| self.clear(table))?;
        self.withdraw(&tables.iter().map(|it| it.id).collect())?;
        partitions.into_iter().try_for_each(|table| self.clear(table))
    }

    fn clear(&mut self, object: &Object) -> Result<()> {
        let table = table_of(object)?;
        self.lock_for_writing(object, table)?;
        let unique = self.catalog.unique_keys(table.collection).filter_map(|(_, key)| key.durable);
        let foreign = self.catalog.foreign_keys(object.id).map(|(_, key)| key.durable);
        for durable in unique.chain(foreign) {
            self.keep([self.keyed(durable.shard)?.clear()?])?;
        }
        let mut rows = self.keyed(table.durable.shard)?;
        if table.partitioning.is_none() {
            return self.keep([rows.clear()?]);
        }
        rows.note_beneath(Beneath::Partitions);
        self.keep([rows.finish()?])
    }
}
