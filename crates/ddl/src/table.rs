//! Tables.
//!
//! `CREATE TABLE t (id serial PRIMARY KEY, n int CHECK (n > 0))` makes four objects, in this order:
//! the sequence, the table, the check and the key. `ALTER TABLE` starts in [`alter`].

pub mod alter;
mod attach;
pub mod carry;
pub mod column;
pub mod constraint;
pub mod default;
mod like;
pub mod partition;
mod retype;
pub mod revision;
pub mod show;
pub mod truncate;
mod tuning;

use std::collections::BTreeSet;

use freshet_bind::object::{check_columns, table_of, unknown_column};
use freshet_bind::{Bound, Command, Write, WriteKind, plain_columns};
use freshet_catalog::{Catalog, DefaultKind, Item, Object, Table, TableKey, TableOptions, Timing};
use freshet_expr::Scalar;
use freshet_repr::{CollectionId, Column, Datum, Error, ObjectId, Result, Type, bail};
use freshet_syntax::tree::{
    ColumnDefinition, ColumnValue, ConstraintKind, CreateTable, CreateTableAs, Persistence,
    TableConstraint, TableElement, TableHeading, locate,
};

use crate::draft::Draft;
use crate::object::create::{Place, check_creations, create_at, new_object};
use crate::schema::creation_target;
use crate::table::attach::check_placement;
use crate::table::column::{DefinedColumn, check_storable, define_column, depend_on_type};
use crate::table::constraint::{define_constraint, key_columns, mark_valid, second_primary_key};
use crate::table::default::{column_default, generation_of};
use crate::table::like::{
    LikeSource, copied_primary_key, copy_columns, copy_constraints, like_source,
};
use crate::table::partition::{bind_partition, bind_partitioning, inherit_all};
use crate::view::name_columns;

/// The sequences of its columns, the table, and then its constraints.
pub fn create(draft: &mut Draft<'_>, create: &CreateTable) -> Result<()> {
    let Some(place) = table_place(draft, &create.heading)? else {
        return Ok(());
    };
    let (mut defined, mut constraints) = (Vec::new(), Vec::new());
    let (mut generated, mut likes) = (Vec::new(), Vec::new());
    let parent =
        create.partition_of.as_ref().map(|it| draft.own_relation(&it.parent)).transpose()?;
    if let Some(parent) = &parent {
        if !matches!(parent.item, Item::Table(_)) {
            bail!(
                WRONG_OBJECT_TYPE,
                "inherited relation \"{}\" is not a table or foreign table",
                parent.name
            );
        }
        let is_temporary =
            draft.catalog.get(place.parent).is_none_or(|it| it.is_temporary_schema());
        check_placement(&draft.catalog, parent, (is_temporary, "create"))?;
        defined = copy_columns(draft, &LikeSource::of_parent(parent), &place)?;
    }
    for element in &create.elements {
        match element {
            TableElement::Column(column) if parent.is_some() => {
                refine_column(draft, &mut defined, column)?;
                constraints.extend(&column.constraints);
            }
            TableElement::Column(column) => {
                if let Some(ColumnValue::Generated(value)) = &column.value {
                    generated.push((defined.len(), value));
                }
                defined.push(define_column(draft, &place, defined.len(), column)?);
                constraints.extend(&column.constraints);
            }
            TableElement::Constraint(constraint) => constraints.push(&**constraint),
            TableElement::Like(like) => {
                let source = like_source(draft, like, defined.len())?;
                defined.extend(copy_columns(draft, &source, &place)?);
                likes.push(source);
            }
        }
    }
    let (columns, defaults) = defined.into_iter().map(|it| (it.column, it.default)).unzip();
    let mut table = Table { defaults, ..table_with_heading(draft, &create.heading, columns) };
    check_columns(&table.columns)?;
    let numbers: Vec<_> = generated.iter().map(|(number, ..)| *number).collect();
    for (number, value) in generated {
        let generation = generation_of(draft, (&place.name, &table), number, &numbers, value)?;
        table.defaults[number] = Some(generation);
    }
    let copied_keys = likes.iter().filter_map(|like| copied_primary_key(draft, like)).collect();

    set_primary_key(&draft.catalog, &place.name, &mut table, &constraints, copied_keys)?;
    if let Some(written) = &create.partition_by {
        table.partitioning =
            Some(Box::new(bind_partitioning(draft, written, &place.name, &table)?));
    }
    if let Some((parent, written)) = parent.as_ref().zip(create.partition_of.as_ref()) {
        table.partition =
            Some(Box::new(bind_partition(draft, &place.name, parent, &written.bound)?));
    }
    if table.partitioning.is_some() || table.partition.is_some() {
        table.key = TableKey::RowId;
    }

    let table = new_object(draft, place, Item::Table(table));
    draft.create(table.clone())?;
    add_constraints(draft, &table, constraints)?;
    likes.iter().try_for_each(|like| copy_constraints(draft, like, &table))?;
    parent.map_or(Ok(()), |parent| inherit_all(draft, &parent, &table))
}

pub fn create_as(draft: &mut Draft<'_>, create: &CreateTableAs, query: &Bound) -> Result<Command> {
    const TAG: &str = "CREATE TABLE AS";
    draft.reads.extend(&query.reads);
    let (with, source) = if let Command::SelectAfter { with, relation } = &query.command {
        (with.clone(), relation.clone())
    } else if let Command::Select { relation, as_of: None, .. } = &query.command {
        (Vec::new(), relation.clone())
    } else {
        return Err(Error::unsupported("AS OF in CREATE TABLE AS"));
    };
    let Some(place) = table_place(draft, &create.heading)? else { return Ok(draft.command(TAG)) };
    let mut columns = plain_columns(query.columns.clone().unwrap_or_default());
    name_columns(&mut columns, &create.columns)?;
    for column in &mut columns {
        column.nullable = true;
        check_storable(column)?;
        depend_on_type(draft, &column.ty);
    }
    let (id, table) = (place.id, table_with_heading(draft, &create.heading, columns));
    create_at(draft, place, Item::Table(table))?;
    check_creations(draft)?;
    if !create.with_data {
        return Ok(draft.command(TAG));
    }
    let fill = Write { with, ..Write::new(draft.get(id)?, WriteKind::Insert, source) };
    Ok(Command::CreateTableAs { operations: draft.operations().cloned().collect(), fill })
}

/// Applies what a new partition says of a column that it inherits.
fn refine_column(
    draft: &mut Draft<'_>,
    defined: &mut [DefinedColumn],
    written: &ColumnDefinition,
) -> Result<()> {
    let found = defined.iter_mut().find(|it| it.column.name == written.name.value);
    let DefinedColumn { column, default } =
        found.ok_or_else(|| unknown_column(&written.name.value))?;
    column.nullable &= written.not_null != Some(true);
    match (&written.value, default.as_ref().map(|it| it.kind)) {
        (None, _) => {}
        (Some(ColumnValue::Default(value)), None | Some(DefaultKind::Plain)) => {
            *default = Some(column_default(draft, column, value)?)
        }
        _ => bail!(
            FEATURE_NOT_SUPPORTED,
            "a partition cannot have generated or identity columns of its own"
        ),
    }
    Ok(())
}

fn table_place(
    draft: &mut Draft<'_>,
    TableHeading { name, persistence, on_commit, .. }: &TableHeading,
) -> Result<Option<Place>> {
    let target = creation_target(draft, &name.name, *persistence == Persistence::Temporary)?;
    if on_commit.is_some() && !target.is_temporary {
        bail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables");
    }
    if *persistence == Persistence::Unlogged && target.is_temporary {
        bail!(
            INVALID_TABLE_DEFINITION,
            "only temporary relations may be created in temporary schemas"
        );
    }
    target.claim(draft, name.if_not_exists)
}

/// Stored by a row id, and without defaults.
pub fn new_table(draft: &Draft<'_>, columns: Vec<Column>, retain_history: u64) -> Table {
    Table {
        collection: CollectionId(draft.new_id()),
        durable: draft.new_shard(retain_history),
        defaults: vec![None; columns.len()],
        columns,
        key: TableKey::RowId,
        layout: None,
        origin: None,
        partitioning: None,
        partition: None,
        options: TableOptions::default(),
    }
}

fn table_with_heading(draft: &Draft<'_>, heading: &TableHeading, columns: Vec<Column>) -> Table {
    let options = TableOptions {
        storage: heading.storage.parameters.clone(),
        unlogged: heading.persistence == Persistence::Unlogged,
        on_commit: heading.on_commit.unwrap_or_default(),
        ..TableOptions::default()
    };
    Table { options, ..new_table(draft, columns, heading.storage.retain_history) }
}

/// Checks come first and foreign keys last, which may reference the table's own keys.
fn add_constraints(
    draft: &mut Draft<'_>,
    table: &Object,
    mut constraints: Vec<&TableConstraint>,
) -> Result<()> {
    constraints.sort_by_key(|constraint| match &constraint.kind {
        ConstraintKind::Check(_) => 0,
        ConstraintKind::Key(key) => 2 - u8::from(key.is_primary),

        ConstraintKind::Exclusion(_) => 2,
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
        let mut object = define_constraint(draft, table, constraint, name)?;
        mark_valid(&mut object.item);
        draft.create(object)?;
    }
    Ok(())
}

fn is_same_key(first: &TableConstraint, second: &TableConstraint) -> bool {
    let Some((one, other)) = first.key().zip(second.key()) else { return false };
    first.timing == second.timing
        && (&one.columns, &one.include) == (&other.columns, &other.include)
        && one.nulls_distinct == other.nulls_distinct
}

/// Rows are stored by the primary key, unless it may be deferred and so hold duplicates for a while, or a
/// collation says which values are equal.
fn set_primary_key(
    catalog: &Catalog,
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

    if timing == Timing::NotDeferrable
        && columns.iter().all(|at| catalog.equality_of(&table.columns[*at]).is_none())
    {
        table.key = TableKey::Primary { columns };
    }
    Ok(())
}

pub fn place_of_object(table: &Object) -> Result<Place> {
    let parent = table.parent.ok_or_else(|| Error::internal("a relation has no schema"))?;
    Ok(Place { id: table.id, parent, name: table.name.clone() })
}

/// The types, sequences and functions that the table's columns and defaults name.
pub fn named_by(catalog: &Catalog, table: &Table) -> BTreeSet<ObjectId> {
    let ids_in = |ty: &Type| Vec::from_iter(ty.user_types().iter().map(|it| it.id));
    let mut ids: BTreeSet<_> =
        table.columns.iter().flat_map(|it| ids_in(&it.ty).into_iter().chain(it.domain)).collect();
    ids.extend(table.columns.iter().filter_map(|it| Some(ObjectId(it.collation?.into()))));
    for default in table.defaults.iter().flatten() {
        default.value.visit(&mut |node| match node {
            Scalar::Literal(literal) => match (&literal.ty, literal.datum()) {
                (Type::Reg(_), Datum::Int(id)) => ids.extend([ObjectId(id as u64)]),
                (ty, _) => ids.extend(ids_in(ty)),
            },
            Scalar::Call(function, _) => ids.extend(
                ids_in(function.returns())
                    .into_iter()
                    .chain(function.user_routine().map(|it| it.id)),
            ),
            _ => {}
        });
    }
    let is_row_type = |it: &Object| table.columns.iter().any(|column| column.ty.uses(it.id));
    let is_kept = |it: &Object| {
        matches!(
            it.item,
            Item::Type(_)
                | Item::Sequence(_)
                | Item::Domain(_)
                | Item::Routine(_)
                | Item::Collation(_)
        ) || is_row_type(it)
    };
    ids.retain(|id| catalog.get(*id).is_some_and(|object| is_kept(object)));
    ids
}

/// Makes `table` the object's item.
fn update_dependencies(catalog: &Catalog, object: &mut Object, table: Table) {
    if let Item::Table(old) = &object.item {
        object.depends_on = &object.depends_on - &named_by(catalog, old);
    }
    object.depends_on.extend(named_by(catalog, &table));
    object.item = Item::Table(table);
}

/// For a change that leaves the table's collection as it is.
pub fn change_table(
    draft: &mut Draft<'_>,
    id: ObjectId,
    change: impl FnOnce(&mut Table),
) -> Result<()> {
    let (mut table, catalog) = (table_of(&*draft.get(id)?)?.clone(), draft.catalog.clone());
    change(&mut table);
    draft.change(id, |object| update_dependencies(&catalog, object, table))
}
