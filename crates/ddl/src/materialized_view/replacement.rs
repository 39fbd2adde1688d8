//! Replacements: another definition for a materialized view that goes on as it is.
//!
//! `ALTER MATERIALIZED VIEW v APPLY REPLACEMENT r` drops `r` and gives its query and plan to `v`,
//! which keeps its id, its shard and its readers.

use std::collections::BTreeSet;

use freshet_bind::{AlterStep, Described};
use freshet_catalog::{Item, Object, ObjectKind, Privileges};
use freshet_repr::{CollectionId, Error, ObjectId, Result, bail};
use freshet_syntax::tree::{Ident, ObjectName};

use crate::cluster;
use crate::draft::Draft;
use crate::object::drop::drop_objects;
use crate::object::outdate_dependents;
use crate::object::show::{objects_of, shown};
use crate::pinned_plan::{
    check_same_form, collections_in, index_plan, pinned_readers, rely_on_inputs,
};
use crate::view::check_extends;

/// `replacement` depends only on what its query names.
pub fn check_replacement(
    draft: &mut Draft<'_>,
    replacement: &Object,
    target: &Object,
) -> Result<()> {
    let name = &target.name;
    let (Item::MaterializedView(old), Some(new)) = (&target.item, replacement.item.view()) else {
        return Err(Error::internal("only materialized views are replaced"));
    };
    if old.replaces.is_some() {
        bail!(WRONG_OBJECT_TYPE, "\"{name}\" is itself a replacement");
    }
    if !old.group.is_empty() {
        return Err(Error::unsupported("replacing one of several mutually recursive views"));
    }
    rely_on_inputs(draft, replacement);
    let inputs = Vec::from_iter(replacement.depends_on.iter().copied());
    if draft.catalog.with_dependencies(&inputs).iter().any(|input| input.id == target.id) {
        bail!(INVALID_OBJECT_DEFINITION, "materialized view \"{name}\" would depend on itself");
    }
    check_extends(&old.view.columns, &new.columns)?;
    check_same_form(target, replacement)
}

pub fn apply(draft: &mut Draft<'_>, target: &Object, name: &ObjectName) -> Result<()> {
    let mut replacement = Object::clone(&*draft.own_object(ObjectKind::MaterializedView, name)?);
    if !matches!(&replacement.item, Item::MaterializedView(it) if it.replaces == Some(target.id)) {
        let (name, target) = (&replacement.name, &target.name);
        bail!(WRONG_OBJECT_TYPE, "\"{name}\" is not a replacement for \"{target}\"");
    }
    replacement.depends_on.remove(&target.id);
    check_replacement(draft, &replacement, target)?;
    drop_objects(draft, &[replacement.id], false)
        .map_err(|it| it.with_hint("Drop those first, or let them read the view."))?;
    let step = AlterStep::AwaitPlan { object: target.id, replacement: Some(replacement.id) };
    take_definition(draft, target, replacement).map(|()| draft.steps.push(step))
}

/// Gives `target` the query, the plan and the cluster of `replacement`.
pub fn take_definition(draft: &mut Draft<'_>, target: &Object, replacement: Object) -> Result<()> {
    let (Item::MaterializedView(old), Item::MaterializedView(new)) =
        (&target.item, replacement.item)
    else {
        return Err(Error::internal("only materialized views are replaced"));
    };
    draft.authority.require_on(Privileges::CREATE, ObjectId(new.cluster.0))?;

    let is_widened = new.view.columns.len() > old.view.columns.len();
    let collection = if is_widened { CollectionId(draft.new_id()) } else { old.view.collection };
    let readers = pinned_readers(draft, target);
    let read: BTreeSet<_> =
        readers.iter().filter_map(|it| it.item.plan()).flat_map(|it| collections_in(it)).collect();
    let mut former = target.item.versions();
    former.retain(|it| it.collection != collection && read.contains(&it.collection));
    draft.change(target.id, |object| {
        object.depends_on = replacement.depends_on;
        object.item.pin(new.plan, None);
        if let Item::MaterializedView(view) = &mut object.item {
            (view.view, view.cluster, view.former) = (new.view, new.cluster, former);
            view.view.collection = collection;
        }
    })?;
    if is_widened {
        move_indexes(draft, old.view.collection, collection)?;
        outdate_dependents(draft, &[target.id])?;
    }
    Ok(())
}

fn move_indexes(draft: &mut Draft<'_>, from: CollectionId, to: CollectionId) -> Result<()> {
    for mut object in Vec::from_iter(draft.catalog.indexing(from).map(|it| Object::clone(it))) {
        let Item::Index(index) = &mut object.item else { continue };
        (index.on, index.plan) = (to, index_plan(draft, to, index.cluster)?);
        draft.replace(object)?;
    }
    Ok(())
}

pub fn show(draft: &mut Draft<'_>, schema: Option<&Ident>) -> Result<Described> {
    let views = objects_of(draft, ObjectKind::MaterializedView, schema)?;
    let row = |object: &Object| {
        let Item::MaterializedView(view) = &object.item else { return None };
        let target = draft.context().naming().qualified(draft.catalog.get(view.replaces?)?);
        Some(vec![
            Some(object.name.clone()),
            cluster::name_for(&draft.catalog, object),
            Some(target),
        ])
    };
    Ok(shown(&["name", "cluster", "for"], views.into_iter().filter_map(row).collect()))
}
