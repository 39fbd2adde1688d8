//! `INSERT`, `UPDATE` and `DELETE`, and the `WITH` that holds such statements.

use std::sync::Arc;

use freshet_catalog::Privileges;
use freshet_repr::{Error, Result, bail};
use freshet_syntax::tree::{Insert, Modify, ObjectName, WithItem, WithWrites};

use super::{Described, StatementBinder};
use crate::write::per_row::inserted;
use crate::write::{Changed, insert_source, modification};
use crate::{Command, Write, WriteKind};

impl StatementBinder<'_> {
    pub(super) fn insert(&mut self, insert: &Insert) -> Result<Described> {
        let object = self.binder.names.relation(&insert.table.name)?;
        let target = Changed::new(&object, &insert.table)?;
        let scope = self.binder.open_with(insert.with.as_ref())?;
        let source = insert_source(&mut self.binder, &target, insert)?;
        let on_conflict = insert.on_conflict.as_ref().map(|it| self.on_conflict(&target, it));
        let on_conflict = on_conflict.transpose()?.map(Box::new);
        let returning = insert.returning.as_ref().map(|it| inserted(&mut self.binder, &target, it));
        let (returning, columns) = returning.transpose()?.unzip();
        let with = self.binder.close_with(scope);
        let write = Write::new(Arc::clone(&object), WriteKind::Insert, source);
        Ok((Command::Write(Write { with, on_conflict, returning, ..write }), columns))
    }

    pub(super) fn modify(&mut self, modify: &Modify) -> Result<Described> {
        let object = self.binder.names.relation(&modify.table.name)?;
        let (target, assignments) = (Changed::new(&object, &modify.table)?, &modify.assignments);
        let scope = self.binder.open_with(modify.with.as_ref())?;
        let (mut source, returning) = modification(&mut self.binder, &target, modify)?;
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
                    self.binder.add_with_write(&scope, alias, write, columns)?;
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
            let (bare, found) = (name.bare(), self.binder.names.constraints_named(name)?);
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
