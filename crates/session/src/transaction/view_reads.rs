//! What a transaction has read of maintained views. Only one that writes pays for tracing that to
//! their tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_catalog::{CatalogEnvironment, Item};
use freshet_coordinator::{Collection, Lineage, Snapshot};
use freshet_expr::{Context, Scalar};
use freshet_plan::Condition;
use freshet_plan::logical::Relation;
use freshet_repr::{ClusterId, CollectionId, Error, Interrupt, Result, RowRef, ShardId, TimeZone};
use freshet_table::{ReadSet, Selections};

/// A commit plans this many filtered views at most. Other views count as all of their tables.
const MAX_PLANS: usize = 128;

#[derive(Default)]
pub struct ViewReads {
    /// By the view, and the name of the time zone in which it is computed.
    untraced: BTreeMap<(CollectionId, String), ViewRead>,
    /// The inputs of the others.
    traced: BTreeMap<ShardId, Arc<Collection>>,
}

struct ViewRead {
    selections: Selections,
    /// The view itself if it has a shard, and else what its index reads.
    inputs: Vec<Arc<Collection>>,
    cluster: ClusterId,
}

impl ViewReads {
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
        &mut self.untraced.entry((view, time_zone.to_owned())).or_insert_with(new).selections
    }

    pub fn is_empty(&self) -> bool {
        self.untraced.is_empty() && self.traced.is_empty()
    }

    pub fn absorb(&mut self, other: ViewReads) {
        self.traced.extend(other.traced);
        for ((view, time_zone), read) in other.untraced {
            self.view(view, &time_zone, &read.inputs, read.cluster).absorb(read.selections);
        }
    }

    /// What its reads of maintained views rest on.
    pub fn maintained(&self) -> Vec<Arc<Collection>> {
        self.traced.values().cloned().chain(self.untraced()).collect()
    }

    pub fn untraced(&self) -> Vec<Arc<Collection>> {
        self.untraced.values().flat_map(|read| &read.inputs).cloned().collect()
    }

    /// Turns the reads of views into reads of the rows of tables that can affect them, by pushing
    /// each filter down the view's definition.
    pub fn trace(
        &mut self,
        reads: &mut ReadSet,
        snapshot: &Snapshot,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let mut plans = 0;
        // Newer views come first, so an input is mostly traced once for all of its readers.
        while let Some(((view, time_zone), read)) = self.untraced.pop_last() {
            self.traced.extend(read.inputs.iter().map(|it| (it.shard.id, Arc::clone(it))));
            let context = &Tracing { time_zone: TimeZone::parse(&time_zone)?, interrupt };
            let filters = read.selections.filters(&context.time_zone);
            plans += filters.len();
            if plans > MAX_PLANS {
                for table in &Lineage::of(&read.inputs).bases {
                    reads.table(table, snapshot.time()).add_everything();
                }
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
                let environment =
                    &CatalogEnvironment { catalog, cluster: read.cluster, contents: snapshot };
                let plan = freshet_plan::optimize(
                    definition.clone().filter(filter),
                    environment,
                    context,
                )?;
                self.add_inputs(&plan, reads, read.cluster, snapshot, context)?;
            }
        }
        Ok(())
    }

    fn add_inputs(
        &mut self,
        plan: &Relation,
        reads: &mut ReadSet,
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
            return inputs
                .try_for_each(|input| self.add_inputs(input, reads, cluster, snapshot, context));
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
            _ => &mut reads.table(&collection.shard, snapshot.time()).selections,
        };
        let is_own = |it: &&Scalar| !it.contains(|node| matches!(node, Scalar::Outer { .. }));
        let predicates = Vec::from_iter(predicates.iter().filter(is_own).cloned());
        selections.add(&[], RowRef::default(), &Condition::new(&predicates, context));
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
