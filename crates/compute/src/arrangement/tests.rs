use std::collections::BTreeMap;

use differential_dataflow::batcher::{Batcher as _, Extract};
use freshet_repr::{Datum, Row};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use timely::progress::frontier::AntichainRef;

use super::*;
use crate::memory_account::{Accounts, MemoryAccount, Sizes};
use crate::protocol::DataflowId;

#[test]
fn offsets_keep_even_uneven_and_large_numbers() {
    let even = (0..5).map(|n| 3 * n);
    let numbers: Vec<usize> = even.chain([12, 20, 1 << 32, (3 << 32) + 1, 4 << 32]).collect();
    let mut offsets = Offsets::default();
    numbers.iter().for_each(|number| offsets.push_ref(*number));
    assert_eq!((0..offsets.len()).map(|at| offsets.index(at)).collect::<Vec<_>>(), numbers);
}

/// Keys that share their first bytes have one "hash" in an ordered batch, as if they collided.
#[test]
fn batches_hold_the_sums_of_complete_times() {
    let random = &mut StdRng::seed_from_u64(3);
    let row = |number: u32| Row::pack([Datum::Text(&format!("{number:06}"))]);
    let accounts = Rc::new(Accounts::new(Sizes::default(), crossbeam_channel::unbounded().0));
    for (count, keys, is_ordered) in [(50, 5, false), (60_000, 9000, false), (30_000, 3000, true)] {
        let account = MemoryAccount::new(DataflowId(1), &accounts);
        let (mut batcher, mut router) = (Batcher::new(Rc::default(), account), Router::new(1));
        let mut expected = BTreeMap::<_, Diff>::new();
        for done in 1..=count {
            let (key, value) = (row(random.random_range(0..keys)), row(random.random_range(0..3)));
            let (time, diff) = (random.random_range(0..4), random.random_range(-1..=2));
            let push = if is_ordered { Router::push_ordered } else { Router::push };
            push(&mut router, key.as_ref(), value.as_ref(), &Stamp::at(time), diff);
            *expected.entry((key, value, time)).or_default() += diff;
            if done % 25 == 0 {
                batcher.insert(&mut router.take().collect());
            }
        }
        expected.retain(|_, diff| *diff != 0);
        let mut extract = |upper| batcher.extract(AntichainRef::new(&[Stamp::at(upper)])).0;
        let batches: Vec<_> = [1, 4].into_iter().filter_map(&mut extract).map(Rc::new).collect();
        assert!(batches.iter().all(|batch| keys_of(batch).map(|(key, _)| key).is_sorted()));

        let all = batches.iter().flat_map(|batch| keys_of(batch).map(|(key, _)| key));
        let all: std::collections::BTreeSet<_> = all.collect();
        let (cursor, mut places) = (TraceCursor::new(batches.clone()), Vec::new());
        let mut found = BTreeMap::new();
        for key in all {
            cursor.find(key, &mut places);
            for same in cursor.by_value(&places) {
                for (stamp, diff) in cursor.updates(same) {
                    let update = (key.row.to_row(), cursor.value(same[0]).to_row(), stamp.time);
                    assert_eq!(found.insert(update, *diff), None);
                }
            }
        }
        assert_eq!(found, expected);
    }
}

fn keys_of(
    batch: &super::Batch,
) -> impl Iterator<Item = (super::Hashed<'_>, std::ops::Range<usize>)> {
    use differential_dataflow::trace::implementations::BatchContainer;
    (0..batch.storage.keys.len())
        .map(|key| (batch.storage.keys.index(key), super::values_of(batch, key)))
}
