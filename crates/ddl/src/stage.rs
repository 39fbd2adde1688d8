//! Stages: named places for files, on the server or in S3.

use freshet_bind::Naming;
use freshet_catalog::stage::Stage;
use freshet_catalog::{Item, Namespace, System, builtin};
use freshet_repr::quote::quote_string;
use freshet_repr::{Result, bail};
use freshet_syntax::tree::{NewName, ObjectName};

use crate::connection::connection_to;
use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at};
use crate::object::show::qualified_name;

pub fn create(
    draft: &mut Draft<'_>,
    name: &NewName,
    url: &str,
    connection: Option<&ObjectName>,
) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Stage, name)? else { return Ok(()) };
    if connection.is_none() {
        for role in [builtin::READ_SERVER_FILES, builtin::WRITE_SERVER_FILES] {
            draft.authority.require_role(role, "create a stage on the server's files")?;
        }
    }
    draft.session.upstreams()?.check_stage(url)?;
    if url.starts_with("s3:") != connection.is_some() {
        bail!(INVALID_OBJECT_DEFINITION, "a stage has a CONNECTION if it is in S3, and only then");
    }
    let connection = connection.map(|name| connection_to(draft, System::Aws, name)).transpose()?;
    create_at(draft, place, Item::Stage(Stage { url: url.to_owned(), connection }))
}

pub fn sql(naming: Naming<'_>, name: &str, Stage { url, connection }: &Stage) -> String {
    let connection = connection.map(|id| format!(" CONNECTION = {}", qualified_name(naming, id)));
    format!("CREATE STAGE {name} URL = {}{}", quote_string(url), connection.unwrap_or_default())
}
