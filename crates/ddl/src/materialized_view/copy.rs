//! Copies of materialized views.
//!
//! `CREATE MATERIALIZED VIEW w COPY v` has the plan of `v`. If it replaces an input by another,
//! that one must have the same column types, and all that the plan relies on.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Item, Namespace, Object, ObjectKind, Operation};
use freshet_plan::Environment;
use freshet_plan::physical::{PinnedPlan, Reliance};
use freshet_repr::{ClusterId, Error, ObjectId, Result, bail, error};
use freshet_syntax::tree::{CopyView, ObjectName};

use crate::draft::Draft;
use crate::materialized_view::{bind_placement, create_for, never_temporary, temporary_input};
use crate::object::create::claim_in_schema;
use crate::pinned_plan::substitution::Substitution;
use crate::pinned_plan::{copy_with_plan, inputs, pinned, rely_on_inputs, replan, through_views};
use crate::view::name_columns;

pub fn create(draft: &mut Draft<'_>, copy: &CopyView) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Relation, &copy.name)? else {
        return Ok(());
    };
    let original = draft.object(ObjectKind::MaterializedView, &copy.original)?;
    if !original.item.group().is_empty() {
        return Err(Error::unsupported("a copy of one of several mutually recursive views")
            .with_hint("COPY CLUSTER copies them together."));
    }
    let (cluster, target) = bind_placement(draft, &copy.placement)?;
    let mut object = copy_with_plan(draft, &original, place, cluster);
    if draft.catalog.is_temporary(&object) {
        return Err(never_temporary());
    }
    if let Item::MaterializedView(view) = &mut object.item {
        name_columns(&mut view.view.columns, &copy.columns)?;
        if copy.placement.retain_history != 0 || target.is_some() {
            view.durable.retain_history = copy.placement.retain_history;
        }
    }
    if !copy.replace.is_empty() {
        let substitutes = bind_substitutes(draft, &object, &copy.replace)?;
        substitute_inputs(draft, &mut object, substitutes)?;
    }
    create_for(draft, object, target)
}

fn bind_substitutes(
    draft: &mut Draft<'_>,
    view: &Object,
    pairs: &[(ObjectName, ObjectName)],
) -> Result<BTreeMap<ObjectId, Arc<Object>>> {
    let named = view.item.view().map(|view| &view.definition.relations);
    let mut substitutes = BTreeMap::new();
    for (input, substitute) in pairs {
        let (input, substitute) = (draft.relation(input)?, draft.relation(substitute)?);
        let (name, other) = (&input.name, &substitute.name);
        if !named.is_some_and(|named| named.values().any(|it| it.object == input.id)) {
            bail!(INVALID_OBJECT_DEFINITION, "the definition does not name \"{name}\"");
        }
        let types = |object: &Object| {
            let (_, columns) = object.item.relation()?;
            Some(Vec::from_iter(columns.iter().map(|it| it.ty.format(it.typmod))).join(", "))
        };
        let oids = |object: &Object| {
            object
                .item
                .relation()
                .map(|it| Vec::from_iter(it.1.iter().map(|it| (it.ty.oid(), it.typmod))))
        };
        if oids(&input) != oids(&substitute) {
            let [wanted, found] = [&input, &substitute].map(|it| types(it).unwrap_or_default());
            return Err(error!(
                DATATYPE_MISMATCH,
                "\"{other}\" does not have the column types of \"{name}\""
            )
            .with_detail(format!("It has ({found}), and needs ({wanted}).")));
        }
        if draft.catalog.is_temporary(&substitute) {
            return Err(temporary_input());
        }
        draft.dependencies.insert(substitute.id);
        if substitutes.insert(input.id, substitute).is_some() {
            bail!(SYNTAX_ERROR, "\"{name}\" is replaced more than once");
        }
    }
    draft.bind(|binder| binder.names.check_maintainable()).map(|()| substitutes)
}

/// Where the plan cannot simply be pointed at the substitutes, it serves only if the optimizer
/// makes the same of them.
fn substitute_inputs(
    draft: &mut Draft<'_>,
    view: &mut Object,
    substitutes: BTreeMap<ObjectId, Arc<Object>>,
) -> Result<()> {
    let (catalog, original) = (draft.session.catalog, Arc::clone(pinned(view)?.0));
    let inlined = inputs(catalog, view).into_iter().filter(|it| matches!(it.item, Item::View(_)));
    let inlined = through_views(&Vec::from_iter(inlined), |it| inputs(catalog, it));
    let is_built_in = |(id, substitute): &(&ObjectId, &Arc<Object>)| {
        let is_read_by =
            |view: &ObjectId| catalog.get(*view).is_some_and(|it| it.depends_on.contains(id));
        matches!(substitute.item, Item::View(_))
            || inlined.contains(id)
            || inlined.iter().any(is_read_by)
    };
    let built_in = substitutes.iter().find(is_built_in).and_then(|(id, _)| catalog.get(*id));
    Substitution { catalog, substitutes }.apply(view);

    let mut with_copy = catalog.clone();
    with_copy.apply(&Operation::Create(Arc::new(view.clone())))?;
    let fresh = Arc::new(replan(&with_copy, view, draft.session.contents, draft.session.context)?);
    rely_on_inputs(draft, view);
    let (redirected, obstacle) = match built_in {
        Some(input) => (&original, Some(built_in_error(input))),
        None => (pinned(view)?.0, unmet_reliance(draft, pinned(view)?)),
    };
    let Some(obstacle) = obstacle else { return Ok(()) };
    if fresh.fingerprint() != redirected.fingerprint() {
        return Err(obstacle.with_hint("CREATE MATERIALIZED VIEW ... AS makes a new plan."));
    }
    if let Item::MaterializedView(view) = &mut view.item {
        view.plan = fresh;
    }
    Ok(())
}

fn unmet_reliance(
    draft: &Draft<'_>,
    (plan, cluster): (&Arc<PinnedPlan>, ClusterId),
) -> Option<Error> {
    let environment = draft.context().environment(cluster);
    let is_present = |reliance: &&Reliance| {
        let owner = draft.catalog.owner_of(reliance.collection);
        owner.and_then(|it| it.item.relation()).is_some_and(|it| it.0 == reliance.collection)
    };
    plan.relies_on.iter().filter(is_present).find_map(
        |Reliance { collection, not_null, keys, .. }| {
            let ((name, columns), own_keys) =
                (environment.names(*collection), environment.unique_keys(*collection));
            let column = |at: &usize| columns.get(*at).map_or("row id", String::as_str);
            let is_key = |key: &&Vec<usize>| {
                own_keys.iter().any(|own| own.iter().all(|it| key.contains(it)))
            };
            let key = keys.iter().find(|key| !is_key(key));
            let key = key.map(|key| {
                format!("the key ({})", Vec::from_iter(key.iter().map(column)).join(", "))
            });
            let nullable = not_null
                .iter()
                .find(|at| **at >= columns.len() || !environment.is_not_null(*collection, **at));
            let what =
                key.or_else(|| Some(format!("column {} being NOT NULL", column(nullable?))))?;
            Some(error!(
                INVALID_OBJECT_DEFINITION,
                "the plan relies on {what}, which \"{name}\" lacks"
            ))
        },
    )
}

fn built_in_error(input: &Object) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "cannot replace \"{}\" without changing the plan", input.name)
        .with_detail("A plan has the definitions of plain views built in.")
}
