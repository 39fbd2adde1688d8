//! Extensions. The only one is there from the start.

use freshet_catalog::builtin;
use freshet_repr::{Result, bail, error};

use crate::draft::Draft;

pub fn create(draft: &mut Draft<'_>, name: &str, if_not_exists: bool) -> Result<()> {
    if name != builtin::EXTENSION {
        bail!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" is not available");
    }
    draft.skip_or_fail(
        if_not_exists,
        error!(DUPLICATE_OBJECT, "extension \"{name}\" already exists"),
    )
}
