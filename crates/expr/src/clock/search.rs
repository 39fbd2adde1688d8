//! Finding when a pass next makes something else of a row.

use freshet_repr::datetime::{DAY, HOUR, MINUTE, SECOND};
use freshet_repr::{Arena, Datum, TimeZone};

use super::bounds::Stretch;
use crate::Mfp;

/// Each guess is made from closer bounds than the last.
const GUESSES: usize = 3;

struct Search<'a> {
    mfp: &'a Mfp,
    row: &'a [Datum<'a>],
    time_zone: &'a TimeZone,
    arena: &'a Arena,
    /// Nothing changes up to here.
    steady: i64,
    /// Something may, up to here.
    unsteady: i64,
    guess: Option<i64>,
}

impl Search<'_> {
    fn probe(&mut self, time: i64) {
        if self.steady < time && time < self.unsteady {
            let mut stretch = Stretch::new([self.steady, time], self.time_zone, self.arena);
            match stretch.is_steady(self.mfp, self.row) {
                true => self.steady = time,
                false => (self.unsteady, self.guess) = (time, stretch.guess.get()),
            }
        }
    }
}

impl Mfp {
    /// A `timestamptz` after `from`, and up to `until`, before which its outcome stays as it is. That is
    /// mostly the very instant of a change. It is quickest if that is `likely`.
    pub fn next_change<'a>(
        &'a self,
        row: &'a [Datum<'a>],
        [from, until]: [i64; 2],
        likely: i64,
        time_zone: &'a TimeZone,
        arena: &'a Arena,
    ) -> Option<i64> {
        let (steady, unsteady) = (from, until + 1);
        let mut search = Search { mfp: self, row, time_zone, arena, steady, unsteady, guess: None };
        [until, likely, likely - 1].into_iter().for_each(|time| search.probe(time));
        for _ in 0..GUESSES {
            let Some(guess) = search.guess.take() else { break };
            for distance in [0, 1, -1, 2, 2 * DAY, -2 * DAY] {
                search.probe(guess + distance);
            }
        }
        // What steps does so at round times.
        for unit in [HOUR, MINUTE, SECOND, 1] {
            while let (first, last) =
                (search.steady.div_euclid(unit) + 1, (search.unsteady - 1).div_euclid(unit))
                && first <= last
            {
                search.probe(first.midpoint(last) * unit);
            }
            search.probe(search.unsteady - 1);
        }
        (search.unsteady <= until).then_some(search.unsteady)
    }
}
