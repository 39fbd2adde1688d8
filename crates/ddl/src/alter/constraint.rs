//! Adding, dropping and changing the constraints of a table that exists.

use std::sync::Arc;

use freshet_catalog::{Item, KeyConstraint, Name, Namespace, Object, Operation, Timing};
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::ast::Ident;
use freshet_syntax::syntax::TableConstraint;

use super::{Draft, column_of};
use crate::constraint::second_primary_key;
use crate::table_of;

impl Draft<'_, '_> {
    pub(crate) fn constraint(&mut self, table: &Object, name: &str) -> Result<Arc<Object>> {
        let mut candidates = self.dependents(table.id).into_iter().filter(|it| it.name == name);
        let is_own = |it: &Arc<Object>| {
            self.catalog.constrained_by(it).is_some_and(|owner| owner.id == table.id)
        };
        candidates.find(is_own).ok_or_else(|| {
            let table = &table.name;
            error!(UNDEFINED_OBJECT, "constraint \"{name}\" of relation \"{table}\" does not exist")
        })
    }

    /// As [`Draft::constraint`], with the wording of `RENAME` and `COMMENT`.
    pub(crate) fn named_constraint(&mut self, table: &Object, name: &str) -> Result<Arc<Object>> {
        self.constraint(table, name).map_err(|_| {
            error!(
                UNDEFINED_OBJECT,
                "constraint \"{name}\" for table \"{}\" does not exist", table.name
            )
        })
    }

    pub(crate) fn add_constraint(
        &mut self,
        id: ObjectId,
        written: &TableConstraint,
        is_only: bool,
    ) -> Result<()> {
        let table = self.get(id)?;
        let name = written.name.as_ref();
        for column in written.key().filter(|key| key.is_primary).iter().flat_map(|key| &key.columns)
        {
            column_of(&table, column)?;
        }
        let constraint = self.bind(|binder| binder.define_constraint(&table, written, name))?;
        let new = constraint.id;
        self.install(id, Object { create_sql: String::new(), ..constraint })?;
        self.hand_down(new, is_only)
    }

    /// Creates a constraint. A primary key also makes its columns `NOT NULL`, and if it can, it
    /// becomes the key by which the table is stored.
    fn install(&mut self, id: ObjectId, mut constraint: Object) -> Result<()> {
        if !self.get(id)?.create_sql.is_empty() {
            self.change(id, |_| {})?;
        }
        if let Item::UniqueKey(key) = &mut constraint.item
            && let Some(columns) = key.plain_columns().filter(|_| key.is_primary())
        {
            let table = self.get(id)?;
            let mut revision = self.revision(&table)?;
            for column in &columns {
                revision.columns[*column].column.nullable = false;
            }
            if key.timing() == Timing::NotDeferrable
                && !table.item.is_in_tree()
                && !self.is_row_id_needed(&table)
            {
                (revision.key, revision.key_name) = (columns, constraint.name.clone());
                key.durable = None;
            }
            self.revise(&revision)?;
            key.on = table_of(&*self.get(id)?)?.collection;
        }
        self.apply(Operation::Create(Arc::new(constraint)))
    }

    fn is_row_id_needed(&mut self, table: &Object) -> bool {
        let (versions, readers) = (table.item.versions(), self.pinned_readers(table));
        let plans = readers.iter().filter_map(|reader| reader.item.plan());
        plans.flat_map(|plan| &plan.relies_on).any(|reliance| {
            let version = versions.iter().find(|it| it.collection == reliance.collection);
            version.is_some_and(|it| reliance.columns.iter().any(|at| it.slots[*at].number == 0))
        })
    }

    /// Makes a unique index that of a constraint.
    pub(crate) fn adopt_index(
        &mut self,
        table: &Object,
        name: Option<&Ident>,
        index: &Ident,
        (is_primary, timing): (bool, Timing),
    ) -> Result<()> {
        let (schema, index) = (table.parent.unwrap_or(table.id), &index.value);
        let full_name = Name(Namespace::Relation(schema), index.clone());
        let Some(object) = self.bind(|binder| Ok(binder.binder.find(full_name)))? else {
            bail!(UNDEFINED_OBJECT, "index \"{index}\" does not exist");
        };
        let Item::UniqueKey(key) = &object.item else {
            bail!(WRONG_OBJECT_TYPE, "\"{index}\" is not a unique index");
        };
        let collection = table_of(table)?.collection;
        let problem = match key.constraint {
            Some(_) => Some("is already associated with a constraint".to_owned()),
            None => (key.on != collection)
                .then(|| format!("does not belong to table \"{}\"", table.name)),
        };
        if let Some(problem) = problem {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "index \"{index}\" {problem}");
        }
        if key.plain_columns().is_none() || key.form.predicate.is_some() {
            bail!(WRONG_OBJECT_TYPE, "index \"{index}\" has an expression or a predicate");
        }
        if is_primary && self.catalog.unique_keys(collection).any(|(_, it)| it.is_primary()) {
            return Err(second_primary_key(&table.name));
        }
        let name = name.map_or(index, |name| &name.value);
        if self.constraint(table, name).is_ok() {
            let table = &table.name;
            bail!(
                DUPLICATE_OBJECT,
                "constraint \"{name}\" for relation \"{table}\" already exists"
            );
        }
        let mut key = key.clone();
        key.constraint =
            Some(KeyConstraint { id: ObjectId(self.outer.new_id()), is_primary, timing });
        self.renew_entries(&mut key, table_of(table)?);
        let references = self.dependents(object.id);
        if timing != Timing::NotDeferrable && !references.is_empty() {
            return Err(Error::unsupported("a deferrable key that a foreign key references"));
        }
        self.apply_all(references.iter().chain([&object]).map(|it| Operation::Drop(it.id)))?;
        let (name, create_sql, item) = (name.clone(), String::new(), Item::UniqueKey(key));
        self.install(table.id, Object { name, create_sql, item, ..Object::clone(&object) })?;
        self.restore_references(references)
    }

    /// Creates foreign keys again, whose key or table has been built anew.
    pub(crate) fn restore_references(&mut self, references: Vec<Arc<Object>>) -> Result<()> {
        for reference in references {
            let mut reference = Arc::unwrap_or_clone(reference);
            if let Item::ForeignKey(key) = &mut reference.item {
                let child = self.get(reference.parent.unwrap_or(key.referenced_table))?;
                key.entry_arity = key.key.len() + table_of(&child)?.key_columns().len();
                key.durable = self.outer.new_shard(0);
            }
            self.apply(Operation::Create(Arc::new(reference)))?;
        }
        Ok(())
    }

    pub(crate) fn drop_constraint(
        &mut self,
        table: &Object,
        constraint: &Object,
        cascade: bool,
    ) -> Result<()> {
        let described = self.bind(|binder| Ok(binder.describe(table)))?;
        let subject = format!("constraint {} on {described}", constraint.name);
        let references: Vec<_> = self.dependents(constraint.id).iter().map(|it| it.id).collect();
        self.drop_dependents(&subject, &references, Vec::new(), cascade)?;
        self.apply(Operation::Drop(constraint.id))?;
        if !matches!(&constraint.item, Item::UniqueKey(key) if key.durable.is_none()) {
            return self.change(table.id, |_| {});
        }
        let mut revision = self.revision(&self.get(table.id)?)?;
        revision.key.clear();
        self.revise(&revision)
    }

    pub(crate) fn validate_constraint(&mut self, table: &Object, name: &Ident) -> Result<()> {
        let mut constraint = Arc::unwrap_or_clone(self.constraint(table, &name.value)?);
        match &mut constraint.item {
            Item::Check(check) => check.is_valid = true,
            Item::ForeignKey(key) => key.is_valid = true,
            _ => bail!(
                WRONG_OBJECT_TYPE,
                "constraint \"{}\" of relation \"{}\" is not a foreign key or check constraint",
                name.value,
                table.name
            ),
        }
        self.apply(Operation::Replace(Arc::new(constraint)))
    }

    pub(crate) fn set_timing(
        &mut self,
        table: &Object,
        name: &Ident,
        timing: Timing,
    ) -> Result<()> {
        let constraint = self.constraint(table, &name.value)?;
        let Item::ForeignKey(key) = &constraint.item else {
            bail!(
                WRONG_OBJECT_TYPE,
                "constraint \"{}\" of relation \"{}\" is not a foreign key constraint",
                name.value,
                table.name
            );
        };
        let key = freshet_catalog::ForeignKey { timing, ..key.clone() };
        self.change(constraint.id, |constraint| constraint.item = Item::ForeignKey(key))?;
        self.change(table.id, |_| {})
    }
}
