//! The schema `freshet_catalog`.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::builtin::{self, FRESHET_CATALOG};
use freshet_catalog::{Item, Needs, Object, Privileges, stored};
use freshet_coordinator::{ClusterStatus, DataflowStatus};
use freshet_repr::{Diff, Error, Interval, ObjectId, Result, Update};

use crate::SessionCatalog;
use crate::declaration::{Declaration, relations};
use crate::session_catalog::ClusterState;

/// For one view.
const MAX_LISTED_ERRORS: usize = 100;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, FRESHET_CATALOG, session, object;
        view 15100 objects of Objects for () in (is_listed(object).then_some(())) {
            id: int8 = object.id,
            schema: text = session.schema_name(object),
            name: text = object.name,
            type: text = object.item.kind(),
            collection_id: int8 = object.item.relation().map(|(collection, _)| collection.0),
            shard_id: int8 = object.item.durable().map(|durable| durable.shard.0),
            cluster: text = object.item.cluster().and_then(|id| session.name_of(ObjectId(id.0))),
            create_sql: text = freshet_ddl::create_sql(session.naming(), object)?.unwrap_or_default(),
            owner: text = session.owner_name(object),
        }
        view 15140 dependencies of Objects for input in (session.inputs_of(object)) {
            id: int8 = object.id,
            depends_on: int8 = input,
        }
        // As they are now, whatever the transaction's snapshot. A subscription's has no objects.
        view 15101 dataflows of Server for (cluster, trouble, status) in (dataflows(session.clusters()?)) {
            id: int8 = status.id,
            cluster: text = cluster.name,
            objects: _text = session.maintained_with(status.id),
            hydrated: bool = status.is_built,
            lag: interval = Interval::from_micros(status.lag.as_micros() as i64),
            arranged_rows: int8 = status.footprint.rows,
            arranged_bytes: int8 = status.footprint.bytes,
            error: text = status.error.as_ref().map(|error| &error.message).or(trouble),
            cause: text = status.error.as_ref().and_then(|error| error.table.as_ref()),
            memory_bytes: int8 = status.footprint.memory_bytes,
            disk_bytes: int8 = status.footprint.disk_bytes,
            progress: float8 = status.progress,
            saved_at: int8 = status.saved_at,
        }
        view 15131 view_errors of Objects [name] for (error, count, origin) in (session.errors_of(object)?) {
            schema: text = session.schema_name(object),
            name: text = object.name,
            origin: text = origin,
            sqlstate: text = error.state.code(),
            message: text = error.message,
            count: int8 = count,
        }
        view 15102 plans of Objects for (plan, history) in (object.item.plan().zip(object.item.plan_history())) {
            schema: text = session.schema_name(object),
            name: text = object.name,
            fingerprint: text = plan.fingerprint(),
            format_version: int4 = i64::from(stored::VERSION),
            revision: int8 = history.revision,
            warning: text = history.warning,
        }
        view 15103 clusters of Server for (cluster, status) in (session.clusters()?) {
            id: int8 = cluster.id,
            name: text = cluster.name,
            status: text = state_of(status.as_ref()),
            workers: int4 = status.as_ref().and_then(|status| status.workers),
            addresses: _text = addresses(cluster),
            memory_bytes: _int8 = status.as_ref().map(|status| status.memory.clone()),
            error: text = status.as_ref().and_then(|status| status.trouble.as_ref()),
        }
    }
}

fn dataflows(
    clusters: &[ClusterState],
) -> impl Iterator<Item = (&Object, Option<&String>, &DataflowStatus)> {
    let running = clusters.iter().filter_map(|(cluster, status)| Some((cluster, status.as_ref()?)));
    running.flat_map(|(cluster, ClusterStatus { trouble, dataflows, .. })| {
        dataflows.iter().map(move |dataflow| (&**cluster, trouble.as_ref(), dataflow))
    })
}

fn state_of(status: Option<&ClusterStatus>) -> &'static str {
    match status.map_or((None, None), |status| (status.workers, status.trouble.as_ref())) {
        (None, None) => "starting",
        (None, Some(_)) => "disconnected",
        (Some(_), Some(_)) => "unresponsive",
        (Some(_), None) => "running",
    }
}

fn addresses(cluster: &Object) -> Option<Vec<String>> {
    let Item::Cluster(cluster) = &cluster.item else { return None };
    Some(cluster.remote.as_ref()?.addresses.clone())
}

/// What users have created inside schemas.
fn is_listed(object: &Object) -> bool {
    object.id.0 >= builtin::FIRST_USER_ID && !matches!(object.item, Item::Schema)
}

impl SessionCatalog {
    /// What a listed object is defined in terms of. A partitioned table has its rows from its partitions.
    fn inputs_of(&self, object: &Object) -> BTreeSet<ObjectId> {
        let is_partition =
            |it: &&Arc<Object>| it.item.partition().is_some_and(|it| it.parent == object.id);
        let parent = object.item.partition().map(|it| it.parent);
        let named = object.depends_on.iter().filter_map(|id| self.catalog.get(*id));
        let inputs = named
            .chain(self.catalog.table_of(object))
            .chain(self.catalog.dependents(object.id).filter(is_partition));
        let listed = inputs.filter(|it| is_listed(object) && is_listed(it)).map(|it| it.id);
        listed.filter(|id| *id != object.id && Some(*id) != parent).collect()
    }

    /// Some errors of a materialized view that the role may read, each with its count and the view that it arose in.
    fn errors_of(&self, object: &Object) -> Result<Vec<(Error, Diff, Option<&str>)>> {
        let is_readable = |object: &Object| {
            let mut needs = Needs::default();
            needs.add_whole(Privileges::SELECT, object);
            needs.check(&self.authority()).is_ok() && !self.authority().is_restricted(object)
        };
        let Item::MaterializedView(view) = &object.item else { return Ok(Vec::new()) };
        let Some(collection) =
            self.present().collection(view.view.collection).filter(|_| is_readable(object))
        else {
            return Ok(Vec::new());
        };
        let (time, mut errors) = (self.present().time(), Vec::new());
        collection.visit_errors(time, &self.interrupt, |error| {
            errors.push(error);
            errors.len() < MAX_LISTED_ERRORS
        })?;
        let beneath = if errors.is_empty() {
            Vec::new()
        } else {
            self.catalog.with_dependencies(&[object.id])
        };
        let listed = |Update { row, diff, .. }| {
            let shard = collection.origin_of(&row, time, &self.interrupt)?.shard.id;
            let origin = beneath
                .iter()
                .copied()
                .find(|it| it.item.durable().is_some_and(|it| it.shard == shard));
            Ok((
                Error::from_row(row.as_ref()),
                diff,
                origin.filter(|it| is_readable(it)).map(|it| it.name.as_str()),
            ))
        };
        errors.into_iter().map(listed).collect()
    }

    /// The names of an object and of those that share its dataflow.
    fn maintained_with(&self, id: ObjectId) -> Vec<&str> {
        let group = self.catalog.get(id).map_or(&[][..], |object| object.item.group());
        let ids = if group.is_empty() { &[id][..] } else { group };
        ids.iter().filter_map(|id| self.name_of(*id)).collect()
    }
}
