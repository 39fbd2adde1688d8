//! The dates and times that `datetime()` makes of strings.

use std::cmp::Ordering;

use freshet_repr::datetime::{DAY, SECOND, check_date, check_timestamp, write_date, write_time};
use freshet_repr::{Error, Jsonb, Result, bail, error};

use crate::function::Call;
use crate::function::formatting::read_date;

#[derive(Clone, Copy)]
pub(super) struct Moment {
    day: Option<i32>,
    time: Option<i64>,
    /// Seconds east of Greenwich.
    offset: Option<i64>,
}

/// The template of an ISO date or time, which goes by where its numbers are.
fn iso_template(text: &str) -> Option<String> {
    let numbers = text.trim().split(|c: char| c.is_ascii_digit()).filter(|it| !it.is_empty());
    let marks =
        String::from_iter(numbers.map(|it| if it.trim().is_empty() { " " } else { it.trim() }));
    let (date, marks) = match marks.strip_prefix("--") {
        Some("") => return Some("yyyy-mm-dd".to_owned()),
        Some(rest) if let Some(rest) = rest.strip_prefix('T') => ("yyyy-mm-dd\"T\"", rest),
        Some(rest) => ("yyyy-mm-dd ", rest.strip_prefix(' ')?),
        None => ("", &*marks),
    };
    let zone = match marks.strip_prefix("::")? {
        "" => "",
        "+" | "-" | " " => "TZH",
        "+:" | "-:" | " :" => "TZH:TZM",
        _ => return None,
    };
    Some(format!("{date}HH24:MI:SS{zone}"))
}

impl Moment {
    pub fn read(text: &str, template: Option<&str>) -> Result<Moment> {
        let Some(template) = template else {
            let unknown = || {
                error!(
                    INVALID_ARGUMENT_FOR_SQL_JSON_DATETIME_FUNCTION,
                    "datetime format is not recognized: \"{text}\""
                )
            };
            return iso_template(text)
                .and_then(|it| Moment::read(text, Some(&it)).ok())
                .ok_or_else(unknown);
        };
        let keys = String::from_iter(template.split('"').step_by(2)).to_ascii_uppercase();
        let has = |any: &[&str]| any.iter().any(|it| keys.contains(it));
        let (has_day, has_time, has_zone) =
            (has(&["Y", "MM", "MON", "D", "J"]), has(&["HH", "MI", "SS"]), has(&["TZ"]));
        if !has_time && (has_zone || !has_day) {
            bail!(
                INVALID_DATETIME_FORMAT,
                "datetime format is not timed, and is zoned or not dated"
            );
        }
        let reading = read_date::read(text, template)?;
        let numbers = |text: &str, is_part: fn(char) -> bool| {
            text.split(|c| !is_part(c)).filter(|it| !it.is_empty()).count()
        };
        // Unlike `to_timestamp`, it takes nothing more and nothing less than the template has.
        let fields = numbers(&keys.replace("TZH", " TZH"), char::is_alphanumeric);
        if !has(&["MON", "AM", "PM", "DY", "DAY", "MMDD", "MISS"])
            && !template.contains('"')
            && numbers(text, |c| c.is_ascii_digit()) != fields
        {
            bail!(INVALID_DATETIME_FORMAT, "input string does not match the datetime format");
        }
        let day = has_day.then(|| check_date(reading.day.days())).transpose()?;
        Ok(Moment {
            day,
            time: has_time.then_some(reading.time),
            offset: has_zone.then(|| reading.offset.unwrap_or(0) * 60),
        })
    }

    pub fn type_name(self) -> &'static str {
        match (self.day, self.time, self.offset) {
            (_, None, _) => "date",
            (None, _, None) => "time without time zone",
            (None, _, Some(_)) => "time with time zone",
            (Some(_), _, None) => "timestamp without time zone",
            (Some(_), _, Some(_)) => "timestamp with time zone",
        }
    }

    pub fn into_json<'a>(self, call: &Call<'a, '_>) -> Jsonb<'a> {
        let mut text = String::new();
        self.day.inspect(|it| write_date(*it, &mut text));
        text.extend(self.day.and(self.time).map(|_| 'T'));
        self.time.inspect(|it| write_time(*it, &mut text));
        text.extend(self.offset.map(|it| {
            format!(
                "{}{:02}:{:02}",
                if it < 0 { '-' } else { '+' },
                it.abs() / 3600,
                it.abs() / 60 % 60
            )
        }));
        Jsonb::string(call.arena, &text)
    }

    fn local(self) -> i128 {
        i128::from(self.day.unwrap_or(0)) * i128::from(DAY) + i128::from(self.time.unwrap_or(0))
    }

    /// `None` if only one has a day.
    pub fn compare(self, other: Moment, call: &Call<'_, '_>) -> Result<Option<Ordering>> {
        if self.day.is_some() != other.day.is_some() {
            return Ok(None);
        }
        let key = |it: Moment| {
            let offset = match it.offset {
                Some(offset) => offset,
                None if self.offset.or(other.offset).is_none() => 0,
                None if !call.name().ends_with("_tz") => {
                    let error = error!(
                        FEATURE_NOT_SUPPORTED,
                        "cannot convert value from {} without time zone usage",
                        it.type_name()
                    );
                    return Err(error.with_hint("Use *_tz() function for time zone support."));
                }
                None if call.zone().is_fixed() => call.zone().offset(0),
                None if it.day.is_none() => {
                    return Err(Error::unsupported(
                        "comparing a time without a zone in a region's time zone",
                    ));
                }
                None => check_timestamp(it.local())
                    .and_then(|local| call.zone().to_utc(local))
                    .map_or(0, |it| call.zone().offset(it)),
            };
            Ok((it.local() - i128::from(offset * SECOND), it.day.is_none().then_some(-offset)))
        };
        Ok(Some(key(self)?.cmp(&key(other)?)))
    }
}
