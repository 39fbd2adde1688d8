//! What a commit's catalog operations do to shards, collections and dataflows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_catalog::source::widens;
use freshet_catalog::{Item, Object, Operation, stored};
use freshet_repr::{ClusterId, Error, ObjectId, Result, ShardId, Time};
use freshet_storage::{Batch, Membership, Shard, Storage};
use freshet_table::{leaves_of, memberships};

use super::record::Prepared;
use crate::cluster::{Cluster, Message, News, Recipe, Site};
use crate::collection::descriptor;
use crate::snapshot::World;
use crate::switch::{Switch, encode_former_plan};
use crate::version::Succession;
use crate::{Collection, Coordinator};

/// What a commit does to one object, all its operations taken together.
struct ObjectChange {
    id: ObjectId,
    before: Option<Arc<Object>>,
    after: Option<Arc<Object>>,
}

/// Making it changes nothing that others see, so a commit can still fail.
#[derive(Default)]
pub struct Effects {
    pub world: World,
    pub news: News,
    pub dropped: Vec<Arc<Collection>>,
    /// The leaves of partition trees that it concerns, each with the unions that it is to be in.
    pub leaves: Vec<(Arc<Shard>, Vec<Membership>)>,
    entries: Vec<(ObjectId, Option<Vec<u8>>)>,
    created_shards: Vec<Arc<Shard>>,
    dropped_shards: Vec<Arc<Shard>>,
    /// Each relation's last version, its next, and whether its history is valid under that.
    successions: Vec<(Arc<Collection>, Succession, bool)>,
    started: Vec<(ClusterId, Message)>,
    repinned: Vec<Repinned>,
}

/// What gets another plan.
struct Repinned {
    recipe: Recipe,
    /// The object whose dataflow runs that already.
    from: Option<ObjectId>,
    /// The recipe so far, and its stored form.
    former: Option<(Recipe, Vec<u8>)>,
}

impl ObjectChange {
    fn items(&self) -> [Option<&Item>; 2] {
        [&self.before, &self.after].map(|object| object.as_ref().map(|object| &object.item))
    }

    /// An index starts anew when its table has a new version.
    fn keeps_dataflow(&self) -> bool {
        match self.items() {
            [Some(before), Some(after)] if after.is_repinned(before) => false,
            [Some(Item::Index(before)), Some(Item::Index(after))] => before.is_like(after),
            [before, after] => before.is_some() == after.is_some(),
        }
    }
}

impl Effects {
    pub fn of(
        operations: &[Operation],
        prepared: &Prepared,
        before: &World,
        coordinator: &Coordinator,
        time: Time,
    ) -> Result<Effects> {
        let mut effects = Effects { world: before.clone(), ..Effects::default() };
        let changes = effects.apply(operations)?;
        let kept =
            changes.iter().filter_map(|change| Some(change.items()[1]?.durable()?.shard)).collect();
        for change in &changes {
            effects.change_shards((change, &kept), prepared, &coordinator.storage, time)?;
            effects.change_clusters(change, coordinator)?;
            effects
                .entries
                .push((change.id, change.after.as_deref().map(stored::encode).transpose()?));
        }
        effects.change_partitions(&changes, before)?;
        effects
            .world
            .refresh_indexes(&coordinator.index_registry, changes.iter().map(|it| it.id))?;
        // Only now do all views that share a dataflow have their shards.
        effects.change_dataflows(changes, prepared, before, time)?;
        Ok(effects)
    }

    fn change_partitions(&mut self, changes: &[ObjectChange], before: &World) -> Result<()> {
        let (after, mut leaves) = (&self.world, BTreeMap::new());
        for change in changes {
            for (world, table) in [(before, &change.before), (after, &change.after)] {
                let Some(table) = table.as_ref().filter(|it| it.item.is_in_tree()) else {
                    continue;
                };
                for leaf in leaves_of(&world.catalog, table) {
                    let shard = leaf.item.durable().and_then(|it| world.shards.get(&it.shard));
                    leaves.extend(shard.map(|shard| (leaf.id, shard)));
                }
            }
        }
        for (id, shard) in leaves {
            let unions =
                |leaf: &Arc<Object>| memberships(&after.catalog, leaf, |id| after.shard(id));
            let unions = after.catalog.get(id).map(unions).transpose()?.unwrap_or_default();
            self.leaves.push((Arc::clone(after.shards.get(&shard.id).unwrap_or(shard)), unions));
        }
        Ok(())
    }

    fn change_clusters(&mut self, change: &ObjectChange, coordinator: &Coordinator) -> Result<()> {
        let (id, catalog) = (ClusterId(change.id.0), &self.world.catalog);
        let users = match change.items() {
            [Some(Item::Cluster(_)), None] => {
                self.news.dropped.push(id);
                Vec::new()
            }
            [before, Some(Item::Cluster(_))] => {
                if before.is_none() {
                    self.news.created.push((
                        id,
                        Cluster::start(
                            id,
                            &coordinator.config,
                            &coordinator.storage,
                            Default::default(),
                        )?,
                    ));
                }
                Vec::from_iter(&change.after)
            }
            [_, Some(Item::Secret(_))] => catalog.dependents(change.id).collect(),
            _ => Vec::new(),
        };
        for user in users {
            if let Item::Cluster(cluster) = &user.item {
                let site = Site::of((user, cluster), catalog, &coordinator.config);
                self.news.messages.push((ClusterId(user.id.0), Message::Configure(site)));
            }
        }
        Ok(())
    }

    fn change_dataflows(
        &mut self,
        changes: Vec<ObjectChange>,
        prepared: &Prepared,
        before: &World,
        time: Time,
    ) -> Result<()> {
        let mut ended = Vec::new();
        for change in changes.iter().filter(|change| !change.keeps_dataflow()) {
            let cluster = change.before.as_ref().and_then(|object| object.item.cluster());
            ended.extend(cluster.map(|cluster| (cluster, change.id)));
            let recipe = change.after.as_ref().map(|object| Recipe::of(object, &self.world));
            let Some(recipe) = recipe.transpose()?.flatten() else { continue };
            let mut replacements = prepared.replacements.iter().rev();
            let dataflow =
                replacements.find(|it| it.can_replace(change.id, recipe.cluster, &recipe.plan));
            if dataflow.is_some() || (cluster.is_some() && !recipe.views().is_empty()) {
                let former = |view: &Arc<Object>| {
                    let stored = encode_former_plan(&before.catalog, view)?;
                    Ok(Recipe::of(view, before)?.zip(Some(stored)))
                };
                let view = change.before.as_ref().filter(|_| !recipe.views().is_empty());
                let former = view.map_or(Ok::<_, Error>(None), former)?;
                self.repinned.push(Repinned {
                    recipe,
                    from: dataflow.map(|it| it.recipe.id),
                    former,
                });
            } else {
                self.started.push((recipe.cluster, Message::Start(recipe.start_at(time)?)));
            }
        }
        ended.retain(|(_, id)| self.repinned.iter().all(|it| it.from != Some(*id)));
        self.news.messages.extend(ended.into_iter().map(|(to, id)| (to, Message::Drop(id))));
        Ok(())
    }

    /// Returns the net effect of the operations, for each object after those that it depends on.
    fn apply(&mut self, operations: &[Operation]) -> Result<Vec<ObjectChange>> {
        let (before, catalog) = (self.world.catalog.clone(), &mut self.world.catalog);
        operations.iter().try_for_each(|operation| catalog.apply(operation))?;
        let mut seen = BTreeSet::new();
        let mut ids =
            Vec::from_iter(operations.iter().map(Operation::target).filter(|id| seen.insert(*id)));
        if ids.len() > 1 {
            let order = catalog.with_dependencies(&ids).into_iter().map(|object| object.id);
            let ranks: BTreeMap<_, usize> = order.zip(0..).collect();
            ids.sort_by_key(|id| ranks.get(id));
        }
        let change = |id| ObjectChange {
            id,
            before: before.get(id).cloned(),
            after: catalog.get(id).cloned(),
        };
        Ok(ids.into_iter().map(change).collect())
    }

    /// `kept` has the shards of the changed objects, since a migration moves one to another object.
    fn change_shards(
        &mut self,
        (change, kept): (&ObjectChange, &BTreeSet<ShardId>),
        prepared: &Prepared,
        storage: &Storage,
        time: Time,
    ) -> Result<()> {
        let [before, after] = change.items();
        let [old_shard, new_shard] = [before, after].map(|item| Some(item?.durable()?.shard));
        if old_shard == new_shard {
            return self.change_version(change, prepared, time);
        }
        let before = before.filter(|_| old_shard.is_some_and(|id| !kept.contains(&id)));
        if let Some((shard, collection)) = before.and_then(|item| self.world.remove(item)) {
            self.dropped_shards.push(shard);
            self.dropped.extend(collection);
        }
        if let Some((item, id)) =
            after.zip(new_shard.filter(|id| !self.world.shards.contains_key(id)))
        {
            let new = || storage.new_shard(id, descriptor(item), time);
            let shard = prepared.shards.get(&id).map_or_else(new, Arc::clone);
            self.world.add(item, Arc::clone(&shard))?;
            self.created_shards.push(shard);
        }
        Ok(())
    }

    fn change_version(
        &mut self,
        change: &ObjectChange,
        prepared: &Prepared,
        time: Time,
    ) -> Result<()> {
        let (Some(before), Some(after)) = (&change.before, &change.after) else { return Ok(()) };
        let [old, new] = [before, after].map(|object| object.item.relation().map(|(id, _)| id));
        if old == new || after.item.durable().is_none() {
            return Ok(());
        }
        let lost = || Error::internal("an altered relation has no shard");
        let last = self.world.remove(&before.item).and_then(|(_, last)| last).ok_or_else(lost)?;
        let keeps_history =
            if let (Item::Table(old), Item::Table(new)) = (&before.item, &after.item) {
                let shard = prepared.shards.get(&new.durable.shard).ok_or_else(lost)?;
                self.world.add(&after.item, Arc::clone(shard))?;
                // A time from which it is valid would say that a source's table has its contents.
                new.admits_history_of(old) || self.world.loading.contains(&shard.id)
            } else {
                self.world
                    .insert(&after.item, last.version(last.shard.version(descriptor(&after.item))));
                let [old, new] = [before, after].map(|it| it.item.stored_columns());
                old.len() == new.len() && old.iter().zip(&new).all(|(old, new)| widens(old, new))
            };
        let collection =
            new.and_then(|id| self.world.collections.get(&id)).cloned().ok_or_else(lost)?;
        let succession = Succession { time, relation: Arc::clone(after), collection };
        self.successions.push((last, succession, keeps_history));
        Ok(())
    }

    /// It fails only if storage has, and then nothing more commits.
    pub fn write(&mut self, batch: &mut Batch<'_>, time: Time) -> Result<()> {
        self.entries.iter().for_each(|(id, entry)| batch.set_catalog_entry(*id, entry.as_deref()));
        self.created_shards.iter().for_each(|shard| batch.create_shard(shard, time));
        self.dropped_shards.iter().for_each(|shard| batch.drop_shard(shard));
        for (last, succession, keeps_history) in self.successions.drain(..) {
            batch.alter_shard(&succession.collection.shard, (!keeps_history).then_some(time));
            last.succession.get_or_init(|| succession);
        }
        // Redefining one view hides that those above it are current.
        for (former, stored) in self.repinned.iter().filter_map(|it| it.former.as_ref()) {
            leave_plan(former, stored, batch, time)?;
        }
        for Repinned { recipe, from, former: _ } in self.repinned.drain(..) {
            for view in recipe.views() {
                batch.redefine_view(&view.shard, time);
                view.redefine((&recipe.plan, recipe.revision), &recipe.inputs);
                self.news.has_redefinitions = true;
            }
            let (cluster, job) = (recipe.cluster, recipe.start_at(time)?);
            self.news.messages.push(match from {
                Some(from) => (cluster, Message::HandOver { from, job }),
                None => (cluster, Message::Start(job)),
            });
        }
        self.news.messages.append(&mut self.started);
        Ok(())
    }
}

/// Sees to it that the views of `former` become complete up to `time`. If its dataflow cannot do
/// that, they start afresh.
fn leave_plan(former: &Recipe, stored: &[u8], batch: &mut Batch<'_>, time: Time) -> Result<()> {
    let views = former.views();
    let is_written = former.lineage().bases.iter().any(|base| batch.has_write(base.id));
    if !is_written && views.iter().all(|view| view.is_readable(time - 1)) {
        return views.iter().try_for_each(|view| view.shard.complete_until(time));
    }
    let can_go_on = |view: &Arc<Collection>| {
        view.is_built() && view.check_maintained().is_ok() && !view.is_switching()
    };
    match views.last() {
        // The last view is the last to get its next writer, which removes the record.
        Some(last) if views.iter().all(can_go_on) => {
            batch.keep_former_plan(&last.shard, time, stored);
            Switch::begin(former, time);
        }
        _ => views.iter().for_each(|view| view.end_switch()),
    }
    Ok(())
}
