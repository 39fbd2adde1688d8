//! Scalar, aggregate, window and table functions.

mod aggregate;
mod context;
mod function;
mod mfp;
mod order;
mod scalar;
mod table;
mod window;

pub use aggregate::{Accumulator, Aggregate, AggregateFunction, Maintenance};
pub use context::{Context, FixedContext};
pub use function::{CastContext, Function, Resolved, Routine, Volatility};
pub use function::{cast, common_type, resolve_function, resolve_operator};
pub use mfp::Mfp;
pub use order::{ColumnOrder, compare_rows};
pub use scalar::{Comparison, Literal, Scalar};
pub use table::TableFunction;
pub use window::{
    Frame, FrameBound, FrameExclusion, FrameUnits, Window, WindowCall, WindowFunction,
};
