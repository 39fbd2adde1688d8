//! The common type of several.

use freshet_repr::{Category, Column, Result, Type, bail};

use crate::cast::casts_implicitly;

/// Equality that ignores what the fields of a record are called.
pub(crate) fn same_type(left: &Type, right: &Type) -> bool {
    match (left, right) {
        (Type::Array(left), Type::Array(right)) => same_type(left, right),
        (Type::Record(left), Type::Record(right)) => {
            left.len() == right.len()
                && left.iter().zip(right.iter()).all(|(a, b)| same_type(&a.ty, &b.ty))
        }
        // A view keeps the rows of a table as they were when it was defined.
        (Type::User(left), Type::User(right)) => {
            let (old, new) = (left.fields(), right.fields());
            left.id == right.id
                && old.len() == new.len()
                && old.iter().zip(new).all(|(a, b)| same_type(&a.ty, &b.ty))
        }
        _ => left == right,
    }
}

/// The type that the branches of a `construct` such as `UNION` or `CASE` are cast to.
pub fn common_type(construct: &str, types: &[Type]) -> Result<Type> {
    let known = || types.iter().filter(|ty| **ty != Type::Unknown);
    let Some(mut best) = known().next().cloned() else { return Ok(Type::Text) };
    for ty in known() {
        if same_type(ty, &best) {
            continue;
        }
        if best.is_record() && ty.is_record() && Category::of(ty) != Category::of(&best) {
            // An anonymous row takes on the named type.
            best = if let Type::Record(_) = best { ty.clone() } else { best };
            continue;
        }
        if best.is_record() && ty.is_record() && (best.is_any_record() || ty.is_any_record()) {
            best = Type::any_record();
            continue;
        }
        if Category::of(ty) != Category::of(&best) {
            bail!(DATATYPE_MISMATCH, "{construct} types {best} and {ty} cannot be matched");
        }
        if let (Type::Record(left), Type::Record(right)) = (&best, ty) {
            best = common_record(construct, left, right)?;
        } else if !best.declaration().is_preferred
            && casts_implicitly(&best, ty)
            && !casts_implicitly(ty, &best)
        {
            best = ty.clone();
        }
    }
    if let Some(ty) = known().find(|ty| !casts_implicitly(ty, &best)) {
        bail!(CANNOT_COERCE, "{construct} could not convert type {ty} to {best}");
    }
    Ok(best)
}

/// A column has one record type here, so records of different field types meet field by field.
fn common_record(construct: &str, left: &[Column], right: &[Column]) -> Result<Type> {
    if left.len() != right.len() {
        bail!(
            DATATYPE_MISMATCH,
            "{construct} cannot match records with different numbers of columns"
        );
    }
    let fields = left.iter().zip(right).map(|(left, right)| {
        Ok(Column::new(&left.name, common_type(construct, &[left.ty.clone(), right.ty.clone()])?))
    });
    fields.collect::<Result<_>>().map(Type::Record)
}
