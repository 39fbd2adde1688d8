//! Where a column's value comes from when a write gives none: defaults, identities and expressions.

use std::collections::BTreeSet;

use freshet_catalog::{Catalog, DefaultKind, Item, Object, Table};
use freshet_expr::Scalar;
use freshet_repr::{Datum, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::ast::Expr;
use freshet_syntax::syntax::{Identity, SequenceOptions};
use freshet_syntax::tokenizer::Span;

use super::Draft;
use super::column::{named, place_of};
use crate::table_of;

/// The types and sequences that the table's columns and defaults name.
fn named_by(catalog: &Catalog, table: &Table) -> BTreeSet<ObjectId> {
    let enum_of = |ty: &Type| match ty.element().unwrap_or(ty) {
        Type::Enum(labels) => Some(labels.id),
        _ => None,
    };
    let mut ids: BTreeSet<_> = table.columns.iter().filter_map(|it| enum_of(&it.ty)).collect();
    for default in table.defaults.iter().flatten() {
        default.value.visit(&mut |node| match node {
            Scalar::Literal(literal) => match (&literal.ty, literal.datum()) {
                (Type::Reg(_), Datum::Int(id)) => ids.extend([ObjectId(id as u64)]),
                (ty, _) => ids.extend(enum_of(ty)),
            },
            Scalar::Call(function, _) => ids.extend(enum_of(function.returns())),
            _ => {}
        });
    }
    let is_kept = |it: &Object| matches!(it.item, Item::Enum(_) | Item::Sequence(_));
    ids.retain(|id| catalog.get(*id).is_some_and(|object| is_kept(object)));
    ids
}

/// Makes `table` the object's item.
pub(crate) fn update_dependencies(catalog: &Catalog, object: &mut Object, table: Table) {
    if let Item::Table(old) = &object.item {
        object.depends_on = &object.depends_on - &named_by(catalog, old);
    }
    object.depends_on.extend(named_by(catalog, &table));
    object.item = Item::Table(table);
}

fn kind_of(table: &Object, column: usize) -> Result<Option<DefaultKind>> {
    Ok(table_of(table)?.defaults[column].as_ref().map(|default| default.kind))
}

fn not_an_identity(table: &Object, column: usize) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{} is not an identity column", named(table, column))
}

impl Draft<'_, '_> {
    /// For a change that leaves the table's collection as it is.
    pub(crate) fn change_table(
        &mut self,
        id: ObjectId,
        change: impl FnOnce(&mut Table),
    ) -> Result<()> {
        let (mut table, catalog) = (table_of(&*self.get(id)?)?.clone(), self.catalog.clone());
        change(&mut table);
        self.change(id, |object| update_dependencies(&catalog, object, table))
    }

    pub(crate) fn set_default(
        &mut self,
        table: &Object,
        column: usize,
        value: Option<(&Expr, Span)>,
    ) -> Result<()> {
        let special = match kind_of(table, column)? {
            Some(DefaultKind::Identity { .. }) => Some(("an identity", "IDENTITY")),
            Some(DefaultKind::Generated) => Some(("a generated", "EXPRESSION")),
            _ => None,
        };
        if let Some((kind, word)) = special {
            return Err(error!(SYNTAX_ERROR, "{} is {kind} column", named(table, column))
                .with_hint(format!("Use ALTER TABLE ... ALTER COLUMN ... DROP {word} first.")));
        }
        let target = &table_of(table)?.columns[column];
        let bind = |(value, span)| self.bind(|binder| binder.column_default(target, value, span));
        let default = value.map(bind).transpose()?;
        let default = default.filter(|it| !it.value.as_literal().is_some_and(|it| it.is_null()));
        self.change_table(table.id, |table| table.defaults[column] = default)
    }

    pub(crate) fn add_identity(
        &mut self,
        table: &Object,
        column: usize,
        identity: &Identity,
    ) -> Result<()> {
        let (place, target) = (place_of(table)?, &table_of(table)?.columns[column]);
        let (default, sequence) =
            self.bind(|binder| binder.identity(&place, (column, target), identity))?;
        let problem = match kind_of(table, column)? {
            _ if target.nullable => "must be declared NOT NULL before identity can be added",
            Some(DefaultKind::Identity { .. }) => "is already an identity column",
            Some(_) => "already has a default value",
            None => {
                self.apply(sequence)?;
                return self.change_table(table.id, |table| table.defaults[column] = Some(default));
            }
        };
        bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{} {problem}", named(table, column))
    }

    pub(crate) fn set_identity(
        &mut self,
        table: &Object,
        column: usize,
        always: Option<bool>,
        options: &SequenceOptions,
    ) -> Result<()> {
        let Some(DefaultKind::Identity { always: before, sequence }) = kind_of(table, column)?
        else {
            return Err(not_an_identity(table, column));
        };
        if options.data_type.is_some() {
            bail!(SYNTAX_ERROR, "sequence option \"as\" not supported here");
        }
        let object = self.get(sequence)?;
        let operation = self.bind(|binder| binder.change_sequence(&object, options))?;
        self.apply(operation)?;
        let kind = DefaultKind::Identity { always: always.unwrap_or(before), sequence };
        self.change_table(table.id, |table| {
            table.defaults[column].iter_mut().for_each(|default| default.kind = kind);
        })
    }

    pub(crate) fn drop_identity(
        &mut self,
        table: &Object,
        column: usize,
        if_exists: bool,
    ) -> Result<()> {
        let Some(DefaultKind::Identity { sequence, .. }) = kind_of(table, column)? else {
            return self.skip_or_fail(if_exists, not_an_identity(table, column));
        };
        self.change_table(table.id, |table| table.defaults[column] = None)?;
        self.drop_objects(&[sequence], false)
    }

    pub(crate) fn drop_expression(
        &mut self,
        table: &Object,
        column: usize,
        if_exists: bool,
    ) -> Result<()> {
        if kind_of(table, column)? != Some(DefaultKind::Generated) {
            let column = named(table, column);
            let error = error!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "{column} is not a stored generated column"
            );
            return self.skip_or_fail(if_exists, error);
        }
        self.change_table(table.id, |table| table.defaults[column] = None)
    }
}
