//! Finding the shapes that a row may belong to, without asking each.

use std::collections::{BTreeSet, HashMap};

use freshet_expr::{Context, Scalar};
use freshet_repr::{Arena, Datum, Row};

/// The columns that a filter fixes, and the values that it allows them. A filter that fixes none
/// allows the empty row.
pub struct Pinned {
    columns: Vec<usize>,
    values: Vec<Row>,
}

impl Pinned {
    pub fn by(filter: &Scalar, context: &dyn Context) -> Pinned {
        let values = |columns: &[usize]| {
            let key = Vec::from_iter(columns.iter().copied().map(Scalar::Column));
            let whole = |pins: Vec<Option<Row>>| {
                pins.into_iter().try_fold(Row::default(), |mut row, pin| {
                    row.append(pin?.as_ref());
                    Some(row)
                })
            };
            let all = freshet_query::alternatives(std::slice::from_ref(filter), &key, context);
            all.into_iter().map(whole).collect::<Option<Vec<Row>>>()
        };
        let columns = filter.support().into_iter().filter(|column| values(&[*column]).is_some());
        let columns = Vec::from_iter(columns);
        // Long lists of values are not combined with each other.
        let pinned = (1..=columns.len()).rev().find_map(|count| {
            let columns = columns[..count].to_vec();
            Some(Pinned { values: values(&columns)?, columns })
        });
        pinned.unwrap_or(Pinned { columns: Vec::new(), values: vec![Row::default()] })
    }
}

/// By columns and their values, the numbers of shapes.
#[derive(Default)]
pub struct Matcher(HashMap<Vec<usize>, HashMap<Row, BTreeSet<u64>>>);

impl Matcher {
    pub fn insert(&mut self, shape: u64, pinned: &Pinned) {
        let by_value = self.0.entry(pinned.columns.clone()).or_default();
        for value in &pinned.values {
            by_value.entry(value.clone()).or_default().insert(shape);
        }
    }

    pub fn remove(&mut self, shape: u64, pinned: &Pinned) {
        let Some(by_value) = self.0.get_mut(&pinned.columns) else { return };
        for value in &pinned.values {
            if by_value.get_mut(value).is_some_and(|it| it.remove(&shape) && it.is_empty()) {
                by_value.remove(value);
            }
        }
        if by_value.is_empty() {
            self.0.remove(&pinned.columns);
        }
    }

    pub fn candidates(&self, row: &[Datum<'_>], arena: &Arena) -> impl Iterator<Item = u64> {
        let found = self.0.iter().filter_map(move |(columns, by_value)| {
            by_value.get(&Row::pack(columns.iter().map(|column| row[*column].canonical(arena))))
        });
        found.flatten().copied()
    }
}
