//! Finds the few dataflows that a commit concerns, among many that pick a table's rows by constants.
//!
//! For a thousand views `WHERE tenant = …`, it reads the table's log once and looks each row's tenant up.
//! The others rest until they are read, or until a slow sweep lets them give up the table's history.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use freshet_compute::protocol::DataflowId;
use freshet_expr::{FixedContext, Scalar};
use freshet_plan::ConstantFilter;
use freshet_repr::{Arena, CollectionId, Result, Row, ShardId, Time, Update};
use freshet_storage::Shard;

/// Fewer are simply all fed, which lets them work during the sync.
const LEAST_MEMBERS: usize = 16;
/// After this many updates for each member, all count as concerned.
const UPDATES_A_MEMBER: usize = 16;

/// For one version of a table.
struct Sieve {
    table: Arc<Shard>,
    /// The earlier times have been sifted.
    upper: Time,
    members: BTreeMap<DataflowId, Member>,
    by_key: BTreeMap<Vec<Scalar>, HashMap<Row, BTreeSet<DataflowId>>>,
    /// Whether no commit has passed members by since the last sweep began.
    is_swept: bool,
}

struct Member {
    filters: Vec<ConstantFilter>,
    /// The sifted times that may concern it all lie in here, but for those that it has read.
    hits: RangeInclusive<Time>,
}

#[derive(Default)]
pub struct Sieves {
    sieves: BTreeMap<(ShardId, CollectionId), Sieve>,
    /// Those whose turn in this sweep is yet to come.
    unswept: BTreeSet<DataflowId>,
}

impl Sieve {
    fn is_on(&self) -> bool {
        self.members.len() >= LEAST_MEMBERS
    }

    /// The first and the last time that concerns each. `None` if it is quicker to take all.
    fn hits(&self, to: Time) -> Result<Option<BTreeMap<DataflowId, [Time; 2]>>> {
        let (mut log, mut hits, mut count) = (self.table.changes(self.upper), BTreeMap::new(), 0);
        let (mut arena, context) = (Arena::new(), FixedContext::default());
        while log.position() < to {
            let updates = log.next_chunk(to)?;
            count += updates.len();
            if count > UPDATES_A_MEMBER * self.members.len() {
                return Ok(None);
            }
            for Update { row, time, .. } in updates {
                let columns = Vec::from_iter(row.iter());
                for (key, members) in &self.by_key {
                    arena.reset();
                    let parts = key
                        .iter()
                        .map(|it| Ok(it.eval(&columns, &arena, &context)?.canonical(&arena)));
                    for run in members
                        .get(&Row::pack(parts.collect::<Result<Vec<_>>>()?))
                        .into_iter()
                        .flatten()
                    {
                        hits.entry(*run).or_insert([time; 2])[1] = time;
                    }
                }
            }
        }
        Ok(Some(hits))
    }
}

impl Sieves {
    fn of(&self, table: ShardId) -> impl Iterator<Item = &Sieve> {
        self.sieves
            .range((table, CollectionId(0))..=(table, CollectionId(u64::MAX)))
            .map(|(_, it)| it)
    }

    pub fn add(
        &mut self,
        run: DataflowId,
        (input, table): (CollectionId, &Arc<Shard>),
        filters: Vec<ConstantFilter>,
    ) {
        let new = || {
            let (members, by_key) = Default::default();
            Sieve { table: Arc::clone(table), upper: 0, members, by_key, is_swept: true }
        };
        let sieve = self.sieves.entry((table.id, input)).or_insert_with(new);
        for ConstantFilter { key, values } in &filters {
            let members = sieve.by_key.entry(key.clone()).or_default();
            values
                .iter()
                .for_each(|value| _ = members.entry(value.clone()).or_default().insert(run));
        }
        sieve.members.insert(run, Member { filters, hits: 0..=sieve.upper });
    }

    pub fn remove(&mut self, run: DataflowId, (input, table): (CollectionId, ShardId)) {
        let Some(sieve) = self.sieves.get_mut(&(table, input)) else { return };
        for ConstantFilter { key, values } in
            sieve.members.remove(&run).into_iter().flat_map(|it| it.filters)
        {
            let Some(members) = sieve.by_key.get_mut(&key) else { continue };
            for value in &values {
                if members.get_mut(value).is_some_and(|runs| runs.remove(&run) && runs.is_empty()) {
                    members.remove(value);
                }
            }
            if members.is_empty() {
                sieve.by_key.remove(&key);
            }
        }
        if sieve.members.is_empty() {
            self.sieves.remove(&(table, input));
        }
    }

    /// The members of the table's sieves that are too few to be sifted.
    pub fn unsifted(&self, table: ShardId) -> impl Iterator<Item = DataflowId> {
        self.of(table)
            .filter(|sieve| !sieve.is_on())
            .flat_map(|sieve| sieve.members.keys().copied())
    }

    /// Returns those whom the table's commits up to `now` may concern. `position` is how far one has read.
    pub fn sift(
        &mut self,
        table: ShardId,
        now: Time,
        position: impl Fn(DataflowId, CollectionId) -> Time,
    ) -> Vec<DataflowId> {
        let mut concerned = Vec::new();
        for ((_, input), sieve) in
            self.sieves.range_mut((table, CollectionId(0))..=(table, CollectionId(u64::MAX)))
        {
            // A row on which a key fails is for the dataflows to report.
            let hits =
                (sieve.is_on() && sieve.upper > 0).then(|| sieve.hits(now + 1).ok()?).flatten();
            sieve.is_swept &= hits.is_none();
            let all = || sieve.members.keys().map(|run| (*run, [sieve.upper, now])).collect();
            for (run, [first, last]) in hits.unwrap_or_else(all) {
                let Some(Member { hits, .. }) = sieve.members.get_mut(&run) else { continue };
                *hits =
                    if position(run, *input) > *hits.end() { first } else { *hits.start() }..=last;
                concerned.push(run);
            }
            sieve.upper = now + 1;
        }
        concerned
    }

    /// A dataflow that has read the input up to `position` misses nothing if it goes on from this time.
    pub fn next_of_interest(
        &self,
        run: DataflowId,
        (input, table): (CollectionId, ShardId),
        position: Time,
    ) -> Time {
        let sieve = self.sieves.get(&(table, input));
        let Some((sieve, Member { hits, .. })) =
            sieve.and_then(|it| Some((it, it.members.get(&run)?)))
        else {
            return position;
        };
        position.max(if position > *hits.end() { sieve.upper } else { *hits.start() })
    }

    pub fn are_swept(&self) -> bool {
        self.unswept.is_empty() && self.sieves.values().all(|sieve| sieve.is_swept)
    }

    /// Up to `count` members that commits may have passed by.
    pub fn sweep(&mut self, count: usize) -> Vec<DataflowId> {
        if self.unswept.is_empty() {
            for sieve in self.sieves.values_mut().filter(|sieve| !sieve.is_swept) {
                sieve.is_swept = true;
                self.unswept.extend(sieve.members.keys());
            }
        }
        std::iter::from_fn(|| self.unswept.pop_first()).take(count).collect()
    }
}
