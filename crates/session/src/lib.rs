//! A client's transaction, settings and statements.

mod subscription;
mod system;
mod transaction;

pub use freshet_coordinator::{Config, Coordinator};
pub use system::open;
