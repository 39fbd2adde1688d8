//! The one stage that knows of partitions: it gives a leaf's change to each table above the leaf.
//!
//! The stream says nothing of `ATTACH`, `DETACH` and `DROP`. So a table notes its member leaves,
//! each with the signature under which it was copied, and a survey shows which have to be copied
//! again. A plain table is its own only member, and is mended in the same way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use freshet_catalog::Access;
use freshet_catalog::source::{Export, Replica};
use freshet_repr::{Error, Interrupt, Result};
use freshet_table::Intake;

use super::apply::{Mapping, Outcome};
use super::client::Client;
use super::login::{Purpose, connect};
use super::message::{Change, Relation, garbled};
use super::survey::{Leaf, Publication, Survey, no_publication};
use crate::ledger::{self, Note};
use crate::rows::Group;
use crate::{Ingestion, SourceTable, Task};

/// The signature of a member whose rows may be incomplete.
const IN_DOUBT: &str = "";

/// A table, and the leaves whose rows it has.
pub struct Follower {
    pub table: Arc<SourceTable>,
    pub replica: Replica,
    members: BTreeMap<u32, String>,
    /// The leaves whose changes it has had already, in a replay.
    settled: BTreeSet<u32>,
}

impl Follower {
    pub fn open(table: &Arc<SourceTable>, task: &Task<Ingestion>) -> Result<Follower> {
        let Export::Replica(replica) = &table.export else {
            return Err(Error::internal("a table of a PostgreSQL source has no upstream table"));
        };
        let members =
            ledger::note(task.host.ledger(), table.owner(), Note::Members)?.unwrap_or_default();
        Ok(Follower {
            table: Arc::clone(table),
            replica: replica.clone(),
            members,
            settled: BTreeSet::new(),
        })
    }

    pub fn group(&self, leaf: u32) -> Group<'_> {
        Group { table: &self.table, number: self.replica.is_partitioned.then_some(leaf) }
    }

    fn has(&self, leaf: &Leaf) -> bool {
        self.members.get(&leaf.oid) == Some(&leaf.signature)
    }

    pub fn is_in_step(&self, leaves: &[Leaf]) -> bool {
        leaves.len() == self.members.len() && leaves.iter().all(|leaf| self.has(leaf))
    }

    /// Makes `leaves` its members. Returns those that are empty now, and must be copied.
    pub fn adopt<'a>(
        &mut self,
        leaves: &'a [Leaf],
        intake: &mut Intake<'_>,
        interrupt: &Interrupt,
    ) -> Result<Vec<&'a Leaf>> {
        let (kept, missing): (Vec<_>, Vec<_>) = leaves.iter().partition(|leaf| self.has(leaf));
        self.settled = kept.iter().map(|leaf| leaf.oid).collect();
        for gone in self.members.keys().filter(|oid| !self.settled.contains(oid)) {
            self.group(*gone).clear(intake, interrupt)?;
        }
        self.members = leaves.iter().map(|leaf| (leaf.oid, leaf.signature.clone())).collect();
        self.save(intake).map(|()| missing)
    }

    fn save(&self, intake: &mut Intake<'_>) -> Result<()> {
        ledger::put_note(intake, self.table.owner(), Note::Members, &self.members)
    }

    fn doubt(&mut self, leaf: u32, intake: &mut Intake<'_>) -> Result<()> {
        let was = self.members.insert(leaf, IN_DOUBT.to_owned());
        if was.as_deref() == Some(IN_DOUBT) { Ok(()) } else { self.save(intake) }
    }

    /// A row of `leaf` has taken the key of another, whose leaf may have left unnoticed.
    pub fn resolve_clash(&mut self, leaf: u32, key: &[u8], intake: &mut Intake<'_>) -> Result<()> {
        for other in Vec::from_iter(self.members.keys().copied().filter(|other| *other != leaf)) {
            if self.group(other).disown(intake, key)? {
                return self.doubt(other, intake);
            }
        }
        self.doubt(leaf, intake)
    }
}

/// Asks the catalog as it is now, which is ahead of the stream.
pub struct Surveyor {
    access: Access,
    publication: String,
    interrupt: Interrupt,
    client: Option<Client>,
}

impl Surveyor {
    pub fn new(access: &Access, publication: &str, interrupt: &Interrupt) -> Surveyor {
        Surveyor {
            access: access.clone(),
            publication: publication.to_owned(),
            interrupt: interrupt.clone(),
            client: None,
        }
    }

    fn client(&mut self) -> Result<&mut Client> {
        let client = self
            .client
            .take()
            .map_or_else(|| connect(&self.access, Purpose::Queries, &self.interrupt), Ok)?;
        Ok(self.client.insert(client))
    }

    /// `None` if the publication is gone.
    pub fn survey(&mut self, roots: impl IntoIterator<Item = u32>) -> Result<Option<Survey>> {
        let name = self.publication.clone();
        let client = self.client()?;
        Publication::find(client, &name)?.map(|it| it.survey(client, roots)).transpose()
    }

    fn ancestors(&mut self, oid: u32) -> Result<Vec<u32>> {
        let rows = self
            .client()?
            .query(&format!("SELECT relid::oid FROM pg_partition_ancestors('{oid}'::oid)"))?;
        let parse = |row: &Vec<Option<String>>| row.first()?.as_ref()?.parse().ok();
        rows.iter().map(|row| parse(row).ok_or_else(|| garbled("an OID"))).collect()
    }
}

pub struct Router<'a> {
    task: &'a Task<Ingestion>,
    pub surveyor: Surveyor,
    followers: Vec<Follower>,
    pub relations: HashMap<u32, Relation>,
    /// By leaf: the followers that it belongs to, and how they read it, if they can.
    routes: HashMap<u32, Vec<(usize, Option<Mapping>)>>,
}

impl<'a> Router<'a> {
    pub fn new(
        task: &'a Task<Ingestion>,
        surveyor: Surveyor,
        relations: HashMap<u32, Relation>,
    ) -> Router<'a> {
        Router { task, surveyor, followers: Vec::new(), relations, routes: HashMap::default() }
    }

    pub fn followers(&self) -> &[Follower] {
        &self.followers
    }

    pub fn set_followers(&mut self, followers: Vec<Follower>) {
        self.followers = followers;
        self.routes.clear();
    }

    pub fn describe(&mut self, relation: Relation) {
        self.routes.remove(&relation.oid);
        self.relations.insert(relation.oid, relation);
    }

    /// A new partition joins with its first change, so that no transaction is seen in part. It is
    /// in doubt, since it may have come with rows.
    fn find_routes(
        &mut self,
        leaf: u32,
        intake: &mut Intake<'_>,
    ) -> Result<Vec<(usize, Option<Mapping>)>> {
        let relation =
            self.relations.get(&leaf).ok_or_else(|| garbled("a change of an unknown table"))?;
        let may_join = |it: &Follower| it.replica.is_partitioned && !it.members.contains_key(&leaf);
        let ancestors = if self.followers.iter().any(may_join) {
            self.surveyor.ancestors(leaf)?
        } else {
            Vec::new()
        };
        let mut routes = Vec::new();
        for (at, follower) in self.followers.iter_mut().enumerate() {
            if may_join(follower) && ancestors.contains(&follower.replica.oid) {
                follower.doubt(leaf, intake)?;
            }
            if !follower.members.contains_key(&leaf)
                || follower.settled.contains(&leaf)
                || self.task.host.failure(follower.table.owner()).is_some()
            {
                continue;
            }
            let (replica, key) = (&follower.replica, &follower.table.key);
            let mapping = Mapping::of(relation, &replica.columns, key);
            if mapping.is_none() {
                let survey = self.surveyor.survey([replica.oid])?;
                if let Err(cause) = survey
                    .ok_or_else(|| no_publication(&self.surveyor.publication))?
                    .leaves(replica, key)
                {
                    self.task.fail(follower.table.owner(), cause)?;
                    continue;
                }
            }
            routes.push((at, mapping));
        }
        Ok(routes)
    }

    /// Calls `each` for every table that has the leaf's rows.
    fn route(
        &mut self,
        leaf: u32,
        intake: &mut Intake<'_>,
        each: impl Fn(Group<'_>, Option<&Mapping>, &mut Intake<'_>) -> Result<Outcome>,
    ) -> Result<()> {
        if !self.routes.contains_key(&leaf) {
            let routes = self.find_routes(leaf, intake)?;
            self.routes.insert(leaf, routes);
        }
        let mut has_failure = false;
        for (at, mapping) in &self.routes[&leaf] {
            let follower = &mut self.followers[*at];
            match each(follower.group(leaf), mapping.as_ref(), intake)? {
                Outcome::Applied => {}
                Outcome::Amiss => follower.doubt(leaf, intake)?,
                Outcome::Displaced(key) => follower.resolve_clash(leaf, &key, intake)?,
                Outcome::Unreadable(cause) => {
                    self.task.fail(follower.table.owner(), cause)?;
                    has_failure = true;
                }
            }
        }
        if has_failure {
            self.routes.clear();
        }
        Ok(())
    }

    pub fn apply(&mut self, change: &Change<'_>, intake: &mut Intake<'_>) -> Result<()> {
        self.route(change.relation, intake, |group, mapping, intake| {
            mapping.map_or(Ok(Outcome::Amiss), |mapping| mapping.apply(change, group, intake))
        })
    }

    pub fn truncate(&mut self, leaves: &[u32], intake: &mut Intake<'_>) -> Result<()> {
        let interrupt = self.surveyor.interrupt.clone();
        let clear = |group: Group<'_>, _: Option<&Mapping>, intake: &mut Intake<'_>| {
            group.clear(intake, &interrupt).map(|()| Outcome::Applied)
        };
        leaves.iter().try_for_each(|leaf| self.route(*leaf, intake, clear))
    }
}
