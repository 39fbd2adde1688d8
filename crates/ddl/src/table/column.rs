//! Columns: defining, adding, renaming and dropping them, and `NOT NULL`.

use crate::composite::check_unstored;
use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::object::{
    MAX_COLUMNS, column_named, columns_of, table_of, too_many_columns, unknown_column,
};
use freshet_catalog::{ColumnDefault, DefaultKind, Item, MaterializedView, Object, Table, View};
use freshet_expr::{Scalar, Volatility};
use freshet_repr::{Arena, Column, Datum, Error, Result, Row, Type, bail, error};
use freshet_syntax::tree::{
    ColumnAction, ColumnDefinition, ColumnValue, Ident, SequenceOptions, Tuning, column_conflict,
    locate,
};

use crate::draft::Draft;
use crate::index::part_name;
use crate::object::create::Place;
use crate::object::drop::{drop_dependents, drop_objects};
use crate::object::{describe_column, outdate_dependents};
use crate::sequence::change_sequence;
use crate::table::attach::{down_the_tree, partitions_of};
use crate::table::carry::{attached_objects, columns_in};
use crate::table::default::{column_default, generation_of, identity_default, sequence_default};
use crate::table::revision::{RevisedColumn, Values, revise, start_revision};
use crate::table::tuning::tune;
use crate::table::{change_table, place_of_object};

pub struct DefinedColumn {
    pub column: Column,
    /// Absent for a generated column, until [`generation_of`] can see all the others.
    pub default: Option<ColumnDefault>,
}

pub fn check_storable(Column { name, ty, .. }: &Column) -> Result<()> {
    if matches!(ty.element().unwrap_or(ty), Type::Void | Type::Unknown | Type::Record(_)) {
        bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" has pseudo-type {ty}");
    }
    Ok(())
}

fn serial_type(written: &ColumnDefinition) -> Result<Option<Type>> {
    let name = &written.data_type;
    let ty = match &*name.name.to_string() {
        "smallserial" | "serial2" => Type::Int2,
        "serial" | "serial4" => Type::Int4,
        "bigserial" | "serial8" => Type::Int8,
        _ => return Ok(None),
    };
    if name.is_array {
        let error = error!(FEATURE_NOT_SUPPORTED, "array of serial is not implemented");
        return Err(locate(error, name.name.span()));
    }
    name.typmod(&ty).map(|_| Some(ty))
}

/// The column that will have this `number` in `table`, without its constraints. What it depends
/// on joins the draft's dependencies.
pub fn define_column(
    draft: &mut Draft<'_>,
    table: &Place,
    number: usize,
    written: &ColumnDefinition,
) -> Result<DefinedColumn> {
    let serial = serial_type(written)?;
    let declared = serial
        .clone()
        .map_or_else(|| draft.column_type(&written.data_type), |ty| Ok(Column::new("", ty)))?;
    let nullable = written.not_null != Some(true) && serial.is_none();
    let column = Column { name: written.name.value.clone(), nullable, ..declared };
    check_storable(&column)?;
    let conflict = |what| column_conflict(what, &column.name, &table.name);
    let default = match (&written.value, serial) {
        (Some(_), Some(_)) => return Err(conflict("multiple default values specified")),
        (None, Some(_)) if written.not_null == Some(false) => {
            return Err(conflict("conflicting NULL/NOT NULL declarations"));
        }
        (None, Some(_)) => {
            let options = SequenceOptions::default();
            Some(sequence_default(draft, table, (number, &column), &options, None)?)
        }
        (Some(ColumnValue::Identity(identity)), None) => {
            Some(identity_default(draft, table, (number, &column), identity)?)
        }
        (Some(ColumnValue::Default(value)), None) => Some(column_default(draft, &column, value)?),
        (Some(ColumnValue::Generated(_)) | None, None) => None,
    };
    Ok(DefinedColumn { column, default })
}

pub fn depend_on_type(draft: &mut Draft<'_>, ty: &Type) {
    draft.dependencies.extend(ty.user_types().iter().map(|it| it.id));
}

pub fn column_of(relation: &Object, name: &Ident) -> Result<usize> {
    column_named(relation, &name.value)
}

fn taken_column(relation: &Object, name: &str) -> Error {
    let relation = &relation.name;
    error!(DUPLICATE_COLUMN, "column \"{name}\" of relation \"{relation}\" already exists")
}

/// As messages name it.
fn column_phrase(table: &Object, column: usize) -> String {
    format!("column \"{}\" of relation \"{}\"", columns_of(table)[column].name, table.name)
}

pub fn check_not_in_key(table: &Object, column: usize, verb: &str) -> Result<()> {
    let mut parts = table.item.partitioning().into_iter().flat_map(|it| &it.key);
    if parts.any(|part| part.support().contains(&column)) {
        let name = &columns_of(table)[column].name;
        bail!(
            INVALID_TABLE_DEFINITION,
            "cannot {verb} column \"{name}\" because it is part of the partition key of relation \"{}\"",
            table.name
        );
    }
    Ok(())
}

/// False if it exists already and may.
pub fn add_column(
    draft: &mut Draft<'_>,
    object: &Arc<Object>,
    written: &ColumnDefinition,
    if_not_exists: bool,
) -> Result<bool> {
    if column_of(object, &written.name).is_ok() {
        let taken = taken_column(object, &written.name.value);
        return draft.skip_or_fail(if_not_exists, taken).map(|()| false);
    }
    if object.item.last_column_number() as usize >= MAX_COLUMNS {
        return Err(too_many_columns());
    }
    let (place, mut table) = (place_of_object(object)?, table_of(object)?.clone());
    let index = table.columns.len();
    let sequences = draft.catalog.owned_sequences(object.id).count();
    let DefinedColumn { column, mut default } = define_column(draft, &place, index, written)?;
    // Each table of the tree would get a sequence of its own.
    if object.item.is_in_tree() && draft.catalog.owned_sequences(object.id).count() > sequences {
        return Err(Error::unsupported(
            "adding a serial or identity column to a partitioned table",
        )
        .with_hint("Create a sequence, and give the column its nextval as the default."));
    }
    if let Some(ColumnValue::Generated(value)) = &written.value {
        table.columns.push(column.clone());
        table.defaults.push(None);
        default = Some(generation_of(draft, (&object.name, &table), index, &[], value)?);
    }
    let values =
        match default.as_ref().map(|it| &it.value).or(draft.catalog.domain_default(&column)) {
            Some(value) => values_of(draft, value)?,
            None => Values::Constant(None),
        };
    let mut revision = start_revision(draft, object)?;
    revision.columns.push(RevisedColumn { column, default, from: None, values });

    revise(draft, &revision).map(|()| true)
}

/// A value that is the same for all rows is kept once, and no row is written.
fn values_of(draft: &Draft<'_>, default: &Scalar) -> Result<Values> {
    if default.volatility() == Volatility::Volatile
        || default.user_volatility().is_some()
        || !default.support().is_empty()
    {
        return Ok(Values::Computed(default.clone()));
    }
    let arena = Arena::new();
    let value = default.eval(&[], &arena, draft.session.context)?;
    Ok(Values::Constant((!value.is_null()).then(|| Row::pack([value]))))
}

/// The views, triggers and policies that mention the column.
pub fn views_reading(draft: &mut Draft<'_>, table: &Object, column: usize) -> Vec<Arc<Object>> {
    let read = (table.id, table.item.column_number(column));
    let mut views = draft.dependents(table.id);
    views.retain(|it| it.item.reads_column(it.parent, read));
    views
}

/// Of a view too, and in all partitions.
pub fn rename(
    draft: &mut Draft<'_>,
    object: &Object,
    old: &Ident,
    new: &Ident,
    is_only: bool,
) -> Result<()> {
    let name = &old.value;
    if object.item.partition().is_some() {
        column_of(object, old)?;
        bail!(INVALID_TABLE_DEFINITION, "cannot rename inherited column \"{name}\"");
    } else if is_only && !partitions_of(draft, object).is_empty() {
        bail!(
            INVALID_TABLE_DEFINITION,
            "inherited column \"{name}\" must be renamed in child tables too"
        );
    }
    down_the_tree(draft, object.id, &mut |draft, it| rename_column(draft, it, old, &new.value))
}

fn rename_column(draft: &mut Draft<'_>, object: &Object, old: &Ident, new: &str) -> Result<()> {
    if !matches!(object.item, Item::Table(_)) && object.item.view().is_none() {
        bail!(WRONG_OBJECT_TYPE, "cannot rename columns of relation \"{}\"", object.name);
    }
    let index = column_of(object, old).map_err(|_| unknown_column(&old.value))?;
    if column_named(object, new).is_ok() {
        return Err(taken_column(object, new));
    }
    check_unstored(draft, object, &[])?;
    draft.change(object.id, |object| {
        if let Item::Table(Table { columns, .. })
        | Item::View(View { columns, .. })
        | Item::MaterializedView(MaterializedView { view: View { columns, .. }, .. }) =
            &mut object.item
        {
            new.clone_into(&mut columns[index].name);
        }
    })?;
    let columns = draft.get(object.id)?.item.stored_columns();
    for dependent in draft.dependents(object.id) {
        if matches!(dependent.item, Item::UniqueKey(_)) {
            draft.change(dependent.id, |key| name_parts_after(key, &columns))?;
        }
    }
    outdate_dependents(draft, &[object.id])
}

fn name_parts_after(key: &mut Object, columns: &[Column]) {
    let Item::UniqueKey(unique) = &mut key.item else { return };
    for (part, named) in unique.key.iter().zip(&mut unique.columns) {
        named.name = part_name(part, columns);
    }
}

pub fn drop_column(
    draft: &mut Draft<'_>,
    object: &Object,
    column: usize,
    cascade: bool,
) -> Result<()> {
    let table = table_of(object)?;
    check_not_in_key(object, column, "drop")?;

    let reads_it = |other: &usize| {
        table.defaults[*other].as_ref().is_some_and(|it| it.value.support().contains(&column))
    };
    let generated: Vec<_> = (0..table.columns.len()).filter(reads_it).collect();
    let doomed = BTreeSet::from_iter(generated.iter().copied().chain([column]));

    let (mut outsiders, mut own, mut sequences) = (Vec::new(), Vec::new(), Vec::new());
    for column in &doomed {
        outsiders.extend(views_reading(draft, object, *column).iter().map(|view| view.id));
    }
    for attached in attached_objects(draft, object) {
        if columns_in(&attached, object.id).is_disjoint(&doomed) {
            continue;
        }
        if let Item::Sequence(_) = attached.item {
            sequences.push(attached.id);
        } else if let Item::ForeignKey(key) = &attached.item
            && (attached.parent != Some(object.id)
                || !key.columns.iter().any(|it| doomed.contains(it)))
        {
            outsiders.push(attached.id);
        } else {
            own.push(attached.id);
        }
    }
    let others = generated.iter().map(|other| describe_column(draft, object, *other)).collect();
    drop_dependents(draft, &describe_column(draft, object, column), &outsiders, others, cascade)?;
    drop_objects(draft, &own, cascade)?;

    let mut revision = start_revision(draft, &draft.get(object.id)?)?;
    revision.columns.retain(|it| it.from.is_none_or(|from| !doomed.contains(&from)));
    let key: Option<_> = revision.key.iter().map(|old| revision.index_of(*old)).collect();
    let mut keys = draft.catalog.unique_keys(table.collection);
    revision.key = key.filter(|_| keys.any(|it| it.1.durable.is_none())).unwrap_or_default();
    drop(keys);
    revise(draft, &revision)?;
    drop_objects(draft, &sequences, cascade)
}

/// `ALTER COLUMN`. Most of its forms give the column another default.
pub fn alter_column(
    draft: &mut Draft<'_>,
    table: &Arc<Object>,
    name: &Ident,
    action: &ColumnAction,
) -> Result<()> {
    use ColumnAction::*;
    use DefaultKind::{Generated, Identity, Plain};
    let number = column_of(table, name)?;
    let (column, phrase) = (&columns_of(table)[number], column_phrase(table, number));
    let old = table_of(table).ok().and_then(|it| it.defaults[number].as_ref());
    let unfit = |problem| error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "{phrase} {problem}");
    let special = |kind, word| {
        let hint = format!("Use ALTER TABLE ... ALTER COLUMN ... DROP {word} first.");
        Err(error!(SYNTAX_ERROR, "{phrase} is {kind} column").with_hint(hint))
    };
    let new = match (action, old.map(|it| it.kind)) {
        (Retype(_), _) => return Err(Error::internal("a change of type is made alone")),
        (SetNotNull(is_set), _) => return set_not_null(draft, table, number, *is_set),
        (Tune(clause), _) => return tune(draft, table, &Tuning::Other(clause), false),
        (SetDefault(_) | DropDefault, Some(Identity { .. })) => special("an identity", "IDENTITY")?,
        (SetDefault(_) | DropDefault, Some(Generated)) => special("a generated", "EXPRESSION")?,
        (SetDefault(value), _) => {
            let new = column_default(draft, column, value)?;
            (new.value.as_literal() != Some(Datum::Null) || column.domain.is_some()).then_some(new)
        }
        (DropDefault, _) | (DropExpression { .. }, Some(Generated)) => None,
        (DropExpression { if_exists }, _) => {
            return draft.skip_or_fail(*if_exists, unfit("is not a stored generated column"));
        }
        (AddIdentity(it), kind) => {
            let new = identity_default(draft, &place_of_object(table)?, (number, column), it)?;
            let problem = match kind {
                _ if column.nullable => {
                    Some("must be declared NOT NULL before identity can be added")
                }
                Some(Identity { .. }) => Some("is already an identity column"),
                Some(Plain | Generated) => Some("already has a default value"),
                None => None,
            };
            problem.map_or(Ok(Some(new)), |problem| Err(unfit(problem)))?
        }
        (SetIdentity { always, options }, Some(Identity { always: before, sequence })) => {
            if options.data_type.is_some() {
                bail!(SYNTAX_ERROR, "sequence option \"as\" not supported here");
            }
            change_sequence(draft, &*draft.get(sequence)?, options)?;
            let kind = Identity { always: always.unwrap_or(before), sequence };
            old.map(|old| ColumnDefault { kind, ..old.clone() })
        }
        (SetIdentity { .. }, _) => return Err(unfit("is not an identity column")),
        (DropIdentity { .. }, Some(Identity { sequence, .. })) => {
            change_table(draft, table.id, |table| table.defaults[number] = None)?;
            return drop_objects(draft, &[sequence], false);
        }
        (DropIdentity { if_exists }, _) => {
            return draft.skip_or_fail(*if_exists, unfit("is not an identity column"));
        }
    };
    change_table(draft, table.id, |table| table.defaults[number] = new)
}

pub fn set_not_null(
    draft: &mut Draft<'_>,
    object: &Arc<Object>,
    column: usize,
    is_set: bool,
) -> Result<()> {
    let table = table_of(object)?;
    if table.columns[column].nullable != is_set {
        return Ok(());
    }
    if !is_set {
        let kind = table.defaults[column].as_ref().map(|default| default.kind);
        if matches!(kind, Some(DefaultKind::Identity { .. })) {
            bail!(SYNTAX_ERROR, "{} is an identity column", column_phrase(object, column));
        }
        let mut keys = draft.catalog.unique_keys(table.collection);
        if keys.any(|(_, key)| key.is_primary() && key.key.contains(&Scalar::Column(column))) {
            let name = &table.columns[column].name;
            bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" is in a primary key");
        }
    }
    let mut revision = start_revision(draft, object)?;
    revision.columns[column].column.nullable = !is_set;
    revise(draft, &revision)
}
