//! Carrying all that reads a relation over a change of its columns, constraints or query.
//!
//! `t.n` goes from `integer` to `bigint`. A view with `sum(n)` is bound again, and its column goes from
//! `bigint` to `numeric`, which is the same event for the readers of that view. What is maintained gets a
//! new plan, which takes over at the commit. A view that does not read `n` goes on as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_bind::{AlterStep, definition_columns};
use freshet_catalog::source::widens;
use freshet_catalog::{Item, Needs, Object, Privileges};
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Column, Error, ObjectId, Result, error};

use super::{index_plan, pin, pinned_readers, repin, through_views};
use crate::draft::Draft;
use crate::object::{describe, outdate_dependents};
use crate::table::carry::rebind_key;

/// What has changed so far, from the table upwards.
#[derive(Default)]
struct Changes {
    /// The columns with another type or modifier.
    columns: BTreeSet<(ObjectId, i16)>,
    /// Whether any is more than a modifier, on which no plan depends.
    has_new_types: bool,
    /// The plain views that have another meaning.
    inlined: BTreeSet<ObjectId>,
}

impl Changes {
    fn note(&mut self, before: &Object, after: &Object) {
        let columns =
            |object: &'_ Object| object.item.relation().map_or(Vec::new(), |it| it.1.to_vec());
        let new = columns(after);
        for (index, old) in columns(before).iter().enumerate() {
            let number = before.item.column_number(index);
            let Some(new) = after.item.column_index(number).map(|at| &new[at]) else { continue };
            if (old.ty.oid(), old.typmod) != (new.ty.oid(), new.typmod) {
                self.columns.insert((before.id, number));
                self.has_new_types |= old.ty.oid() != new.ty.oid();
            }
        }
    }
}

/// `before` is the table as it was before its revision.
pub fn follow_table(draft: &mut Draft<'_>, before: &Object) -> Result<()> {
    let (mut changes, catalog) = (Changes::default(), draft.catalog.clone());
    let table = draft.get(before.id)?;
    changes.note(before, &table);
    let readers = Vec::from_iter(catalog.with_dependents(&[before.id]).into_iter().rev());
    draft.reads.depended_on.extend(readers.iter().map(|it| it.id));
    for reader in readers.into_iter().filter(|it| it.id != before.id) {
        follow(draft, reader, &table, &mut changes).map_err(|cause| {
            let (reader, table) = (describe(draft, reader), &table.name);
            let message = format!("{reader} cannot follow the change of \"{table}\": {cause}");
            Error::new(cause.state, message).with_hint(format!("Replace or drop {reader}."))
        })?;
    }
    Ok(())
}

fn follow(
    draft: &mut Draft<'_>,
    reader: &Object,
    table: &Object,
    changes: &mut Changes,
) -> Result<()> {
    let mut is_outdated = reader.depends_on.iter().any(|id| changes.inlined.contains(id));
    if let Some(view) = reader.item.view() {
        if view.definition.columns_read.iter().any(|it| changes.columns.contains(it)) {
            retype_view(draft, reader.id)?;
            changes.note(reader, &*draft.get(reader.id)?);
            is_outdated |= changes.has_new_types;
        }
        if is_outdated && reader.item.durable().is_none() {
            changes.inlined.insert(reader.id);
        }
    }
    let now = draft.get(reader.id)?;
    if let Item::Sink(_) = now.item {
        return follow_sink(draft, &now);
    }
    let on = now.item.indexed().and_then(|on| draft.catalog.owner_of(on));
    let computes = on.is_none_or(|on| on.item.durable().is_none());
    if computes
        && now.item.plan().is_some()
        && !now.item.is_repinned(&reader.item)
        && (is_outdated || has_lost_something(&now, table))
    {
        repin(draft, &now)?;
    }
    Ok(())
}

/// Gives another plan to each view and index that relies on a constraint which the table has lost.
pub fn follow_constraints(draft: &mut Draft<'_>, table: ObjectId) -> Result<()> {
    let table = draft.get(table)?;
    for reader in pinned_readers(draft, &table) {
        // One of several recursive views has its plan with the first.
        let reader = draft.get(reader.id)?;
        if has_lost_something(&reader, &table) {
            repin(draft, &reader)?;
        }
    }
    Ok(())
}

/// Gives another plan to all that has the former query of a plain view built in.
pub fn follow_view(draft: &mut Draft<'_>, view: ObjectId) -> Result<()> {
    let (catalog, object) = (draft.catalog.clone(), draft.get(view)?);
    let above = through_views(&[&object], |it| catalog.dependents(it.id).collect());
    let readers =
        above.iter().flat_map(|id| catalog.dependents(*id)).filter(|it| it.item.plan().is_some());
    let readers = BTreeMap::from_iter(readers.map(|it| (it.id, it)));
    if readers.is_empty() {
        return Ok(());
    }
    outdate_dependents(draft, &Vec::from_iter(above))?;
    draft.dependencies = BTreeSet::from([view]);
    draft.bind(|binder| binder.names.check_maintainable())?;
    draft.dependencies.clear();
    // A sink above would send what the view's owner may not read.
    let mut needs = Needs::default();
    needs.add_whole(Privileges::SELECT, &object);
    needs.check(&catalog.authority(draft.authority.role, draft.authority.database))?;
    // A dataflow that ran ahead of the commit would import outdated indexes.
    let can_run_ahead = readers.values().all(|it| it.item.indexed().is_none());
    for (id, reader) in readers {
        let now = draft.get(id)?;
        if !now.item.is_repinned(&reader.item) {
            repin(draft, &now).map_err(|cause| {
                cause.with_context(format!("{}, which reads the view", describe(draft, reader)))
            })?;
            draft.steps.extend(
                can_run_ahead.then_some(AlterStep::AwaitPlan { object: id, replacement: None }),
            );
        }
    }
    draft.steps.push(AlterStep::Redefine(view));
    Ok(())
}

fn has_lost_something(reader: &Object, table: &Object) -> bool {
    let Item::Table(present) = &table.item else { return false };
    let mut needs = reader.item.plan().into_iter().flat_map(|plan| &plan.relies_on);
    needs.any(|need| {
        let mut versions = table.item.former_versions().iter();
        let version = versions.find(|it| it.collection == need.collection);
        version.is_some_and(|version| present.takes_away(version, need).is_some())
    })
}

/// Gives the view the types that its query has now, and its indexes keys over those.
fn retype_view(draft: &mut Draft<'_>, id: ObjectId) -> Result<()> {
    let object = draft.get(id)?;
    let Some(view) = object.item.view() else { return Ok(()) };
    let types = definition_columns(&draft.catalog, &view.definition)?;
    let retyped = |(old, new): (&Column, Column)| Column {
        ty: new.ty,
        typmod: new.typmod,
        domain: new.domain,
        collation: new.collation,
        ..old.clone()
    };
    let columns = Vec::from_iter(view.columns.iter().zip(types).map(retyped));
    if columns == view.columns {
        return Ok(());
    }
    let has_new_types = view.columns.iter().zip(&columns).any(|(old, new)| old.ty != new.ty);
    let is_new_version = has_new_types && object.item.durable().is_some();
    let collection = if is_new_version { CollectionId(draft.new_id()) } else { view.collection };
    let indexes = Vec::from_iter(draft.catalog.indexing(view.collection).cloned());
    let versions = object.item.versions();
    draft.change(id, |it| {
        if let Item::MaterializedView(it) = &mut it.item
            && is_new_version
        {
            it.former = versions;
        }
        it.item
            .view_mut()
            .into_iter()
            .for_each(|it| (it.collection, it.columns) = (collection, columns.clone()));
    })?;
    for mut object in indexes.into_iter().filter(|_| has_new_types).map(Arc::unwrap_or_clone) {
        let Item::Index(index) = &mut object.item else { continue };
        rebind_key(draft, (id, &view.columns), &mut index.key, &mut index.form)?;
        if is_new_version {
            (index.on, index.plan) = (collection, index_plan(draft, collection, index.cluster)?);
        }
        draft.replace(object)?;
    }
    outdate_dependents(draft, &[id])
}

/// It has to send the changes before the commit too, so these must be values of the new types.
fn follow_sink(draft: &mut Draft<'_>, object: &Object) -> Result<()> {
    let Item::Sink(sink) = &object.item else { return Ok(()) };
    let input = draft.catalog.owner_of(sink.from).cloned();
    let input = input.ok_or_else(|| Error::internal("a sink has no input"))?;
    let versions = input.item.versions();
    let (Some(read), Some(present)) =
        (versions.iter().find(|it| it.collection == sink.from), versions.last())
    else {
        return Ok(());
    };
    let mut columns = sink.value.columns.clone();
    for (index, sent) in columns.iter_mut().enumerate() {
        let is_same = |it: &&Column| {
            present.slots[index].place == read.slots[index].place && widens(sent, it)
        };
        let Some(now) = present.columns.get(index).filter(is_same) else {
            let name = &sent.name;
            return Err(error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "column \"{name}\" is gone, or has other values"
            ));
        };
        *sent = Column {
            name: sent.name.clone(),
            nullable: sent.nullable || now.nullable,
            ..now.clone()
        };
    }
    if columns == sink.value.columns {
        return Ok(());
    }
    let rows = Relation::Get { collection: present.collection, arity: present.columns.len() };
    let mut sink = sink.clone();
    sink.plan = pin(draft, rows.project(0..columns.len()), draft.session.cluster)?;
    (sink.from, sink.value.columns) = (present.collection, columns);
    draft.change(object.id, |it| it.item = Item::Sink(sink))
}
