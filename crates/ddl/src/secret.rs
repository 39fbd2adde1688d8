//! Secrets. The catalog holds them only sealed.

use freshet_catalog::{Namespace, Object, Secret};
use freshet_repr::Result;
use freshet_syntax::tree::NewName;

use crate::draft::Draft;
use crate::object::create::{claim_in_schema, new_object};

pub fn create(draft: &mut Draft<'_>, name: &NewName, value: &Secret) -> Result<()> {
    let place = claim_in_schema(draft, Namespace::Secret, name)?;
    let sealed = draft.catalog.seal(value)?;
    let Some(place) = place else { return Ok(()) };
    // The statement's text holds the value.
    let secret = Object { create_sql: String::new(), ..new_object(draft, place, sealed) };
    draft.create(secret)
}

pub fn alter(draft: &mut Draft<'_>, secret: &Object, value: &Secret) -> Result<()> {
    let sealed = draft.catalog.seal(value)?;
    draft.change(secret.id, |it| it.item = sealed)
}

pub fn sql(name: &str) -> String {
    format!("CREATE SECRET {name} AS '********'")
}
