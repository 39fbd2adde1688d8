//! What a transaction has read of the catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_repr::{CollectionId, ObjectId};

use crate::{Catalog, Name, Object};

#[derive(Clone, Debug, Default)]
pub struct CatalogReads {
    /// Every name that was looked up, found or not.
    pub names: BTreeSet<Name>,
    pub objects: BTreeSet<ObjectId>,
    /// The tables whose set of constraints and partitions was relied on, by writing to them.
    pub constrained: BTreeSet<CollectionId>,
    /// The objects whose set of dependents was relied on.
    pub depended_on: BTreeSet<ObjectId>,
    /// The relations whose set of indexes was listed.
    pub indexed: BTreeSet<CollectionId>,
    /// The names that were looked for in every schema of a database.
    pub bare_names: BTreeSet<(ObjectId, String)>,
    /// The kinds of which all objects were listed.
    pub kinds: BTreeSet<&'static str>,
    /// Set by listing the catalog.
    pub everything: bool,
}

impl CatalogReads {
    pub fn extend(&mut self, other: &CatalogReads) {
        self.names.extend(other.names.iter().cloned());
        self.objects.extend(&other.objects);
        self.constrained.extend(&other.constrained);
        self.depended_on.extend(&other.depended_on);
        self.indexed.extend(&other.indexed);
        self.bare_names.extend(other.bare_names.iter().cloned());
        self.kinds.extend(&other.kinds);
        self.everything |= other.everything;
    }

    /// Whether the same reads give the same answers in both catalogs.
    pub fn agree(&self, before: &Catalog, after: &Catalog) -> bool {
        let same = |before: Option<&Arc<Object>>, after: Option<&Arc<Object>>| {
            before.map(Arc::as_ptr) == after.map(Arc::as_ptr)
        };
        let constraints = |catalog: &Catalog, table| -> Vec<_> {
            let keys = catalog.unique_keys(table).map(|(object, _)| object);
            let owner = catalog.owner_of(table).into_iter();
            let others = owner.flat_map(|table| {
                catalog.attachments(table.id).chain(catalog.partitions(table.id))
            });
            keys.chain(others).map(Arc::as_ptr).collect()
        };
        let same_dependents = |id: &ObjectId| {
            let lasts = |object: &&Arc<Object>| !object.is_temporary_schema();
            all_same(before.dependents(*id).filter(lasts), after.dependents(*id).filter(lasts))
        };
        let same_named = |(database, name): &(ObjectId, String)| {
            let named = |catalog| lasting(catalog, Catalog::all_named(catalog, *database, name));
            all_same(named(before), named(after))
        };
        let is_listed = |object: &&Arc<Object>| self.kinds.contains(object.item.kind());
        before.is_same(after)
            || ((!self.everything
                || all_same(lasting(before, before.objects()), lasting(after, after.objects())))
                && self
                    .constrained
                    .iter()
                    .all(|id| constraints(before, *id) == constraints(after, *id))
                && self.depended_on.iter().all(same_dependents)
                && self
                    .indexed
                    .iter()
                    .all(|id| all_same(before.indexing(*id), after.indexing(*id)))
                && self.bare_names.iter().all(same_named)
                && (self.kinds.is_empty()
                    || all_same(
                        before.objects().filter(is_listed),
                        after.objects().filter(is_listed),
                    ))
                && self.names.iter().all(|name| same(before.find(name), after.find(name)))
                && self.objects.iter().all(|id| same(before.get(*id), after.get(*id))))
    }
}

/// A listing does not rely on the temporary objects of other sessions, which it cannot use.
fn lasting<'a>(
    catalog: &'a Catalog,
    objects: impl Iterator<Item = &'a Arc<Object>>,
) -> impl Iterator<Item = &'a Arc<Object>> {
    objects.filter(|object| !object.is_temporary_schema() && !catalog.is_temporary(object))
}

fn all_same<'a>(
    before: impl Iterator<Item = &'a Arc<Object>>,
    after: impl Iterator<Item = &'a Arc<Object>>,
) -> bool {
    before.map(Arc::as_ptr).eq(after.map(Arc::as_ptr))
}
