//! The present values of sequences. Values are reserved on disk before they are given out, so a
//! crash skips some and repeats none.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use freshet_catalog::{Catalog, Counter, Item, Sequence};
use freshet_repr::Result;
use freshet_storage::{SequenceValue, Storage};
use parking_lot::Mutex;

use crate::Coordinator;

/// A reservation that is used up within `BUSY` is followed by a larger one.
const FEWEST_RESERVED: i128 = 32;
const MOST_RESERVED: i128 = 1 << 17;
const BUSY: Duration = Duration::from_secs(1);
/// With fewer counters than this, those of dropped sequences are left for the next start.
const FIRST_SWEEP: usize = 1024;

pub struct Sequences(Mutex<HashMap<u64, Entry>>);

struct Entry {
    /// Lives as long as some catalog has the counter.
    lifetime: Weak<()>,
    state: Arc<Mutex<State>>,
}

struct State {
    value: SequenceValue,
    reservation: Option<Reservation>,
}

struct Reservation {
    /// Where the sequence goes on after a crash.
    last: i64,
    increment: i64,
    count: i128,
    made_at: Instant,
}

impl Entry {
    fn new(counter: &Counter, value: SequenceValue) -> Entry {
        let state = Arc::new(Mutex::new(State { value, reservation: None }));
        Entry { lifetime: Arc::downgrade(&counter.lifetime), state }
    }
}

impl Sequences {
    /// Removes the records of counters that `catalog` lacks, whose ids may be given out again.
    pub fn open(
        catalog: &Catalog,
        mut saved: BTreeMap<u64, SequenceValue>,
        storage: &Storage,
    ) -> Result<Sequences> {
        let mut entries = HashMap::new();
        for object in catalog.objects() {
            if let Item::Sequence(Sequence { counter, .. }) = &object.item
                && let Some(value) = saved.remove(&counter.id)
            {
                entries.insert(counter.id, Entry::new(counter, value));
            }
        }
        if !saved.is_empty() {
            storage.save_sequences(saved.into_keys().map(|id| (id, None)))?;
        }
        Ok(Sequences(Mutex::new(entries)))
    }

    /// Gives back what is reserved, so that a clean stop skips no value.
    pub fn close(&self, storage: &Storage) -> Result<()> {
        let entries = self.0.lock();
        let mut states: Vec<_> = entries.iter().map(|(id, it)| (*id, it.state.lock())).collect();
        states.retain_mut(|(_, state)| state.reservation.take().is_some());
        storage.save_sequences(states.iter().map(|(id, state)| (*id, Some(state.value))))
    }

    fn state(&self, counter: &Counter, storage: &Storage) -> Result<Arc<Mutex<State>>> {
        let mut entries = self.0.lock();
        if entries.len() >= FIRST_SWEEP && entries.len() == entries.capacity() {
            let dropped = entries.extract_if(|_, entry| entry.lifetime.strong_count() == 0);
            storage.save_sequences(dropped.map(|(id, _)| (id, None)))?;
            let kept = entries.len();
            entries.reserve(kept);
        }
        let new = || Entry::new(counter, (counter.first, false));
        Ok(Arc::clone(&entries.entry(counter.id).or_insert_with(new).state))
    }
}

impl Coordinator {
    /// `None` when the sequence has reached its end.
    pub fn next_value(&self, sequence: &Sequence) -> Result<Option<i64>> {
        let Sequence { increment, min, max, cycle, .. } = *sequence;
        let (first, end) = if increment > 0 { (min, max) } else { (max, min) };
        let is_beyond = |value: i64, bound: i64| value.cmp(&bound) == increment.cmp(&0);
        let state = self.sequences.state(&sequence.counter, &self.storage)?;
        let mut state = state.lock();
        let (last, is_called) = state.value;
        let next = if is_called { last.checked_add(increment) } else { Some(last) };
        let next = match next.filter(|next| !is_beyond(*next, end)) {
            Some(next) => next,
            None if cycle => {
                state.reservation = None;
                first
            }
            None => return Ok(None),
        };
        let reserved = state.reservation.as_ref().filter(|it| it.increment == increment);
        if reserved.is_none_or(|reserved| is_beyond(next, reserved.last)) {
            let busy = reserved.filter(|reserved| reserved.made_at.elapsed() < BUSY);
            let count = busy.map_or(FEWEST_RESERVED, |busy| MOST_RESERVED.min(4 * busy.count));
            let (from, step) = (i128::from(next), i128::from(increment));
            let last = (from + step * count.min((i128::from(end) - from) / step)) as i64;
            self.storage.save_sequences([(sequence.counter.id, Some((last, true)))])?;
            state.reservation =
                Some(Reservation { last, increment, count, made_at: Instant::now() });
        }
        state.value = (next, true);
        Ok(Some(next))
    }

    pub fn set_value(&self, sequence: &Sequence, value: i64, is_called: bool) -> Result<()> {
        let state = self.sequences.state(&sequence.counter, &self.storage)?;
        let mut state = state.lock();
        self.storage.save_sequences([(sequence.counter.id, Some((value, is_called)))])?;
        *state = State { value: (value, is_called), reservation: None };
        Ok(())
    }

    /// The last value, and whether that has been given out.
    pub fn sequence_value(&self, Sequence { counter, .. }: &Sequence) -> SequenceValue {
        let state = self.sequences.0.lock().get(&counter.id).map(|entry| Arc::clone(&entry.state));
        state.map_or((counter.first, false), |state| state.lock().value)
    }
}
