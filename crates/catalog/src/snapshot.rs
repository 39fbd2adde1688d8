//! The catalog at one time, and the ways to look things up in it.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_repr::{ClusterId, CollectionId, ObjectId, Result, error};
use imbl::{OrdMap, OrdSet};

use crate::{
    Check, ForeignKey, Index, Item, Name, Object, Role, SealingKey, Sequence, TableKey, UniqueKey,
};

/// Cloning is cheap, and a change to one clone leaves the others as they are.
#[derive(Clone, Debug, Default)]
pub struct Catalog(Arc<Maps>);

#[derive(Clone, Debug, Default)]
struct Maps {
    objects: OrdMap<ObjectId, Arc<Object>>,
    names: OrdMap<Name, ObjectId>,
    collections: OrdMap<CollectionId, ObjectId>,
    /// `(a, b)` says that `b` depends on `a`.
    dependents: OrdSet<(ObjectId, ObjectId)>,
    /// The indexes and unique keys of each collection. Every statement asks for these, and a
    /// table may have thousands of other dependents.
    indexes: OrdSet<(CollectionId, ObjectId)>,
    /// Likewise, by table, its checks, the sequences that it owns, and foreign keys from and to it.
    attachments: OrdSet<(ObjectId, ObjectId)>,
    /// A constraint's name is unique only within its table.
    constraint_names: OrdSet<(String, ObjectId)>,
    /// Each after its parent.
    partitions: OrdSet<(ObjectId, ObjectId)>,
    /// The sources and sinks.
    connectors: OrdSet<ObjectId>,
    paused: OrdSet<ObjectId>,
    roles: OrdSet<ObjectId>,
    routines: OrdSet<ObjectId>,
    /// The triggers and policies of each relation.
    rules: OrdSet<(ObjectId, ObjectId)>,
    /// The relations whose row security is enabled.
    secured: OrdSet<ObjectId>,
    sealing_key: Option<SealingKey>,
}

impl Catalog {
    /// Takes the objects in any order, and trusts them to be consistent.
    pub fn from_objects(objects: impl IntoIterator<Item = Object>) -> Catalog {
        let mut catalog = Catalog::default();
        objects.into_iter().for_each(|object| catalog.insert(Arc::new(object)));
        catalog
    }

    pub fn with_sealing_key(mut self, key: SealingKey) -> Catalog {
        Arc::make_mut(&mut self.0).sealing_key = Some(key);
        self
    }

    pub fn sealing_key(&self) -> Result<&SealingKey> {
        let missing = || error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "there is no key for secrets");
        self.0.sealing_key.as_ref().ok_or_else(missing)
    }

    pub fn get(&self, id: ObjectId) -> Option<&Arc<Object>> {
        self.0.objects.get(&id)
    }

    pub fn find(&self, name: &Name) -> Option<&Arc<Object>> {
        self.get(*self.0.names.get(name)?)
    }

    pub(crate) fn named_between(&self, from: Name, to: Name) -> impl Iterator<Item = &Arc<Object>> {
        self.0.names.range(from..to).filter_map(|(_, id)| self.get(*id))
    }

    pub fn has_routines(&self) -> bool {
        !self.0.routines.is_empty()
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.0.rules.is_empty()
    }

    /// The triggers and policies of a relation.
    pub fn rules(&self, relation: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.listed(&self.0.rules, relation)
    }

    /// The relations whose row security is enabled.
    pub fn secured(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.0.secured.iter().filter_map(|id| self.get(*id))
    }

    pub fn has_secured(&self) -> bool {
        !self.0.secured.is_empty()
    }

    pub fn owner_of(&self, collection: CollectionId) -> Option<&Arc<Object>> {
        self.get(*self.0.collections.get(&collection)?)
    }

    /// In the order of their ids.
    pub fn objects(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.0.objects.values()
    }

    /// The sources and sinks.
    pub fn connectors(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.0.connectors.iter().filter_map(|id| self.get(*id))
    }

    /// The sources and sinks that are paused.
    pub fn paused(&self) -> impl Iterator<Item = &Arc<Object>> {
        self.0.paused.iter().filter_map(|id| self.get(*id))
    }

    pub fn roles(&self) -> impl Iterator<Item = (&Arc<Object>, &Role)> {
        self.0.roles.iter().filter_map(|id| self.get(*id).zip(self.role(*id)))
    }

    pub(crate) fn has_user_roles(&self) -> bool {
        self.0.roles.get_max().is_some_and(|id| id.0 >= crate::builtin::FIRST_USER_ID)
    }

    /// The number of objects.
    pub fn size(&self) -> usize {
        self.0.objects.len()
    }

    /// Whether both are the same snapshot. Anything derived from one then holds for the other.
    pub fn is_same(&self, other: &Catalog) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The objects that `pairs` has under `key`.
    fn listed<'a, K: Clone + Ord>(
        &'a self,
        pairs: &'a OrdSet<(K, ObjectId)>,
        key: K,
    ) -> impl Iterator<Item = &'a Arc<Object>> {
        let range = (key.clone(), ObjectId(0))..=(key, ObjectId(u64::MAX));
        pairs.range(range).filter_map(|(_, id)| self.get(*id))
    }

    /// The objects that depend on `id` directly, those inside a schema included.
    pub fn dependents(&self, id: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.listed(&self.0.dependents, id)
    }

    /// `roots` and all that depends on them, each before what it depends on: the order to drop in.
    /// Mutually recursive views count as depending on each other.
    pub fn with_dependents(&self, roots: &[ObjectId]) -> Vec<&Arc<Object>> {
        self.post_order(roots, |object| {
            let dependents = self.dependents(object.id).map(|next| next.id);
            dependents.chain(object.item.group().iter().copied()).collect()
        })
    }

    /// `roots` and all that they depend on, each after what it depends on: the order to load in.
    pub fn with_dependencies(&self, roots: &[ObjectId]) -> Vec<&Arc<Object>> {
        self.post_order(roots, |object| object.dependencies().collect())
    }

    // Chains of views can be long, so this keeps a stack of its own.
    fn post_order(
        &self,
        roots: &[ObjectId],
        next: impl Fn(&Object) -> Vec<ObjectId>,
    ) -> Vec<&Arc<Object>> {
        let mut order = Vec::new();
        let mut seen = BTreeSet::new();
        let mut stack: Vec<_> = roots.iter().rev().map(|id| (*id, false)).collect();
        while let Some((id, expanded)) = stack.pop() {
            let Some(object) = self.get(id) else { continue };
            if expanded {
                order.push(object);
            } else if seen.insert(id) {
                stack.push((id, true));
                stack.extend(next(object).into_iter().rev().map(|id| (id, false)));
            }
        }
        order
    }

    /// The indexes and unique keys of a collection.
    pub fn indexing(&self, collection: CollectionId) -> impl Iterator<Item = &Arc<Object>> {
        self.listed(&self.0.indexes, collection)
    }

    pub fn indexes_on(
        &self,
        collection: CollectionId,
        cluster: ClusterId,
    ) -> impl Iterator<Item = (ObjectId, &Index)> {
        self.indexing(collection).filter_map(move |object| {
            let Item::Index(index) = &object.item else { return None };
            (index.cluster == cluster).then_some((object.id, index))
        })
    }

    /// Of a table, its primary key included, in the order of their creation.
    pub fn unique_keys(
        &self,
        table: CollectionId,
    ) -> impl Iterator<Item = (&Arc<Object>, &UniqueKey)> {
        self.indexing(table).filter_map(|object| match &object.item {
            Item::UniqueKey(unique) => Some((object, unique)),
            _ => None,
        })
    }

    pub fn primary_key(&self, object: &Object) -> Option<Vec<usize>> {
        let table = object.item.table()?;
        match &table.key {
            TableKey::Primary { columns } => Some(columns.clone()),
            TableKey::RowId => self
                .unique_keys(table.collection)
                .find(|(_, key)| key.is_primary())?
                .1
                .collated_columns(),
        }
    }

    /// The checks of a table, the sequences that it owns, and the foreign keys from and to it.
    pub fn attachments(&self, table: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.listed(&self.0.attachments, table)
    }

    /// Those directly beneath a table.
    pub fn partitions(&self, table: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.listed(&self.0.partitions, table)
    }

    pub fn constraints_named(
        &self,
        schema: ObjectId,
        name: &str,
    ) -> impl Iterator<Item = &Arc<Object>> {
        let named = self.listed(&self.0.constraint_names, name.to_owned());
        named.filter(move |object| self.schema_of(object).is_some_and(|own| own.id == schema))
    }

    pub fn checks(&self, table: ObjectId) -> impl Iterator<Item = (&Arc<Object>, &Check)> {
        self.attachments(table).filter_map(|object| match &object.item {
            Item::Check(check) => Some((object, check)),
            _ => None,
        })
    }

    /// Those by which `table` references others, or itself.
    pub fn foreign_keys(
        &self,
        table: ObjectId,
    ) -> impl Iterator<Item = (&Arc<Object>, &ForeignKey)> {
        self.attachments(table).filter_map(move |object| match &object.item {
            Item::ForeignKey(key) if object.parent == Some(table) => Some((object, key)),
            _ => None,
        })
    }

    /// The foreign keys that reference `table`.
    pub fn references_to(
        &self,
        table: ObjectId,
    ) -> impl Iterator<Item = (&Arc<Object>, &ForeignKey)> {
        self.attachments(table).filter_map(move |object| match &object.item {
            Item::ForeignKey(key) if key.referenced_table == table => Some((object, key)),
            _ => None,
        })
    }

    pub fn owned_sequences(
        &self,
        table: ObjectId,
    ) -> impl Iterator<Item = (&Arc<Object>, &Sequence)> {
        self.attachments(table).filter_map(|object| match &object.item {
            Item::Sequence(sequence) => Some((object, sequence)),
            _ => None,
        })
    }

    /// The table that has the object as a constraint.
    pub fn constrained_by(&self, object: &Object) -> Option<&Arc<Object>> {
        match &object.item {
            Item::UniqueKey(key) if key.constraint.is_some() => self.owner_of(key.on),
            Item::Check(_) | Item::ForeignKey(_) => self.get(object.parent?),
            _ => None,
        }
    }

    /// The schema that an object lies in, directly or through its table.
    pub fn schema_of(&self, object: &Object) -> Option<&Arc<Object>> {
        let parent = self.get(object.parent?)?;
        match parent.item {
            Item::Schema => Some(parent),
            Item::Table(_) | Item::View(_) | Item::MaterializedView(_) => self.get(parent.parent?),
            _ => None,
        }
    }

    pub fn is_temporary(&self, object: &Object) -> bool {
        self.schema_of(object).is_some_and(|schema| schema.is_temporary_schema())
    }

    pub(crate) fn insert(&mut self, object: Arc<Object>) {
        let maps = Arc::make_mut(&mut self.0);
        maps.names.insert(object.full_name(), object.id);
        maps.collections.extend(object.item.collections().map(|id| (id, object.id)));
        maps.dependents.extend(object.dependencies().map(|dependency| (dependency, object.id)));
        maps.indexes.extend(object.item.indexed().map(|on| (on, object.id)));
        let attached = if object.item.is_rule() { &mut maps.rules } else { &mut maps.attachments };
        attached.extend(object.attached_to().map(|table| (table, object.id)));
        maps.routines.extend(object.item.routine().map(|_| object.id));
        maps.secured.extend(object.rights.row_security.is_enabled.then_some(object.id));
        maps.partitions.extend(object.item.partition().map(|it| (it.parent, object.id)));
        if object.item.is_constraint()
            || object.item.trigger().is_some_and(|it| it.timing.is_some())
        {
            maps.constraint_names.insert((object.name.clone(), object.id));
        }
        if matches!(object.item, Item::Sink(_))
            || object.item.origin().is_some_and(|it| it.upstream().is_some())
        {
            maps.connectors.insert(object.id);
            maps.paused.extend(object.paused_at.map(|_| object.id));
        }
        maps.roles.extend(object.item.role().map(|_| object.id));
        maps.objects.insert(object.id, object);
    }

    pub(crate) fn remove(&mut self, id: ObjectId) {
        let maps = Arc::make_mut(&mut self.0);
        let Some(object) = maps.objects.remove(&id) else { return };
        maps.names.remove(&object.full_name());
        maps.connectors.remove(&id);
        maps.paused.remove(&id);
        maps.roles.remove(&id);
        maps.routines.remove(&id);
        maps.secured.remove(&id);
        maps.constraint_names.remove(&(object.name.clone(), id));
        for collection in object.item.collections() {
            // A migration may have given it to another object already.
            if maps.collections.get(&collection) == Some(&id) {
                maps.collections.remove(&collection);
            }
        }
        if let Some(on) = object.item.indexed() {
            maps.indexes.remove(&(on, id));
        }
        if let Some(partition) = object.item.partition() {
            maps.partitions.remove(&(partition.parent, id));
        }
        for table in object.attached_to() {
            maps.attachments.remove(&(table, id));
            maps.rules.remove(&(table, id));
        }
        for dependency in object.dependencies() {
            maps.dependents.remove(&(dependency, id));
        }
    }
}
