//! A table, and the leaves upstream whose rows it has. A plain table is its own only member.
//!
//! The stream says nothing of `ATTACH`, `DETACH`, `DROP` or a rewrite. So a table notes each member as
//! it last saw it, and a survey shows what has to be done about it.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::source::Replica;
use freshet_repr::{Error, Interrupt, Result};
use freshet_table::Intake;
use serde::{Deserialize, Serialize};

use super::leaf::Leaf;
use crate::ledger::{self, Note};
use crate::rows::Group;
use crate::{Host, SourceTable};

/// This is a stored format.
#[derive(Default, Serialize, Deserialize)]
pub struct Member {
    /// As it was at some place that the stream has passed. `None` if that is not known.
    pub leaf: Option<Leaf>,
    /// Whether its rows are known to be incomplete.
    is_broken: bool,
}

/// What it takes until a table is known to equal its upstream, least first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// To note the leaves anew, once the stream has got as far as the survey.
    Note,
    Audit,
    Copy,
}

pub struct Follower {
    pub table: Arc<SourceTable>,
    pub replica: Replica,
    pub members: BTreeMap<u32, Member>,
}

impl Follower {
    /// Without members.
    pub fn new(table: &Arc<SourceTable>) -> Result<Follower> {
        let replica = table.export.replica().cloned();
        let replica =
            replica.ok_or_else(|| Error::internal("a table follows no PostgreSQL table"))?;
        Ok(Follower { table: Arc::clone(table), replica, members: BTreeMap::new() })
    }

    pub fn open(table: &Arc<SourceTable>, host: &dyn Host) -> Result<Follower> {
        let members = match ledger::note(host.ledger(), table.owner(), Note::Leaves)? {
            Some(members) => members,
            None => {
                let signatures: BTreeMap<u32, String> =
                    ledger::note(host.ledger(), table.owner(), Note::Signatures)?
                        .unwrap_or_default();
                let member = |(oid, it): (u32, String)| {
                    (oid, Member { leaf: None, is_broken: it.is_empty() })
                };
                signatures.into_iter().map(member).collect()
            }
        };
        Ok(Follower { members, ..Follower::new(table)? })
    }

    pub fn group(&self, leaf: u32) -> Group<'_> {
        Group { table: &self.table, number: self.replica.is_partitioned.then_some(leaf) }
    }

    pub fn need_of(&self, leaf: &Leaf) -> Need {
        match self.members.get(&leaf.oid) {
            None | Some(Member { is_broken: true, .. }) => Need::Copy,
            Some(Member { leaf: None, .. }) => Need::Audit,
            Some(Member { leaf: Some(noted), .. }) if noted == leaf => Need::Nothing,
            Some(Member { leaf: Some(noted), .. }) if noted.identity != leaf.identity => Need::Copy,
            Some(Member { leaf: Some(noted), .. }) => {
                if noted.vouches_for(leaf, &self.replica, &self.table.columns) {
                    Need::Note
                } else {
                    Need::Audit
                }
            }
        }
    }

    pub fn need(&self, leaves: &[Leaf]) -> Need {
        let least = if leaves.len() == self.members.len() { Need::Nothing } else { Need::Copy };
        leaves.iter().map(|leaf| self.need_of(leaf)).fold(least, Need::max)
    }

    pub fn is_broken(&self) -> bool {
        self.members.values().any(|it| it.is_broken)
    }

    /// Makes `leaves` its members. Returns those that are empty now, and must be copied.
    pub fn adopt(
        &mut self,
        leaves: Vec<Leaf>,
        intake: &mut Intake<'_>,
        interrupt: &Interrupt,
    ) -> Result<Vec<Leaf>> {
        let (missing, kept): (Vec<_>, Vec<_>) =
            leaves.into_iter().partition(|it| self.need_of(it) == Need::Copy);
        let mut others = std::mem::take(&mut self.members);
        self.members = kept.iter().filter_map(|it| others.remove_entry(&it.oid)).collect();
        others.keys().try_for_each(|gone| self.group(*gone).clear(intake, interrupt))?;
        let member =
            |leaf: &Leaf| (leaf.oid, Member { leaf: Some(leaf.clone()), is_broken: false });
        self.members.extend(missing.iter().map(member));
        self.save(intake).map(|()| missing)
    }

    /// For members whose rows are right as of these leaves.
    pub fn note(&mut self, leaves: Vec<Leaf>, intake: &mut Intake<'_>) -> Result<()> {
        for leaf in leaves {
            self.members.entry(leaf.oid).and_modify(|it| it.leaf = Some(leaf));
        }
        self.save(intake)
    }

    pub fn save(&self, intake: &mut Intake<'_>) -> Result<()> {
        ledger::put_note(intake, self.table.owner(), Note::Leaves, &self.members)
    }

    /// It becomes a member, if it is none.
    pub fn mark_broken(&mut self, leaf: u32, intake: &mut Intake<'_>) -> Result<()> {
        let was_broken =
            std::mem::replace(&mut self.members.entry(leaf).or_default().is_broken, true);
        if was_broken { Ok(()) } else { self.save(intake) }
    }

    /// A row of `leaf` has taken the key of another, whose leaf may have left unnoticed.
    pub fn resolve_clash(&mut self, leaf: u32, key: &[u8], intake: &mut Intake<'_>) -> Result<()> {
        for other in Vec::from_iter(self.members.keys().copied().filter(|other| *other != leaf)) {
            if self.group(other).disown(intake, key)? {
                return self.mark_broken(other, intake);
            }
        }
        self.mark_broken(leaf, intake)
    }
}
