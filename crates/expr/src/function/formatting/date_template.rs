//! The patterns of date and time templates.

use super::{Piece, pieces, take_word};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Key {
    Era {
        dots: bool,
    },
    Meridiem {
        dots: bool,
    },
    MonthName {
        short: bool,
    },
    DayName {
        short: bool,
    },
    RomanMonth,
    Century,
    /// The last so many digits.
    Year(usize),
    IsoYear(usize),
    YearWithComma,
    Quarter,
    Month,
    Week,
    IsoWeek,
    WeekOfMonth,
    DayOfYear,
    IsoDayOfYear,
    Day,
    Weekday,
    IsoWeekday,
    Julian,
    Hour12,
    Hour24,
    Minute,
    Second,
    SecondOfDay,
    Millisecond,
    Microsecond,
    /// So many digits of a second.
    Fraction(usize),
    Zone,
    ZoneHour,
    ZoneMinute,
    Offset,
    /// Input must then match the template character by character.
    Exact,
}

/// A name comes before any that it starts with. Each is also valid in lower case.
const KEYS: &[(&str, Key)] = &[
    ("A.D.", Key::Era { dots: true }),
    ("A.M.", Key::Meridiem { dots: true }),
    ("AD", Key::Era { dots: false }),
    ("AM", Key::Meridiem { dots: false }),
    ("B.C.", Key::Era { dots: true }),
    ("BC", Key::Era { dots: false }),
    ("CC", Key::Century),
    ("DAY", Key::DayName { short: false }),
    ("Day", Key::DayName { short: false }),
    ("DDD", Key::DayOfYear),
    ("DD", Key::Day),
    ("DY", Key::DayName { short: true }),
    ("Dy", Key::DayName { short: true }),
    ("D", Key::Weekday),
    ("FF1", Key::Fraction(1)),
    ("FF2", Key::Fraction(2)),
    ("FF3", Key::Fraction(3)),
    ("FF4", Key::Fraction(4)),
    ("FF5", Key::Fraction(5)),
    ("FF6", Key::Fraction(6)),
    ("FX", Key::Exact),
    ("HH24", Key::Hour24),
    ("HH12", Key::Hour12),
    ("HH", Key::Hour12),
    ("IDDD", Key::IsoDayOfYear),
    ("ID", Key::IsoWeekday),
    ("IW", Key::IsoWeek),
    ("IYYY", Key::IsoYear(4)),
    ("IYY", Key::IsoYear(3)),
    ("IY", Key::IsoYear(2)),
    ("I", Key::IsoYear(1)),
    ("J", Key::Julian),
    ("MI", Key::Minute),
    ("MM", Key::Month),
    ("MONTH", Key::MonthName { short: false }),
    ("Month", Key::MonthName { short: false }),
    ("MON", Key::MonthName { short: true }),
    ("Mon", Key::MonthName { short: true }),
    ("MS", Key::Millisecond),
    ("OF", Key::Offset),
    ("P.M.", Key::Meridiem { dots: true }),
    ("PM", Key::Meridiem { dots: false }),
    ("Q", Key::Quarter),
    ("RM", Key::RomanMonth),
    ("SSSSS", Key::SecondOfDay),
    ("SSSS", Key::SecondOfDay),
    ("SS", Key::Second),
    ("TZH", Key::ZoneHour),
    ("TZM", Key::ZoneMinute),
    ("TZ", Key::Zone),
    ("US", Key::Microsecond),
    ("WW", Key::Week),
    ("W", Key::WeekOfMonth),
    ("Y,YYY", Key::YearWithComma),
    ("YYYY", Key::Year(4)),
    ("YYY", Key::Year(3)),
    ("YY", Key::Year(2)),
    ("Y", Key::Year(1)),
];

#[derive(Clone, Copy)]
pub(super) struct Pattern<'t> {
    pub key: Key,
    /// As the template spells it, which decides the case of the output.
    pub name: &'t str,
    /// The prefix `FM`: no padding.
    pub compact: bool,
    /// The prefix `TM`: no padding of names.
    pub translated: bool,
    /// The suffix `TH`, and whether that is in upper case.
    pub ordinal: Option<bool>,
}

pub(super) fn parse(template: &str) -> Vec<Piece<Pattern<'_>>> {
    pieces(template, |text| {
        let compact = take_word(text, "FM").is_some();
        let translated = !compact && take_word(text, "TM").is_some();
        let first = text.bytes().next()?.to_ascii_uppercase();
        let mut candidates = KEYS.iter().filter(|(name, _)| name.as_bytes()[0] == first);
        let (name, key) =
            candidates.find_map(|(name, key)| Some((take_word(text, name)?, *key)))?;
        let ordinal = take_word(text, "TH").map(|suffix| suffix == "TH");
        if ordinal.is_none() {
            *text = text.strip_prefix("SP").unwrap_or(text);
        }
        Some(Pattern { key, name, compact, translated, ordinal })
    })
}

impl Key {
    /// The two words of an era or a half of the day, AD and AM first.
    pub fn words(self) -> [&'static str; 2] {
        match self {
            Key::Era { dots: true } => ["A.D.", "B.C."],
            Key::Era { dots: false } => ["AD", "BC"],
            Key::Meridiem { dots: true } => ["A.M.", "P.M."],
            _ => ["AM", "PM"],
        }
    }
}
