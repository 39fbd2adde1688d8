//! `CREATE STAGE`.

use freshet_catalog::stage::Stage;
use freshet_catalog::{Item, Namespace, Operation, System, builtin};
use freshet_repr::{Result, bail};
use freshet_syntax::ast::ObjectName;
use freshet_syntax::syntax::NewName;

use crate::StatementBinder;

impl StatementBinder<'_> {
    pub(crate) fn create_stage(
        &mut self,
        name: &NewName,
        url: &str,
        connection: Option<&ObjectName>,
    ) -> Result<Option<Operation>> {
        let Some(place) = self.claim_in_schema(Namespace::Stage, name)? else { return Ok(None) };
        for role in [builtin::READ_SERVER_FILES, builtin::WRITE_SERVER_FILES]
            .iter()
            .filter(|_| connection.is_none())
        {
            self.authority.require_role(*role, "create a stage on the server's files")?;
        }
        self.context.upstreams.check_stage(url)?;
        if url.starts_with("s3:") != connection.is_some() {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "a stage has a CONNECTION if it is in S3, and only then"
            );
        }
        let connection =
            connection.map(|name| self.connection_to(System::Aws, name)).transpose()?;
        Ok(Some(self.create(place, Item::Stage(Stage { url: url.to_owned(), connection }))))
    }
}
