//! Reductions within loops, where stamps have no order, and so the output is kept.
//!
//! Differential's tactic finds the stamps at which a key must be looked at. It has all that it reads in
//! memory, and does not pause. So it gets one section of the hashes at a time.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::consolidation::consolidate;
use differential_dataflow::lattice::Lattice;
use differential_dataflow::operators::cursor::reduce::CursorTactic;
use differential_dataflow::operators::reduce::ReduceTactic;
use differential_dataflow::trace::{self, Description, Span, Trace as _, TraceReader};
use freshet_repr::{Diff, Row, memory};
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::{CapabilitySet, Operator};
use timely::progress::Antichain;

use super::Renderer;
use super::group::{Group, Logic};
use crate::arrangement::{
    Arrangement, Batch, Batches, Builder, Hashed, Keys, Section, Trace, Weight,
};
use crate::pages::Shelf;
use crate::stamp::Stamp;
use crate::turn::{Task, Turn, resume};

/// About how many chunks of the input a section has.
const SECTION_CHUNKS: usize = 4;
const MAX_SECTION_BITS: u32 = 16;

type Tactic<R> = Box<dyn ReduceTactic<Stamp, Section<R>, Section<Diff>>>;

/// The tactic wants one, but all sections write to the same batch.
#[derive(Default)]
struct NoBuilder;

impl trace::Builder for NoBuilder {
    type Input = ();
    type Time = Stamp;
    type Output = Section<Diff>;

    fn push(&mut self, (): &mut ()) {}

    fn done(self) -> Option<Section<Diff>> {
        None
    }
}

struct Reduction<R: Weight> {
    logic: Rc<RefCell<Logic<R>>>,
    builder: Rc<RefCell<Builder>>,
    shelf: Arc<Shelf>,
    /// How many of a hash's first bits say which section it is in.
    bits: u32,
    /// The tactics that have stamps to come back to, each with the least of those.
    unfinished: BTreeMap<u32, (Tactic<R>, Antichain<Stamp>)>,
}

/// The stamps from `lower` up to `upper`, with all that their output depends on.
struct Interval<R: Weight> {
    lower: Antichain<Stamp>,
    upper: Antichain<Stamp>,
    held: Antichain<Stamp>,
    input: Vec<Batch<R>>,
    new_input: Vec<Batch<R>>,
    output: Vec<Batch>,
}

fn sections_of<R: Weight>(batches: &[Batch<R>], section: u32, bits: u32) -> Vec<Section<R>> {
    let [start, end] = [0, 1].map(|next| (u64::from(section) + next) << (32 - bits));
    batches.iter().filter_map(|batch| Section::of(batch, start as u32..=(end - 1) as u32)).collect()
}

impl<R: Weight> Reduction<R> {
    fn tactic(&self) -> Tactic<R> {
        let (logic, builder) = (Rc::clone(&self.logic), Rc::clone(&self.builder));
        Box::new(CursorTactic::<_, _, NoBuilder, _, _>::new(
            move |key: Hashed<'_>,
                  group: Group<'_, '_, R>,
                  old: &mut Vec<(Row, Diff)>,
                  change: &mut Vec<_>| {
                // An operator that is refused memory sends nothing more.
                if !group.is_empty() && memory::check().is_ok() {
                    logic.borrow_mut()(key.row, group, change);
                }
                change.extend(old.drain(..).map(|(value, count)| (value, -count)));
                consolidate(change);
            },
            move |(): &mut (), key: Hashed<'_>, updates: &mut Vec<(Row, Stamp, Diff)>| {
                let mut builder = builder.borrow_mut();
                updates.iter().for_each(|(value, stamp, diff)| {
                    builder.add(key, value.as_ref(), stamp, *diff)
                });
            },
        ))
    }

    fn changed_sections(&self, Interval { new_input, upper, .. }: &Interval<R>) -> BTreeSet<u32> {
        if new_input.iter().map(|batch| batch.updates).sum::<usize>() >> self.bits > 0 {
            return (0..1 << self.bits).collect();
        }
        let due =
            self.unfinished.iter().filter(|(_, it)| it.1.iter().any(|it| !upper.less_equal(it)));
        let mut sections = BTreeSet::from_iter(due.map(|(section, _)| *section));
        for mut keys in new_input.iter().cloned().map(Keys::new) {
            while let Some((run, _)) = keys.next_start() {
                sections.insert((u64::from(run.key.hash) >> (32 - self.bits)) as u32);
            }
        }
        sections
    }

    async fn retire(
        mut self,
        interval: Interval<R>,
        turn: Rc<Turn>,
    ) -> (Option<Batch>, Reduction<R>) {
        let Interval { lower, upper, held, input, new_input, output } = &interval;
        if self.unfinished.is_empty() {
            let chunks = input.iter().chain(new_input).map(|batch| batch.bytes).sum::<usize>()
                / self.shelf.page_bytes;
            self.bits = (chunks / SECTION_CHUNKS).max(1).ilog2().min(MAX_SECTION_BITS);
        }
        let work = new_input.iter().map(|batch| batch.updates).sum::<usize>() >> self.bits;
        for section in self.changed_sections(&interval) {
            let mut tactic =
                self.unfinished.remove(&section).map_or_else(|| self.tactic(), |(it, _)| it);
            let [input, new_input] =
                [input, new_input].map(|it| sections_of(it, section, self.bits));
            let output = sections_of(output, section, self.bits);
            let (_, later) = tactic.retire(input, output, new_input, lower, upper, held);
            self.unfinished.extend((!later.is_empty()).then_some((section, (tactic, later))));
            turn.spend(8 + work).await;
        }
        let batch = self.builder.replace(Builder::new(&self.shelf)).done();
        (batch, self)
    }
}

impl<'scope> Renderer<'scope> {
    /// The changes of the output.
    pub(super) fn reduce_in_loop<R: Weight>(
        &mut self,
        Arrangement { stream, mut trace }: Arrangement<'scope, R>,
        name: &str,
        logic: Logic<R>,
    ) -> Batches<'scope> {
        let (shelf, scope, account) = (self.shelf(), self.scope, Rc::clone(&self.account));
        let (logic, builder) =
            (Rc::new(RefCell::new(logic)), Rc::new(RefCell::new(Builder::new(&shelf))));
        let mut idle =
            Some(Reduction { logic, builder, shelf, bits: 0, unfinished: BTreeMap::new() });
        let kept = Rc::new(RefCell::new(Trace::starting_with(self.saved_batches(), None)));
        let saved = Rc::clone(&kept);
        self.keep_batches(move || saved.borrow().batches().cloned().collect());
        stream.unary_frontier(Pipeline, name, move |_, info| {
            let activator = scope.activator_for(info.address);
            let start = || Antichain::from_elem(Stamp::default());
            // The output is complete up to `lower`, and has had the input's batches up to `taken`.
            let (mut lower, mut taken, mut arrived) = (start(), start(), start());
            let (mut held, mut new_input) = (CapabilitySet::new(), Vec::new());
            let mut retiring = None::<(Task<_>, Antichain<Stamp>, CapabilitySet<Stamp>)>;
            move |(input, frontier), output| {
                let (activation, mut kept) = (account.activation(), kept.borrow_mut());
                input.for_each(|capability, spans| {
                    capability.retain_stamp(0).iter().for_each(|it| held.insert(it.clone()));
                    for span in spans.drain(..) {
                        arrived.clone_from(span.upper());
                        new_input.extend(span.inner);
                    }
                });
                while !activation.is_spent() {
                    if retiring.is_none() {
                        trace.advance_upper(&mut arrived);
                        let upper = arrived.join(&frontier.frontier().to_owned());
                        let earlier = std::mem::replace(&mut taken, arrived.clone());
                        let Some(reduction) =
                            idle.take_if(|_| held.iter().any(|it| !upper.less_equal(it.time())))
                        else {
                            lower = upper;
                            trace.set_logical_compaction(lower.borrow());
                            trace.set_physical_compaction(taken.borrow());
                            break;
                        };
                        let interval = Interval {
                            lower: lower.clone(),
                            upper: upper.clone(),
                            held: held.iter().map(|it| it.time().clone()).collect(),
                            input: trace.batches_through(earlier.borrow()).unwrap_or_default(),
                            new_input: std::mem::take(&mut new_input),
                            output: kept.batches().cloned().collect(),
                        };
                        let task = Box::pin(reduction.retire(interval, Rc::clone(&account.turn)));
                        retiring = Some((task, upper, std::mem::take(&mut held)));
                    }
                    let task = retiring.as_mut().filter(|_| !account.turn.must_wait());
                    let Some((batch, reduction)) = task.and_then(|(task, ..)| resume(task)) else {
                        return activator.activate();
                    };
                    let Some((_, upper, all)) = retiring.take_if(|_| !activation.is_spent()) else {
                        return;
                    };
                    let complete = all.iter().filter(|it| !upper.less_equal(it.time()));
                    let complete = CapabilitySet::from_iter(complete.cloned());
                    let description = Description::new(
                        std::mem::replace(&mut lower, upper),
                        lower.clone(),
                        start(),
                    );
                    let span = Span::new(description, batch);
                    output.session(&complete).give(span.clone());
                    kept.insert(span);
                    kept.set_logical_compaction(lower.borrow());
                    kept.set_physical_compaction(lower.borrow());
                    let later =
                        reduction.unfinished.values().flat_map(|(_, stamps)| stamps.elements());
                    Antichain::from_iter(later.cloned())
                        .iter()
                        .for_each(|stamp| held.insert(all.delayed(stamp)));
                    idle = Some(reduction);
                }
                kept.exert();
                if kept.has_debt() {
                    activator.activate();
                }
            }
        })
    }
}
