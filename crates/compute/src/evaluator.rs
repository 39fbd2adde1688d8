//! Evaluating expressions inside operators.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use freshet_expr::{Context, FixedContext, Mfp, Scalar};
use freshet_repr::{Arena, Datum, Error, Result, Row, RowRef};
use smallvec::SmallVec;

use crate::pages::Damage;

/// The scratch space of one operator, reused from row to row.
pub struct Evaluator {
    context: FixedContext,
    arena: Arena,
    columns: Vec<Datum<'static>>,
    /// Which of the first columns are unpacked, if not all columns are. The others read as NULL.
    wanted: Option<Vec<bool>>,
}

/// What an evaluation works with.
pub struct Scratch<'a> {
    pub columns: Vec<Datum<'a>>,
    pub arena: &'a Arena,
    pub context: &'a dyn Context,
}

impl Clone for Evaluator {
    fn clone(&self) -> Evaluator {
        Evaluator { wanted: self.wanted.clone(), ..Evaluator::new(self.context.clone()) }
    }
}

impl Evaluator {
    pub fn new(context: FixedContext) -> Evaluator {
        Evaluator { context, arena: Arena::new(), columns: Vec::new(), wanted: None }
    }

    /// An evaluator that unpacks only what `scalars` read.
    pub fn reading<'s>(&self, scalars: impl IntoIterator<Item = &'s Scalar>) -> Evaluator {
        self.unpacking(scalars.into_iter().flat_map(Scalar::support))
    }

    pub fn unpacking(&self, columns: impl IntoIterator<Item = usize>) -> Evaluator {
        let mut wanted = Vec::new();
        for column in columns {
            wanted.resize(wanted.len().max(column + 1), false);
            wanted[column] = true;
        }
        Evaluator { wanted: Some(wanted), ..self.clone() }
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
        for row in rows {
            let mut datums = row.iter();
            let Some(wanted) = &self.wanted else {
                scratch.columns.extend(datums);
                continue;
            };
            for is_wanted in &wanted[scratch.columns.len()..] {
                let datum = match is_wanted {
                    true => datums.next(),
                    false => datums.next_packed().map(|_| Datum::Null),
                };
                let Some(datum) = datum else { break };
                scratch.columns.push(datum);
            }
        }
        let result = catch_unwind(AssertUnwindSafe(|| logic(&mut scratch)));
        // Collecting in place keeps the allocation, under another lifetime.
        scratch.columns.clear();
        self.columns = scratch.columns.into_iter().map(|_| Datum::Null).collect();
        result.unwrap_or_else(|cause| match cause.is::<Damage>() {
            true => resume_unwind(cause),
            false => Err(Error::internal("an expression panicked")),
        })
    }
}

/// A map, filter and project, ready to run.
#[derive(Clone)]
pub struct Pass {
    mfp: std::rc::Rc<Mfp>,
    evaluator: Evaluator,
    /// A row is built here, so that it is allocated once and at its size.
    output: Row,
}

impl Pass {
    pub fn new(mfp: &Mfp, evaluator: &Evaluator) -> Pass {
        let evaluator = evaluator.unpacking(mfp.demand());
        Pass { mfp: mfp.clone().into(), evaluator, output: Row::default() }
    }

    /// Reads the columns of all `rows`, one after another.
    #[inline]
    pub fn apply(&mut self, rows: &[RowRef<'_>]) -> Result<Option<Row>> {
        let Pass { mfp, evaluator, output } = self;
        output.clear();
        if mfp.is_projection() {
            let mut columns = SmallVec::<[_; 32]>::new();
            for row in rows {
                let mut datums = row.iter();
                while let Some(column) = datums.next_packed() {
                    columns.push(column);
                }
            }
            mfp.projection.iter().for_each(|column| output.append(columns[*column]));
            return Ok(Some(output.clone()));
        }
        evaluator.run(rows, |Scratch { columns, arena, context }| {
            columns.resize(mfp.input_arity, Datum::Null);
            Ok(mfp.extend(columns, arena, *context)?.then(|| {
                output.extend(mfp.projection.iter().map(|column| columns[*column]));
                output.clone()
            }))
        })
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

    #[inline]
    pub fn key(&self, scalars: &'a [Scalar]) -> Result<Key> {
        let (mut values, mut has_spellings) = (Row::default(), false);
        for scalar in scalars {
            let value = self.eval(scalar)?;
            has_spellings |= value.has_spellings();
            values.push(value);
        }
        Ok(match has_spellings {
            true => Key::of(values),
            false => Key { canonical: values, spelled: Row::default() },
        })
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
