//! Extensions. The only one is there from the start.

use freshet_catalog::builtin;
use freshet_repr::{Result, bail, error};
use freshet_syntax::tree::NewName;

use crate::draft::Draft;

pub fn create(draft: &mut Draft<'_>, new: &NewName) -> Result<()> {
    let name = new.name.bare();
    if name != builtin::EXTENSION {
        bail!(FEATURE_NOT_SUPPORTED, "extension \"{name}\" is not available");
    }
    let taken = error!(DUPLICATE_OBJECT, "extension \"{name}\" already exists");
    draft.skip_or_fail(new.if_not_exists, taken)
}
