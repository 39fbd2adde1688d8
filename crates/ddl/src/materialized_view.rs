//! Materialized views: a view with a shard, and a pinned plan that keeps the shard current.

pub mod copy;
pub mod recursive;
pub mod replacement;

use std::sync::Arc;

use freshet_bind::object::check_kind;
use freshet_bind::{AlterStep, Naming, edited_sql};
use freshet_catalog::{
    Authority, Item, MaterializedView, Name, Namespace, Needs, Object, ObjectKind, Privileges,
};
use freshet_repr::{ClusterId, CollectionId, Error, ObjectId, Result, error};
use freshet_syntax::tree::{CreateView, ObjectName, Placement};

use crate::cluster::chosen_cluster;
use crate::draft::Draft;
use crate::materialized_view::replacement::{check_replacement, take_definition};
use crate::object::create::new_object;
use crate::object::show::{qualified_name, storage_options};
use crate::pinned_plan::pin_view;
use crate::schema::creation_target;
use crate::view::{define_view, reads_temporary};

pub fn create(draft: &mut Draft<'_>, create: &CreateView, placement: &Placement) -> Result<()> {
    let target = creation_target(draft, &create.name.name, false)?;
    if target.is_temporary {
        return Err(never_temporary());
    } else if reads_temporary(draft, &create.query) {
        return Err(temporary_input().with_hint("A plain view can."));
    }
    if placement.or_replace
        && let Some(old) = draft.find(Name(Namespace::Relation(target.schema), target.name.clone()))
    {
        return replace(draft, &old, create, placement);
    }
    let Some(place) = target.claim(draft, create.name.if_not_exists)? else { return Ok(()) };
    let (view, relation) = define_view(draft, create, CollectionId(draft.new_id()))?;
    let (cluster, replaced) = bind_placement(draft, placement)?;
    let (plan, durable) =
        (pin_view(draft, relation, cluster)?, draft.new_shard(placement.retain_history));
    let view = MaterializedView::new(view, durable, cluster, plan);
    let object = new_object(draft, place, Item::MaterializedView(view));
    create_for(draft, object, replaced)
}

fn replace(
    draft: &mut Draft<'_>,
    old: &Object,
    create: &CreateView,
    placement: &Placement,
) -> Result<()> {
    check_kind(old, ObjectKind::MaterializedView)?;
    draft.authority.require_owner(old)?;
    let (view, relation) = define_view(draft, create, CollectionId(draft.new_id()))?;
    let beside = old.item.cluster().filter(|_| placement.cluster.is_none());
    let cluster = beside.map_or_else(|| chosen_cluster(draft, placement.cluster.as_ref()), Ok)?;
    let durable = old.item.durable().ok_or_else(|| Error::internal("a view has no shard"))?;
    if ![0, durable.retain_history].contains(&placement.retain_history) {
        return Err(Error::unsupported("another RETAIN HISTORY in CREATE OR REPLACE"));
    }
    let new = MaterializedView::new(view, durable, cluster, pin_view(draft, relation, cluster)?);
    let depends_on = std::mem::take(&mut draft.dependencies);
    let replacement = Object { depends_on, item: Item::MaterializedView(new), ..old.clone() };
    check_replacement(draft, &replacement, old)?;
    take_definition(draft, old, replacement)?;
    let (mut needs, Authority { role, database, .. }) = (Needs::default(), &draft.authority);
    needs.add_whole(Privileges::SELECT, old);
    needs.check(&draft.catalog.authority(*role, *database))?;
    draft.steps.push(AlterStep::AwaitPlan { object: old.id, replacement: None });
    draft.steps.push(AlterStep::Redefine(old.id));
    Ok(())
}

/// It is always current, so nothing is left to do.
pub fn refresh(draft: &mut Draft<'_>, name: &ObjectName) -> Result<()> {
    check_kind(&*draft.own_relation(name)?, ObjectKind::MaterializedView)
}

pub fn sql(naming: Naming<'_>, name: &str, view: &MaterializedView) -> Result<String> {
    let subject = match view.replaces {
        Some(id) => {
            format!("REPLACEMENT MATERIALIZED VIEW {name} FOR {}", qualified_name(naming, id))
        }
        None => format!("MATERIALIZED VIEW {name}"),
    };
    let cluster = qualified_name(naming, ObjectId(view.cluster.0));
    let (storage, query) = (storage_options(view.durable, &[]), edited_sql(naming, &view.view)?);
    Ok(format!("CREATE {subject} IN CLUSTER {cluster}{storage} AS {query}"))
}

fn never_temporary() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "a materialized view cannot be temporary")
}

fn temporary_input() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "materialized views must not use temporary tables or views")
}

/// The cluster, and the view that is to be replaced. A replacement runs beside that by default.
fn bind_placement(
    draft: &mut Draft<'_>,
    placement: &Placement,
) -> Result<(ClusterId, Option<Arc<Object>>)> {
    let target =
        placement.replaces.as_ref().map(|it| draft.own_object(ObjectKind::MaterializedView, it));
    let target = target.transpose()?;
    let beside =
        target.as_ref().and_then(|it| it.item.cluster()).filter(|_| placement.cluster.is_none());
    Ok((beside.map_or_else(|| chosen_cluster(draft, placement.cluster.as_ref()), Ok)?, target))
}

/// Creates a materialized view, as a replacement if it has a `target`.
fn create_for(
    draft: &mut Draft<'_>,
    mut object: Object,
    target: Option<Arc<Object>>,
) -> Result<()> {
    if let Some(target) = target {
        check_replacement(draft, &object, &target)?;
        object.depends_on.insert(target.id);
        if let Item::MaterializedView(view) = &mut object.item {
            view.replaces = Some(target.id);
        }
    }
    draft.create(object)
}
