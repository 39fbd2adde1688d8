//! `TRUNCATE`.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::Command;
use freshet_bind::object::{check_kind, denied, table_of};
use freshet_catalog::{Item, Object, ObjectKind, Privileges};
use freshet_repr::{Result, error};
use freshet_syntax::tree::{SequenceOptions, Truncate};

use crate::draft::Draft;
use crate::sequence::change_sequence;

pub fn truncate(draft: &mut Draft<'_>, truncate: &Truncate) -> Result<Command> {
    let (mut tables, mut seen) = (Vec::new(), BTreeSet::new());
    for (is_only, name) in &truncate.tables {
        let table = draft.relation(name)?;
        if matches!(table.item, Item::System(_)) {
            return Err(denied(&table));
        }
        check_kind(&table, ObjectKind::Table)?;
        table_of(&table)?;
        draft.authority.require(Privileges::TRUNCATE, &table)?;
        if *is_only && table.item.partitioning().is_some() {
            return Err(error!(WRONG_OBJECT_TYPE, "cannot truncate only a partitioned table")
                .with_hint("Do not specify the ONLY keyword, or use TRUNCATE ONLY on the partitions directly."));
        }
        let tree = draft.catalog.tree(table.id).into_iter();
        tables.extend(tree.filter(|it| seen.insert(it.id)).cloned());
    }
    add_referencing(draft, &mut tables, truncate.cascade)?;
    let catalog = &draft.catalog.clone();
    let restart = SequenceOptions { restart: Some(None), ..SequenceOptions::default() };
    let owners = tables.iter().filter(|_| truncate.restart_identity);
    let sequences = owners.flat_map(|table| catalog.owned_sequences(table.id));
    for (sequence, _) in sequences {
        change_sequence(draft, sequence, &restart)?;
    }
    Ok(Command::Truncate { restarts: draft.operations().cloned().collect(), tables })
}

/// Adds the tables that reference one of `tables`, or without `cascade` refuses them.
fn add_referencing(
    draft: &mut Draft<'_>,
    tables: &mut Vec<Arc<Object>>,
    cascade: bool,
) -> Result<()> {
    let catalog = &draft.catalog.clone();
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
            draft.authority.require(Privileges::TRUNCATE, other)?;
            draft.notice(format!("truncate cascades to table \"{name}\""));
            tables.push(Arc::clone(other));
        }
    }
    Ok(())
}
