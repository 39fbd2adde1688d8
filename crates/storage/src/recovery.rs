//! Reading the data folder at the start, and undoing what a crash left unfinished.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use freshet_repr::{Diff, Result, ShardId, Time, bail, error};

use crate::backlog::Backlog;
use crate::engine::{Family, Storage};
use crate::heap::HeapId;
use crate::layout;
use crate::sequence::SequenceValue;
use crate::shard::{Descriptor, Shard};
use crate::stage::StageState;
use crate::state_record::StateRecord;
use crate::union::{MemberId, MemberRecord};

/// Stored with every commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// No later time has been shown to anybody.
    pub lease: Time,
    pub next_id: u64,
    /// How often the folder has been opened; 0 for a new one.
    pub starts: u64,
}

impl Counters {
    pub(crate) fn encode(&self) -> Vec<u8> {
        layout::numbers(&[self.lease, self.next_id, self.starts])
    }
}

#[derive(Default)]
pub struct ShardRecords {
    descriptor: Option<Vec<u8>>,
    since: Time,
    valid_from: Time,
    redefined_at: Time,
    upper: Time,
    rows: Diff,
    stages: imbl::OrdMap<Time, StageState>,
    heaps: BTreeMap<Time, HeapId>,
    members: Vec<(MemberId, MemberRecord)>,
    former_plan: Option<Vec<u8>>,
    backlog: Backlog,
}

pub struct Recovered {
    pub(crate) storage: Storage,
    pub counters: Counters,
    pub catalog_entries: Vec<Vec<u8>>,
    /// By counter.
    pub sequences: BTreeMap<u64, SequenceValue>,
    pub notes: BTreeMap<String, Vec<u8>>,
    /// Those that have not been opened.
    pub(crate) shards: BTreeMap<ShardId, ShardRecords>,
    opened: BTreeMap<ShardId, Arc<Shard>>,
    /// The members of the opened unions, which may be opened after them.
    members: Vec<(Arc<Shard>, MemberId, MemberRecord)>,
    /// Of the opened views whose present plan has not taken over yet.
    pub former_plans: Vec<(ShardId, Vec<u8>)>,
    pub statistics: BTreeMap<ShardId, Vec<u8>>,
    pub states: Vec<(StateRecord, Vec<u8>)>,
    pub(crate) labels: BTreeMap<Vec<u8>, ShardId>,
}

impl Storage {
    /// Call it once, before anything is written.
    pub fn recover(&self) -> Result<Recovered> {
        let mut recovered = Recovered {
            storage: self.clone(),
            counters: Counters::default(),
            catalog_entries: Vec::new(),
            sequences: BTreeMap::new(),
            notes: BTreeMap::new(),
            shards: BTreeMap::new(),
            opened: BTreeMap::new(),
            members: Vec::new(),
            former_plans: Vec::new(),
            statistics: BTreeMap::new(),
            states: Vec::new(),
            labels: BTreeMap::new(),
        };
        self.0.walk(Family::Records, &[], vec![0xff], |key, value| {
            recovered.read(key, value).map(|()| true)
        })?;
        // The id of a derived shard is a stamp, which the clock must not give again.
        let last_stamp = recovered.labels.values().map(|id| id.0).max();
        recovered.counters.lease = recovered.counters.lease.max(last_stamp.unwrap_or(0));
        Ok(recovered)
    }
}

impl Recovered {
    fn read(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        match key {
            [layout::CATALOG, ..] => self.catalog_entries.push(value.to_vec()),
            [layout::COUNTERS] => {
                let [lease, next_id, starts] = layout::read_numbers(value)?;
                self.counters = Counters { lease, next_id, starts };
            }
            [layout::STATE, name @ ..] => {
                let (name, storage) = (layout::read_numbers(name)?, Some(self.storage.clone()));
                self.states.push((StateRecord { storage, name }, value.to_vec()));
            }
            [layout::SYNC | layout::JOURNAL] => {}
            [layout::NOTE, name @ ..] => {
                _ = self.notes.insert(String::from_utf8_lossy(name).into(), value.to_vec())
            }
            [layout::SEQUENCE, counter @ ..] => {
                let ([counter], [last, is_called]) =
                    (layout::read_numbers(counter)?, layout::read_numbers(value)?);
                self.sequences.insert(counter, (last as i64, is_called != 0));
            }
            [layout::SHARD, rest @ ..] if rest.len() > 8 => {
                let [id] = layout::read_numbers(&rest[..8])?;
                match rest[8] {
                    layout::LABEL => _ = self.labels.insert(value.to_vec(), ShardId(id)),
                    layout::STATISTICS => _ = self.statistics.insert(ShardId(id), value.to_vec()),
                    _ => {}
                }
                self.shards.entry(ShardId(id)).or_default().read(ShardId(id), &rest[8..], value)?;
            }
            _ => return Err(layout::damaged("a record")),
        }
        Ok(())
    }

    /// Gives the unions their members. Then removes the shards that have been dropped or were
    /// temporary, and that nobody has opened.
    pub fn finish(mut self) -> Result<()> {
        for (union, id, record) in std::mem::take(&mut self.members) {
            let member = match self.opened.get(&id.shard) {
                Some(member) => Arc::clone(member),
                None => self.open_dropped_shard(id.shard, Descriptor::of_unknown_table())?,
            };
            union.add_member(&member, id.from, record);
        }
        let mut unopened = self.shards.iter().filter(|(_, shard)| shard.descriptor.is_none());
        unopened.try_for_each(|(id, _)| self.storage.0.purge(*id))
    }

    fn take_records(&mut self, id: ShardId) -> Result<ShardRecords> {
        let missing =
            || error!(DATA_CORRUPTED, "the data folder is damaged: shard {id} is missing");
        self.shards.remove(&id).ok_or_else(missing)
    }

    /// Opens a shard that the catalog refers to, if it was created with the same schema.
    pub fn open_shard(&mut self, id: ShardId, descriptor: Descriptor) -> Result<Arc<Shard>> {
        let records = self.take_records(id)?;
        if records.descriptor != Some(descriptor.encode()) {
            bail!(DATA_CORRUPTED, "shard {id} was stored with another schema than the catalog's");
        }
        let (stored, time) = (records.former_plan.as_ref(), records.redefined_at.to_be_bytes());
        self.former_plans
            .extend(stored.and_then(|it| Some((id, it.strip_prefix(&time)?.to_vec()))));
        self.open(id, descriptor, records)
    }

    /// Opens a shard that only a former plan or a union refers to. Its data goes with its last reference.
    pub fn open_dropped_shard(
        &mut self,
        id: ShardId,
        descriptor: Descriptor,
    ) -> Result<Arc<Shard>> {
        let records = self.take_records(id)?;
        self.open(id, descriptor, records)
    }

    fn open(
        &mut self,
        id: ShardId,
        descriptor: Descriptor,
        records: ShardRecords,
    ) -> Result<Arc<Shard>> {
        // The clock must not give the stamp of a leftover stage to a commit.
        let last_stamp = records.stages.get_max().map_or(0, |(stamp, _)| *stamp);
        self.counters.lease = self.counters.lease.max(last_stamp);

        let shard = self.storage.new_shard(id, descriptor, records.upper);
        shard.referenced.store(records.descriptor.is_some(), Ordering::Release);
        shard.valid_from.store(records.valid_from, Ordering::Release);
        shard.redefined_at.store(records.redefined_at, Ordering::Release);
        shard.set_since(records.since);
        shard.history.lock().backlog = records.backlog;
        let mut state = shard.state.write();
        (state.rows, state.stages, state.log_end) = (records.rows, records.stages, records.upper);
        state.heaps = records.heaps;
        drop(state);
        if shard.is_view() {
            shard.remove_incomplete()?;
            let errors = layout::row_prefix(id.into(), &[layout::ERROR_TAG]);
            self.storage.0.walk(Family::Rows, &errors, layout::prefix_end(&errors), |_, _| {
                shard.may_have_errors.store(true, Ordering::Release);
                Ok(false)
            })?;
        }
        shard.mark_dirty();
        let members = records.members.into_iter();
        self.members.extend(members.map(|(id, record)| (Arc::clone(&shard), id, record)));
        self.opened.insert(id, Arc::clone(&shard));
        Ok(shard)
    }
}

impl ShardRecords {
    /// All that may have rows of the shard.
    pub fn heaps(&self, shard: ShardId) -> BTreeSet<HeapId> {
        let staged = self.stages.values().filter_map(|stage| match stage {
            StageState::Abandoned(heap) => Some(*heap),
            StageState::Open | StageState::Committed(_) => None,
        });
        staged.chain(self.heaps.values().copied()).chain([shard.into()]).collect()
    }

    pub fn read(&mut self, shard: ShardId, record: &[u8], value: &[u8]) -> Result<()> {
        match record {
            [layout::DESCRIPTOR] => self.descriptor = Some(value.to_vec()),
            [layout::SINCE] => [self.since] = layout::read_numbers(value)?,
            [layout::VALID_FROM] => [self.valid_from] = layout::read_numbers(value)?,
            [layout::REDEFINED] => [self.redefined_at] = layout::read_numbers(value)?,
            [layout::PROGRESS] => {
                let [upper, rows] = layout::read_numbers(value)?;
                (self.upper, self.rows) = (upper, rows as Diff);
            }
            [layout::STAGE, stamp @ ..] => {
                let state = match (value, layout::read_numbers(value)) {
                    ([], _) => StageState::Abandoned(shard.into()),
                    (_, Ok([0, heap])) => StageState::Abandoned(HeapId(heap)),
                    _ => layout::read_numbers(value).map(|[time]| StageState::Committed(time))?,
                };
                let [stamp] = layout::read_numbers(stamp)?;
                self.stages.insert(stamp, state);
            }
            [layout::HEAP, start @ ..] => {
                let ([start], [heap]) =
                    (layout::read_numbers(start)?, layout::read_numbers(value)?);
                self.heaps.insert(start, HeapId(heap));
            }
            [layout::MEMBER, id @ ..] => {
                self.members.push((layout::read_member_id(id)?, layout::read_member_value(value)?));
            }
            [layout::BACKLOG] => self.backlog = Backlog::decode(value)?,
            [layout::FORMER_PLAN] => self.former_plan = Some(value.to_vec()),
            [layout::SPILLED | layout::LABEL | layout::STATISTICS] => {}
            _ => return Err(layout::damaged("a record of a shard")),
        }
        Ok(())
    }
}
