//! What a transaction has read of the catalog.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_repr::ObjectId;

use crate::{Catalog, Name, Object};

#[derive(Clone, Debug, Default)]
pub struct CatalogReads {
    /// Every name that was looked up, found or not.
    pub names: BTreeSet<Name>,
    pub objects: BTreeSet<ObjectId>,
    /// Set by listing the catalog.
    pub everything: bool,
}

impl CatalogReads {
    pub fn extend(&mut self, other: &CatalogReads) {
        self.names.extend(other.names.iter().cloned());
        self.objects.extend(&other.objects);
        self.everything |= other.everything;
    }

    /// Whether the same reads give the same answers in both catalogs.
    pub fn agree(&self, before: &Catalog, after: &Catalog) -> bool {
        let same = |before: Option<&Arc<Object>>, after: Option<&Arc<Object>>| {
            before.map(Arc::as_ptr) == after.map(Arc::as_ptr)
        };
        before.is_same(after)
            || (!self.everything
                && self.names.iter().all(|name| same(before.find(name), after.find(name)))
                && self.objects.iter().all(|id| same(before.get(*id), after.get(*id))))
    }
}
