//! The plan that the optimizer would pick today for a materialized view or index.

use std::sync::Arc;

use freshet_catalog::{Catalog, CatalogEnvironment, Item, Object};
use freshet_expr::Context;
use freshet_plan::logical::Relation;
use freshet_plan::physical::PinnedPlan;
use freshet_repr::{ClusterId, CollectionId, Error, Result, ShardId, TimeZone, error};

use super::StatementBinder;
use super::recursive_views::yield_all_bindings;
use crate::bind_definition;

pub(crate) fn pinned(object: &Object) -> Result<(&Arc<PinnedPlan>, ClusterId)> {
    object.item.plan().zip(object.item.cluster()).ok_or_else(|| {
        error!(WRONG_OBJECT_TYPE, "index \"{}\" has no plan", object.name)
            .with_detail("A unique index is written by each commit, not by a dataflow.")
    })
}

/// What an index on the collection holds.
pub(crate) fn indexed_rows(catalog: &Catalog, collection: CollectionId) -> Result<Relation> {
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

pub fn replan(
    catalog: &Catalog,
    object: &Object,
    shard_rows: &dyn Fn(ShardId) -> Option<u64>,
    session: &dyn Context,
) -> Result<PinnedPlan> {
    let (old, cluster) = pinned(object)?;
    let (mut relation, time_zone) = match &object.item {
        Item::Index(index) => (indexed_rows(catalog, index.on)?, &old.time_zone),
        item => {
            let view = item.view().ok_or_else(|| Error::internal("a plan has no definition"))?;
            (bind_definition(catalog, view.collection)?, &view.definition.time_zone)
        }
    };
    let members = object.item.group().iter().filter_map(|id| catalog.get(*id)?.item.relation());
    let parts: Vec<_> = members.map(|(_, columns)| columns.len()).collect();
    if !parts.is_empty() {
        yield_all_bindings(&mut relation)?;
    }
    let context = Planning { time_zone: TimeZone::parse(time_zone)?, session };
    let plan = freshet_plan::lower(
        relation,
        &CatalogEnvironment { catalog, cluster, shard_rows },
        &context,
    )?;
    Ok(PinnedPlan { parts, ..plan })
}

impl StatementBinder<'_> {
    pub(crate) fn plan_anew(
        &mut self,
        catalog: &Catalog,
        object: &Object,
    ) -> Result<Arc<PinnedPlan>> {
        self.rely_on_inputs(catalog, object);
        replan(catalog, object, self.context.shard_rows, self.context.context).map(Arc::new)
    }

    /// For an object whose plan the statement pins: nothing beneath it may change meanwhile.
    pub(crate) fn rely_on_inputs(&mut self, catalog: &Catalog, object: &Object) {
        let beneath = catalog.with_dependencies(&Vec::from_iter(object.depends_on.iter().copied()));
        let relations = beneath.into_iter().filter(|it| it.item.relation().is_some());
        self.binder.reads.objects.extend(relations.map(|it| it.id));
    }
}
