//! Going through batches key by key, in turns, so that a large one does not hold the worker.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use differential_dataflow::trace::TraceReader;
use differential_dataflow::trace::implementations::BatchContainer;
use freshet_repr::Diff;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::progress::Antichain;

use super::Updates;
use super::operator::OutputBuffer;
use crate::arrangement::{self, Agent, Batch, Batches, Hashed, TraceCursor, Weight};
use crate::memory_account::{Activation, MemoryAccount};
use crate::stamp::Stamp;

/// A turn ends with the key that takes it past this many values.
const TURN_VALUES: usize = 8192;

/// Sends the updates, and leaves the buffer empty.
pub type Send<'a, D> = &'a mut dyn FnMut(&mut OutputBuffer<D>);

/// Some keys of a batch in order, each with the positions of its values.
pub type Keys<'a, 'b> = &'a mut dyn Iterator<Item = (Hashed<'b>, Range<usize>)>;

/// Shows `logic` the keys of each new batch, with the batches that `trace` has before it. It takes
/// all those keys, unless its activation is spent.
pub fn by_key<'scope, R: Weight, D: 'static>(
    batches: Batches<'scope, R>,
    mut trace: Option<Agent<R>>,
    name: &str,
    account: &Rc<MemoryAccount>,
    mut logic: impl for<'b> FnMut(
        &'b Batch<R>,
        Keys<'_, 'b>,
        &'b TraceCursor<R>,
        &Activation<'_>,
        Send<'_, D>,
    ) + 'static,
) -> Updates<'scope, (D, Stamp, Diff)> {
    let (account, scope) = (Rc::clone(account), batches.scope());
    let mut upper = Antichain::from_elem(Stamp::default());
    batches.unary_frontier(Pipeline, name, move |_, info| {
        let activator = scope.activator_for(info.address);
        let (mut backlog, mut next_key) = (VecDeque::new(), 0);
        move |(input, _), output| {
            let activation = account.activation();
            input.for_each(|capability, spans| {
                backlog.push_back((capability, VecDeque::from_iter(spans.drain(..))));
            });
            let mut fuel = TURN_VALUES;
            while let Some((capability, spans)) = backlog.front_mut() {
                let Some(span) = spans.front() else {
                    backlog.pop_front();
                    continue;
                };
                if let Some(batch) = &span.inner {
                    let earlier =
                        trace.as_mut().map(|it| it.batches_through(span.lower().borrow()));
                    let earlier = earlier.map(|batches| batches.expect("they are not merged yet"));
                    let (earlier, all) =
                        (TraceCursor::new(earlier.unwrap_or_default()), &batch.storage.keys);
                    let mut keys = std::iter::from_fn(|| {
                        let key = all.get(next_key).filter(|_| fuel > 0)?;
                        let values = arrangement::values_of(batch, next_key);
                        (next_key, fuel) = (next_key + 1, fuel.saturating_sub(values.len()));
                        Some((key, values))
                    });
                    let mut session = output.session(&*capability);
                    logic(batch, &mut keys, &earlier, &activation, &mut |buffer| {
                        session.give_container(&mut buffer.take())
                    });
                    if activation.is_spent() {
                        return;
                    } else if next_key < all.len() {
                        return activator.activate();
                    }
                }
                upper.clone_from(span.upper());
                next_key = 0;
                spans.pop_front();
            }
            backlog.shrink_to(1);
            if let Some(trace) = &mut trace {
                trace.advance_upper(&mut upper);
                trace.set_logical_compaction(upper.borrow());
                trace.set_physical_compaction(upper.borrow());
            }
        }
    })
}
