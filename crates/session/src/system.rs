//! System relations.

use std::sync::Arc;

use freshet_coordinator::{Config, Coordinator};

/// Opens the data folder and starts its views. Needs a large stack, as sessions do.
pub fn open(_config: Config) -> freshet_repr::Result<Arc<Coordinator>> {
    todo!()
}
