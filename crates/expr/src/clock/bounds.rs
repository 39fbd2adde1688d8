//! What an expression can be during a stretch of time. It follows `scalar/eval.rs`.

use std::cell::Cell;

use freshet_repr::datetime::{Civil, DAY, HOUR, SECOND, Unit, is_finite};
use freshet_repr::{Arena, Datum, Interval, TimeZone, Type};
use smallvec::{SmallVec, smallvec};

use super::ClockContext;
use super::rule::{Course, as_number, rule, unit_of_text};
use crate::{Comparison, Function, Mfp, Scalar};

#[derive(Clone, Copy, Debug)]
enum Bounds<'a> {
    Steady(Datum<'a>),
    /// With one and the same error throughout.
    Fails,
    /// Never NULL, and never an error.
    Between([Datum<'a>; 2]),
    Unknown,
}

type Arguments<'a> = SmallVec<[Datum<'a>; 4]>;

pub struct Stretch<'a> {
    /// Its first and its last `timestamptz`.
    ends: [i64; 2],
    time_zone: &'a TimeZone,
    arena: &'a Arena,
    columns: Vec<Bounds<'a>>,
    /// About when the first comparison that is not steady switches.
    pub guess: Cell<Option<i64>>,
}

impl<'a> Bounds<'a> {
    fn between(low: Datum<'a>, high: Datum<'a>) -> Bounds<'a> {
        match (low.is_null(), high.is_null()) {
            _ if low == high => Bounds::Steady(low),
            (false, false) => Bounds::Between([low, high]),
            _ => Bounds::Unknown,
        }
    }

    fn ends(self) -> [Datum<'a>; 2] {
        match self {
            Bounds::Steady(value) => [value; 2],
            Bounds::Between(ends) => ends,
            Bounds::Fails | Bounds::Unknown => [Datum::Null; 2],
        }
    }

    fn timestamps(self) -> Option<[i64; 2]> {
        let [Datum::Timestamp(low), Datum::Timestamp(high)] = self.ends() else { return None };
        (is_finite(low) && is_finite(high)).then_some([low, high])
    }

    fn is_steady(self) -> bool {
        matches!(self, Bounds::Steady(_) | Bounds::Fails)
    }

    fn passes_zero(self) -> bool {
        let [low, high] = self.ends().map(as_number);
        low.zip(high).is_some_and(|(low, high)| low < 0.0 && high > 0.0)
    }
}

impl<'a> Stretch<'a> {
    pub fn new(ends: [i64; 2], time_zone: &'a TimeZone, arena: &'a Arena) -> Stretch<'a> {
        Stretch { ends, time_zone, arena, columns: Vec::new(), guess: Cell::new(None) }
    }

    /// Whether the pass surely makes the same of the row throughout.
    pub fn is_steady(&mut self, mfp: &'a Mfp, row: &[Datum<'a>]) -> bool {
        self.columns.extend(row[..mfp.input_arity].iter().copied().map(Bounds::Steady));
        for map in &mfp.maps {
            self.columns.push(self.of(map));
        }
        let mut is_steady = !self.columns.iter().any(|it| matches!(it, Bounds::Unknown));
        for filter in mfp.filters() {
            match self.of(filter) {
                Bounds::Steady(Datum::Bool(true)) | Bounds::Fails => {}
                Bounds::Steady(_) => return true,
                Bounds::Between(_) | Bounds::Unknown => is_steady = false,
            }
        }
        is_steady && mfp.projection.iter().all(|column| self.columns[*column].is_steady())
    }

    fn of(&self, scalar: &'a Scalar) -> Bounds<'a> {
        let strictly =
            |operand: &'a Scalar, then: &dyn Fn([Datum<'a>; 2]) -> Option<Datum<'a>>| match self
                .of(operand)
            {
                bounds @ (Bounds::Fails | Bounds::Unknown) => bounds,
                bounds => then(bounds.ends()).map_or(Bounds::Unknown, Bounds::Steady),
            };
        match scalar {
            Scalar::Column(column) => self.columns[*column],
            Scalar::Outer { .. } | Scalar::Parameter(_) | Scalar::Error(_) => Bounds::Fails,
            Scalar::Literal(literal) => Bounds::Steady(literal.datum()),
            Scalar::Call(..) if scalar.is_now() => {
                Bounds::between(Datum::Timestamp(self.ends[0]), Datum::Timestamp(self.ends[1]))
            }
            Scalar::Call(function, arguments) => match self.operands(arguments) {
                Ok(operands) => {
                    self.call(function, arguments, &operands).unwrap_or(Bounds::Unknown)
                }
                Err(bounds) => bounds,
            },
            Scalar::Compare(comparison, left, right) => match self.operands([&**left, right]) {
                Ok(both) => self.compare(*comparison, both[0], both[1]),
                Err(bounds) => bounds,
            },
            Scalar::IsNull(operand) => {
                strictly(operand, &|[it, _]| Some(Datum::Bool(it.is_null())))
            }
            Scalar::Not(operand) => strictly(operand, &|[it, _]| match it {
                Datum::Bool(value) => Some(Datum::Bool(!value)),
                _ => Some(Datum::Null),
            }),
            Scalar::InSet(needle, _, values) => strictly(needle, &|[low, high]| {
                let next = values.partition_point(|value| value.as_ref().first() < low);
                let is_met = values.get(next).is_some_and(|value| value.as_ref().first() <= high);
                (low == high || !is_met).then(|| Scalar::search(low, values))
            }),
            Scalar::And(terms) => self.connect(terms, false),
            Scalar::Or(terms) => self.connect(terms, true),
            Scalar::Case { branches, otherwise } => {
                for (condition, result) in branches {
                    match self.of(condition) {
                        Bounds::Steady(Datum::Bool(true)) => return self.of(result),
                        Bounds::Steady(_) => {}
                        Bounds::Fails => return Bounds::Fails,
                        Bounds::Between(_) | Bounds::Unknown => return Bounds::Unknown,
                    }
                }
                self.of(otherwise)
            }
            Scalar::Coalesce(operands) => (operands.iter().map(|operand| self.of(operand)))
                .find(|bounds| !matches!(bounds, Bounds::Steady(Datum::Null)))
                .unwrap_or(Bounds::Steady(Datum::Null)),
            Scalar::Guard(operand) => match self.of(operand) {
                Bounds::Fails => Bounds::Steady(Datum::Bool(true)),
                bounds => bounds,
            },
        }
    }

    /// The first that fails, or may, decides.
    fn operands(
        &self,
        operands: impl IntoIterator<Item = &'a Scalar>,
    ) -> Result<SmallVec<[Bounds<'a>; 4]>, Bounds<'a>> {
        let known = |operand| match self.of(operand) {
            bounds @ (Bounds::Fails | Bounds::Unknown) => Err(bounds),
            bounds => Ok(bounds),
        };
        operands.into_iter().map(known).collect()
    }

    fn connect(&self, terms: &'a [Scalar], decisive: bool) -> Bounds<'a> {
        let mut outcome = Bounds::Steady(Datum::Bool(!decisive));
        for term in terms {
            outcome = match (self.of(term), outcome) {
                (bounds @ Bounds::Steady(Datum::Bool(it)), _) if it == decisive => return bounds,
                (Bounds::Between(_) | Bounds::Unknown, _) | (_, Bounds::Unknown) => Bounds::Unknown,
                (Bounds::Steady(Datum::Bool(_)), _) | (_, Bounds::Fails) => outcome,
                (bounds, _) => bounds,
            };
        }
        outcome
    }

    /// Whether both are timestamps that stay equally far from the clock. Within one hour, no two
    /// jumps make up for each other.
    fn keep_pace(&self, both: [Bounds<'_>; 2]) -> bool {
        let [start, end] = self.ends;
        let keeps_pace =
            |it: Bounds<'_>| it.timestamps().is_some_and(|[a, b]| b - a == end - start);
        start.div_euclid(HOUR) == end.div_euclid(HOUR) && both.into_iter().all(keeps_pace)
    }

    fn compare(&self, comparison: Comparison, left: Bounds<'a>, right: Bounds<'a>) -> Bounds<'a> {
        let ([left_low, left_high], [right_low, right_high]) = (left.ends(), right.ends());
        let (least, greatest) = (left_low.cmp(&right_high), left_high.cmp(&right_low));
        let is_order =
            !matches!(comparison, Comparison::Eq | Comparison::NotEq | Comparison::NotDistinct);
        if least == greatest
            || (is_order && comparison.holds(least) == comparison.holds(greatest))
            || self.keep_pace([left, right])
        {
            return Bounds::Steady(comparison.apply(left_low, right_low));
        }
        let (moving, fixed) = if left.is_steady() { (right, left_low) } else { (left, right_low) };
        if let ([Some(low), Some(high)], Some(fixed)) =
            (moving.ends().map(as_number), as_number(fixed))
        {
            let (share, [start, end]) = ((fixed - low) / (high - low), self.ends);
            let guess = start + (share.clamp(0.0, 1.0) * (end - start) as f64) as i64;
            self.guess.update(|known| Some(known.map_or(guess, |known| known.min(guess))));
        }
        Bounds::Unknown
    }

    fn call(
        &self,
        function: &'a Function,
        arguments: &[Scalar],
        operands: &[Bounds<'a>],
    ) -> Option<Bounds<'a>> {
        let lows = Arguments::from_iter(operands.iter().map(|it| it.ends()[0]));
        let moving =
            SmallVec::<[_; 2]>::from_iter((0..lows.len()).filter(|at| !operands[*at].is_steady()));
        let is_null = function.is_strict() && lows.iter().any(Datum::is_null);
        let keep_pace = || matches!(operands, [a, b] if self.keep_pace([*a, *b]));
        if moving.is_empty() || is_null || (function.name() == "-" && keep_pace()) {
            return self.hull(function, [lows]);
        }
        let zone = self.zone_of(function, &lows);
        if let Some(unit) = unit_of_text(function, arguments) {
            return is_within(unit, operands[0], &zone).then(|| self.hull(function, [lows]))?;
        }
        let mut corners: SmallVec<[Arguments<'a>; 4]> = smallvec![lows];
        let mut is_age = false;
        for at in moving.iter().copied() {
            let (bounds, (course, _)) = (operands[at], rule(function, arguments, at)?);
            match course {
                Course::Calendar(interval) => {
                    if let Some(bounds) = add(function, bounds, operands[interval], &zone) {
                        return Some(bounds);
                    }
                }
                Course::Cyclic(unit) if !is_within(unit, bounds, &zone) => return None,
                Course::Folded if bounds.passes_zero() => return None,
                // In a repeated hour, an age can have months and days of different signs.
                Course::Age
                    if bounds.timestamps().is_some_and(|it| zone.jumps(it)[0].is_some()) =>
                {
                    return None;
                }
                Course::Age => is_age = true,
                Course::Monotone | Course::Cyclic(_) | Course::Folded => {}
            }
            let is_local = function.argument_types().get(at) == Some(&Type::Timestamp);
            let jumps = bounds.timestamps().into_iter().flat_map(|range| match is_local {
                true => zone.local_jumps(range),
                false => zone.jumps(range),
            });
            let turns = jumps.flatten().flat_map(|jump| [jump - 1, jump]).map(Datum::Timestamp);
            let known = corners.len();
            for value in turns.chain([bounds.ends()[1]]) {
                for corner in 0..known {
                    let mut corner = corners[corner].clone();
                    corner[at] = value;
                    corners.push(corner);
                }
            }
        }
        match self.hull(function, corners)? {
            // It may overflow at both ends, and not in between.
            Bounds::Fails
                if operands.iter().any(|it| it.passes_zero() && it.timestamps().is_none()) =>
            {
                None
            }
            Bounds::Between([Datum::Interval(low), Datum::Interval(high)])
                if is_age && low.months != high.months =>
            {
                // An age falls by a day when a month of 31 is full.
                let [low, high] = [(low, -1), (high, 1)]
                    .map(|(it, days)| Datum::Interval(Interval { days: it.days + days, ..it }));
                Some(Bounds::Between([low, high]))
            }
            bounds => Some(bounds),
        }
    }

    /// That whose changes of the clocks the call depends on.
    fn zone_of(&self, function: &Function, values: &[Datum<'_>]) -> TimeZone {
        let mut types = function.argument_types().iter().chain([function.returns()]);
        match (function.name(), values) {
            ("timezone", [Datum::Text(name), _]) => TimeZone::lookup(name).unwrap_or_default(),
            ("date_trunc", [_, _, Datum::Text(name)]) => {
                TimeZone::lookup(name).unwrap_or_default().into_region()
            }
            _ if types.any(|ty| *ty == Type::TimestampTz) => self.time_zone.clone(),
            _ => TimeZone::UTC,
        }
    }

    /// The least and the greatest result.
    fn hull(
        &self,
        function: &'a Function,
        calls: impl IntoIterator<Item = Arguments<'a>>,
    ) -> Option<Bounds<'a>> {
        let context = ClockContext { time_zone: self.time_zone, now: self.ends[0] };
        let mut results = calls.into_iter().map(|it| function.eval(&it, self.arena, &context));
        match results.next()? {
            Err(error) => results.all(|it| it.as_ref() == Err(&error)).then_some(Bounds::Fails),
            Ok(first) => {
                let widen = |(low, high): (Datum<'a>, Datum<'a>), it| (low.min(it), high.max(it));
                let (low, high) =
                    results.try_fold((first, first), |all, it| Some(widen(all, it.ok()?)))?;
                Some(Bounds::between(low, high))
            }
        }
    }
}

/// `None` where the result is infinite or an error at one end at least.
fn add<'a>(
    function: &Function,
    timestamp: Bounds<'_>,
    interval: Bounds<'_>,
    zone: &TimeZone,
) -> Option<Bounds<'a>> {
    let Bounds::Steady(Datum::Interval(interval)) = interval else { return Some(Bounds::Unknown) };
    let interval = if function.name() == "-" { interval.neg().ok()? } else { interval };
    let range = timestamp.timestamps().filter(|_| interval.infinity().is_none())?;
    let [low, high] = zone.add_bounds(range, interval).ok()?.map(Datum::Timestamp);
    Some(Bounds::between(low, high))
}

/// Whether all values have the same `unit` and larger ones, and the clocks do not change among them.
fn is_within(unit: Unit, bounds: Bounds<'_>, zone: &TimeZone) -> bool {
    let cycle = |value: Datum<'_>| {
        let (days, micros) = match value {
            Datum::Timestamp(it) if is_finite(it) => {
                let local = it + zone.offset(it) * SECOND;
                (local.div_euclid(DAY), local.rem_euclid(DAY))
            }
            Datum::Date(days) => (days.into(), 0),
            Datum::Time(micros) => (0, micros),
            Datum::Interval(it) => {
                let (months, days) = (i64::from(it.months), i64::from(it.days));
                return Some(match unit.micros()? {
                    DAY => [months, days, 0],
                    length => [months, days, it.micros / length],
                });
            }
            _ => return None,
        };
        let day = Civil::from_days(days);
        Some(match unit.micros() {
            Some(length) => [days, micros / length, 0],
            None => [day.year, if unit == Unit::Month { day.month } else { 0 }, 0],
        })
    };
    let [low, high] = bounds.ends();
    if let (Datum::Interval(low), Datum::Interval(high), Some(months)) = (low, high, unit.months())
    {
        return i64::from(low.months) / months == i64::from(high.months) / months;
    }
    let is_smooth = bounds.timestamps().is_none_or(|range| zone.jumps(range)[0].is_none());
    is_smooth && cycle(low).is_some_and(|it| Some(it) == cycle(high))
}
