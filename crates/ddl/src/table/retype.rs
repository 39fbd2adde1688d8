//! `ALTER COLUMN ... TYPE`.

use freshet_bind::object::table_of;
use freshet_bind::{Assigned, Clause, RowScope};
use freshet_catalog::source::widens;
use freshet_catalog::{ColumnDefault, DefaultKind, Item, Object};
use freshet_expr::{CastContext, Scalar, cast};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, ObjectId, Result, SqlState, Type, bail, error};
use freshet_syntax::tree::{ColumnAction, Expr, Retype, SequenceOptions, TableAction};

use crate::draft::Draft;
use crate::sequence::changed_sequence;
use crate::table::column::{check_not_in_key, check_storable, column_of, views_reading};
use crate::table::default::check_identity_type;
use crate::table::revision::{Values, revise, start_revision};

/// All changes of type among `actions`. Each `USING` sees the row as it was.
pub fn retype_columns(draft: &mut Draft<'_>, id: ObjectId, actions: &[TableAction]) -> Result<()> {
    let object = draft.get(id)?;
    let mut revision = start_revision(draft, &object)?;
    for action in actions {
        let TableAction::Column(name, ColumnAction::Retype(retype)) = action else { continue };
        let Retype { data_type, using } = &**retype;
        let index = column_of(&object, name)?;
        if revision.converts(index) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot alter type of column \"{}\" twice", name.value);
        }
        check_not_in_key(&object, index, "alter")?;
        let revised = &mut revision.columns[index];
        let Column { ty, typmod, domain, collation, .. } = draft.column_type(data_type)?;
        let column = Column { ty, typmod, domain, collation, ..revised.column.clone() };
        check_storable(&column)?;
        revised.values = conversion(draft, &object, index, &column, using.as_ref())?;

        if column.collation != revised.column.collation {
            if draft.catalog.equality_of(&column).is_some()
                && table_of(&object)?.key_columns().contains(&index)
            {
                return Err(freshet_repr::Error::unsupported("a nondeterministic collation for a column of the primary key that a table is stored by")
                    .with_hint("Drop the key, and add it again afterwards."));
            }
            // Its keys and checks are bound again.
            if let Values::Kept = revised.values {
                revised.values = Values::Retyped;
            }
        }
        check_unread(draft, &object, index)?;
        if let Some(default) = &mut revised.default {
            convert_default(draft, default, &revised.column, &column)?;
        }
        revised.column = column;
    }
    if (0..revision.columns.len()).any(|column| revision.converts(column)) {
        revise(draft, &revision)?;
    }
    Ok(())
}

fn conversion(
    draft: &mut Draft<'_>,
    table: &Object,
    index: usize,
    new: &Column,
    using: Option<&Expr>,
) -> Result<Values> {
    let columns = &table_of(table)?.columns;
    let (old, name, ty) = (&columns[index], &new.name, &new.ty);
    let value = match using {
        Some(_) if table_of(table)?.is_generated(index) => bail!(
            INVALID_COLUMN_DEFINITION,
            "cannot specify USING when altering type of generated column"
        ),
        Some(using) => {
            let scope = RowScope { name: &table.name, columns, object: Some(table.id) };
            let bound =
                draft.expression(using, Clause::Transform, Some(&scope), Assigned::Column(new));
            let is_own = format!("column \"{name}\" is of type");
            bound.map_err(|error| match error.state {
                SqlState::DATATYPE_MISMATCH if error.message.starts_with(&is_own) => error!(
                    DATATYPE_MISMATCH,
                    "result of USING clause for column \"{name}\" cannot be cast automatically to type {ty}"
                )
                .with_hint("You might need to add an explicit cast."),
                _ => error,
            })?.0
        }
        None if widens(old, new) => return Ok(Values::Retyped),
        None => cast(Scalar::Column(index), &old.ty, ty, new.typmod, CastContext::Assignment)
            .ok_or_else(|| {
                let (quoted, full) = (quote_identifier(name), ty.format(new.typmod));
                error!(
                    DATATYPE_MISMATCH,
                    "column \"{name}\" cannot be cast automatically to type {ty}"
                )
                .with_hint(format!("You might need to specify \"USING {quoted}::{full}\"."))
            })?,
    };
    Ok(if value == Scalar::Column(index) { Values::Retyped } else { Values::Computed(value) })
}

fn check_unread(draft: &mut Draft<'_>, object: &Object, index: usize) -> Result<()> {
    let table = table_of(object)?;
    let name = &table.columns[index].name;
    // A publication's list of columns does not mind their types.
    let read = (object.id, object.item.column_number(index));
    let minds =
        |it: &Object| it.item.publication_member().is_none() || it.item.reads_column(None, read);
    if let Some(view) = views_reading(draft, object, index).iter().find(|it| minds(it)) {
        if view.item.is_rule() {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "cannot alter type of a column used in a {} definition",
                view.item.kind()
            );
        }
        let (kind, view) = (view.item.kind(), &view.name);
        return Err(error!(
            FEATURE_NOT_SUPPORTED,
            "cannot alter type of a column used by a view or rule"
        )
        .with_detail(format!("rule _RETURN on {kind} {view} depends on column \"{name}\"")));
    }
    let reads_it =
        |it: &Option<ColumnDefault>| it.iter().any(|it| it.value.support().contains(&index));
    if let Some(generated) = table.defaults.iter().position(reads_it) {
        let generated = &table.columns[generated].name;
        return Err(error!(
            FEATURE_NOT_SUPPORTED,
            "cannot alter type of a column used by a generated column"
        )
        .with_detail(format!("Column \"{name}\" is used by generated column \"{generated}\".")));
    }
    Ok(())
}

/// `USING` does not apply to it.
fn convert_default(
    draft: &mut Draft<'_>,
    default: &mut ColumnDefault,
    old: &Column,
    new: &Column,
) -> Result<()> {
    let (name, ty) = (&new.name, &new.ty);
    if let DefaultKind::Identity { sequence: id, .. } = default.kind
        && let Item::Sequence(sequence) = &draft.get(id)?.item
    {
        check_identity_type(ty)?;
        let options = SequenceOptions::default();
        let sequence = changed_sequence(sequence, ty.clone(), &options, || draft.new_id())?;
        draft.change(id, |object| object.item = Item::Sequence(sequence))?;
    }
    let (value, from) = without_assignment_cast(&default.value, old);
    default.value =
        cast(value, &from, ty, new.typmod, CastContext::Assignment).ok_or_else(|| {
            error!(
                DATATYPE_MISMATCH,
                "default for column \"{name}\" cannot be cast automatically to type {ty}"
            )
        })?;
    Ok(())
}

/// The value before it was narrowed to fit `column`, and its type then. So `nextval` is no longer
/// held to the range of an `integer` column that becomes `bigint`.
fn without_assignment_cast(value: &Scalar, column: &Column) -> (Scalar, Type) {
    let value = value.without_implicit_modifier();
    if let Scalar::Call(function, arguments) = value
        && let Some((inner, from)) = arguments.first().zip(function.argument_types().first())
        && cast(inner.clone(), from, &column.ty, -1, CastContext::Assignment).as_ref()
            == Some(value)
    {
        return (inner.clone(), from.clone());
    }
    (value.clone(), column.ty.clone())
}
