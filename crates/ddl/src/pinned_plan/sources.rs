//! Keeping plans true to the functions and policies that are built into them.
//!
//! A view over `price(item)` has the body of `price` in its plan, and depends on the tables which that reads.
//! After any definition, each plan that would come out otherwise is replaced, and takes over at the commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::{AlterStep, Maintained, bind_maintained};
use freshet_catalog::{Catalog, Definition, Item, Object, Operation};
use freshet_plan::logical::Relation;
use freshet_repr::{ObjectId, Result, error};

use super::repin;
use crate::draft::Draft;
use crate::object::describe;

fn may_have_sources(catalog: &Catalog) -> bool {
    catalog.has_routines() || catalog.has_secured()
}

/// With what it needs to last that its text does not name.
fn bind_with_sources(
    catalog: &Catalog,
    (owner, database): (ObjectId, ObjectId),
    definition: &Definition,
) -> Result<(Maintained, BTreeSet<ObjectId>)> {
    let maintained = bind_maintained(&catalog.authority(owner, database), catalog, definition)?;
    let named = Vec::from_iter(
        definition.relations.values().map(|it| it.object).chain(definition.types.values().copied()),
    );
    let read = maintained
        .relation
        .collections()
        .into_iter()
        .filter_map(|it| Some(catalog.owner_of(it)?.id));
    let mut sources = BTreeSet::from_iter(maintained.provenance.dependencies().chain(read));
    // A function beneath a plain view stays among them, so that its replacement finds this plan.
    catalog
        .with_dependencies(&named)
        .iter()
        .filter(|it| it.item.relation().is_some())
        .for_each(|it| _ = sources.remove(&it.id));
    sources.retain(|id| !named.contains(id));
    Ok((maintained, sources))
}

/// What a dataflow computes for a new view of the session's user. `bound` is its query as it was written.
pub fn maintained(
    draft: &mut Draft<'_>,
    definition: &Definition,
    bound: Relation,
) -> Result<Relation> {
    if !may_have_sources(&draft.catalog) {
        return Ok(bound);
    }
    let (maintained, sources) = bind_with_sources(
        &draft.catalog,
        (draft.session.role, draft.session.database),
        definition,
    )?;
    draft.dependencies.extend(sources);
    draft.needs.append(maintained.needs);
    Ok(maintained.relation)
}

/// The view whose query the object's plan computes.
fn computed<'c>(catalog: &'c Catalog, object: &'c Arc<Object>) -> Option<&'c Arc<Object>> {
    let indexed =
        || catalog.owner_of(object.item.indexed()?).filter(|it| matches!(it.item, Item::View(_)));
    object.item.plan().and(if object.item.view().is_some() { Some(object) } else { indexed() })
}

fn sources_of(
    catalog: &Catalog,
    id: ObjectId,
) -> Option<Result<(ObjectId, Maintained, BTreeSet<ObjectId>)>> {
    let view = computed(catalog, catalog.get(id)?)?;
    let owner = (view.rights.owner, catalog.schema_of(view)?.parent?);
    let bound = bind_with_sources(catalog, owner, &view.item.view()?.definition);
    Some(bound.map(|(maintained, sources)| (view.id, maintained, sources)))
}

/// At the end of each definition.
pub fn follow_sources(draft: &mut Draft<'_>) -> Result<()> {
    let (before, after) = (draft.session.catalog, &draft.catalog.clone());
    if !may_have_sources(before) && !may_have_sources(after) {
        return Ok(());
    }
    let mut changed = Vec::new();
    for step in &draft.steps {
        let targets = match step {
            AlterStep::Catalog(operations) => operations.iter().map(Operation::target).collect(),
            AlterStep::Revise { table, .. } => vec![table.id],
            _ => Vec::new(),
        };
        for object in targets.into_iter().filter_map(|id| after.get(id).or(before.get(id))) {
            match &object.item {
                // A policy's own subqueries make it a dependent, but its table none.
                Item::Role(_) | Item::Policy(_) | Item::Database(_) => {
                    changed.extend(after.secured().map(|it| it.id))
                }
                Item::Routine(_)
                | Item::Table(_)
                | Item::View(_)
                | Item::MaterializedView(_)
                | Item::Index(_)
                | Item::Sink(_) => changed.push(object.id),
                _ => {}
            }
        }
    }
    changed.retain(|id| after.get(*id).is_some());
    for reader in
        after.with_dependents(&changed).into_iter().rev().filter(|it| it.item.plan().is_some())
    {
        draft.session.context.check_interrupt()?;
        follow(draft, reader).map_err(|cause| {
            cause.with_context(format!("{}, which is kept current", describe(draft, reader)))
        })?;
    }
    Ok(())
}

fn follow(draft: &mut Draft<'_>, reader: &Object) -> Result<()> {
    let (before, after) = (draft.session.catalog, &draft.catalog.clone());
    let database =
        after.schema_of(reader).and_then(|it| it.parent).unwrap_or(draft.session.database);
    if let Item::Sink(sink) = &reader.item
        && after
            .owner_of(sink.from)
            .is_some_and(|it| after.authority(reader.rights.owner, database).is_restricted(it))
    {
        return Err(error!(
            FEATURE_NOT_SUPPORTED,
            "a sink cannot read a relation whose policies restrict its owner"
        )
        .with_hint("Let it read a materialized view of that role."));
    }
    let old = sources_of(before, reader.id).transpose()?;
    let (now, former) = (draft.get(reader.id)?, before.get(reader.id));
    let is_repinned = former.is_none_or(|it| now.item.is_repinned(&it.item));
    if !is_repinned && old.as_ref().is_none_or(|(_, it, _)| it.provenance.holds_in(after, database))
    {
        return Ok(());
    }
    let Some((view, maintained, sources)) = sources_of(after, reader.id).transpose()? else {
        return Ok(());
    };
    let depends_on = &(&now.depends_on - &old.map(|it| it.2).unwrap_or_default()) | &sources;
    if after
        .with_dependencies(&Vec::from_iter(sources.iter().copied()))
        .iter()
        .any(|it| it.id == view && now.item.view().is_some())
    {
        return Err(error!(
            INVALID_OBJECT_DEFINITION,
            "\"{}\" would depend on itself", reader.name
        ));
    }
    maintained.needs.check(&after.authority(draft.get(view)?.rights.owner, database))?;
    draft.dependencies = sources;
    draft.bind(|binder| binder.names.check_maintainable())?;
    draft.dependencies.clear();
    if depends_on != now.depends_on {
        draft.replace(Object { depends_on, ..Object::clone(&now) })?;
    }
    if !is_repinned {
        repin(draft, &*draft.get(reader.id)?)?;
        draft.steps.push(AlterStep::Redefine(view));
    }
    Ok(())
}
