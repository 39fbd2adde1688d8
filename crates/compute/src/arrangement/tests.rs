use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::trace::{Cursor, Navigable};
use freshet_repr::{Datum, Row};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use timely::progress::Antichain;

use super::columns::Ends;
use super::merge::Merger;
use super::*;
use crate::pages::testing::shelf;
use crate::turn::{Task, Turn, resume};

type Sums = BTreeMap<(Row, Row, u64), Diff>;

#[test]
fn ends_may_be_even_or_not() {
    for numbers in [vec![3, 6, 9, 9, 20], vec![1, 1, 1, 2], vec![0, 4, 8]] {
        let mut ends = Ends::default();
        numbers.iter().for_each(|number| ends.push(*number));
        let starts = [0].into_iter().chain(numbers.iter().copied());
        assert!(
            (0..ends.len()).map(|at| ends.range(at)).eq(starts.zip(&numbers).map(|(a, b)| a..*b))
        );
    }
}

fn seal(sorter: &mut Sorter<Diff>, upper: u64) -> Option<Batch> {
    let (upper, turn) =
        (Antichain::from_elem(Stamp::at(upper)), Rc::new(Turn::new(&Rc::default())));
    let mut task: Task<_> = Box::pin(sorter.take().seal(upper, turn));
    let (batch, rest) = std::iter::repeat_with(|| resume(&mut task)).flatten().next().unwrap();
    sorter.absorb(rest);
    batch
}

fn by_cursor(batches: &[Batch], is_whole: bool) -> Sums {
    let mut all = BTreeSet::new();
    for mut keys in batches.iter().cloned().map(Keys::new) {
        let mut own = Vec::new();
        while let Some((run, _)) = keys.next_start() {
            own.push((run.key.hash, run.key.row.to_row()));
        }
        assert!(own.is_sorted_by(|a, b| a < b));
        all.extend(own);
    }
    let (mut cursor, mut found) = (TraceCursor::new(batches.to_vec()), Sums::new());
    for (hash, row) in all {
        let (key, mut values) = (Hashed { hash, row: row.as_ref() }, Vec::new());
        let mut read = |cursor: &TraceCursor| {
            for same in cursor.by_value() {
                values.push(cursor.value(same[0]).to_row());
                for (stamp, diff) in cursor.updates(same) {
                    let update = (row.clone(), cursor.value(same[0]).to_row(), stamp.time);
                    assert_eq!(found.insert(update, *diff), None);
                }
            }
        };
        if is_whole {
            cursor.find_whole(key);
            read(&cursor);
        } else {
            cursor.seek(key);
            while cursor.next_piece() {
                read(&cursor);
            }
        }
        assert!(values.is_sorted_by(|a, b| a < b));
    }
    found
}

fn by_sections(batch: &Batch) -> Sums {
    let halves = [0..=u32::MAX / 2, u32::MAX / 2 + 1..=u32::MAX].map(|it| Section::of(batch, it));
    let rows =
        |it: Section<Diff>| it.cursor().to_vec(&it, |key| key.row.to_row(), |it| it.to_row());
    let updates = |((key, value), updates): ((Row, Row), Vec<(Stamp, Diff)>)| {
        updates
            .into_iter()
            .map(move |(stamp, diff)| ((key.clone(), value.clone(), stamp.time), diff))
    };
    halves.into_iter().flatten().flat_map(rows).flat_map(updates).collect()
}

/// Keys that share their first bytes have one "hash" in an ordered batch, as if they collided.
#[test]
fn batches_hold_the_sums_of_complete_times() {
    let random = &mut StdRng::seed_from_u64(3);
    let row = |number: u32| Row::pack([Datum::Text(&format!("{number:06}"))]);
    for (count, keys, values, is_ordered, page_bytes) in [
        (50, 5, 3, false, 1 << 30),
        (60_000, 9000, 3, false, 1 << 20),
        (90_000, 2, 50_000, false, 1 << 22),
        (9000, 900, 3, true, 300),
        (9000, 12, 500, false, 300),
    ] {
        let (_folder, shelf) = shelf(page_bytes);
        let (mut sorter, mut router) = (Sorter::new(&shelf, usize::MAX), Router::new(1));
        let mut expected = Sums::new();
        for done in 1..=count {
            let (key, value) =
                (row(random.random_range(0..keys)), row(random.random_range(0..values)));
            let (time, diff) = (random.random_range(0..4), random.random_range(-1..=2));
            let push = if is_ordered { Router::push_ordered } else { Router::push };
            push(&mut router, key.as_ref(), value.as_ref(), &Stamp::at(time), diff);
            *expected.entry((key, value, time)).or_default() += diff;
            if done % 25 == 0 {
                sorter.insert(&mut router.take().collect());
            }
        }
        expected.retain(|_, diff| *diff != 0);
        let batches =
            Vec::from_iter([1, 2, 4].into_iter().filter_map(|upper| seal(&mut sorter, upper)));
        assert_eq!(
            Vec::from_iter(batches.iter().map(|it| it.times.clone())),
            [0..=0, 1..=1, 2..=3]
        );
        assert_eq!(by_cursor(&batches, true), expected);
        assert_eq!(by_cursor(&batches, false), expected);

        let mut merger =
            Merger::new(batches, Some(Antichain::from_elem(Stamp::at(2))), Antichain::new());
        while !merger.work(100) {}
        let merged: Batch = Arc::clone(merger.done()[0].as_ref().unwrap());
        let advanced = |sums: Sums| {
            let mut advanced = Sums::new();
            for ((key, value, time), diff) in sums {
                *advanced.entry((key, value, time.max(2))).or_default() += diff;
            }
            advanced.retain(|_, diff| *diff != 0);
            advanced
        };
        assert_eq!(advanced(by_sections(&merged)), advanced(expected));
    }
}
