//! `ADD COLUMN`, `DROP COLUMN` and `NOT NULL`.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{DefaultKind, Item, Object};
use freshet_expr::{Scalar, Volatility};
use freshet_repr::{Arena, Error, ObjectId, Result, Row, SqlState, bail};
use freshet_syntax::syntax::{ColumnAction, ColumnDefinition, ColumnValue, Tuning};

use super::carry::columns_in;
use super::revision::{RevisedColumn, Values};
use super::{Draft, column_of, taken_column};
use crate::column::DefinedColumn;
use crate::create::Place;
use crate::table_of;
use crate::{MAX_COLUMNS, too_many_columns};

pub(crate) fn place_of(table: &Object) -> Result<Place> {
    let parent = table.parent.ok_or_else(|| Error::internal("a table has no schema"))?;
    Ok(Place { id: table.id, parent, name: table.name.clone() })
}

/// As messages name it.
pub(crate) fn named(table: &Object, column: usize) -> String {
    let name = table.item.relation().map_or("", |(_, columns)| &columns[column].name);
    format!("column \"{name}\" of relation \"{}\"", table.name)
}

pub(crate) fn check_not_in_key(table: &Object, column: usize, verb: &str) -> Result<()> {
    if table
        .item
        .partitioning()
        .is_some_and(|it| it.key.iter().any(|part| part.support().contains(&column)))
    {
        let name = &table_of(table)?.columns[column].name;
        bail!(
            INVALID_TABLE_DEFINITION,
            "cannot {verb} column \"{name}\" because it is part of the partition key of relation \"{}\"",
            table.name
        );
    }
    Ok(())
}

impl Draft<'_, '_> {
    /// False if it exists already and may.
    pub(crate) fn add_column(
        &mut self,
        object: &Arc<Object>,
        written: &ColumnDefinition,
        if_not_exists: bool,
    ) -> Result<bool> {
        if column_of(object, &written.name).is_ok() {
            let taken = taken_column(object, &written.name.value);
            return self.skip_or_fail(if_not_exists, taken).map(|()| false);
        }
        if object.item.last_column_number() as usize >= MAX_COLUMNS {
            return Err(too_many_columns());
        }
        let (place, mut table) = (place_of(object)?, table_of(object)?.clone());
        let index = table.columns.len();
        let DefinedColumn { column, mut default, sequence } =
            self.bind(|binder| binder.define_column(&place, index, written))?;
        if let Some(ColumnValue::Generated(value, span)) = &written.value {
            table.columns.push(column.clone());
            table.defaults.push(None);
            let table = (&*object.name, &table);
            default = Some(self.bind(|binder| binder.generation(table, index, &[], value, *span))?);
        }
        let values = match &default {
            Some(default) => self.values_of(&default.value)?,
            None => Values::Constant(None),
        };
        let mut revision = self.revision(object)?;
        revision.columns.push(RevisedColumn { column, default, from: None, values });
        self.apply_all(sequence)?;
        self.revise(&revision).map(|()| true)
    }

    /// A value that is the same for all rows is kept once, and no row is written.
    fn values_of(&self, default: &Scalar) -> Result<Values> {
        if default.volatility() == Volatility::Volatile || !default.support().is_empty() {
            return Ok(Values::Computed(default.clone()));
        }
        let arena = Arena::new();
        let value = default.eval(&[], &arena, self.outer.context.context)?;
        Ok(Values::Constant((!value.is_null()).then(|| Row::pack([value]))))
    }

    /// The views whose queries mention the column.
    pub(crate) fn views_reading(&mut self, table: &Object, column: usize) -> Vec<Arc<Object>> {
        let read = (table.id, table.item.column_number(column));
        let mut views = self.dependents(table.id);
        views.retain(|it| {
            it.item.view().is_some_and(|it| it.definition.columns_read.contains(&read))
        });
        views
    }

    pub(crate) fn drop_column(
        &mut self,
        object: &Object,
        column: usize,
        cascade: bool,
    ) -> Result<()> {
        let table = table_of(object)?;
        check_not_in_key(object, column, "drop")?;
        let described = self.bind(|binder| Ok(binder.describe(object)))?;
        let describe =
            |column: usize| format!("column {} of {described}", table.columns[column].name);
        let reads_it = |other: &usize| {
            table.defaults[*other].as_ref().is_some_and(|it| it.value.support().contains(&column))
        };
        let generated: Vec<_> = (0..table.columns.len()).filter(reads_it).collect();
        let doomed = BTreeSet::from_iter(generated.iter().copied().chain([column]));

        let (mut outsiders, mut own, mut sequences) = (Vec::new(), Vec::new(), Vec::new());
        for column in &doomed {
            outsiders.extend(self.views_reading(object, *column).iter().map(|view| view.id));
        }
        for belonging in self.belongings(object) {
            let list = match &belonging.item {
                _ if columns_in(&belonging, object.id).is_disjoint(&doomed) => continue,
                Item::Sequence(_) => &mut sequences,
                Item::ForeignKey(key)
                    if belonging.parent != Some(object.id)
                        || !key.columns.iter().any(|it| doomed.contains(it)) =>
                {
                    &mut outsiders
                }
                _ => &mut own,
            };
            list.push(belonging.id);
        }
        let others = generated.iter().map(|other| describe(*other)).collect();
        self.drop_dependents(&describe(column), &outsiders, others, cascade)?;
        self.drop_objects(&own, cascade)?;

        let mut revision = self.revision(&self.get(object.id)?)?;
        revision.columns.retain(|it| it.from.is_none_or(|from| !doomed.contains(&from)));
        let key: Option<_> = revision.key.iter().map(|old| revision.index_of(*old)).collect();
        let mut keys = self.catalog.unique_keys(table.collection);
        revision.key = key.filter(|_| keys.any(|it| it.1.durable.is_none())).unwrap_or_default();
        drop(keys);
        self.revise(&revision)?;
        self.drop_objects(&sequences, cascade)
    }

    /// Drops these, and with `cascade` what depends on them.
    pub(crate) fn drop_objects(&mut self, roots: &[ObjectId], cascade: bool) -> Result<()> {
        let operations = self.bind(|binder| binder.drop_objects(roots, cascade))?;
        self.apply_all(operations)
    }

    /// Drops the objects that depend on `subject`, if `cascade` allows. `others` describes
    /// dependents that the caller removes.
    pub(crate) fn drop_dependents(
        &mut self,
        subject: &str,
        dependents: &[ObjectId],
        mut others: Vec<String>,
        cascade: bool,
    ) -> Result<()> {
        for id in BTreeSet::from_iter(dependents) {
            let dependent = self.get(*id)?;
            others.push(self.bind(|binder| Ok(binder.describe(&dependent)))?);
        }
        if !cascade && !others.is_empty() {
            let lines: Vec<_> =
                others.iter().map(|it| format!("{it} depends on {subject}")).collect();
            let message = format!("cannot drop {subject} because other objects depend on it");
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
                .with_detail(lines.join("\n"))
                .with_hint("Use DROP ... CASCADE to drop the dependent objects too."));
        }
        self.outer.announce_drops(others);
        self.drop_objects(dependents, true)
    }

    pub(crate) fn alter_column(
        &mut self,
        table: &Arc<Object>,
        column: usize,
        action: &ColumnAction,
    ) -> Result<()> {
        match action {
            ColumnAction::SetNotNull(is_set) => self.set_not_null(table, column, *is_set),
            ColumnAction::SetDefault(value, span) => {
                self.set_default(table, column, Some((value, *span)))
            }
            ColumnAction::DropDefault => self.set_default(table, column, None),
            ColumnAction::AddIdentity(identity) => self.add_identity(table, column, identity),
            ColumnAction::SetIdentity { always, options } => {
                self.set_identity(table, column, *always, options)
            }
            ColumnAction::DropIdentity { if_exists } => {
                self.drop_identity(table, column, *if_exists)
            }
            ColumnAction::DropExpression { if_exists } => {
                self.drop_expression(table, column, *if_exists)
            }
            ColumnAction::Tune(clause) => self.tune(table, &Tuning::Other(clause), false),
            ColumnAction::Retype(_) => Err(Error::internal("a change of type is made alone")),
        }
    }

    pub(crate) fn set_not_null(
        &mut self,
        object: &Arc<Object>,
        column: usize,
        is_set: bool,
    ) -> Result<()> {
        let table = table_of(object)?;
        if table.columns[column].nullable != is_set {
            return Ok(());
        }
        if !is_set {
            let kind = table.defaults[column].as_ref().map(|default| default.kind);
            if matches!(kind, Some(DefaultKind::Identity { .. })) {
                bail!(SYNTAX_ERROR, "{} is an identity column", named(object, column));
            }
            let mut keys = self.catalog.unique_keys(table.collection);
            if keys.any(|(_, key)| key.is_primary() && key.key.contains(&Scalar::Column(column))) {
                let name = &table.columns[column].name;
                bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in a primary key");
            }
        }
        let mut revision = self.revision(object)?;
        revision.columns[column].column.nullable = !is_set;
        self.revise(&revision)
    }
}
