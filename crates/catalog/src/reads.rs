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
    /// The tables whose constraints and partitions were relied on.
    pub constrained: BTreeSet<CollectionId>,
    /// Those that were written. Their locks keep each constraint as it is, but for its grants and comments.
    pub written: BTreeSet<CollectionId>,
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
        self.written.extend(&other.written);
        self.depended_on.extend(&other.depended_on);
        self.indexed.extend(&other.indexed);
        self.bare_names.extend(other.bare_names.iter().cloned());
        self.kinds.extend(&other.kinds);
        self.everything |= other.everything;
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
            && self.objects.is_empty()
            && self.constrained.is_empty()
            && self.written.is_empty()
            && !self.has_listings()
    }

    /// Whether a definition could change its answers without a lock on any of its objects.
    pub fn has_listings(&self) -> bool {
        let CatalogReads {
            names: _,
            objects: _,
            constrained: _,
            written: _,
            depended_on,
            indexed,
            bare_names,
            kinds,
            everything,
        } = self;
        *everything || depended_on.len() + indexed.len() + bare_names.len() + kinds.len() > 0
    }

    /// Whether the same reads give the same answers in both catalogs.
    pub fn agree(&self, before: &Catalog, after: &Catalog) -> bool {
        self.agree_but_for(&[], before, after)
    }

    /// For the reads of queries. What others may do to a `locked` relation, such as a grant or a comment,
    /// means nothing to those.
    pub fn agree_but_for(&self, locked: &[ObjectId], before: &Catalog, after: &Catalog) -> bool {
        let identity = |it: &Object| (it.id, it.item.relation().map(|(collection, _)| collection));
        let same = |before: Option<&Arc<Object>>, after: Option<&Arc<Object>>| {
            before.map(Arc::as_ptr) == after.map(Arc::as_ptr)
                || before.zip(after).is_some_and(|(old, new)| {
                    identity(old) == identity(new) && locked.contains(&old.id)
                })
        };
        fn constraints(
            catalog: &Catalog,
            table: CollectionId,
        ) -> impl Iterator<Item = &Arc<Object>> {
            catalog.owner_of(table).into_iter().flat_map(|it| catalog.constraining(it))
        }
        let same_rules = |id: &CollectionId| {
            let ids = |catalog| constraints(catalog, *id).map(|it| it.id);
            ids(before).eq(ids(after))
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
                    .all(|id| all_same(constraints(before, *id), constraints(after, *id)))
                && self.written.iter().all(same_rules)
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

impl Catalog {
    /// The keys, constraints, rules and partitions of a table.
    fn constraining(&self, table: &Object) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        let keys =
            table.item.relation().map(|(id, _)| self.unique_keys(id).map(|(object, _)| object));
        keys.into_iter()
            .flatten()
            .chain(self.attachments(table.id))
            .chain(self.rules(table.id))
            .chain(self.partitions(table.id))
    }

    /// Whether a row that is written to a table meets the same rules in both.
    pub fn is_written_alike(&self, other: &Catalog, table: ObjectId) -> bool {
        let rules = |catalog: &Catalog| -> Vec<_> {
            let Some(table) = catalog.get(table) else { return Vec::new() };
            let indexes =
                table.item.relation().into_iter().flat_map(|(id, _)| catalog.indexing(id));
            catalog.constraining(table).chain(indexes).chain([table]).map(Arc::as_ptr).collect()
        };
        rules(self) == rules(other)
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
