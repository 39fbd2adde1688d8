//! Partitioned tables. Leaves store the rows, by row id. Each table above them has a shard that is the
//! union of its leaves, so that whoever reads one need not know of the others.

mod hash;
mod heir;

use std::cell::Cell;
use std::cmp::Ordering;
use std::sync::Arc;

use freshet_expr::{FixedContext, Scalar};
use freshet_repr::{Arena, Datum, ObjectId, Result, TimeZone};

use crate::{Catalog, Item, Object};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Range,
    List,
    Hash,
}

/// `PARTITION BY`.
#[derive(Clone, Debug)]
pub struct Partitioning {
    pub strategy: Strategy,
    pub key: Vec<Scalar>,
    /// The `TimeZone` in which a key that is not immutable is evaluated.
    pub time_zone: Option<String>,
}

/// `PARTITION OF`. Its columns are the parent's, by name.
#[derive(Clone, Debug)]
pub struct Partition {
    pub parent: ObjectId,
    pub bound: Bound,
}

/// Its values are literals.
#[derive(Clone, Debug)]
pub enum Bound {
    Default,
    List(Vec<Scalar>),
    Range { from: Vec<Limit>, to: Vec<Limit> },
    Hash { modulus: u32, remainder: u32 },
}

#[derive(Clone, Debug)]
pub enum Limit {
    Min,
    Value(Scalar),
    Max,
}

impl Partitioning {
    pub fn zone_name(&self) -> &str {
        self.time_zone.as_deref().unwrap_or("UTC")
    }
}

impl Strategy {
    pub fn word(self) -> &'static str {
        ["range", "list", "hash"][self as usize]
    }
}

impl Limit {
    /// It sorts as the limit does.
    pub fn rank(&self) -> (Ordering, Option<Datum<'_>>) {
        match self {
            Limit::Min => (Ordering::Less, None),
            Limit::Value(value) => (Ordering::Equal, value.as_literal()),
            Limit::Max => (Ordering::Greater, None),
        }
    }

    pub fn compare(a: &[Limit], b: &[Limit]) -> Ordering {
        a.iter().map(Limit::rank).cmp(b.iter().map(Limit::rank))
    }
}

impl Bound {
    /// False for a default partition.
    fn holds(&self, key: &[Datum<'_>], hash: u64) -> bool {
        let ranks = || key.iter().map(|value| (Ordering::Equal, Some(*value)));
        match self {
            Bound::Default => false,
            Bound::List(values) => {
                values.iter().any(|value| value.as_literal() == key.first().copied())
            }
            Bound::Range { from, to } => {
                !key.iter().any(Datum::is_null)
                    && ranks().ge(from.iter().map(Limit::rank))
                    && ranks().lt(to.iter().map(Limit::rank))
            }
            Bound::Hash { modulus, remainder } => {
                hash % u64::from(*modulus) == u64::from(*remainder)
            }
        }
    }

    pub fn overlaps(&self, other: &Bound) -> bool {
        match (self, other) {
            (Bound::List(values), _) => {
                values.iter().filter_map(Scalar::as_literal).any(|value| other.holds(&[value], 0))
            }
            (Bound::Range { from, to }, Bound::Range { from: start, to: end }) => {
                Limit::compare(from, end).is_lt() && Limit::compare(start, to).is_lt()
            }
            (
                Bound::Hash { modulus: a, remainder: x },
                Bound::Hash { modulus: b, remainder: y },
            ) => x % a.min(b) == y % a.min(b),
            _ => matches!((self, other), (Bound::Default, Bound::Default)),
        }
    }
}

/// Finds the partition of a row, one level down.
pub struct Router<'a> {
    pub partitioning: &'a Partitioning,
    pub partitions: Vec<(&'a Arc<Object>, &'a Bound)>,
    pub default: Option<&'a Arc<Object>>,
    /// Rows tend to come in runs, so the search starts at the last find.
    last: Cell<usize>,
    context: Result<FixedContext>,
}

impl<'a> Router<'a> {
    pub fn key<'r>(&self, row: &[Datum<'r>], arena: &'r Arena) -> Result<Vec<Datum<'r>>>
    where
        'a: 'r,
    {
        let context = self.context.as_ref().map_err(Clone::clone)?;
        self.partitioning.key.iter().map(|part| part.eval(row, arena, context)).collect()
    }

    pub fn find(&self, key: &[Datum<'_>]) -> Option<&'a Arc<Object>> {
        let hash = if self.partitioning.strategy == Strategy::Hash { hash::of_key(key) } else { 0 };
        let mut order = (self.last.get()..self.partitions.len()).chain(0..self.last.get());
        let found = order
            .find(|at| self.partitions[*at].1.holds(key, hash))
            .inspect(|at| self.last.set(*at));
        found.map(|at| self.partitions[at].0).or(self.default)
    }
}

impl Item {
    pub fn partitioning(&self) -> Option<&Partitioning> {
        self.table()?.partitioning.as_deref()
    }

    pub fn partition(&self) -> Option<&Partition> {
        self.table()?.partition.as_deref()
    }

    pub fn is_in_tree(&self) -> bool {
        self.partitioning().is_some() || self.partition().is_some()
    }
}

/// For each column of `table`, its index in another table of the same tree.
pub fn places_in(other: &Object, table: &Object) -> Vec<usize> {
    let (others, own) = (other.item.columns(), table.item.columns());
    let place = |(at, name): (usize, &String)| match others.get(at) {
        Some(same) if same.name == *name => at,
        _ => others.iter().position(|it| it.name == *name).unwrap_or(at),
    };
    own.iter().map(|column| &column.name).enumerate().map(place).collect()
}

impl Catalog {
    pub fn router<'a>(&'a self, table: &'a Object) -> Option<Router<'a>> {
        let partitioning = table.item.partitioning()?;
        let partitions = Vec::from_iter(
            self.partitions(table.id).filter_map(|it| Some((it, &it.item.partition()?.bound))),
        );
        let default =
            partitions.iter().find(|(_, bound)| matches!(bound, Bound::Default)).map(|(it, _)| *it);
        let context =
            TimeZone::parse(partitioning.zone_name()).map(|time_zone| FixedContext { time_zone });
        Some(Router { partitioning, partitions, default, last: Cell::new(0), context })
    }

    pub fn parent_table(&self, table: &Object) -> Option<&Arc<Object>> {
        self.get(table.item.partition()?.parent)
    }

    /// The table and all above it, upwards.
    pub fn lineage(&self, table: ObjectId) -> impl Iterator<Item = &Arc<Object>> {
        std::iter::successors(self.get(table), |table| self.parent_table(table))
    }

    /// The table and all beneath it, level by level.
    pub fn tree(&self, table: ObjectId) -> Vec<&Arc<Object>> {
        let (mut tables, mut done) = (Vec::from_iter(self.get(table)), 0);
        while let Some(id) = tables.get(done).map(|it| it.id) {
            tables.extend(self.partitions(id));
            done += 1;
        }
        tables
    }

    /// The leaf for a row of `table`.
    pub fn leaf_for<'a>(
        &'a self,
        table: &'a Object,
        row: &[Datum<'_>],
    ) -> Result<Option<&'a Object>> {
        let (mut at, arena) = (table, Arena::new());
        while let Some(router) = self.router(at) {
            let values = Vec::from_iter(places_in(table, at).into_iter().map(|place| row[place]));
            let Some(next) = router.find(&router.key(&values, &arena)?) else {
                return Ok(None);
            };
            at = next;
        }
        Ok(Some(at))
    }
}
