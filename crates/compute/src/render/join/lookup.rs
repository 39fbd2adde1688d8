//! One step of a delta join: changes meet an arrangement as of their own time, and are not kept.

use std::collections::VecDeque;

use differential_dataflow::trace::TraceReader;
use freshet_expr::Mfp;
use freshet_plan::physical::{JoinKey, Plan};
use timely::Accountable;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::dataflow::operators::vec::Filter;
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use super::{ALL_TIMES, FUEL, Joined, Pairing, Side, Work};
use crate::arrangement::{Batch, batches_of};
use crate::render::{Renderer, Rows};
use crate::stamp::{Moment, Stamp};

impl<'scope> Renderer<'scope> {
    pub(in crate::render) fn lookup(
        &mut self,
        [left, right]: [&Plan; 2],
        keys: &[JoinKey],
        then: &Mfp,
        sees_before: bool,
    ) -> Rows<'scope> {
        let pairing = if sees_before { Pairing::WithEarlier } else { Pairing::WithPresent };
        let (tactic, as_of) = (self.tactic(keys, then, pairing), self.as_of);
        let mut changes = self.rows(left);
        if sees_before {
            // Nothing was there before the first contents.
            changes.inner = changes.inner.filter(move |(_, stamp, _)| stamp.time > as_of);
        }
        let key = Vec::from_iter(keys.iter().map(|key| key.left.clone()));
        let changes = self.key_rows(changes, &key, |_| true);
        let changes = self.sort(changes, "LookupInput");
        let key = keys.iter().map(|key| key.right.clone()).collect();
        let arranged = self.join_input(right, key, &tactic.nulls_match);
        let (mut trace, scope) = (arranged.trace, self.scope);
        trace.set_physical_compaction(AntichainRef::new(&[]));

        let joined = changes.binary_frontier::<_, CapacityContainerBuilder<Joined>, _, _, _, _>(
            arranged.stream,
            Pipeline,
            Pipeline,
            "Lookup",
            move |_, info| {
                let activator = scope.activator_for(info.address);
                let (mut waiting, mut work) = (VecDeque::new(), None);
                move |(changes, coming), (arranged, incomplete), output| {
                    arranged.for_each(|_, spans| spans.clear());
                    changes.for_each(|capability, spans| {
                        let batches = spans.drain(..).filter_map(|span| span.inner);
                        waiting.push_back((capability, VecDeque::<Batch>::from_iter(batches)));
                    });
                    let mut fuel = FUEL as i64;
                    while let Some((capability, batches)) = waiting.front_mut() {
                        let Some(batch) = batches.front() else {
                            waiting.pop_front();
                            continue;
                        };
                        if incomplete.less_equal(&Stamp::at(as_of.max(*batch.times.end()))) {
                            break;
                        }
                        let pairs = work.get_or_insert_with(|| {
                            let floor = Stamp::at(as_of.max(batch.times.start().saturating_sub(1)));
                            let left =
                                Side::new(vec![Batch::clone(batch)], Stamp::at(as_of), ALL_TIMES);
                            Work::new(
                                &tactic,
                                (batch, true),
                                [left, Side::new(batches_of(&trace), floor, ALL_TIMES)],
                            )
                        });
                        let Some(mut joined) = pairs.next() else {
                            work = batches.pop_front().and(None);
                            continue;
                        };
                        fuel -= joined.record_count();
                        output.session(&*capability).give_container(&mut joined);
                        if fuel <= 0 {
                            return activator.activate();
                        }
                    }
                    let unread =
                        waiting.iter().flat_map(|(_, batches)| batches).map(|it| *it.times.start());
                    let first = unread.chain(coming.frontier().iter().map(|it| it.time)).min();
                    let before = first.map(|time: Moment| Stamp::at(time.saturating_sub(1)));
                    trace.set_logical_compaction(Antichain::from_iter(before).borrow());
                }
            },
        );
        self.join_output(joined)
    }
}
