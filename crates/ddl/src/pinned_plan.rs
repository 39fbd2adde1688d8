//! The plans that materialized views, indexes and sinks keep: making, copying, explaining and
//! replacing them.
//!
//! `ALTER INDEX i REPLAN` asks the optimizer again. If the plan differs, the index gets it, and the
//! session waits for a dataflow that runs it.

pub mod readers;
pub mod sources;
pub mod substitution;

use freshet_syntax::tree::ExplainFormat;
use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_bind::{AlterStep, Command, Described, bind_definition, explained};
use freshet_catalog::{
    Catalog, CatalogEnvironment, Contents, Item, MaterializedView, Object, ObjectKind, Privileges,
};
use freshet_expr::Context;
use freshet_plan::Environment;
use freshet_plan::logical::Relation;
use freshet_plan::physical::{PinnedPlan, Plan};
use freshet_repr::{ClusterId, CollectionId, Error, ObjectId, Result, TimeZone, error};
use freshet_syntax::tree::{Aspect, ObjectName};

use crate::draft::Draft;
use crate::materialized_view::recursive::yield_all_bindings;
use crate::object::create::{Place, new_object};

/// The plan that maintains `relation`, whose names are the draft's dependencies.
pub fn pin(
    draft: &mut Draft<'_>,
    relation: Relation,
    cluster: ClusterId,
) -> Result<Arc<PinnedPlan>> {
    let plan = pin_view(draft, relation, cluster)?;
    plan.check_all_stored().map(|()| plan)
}

/// As [`pin`], for a materialized view, whose readers can compute some of its columns.
pub fn pin_view(
    draft: &mut Draft<'_>,
    relation: Relation,
    cluster: ClusterId,
) -> Result<Arc<PinnedPlan>> {
    draft.bind(|binder| binder.names.check_maintainable())?;
    let context = draft.context();
    freshet_plan::lower_view(relation, &context.environment(cluster), context.context).map(Arc::new)
}

/// Stored rows, and the plans that read them, rely on the form of the columns that are computed on reading.
pub fn check_same_form(old: &Object, new: &Object) -> Result<()> {
    let Some((old_plan, new_plan)) = old.item.plan().zip(new.item.plan()) else { return Ok(()) };
    let kept = new_plan.on_read.iter().filter(|(column, _)| *column < old.item.columns().len());
    if kept.eq(&old_plan.on_read) {
        return Ok(());
    }
    let what = format!("changing how a column of \"{}\" follows now()", old.name);
    Err(Error::unsupported(what)
        .with_hint("Drop the view and create it again, in one transaction."))
}

/// Gives an object, and those that share its dataflow, the plan that the optimizer picks now.
pub fn repin(draft: &mut Draft<'_>, object: &Object) -> Result<()> {
    let plan = plan_anew(draft, object)?;
    let group = Some(object.item.group()).filter(|it| !it.is_empty());
    let members = group.unwrap_or(std::slice::from_ref(&object.id));
    members.iter().try_for_each(|id| draft.change(*id, |it| it.item.pin(Arc::clone(&plan), None)))
}

pub fn index_plan(
    draft: &Draft<'_>,
    on: CollectionId,
    cluster: ClusterId,
) -> Result<Arc<PinnedPlan>> {
    let (rows, context) = (indexed_rows(&draft.catalog, on)?, draft.context());
    lower_index(rows, &context.environment(cluster), context.context).map(Arc::new)
}

/// That of a table or materialized view has its rows as they are stored.
fn lower_index(
    rows: Relation,
    environment: &dyn Environment,
    context: &dyn Context,
) -> Result<PinnedPlan> {
    let Relation::Get { collection, .. } = rows else {
        return freshet_plan::lower(rows, environment, context);
    };
    let plan = freshet_plan::lower_view(rows, environment, context)?;
    Ok(PinnedPlan { root: Plan::Get(collection), on_read: Vec::new(), ..plan })
}

pub fn pinned(object: &Object) -> Result<(&Arc<PinnedPlan>, ClusterId)> {
    object.item.plan().zip(object.item.cluster()).ok_or_else(|| {
        error!(WRONG_OBJECT_TYPE, "index \"{}\" has no plan", object.name)
            .with_detail("A unique index is written by each commit, not by a dataflow.")
    })
}

/// What an index on the collection holds.
fn indexed_rows(catalog: &Catalog, collection: CollectionId) -> Result<Relation> {
    match catalog.owner_of(collection).map(|object| &object.item) {
        Some(Item::View(_)) => bind_definition(catalog, collection),
        Some(item) => Ok(Relation::Get { collection, arity: item.stored_columns().len() }),
        None => Err(Error::internal("an index is on nothing")),
    }
}

/// A plan keeps the time zone that its object was created under.
struct Planning<'a> {
    time_zone: TimeZone,
    session: &'a dyn Context,
}

impl Context for Planning<'_> {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn check_interrupt(&self) -> Result<()> {
        self.session.check_interrupt()
    }
}

/// The plan that the optimizer would pick today for a materialized view or index.
pub fn replan(
    catalog: &Catalog,
    object: &Object,
    contents: &dyn Contents,
    session: &dyn Context,
) -> Result<PinnedPlan> {
    let (old, cluster) = pinned(object)?;
    let (mut relation, time_zone) = match object.item.indexed() {
        Some(on) => (indexed_rows(catalog, on)?, &old.time_zone),
        None => {
            let view =
                object.item.view().ok_or_else(|| Error::internal("a plan has no definition"))?;
            (bind_definition(catalog, view.collection)?, &view.definition.time_zone)
        }
    };
    let members = object.item.group().iter().filter_map(|id| catalog.get(*id)?.item.relation());
    let parts: Vec<_> = members.map(|(_, columns)| columns.len()).collect();
    if !parts.is_empty() {
        yield_all_bindings(&mut relation)?;
    }
    let context = Planning { time_zone: TimeZone::parse(time_zone)?, session };
    let lower = match object.item {
        Item::Index(_) => lower_index,
        _ if parts.is_empty() => freshet_plan::lower_view,
        _ => freshet_plan::lower,
    };
    let plan = lower(relation, &CatalogEnvironment { catalog, cluster, contents }, &context)?;
    Ok(PinnedPlan { parts, ..plan })
}

pub fn plan_anew(draft: &mut Draft<'_>, object: &Object) -> Result<Arc<PinnedPlan>> {
    rely_on_inputs(draft, object);
    replan(&draft.catalog, object, draft.session.contents, draft.session.context).map(Arc::new)
}

/// For an object whose plan the statement pins: nothing beneath it may change meanwhile.
pub fn rely_on_inputs(draft: &mut Draft<'_>, object: &Object) {
    let beneath =
        draft.catalog.with_dependencies(&Vec::from_iter(object.depends_on.iter().copied()));
    let relations = beneath.into_iter().filter(|it| it.item.relation().is_some());
    draft.reads.objects.extend(relations.map(|it| it.id));
}

pub fn pin_anew(draft: &mut Draft<'_>, object: &Object) -> Result<()> {
    let plan = plan_anew(draft, object)?;
    let has_warning = object.item.plan_history().is_some_and(|it| it.warning.is_some());
    if plan == *pinned(object)?.0 && !has_warning {
        let (kind, name) = (object.item.kind(), &object.name);
        draft.notice(format!("the plan of {kind} \"{name}\" stays as it is"));
        return Ok(());
    }
    let members = Some(object.item.group()).filter(|it| !it.is_empty());
    let members = members.unwrap_or(std::slice::from_ref(&object.id));
    for id in members {
        let mut member = Object::clone(&*draft.get(*id)?);
        member.item.pin(Arc::clone(&plan), None);
        draft.replace(member)?;
    }
    draft.steps.push(AlterStep::AwaitPlan { object: members[0], replacement: None });
    Ok(())
}

pub fn explain(
    draft: &mut Draft<'_>,
    kind: ObjectKind,
    name: &ObjectName,
    aspect: Aspect,
    format: ExplainFormat,
) -> Result<Described> {
    let object = draft.object(kind, name)?;
    let (plan, cluster) = pinned(&object)?;
    let relation = draft.catalog.table_of(&object).unwrap_or(&object);
    draft.needs.add_whole(Privileges::SELECT, relation);
    let plan = match aspect {
        Aspect::Replanned => plan_anew(draft, &object)?,
        Aspect::Pinned | Aspect::Measured => Arc::clone(plan),
    };
    let explanation = freshet_plan::explain_pinned(&plan, &draft.context().environment(cluster));
    let measured = (aspect == Aspect::Measured).then_some(object);
    Ok(explained(Command::ExplainPlan { explanation, measured, format }, format))
}

/// A view or index like `original`, with its plan.
pub fn copy_with_plan(
    draft: &mut Draft<'_>,
    original: &Object,
    place: Place,
    cluster: ClusterId,
) -> Object {
    draft.reads.objects.insert(original.id);
    rely_on_inputs(draft, original);
    let (mut item, mut depends_on) = (original.item.clone(), original.depends_on.clone());
    item.view_mut().into_iter().for_each(|view| view.collection = CollectionId(draft.new_id()));
    if let Item::MaterializedView(view) = &mut item {
        depends_on.retain(|id| Some(*id) != view.replaces);
        let (durable, plan) =
            (draft.new_shard(view.durable.retain_history), Arc::clone(&view.plan));
        *view = MaterializedView::new(view.view.clone(), durable, cluster, plan);
    } else if let Item::Index(index) = &mut item {
        (index.cluster, index.history) = (cluster, Default::default());
    }
    Object { depends_on, create_sql: String::new(), ..new_object(draft, place, item) }
}

/// `roots`, and the plain views that `next` leads to from them through plain views.
pub fn through_views<'a>(
    roots: &[&'a Arc<Object>],
    next: impl Fn(&'a Object) -> Vec<&'a Arc<Object>>,
) -> BTreeSet<ObjectId> {
    let (mut found, mut pending) = (BTreeSet::new(), roots.to_vec());
    while let Some(object) = pending.pop() {
        if found.insert(object.id) {
            pending.extend(next(object).into_iter().filter(|it| matches!(it.item, Item::View(_))));
        }
    }
    found
}

pub fn inputs<'a>(catalog: &'a Catalog, object: &Object) -> Vec<&'a Arc<Object>> {
    object.depends_on.iter().filter_map(|id| catalog.get(*id)).collect()
}

pub fn collections_in(plan: &PinnedPlan) -> BTreeSet<CollectionId> {
    plan.relies_on.iter().map(|it| it.collection).chain(plan.inputs()).collect()
}

/// The objects whose pinned plans read the table, but for its own indexes.
pub fn pinned_readers(draft: &mut Draft<'_>, table: &Object) -> Vec<Arc<Object>> {
    let own = table.item.relation().map(|(collection, _)| collection);
    let (mut readers, mut seen, mut pending) = (Vec::new(), BTreeSet::new(), vec![table.id]);
    while let Some(id) = pending.pop() {
        for dependent in draft.dependents(id).into_iter().filter(|it| seen.insert(it.id)) {
            if let Item::View(_) = dependent.item {
                pending.push(dependent.id);
            } else if dependent.item.plan().is_some() && dependent.item.indexed() != own {
                readers.push(dependent);
            }
        }
    }
    readers
}
