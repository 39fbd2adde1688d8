//! `INSERT`, `UPDATE`, `DELETE` and `TRUNCATE`.

use std::sync::Arc;

use freshet_catalog::{Item, Object, Table};
use freshet_plan::logical::Relation;
use freshet_repr::{Error, Result, SqlState, bail, error};
use sqlparser::ast::{Ident, ObjectName, SelectItem};

use super::{
    Described, StatementBinder, check_kind, column_numbers, missing_column, repeated_column,
};
use crate::bind::RowScope;
use crate::parse::syntax::{Insert, Modify, ObjectKind, Target};
use crate::{Command, Write, WriteKind};

pub(super) fn denied(system: &Object) -> Error {
    error!(INSUFFICIENT_PRIVILEGE, "permission denied: \"{}\" is a system catalog", system.name)
}

fn writable(object: &Object) -> Result<&Table> {
    let (kind, name) = (object.item.kind(), &object.name);
    match &object.item {
        Item::Table(table) => Ok(table),
        Item::System(_) => Err(denied(object)),
        Item::View(_) => Err(error!(FEATURE_NOT_SUPPORTED, "cannot change view \"{name}\"")
            .with_hint("Change the tables that it reads.")),
        Item::Index(_) | Item::UniqueKey(_) => bail!(WRONG_OBJECT_TYPE, "\"{name}\" is an index"),
        _ => bail!(WRONG_OBJECT_TYPE, "cannot change {kind} \"{name}\""),
    }
}

impl StatementBinder<'_> {
    pub(super) fn insert(&mut self, insert: &Insert) -> Result<Described> {
        let Insert { table: target, columns, source, returning } = insert;
        let object = self.binder.relation(&target.name)?;
        let table = writable(&object)?;
        let columns =
            column_numbers(&table.columns, columns, missing_column(&object), repeated_column)?;
        let listed = (!columns.is_empty()).then_some(&*columns);
        let source = self.binder.insert_source(source.as_deref(), table, listed)?;
        self.write(object, target, WriteKind::Insert, source, returning.as_deref())
    }

    pub(super) fn modify(&mut self, modify: &Modify) -> Result<Described> {
        let Modify { with, table: target, assignments, from, selection, returning } = modify;
        let object = self.binder.relation(&target.name)?;
        let table = writable(&object)?;
        let names: Vec<Ident> =
            assignments.iter().flatten().flat_map(|(names, _)| names).cloned().collect();
        let repeated =
            |name: &str| error!(SYNTAX_ERROR, "multiple assignments to same column \"{name}\"");
        let mut numbers =
            column_numbers(&table.columns, &names, missing_column(&object), repeated)?.into_iter();
        let assignments: Option<Vec<_>> = assignments.as_ref().map(|assignments| {
            let numbered = assignments.iter();
            numbered
                .map(|(names, value)| (numbers.by_ref().take(names.len()).collect(), value))
                .collect()
        });
        let source = self.binder.modification(
            with.as_ref(),
            &object,
            target.alias.as_ref(),
            from,
            selection.as_ref(),
            assignments.as_deref(),
        )?;
        let kind = if assignments.is_some() { WriteKind::Update } else { WriteKind::Delete };
        let write = self.write(object, target, kind, source, returning.as_deref());
        if from.is_empty() {
            return write;
        }
        // `RETURNING` sees the changed table only.
        let has_star =
            returning.iter().flatten().any(|item| matches!(item, SelectItem::Wildcard(_)));
        let unresolved = write.as_ref().is_err_and(|error| {
            [SqlState::UNDEFINED_TABLE, SqlState::UNDEFINED_COLUMN].contains(&error.state)
        });
        if has_star || unresolved {
            return Err(Error::unsupported("RETURNING a column of any table but the changed one"));
        }
        write
    }

    pub(super) fn truncate(&mut self, name: &ObjectName) -> Result<Command> {
        let table = self.binder.relation(name)?;
        if matches!(table.item, Item::System(_)) {
            return Err(denied(&table));
        }
        check_kind(&table, ObjectKind::Table)?;
        let source = self.binder.modification(None, &table, None, &[], None, None)?;
        Ok(Command::Truncate(Write { table, kind: WriteKind::Delete, source, returning: None }))
    }

    fn write(
        &mut self,
        table: Arc<Object>,
        target: &Target,
        kind: WriteKind,
        source: Relation,
        returning: Option<&[SelectItem]>,
    ) -> Result<Described> {
        let scope = RowScope {
            name: target.alias.as_ref().map_or(&table.name, |alias| &alias.value),
            columns: &writable(&table)?.columns,
            object: Some(table.id),
        };
        let returning = returning.map(|items| self.binder.returning(&scope, items)).transpose()?;
        let (returning, columns) = returning.unzip();
        Ok((Command::Write(Write { table, kind, source, returning }), columns))
    }
}
