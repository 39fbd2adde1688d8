//! What the server does before it lets in its first session.

use std::sync::Arc;

use freshet_catalog::{Catalog, Object};
use freshet_coordinator::{Config, Coordinator};
use freshet_expr::FixedContext;
use freshet_repr::Result;

use crate::transaction::Transaction;

/// Opens the data folder and starts its views. Needs a large stack, as sessions do.
pub fn open(config: Config) -> Result<Arc<Coordinator>> {
    let planner = |catalog: &Catalog, object: &Object| {
        freshet_ddl::replan(catalog, object, &(), &FixedContext::default())
    };
    let coordinator = Coordinator::open(
        &config,
        freshet_system::objects()?,
        &planner,
        crate::sources::schema::revise,
    )?;
    crate::temporary::drop_leftovers(&coordinator)?;

    Transaction::upgrade_partitions(&coordinator)?;
    Transaction::upgrade_collations(&coordinator);
    freshet_system::warn_of_mutable_expressions(&coordinator.catalog());
    Ok(coordinator)
}
