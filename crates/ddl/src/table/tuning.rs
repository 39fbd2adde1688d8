//! The clauses of `ALTER TABLE` that tune what only PostgreSQL has.

use std::collections::BTreeSet;

use freshet_catalog::{Firing, Index, IndexForm, Item, Object, Table, TableOptions, UniqueKey};
use freshet_repr::{Result, bail};
use freshet_syntax::tree::{TriggerChoice, Tuning};

use crate::draft::Draft;
use crate::index::indexes_of;
use crate::policy::set_security;
use crate::table::attach::down_the_tree;
use crate::table::change_table;
use crate::trigger::set_firing;

fn name_of(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(name, _)| name)
}

pub fn tune(draft: &mut Draft<'_>, object: &Object, tuning: &Tuning, is_only: bool) -> Result<()> {
    let clause = match tuning {
        Tuning::Parameters { given, is_set } => {
            return draft.change(object.id, |object| {
                let (Item::Table(Table {
                    options: TableOptions { storage: parameters, .. }, ..
                })
                | Item::Index(Index { form: IndexForm { options: parameters, .. }, .. })
                | Item::UniqueKey(UniqueKey {
                    form: IndexForm { options: parameters, .. },
                    ..
                })) = &mut object.item
                else {
                    return;
                };
                parameters.retain(|old| given.iter().all(|new| name_of(new) != name_of(old)));
                parameters.extend(given.iter().filter(|_| *is_set).cloned());
            });
        }
        Tuning::AsItIs => return Ok(()),
        Tuning::RowSecurity(is) => return set_security(draft, object, |it| it.is_enabled = *is),
        Tuning::ForcedRowSecurity(is) => {
            return set_security(draft, object, |it| it.is_forced = *is);
        }
        Tuning::Triggers(choice, firing) => {
            let switch = |draft: &mut Draft<'_>, table: &Object| {
                set_firing(draft, table, (choice, *firing), table.id == object.id)?;
                if let TriggerChoice::All = choice {
                    switch_triggers(draft, table, *firing != Firing::Disabled)
                } else {
                    Ok(())
                }
            };
            return if is_only {
                switch(draft, object)
            } else {
                down_the_tree(draft, object.id, &mut |draft, table| switch(draft, table))
            };
        }
        Tuning::Identity(identity) => {
            return crate::publication::set_identity(draft, object, *identity);
        }
        Tuning::IdentityIndex(name) => {
            let index = index_named(draft, object, &name.value)?;
            return crate::publication::set_identity_index(draft, object, &index);
        }
        Tuning::ClusterOn(name) => index_named(draft, object, &name.value).map(|_| "CLUSTER ON")?,
        Tuning::Other(clause) => clause,
    };
    draft.notice(format!("{clause} has no effect in Freshet"));
    Ok(())
}

fn index_named(
    draft: &mut Draft<'_>,
    table: &Object,
    name: &str,
) -> Result<std::sync::Arc<Object>> {
    match indexes_of(draft, table).into_iter().find(|it| it.name == name) {
        Some(index) => Ok(index),
        None => {
            bail!(UNDEFINED_OBJECT, "index \"{name}\" for table \"{}\" does not exist", table.name)
        }
    }
}

/// PostgreSQL enforces a foreign key by triggers at both its ends. A partition has those of the
/// tables above it too.
fn switch_triggers(draft: &mut Draft<'_>, object: &Object, are_enabled: bool) -> Result<()> {
    let Item::Table(table) = &object.item else { return Ok(()) };
    let attached = draft.catalog.lineage(object.id).flat_map(|it| draft.catalog.attachments(it.id));
    let keys = attached.filter(|it| matches!(it.item, Item::ForeignKey(_)));
    let keys = BTreeSet::from_iter(keys.map(|key| key.id));
    if !keys.is_empty() {
        let verb = if are_enabled { "enable" } else { "disable" };
        let purpose = format!("{verb} the foreign keys of table \"{}\"", object.name);
        draft.authority.require_superuser(&purpose)?;
    }
    let suspended = if are_enabled { BTreeSet::new() } else { keys };
    if suspended == table.options.suspended_keys {
        return Ok(());
    }
    change_table(draft, object.id, |table| table.options.suspended_keys = suspended)
}
