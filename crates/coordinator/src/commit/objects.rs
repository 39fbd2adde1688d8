//! What a commit's catalog operations do to shards, collections and dataflows.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{Item, Object, Operation, stored};
use freshet_repr::{Error, ObjectId, Result, Time};
use freshet_storage::{Batch, Shard, Storage};

use super::Commit;
use super::conflict::conflict;
use crate::Collection;
use crate::cluster::{Message, Recipe};
use crate::collection::descriptor;
use crate::snapshot::World;
use crate::version::Succession;

/// What a commit does to one object, all its operations taken together.
struct ObjectChange {
    id: ObjectId,
    before: Option<Arc<Object>>,
    after: Option<Arc<Object>>,
}

/// Making it changes nothing that others see, so a commit can still fail.
pub struct Effects {
    pub world: World,
    pub messages: Vec<Message>,
    pub dropped: Vec<Arc<Collection>>,
    entries: Vec<(ObjectId, Option<Vec<u8>>)>,
    created_shards: Vec<Arc<Shard>>,
    dropped_shards: Vec<Arc<Shard>>,
    /// Each table's last version, its next, and whether its history is valid under that.
    successions: Vec<(Arc<Collection>, Succession, bool)>,
}

impl ObjectChange {
    fn items(&self) -> [Option<&Item>; 2] {
        [&self.before, &self.after].map(|object| object.as_ref().map(|object| &object.item))
    }

    /// An index starts anew when its table has a new version.
    fn keeps_dataflow(&self) -> bool {
        match self.items() {
            [Some(Item::Index(before)), Some(Item::Index(after))] => before.is_like(after),
            [before, after] => before.is_some() == after.is_some(),
        }
    }
}

impl Effects {
    pub fn of(commit: &Commit, before: &World, storage: &Storage, time: Time) -> Result<Effects> {
        let (messages, dropped, entries, created_shards, dropped_shards, successions) =
            Default::default();
        let world = before.clone();
        let mut effects = Effects {
            world,
            messages,
            dropped,
            entries,
            created_shards,
            dropped_shards,
            successions,
        };
        let mut changes = effects.apply(&commit.operations)?;
        // A new view may read any version of a table.
        changes.sort_by_key(|change| !matches!(change.items(), [_, Some(Item::Table(_))]));
        for change in &changes {
            effects.change_shards(change, commit, storage, time)?;
            effects
                .entries
                .push((change.id, change.after.as_deref().map(stored::encode).transpose()?));
        }
        // Only now do all views that share a dataflow have their shards.
        for change in changes.iter().filter(|change| !change.keeps_dataflow()) {
            let ended = change.before.as_ref().and_then(|object| object.item.cluster());
            effects.messages.extend(ended.map(|_| Message::Drop(change.id)));
            if let Some(object) = &change.after
                && let Some(recipe) = Recipe::of(object, &effects.world)?
            {
                effects.messages.push(Message::Start(recipe.start_at(time)?));
            }
        }
        Ok(effects)
    }

    /// Returns the net effect of the operations, in the order in which objects appear.
    fn apply(&mut self, operations: &[Operation]) -> Result<Vec<ObjectChange>> {
        let (before, catalog) = (self.world.catalog.clone(), &mut self.world.catalog);
        for operation in operations {
            let raced = |cause: Error| {
                conflict("a concurrent change to the catalog").with_detail(cause.to_string())
            };
            catalog.apply(operation).map_err(raced)?;
        }
        let mut seen = BTreeSet::new();
        let ids = operations.iter().map(Operation::target).filter(|id| seen.insert(*id));
        let change = |id| ObjectChange {
            id,
            before: before.get(id).cloned(),
            after: catalog.get(id).cloned(),
        };
        Ok(ids.map(change).collect())
    }

    fn change_shards(
        &mut self,
        change: &ObjectChange,
        commit: &Commit,
        storage: &Storage,
        time: Time,
    ) -> Result<()> {
        let [before, after] = change.items();
        let [old_shard, new_shard] = [before, after].map(|item| Some(item?.durable()?.shard));
        if old_shard == new_shard {
            return self.change_version(change, commit, time);
        }
        if let Some((shard, collection)) = before.and_then(|item| self.world.remove(item)) {
            self.dropped_shards.push(shard);
            self.dropped.extend(collection);
        }
        if let Some((item, id)) = after.zip(new_shard) {
            let new = || storage.new_shard(id, descriptor(item), time);
            let shard = commit.shards.get(&id).map_or_else(new, Arc::clone);
            self.world.add(item, Arc::clone(&shard))?;
            self.created_shards.push(shard);
        }
        Ok(())
    }

    fn change_version(&mut self, change: &ObjectChange, commit: &Commit, time: Time) -> Result<()> {
        let (Some(before), Some(after)) = (&change.before, &change.after) else { return Ok(()) };
        let (Item::Table(old), Item::Table(new)) = (&before.item, &after.item) else {
            return Ok(());
        };
        if old.collection == new.collection {
            return Ok(());
        }
        let lost = || Error::internal("an altered table has no shard");
        let (_, last) = self.world.remove(&before.item).ok_or_else(lost)?;
        let shard = commit.shards.get(&new.durable.shard).ok_or_else(lost)?;
        self.world.add(&after.item, Arc::clone(shard))?;
        let collection = self.world.collections.get(&new.collection).cloned().ok_or_else(lost)?;
        let succession = Succession { time, table: Arc::clone(after), collection };
        self.successions.push((last.ok_or_else(lost)?, succession, new.admits_history_of(old)));
        Ok(())
    }

    pub fn write(&mut self, batch: &mut Batch<'_>, time: Time) {
        self.entries.iter().for_each(|(id, entry)| batch.set_catalog_entry(*id, entry.as_deref()));
        self.created_shards.iter().for_each(|shard| batch.create_shard(shard, time));
        self.dropped_shards.iter().for_each(|shard| batch.drop_shard(shard));
        for (last, succession, keeps_history) in self.successions.drain(..) {
            batch.alter_shard(&succession.collection.shard, (!keeps_history).then_some(time));
            last.succession.get_or_init(|| succession);
        }
    }
}
