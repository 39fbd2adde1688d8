//! `DISTINCT`. The key is the whole row, and the values are its spellings.

use differential_dataflow::AsCollection;
use differential_dataflow::consolidation::consolidate;
use freshet_repr::{Diff, Row, RowRef};

use super::backlog::{Outlet, each_batch};
use super::group::{Group, recycled};
use super::{Renderer, Rows};
use crate::arrangement::{Batch, Keys, TraceCursor};
use crate::evaluator::Key;
use crate::stamp::{Moment, Stamp};

impl<'scope> Renderer<'scope> {
    pub(super) fn distinct(&mut self, input: Rows<'scope>) -> Rows<'scope> {
        let keyed = self.pack(input.inner, |row, stamp, diff, router| {
            let Key { canonical, spelled } = Key::of(row);
            router.push(canonical.as_ref(), spelled.as_ref(), stamp, diff);
        });
        if self.depth == 1 {
            let input = self.arrange(keyed, "Distinct");
            let (batches, trace) = (input.stream, Some(input.trace));
            return each_batch(batches, trace, "DistinctInLoop", &self.account, in_one_loop)
                .as_collection();
        }
        let least = |_: RowRef<'_>, spellings: Group<'_, '_>, output: &mut Vec<_>| {
            let least = spellings.iter().find(|(_, count)| *count > 0);
            output.extend(least.map(|(spelled, _)| (spelled.to_row(), 1)));
        };
        let row = |key: RowRef<'_>, spelled: Row| Key::spelling(key, spelled.as_ref()).to_row();
        self.reduce(keyed, "Distinct", least, row).as_collection()
    }
}

/// An update of one spelling of the row at hand.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Event<'a> {
    round: u64,
    time: Moment,
    spelling: RowRef<'a>,
    is_new: bool,
    diff: Diff,
}

/// The heart of most recursion, so it keeps no output. It sends the difference between the outputs
/// of the history with and without the batch, at all stamps at once. Where a stamp is not complete
/// yet, later batches correct that before any arrangement looks at it.
async fn in_one_loop(batch: Batch, earlier: Vec<Batch>, outlet: &Outlet<Row>) {
    let (mut keys, mut earlier, mut times) =
        (Keys::new(batch), TraceCursor::new(earlier), Vec::new());
    let mut spare: (Vec<Event<'_>>, Counts<'_>, [Effect<'_>; 2]) = Default::default();
    while let Some(new) = keys.next_whole() {
        let (mut events, mut counts) = (recycled(spare.0), recycled(spare.1));
        let [mut before, mut after] = spare.2.map(recycled);
        let event = |spelling, is_new| {
            move |(stamp, diff): (&Stamp, &Diff)| Event {
                round: stamp.round(0),
                time: stamp.time,
                spelling,
                is_new,
                diff: *diff,
            }
        };
        new.updates()
            .for_each(|(stamp, spelling, diff)| events.push(event(spelling, true)((stamp, diff))));
        let first = events.iter().map(|event: &Event<'_>| event.time).min().unwrap_or_default();
        earlier.find_whole(new.key);
        for same in earlier.by_value() {
            earlier
                .updates(same)
                .map(event(earlier.value(same[0]), false))
                .for_each(|it| events.push(it));
        }
        events.sort_unstable_by_key(|event| event.round);
        times.clear();
        times.extend(events.iter().map(|event| event.time.max(first)));
        times.sort_unstable();
        times.dedup();

        for time in &times {
            after.clear();
            effect_by_round(&events, *time, &mut counts, &mut after);
            before.iter_mut().for_each(|(_, diff): &mut (_, Diff)| *diff = -*diff);
            before.extend_from_slice(&after);
            consolidate(&mut before);
            for ((round, spelling), diff) in &before {
                let row = Key::spelling(new.key.row, *spelling);
                outlet
                    .push((row.to_row(), Stamp::in_round(*time, *round), *diff), row.bytes().len());
            }
            std::mem::swap(&mut before, &mut after);
        }
        let work = events.len();
        spare = (recycled(events), recycled(counts), [before, after].map(recycled));
        outlet.spend(work).await;
    }
}

type Counts<'a> = Vec<(RowRef<'a>, [Diff; 2])>;
type Effect<'a> = Vec<((u64, RowRef<'a>), Diff)>;

/// How the new events change what each round adds to the output, at `time`.
#[inline]
fn effect_by_round<'a>(
    events: &[Event<'a>],
    time: Moment,
    counts: &mut Counts<'a>,
    effect: &mut Effect<'a>,
) {
    counts.clear();
    // Without the new events, and with them.
    let mut shown = [None; 2];
    for round in events.chunk_by(|a, b| a.round == b.round) {
        for event in round.iter().filter(|event| event.time <= time) {
            let at = counts.binary_search_by_key(&event.spelling, |(spelling, _)| *spelling);
            let at = at.inspect_err(|at| counts.insert(*at, (event.spelling, [0; 2])));
            let [without, with] = &mut counts[at.unwrap_or_else(|at| at)].1;
            *with = with.wrapping_add(event.diff);
            *without = without.wrapping_add(if event.is_new { 0 } else { event.diff });
        }
        for (side, sign) in [(0, -1), (1, 1)] {
            let least = counts.iter().find(|(_, counts)| counts[side] > 0).map(|(it, _)| *it);
            if least != shown[side] {
                effect.extend(shown[side].map(|gone| ((round[0].round, gone), -sign)));
                effect.extend(least.map(|come| ((round[0].round, come), sign)));
                shown[side] = least;
            }
        }
    }
}
