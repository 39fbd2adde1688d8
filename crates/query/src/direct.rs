//! Statements that need no optimizer. They are compiled once, for all their parameters.

use std::rc::Rc;

use freshet_expr::{Context, Literal, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{Arena, Result, Row};

use crate::keyed::{KeyedQuery, over_parameters};
use crate::{Rows, Source};

pub struct DirectQuery(Kind);

enum Kind {
    Keyed(Rc<KeyedQuery>),
    /// Each scalar is over the parameters and the scalars before it, and so is each of the `columns`.
    OneRow {
        scalars: Vec<Scalar>,
        columns: Vec<usize>,
    },
}

/// Returns its columns, if it is one row of `VALUES` and what is computed from that.
fn one_row(relation: &Relation, parameters: usize, all: &mut Vec<Scalar>) -> Option<Vec<usize>> {
    let (mut columns, scalars) = match relation {
        Relation::Values { rows, .. } if rows.len() == 1 => (Vec::new(), &rows[0]),
        Relation::Map { input, scalars } => (one_row(input, parameters, all)?, scalars),
        Relation::Project { input, columns } => {
            let input = one_row(input, parameters, all)?;
            return Some(columns.iter().map(|column| input[*column]).collect());
        }
        _ => return None,
    };
    for scalar in scalars {
        let mut scalar = scalar.clone();
        scalar.permute(|column| columns[column] - parameters);
        columns.push(parameters + all.len());
        all.push(over_parameters(scalar, parameters));
    }
    Some(columns)
}

impl DirectQuery {
    /// `relation` is not optimized.
    pub fn new(relation: &Relation, parameters: usize, source: &dyn Source) -> Option<DirectQuery> {
        let mut scalars = Vec::new();
        Some(DirectQuery(match one_row(relation, parameters, &mut scalars) {
            Some(columns) => Kind::OneRow { scalars, columns },
            None => Kind::Keyed(Rc::new(KeyedQuery::new(relation, parameters, source)?)),
        }))
    }

    pub fn keyed(&self) -> Option<&KeyedQuery> {
        match &self.0 {
            Kind::Keyed(query) => Some(query),
            Kind::OneRow { .. } => None,
        }
    }

    /// `None` if this run needs the optimizer.
    pub fn run(
        &self,
        parameters: &[Literal],
        source: impl FnOnce() -> Rc<dyn Source>,
        context: Rc<dyn Context>,
    ) -> Result<Option<Rows>> {
        let (scalars, columns) = match &self.0 {
            Kind::Keyed(query) => return query.run(parameters, &*source(), context),
            Kind::OneRow { scalars, columns } => (scalars, columns),
        };
        let (arena, mut values) =
            (Arena::new(), Vec::with_capacity(parameters.len() + scalars.len()));
        values.extend(parameters.iter().map(Literal::datum));
        for scalar in scalars {
            values.push(scalar.eval(&values, &arena, &*context)?);
        }
        let row = Row::pack(columns.iter().map(|column| values[*column]));
        Ok(Some(Box::new(std::iter::once(Ok((row, 1))))))
    }
}
