//! Window functions and their frames.

mod aggregate;
mod frame;
mod function;
mod neighbourhood;
mod partition;
mod running;
mod share;

use freshet_repr::{Arena, Datum, Error, Result, Row, RowRef, Type, memory};
use serde::{Deserialize, Serialize};

pub(crate) use self::function::{Method, declare};
pub use self::neighbourhood::Neighbourhood;
use self::partition::Partition;
pub use self::running::{Sweep, Tally};
use crate::declaration::Body;
use crate::{Aggregate, ColumnOrder, Context, Function, Scalar};

/// A declared window function at concrete argument types. Stored as its name and signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WindowFunction(pub(crate) Function);

/// Calls that share a partitioning and an order. Each appends one column.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    pub partition_by: Vec<usize>,
    pub order_by: Vec<ColumnOrder>,
    pub calls: Vec<(WindowCall, Frame)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WindowCall {
    Function(WindowFunction, Vec<Scalar>),
    Aggregate(Aggregate),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
    pub exclusion: FrameExclusion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameUnits {
    Rows,
    Range,
    Groups,
}

/// Under `ROWS` and `GROUPS` the scalar is a constant `int8` offset. Under `RANGE` it is the edge
/// itself, computed from the current row (`key - offset` for an ascending `PRECEDING`), and is
/// compared with the sole order column.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameBound {
    UnboundedPreceding,
    Preceding(Scalar),
    CurrentRow,
    Following(Scalar),
    UnboundedFollowing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FrameExclusion {
    NoOthers,
    CurrentRow,
    Group,
    Ties,
}

impl Frame {
    pub fn offsets_mut(&mut self) -> impl Iterator<Item = &mut Scalar> {
        [&mut self.start, &mut self.end].into_iter().filter_map(|bound| match bound {
            FrameBound::Preceding(offset) | FrameBound::Following(offset) => Some(offset),
            FrameBound::UnboundedPreceding
            | FrameBound::CurrentRow
            | FrameBound::UnboundedFollowing => None,
        })
    }
}

/// From the start of the partition to the row.
impl Default for Frame {
    fn default() -> Frame {
        let (start, end) = (FrameBound::UnboundedPreceding, FrameBound::CurrentRow);
        Frame { units: FrameUnits::Rows, start, end, exclusion: FrameExclusion::NoOthers }
    }
}

impl WindowCall {
    /// `lag(value, offset)`, of whatever type.
    pub fn lag(value: Scalar, offset: i32) -> WindowCall {
        let mut declarations = crate::declarations_named("lag");
        let declaration = declarations.find(|it| it.parameters.len() == 2).expect("it is declared");
        let function = Function::new(declaration, vec![Type::Unknown, Type::Int4], Type::Unknown);
        let offset = Scalar::literal(Datum::Int(offset.into()), Type::Int4);
        WindowCall::Function(WindowFunction(function), vec![value, offset])
    }

    pub fn row_number() -> WindowCall {
        let function = Function::builtin("row_number", Vec::new(), Type::Int8, Vec::new());
        WindowCall::Function(WindowFunction(function), Vec::new())
    }
}

impl Window {
    /// Sorts one partition, given in any order, and returns its rows with the results appended.
    pub fn eval_partition(&self, rows: &[RowRef<'_>], context: &dyn Context) -> Result<Vec<Row>> {
        Partition::check_room(rows)?;
        let arena = Arena::new();
        self.eval_wanted(&Partition::new(rows, &self.order_by, &arena, context))
    }

    fn eval_wanted<'a>(&'a self, partition: &Partition<'a, '_>) -> Result<Vec<Row>> {
        let mut output = Vec::with_capacity(partition.wanted.len());
        for row in partition.wanted.clone() {
            memory::check()?;
            output.push(partition.packed(row).to_row());
        }
        for (call, frame) in &self.calls {
            let results = match call {
                WindowCall::Aggregate(aggregate) => partition.aggregate(aggregate, frame)?,
                WindowCall::Function(function, arguments) => {
                    let Body::Window(method) = function.declaration().body else {
                        return Err(Error::internal("a window calls another kind of function"));
                    };
                    partition.function(method, arguments, frame)?
                }
            };
            for (row, result) in output.iter_mut().zip(results) {
                memory::check()?;
                row.push(result);
            }
        }
        Ok(output)
    }
}
