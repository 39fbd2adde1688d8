//! `INSERT`, `UPDATE`, `DELETE` and `TRUNCATE`, and the `WITH` that holds such statements.

use std::sync::Arc;

use freshet_catalog::{Item, Object, Privileges, Table};
use freshet_repr::{Error, Result, bail, error};
use sqlparser::ast::{Expr, ObjectName};

use super::{
    Described, StatementBinder, check_kind, column_numbers, missing_column, repeated_column,
};
use crate::bind::{Assignment, Changed};
use crate::parse::syntax::{
    Assignments, Insert, Modify, ObjectKind, SequenceOptions, Truncate, WithItem, WithWrites,
};
use crate::{Command, Step, Write, WriteKind};

pub(super) fn denied(system: &Object) -> Error {
    error!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", system.name)
}

/// The table that `object` must be to be changed.
pub(super) fn table_of(object: &Object) -> Result<&Table> {
    let (kind, name) = (object.item.kind(), &object.name);
    match &object.item {
        Item::Table(table) if table.origin.is_some() => {
            Err(error!(WRONG_OBJECT_TYPE, "cannot change {kind} \"{name}\"")
                .with_detail("It is read-only, since a source writes it."))
        }
        Item::Table(table) => Ok(table),
        Item::System(_) => Err(denied(object)),
        Item::View(_) => Err(error!(FEATURE_NOT_SUPPORTED, "cannot change view \"{name}\"")
            .with_hint("Change the tables that it reads.")),
        Item::Index(_) | Item::UniqueKey(_) => bail!(WRONG_OBJECT_TYPE, "\"{name}\" is an index"),
        _ => bail!(WRONG_OBJECT_TYPE, "cannot change {kind} \"{name}\""),
    }
}

pub(super) fn numbered<'a>(
    object: &Object,
    assignments: &'a Assignments,
) -> Result<Vec<Assignment<'a>>> {
    let names: Vec<_> = assignments.iter().flat_map(|(names, _)| names).cloned().collect();
    let repeated =
        |name: &str| error!(SYNTAX_ERROR, "multiple assignments to same column \"{name}\"");
    let columns = &table_of(object)?.columns;
    let mut numbers =
        column_numbers(columns, &names, missing_column(object), repeated)?.into_iter();
    let number =
        |(names, value): &'a (Vec<_>, Expr)| (numbers.by_ref().take(names.len()).collect(), value);
    Ok(assignments.iter().map(number).collect())
}

impl StatementBinder<'_> {
    pub(super) fn insert(&mut self, insert: &Insert) -> Result<Described> {
        let object = self.binder.relation(&insert.table.name)?;
        let table = table_of(&object)?;
        let target = Changed { object: &object, table, alias: insert.table.alias.as_ref() };
        let columns = column_numbers(
            &table.columns,
            &insert.columns,
            missing_column(&object),
            repeated_column,
        )?;
        let listed = (!columns.is_empty()).then_some(&*columns);
        let scope = self.binder.open_with(insert.with.as_ref())?;
        let source = insert.source.as_deref();
        let source = self.binder.insert_source(source, &target, listed, insert.overriding)?;
        let on_conflict = insert.on_conflict.as_ref().map(|it| self.on_conflict(&target, it));
        let on_conflict = on_conflict.transpose()?.map(Box::new);
        let returning = insert.returning.as_ref().map(|it| self.binder.inserted(&target, it));
        let (returning, columns) = returning.transpose()?.unzip();
        let with = self.binder.close_with(scope);
        let write = Write::new(Arc::clone(&object), WriteKind::Insert, source);
        Ok((Command::Write(Write { with, on_conflict, returning, ..write }), columns))
    }

    pub(super) fn modify(&mut self, modify: &Modify) -> Result<Described> {
        let Modify { with, table: target, assignments, from, selection, returning } = modify;
        let object = self.binder.relation(&target.name)?;
        let target =
            Changed { object: &object, table: table_of(&object)?, alias: target.alias.as_ref() };
        let assignments = assignments.as_ref().map(|it| numbered(&object, it)).transpose()?;
        let scope = self.binder.open_with(with.as_ref())?;
        let (mut source, returning) = self.binder.modification(
            &target,
            from,
            selection.as_ref(),
            assignments.as_deref(),
            returning.as_deref(),
        )?;
        if modify.table.is_only && object.item.partitioning().is_some() {
            source = source.filter([freshet_expr::Scalar::boolean(false)]);
        }
        let (with, (returning, columns)) = (self.binder.close_with(scope), returning.unzip());
        let kind = if assignments.is_some() { WriteKind::Update } else { WriteKind::Delete };
        if assignments.is_none() {
            self.binder.needs.add(Privileges::DELETE, object.id, []);
        }
        let write = Write { with, returning, ..Write::new(object, kind, source) };
        Ok((Command::Write(write), columns))
    }

    pub(super) fn with_writes(&mut self, with: &WithWrites) -> Result<Described> {
        if self.binder.is_within_write() {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "WITH clause containing a data-modifying statement must be at the top level"
            );
        }
        let scope = self.binder.open_with(None)?;
        for item in &with.items {
            match item {
                WithItem::Query(with) => self.binder.add_with_query(&scope, with)?,
                WithItem::Write(alias, statement) => {
                    let (Command::Write(write), columns) = self.command(statement)? else {
                        return Err(Error::internal("a data-modifying statement writes nothing"));
                    };
                    self.binder.add_with_write(
                        &scope,
                        alias,
                        Step::Write(Box::new(write)),
                        columns,
                    )?;
                }
            }
        }
        let (body, columns) = self.command(&with.body)?;
        let with = self.binder.close_with(scope);
        let command = match body {
            Command::Write(write) => Command::Write(Write { with, ..write }),
            Command::Select { relation, as_of: None, .. } => {
                Command::SelectAfter { with, relation }
            }
            _ => return Err(Error::unsupported("AS OF after a data-modifying statement")),
        };
        Ok((command, columns))
    }

    pub(super) fn truncate(&mut self, truncate: &Truncate) -> Result<Command> {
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

    pub(super) fn set_constraints(
        &mut self,
        names: Option<&[ObjectName]>,
        deferred: bool,
    ) -> Result<Command> {
        let Some(names) = names else {
            return Ok(Command::SetConstraints { named: None, deferred });
        };
        let mut named = Vec::new();
        for name in names {
            let (bare, found) = self.binder.constraints_named(name)?;
            if found.is_empty() {
                bail!(UNDEFINED_OBJECT, "constraint \"{bare}\" does not exist");
            }
            for object in found {
                if object.item.timing() != freshet_catalog::Timing::NotDeferrable {
                    named.push(object.id);
                } else if deferred {
                    bail!(WRONG_OBJECT_TYPE, "constraint \"{bare}\" is not deferrable");
                }
            }
        }
        Ok(Command::SetConstraints { named: Some(named), deferred })
    }
}
