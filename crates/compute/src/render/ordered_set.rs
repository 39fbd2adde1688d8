//! Percentiles and `mode`. Each group keeps its values in order, in a map that counts them.
//!
//! A group's *heads* come first: each spelling of its key, with a record of the direct arguments if the row
//! passes the filter. The entry of a value has its count, and then each spelling with its own.

use std::rc::Rc;

use freshet_expr::{Aggregate, Ranked, Scalar};
use freshet_repr::{Arena, Datum, Diff, Error, Result, Row, RowRef};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::backlog::RowOutlet;
use super::stateful::{Changes, Stateful, mark_parts, parts};
use super::{Renderer, Rows};
use crate::evaluator::{Evaluator, Key, Scratch};
use crate::paged_map::{PagedMap, Part, Step, Summary, count_in};

/// What follows the group in a key.
const HEAD: u8 = 0;
const VALUE: u8 = 1;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Counts {
    all: Diff,
    /// Of the most frequent value.
    most: Diff,
}

impl Summary for Counts {
    fn add_value(&mut self, value: &[u8]) {
        self.add(&Counts { all: count_in(value), most: count_in(value) });
    }

    fn add(&mut self, other: &Counts) {
        *self = Counts { all: self.all.wrapping_add(other.all), most: self.most.max(other.most) };
    }
}

fn counts_of(part: &Part<'_, Counts>) -> Counts {
    match part {
        Part::Several(counts) => **counts,
        Part::One { value, .. } => Counts { all: count_in(value), most: count_in(value) },
    }
}

/// In the order of their bytes, each with its copies.
fn spellings(value: &[u8]) -> impl Iterator<Item = (RowRef<'_>, Diff)> {
    let mut rest = value.get(size_of::<Diff>()..).unwrap_or_default();
    std::iter::from_fn(move || {
        let copies = count_in(rest.split_off(..size_of::<Diff>())?);
        let (spelling, later) = RowRef::from_bytes(rest).split_at(1);
        rest = later.bytes();
        Some((spelling, copies))
    })
}

fn add_spelling(value: &[u8], (spelling, diff): (RowRef<'_>, Diff), next: &mut Vec<u8>) {
    let mut all = SmallVec::<[_; 2]>::from_iter(spellings(value));
    match all.binary_search_by_key(&spelling, |(known, _)| *known) {
        Ok(at) => all[at].1 = all[at].1.wrapping_add(diff),
        Err(at) => all.insert(at, (spelling, diff)),
    }
    for (spelling, copies) in all.into_iter().filter(|(_, copies)| *copies != 0) {
        if next.is_empty() {
            next.extend(count_in(value).wrapping_add(diff).to_le_bytes());
        }
        next.extend(copies.to_le_bytes());
        next.extend_from_slice(spelling.bytes());
    }
}

/// The values of one group.
struct Values<'a> {
    map: &'a PagedMap<Counts>,
    prefix: &'a [u8],
    counts: Counts,
    arena: &'a Arena,
}

impl<'a> Values<'a> {
    fn new(map: &'a PagedMap<Counts>, prefix: &'a [u8], arena: &'a Arena) -> Values<'a> {
        let mut counts = Counts::default();
        map.search(prefix, prefix, |part| {
            counts.add(&counts_of(&part));
            Step::Pass
        });
        Values { map, prefix, counts, arena }
    }

    /// Goes down into the first part that `has_it`.
    fn find(&self, mut has_it: impl FnMut(Counts) -> bool) -> &'a [u8] {
        let mut found = &[][..];
        self.map.search(self.prefix, self.prefix, |part| match (has_it(counts_of(&part)), part) {
            (false, _) => Step::Pass,
            (true, Part::Several(_)) => Step::Enter,
            (true, Part::One { value, .. }) => {
                found = self.arena.alloc_slice_copy(value);
                Step::Stop
            }
        });
        found
    }
}

impl Ranked for Values<'_> {
    fn count(&self) -> Diff {
        self.counts.all
    }

    fn nth(&self, row: Diff) -> Datum<'_> {
        let mut row = row.min(self.count() - 1);
        let mut is_among = |count: Diff| {
            let is_among = row < count;
            row -= if is_among { 0 } else { count };
            is_among
        };
        let value = self.find(|counts| is_among(counts.all));
        spellings(value)
            .find(|(_, copies)| is_among(*copies))
            .map_or(Datum::Null, |it| it.0.first())
    }

    fn most_frequent(&self) -> Datum<'_> {
        let value = self.find(|counts| counts.most == self.counts.most);
        spellings(value).next().map_or(Datum::Null, |(spelling, _)| spelling.first())
    }
}

struct OrderedSets {
    aggregates: Rc<[Aggregate]>,
    evaluator: Evaluator,
    groups: PagedMap<Counts>,
}

impl OrderedSets {
    fn result(&mut self, changes: &Changes) -> Option<Result<Row>> {
        let [heads, values] = [HEAD, VALUE].map(|tag| [&changes.prefix[..], &[tag]].concat());
        let head = |entry: crate::paged_map::Entry<Counts>| {
            Some(RowRef::from_bytes(entry.key().strip_prefix(&heads[..])?).to_row())
        };
        let heads = SmallVec::<[Row; 2]>::from_iter(self.groups.from(&heads).map_while(head));
        fn record(head: &Row, at: usize) -> Option<RowRef<'_>> {
            head.iter()
                .nth(at)
                .and_then(|it| if let Datum::Record(row) = it { Some(row) } else { None })
        }
        let spelled = heads.iter().filter_map(|head| record(head, 0)).min()?;
        let direct = heads.iter().find_map(|head| record(head, 1));
        Some(self.evaluator.run(&[], |Scratch { arena, context, .. }| {
            let mut row = Key::spelling(changes.key(), spelled).to_row();
            let values = Values::new(&self.groups, &values, arena);
            for (at, Aggregate { function, .. }) in self.aggregates.iter().enumerate() {
                let direct = direct.and_then(|arguments| arguments.iter().nth(at));
                let result = direct.map(|it| function.pick(it, &values, arena, *context));
                row.push(result.unwrap_or(Ok(Datum::Null))?);
            }
            Ok(row)
        }))
    }
}

impl Stateful for OrderedSets {
    async fn apply(&mut self, changes: &mut Changes, outlet: &RowOutlet) {
        let (before, mut key) = (self.result(changes), Vec::new());
        // Most rows have the same one.
        let mut heads = SmallVec::<[(Row, Diff); 2]>::new();
        while let Some((bytes, diff)) = changes.peek() {
            let (place, row) = parts(bytes);
            let (head, value) = RowRef::from_bytes(row).split_at(2);
            match heads.iter_mut().rev().take(4).find(|(known, _)| known.as_ref() == head) {
                Some((_, count)) => *count = count.wrapping_add(diff),
                None => heads.push((head.to_row(), diff)),
            }
            if !value.first().is_null() {
                key.clear();
                [&changes.prefix[..], &[VALUE], place]
                    .iter()
                    .for_each(|part| key.extend_from_slice(part));
                self.groups.update(&key, |known, next| add_spelling(known, (value, diff), next));
            }
            changes.advance();
            outlet.spend(1).await;
        }
        for (head, diff) in heads {
            self.groups.add(&[&changes.prefix[..], &[HEAD], head.bytes()].concat(), diff, &[]);
        }
        let after = self.result(changes);
        if before != after {
            before.into_iter().for_each(|result| outlet.emit(result, &changes.stamp, -1));
            after.into_iter().for_each(|result| outlet.emit(result, &changes.stamp, 1));
        }
    }
}

impl<'scope> Renderer<'scope> {
    /// For aggregates that share one ordered set, outside loops.
    pub(super) fn ordered_sets(
        &mut self,
        input: Rows<'scope>,
        key: Vec<Scalar>,
        aggregates: Rc<[Aggregate]>,
    ) -> Rows<'scope> {
        let (_, order) = aggregates[0].ordered_set().expect("it is called WITHIN GROUP");
        let scalars = key.iter().chain(aggregates.iter().flat_map(Aggregate::scalars));
        let (calls, mut evaluator) = (Rc::clone(&aggregates), self.evaluator.reading(scalars));
        let values = self.try_pack(input, "AggregateInputs", move |row, stamp, diff, router| {
            evaluator.run(&[row], |scratch| {
                let (key, Scratch { columns, arena, context }) = (scratch.key(&key)?, scratch);
                let mut value = Datum::Null;
                let passes = calls[0].eval_inputs(columns, arena, *context, |last| value = last)?;
                let mut direct = Row::default();
                for call in calls.iter().filter(|_| passes) {
                    let argument = call.inputs.split_last().and_then(|(_, direct)| direct.first());
                    direct.push(
                        argument.map_or(Ok(Datum::Null), |it| it.eval(columns, arena, *context))?,
                    );
                }
                let direct = if passes { Datum::Record(direct.as_ref()) } else { Datum::Null };
                let value = Row::pack([Datum::Record(key.spelled.as_ref()), direct, value]);
                router.push(key.canonical.as_ref(), value.as_ref(), stamp, diff);
                Ok::<_, Error>(())
            })
        });
        let by_value = move |row: RowRef<'_>, bytes: &mut Vec<u8>| {
            order.push_key(bytes, row.split_at(2).1.first());
            let place = bytes.len();
            bytes.extend_from_slice(row.bytes());
            mark_parts(bytes, place);
            true
        };
        let (evaluator, groups) = (self.evaluator.clone(), self.paged_map(true));
        self.stateful(
            values,
            "OrderedSets",
            by_value,
            OrderedSets { aggregates, evaluator, groups },
        )
    }
}
