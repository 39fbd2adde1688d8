//! The locks of a definition, which follow from its operations.
//!
//! Whatever changes the rules of a table's rows excludes its writers, who rely on that. Whatever
//! changes an object excludes the others that do.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use freshet_bind::AlterStep;
use freshet_catalog::{Catalog, Check, ForeignKey, Item, Object, Operation};
use freshet_repr::LockMode::{
    self, AccessExclusive, AccessShare, Exclusive, RowExclusive, ShareRowExclusive,
    ShareUpdateExclusive,
};
use freshet_syntax::Statement;
use freshet_syntax::tree::{Ddl, Syntax};
use freshet_table::locks::CATALOG;

use super::{Effect, TableLocks};

/// The kinds of statement that need less than their operations suggest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Manner {
    Plain,
    /// It changes nothing that a running query or write relies on.
    Incidental,
    /// `CREATE INDEX`.
    Builds,
    /// `DROP INDEX CONCURRENTLY`.
    Concurrent,
    /// It gives a view another query, for which its readers wait as in PostgreSQL.
    ReplacesView,
}

fn is_valid(item: &Item) -> bool {
    !matches!(
        item,
        Item::Check(Check { is_valid: false, .. })
            | Item::ForeignKey(ForeignKey { is_valid: false, .. })
    )
}

impl TableLocks {
    pub(super) fn add_operations(&mut self, operations: &[Operation], catalog: &Catalog) {
        operations.iter().for_each(|it| self.add_operation(it, Manner::Plain, catalog));
        self.end_definition();
    }

    pub(super) fn add_definition(
        &mut self,
        (steps, tag): (&[AlterStep], &str),
        statement: &Statement,
        catalog: &Catalog,
    ) {
        let manner = match (tag, &*statement.syntax) {
            (
                "GRANT" | "REVOKE" | "COMMENT" | "ALTER SCHEMA" | "ALTER CLUSTER" | "ALTER TYPE",
                _,
            ) => Manner::Incidental,
            ("CREATE INDEX", _) => Manner::Builds,
            ("CREATE VIEW", _) => Manner::ReplacesView,
            (_, Syntax::Ddl(ddl)) if matches!(**ddl, Ddl::Drop { is_concurrent: true, .. }) => {
                Manner::Concurrent
            }
            _ => Manner::Plain,
        };
        for step in steps {
            match step {
                AlterStep::Catalog(operations) => {
                    operations.iter().for_each(|it| self.add_operation(it, manner, catalog))
                }
                AlterStep::Revise { table, .. } => self.add(table, AccessExclusive),
                AlterStep::Configure { object, .. } => {
                    _ = catalog.get(*object).inspect(|it| self.add(it, Exclusive))
                }
                // It waits for the sessions of the database, or ends them, and not for their locks.
                AlterStep::Vacate { database, .. } => {
                    self.objects = vec![(database.id, AccessExclusive)];
                    break;
                }
                AlterStep::RequireValues { .. }
                | AlterStep::RequireDomain { .. }
                | AlterStep::AwaitPlan { .. }
                | AlterStep::Redefine(_)
                | AlterStep::CopyContents(_)
                | AlterStep::RefreshSchema(_) => {}
            }
        }
        if steps.iter().any(|step| matches!(step, AlterStep::AwaitPlan { .. })) {
            let is_view = |id| catalog.get(id).is_some_and(|it| it.item.view().is_some());
            let views = self.objects.iter_mut().filter(|(id, _)| is_view(*id));
            views.for_each(|(_, mode)| *mode = Exclusive.min(*mode));
        }
        self.end_definition();
    }

    /// In one order for all, so that single statements do not deadlock. But a table that is only
    /// referenced comes last, as it does for those who insert a reference.
    fn end_definition(&mut self) {
        let changed = self.objects.iter().filter(|(_, mode)| *mode > AccessShare);
        let changed = BTreeSet::from_iter(changed.map(|(id, _)| *id));
        let last = self.referenced.iter().map(|(id, _)| *id).filter(|id| !changed.contains(id));
        let last = BTreeSet::from_iter(last);
        self.objects.extend(self.referenced.drain(..).chain([(CATALOG, RowExclusive)]));
        self.objects.sort_by_key(|(id, mode)| (last.contains(id), *id, Reverse(*mode)));
        self.objects.dedup_by_key(|(id, _)| *id);
        self.raise(Effect::Defines);
    }

    fn add_operation(&mut self, operation: &Operation, manner: Manner, catalog: &Catalog) {
        let before = catalog.get(operation.target()).map(|it| &**it);
        let after = match operation {
            Operation::Create(object) | Operation::Replace(object) => Some(&**object),
            Operation::Drop(_) => None,
        };
        let is_renamed = before.map(Object::full_name) != after.map(Object::full_name);
        if let Some(after) = after {
            self.names.extend(is_renamed.then(|| after.full_name()));
            let needed = after.dependencies().filter_map(|id| catalog.get(id));
            needed.for_each(|it| self.add(it, AccessShare));
        }
        let is_incidental = manner == Manner::Incidental && before.is_some() && after.is_some();
        let is_validated =
            before.zip(after).is_some_and(|(old, new)| !is_valid(&old.item) && is_valid(&new.item));
        if let Some(before) = before {
            let excludes_readers = match &before.item {
                _ if after.is_none() => true,
                Item::Table(_) => true,
                Item::View(_) | Item::MaterializedView(_) => {
                    is_renamed || manner == Manner::ReplacesView
                }
                _ => false,
            };
            self.add(
                before,
                match (is_incidental, excludes_readers) {
                    (true, _) => ShareUpdateExclusive,
                    (false, true) => AccessExclusive,
                    (false, false) => Exclusive,
                },
            );
        }
        if is_incidental {
            return;
        }
        let parent = |table: Option<&Object>| Some(table?.item.partition()?.parent);
        if parent(before) != parent(after) {
            let above =
                parent(before).into_iter().chain(parent(after)).flat_map(|id| catalog.lineage(id));
            let mode = if parent(after).is_some() { Exclusive } else { AccessExclusive };
            above.for_each(|table| self.add(table, mode));
        }
        for part in before.into_iter().chain(after) {
            let indexed = part.item.indexed().and_then(|on| catalog.owner_of(on)).map(|it| it.id);
            let on_unique = if let Item::UniqueKey(key) = &part.item {
                catalog.owner_of(key.on).map(|it| it.id)
            } else {
                None
            };
            let mode = match (&part.item, manner) {
                _ if is_validated => ShareUpdateExclusive,
                (Item::Index(_) | Item::UniqueKey(_), Manner::Builds) => AccessShare,
                (Item::Index(_), Manner::Concurrent) => ShareUpdateExclusive,
                (Item::Index(_), _) if after.is_some() => ShareUpdateExclusive,
                (Item::Sequence(_), _) => ShareRowExclusive,
                (Item::ForeignKey(_) | Item::Trigger(_), _) if after.is_some() => ShareRowExclusive,
                _ => AccessExclusive,
            };
            for id in part.attached_to().chain(indexed).chain(on_unique) {
                match &part.item {
                    Item::ForeignKey(_) if part.parent != Some(id) => {
                        self.referenced.extend(catalog.get(id).map(|_| (id, mode)))
                    }
                    rule if rule.is_rule() => _ = catalog.get(id).inspect(|it| self.add(it, mode)),
                    _ => self.add_table(id, mode, catalog),
                }
                if manner == Manner::Builds || (is_validated && part.parent == Some(id)) {
                    self.at_end.extend(
                        catalog.get(id).filter(|it| it.item.table().is_some()).map(|it| it.id),
                    );
                }
            }
        }
    }

    fn add_table(&mut self, table: freshet_repr::ObjectId, mode: LockMode, catalog: &Catalog) {
        catalog.get(table).filter(|it| it.item.table().is_some()).inspect(|it| self.add(it, mode));
    }
}
