//! Where a column's value comes from when a write gives none: defaults, identities and expressions.

use std::mem::take;

use freshet_bind::{Assigned, Clause, RowScope};
use freshet_catalog::{ColumnDefault, DefaultKind, Item, OwningColumn, Table};
use freshet_expr::{CastContext, Scalar, cast};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, Datum, Error, ObjectId, Registry, Result, Type, bail, error};
use freshet_syntax::tree::{Identity, SequenceOptions, Spanned};

use crate::draft::Draft;
use crate::object::create::{Place, claim_relation, create_at, generate_name};
use crate::sequence::new_sequence;

pub fn column_default(
    draft: &mut Draft<'_>,
    column: &Column,
    (value, span): &Spanned,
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
    let (id, sql) = (ObjectId(draft.new_id()), draft.statement.excerpt(*span).to_owned());
    Ok(ColumnDefault { id, sql, value, kind: DefaultKind::Plain })
}

/// The expression of the generated column `number`. `pending` are the columns that are
/// generated although `table` does not say so yet.
pub fn generation_of(
    draft: &mut Draft<'_>,
    (name, table): (&str, &Table),
    number: usize,
    pending: &[usize],
    (written, span): &Spanned,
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
    let (id, sql) = (ObjectId(draft.new_id()), draft.statement.excerpt(*span).to_owned());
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
    let name = match &options.name {
        Some(name) => name.bare().to_owned(),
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
