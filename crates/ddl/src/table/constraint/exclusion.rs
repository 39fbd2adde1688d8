//! Exclusion constraints. Each is a [`UniqueKey`] whose parts have operators.

use freshet_bind::Clause;
use freshet_bind::object::{table_of, unknown_column};
use freshet_catalog::{IndexForm, Item, Object, Timing, UniqueKey};
use freshet_expr::resolve_operator;
use freshet_repr::{Column, Result, bail, error};
use freshet_syntax::tree::Exclusion;

use super::{constraint_place, find_columns, unique_key};
use crate::draft::Draft;
use crate::index::{bind_part, check_immutable, check_key, key_name};
use crate::object::create::Place;

pub fn define(
    draft: &mut Draft<'_>,
    object: &Object,
    name: Option<&str>,
    written: &Exclusion,
    timing: Timing,
) -> Result<(Place, Item)> {
    let (table, method) = (table_of(object)?, written.method.as_deref().unwrap_or("btree"));
    if matches!(method, "gin" | "brin") {
        bail!(
            FEATURE_NOT_SUPPORTED,
            "access method \"{method}\" does not support exclusion constraints"
        );
    }
    let parts = written.key.iter().map(|(part, _)| bind_part(draft, part, object));
    let (key, columns): (Vec<_>, Vec<_>) = parts.collect::<Result<_>>()?;
    check_key(columns.iter())?;
    for ((_, form), column) in written.key.iter().zip(&columns) {
        check_operator(form.excludes.as_deref().unwrap_or_default(), column, method)?;
    }
    let predicate =
        written.predicate.as_ref().map(|it| draft.condition(it, Clause::IndexPredicate, object));
    let predicate = predicate.transpose()?;
    predicate.iter().try_for_each(|it| check_immutable(it, "index predicate"))?;
    let form = IndexForm {
        method: written.method.clone(),
        parts: written.key.iter().map(|(_, form)| form.clone()).collect(),
        include: find_columns(&table.columns, &written.include, unknown_column)?,
        predicate,
        options: written.parameters.clone(),
    };
    let middle = key_name(&written.key, &written.include);
    let place = constraint_place(draft, object, name, (&middle, "excl"), true)?;
    let mut unique =
        UniqueKey { form, ..unique_key(draft, table, key, columns, Some((false, timing))) };
    unique.fit_entries(table.key_columns().len());
    Ok((place, Item::UniqueKey(unique)))
}

fn check_operator(name: &str, Column { ty, .. }: &Column, method: &str) -> Result<()> {
    resolve_operator(name, &[ty.clone(), ty.clone()])?;
    let operator = format!("operator {name}({ty},{ty})");
    if !matches!(name, "=" | "<>" | "&&" | "-|-") {
        return Err(error!(WRONG_OBJECT_TYPE, "{operator} is not commutative")
            .with_detail("Only commutative operators can be used in exclusion constraints."));
    }
    if name != "=" && matches!(method, "btree" | "hash") {
        let (operator, family) = match ty {
            freshet_repr::Type::Range(_) => {
                (format!("operator {name}(anyrange,anyrange)"), "range".into())
            }
            _ => (operator, ty.catalog_name()),
        };
        return Err(error!(WRONG_OBJECT_TYPE, "{operator} is not a member of operator family \"{family}_ops\"")
            .with_detail("The exclusion operator must be related to the index operator class for the constraint."));
    }
    Ok(())
}
