//! A plan as XML or YAML. Both have the shape of its JSON.

use serde_json::Value;

use super::Explanation;

impl Explanation {
    /// A plan that is too deep to read back has only its JSON.
    fn tree(&self) -> Value {
        let json = self.json();
        serde_json::from_str(&json).unwrap_or(Value::Array(vec![Value::String(json)]))
    }

    pub fn xml(&self) -> String {
        let mut out = String::from("<explain xmlns=\"http://www.postgresql.org/2009/explain\">");
        self.tree()
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|query| write_xml("Query", query, 1, &mut out));
        out + "\n</explain>"
    }

    pub fn yaml(&self) -> String {
        let mut out = String::new();
        write_yaml(&self.tree(), 0, &mut out);
        out.trim_start().to_owned()
    }
}

fn write_xml(name: &str, value: &Value, depth: usize, out: &mut String) {
    let (tag, indent) = (
        name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '_', "-"),
        "  ".repeat(depth),
    );
    *out += &format!("\n{indent}<{tag}>");
    match value {
        Value::Object(members) => {
            members.iter().for_each(|(name, it)| write_xml(name, it, depth + 1, out))
        }
        Value::Array(items) => items.iter().for_each(|it| {
            write_xml(if name == "Plans" { "Plan" } else { "Item" }, it, depth + 1, out)
        }),
        Value::String(text) => {
            *out += &text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
        }
        other => *out += &other.to_string(),
    }
    if value.is_object() || value.is_array() {
        *out += &format!("\n{indent}");
    }
    *out += &format!("</{tag}>");
}

/// JSON's scalars are YAML's too.
fn write_yaml(value: &Value, depth: usize, out: &mut String) {
    let entries = match value {
        Value::Object(members) => {
            Vec::from_iter(members.iter().map(|(name, it)| (format!("{name}:"), it)))
        }
        Value::Array(items) => items.iter().map(|it| ("-".to_owned(), it)).collect(),
        other => return *out += &format!(" {other}"),
    };
    for (number, (label, value)) in entries.into_iter().enumerate() {
        let is_inline = number == 0 && out.ends_with('-');
        *out += &if is_inline {
            format!(" {label}")
        } else {
            format!("\n{}{label}", "  ".repeat(depth))
        };
        write_yaml(value, depth + 1, out);
    }
}
