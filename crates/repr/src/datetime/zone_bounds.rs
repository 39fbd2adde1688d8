//! The least and the greatest result of time zone arithmetic over a range of timestamps. Results
//! mostly rise with their input, but fall back when the clocks change and where a month is short.

use super::{Civil, DAY, Interval, SECOND, TimeZone, check_timestamp};
use crate::Result;

/// The range of `f`, which rises but for falls at some of the `jumps`.
fn hull(
    [low, high]: [i64; 2],
    jumps: [Option<i64>; 2],
    f: impl Fn(i64) -> Result<i64>,
) -> Result<[i64; 2]> {
    let mut hull = [f(low)?, f(high)?];
    for jump in jumps.into_iter().flatten().filter(|jump| low < *jump && *jump <= high) {
        hull = [hull[0].min(f(jump)?), hull[1].max(f(jump - 1)?)];
    }
    Ok(hull)
}

impl TimeZone {
    /// The first and the last `timestamptz` of the range, but for its start, at which the clocks change.
    pub fn jumps(&self, [low, high]: [i64; 2]) -> [Option<i64>; 2] {
        let first = self.change_after(low).filter(|first| *first <= high);
        [first, first.and_then(|_| self.change_before(high + 1))]
    }

    /// Likewise for local times, and [`TimeZone::resolve`].
    pub fn local_jumps(&self, [low, high]: [i64; 2]) -> [Option<i64>; 2] {
        let shown = |change: i64| change + self.offset(change) * SECOND;
        let later =
            std::iter::successors(self.change_after(low - DAY), |it| self.change_after(*it));
        let first = later.map(shown).find(|jump| *jump > low).filter(|first| *first <= high);
        let start = first.and_then(|_| self.change_before(high + DAY));
        let earlier = std::iter::successors(start, |it| self.change_before(*it));
        [first, earlier.map(shown).find(|jump| *jump <= high)]
    }

    /// For [`TimeZone::add`] of a finite interval to finite timestamps.
    pub fn add_bounds(&self, mut range: [i64; 2], interval: Interval) -> Result<[i64; 2]> {
        let local = |range| hull(range, self.jumps(range), |it| self.to_local(it));
        let resolved = |range| hull(range, self.local_jumps(range), |it| self.to_utc(it));
        let moved = |range, micros: i128| {
            hull(range, [None; 2], |it| check_timestamp(i128::from(it) + micros))
        };
        if interval.months != 0 {
            let [low, high] = local(range)?;
            let midnights = [low + DAY, high].map(|it| Some(it - it.rem_euclid(DAY)));
            range = resolved(hull([low, high], midnights, |it| {
                let day = Civil::from_days(it.div_euclid(DAY)).add_months(interval.months.into());
                check_timestamp(day.at(it.rem_euclid(DAY)))
            })?)?;
        }
        if interval.days != 0 {
            range = resolved(moved(local(range)?, i128::from(interval.days) * i128::from(DAY))?)?;
        }
        moved(range, interval.micros.into())
    }
}
