//! `INSERT`, `UPDATE` and `DELETE`, and the `WITH` that holds such statements.

use std::sync::Arc;

use freshet_catalog::{Object, Privileges};
use freshet_repr::{Error, Result, bail, error};
use freshet_syntax::tree::{Assignments, Expr, Insert, Modify, ObjectName, WithItem, WithWrites};

use super::{Described, StatementBinder};
use crate::object::{column_numbers, missing_column, repeated_column, table_of};
use crate::write::per_row::inserted;
use crate::write::{Assignment, Changed, insert_source, modification};
use crate::{Command, Step, Write, WriteKind};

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
        let object = self.binder.names.relation(&insert.table.name)?;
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
        let source = insert_source(&mut self.binder, source, &target, listed, insert.overriding)?;
        let on_conflict = insert.on_conflict.as_ref().map(|it| self.on_conflict(&target, it));
        let on_conflict = on_conflict.transpose()?.map(Box::new);
        let returning = insert.returning.as_ref().map(|it| inserted(&mut self.binder, &target, it));
        let (returning, columns) = returning.transpose()?.unzip();
        let with = self.binder.close_with(scope);
        let write = Write::new(Arc::clone(&object), WriteKind::Insert, source);
        Ok((Command::Write(Write { with, on_conflict, returning, ..write }), columns))
    }

    pub(super) fn modify(&mut self, modify: &Modify) -> Result<Described> {
        let Modify { with, table: target, assignments, from, selection, returning } = modify;
        let object = self.binder.names.relation(&target.name)?;
        let target =
            Changed { object: &object, table: table_of(&object)?, alias: target.alias.as_ref() };
        let assignments = assignments.as_ref().map(|it| numbered(&object, it)).transpose()?;
        let scope = self.binder.open_with(with.as_ref())?;
        let (mut source, returning) = modification(
            &mut self.binder,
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
            self.binder.names.needs.add(Privileges::DELETE, object.id, []);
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
            let (bare, found) = self.binder.names.constraints_named(name)?;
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
