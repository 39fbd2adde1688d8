//! The stored form of a catalog entry: a version byte, then the object as JSON.

use freshet_plan::physical::{PinnedPlan, Plan};
use freshet_repr::{EnumType, Error, Result, bail, error};
use serde::de::DeserializeOwned;

use crate::Object;

/// Covers the entry and the plan inside it.
pub const VERSION: u8 = 1;

pub fn encode(object: &Object) -> Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, object).map_err(Error::internal)?;
    Ok(bytes)
}

pub fn decode(bytes: &[u8]) -> Result<Object> {
    parse(bytes)
}

/// For the entry of a materialized view or index that [`decode`] refuses with `cause`: the object,
/// with a plan that only fails.
pub fn decode_without_plan(bytes: &[u8], cause: &Error) -> Option<Object> {
    let mut entry: serde_json::Value = parse(bytes).ok()?;
    let item = entry.get_mut("item")?.as_object_mut()?.values_mut().next()?;
    let parts = vec![0; item.get("group").and_then(|it| it.as_array()).map_or(0, Vec::len)];
    let plan = item.get_mut("plan")?;
    let time_zone = plan.get("time_zone").and_then(|it| it.as_str()).unwrap_or("UTC").to_owned();
    let (root, relies_on) = (Plan::Fail(cause.clone()), Vec::new());
    *plan = serde_json::to_value(PinnedPlan { root, time_zone, relies_on, parts }).ok()?;
    decode(&[&[VERSION][..], &serde_json::to_vec(&entry).ok()?].concat()).ok()
}

/// How deep the JSON of an entry nests.
pub fn depth(bytes: &[u8]) -> usize {
    let (mut bytes, mut is_text, mut depth, mut deepest) = (bytes.iter(), false, 0usize, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_text = !is_text,
            b'[' | b'{' if !is_text => depth += 1,
            b']' | b'}' if !is_text => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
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
    T::deserialize(&mut deserializer)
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
