//! When the items of a statement's `WITH` run. As in PostgreSQL, one that is read runs before its
//! reader, and writes that nothing reads run after the statement's own, the last one first.

use std::collections::BTreeSet;

use freshet_bind::{Step, Write};
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, ObjectId};

type Steps = Vec<(CollectionId, Step)>;

pub struct Schedule {
    /// Those that have not run, each after those that it reads.
    pending: Steps,
    /// The table of each write of the statement.
    tables: Vec<ObjectId>,
}

impl Schedule {
    pub fn new(pending: Steps, own: Option<&Write>) -> Schedule {
        let mut schedule = Schedule { pending, tables: Vec::new() };
        if !schedule.is_empty() {
            schedule.tables = schedule.writes().chain(own).map(|write| write.table.id).collect();
        }
        schedule
    }

    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn writes(&self) -> impl Iterator<Item = &Write> {
        self.pending.iter().filter_map(|(_, step)| match step {
            Step::Write(write) => Some(&**write),
            Step::Query(_) => None,
        })
    }

    /// Whether more than one write is to this table.
    pub fn repeats(&self, table: ObjectId) -> bool {
        self.tables.iter().filter(|other| **other == table).count() > 1
    }

    /// Takes out the steps that must run before `plans` do.
    pub fn needed_by<'a>(&mut self, plans: impl IntoIterator<Item = &'a Relation>) -> Steps {
        if self.is_empty() {
            return Vec::new();
        }
        self.take(plans.into_iter().flat_map(Relation::collections).collect())
    }

    /// Takes out the last write, with the steps that it needs.
    pub fn next_unread(&mut self) -> Option<Steps> {
        let (last, _) = self.pending.iter().rfind(|(_, step)| matches!(step, Step::Write(_)))?;
        Some(self.take(BTreeSet::from([*last])))
    }

    fn take(&mut self, mut wanted: BTreeSet<CollectionId>) -> Steps {
        for (result, step) in self.pending.iter().rev() {
            match step {
                _ if !wanted.contains(result) => {}
                Step::Query(plan) => wanted.extend(plan.collections()),
                Step::Write(write) => wanted.extend(write.plans().flat_map(Relation::collections)),
            }
        }
        self.pending.extract_if(.., |(result, _)| wanted.contains(result)).collect()
    }
}
