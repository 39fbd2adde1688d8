//! A type that is dropped with `CASCADE` takes columns and defaults along, but not their tables.

use std::collections::BTreeSet;

use freshet_bind::object::table_of;
use freshet_catalog::{ColumnDefault, Item, Object, Table};
use freshet_repr::{ObjectId, Result, Type};
use freshet_syntax::tree::ObjectName;

use crate::draft::Draft;
use crate::object::describe_column;
use crate::object::drop::{announce_drops, required_by_system};
use crate::table::column::drop_column;
use crate::table::{change_table, named_by};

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
    let is_type =
        |it: &Object| matches!(it.item, Item::Type(_) | Item::Domain(_) | Item::Routine(_));
    let (mut types, mut pending) = (BTreeSet::new(), roots.to_vec());
    while let Some(id) = pending.pop() {
        if types.insert(id) {
            pending.extend(
                catalog
                    .dependents(id)
                    .filter(|it| is_type(it) || it.parent == Some(id))
                    .map(|it| it.id),
            );
        }
    }
    for ty in types {
        for user in draft.dependents(ty) {
            if matches!(&user.item, Item::Table(it) if it.origin.is_none() && named_by(&draft.catalog, it).contains(&ty))
                && !roots.contains(&user.id)
                && !matches!(draft.get(ty)?.item, Item::Sequence(_))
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
            || table.columns[index].domain == Some(ty)
            || table.columns[index].collation.map(u64::from) == Some(ty.0)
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
