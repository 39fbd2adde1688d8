//! JSON values as input for a column.

use crate::jsonb::Value;
use crate::{Jsonb, Type};

pub fn is_integer(ty: &Type) -> bool {
    matches!(ty, Type::Int2 | Type::Int4 | Type::Int8)
}

/// `12` for `12.00`.
pub fn without_zero_fraction(number: &str) -> Option<&str> {
    let (whole, fraction) = number.split_once('.')?;
    fraction.bytes().all(|it| it == b'0').then_some(whole)
}

/// The text from which `ty` reads a JSON value.
pub fn text_of(value: Jsonb<'_>, ty: &Type) -> String {
    let mut text = String::new();
    match (value.value(), ty) {
        (_, Type::Json | Type::Jsonb) => value.write(&mut text),
        (Value::String(string), _) => text.push_str(string),
        // JSON does not tell 1.0 from 1.
        (Value::Number(_), _) if is_integer(ty) => {
            value.write(&mut text);
            text.truncate(without_zero_fraction(&text).unwrap_or(&text).len());
        }
        (Value::Array(items), Type::Array(element)) => {
            let item = |item: Jsonb<'_>| match item.value() {
                Value::Null => "NULL".to_owned(),
                Value::Array(_) if !matches!(**element, Type::Json | Type::Jsonb) => {
                    text_of(item, ty)
                }
                _ => array_element(&text_of(item, element)),
            };
            text = format!("{{{}}}", Vec::from_iter(items.map(item)).join(","));
        }
        _ => value.write(&mut text),
    }
    text
}

/// A value's text as it stands within the text of an array.
pub fn array_element(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
