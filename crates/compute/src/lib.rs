//! Physical plans rendered as dataflows on timely workers, and the protocol that drives them.

mod allowance;
mod arrangement;
mod evaluator;
mod export;
mod memory;
pub mod protocol;
pub mod remote;
mod render;
mod sieve;
mod stamp;
mod stopwatch;
mod threads;
mod worker;
mod workers;

pub use memory::Memory;
pub use sieve::{Sieve, Sifter};
pub use workers::Workers;
