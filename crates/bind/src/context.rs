//! The session, as binding sees it.

use freshet_catalog::source::Upstreams;
use freshet_catalog::{Catalog, CatalogEnvironment, Contents, Object};
use freshet_expr::Context;
use freshet_repr::{ClusterId, Error, ObjectId, Result, Row, error};

use crate::Naming;
use crate::variables::Variables;

/// What binding needs from the session.
#[derive(Clone, Copy)]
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
    /// This and `cursors` are absent where there is no session.
    pub upstreams: Option<&'a dyn Upstreams>,
    pub contents: &'a dyn Contents,
    pub variables: Option<&'a dyn Variables>,
    pub cursors: Option<&'a dyn Cursors>,
}

pub trait Cursors {
    /// The stored key of the row of `table` that the cursor is on.
    fn current_key(&self, cursor: &str, table: &Object) -> Result<Row>;
}

impl<'a> BindContext<'a> {
    pub fn naming(&self) -> Naming<'a> {
        let BindContext { catalog, database, search_path, .. } = *self;
        let styles = self.context.styles();
        Naming { catalog, database, search_path, temporary_schema: "", styles }
    }

    pub fn upstreams(&self) -> Result<&'a dyn Upstreams> {
        self.upstreams.ok_or_else(|| Error::internal("other systems are out of reach"))
    }

    pub fn environment(&self, cluster: ClusterId) -> CatalogEnvironment<'a> {
        CatalogEnvironment { catalog: self.catalog, cluster, contents: self.contents }
    }

    pub fn session_cluster(&self) -> Result<ClusterId> {
        match self.catalog.get(ObjectId(self.cluster.0)) {
            Some(_) => Ok(self.cluster),
            None => Err(error!(UNDEFINED_OBJECT, "the session's cluster does not exist")
                .with_hint("Choose another with SET cluster.")),
        }
    }
}
