//! `percent_rank`, `cume_dist` and `ntile`, as functions of a row's position and the size of its partition.

use freshet_repr::{Datum, Type};

use super::{Frame, FrameBound, FrameUnits, Method, WindowCall, WindowFunction};
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::{Aggregate, Function, Scalar};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        internal "percent_rank_of" (rank: Int8, rows: Int8) -> Float8 {
            rank.saturating_sub(1) as f64 / rows.saturating_sub(1).max(1) as f64
        }
        internal "cume_dist_of" (through: Int8, rows: Int8) -> Float8 { through as f64 / rows as f64 }
        // A dataflow also pairs rows with sizes that they never have together, and then takes that back.
        internal "ntile_of" (number: Int8, rows: Int8, buckets: Int4) -> Int4 {
            let row = number.clamp(1, rows.max(1)) as usize - 1;
            tile(row, rows.max(1) as usize, buckets.max(1) as usize) as i32
        }
    }
}

/// The first buckets each take one of the rows that do not divide evenly.
pub(super) fn tile(row: usize, rows: usize, buckets: usize) -> i64 {
    let (size, larger) = (rows / buckets, rows % buckets);
    let bucket = if row < larger * (size + 1) { row / (size + 1) } else { (row - larger) / size };
    bucket as i64 + 1
}

impl WindowCall {
    /// `count(*)` up to `end`.
    pub fn count_through(end: FrameBound) -> (WindowCall, Frame) {
        let frame = Frame { units: FrameUnits::Range, end, ..Frame::default() };
        (WindowCall::Aggregate(Aggregate::count_rows()), frame)
    }

    /// If it is one of those: the call that gives the position, and its result from that and the size.
    pub fn as_share(
        &self,
        position: Scalar,
        rows: Scalar,
    ) -> Option<((WindowCall, Frame), Scalar)> {
        let WindowCall::Function(_, arguments) = self else { return None };
        let mut types = vec![Type::Int8; 2];
        let (call, name, returns) =
            match (self.method()?, arguments.first().and_then(Scalar::as_literal)) {
                (Method::PercentRank, _) => {
                    let rank = WindowFunction(Function::builtin(
                        "rank",
                        Vec::new(),
                        Type::Int8,
                        Vec::new(),
                    ));
                    (
                        (WindowCall::Function(rank, Vec::new()), Frame::default()),
                        "percent_rank_of",
                        Type::Float8,
                    )
                }
                (Method::CumeDist, _) => (
                    WindowCall::count_through(FrameBound::CurrentRow),
                    "cume_dist_of",
                    Type::Float8,
                ),
                (Method::Ntile, Some(Datum::Int(1..))) => {
                    types.push(Type::Int4);
                    ((WindowCall::row_number(), Frame::default()), "ntile_of", Type::Int4)
                }
                _ => return None,
            };
        let arguments = [position, rows].into_iter().chain(arguments.iter().cloned()).collect();
        Some((call, Scalar::Call(Function::builtin(name, types, returns, Vec::new()), arguments)))
    }
}
