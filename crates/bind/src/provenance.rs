//! What a maintained query was made of, besides the relations that its text names.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::stored::package_entry;
use freshet_catalog::{Authority, Catalog, Object, PolicyCommand};
use freshet_repr::ObjectId;

#[derive(Clone, Debug, Default)]
pub struct Provenance {
    /// A role, a relation that it reads, and the policies that it reads under, if it is restricted.
    pub(crate) restrictions: Vec<(ObjectId, ObjectId, Option<Policies>)>,
    /// The functions that are inlined or packaged, and what their bodies name.
    pub(crate) objects: BTreeMap<ObjectId, Arc<Object>>,
}

pub(crate) fn restriction(
    authority: &Authority<'_>,
    relation: &Object,
) -> Option<Vec<Arc<Object>>> {
    let policies = || {
        authority.policies(relation, PolicyCommand::Select).into_iter().map(|it| Arc::clone(it.0))
    };
    authority.is_restricted(relation).then(|| policies().collect())
}

fn is_alike(then: &Object, now: &Object) -> bool {
    let columns = |it: &Object| {
        Vec::from_iter(it.item.columns().iter().map(|it| (it.name.clone(), it.ty.oid())))
    };
    let text = |it: &Object| it.item.view().map(|it| it.definition.sql.clone());
    match then.item.relation() {
        Some(_) => {
            then.full_name() == now.full_name()
                && columns(then) == columns(now)
                && text(then) == text(now)
        }
        None => package_entry(then) == package_entry(now),
    }
}

impl Provenance {
    pub(crate) fn append(&mut self, other: Provenance) {
        self.restrictions.extend(other.restrictions);
        self.objects.extend(other.objects);
    }

    /// Whether the query would come out the same in `catalog`.
    pub fn holds_in(&self, catalog: &Catalog, database: ObjectId) -> bool {
        let conditions = |policies: &[Arc<Object>]| {
            let parts = policies.iter().filter_map(|it| it.item.policy());
            Vec::from_iter(
                parts.map(|it| (it.is_permissive, it.using.as_ref().map(|it| it.sql.clone()))),
            )
        };
        self.objects.values().all(|then| {
            catalog.get(then.id).is_some_and(|now| Arc::ptr_eq(then, now) || is_alike(then, now))
        }) && self.restrictions.iter().all(|(role, relation, then)| {
            let now = catalog
                .get(*relation)
                .and_then(|it| restriction(&catalog.authority(*role, database), it));
            then.as_deref().map(conditions) == now.as_deref().map(conditions)
        })
    }

    /// Whether a policy or a function has a part in it.
    pub fn is_plain(&self) -> bool {
        self.objects.is_empty() && self.restrictions.iter().all(|it| it.2.is_none())
    }

    /// What must outlive the query's plan.
    pub fn dependencies(&self) -> impl Iterator<Item = ObjectId> {
        self.objects.keys().copied()
    }
}

type Policies = Vec<Arc<Object>>;
