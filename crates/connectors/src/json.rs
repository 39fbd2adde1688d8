//! JSON values as input for a column.

use freshet_repr::jsonb::Value;
use freshet_repr::{Jsonb, Type};

/// The text from which `ty` reads a JSON value.
pub fn text_of(value: Jsonb<'_>, ty: &Type) -> String {
    let mut text = String::new();
    match (value.value(), ty) {
        (_, Type::Json | Type::Jsonb) => value.write(&mut text),
        (Value::String(string), _) => text.push_str(string),
        (Value::Array(items), Type::Array(element)) => {
            let item = |item: Jsonb<'_>| match item.value() {
                Value::Null => "NULL".to_owned(),
                Value::Array(_) if !matches!(**element, Type::Json | Type::Jsonb) => {
                    text_of(item, ty)
                }
                _ => format!(
                    "\"{}\"",
                    text_of(item, element).replace('\\', "\\\\").replace('"', "\\\"")
                ),
            };
            text = format!("{{{}}}", Vec::from_iter(items.map(item)).join(","));
        }
        _ => value.write(&mut text),
    }
    text
}
