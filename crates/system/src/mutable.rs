//! Stored expressions that must be immutable and are not. They cannot be created, but a data folder
//! of format 1 may have them. Each is evaluated in one time zone, whatever the session's.

use freshet_bind::object::columns_of;
use freshet_catalog::builtin::FRESHET_CATALOG;
use freshet_catalog::{Catalog, Index, Item, Object, UniqueKey, is_mutable_generation};
use freshet_expr::Scalar;
use freshet_repr::Column;

use crate::declaration::{Declaration, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, FRESHET_CATALOG, session, object;
        view 15180 mutable_expressions of Objects for found in (mutable_expressions(object)) {
            schema: text = session.schema_name(object),
            name: text = object.name,
            kind: text = found.kind,
            expression: text =
                session.naming().expression(found.value, columns_for(&session.catalog, object), true)?,
            time_zone: text = found.time_zone,
        }
    }
}

struct MutableExpression<'a> {
    kind: &'static str,
    value: &'a Scalar,
    time_zone: &'a str,
}

fn mutable_expressions(object: &Object) -> Vec<MutableExpression<'_>> {
    fn among<'a>(
        kind: &'static str,
        time_zone: &'a str,
        values: impl IntoIterator<Item = &'a Scalar>,
    ) -> Vec<MutableExpression<'a>> {
        let mutable = values.into_iter().filter(|value| !value.passes_as_immutable());
        mutable.map(|value| MutableExpression { kind, value, time_zone }).collect()
    }
    match &object.item {
        Item::Table(table) => {
            let generated = table.generated_columns().map(|(_, value)| value);
            let generated = generated.filter(|value| is_mutable_generation(value));
            let mut found = among("generated column", "UTC", generated);
            if let Some(partitioning) = &table.partitioning {
                found.extend(among("partition key", partitioning.zone_name(), &partitioning.key));
            }
            found
        }
        Item::Index(Index { key, form, plan, .. }) => {
            among("index", &plan.time_zone, key.iter().chain(&form.predicate))
        }
        Item::UniqueKey(UniqueKey { key, form, time_zone, .. }) => {
            among("index", time_zone, key.iter().chain(&form.predicate))
        }
        Item::ForeignKey(foreign) => among("foreign key", "UTC", &foreign.key),
        _ => Vec::new(),
    }
}

/// Those that the object's expressions read.
fn columns_for<'a>(catalog: &'a Catalog, object: &'a Object) -> &'a [Column] {
    columns_of(catalog.table_of(object).map_or(object, |owner| owner))
}

pub fn warn_of_mutable_expressions(catalog: &Catalog) {
    for object in catalog.objects() {
        for MutableExpression { kind, time_zone, .. } in mutable_expressions(object) {
            tracing::warn!(
                "{} \"{}\": an expression of its {kind} is not immutable, and is always evaluated \
                 in the time zone {time_zone}; see freshet_catalog.mutable_expressions",
                object.item.kind(),
                object.name,
            );
        }
    }
}
