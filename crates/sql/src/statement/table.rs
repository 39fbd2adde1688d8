//! `CREATE TABLE`.

use freshet_catalog::{ColumnDefault, Item, Namespace, Operation, Table, TableKey};
use freshet_repr::{CollectionId, Column, Error, Result, Type, bail, error};
use sqlparser::ast::Spanned;

use super::create::Place;
use super::index::check_key_type;
use super::{StatementBinder, check_columns, column_numbers};
use crate::bind::{Assigned, Clause};
use crate::parse::syntax::{ColumnDefinition, CreateTable, PrimaryKey};
use crate::parse::{locate, type_name};

const SERIAL_TYPES: [&str; 6] =
    ["smallserial", "serial", "bigserial", "serial2", "serial4", "serial8"];

impl StatementBinder<'_> {
    pub(super) fn create_table(&mut self, table: &CreateTable) -> Result<Option<Operation>> {
        let CreateTable { name, columns: written, primary_key, retain_history } = table;
        let Some(place) = self.claim_in_schema(Namespace::Relation, name)? else { return Ok(None) };
        let columns = written.iter().map(|column| self.column(column));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        check_columns(&columns)?;
        let key = match primary_key {
            Some(key) => self.primary_key(key, &place, &mut columns)?,
            None => TableKey::RowId,
        };
        let defaults = std::iter::zip(written, &columns)
            .map(|(written, column)| self.default(written, column));
        let defaults = defaults.collect::<Result<_>>()?;
        let collection = CollectionId(self.new_id());
        let durable = self.new_shard(*retain_history);
        let table = Table { collection, durable, columns, defaults, key };
        Ok(Some(self.create(place, Item::Table(table))))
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
        Ok(Some(ColumnDefault { sql: self.statement.excerpt(*span).to_owned(), value }))
    }

    fn primary_key(
        &mut self,
        key: &PrimaryKey,
        table: &Place,
        columns: &mut [Column],
    ) -> Result<TableKey> {
        let numbers = column_numbers(
            columns,
            &key.columns,
            |name| error!(UNDEFINED_COLUMN, "column \"{name}\" named in key does not exist"),
            |name| {
                error!(
                    DUPLICATE_COLUMN,
                    "column \"{name}\" appears twice in primary key constraint"
                )
            },
        )?;
        for number in &numbers {
            check_key_type(&columns[*number].ty)?;
            columns[*number].nullable = false;
        }
        let name = match &key.name {
            Some(name) => name.value.clone(),
            None => self.generate_name(table.parent, (&table.name, "", "pkey"), |_| false),
        };
        Ok(TableKey::Primary { name, columns: numbers })
    }
}
