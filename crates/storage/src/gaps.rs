//! Ranges of keys that are known to have no row, so that a scan need not pass all that was deleted there.
//!
//! Each worker of a queue looks for the first job, behind all those that are done. One that takes long
//! to find it opens a gap at its start. Later scans from there skip the gap, and move its end to the
//! first row that they find. An insertion cuts it short again.

use std::collections::VecDeque;

use freshet_repr::Time;

const MAX_GAPS: usize = 8;
/// Readers have slightly different times, so a gap keeps so many of its former ends.
const MAX_ENDS: usize = 16;
/// The oldest of them is up to so many microseconds older than the newest.
const OLDEST_END: Time = 1_000_000;

/// Of one shard, with those that are used first.
#[derive(Default)]
pub struct Gaps(Vec<Gap>);

struct Gap {
    start: Vec<u8>,
    /// From each time on there is no row before the key. Both ascend.
    ends: VecDeque<(Time, Vec<u8>)>,
    /// The insertions after this time count in `inserted`.
    watched_from: Time,
    /// The last time of any insertion at or after `start`, and the least key of them all.
    inserted: Option<(Time, Vec<u8>)>,
}

impl Gaps {
    /// Where a scan from `start` may begin, if there is a gap.
    pub fn skip(&self, start: &[u8], time: Time) -> Option<Vec<u8>> {
        let gap = self.0.iter().find(|gap| gap.start == start)?;
        let end = gap.ends.iter().rfind(|(from, _)| *from <= time);
        Some(end.map_or(start, |(_, end)| end).to_vec())
    }

    /// All insertions after `newest` are yet to be noted. It takes the last place, until it is used.
    pub fn open(&mut self, start: &[u8], newest: Time) {
        if self.0.iter().all(|gap| gap.start != start) {
            let (start, ends) = (start.to_vec(), VecDeque::new());
            self.0.truncate(MAX_GAPS - 1);
            self.0.push(Gap { start, ends, watched_from: newest, inserted: None });
        }
    }

    /// A scan at `time` has found no row from `start` up to `end`.
    pub fn extend(&mut self, start: &[u8], time: Time, mut end: Vec<u8>) {
        let Some(place) = self.0.iter().position(|gap| gap.start == start) else { return };
        self.0[..=place].rotate_right(1);
        let gap = &mut self.0[0];
        if time < gap.watched_from {
            return;
        }
        match gap.inserted.take().filter(|(last, _)| *last > time) {
            Some((last, least)) => {
                end = end.min(least.clone());
                gap.inserted = Some((last, least));
            }
            None => gap.watched_from = time,
        }
        if gap.ends.back().is_some_and(|(from, known)| *from > time || *known >= end) {
            return;
        }
        if gap.ends.len() == MAX_ENDS {
            gap.ends.remove(usize::from(gap.ends[0].0 + OLDEST_END > time));
        }
        gap.ends.push_back((time, end));
    }

    pub fn note_insertion(&mut self, key: &[u8], time: Time) {
        for gap in self.0.iter_mut().filter(|gap| *gap.start <= *key) {
            let (last, least) = gap.inserted.get_or_insert_with(|| (time, key.to_vec()));
            *last = time.max(*last);
            let ends = gap.ends.iter_mut().rev().map(|(_, end)| end).take_while(|it| ***it > *key);
            ends.chain((**least > *key).then_some(least)).for_each(|it| key.clone_into(it));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn no_gap_hides_a_row_however_scans_and_commits_interleave() {
        let (random, mut gaps) = (&mut StdRng::seed_from_u64(1), Gaps::default());
        let (mut states, mut scans, mut skips) = (vec![BTreeSet::from([200])], Vec::new(), 0);
        for _ in 0..20_000 {
            let (newest, start) = (states.len() as Time - 1, random.random_range(0..2) * 100);
            let time = newest.saturating_sub(random.random_range(0..4));
            let first = states[time as usize].range(start..).next().copied().unwrap_or(u8::MAX);
            let mut rows = states[newest as usize].clone();
            match random.random_range(0..8) {
                0 => {
                    let key = random.random_range(0..u8::MAX);
                    gaps.note_insertion(&[key], newest + 1);
                    rows.insert(key);
                    states.push(rows);
                }
                1 | 2 => {
                    rows.remove(&first);
                    states.push(rows);
                }
                3..6 if let Some(end) = gaps.skip(&[start], time) => {
                    assert!(end[0] <= first, "{end:?} hides {first} at {time}");
                    skips += usize::from(end[0] > start);
                    scans.push((start, time, first));
                }
                3..6 => gaps.open(&[start], newest),
                _ if scans.is_empty() => {}
                _ => {
                    let late = random.random_range(scans.len().saturating_sub(4)..scans.len());
                    let (start, time, first) = scans.remove(late);
                    gaps.extend(&[start], time, vec![first]);
                }
            }
        }
        assert!(skips > 1000, "only {skips} scans were spared anything");
    }
}
