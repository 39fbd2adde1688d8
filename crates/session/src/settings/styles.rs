//! The words of `DateStyle` and `IntervalStyle`.

use freshet_repr::Result;
use freshet_repr::datetime::{DateOrder, DateStyle, IntervalStyle};

use super::values::invalid;

pub const INTERVAL_STYLES: &[&str] = &["postgres", "postgres_verbose", "sql_standard", "iso_8601"];

pub fn interval_style(value: &str) -> IntervalStyle {
    match value {
        "postgres_verbose" => IntervalStyle::Verbose,
        "sql_standard" => IntervalStyle::Standard,
        "iso_8601" => IntervalStyle::Iso8601,
        _ => IntervalStyle::Postgres,
    }
}

/// What `value` makes of the `current` setting.
pub fn date_style(
    value: &str,
    mut current: (DateStyle, DateOrder),
) -> Result<(DateStyle, DateOrder)> {
    let (mut style, mut order, mut conflicts) = (None, None, false);
    for word in value.split(',').map(|word| word.trim().to_ascii_lowercase()) {
        let mut set_style = |new| style.replace(new).is_some_and(|old| old != new);
        let mut set_order = |new| order.replace(new).is_some_and(|old| old != new);
        conflicts |= match &*word {
            "iso" => set_style(DateStyle::Iso),
            "sql" => set_style(DateStyle::Sql),
            "german" => set_style(DateStyle::German),
            _ if word.starts_with("postgres") => set_style(DateStyle::Postgres),
            "ymd" => set_order(DateOrder::Ymd),
            _ if word == "dmy" || word.starts_with("euro") => set_order(DateOrder::Dmy),
            _ if word == "mdy" || word == "us" || word.starts_with("noneuro") => {
                set_order(DateOrder::Mdy)
            }
            "default" => {
                current = Default::default();
                false
            }
            _ => {
                let detail = format!("Unrecognized key word: \"{word}\".");
                return Err(invalid("DateStyle", value).with_detail(detail));
            }
        };
    }
    if conflicts {
        return Err(
            invalid("DateStyle", value).with_detail("Conflicting \"datestyle\" specifications.")
        );
    }
    let implied = (style == Some(DateStyle::German)).then_some(DateOrder::Dmy);
    Ok((style.unwrap_or(current.0), order.or(implied).unwrap_or(current.1)))
}

pub fn spelled((style, order): (DateStyle, DateOrder)) -> String {
    let style = ["ISO", "SQL", "Postgres", "German"][style as usize];
    format!("{style}, {}", ["MDY", "DMY", "YMD"][order as usize])
}
