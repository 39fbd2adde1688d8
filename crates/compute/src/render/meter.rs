//! What `EXPLAIN ANALYZE` and the memory budget know of a dataflow.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use differential_dataflow::AsCollection;
use freshet_plan::Measures;
use freshet_plan::physical::{PinnedPlan, Plan};
use freshet_repr::Diff;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;
use timely::progress::Source;

use super::{Change, Renderer, Rows};
use crate::arrangement::RoutedBuffer;
use crate::pages::Shelf;
use crate::protocol::Footprint;
use crate::saving::{Captured, SectionWriter, State};
use crate::stamp::Stamp;
use crate::stopwatch::Stopwatch;

/// The sum of the differences that have passed.
pub type RowCounter = Rc<Cell<Diff>>;

pub trait Counted {
    fn count(&self) -> Diff;
}

impl<D> Counted for (D, Stamp, Diff) {
    fn count(&self) -> Diff {
        self.2
    }
}

impl<R> Counted for RoutedBuffer<R> {
    fn count(&self) -> Diff {
        0
    }
}

pub fn add_to(counter: &RowCounter, items: &[impl Counted]) {
    counter.set(items.iter().fold(counter.get(), |sum, item| sum.wrapping_add(item.count())));
}

#[derive(Default)]
struct Meter {
    rows: Option<RowCounter>,
    /// One for each place where it keeps rows.
    gauges: Vec<Box<dyn Fn() -> Footprint>>,
    /// It has the chunks of all those places.
    shelf: Option<Arc<Shelf>>,
    /// Timely's identifiers of what was built for it.
    parts: Vec<Range<usize>>,
}

impl Meter {
    fn footprint(&self) -> Footprint {
        // Its bytes have the copies that merges are making.
        let pages = self.shelf.as_ref().map(|shelf| Footprint { bytes: 0, ..shelf.footprint() });
        self.gauges.iter().map(|gauge| gauge()).chain(pages).sum()
    }
}

struct Counts(Vec<Diff>);

impl Captured for Counts {
    fn write(&self, section: &mut SectionWriter) -> std::io::Result<()> {
        self.0.iter().try_for_each(|count| section.put(count))
    }
}

/// One for each operator of the plan, and then one for the dataflow's inputs and output.
pub struct Meters(Vec<Meter>);

impl Meters {
    pub fn footprint(&self) -> Footprint {
        self.0.iter().map(Meter::footprint).sum()
    }

    /// So that the counts of rows go on after a restart.
    pub fn save_counters(&self, state: &mut State) {
        let counters = Vec::from_iter(self.0.iter().filter_map(|meter| meter.rows.clone()));
        if let Some(mut section) = state.next_section() {
            counters.iter().for_each(|counter| counter.set(section.take()));
        }
        state.add_operator(move || Counts(counters.iter().map(|counter| counter.get()).collect()));
    }

    pub fn has_operator(&self, identifier: usize) -> bool {
        self.0.iter().flat_map(|meter| &meter.parts).any(|part| part.contains(&identifier))
    }

    pub fn read(&self, stopwatch: &Stopwatch) -> Vec<Measures> {
        let read = |meter: &Meter| {
            let Footprint { rows, bytes, memory_bytes, disk_bytes } = meter.footprint();
            Measures {
                rows: meter.rows.as_ref().map(|counter| counter.get()),
                arranged_rows: rows,
                arranged_bytes: bytes,
                memory_bytes,
                disk_bytes,
                percent_built: None,
                time: meter.parts.iter().map(|part| stopwatch.total(part.clone())).sum(),
            }
        };
        self.0.iter().map(read).collect()
    }
}

/// Credits what is built to the operator that is being rendered.
pub struct Metering {
    meters: Vec<Meter>,
    numbers: BTreeMap<*const Plan, usize>,
    current: usize,
    first_identifier: usize,
    /// The streams that are counted already.
    counters: BTreeMap<Source, RowCounter>,
}

impl Metering {
    pub fn new(plan: &PinnedPlan, first_identifier: usize) -> Metering {
        let operators = plan.operators().into_iter().map(std::ptr::from_ref);
        let numbers: BTreeMap<_, _> = operators.zip(0..).collect();
        let meters = (0..=numbers.len()).map(|_| Meter::default()).collect();
        let (current, counters) = (numbers.len(), BTreeMap::new());
        Metering { meters, numbers, current, first_identifier, counters }
    }

    pub fn add_gauge(&mut self, gauge: impl Fn() -> Footprint + 'static) {
        self.meters[self.current].gauges.push(Box::new(gauge));
    }

    /// For an operator that counts its own output.
    pub fn counter(&mut self, stream: Source) -> RowCounter {
        Rc::clone(self.counters.entry(stream).or_default())
    }

    /// For an operator of the plan whose work another one does.
    pub fn counter_for(&mut self, plan: &Plan) -> RowCounter {
        let number = self.numbers[&std::ptr::from_ref(plan)];
        Rc::clone(self.meters[number].rows.get_or_insert_default())
    }

    /// Returns the operator that was the current one.
    fn turn_to(&mut self, number: usize, identifier: usize) -> usize {
        let part = std::mem::replace(&mut self.first_identifier, identifier)..identifier;
        self.meters[self.current].parts.push(part);
        std::mem::replace(&mut self.current, number)
    }

    pub fn finish(mut self, identifier: usize) -> Meters {
        self.turn_to(self.current, identifier);
        self.meters[self.current].rows = self.meters[0].rows.clone();
        Meters(self.meters)
    }
}

impl<'scope> Renderer<'scope> {
    pub(super) fn rows(&mut self, plan: &Plan) -> Rows<'scope> {
        let Some(number) = self.metering.numbers.get(&std::ptr::from_ref(plan)).copied() else {
            return self.build(plan);
        };
        let outer = self.metering.turn_to(number, self.scope.worker().peek_identifier());
        let rows = self.build(plan);
        let rows = self.counted(rows);
        self.metering.meters[number].rows = Some(self.metering.counter(*rows.inner.name()));
        self.metering.turn_to(outer, self.scope.worker().peek_identifier());
        rows
    }

    /// For the batches of the operator that is being rendered.
    pub(super) fn shelf(&mut self) -> Arc<Shelf> {
        let meter = &mut self.metering.meters[self.metering.current];
        Arc::clone(meter.shelf.get_or_insert_with(|| Shelf::new(&self.state.file)))
    }

    fn counted(&mut self, rows: Rows<'scope>) -> Rows<'scope> {
        if self.metering.counters.contains_key(rows.inner.name()) {
            return rows;
        }
        let counter = RowCounter::default();
        let own = Rc::clone(&counter);
        let stream = rows.inner.unary(Pipeline, "Count", move |_, _| {
            move |input, output| {
                input.for_each(|capability, changes: &mut Vec<Change>| {
                    add_to(&own, changes);
                    output.session(&capability).give_container(changes);
                });
            }
        });
        self.metering.counters.insert(*stream.name(), counter);
        stream.as_collection()
    }
}
