//! The proleptic Gregorian calendar, over a wider range of years than date libraries cover.

use super::{DAY, HOUR, MINUTE, SECOND};

pub const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

pub const WEEKDAY_NAMES: [&str; 7] =
    ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

/// The calendar repeats after 400 years.
pub(super) const CYCLE_DAYS: i64 = 146_097;
/// From 2000-01-01 to 2000-03-01. Counting years from March puts the leap day last.
const DAYS_TO_MARCH: i64 = 60;

/// A day of the calendar. The year 0 is 1 BC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

/// A time of day, or the time part of an interval, where all fields have the same sign.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub hour: i64,
    pub minute: i64,
    pub second: i64,
    pub micro: i64,
}

pub fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// The day of the week of a date; Sunday is 0.
pub fn weekday(days: i64) -> i64 {
    (days + 6).rem_euclid(7)
}

impl Civil {
    pub fn from_days(days: i64) -> Civil {
        let days = days - DAYS_TO_MARCH;
        let (cycle, day) = (days.div_euclid(CYCLE_DAYS), days.rem_euclid(CYCLE_DAYS));
        let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
        let day = day - (365 * year + year / 4 - year / 100);
        let month = (5 * day + 2) / 153;
        Civil {
            year: 2000 + 400 * cycle + year + i64::from(month >= 10),
            month: (month + 2) % 12 + 1,
            day: day - (153 * month + 2) / 5 + 1,
        }
    }

    /// Days since 2000-01-01.
    pub fn days(self) -> i64 {
        let year = self.year - 2000 - i64::from(self.month <= 2);
        let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
        365 * year + leap_days + (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1
            + DAYS_TO_MARCH
    }

    /// The timestamp of a time on this day, which may be out of range.
    pub fn at(self, micros: i64) -> i128 {
        i128::from(self.days()) * i128::from(DAY) + i128::from(micros)
    }

    pub fn is_valid(self) -> bool {
        (1..=12).contains(&self.month)
            && (1..=days_in_month(self.year, self.month)).contains(&self.day)
    }

    /// Keeps the day, or takes the last day of a shorter month.
    pub fn add_months(self, months: i64) -> Civil {
        let months = self.year * 12 + self.month - 1 + months;
        let (year, month) = (months.div_euclid(12), months.rem_euclid(12) + 1);
        Civil { year, month, day: self.day.min(days_in_month(year, month)) }
    }

    pub fn start_of_year(year: i64) -> Civil {
        Civil { year, month: 1, day: 1 }
    }

    /// From 1.
    pub fn day_of_year(self) -> i64 {
        self.days() - Civil::start_of_year(self.year).days() + 1
    }

    /// The ISO 8601 year and week.
    pub fn iso_week(self) -> (i64, i64) {
        let days = self.days();
        let thursday = Civil::from_days(days - weekday(days - 1) + 3);
        (thursday.year, (thursday.day_of_year() - 1) / 7 + 1)
    }

    /// The Monday of the first ISO 8601 week of `year`, as days since 2000-01-01.
    pub fn iso_year_start(year: i64) -> i64 {
        let fourth = Civil { year, month: 1, day: 4 }.days();
        fourth - weekday(fourth - 1)
    }

    /// The year as it is written, beside AD or BC.
    pub fn year_of_era(self) -> i64 {
        if self.year > 0 { self.year } else { 1 - self.year }
    }
}

impl Clock {
    pub fn from_micros(micros: i64) -> Clock {
        Clock {
            hour: micros / HOUR,
            minute: micros % HOUR / MINUTE,
            second: micros % MINUTE / SECOND,
            micro: micros % SECOND,
        }
    }

    pub fn micros(self) -> Option<i64> {
        let rest = self.minute * MINUTE + self.second * SECOND + self.micro;
        self.hour.checked_mul(HOUR)?.checked_add(rest)
    }

    /// Microseconds since midnight. A leap second and 24:00:00 are allowed.
    pub fn time_of_day(self) -> Option<i64> {
        let valid = (0..=24).contains(&self.hour)
            && (0..60).contains(&self.minute)
            && (0..=60).contains(&self.second)
            && (0..=SECOND).contains(&self.micro);
        valid.then(|| self.micros())?.filter(|micros| *micros <= DAY)
    }
}
