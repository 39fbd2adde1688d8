//! Loops.

mod additions;
mod growing_join;
pub mod mutual;
pub mod standard;
mod variable;
