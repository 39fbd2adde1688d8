//! The second way to a node's rows: in batches of columns, for a node over a large collection.
//!
//! A node that has this way tries it first. If that fails for any reason, such as an error or a lack of
//! memory, the statement does without batches from there on. Nothing has been output by then.

mod join;
mod scan;

use std::cell::OnceCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use freshet_batch::{Equality, Job, Pipeline, Reduce, Reservation, Tally};
use freshet_expr::{Aggregate, ColumnOrder, Mfp, Scalar, Volatility};
use freshet_plan::logical::Slice;
use freshet_repr::vector::BatchBuilder;
use freshet_repr::{Arena, Result, Type, bail};

pub use self::join::JoinInputs;
use crate::meter::Meter;
use crate::node::Node;
use crate::order::end_of;
use crate::overflow::sorted_rows;
use crate::runtime::Runtime;
use crate::{Rows, stream};

/// A batch has each copy of a row.
const MAX_COPIES: i64 = 64;
const MAX_LEADING_ROWS: f64 = 100_000.0;

/// With whether no morsel may be long, as for a stream.
type Open = dyn Fn(&Arc<Job>, bool) -> Result<Pipeline>;

#[derive(Clone)]
pub struct Batched {
    open: Rc<Open>,
    /// Whether it also serves a reader of rows. That one may want few, or an order.
    is_for_rows: bool,
}

/// Gives the stable parts of an expression their values, which other threads cannot ask the session
/// for. False if any is left.
fn settle(scalar: &mut Scalar, runtime: &Runtime) -> bool {
    match scalar.volatility() {
        _ if scalar.user_volatility().is_some() => false,
        Volatility::Immutable | Volatility::Pinnable => true,
        Volatility::Volatile => false,
        Volatility::Stable if scalar.support().is_empty() => {
            let arena = Arena::new();
            let value = scalar.eval(&[], &arena, runtime.context());
            *scalar =
                value.map_or_else(Scalar::Error, |value| Scalar::literal(value, Type::Unknown));
            true
        }
        Volatility::Stable => {
            scalar.children_mut().into_iter().all(|child| settle(child, runtime))
                && scalar.volatility().is_maintainable()
        }
    }
}

fn settled(mut mfp: Mfp, runtime: &Runtime) -> Option<Mfp> {
    let mut scalars = mfp.maps.iter_mut().chain(mfp.filters.iter_mut().map(|(_, filter)| filter));
    scalars.all(|scalar| settle(scalar, runtime)).then_some(mfp)
}

fn hold_rows(mut rows: Rows, arity: usize, job: &Arc<Job>) -> Result<Pipeline> {
    let (mut all, mut memory) = (BatchBuilder::new(vec![true; arity]), Reservation::new(job));
    while let Some((row, count)) = stream::pull(&mut rows)? {
        if count > MAX_COPIES {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a row has too many copies for a batch");
        }
        (0..count).for_each(|_| all.push(row.as_ref()));
        memory.grow_to(all.size() + all.count())?;
    }
    Ok(Pipeline::over(job, &Arc::new((all.take(), memory))))
}

impl Batched {
    fn new(
        is_for_rows: bool,
        open: impl Fn(&Arc<Job>, bool) -> Result<Pipeline> + 'static,
    ) -> Batched {
        Batched { open: Rc::new(open), is_for_rows }
    }

    /// Followed by `mfp`.
    pub fn then(&self, mfp: &Mfp, runtime: &Runtime) -> Option<Batched> {
        let (input, mfp) = (Rc::clone(&self.open), settled(mfp.clone(), runtime)?);
        Some(Batched::new(self.is_for_rows, move |job, is_streamed| {
            Ok(input(job, is_streamed)?.then(mfp.clone()))
        }))
    }

    /// With an empty key it has exactly one row.
    pub fn reduced(
        &self,
        mut key: Vec<Scalar>,
        mut aggregates: Vec<Aggregate>,
        runtime: &Runtime,
    ) -> Option<Batched> {
        aggregates.iter().all(Reduce::takes).then_some(())?;
        let inputs =
            aggregates.iter_mut().flat_map(|it| it.inputs.iter_mut().chain(&mut it.filter));
        key.iter_mut().chain(inputs).all(|scalar| settle(scalar, runtime)).then_some(())?;
        let (input, reduce) =
            (Rc::clone(&self.open), Reduce { key, aggregates, equality: Equality::Sql });
        Some(Batched::new(true, move |job, _| input(job, false)?.reduce(&reduce)))
    }

    /// Computed once, for any number of readers.
    pub fn shared(&self) -> Batched {
        let (input, held) = (Rc::clone(&self.open), OnceCell::new());
        Batched::new(self.is_for_rows, move |job, _| {
            let held = held.get_or_init(|| input(job, false)?.collect().map(Arc::new));
            Ok(Pipeline::over(job, held.as_ref().map_err(Clone::clone)?))
        })
    }

    pub fn metered(self, meter: &Meter) -> Batched {
        if !meter.is_running() {
            return self;
        }
        let meter = meter.clone();
        Batched::new(self.is_for_rows, move |job, is_streamed| {
            let (start, tally) = (Instant::now(), Tally::default());
            let pipeline = (self.open)(job, is_streamed)?;
            meter.note_batches(&tally, start.elapsed());
            Ok(pipeline.counted(tally))
        })
    }

    /// `None` if that has to be done by row.
    fn attempt<T>(
        &self,
        runtime: &Runtime,
        is_streamed: bool,
        finish: impl FnOnce(Pipeline) -> Result<T>,
    ) -> Option<T> {
        match (self.open)(&runtime.job()?, is_streamed).and_then(finish) {
            Err(cause) if cause == scan::needs_rows() => None,
            outcome => outcome.inspect_err(|_| runtime.end_batches()).ok(),
        }
    }

    pub fn rows(&self, runtime: &Runtime) -> Option<Rows> {
        self.is_for_rows.then_some(())?;
        let rows = self.attempt(runtime, true, Pipeline::into_rows)?;
        let mut rows = rows.map(|row| row.map(|row| (row, 1)));
        Some(stream::generate(move || rows.next().transpose()))
    }

    pub fn sorted(&self, order: &[ColumnOrder], runtime: &Rc<Runtime>) -> Option<Rows> {
        let sorted = self.attempt(runtime, false, |rows| rows.sort(order, runtime.sorters()))?;
        Some(sorted_rows(sorted, Rc::clone(runtime)))
    }

    /// In no order, at least the rows that reach to the end of a short slice.
    pub fn leading(&self, order: &[ColumnOrder], slice: &Slice, runtime: &Runtime) -> Option<Rows> {
        let count = end_of(slice).filter(|end| *end <= MAX_LEADING_ROWS)? as usize;
        let rows = self.attempt(runtime, false, |it| it.leading(order, count, slice.with_ties))?;
        Some(Box::new(rows.into_iter().map(|row| Ok((row, 1)))))
    }
}

impl Node {
    fn pipeline(&self, job: &Arc<Job>) -> Result<Pipeline> {
        match &self.batched {
            Some(batched) => (batched.open)(job, false),
            None => hold_rows(self.open()?, self.arity, job),
        }
    }
}
