//! The settings as `pg_settings` shows them.

use super::definitions::{DEFINITIONS, Definition, Kind};
use super::{Settings, SettingsStack};

/// Numbers count `unit`.
pub struct Listed {
    pub name: &'static str,
    pub description: &'static str,
    pub kind: &'static str,
    pub is_constant: bool,
    pub value: String,
    pub on_reset: String,
    pub default: String,
    pub unit: Option<&'static str>,
    pub range: Option<(i64, i64)>,
    pub choices: Option<&'static [&'static str]>,
}

impl SettingsStack {
    pub fn on_reset(&self) -> &std::rc::Rc<Settings> {
        &self.on_reset
    }
}

impl Settings {
    pub fn listing(&self, on_reset: &Settings) -> Vec<Listed> {
        let listed = |Definition { name, kind, default, description, .. }: &'static Definition| {
            let number = match kind {
                Kind::Number(quantity, least, greatest) => Some((quantity, (*least, *greatest))),
                _ => None,
            };
            let plain = |value: &str| match number.map(|(quantity, _)| quantity.parse(name, value))
            {
                Some(Ok(count)) => count.to_string(),
                _ => value.to_owned(),
            };
            Listed {
                name,
                description,
                kind: match kind {
                    Kind::Choice(_) => "enum",
                    Kind::Number(..) => "integer",
                    _ if matches!(*default, "on" | "off") => "bool",
                    _ if default.parse::<i64>().is_ok() => "integer",
                    _ => "string",
                },
                is_constant: matches!(kind, Kind::Constant),
                value: plain(self.text(name)),
                on_reset: plain(on_reset.text(name)),
                default: plain(default),
                unit: number.map(|(it, _)| it.base_unit.trim()).filter(|unit| !unit.is_empty()),
                range: number.map(|(_, range)| range),
                choices: if let Kind::Choice(choices) = kind { Some(choices) } else { None },
            }
        };
        DEFINITIONS.iter().map(listed).collect()
    }
}
