//! `CREATE CLUSTER`, and the options of a cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use freshet_catalog::{Cluster, Item, Name, Namespace, Object, Privileges, Remote, builtin};
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_syntax::ast::Ident;
use freshet_syntax::syntax::{ClusterOptions, ObjectKind};

use super::StatementBinder;

const MAX_CLUSTERS: usize = 128;
/// In one process of one cluster, and in the server over all clusters that give a number.
const MAX_WORKERS: u16 = 256;
const MAX_SERVER_WORKERS: usize = 1024;
const MAX_ADDRESSES: usize = 64;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const TIMEOUTS: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);

/// `host:port`.
pub(crate) fn check_address(address: &str) -> Result<()> {
    match address.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
        Some((host, Ok(1..))) if !host.is_empty() && !host.contains(char::is_whitespace) => Ok(()),
        _ => Err(error!(INVALID_PARAMETER_VALUE, "invalid address \"{address}\"")
            .with_hint("Write it as 'host:port'.")),
    }
}

impl StatementBinder<'_> {
    /// `None` when it exists and `IF NOT EXISTS` allows that.
    pub(crate) fn create_cluster(
        &mut self,
        Ident { value: name, .. }: &Ident,
        if_not_exists: bool,
        options: &ClusterOptions,
    ) -> Result<Option<Object>> {
        if !self.is_free(&Name(Namespace::Cluster, name.clone())) {
            return self.skip_or_fail(Namespace::Cluster, name, if_not_exists).map(|()| None);
        }
        let (cluster, depends_on) = self.cluster_of(options, None)?;
        let object = Object::builtin(ObjectId(self.new_id()), None, name, Item::Cluster(cluster));
        Ok(Some(self.own(Object { depends_on, ..object })))
    }

    /// With what it depends on. It takes the place of `former`, if there is one.
    pub(crate) fn cluster_of(
        &mut self,
        options: &ClusterOptions,
        former: Option<&Object>,
    ) -> Result<(Cluster, BTreeSet<ObjectId>)> {
        self.authority.require_role(builtin::CREATE_CLUSTER, "set up a cluster")?;
        let workers = options.workers.map(|count| {
            let count = u16::try_from(count).ok().filter(|it| (1..=MAX_WORKERS).contains(it));
            count.ok_or_else(|| {
                error!(INVALID_PARAMETER_VALUE, "WORKERS must be between 1 and {MAX_WORKERS}")
            })
        });
        let cluster = Cluster { workers: workers.transpose()?, remote: self.remote(options)? };
        self.check_beside_others(&cluster, former.map(|it| it.id))?;
        let secret = cluster.remote.iter().map(|remote| remote.secret).collect();
        Ok((cluster, secret))
    }

    fn remote(&mut self, options: &ClusterOptions) -> Result<Option<Remote>> {
        let (addresses, secret) = match (&options.addresses, &options.secret, options.timeout) {
            (None, None, None) => return Ok(None),
            (Some(addresses), Some(secret), _) => (addresses.clone(), secret),
            (Some(_), None, _) => {
                return Err(error!(
                    INVALID_OBJECT_DEFINITION,
                    "a cluster with ADDRESSES needs a SECRET"
                )
                .with_hint(
                    "Create a secret with the text of the workers' FRESHET_CLUSTER_SECRET.",
                ));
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
        let secret = self.binder.object(ObjectKind::Secret, secret)?.id;
        self.authority.require_on(Privileges::USAGE, secret)?;
        Ok(Some(Remote { addresses, secret, timeout: timeout.as_millis() as u64 }))
    }

    fn check_beside_others(&mut self, cluster: &Cluster, former: Option<ObjectId>) -> Result<()> {
        self.binder.reads.kinds.insert("cluster");
        let others = self.context.catalog.objects().filter(|object| Some(object.id) != former);
        let others =
            others.filter_map(|it| if let Item::Cluster(it) = &it.item { Some(it) } else { None });
        let all: Vec<_> = others.chain([cluster]).collect();
        if all.len() > MAX_CLUSTERS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "there can be at most {MAX_CLUSTERS} clusters");
        }
        let threads = all.iter().filter(|it| it.remote.is_none()).filter_map(|it| it.workers);
        if threads.map(usize::from).sum::<usize>() > MAX_SERVER_WORKERS {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "the server can run at most {MAX_SERVER_WORKERS} workers"
            );
        }
        let mut seen = BTreeSet::new();
        let mut addresses = all.iter().flat_map(|it| &it.remote).flat_map(|it| &it.addresses);
        match addresses.find(|address| !seen.insert(*address)) {
            Some(address) => {
                Err(error!(OBJECT_IN_USE, "the worker at \"{address}\" is named twice")
                    .with_detail("A worker process serves one cluster."))
            }
            None => Ok(()),
        }
    }
}
