//! The clauses of `ALTER TABLE` that tune what only PostgreSQL has.

use std::collections::BTreeSet;

use freshet_catalog::{Index, Item, Object, UniqueKey};
use freshet_repr::{Result, bail, error};
use freshet_syntax::syntax::Tuning;

use super::Draft;

fn name_of(parameter: &str) -> &str {
    parameter.split_once('=').map_or(parameter, |(name, _)| name)
}

fn parameters_of(item: &mut Item) -> Option<&mut Vec<String>> {
    match item {
        Item::Table(table) => Some(&mut table.options.storage),
        Item::Index(Index { form, .. }) | Item::UniqueKey(UniqueKey { form, .. }) => {
            Some(&mut form.options)
        }
        _ => None,
    }
}

impl Draft<'_, '_> {
    pub(crate) fn tune(&mut self, object: &Object, tuning: &Tuning, is_only: bool) -> Result<()> {
        let clause = match tuning {
            Tuning::Parameters { given, is_set } => {
                return self.change(object.id, |object| {
                    let Some(parameters) = parameters_of(&mut object.item) else { return };
                    parameters.retain(|old| given.iter().all(|new| name_of(new) != name_of(old)));
                    parameters.extend(given.iter().filter(|_| *is_set).cloned());
                });
            }
            Tuning::AsItIs => return Ok(()),
            Tuning::Triggers { are_enabled } if is_only => {
                return self.switch_triggers(object, *are_enabled);
            }
            Tuning::Triggers { are_enabled } => {
                return self.down_the_tree(object.id, &mut |this, table| {
                    this.switch_triggers(table, *are_enabled)
                });
            }
            Tuning::WithIndex(clause, index) => {
                let mut attached = self.belongings(object).into_iter();
                if !attached.any(|it| it.item.indexed().is_some() && it.name == index.value) {
                    bail!(
                        UNDEFINED_OBJECT,
                        "index \"{}\" for table \"{}\" does not exist",
                        index.value,
                        object.name
                    );
                }
                clause
            }
            Tuning::Other(clause) => clause,
        };
        self.outer.notices.push(error!(SUCCESSFUL_COMPLETION, "{clause} has no effect in Freshet"));
        Ok(())
    }

    /// PostgreSQL enforces a foreign key by triggers at both its ends. A partition has those of the
    /// tables above it too.
    fn switch_triggers(&mut self, object: &Object, are_enabled: bool) -> Result<()> {
        let Item::Table(table) = &object.item else { return Ok(()) };
        let attached =
            self.catalog.lineage(object.id).flat_map(|it| self.catalog.attachments(it.id));
        let keys = attached.filter(|it| matches!(it.item, Item::ForeignKey(_)));
        let keys = BTreeSet::from_iter(keys.map(|key| key.id));
        if !keys.is_empty() {
            let verb = if are_enabled { "enable" } else { "disable" };
            let purpose = format!("{verb} the foreign keys of table \"{}\"", object.name);
            self.outer.authority.require_superuser(&purpose)?;
        }
        let suspended = if are_enabled { BTreeSet::new() } else { keys };
        if suspended == table.options.suspended_keys {
            return Ok(());
        }
        self.change_table(object.id, |table| table.options.suspended_keys = suspended)
    }
}
