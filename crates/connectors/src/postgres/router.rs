//! Gives a leaf's change to each table that has the leaf's rows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use freshet_repr::{Arena, Error, Result};
use freshet_table::Intake;

use super::apply::{Mapping, Outcome};
use super::audit::Tally;
use super::members::Follower;
use super::message::{Change, Relation, garbled};
use super::survey::{Survey, is_outdated};
use super::surveyor::Surveyor;
use crate::{SourceTable, pause};

/// How long a streamed transaction may stay invisible to a survey. If upstream commits synchronously,
/// it may be waiting for us.
const VISIBLE_WITHIN: Duration = Duration::from_secs(2);

pub struct Router {
    pub surveyor: Surveyor,
    pub followers: Vec<Follower>,
    pub relations: HashMap<u32, Relation>,
    /// The id of the open transaction.
    pub transaction: u32,
    /// False in a replay, where a change that needs a revision breaks its member instead.
    pub may_revise: bool,
    /// The tables and leaves that have had their changes already, in a replay.
    pub settled: BTreeSet<(u64, u32)>,
    pub tally: Option<Tally>,
    pub findings: Findings,
    /// By table: the newest survey that it is known to be up to date with.
    surveys: HashMap<u64, Arc<Survey>>,
    /// By leaf: the followers that it belongs to, and how they read it, if they can.
    routes: HashMap<u32, Vec<(usize, Option<Mapping>)>>,
    arena: Arena,
}

/// What the router leaves to its owner.
#[derive(Default)]
pub struct Findings {
    /// Some table has to be revised first, and the open transaction be read again.
    pub needs_revision: bool,
    /// Tables, each with the upstream number of a column that has had a NULL. Upstream may forbid that again by now.
    pub nulls: BTreeSet<(u64, i16)>,
    pub has_broken: bool,
    /// These get no more changes.
    pub failures: Vec<(Arc<SourceTable>, Error)>,
}

impl Router {
    pub fn new(surveyor: Surveyor, relations: HashMap<u32, Relation>, may_revise: bool) -> Router {
        let (followers, transaction, settled, tally, findings, surveys, routes, arena) =
            Default::default();
        Router {
            surveyor,
            followers,
            relations,
            transaction,
            may_revise,
            settled,
            tally,
            findings,
            surveys,
            routes,
            arena,
        }
    }

    pub fn set_followers(&mut self, followers: Vec<Follower>) {
        self.followers = followers;
        self.surveys.clear();
        self.forget_routes();
    }

    /// For a table that is up to date with the survey.
    pub fn set_survey(&mut self, table: u64, survey: &Arc<Survey>) {
        self.surveys.insert(table, Arc::clone(survey));
    }

    pub fn forget_routes(&mut self) {
        self.routes.clear();
    }

    pub fn describe(&mut self, relation: Relation) {
        self.routes.remove(&relation.oid);
        self.relations.insert(relation.oid, relation);
    }

    /// Makes sure that the follower's survey has the open transaction's DDL, if it can. If the table
    /// is not up to date with that, it keeps the survey that it has, and this returns false.
    fn look_again(&mut self, at: usize) -> Result<bool> {
        let (Follower { table, replica, .. }, start) = (&self.followers[at], Instant::now());
        let has_seen = |survey: &Survey| survey.visibility.includes(self.transaction);
        if self.surveys.get(&table.owner()).is_some_and(|it| has_seen(it)) {
            return Ok(true);
        }
        let mut survey = self.surveyor.survey(&[replica.oid])?;
        while !has_seen(&survey) && start.elapsed() < VISIBLE_WITHIN {
            pause(start.elapsed(), &self.surveyor.interrupt)?;
            survey = self.surveyor.survey(&[replica.oid])?;
        }
        if !survey.offer_for(replica).is_ok_and(|offer| !is_outdated(table, &offer)) {
            self.findings.needs_revision = self.may_revise;
            return Ok(false);
        }
        let has_seen = has_seen(&survey);
        self.surveys.insert(table.owner(), survey);
        Ok(has_seen)
    }

    fn mapping(&mut self, at: usize, leaf: u32) -> Result<Option<Mapping>> {
        let table = Arc::clone(&self.followers[at].table);
        let is_known = |this: &Router| {
            let now = this.surveys.get(&table.owner()).and_then(|it| it.leaf(&table, leaf));
            now.is_some_and(|it| it.is_described_by(&this.relations[&leaf]))
        };
        if !is_known(self) && !self.look_again(at)? && !is_known(self) {
            return Ok(None);
        }
        let survey = &self.surveys[&table.owner()];
        Ok(Mapping::of(
            &self.relations[&leaf],
            &self.followers[at],
            survey,
            survey.leaf(&table, leaf).as_ref(),
        ))
    }

    /// A new partition joins with its first change, so that no transaction is seen in part. It is
    /// broken, since it may have come with rows.
    fn find_routes(
        &mut self,
        leaf: u32,
        intake: &mut Intake<'_>,
    ) -> Result<Vec<(usize, Option<Mapping>)>> {
        self.relations.get(&leaf).ok_or_else(|| garbled("a change of an unknown table"))?;
        let may_join = |it: &Follower| it.replica.is_partitioned && !it.members.contains_key(&leaf);
        let ancestors = if self.followers.iter().any(may_join) {
            self.surveyor.ancestors(leaf)?
        } else {
            Vec::new()
        };
        let mut routes = Vec::new();
        for at in 0..self.followers.len() {
            let follower = &mut self.followers[at];
            if may_join(follower) && ancestors.contains(&follower.replica.oid) {
                follower.mark_broken(leaf, intake)?;
                self.findings.has_broken = true;
            }
            let owner = follower.table.owner();
            if follower.members.contains_key(&leaf)
                && !self.settled.contains(&(owner, leaf))
                && self.findings.failures.iter().all(|(failed, _)| failed.owner() != owner)
            {
                routes.push((at, self.mapping(at, leaf)?));
            }
        }
        Ok(routes)
    }

    /// Without a change, the leaf has been truncated.
    pub fn apply(
        &mut self,
        leaf: u32,
        change: Option<&Change<'_>>,
        intake: &mut Intake<'_>,
    ) -> Result<()> {
        if !self.routes.contains_key(&leaf) {
            let routes = self.find_routes(leaf, intake)?;
            self.routes.insert(leaf, routes);
        }
        self.arena.reset();
        let mut troubles = Vec::new();
        for (at, mapping) in &self.routes[&leaf] {
            let (group, transaction) = (self.followers[*at].group(leaf), self.transaction);
            let mut tally = self.tally.as_mut().filter(|it| it.table == group.table.owner());
            let outcome = match (change, mapping) {
                (Some(change), Some(mapping)) => {
                    let count = |row: &_, sign| {
                        tally.iter_mut().for_each(|it| it.count(transaction, leaf, row, sign))
                    };
                    mapping.apply(change, group, (intake, &self.arena), count)?
                }
                (Some(_), None) => Outcome::Amiss,
                (None, _) => {
                    tally.iter_mut().for_each(|it| it.clear(transaction, leaf));
                    group.clear(intake, &self.surveyor.interrupt).map(|()| Outcome::Applied)?
                }
            };
            if !matches!(outcome, Outcome::Applied) {
                troubles.push((*at, outcome));
            }
        }
        troubles.into_iter().try_for_each(|(at, outcome)| self.deal_with(outcome, at, leaf, intake))
    }

    fn deal_with(
        &mut self,
        outcome: Outcome,
        at: usize,
        leaf: u32,
        intake: &mut Intake<'_>,
    ) -> Result<()> {
        let Follower { table, replica, .. } = &self.followers[at];
        match outcome {
            Outcome::Applied => return Ok(()),
            Outcome::Unreadable(cause) => {
                self.findings.failures.push((Arc::clone(table), cause));
                self.forget_routes();
                return Ok(());
            }
            Outcome::Displaced(key) => {
                self.findings.has_broken = true;
                return self.followers[at].resolve_clash(leaf, &key, intake);
            }
            Outcome::Null(column) if self.may_revise && !table.key.contains(&column) => {
                self.findings.nulls.insert((table.owner(), replica.columns[column].number));
                self.findings.needs_revision = true;
            }
            Outcome::UnknownLabel => _ = self.look_again(at)?,
            Outcome::Amiss | Outcome::Null(_) => {}
        }
        if self.findings.needs_revision {
            return Ok(());
        }
        self.findings.has_broken = true;
        self.followers[at].mark_broken(leaf, intake)
    }
}
