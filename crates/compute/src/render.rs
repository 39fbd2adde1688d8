//! Building the operators of a physical plan. Every worker must build the same ones in the same
//! order, so nothing here iterates a hash map.
//!
//! Each operator of the plan gives a stream of rows, and adds a stream of errors to those of the
//! dataflow. `Map 10 / x` makes a row of `x = 2` and an error of `x = 0`. Deleting that second row
//! raises the same error with a count of -1, and so the view can be read again.

mod accumulate;
mod arrange;
mod backlog;
mod clocked;
mod distinct;
mod exchange;
mod flat_map;
mod group;
mod join;
mod meter;
mod operator;
mod ordered_set;
mod recursion;
mod reduce;
mod reduce_in_loop;
mod set;
mod sink;
mod source;
mod stateful;
mod temporal;
mod top_k;
mod waiting;
mod window;
mod winners;

use std::collections::BTreeMap;
use std::rc::Rc;

use differential_dataflow::{AsCollection, VecCollection};
use freshet_expr::{Aggregate, FixedContext, Maintenance, Scalar};
use freshet_plan::logical::LocalId;
use freshet_plan::physical::Plan;
use freshet_repr::{CollectionId, Diff, Row, TimeZone};
use timely::dataflow::operators::{Concatenate, ToStream};
use timely::dataflow::{Scope, Stream};

pub use self::accumulate::Sums;
use self::meter::{Metering, Meters};
pub use self::sink::Reporter;
pub use self::source::Inputs;
use crate::arrangement::{Arrangement, RoutedBuffer};
use crate::evaluator::{Evaluator, Pass};
use crate::export::Export;
use crate::memory_account::MemoryAccount;
use crate::protocol::{Dataflow, DataflowId, Output, Trial};
use crate::saving::State;
use crate::stamp::{Moment, Stamp, moment_of};

type Change = (Row, Stamp, Diff);
/// Rows, or errors as rows.
type Rows<'scope> = VecCollection<'scope, Stamp, Row, Diff>;
type Updates<'scope, D> = Stream<'scope, Stamp, Vec<D>>;
/// Updates of keys and values, on their way to an arrangement.
type Keyed<'scope, R = Diff> = Updates<'scope, RoutedBuffer<R>>;

/// What a worker keeps of a dataflow.
pub struct Rendered {
    pub inputs: Inputs,
    pub export: Option<Export>,
    pub meters: Meters,
    pub state: State,
}

/// Something that a plan can read more than once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Shared {
    Collection(CollectionId),
    Local(LocalId),
}

#[derive(Default)]
struct Binding<'scope> {
    rows: Option<Rows<'scope>>,
    arrangements: Vec<(Vec<Scalar>, Arrangement<'scope>)>,
}

struct Renderer<'scope> {
    scope: Scope<'scope, Stamp>,
    as_of: Moment,
    /// The saved state that the dataflow starts with has the effect of all that its imports have before this.
    new_from: Moment,
    state: State,
    evaluator: Evaluator,
    time_zone: TimeZone,
    bindings: BTreeMap<Shared, Binding<'scope>>,
    /// For the operators that get a part of their input added up.
    sums: BTreeMap<*const Plan, Updates<'scope, source::Flagged>>,
    inputs: Inputs,
    /// The passes that take a collection straight from the controller, with their numbers.
    passes: BTreeMap<*const Plan, (CollectionId, usize)>,
    /// The number of loops around the operators that are being built.
    depth: usize,
    /// Raised within the innermost of those loops.
    errors: Vec<Updates<'scope, Change>>,
    metering: Metering,
    account: Rc<MemoryAccount>,
}

pub fn render(
    scope: Scope<'_, Stamp>,
    dataflow: &Dataflow,
    exports: &mut dyn FnMut(DataflowId) -> Export,
    (reporter, state): (Reporter, State),
    account: &Rc<MemoryAccount>,
) -> Rendered {
    let time_zone = TimeZone::parse(&dataflow.plan.time_zone);
    let context = FixedContext { time_zone: time_zone.clone().unwrap_or_default() };
    let mut renderer = Renderer {
        scope,
        as_of: moment_of(dataflow.as_of),
        new_from: if dataflow.is_resumed() { moment_of(dataflow.first_upper()) } else { 0 },
        state,
        time_zone: context.time_zone.clone(),
        evaluator: Evaluator::new(context),
        bindings: BTreeMap::new(),
        sums: BTreeMap::new(),
        inputs: Inputs::default(),
        passes: BTreeMap::new(),
        depth: 0,
        errors: Vec::new(),
        metering: Metering::new(&dataflow.plan, scope.worker().peek_identifier()),
        account: Rc::clone(account),
    };
    for import in &dataflow.imports {
        renderer.import(import, exports(import.from));
    }
    let stored = renderer.open_inputs(dataflow);
    let rows = match time_zone {
        Ok(_) => renderer.rows(&dataflow.plan.root),
        Err(error) => renderer.rows(&Plan::Fail(error)),
    };
    let export = match &dataflow.output {
        Output::Shards { uppers } => {
            renderer.write_shards(rows, stored, &dataflow.plan.parts, uppers, reporter);
            None
        }
        Output::Arrangement { key } => Some(renderer.export(rows, stored, key, reporter)),
    };
    let Renderer { mut inputs, metering, mut state, .. } = renderer;
    inputs.advance(Trial { upper: dataflow.first_upper(), number: 0 });
    let meters = metering.finish(scope.worker().peek_identifier());
    meters.save_counters(&mut state);
    Rendered { inputs, export, meters, state }
}

impl Shared {
    fn of(plan: &Plan) -> Option<Shared> {
        match plan {
            Plan::Get(id) | Plan::View { collection: id, .. } => Some(Shared::Collection(*id)),
            Plan::Local(id) => Some(Shared::Local(*id)),
            _ => None,
        }
    }
}

impl<'scope> Renderer<'scope> {
    fn build(&mut self, plan: &Plan) -> Rows<'scope> {
        match plan {
            Plan::Constant(rows) => self.constant(rows.clone()),
            Plan::Fail(error) => {
                let errors = self.constant(vec![(error.to_row(), 1)]);
                self.errors.push(errors.inner);
                self.constant(Vec::new())
            }
            Plan::Get(_) | Plan::View { .. } | Plan::Local(_) => self.shared_rows(plan),
            Plan::Let { id, value, body } => {
                let value = self.rows(value);
                self.bind(*id, value);
                self.rows(body)
            }
            Plan::LetRec { bindings, limit, body } => {
                self.recursion(bindings, *limit);
                self.rows(body)
            }
            Plan::Mfp { input, mfp }
                if let Some(place) = self.passes.get(&std::ptr::from_ref(plan)) =>
            {
                self.input_pass(*place, input, mfp)
            }
            Plan::Mfp { input, mfp } => {
                let (input, mut pass) = (self.rows(input), Pass::new(mfp, &self.evaluator));
                let rows = self.try_map(input, "Mfp", move |row| pass.apply(&[row.as_ref()]));
                rows.as_collection()
            }
            Plan::Temporal { input, bounds } => {
                let input = self.rows(input);
                self.temporal(input, bounds.clone())
            }
            Plan::Clocked { input, mfp } => {
                let input = self.rows(input);
                self.clocked(input, mfp)
            }
            Plan::FlatMap { input, calls, ordinality } => {
                let input = self.rows(input);
                self.flat_map(input, calls.clone(), *ordinality)
            }
            Plan::RangeJoin { left, right, keys, bounds, then } if self.depth == 0 => {
                self.range_join([left, right], keys, bounds, then)
            }
            Plan::Join { left, right, keys, then }
            | Plan::RangeJoin { left, right, keys, then, .. } => self.join(left, right, keys, then),
            Plan::Lookup { left, right, keys, then, sees_before } => {
                self.lookup([left, right], keys, then, *sees_before)
            }
            Plan::Reduce { input, key, aggregates, by } => {
                let (input, key, aggregates) =
                    (self.rows(input), key.clone(), Rc::<[_]>::from(&aggregates[..]));
                match by {
                    Maintenance::Accumulate => {
                        let sums = self.sums.remove(&std::ptr::from_ref(plan));
                        self.accumulate((input, sums), key, aggregates)
                    }
                    Maintenance::Select => self.select(input, key, aggregates),
                    Maintenance::Collect
                        if self.depth == 0 && Aggregate::share_ordered_set(&aggregates) =>
                    {
                        self.ordered_sets(input, key, aggregates)
                    }
                    Maintenance::Collect => self.collect(input, key, aggregates),
                }
            }
            Plan::Distinct(input) => {
                let input = self.rows(input);
                self.distinct(input)
            }
            Plan::TopK { input, group, order_by, slice } => {
                let input = self.rows(input);
                self.top_k(input, group, order_by, slice)
            }
            Plan::Window { input, window } => {
                let input = self.rows(input);
                self.window(input, window.clone())
            }
            Plan::Union(inputs) => {
                let streams: Vec<_> = inputs.iter().map(|input| self.rows(input).inner).collect();
                let rows = self.scope.concatenate(streams).as_collection();
                // Rows that a negation cancels must not reach an expression, or cost work later.
                let negates = inputs.iter().any(|input| matches!(input, Plan::Negate(_)));
                if negates { self.consolidate(rows) } else { rows }
            }
            Plan::Negate(input) => self.rows(input).negate(),
            Plan::Except { left, right } => {
                let (left, right) = (self.rows(left), self.rows(right));
                self.combine_counts(left, right, "Except", |left, right| left - right)
            }
            Plan::Intersect { left, right } => {
                let (left, right) = (self.rows(left), self.rows(right));
                self.combine_counts(left, right, "Intersect", Diff::min)
            }
        }
    }

    fn constant(&self, mut rows: Vec<(Row, Diff)>) -> Rows<'scope> {
        if self.scope.index() != 0 || self.new_from > 0 {
            rows.clear();
        }
        let stamp = Stamp::at(self.as_of);
        let changes = rows.into_iter().map(move |(row, diff)| (row, stamp.clone(), diff));
        changes.to_stream(self.scope).as_collection()
    }

    fn bind(&mut self, id: LocalId, rows: Rows<'scope>) {
        self.bindings
            .insert(Shared::Local(id), Binding { rows: Some(rows), arrangements: Vec::new() });
    }

    fn shared_rows(&mut self, plan: &Plan) -> Rows<'scope> {
        let shared = Shared::of(plan).expect("only shared plans come here");
        let binding = self.bindings.entry(shared).or_default();
        if let Some(rows) = &binding.rows {
            return rows.clone();
        }
        let complete =
            binding.arrangements.iter().find(|(key, _)| !key.iter().any(Scalar::can_fail));
        let rows = match (complete.map(|(_, arrangement)| arrangement.clone()), plan) {
            (Some(arrangement), _) => self.flatten(arrangement.stream, |_, row| row.to_row()),
            (None, Plan::View { definition, .. }) => {
                self.outside_loops(|this| this.rows(definition))
            }
            (None, _) => self
                .rows(&Plan::Fail(freshet_repr::Error::internal("a plan reads an unbound name"))),
        };
        self.bindings.entry(shared).or_default().rows = Some(rows.clone());
        rows
    }

    /// Builds a closed plan, which is shared with readers outside the current loops. Its locals
    /// are its own, whatever their numbers.
    fn outside_loops(&mut self, build: impl FnOnce(&mut Self) -> Rows<'scope>) -> Rows<'scope> {
        let depth = std::mem::take(&mut self.depth);
        let first_local = Shared::Local(LocalId(0));
        let mut locals = self.bindings.split_off(&first_local);
        let rows = build(self);
        self.bindings.split_off(&first_local);
        self.bindings.append(&mut locals);
        self.depth = depth;
        rows
    }
}
