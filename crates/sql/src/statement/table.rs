//! `CREATE TABLE`.

use std::collections::HashSet;
use std::sync::Arc;

use freshet_catalog::{
    ColumnDefault, DefaultKind, Item, KeyConstraint as Constraint, Namespace, Object, Operation,
    Table, TableKey, Timing, UniqueKey,
};
use freshet_expr::Scalar;
use freshet_repr::{CollectionId, Column, Error, ObjectId, Result, Type, bail, error};
use sqlparser::ast::Spanned;

use super::create::Place;
use super::index::check_key;
use super::{StatementBinder, check_columns, column_numbers};
use crate::bind::{Assigned, Clause};
use crate::parse::syntax::{ColumnDefinition, CreateTable, KeyConstraint};
use crate::parse::{locate, type_name};

const SERIAL_TYPES: [&str; 6] =
    ["smallserial", "serial", "bigserial", "serial2", "serial4", "serial8"];

impl StatementBinder<'_> {
    /// The table, then its unique constraints.
    pub(super) fn create_table(&mut self, table: &CreateTable) -> Result<Vec<Operation>> {
        let CreateTable { name, columns: written, primary_key, unique_keys, retain_history } =
            table;
        let Some(place) = self.claim_in_schema(Namespace::Relation, name)? else {
            return Ok(Vec::new());
        };
        let columns = written.iter().map(|column| self.column(column));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        check_columns(&columns)?;
        let key = match primary_key {
            Some(key) => {
                let numbers = key_columns(key, &columns, "primary key")?;
                numbers.iter().for_each(|number| columns[*number].nullable = false);
                TableKey::Primary { columns: numbers }
            }
            None => TableKey::RowId,
        };
        let defaults = std::iter::zip(written, &columns)
            .map(|(written, column)| self.default(written, column));
        let defaults = defaults.collect::<Result<_>>()?;
        let collection = CollectionId(self.new_id());
        let durable = self.new_shard(*retain_history);
        let table = Table {
            collection,
            durable,
            columns,
            defaults,
            key,
            options: Default::default(),
            layout: None,
        };
        let constraints =
            self.unique_constraints(primary_key.as_ref(), unique_keys, &place, &table)?;
        Ok(std::iter::once(self.create(place, Item::Table(table))).chain(constraints).collect())
    }

    fn column(&mut self, written: &ColumnDefinition) -> Result<Column> {
        let type_name = type_name(&written.data_type)?.name;
        if SERIAL_TYPES.contains(&&*type_name.to_string()) {
            return Err(locate(
                Error::unsupported(format_args!("type {type_name}")),
                type_name.span(),
            ));
        }
        let name = written.name.value.clone();
        let (ty, typmod) = self.binder.data_type(&written.data_type)?;
        if matches!(ty.element().unwrap_or(&ty), Type::Void | Type::Unknown | Type::Record(_)) {
            bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {ty}");
        }
        Ok(Column { name, ty, typmod, nullable: !written.not_null })
    }

    fn default(
        &mut self,
        written: &ColumnDefinition,
        column: &Column,
    ) -> Result<Option<ColumnDefault>> {
        let Some((value, span)) = &written.default else { return Ok(None) };
        let (value, _) =
            self.binder.standalone(value, Clause::Default, None, Assigned::Column(column))?;
        let (id, sql) = (ObjectId(self.new_id()), self.statement.excerpt(*span).to_owned());
        Ok(Some(ColumnDefault { id, sql, value, kind: DefaultKind::Plain }))
    }

    fn unique_constraints(
        &mut self,
        primary: Option<&KeyConstraint>,
        keys: &[KeyConstraint],
        place: &Place,
        table: &Table,
    ) -> Result<Vec<Operation>> {
        let mut seen = HashSet::new();
        let mut operations = Vec::new();
        let primary = primary.into_iter().map(|key| (key, true));
        for (key, is_primary) in primary.chain(keys.iter().map(|key| (key, false))) {
            let numbers = key_columns(key, &table.columns, "unique")?;
            if !seen.insert(numbers.clone()) && key.name.is_none() {
                continue;
            }
            let columns: Vec<_> =
                numbers.iter().map(|number| table.columns[*number].clone()).collect();
            let names: Vec<_> = columns.iter().map(|column| &*column.name).collect();
            let Place { id, parent, name } = match is_primary {
                true => self.key_place(key, place, "", "pkey")?,
                false => self.key_place(key, place, &names.join("_"), "key")?,
            };
            let key = numbers.into_iter().map(Scalar::Column).collect();
            let unique = UniqueKey {
                constraint: Some(Constraint {
                    id: ObjectId(self.new_id()),
                    is_primary,
                    timing: Timing::NotDeferrable,
                }),
                durable: (!is_primary).then(|| self.new_shard(0)),
                ..self.unique_key(table.collection, key, columns)
            };
            operations.push(Operation::Create(Arc::new(Object {
                id,
                parent: Some(parent),
                name,
                create_sql: self.statement.text().to_owned(),
                depends_on: [place.id].into(),
                comments: Default::default(),
                item: Item::UniqueKey(unique),
            })));
        }
        Ok(operations)
    }

    /// A key shares its names with relations, as its index does in PostgreSQL.
    fn key_place(
        &mut self,
        key: &KeyConstraint,
        table: &Place,
        columns: &str,
        label: &str,
    ) -> Result<Place> {
        let name = match &key.name {
            Some(name) => name.value.clone(),
            None => self.generate_name(table.parent, (&table.name, columns, label)),
        };
        let place = self.claim(Namespace::Relation, (table.parent, name), false)?;
        place.ok_or_else(|| Error::internal("a constraint was skipped"))
    }
}

fn key_columns(key: &KeyConstraint, columns: &[Column], kind: &str) -> Result<Vec<usize>> {
    let numbers = column_numbers(
        columns,
        &key.columns,
        |name| error!(UNDEFINED_COLUMN, "column \"{name}\" named in key does not exist"),
        |name| error!(DUPLICATE_COLUMN, "column \"{name}\" appears twice in {kind} constraint"),
    )?;
    check_key(numbers.iter().map(|number| &columns[*number])).map(|()| numbers)
}
