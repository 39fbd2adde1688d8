//! Going through batches in turns, so that a large one does not hold the worker.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use differential_dataflow::trace::TraceReader;
use freshet_repr::{Diff, Result, Row};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::progress::Antichain;

use super::Updates;
use super::operator::OutputBuffer;
use crate::arrangement::{Agent, Batch, Batches, Weight};
use crate::memory_account::MemoryAccount;
use crate::stamp::Stamp;
use crate::turn::{Task, Turn, resume};

/// A turn ends once it has filled so many, for the next operators to consume.
const TURN_CONTAINERS: usize = 8;

type Container<D> = Vec<(D, Stamp, Diff)>;

/// Where work that goes in turns leaves its updates. They are sent when the turn ends.
pub struct Outlet<D> {
    buffers: RefCell<(OutputBuffer<D>, Vec<Container<D>>)>,
    pub turn: Rc<Turn>,
}

impl<D> Outlet<D> {
    pub fn new(turn: &Rc<Turn>) -> Rc<Outlet<D>> {
        Rc::new(Outlet { buffers: RefCell::default(), turn: Rc::clone(turn) })
    }

    /// `bytes` are those of the update's rows.
    #[inline]
    pub fn push(&self, update: (D, Stamp, Diff), bytes: usize) {
        let (open, full) = &mut *self.buffers.borrow_mut();
        open.push(update, bytes);
        if open.is_full() {
            full.push(open.take());
        }
    }

    /// Counts so many rows or keys as done.
    #[inline]
    pub fn is_over_after(&self, work: usize) -> bool {
        self.turn.is_over_after(work) || self.buffers.borrow().1.len() >= TURN_CONTAINERS
    }

    #[inline]
    pub async fn spend(&self, work: usize) {
        if self.is_over_after(work) {
            self.turn.end().await;
        }
    }

    pub fn send(&self, mut give: impl FnMut(&mut Container<D>)) {
        let (open, full) = &mut *self.buffers.borrow_mut();
        full.drain(..)
            .chain([open.take()])
            .filter(|it| !it.is_empty())
            .for_each(|mut it| give(&mut it));
    }
}

/// For rows behind a flag that says whether they are errors.
pub type RowOutlet = Outlet<(bool, Row)>;

impl RowOutlet {
    #[inline]
    pub fn emit(&self, result: Result<Row>, stamp: &Stamp, diff: Diff) {
        let item = result.map_or_else(|error| (true, error.to_row()), |row| (false, row));
        let bytes = item.1.bytes().len();
        self.push((item, stamp.clone(), diff), bytes);
    }
}

/// Shows `logic` each new batch, with the batches that `trace` has before it.
pub fn each_batch<'scope, R: Weight, D: 'static, L>(
    batches: Batches<'scope, R>,
    mut trace: Option<Agent<R>>,
    name: &str,
    account: &Rc<MemoryAccount>,
    logic: L,
) -> Updates<'scope, (D, Stamp, Diff)>
where
    L: AsyncFnMut(Batch<R>, Vec<Batch<R>>, &Outlet<D>) + 'static,
{
    let (account, scope) = (Rc::clone(account), batches.scope());
    let (mut upper, outlet) = (Antichain::from_elem(Stamp::default()), Outlet::new(&account.turn));
    batches.unary_frontier(Pipeline, name, move |_, info| {
        let activator = scope.activator_for(info.address);
        // The task has the logic while it runs.
        let (mut backlog, mut idle, mut task) = (VecDeque::new(), Some(logic), None::<Task<L>>);
        move |(input, _), output| {
            let activation = account.activation();
            input.for_each(|capability, spans| {
                backlog.push_back((capability, VecDeque::from_iter(spans.drain(..))));
            });
            while let Some((capability, spans)) = backlog.front_mut() {
                let Some(span) = spans.front_mut() else {
                    backlog.pop_front();
                    continue;
                };
                if let Some(batch) = span.inner.take()
                    && let Some(mut logic) = idle.take()
                {
                    let earlier =
                        trace.as_mut().and_then(|it| it.batches_through(span.lower().borrow()));
                    let outlet = Rc::clone(&outlet);
                    task = Some(Box::pin(async move {
                        logic(batch, earlier.unwrap_or_default(), &outlet).await;
                        logic
                    }));
                }
                if let Some(running) = &mut task {
                    if activation.is_spent() {
                        return;
                    } else if account.turn.must_wait() {
                        return activator.activate();
                    }
                    idle = resume(running);
                    if activation.is_spent() {
                        return;
                    }
                    outlet.send(|it| output.session(&*capability).give_container(it));
                    if idle.is_none() {
                        return activator.activate();
                    }
                    task = None;
                }
                upper.clone_from(span.upper());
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
