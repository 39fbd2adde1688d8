//! Decides whether a history of appends to lists keeps the promises of an isolation level.
//!
//! Each item is appended once, so a list tells the order of its writers, and a read tells which of
//! them came before it. Those orders and real time must have no cycle. The levels differ only in
//! when a transaction acts: all at its commit, all at an earlier snapshot, or at a moment for each step.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::time::Instant;

pub type Key = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Serializable,
    RepeatableRead,
    ReadCommitted,
}

impl Level {
    pub const ALL: [Level; 3] = [Level::Serializable, Level::RepeatableRead, Level::ReadCommitted];

    pub fn sql(self) -> &'static str {
        match self {
            Level::Serializable => "serializable",
            Level::RepeatableRead => "repeatable read",
            Level::ReadCommitted => "read committed",
        }
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Read(Key, Vec<usize>),
    Append(Key, usize),
    /// An append that a savepoint took back. Its item must never show.
    Undone(Key),
}

#[derive(Clone, Debug)]
pub struct Transaction {
    pub start: Instant,
    pub end: Instant,
    pub steps: Vec<Step>,
    pub is_committed: bool,
    /// It ended with 40001.
    pub has_lost: bool,
    /// The server was killed while it may have been committing.
    pub is_in_doubt: bool,
    pub read_replaced_view: bool,
}

#[derive(Debug)]
pub enum Anomaly {
    /// A committed item is not in the final list.
    LostUpdate(Key, usize),
    /// The final list has an item twice, or one that no commit appended.
    Uncommitted(Key, usize),
    /// A read is not how its list ever was, followed by the reader's own items.
    ImpossibleRead(Transaction),
    /// Each must come before the next, and the last before the first.
    Cycle(Vec<Transaction>),
}

impl Transaction {
    pub fn new(start: Instant) -> Transaction {
        Transaction {
            start,
            end: start,
            steps: Vec::new(),
            is_committed: false,
            has_lost: false,
            is_in_doubt: false,
            read_replaced_view: false,
        }
    }

    pub fn appends(&self) -> impl Iterator<Item = (Key, usize)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Append(key, item) => Some((*key, *item)),
            _ => None,
        })
    }

    pub fn has_writes(&self) -> bool {
        self.steps.iter().any(|step| !matches!(step, Step::Read(..)))
    }

    /// Whether it may have committed, while `other` ran, a change to a list that `other` used.
    pub fn overlaps(&self, other: &Transaction) -> bool {
        let is_used = |written| {
            other.steps.iter().any(
                |(Step::Read(key, _) | Step::Append(key, _) | Step::Undone(key))| *key == written,
            )
        };
        (self.is_committed || self.is_in_doubt)
            && self.start < other.end
            && other.start < self.end
            && self.appends().any(|(key, _)| is_used(key))
    }
}

/// The last transaction comes after all others, and reads every list that is not empty.
pub fn check(history: &[Transaction], level: Level) -> Result<(), Anomaly> {
    let mut lists = BTreeMap::new();
    for step in history.last().iter().flat_map(|last| &last.steps) {
        if let Step::Read(key, items) = step {
            lists.insert(*key, &items[..]);
        }
    }
    let writers = writers(history, &lists)?;
    let mut order = Order::in_real_time(history, level);
    for (reader, transaction) in history.iter().enumerate() {
        let mut own: HashMap<Key, Vec<usize>> = HashMap::new();
        for (place, step) in transaction.steps.iter().enumerate() {
            let moment = order.moment(reader, place);
            match step {
                Step::Append(key, item) => {
                    own.entry(*key).or_default().push(*item);
                    let place = lists.get(key).and_then(|it| it.iter().position(|it| it == item));
                    let previous = place.and_then(|it| Some(writers[key][it.checked_sub(1)?]));
                    if let Some(previous) = previous.filter(|it| *it != reader) {
                        order.add(previous, moment);
                    }
                }
                Step::Read(key, items) => {
                    let list = lists.get(key).copied().unwrap_or_default();
                    let writers = writers.get(key).map_or(&[][..], Vec::as_slice);
                    let seen = items.strip_suffix(&own.entry(*key).or_default()[..]);
                    let Some(seen) = seen.filter(|seen| list.starts_with(seen)) else {
                        return Err(Anomaly::ImpossibleRead(transaction.clone()));
                    };
                    // One that did not commit must still have read a consistent state.
                    let (before, after) = writers.split_at(seen.len());
                    before.last().into_iter().for_each(|writer| order.add(*writer, moment));
                    after.first().into_iter().for_each(|writer| order.add(moment, *writer));
                }
                Step::Undone(_) => {}
            }
        }
    }
    match order.find_cycle() {
        Some(cycle) => Err(Anomaly::Cycle(
            cycle.into_iter().filter_map(|node| history.get(node).cloned()).collect(),
        )),
        None => Ok(()),
    }
}

/// For each item of each list, the transaction that appended it.
fn writers(
    history: &[Transaction],
    lists: &BTreeMap<Key, &[usize]>,
) -> Result<BTreeMap<Key, Vec<usize>>, Anomaly> {
    let mut unseen = BTreeMap::new();
    for (writer, transaction) in history.iter().enumerate().filter(|(_, it)| it.is_committed) {
        unseen.extend(transaction.appends().map(|append| (append, writer)));
    }
    let mut writers = BTreeMap::new();
    for (&key, items) in lists {
        let writer = |&item| unseen.remove(&(key, item)).ok_or(Anomaly::Uncommitted(key, item));
        writers.insert(key, items.iter().map(writer).collect::<Result<_, _>>()?);
    }
    unseen.pop_first().map_or(Ok(writers), |((key, item), _)| Err(Anomaly::LostUpdate(key, item)))
}

/// The first nodes are the commits of the transactions.
struct Order {
    /// For each node, those that must come before it.
    earlier: Vec<Vec<usize>>,
    /// For each transaction, the nodes at which it acts.
    moments: Vec<Range<usize>>,
}

impl Order {
    /// The times at which transactions end are nodes too, so that the edges stay few.
    fn in_real_time(history: &[Transaction], level: Level) -> Order {
        let count = history.len();
        let mut order = Order { earlier: vec![Vec::new(); 2 * count], moments: Vec::new() };
        for (commit, transaction) in history.iter().enumerate() {
            let first = order.earlier.len();
            let moments = match level {
                Level::Serializable => commit..commit + 1,
                Level::RepeatableRead => first..first + 1,
                Level::ReadCommitted => first..first + transaction.steps.len().max(1),
            };
            order.earlier.resize(first.max(moments.end), Vec::new());
            let next = moments.clone().skip(1).chain([commit]);
            moments.clone().zip(next).for_each(|(moment, next)| order.add(moment, next));
            order.moments.push(moments);
        }
        let mut ends: Vec<_> = history.iter().map(|it| it.end).zip(0..).collect();
        ends.sort_unstable();
        for (rank, &(_, node)) in ends.iter().enumerate() {
            order.add(node, count + rank);
            order.add(count + rank.saturating_sub(1), count + rank);
            let ended = ends.partition_point(|(end, _)| *end < history[node].start);
            if ended > 0 {
                order.add(count + ended - 1, order.moment(node, 0));
            }
        }
        order
    }

    fn moment(&self, transaction: usize, step: usize) -> usize {
        let moments = &self.moments[transaction];
        (moments.start + step).min(moments.end - 1)
    }

    fn add(&mut self, before: usize, after: usize) {
        if before != after {
            self.earlier[after].push(before);
        }
    }

    fn find_cycle(mut self) -> Option<Vec<usize>> {
        let mut is_on_path = vec![false; self.earlier.len()];
        for root in 0..self.earlier.len() {
            let mut path = vec![root];
            while let Some(&node) = path.last() {
                is_on_path[node] = true;
                match self.earlier[node].pop() {
                    Some(before) if is_on_path[before] => {
                        let rest = path.into_iter().rev().take_while(|node| *node != before);
                        return Some(rest.chain([before]).collect());
                    }
                    Some(before) => path.push(before),
                    None => {
                        is_on_path[node] = false;
                        path.pop();
                    }
                }
            }
        }
        None
    }
}
