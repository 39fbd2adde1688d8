//! The part of a relation that an HTTP client asks to follow.

use std::sync::Arc;

use freshet_catalog::{Item, Object, Privileges};
use freshet_expr::{Literal, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{Arena, Result, Type, bail, codec, error};
use freshet_syntax::parse_expression;

use crate::names::registry::split_names;
use crate::routine::inline::Inlining;
use crate::{Assigned, BindContext, Binder, Clause, RowScope};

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
    /// In the relation's order.
    pub selected: Vec<usize>,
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
    let visible = visible_rows(&mut binder, object)?;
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

    let mut filter = Scalar::boolean(true);
    if let Some(condition) = &text.filter {
        let scope = RowScope { name: &object.name, columns, object: Some(id) };
        let condition = parse_expression(codec::utf8(condition.as_bytes())?)?;
        filter = binder.standalone(&condition, Clause::Shape, Some(&scope), Assigned::Condition)?.0;
    }
    filter = Scalar::conjunction(visible.into_iter().chain([filter]));
    if !filter.volatility().is_maintainable() {
        bail!(FEATURE_NOT_SUPPORTED, "the filter of a shape must depend on the row alone");
    }
    let values = read_parameters(&text.parameters, &binder.finish()?.0, context)?;
    filter.visit_mut(&mut |node| {
        if let Scalar::Parameter(index) = node {
            *node = Scalar::Literal(values[*index].clone());
        }
    });
    Ok(BoundShape { object: Arc::clone(object), filter, selected })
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

/// The conditions of the policies that hold for the shape's role.
fn visible_rows(binder: &mut Binder<'_>, object: &Object) -> Result<Vec<Scalar>> {
    let Some((collection, _)) =
        object.item.relation().filter(|_| binder.names.authority.is_restricted(object))
    else {
        return Ok(Vec::new());
    };
    let mut rows = Relation::Get { collection, arity: object.item.stored_columns().len() };
    binder.names.inlining = Inlining::Maintained;
    binder.names.secure(&mut rows, binder.names.authority.role)?;
    match rows {
        Relation::Get { .. } => Ok(Vec::new()),
        Relation::Filter { input, predicates } if matches!(*input, Relation::Get { .. }) => {
            Ok(predicates)
        }
        _ => bail!(
            FEATURE_NOT_SUPPORTED,
            "the policies on a shape's relation must depend on the row alone"
        ),
    }
}
