//! Definitions of views, and their expansion in the statements that read them.
//!
//! While a query is bound, a plain view in it is a `Get`. That form is kept with each definition,
//! so a view is bound once, and binding it never binds another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use freshet_catalog::{Catalog, Definition, Item, Object, Privileges};
use freshet_plan::logical::{LocalId, Relation};
use freshet_repr::{CollectionId, Error, Result, TimeZone, bail, stack};
use freshet_syntax::parse_query;
use freshet_syntax::tree::Query;

use super::coerce::Typed;
use super::mentions::Mentions;
use super::names::Names;
use super::slot::{node_size, unplaced_in};
use super::{Binder, BoundQuery, too_complex};
use crate::Naming;

/// The depth of plan over which the optimizer and the executors can recurse.
const MAX_DEPTH: usize = 6000;

/// Up to this many nodes, each use of a view gets a copy, which the optimizer can tailor to it.
const MAX_REPEATED_NODES: usize = 5000;

/// The closed, unoptimized definition of a plain or materialized view.
pub fn bind_definition(catalog: &Catalog, view: CollectionId) -> Result<Relation> {
    let view = catalog.owner_of(view).and_then(|object| object.item.view());
    let view = view.ok_or_else(|| Error::internal("a collection has no definition"))?;
    let template = template(catalog, &view.definition)?;
    let mut binder = Binder::over(catalog, Names::Stored(&view.definition), TimeZone::default());
    binder.close(Relation::clone(&template))
}

fn template(catalog: &Catalog, definition: &Definition) -> Result<Arc<Relation>> {
    if let Some(bound) = definition.bound.get() {
        return Ok(bound.clone());
    }
    let time_zone = TimeZone::parse(&definition.time_zone)?;
    let mut binder = Binder::over(catalog, Names::Stored(definition), time_zone);
    let output = parse_query(&definition.sql).and_then(|query| binder.resolved(&query));
    // A position would count in the definition, which is not the text that the client sent.
    let output = output.map_err(|mut error| {
        error.position = None;
        error
    })?;
    Ok(definition.bound.get_or_init(|| Arc::new(output.sorted())).clone())
}

/// A query with its views unexpanded, and the names of its columns.
pub type Meaning = (Relation, Vec<String>);

impl Binder<'_> {
    fn meaning(&mut self, sql: &str) -> Result<Meaning> {
        let query = parse_query(sql)?;
        if let Some(mentions) = &mut self.mentions {
            mentions.first_select = query.first_select().map(|select| select.position.0);
        }
        let output = self.resolved(&query)?;
        let names = output.fields.iter().map(|field| field.name.clone()).collect();
        Ok((output.sorted(), names))
    }
}

pub fn find_mentions(catalog: &Catalog, definition: &Definition) -> Result<(Meaning, Mentions)> {
    let time_zone = TimeZone::parse(&definition.time_zone)?;
    let mut binder = Binder::over(catalog, Names::Stored(definition), time_zone);
    binder.mentions = Some(Box::default());
    Ok((binder.meaning(&definition.sql)?, *binder.mentions.unwrap_or_default()))
}

/// What `sql` would mean as the query of a new view.
pub fn bind_text(naming: Naming<'_>, time_zone: &str, sql: &str) -> Result<Meaning> {
    Binder { time_zone: TimeZone::parse(time_zone)?, ..naming.binder() }.meaning(sql)
}

/// The extent of a plan with all its views expanded.
#[derive(Clone, Copy, Default)]
struct Extent {
    nodes: usize,
    depth: usize,
}

struct Template {
    relation: Arc<Relation>,
    /// The plain views that it names.
    reads: Vec<CollectionId>,
    own_nodes: usize,
    extent: Extent,
    indexed: bool,
}

type Templates = HashMap<CollectionId, Template>;

fn extent(relation: &Relation, templates: &Templates) -> Extent {
    let mut total = match relation {
        Relation::Get { collection, .. } => {
            templates.get(collection).map(|view| view.extent).unwrap_or_default()
        }
        _ => Extent::default(),
    };
    for Extent { nodes, depth } in
        relation.children().into_iter().map(|child| extent(child, templates))
    {
        total = Extent { nodes: total.nodes.saturating_add(nodes), depth: total.depth.max(depth) };
    }
    // A dataflow has a join for each aggregate over distinct values.
    let joins = match relation {
        Relation::Reduce { aggregates, .. } => aggregates.iter().filter(|it| it.distinct).count(),
        _ => 0,
    };
    Extent {
        nodes: total.nodes.saturating_add(node_size(relation)),
        depth: total.depth + 1 + joins,
    }
}

/// Replaces each `Get` of a plain view by what `expansion` makes of it.
fn replace_views(
    relation: &mut Relation,
    expansion: &mut dyn FnMut(CollectionId) -> Option<Relation>,
) {
    relation.visit_mut(&mut |node| {
        if let Relation::Get { collection, arity } = *node
            && let Some(view) = expansion(collection)
        {
            // The view may have gained columns since its reader was bound.
            *node = view.project(0..arity);
        }
    });
}

fn copy_views(mut relation: Relation, templates: &Templates) -> Relation {
    replace_views(&mut relation, &mut |collection| {
        let definition =
            copy_views(Relation::clone(&templates.get(&collection)?.relation), templates);
        Some(Relation::View { collection, definition: Box::new(definition) })
    });
    relation
}

/// Appends the views that `reads` need, each after those that it reads, stopping at indexes.
fn post_order(
    reads: &[CollectionId],
    templates: &Templates,
    seen: &mut HashSet<CollectionId>,
    order: &mut Vec<CollectionId>,
) {
    for view in reads {
        if seen.insert(*view) {
            if !templates[view].indexed {
                post_order(&templates[view].reads, templates, seen, order);
            }
            order.push(*view);
        }
    }
}

impl<'a> Binder<'a> {
    /// Binds the query of a new view, whose own text is `sql`.
    pub fn definition(&mut self, sql: &str, query: &Query) -> Result<(BoundQuery, Definition)> {
        let parameters = self.parameters.take();
        // A definition is bound again later, so its literals may not depend on the present time.
        let timeless = TimeZone::parse(self.time_zone.name())?;
        let time_zone = std::mem::replace(&mut self.time_zone, timeless);
        let (sql, zone_name) = (sql.to_owned(), self.time_zone.name().to_owned());
        self.meanings = Definition { sql, time_zone: zone_name, ..Definition::default() };
        let bound = self.query(query);
        (self.parameters, self.time_zone) = (parameters, time_zone);
        Ok((bound?, std::mem::take(&mut self.meanings)))
    }

    pub(super) fn is_defining(&self) -> bool {
        !self.meanings.sql.is_empty()
    }

    /// Notes the relation's column that `value` is: reading it takes a privilege, and a view keeps it
    /// from being dropped.
    pub(super) fn note_read(&mut self, value: &Typed) {
        value.origin.inspect(|(id, number)| self.needs.add(Privileges::SELECT, *id, [*number]));
        if self.is_defining() {
            self.meanings.columns_read.extend(value.origin);
        }
    }

    /// Makes a statement's relation complete: expands its views and renumbers its bindings.
    pub(super) fn close(&mut self, relation: Relation) -> Result<Relation> {
        let mut relation = self.supply_items(relation)?;
        let reads = self.plain_views(&relation);
        let templates = self.templates(&reads)?;
        let Extent { nodes, depth } = extent(&relation, &templates);
        if depth > stack::scaled(MAX_DEPTH) {
            return Err(too_complex());
        }
        if !unplaced_in(&relation).is_empty() {
            return Err(Error::internal("a query reads a value that nothing supplies"));
        }
        if !reads.is_empty() {
            let once: usize = templates.values().map(|view| view.own_nodes).sum();
            let repeated = nodes.saturating_sub(once + extent(&relation, &Templates::new()).nodes);
            relation = match repeated <= MAX_REPEATED_NODES {
                true => copy_views(relation, &templates),
                false => self.share_views(relation, &reads, &templates)?,
            };
        }
        relation.renumber_locals(&mut 0);
        Ok(relation)
    }

    fn plain_view(&self, collection: CollectionId) -> Option<(&'a Object, &'a Definition)> {
        let object = self.catalog.owner_of(collection)?;
        let Item::View(view) = &object.item else { return None };
        Some((object, &view.definition))
    }

    fn plain_views(&self, relation: &Relation) -> Vec<CollectionId> {
        relation.collections().into_iter().filter(|id| self.plain_view(*id).is_some()).collect()
    }

    /// The templates of `roots` and of all views below them. Chains can be long, so this keeps a
    /// stack of its own.
    fn templates(&mut self, roots: &[CollectionId]) -> Result<Templates> {
        let (mut templates, mut open) = (Templates::new(), HashSet::new());
        let mut stack: Vec<_> = roots.iter().map(|view| (*view, false)).collect();
        while let Some((view, ready)) = stack.pop() {
            let Some((object, definition)) =
                self.plain_view(view).filter(|_| !templates.contains_key(&view))
            else {
                continue;
            };
            let relation = template(self.catalog, definition)?;
            let reads = self.plain_views(&relation);
            if ready {
                self.reads.objects.insert(object.id);
                let indexed = self
                    .catalog
                    .dependents(object.id)
                    .any(|other| matches!(other.item, Item::Index(_)));
                let own_nodes = extent(&relation, &Templates::new()).nodes;
                let extent = extent(&relation, &templates);
                templates.insert(view, Template { relation, reads, own_nodes, extent, indexed });
            } else if open.insert(view) {
                stack.push((view, true));
                stack.extend(reads.into_iter().map(|read| (read, false)));
            } else {
                bail!(
                    INVALID_OBJECT_DEFINITION,
                    "infinite recursion detected in rules for relation \"{}\"",
                    object.name
                );
            }
        }
        Ok(templates)
    }

    /// Binds each view once, in a `Let` around `body`. A view with an index stays a `View`, so
    /// that executors can read the index, and that needs a closed definition of its own.
    fn share_views(
        &mut self,
        mut body: Relation,
        reads: &[CollectionId],
        templates: &Templates,
    ) -> Result<Relation> {
        let mut order = Vec::new();
        post_order(reads, templates, &mut HashSet::new(), &mut order);
        if order.len() > stack::scaled(MAX_DEPTH) {
            return Err(too_complex());
        }
        // These ids count down, so no binding inside a template hides one of them.
        let ids: HashMap<_, _> =
            order.iter().copied().zip((0..u32::MAX).rev().map(LocalId)).collect();
        let mut local = |view| {
            Some(Relation::Local { id: *ids.get(&view)?, arity: templates[&view].relation.arity() })
        };
        replace_views(&mut body, &mut local);
        for collection in order.into_iter().rev() {
            let view = &templates[&collection];
            self.spend(view.own_nodes)?;
            let mut value = Relation::clone(&view.relation);
            if view.indexed {
                let definition = Box::new(self.share_views(value, &view.reads, templates)?);
                value = Relation::View { collection, definition };
            } else {
                replace_views(&mut value, &mut local);
            }
            body = value.let_in(ids[&collection], body);
        }
        Ok(body)
    }
}
