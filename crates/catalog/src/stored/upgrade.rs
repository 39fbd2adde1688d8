//! The steps from each version of the stored catalog to the next.
//!
//! A step edits the JSON of all entries, and names none of the stored types, so it never changes
//! again. A folder of version 3 gets the steps from the third on, and the result is stored in one
//! write. A crash before that write repeats them.

use freshet_repr::{Result, stack};
use serde_json::{Value, json};

use crate::{SealingKey, Secret};

type Step = fn(&mut Upgrade<'_>) -> Result<()>;

/// The first leads from version 1 to 2. Append only.
const STEPS: &[Step] = &[
    add_omitted_fields,
    seal_secrets,
    refer_to_types_by_id,
    give_labels_values,
    add_kafka_options,
    number_upstream_columns,
    allow_unique_view_indexes,
];

/// Covers an entry and the plan inside it.
pub const VERSION: u8 = 1 + STEPS.len() as u8;

/// Beside an earlier catalog, the stored keys that have an enum are those of storage format 1.
pub const FIRST_WITH_ENUM_KEYS: u8 = 5;

/// The whole catalog.
struct Upgrade<'a> {
    entries: Vec<Value>,
    key: &'a SealingKey,
}

impl Upgrade<'_> {
    /// The value at a JSON pointer, in each entry that has one that is not null.
    fn each(&mut self, pointer: &str) -> impl Iterator<Item = &mut Value> {
        self.entries.iter_mut().filter_map(|it| it.pointer_mut(pointer)).filter(|it| !it.is_null())
    }
}

pub fn run(version: u8, entries: Vec<Value>, key: &SealingKey) -> Result<Vec<Value>> {
    let mut upgrade = Upgrade { entries, key };
    STEPS[usize::from(version) - 1..].iter().try_for_each(|step| step(&mut upgrade))?;
    Ok(upgrade.entries)
}

fn add_omitted_fields(catalog: &mut Upgrade<'_>) -> Result<()> {
    for (pointer, field, value) in [
        ("", "paused_at", Value::Null),
        ("/item/table/options", "suspended_keys", json!([])),
        ("/item/table/partitioning", "time_zone", Value::Null),
        ("/item/materialized_view/history", "results_version", json!(1)),
        ("/item/index/history", "results_version", json!(1)),
    ] {
        for fields in catalog.each(pointer).filter_map(Value::as_object_mut) {
            fields.entry(field).or_insert_with(|| value.clone());
        }
    }
    Ok(())
}

fn seal_secrets(catalog: &mut Upgrade<'_>) -> Result<()> {
    let key = catalog.key;
    for secret in catalog.each("/item/secret") {
        if let Some(text) = secret.as_str() {
            *secret = json!(key.seal(&Secret::new(text.to_owned()))?);
        }
    }
    Ok(())
}

/// Each use of an enum had a copy of its definition.
fn refer_to_types_by_id(catalog: &mut Upgrade<'_>) -> Result<()> {
    fn replace(json: &mut Value) {
        stack::descend(|| match json {
            _ if json["enum"]["labels"].is_array() => *json = json!({ "user": json["enum"]["id"] }),
            Value::Object(fields) => fields.values_mut().for_each(replace),
            Value::Array(elements) => elements.iter_mut().for_each(replace),
            _ => {}
        })
    }
    catalog.each("/item").filter(|item| item["enum"].is_null()).for_each(replace);
    Ok(())
}

/// Each gets the value that rows already have for it: its place and its text, packed.
fn give_labels_values(catalog: &mut Upgrade<'_>) -> Result<()> {
    let label = |(place, text): (u32, &Value)| {
        let bytes = [&place.to_le_bytes(), text.as_str().unwrap_or_default().as_bytes()].concat();
        json!({ "text": text, "value": format!("17{:02x}{}", bytes.len(), hex::encode(&bytes)) })
    };
    for item in catalog.each("/item") {
        let old = &item["enum"];
        let Some(texts) = old["labels"].as_array() else { continue };
        let kind = json!({ "enum": { "labels": Vec::from_iter((0..).zip(texts).map(label)) } });
        *item = json!({ "type": { "id": old["id"], "name": old["name"], "kind": kind } });
    }
    Ok(())
}

fn add_kafka_options(catalog: &mut Upgrade<'_>) -> Result<()> {
    let mut encodings = vec!["/item/sink/value".to_owned()];
    for upstream in ["source", "old_source/upstream"] {
        for topic in catalog.each(&format!("/item/table/origin/{upstream}/kafka")) {
            topic["start"] = json!({ "offsets": [] });
        }
    }
    for origin in ["export", "old_source"] {
        let pointer = format!("/item/table/origin/{origin}/export/topic");
        for layout in catalog.each(&pointer) {
            (layout["retain_rows"], layout["knows_connect"]) = (Value::Null, json!(false));
        }
        encodings.extend(["key", "value"].map(|part| format!("{pointer}/{part}")));
    }
    for encoding in encodings {
        for schema in catalog.each(&format!("{encoding}/format/avro/schema")) {
            *schema = json!({ "text": schema.take(), "references": [] });
        }
    }
    for sink in catalog.each("/item/sink") {
        (sink["headers"], sink["ignores_deletes"]) = (Value::Null, json!(false));
        sink["start"] = json!("snapshot");
    }
    Ok(())
}

/// Only upstream knows the numbers, so the source fills them in.
fn number_upstream_columns(catalog: &mut Upgrade<'_>) -> Result<()> {
    for upstream in ["source", "old_source/upstream"] {
        let pointer = format!("/item/table/origin/{upstream}/postgres");
        catalog.each(&pointer).for_each(|it| it["enums"] = json!([]));
    }
    for replica in catalog.each("/item/table/origin/export/export/replica") {
        replica["last_number"] = json!(0);
        for it in replica["columns"].as_array_mut().into_iter().flatten() {
            *it = json!({ "name": it[0], "number": 0, "type_oid": it[1], "modifier": it[2] });
        }
    }
    Ok(())
}

fn allow_unique_view_indexes(catalog: &mut Upgrade<'_>) -> Result<()> {
    catalog.each("/item/index").for_each(|index| index["nulls_distinct"] = Value::Null);
    Ok(())
}
