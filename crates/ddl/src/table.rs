//! `CREATE TABLE` and `CREATE TABLE AS`.

mod attach;
mod partition;
mod truncate;

use std::sync::Arc;

use freshet_catalog::{
    ColumnDefault, DefaultKind, Item, Namespace, Object, Operation, Table, TableKey, TableOptions,
    Timing,
};
use freshet_repr::{CollectionId, Column, Result, bail};
use freshet_syntax::locate;
use freshet_syntax::syntax::{
    ColumnDefinition, ColumnValue, ConstraintKind, CreateTable, CreateTableAs, Persistence,
    TableConstraint, TableElement, TableHeading,
};

use self::attach::check_placement;
use super::column::{DefinedColumn, check_storable};
use super::constraint::{key_columns, second_primary_key};
use super::create::Place;
use super::like::Model;
use super::view::name_columns;
use super::{StatementBinder, check_columns, plain_columns};
use crate::{Command, Write, WriteKind};

impl StatementBinder<'_> {
    /// The sequences of its columns, the table, and then its constraints.
    pub(crate) fn create_table(&mut self, create: &CreateTable) -> Result<Vec<Operation>> {
        let mut operations = Vec::new();
        let Some(place) = self.table_place(&create.heading, &mut operations)? else {
            return Ok(Vec::new());
        };
        let (mut defined, mut constraints) = (Vec::new(), Vec::new());
        let (mut generated, mut models) = (Vec::new(), Vec::new());
        let parent = create
            .partition_of
            .as_ref()
            .map(|it| self.binder.own_relation(&it.parent))
            .transpose()?;
        if let Some(parent) = &parent {
            if !matches!(parent.item, Item::Table(_)) {
                bail!(
                    WRONG_OBJECT_TYPE,
                    "inherited relation \"{}\" is not a table or foreign table",
                    parent.name
                );
            }
            let is_temporary =
                self.context.catalog.get(place.parent).is_none_or(|it| it.is_temporary_schema());
            check_placement(self.context.catalog, parent, (is_temporary, "create"))?;
            defined = self.copy_columns(&Model::of_parent(parent), &place, 0)?;
        }
        for element in &create.elements {
            match element {
                TableElement::Column(column) if parent.is_some() => {
                    self.refine_column(&mut defined, column)?;
                    constraints.extend(&column.constraints);
                }
                TableElement::Column(column) => {
                    if let Some(ColumnValue::Generated(value, span)) = &column.value {
                        generated.push((defined.len(), value, *span));
                    }
                    defined.push(self.define_column(&place, defined.len(), column)?);
                    constraints.extend(&column.constraints);
                }
                TableElement::Constraint(constraint) => constraints.push(&**constraint),
                TableElement::Like(like) => {
                    let (model, first) = (self.model(like)?, defined.len());
                    defined.extend(self.copy_columns(&model, &place, first)?);
                    models.push((model, first));
                }
            }
        }
        let mut table = self.new_table(&create.heading, Vec::new());
        for DefinedColumn { column, default, sequence } in defined {
            table.columns.push(column);
            table.defaults.push(default);
            operations.extend(sequence);
        }
        check_columns(&table.columns)?;
        let numbers: Vec<_> = generated.iter().map(|(number, ..)| *number).collect();
        for (number, value, span) in generated {
            let generation = self.generation((&place.name, &table), number, &numbers, value, span);
            table.defaults[number] = Some(generation?);
        }
        let copied_keys = models.iter().filter_map(|(model, first)| self.model_key(model, *first));
        let copied_keys = copied_keys.collect();
        set_primary_key(&place.name, &mut table, &constraints, copied_keys)?;
        if let Some(written) = &create.partition_by {
            table.partitioning = Some(Box::new(self.partitioning(written, &place.name, &table)?));
        }
        if let Some((parent, written)) = parent.as_ref().zip(create.partition_of.as_ref()) {
            table.partition =
                Some(Box::new(self.partition(&place.name, parent, &written.bound)?));
        }
        if table.partitioning.is_some() || table.partition.is_some() {
            table.key = TableKey::RowId;
        }

        let table = Arc::new(self.new_object(place, Item::Table(table)));
        operations.push(Operation::Create(Arc::clone(&table)));
        let mut catalog = self.context.catalog.clone();
        operations.iter().try_for_each(|operation| catalog.apply(operation))?;
        self.add_constraints(&mut catalog, &table, constraints, &mut operations)?;
        for (model, first) in &models {
            self.copy_constraints(&mut catalog, (model, *first), &table, &mut operations)?;
        }
        for original in parent.iter().flat_map(|parent| self.context.catalog.heritage(parent)) {
            self.bequeath(&mut catalog, original, &table, &mut operations)?;
        }
        Ok(operations)
    }

    /// Applies what a new partition says of a column that it inherits.
    fn refine_column(
        &mut self,
        defined: &mut [DefinedColumn],
        written: &ColumnDefinition,
    ) -> Result<()> {
        let Some(DefinedColumn { column, default, .. }) =
            defined.iter_mut().find(|it| it.column.name == written.name.value)
        else {
            bail!(UNDEFINED_COLUMN, "column \"{}\" does not exist", written.name.value);
        };
        column.nullable &= written.not_null != Some(true);
        match (&written.value, &*default) {
            (None, _) => {}
            (
                Some(ColumnValue::Default(value, span)),
                None | Some(ColumnDefault { kind: DefaultKind::Plain, .. }),
            ) => *default = Some(self.column_default(column, value, *span)?),
            _ => bail!(
                FEATURE_NOT_SUPPORTED,
                "a partition cannot have generated or identity columns of its own"
            ),
        }
        Ok(())
    }

    pub(crate) fn create_table_as(
        &mut self,
        create: &CreateTableAs,
        (query, columns): crate::Described,
    ) -> Result<Command> {
        const TAG: &str = "CREATE TABLE AS";
        let (with, source) = match query {
            Command::Select { relation, as_of: None, .. } => (Vec::new(), relation),
            Command::SelectAfter { with, relation } => (with, relation),
            _ => bail!(FEATURE_NOT_SUPPORTED, "AS OF in CREATE TABLE AS is not supported"),
        };
        let mut operations = Vec::new();
        let Some(place) = self.table_place(&create.heading, &mut operations)? else {
            return Ok(Command::Ddl { operations: Vec::new(), tag: TAG });
        };
        let mut columns = plain_columns(columns.unwrap_or_default());
        name_columns(&mut columns, &create.columns)?;
        // The table keeps the query's rows, and nothing else of it.
        self.binder.dependencies.clear();
        for column in &mut columns {
            column.nullable = true;
            check_storable(column)?;
            self.depend_on_type(&column.ty);
        }
        let table = Item::Table(self.new_table(&create.heading, columns));
        let table = Arc::new(self.new_object(place, table));
        operations.push(Operation::Create(Arc::clone(&table)));
        if !create.with_data {
            return Ok(Command::Ddl { operations, tag: TAG });
        }
        let fill = Write { with, ..Write::new(table, WriteKind::Insert, source) };
        Ok(Command::CreateTableAs { operations, fill })
    }

    fn table_place(
        &mut self,
        TableHeading { name, persistence, on_commit, .. }: &TableHeading,
        operations: &mut Vec<Operation>,
    ) -> Result<Option<Place>> {
        let home = self.home(&name.name, *persistence == Persistence::Temporary, operations)?;
        if on_commit.is_some() && !home.is_temporary {
            bail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables");
        }
        if *persistence == Persistence::Unlogged && home.is_temporary {
            bail!(
                INVALID_TABLE_DEFINITION,
                "only temporary relations may be created in temporary schemas"
            );
        }
        self.claim(Namespace::Relation, (home.schema, home.name), name.if_not_exists)
    }

    fn new_table(&self, heading: &TableHeading, columns: Vec<Column>) -> Table {
        Table {
            collection: CollectionId(self.new_id()),
            durable: self.new_shard(heading.storage.retain_history),
            defaults: vec![None; columns.len()],
            columns,
            key: TableKey::RowId,
            layout: None,
            origin: None,
            partitioning: None,
            partition: None,
            options: TableOptions {
                storage: heading.storage.parameters.clone(),
                unlogged: heading.persistence == Persistence::Unlogged,
                on_commit: heading.on_commit.unwrap_or_default(),
                suspended_keys: Default::default(),
            },
        }
    }

    /// Checks come first and foreign keys last, which may reference the table's own keys.
    fn add_constraints(
        &mut self,
        catalog: &mut freshet_catalog::Catalog,
        table: &Object,
        mut constraints: Vec<&TableConstraint>,
        operations: &mut Vec<Operation>,
    ) -> Result<()> {
        constraints.sort_by_key(|constraint| match &constraint.kind {
            ConstraintKind::Check(_) => 0,
            ConstraintKind::Key(key) => 2 - u8::from(key.is_primary),
            ConstraintKind::ForeignKey(_) => 3,
        });
        for (index, constraint) in constraints.iter().enumerate() {
            let twin = |other: &&&TableConstraint| is_same_key(constraint, other);
            if constraints[..index].iter().any(|other| twin(&other)) {
                continue;
            }
            // Equal keys make one, which has the first name that any of them has.
            let name = constraints[index..].iter().filter(twin).find_map(|it| it.name.as_ref());
            let name = name.or(constraint.name.as_ref());
            let mut object =
                self.within(catalog, |this| this.define_constraint(table, constraint, name))?;
            match &mut object.item {
                Item::Check(check) => check.is_valid = true,
                Item::ForeignKey(key) => key.is_valid = true,
                _ => {}
            }
            let operation = Operation::Create(Arc::new(object));
            catalog.apply(&operation)?;
            operations.push(operation);
        }
        Ok(())
    }
}

fn is_same_key(first: &TableConstraint, second: &TableConstraint) -> bool {
    let Some((one, other)) = first.key().zip(second.key()) else { return false };
    first.timing == second.timing
        && (&one.columns, &one.include) == (&other.columns, &other.include)
        && one.nulls_distinct == other.nulls_distinct
}

/// Rows are stored by the primary key, unless it may be deferred and so hold duplicates for a while.
fn set_primary_key(
    name: &str,
    table: &mut Table,
    constraints: &[&TableConstraint],
    mut keys: Vec<(Vec<usize>, Timing)>,
) -> Result<()> {
    for constraint in constraints {
        let Some(key) = constraint.key().filter(|key| key.is_primary) else { continue };
        if !keys.is_empty() {
            return Err(locate(second_primary_key(name), constraint.span));
        }
        keys.push((key_columns(key, &table.columns)?, constraint.timing));
    }
    let Some((columns, timing)) = keys.pop() else { return Ok(()) };
    if !keys.is_empty() {
        return Err(second_primary_key(name));
    }
    columns.iter().for_each(|column| table.columns[*column].nullable = false);
    if timing == Timing::NotDeferrable {
        table.key = TableKey::Primary { columns };
    }
    Ok(())
}
