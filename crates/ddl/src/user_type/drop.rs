//! A type that is dropped with `CASCADE` takes columns and defaults along, but not their tables.

use std::collections::BTreeSet;

use freshet_bind::object::table_of;
use freshet_catalog::{ColumnDefault, Item, Table};
use freshet_repr::{ObjectId, Result, Type};
use freshet_syntax::tree::ObjectName;

use crate::draft::Draft;
use crate::object::describe_column;
use crate::object::drop::{announce_drops, required_by_system};
use crate::table::change_table;
use crate::table::column::drop_column;

pub fn refuse_builtin(name: &ObjectName) -> Result<()> {
    let bare = match &*name.parts() {
        [bare] => bare.clone(),
        [schema, bare] if schema == "pg_catalog" => bare.clone(),
        _ => return Ok(()),
    };
    Type::from_catalog_name(&bare)
        .map_or(Ok(()), |ty| Err(required_by_system(&format!("type {ty}"))))
}

/// Frees the tables that stay from the types that go with `roots`.
pub fn drop_columns(draft: &mut Draft<'_>, roots: &[ObjectId]) -> Result<()> {
    let catalog = &draft.catalog;
    let doomed =
        roots.iter().flat_map(|id| catalog.get(*id).into_iter().chain(catalog.dependents(*id)));
    let types: BTreeSet<_> =
        doomed.filter(|it| matches!(it.item, Item::Type(_))).map(|it| it.id).collect();
    for ty in types {
        for user in draft.dependents(ty) {
            if matches!(&user.item, Item::Table(it) if it.origin.is_none())
                && user.parent.is_some_and(|it| !roots.contains(&it))
            {
                rid_of_type(draft, user.id, ty)?;
            }
        }
    }
    Ok(())
}

fn first_user(table: &Table, ty: ObjectId) -> Option<usize> {
    (0..table.columns.len()).position(|index| {
        table.columns[index].ty.uses(ty)
            || (table.is_generated(index) && table.defaults[index].iter().any(|it| it.names(ty)))
    })
}

fn rid_of_type(draft: &mut Draft<'_>, id: ObjectId, ty: ObjectId) -> Result<()> {
    let mut object = draft.get(id)?;
    while let Some(column) = first_user(table_of(&object)?, ty) {
        let described = describe_column(draft, &object, column);
        announce_drops(draft, vec![described]);
        drop_column(draft, &object, column, true)?;
        object = draft.get(id)?;
    }
    let forget = |default: &mut Option<ColumnDefault>| drop(default.take_if(|it| it.names(ty)));
    change_table(draft, id, |table| table.defaults.iter_mut().for_each(forget))?;
    draft.change(id, |table| table.depends_on.retain(|other| *other != ty))
}
