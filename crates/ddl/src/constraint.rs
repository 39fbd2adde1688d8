//! The constraints of a table.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::{Assigned, Clause, RowScope};
use freshet_catalog::{
    Action, Check, ForeignKey, IndexForm, Item, KeyConstraint, Name, Namespace, Object, Table,
    Timing, UniqueKey,
};
use freshet_expr::{CastContext, Scalar, Volatility};
use freshet_repr::{Column, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::ast::{Expr, Ident};
use freshet_syntax::syntax::{ConstraintKind, KeyDefinition, Reference, TableConstraint};

use super::create::Place;
use super::index::check_key;
use super::{StatementBinder, column_numbers};
use crate::table_of;

pub(crate) fn second_primary_key(table: &str) -> Error {
    error!(INVALID_TABLE_DEFINITION, "multiple primary keys for table \"{table}\" are not allowed")
}

fn missing_in_key(name: &str) -> Error {
    error!(UNDEFINED_COLUMN, "column \"{name}\" named in key does not exist")
}

pub(crate) fn key_columns(key: &KeyDefinition, columns: &[Column]) -> Result<Vec<usize>> {
    let kind = if key.is_primary { "primary key" } else { "unique" };
    let numbers = column_numbers(columns, &key.columns, missing_in_key, |name| {
        error!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {kind} constraint")
    })?;
    check_key(numbers.iter().map(|number| &columns[*number])).map(|()| numbers)
}

/// For a list that may name a column twice.
pub(crate) fn find_columns(
    columns: &[Column],
    names: &[Ident],
    missing: impl Fn(&str) -> Error,
) -> Result<Vec<usize>> {
    let find = |name: &Ident| {
        let number = columns.iter().position(|column| column.name == name.value);
        number.ok_or_else(|| missing(&name.value))
    };
    names.iter().map(find).collect()
}

/// The middle of a generated name.
pub(crate) fn joined_names<'a>(
    table: &Table,
    columns: impl IntoIterator<Item = &'a usize>,
) -> String {
    let names: Vec<_> = columns.into_iter().map(|column| &*table.columns[*column].name).collect();
    names.join("_")
}

impl StatementBinder<'_> {
    /// The object for a constraint of `table`, which must be in the catalog as it is. The columns of
    /// a primary key are `NOT NULL` already. If the table is stored by them, the key gets no shard.
    pub(crate) fn define_constraint(
        &mut self,
        table: &Object,
        constraint: &TableConstraint,
        name: Option<&Ident>,
    ) -> Result<Object> {
        let name = name.map(|name| &*name.value);
        self.binder.reads.constrained.insert(table_of(table)?.collection);
        let before = std::mem::replace(&mut self.binder.dependencies, BTreeSet::from([table.id]));
        let (place, item) = match &constraint.kind {
            ConstraintKind::Key(key) => self.key_constraint(table, name, key, constraint.timing)?,
            ConstraintKind::Check(condition) => {
                self.check(table, name, condition, constraint.is_valid)?
            }
            ConstraintKind::ForeignKey(reference) => {
                self.foreign_key(table, name, reference, constraint)?
            }
        };
        let object = self.new_object(place, item);
        self.binder.dependencies = before;
        Ok(object)
    }

    pub(crate) fn has_constraint(&mut self, table: &Object, name: &str) -> bool {
        let keys = table.item.relation().map(|(id, _)| self.context.catalog.unique_keys(id));
        let mut keys = keys.into_iter().flatten();
        keys.any(|(object, key)| key.constraint.is_some() && object.name == name)
            || self.binder.find(Name(Namespace::Constraint(table.id), name.to_owned())).is_some()
    }

    /// The name that was given, or else one made of `columns` and `label`. With `is_index` it is a
    /// relation's name as well.
    pub(crate) fn constraint_place(
        &mut self,
        table: &Object,
        name: Option<&str>,
        (columns, label): (&str, &str),
        is_index: bool,
    ) -> Result<Place> {
        let schema = table.parent.ok_or_else(|| Error::internal("a table has no schema"))?;
        let name = match name {
            Some(name) => name.to_owned(),
            None => super::create::make_up_name((&table.name, columns, label), |name| {
                let relation = Name(Namespace::Relation(schema), name.to_owned());
                !self.has_constraint(table, name)
                    && self.context.catalog.constraints_named(schema, name).next().is_none()
                    && (!is_index || self.is_free(&relation))
            }),
        };
        let place = match is_index {
            true => self.claim_relation(schema, name)?,
            false => Place { id: ObjectId(self.new_id()), parent: table.id, name },
        };
        if self.has_constraint(table, &place.name) {
            let (name, table) = (&place.name, &table.name);
            bail!(
                DUPLICATE_OBJECT,
                "constraint \"{name}\" for relation \"{table}\" already exists"
            );
        }
        Ok(place)
    }

    fn key_constraint(
        &mut self,
        object: &Object,
        name: Option<&str>,
        key: &KeyDefinition,
        timing: Timing,
    ) -> Result<(Place, Item)> {
        let table = table_of(object)?;
        let numbers = key_columns(key, &table.columns)?;
        let include = find_columns(&table.columns, &key.include, missing_in_key)?;
        let mut others = self.context.catalog.unique_keys(table.collection);
        if key.is_primary && others.any(|(_, other)| other.is_primary()) {
            return Err(second_primary_key(&object.name));
        }
        let middle = joined_names(table, numbers.iter().chain(&include));
        let parts = if key.is_primary { ("", "pkey") } else { (&*middle, "key") };
        let place = self.constraint_place(object, name, parts, true)?;
        let columns = numbers.iter().map(|number| table.columns[*number].clone()).collect();
        let parts = numbers.into_iter().map(Scalar::Column).collect();
        let unique = UniqueKey {
            nulls_distinct: key.nulls_distinct,
            form: IndexForm { include, options: key.parameters.clone(), ..IndexForm::default() },
            ..self.unique_key(table, parts, columns, Some((key.is_primary, timing)))
        };
        Ok((place, Item::UniqueKey(unique)))
    }

    /// For a constraint, `kind` says whether it is the primary key, and when it is checked.
    pub(crate) fn unique_key(
        &self,
        table: &Table,
        key: Vec<Scalar>,
        columns: Vec<Column>,
        kind: Option<(bool, Timing)>,
    ) -> UniqueKey {
        let table_key: Vec<_> = table.key_columns().into_iter().map(Scalar::Column).collect();
        let stores_table = kind == Some((true, Timing::NotDeferrable)) && key == table_key;
        let is_deferrable = kind.is_some_and(|(_, timing)| timing != Timing::NotDeferrable);
        UniqueKey {
            on: table.collection,
            entry_key: key.len() + if is_deferrable { table_key.len() } else { 0 },
            key,
            columns,
            time_zone: self.context.context.time_zone().name().to_owned(),
            durable: (!stores_table).then(|| self.new_shard(0)),
            constraint: kind.map(|(is_primary, timing)| KeyConstraint {
                id: ObjectId(self.new_id()),
                is_primary,
                timing,
            }),
            nulls_distinct: true,
            form: IndexForm::default(),
        }
    }

    fn check(
        &mut self,
        object: &Object,
        name: Option<&str>,
        condition: &Expr,
        is_valid: bool,
    ) -> Result<(Place, Item)> {
        let table = table_of(object)?;
        let scope =
            RowScope { name: &object.name, columns: &table.columns, object: Some(object.id) };
        let (condition, _) =
            self.binder.standalone(condition, Clause::Check, Some(&scope), Assigned::Condition)?;
        let support = condition.support();
        let middle = joined_names(table, support.iter().filter(|_| support.len() == 1));
        let place = self.constraint_place(object, name, (&middle, "check"), false)?;
        Ok((place, Item::Check(Check { condition, is_valid })))
    }

    fn foreign_key(
        &mut self,
        object: &Object,
        name: Option<&str>,
        reference: &Reference,
        constraint: &TableConstraint,
    ) -> Result<(Place, Item)> {
        let table = table_of(object)?;
        let target = self.referenced_table(object, reference)?;
        let parent = table_of(&target)?;
        let columns = find_columns(&table.columns, &reference.columns, missing_in_reference)?;
        let set_on_delete =
            find_columns(&table.columns, &reference.set_on_delete, missing_in_reference)?;
        if let Some(stray) = set_on_delete.iter().find(|column| !columns.contains(column)) {
            bail!(
                INVALID_COLUMN_REFERENCE,
                "column \"{}\" referenced in ON DELETE SET action must be part of foreign key",
                table.columns[*stray].name
            );
        }
        let (referenced_key, key_order, referenced_columns) =
            self.referenced_key(&target, &reference.referenced)?;
        self.binder.needs.add_at(
            freshet_catalog::Privileges::REFERENCES,
            &target,
            referenced_columns.iter().copied(),
        );
        if columns.iter().any(|column| table.is_generated(*column)) {
            check_actions_on_generated(reference)?;
        }
        if columns.len() != referenced_columns.len() {
            bail!(
                INVALID_FOREIGN_KEY,
                "number of referencing and referenced columns for foreign key disagree"
            );
        }
        let middle = joined_names(table, &columns);
        let place = self.constraint_place(object, name, (&middle, "fkey"), false)?;
        let pairs = key_order.iter().filter_map(|referenced| {
            let at = referenced_columns.iter().position(|other| other == referenced)?;
            Some((columns[at], &parent.columns[*referenced]))
        });
        let key = pairs.map(|(own, to)| comparable(&place.name, (own, &table.columns[own]), to));
        let key = key.collect::<Result<Vec<_>>>()?;
        self.binder.dependencies.extend([target.id, referenced_key]);
        self.binder.reads.objects.insert(referenced_key);
        let key = ForeignKey {
            columns,
            referenced_table: target.id,
            referenced_columns,
            referenced_key,
            entry_arity: key.len() + table.key_columns().len(),
            key,
            durable: self.new_shard(0),
            match_full: reference.match_full,
            on_update: reference.on_update,
            on_delete: reference.on_delete,
            set_on_delete,
            timing: constraint.timing,
            is_valid: constraint.is_valid,
        };
        Ok((place, Item::ForeignKey(key)))
    }

    fn referenced_table(&mut self, table: &Object, reference: &Reference) -> Result<Arc<Object>> {
        let (catalog, target) = (self.context.catalog, self.binder.relation(&reference.table)?);
        let Item::Table(parent) = &target.item else {
            bail!(WRONG_OBJECT_TYPE, "referenced relation \"{}\" is not a table", target.name);
        };
        let is_unlogged = table_of(table)?.options.unlogged;
        let (own, allowed) = match (catalog.is_temporary(table), catalog.is_temporary(&target)) {
            (true, false) => ("temporary", "temporary"),
            (false, true) if is_unlogged => ("unlogged", "permanent or unlogged"),
            (false, true) => ("permanent", "permanent"),
            (false, false) if parent.options.unlogged && !is_unlogged => ("permanent", "permanent"),
            _ => return Ok(target),
        };
        bail!(
            INVALID_TABLE_DEFINITION,
            "constraints on {own} tables may reference only {allowed} tables"
        )
    }

    /// The key over the columns that `names` lists, its columns, and those columns as listed.
    fn referenced_key(
        &self,
        target: &Object,
        names: &[Ident],
    ) -> Result<(ObjectId, Vec<usize>, Vec<usize>)> {
        let (table, name) = (table_of(target)?, &target.name);
        let listed = find_columns(&table.columns, names, missing_in_reference)?;
        let wanted = BTreeSet::from_iter(&listed);
        if wanted.len() < listed.len() {
            bail!(
                INVALID_FOREIGN_KEY,
                "foreign key referenced-columns list must not contain duplicates"
            );
        }
        let keys =
            self.context.catalog.unique_keys(table.collection).filter_map(|(object, key)| {
                let columns = key.plain_columns().filter(|_| key.form.predicate.is_none())?;
                let fits = match names {
                    [] => key.is_primary(),
                    _ => columns.len() == listed.len() && BTreeSet::from_iter(&columns) == wanted,
                };
                fits.then(|| (key.timing() != Timing::NotDeferrable, object.id, columns))
            });
        match (keys.min(), names) {
            (Some((false, id, columns)), []) => Ok((id, columns.clone(), columns)),
            (Some((false, id, columns)), _) => Ok((id, columns, listed)),
            (Some(_), _) => bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "cannot use a deferrable {} for referenced table \"{name}\"",
                if names.is_empty() { "primary key" } else { "unique constraint" }
            ),
            (None, []) => {
                bail!(UNDEFINED_OBJECT, "there is no primary key for referenced table \"{name}\"")
            }
            (None, _) => bail!(
                INVALID_FOREIGN_KEY,
                "there is no unique constraint matching given keys for referenced table \"{name}\""
            ),
        }
    }
}

fn missing_in_reference(name: &str) -> Error {
    error!(
        UNDEFINED_COLUMN,
        "column \"{name}\" referenced in foreign key constraint does not exist"
    )
}

fn check_actions_on_generated(reference: &Reference) -> Result<()> {
    let event = match (reference.on_update, reference.on_delete) {
        (Action::Cascade | Action::SetNull | Action::SetDefault, _) => "UPDATE",
        (_, Action::SetNull | Action::SetDefault) => "DELETE",
        _ => return Ok(()),
    };
    bail!(
        SYNTAX_ERROR,
        "invalid ON {event} action for foreign key constraint containing generated column"
    )
}

/// A referencing column as a value that equals those of the referenced column that it should.
pub(crate) fn comparable(
    constraint: &str,
    (number, own): (usize, &Column),
    referenced: &Column,
) -> Result<Scalar> {
    let (value, from, to) = (Scalar::Column(number), &own.ty, &referenced.ty);
    let both = |test: fn(&Type) -> bool| test(from) && test(to);
    // These have one kind of datum, and a cast could overflow where a comparison finds no match.
    if from == to
        || both(|ty| matches!(ty, Type::Int2 | Type::Int4 | Type::Int8))
        || both(|ty| matches!(ty, Type::Float4 | Type::Float8))
    {
        return Ok(value);
    }
    let cast = freshet_expr::cast(value, from, to, -1, CastContext::Implicit);
    match cast.filter(|_| to.element().is_none()) {
        Some(cast) if cast.volatility() == Volatility::Immutable => Ok(cast),
        _ if both(|ty| matches!(ty, Type::Date | Type::Timestamp | Type::TimestampTz)) => {
            Err(Error::unsupported(format_args!("a foreign key from {from} to {to}")))
        }
        _ => Err(error!(
            DATATYPE_MISMATCH,
            "foreign key constraint \"{constraint}\" cannot be implemented"
        )
        .with_detail(format!(
            "Key columns \"{}\" and \"{}\" are of incompatible types: {from} and {to}.",
            own.name, referenced.name
        ))),
    }
}
