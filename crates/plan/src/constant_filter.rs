//! The constants by which a plan picks its rows of a table.

use freshet_expr::{Comparison, Mfp, Scalar, Volatility};
use freshet_repr::{Arena, CollectionId, Row};

use crate::physical::{PinnedPlan, Plan};
use crate::predicate::reads_columns;

/// The rows whose `key` has one of the `values`, which are canonical.
#[derive(Clone)]
pub struct ConstantFilter {
    pub key: Vec<Scalar>,
    pub values: Vec<Row>,
}

impl ConstantFilter {
    fn of(mfp: &Mfp) -> Option<ConstantFilter> {
        let mut tests = Vec::from_iter(mfp.filters().filter_map(|term| {
            let (part, values) = match term {
                Scalar::Compare(Comparison::Eq, left, right) => match (&**left, &**right) {
                    (part, Scalar::Literal(it)) | (Scalar::Literal(it), part) => {
                        (part, std::slice::from_ref(&it.value))
                    }
                    _ => return None,
                },
                Scalar::InSet(part, _, values) => (&**part, &values[..]),
                _ => return None,
            };
            let is_of_row = reads_columns(part) && part.width() <= mfp.input_arity;
            (is_of_row && part.volatility() == Volatility::Immutable).then_some((part, values))
        }));
        tests.sort();
        let (mut filter, arena) =
            (ConstantFilter { key: Vec::new(), values: vec![Row::default()] }, Arena::new());
        for (part, values) in tests {
            // Two lists would multiply.
            if filter.values.len() == 1 || values.len() == 1 {
                let longer = |(start, value): (&Row, &Row)| {
                    Row::pack(start.iter().chain([value.as_ref().first().canonical(&arena)]))
                };
                let pairs =
                    filter.values.iter().flat_map(|start| values.iter().map(move |it| (start, it)));
                filter.values = pairs.map(longer).collect();
                filter.key.push(part.clone());
            }
        }
        (!filter.key.is_empty()).then_some(filter)
    }
}

impl PinnedPlan {
    /// A row of `input` that passes none of these has no effect. `None` if any row may have one.
    pub fn constant_filters(&self, input: CollectionId) -> Option<Vec<ConstantFilter>> {
        self.reading_passes(input)?.into_iter().map(|(_, mfp)| ConstantFilter::of(mfp)).collect()
    }

    /// The operators that read `input`, with their steps, if they are all passes.
    pub fn reading_passes(&self, input: CollectionId) -> Option<Vec<(&Plan, &Mfp)>> {
        let (operators, read) = (self.operators(), Plan::Get(input));
        let passes = Vec::from_iter(operators.iter().filter_map(|node| match node {
            Plan::Mfp { input, mfp } if **input == read => Some((*node, mfp)),
            _ => None,
        }));
        (passes.len() == operators.iter().filter(|node| ***node == read).count()).then_some(passes)
    }
}
