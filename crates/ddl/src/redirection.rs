//! Making a copy of a view or index read other inputs, with the plan that it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Catalog, Definition, Item, Object};
use freshet_expr::{Mfp, Scalar};
use freshet_plan::physical::{PinnedPlan, Plan, Reliance};
use freshet_repr::{CollectionId, ObjectId, Type};

/// A stand-in has the column types that its original has now, in the same order.
pub(crate) struct Redirection<'a> {
    pub catalog: &'a Catalog,
    pub stand_ins: BTreeMap<ObjectId, Arc<Object>>,
}

/// How one version of an original is read from its stand-in.
struct Detour {
    collection: CollectionId,
    arity: usize,
    /// For each column of the version, the stand-in's, unless it has none.
    columns: Vec<Option<usize>>,
}

impl Detour {
    fn read(&self) -> Plan {
        let column = |it: &Option<usize>| it.map_or(Scalar::null(Type::Unknown), Scalar::Column);
        let mfp = Mfp::identity(self.arity).map(self.columns.iter().map(column));
        match mfp.project(self.arity..self.arity + self.columns.len()) {
            mfp if mfp.is_identity() => Plan::Get(self.collection),
            mfp => Plan::Mfp { input: Box::new(Plan::Get(self.collection)), mfp },
        }
    }

    /// A column that the stand-in lacks gets a number that none has.
    fn carry(&self, Reliance { columns, not_null, keys, .. }: &Reliance) -> Reliance {
        let carry = |all: &Vec<usize>| {
            Vec::from_iter(all.iter().map(|it| self.columns[*it].unwrap_or(usize::MAX)))
        };
        let (columns, not_null, keys) =
            (carry(columns), carry(not_null), keys.iter().map(carry).collect());
        Reliance { collection: self.collection, columns, not_null, keys }
    }
}

impl Redirection<'_> {
    pub fn apply(&self, object: &mut Object) {
        let id = |id: &ObjectId| self.stand_ins.get(id).map_or(*id, |stand_in| stand_in.id);
        object.depends_on = object.depends_on.iter().map(id).collect();
        object.item.view_mut().into_iter().for_each(|view| self.definition(&mut view.definition));
        match &mut object.item {
            Item::MaterializedView(view) => self.plan(Arc::make_mut(&mut view.plan)),
            Item::Index(index) => {
                self.plan(Arc::make_mut(&mut index.plan));
                index.on = self.detour(index.on).map_or(index.on, |detour| detour.collection);
            }
            _ => {}
        }
    }

    fn definition(&self, definition: &mut Definition) {
        let column =
            |id: ObjectId, number: i16| match self.catalog.get(id).zip(self.stand_ins.get(&id)) {
                Some((original, stand_in)) => {
                    let index = original.item.column_index(number);
                    (stand_in.id, index.map_or(-1, |index| stand_in.item.column_number(index)))
                }
                None => (id, number),
            };
        for named in definition.relations.values_mut() {
            named
                .columns
                .iter_mut()
                .for_each(|(_, number)| *number = column(named.object, *number).1);
            named.object = column(named.object, 1).0;
        }
        definition.columns_read =
            definition.columns_read.iter().map(|it| column(it.0, it.1)).collect();
        definition.bound.take();
    }

    fn detour(&self, from: CollectionId) -> Option<Detour> {
        let original = self.catalog.owner_of(from)?;
        let stand_in = &self.stand_ins.get(&original.id)?.item;
        let ((collection, visible), arity) =
            (stand_in.relation()?, stand_in.stored_columns().len());
        let row_id = (arity > visible.len()).then_some(visible.len());
        let columns = match original.item.versions().into_iter().find(|it| it.collection == from) {
            Some(version) => {
                let index =
                    |number| if number == 0 { row_id } else { original.item.column_index(number) };
                version.slots.iter().map(|slot| index(slot.number)).collect()
            }
            None => (0..arity).map(Some).collect(),
        };
        Some(Detour { collection, arity, columns })
    }

    fn plan(&self, plan: &mut PinnedPlan) {
        plan.root.visit_mut(&mut |node| match node {
            Plan::Get(from) if let Some(detour) = self.detour(*from) => *node = detour.read(),
            Plan::View { collection, .. } if let Some(detour) = self.detour(*collection) => {
                *collection = detour.collection;
            }
            // Only a detour puts one pass on top of another.
            Plan::Mfp { input, mfp } if let Plan::Mfp { input: read, mfp: first } = &**input => {
                *node = Plan::Mfp { mfp: first.clone().then(mfp.clone()), input: read.clone() };
            }
            _ => {}
        });
        for reliance in &mut plan.relies_on {
            if let Some(detour) = self.detour(reliance.collection) {
                *reliance = detour.carry(reliance);
            }
        }
    }
}
