//! SQL text to statements to logical plans.

mod alteration;
mod bind;
mod command;
mod load;
#[cfg(test)]
mod mutation_tests;
pub mod naming;
mod parse;
mod password;
mod statement;
mod view_sql;
mod write;

pub use alteration::{AlterStep, Rewrite};
pub use bind::{BoundShape, ShapeText, bind_definition, bind_shape, system_view};
pub use command::*;
pub use load::*;
pub use naming::Naming;
pub use parse::{Statement, keywords, parse};
pub use password::{Verifier, verifier_for};
pub use statement::{bind, replan};
pub use view_sql::view_sql;
pub use write::*;

use freshet_catalog::Catalog;
use freshet_catalog::source::Upstreams;
use freshet_expr::Context;
use freshet_repr::{ClusterId, ObjectId, ShardId};

/// What binding needs from the session.
pub struct BindContext<'a> {
    pub catalog: &'a Catalog,
    pub database: ObjectId,
    /// The current user, and the one who can choose it with `SET ROLE`.
    pub role: ObjectId,
    pub session_role: ObjectId,
    /// Schema names as in the setting, `$user` already replaced; `pg_catalog` is implied.
    pub search_path: &'a [String],
    /// The catalog lacks it if the session's cluster has been dropped.
    pub cluster: ClusterId,
    pub context: &'a dyn Context,
    /// Gives an id that nothing has had, for an object, collection or shard.
    pub new_id: &'a dyn Fn() -> u64,
    pub upstreams: &'a dyn Upstreams,
    pub shard_rows: &'a dyn Fn(ShardId) -> Option<u64>,
}
