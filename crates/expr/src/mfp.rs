//! Map, filter and project, fused into one pass.

use freshet_repr::{Arena, Datum, Error, Result, Row};
use serde::{Deserialize, Serialize};

use crate::scalar::copy_into;
use crate::{Context, Scalar};

/// Appends `maps` to the input columns, keeps rows that pass all `filters`, then projects.
///
/// A filter runs as soon as the columns that it reads exist. A row that some filter rejects
/// raises no error, whichever map or other filter failed on it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mfp {
    pub input_arity: usize,
    /// Like `filters` and `projection`, these refer to the input columns followed by the maps.
    pub maps: Vec<Scalar>,
    /// Each with the number of columns that must exist first; sorted by that.
    pub filters: Vec<(usize, Scalar)>,
    pub projection: Vec<usize>,
}

impl Mfp {
    pub fn identity(arity: usize) -> Mfp {
        let projection = (0..arity).collect();
        Mfp { input_arity: arity, maps: Vec::new(), filters: Vec::new(), projection }
    }

    /// Appends columns. Like `filter` and `project`, it refers to the output so far.
    pub fn map(mut self, scalars: impl IntoIterator<Item = Scalar>) -> Mfp {
        for mut scalar in scalars {
            scalar.permute(|column| self.projection[column]);
            let column = scalar.as_column().unwrap_or_else(|| {
                self.maps.push(scalar);
                self.input_arity + self.maps.len() - 1
            });
            self.projection.push(column);
        }
        self
    }

    pub fn filter(mut self, predicates: impl IntoIterator<Item = Scalar>) -> Mfp {
        for mut predicate in predicates.into_iter().flat_map(Scalar::into_conjuncts) {
            predicate.permute(|column| self.projection[column]);
            self.filters.push((self.input_arity.max(predicate.width()), predicate));
        }
        self.filters.sort_by_key(|(before, _)| *before);
        self
    }

    /// Also drops the maps that nothing reads any more.
    pub fn project(mut self, columns: impl IntoIterator<Item = usize>) -> Mfp {
        self.projection = columns.into_iter().map(|column| self.projection[column]).collect();
        let needed = self.needed_columns();
        let mut places: Vec<usize> = (0..self.input_arity).collect();
        for (mut map, &needed) in
            std::mem::take(&mut self.maps).into_iter().zip(&needed[self.input_arity..])
        {
            places.push(self.input_arity + self.maps.len());
            if needed {
                map.permute(|column| places[column]);
                self.maps.push(map);
            }
        }
        self.projection.iter_mut().for_each(|column| *column = places[*column]);
        let filters = std::mem::take(&mut self.filters).into_iter().map(|(_, mut predicate)| {
            predicate.permute(|column| places[column]);
            (self.input_arity.max(predicate.width()), predicate)
        });
        self.filters = filters.collect();
        self
    }

    /// This pass followed by `next`.
    pub fn then(self, next: Mfp) -> Mfp {
        let filters = next.filters.into_iter().map(|(_, predicate)| predicate);
        self.map(next.maps).filter(filters).project(next.projection)
    }

    /// For each input and mapped column, whether the outcome depends on it.
    fn needed_columns(&self) -> Vec<bool> {
        let mut needed = vec![false; self.input_arity + self.maps.len()];
        self.projection.iter().for_each(|&column| needed[column] = true);
        self.filters().for_each(|filter| filter.visit_columns(&mut |read| needed[read] = true));
        for (index, map) in self.maps.iter().enumerate().rev() {
            if needed[self.input_arity + index] {
                map.visit_columns(&mut |read| needed[read] = true);
            }
        }
        needed
    }

    /// The input columns that it reads, in order.
    pub fn demand(&self) -> Vec<usize> {
        let needed = self.needed_columns();
        (0..self.input_arity).filter(|&column| needed[column]).collect()
    }

    pub fn output_arity(&self) -> usize {
        self.projection.len()
    }

    pub fn filters(&self) -> impl ExactSizeIterator<Item = &Scalar> {
        self.filters.iter().map(|(_, predicate)| predicate)
    }

    /// Whether it only picks columns.
    pub fn is_projection(&self) -> bool {
        self.maps.is_empty() && self.filters.is_empty()
    }

    pub fn is_identity(&self) -> bool {
        self.is_projection() && self.projection.iter().copied().eq(0..self.input_arity)
    }

    /// Evaluates over `columns`, which it extends. Returns the output row if the filters pass.
    pub fn eval<'a>(
        &'a self,
        columns: &mut Vec<Datum<'a>>,
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<Option<Row>> {
        let passes = self.extend(columns, arena, context)?;
        Ok(passes.then(|| Row::pack(self.projection.iter().map(|&column| columns[column]))))
    }

    /// As `eval`, but only says whether the row passes; `projection` then indexes `columns`.
    #[inline]
    pub fn extend<'a>(
        &'a self,
        columns: &mut Vec<Datum<'a>>,
        arena: &'a Arena,
        context: &dyn Context,
    ) -> Result<bool> {
        columns.truncate(self.input_arity);
        let mut filters = &self.filters[..];
        let mut maps = self.maps.iter();
        let error = 'row: loop {
            while let [(before, predicate), rest @ ..] = filters
                && *before <= columns.len()
            {
                filters = rest;
                match predicate.eval(columns, arena, context) {
                    Ok(Datum::Bool(true)) => {}
                    Ok(_) => return Ok(false),
                    Err(error) => break 'row error,
                }
            }
            let Some(map) = maps.next() else { return Ok(true) };
            match map.eval(columns, arena, context) {
                Ok(datum) => columns.push(datum),
                Err(error) => break error,
            }
        };
        if self.rejects_despite(&error, filters, columns, arena, context) {
            return Ok(false);
        }
        Err(error)
    }

    /// Whether one of the remaining `filters` rejects a row on which something has failed.
    #[cold]
    fn rejects_despite<'a>(
        &self,
        error: &Error,
        filters: &[(usize, Scalar)],
        columns: &mut Vec<Datum<'a>>,
        arena: &'a Arena,
        context: &dyn Context,
    ) -> bool {
        let mut failed = vec![false; columns.len()];
        let eval = |scalar: &Scalar, columns: &[Datum<'a>], failed: &[bool]| {
            let mut scalar = scalar.clone();
            scalar.substitute(|column| {
                if failed[column] { Scalar::Error(error.clone()) } else { Scalar::Column(column) }
            });
            Some(copy_into(arena, scalar.eval(columns, arena, context).ok()?))
        };
        filters.iter().any(|(before, predicate)| {
            while columns.len() < *before {
                let datum = eval(&self.maps[columns.len() - self.input_arity], columns, &failed);
                failed.push(datum.is_none());
                columns.push(datum.unwrap_or(Datum::Null));
            }
            !matches!(eval(predicate, columns, &failed), None | Some(Datum::Bool(true)))
        })
    }
}

#[cfg(test)]
mod tests {
    use freshet_repr::Type;

    use super::*;
    use crate::{Comparison, FixedContext, Routine, resolve_operator};

    fn quotient(dividend: i64, column: usize) -> Scalar {
        let resolved = resolve_operator("/", &[Type::Int8, Type::Int8]).unwrap();
        let Routine::Scalar(divide) = resolved.routine else { panic!("{resolved:?}") };
        Scalar::Call(divide, vec![Scalar::int8(dividend), Scalar::Column(column)])
    }

    fn exceeds(column: usize, bound: i64) -> Scalar {
        Scalar::Column(column).compare(Comparison::Gt, Scalar::int8(bound))
    }

    fn run(mfp: &Mfp, input: [i64; 2]) -> String {
        let (arena, context) = (Arena::new(), FixedContext::default());
        match mfp.eval(&mut input.map(Datum::Int).to_vec(), &arena, &context) {
            Ok(row) => format!("{:?}", row.as_ref().map(|row| row.iter().collect::<Vec<_>>())),
            Err(error) => error.state.code().into(),
        }
    }

    #[test]
    fn a_rejected_row_raises_no_error() {
        let maps = [quotient(10, 0), quotient(10, 1)];
        let mfp = Mfp::identity(2).map(maps).filter([exceeds(2, 1), exceeds(3, 1)]).project([2, 3]);
        assert_eq!(run(&mfp, [5, 2]), "Some([Int(2), Int(5)])");
        assert_eq!(run(&mfp, [0, 10]), "None");
        assert_eq!(run(&mfp, [10, 0]), "None");
        assert_eq!(run(&mfp, [0, 2]), "22012");
    }

    #[test]
    fn maps_that_nothing_reads_are_dropped() {
        let mfp = Mfp::identity(2).map([quotient(10, 0), quotient(20, 1), quotient(8, 3)]);
        let mfp = mfp.filter([exceeds(3, 1)]).project([4]);
        assert_eq!(mfp.demand(), [1]);
        assert_eq!(run(&mfp, [0, 5]), "Some([Int(2)])");
        assert_eq!(run(&mfp, [0, 20]), "None");
    }

    #[test]
    fn two_passes_fuse() {
        let first = Mfp::identity(2).map([quotient(100, 1)]).project([2, 0]);
        let second =
            Mfp::identity(2).filter([exceeds(1, 0)]).map([quotient(60, 0)]).project([2, 1]);
        let fused = Mfp::identity(2).map([quotient(100, 1), quotient(60, 2)]);
        assert_eq!(first.then(second), fused.filter([exceeds(0, 0)]).project([3, 0]));
    }
}
