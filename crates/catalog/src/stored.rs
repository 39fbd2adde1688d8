//! The stored catalog. An entry is a version byte, then one object as JSON.
//!
//! The JSON is that of the types in [`object`] and [`plan`], not of those in memory. Take a table
//! with a column `m mood`. In memory the column has the whole definition of `mood`; its entry has
//! `{"user":20000}`, and [`open`] looks that id up. Entries of an earlier version pass through the
//! steps of [`upgrade`] first, so nothing else knows more than one format.

mod copy;
mod form;
mod object;
mod plan;
mod types;
mod upgrade;

use std::collections::BTreeMap;

use freshet_expr::Package;
use freshet_plan::physical::Plan;
use freshet_repr::{Error, ObjectId, Result, Type, bail, error, stack};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::form::Form;
use self::types::UserTypes;
use crate::{Catalog, Item, Object, SealingKey};

pub use self::upgrade::{FIRST_WITH_ENUM_KEYS, VERSION};

/// What a set of entries holds.
#[derive(Debug)]
pub struct Opened {
    pub objects: Vec<Object>,
    /// The version that the entries had.
    pub version: u8,
    /// All entries in the present format, if they had another. Store them in one write.
    pub upgraded: Vec<(ObjectId, Vec<u8>)>,
    /// The objects whose plan could not be read, and why. Each has a plan that only fails.
    pub unplanned: Vec<(ObjectId, Error)>,
}

pub fn encode(object: &Object) -> Result<Vec<u8>> {
    write(&object::Object::of(object))
}

/// Reads entries that were written together, and so have one version.
pub fn open(entries: &[impl AsRef<[u8]>], key: &SealingKey) -> Result<Opened> {
    let mut entries = Vec::from_iter(entries.iter().map(AsRef::as_ref));
    let version = version_of(&entries)?;
    entries.iter().for_each(|entry| stack::make_room_for_stored(depth(entry)));
    let mut upgraded = Vec::new();
    if version < VERSION {
        let json = entries.iter().map(|entry| parse(entry)).collect::<Result<_>>()?;
        for entry in upgrade::run(version, json, key)? {
            upgraded.push((id_of(&entry)?, write(&entry)?));
        }
        entries = upgraded.iter().map(|(_, entry)| &**entry).collect();
    }

    let mut parsed = Vec::from_iter(entries.iter().map(|it| (parse::<object::Object>(it), *it)));
    let ranks = type_ranks(
        parsed.iter().filter_map(|(stored, _)| stored.as_ref().ok()?.as_type()).collect(),
    );
    parsed.sort_by_key(|(stored, _)| {
        stored.as_ref().ok().and_then(|it| it.as_type()).map_or(usize::MAX, |it| ranks[&it.0])
    });
    let (mut types, mut objects, mut unplanned) = (UserTypes::default(), Vec::new(), Vec::new());
    for (stored, entry) in parsed {
        let object = stored.and_then(|it| it.load(&mut types)).or_else(|cause| {
            let object = with_failing_plan(entry, &cause, &mut types);
            object.ok_or(cause.clone()).inspect(|object| unplanned.push((object.id, cause)))
        })?;
        if let Item::Type(_) = object.item {
            types.catalog.insert(object.clone().into());
        }
        objects.push(object);
    }
    Ok(Opened { objects, version, upgraded, unplanned })
}

/// An order in which each type comes after those that its fields have.
fn type_ranks(mut waiting: BTreeMap<ObjectId, &[ObjectId]>) -> BTreeMap<ObjectId, usize> {
    let mut ranks = BTreeMap::new();
    while let Some(first) = waiting.keys().next().copied() {
        let mut path = Vec::from_iter(waiting.remove_entry(&first));
        while let Some((id, needed)) = path.last().copied() {
            match needed.iter().find_map(|other| waiting.remove_entry(other)) {
                Some(next) => path.push(next),
                None => {
                    ranks.insert(id, ranks.len());
                    path.pop();
                }
            }
        }
    }
    ranks
}

/// An object of a [`Package`]. It lacks all that has no bearing on a result.
pub fn package_entry(object: &Object) -> Result<String> {
    let bare = Object::builtin(object.id, object.parent, &object.name, object.item.clone());
    let depends_on = if matches!(object.item, Item::Type(_)) {
        object.depends_on.clone()
    } else {
        Default::default()
    };
    String::from_utf8(encode(&Object { depends_on, ..bare })?).map_err(Error::internal)
}

impl Catalog {
    /// One that has only the package's objects.
    pub fn of_package(package: &Package) -> Result<Catalog> {
        let mut parsed = package
            .entries
            .iter()
            .map(|it| parse::<object::Object>(it.as_bytes()))
            .collect::<Result<Vec<_>>>()?;
        let ranks = type_ranks(parsed.iter().filter_map(object::Object::as_type).collect());
        parsed.sort_by_key(|stored| stored.as_type().map_or(usize::MAX, |it| ranks[&it.0]));
        let mut types = UserTypes::default();
        for stored in parsed {
            let object: Object = stored.load(&mut types)?;
            types.catalog.insert(object.into());
        }
        Ok(types.catalog)
    }
    /// A type that was taken from an earlier catalog, with this one's definitions.
    pub fn relinked_type(&self, ty: &Type) -> Result<Type> {
        types::Type::of(ty).load(&mut UserTypes::of(self.clone()))
    }

    /// The object with this catalog's definition of each user type. `None` unless it has type `id`.
    pub fn relinked(&self, object: &Object, id: ObjectId) -> Result<Option<Object>> {
        let mut types = UserTypes::of(self.clone());
        let relinked: Object = object::Object::of(object).load(&mut types)?;
        Ok(types.found.contains(&id).then_some(relinked))
    }
}

fn version_of(entries: &[&[u8]]) -> Result<u8> {
    let versions = || entries.iter().map(|entry| entry.first().copied().unwrap_or(0));
    match versions().max().unwrap_or(VERSION) {
        newest if newest > VERSION => bail!(
            FEATURE_NOT_SUPPORTED,
            "a catalog entry has format {newest}, and this server reads up to {VERSION}"
        ),
        newest if versions().all(|it| it == newest && it > 0) => Ok(newest),
        _ => bail!(DATA_CORRUPTED, "a catalog entry has no valid format version"),
    }
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!(DATA_CORRUPTED, "a catalog entry cannot be read: {cause}")
}

fn id_of(entry: &Value) -> Result<ObjectId> {
    entry["id"].as_u64().map(ObjectId).ok_or_else(|| unreadable("it has no id"))
}

fn write(json: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = vec![VERSION];
    serde_json::to_writer(&mut bytes, json).map_err(Error::internal)?;
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(entry: &[u8]) -> Result<T> {
    let mut deserializer = serde_json::Deserializer::from_slice(&entry[1..]);
    // The binder bounds the depth of a plan, above the default limit.
    deserializer.disable_recursion_limit();
    T::deserialize(&mut deserializer).map_err(unreadable)
}

/// For the entry of a materialized view or index.
fn with_failing_plan(entry: &[u8], cause: &Error, types: &mut UserTypes<'_>) -> Option<Object> {
    let mut entry: Value = parse(entry).ok()?;
    let item = entry.get_mut("item")?.as_object_mut()?.values_mut().next()?;
    let parts = vec![0; item.get("group").and_then(Value::as_array).map_or(0, Vec::len)];
    let time_zone = item.get("plan")?["time_zone"].as_str().unwrap_or("UTC");
    let root = plan::Plan::of(&Plan::Fail(cause.clone()));
    item["plan"] = serde_json::json!({
        "root": root, "time_zone": time_zone, "relies_on": [], "parts": parts
    });
    serde_json::from_value::<object::Object>(entry).ok()?.load(types).ok()
}

/// How deep the JSON of an entry nests.
fn depth(entry: &[u8]) -> usize {
    let (mut bytes, mut is_text, mut depth, mut deepest) = (entry[1..].iter(), false, 0usize, 0);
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

#[cfg(test)]
mod tests;
