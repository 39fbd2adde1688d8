//! Triggers. One for the rows of a partitioned table also fires for each of its partitions.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_repr::ObjectId;

use crate::constraint::{Action, Timing};
use crate::object::Definition;
use crate::{Catalog, Item, Object};

#[derive(Clone, Debug)]
pub struct Trigger {
    pub function: ObjectId,
    pub arguments: Vec<String>,
    pub moment: Moment,
    pub events: Vec<Event>,
    /// `UPDATE OF`, by their numbers.
    pub columns: Vec<i16>,
    pub is_for_rows: bool,
    /// `WHEN`, as the `WHERE` of a query over `old` and `new`.
    pub condition: Option<Definition>,
    /// The names of its transition tables.
    pub old_table: Option<String>,
    pub new_table: Option<String>,
    /// Set for a constraint trigger.
    pub timing: Option<Timing>,
    pub firing: Firing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
    InsteadOf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Insert,
    Delete,
    Update,
    Truncate,
}

/// Under which `session_replication_role` it fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Firing {
    Origin,
    Replica,
    Always,
    Disabled,
}

impl Moment {
    pub fn word(self) -> &'static str {
        match self {
            Moment::Before => "BEFORE",
            Moment::After => "AFTER",
            Moment::InsteadOf => "INSTEAD OF",
        }
    }
}

impl Event {
    pub fn word(self) -> &'static str {
        match self {
            Event::Insert => "INSERT",
            Event::Delete => "DELETE",
            Event::Update => "UPDATE",
            Event::Truncate => "TRUNCATE",
        }
    }
}

impl Trigger {
    pub fn is_enabled(&self, is_replica: bool) -> bool {
        match self.firing {
            Firing::Origin => !is_replica,
            Firing::Replica => is_replica,
            Firing::Always => true,
            Firing::Disabled => false,
        }
    }
}

impl Item {
    pub fn trigger(&self) -> Option<&Trigger> {
        if let Item::Trigger(trigger) = self { Some(trigger) } else { None }
    }
}

impl Catalog {
    /// Those that were created on the relation itself.
    pub fn triggers(&self, relation: ObjectId) -> impl Iterator<Item = (&Arc<Object>, &Trigger)> {
        self.rules(relation).filter_map(|object| Some((object, object.item.trigger()?)))
    }

    pub fn has_instead_of(&self, view: ObjectId, event: Event) -> bool {
        self.triggers(view)
            .any(|(_, it)| it.moment == Moment::InsteadOf && it.events.contains(&event))
    }

    /// Whether a table of its tree has one that a write to it could fire.
    pub fn has_triggers(&self, table: ObjectId) -> bool {
        self.has_rules()
            && self
                .lineage(table)
                .chain(self.tree(table))
                .any(|it| self.triggers(it.id).next().is_some())
    }

    /// Whether a write to it could fire one, there or through the actions of foreign keys.
    pub fn may_fire_triggers(&self, table: ObjectId) -> bool {
        let (mut pending, mut seen) =
            (Vec::from_iter(self.has_rules().then_some(table)), BTreeSet::new());
        while let Some(table) = pending.pop() {
            if self.has_triggers(table) {
                return true;
            }
            let acts = |action| !matches!(action, Action::NoAction | Action::Restrict);
            let keys = self
                .lineage(table)
                .chain(self.tree(table))
                .flat_map(|it| self.references_to(it.id));
            let keys = keys.filter(|(_, key)| acts(key.on_delete) || acts(key.on_update));
            pending.extend(keys.filter_map(|(key, _)| key.parent).filter(|id| seen.insert(*id)));
        }
        false
    }
}
