//! How the values of settings are spelled: booleans, numbers with units, and lists of names.

use freshet_repr::quote::quote_identifier;
use freshet_repr::{Error, Result, bail, codec, error};

pub fn invalid(name: &str, value: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"{name}\": \"{value}\"")
}

/// Returns `on` or `off`.
pub fn boolean(name: &str, value: &str) -> Result<&'static str> {
    match codec::parse_bool(value) {
        Some(is_on) => Ok(if is_on { "on" } else { "off" }),
        None => bail!(INVALID_PARAMETER_VALUE, "parameter \"{name}\" requires a Boolean value"),
    }
}

pub struct Quantity {
    /// As it follows a number in a message.
    pub base_unit: &'static str,
    /// Each with its size in the base unit; the smallest first.
    units: &'static [(&'static str, f64)],
}

pub const PLAIN: Quantity = Quantity { base_unit: "", units: &[] };

pub const TIME: Quantity = Quantity {
    base_unit: " ms",
    units: &[("us", 1e-3), ("ms", 1.0), ("s", 1e3), ("min", 6e4), ("h", 3.6e6), ("d", 8.64e7)],
};

pub const MEGABYTES: Quantity = Quantity {
    base_unit: " MB",
    units: &[("kB", 1.0 / 1024.0), ("MB", 1.0), ("GB", 1024.0), ("TB", (1 << 20) as f64)],
};
pub const MEMORY: Quantity = Quantity {
    base_unit: " kB",
    units: &[
        ("B", 1.0 / 1024.0),
        ("kB", 1.0),
        ("MB", 1024.0),
        ("GB", (1 << 20) as f64),
        ("TB", (1 << 30) as f64),
    ],
};

impl Quantity {
    /// Returns a count of the base unit.
    pub fn parse(&self, name: &str, value: &str) -> Result<i64> {
        let text = value.trim();
        let digits = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
        let number: f64 = digits.trim_end().parse().map_err(|_| invalid(name, value))?;
        let size = match (&text[digits.len()..], self.units) {
            ("", _) => 1.0,
            (_, []) => return Err(invalid(name, value)),
            (unit, units @ [others @ .., (last, _)]) => {
                let found = units.iter().find(|(known, _)| *known == unit);
                found.map(|(_, size)| *size).ok_or_else(|| {
                    let others: String =
                        others.iter().map(|(unit, _)| format!("\"{unit}\", ")).collect();
                    let hint =
                        format!("Valid units for this parameter are {others}and \"{last}\".");
                    invalid(name, value).with_hint(hint)
                })?
            }
        };
        let count = (number * size).round_ties_even();
        if !(f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&count) {
            return Err(invalid(name, value).with_hint("Value exceeds integer range."));
        }
        Ok(count as i64)
    }

    /// Uses the largest unit that leaves a whole number.
    pub fn format(&self, count: i64) -> String {
        let fits = |size: f64| count > 0 && size >= 1.0 && count % size as i64 == 0;
        match self.units.iter().rfind(|(_, size)| fits(*size)) {
            Some((unit, size)) => format!("{}{unit}", count / *size as i64),
            None => count.to_string(),
        }
    }
}

pub fn join_names(names: &[String]) -> String {
    names.iter().map(|name| quote_identifier(name)).collect::<Vec<_>>().join(", ")
}

pub fn split_names(name: &str, value: &str) -> Result<Vec<String>> {
    if value.trim().is_empty() {
        return Ok(Vec::new());
    }
    let malformed = |_| invalid(name, value).with_detail("List syntax is invalid.");
    freshet_bind::split_names(value, ',').map_err(malformed)
}
