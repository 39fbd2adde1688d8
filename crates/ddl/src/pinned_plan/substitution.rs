//! Making a copy of a view or index read other inputs, with the plan that it has.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Catalog, Definition, Item, Object};
use freshet_expr::{Mfp, Scalar};
use freshet_plan::physical::{PinnedPlan, Plan, Reliance};
use freshet_repr::{CollectionId, ObjectId, Type};

/// A substitute has the column types that its original has now, in the same order.
pub struct Substitution<'a> {
    pub catalog: &'a Catalog,
    pub substitutes: BTreeMap<ObjectId, Arc<Object>>,
}

/// How one version of an original is read from its substitute.
struct SubstituteRead {
    collection: CollectionId,
    arity: usize,
    /// For each column of the version, the substitute's, unless it has none.
    columns: Vec<Option<usize>>,
}

impl SubstituteRead {
    fn read(&self) -> Plan {
        let column = |it: &Option<usize>| it.map_or(Scalar::null(Type::Unknown), Scalar::Column);
        let mfp = Mfp::identity(self.arity).map(self.columns.iter().map(column));
        match mfp.project(self.arity..self.arity + self.columns.len()) {
            mfp if mfp.is_identity() => Plan::Get(self.collection),
            mfp => Plan::Mfp { input: Box::new(Plan::Get(self.collection)), mfp },
        }
    }

    /// A column that the substitute lacks gets a number that none has.
    fn carry(&self, Reliance { columns, not_null, keys, .. }: &Reliance) -> Reliance {
        let carry = |all: &Vec<usize>| {
            Vec::from_iter(all.iter().map(|it| self.columns[*it].unwrap_or(usize::MAX)))
        };
        let (columns, not_null, keys) =
            (carry(columns), carry(not_null), keys.iter().map(carry).collect());
        Reliance { collection: self.collection, columns, not_null, keys }
    }
}

impl Substitution<'_> {
    pub fn apply(&self, object: &mut Object) {
        let id = |id: &ObjectId| self.substitutes.get(id).map_or(*id, |substitute| substitute.id);
        object.depends_on = object.depends_on.iter().map(id).collect();
        object.item.view_mut().into_iter().for_each(|view| self.definition(&mut view.definition));
        if let Item::MaterializedView(view) = &mut object.item {
            self.plan(Arc::make_mut(&mut view.plan));
        } else if let Item::Index(index) = &mut object.item {
            self.plan(Arc::make_mut(&mut index.plan));
            index.on = self
                .substitute_read(index.on)
                .map_or(index.on, |substitute_read| substitute_read.collection);
        }
    }

    fn definition(&self, definition: &mut Definition) {
        let column =
            |id: ObjectId, number: i16| match self.catalog.get(id).zip(self.substitutes.get(&id)) {
                Some((original, substitute)) => {
                    let index = original.item.column_index(number);
                    (substitute.id, index.map_or(-1, |index| substitute.item.column_number(index)))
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

    fn substitute_read(&self, from: CollectionId) -> Option<SubstituteRead> {
        let original = self.catalog.owner_of(from)?;
        let substitute = &self.substitutes.get(&original.id)?.item;
        let ((collection, visible), arity) =
            (substitute.relation()?, substitute.stored_columns().len());
        let row_id = (arity > visible.len()).then_some(visible.len());
        let columns = match original.item.versions().into_iter().find(|it| it.collection == from) {
            Some(version) => {
                let index =
                    |number| if number == 0 { row_id } else { original.item.column_index(number) };
                version.slots.iter().map(|slot| index(slot.number)).collect()
            }
            None => (0..arity).map(Some).collect(),
        };
        Some(SubstituteRead { collection, arity, columns })
    }

    fn plan(&self, plan: &mut PinnedPlan) {
        plan.root.visit_mut(&mut |node| match node {
            Plan::Get(from) if let Some(substitute_read) = self.substitute_read(*from) => {
                *node = substitute_read.read()
            }
            Plan::View { collection, .. }
                if let Some(substitute_read) = self.substitute_read(*collection) =>
            {
                *collection = substitute_read.collection;
            }
            // Only a substitute_read puts one pass on top of another.
            Plan::Mfp { input, mfp } if let Plan::Mfp { input: read, mfp: first } = &**input => {
                *node = Plan::Mfp { mfp: first.clone().then(mfp.clone()), input: read.clone() };
            }
            _ => {}
        });
        for reliance in &mut plan.relies_on {
            if let Some(substitute_read) = self.substitute_read(reliance.collection) {
                *reliance = substitute_read.carry(reliance);
            }
        }
    }
}
