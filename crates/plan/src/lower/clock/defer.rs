//! Puts off columns that change all the time, such as `now() - created`, which no operator can keep.
//!
//! Each relation becomes one without them, and expressions over that for its columns. Those travel up
//! the plan until a comparison makes something steady of them, or else to the reader of the view.
//! All else that reads the clock ends up in a `Map`, a `Filter` or a join's condition.

use std::collections::{BTreeSet, HashMap};

use freshet_expr::{Aggregate, Comparison, Scalar, Volatility, WindowCall};
use freshet_repr::{Error, Result, TimeZone, Type, error};

use crate::Environment;
use crate::logical::{JoinKind, LocalId, Relation, nulls};
use crate::order::limit_as_top_k;
use crate::predicate::{columns, permuted, reads_columns, size, substituted};

/// Bounds the growth of columns that are built from each other.
const MAX_COLUMN_SIZE: usize = 10_000;

pub struct Deferred {
    pub relation: Relation,
    pub outputs: Vec<Scalar>,
}

pub struct Deferrer<'a> {
    pub environment: &'a dyn Environment,
    pub time_zone: &'a TimeZone,
    /// The arity and the outputs of each binding.
    pub locals: HashMap<LocalId, (usize, Vec<Scalar>)>,
}

fn flows_in(place: &str, hint: &str) -> Error {
    error!(FEATURE_NOT_SUPPORTED, "cannot maintain a query that uses now() in this way")
        .with_detail(format!("A value that changes all the time is used in {place}."))
        .with_hint(hint)
}

const STEP_HINT: &str =
    "Let it change in steps, as current_date and date_trunc('minute', now()) do.";
const ORDER_HINT: &str = "Order by the row's side: created DESC in place of now() - created.";
const AGGREGATE_HINT: &str =
    "Aggregate the row's side: now() - min(created) in place of max(now() - created).";
const CONDITION_HINT: &str = "Compare the clock with the row: now() < created + interval '1 day'. Or let it change in steps, \
     as current_date and date_trunc('minute', now()) do.";

/// Whether all rows have the same value of it at a time, but not at all times.
fn is_of_clock_alone(scalar: &Scalar) -> bool {
    scalar.reads_clock() && !reads_columns(scalar)
}

fn only_if(condition: Scalar, value: Scalar) -> Scalar {
    let otherwise = Box::new(Scalar::null(Type::Unknown));
    Scalar::Case { branches: vec![(condition, value)], otherwise }
}

fn conditions(terms: Vec<Scalar>, outputs: &[Scalar]) -> Result<Vec<Scalar>> {
    let checked = |term| match substituted(term, outputs) {
        term if term.drift().can_be_stored() => Ok(term),
        _ => Err(flows_in("a condition, through a function that is not monotonic", CONDITION_HINT)),
    };
    terms.into_iter().map(checked).collect()
}

impl Deferred {
    fn plain(relation: Relation) -> Deferred {
        Deferred { outputs: columns(0..relation.arity()), relation }
    }

    /// The column of the relation that holds `scalar`.
    fn store(&mut self, scalar: Scalar, place: &str, hint: &str) -> Result<usize> {
        if !scalar.drift().can_be_stored() {
            return Err(flows_in(place, hint));
        }
        Ok(scalar.as_column().unwrap_or_else(|| {
            self.relation = self.relation.take().map([scalar]);
            self.relation.arity() - 1
        }))
    }

    /// Rewrites an expression of an operator that cannot read the clock.
    fn supply(&mut self, scalar: &mut Scalar, place: &str, hint: &str) -> Result<()> {
        *scalar = substituted(scalar.clone(), &self.outputs);
        if scalar.reads_clock() {
            *scalar = Scalar::Column(self.store(scalar.clone(), place, hint)?);
        }
        Ok(())
    }

    fn supply_aggregate(&mut self, Aggregate { inputs, filter, .. }: &mut Aggregate) -> Result<()> {
        for input in inputs {
            let reads_clock = substituted(input.clone(), &self.outputs).reads_clock();
            if let Some(filter) = filter.as_ref().filter(|_| reads_clock) {
                *input = only_if(filter.clone(), input.clone());
            }
            self.supply(input, "an aggregate", AGGREGATE_HINT)?;
        }
        filter.iter_mut().try_for_each(|it| self.supply(it, "a FILTER", CONDITION_HINT))
    }

    /// The relation with all its columns.
    pub fn settle(mut self, place: &str) -> Result<Relation> {
        let outputs = std::mem::take(&mut self.outputs).into_iter();
        let places: Result<Vec<_>> = outputs.map(|it| self.store(it, place, STEP_HINT)).collect();
        Ok(self.relation.project(places?))
    }

    /// Drops the columns that no output reads.
    fn narrowed(self) -> Deferred {
        if self.outputs.iter().all(|output| output.as_column().is_some()) {
            return Deferred::plain(self.relation.select(self.outputs));
        }
        let read =
            Vec::from_iter(BTreeSet::from_iter(self.outputs.iter().flat_map(Scalar::support)));
        let place = |column| read.partition_point(|it| *it < column);
        let outputs = self.outputs.into_iter().map(|output| permuted(output, place)).collect();
        Deferred { relation: self.relation.project(read), outputs }
    }

    /// For a side of an outer join, whose outputs are NULL without a match.
    fn masked(mut self) -> Deferred {
        if self.outputs.iter().any(Scalar::reads_clock) {
            let marker = Scalar::Column(self.relation.arity());
            self.relation = self.relation.map([Scalar::boolean(true)]);
            for output in self.outputs.iter_mut().filter(|output| output.reads_clock()) {
                *output = only_if(marker.clone(), output.clone());
            }
        }
        self
    }
}

impl Deferrer<'_> {
    pub fn defer(&mut self, mut relation: Relation) -> Result<Deferred> {
        let deferred = match relation {
            Relation::Get { collection, .. } => {
                let mut rows = Deferred::plain(relation);
                let Some(plan) = self.environment.view_plan(collection) else { return Ok(rows) };
                for (column, value) in &plan.on_read {
                    let Some(output) = rows.outputs.get_mut(*column) else { continue };
                    *output = value.clone();
                    output.substitute(|at| Scalar::Column(*column).unbundle(at));
                    let is_zoned = |node: &Scalar| matches!(node, Scalar::Call(it, _) if it.volatility() == Volatility::Pinnable);
                    if plan.time_zone != self.time_zone.name() && value.contains(is_zoned) {
                        let what = "maintaining a query over a view with a column of now() in another time zone";
                        return Err(Error::unsupported(what)
                            .with_hint(format!("SET TimeZone = '{}' first.", plan.time_zone)));
                    }
                }
                return Ok(rows);
            }
            Relation::Local { id, .. } if let Some((arity, outputs)) = self.locals.get(&id) => {
                let relation = Relation::Local { id, arity: *arity };
                return Ok(Deferred { relation, outputs: outputs.clone() });
            }
            Relation::Values { rows, .. } if rows.iter().flatten().any(Scalar::reads_clock) => {
                let inputs = rows.into_iter().map(|row| Relation::unit().select(row)).collect();
                self.union(inputs)?
            }
            Relation::Values { .. } | Relation::Constant { .. } | Relation::Local { .. } => {
                Deferred::plain(relation)
            }
            Relation::Let { id, value, body } => {
                let Deferred { relation: value, outputs } = self.defer(*value)?;
                self.locals.insert(id, (value.arity(), outputs));
                let body = self.defer(*body)?;
                Deferred { relation: value.let_in(id, body.relation), ..body }
            }
            Relation::Map { input, scalars } => {
                let mut rows = self.defer(*input)?;
                for scalar in scalars {
                    let (own_size, mut output) =
                        (size(&scalar), substituted(scalar, &rows.outputs));
                    if output.drift().can_be_stored() && !is_of_clock_alone(&output) {
                        rows.relation = rows.relation.map([output]);
                        output = Scalar::Column(rows.relation.arity() - 1);
                    } else if size(&output) > own_size + MAX_COLUMN_SIZE {
                        return Err(flows_in("too many other columns", STEP_HINT));
                    }
                    rows.outputs.push(output);
                }
                rows
            }
            Relation::Filter { input, predicates } => {
                let rows = self.defer(*input)?;
                let predicates = conditions(predicates, &rows.outputs)?;
                Deferred { relation: rows.relation.filter(predicates), ..rows }
            }
            Relation::Project { input, columns } => {
                let rows = self.defer(*input)?;
                Deferred {
                    outputs: columns.iter().map(|at| rows.outputs[*at].clone()).collect(),
                    ..rows
                }
            }
            Relation::Join { left, right, kind, on } => self.join(*left, *right, kind, on)?,
            Relation::Reduce { input, key, aggregates } => self.reduce(*input, key, aggregates)?,
            Relation::Union { inputs } => self.union(inputs)?,
            Relation::Sort { input, .. } => self.defer(*input)?,
            Relation::Limit { input, slice } => self.defer(limit_as_top_k(*input, slice))?,
            Relation::Distinct { input } => {
                let mut rows = self.defer(*input)?;
                for at in 0..rows.outputs.len() {
                    if !is_of_clock_alone(&rows.outputs[at]) {
                        let column = rows.store(rows.outputs[at].clone(), "DISTINCT", STEP_HINT)?;
                        rows.outputs[at] = Scalar::Column(column);
                    }
                }
                let rows = rows.narrowed();
                Deferred { relation: rows.relation.distinct(), ..rows }
            }
            Relation::FlatMap { .. } | Relation::Window { .. } | Relation::TopK { .. } => {
                self.keeping_columns(relation)?
            }
            Relation::View { ref mut definition, .. } => {
                let outer = std::mem::take(&mut self.locals);
                **definition = self.defer(definition.take())?.settle("an indexed view")?;
                self.locals = outer;
                Deferred::plain(relation)
            }
            Relation::LetRec { mut bindings, limit, body } => {
                for (_, value) in &mut bindings {
                    *value = self.defer(value.take())?.settle("a recursive query")?;
                }
                let Deferred { relation: body, outputs } = self.defer(*body)?;
                Deferred {
                    relation: Relation::LetRec { bindings, limit, body: Box::new(body) },
                    outputs,
                }
            }
            Relation::RecursiveUnion { .. }
            | Relation::Except { .. }
            | Relation::Intersect { .. } => {
                for input in relation.children_mut() {
                    *input = self
                        .defer(input.take())?
                        .settle("a recursive query, EXCEPT or INTERSECT")?;
                }
                Deferred::plain(relation)
            }
            Relation::Apply { .. } | Relation::Lock { .. } => {
                return Err(Error::internal("a plan is still correlated, or locks rows"));
            }
        };
        Ok(deferred.narrowed())
    }

    fn join(
        &mut self,
        left: Relation,
        right: Relation,
        kind: JoinKind,
        on: Vec<Scalar>,
    ) -> Result<Deferred> {
        let (mut left, mut right) = (self.defer(left)?, self.defer(right)?);
        if kind == JoinKind::Full {
            left = left.masked();
        }
        if matches!(kind, JoinKind::Left | JoinKind::Full) {
            right = right.masked();
        }
        let (arity, visible, mut outputs) =
            (left.relation.arity(), left.outputs.len(), left.outputs);
        outputs.extend(right.outputs.into_iter().map(|it| permuted(it, |column| arity + column)));
        let on = conditions(on, &outputs)?;
        if matches!(kind, JoinKind::Semi | JoinKind::Anti) {
            outputs.truncate(visible);
        }
        Ok(Deferred { relation: left.relation.join(right.relation, kind, on), outputs })
    }

    fn reduce(
        &mut self,
        input: Relation,
        mut key: Vec<Scalar>,
        mut aggregates: Vec<Aggregate>,
    ) -> Result<Deferred> {
        let mut rows = self.defer(input)?;
        let mut outputs = columns(0..key.len() + aggregates.len());
        for (part, output) in key.iter_mut().zip(&mut outputs) {
            match substituted(part.clone(), &rows.outputs) {
                value if is_of_clock_alone(&value) => {
                    (*part, *output) = (Scalar::boolean(true), value)
                }
                _ => rows.supply(part, "GROUP BY", STEP_HINT)?,
            }
        }
        aggregates.iter_mut().try_for_each(|aggregate| rows.supply_aggregate(aggregate))?;
        Ok(Deferred { relation: rows.relation.reduce(key, aggregates), outputs })
    }

    /// For an operator that hands its input's columns on, and may append others.
    fn keeping_columns(&mut self, mut operator: Relation) -> Result<Deferred> {
        let arity = operator.arity();
        let mut rows = self.defer(operator.children_mut()[0].take())?;
        let (group, order_by) = operator.keys_mut();
        let group =
            group.into_iter().flatten().map(|it| (it, "PARTITION BY or DISTINCT ON", STEP_HINT));
        let order = order_by.iter_mut().map(|by| (&mut by.column, "ORDER BY", ORDER_HINT));
        for (column, place, hint) in group.chain(order) {
            let value = Some(rows.outputs[*column].clone()).filter(|it| !is_of_clock_alone(it));
            *column = rows.store(value.unwrap_or(Scalar::boolean(true)), place, hint)?;
        }
        let mut supplied = Vec::new();
        match &mut operator {
            Relation::FlatMap { calls, .. } => {
                for argument in calls.iter_mut().flat_map(|call| &mut call.arguments) {
                    rows.supply(argument, "a set-returning function", STEP_HINT)?;
                }
            }
            Relation::Window { window, .. } => {
                for (call, frame) in &mut window.calls {
                    match call {
                        WindowCall::Aggregate(aggregate) => rows.supply_aggregate(aggregate)?,
                        WindowCall::Function(_, arguments) => {
                            arguments.iter_mut().try_for_each(|it| {
                                rows.supply(it, "a window function", AGGREGATE_HINT)
                            })?
                        }
                    }
                    supplied.extend(frame.offsets_mut());
                }
            }
            Relation::TopK { slice, .. } => {
                supplied.extend(slice.offset.iter_mut().chain(&mut slice.limit))
            }
            _ => {}
        }
        for count in supplied {
            *count = substituted(count.clone(), &rows.outputs);
            if count.reads_clock() {
                return Err(Error::unsupported(
                    "now() in a maintained LIMIT, OFFSET or window frame",
                ));
            }
        }
        let (width, appended) = (rows.relation.arity(), arity - rows.outputs.len());
        rows.outputs.extend(columns(width..width + appended));
        *operator.children_mut()[0] = rows.relation;
        Ok(Deferred { relation: operator, outputs: rows.outputs })
    }

    /// Where the inputs put off different things, a row says which one it is from, and has further
    /// columns for what each of them reads.
    fn union(&mut self, inputs: Vec<Relation>) -> Result<Deferred> {
        let inputs: Vec<_> = inputs.into_iter().map(|it| self.defer(it)).collect::<Result<_>>()?;
        let arity = inputs.first().map_or(0, |input| input.outputs.len());
        let flows = |output: &Scalar| !output.drift().can_be_stored();
        let read = |input: &Deferred| -> BTreeSet<usize> {
            input.outputs.iter().filter(|it| flows(it)).flat_map(Scalar::support).collect()
        };
        let is_tagged = inputs.iter().flat_map(|input| &input.outputs).any(flows);
        let width =
            arity + usize::from(is_tagged) + inputs.iter().map(|it| read(it).len()).sum::<usize>();
        let (mut branches, mut next) = (vec![Vec::new(); arity], arity + 1);
        let mut relations = Vec::new();
        for (input, tag) in inputs.into_iter().zip((0..).map(Scalar::int8)) {
            let (read, mut row) = (Vec::from_iter(read(&input)), Vec::from_iter(nulls(width)));
            let is_own = Scalar::Column(arity).compare(Comparison::Eq, tag.clone());
            for (at, output) in input.outputs.into_iter().enumerate() {
                let place = |column| next + read.partition_point(|it| *it < column);
                match flows(&output) {
                    true => branches[at].push((is_own.clone(), permuted(output, place))),
                    false => row[at] = output,
                }
            }
            if is_tagged {
                row[arity] = tag;
                row.splice(next..next + read.len(), columns(read.iter().copied()));
                next += read.len();
            }
            relations.push(input.relation.select(row));
        }
        let output = |(at, branches): (usize, Vec<(Scalar, Scalar)>)| match &branches[..] {
            [] => Scalar::Column(at),
            [(_, first), ..]
                if branches.len() == relations.len()
                    && branches.iter().all(|it| it.1 == *first) =>
            {
                first.clone()
            }
            _ => Scalar::Case { branches, otherwise: Box::new(Scalar::Column(at)) },
        };
        let outputs = branches.into_iter().enumerate().map(output).collect();
        Ok(Deferred { relation: Relation::Union { inputs: relations }, outputs })
    }
}
