//! Decides whether a history of appends to lists is strictly serializable.
//!
//! Each item is appended once, so a list tells the order of its writers, and a read tells which of
//! them came before it. The history is strictly serializable if those orders and real time have no cycle.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

pub type Key = usize;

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
            read_replaced_view: false,
        }
    }

    fn appends(&self) -> impl Iterator<Item = (Key, usize)> {
        self.steps.iter().filter_map(|step| match step {
            Step::Append(key, item) => Some((*key, *item)),
            _ => None,
        })
    }

    pub fn has_writes(&self) -> bool {
        self.appends().next().is_some()
    }

    /// Whether it may have committed, while `other` ran, a change to a list that `other` used.
    pub fn overlaps(&self, other: &Transaction) -> bool {
        let is_used = |written| {
            other.steps.iter().any(
                |(Step::Read(key, _) | Step::Append(key, _) | Step::Undone(key))| *key == written,
            )
        };
        self.is_committed
            && self.start < other.end
            && other.start < self.end
            && self.appends().any(|(key, _)| is_used(key))
    }
}

/// The last transaction comes after all others, and reads every list that is not empty.
pub fn check(history: &[Transaction]) -> Result<(), Anomaly> {
    let mut lists = BTreeMap::new();
    for step in history.last().iter().flat_map(|last| &last.steps) {
        if let Step::Read(key, items) = step {
            lists.insert(*key, &items[..]);
        }
    }
    let writers = writers(history, &lists)?;
    let mut order = Order::in_real_time(history);
    for pair in writers.values().flat_map(|writers| writers.windows(2)) {
        order.add(pair[0], pair[1]);
    }
    for (reader, transaction) in history.iter().enumerate() {
        let mut own: HashMap<Key, Vec<usize>> = HashMap::new();
        for step in &transaction.steps {
            match step {
                Step::Append(key, item) => own.entry(*key).or_default().push(*item),
                Step::Read(key, items) => {
                    let list = lists.get(key).copied().unwrap_or_default();
                    let writers = writers.get(key).map_or(&[][..], Vec::as_slice);
                    let seen = items.strip_suffix(&own.entry(*key).or_default()[..]);
                    let Some(seen) = seen.filter(|seen| list.starts_with(seen)) else {
                        return Err(Anomaly::ImpossibleRead(transaction.clone()));
                    };
                    // One that did not commit must still have read a consistent state.
                    let (before, after) = writers.split_at(seen.len());
                    before.last().into_iter().for_each(|writer| order.add(*writer, reader));
                    after.first().into_iter().for_each(|writer| order.add(reader, *writer));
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

/// For each node, those that must come before it. The transactions are the first nodes.
struct Order(Vec<Vec<usize>>);

impl Order {
    /// The moments at which transactions end are nodes too, so that the edges stay few.
    fn in_real_time(history: &[Transaction]) -> Order {
        let count = history.len();
        let mut order = Order(vec![Vec::new(); 2 * count]);
        let mut ends: Vec<_> = history.iter().map(|it| it.end).zip(0..).collect();
        ends.sort_unstable();
        for (rank, &(_, node)) in ends.iter().enumerate() {
            order.add(node, count + rank);
            order.add(count + rank.saturating_sub(1), count + rank);
            let ended = ends.partition_point(|(end, _)| *end < history[node].start);
            if ended > 0 {
                order.add(count + ended - 1, node);
            }
        }
        order
    }

    fn add(&mut self, before: usize, after: usize) {
        if before != after {
            self.0[after].push(before);
        }
    }

    fn find_cycle(mut self) -> Option<Vec<usize>> {
        let mut is_on_path = vec![false; self.0.len()];
        for root in 0..self.0.len() {
            let mut path = vec![root];
            while let Some(&node) = path.last() {
                is_on_path[node] = true;
                match self.0[node].pop() {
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
