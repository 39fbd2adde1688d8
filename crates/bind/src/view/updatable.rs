//! Views through which the rows of one relation can be written.

use std::sync::Arc;

use freshet_catalog::{Catalog, Item, Object, View};
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Result, TimeZone};
use freshet_syntax::parse_query;
use freshet_syntax::tree::{FromItem, QueryBody};

use super::template;
use crate::Resolver;
use crate::names::Names;

/// Stands for the one relation that the view reads.
const BENEATH: CollectionId = CollectionId(u64::MAX / 4);

pub struct Updatable {
    pub beneath: Arc<Object>,
    /// For each column of the view, the column beneath that it is.
    pub places: Vec<Option<usize>>,
    pub(crate) query: Relation,
}

fn leaf(relation: &mut Relation) -> &mut Relation {
    if relation.children().is_empty() {
        relation
    } else {
        leaf(relation.children_mut().swap_remove(0))
    }
}

fn place_of(relation: &Relation, column: usize) -> Option<usize> {
    match relation {
        Relation::Get { .. } => Some(column),
        Relation::Project { input, columns } => place_of(input, columns[column]),
        other => other
            .children()
            .first()
            .filter(|input| column < input.arity())
            .and_then(|input| place_of(input, column)),
    }
}

/// The leaf of `relation` has gained `count` columns at its end. Afterwards so has `relation`.
fn carry(relation: &mut Relation, count: usize, is_filtered: bool) {
    if let Relation::Get { arity, .. } = relation {
        *arity += count;
        return;
    }
    let (arity, before) = (relation.arity(), relation.children()[0].arity());
    carry(relation.children_mut().swap_remove(0), count, is_filtered);
    match relation {
        Relation::Project { columns, .. } => columns.extend(before..before + count),
        Relation::Filter { .. } if is_filtered => {}
        Relation::Filter { input, .. } | Relation::Sort { input, .. } => *relation = input.take(),
        _ => {
            let moved = |column: usize| if column < before { column } else { column + count };
            relation.for_each_scalar_mut(|scalar| scalar.permute(moved));
            *relation =
                relation.take().project((0..arity).map(moved).chain(before..before + count));
        }
    }
}

impl Updatable {
    /// The error is the reason why it is not.
    pub(crate) fn of(
        names: &mut Resolver<'_>,
        view: &View,
    ) -> Result<Result<Updatable, &'static str>> {
        const NOT_SINGLE: &str = "Views that do not select from a single table or view";
        let written = parse_query(&view.definition.sql)?;
        let select = match &written.body {
            QueryBody::Select(select) => select,
            QueryBody::SetOperation(_) => {
                return Ok(Err("Views containing UNION, INTERSECT, or EXCEPT"));
            }
            QueryBody::Values(_) => return Ok(Err(NOT_SINGLE)),
        };
        let clauses = [
            (select.distinct.is_some(), "Views containing DISTINCT"),
            (select.group_by.is_some(), "Views containing GROUP BY"),
            (select.having.is_some(), "Views containing HAVING"),
            (!written.with.is_empty(), "Views containing WITH"),
            (
                written.limit.is_some() || written.offset.is_some(),
                "Views containing LIMIT or OFFSET",
            ),
            (!matches!(select.from[..], [FromItem::Relation { .. }]), NOT_SINGLE),
        ];
        if let Some((_, reason)) = clauses.into_iter().find(|it| it.0) {
            return Ok(Err(reason));
        }
        let mut query = Arc::unwrap_or_clone(template(names, &view.definition)?);
        query.remove_locks();
        let mut node = &query;
        let beneath = loop {
            match node {
                Relation::Get { collection, .. } => break names.catalog.owner_of(*collection),
                Relation::Reduce { .. } => return Ok(Err("Views that return aggregate functions")),
                Relation::Window { .. } => return Ok(Err("Views that return window functions")),
                Relation::FlatMap { .. } => {
                    return Ok(Err("Views that return set-returning functions"));
                }
                Relation::Project { input, .. }
                | Relation::Map { input, .. }
                | Relation::Filter { input, .. }
                | Relation::Sort { input, .. }
                | Relation::Apply { left: input, .. } => node = input,
                _ => break None,
            }
        };
        let Some(beneath) = beneath.filter(|it| matches!(it.item, Item::Table(_) | Item::View(_)))
        else {
            return Ok(Err(NOT_SINGLE));
        };
        let places = (0..view.columns.len()).map(|column| place_of(&query, column)).collect();
        if let Relation::Get { collection, .. } = leaf(&mut query) {
            *collection = BENEATH;
        }
        Ok(Ok(Updatable { beneath: Arc::clone(beneath), places, query }))
    }

    /// From the visible columns beneath and `count` others, to the view's columns and those others.
    pub(crate) fn over(&self, rows: Relation, count: usize, is_filtered: bool) -> Relation {
        let (mut query, width) = (self.query.clone(), self.beneath.item.columns().len());
        let row_id = (width..leaf(&mut query).arity()).map(|_| Scalar::int8(0));
        let rows = rows.select(
            (0..width)
                .map(Scalar::Column)
                .chain(row_id)
                .chain((width..width + count).map(Scalar::Column)),
        );
        carry(&mut query, count, is_filtered);
        *leaf(&mut query) = rows;
        query
    }
}

/// The view's own query, if rows can be written through it. Else the reason why not.
pub fn updatable(catalog: &Catalog, view: &View) -> Result<Result<Updatable, &'static str>> {
    Updatable::of(
        &mut Resolver::over(catalog, Names::Stored(&view.definition), TimeZone::default()),
        view,
    )
}
