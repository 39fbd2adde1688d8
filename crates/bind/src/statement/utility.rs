//! `LOCK`, `VACUUM` and `ANALYZE`.

use freshet_catalog::{Item, Object, Privileges};
use freshet_repr::{LockMode, Result, bail, error};
use freshet_syntax::tree::{TableLock, Upkeep, UpkeepSyntax};

use super::StatementBinder;
use crate::object::{column_numbers, columns_of, missing_column, wrong_kind};
use crate::{Command, bind_definition, without_position};

impl StatementBinder<'_> {
    pub(super) fn lock(&mut self, TableLock { names, mode, wait }: &TableLock) -> Result<Command> {
        let (catalog, mut relations) = (self.context.catalog, Vec::new());
        let enough = Privileges::of(match mode {
            LockMode::AccessShare => "arwdD",
            LockMode::RowShare | LockMode::RowExclusive => "awdD",
            _ => "wdD",
        });
        for (name, is_only) in names {
            let object = self.binder.names.relation(name)?;
            self.authority.require(enough, &object)?;
            match &object.item {
                Item::Table(_) if *is_only => relations.push(object),
                Item::Table(_) => relations.extend(catalog.tree(object.id).into_iter().cloned()),
                Item::View(view) => {
                    let beneath = bind_definition(catalog, view.collection)?.collections();
                    let beneath = beneath.into_iter().filter_map(|id| catalog.owner_of(id));
                    let beneath =
                        beneath.filter(|it| matches!(it.item, Item::Table(_) | Item::View(_)));
                    relations.push(object.clone());
                    relations.extend(beneath.flat_map(|it| catalog.tree(it.id)).cloned());
                }
                Item::System(_) => {}
                _ => {
                    let message = format!("cannot lock relation \"{}\"", object.name);
                    return Err(wrong_kind(message, &object));
                }
            }
        }
        Ok(Command::Lock { relations, mode: *mode, wait: *wait })
    }

    pub(super) fn upkeep(&mut self, upkeep: &UpkeepSyntax) -> Result<Command> {
        let (catalog, mut objects) = (self.context.catalog, Vec::new());
        if upkeep.relations.is_empty() && upkeep.analyzes {
            let all = catalog.objects_in(self.context.database);
            objects.extend(all.filter(|it| self.may_analyze(it)).cloned());
        }
        for (name, columns) in &upkeep.relations {
            if !columns.is_empty() && !upkeep.analyzes {
                bail!(
                    FEATURE_NOT_SUPPORTED,
                    "ANALYZE option must be specified when a column list is provided"
                );
            }
            let object = self.binder.names.relation(name)?;
            if matches!(object.item, Item::View(_) | Item::Sequence(_)) {
                let verb = if upkeep.kind == Upkeep::Vacuum { "vacuum" } else { "analyze" };
                self.notices.push(error!(
                    WARNING,
                    "skipping \"{}\" --- cannot {verb} non-tables or special system tables",
                    object.name
                ));
            }
            let repeated = |column: &str| {
                let relation = &object.name;
                error!(
                    DUPLICATE_COLUMN,
                    "column \"{column}\" of relation \"{relation}\" appears more than once"
                )
            };
            let all = columns_of(&object);
            column_numbers(all, columns, missing_column(&object), repeated)
                .map_err(without_position)?;
            if upkeep.analyzes && self.may_analyze(&object) {
                objects.extend(catalog.tree(object.id).into_iter().cloned());
            } else if upkeep.analyzes && object.item.durable().is_some() {
                let name = &object.name;
                self.notices.push(error!(
                    WARNING,
                    "skipping \"{name}\" --- only table or database owner can analyze it"
                ));
            }
        }
        let analyzed = objects.iter().filter_map(|it| Some(it.item.relation()?.0)).collect();
        Ok(Command::Upkeep { kind: upkeep.kind, analyzed })
    }

    fn may_analyze(&self, object: &Object) -> bool {
        let database = self.context.catalog.get(self.context.database).map(|it| &**it);
        let mut owners = database.into_iter().chain([object]).map(|it| it.rights.owner);
        object.item.durable().is_some() && owners.any(|owner| self.authority.acts_as(owner))
    }
}
