//! Triggers and policies. Their rows come from their relations.

use std::sync::Arc;

use freshet_catalog::builtin::{INFORMATION_SCHEMA, PG_CATALOG};
use freshet_catalog::{
    Definition, Event, Firing, Moment, Object, PolicyCommand, Privileges, Timing, Trigger,
};
use freshet_repr::{Datum, ObjectId, Result};

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, Vector, relations};
use crate::definitions::Tree;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 2620 pg_trigger of Objects [tgrelid] for (own, it) in (session.firing_for(object)) { oid: oid = listed_oid(own, object.id),
            tgrelid: oid = object.id,
            tgparentid: oid = object.item.partition().filter(|_| own.parent != Some(object.id)).map_or(0, |above| listed_oid(own, above.parent)),
            tgname: name = own.name,
            tgfoid: oid = it.function,
            tgtype: int2 = type_bits(it),
            tgenabled: char = match it.firing {
                Firing::Origin => "O",
                Firing::Replica => "R",
                Firing::Always => "A",
                Firing::Disabled => "D",
            },
            tgisinternal: bool = false,
            tgconstrrelid: oid = 0,
            tgconstrindid: oid = 0,
            tgconstraint: oid = it.timing.map_or(ObjectId(0), |_| own.id),
            tgdeferrable: bool = own.item.timing() != Timing::NotDeferrable,
            tginitdeferred: bool = own.item.timing() == Timing::InitiallyDeferred,
            tgnargs: int2 = it.arguments.len(),
            tgattr: int2vector = Vector(it.columns.clone()),
            tgargs: bytea = Datum::Bytes(&Vec::from_iter(it.arguments.iter().flat_map(|it| it.bytes().chain([0])))),
            tgqual: pg_node_tree = it.condition.as_ref().map(|_| Tree::Condition(own.id, 0)),
            tgoldtable: name = it.old_table,
            tgnewtable: name = it.new_table,
        }
        table 3256 pg_policy of Objects [oid, polrelid] for (own, it) in (session.catalog.policies(object.id)) {
            oid: oid = own.id,
            polname: name = own.name,
            polrelid: oid = object.id,
            polcmd: char = match it.command {
                PolicyCommand::All => "*",
                PolicyCommand::Select => "r",
                PolicyCommand::Insert => "a",
                PolicyCommand::Update => "w",
                PolicyCommand::Delete => "d",
            },
            polpermissive: bool = it.is_permissive,
            polroles: _oid = if it.roles.is_empty() { &[ObjectId(0)] } else { &it.roles[..] },
            polqual: pg_node_tree = it.using.as_ref().map(|_| Tree::Condition(own.id, 0)),
            polwithcheck: pg_node_tree = it.check.as_ref().map(|_| Tree::Condition(own.id, it.using.iter().count())),
        }
        view 12018 pg_policies of Objects [tablename] for (own, it) in (session.catalog.policies(object.id)) {
            schemaname: name = session.schema_name(object),
            tablename: name = object.name,
            policyname: name = own.name,
            permissive: text = if it.is_permissive { "PERMISSIVE" } else { "RESTRICTIVE" },
            roles: _name = session.role_names(&it.roles),
            cmd: text = it.command.word(),
            qual: text = session.condition(&it.using)?,
            with_check: text = session.condition(&it.check)?,
        }
    }
    relations! { list, INFORMATION_SCHEMA, session, object;
        view 13101 triggers of Objects [event_object_table] for (own, it, event, order) in (session.standard_triggers(object)) {
            trigger_catalog: name = session.database_name(),
            trigger_schema: name = session.schema_name(object),
            trigger_name: name = own.name,
            event_manipulation: varchar = event.word(),
            event_object_catalog: name = session.database_name(),
            event_object_schema: name = session.schema_name(object),
            event_object_table: name = object.name,
            action_order: int4 = order,
            action_condition: varchar = session.condition(&it.condition)?.filter(|_| session.authority().owns(object)),
            action_statement: varchar = session.naming().trigger_sql(own, it, false)?.split_once(" EXECUTE FUNCTION ").map(|it| format!("EXECUTE FUNCTION {}", it.1)),
            action_orientation: varchar = if it.is_for_rows { "ROW" } else { "STATEMENT" },
            action_timing: varchar = it.moment.word(),
            action_reference_old_table: name = it.old_table,
            action_reference_new_table: name = it.new_table,
            action_reference_old_row: name = NULL,
            action_reference_new_row: name = NULL,
            created: timestamptz = NULL,
        }
        view 13109 triggered_update_columns of Objects [event_object_table]
        for (own, number) in (session.standard_triggers(object).into_iter().filter(|it| it.2 == Event::Update).flat_map(|(own, it, ..)| it.columns.iter().map(move |number| (own, *number)))) {
            trigger_catalog: name = session.database_name(),
            trigger_schema: name = session.schema_name(object),
            trigger_name: name = own.name,
            event_object_catalog: name = session.database_name(),
            event_object_schema: name = session.schema_name(object),
            event_object_table: name = object.name,
            event_object_column: name = object.item.column_index(number).map(|at| &object.item.columns()[at].name),
        }
    }
}

/// PostgreSQL has a copy of a partitioned table's trigger for each partition.
fn listed_oid(trigger: &Object, table: ObjectId) -> u32 {
    let mixed = (trigger.id.0 << 32 | table.0).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33;
    if trigger.parent == Some(table) { trigger.id.0 as u32 } else { 1 << 31 | mixed as u32 }
}

/// `pg_trigger.tgtype`.
fn type_bits(trigger: &Trigger) -> i16 {
    let events = trigger.events.iter().map(|event| match event {
        Event::Insert => 4,
        Event::Delete => 8,
        Event::Update => 16,
        Event::Truncate => 32,
    });
    let moment = match trigger.moment {
        Moment::After => 0,
        Moment::Before => 2,
        Moment::InsteadOf => 64,
    };
    i16::from(trigger.is_for_rows) + moment + events.sum::<i16>()
}

impl SessionCatalog {
    pub(crate) fn firing_for(
        &self,
        table: &Object,
    ) -> impl Iterator<Item = (&Object, &Trigger)> + use<'_> {
        let (id, catalog) = (table.id, &self.catalog);
        let all = catalog
            .lineage(id)
            .flat_map(|it| catalog.triggers(it.id))
            .map(|(own, it)| (&**own, it));
        all.filter(move |(own, it)| it.is_for_rows || own.parent == Some(id))
    }

    /// `pg_get_triggerdef`.
    pub(crate) fn trigger_sql(&self, oid: u32, pretty: bool) -> Option<Result<String>> {
        let as_inherited = |table: &Arc<Object>| {
            let (own, _) =
                self.firing_for(table).find(|(own, _)| listed_oid(own, table.id) == oid)?;
            Some(Object { parent: Some(table.id), ..own.clone() })
        };
        let partitions = || {
            self.catalog
                .objects()
                .filter(|it| it.item.partition().is_some() && self.catalog.is_in(self.database, it))
        };
        let own = self
            .object(oid)
            .map(|it| Object::clone(it))
            .or_else(|| partitions().find_map(as_inherited))?;
        Some(self.naming().trigger_sql(&own, own.item.trigger()?, pretty))
    }

    fn condition(&self, definition: &Option<Definition>) -> Result<Option<String>> {
        definition.as_ref().map(|it| self.naming().rule_condition(it, false)).transpose()
    }

    fn role_names(&self, roles: &[ObjectId]) -> Vec<&str> {
        let mut names = Vec::from_iter(roles.iter().filter_map(|id| self.name_of(*id)));
        names.extend(roles.is_empty().then_some("public"));
        names.sort_unstable();
        names
    }

    /// One for each event, with its place among those that fire alike.
    fn standard_triggers(&self, relation: &Object) -> Vec<(&Object, &Trigger, Event, usize)> {
        let mut triggers = Vec::from_iter(self.catalog.triggers(relation.id));
        triggers.retain(|_| {
            self.authority().owns(relation)
                || self.authority().may(Privileges::of("awdDxt"), relation)
        });
        triggers.sort_by_key(|(own, _)| &own.name);
        let mut all = Vec::<(&Object, &Trigger, Event, usize)>::new();
        for (own, it) in triggers {
            for event in it.events.iter().filter(|event| **event != Event::Truncate) {
                let alike = all.iter().filter(|(_, other, its, _)| {
                    (other.moment, other.is_for_rows, its) == (it.moment, it.is_for_rows, event)
                });
                all.push((own, it, *event, alike.count() + 1));
            }
        }
        all
    }
}
