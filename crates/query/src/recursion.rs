//! Loops.

mod delta;
pub mod mutual;
pub mod standard;
mod symmetric_join;
mod variable;
