//! `LIKE` in `CREATE TABLE`, and copying an index or constraint from one table to another.

use std::sync::Arc;

use freshet_bind::object::{columns_of, table_of, wrong_kind};
use freshet_catalog::{
    Check, ColumnDefault, DefaultKind, ForeignKey, Index, IndexForm, Item, Object, Privileges,
    Timing, UniqueKey,
};
use freshet_expr::Scalar;
use freshet_repr::{Column, Error, ObjectId, Result};
use freshet_syntax::tree::{Like, SequenceOptions};

use crate::draft::Draft;
use crate::object::create::{Place, new_object};
use crate::pinned_plan::index_plan;
use crate::table::column::{DefinedColumn, check_storable, depend_on_type};
use crate::table::constraint::{constraint_place, has_constraint, joined_names, unique_key};
use crate::table::default::sequence_default;

/// A relation that a new table is like.
pub struct LikeSource<'a> {
    source: Arc<Object>,
    including: &'a [&'static str],
    /// The number that its first column has in the new table.
    first: usize,
}

impl LikeSource<'_> {
    pub fn of_parent(parent: &Arc<Object>) -> LikeSource<'static> {
        LikeSource { source: Arc::clone(parent), including: &["defaults", "generated"], first: 0 }
    }

    fn includes(&self, option: &str) -> bool {
        self.including.contains(&option)
    }
}

/// From the columns of one table to those of another.
type Places<'a> = &'a dyn Fn(usize) -> usize;

fn moved(scalar: &Scalar, places: Places<'_>) -> Scalar {
    let mut scalar = scalar.clone();
    scalar.permute(places);
    scalar
}

fn moved_index(key: &[Scalar], form: &IndexForm, places: Places<'_>) -> (Vec<Scalar>, IndexForm) {
    let form = IndexForm {
        include: form.include.iter().copied().map(places).collect(),
        predicate: form.predicate.as_ref().map(|predicate| moved(predicate, places)),
        ..form.clone()
    };
    (key.iter().map(|part| moved(part, places)).collect(), form)
}

pub fn like_source<'l>(
    draft: &mut Draft<'_>,
    like: &'l Like,
    first: usize,
) -> Result<LikeSource<'l>> {
    let source = draft.relation(&like.source)?;
    draft.authority.require(Privileges::SELECT, &source)?;
    let Some((collection, _)) =
        source.item.relation().filter(|_| !matches!(source.item, Item::Sequence(_)))
    else {
        let message = format!("relation \"{}\" is invalid in LIKE clause", source.name);
        return Err(wrong_kind(message, &source));
    };
    draft.reads.constrained.insert(collection);
    Ok(LikeSource { source, including: &like.including, first })
}

pub fn copy_columns(
    draft: &mut Draft<'_>,
    like: &LikeSource<'_>,
    table: &Place,
) -> Result<Vec<DefinedColumn>> {
    let copy = |(number, column): (usize, &Column)| {
        check_storable(column)?;
        depend_on_type(draft, &column.ty);
        Ok(DefinedColumn {
            column: column.clone(),
            default: copy_default(draft, like, table, number)?,
        })
    };
    columns_of(&like.source).iter().enumerate().map(copy).collect()
}

fn copy_default(
    draft: &mut Draft<'_>,
    like: &LikeSource<'_>,
    table: &Place,
    number: usize,
) -> Result<Option<ColumnDefault>> {
    let Ok(source) = table_of(&like.source) else { return Ok(None) };
    let Some(default) = &source.defaults[number] else { return Ok(None) };
    match default.kind {
        DefaultKind::Plain if like.includes("defaults") => {}
        DefaultKind::Generated if like.includes("generated") => {}
        DefaultKind::Identity { always, sequence } if like.includes("identity") => {
            let sequence = draft.catalog.get(sequence).map(|object| &object.item);
            let Some(Item::Sequence(sequence)) = sequence else {
                return Err(Error::internal("an identity column has no sequence"));
            };
            let options = SequenceOptions {
                increment: Some(sequence.increment),
                min: Some(Some(sequence.min)),
                max: Some(Some(sequence.max)),
                start: Some(sequence.start),
                cache: Some(sequence.cache),
                cycle: Some(sequence.cycle),
                ..SequenceOptions::default()
            };
            let column = (like.first + number, &source.columns[number]);
            return sequence_default(draft, table, column, &options, Some(always)).map(Some);
        }
        DefaultKind::Plain | DefaultKind::Generated | DefaultKind::Identity { .. } => {
            return Ok(None);
        }
    }
    let named = like.source.depends_on.iter().filter(|id| default.names(**id));
    draft.dependencies.extend(named);
    let value = moved(&default.value, &|column| like.first + column);
    Ok(Some(ColumnDefault { id: ObjectId(draft.new_id()), value, ..default.clone() }))
}

/// The primary key that the new table gets.
pub fn copied_primary_key(
    draft: &Draft<'_>,
    like: &LikeSource<'_>,
) -> Option<(Vec<usize>, Timing)> {
    let source = table_of(&like.source).ok().filter(|_| like.includes("indexes"))?;
    let mut keys = draft.catalog.unique_keys(source.collection);
    let (_, key) = keys.find(|(_, key)| key.is_primary())?;
    Some((key.collated_columns()?.iter().map(|it| like.first + it).collect(), key.timing()))
}

pub fn copy_constraints(
    draft: &mut Draft<'_>,
    like: &LikeSource<'_>,
    table: &Object,
) -> Result<()> {
    let is_included = |it: &&Arc<Object>| match it.item.indexed() {
        Some(_) => like.includes("indexes"),
        None => matches!(it.item, Item::Check(_)) && like.includes("constraints"),
    };
    for original in draft.session.catalog.dependents(like.source.id).filter(is_included) {
        let copy =
            copied_constraint(draft, original, (&like.source, table), &|it| like.first + it)?;
        draft.create(copy)?;
    }
    Ok(())
}

/// An index or constraint of one table, for another.
pub fn copied_constraint(
    draft: &mut Draft<'_>,
    original: &Object,
    (from, to): (&Object, &Object),
    places: Places<'_>,
) -> Result<Object> {
    let (place, item) = copy_constraint(draft, original, to, places)?;
    let others = original.depends_on.iter().copied().filter(|id| *id != from.id);
    let referenced =
        if let Item::ForeignKey(key) = &item { Some(key.referenced_table) } else { None };
    draft.dependencies = others.chain([to.id]).chain(referenced).collect();
    Ok(new_object(draft, place, item))
}

fn copy_constraint(
    draft: &mut Draft<'_>,
    original: &Object,
    object: &Object,
    places: Places<'_>,
) -> Result<(Place, Item)> {
    let table = table_of(object)?;
    let middle = |key: &[Scalar]| {
        let name = |part: &Scalar| match part {
            Scalar::Column(column) => joined_names(table, [column]),
            Scalar::Call(function, _) if function.name().starts_with(char::is_alphabetic) => {
                function.name().to_owned()
            }
            _ => "expr".to_owned(),
        };
        key.iter().map(name).collect::<Vec<_>>().join("_")
    };
    Ok(match &original.item {
        Item::Check(check) => {
            let check = Check {
                condition: moved(&check.condition, places),
                is_valid: check.is_valid || object.item.partition().is_none(),
            };
            let place = constraint_place(draft, object, Some(&original.name), ("", ""), false)?;
            (place, Item::Check(check))
        }
        Item::UniqueKey(unique) => {
            let (key, form) = moved_index(&unique.key, &unique.form, places);
            let middle = middle(&key);
            let parts = match unique.constraint {
                Some(_) if unique.is_primary() => ("", "pkey"),

                Some(_) if unique.is_exclusion() => (&*middle, "excl"),
                Some(_) => (&*middle, "key"),
                None => (&*middle, "idx"),
            };
            let place = constraint_place(draft, object, None, parts, true)?;
            let kind = unique.constraint.map(|it| (it.is_primary, it.timing));
            let fresh = unique_key(draft, table, key, unique.columns.clone(), kind);
            let (nulls_distinct, time_zone) = (unique.nulls_distinct, unique.time_zone.clone());

            let mut copy = UniqueKey { nulls_distinct, time_zone, form, ..fresh };
            copy.fit_entries(table.key_columns().len());
            (place, Item::UniqueKey(copy))
        }
        Item::Index(Index { key, form, cluster, .. }) => {
            let (key, form) = moved_index(key, form, places);
            let place = constraint_place(draft, object, None, (&middle(&key), "idx"), true)?;
            draft.reads.objects.insert(object.id);
            let (on, cluster, history) = (table.collection, *cluster, Default::default());
            let plan = index_plan(draft, on, cluster)?;
            (
                place,
                Item::Index(Index { on, key, cluster, plan, form, nulls_distinct: None, history }),
            )
        }
        Item::ForeignKey(key) => {
            let [columns, set_on_delete] = [&key.columns, &key.set_on_delete]
                .map(|it| Vec::from_iter(it.iter().copied().map(places)));
            let name = Some(&*original.name).filter(|name| !has_constraint(draft, object, name));
            let middle = joined_names(table, &columns);
            let place = constraint_place(draft, object, name, (&middle, "fkey"), false)?;
            let (parts, durable) =
                (key.key.iter().map(|part| moved(part, places)), draft.new_shard(0));
            let key =
                ForeignKey { columns, set_on_delete, key: parts.collect(), durable, ..key.clone() };
            (place, Item::ForeignKey(key))
        }
        _ => return Err(Error::internal("this object cannot be copied")),
    })
}
