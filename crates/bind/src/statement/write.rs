//! `INSERT`, `UPDATE` and `DELETE`, and the `WITH` that holds such statements.

use std::sync::Arc;

use freshet_catalog::{Event, Item, Object};
use freshet_repr::{Error, Result, Row, SqlState, bail};
use freshet_syntax::tree::{Ident, Insert, Merge, Modify, ObjectName, WithItem, WithWrites};

use super::{Described, StatementBinder};
use crate::object::wrong_kind;
use crate::write::merge::merge_source;
use crate::write::per_row::inserted;
use crate::write::target::Changed;
use crate::write::{Modification, insert_source, modification};
use crate::{Command, Write, WriteKind, refuse};

impl StatementBinder<'_> {
    pub(super) fn insert(&mut self, insert: &Insert) -> Result<Described> {
        let object = self.binder.names.relation(&insert.table.name)?;
        let target = Changed::new(&mut self.binder, &object, &insert.table, Event::Insert)?;
        let scope = self.binder.open_with(insert.with.as_ref())?;
        let source = insert_source(&mut self.binder, &target, insert)?;
        let on_conflict = insert.on_conflict.as_ref().map(|it| self.on_conflict(&target, it));
        let on_conflict = on_conflict.transpose()?.map(Box::new);
        let returning = insert
            .returning
            .as_ref()
            .map(|it| inserted(&mut self.binder, &target, it, on_conflict.is_some()));
        let (returning, columns) = returning.transpose()?.unzip();
        let actions = vec![target.action(&mut self.binder, Event::Insert, Vec::new())?];
        let with = self.binder.close_with(scope);
        let write = Write::new(Arc::clone(&target.base), WriteKind::Insert, source);
        Ok((Command::Write(Write { with, on_conflict, returning, actions, ..write }), columns))
    }

    pub(super) fn modify(&mut self, modify: &Modify) -> Result<Described> {
        let object = self.binder.names.relation(&modify.table.name)?;
        let (kind, event) = match modify.assignments {
            Some(_) => (WriteKind::Update, Event::Update),
            None => (WriteKind::Delete, Event::Delete),
        };
        let target = Changed::new(&mut self.binder, &object, &modify.table, event)?;
        let scope = self.binder.open_with(modify.with.as_ref())?;
        let key =
            modify.cursor.as_ref().map(|cursor| self.current_key(cursor, &object)).transpose()?;
        let Modification { mut source, returned, action } =
            modification(&mut self.binder, &target, modify, key.as_ref())?;
        if modify.table.is_only && object.item.partitioning().is_some() {
            source = source.filter([freshet_expr::Scalar::boolean(false)]);
        }
        let (with, (returning, columns)) = (self.binder.close_with(scope), returned.unzip());
        let write = Write::new(Arc::clone(&target.base), kind, source);
        Ok((
            Command::Write(Write {
                with,
                returning,
                actions: vec![action],
                follows_cursor: key.is_some(),
                ..write
            }),
            columns,
        ))
    }

    fn current_key(&self, cursor: &Ident, table: &Object) -> Result<Row> {
        refuse(table.item.table().is_none(), "WHERE CURRENT OF on a view")?;
        refuse(self.binder.is_within_nested_write(), "WHERE CURRENT OF within WITH")?;
        let name = self
            .context
            .variables
            .and_then(|it| it.cursor(cursor))
            .unwrap_or_else(|| cursor.value.clone());
        let cursors = self.context.cursors.ok_or_else(|| {
            freshet_repr::error!(INVALID_CURSOR_NAME, "cursor \"{name}\" does not exist")
        })?;
        cursors.current_key(&name, table)
    }

    pub(super) fn merge(&mut self, merge: &Merge) -> Result<Command> {
        let object = self.binder.names.relation(&merge.table.name)?;
        if !matches!(object.item, Item::Table(_) | Item::System(_)) {
            let mut error = wrong_kind(
                format!("cannot execute MERGE on relation \"{}\"", object.name),
                &object,
            );
            error.state = SqlState::FEATURE_NOT_SUPPORTED;
            return Err(error);
        }
        let target = Changed::new(&mut self.binder, &object, &merge.table, Event::Update)?;
        let scope = self.binder.open_with(merge.with.as_ref())?;
        let (source, actions) = merge_source(&mut self.binder, &target, merge)?;
        let with = self.binder.close_with(scope);
        Ok(Command::Write(Write {
            with,
            actions,
            ..Write::new(Arc::clone(&object), WriteKind::Merge, source)
        }))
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
