//! The part of a relation that an HTTP client asks to follow.

use freshet_catalog::{Catalog, ReplicaIdentity};
use freshet_repr::Error;
use std::sync::Arc;

use freshet_catalog::{Item, Object, Privileges};
use freshet_expr::{Literal, Scalar};
use freshet_plan::logical::{Relation, Slice};
use freshet_repr::{Arena, ObjectId, Result, Type, bail, codec, error};
use freshet_syntax::tree::Expr;
use freshet_syntax::{parse_expression, parse_order};

use crate::names::registry::split_names;
use crate::planner::rows::Rows;
use crate::query::Output;
use crate::routine::inline::Inlining;
use crate::scope::Field;
use crate::{BindContext, Binder, Clause};

/// As the client wrote it.
#[derive(Clone, Debug, Default)]
pub struct ShapeText {
    pub table: String,
    pub filter: Option<String>,
    /// The values of the filter's `$1`, `$2` and so on.
    pub parameters: Vec<String>,
    pub columns: Option<String>,
}

pub struct BoundShape {
    /// A table or materialized view.
    pub object: Arc<Object>,
    /// Has no parameters, and depends on the row alone.
    pub filter: Scalar,
    /// Set if the filter or a policy has a subquery. It gives the rows, and `filter` is true.
    pub query: Option<Relation>,
    /// In the relation's order.
    pub selected: Vec<usize>,
}

/// Some rows of a shape, which a client asks for once.
#[derive(Clone, Debug, Default)]
pub struct SubsetText {
    pub filter: Option<String>,
    pub parameters: Vec<String>,
    pub order: Option<String>,
    pub limit: Option<i64>,
    pub offset: Option<i64>,
}

pub fn bind_shape(text: &ShapeText, context: &BindContext<'_>) -> Result<BoundShape> {
    let mut binder = Binder::new(context, Some(&[]));
    let id = binder.names.relation_id(&split_names(&text.table, '.')?)?;
    let object = context.catalog.get(id).filter(|object| {
        matches!(object.item, Item::Table(_) | Item::MaterializedView(_))
            && !context.catalog.is_temporary(object)
    });
    let Some((object, (_, columns))) = object.and_then(|it| Some((it, it.item.relation()?))) else {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table or materialized view", text.table);
    };
    binder.names.authority.require_on(Privileges::CONNECT, context.database)?;

    // Its keys may be made of all its columns.
    if object.item.view().is_some() {
        binder.names.needs.add_whole(Privileges::SELECT, object);
    }

    let mut selected = Vec::from_iter(0..columns.len());
    if let Some(list) = &text.columns {
        let position = |name: &String| {
            let found = columns.iter().position(|column| column.name == *name);
            found.ok_or_else(|| error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist"))
        };
        selected = split_names(list, ',')?.iter().map(position).collect::<Result<_>>()?;
        selected.sort_unstable();
        selected.dedup();
    }

    binder.names.needs.add_at(Privileges::SELECT, object, selected.iter().copied());

    let condition = parse_filter(text.filter.as_deref())?;
    let rows = binder.in_level(Clause::Shape, |binder| {
        let rows = binder.object_range(object, (&object.name, None), false)?;
        filtered(binder, rows, condition.as_ref()).map(|rows| rows.relation)
    })?;
    binder.names.inlining = Inlining::Maintained;
    let mut rows = binder.close(rows.project(0..object.item.stored_columns().len()))?;
    if !is_maintainable(&rows) {
        bail!(FEATURE_NOT_SUPPORTED, "the filter of a shape must depend on rows alone");
    }
    if row_filter(&rows).is_none() {
        binder.names.check_maintainable()?;
        binder.names.needs.add(Privileges::USAGE, ObjectId(context.session_cluster()?.0), []);
    }
    rows.bind_parameters(&read_parameters(&text.parameters, &binder.finish()?.0, context)?);
    let (filter, query) = match row_filter(&rows) {
        Some(terms) => (Scalar::conjunction(terms), None),
        None => (Scalar::boolean(true), Some(rows)),
    };
    Ok(BoundShape { object: Arc::clone(object), filter, query, selected })
}

/// `rows` are those of the shape, which is of `object`. Only its `selected` columns can be named.
pub fn bind_subset(
    text: &SubsetText,
    (object, selected): (&Object, &[usize]),
    rows: Relation,
    context: &BindContext<'_>,
) -> Result<Relation> {
    let (mut binder, arity) = (Binder::new(context, Some(&[])), rows.arity());
    let condition = parse_filter(text.filter.as_deref())?;
    let order =
        text.order.as_deref().map(|it| parse_order(codec::utf8(it.as_bytes())?)).transpose()?;
    let subset = binder.in_level(Clause::Shape, |binder| {
        let fields = Field::of_columns(object.item.columns(), Some(object));
        // No error of the subset's filter may tell of a row outside the shape.
        let is_whole = row_filter(&rows)
            .is_some_and(|terms| terms.iter().all(|it| *it == Scalar::boolean(true)));
        let source = binder.set_aside(if is_whole { rows } else { crate::policy::fenced(rows) });
        let rows = binder.add_range(
            Output { arity, ..Output::new(source, fields) },
            Some(&object.name),
            None,
        )?;
        // A proxy sets the shape, and must not have to look into the subset.
        let (range, mut places) = (&mut binder.scopes.level().ranges[0], 0..);
        range.columns.retain(|_| places.next().is_some_and(|at| selected.contains(&at)));
        let mut rows = filtered(binder, rows, condition.as_ref())?;
        let keys = binder.order_by(order.as_deref().unwrap_or_default(), &mut [])?;
        let order_by = binder
            .planner
            .place_order(&mut rows, &Vec::from_iter(keys.into_iter().map(|it| it.0)))?;
        let slice = Slice {
            offset: text.offset.map(Scalar::int8),
            limit: text.limit.map(Scalar::int8),
            with_ties: false,
        };
        Ok(Relation::TopK { input: Box::new(rows.relation), group: Vec::new(), order_by, slice })
    })?;
    if !binder
        .names
        .dependencies
        .iter()
        .all(|id| context.catalog.get(*id).is_none_or(|it| it.item.relation().is_none()))
    {
        bail!(FEATURE_NOT_SUPPORTED, "a subset cannot read other relations");
    }
    let mut subset = binder.close(subset.project(0..arity))?;
    subset.bind_parameters(&read_parameters(&text.parameters, &binder.finish()?.0, context)?);
    Ok(subset)
}

/// What policies ask of a row of a relation whose changes the session's role gets, in these columns.
pub fn bind_published(
    object: &Object,
    columns: &[usize],
    context: &BindContext<'_>,
) -> Result<Scalar> {
    let mut binder = Binder::new(context, Some(&[]));
    binder.names.needs.add_at(Privileges::SELECT, object, columns.iter().copied());
    binder.names.inlining = Inlining::Maintained;
    let collection =
        object.item.relation().ok_or_else(|| Error::internal("no relation is published"))?.0;
    let rows =
        binder.close(Relation::Get { collection, arity: object.item.stored_columns().len() })?;
    binder.finish()?;
    let Some(terms) = row_filter(&rows).filter(|_| is_maintainable(&rows)) else {
        return Err(error!(
            FEATURE_NOT_SUPPORTED,
            "cannot publish \"{}\" under a policy that depends on more than the row", object.name
        )
        .with_hint("Publish a materialized view that has just the rows for this role."));
    };
    Ok(Scalar::conjunction(terms))
}

fn is_maintainable(rows: &Relation) -> bool {
    let mut is_maintainable = true;
    rows.visit_functions(&mut |function| {
        is_maintainable &= function.volatility().is_maintainable()
    });
    is_maintainable
}

/// The columns that tell the rows of a table or materialized view apart.
pub fn key_of(relation: &Object, catalog: &Catalog) -> Result<Option<Vec<usize>>> {
    if let Item::Table(table) = &relation.item {
        return Ok(Some(catalog.primary_key(relation).unwrap_or_else(|| table.key_columns())));
    }
    let Some((collection, _)) = relation.item.relation() else { return Ok(None) };
    Ok(crate::bind_definition(catalog, collection)?.inferred_key())
}

/// The columns by which a subscriber finds a row of the relation, unless it takes them all.
pub fn replica_identity(relation: &Object, catalog: &Catalog) -> Result<Option<Vec<usize>>> {
    let key = match relation.identity {
        ReplicaIdentity::Default => key_of(relation, catalog)?,
        ReplicaIdentity::Index(index) => {
            catalog.get(index).and_then(|it| catalog.unique_columns(it))
        }
        ReplicaIdentity::Full | ReplicaIdentity::Nothing => None,
    };
    Ok(key
        .filter(|key| !key.is_empty() && key.iter().all(|at| *at < relation.item.columns().len())))
}

fn parse_filter(text: Option<&str>) -> Result<Option<Expr>> {
    text.map(|text| parse_expression(codec::utf8(text.as_bytes())?)).transpose()
}

fn filtered(binder: &mut Binder<'_>, mut rows: Rows, condition: Option<&Expr>) -> Result<Rows> {
    if let Some(condition) = condition {
        let condition = binder.clause_condition(condition, Clause::Where)?;
        binder.planner.filter(&mut rows, condition)?;
    }
    Ok(rows)
}

/// The conditions on a row, if they are all that `rows` does to its relation.
fn row_filter(rows: &Relation) -> Option<Vec<Scalar>> {
    match rows {
        Relation::Get { .. } => Some(Vec::new()),
        Relation::Filter { input, predicates } => {
            Some([row_filter(input)?, predicates.clone()].concat())
        }
        _ => None,
    }
}

fn read_parameters(
    texts: &[String],
    types: &[Type],
    context: &BindContext<'_>,
) -> Result<Vec<Literal>> {
    let (given, expected, arena) = (texts.len(), types.len(), Arena::new());
    if given != expected {
        bail!(UNDEFINED_PARAMETER, "the filter has {expected} parameters, but {given} are given");
    }
    let read = |(text, ty): (&String, &Type)| {
        let value = codec::parse_text(codec::utf8(text.as_bytes())?, ty, &context.context, &arena)?;
        Ok(Literal::new(value, ty.clone()))
    };
    texts.iter().zip(types).map(read).collect()
}
