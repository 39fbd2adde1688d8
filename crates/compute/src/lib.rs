//! Physical plans rendered as dataflows on timely workers, and the protocol that drives them.

mod arrangement;
mod evaluator;
mod export;
pub mod protocol;
mod render;
mod stamp;
mod worker;
mod workers;

pub use workers::Workers;
