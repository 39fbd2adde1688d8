//! What a bound `ALTER` asks the session to do.

use std::sync::Arc;

use freshet_catalog::{Object, Operation};
use freshet_expr::Scalar;
use freshet_repr::ObjectId;

#[derive(Clone, Debug)]
pub enum AlterStep {
    Catalog(Vec<Operation>),
    /// Replaces a table by one with a new collection over the same shard.
    Revise {
        table: Arc<Object>,
        rewrite: Option<Rewrite>,
    },
    /// Fails if a row has NULL in this column.
    RequireValues {
        table: ObjectId,
        column: usize,
    },
    /// Fails if a value in this column violates its domain.
    RequireDomain {
        table: ObjectId,
        column: usize,
    },
    /// Waits until some dataflow runs the plan that `object` has just been given, and has caught
    /// up: that of its `replacement`, or a new one.
    AwaitPlan {
        object: ObjectId,
        replacement: Option<ObjectId>,
    },
    /// From here on the view yields other rows, so the transaction cannot read what is maintained of it.
    Redefine(ObjectId),
    /// Gives each new table and sequence the contents of the object that it is a copy of.
    CopyContents(Vec<(Arc<Object>, ObjectId)>),
    /// Waits until its source has made the table like the one upstream.
    RefreshSchema(Arc<Object>),
    /// Fails if other sessions use the database, unless `force` ends them.
    Vacate {
        database: Arc<Object>,
        force: bool,
    },
    /// `SET` for a database or role. Without values it resets, and without a name it resets all.
    Configure {
        object: ObjectId,
        name: Option<String>,
        values: Vec<String>,
    },
}

/// How a table's rows are written anew.
#[derive(Clone, Debug)]
pub struct Rewrite {
    /// The new row from the old one. A new row id is left out.
    pub values: Vec<Scalar>,
    /// The constraint that two rows with one key violate.
    pub key_name: String,
}
