//! Where a column's value comes from when a write gives none: defaults, identities and expressions.

use std::mem::take;

use freshet_bind::object::table_of;
use freshet_bind::{Assigned, Clause, RowScope};
use freshet_catalog::{ColumnDefault, DefaultKind, Item, Object, OwningColumn, Table};
use freshet_expr::{CastContext, Scalar, cast};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, Datum, Error, ObjectId, Registry, Result, Type, bail, error};
use freshet_syntax::tree::{Expr, Identity, ObjectName, SequenceOptions, Span};

use crate::draft::Draft;
use crate::object::create::{Place, claim_relation, create_at, generate_name};
use crate::object::drop::drop_objects;
use crate::sequence::{change_sequence, new_sequence};
use crate::table::column::column_phrase;
use crate::table::{change_table, place_of_object};

pub fn column_default(
    draft: &mut Draft<'_>,
    column: &Column,
    value: &Expr,
    span: Span,
) -> Result<ColumnDefault> {
    // The modifier is a step of its own, which a change of type takes away again. Only an
    // interval needs it to read a literal.
    let ty = &column.ty;
    let typmod = if *ty.element().unwrap_or(ty) == Type::Interval { column.typmod } else { -1 };
    let plain = Column { typmod, ..column.clone() };
    let (mut value, _) =
        draft.expression(value, Clause::Default, None, Assigned::Column(&plain))?;
    if typmod != column.typmod && value.as_literal() != Some(Datum::Null) {
        value = cast(value, ty, ty, column.typmod, CastContext::Assignment)
            .ok_or_else(|| Error::internal("a type has no cast to itself"))?;
    }
    let (id, sql) = (ObjectId(draft.new_id()), draft.statement.excerpt(span).to_owned());
    Ok(ColumnDefault { id, sql, value, kind: DefaultKind::Plain })
}

/// The expression of the generated column `number`. `pending` are the columns that are
/// generated although `table` does not say so yet.
pub fn generation_of(
    draft: &mut Draft<'_>,
    (name, table): (&str, &Table),
    number: usize,
    pending: &[usize],
    written: &Expr,
    span: Span,
) -> Result<ColumnDefault> {
    let scope = RowScope { name, columns: &table.columns, object: None };
    let assigned = Assigned::Column(&table.columns[number]);
    let (value, _) = draft.expression(written, Clause::Generation, Some(&scope), assigned)?;
    let is_generated =
        |it: &usize| *it == number || pending.contains(it) || table.is_generated(*it);
    if let Some(other) = value.support().into_iter().find(is_generated) {
        return Err(error!(
            INVALID_OBJECT_DEFINITION,
            "cannot use generated column \"{}\" in column generation expression",
            table.columns[other].name
        )
        .with_detail("A generated column cannot reference another generated column."));
    }
    // As in PostgreSQL, the cast to the column's type is exempt.
    let (uncast, _) = draft.expression(written, Clause::Generation, Some(&scope), Assigned::Any)?;
    if !uncast.passes_as_immutable() {
        bail!(INVALID_OBJECT_DEFINITION, "generation expression is not immutable");
    }
    let (id, sql) = (ObjectId(draft.new_id()), draft.statement.excerpt(span).to_owned());
    Ok(ColumnDefault { id, sql, value, kind: DefaultKind::Generated })
}

/// Creates the column's sequence too.
pub fn identity_default(
    draft: &mut Draft<'_>,
    table: &Place,
    column: (usize, &Column),
    Identity { always, options }: &Identity,
) -> Result<ColumnDefault> {
    check_identity_type(&column.1.ty)?;
    if options.data_type.is_some() {
        bail!(SYNTAX_ERROR, "conflicting or redundant options");
    }
    if options.owned_by.is_some() {
        bail!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence");
    }
    sequence_default(draft, table, column, options, Some(*always))
}

/// A default that takes its values from a new sequence. `always` is set for an identity.
pub fn sequence_default(
    draft: &mut Draft<'_>,
    table: &Place,
    (number, column): (usize, &Column),
    options: &SequenceOptions,
    always: Option<bool>,
) -> Result<ColumnDefault> {
    let name = match options.name.as_ref().map(ObjectName::parts) {
        Some(mut parts) => parts.pop().unwrap_or_default(),
        None => generate_name(draft, table.parent, (&table.name, &column.name, "seq")),
    };
    let place = claim_relation(draft, table.parent, name)?;
    let mut sequence = new_sequence(column.ty.clone(), options, || draft.new_id())?;
    sequence.owner = Some(OwningColumn { table: table.id, column: number });

    let class = Scalar::literal(Datum::Int(place.id.0 as i64), Type::Reg(Registry::Class));
    let value = draft.bind(|binder| binder.typing().next_value(class, column))?;
    let quoted = quote_identifier(&place.name).replace('\'', "''");
    let kind = always
        .map_or(DefaultKind::Plain, |always| DefaultKind::Identity { always, sequence: place.id });
    let (id, sql) = (ObjectId(draft.new_id()), format!("nextval('{quoted}'::regclass)"));

    let mut of_table = take(&mut draft.dependencies);
    of_table.insert(place.id);
    create_at(draft, place, Item::Sequence(sequence))?;
    draft.dependencies = of_table;
    Ok(ColumnDefault { id, sql, value, kind })
}

pub fn check_identity_type(ty: &Type) -> Result<()> {
    if !matches!(ty, Type::Int2 | Type::Int4 | Type::Int8) {
        bail!(INVALID_PARAMETER_VALUE, "identity column type must be smallint, integer, or bigint");
    }
    Ok(())
}

fn kind_of(table: &Object, column: usize) -> Result<Option<DefaultKind>> {
    Ok(table_of(table)?.defaults[column].as_ref().map(|default| default.kind))
}

fn not_an_identity(table: &Object, column: usize) -> Error {
    error!(
        OBJECT_NOT_IN_PREREQUISITE_STATE,
        "{} is not an identity column",
        column_phrase(table, column)
    )
}

pub fn set_default(
    draft: &mut Draft<'_>,
    table: &Object,
    column: usize,
    value: Option<(&Expr, Span)>,
) -> Result<()> {
    let special = match kind_of(table, column)? {
        Some(DefaultKind::Identity { .. }) => Some(("an identity", "IDENTITY")),
        Some(DefaultKind::Generated) => Some(("a generated", "EXPRESSION")),
        Some(DefaultKind::Plain) | None => None,
    };
    if let Some((kind, word)) = special {
        return Err(error!(SYNTAX_ERROR, "{} is {kind} column", column_phrase(table, column))
            .with_hint(format!("Use ALTER TABLE ... ALTER COLUMN ... DROP {word} first.")));
    }
    let target = &table_of(table)?.columns[column];
    let bind = |(value, span)| column_default(draft, target, value, span);
    let default = value.map(bind).transpose()?;
    let default = default.filter(|it| !it.value.as_literal().is_some_and(|it| it.is_null()));
    change_table(draft, table.id, |table| table.defaults[column] = default)
}

pub fn add_identity(
    draft: &mut Draft<'_>,
    table: &Object,
    column: usize,
    identity: &Identity,
) -> Result<()> {
    let (place, target) = (place_of_object(table)?, &table_of(table)?.columns[column]);
    let default = identity_default(draft, &place, (column, target), identity)?;
    let problem = match kind_of(table, column)? {
        _ if target.nullable => "must be declared NOT NULL before identity can be added",
        Some(DefaultKind::Identity { .. }) => "is already an identity column",
        Some(DefaultKind::Plain | DefaultKind::Generated) => "already has a default value",
        None => {
            return change_table(draft, table.id, |table| table.defaults[column] = Some(default));
        }
    };
    bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{} {problem}", column_phrase(table, column))
}

pub fn set_identity(
    draft: &mut Draft<'_>,
    table: &Object,
    column: usize,
    always: Option<bool>,
    options: &SequenceOptions,
) -> Result<()> {
    let Some(DefaultKind::Identity { always: before, sequence }) = kind_of(table, column)? else {
        return Err(not_an_identity(table, column));
    };
    if options.data_type.is_some() {
        bail!(SYNTAX_ERROR, "sequence option \"as\" not supported here");
    }
    change_sequence(draft, &*draft.get(sequence)?, options)?;
    let kind = DefaultKind::Identity { always: always.unwrap_or(before), sequence };
    change_table(draft, table.id, |table| {
        table.defaults[column].iter_mut().for_each(|default| default.kind = kind);
    })
}

pub fn drop_identity(
    draft: &mut Draft<'_>,
    table: &Object,
    column: usize,
    if_exists: bool,
) -> Result<()> {
    let Some(DefaultKind::Identity { sequence, .. }) = kind_of(table, column)? else {
        return draft.skip_or_fail(if_exists, not_an_identity(table, column));
    };
    change_table(draft, table.id, |table| table.defaults[column] = None)?;
    drop_objects(draft, &[sequence], false)
}

pub fn drop_expression(
    draft: &mut Draft<'_>,
    table: &Object,
    column: usize,
    if_exists: bool,
) -> Result<()> {
    if kind_of(table, column)? != Some(DefaultKind::Generated) {
        let column = column_phrase(table, column);
        let error =
            error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{column} is not a stored generated column");
        return draft.skip_or_fail(if_exists, error);
    }
    change_table(draft, table.id, |table| table.defaults[column] = None)
}
