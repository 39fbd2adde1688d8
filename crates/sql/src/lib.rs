//! SQL text to statements to logical plans.

mod bind;
mod command;
mod parse;

pub use bind::bind_definition;
pub use command::*;
pub use parse::{Statement, parse};

use freshet_catalog::Catalog;
use freshet_expr::Context;
use freshet_repr::{ClusterId, Result, ShardId, Type};

/// What binding needs from the session.
pub struct BindContext<'a> {
    pub catalog: &'a Catalog,
    /// Schema names as in the setting, `$user` already replaced; `pg_catalog` is implied.
    pub search_path: &'a [String],
    pub cluster: ClusterId,
    pub context: &'a dyn Context,
    /// Gives an id that nothing has had, for an object, collection or shard.
    pub new_id: &'a dyn Fn() -> u64,
    pub shard_rows: &'a dyn Fn(ShardId) -> Option<u64>,
}

/// Resolves names and types. `parameters` has the declared types, with `Type::Unknown` for those to
/// infer, and may be too short; `None` means that the statement can have no parameters.
pub fn bind(
    _statement: &Statement,
    _parameters: Option<&[Type]>,
    _context: &BindContext<'_>,
) -> Result<Bound> {
    todo!()
}
