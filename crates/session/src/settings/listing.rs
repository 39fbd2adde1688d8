//! The settings as system relations see them.

use freshet_repr::ObjectId;
use freshet_repr::codec::Styles;
use freshet_system::{SessionSettings, SettingInfo};

use super::Settings;
use super::definitions::{DEFINITIONS, Definition, Kind};

impl SessionSettings for Settings {
    fn user(&self) -> ObjectId {
        self.identity.user
    }

    fn search_path(&self) -> &[String] {
        &self.search_path
    }

    fn styles(&self) -> Styles {
        self.styles
    }

    fn list(&self) -> Vec<SettingInfo> {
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
            SettingInfo {
                name,
                description,
                kind: match kind {
                    Kind::Choice(_) => "enum",
                    Kind::Number(..) => "integer",

                    Kind::Fraction | Kind::Cost => "real",
                    Kind::Bool | Kind::FixedBool => "bool",
                    Kind::Constant if matches!(*default, "on" | "off") => "bool",
                    Kind::Constant if default.parse::<i64>().is_ok() => "integer",
                    Kind::Constant
                    | Kind::Fixed
                    | Kind::SearchConfiguration
                    | Kind::Label
                    | Kind::Text
                    | Kind::Names
                    | Kind::Cluster
                    | Kind::DateStyle
                    | Kind::Encoding
                    | Kind::Role
                    | Kind::TimeZone => "string",
                },
                is_constant: matches!(kind, Kind::Constant),
                value: plain(self.text(name)),
                default: plain(default),
                unit: number.map(|(it, _)| it.base_unit.trim()).filter(|unit| !unit.is_empty()),
                range: number.map(|(_, range)| range),
                choices: if let Kind::Choice(choices) = kind { Some(choices) } else { None },
            }
        };
        DEFINITIONS.iter().map(listed).collect()
    }
}
