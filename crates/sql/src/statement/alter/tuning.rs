//! The clauses of `ALTER TABLE` that tune what only PostgreSQL has. None of them changes a result.

use freshet_catalog::{Index, Item, Object, UniqueKey};
use freshet_repr::{Result, bail, error};

use super::Draft;
use crate::parse::syntax::Tuning;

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
    pub(super) fn tune(&mut self, object: &Object, tuning: &Tuning) -> Result<()> {
        let clause = match tuning {
            Tuning::Parameters { given, is_set } => {
                return self.change(object.id, |object| {
                    let Some(parameters) = parameters_of(&mut object.item) else { return };
                    parameters.retain(|old| given.iter().all(|new| name_of(new) != name_of(old)));
                    parameters.extend(given.iter().filter(|_| *is_set).cloned());
                });
            }
            Tuning::AsItIs => return Ok(()),
            // PostgreSQL would stop checking the foreign keys.
            Tuning::DisableTriggers => {
                let mut attached = self.belongings(object).into_iter();
                if attached.any(|it| matches!(it.item, Item::ForeignKey(_))) {
                    return Err(error!(
                        FEATURE_NOT_SUPPORTED,
                        "the foreign keys of table \"{}\" cannot be disabled", object.name
                    )
                    .with_hint("Make them DEFERRABLE, or drop them and add them again."));
                }
                return Ok(());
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
}
