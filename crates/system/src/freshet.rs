//! The schema `freshet_catalog`.

use freshet_catalog::builtin::{self, FRESHET_CATALOG};
use freshet_catalog::{Item, Object, stored};
use freshet_coordinator::{ClusterStatus, DataflowStatus};
use freshet_repr::{Interval, ObjectId};

use crate::SessionCatalog;
use crate::declaration::{Declaration, relations};
use crate::session_catalog::ClusterState;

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
    /// The names of an object and of those that share its dataflow.
    fn maintained_with(&self, id: ObjectId) -> Vec<&str> {
        let group = self.catalog.get(id).map_or(&[][..], |object| object.item.group());
        let ids = if group.is_empty() { &[id][..] } else { group };
        ids.iter().filter_map(|id| self.name_of(*id)).collect()
    }
}
