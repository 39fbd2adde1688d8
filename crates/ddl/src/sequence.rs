//! Sequences.

use std::collections::BTreeSet;

use freshet_catalog::{Counter, Item, Object, OwningColumn, Sequence};
use freshet_repr::{CollectionId, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::tree::{CreateSequence, ObjectName, Persistence, SequenceOptions};

use crate::draft::Draft;
use crate::object::create::create_at;
use crate::object::drop::required_by;
use crate::object::{describe, describe_column};
use crate::schema::creation_target;
use crate::table::column::column_of;

pub fn create(
    draft: &mut Draft<'_>,
    CreateSequence { name, persistence, options }: &CreateSequence,
) -> Result<()> {
    let target = creation_target(draft, &name.name, *persistence == Persistence::Temporary)?;
    let Some(place) = target.claim(draft, name.if_not_exists)? else { return Ok(()) };
    let ty = sequence_type(draft, options)?.unwrap_or(Type::Int8);
    let mut sequence = new_sequence(ty, options, || draft.new_id())?;
    if let Some(Some(column)) = &options.owned_by {
        sequence.owner = Some(owning_column(draft, column, Some(place.parent))?);
    }
    create_at(draft, place, Item::Sequence(sequence))
}

/// The sequence of an identity column goes only with that column.
pub fn check_drop(draft: &Draft<'_>, object: &Object, doomed: &BTreeSet<ObjectId>) -> Result<()> {
    let Some(owner) = draft.catalog.identity_of(object).filter(|it| !doomed.contains(&it.table))
    else {
        return Ok(());
    };
    let column = describe_column(draft, &*draft.get(owner.table)?, owner.column);
    Err(required_by(&describe(draft, object), &column))
}

pub fn sql(name: &str, sequence: &Sequence) -> String {
    format!("CREATE SEQUENCE {name} AS {} {}", sequence.ty, sequence_options(sequence))
}

pub fn sequence_options(sequence: &Sequence) -> String {
    let Sequence { start, increment, min, max, cache, cycle, .. } = sequence;
    let cycle = if *cycle { " CYCLE" } else { "" };
    format!(
        "START WITH {start} INCREMENT BY {increment} MINVALUE {min} MAXVALUE {max} CACHE {cache}{cycle}"
    )
}

fn range_of(ty: &Type) -> Result<(i64, i64)> {
    Ok(match ty {
        Type::Int2 => (i16::MIN.into(), i16::MAX.into()),
        Type::Int4 => (i32::MIN.into(), i32::MAX.into()),
        Type::Int8 => (i64::MIN, i64::MAX),
        _ => bail!(INVALID_PARAMETER_VALUE, "sequence type must be smallint, integer, or bigint"),
    })
}

pub fn new_sequence(
    ty: Type,
    options: &SequenceOptions,
    new_id: impl Fn() -> u64,
) -> Result<Sequence> {
    let (least, greatest) = range_of(&ty)?;
    let increment = options.increment.unwrap_or(1);
    let (min, max) = if increment > 0 { (1, greatest) } else { (least, -1) };
    let (min, max) = (options.min.flatten().unwrap_or(min), options.max.flatten().unwrap_or(max));
    let start = options.start.unwrap_or(if increment > 0 { min } else { max });
    let sequence = Sequence {
        collection: CollectionId(new_id()),
        ty: ty.clone(),
        start,
        increment,
        min,
        max,
        cache: 1,
        cycle: false,
        owner: None,
        counter: Counter::new(new_id(), start),
    };
    changed_sequence(&sequence, ty, options, new_id)
}

/// `old` with the type `ty` and with `options`, of which the type and the owner are left aside.
pub fn changed_sequence(
    old: &Sequence,
    ty: Type,
    options: &SequenceOptions,
    new_id: impl Fn() -> u64,
) -> Result<Sequence> {
    let ((old_least, old_greatest), (least, greatest)) = (range_of(&old.ty)?, range_of(&ty)?);
    let increment = options.increment.unwrap_or(old.increment);
    if increment == 0 {
        bail!(INVALID_PARAMETER_VALUE, "INCREMENT must not be zero");
    }
    // A bound that was that of the type follows the type.
    let max = match options.max {
        Some(max) => max.unwrap_or(if increment > 0 { greatest } else { -1 }),
        None if old.max == old_greatest => greatest,
        None => old.max,
    };
    let min = match options.min {
        Some(min) => min.unwrap_or(if increment > 0 { 1 } else { least }),
        None if old.min == old_least => least,
        None => old.min,
    };
    for (option, value) in [("MAXVALUE", max), ("MINVALUE", min)] {
        if !(least..=greatest).contains(&value) {
            bail!(
                INVALID_PARAMETER_VALUE,
                "{option} ({value}) is out of range for sequence data type {ty}"
            );
        }
    }
    if min >= max {
        bail!(INVALID_PARAMETER_VALUE, "MINVALUE ({min}) must be less than MAXVALUE ({max})");
    }
    let (start, cache) = (options.start.unwrap_or(old.start), options.cache.unwrap_or(old.cache));
    let cycle = options.cycle.unwrap_or(old.cycle);
    let mut new = Sequence { ty, start, increment, min, max, cache, cycle, ..old.clone() };
    new.check_bounds("START", start)?;
    if let Some(first) = options.restart {
        new.counter = Counter::new(new_id(), first.unwrap_or(start));
        new.check_bounds("RESTART", new.counter.first)?;
    }
    if cache < 1 {
        bail!(INVALID_PARAMETER_VALUE, "CACHE ({cache}) must be greater than zero");
    }
    Ok(new)
}

pub fn change_sequence(
    draft: &mut Draft<'_>,
    object: &Object,
    options: &SequenceOptions,
) -> Result<()> {
    let Item::Sequence(old) = &object.item else {
        return Err(Error::internal("a sequence is of another kind"));
    };
    draft.authority.require_owner(object)?;

    let ty = sequence_type(draft, options)?.unwrap_or_else(|| old.ty.clone());
    let mut new = changed_sequence(old, ty, options, || draft.new_id())?;
    if let Some(column) = &options.owned_by {
        if draft.catalog.identity_of(object).is_some() {
            bail!(FEATURE_NOT_SUPPORTED, "cannot change ownership of identity sequence");
        }
        let owner = column.as_ref().map(|column| owning_column(draft, column, object.parent));
        new.owner = owner.transpose()?;
    }
    draft.change(object.id, |it| it.item = Item::Sequence(new))
}

fn sequence_type(draft: &mut Draft<'_>, options: &SequenceOptions) -> Result<Option<Type>> {
    if options.name.is_some() {
        bail!(SYNTAX_ERROR, "invalid sequence option SEQUENCE NAME");
    }
    options.data_type.as_ref().map(|ty| Ok(draft.data_type(ty)?.0)).transpose()
}

fn owning_column(
    draft: &mut Draft<'_>,
    name: &ObjectName,
    schema: Option<ObjectId>,
) -> Result<OwningColumn> {
    let Some((table, column)) = name.split_last() else {
        return Err(error!(SYNTAX_ERROR, "invalid OWNED BY option")
            .with_hint("Specify OWNED BY table.column or OWNED BY NONE."));
    };
    let object = draft.own_relation(&table)?;
    if !matches!(object.item, Item::Table(_)) {
        bail!(WRONG_OBJECT_TYPE, "sequence cannot be owned by relation \"{}\"", object.name);
    } else if object.parent != schema {
        bail!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "sequence must be in same schema as table it is linked to"
        );
    }
    Ok(OwningColumn { table: object.id, column: column_of(&object, column)? })
}
