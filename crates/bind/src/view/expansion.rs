//! The expansion of views in the statements that read them.
//!
//! While a query is bound, a plain view in it is a `Get`. That form is kept with each definition,
//! so a view is bound once, and binding it never binds another.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use freshet_catalog::{Catalog, Definition, Item, Object};
use freshet_plan::logical::{LocalId, Relation};
use freshet_repr::{CollectionId, Error, Result, bail, stack};

use crate::planner::slot::{node_size, unplaced_in};
use crate::planner::{Planner, too_complex};
use crate::policy::fenced;
use crate::routine::inline::Inlining;
use crate::view::template;
use crate::{Binder, Resolver};

/// The depth of plan over which the optimizer and the executors can recurse.
const MAX_DEPTH: usize = 6000;

/// Up to this many nodes, each use of a view gets a copy, which the optimizer can tailor to it.
const MAX_REPEATED_NODES: usize = 5000;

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
    /// Whether its rows depend on who reads it, so that no index has them.
    is_personal: bool,
}

type Templates = HashMap<CollectionId, Template>;

fn extent(relation: &Relation, templates: &Templates) -> Extent {
    let mut total = match relation {
        Relation::Get { collection, .. } => {
            templates.get(collection).map(|view| view.extent).unwrap_or_default()
        }
        _ => Extent::default(),
    };
    for child in relation.children() {
        let Extent { nodes, depth } = extent(child, templates);
        total = Extent { nodes: total.nodes.saturating_add(nodes), depth: total.depth.max(depth) };
    }
    // A dataflow has a join for each aggregate over distinct values.
    let joins = match relation {
        Relation::Reduce { aggregates, .. } => aggregates.iter().filter(|it| it.distinct).count(),
        _ => 0,
    };
    let nodes = total.nodes.saturating_add(node_size(relation));
    Extent { nodes, depth: total.depth + 1 + joins }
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
        let view = templates.get(&collection)?;
        let definition = copy_views(Relation::clone(&view.relation), templates);
        Some(if view.is_personal {
            definition
        } else {
            Relation::View { collection, definition: Box::new(definition) }
        })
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

fn plain_view(catalog: &Catalog, collection: CollectionId) -> Option<(&Object, &Definition)> {
    let object = catalog.owner_of(collection)?;
    let Item::View(view) = &object.item else { return None };
    Some((object, &view.definition))
}

fn plain_views(catalog: &Catalog, relation: &Relation) -> Vec<CollectionId> {
    relation.collections().into_iter().filter(|id| plain_view(catalog, *id).is_some()).collect()
}

impl Binder<'_> {
    /// For a part of a statement, each of whose views gets a copy of its own.
    pub(crate) fn with_views_expanded(&mut self, relation: Relation) -> Result<Relation> {
        let reads = plain_views(self.names.catalog, &relation);
        let templates = templates(&mut self.names, &reads)?;
        let Extent { nodes, depth } = extent(&relation, &templates);
        if depth > stack::scaled(MAX_DEPTH) {
            return Err(too_complex());
        }
        self.planner.spend(nodes).map(|()| copy_views(relation, &templates))
    }

    /// Makes a statement's relation complete: expands its views and renumbers its bindings.
    pub(crate) fn close(&mut self, relation: Relation) -> Result<Relation> {
        let mut relation = self.statement_with.supply_items(relation, &mut self.planner)?;
        self.apply_policies(&mut relation)?;
        let reads = plain_views(self.names.catalog, &relation);
        let templates = templates(&mut self.names, &reads)?;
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
                false => share_views(&mut self.planner, relation, &reads, &templates)?,
            };
        }
        relation.renumber_locals(&mut 0);
        Ok(relation)
    }
}

/// The templates of `roots` and of all views below them. Chains can be long, so this keeps a
/// stack of its own.
fn templates(names: &mut Resolver<'_>, roots: &[CollectionId]) -> Result<Templates> {
    let (mut templates, mut open) = (Templates::new(), HashSet::new());
    let mut stack: Vec<(_, Option<Arc<Relation>>)> =
        roots.iter().map(|view| (*view, None)).collect();
    while let Some((view, ready)) = stack.pop() {
        let Some((object, definition)) =
            plain_view(names.catalog, view).filter(|_| !templates.contains_key(&view))
        else {
            continue;
        };
        let options = object.item.view().map(|it| it.options).unwrap_or_default();
        if let Some(relation) = ready {
            let reads = plain_views(names.catalog, &relation);
            let is_personal = options.is_invoker == Some(true)
                || reads.iter().any(|it| templates[it].is_personal);
            names.reads.objects.insert(object.id);
            let mut dependents = names.catalog.dependents(object.id);
            let indexed =
                !is_personal && dependents.any(|other| matches!(other.item, Item::Index(_)));
            let own_nodes = extent(&relation, &Templates::new()).nodes;
            let extent = extent(&relation, &templates);
            templates.insert(
                view,
                Template { relation, reads, own_nodes, extent, indexed, is_personal },
            );
        } else if open.insert(view) {
            let mut relation = template(names, definition)?;
            if names.catalog.has_secured() || names.inlining == Inlining::Maintained {
                let role = if options.is_invoker == Some(true) {
                    names.authority.role
                } else {
                    object.rights.owner
                };
                names.secure(Arc::make_mut(&mut relation), role)?;
            }
            if names.needs_fences && options.is_barrier == Some(true) {
                relation = Arc::new(fenced(Arc::unwrap_or_clone(relation)));
            }
            let reads = plain_views(names.catalog, &relation);
            stack.push((view, Some(relation)));
            stack.extend(reads.into_iter().map(|read| (read, None)));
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
    planner: &mut Planner,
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
    let ids: HashMap<_, _> = order.iter().copied().zip((0..u32::MAX).rev().map(LocalId)).collect();
    let mut local = |view| {
        Some(Relation::Local { id: *ids.get(&view)?, arity: templates[&view].relation.arity() })
    };
    replace_views(&mut body, &mut local);
    for collection in order.into_iter().rev() {
        let view = &templates[&collection];
        planner.spend(view.own_nodes)?;
        let mut value = Relation::clone(&view.relation);
        if view.indexed {
            let definition = Box::new(share_views(planner, value, &view.reads, templates)?);
            value = Relation::View { collection, definition };
        } else {
            replace_views(&mut value, &mut local);
        }
        body = value.let_in(ids[&collection], body);
    }
    Ok(body)
}
