//! What goes with an object that is dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_repr::ObjectId;

use crate::{Catalog, DefaultKind, Item, Object, Operation, OwningColumn};

impl Catalog {
    /// What cannot outlive `object`: its dependents, the sequences that it owns and, for a partition,
    /// the foreign keys that refer to a table above it. A table does outlive a sequence or function, and loses
    /// only the defaults that use it.
    pub fn bound_to<'a>(&'a self, object: &'a Object) -> impl Iterator<Item = &'a Arc<Object>> {
        let is_sequence = matches!(object.item, Item::Sequence(_) | Item::Routine(_));
        let dependents = self.dependents(object.id);
        let dependents =
            dependents.filter(move |it| !is_sequence || !matches!(it.item, Item::Table(_)));
        let references = self.lineage(object.id).skip(1).flat_map(|it| self.references_to(it.id));
        dependents
            .chain(self.owned_sequences(object.id).map(|(sequence, _)| sequence))
            .chain(references.map(|(key, _)| key))
    }

    /// The operations that drop `roots` and all that is bound to them.
    pub fn dropping(&self, roots: &[ObjectId]) -> Vec<Operation> {
        let (mut doomed, mut pending) = (BTreeSet::new(), roots.to_vec());
        while let Some(id) = pending.pop() {
            if let Some(object) = self.get(id).filter(|_| doomed.insert(id)) {
                pending.extend(self.bound_to(object).map(|next| next.id));
                pending.extend(object.item.group());
            }
        }
        let dependents = doomed.iter().flat_map(|id| self.dependents(*id));
        let survivors = dependents.filter(|it| !doomed.contains(&it.id)).map(|it| (it.id, it));
        let (mut after, mut operations) = (self.clone(), Vec::new());
        for survivor in survivors.collect::<BTreeMap<_, _>>().into_values() {
            let mut survivor = Object::clone(survivor);
            let lost: Vec<_> =
                survivor.depends_on.extract_if(.., |id| doomed.contains(id)).collect();
            if let Item::Table(table) = &mut survivor.item {
                for default in &mut table.defaults {
                    default.take_if(|default| lost.iter().any(|id| default.names(*id)));
                }
            }
            survivor.create_sql.clear();
            let survivor = Arc::new(survivor);
            after.remove(survivor.id);
            after.insert(Arc::clone(&survivor));
            operations.push(Operation::Replace(survivor));
        }
        let order = after.with_dependents(&Vec::from_iter(doomed));
        operations.extend(order.iter().map(|object| Operation::Drop(object.id)));
        operations
    }

    /// The identity column whose values `sequence` gives.
    pub fn identity_of(&self, sequence: &Object) -> Option<OwningColumn> {
        let Item::Sequence(definition) = &sequence.item else { return None };
        let owner = definition.owner?;
        let table = self.get(owner.table)?.item.table()?;
        let kind = table.defaults.get(owner.column)?.as_ref()?.kind;
        matches!(kind, DefaultKind::Identity { sequence: id, .. } if id == sequence.id)
            .then_some(owner)
    }
}
