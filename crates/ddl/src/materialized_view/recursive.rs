//! Mutually recursive materialized views.
//!
//! `even` and `odd` are each defined as `WITH MUTUALLY RECURSIVE even …, odd … SELECT * FROM`
//! itself. They share one plan, which yields the rows of both.

use crate::pinned_plan::sources::maintained;
use std::sync::Arc;

use freshet_bind::object::check_columns;
use freshet_bind::plain_columns;
use freshet_catalog::{Catalog, Item, MaterializedView, Namespace, View};
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::quote::quote_identifier;
use freshet_repr::{CollectionId, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::parse_query;
use freshet_syntax::tree::{ObjectName, RecursiveViews};

use crate::cluster::chosen_cluster;
use crate::draft::Draft;
use crate::object::create::{Place, claim, create_at};
use crate::pinned_plan::pin;

const OPENING: &str = "WITH MUTUALLY RECURSIVE ";

/// The plan of each view stands in its catalog entry, so the entries grow with the square of this.
const MAX_VIEWS: usize = 100;

pub fn create(draft: &mut Draft<'_>, create: &RecursiveViews) -> Result<()> {
    if create.names.len() > MAX_VIEWS {
        bail!(PROGRAM_LIMIT_EXCEEDED, "at most {MAX_VIEWS} views can be mutually recursive");
    }
    let mut places = Vec::<Place>::new();
    for name in &create.names {
        let name = draft.creation_schema(name)?;
        if places.iter().any(|it| (it.parent, &it.name) == (name.0, &name.1)) {
            return Err(Namespace::Relation(name.0).taken(&name.1));
        }
        places.extend(claim(draft, Namespace::Relation, name, create.if_not_exists)?);
    }
    if places.is_empty() {
        return Ok(());
    } else if places.len() < create.names.len() {
        return Err(error!(DUPLICATE_TABLE, "some of the mutually recursive views already exist")
            .with_hint("They can be created only together."));
    }

    let block = block_without_schemas(draft, create);
    let (mut views, mut relation) = (Vec::new(), Relation::unit());
    for place in &places {
        let sql = format!("{OPENING}{block}\nSELECT * FROM {}", quote_identifier(&place.name));
        let bound = parse_query(&sql)
            .and_then(|query| draft.bind(|binder| binder.definition(&sql, &query)));
        let (query, definition) = bound.map_err(|mut error| {
            let start = create.block.start;
            error.position =
                error.position.and_then(|at| Some(start + at.checked_sub(OPENING.len() + 1)?));
            error
        })?;
        let mut columns = plain_columns(query.columns);
        columns.iter_mut().for_each(|column| column.nullable = true);
        check_columns(&columns)?;
        relation = maintained(draft, &definition, query.relation)?;
        views.push(View {
            collection: CollectionId(draft.new_id()),
            columns,
            definition,
            options: Default::default(),
        });
    }
    yield_all_bindings(&mut relation)?;
    let cluster = chosen_cluster(draft, create.cluster.as_ref())?;
    let mut plan = Arc::unwrap_or_clone(pin(draft, relation, cluster)?);
    plan.parts = views.iter().map(|view| view.columns.len()).collect();

    let (plan, dependencies) = (Arc::new(plan), draft.dependencies.clone());
    let group: Vec<_> = places.iter().map(|place| place.id).collect();
    for (place, view) in places.into_iter().zip(views) {
        let (durable, plan, group) = (draft.new_shard(0), Arc::clone(&plan), group.clone());
        draft.dependencies.clone_from(&dependencies);
        let view =
            MaterializedView { group, ..MaterializedView::new(view, durable, cluster, plan) };
        create_at(draft, place, Item::MaterializedView(view))?;
    }
    Ok(())
}

/// Spaces take the place of the schemas, so that errors keep their positions.
fn block_without_schemas(draft: &Draft<'_>, create: &RecursiveViews) -> String {
    let schema = |name: &ObjectName| {
        let last = name.0.last().map_or(name.span(), |last| last.span);
        name.span().start..last.start
    };
    let schemas: Vec<_> = create.names.iter().map(schema).collect();
    let characters = draft.statement.excerpt(create.block).chars().zip(create.block.start..);
    characters
        .map(|(it, at)| if schemas.iter().any(|span| span.contains(&at)) { ' ' } else { it })
        .collect()
}

/// Makes the query of one view yield the rows of all, each behind the position of its view.
pub fn yield_all_bindings(relation: &mut Relation) -> Result<()> {
    match relation {
        Relation::Let { body, .. } => yield_all_bindings(body),
        Relation::Project { input, .. } | Relation::Map { input, .. } => {
            *relation = input.take();
            yield_all_bindings(relation)
        }
        Relation::LetRec { bindings, body, .. } => {
            let widest = bindings.iter().map(|(_, value)| value.arity()).max().unwrap_or(0);
            let inputs = bindings.iter().zip(0..).map(|((id, value), position)| {
                let arity = value.arity();
                let padding = (arity..widest).map(|_| Scalar::null(Type::Unknown));
                let columns = (0..arity).map(Scalar::Column).chain(padding);
                Relation::Local { id: *id, arity }
                    .select([Scalar::int8(position)].into_iter().chain(columns))
            });
            **body = Relation::Union { inputs: inputs.collect() };
            Ok(())
        }
        _ => Err(Error::internal("a recursive view is not a loop")),
    }
}

/// Refuses to drop some of a group of views and leave the others.
pub fn check_drop(catalog: &Catalog, named: &[ObjectId]) -> Result<()> {
    let find = |id: &ObjectId| catalog.get(*id);
    for view in named.iter().filter_map(find) {
        let group = view.item.group();
        if let Some(other) = group.iter().find(|id| !named.contains(id)).and_then(find) {
            let (name, other, all) =
                (&view.name, &other.name, if group.len() > 2 { "all of them" } else { "both" });
            return Err(error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot drop materialized view \"{name}\": it is recursive with \"{other}\""
            )
            .with_hint(format!("Drop {all} in one statement, or use CASCADE.")));
        }
    }
    Ok(())
}
