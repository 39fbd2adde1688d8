//! `TRUNCATE`.

use std::sync::Arc;

use freshet_bind::Command;
use freshet_bind::object::{check_kind, denied, table_of};
use freshet_catalog::{Item, Object, Privileges};
use freshet_repr::{Result, error};
use freshet_syntax::syntax::{ObjectKind, SequenceOptions, Truncate};

use crate::StatementBinder;

impl StatementBinder<'_> {
    pub(crate) fn truncate(&mut self, truncate: &Truncate) -> Result<Command> {
        let (mut tables, mut seen) = (Vec::new(), std::collections::BTreeSet::new());
        for (is_only, name) in &truncate.tables {
            let table = self.binder.relation(name)?;
            if matches!(table.item, Item::System(_)) {
                return Err(denied(&table));
            }
            check_kind(&table, ObjectKind::Table)?;
            table_of(&table)?;
            self.authority.require(Privileges::TRUNCATE, &table)?;
            if *is_only && table.item.partitioning().is_some() {
                return Err(error!(WRONG_OBJECT_TYPE, "cannot truncate only a partitioned table")
                    .with_hint("Do not specify the ONLY keyword, or use TRUNCATE ONLY on the partitions directly."));
            }
            let tree = self.context.catalog.tree(table.id).into_iter();
            tables.extend(tree.filter(|it| seen.insert(it.id)).cloned());
        }
        self.add_referencing(&mut tables, truncate.cascade)?;
        let catalog = self.context.catalog;
        let restart = SequenceOptions { restart: Some(None), ..SequenceOptions::default() };
        let owners = tables.iter().filter(|_| truncate.restart_identity);
        let sequences = owners.flat_map(|table| catalog.owned_sequences(table.id));
        let restarts = sequences.map(|(sequence, _)| self.change_sequence(sequence, &restart));
        Ok(Command::Truncate { restarts: restarts.collect::<Result<_>>()?, tables })
    }

    /// Adds the tables that reference one of `tables`, or without `cascade` refuses them.
    fn add_referencing(&mut self, tables: &mut Vec<Arc<Object>>, cascade: bool) -> Result<()> {
        let catalog = self.context.catalog;
        let mut done = 0;
        while let Some(table) = tables.get(done).cloned() {
            done += 1;
            let keys = catalog.lineage(table.id).flat_map(|it| catalog.references_to(it.id));
            for other in keys.filter_map(|(key, _)| catalog.get(key.parent?)) {
                if tables.iter().any(|listed| listed.id == other.id) {
                    continue;
                }
                let (name, own) = (&other.name, &table.name);
                if !cascade {
                    return Err(error!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot truncate a table referenced in a foreign key constraint"
                    )
                    .with_detail(format!("Table \"{name}\" references \"{own}\"."))
                    .with_hint(format!(
                        "Truncate table \"{name}\" at the same time, or use TRUNCATE ... CASCADE."
                    )));
                }
                self.authority.require(Privileges::TRUNCATE, other)?;
                let notice = error!(SUCCESSFUL_COMPLETION, "truncate cascades to table \"{name}\"");
                self.notices.push(notice);
                tables.push(Arc::clone(other));
            }
        }
        Ok(())
    }
}
