//! Ranks and running aggregates. Each step of a partition keeps its tallies of all up to there. A change
//! corrects them from its place on, until they are again what they were.
//!
//! A step of one row is one entry of the map. Peers have one each, and then one for their step.

use bincode::Options;
use freshet_expr::{Sweep, Tally, Window};
use freshet_repr::{Diff, Result, Row, RowRef};
use smallvec::{SmallVec, smallvec};

use super::{MAX_PARTITION_ROWS, too_many_rows};
use crate::evaluator::{Evaluator, Scratch};
use crate::paged_map::{Entry, PagedMap, count_in};
use crate::render::backlog::RowOutlet;
use crate::render::stateful::{Changes, Stateful, mark_parts, parts};
use crate::stamp::Stamp;

/// What follows the place of some peers in the key of one of them, and in that of their step.
const PEER: u8 = 0;
const STEP: u8 = 1;

/// One for each call.
type Tallies = SmallVec<[Tally; 1]>;
/// The tallies before some step, without the changes and with them.
type Before = [Tallies; 2];

struct Calls {
    window: Window,
    evaluator: Evaluator,
}

pub struct Running {
    calls: Calls,
    by_peers: bool,
    steps: PagedMap,
    /// The partition and the place of the step at hand.
    key: Vec<u8>,
}

impl Calls {
    fn nothing(&self) -> Tallies {
        smallvec![Tally::Empty; self.window.calls.len()]
    }

    fn tally(&mut self, row: RowRef<'_>, copies: Diff) -> Result<Tallies> {
        let calls = self.window.calls.iter();
        self.evaluator.run(&[row], |Scratch { columns, arena, context }| {
            calls.map(|(call, _)| call.tally(columns, copies, arena, *context)).collect()
        })
    }

    /// For a row that has been tallied before.
    fn add(&mut self, tallies: &mut Tallies, row: RowRef<'_>, copies: Diff) {
        let more = self.tally(row, copies).unwrap_or_default();
        (self.window.calls.iter().zip(tallies).zip(&more))
            .for_each(|(((call, _), it), more)| call.add(it, more));
    }

    fn advanced(&self, before: &Tallies, step: &Tallies) -> Tallies {
        let mut after = before.clone();
        (self.window.calls.iter().zip(&mut after).zip(step))
            .for_each(|(((call, _), it), step)| call.advance(it, step));
        after
    }

    fn results(&mut self, before: &Tallies, after: &Tallies) -> Result<Row> {
        let calls = self.window.calls.iter().zip(before.iter().zip(after));
        self.evaluator.run(&[], |scratch| {
            let mut results = Row::default();
            for ((call, frame), (before, after)) in calls {
                results.push(call.result(frame, [before, after], scratch.arena)?);
            }
            Ok(results)
        })
    }
}

fn with_results(row: RowRef<'_>, results: &Result<Row>) -> Result<Row> {
    let mut row = row.to_row();
    row.append(results.as_ref().map_err(Clone::clone)?.as_ref());
    Ok(row)
}

/// The value of a step: a count, a row or some peers' own tallies, and the tallies of all up to there.
fn push_step(value: &mut Vec<u8>, count: Diff, own: &[u8], through: &Tallies) {
    value.extend(count.to_le_bytes());
    value.extend_from_slice(own);
    let first = value.len();
    push_tallies(value, through);
    mark_parts(value, first);
}

fn own_part(step: &Entry) -> &[u8] {
    &parts(step.value()).0[size_of::<Diff>()..]
}

fn push_tallies(bytes: &mut Vec<u8>, tallies: &Tallies) {
    bincode::options().serialize_into(bytes, tallies).expect("they are numbers and rows");
}

fn read_tallies(bytes: &[u8]) -> Tallies {
    bincode::options().deserialize(bytes).expect("they were written here")
}

impl Running {
    pub fn new(window: Window, sweep: Sweep, evaluator: Evaluator, steps: PagedMap) -> Running {
        Running {
            calls: Calls { window, evaluator },
            by_peers: sweep.by_peers,
            steps,
            key: Vec::new(),
        }
    }

    /// Passes over the changes whose rows fail, and gives the tallies of the next one.
    async fn next_sound(&mut self, changes: &mut Changes, outlet: &RowOutlet) -> Option<Tallies> {
        loop {
            let (bytes, diff) = changes.peek()?;
            match self.calls.tally(RowRef::from_bytes(parts(bytes).1), diff) {
                Ok(tallies) => return Some(tallies),
                Err(error) => outlet.emit(Err(error), &changes.stamp, diff),
            }
            changes.advance();
            outlet.spend(1).await;
        }
    }

    /// The next change, if it is one of the step at hand.
    fn own_change<'c>(&self, changes: &'c Changes) -> Option<(RowRef<'c>, Diff)> {
        let (bytes, diff) = changes.peek()?;
        let (place, row) = parts(bytes);
        (*place == self.key[changes.prefix.len()..]).then_some((RowRef::from_bytes(row), diff))
    }

    /// The partition and the place of an entry.
    fn step_of<'e>(&self, entry: &'e Entry) -> &'e [u8] {
        // A step's peers come before it, and each knows the length of its row.
        let row = if self.by_peers {
            1 + count_in(&entry.value()[size_of::<Diff>()..]) as usize
        } else {
            0
        };
        &entry.key()[..entry.key().len() - row]
    }

    /// Takes the first change, and all those that the tallies differ up to.
    async fn correct(
        &mut self,
        mut next: Option<Tallies>,
        changes: &mut Changes,
        outlet: &RowOutlet,
    ) -> Option<Tallies> {
        let partition = changes.prefix.clone();
        let in_partition = |entry: &Entry| entry.key().starts_with(&partition);
        let first = [&partition, parts(changes.peek()?.0).0].concat();
        let earlier = self.steps.before(&first).next().filter(in_partition);
        let start = earlier
            .map_or_else(|| self.calls.nothing(), |step| read_tallies(parts(step.value()).1));
        let mut before = [start.clone(), start];
        let mut later = self.steps.from(&first).take_while(in_partition).peekable();
        loop {
            let place = changes.peek().map(|(bytes, _)| parts(bytes).0);
            let is_next = |entry: &Entry| {
                place.is_none_or(|it| self.step_of(entry)[partition.len()..] <= *it)
            };
            let known = later.next_if(is_next);
            self.key.clear();
            match (&known, place) {
                (Some(entry), _) => self.key.extend_from_slice(self.step_of(entry)),
                (None, Some(place)) => self.key.extend(partition.iter().chain(place)),
                (None, None) => return None,
            }
            let change = self.own_change(changes);
            if change.is_none() && before[0] == before[1] {
                return next;
            } else if self.by_peers {
                let is_known = known.is_some();
                drop(known);
                next = self.pass_peers(is_known, (next, changes), &mut before, outlet).await;
                if is_known {
                    self.key.push(STEP + 1);
                    later = self.steps.from(&self.key).take_while(in_partition).peekable();
                }
            } else {
                let old = known.as_ref().map_or(0, |step| count_in(step.value()));
                let row = known.as_ref().map(|step| RowRef::from_bytes(own_part(step)));
                let (row, diff) = change.or(row.map(|row| (row, 0)))?;
                self.pass_row(
                    row,
                    [old, old.wrapping_add(diff)],
                    &mut before,
                    (&changes.stamp, outlet),
                )
                .await;
                if diff != 0 {
                    changes.advance();
                    next = self.next_sound(changes, outlet).await;
                }
            }
            outlet.spend(1).await;
        }
    }

    /// Gives the row its `counts` of copies, and moves `before` past them.
    async fn pass_row(
        &mut self,
        row: RowRef<'_>,
        counts: [Diff; 2],
        before: &mut Before,
        (stamp, outlet): (&Stamp, &RowOutlet),
    ) {
        let (calls, copies) = (&mut self.calls, counts[1]);
        let is_oversized = counts.map(|count| count > MAX_PARTITION_ROWS);
        if is_oversized[0] != is_oversized[1] {
            outlet.emit(Err(too_many_rows()), stamp, if is_oversized[1] { 1 } else { -1 });
        }
        let counts = counts.map(|count| if count > MAX_PARTITION_ROWS { 0 } else { count });
        let same = if before[0] == before[1] { counts[0].min(counts[1]).max(0) } else { 0 };
        if same > 0 {
            before.iter_mut().for_each(|before| calls.add(before, row, same));
        }
        let one = calls.tally(row, 1).unwrap_or_default();
        for copy in same..counts[0].max(counts[1]) {
            let [old, new] = [0, 1].map(|side| {
                let after = (copy < counts[side]).then(|| calls.advanced(&before[side], &one))?;
                let results = calls.results(&before[side], &after);
                before[side] = after;
                Some(results)
            });
            if old != new {
                old.iter().for_each(|results| outlet.emit(with_results(row, results), stamp, -1));
                new.iter().for_each(|results| outlet.emit(with_results(row, results), stamp, 1));
            }
            outlet.spend(1).await;
        }
        self.steps.update(&self.key, |_, value| {
            if copies != 0 {
                push_step(value, copies, row.bytes(), &before[1]);
            }
        });
    }

    /// The rows of the step at hand, each with its copies.
    fn peers(&self) -> impl Iterator<Item = (Row, Diff)> + use<> {
        let start = [&self.key[..], &[PEER]].concat();
        self.steps.from(&start).map_while(move |peer| {
            Some((
                RowRef::from_bytes(peer.key().strip_prefix(&start[..])?).to_row(),
                count_in(peer.value()),
            ))
        })
    }

    /// Applies the changes of the step at hand, and moves `before` past it. Returns the next change's tallies.
    async fn pass_peers(
        &mut self,
        is_known: bool,
        (mut next, changes): (Option<Tallies>, &mut Changes),
        before: &mut Before,
        outlet: &RowOutlet,
    ) -> Option<Tallies> {
        let (stamp, step_key) = (changes.stamp.clone(), [&self.key[..], &[STEP]].concat());
        let step = is_known.then(|| self.steps.get(&step_key)).flatten();
        let (mut rows, mut tallies) = match step {
            Some(step) => (count_in(step.value()), read_tallies(own_part(&step))),
            None => (0, self.calls.nothing()),
        };
        let mut pass = |calls: &mut Calls, side: usize, rows: Diff, tallies: &Tallies| {
            let after = (rows > 0).then(|| calls.advanced(&before[side], tallies))?;
            let results = calls.results(&before[side], &after);
            before[side] = after;
            Some(results)
        };
        let (old, mut has_lost_winner) = (pass(&mut self.calls, 0, rows, &tallies), false);
        while let Some(((row, diff), own)) = self.own_change(changes).zip(next.as_ref()) {
            let key = [&self.key[..], &[PEER], row.bytes()].concat();
            let count = self.steps.add(&key, diff, &(row.bytes().len() as Diff).to_le_bytes());
            let is_gone = count.wrapping_add(diff) == 0;
            rows += Diff::from(count == 0) - Diff::from(is_gone);
            for (((call, _), tally), own) in
                self.calls.window.calls.iter().zip(&mut tallies).zip(own)
            {
                call.add(tally, own);
                has_lost_winner |= is_gone && !tally.can_lose(own);
            }
            // The old results are those of the present rows, less the changes.
            old.iter().for_each(|old| outlet.emit(with_results(row, old), &stamp, diff));
            changes.advance();
            next = self.next_sound(changes, outlet).await;
            outlet.spend(1).await;
        }
        if has_lost_winner {
            tallies = self.calls.nothing();
            for (row, count) in self.peers() {
                self.calls.add(&mut tallies, row.as_ref(), count);
                outlet.spend(1).await;
            }
        }
        let new = pass(&mut self.calls, 1, rows, &tallies);
        for (row, count) in (old != new).then(|| self.peers()).into_iter().flatten() {
            old.iter().for_each(|results| {
                outlet.emit(with_results(row.as_ref(), results), &stamp, -count)
            });
            new.iter().for_each(|results| {
                outlet.emit(with_results(row.as_ref(), results), &stamp, count)
            });
            outlet.spend(1).await;
        }
        let mut own = Vec::new();
        push_tallies(&mut own, &tallies);
        self.steps.update(&step_key, |_, value| {
            if rows > 0 {
                push_step(value, rows, &own, &before[1]);
            }
        });
        next
    }
}

impl Stateful for Running {
    async fn apply(&mut self, changes: &mut Changes, outlet: &RowOutlet) {
        let mut next = self.next_sound(changes, outlet).await;
        while next.is_some() {
            next = self.correct(next, changes, outlet).await;
        }
    }
}
