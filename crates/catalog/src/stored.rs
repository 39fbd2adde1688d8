//! The stored form of a catalog entry: a version byte, then the object as JSON.

use freshet_repr::{EnumType, Error, Result, bail, error};
use serde::Deserialize;

use crate::Object;

/// Covers the entry and the plan inside it.
pub const VERSION: u8 = 1;

pub fn encode(object: &Object) -> Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, object).map_err(Error::internal)?;
    Ok(bytes)
}

pub fn decode(bytes: &[u8]) -> Result<Object> {
    let json = match bytes {
        [VERSION, json @ ..] => json,
        [version, ..] if *version > VERSION => bail!(
            FEATURE_NOT_SUPPORTED,
            "a catalog entry has format {version}, and this server reads up to {VERSION}"
        ),
        _ => bail!(DATA_CORRUPTED, "a catalog entry has no valid format version"),
    };
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    // The binder bounds the depth of a plan, above the default limit.
    deserializer.disable_recursion_limit();
    Object::deserialize(&mut deserializer)
        .map_err(|cause| error!(DATA_CORRUPTED, "a catalog entry cannot be read: {cause}"))
}

/// The object with `new` wherever it has the type `old`, if it has. The stored form is the one
/// walk that reaches every column, expression and plan. No text in it can be mistaken for a type,
/// since text has its quotes escaped.
pub fn with_type_replaced(
    object: &Object,
    old: &EnumType,
    new: &EnumType,
) -> Result<Option<Object>> {
    let [old, new] = [old, new].map(|ty| serde_json::to_string(ty).map_err(Error::internal));
    let (entry, old) = (String::from_utf8(encode(object)?).map_err(Error::internal)?, old?);
    entry.contains(&old).then(|| decode(entry.replace(&old, &new?).as_bytes())).transpose()
}

#[cfg(test)]
mod tests;
