//! `DISTINCT`. The key is the whole row, and the values are its spellings.

use differential_dataflow::AsCollection;
use differential_dataflow::consolidation::consolidate;
use freshet_repr::{Diff, Row, RowRef};

use super::backlog::{Keys, Send, by_key};
use super::group::Group;
use super::operator::OutputBuffer;
use super::{Renderer, Rows};
use crate::arrangement::{self, Batch, TraceCursor};
use crate::evaluator::Key;
use crate::memory_account::Activation;
use crate::stamp::{Moment, Stamp};

impl<'scope> Renderer<'scope> {
    pub(super) fn distinct(&mut self, input: Rows<'scope>) -> Rows<'scope> {
        let keyed = self.pack(input.inner, |row, stamp, diff, router| {
            let Key { canonical, spelled } = Key::of(row);
            router.push(canonical.as_ref(), spelled.as_ref(), stamp, diff);
        });
        if self.depth == 1 {
            let input = self.arrange(keyed, "Distinct");
            return by_key(
                input.stream,
                Some(input.trace),
                "DistinctInLoop",
                &self.account,
                in_one_loop,
            )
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
fn in_one_loop<'a>(
    batch: &'a Batch,
    keys: Keys<'_, 'a>,
    earlier: &'a TraceCursor,
    activation: &Activation<'_>,
    send: Send<'_, Row>,
) {
    let (mut places, mut events, mut times) = (Vec::new(), Vec::new(), Vec::new());
    let (mut counts, mut before, mut after) = (Vec::new(), Vec::new(), Vec::new());
    let mut buffer = OutputBuffer::default();
    for (key, values) in keys {
        let event = |spelling, is_new| {
            move |(stamp, diff): (&Stamp, &Diff)| Event {
                round: stamp.round(0),
                time: stamp.time,
                spelling,
                is_new,
                diff: *diff,
            }
        };
        events.clear();
        for at in values {
            let spelling = arrangement::value(batch, at);
            events.extend(arrangement::updates(batch, at).map(event(spelling, true)));
        }
        let first = events.iter().map(|event| event.time).min().unwrap_or_default();
        earlier.find(key, &mut places);
        for place in &places {
            let updates = earlier.updates(std::slice::from_ref(place));
            events.extend(updates.map(event(earlier.value(*place), false)));
        }
        events.sort_unstable_by_key(|event| event.round);
        times.clear();
        times.extend(events.iter().map(|event| event.time.max(first)));
        times.sort_unstable();
        times.dedup();

        before.clear();
        for time in &times {
            after.clear();
            effect_by_round(&events, *time, &mut counts, &mut after);
            before.iter_mut().for_each(|(_, diff): &mut (_, Diff)| *diff = -*diff);
            before.extend_from_slice(&after);
            consolidate(&mut before);
            for ((round, spelling), diff) in &before {
                let row = Key::spelling(key.row, *spelling);
                buffer
                    .push((row.to_row(), Stamp::in_round(*time, *round), *diff), row.bytes().len());
            }
            std::mem::swap(&mut before, &mut after);
        }
        if buffer.is_full() {
            send(&mut buffer);
            if activation.is_spent() {
                return;
            }
        }
    }
    send(&mut buffer);
}

/// How the new events change what each round adds to the output, at `time`.
#[inline]
fn effect_by_round<'a>(
    events: &[Event<'a>],
    time: Moment,
    counts: &mut Vec<(RowRef<'a>, [Diff; 2])>,
    effect: &mut Vec<((u64, RowRef<'a>), Diff)>,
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
