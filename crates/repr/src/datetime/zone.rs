//! Time zones: IANA names, POSIX specifications and abbreviations.

use super::InputRules;
use std::sync::Arc;

use jiff::tz::{self, AmbiguousOffset};

use super::calendar::CYCLE_DAYS;
use super::tokens::{self, Fault};
use super::{Civil, DAY, Interval, SECOND, UNIX_EPOCH, check_timestamp, is_finite};
use crate::{Result, error};

/// A value of the `TimeZone` setting. Cheap to clone; the default is UTC.
#[derive(Clone, Debug, Default)]
pub struct TimeZone {
    /// `None` is UTC.
    definition: Option<Arc<Definition>>,

    now: Option<i64>,
    /// Unless they are the default, with the name that says so.
    input_rules: Option<Arc<(InputRules, String)>>,
}

#[derive(Debug)]
struct Definition {
    name: String,
    rules: Rules,
}

#[derive(Debug)]
enum Rules {
    /// Seconds east of Greenwich, and the abbreviation.
    Fixed(i64, String),
    Changing(tz::TimeZone),
    /// Whatever the definition's name, an abbreviation, meant in this zone at the time.
    Abbreviated(tz::TimeZone),
}

/// Abbreviations that have always meant one offset, by minutes east of Greenwich.
const ABBREVIATIONS: &[(i64, &[&str])] = &[
    (-600, &["hst", "taht"]),
    (-540, &["akst", "gamt"]),
    (-480, &["akdt", "pst"]),
    (-420, &["mst", "pdt"]),
    (-360, &["cst", "mdt", "galt"]),
    (-300, &["cdt", "est", "cot", "pet", "act"]),
    (-240, &["ast", "edt", "bot", "amt"]),
    (-210, &["nst", "nft"]),
    (-180, &["adt", "brt", "bra", "clst", "uyt", "wgt", "gft"]),
    (-150, &["ndt"]),
    (-120, &["brst", "fnt", "uyst", "wgst"]),
    (-60, &["azot", "egt"]),
    (0, &["gmt", "uct", "ut", "utc", "wet", "z", "zulu", "azost", "egst"]),
    (60, &["bst", "cet", "met", "mez", "wat", "wetdst"]),
    (120, &["cest", "cetdst", "eet", "ist", "mest", "mesz", "metdst", "sast", "bdst"]),
    (180, &["eat", "eest", "eetdst", "idt", "fet"]),
    (210, &["irt"]),
    (240, &["msd", "mut", "ret", "sct"]),
    (270, &["aft"]),
    (300, &["mvt", "pkt", "uzt", "tjt", "tft"]),
    (345, &["npt"]),
    (360, &["bdt", "btt", "almt", "pkst"]),
    (390, &["mmt"]),
    (420, &["ict", "cxt", "wast"]),
    (480, &["awst", "hkt", "myt", "pht", "bnt", "cct"]),
    (540, &["jst", "kst", "pwt", "awsst"]),
    (570, &["acst", "cast"]),
    (600, &["aest", "kdt", "pgt", "chut"]),
    (630, &["acdt", "acsst", "cadt", "lhst"]),
    (660, &["aedt", "aesst", "vut"]),
    (720, &["nzst", "nzt", "fjt", "mht"]),
    (765, &["chast"]),
    (780, &["nzdt", "fjst", "tot"]),
    (825, &["chadt"]),
];

/// Abbreviations whose offset has changed over the years.
const VARYING_ABBREVIATIONS: &[(&str, &str)] = &[
    ("ART", "America/Argentina/Buenos_Aires"),
    ("CLT", "America/Santiago"),
    ("LHDT", "Australia/Lord_Howe"),
    ("MSK", "Europe/Moscow"),
    ("PYT", "America/Asuncion"),
    ("SGT", "Asia/Singapore"),
    ("VET", "America/Caracas"),
];

/// POSIX offsets stay below a week.
const MAX_OFFSET_HOURS: i64 = 167;

impl TimeZone {
    pub const UTC: TimeZone = TimeZone { definition: None, now: None, input_rules: None };

    /// Reads a value of the setting: a zone, or hours east of Greenwich as a number or interval.

    pub fn parse(name: &str) -> Result<TimeZone> {
        if let (bare, rules) = InputRules::split(name)
            && rules != InputRules::default()
        {
            return Ok(TimeZone::parse(bare)?.with_input_rules(rules));
        }
        let interval = (name.get(..8).filter(|word| word.eq_ignore_ascii_case("interval")))
            .and_then(|_| name[8..].trim().strip_prefix('\'')?.strip_suffix('\''));
        let zone = match (interval, name.parse::<f64>()) {
            (Some(interval), _) => Some(Interval::parse(interval, -1, InputRules::default())?)
                .filter(|interval| interval.months == 0 && interval.days == 0)
                .and_then(|interval| TimeZone::east(interval.micros / SECOND)),
            (None, Ok(hours)) if hours.is_finite() => TimeZone::east((hours * 3600.0) as i64),
            _ => TimeZone::named(name),
        };
        zone.ok_or_else(|| {
            error!(INVALID_PARAMETER_VALUE, "invalid value for parameter \"TimeZone\": \"{name}\"")
        })
    }

    /// Reads the zone of `AT TIME ZONE`, which may be an abbreviation.
    pub fn lookup(name: &str) -> Result<TimeZone> {
        (abbreviation_offset(name).map(|offset| TimeZone::fixed(name, offset, name)))
            .or_else(|| TimeZone::varying(name))
            .or_else(|| TimeZone::named(name))
            .ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "time zone \"{name}\" not recognized"))
    }

    /// For an abbreviation whose offset has changed, the zone that uses it, summer time and all.
    pub fn into_region(self) -> TimeZone {
        match self.rules() {
            Some(Rules::Abbreviated(zone)) => {
                TimeZone::new(zone.iana_name().unwrap_or_default(), Rules::Changing(zone.clone()))
            }
            None | Some(Rules::Fixed(..) | Rules::Changing(_)) => self,
        }
    }

    /// Reads an offset as timestamps spell it, such as `+05:30`, into seconds east of Greenwich.
    /// Gives `None` for text of another form.
    pub fn parse_offset(text: &str) -> Option<Result<i64>> {
        match tokens::offset(text) {
            Ok(offset) => Some(Ok(offset)),
            Err(Fault::Syntax) => None,
            Err(_) => Some(Err(error!(
                INVALID_PARAMETER_VALUE,
                "numeric time zone \"{text}\" out of range"
            ))),
        }
    }

    fn new(name: &str, rules: Rules) -> TimeZone {
        let definition = Some(Arc::new(Definition { name: name.to_owned(), rules }));
        TimeZone { definition, now: None, input_rules: None }
    }

    fn fixed(name: &str, offset: i64, abbreviation: &str) -> TimeZone {
        TimeZone::new(name, Rules::Fixed(offset, abbreviation.to_owned()))
    }

    fn varying(name: &str) -> Option<TimeZone> {
        let (name, zone) =
            VARYING_ABBREVIATIONS.iter().find(|it| it.0.eq_ignore_ascii_case(name))?;
        Some(TimeZone::new(name, Rules::Abbreviated(tz::db().get(zone).ok()?)))
    }

    fn east(offset: i64) -> Option<TimeZone> {
        let seconds = offset.unsigned_abs();
        let mut text = format!("{:02}", seconds / 3600);
        if !seconds.is_multiple_of(3600) {
            text += &format!(":{:02}", seconds / 60 % 60);
        }
        if !seconds.is_multiple_of(60) {
            text += &format!(":{:02}", seconds % 60);
        }
        let (iso, posix) = if offset < 0 { ('-', '+') } else { ('+', '-') };
        TimeZone::posix(&format!("<{iso}{text}>{posix}{text}"))
    }

    fn named(name: &str) -> Option<TimeZone> {
        if name.eq_ignore_ascii_case("utc") {
            return Some(TimeZone::UTC);
        }
        match tz::db().get(name).ok().filter(|zone| !zone.is_unknown()) {
            Some(zone) => Some(TimeZone::new(zone.iana_name()?, Rules::Changing(zone.clone()))),
            None => TimeZone::posix(&name.to_ascii_uppercase()),
        }
    }

    /// Reads `name offset [summer-name [offset] [,rules]]`, whose offsets count westward.
    fn posix(name: &str) -> Option<TimeZone> {
        let (abbreviation, rest) = match name.strip_prefix('<') {
            Some(quoted) => quoted.split_once('>')?,
            None => name.split_at(name.find(|c: char| c.is_ascii_digit() || "+-,".contains(c))?),
        };
        let unsigned = rest.strip_prefix(['+', '-']).unwrap_or(rest);
        if !unsigned.bytes().all(|byte| byte.is_ascii_digit() || byte == b':') {
            let default_rules = if name.contains(',') { "" } else { ",M3.2.0,M11.1.0" };
            let zone = tz::TimeZone::posix(&format!("{name}{default_rules}")).ok()?;
            return Some(TimeZone::new(name, Rules::Changing(zone)));
        }
        let mut parts = unsigned.split(':');
        let mut west = 0;
        for limit in [MAX_OFFSET_HOURS, 59, 60] {
            let part = parts.next().map_or(Ok(0), str::parse::<i64>);
            west = west * 60 + part.ok().filter(|part| *part <= limit)?;
        }
        let offset = if rest.starts_with('-') { west } else { -west };
        parts.next().is_none().then(|| TimeZone::fixed(name, offset, abbreviation))
    }

    /// Parsing this gives the same zone with the same rules for input, so it is what definitions keep.
    pub fn name(&self) -> &str {
        self.input_rules.as_ref().map_or_else(|| self.bare_name(), |it| &it.1)
    }

    pub fn with_input_rules(self, rules: InputRules) -> TimeZone {
        let named = || Arc::new((rules, self.bare_name().to_owned() + &rules.suffix()));
        TimeZone { input_rules: (rules != InputRules::default()).then(named), ..self }
    }

    pub fn input_rules(&self) -> InputRules {
        self.input_rules.as_ref().map(|it| it.0).unwrap_or_default()
    }

    /// As `SHOW TimeZone` spells it.
    fn bare_name(&self) -> &str {
        self.definition.as_ref().map_or("UTC", |definition| &definition.name)
    }

    /// The same zone, in which input such as `now` and `today` refers to this `timestamptz`.
    /// Without one such input is refused, so that a maintained view never depends on it.
    pub fn with_now(&self, now: i64) -> TimeZone {
        TimeZone { now: Some(now), ..self.clone() }
    }

    pub(super) fn now(&self) -> Option<i64> {
        self.now
    }

    fn rules(&self) -> Option<&Rules> {
        self.definition.as_ref().map(|definition| &definition.rules)
    }

    /// Every zone of the time zone database.
    pub fn all() -> impl Iterator<Item = TimeZone> {
        tz::db().available().filter_map(|name| TimeZone::named(name.as_str()))
    }

    /// Whether daylight saving time is in force at a `timestamptz`.
    pub fn saves_daylight(&self, timestamp: i64) -> bool {
        let Some(Rules::Changing(zone)) = self.rules() else { return false };
        zone.to_offset_info(instant(timestamp.into())).dst().is_dst()
    }

    /// Whether its offset has never changed.
    pub fn is_fixed(&self) -> bool {
        match self.rules() {
            Some(Rules::Changing(zone)) => zone.following(jiff::Timestamp::MIN).next().is_none(),
            None | Some(Rules::Fixed(..) | Rules::Abbreviated(_)) => true,
        }
    }

    fn history(&self) -> Option<&tz::TimeZone> {
        match self.rules()? {
            Rules::Changing(zone) | Rules::Abbreviated(zone) => Some(zone),
            Rules::Fixed(..) => None,
        }
    }

    /// The first `timestamptz` after this one at which the offset may change.
    pub(super) fn change_after(&self, timestamp: i64) -> Option<i64> {
        let from = instant(timestamp.into());
        let ahead =
            self.history()?.following(from).next()?.timestamp().as_second() - from.as_second();
        (timestamp.div_euclid(SECOND) + ahead).checked_mul(SECOND)
    }

    /// The last one before it.
    pub(super) fn change_before(&self, timestamp: i64) -> Option<i64> {
        let (second, from) = ((timestamp - 1).div_euclid(SECOND), instant((timestamp - 1).into()));
        let change = self.history()?.preceding(from + jiff::SignedDuration::from_secs(1)).next()?;
        (second + change.timestamp().as_second() - from.as_second()).checked_mul(SECOND)
    }

    /// Seconds east of Greenwich at a `timestamptz`.
    pub fn offset(&self, timestamp: i64) -> i64 {
        match self.rules() {
            None => 0,
            Some(Rules::Fixed(offset, _)) => *offset,
            Some(Rules::Abbreviated(zone)) => self.meaning(zone, instant(timestamp.into())),
            Some(Rules::Changing(zone)) => {
                zone.to_offset(instant(timestamp.into())).seconds().into()
            }
        }
    }

    /// The offset of the latest use of this abbreviation, or else of its first use.
    fn meaning(&self, zone: &tz::TimeZone, at: jiff::Timestamp) -> i64 {
        let just_after = at + jiff::SignedDuration::from_secs(1);
        let mut uses = zone.preceding(just_after).take(200).chain(zone.following(at).take(200));
        let found = uses.find(|transition| transition.abbreviation() == self.bare_name());
        found.map_or(zone.to_offset(at), |transition| transition.offset()).seconds().into()
    }

    /// Such as `CEST`, at a `timestamptz`.
    pub fn abbreviation(&self, timestamp: i64) -> String {
        match self.rules() {
            None | Some(Rules::Abbreviated(_)) => self.bare_name().to_owned(),
            Some(Rules::Fixed(_, abbreviation)) => abbreviation.clone(),
            Some(Rules::Changing(zone)) => {
                zone.to_offset_info(instant(timestamp.into())).abbreviation().to_owned()
            }
        }
    }

    /// What the zone's clocks show at a finite `timestamptz`: the day, and the time of day.
    pub fn civil(&self, timestamp: i64) -> (Civil, i64) {
        let local = timestamp + self.offset(timestamp) * SECOND;
        (Civil::from_days(local.div_euclid(DAY)), local.rem_euclid(DAY))
    }

    /// The cast from `timestamptz` to `timestamp`.
    pub fn to_local(&self, timestamp: i64) -> Result<i64> {
        if !is_finite(timestamp) {
            return Ok(timestamp);
        }
        check_timestamp(i128::from(timestamp) + i128::from(self.offset(timestamp) * SECOND))
    }

    /// The cast from `timestamp` to `timestamptz`.
    pub fn to_utc(&self, local: i64) -> Result<i64> {
        if is_finite(local) { self.resolve(local.into()) } else { Ok(local) }
    }

    /// The `timestamptz` at which the clocks show `local`. A skipped time is read with the offset
    /// before the change, and a repeated one with the offset after it.
    pub fn resolve(&self, local: i128) -> Result<i64> {
        let offset = match self.rules() {
            Some(Rules::Changing(zone)) => offset_when_showing(zone, local),
            Some(Rules::Abbreviated(zone)) => {
                let offset = offset_when_showing(zone, local);
                self.meaning(zone, instant(local - i128::from(offset * SECOND)))
            }
            None | Some(Rules::Fixed(..)) => self.offset(0),
        };
        check_timestamp(local - i128::from(offset * SECOND))
    }

    /// `timestamptz + interval`: months and days follow the zone's calendar; the rest elapses.
    pub fn add(&self, mut timestamp: i64, interval: Interval) -> Result<i64> {
        if let Some(infinity) = interval.infinity() {
            let sum = if infinity < 0.0 { i64::MIN } else { i64::MAX };
            let cancels = !is_finite(timestamp) && timestamp != sum;
            return if cancels { Err(super::out_of_range("timestamp")) } else { Ok(sum) };
        }
        if !is_finite(timestamp) {
            return Ok(timestamp);
        }
        if interval.months != 0 {
            let (day, time) = self.civil(timestamp);
            timestamp = self.resolve(day.add_months(interval.months.into()).at(time))?;
        }
        if interval.days != 0 {
            let local = i128::from(timestamp + self.offset(timestamp) * SECOND);
            timestamp = self.resolve(local + i128::from(interval.days) * i128::from(DAY))?;
        }
        check_timestamp(i128::from(timestamp) + i128::from(interval.micros))
    }
}

fn offset_when_showing(zone: &tz::TimeZone, local: i128) -> i64 {
    match zone.to_ambiguous_timestamp(tz::Offset::UTC.to_datetime(instant(local))).offset() {
        AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { after: offset, .. } => offset.seconds().into(),
    }
}

/// Seconds east of Greenwich.
pub(super) fn abbreviation_offset(name: &str) -> Option<i64> {
    let matches = |names: &[&str]| names.iter().any(|known| known.eq_ignore_ascii_case(name));
    ABBREVIATIONS.iter().find(|(_, names)| matches(names)).map(|(minutes, _)| minutes * 60)
}

/// An instant with the same offsets as `timestamp`, within the years that `jiff` covers.
fn instant(timestamp: i128) -> jiff::Timestamp {
    const CYCLE: i128 = CYCLE_DAYS as i128 * 86_400;
    let mut seconds = (timestamp - i128::from(UNIX_EPOCH)).div_euclid(SECOND.into());
    if seconds > 10 * CYCLE {
        seconds = 10 * CYCLE + seconds % CYCLE;
    }
    jiff::Timestamp::from_second(seconds.max(-20 * CYCLE) as i64).unwrap_or_default()
}
