//! What writes leave for the end of their statement, or of their transaction.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;
use freshet_catalog::{Item, Object, Timing};
use freshet_repr::{ObjectId, Result, Row, RowRef, ShardId, bail, error};

use super::keyed::KeyedWriter;
use super::reference::{Ends, Removal};
use super::write::table_of;
use super::{Surroundings, Transaction};

#[derive(Default)]
pub struct Aftermath {
    pub(super) removals: VecDeque<Removal>,
    doubts: Vec<Doubt>,
    /// The stored keys of the rows that were written, in tables where a row could come up again.
    written: HashSet<(ShardId, Vec<u8>)>,
    pub(super) bytes: usize,
    pub has_several_writes: bool,
}

/// A key under which a constraint may be violated.
#[derive(Clone)]
struct Doubt {
    constraint: ObjectId,
    key: Row,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    NewReference,
    Removal,
    Duplicate,
    /// Under `MATCH FULL`. The key is the one by which the table stores the row.
    MixedNulls,
}

/// The checks that wait for the commit, and what `SET CONSTRAINTS` has said.
#[derive(Clone, Default)]
pub(super) struct Deferred {
    doubts: imbl::Vector<Doubt>,
    bytes: usize,
    all: Option<bool>,
    named: imbl::OrdMap<ObjectId, bool>,
    /// How often `SET CONSTRAINTS` has run. In between, checks are only added.
    revision: u64,
}

pub(super) struct DeferredLength {
    doubts: usize,
    bytes: usize,
}

impl Deferred {
    /// `None` unless `later` differs only by more checks.
    pub fn length_within(&self, later: &Deferred) -> Option<DeferredLength> {
        let length = DeferredLength { doubts: self.doubts.len(), bytes: self.bytes };
        (self.revision == later.revision).then_some(length)
    }

    pub fn truncate(&mut self, DeferredLength { doubts, bytes }: DeferredLength) {
        for _ in doubts..self.doubts.len() {
            self.doubts.pop_back();
        }
        self.bytes = bytes;
    }
}

impl Doubt {
    fn size(&self) -> usize {
        size_of::<Doubt>() + self.key.bytes().len()
    }
}

impl Aftermath {
    pub(super) fn doubt(&mut self, constraint: ObjectId, key: RowRef<'_>, cause: Cause) {
        let doubt = Doubt { constraint, key: key.to_row(), cause };
        self.bytes += doubt.size();
        self.doubts.push(doubt);
    }

    pub(super) fn note_written(&mut self, table: ShardId, key: Vec<u8>) {
        let size = 2 * size_of::<(ShardId, Vec<u8>)>() + key.len();
        self.bytes += if self.written.insert((table, key)) { size } else { 0 };
    }

    pub(super) fn was_written(&self, table: ShardId, key: Vec<u8>) -> bool {
        self.written.contains(&(table, key))
    }
}

pub(super) fn check_memory(bytes: usize, surroundings: &Surroundings) -> Result<()> {
    freshet_repr::memory::check_growth(bytes)?;
    if bytes > surroundings.memory_limit {
        return Err(error!(OUT_OF_MEMORY, "out of memory: too many keys change or await a check")
            .with_hint("Write fewer rows at a time, or raise query_memory_limit."));
    }
    Ok(())
}

impl Transaction {
    /// Ends a statement: runs the actions of foreign keys, and then the checks that are due.
    pub fn settle(&mut self, mut aftermath: Aftermath, surroundings: &Surroundings) -> Result<()> {
        while let Some(removal) = aftermath.removals.pop_front() {
            self.act_on(removal, &mut aftermath, surroundings)?;
        }
        // A key that is gone explains a new reference to it, so that is what the error names.
        aftermath.doubts.sort_by_key(|doubt| doubt.cause != Cause::Removal);
        aftermath.doubts.into_iter().try_for_each(|doubt| self.resolve(doubt, surroundings))
    }

    pub fn has_deferred_checks(&self) -> bool {
        !self.private.deferred.doubts.is_empty()
    }

    /// Fails if a deferred check is about the table. Its key would not outlast a rewrite.
    pub fn require_settled(&self, table: &Object) -> Result<()> {
        let is_about_it = |constraint: &Arc<Object>| {
            constraint.depends_on.contains(&table.id) || constraint.parent == Some(table.id)
        };
        let mut doubts = self.private.deferred.doubts.iter();
        if doubts.any(|doubt| self.catalog().get(doubt.constraint).is_some_and(is_about_it)) {
            bail!(
                OBJECT_IN_USE,
                "cannot ALTER TABLE \"{}\" because it has pending trigger events",
                table.name
            );
        }
        Ok(())
    }

    /// `None` is all constraints. The checks that this makes immediate are done at once.
    pub fn set_constraints(
        &mut self,
        named: Option<&[ObjectId]>,
        is_deferred: bool,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let deferred = &mut self.private.deferred;
        match named {
            Some(named) => deferred.named.extend(named.iter().map(|id| (*id, is_deferred))),
            None => (deferred.all, deferred.named) = (Some(is_deferred), Default::default()),
        }
        (deferred.bytes, deferred.revision) = (0, deferred.revision + 1);
        let doubts = std::mem::take(&mut deferred.doubts);
        doubts.into_iter().try_for_each(|doubt| self.resolve(doubt, surroundings))
    }

    fn resolve(&mut self, doubt: Doubt, surroundings: &Surroundings) -> Result<()> {
        surroundings.interrupt.check()?;
        let constraint = self.private.catalog.get(doubt.constraint);
        let timing = constraint.map_or(Timing::NotDeferrable, |object| object.item.timing());
        let deferred = &mut self.private.deferred;
        let wish = deferred.named.get(&doubt.constraint).copied().or(deferred.all);
        if timing == Timing::NotDeferrable || !wish.unwrap_or(timing == Timing::InitiallyDeferred) {
            return self.verify(&doubt, surroundings);
        }
        deferred.bytes += doubt.size();
        deferred.doubts.push_back(doubt);
        check_memory(deferred.bytes, surroundings)
    }

    fn verify(
        &self,
        Doubt { constraint, key, cause }: &Doubt,
        surroundings: &Surroundings,
    ) -> Result<()> {
        let (catalog, key) = (self.catalog(), key.as_ref());
        // The transaction may have dropped it since.
        let Some(object) = catalog.get(*constraint) else { return Ok(()) };
        match &object.item {
            Item::ForeignKey(foreign) if *cause == Cause::MixedNulls => {
                let table = Ends::of(catalog, object, foreign)?.referencing;
                let row = KeyedWriter::new(self, table_of(table)?.durable.shard)?.get(key)?;
                if row.is_some_and(|row| foreign.mixes_nulls(&Vec::from_iter(row.iter()))) {
                    return Err(self.violations(table, surroundings).mixed_nulls(&object.name));
                }
            }
            Item::ForeignKey(foreign) => {
                let is_removed = *cause == Cause::Removal;
                self.verify_reference((object, foreign), key, is_removed, surroundings)?
            }
            Item::UniqueKey(unique) => {
                if let Some((table, durable)) = catalog.owner_of(unique.on).zip(unique.durable)
                    && KeyedWriter::new(self, durable.shard)?.count(key, 2)? > 1
                {
                    return Err(self
                        .violations(table, surroundings)
                        .duplicate_key(object, key, false));
                }
            }
            _ => {}
        }
        Ok(())
    }
}
