//! Mutually recursive materialized views. Each is defined as one binding of the same loop, and all
//! share a plan that yields every binding.

use std::sync::Arc;

use freshet_catalog::{Item, MaterializedView, Namespace, Object, Operation, View};
use freshet_expr::{Scalar, quote_identifier};
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::ast::{ObjectName, Spanned};
use freshet_syntax::parse_query;
use freshet_syntax::recursive_views::RecursiveViews;

use super::{StatementBinder, check_columns, plain_columns};

const OPENING: &str = "WITH MUTUALLY RECURSIVE ";

/// The plan of each view stands in its catalog entry, so the entries grow with the square of this.
const MAX_VIEWS: usize = 100;

impl StatementBinder<'_> {
    pub(crate) fn create_recursive_views(
        &mut self,
        create: &RecursiveViews,
    ) -> Result<Vec<Operation>> {
        if create.names.len() > MAX_VIEWS {
            bail!(PROGRAM_LIMIT_EXCEEDED, "at most {MAX_VIEWS} views can be mutually recursive");
        }
        let mut places = Vec::new();
        for name in &create.names {
            let name = self.binder.creation_schema(name)?;
            places.extend(self.claim(Namespace::Relation, name, create.if_not_exists)?);
        }
        if places.is_empty() {
            return Ok(Vec::new());
        } else if places.len() < create.names.len() {
            return Err(error!(
                DUPLICATE_TABLE,
                "some of the mutually recursive views already exist"
            )
            .with_hint("They can be created only together."));
        }

        let block = self.block_without_schemas(create);
        let (mut views, mut relation) = (Vec::new(), Relation::unit());
        for place in &places {
            let sql = format!("{OPENING}{block}\nSELECT * FROM {}", quote_identifier(&place.name));
            let bound = parse_query(&sql).and_then(|query| self.binder.definition(&sql, &query));
            let (query, definition) = bound.map_err(|mut error| {
                let start = create.block.start.column as usize;
                error.position =
                    error.position.and_then(|at| Some(start + at.checked_sub(OPENING.len() + 1)?));
                error
            })?;
            let mut columns = plain_columns(query.columns);
            columns.iter_mut().for_each(|column| column.nullable = true);
            check_columns(&columns)?;
            views.push(View { collection: CollectionId(self.new_id()), columns, definition });
            relation = query.relation;
        }
        yield_all_bindings(&mut relation)?;
        let cluster = self.cluster(create.cluster.as_ref())?;
        let mut plan = Arc::unwrap_or_clone(self.pin(relation, cluster)?);
        plan.parts = views.iter().map(|view| view.columns.len()).collect();

        let (plan, dependencies) = (Arc::new(plan), self.binder.dependencies.clone());
        let group: Vec<_> = places.iter().map(|place| place.id).collect();
        let create = |(place, view)| {
            let (durable, plan, group) = (self.new_shard(0), Arc::clone(&plan), group.clone());
            self.binder.dependencies.clone_from(&dependencies);
            let view =
                MaterializedView { group, ..MaterializedView::new(view, durable, cluster, plan) };
            self.create(place, Item::MaterializedView(view))
        };
        Ok(places.into_iter().zip(views).map(create).collect())
    }

    /// Spaces take the place of the schemas, so that errors keep their positions.
    fn block_without_schemas(&self, create: &RecursiveViews) -> String {
        let schema = |name: &ObjectName| {
            let last = name.0.last().map_or(name.span(), Spanned::span);
            name.span().start.column..last.start.column
        };
        let schemas: Vec<_> = create.names.iter().map(schema).collect();
        let characters =
            self.statement.excerpt(create.block).chars().zip(create.block.start.column..);
        characters
            .map(|(it, at)| if schemas.iter().any(|span| span.contains(&at)) { ' ' } else { it })
            .collect()
    }
}

/// Makes the query of one view yield the rows of all, each behind the position of its view.
pub(crate) fn yield_all_bindings(relation: &mut Relation) -> Result<()> {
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
pub(crate) fn check_whole_groups<'a>(
    named: &[ObjectId],
    find: impl Fn(ObjectId) -> Option<&'a Arc<Object>>,
) -> Result<()> {
    for view in named.iter().filter_map(|id| find(*id)) {
        let group = view.item.group();
        if let Some(other) = group.iter().find(|id| !named.contains(id)).and_then(|id| find(*id)) {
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
