//! Clusters: the workers that maintain views and indexes.

pub mod copy;

use std::collections::BTreeSet;
use std::time::Duration;

use freshet_bind::Naming;
use freshet_catalog::{
    Catalog, Cluster, Item, Namespace, Object, ObjectKind, Privileges, Remote, builtin,
};
use freshet_repr::quote::quote_string;
use freshet_repr::{ClusterId, ObjectId, Result, bail, error};
use freshet_syntax::tree::{ClusterOptions, Ident, NewName};

use crate::draft::Draft;
use crate::object::create::{is_available, with_owner};
use crate::object::show::{comma_list, list_clause, qualified_name};

const MAX_CLUSTERS: usize = 128;

/// In one process of one cluster, and in the server over all clusters that give a number.
const MAX_WORKERS: u16 = 256;

const MAX_SERVER_WORKERS: usize = 1024;

const MAX_ADDRESSES: usize = 64;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

const TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);

pub fn create(draft: &mut Draft<'_>, new: &NewName, options: &ClusterOptions) -> Result<()> {
    let name = new.name.bare();
    if !is_available(draft, Namespace::Cluster, name, new.if_not_exists)? {
        return Ok(());
    }
    let (cluster, depends_on) = cluster_of(draft, options, None)?;
    let object = Object::builtin(ObjectId(draft.new_id()), None, name, Item::Cluster(cluster));
    draft.create(with_owner(draft, Object { depends_on, ..object }, draft.session.role))
}

pub fn alter(draft: &mut Draft<'_>, object: &Object, options: &ClusterOptions) -> Result<()> {
    let (cluster, secret) = cluster_of(draft, options, Some(object))?;
    draft.change(object.id, |it| (it.item, it.depends_on) = (Item::Cluster(cluster), secret))
}

pub fn sql(naming: Naming<'_>, name: &str, Cluster { workers, remote }: &Cluster) -> String {
    let remote = remote.as_ref().map(|Remote { addresses, secret, timeout }| {
        let addresses = comma_list(addresses.iter().map(|it| quote_string(it)));
        let secret = qualified_name(naming, *secret);
        format!("ADDRESSES = ({addresses}), SECRET = {secret}, TIMEOUT = '{timeout} ms'")
    });
    let workers = workers.map(|count| format!("WORKERS = {count}"));
    format!("CREATE CLUSTER {name}{}", list_clause("", remote.into_iter().chain(workers)))
}

pub fn is_default(object: &Object) -> bool {
    matches!(object.item, Item::Cluster(_)) && object.name == builtin::DEFAULT_CLUSTER_NAME
}

/// Of the cluster in which `object` runs.
pub fn name_for(catalog: &Catalog, object: &Object) -> Option<String> {
    Some(catalog.get(ObjectId(object.item.cluster()?.0))?.name.clone())
}

/// The cluster of `IN CLUSTER`, or else the session's.
pub fn chosen_cluster(draft: &mut Draft<'_>, name: Option<&Ident>) -> Result<ClusterId> {
    match name {
        Some(name) => Ok(ClusterId(draft.object(ObjectKind::Cluster, &name.clone().into())?.id.0)),
        None => draft.context().session_cluster(),
    }
}

/// `host:port`.
pub fn check_address(address: &str) -> Result<()> {
    match address.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
        Some((host, Ok(1..))) if !host.is_empty() && !host.contains(char::is_whitespace) => Ok(()),
        _ => Err(error!(INVALID_PARAMETER_VALUE, "invalid address \"{address}\"")
            .with_hint("Write it as 'host:port'.")),
    }
}

/// With what it depends on. It takes the place of `former`, if there is one.
fn cluster_of(
    draft: &mut Draft<'_>,
    options: &ClusterOptions,
    former: Option<&Object>,
) -> Result<(Cluster, BTreeSet<ObjectId>)> {
    draft.authority.require_role(builtin::CREATE_CLUSTER, "set up a cluster")?;
    if options.workers.is_some_and(|count| !(1..=MAX_WORKERS.into()).contains(&count)) {
        bail!(INVALID_PARAMETER_VALUE, "WORKERS must be between 1 and {MAX_WORKERS}");
    }
    let workers = options.workers.map(|count| count as u16);
    let cluster = Cluster { workers, remote: bind_remote(draft, options)? };
    check_beside_others(draft, &cluster, former.map(|it| it.id))?;
    let secret = cluster.remote.iter().map(|remote| remote.secret).collect();
    Ok((cluster, secret))
}

fn bind_remote(draft: &mut Draft<'_>, options: &ClusterOptions) -> Result<Option<Remote>> {
    let (addresses, secret) = match (&options.addresses, &options.secret, options.timeout) {
        (None, None, None) => return Ok(None),
        (Some(addresses), Some(secret), _) => (addresses.clone(), secret),
        (Some(_), None, _) => {
            return Err(error!(
                INVALID_OBJECT_DEFINITION,
                "a cluster with ADDRESSES needs a SECRET"
            )
            .with_hint("Create a secret with the text of the workers' FRESHET_CLUSTER_SECRET."));
        }
        _ => bail!(INVALID_OBJECT_DEFINITION, "SECRET and TIMEOUT need ADDRESSES"),
    };
    if addresses.len() > MAX_ADDRESSES {
        bail!(PROGRAM_LIMIT_EXCEEDED, "a cluster can have at most {MAX_ADDRESSES} addresses");
    }
    addresses.iter().try_for_each(|address| check_address(address))?;
    let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
    if !TIMEOUTS.contains(&timeout) {
        bail!(INVALID_PARAMETER_VALUE, "TIMEOUT must be between a second and an hour");
    }
    let secret = draft.object(ObjectKind::Secret, secret)?.id;
    draft.authority.require_on(Privileges::USAGE, secret)?;
    Ok(Some(Remote { addresses, secret, timeout: timeout.as_millis() as u64 }))
}

fn check_beside_others(
    draft: &mut Draft<'_>,
    cluster: &Cluster,
    former: Option<ObjectId>,
) -> Result<()> {
    draft.reads.kinds.insert("cluster");
    let others = draft.catalog.objects().filter(|object| Some(object.id) != former);
    let others =
        others.filter_map(|it| if let Item::Cluster(it) = &it.item { Some(it) } else { None });
    let all: Vec<_> = others.chain([cluster]).collect();
    if all.len() > MAX_CLUSTERS {
        bail!(PROGRAM_LIMIT_EXCEEDED, "there can be at most {MAX_CLUSTERS} clusters");
    }
    let threads = all.iter().filter(|it| it.remote.is_none()).filter_map(|it| it.workers);
    if threads.map(usize::from).sum::<usize>() > MAX_SERVER_WORKERS {
        bail!(PROGRAM_LIMIT_EXCEEDED, "the server can run at most {MAX_SERVER_WORKERS} workers");
    }
    let mut seen = BTreeSet::new();
    let mut addresses = all.iter().flat_map(|it| &it.remote).flat_map(|it| &it.addresses);
    match addresses.find(|address| !seen.insert(*address)) {
        Some(address) => Err(error!(OBJECT_IN_USE, "the worker at \"{address}\" is named twice")
            .with_detail("A worker process serves one cluster.")),
        None => Ok(()),
    }
}
