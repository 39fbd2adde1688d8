//! Replication slots: how far each subscriber has confirmed, and the history that is kept for it.
//!
//! A place is a time. A slot at 100 has had all commits before 100, and the relations of its database's
//! publications are held at 99. Those holds have no bound of their own. A slot that needs too much is first
//! stored as lost, so no crash can leave one that has a gap and does not know.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_catalog::{Catalog, Item, builtin};
use freshet_repr::{Error, ObjectId, Result, ShardId, Time, bail, error};
use freshet_storage::{Hold, Storage};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::snapshot::World;
use crate::{Coordinator, Snapshot};

pub const MAX_SLOTS: usize = 1000;
pub const PAUSE: Duration = Duration::from_millis(250);
const NOTE_PREFIX: &str = "slot ";

/// This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct Slot {
    pub database: ObjectId,
    /// It is durable.
    pub position: Time,
    /// Why it can never go on.
    pub loss: Option<String>,
    /// The session that uses it, or whose temporary slot it is.
    #[serde(skip)]
    pub user: Option<i32>,
    #[serde(skip)]
    pub is_temporary: bool,
    /// The bytes that may yet be logged before it is lost.
    #[serde(skip)]
    pub room: Option<u64>,
}

impl Slot {
    pub fn check(&self, name: &str) -> Result<()> {
        let Some(loss) = &self.loss else { return Ok(()) };
        Err(error!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "can no longer get changes from replication slot \"{name}\""
        )
        .with_detail(format!("This slot has been invalidated because {loss}."))
        .with_hint("Drop it, and subscribe again with a new copy of the data."))
    }
}

pub struct Slots {
    storage: Storage,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    slots: BTreeMap<String, Slot>,
    /// By database.
    holds: BTreeMap<ObjectId, BTreeMap<ShardId, Hold>>,
}

impl State {
    /// The earliest of each database.
    fn positions(&self) -> BTreeMap<ObjectId, Time> {
        let mut positions = BTreeMap::new();
        for Slot { database, position, .. } in self.slots.values().filter(|it| it.loss.is_none()) {
            positions
                .entry(*database)
                .and_modify(|it: &mut Time| *it = (*position).min(*it))
                .or_insert(*position);
        }
        positions
    }

    /// What has just been published is held from `time` on.
    fn hold_published(&mut self, world: &World, time: Time) {
        let (catalog, mut before) = (&world.catalog, std::mem::take(&mut self.holds));
        for (database, position) in self.positions() {
            let (before, holds) =
                (before.entry(database).or_default(), self.holds.entry(database).or_default());
            let published = catalog.publications(database).flat_map(|it| catalog.published(it));
            let leaves = published.flat_map(|it| catalog.leaves_of(it.relation.id));
            for shard in leaves.filter_map(|it| world.shards.get(&it.item.durable()?.shard)) {
                let new = || shard.hold_earliest(position.max(time) - 1).unbounded();
                holds
                    .entry(shard.id)
                    .or_insert_with(|| before.remove(&shard.id).unwrap_or_else(new));
            }
        }
    }

    fn release(&mut self) {
        let positions = self.positions();
        self.holds.retain(|database, holds| {
            positions
                .get(database)
                .inspect(|it| holds.values_mut().for_each(|hold| hold.advance(**it - 1)))
                .is_some()
        });
    }

    fn free(&mut self, name: &str, user: i32) -> Result<&mut Slot> {
        match self.slots.get_mut(name) {
            None => bail!(UNDEFINED_OBJECT, "replication slot \"{name}\" does not exist"),
            Some(Slot { user: Some(other), .. }) if *other != user => {
                bail!(OBJECT_IN_USE, "replication slot \"{name}\" is active for PID {other}")
            }
            Some(slot) => Ok(slot),
        }
    }
}

impl Slots {
    /// Call it before anything is compacted. With a `loss`, all are lost.
    pub(crate) fn open(
        storage: &Storage,
        notes: &BTreeMap<String, Vec<u8>>,
        world: &World,
        loss: Option<&str>,
    ) -> Result<Slots> {
        let slots = Slots { storage: storage.clone(), state: Mutex::default() };
        let mut state = slots.state.lock();
        for (name, note) in
            notes.iter().filter_map(|(name, note)| Some((name.strip_prefix(NOTE_PREFIX)?, note)))
        {
            let damaged = |cause| {
                error!(DATA_CORRUPTED, "replication slot \"{name}\" cannot be read: {cause}")
            };
            let slot = state
                .slots
                .entry(name.to_owned())
                .or_insert(serde_json::from_slice(note).map_err(damaged)?);
            loss.map_or(Ok(()), |loss| slots.lose(name, slot, loss))?;
        }
        state.hold_published(world, 0);
        drop(state);
        Ok(slots)
    }

    fn save(&self, name: &str, slot: Option<&Slot>) -> Result<()> {
        let note = slot.map(serde_json::to_vec).transpose().map_err(Error::internal)?;
        if slot.is_some_and(|it| it.is_temporary) {
            return Ok(());
        }
        self.storage.save_note(&format!("{NOTE_PREFIX}{name}"), note.as_deref())
    }

    fn replace(&self, name: &str, slot: &mut Slot, next: Slot) -> Result<()> {
        self.save(name, Some(&next)).map(|()| *slot = next)
    }

    fn lose(&self, name: &str, slot: &mut Slot, loss: &str) -> Result<()> {
        tracing::error!("replication slot \"{name}\" has been invalidated because {loss}");
        self.replace(name, slot, Slot { loss: Some(loss.to_owned()), room: None, ..slot.clone() })
    }

    /// `world` is the one from `time` on, which is not published yet.
    pub(crate) fn follow_catalog(&self, world: &World, time: Time) {
        self.state.lock().hold_published(world, time);
    }

    pub fn all(&self) -> Vec<(String, Slot)> {
        self.state.lock().slots.iter().map(|(name, slot)| (name.clone(), slot.clone())).collect()
    }

    /// Nobody else can use it until it is given back.
    pub fn acquire(&self, name: &str, (user, database): (i32, ObjectId)) -> Result<Time> {
        let mut state = self.state.lock();
        let slot = state.free(name, user)?;
        if slot.database != database {
            bail!(
                OBJECT_NOT_IN_PREREQUISITE_STATE,
                "replication slot \"{name}\" was not created in this database"
            );
        }
        slot.check(name)?;
        slot.user = Some(user);
        Ok(slot.position)
    }

    pub fn give_back(&self, name: &str) {
        self.state
            .lock()
            .slots
            .get_mut(name)
            .into_iter()
            .filter(|it| !it.is_temporary)
            .for_each(|it| it.user = None);
    }

    /// Returns where it is then. It fails once the slot is lost.
    pub fn confirm(&self, name: &str, user: i32, position: Time) -> Result<Time> {
        let mut state = self.state.lock();
        let slot = state.free(name, user)?;
        slot.check(name)?;
        if position <= slot.position {
            return Ok(slot.position);
        }
        self.replace(name, slot, Slot { position, ..slot.clone() })?;
        state.release();
        Ok(position)
    }

    pub fn remove(&self, name: &str, user: i32) -> Result<()> {
        let mut state = self.state.lock();
        if !state.free(name, user)?.is_temporary {
            self.save(name, None)?;
        }
        state.slots.remove(name);
        state.release();
        Ok(())
    }

    pub fn end_session(&self, user: i32) {
        let mut state = self.state.lock();
        state
            .slots
            .retain(|_, slot| slot.user.take_if(|it| *it == user).is_none() || !slot.is_temporary);
        state.release();
    }

    /// Gives up those that hold too much, and removes those of dropped databases.
    pub(crate) fn enforce_bound(&self, catalog: impl Fn() -> Catalog) -> Result<()> {
        let mut state = self.state.lock();
        let (State { slots, holds }, catalog) = (&mut *state, catalog());
        let (limit, mut dropped) = (configured_limit(&catalog), Vec::new());
        for (name, slot) in slots.iter_mut() {
            let backlogs = holds
                .get(&slot.database)
                .into_iter()
                .flat_map(|it| it.values())
                .map(|it| it.backlog_after(slot.position - 1));
            let held = backlogs
                .map(
                    |(logged, copies)| {
                        if limit.is_some() { logged } else { logged.saturating_sub(copies) }
                    },
                )
                .sum();
            if catalog.get(slot.database).is_none() {
                dropped.push(self.save(name, None).map(|()| name.clone())?);
            } else if slot.loss.is_none() {
                slot.room = limit.unwrap_or(self.storage.history_limit()).checked_sub(held);
                if slot.room.is_none() {
                    self.lose(name, slot, "it exceeded the maximum reserved size")?;
                }
            }
        }
        dropped.iter().for_each(|name| _ = slots.remove(name));
        state.release();
        Ok(())
    }
}

/// `max_slot_wal_keep_size`, in bytes.
fn configured_limit(catalog: &Catalog) -> Option<u64> {
    let Item::Configuration(settings) = &catalog.get(builtin::CONFIGURATION)?.item else {
        return None;
    };
    let text = settings.get("max_slot_wal_keep_size")?;
    let (number, shift) = [("MB", 20), ("GB", 30), ("TB", 40), ("", 20)]
        .iter()
        .find_map(|it| Some((text.strip_suffix(it.0)?, it.1)))?;
    number.parse::<u64>().ok().map(|it| it << shift)
}

impl Coordinator {
    pub fn slots(&self) -> &Slots {
        &self.slots
    }

    /// Returns the snapshot after which its changes start.
    pub fn create_slot(
        &self,
        (name, plugin): (&str, &str),
        database: ObjectId,
        temporary_user: Option<i32>,
    ) -> Result<Arc<Snapshot>> {
        if name.is_empty()
            || name.len() > 63
            || !name.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        {
            return Err(error!(INVALID_NAME, "replication slot name \"{name}\" is not valid")
                .with_hint("Replication slot names may only contain lower case letters, numbers, and the underscore character."));
        } else if plugin != "pgoutput" {
            return Err(Error::unsupported(format_args!("the output plugin \"{plugin}\""))
                .with_hint("Use pgoutput."));
        }
        self.keep_up_for_reading();
        // No commit is under way that has already looked for slots.
        let (_lease, mut state) = (self.lease.lock(), self.slots.state.lock());
        if state.slots.contains_key(name) {
            bail!(DUPLICATE_OBJECT, "replication slot \"{name}\" already exists");
        } else if state.slots.len() >= MAX_SLOTS {
            bail!(CONFIGURATION_LIMIT_EXCEEDED, "all replication slots are in use");
        }
        let snapshot = Snapshot::take(&self.registry);
        let (user, is_temporary) = (temporary_user, temporary_user.is_some());
        let slot = Slot {
            database,
            position: snapshot.time() + 1,
            loss: None,
            user,
            is_temporary,
            room: None,
        };
        self.slots.save(name, Some(&slot))?;
        state.slots.insert(name.to_owned(), slot);
        state.hold_published(snapshot.world(), 0);
        Ok(Arc::new(snapshot))
    }
}
