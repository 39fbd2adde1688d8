//! Evaluating expressions inside operators.

use std::panic::{AssertUnwindSafe, catch_unwind};

use freshet_expr::{Aggregate, Context, FixedContext, Mfp, Scalar};
use freshet_repr::{Arena, Datum, Error, Result, Row, RowRef};

/// The scratch space of one operator, reused from row to row.
pub struct Evaluator {
    context: FixedContext,
    arena: Arena,
    columns: Vec<Datum<'static>>,
}

/// What an evaluation works with.
pub struct Scratch<'a> {
    pub columns: Vec<Datum<'a>>,
    pub arena: &'a Arena,
    pub context: &'a dyn Context,
}

impl Clone for Evaluator {
    fn clone(&self) -> Evaluator {
        Evaluator::new(self.context.clone())
    }
}

impl Evaluator {
    pub fn new(context: FixedContext) -> Evaluator {
        Evaluator { context, arena: Arena::new(), columns: Vec::new() }
    }

    /// Runs `logic` with the columns of `rows` unpacked. A function that panics fails only its row.
    #[inline]
    pub fn run<'a, T>(
        &'a mut self,
        rows: &[RowRef<'a>],
        logic: impl FnOnce(&mut Scratch<'a>) -> Result<T>,
    ) -> Result<T> {
        self.arena.reset();
        let columns = std::mem::take(&mut self.columns);
        let mut scratch = Scratch { columns, arena: &self.arena, context: &self.context };
        rows.iter().for_each(|row| scratch.columns.extend(row.iter()));
        let result = catch_unwind(AssertUnwindSafe(|| logic(&mut scratch)));
        // Collecting in place keeps the allocation, under another lifetime.
        scratch.columns.clear();
        self.columns = scratch.columns.into_iter().map(|_| Datum::Null).collect();
        result.unwrap_or_else(|_| Err(Error::internal("an expression panicked")))
    }

    #[inline]
    pub fn apply(&mut self, mfp: &Mfp, rows: &[RowRef<'_>]) -> Result<Option<Row>> {
        self.run(rows, |scratch| mfp.eval(&mut scratch.columns, scratch.arena, scratch.context))
    }
}

/// Values as a key, under SQL equality.
pub struct Key {
    pub canonical: Row,
    /// The values as they were; empty if they have only one spelling.
    pub spelled: Row,
}

impl<'a> Scratch<'a> {
    #[inline]
    pub fn eval(&self, scalar: &'a Scalar) -> Result<Datum<'a>> {
        scalar.eval(&self.columns, self.arena, self.context)
    }

    /// Appends the aggregate's inputs, unless its filter rejects the row. Returns whether it did.
    pub fn aggregate_inputs(
        &self,
        aggregate: &'a Aggregate,
        inputs: &mut impl Extend<Datum<'a>>,
    ) -> Result<bool> {
        if let Some(filter) = &aggregate.filter
            && self.eval(filter)? != Datum::Bool(true)
        {
            return Ok(false);
        }
        for input in &aggregate.inputs {
            inputs.extend([self.eval(input)?]);
        }
        Ok(true)
    }

    pub fn key(&self, scalars: &'a [Scalar]) -> Result<Key> {
        let mut values = Row::default();
        for scalar in scalars {
            values.push(self.eval(scalar)?);
        }
        Ok(Key::of(values))
    }
}

impl Key {
    pub fn of(values: Row) -> Key {
        if !values.iter().any(|value| value.has_spellings()) {
            return Key { canonical: values, spelled: Row::default() };
        }
        let arena = Arena::new();
        let canonical = Row::pack(values.iter().map(|value| value.canonical(&arena)));
        Key { canonical, spelled: values }
    }

    /// The values, from the two parts of a key.
    pub fn spelling<'a>(canonical: RowRef<'a>, spelled: RowRef<'a>) -> RowRef<'a> {
        if spelled.bytes().is_empty() { canonical } else { spelled }
    }
}
