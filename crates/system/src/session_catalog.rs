//! What system relations and the functions over the catalog describe.

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use freshet_bind::Naming;
use freshet_catalog::{
    Authority, Catalog, CatalogReads, Item, Object, builtin, temporary_schema_name,
};
use freshet_coordinator::{ClusterStatus, Coordinator};
use freshet_repr::codec::{TextContext, TextSettings};
use freshet_repr::datetime::IntervalStyle;
use freshet_repr::{ClusterId, Interrupt, ObjectId, Registry, Result, TimeZone, Type};

use crate::session::Session;
use crate::settings::Settings;
use crate::transaction::{ReadLog, Transaction};

/// The catalog and the session, as they were when a statement started.
pub struct Subject {
    pub catalog: Catalog,
    pub database: ObjectId,
    pub interrupt: Interrupt,
    pub process_id: i32,
    pub settings: Rc<Settings>,
    pub time_zone: TimeZone,
    pub coordinator: Arc<Coordinator>,
    pub(super) settings_on_reset: Rc<Settings>,
    /// Absent while the transaction has no snapshot.
    reads: Option<ReadLog>,
    temporary_schema: OnceCell<String>,
    /// From the OID of a primary key or unique constraint to its index.
    key_constraints: OnceCell<HashMap<ObjectId, ObjectId>>,
    clusters: OnceCell<Result<Vec<ClusterState>>>,
}

impl Session<'_> {
    pub fn subject(&self) -> Subject {
        Subject {
            catalog: self.catalog(),
            database: self.database,
            interrupt: self.interrupt.clone(),
            process_id: self.process_id,
            settings: Rc::clone(self.settings.current()),
            time_zone: self.input_zone(),
            coordinator: Arc::clone(self.coordinator),
            settings_on_reset: Rc::clone(self.settings.on_reset()),
            reads: self.block.transaction.as_ref().map(Transaction::read_log),
            temporary_schema: OnceCell::new(),
            key_constraints: OnceCell::new(),
            clusters: OnceCell::new(),
        }
    }

    /// What it takes to read and write the text of these types.
    pub fn text_context<'t>(
        &self,
        mut types: impl Iterator<Item = &'t Type>,
    ) -> Box<dyn TextContext> {
        match types.any(Type::names_objects) {
            true => Box::new(self.subject()),
            false => Box::new(TextSettings {
                time_zone: self.input_zone(),
                interval_style: self.settings.current().interval_style,
            }),
        }
    }
}

impl TextContext for Subject {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn interval_style(&self) -> IntervalStyle {
        self.settings.interval_style
    }

    fn object_name(&self, registry: Registry, oid: u32) -> Option<String> {
        self.note_oid(oid);
        self.naming().object_name(registry, oid)
    }

    fn object_id(&self, registry: Registry, name: &str) -> Result<u32> {
        let (found, looked_up) = self.naming().object_id(registry, name);
        self.note(|reads| reads.extend(&looked_up));
        found
    }
}

impl Subject {
    pub fn authority(&self) -> Authority<'_> {
        self.catalog.authority(self.settings.identity.user, self.database)
    }

    pub(super) fn naming(&self) -> Naming<'_> {
        Naming {
            catalog: &self.catalog,
            database: self.database,
            search_path: &self.settings.search_path,
            temporary_schema: self.temporary_schema_name(),
            interval_style: self.settings.interval_style,
        }
    }

    fn temporary_schema_name(&self) -> &str {
        self.temporary_schema.get_or_init(|| temporary_schema_name(self.process_id))
    }

    /// Tells the transaction what an answer follows from.
    pub(super) fn note(&self, add: impl FnOnce(&mut CatalogReads)) {
        if let Some(reads) = &self.reads {
            reads.note_catalog(add);
        }
    }

    pub(super) fn note_oid(&self, oid: u32) {
        self.note(|reads| _ = reads.objects.insert(ObjectId(oid.into())));
    }

    /// Notes the object, and for a relation its indexes and constraints.
    pub(super) fn note_described(&self, object: &Object) {
        self.note(|reads| {
            reads.objects.insert(object.id);
            reads.indexed.extend(object.item.collections());
            reads.constrained.extend(object.item.relation().map(|(collection, _)| collection));
        });
    }

    /// An object of the session's database.
    pub(super) fn object(&self, oid: u32) -> Option<&Arc<Object>> {
        let object = self.catalog.get(ObjectId(oid.into()));
        object.filter(|object| self.catalog.is_in(self.database, object))
    }

    /// The object with this OID, or else the index whose constraint has it.
    pub(super) fn holder_of(&self, oid: u32) -> Option<&Arc<Object>> {
        let id = ObjectId(oid.into());
        if id.0 < builtin::FIRST_USER_ID || self.catalog.get(id).is_some() {
            return self.object(oid);
        }
        let constraints = self.key_constraints.get_or_init(|| {
            let constraint = |object: &Arc<Object>| match &object.item {
                Item::UniqueKey(key) => Some((key.constraint?.id, object.id)),
                _ => None,
            };
            self.catalog.objects().filter_map(constraint).collect()
        });
        self.object(constraints.get(&id)?.0 as u32)
    }

    /// The relation of an index or constraint.
    pub(super) fn relation_of(&self, object: &Object) -> Option<&Arc<Object>> {
        match &object.item {
            Item::Check(_) | Item::ForeignKey(_) => self.catalog.get(object.parent?),
            item => self.catalog.owner_of(item.indexed()?),
        }
    }

    pub(super) fn own_temporary_schema(&self) -> Option<&Arc<Object>> {
        self.catalog.find_schema(self.database, self.temporary_schema_name())
    }

    /// Whether it is, or lies in, the schema of another session's temporary objects.
    pub(super) fn is_foreign_temporary(&self, object: &Object) -> bool {
        let schema = self.catalog.schema_of(object).map_or(object, |schema| schema);
        schema.is_temporary_schema()
            && self.own_temporary_schema().is_none_or(|own| own.id != schema.id)
    }

    pub(super) fn name_of(&self, id: ObjectId) -> Option<&str> {
        self.catalog.get(id).map(|object| &*object.name)
    }

    pub(super) fn database_name(&self) -> Option<&str> {
        self.name_of(self.database)
    }

    pub(super) fn schema_name(&self, object: &Object) -> Option<&str> {
        self.catalog.schema_of(object).map(|schema| &*schema.name)
    }

    /// Each with its dataflows in the order of their ids. One that is not committed has no status.
    pub(super) fn clusters(&self) -> Result<&[ClusterState]> {
        let state = |object: &Arc<Object>| {
            let mut status = self.coordinator.status(ClusterId(object.id.0), &self.interrupt)?;
            status.iter_mut().for_each(|status| status.dataflows.sort_by_key(|it| it.id));
            Ok((Arc::clone(object), status))
        };
        let all = self.clusters.get_or_init(|| {
            self.catalog
                .objects()
                .filter(|it| matches!(it.item, Item::Cluster(_)))
                .map(state)
                .collect()
        });
        all.as_deref().map_err(Clone::clone)
    }
}

pub(super) type ClusterState = (Arc<Object>, Option<ClusterStatus>);
