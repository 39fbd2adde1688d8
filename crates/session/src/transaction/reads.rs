//! What a transaction has read, for its commit to check.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{Catalog, CatalogReads, Item};
use freshet_coordinator::{Collection, Coordinator, Lineage, Selections, Snapshot, TableRead};
use freshet_expr::{Context, Scalar};
use freshet_plan::Condition;
use freshet_plan::logical::Relation;
use freshet_repr::{ClusterId, CollectionId, Error, Interrupt, Result, RowRef, ShardId, TimeZone};
use freshet_storage::Shard;

use super::with_environment;

/// A commit plans this many filtered views at most. Other views count as all of their tables.
const MAX_PLANS: usize = 128;

#[derive(Default)]
pub struct Reads {
    /// Its reads of the catalog. Most transactions have no other, and so copy nothing.
    pub first_statement: Option<Arc<CatalogReads>>,
    pub catalog: CatalogReads,
    pub tables: BTreeMap<ShardId, TableRead>,
    /// What was read of maintained views, by the name of the time zone in which they are computed.
    /// Only a transaction that writes pays for tracing these to their tables.
    views: BTreeMap<(CollectionId, String), ViewRead>,
}

struct ViewRead {
    selections: Selections,
    /// The view itself if it has a shard, and else what its index reads.
    inputs: Vec<Arc<Collection>>,
    cluster: ClusterId,
}

impl AsMut<CatalogReads> for Reads {
    fn as_mut(&mut self) -> &mut CatalogReads {
        &mut self.catalog
    }
}

impl Reads {
    pub fn add_statement(&mut self, reads: &Arc<CatalogReads>) {
        if !Arc::ptr_eq(self.first_statement.get_or_insert_with(|| Arc::clone(reads)), reads) {
            self.catalog.extend(reads);
        }
    }

    pub fn of_catalog(&self) -> impl Iterator<Item = &CatalogReads> {
        self.first_statement.as_deref().into_iter().chain([&self.catalog])
    }

    pub fn agree(&self, before: &Catalog, after: &Catalog) -> bool {
        self.of_catalog().all(|it| it.agree(before, after))
    }

    pub fn table(&mut self, shard: &Arc<Shard>, snapshot: &Snapshot) -> &mut TableRead {
        let nothing = || TableRead::nothing(Arc::clone(shard), snapshot.time());
        let read = self.tables.entry(shard.id).or_insert_with(nothing);
        read.read_through(shard);
        read
    }

    /// For a view of the snapshot that was read from its shard or an index.
    pub fn view(
        &mut self,
        view: CollectionId,
        time_zone: &str,
        inputs: &[Arc<Collection>],
        cluster: ClusterId,
    ) -> &mut Selections {
        let new =
            || ViewRead { selections: Selections::default(), inputs: inputs.to_vec(), cluster };
        &mut self.views.entry((view, time_zone.to_owned())).or_insert_with(new).selections
    }

    /// What its reads of maintained views rest on.
    pub fn maintained(&self) -> Vec<Arc<Collection>> {
        self.views.values().flat_map(|read| &read.inputs).cloned().collect()
    }

    /// Turns the reads of views into reads of the rows of tables that can affect them, by pushing
    /// each filter down the view's definition.
    pub fn trace_views(
        &mut self,
        coordinator: &Coordinator,
        snapshot: &Snapshot,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut plans = 0;
        // Newer views come first, so an input is mostly traced once for all of its readers.
        while let Some(((view, time_zone), read)) = self.views.pop_last() {
            let context = &Tracing { time_zone: TimeZone::parse(&time_zone)?, interrupt };
            let filters = read.selections.filters(&context.time_zone);
            plans += filters.len();
            if plans > MAX_PLANS {
                Lineage::of(&read.inputs)
                    .bases
                    .iter()
                    .for_each(|base| self.table(base, snapshot).add_everything());
                continue;
            }
            let catalog = snapshot.catalog();
            let mut definition = freshet_bind::bind_definition(catalog, view)?;
            definition.visit_mut(&mut |node| {
                if let Relation::View { definition, .. } = node {
                    *node = definition.take();
                }
            });
            for filter in filters {
                let plan = with_environment(coordinator, catalog, read.cluster, |environment| {
                    freshet_plan::optimize(definition.clone().filter(filter), environment, context)
                })?;
                self.add_inputs(&plan, read.cluster, snapshot, context)?;
            }
        }
        Ok(())
    }

    fn add_inputs(
        &mut self,
        plan: &Relation,
        cluster: ClusterId,
        snapshot: &Snapshot,
        context: &dyn Context,
    ) -> Result<()> {
        let (source, predicates): (_, &[Scalar]) = match plan {
            Relation::Filter { input, predicates } => (&**input, predicates),
            _ => (plan, &[]),
        };
        let Relation::Get { collection: id, .. } = *source else {
            let mut inputs = plan.children().into_iter();
            return inputs.try_for_each(|input| self.add_inputs(input, cluster, snapshot, context));
        };
        let found = snapshot.collection(id).zip(snapshot.catalog().owner_of(id));
        let (collection, object) =
            found.ok_or_else(|| Error::internal(format!("collection {id} is unknown")))?;
        let selections = match &object.item {
            Item::MaterializedView(view) => self.view(
                id,
                &view.view.definition.time_zone,
                std::slice::from_ref(collection),
                cluster,
            ),
            _ => &mut self.table(&collection.shard, snapshot).selections,
        };
        selections.add(&[], RowRef::default(), &Condition::new(predicates, context));
        Ok(())
    }
}

struct Tracing<'a> {
    time_zone: TimeZone,
    interrupt: &'a Interrupt,
}

impl Context for Tracing<'_> {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn check_interrupt(&self) -> Result<()> {
        self.interrupt.check()
    }
}
