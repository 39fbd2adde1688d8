//! What system relations and the functions over the catalog describe.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use freshet_bind::Naming;
use freshet_catalog::{
    Authority, Catalog, CatalogReads, Item, Object, builtin, temporary_schema_name,
};
use freshet_coordinator::{ClusterStatus, Coordinator, Snapshot};
use freshet_repr::codec::Styles;
use freshet_repr::codec::TextContext;
use freshet_repr::{ClusterId, Interrupt, ObjectId, Registry, Result, TimeZone};
use freshet_table::index::StoredIndex;

use crate::SessionSettings;
use crate::constraints::key_constraint;

/// Where a transaction collects what it has read of the catalog, for its commit to check.
pub type ReadLog = Rc<RefCell<dyn AsMut<CatalogReads>>>;

/// The catalog as one session saw it when its statement started.
pub struct SessionCatalog {
    pub catalog: Catalog,
    pub database: ObjectId,
    pub interrupt: Interrupt,
    pub process_id: i32,
    pub settings: Rc<dyn SessionSettings>,
    /// Those that `RESET` would bring.
    pub settings_on_reset: Rc<dyn SessionSettings>,
    pub time_zone: TimeZone,
    pub coordinator: Arc<Coordinator>,
    /// Absent while the transaction has no snapshot.
    pub reads: Option<ReadLog>,

    pub cursors: Vec<Rc<crate::CursorInfo>>,
    /// By their names.
    pub prepared: imbl::OrdMap<String, Rc<crate::PreparedInfo>>,
    pub cache: Cache,
}

/// What a statement works out at most once.
#[derive(Default)]
pub struct Cache {
    temporary_schema: OnceCell<String>,
    /// From the OID of a primary key or unique constraint to its index.
    key_constraints: OnceCell<HashMap<ObjectId, ObjectId>>,
    clusters: OnceCell<Result<Vec<ClusterState>>>,
    present: OnceCell<Snapshot>,
}

impl TextContext for SessionCatalog {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn styles(&self) -> Styles {
        self.settings.styles()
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

impl SessionCatalog {
    pub fn authority(&self) -> Authority<'_> {
        self.catalog.authority(self.settings.user(), self.database)
    }

    pub(crate) fn naming(&self) -> Naming<'_> {
        Naming {
            catalog: &self.catalog,
            database: self.database,
            search_path: self.settings.search_path(),
            temporary_schema: self.temporary_schema_name(),
            styles: self.settings.styles(),
        }
    }

    fn temporary_schema_name(&self) -> &str {
        self.cache.temporary_schema.get_or_init(|| temporary_schema_name(self.process_id))
    }

    /// Tells the transaction what an answer follows from.
    pub(crate) fn note(&self, add: impl FnOnce(&mut CatalogReads)) {
        if let Some(reads) = &self.reads {
            add(reads.borrow_mut().as_mut());
        }
    }

    pub(crate) fn note_oid(&self, oid: u32) {
        self.note(|reads| _ = reads.objects.insert(ObjectId(oid.into())));
    }

    /// Notes the object, and for a relation its indexes and constraints.
    pub(crate) fn note_described(&self, object: &Object) {
        self.note(|reads| {
            reads.objects.insert(object.id);
            reads.indexed.extend(object.item.collections());
            reads.constrained.extend(object.item.relation().map(|(collection, _)| collection));
        });
    }

    /// An object of the session's database.
    pub(crate) fn object(&self, oid: u32) -> Option<&Arc<Object>> {
        let object = self.catalog.get(ObjectId(oid.into()));
        object.filter(|object| self.catalog.is_in(self.database, object))
    }

    /// The object with this OID, or else the index or domain whose constraint has it.
    pub(crate) fn holder_of(&self, oid: u32) -> Option<&Arc<Object>> {
        let id = ObjectId(oid.into());
        if id.0 < builtin::FIRST_USER_ID || self.catalog.get(id).is_some() {
            return self.object(oid);
        }
        let constraints = self.cache.key_constraints.get_or_init(|| {
            let constraint = |index: &Arc<Object>| Some((key_constraint(index)?, index.id));
            let domains = self.catalog.objects().filter_map(|it| Some((it.id, it.item.domain()?)));
            let checks =
                domains.flat_map(|(id, domain)| domain.checks.iter().map(move |it| (it.id, id)));
            self.catalog.objects().filter_map(constraint).chain(checks).collect()
        });
        self.object(constraints.get(&id)?.0 as u32)
    }

    pub(crate) fn own_temporary_schema(&self) -> Option<&Arc<Object>> {
        self.catalog.find_schema(self.database, self.temporary_schema_name())
    }

    /// Whether it is, or lies in, the schema of another session's temporary objects.
    pub fn is_foreign_temporary(&self, object: &Object) -> bool {
        let schema = self.catalog.schema_of(object).map_or(object, |schema| schema);
        schema.is_temporary_schema()
            && self.own_temporary_schema().is_none_or(|own| own.id != schema.id)
    }

    pub(crate) fn name_of(&self, id: ObjectId) -> Option<&str> {
        self.catalog.get(id).map(|object| &*object.name)
    }

    pub fn database_name(&self) -> Option<&str> {
        self.name_of(self.database)
    }

    pub(crate) fn schema_name(&self, object: &Object) -> Option<&str> {
        self.catalog.schema_of(object).map(|schema| &*schema.name)
    }

    /// For figures, which are as they are now, whatever the transaction's snapshot.
    pub(crate) fn present(&self) -> &Snapshot {
        self.cache.present.get_or_init(|| {
            let snapshot = self.coordinator.snapshot();
            snapshot.keep_only(std::iter::empty());
            snapshot
        })
    }

    /// The committed entries of an index or key. A primary key has none.
    pub(crate) fn stored_index(&self, index: &Object) -> Option<&StoredIndex> {
        self.present().indexes().get(&index.id)?.stored.as_deref()
    }

    /// Each with its dataflows in the order of their ids. One that is not committed has no status.
    pub(crate) fn clusters(&self) -> Result<&[ClusterState]> {
        let state = |object: &Arc<Object>| {
            let mut status = self.coordinator.status(ClusterId(object.id.0), &self.interrupt)?;
            status.iter_mut().for_each(|status| status.dataflows.sort_by_key(|it| it.id));
            Ok((Arc::clone(object), status))
        };
        let all = self.cache.clusters.get_or_init(|| {
            let clusters = self.catalog.objects().filter(|it| matches!(it.item, Item::Cluster(_)));
            clusters.map(state).collect()
        });
        all.as_deref().map_err(Clone::clone)
    }
}

pub(crate) type ClusterState = (Arc<Object>, Option<ClusterStatus>);
