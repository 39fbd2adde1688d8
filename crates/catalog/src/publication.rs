//! Publications: the relations whose changes subscribers get over the replication protocol.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_repr::{ObjectId, Result, Time, error};

use crate::{Catalog, Definition, Item, Name, Namespace, Object, Operation, builtin};

/// Stands for the time of the commit, until that is known.
pub const AT_COMMIT: Time = Time::MAX;

/// Its parent is a database.
#[derive(Clone, Debug)]
pub struct Publication {
    /// Since when it has all tables.
    pub all_tables: Option<Time>,
    /// Some may have been dropped.
    pub schemas: Vec<PublishedSchema>,
    pub actions: Vec<PublishedAction>,
    pub is_via_root: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct PublishedSchema {
    /// Its OID in `pg_publication_namespace`.
    pub id: ObjectId,
    pub schema: ObjectId,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PublishedAction {
    Insert,
    Update,
    Delete,
    Truncate,
}

impl PublishedAction {
    pub const ALL: [(PublishedAction, &str); 4] = [
        (Self::Insert, "insert"),
        (Self::Update, "update"),
        (Self::Delete, "delete"),
        (Self::Truncate, "truncate"),
    ];
}

/// A relation that a publication names. It is a rule of that relation.
#[derive(Clone, Debug)]
pub struct PublicationMember {
    pub publication: ObjectId,
    /// By their numbers. Empty for all.
    pub columns: Vec<i16>,
    /// The `WHERE` of a query over the relation.
    pub filter: Option<Definition>,
    pub since: Time,
}

/// By what a subscriber finds the row that a change is about.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReplicaIdentity {
    #[default]
    Default,
    Full,
    Nothing,
    /// It may have been dropped.
    Index(ObjectId),
}

/// A relation under whose name a publication has changes.
#[derive(Clone, Copy)]
pub struct Published<'a> {
    pub relation: &'a Arc<Object>,
    /// What narrows it to some rows or columns.
    pub member: Option<(ObjectId, &'a PublicationMember)>,
    pub since: Time,
}

impl Published<'_> {
    /// As in PostgreSQL, no generated one is among them.
    pub fn columns(&self) -> Vec<usize> {
        let (item, listed) = (&self.relation.item, self.member.map_or(&[][..], |it| &it.1.columns));
        let is_listed = |at: &usize| listed.is_empty() || listed.contains(&item.column_number(*at));
        (0..item.columns().len())
            .filter(is_listed)
            .filter(|at| !item.table().is_some_and(|it| it.is_generated(*at)))
            .collect()
    }
}

impl Item {
    pub fn publication(&self) -> Option<&Publication> {
        if let Item::Publication(publication) = self { Some(publication) } else { None }
    }

    pub fn publication_member(&self) -> Option<&PublicationMember> {
        if let Item::PublicationMember(member) = self { Some(member) } else { None }
    }
}

impl Operation {
    /// Puts the time of the commit in the place of [`AT_COMMIT`].
    pub fn date_publications(&mut self, time: Time) {
        let (Operation::Create(object) | Operation::Replace(object)) = self else { return };
        if object.item.publication().is_none() && object.item.publication_member().is_none() {
            return;
        }
        let date = |since: &mut Time| *since = time.min(*since);
        match &mut Arc::make_mut(object).item {
            Item::Publication(it) => it
                .all_tables
                .iter_mut()
                .chain(it.schemas.iter_mut().map(|it| &mut it.since))
                .for_each(date),
            Item::PublicationMember(it) => date(&mut it.since),
            _ => {}
        }
    }
}

impl Catalog {
    pub fn publications(&self, database: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.dependents(database).filter(|it| it.item.publication().is_some())
    }

    pub fn publication_named(&self, database: ObjectId, name: &str) -> Result<&Arc<Object>> {
        let found = self.find(&Name(Namespace::Publication(database), name.to_owned()));
        found.ok_or_else(|| error!(UNDEFINED_OBJECT, "publication \"{name}\" does not exist"))
    }

    pub fn publication_members(
        &self,
        publication: ObjectId,
    ) -> impl Iterator<Item = (&Arc<Object>, &PublicationMember)> {
        self.dependents(publication).filter_map(|it| Some((it, it.item.publication_member()?)))
    }

    /// Whether `ALL TABLES` has it.
    pub fn is_publishable(&self, object: &Object) -> bool {
        matches!(&object.item, Item::Table(table) if !table.options.unlogged)
            && object.item.kind() == "table"
            && !builtin::is_system(object.id)
            && !self.is_temporary(object)
    }

    /// In the order of their ids. Of a partitioned table it has the leaves, or else only the root.
    pub fn published<'a>(&'a self, object: &'a Object) -> Vec<Published<'a>> {
        let Some((publication, database)) = object.item.publication().zip(object.parent) else {
            return Vec::new();
        };
        let mut named = BTreeMap::<ObjectId, Published<'a>>::new();
        for (own, member) in self.publication_members(object.id) {
            let published = |relation| Published {
                relation,
                member: Some((own.id, member)),
                since: member.since,
            };
            named.extend(self.table_of(own).map(|it| (it.id, published(it))));
        }
        let all = publication
            .all_tables
            .into_iter()
            .flat_map(|since| self.dependents(database).map(move |it| (it.id, since)));
        for (schema, since) in publication.schemas.iter().map(|it| (it.schema, it.since)).chain(all)
        {
            for relation in self
                .dependents(schema)
                .filter(|it| it.parent == Some(schema) && self.is_publishable(it))
            {
                let since = named.get(&relation.id).map_or(since, |it| it.since.min(since));
                named.insert(relation.id, Published { relation, member: None, since });
            }
        }
        if publication.is_via_root {
            let is_topmost = |it: &&Published<'_>| {
                self.lineage(it.relation.id).skip(1).all(|above| !named.contains_key(&above.id))
            };
            return named.values().filter(is_topmost).copied().collect();
        }
        let mut leaves = BTreeMap::new();
        for Published { relation, since, .. } in named.values() {
            for leaf in self.leaves_of(relation.id) {
                let inherited = Published { relation: leaf, member: None, since: *since };
                let own =
                    leaves.entry(leaf.id).or_insert(*named.get(&leaf.id).unwrap_or(&inherited));
                own.since = own.since.min(*since);
            }
        }
        leaves.into_values().collect()
    }

    /// Those that have its rows, which is itself unless it is partitioned.
    pub fn leaves_of(&self, relation: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        self.tree(relation)
            .into_iter()
            .filter(|it| it.item.table().is_none_or(|it| it.partitioning.is_none()))
    }

    /// The columns of a unique index on all rows that has nothing but columns.
    pub fn unique_columns(&self, index: &Object) -> Option<Vec<usize>> {
        let (key, form) = match &index.item {
            Item::UniqueKey(it) => (&it.key, &it.form),
            Item::Index(it) if it.nulls_distinct.is_some() => (&it.key, &it.form),
            _ => return None,
        };
        key.iter()
            .map(|part| part.uncollated().as_column())
            .collect::<Option<_>>()
            .filter(|_| form.predicate.is_none())
    }
}
