//! The locks that a statement takes on tables and other objects before it starts.

mod definition;

use crate::calls::Calls;
use freshet_bind::{Command, Step, Write, WriteKind};
use freshet_catalog::{Catalog, Item, Name, Object, builtin};
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, LockMode, LockStrength, LockWait, ObjectId};
use freshet_syntax::Statement;
use freshet_table::locks::RowMode;

/// What a statement does that others could be in the way of.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    #[default]
    Reads,
    /// It takes locks, under which what it has read may still change.
    Holds,
    /// It writes rows, or locks them against changes.
    Changes,
    Defines,
}

#[derive(Default)]
pub struct TableLocks {
    /// In the order in which they are taken.
    pub objects: Vec<(ObjectId, LockMode)>,
    /// The tables that a definition's foreign keys reference, until they have joined `objects`.
    pub referenced: Vec<(ObjectId, LockMode)>,
    pub names: Vec<Name>,
    pub is_nowait: bool,
    /// The tables whose writers are excluded only once the work is nearly done.
    pub at_end: Vec<ObjectId>,
    /// The tables whose rows it locks as it finds them by key.
    pub searched: Vec<(ObjectId, RowMode)>,
    /// Of a table that is not temporary.
    pub clause: Option<LockStrength>,
    /// Whether it looks for keys among the newest rows, which its snapshot may lack.
    pub inserts: bool,
    pub effect: Effect,
    pub calls: Calls,
}

impl TableLocks {
    pub fn of(command: &Command, statement: &Statement, catalog: &Catalog) -> TableLocks {
        let mut locks = TableLocks::default();
        locks.add_command(command, statement, catalog);
        locks
    }

    fn raise(&mut self, effect: Effect) {
        self.effect = self.effect.max(effect);
    }

    fn add(&mut self, object: &Object, mode: LockMode) {
        if matches!(object.item, Item::System(_))
            || builtin::is_system(object.id) && object.id != builtin::CONFIGURATION
        {
            return;
        }
        // Most statements have one or two, and a definition with many sorts them out later.
        match self.objects.iter_mut().rev().take(8).find(|(id, _)| *id == object.id) {
            Some((_, known)) => *known = mode.max(*known),
            None => self.objects.push((object.id, mode)),
        }
    }

    fn add_command(&mut self, command: &Command, statement: &Statement, catalog: &Catalog) {
        match command {
            Command::Select { relation, .. } => self.add_query(relation, catalog),
            Command::Unload(unload) => {
                self.add_query(&unload.rows, catalog);
                // It must not start again once it has written its file.
                self.effect = self.effect.min(Effect::Holds);
            }
            Command::Write(write) => self.add_write(write, catalog),
            Command::SelectAfter { with, relation } => {
                self.add_steps(with, catalog);
                self.add_query(relation, catalog);
            }
            Command::CopyFrom(copy) => self.add_target(&copy.table, WriteKind::Insert, catalog),
            Command::Load(load) => self.add_target(&load.table, WriteKind::Insert, catalog),
            Command::Execute { arguments, .. } => {
                arguments.iter().for_each(|(it, _)| self.calls.add_scalar(it))
            }
            Command::CopyTo { query, .. } | Command::Declare { query, .. } => {
                self.add_command(query, statement, catalog)
            }
            Command::Explain { command, options } => {
                self.add_command(command, statement, catalog);
                if !options.analyzes {
                    let read = self.objects.iter().map(|(id, _)| (*id, LockMode::AccessShare));
                    *self = TableLocks { objects: read.collect(), ..TableLocks::default() };
                } else if let Command::Execute { .. } = **command {
                    self.raise(Effect::Changes);
                }
            }
            Command::Lock { relations, mode, wait } => {
                relations.iter().for_each(|relation| self.add(relation, *mode));
                self.is_nowait = *wait == LockWait::NoWait;
                self.raise(Effect::Holds);
            }
            Command::SetConstraints { .. } => self.raise(Effect::Changes),
            Command::Truncate { tables, restarts } => {
                tables.iter().for_each(|table| self.add(table, LockMode::AccessExclusive));
                self.add_operations(restarts, catalog);
            }
            Command::CreateTableAs { operations, fill } => {
                self.add_steps(&fill.with, catalog);
                self.add_query(&fill.source, catalog);
                self.add_operations(operations, catalog);
            }
            Command::Ddl { steps, tag } => self.add_definition((steps, tag), statement, catalog),
            Command::Migrate { steps, .. } => self.add_definition((steps, ""), statement, catalog),
            // A subscription may last for days.
            Command::Subscribe(_)
            | Command::List(_)
            | Command::Backup(_)
            | Command::Upkeep { .. }
            | Command::ExplainPlan { .. }
            | Command::Prepare { .. }
            | Command::Do(_)
            | Command::Call { .. }
            | Command::Notification(_) => {}
        }
    }

    fn add_query(&mut self, relation: &Relation, catalog: &Catalog) {
        self.calls.add_query(relation, catalog);
        relation.visit(&mut |node| {
            if let Relation::Get { collection, .. } | Relation::View { collection, .. } = node {
                catalog.owner_of(*collection).inspect(|it| self.add(it, LockMode::AccessShare));
            }
            let Relation::Lock { marks, .. } = node else { return };
            for mark in marks {
                let Some(table) = catalog.owner_of(mark.collection) else { continue };
                self.add(table, LockMode::RowShare);
                self.clause =
                    self.clause.or((!catalog.is_temporary(table)).then_some(mark.strength));
                let keeps_rows =
                    mark.strength > LockStrength::KeyShare && mark.wait != LockWait::SkipLocked;
                self.raise(if keeps_rows { Effect::Changes } else { Effect::Holds });
                if keeps_rows && mark.wait == LockWait::Block {
                    self.searched.push((table.id, mark.strength.into()));
                }
            }
        });
    }

    fn add_target(&mut self, table: &Object, kind: WriteKind, catalog: &Catalog) {
        self.inserts |= matches!(kind, WriteKind::Insert | WriteKind::Merge);
        self.calls.add_target(table, catalog);
        self.add(table, LockMode::RowExclusive);
        self.raise(Effect::Changes);
    }

    fn add_write(&mut self, write: &Write, catalog: &Catalog) {
        self.add_target(&write.table, write.kind, catalog);
        self.calls.add_write(write);
        self.add_steps(&write.with, catalog);
        write.plans().for_each(|plan| self.add_query(plan, catalog));
        if write.kind != WriteKind::Insert && write.table.item.table().is_some() {
            self.searched.push((write.table.id, RowMode::NoKeyUpdate));
        }
    }

    fn add_steps(&mut self, steps: &[(CollectionId, Step)], catalog: &Catalog) {
        for (_, step) in steps {
            match step {
                Step::Query(relation) => self.add_query(relation, catalog),
                Step::Write(write) => self.add_write(write, catalog),
            }
        }
    }
}
