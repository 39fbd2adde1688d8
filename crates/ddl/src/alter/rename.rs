//! `RENAME`, `SWAP` and `SET SCHEMA`. Nothing refers to an object by name, so no dependent has to follow.

use std::sync::Arc;

use freshet_catalog::{Attribute, Item, Name, Namespace, Object, Privileges, builtin};
use freshet_repr::{Column, EnumType, Result, bail, error};
use freshet_syntax::ast::{Ident, ObjectName};
use freshet_syntax::syntax::ObjectKind;

use super::{Draft, column_of, taken_column};
use crate::AlterStep;
use crate::create::{check_schema_name, name_taken};

impl Draft<'_, '_> {
    fn check_free(&mut self, name: Name, suffix: &str) -> Result<()> {
        let is_taken = match name.0 {
            Namespace::Schema(_) => self.outer.binder.find_schema(&name.1).is_some(),
            _ => self.outer.binder.find(name.clone()).is_some(),
        };
        if !is_taken {
            return Ok(());
        }
        let mut taken = name_taken(name.0, &name.1);
        taken.message.push_str(suffix);
        Err(taken)
    }

    /// Giving a name takes what creating the object would.
    pub(crate) fn check_may_name(&self, object: &Object) -> Result<()> {
        let authority = &self.outer.authority;
        if matches!(object.item, Item::Database(_))
            && !authority.has_attribute(Attribute::CreateDatabase)
        {
            bail!(INSUFFICIENT_PRIVILEGE, "permission denied to rename database");
        }
        object.parent.map_or(Ok(()), |parent| authority.require_on(Privileges::CREATE, parent))
    }

    pub(crate) fn rename(&mut self, object: &Arc<Object>, name: &str) -> Result<()> {
        if !matches!(object.item, Item::Check(_) | Item::ForeignKey(_)) {
            self.check_free(Name(object.full_name().0, name.to_owned()), "")?;
        }
        if let Some(table) = self.catalog.constrained_by(object).cloned() {
            if self.constraint(&table, name).is_ok() {
                let table = &table.name;
                bail!(
                    DUPLICATE_OBJECT,
                    "constraint \"{name}\" for relation \"{table}\" already exists"
                );
            }
            self.change(table.id, |_| {})?;
        }
        if object.full_name() == Name(Namespace::Cluster, builtin::DEFAULT_CLUSTER_NAME.to_owned())
        {
            return Err(error!(FEATURE_NOT_SUPPORTED, "the default cluster cannot be renamed")
                .with_hint("ALTER CLUSTER ... SWAP WITH gives its name to another."));
        }
        self.give_name(object, name)
    }

    /// Exchanges the names of two schemas or clusters.
    pub(crate) fn swap(&mut self, first: &Arc<Object>, other: &Ident) -> Result<()> {
        let kind = if matches!(first.item, Item::Schema) {
            ObjectKind::Schema
        } else {
            ObjectKind::Cluster
        };
        let second = self.outer.own_object(kind, &other.clone().into())?;
        if builtin::is_system(second.id) {
            return Err(crate::denied(&second));
        }
        if first.id == second.id {
            bail!(
                INVALID_PARAMETER_VALUE,
                "cannot swap {} \"{}\" with itself",
                kind.word(),
                first.name
            );
        }
        // No user can write this name.
        self.change(first.id, |first| first.name = "\0".to_owned())?;
        self.give_name(&second, &first.name)?;
        self.give_name(first, &second.name)
    }

    fn give_name(&mut self, object: &Arc<Object>, name: &str) -> Result<()> {
        let mut renamed = vec![object.id];
        match &object.item {
            Item::Database(_) if object.id == self.outer.context.database => {
                bail!(FEATURE_NOT_SUPPORTED, "current database cannot be renamed")
            }
            Item::Database(_) => {
                self.steps.push(AlterStep::Vacate { database: Arc::clone(object), force: false });
            }
            Item::Schema => {
                check_schema_name(name)?;
                if object.is_temporary_schema() {
                    bail!(FEATURE_NOT_SUPPORTED, "a temporary schema cannot be renamed");
                }
                renamed.extend(self.dependents(object.id).iter().map(|member| member.id));
            }
            Item::Enum(old) => {
                self.replace_enum(old, EnumType { name: name.to_owned(), ..EnumType::clone(old) })?;
            }
            _ => {}
        }
        self.change(object.id, |object| name.clone_into(&mut object.name))?;
        self.outdate_dependents(&renamed)
    }

    pub(crate) fn set_schema(&mut self, object: &Arc<Object>, schema: &Ident) -> Result<()> {
        let name = &object.name;
        if object.item.indexed().is_some() {
            return Err(error!(WRONG_OBJECT_TYPE, "cannot change schema of index \"{name}\"")
                .with_hint("Change the schema of the table instead."));
        }
        if matches!(&object.item, Item::Sequence(sequence) if sequence.owner.is_some()) {
            bail!(FEATURE_NOT_SUPPORTED, "cannot move an owned sequence into another schema");
        }
        if self.catalog.is_temporary(object) || schema.value.starts_with("pg_temp") {
            bail!(FEATURE_NOT_SUPPORTED, "cannot move objects into or out of temporary schemas");
        }
        let destination = ObjectName::from(vec![schema.clone(), Ident::new(name)]);
        let (target, _) = self.outer.binder.creation_schema(&destination)?;
        if object.parent == Some(target) {
            return Ok(());
        }
        let mut moved = self.dependents(object.id);
        let collection = object.item.relation().map(|(collection, _)| collection);
        moved.retain(|other| other.item.indexed().is_some_and(|on| Some(on) == collection));
        moved.extend(self.catalog.owned_sequences(object.id).map(|(it, _)| Arc::clone(it)));
        moved.insert(0, Arc::clone(object));
        for member in &moved {
            let there = Object { parent: Some(target), ..Object::clone(member) };
            self.check_free(there.full_name(), &format!(" in schema \"{}\"", schema.value))?;
            self.change(member.id, |member| member.parent = Some(target))?;
        }
        self.outdate_dependents(&moved.iter().map(|member| member.id).collect::<Vec<_>>())
    }

    pub(crate) fn rename_column(&mut self, object: &Object, old: &Ident, new: &str) -> Result<()> {
        if !matches!(object.item, Item::Table(_)) && object.item.view().is_none() {
            bail!(WRONG_OBJECT_TYPE, "cannot rename columns of relation \"{}\"", object.name);
        }
        let missing = |_| error!(UNDEFINED_COLUMN, "column \"{}\" does not exist", old.value);
        let index = column_of(object, old).map_err(missing)?;
        if column_of(object, &Ident::new(new)).is_ok() {
            return Err(taken_column(object, new));
        }
        self.change(object.id, |object| {
            let columns = match &mut object.item {
                Item::Table(table) => Some(&mut table.columns),
                other => other.view_mut().map(|view| &mut view.columns),
            };
            columns.into_iter().for_each(|columns| new.clone_into(&mut columns[index].name));
        })?;
        let columns = self.get(object.id)?.item.stored_columns();
        for dependent in self.dependents(object.id) {
            if matches!(dependent.item, Item::UniqueKey(_)) {
                self.change(dependent.id, |key| name_parts_after(key, &columns))?;
            }
        }
        self.outdate_dependents(&[object.id])
    }

    pub(crate) fn rename_constraint(
        &mut self,
        table: &Object,
        old: &Ident,
        new: &str,
    ) -> Result<()> {
        let constraint = self.named_constraint(table, &old.value)?;
        // A check is inherited by its name.
        if let Item::Check(_) = constraint.item {
            if self.catalog.inherited_from(&constraint).is_some() {
                bail!(
                    INVALID_TABLE_DEFINITION,
                    "cannot rename inherited constraint \"{}\"",
                    old.value
                );
            }
            self.heirs(&constraint).iter().try_for_each(|heir| self.rename(heir, new))?;
        }
        self.rename(&constraint, new)
    }
}

fn name_parts_after(key: &mut Object, columns: &[Column]) {
    let Item::UniqueKey(unique) = &mut key.item else { return };
    for (part, named) in unique.key.iter().zip(&mut unique.columns) {
        named.name = match part.as_column() {
            Some(column) => columns[column].name.clone(),
            None => part.display(&|column| columns[column].name.clone()),
        };
    }
}
