//! A type that is dropped with `CASCADE` takes columns and defaults along, but not their tables.

use std::collections::BTreeSet;

use freshet_catalog::{ColumnDefault, Item, Table};
use freshet_repr::{ObjectId, Result, Type};

use crate::AlterStep;
use crate::StatementBinder;
use crate::alter::Draft;
use crate::table_of;

impl StatementBinder<'_> {
    /// `None` if no table that stays uses a type that goes with `roots`.
    pub(crate) fn drop_with_columns(
        &mut self,
        roots: &[ObjectId],
    ) -> Result<Option<Vec<AlterStep>>> {
        let catalog = self.context.catalog;
        let doomed =
            roots.iter().flat_map(|id| catalog.get(*id).into_iter().chain(catalog.dependents(*id)));
        let types: BTreeSet<_> =
            doomed.filter(|it| matches!(it.item, Item::Enum(_))).map(|it| it.id).collect();
        let mut draft = Draft::new(self);
        for ty in types {
            for user in draft.dependents(ty) {
                if matches!(user.item, Item::Table(_))
                    && user.parent.is_some_and(|it| !roots.contains(&it))
                {
                    draft.rid_of_type(user.id, ty)?;
                }
            }
        }
        if draft.steps.is_empty() {
            return Ok(None);
        }
        draft.drop_objects(roots, true).map(|()| Some(draft.steps))
    }
}

fn first_user(table: &Table, ty: ObjectId) -> Option<usize> {
    (0..table.columns.len()).position(|index| {
        let own = &table.columns[index].ty;
        matches!(own.element().unwrap_or(own), Type::Enum(it) if it.id == ty)
            || (table.is_generated(index) && table.defaults[index].iter().any(|it| it.names(ty)))
    })
}

impl Draft<'_, '_> {
    fn rid_of_type(&mut self, id: ObjectId, ty: ObjectId) -> Result<()> {
        let mut object = self.get(id)?;
        while let Some(column) = first_user(table_of(&object)?, ty) {
            let described = self.bind(|binder| Ok(binder.describe_column(&object, column)))?;
            self.outer.announce_drops(vec![described]);
            self.drop_column(&object, column, true)?;
            object = self.get(id)?;
        }
        let forget = |default: &mut Option<ColumnDefault>| drop(default.take_if(|it| it.names(ty)));
        self.change_table(id, |table| table.defaults.iter_mut().for_each(forget))?;
        self.change(id, |table| table.depends_on.retain(|other| *other != ty))
    }
}
