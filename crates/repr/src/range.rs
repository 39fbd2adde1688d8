//! Ranges and multiranges. Both are sets of [`Span`]s, and a range has one at most.

pub(crate) mod codec;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::datetime::{check_date, is_finite_date};
use crate::{Arena, Datum, Result, Type, bail, error};

/// What the bounds of a range are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subtype {
    Int4,
    Int8,
    Numeric,
    Date,
    Timestamp,
    TimestampTz,
}

impl Subtype {
    pub const ALL: [Subtype; 6] = [
        Subtype::Int4,
        Subtype::Int8,
        Subtype::Numeric,
        Subtype::Date,
        Subtype::Timestamp,
        Subtype::TimestampTz,
    ];

    pub fn of(ty: &Type) -> Option<Subtype> {
        Subtype::ALL.into_iter().find(|it| it.ty() == ty)
    }

    pub fn ty(self) -> &'static Type {
        match self {
            Subtype::Int4 => &Type::Int4,
            Subtype::Int8 => &Type::Int8,
            Subtype::Numeric => &Type::Numeric,
            Subtype::Date => &Type::Date,
            Subtype::Timestamp => &Type::Timestamp,
            Subtype::TimestampTz => &Type::TimestampTz,
        }
    }

    /// `None` where values are not counted.
    fn successor(self, value: Datum<'_>) -> Result<Option<Datum<'static>>> {
        Ok(match value {
            Datum::Int(number) => {
                let next = number
                    .checked_add(1)
                    .filter(|it| self == Subtype::Int8 || i32::try_from(*it).is_ok());
                Some(Datum::Int(next.ok_or_else(|| {
                    error!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", self.ty())
                })?))
            }
            Datum::Date(day) if is_finite_date(day) => {
                Some(Datum::Date(check_date(i64::from(day) + 1)?))
            }
            _ => None,
        })
    }
}

/// A place between values, where a span starts or ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut<'a> {
    First,
    /// Just before a value or, if the flag is set, just after it.
    At(Datum<'a>, bool),
    Last,
}

impl<'a> Cut<'a> {
    pub fn value(self) -> Option<Datum<'a>> {
        if let Cut::At(value, _) = self { Some(value) } else { None }
    }
}

/// It is never empty.
#[derive(Clone, Copy, Debug)]
pub struct Span<'a> {
    pub start: Cut<'a>,
    pub end: Cut<'a>,
}

impl<'a> Span<'a> {
    pub fn between(start: Cut<'a>, end: Cut<'a>) -> Option<Span<'a>> {
        (start < end).then_some(Span { start, end })
    }

    /// Each bound is NULL if there is none, and comes with whether it is included.
    pub fn new(
        subtype: Subtype,
        [lower, upper]: [(Datum<'a>, bool); 2],
    ) -> Result<Option<Span<'a>>> {
        if !lower.0.is_null() && lower.0 > upper.0 {
            bail!(
                DATA_EXCEPTION,
                "range lower bound must be less than or equal to range upper bound"
            );
        }
        let start = if lower.0.is_null() { Cut::First } else { Cut::At(lower.0, !lower.1) };
        let end = if upper.0.is_null() { Cut::Last } else { Cut::At(upper.0, upper.1) };
        let canonical = |cut| match cut {
            Cut::At(value, true) => {
                subtype.successor(value).map(|it| it.map_or(cut, |next| Cut::At(next, false)))
            }
            _ => Ok(cut),
        };
        if start < end { Ok(Span::between(canonical(start)?, canonical(end)?)) } else { Ok(None) }
    }

    pub fn includes_lower(self) -> bool {
        matches!(self.start, Cut::At(_, false))
    }

    pub fn includes_upper(self) -> bool {
        matches!(self.end, Cut::At(_, true))
    }

    /// They sort as spans do. This is a stored format.
    fn parts(self) -> [Datum<'a>; 5] {
        let [lower, upper] = [self.start, self.end].map(|it| it.value().unwrap_or(Datum::Null));
        [
            Datum::Bool(self.start != Cut::First),
            lower,
            Datum::Bool(!self.includes_lower()),
            upper,
            Datum::Bool(self.includes_upper()),
        ]
    }
}

/// In order, with a gap between each two.
#[derive(Clone, Debug, Default)]
pub struct Spans<'a>(SmallVec<[Span<'a>; 1]>);

impl<'a> std::ops::Deref for Spans<'a> {
    type Target = [Span<'a>];

    fn deref(&self) -> &[Span<'a>] {
        &self.0
    }
}

/// Their union.
impl<'a> FromIterator<Span<'a>> for Spans<'a> {
    fn from_iter<I: IntoIterator<Item = Span<'a>>>(spans: I) -> Self {
        let mut spans = SmallVec::<[Span<'a>; 1]>::from_iter(spans);
        spans.sort_by_key(|it| (it.start, it.end));
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        Spans(spans)
    }
}

impl<'a> Spans<'a> {
    pub fn pack(&self, arena: &'a Arena) -> Datum<'a> {
        Datum::parts(arena, self.iter().flat_map(|it| it.parts()))
    }

    pub fn unpack(datum: Datum<'a>) -> Option<Spans<'a>> {
        let (mut parts, mut spans) = (datum.as_parts()?, SmallVec::new());
        while parts.next().is_some() {
            let mut cut = |unbounded| match (parts.next()?, parts.next()?) {
                (Datum::Null, _) => Some(unbounded),
                (value, is_after) => Some(Cut::At(value, is_after == Datum::Bool(true))),
            };
            spans.push(Span { start: cut(Cut::First)?, end: cut(Cut::Last)? });
        }
        Some(Spans(spans))
    }

    /// From the first start to the last end.
    pub fn hull(&self) -> Option<Span<'a>> {
        Some(Span { start: self.first()?.start, end: self.last()?.end })
    }

    /// Those that share a value with `span`.
    pub fn meeting(&self, span: Span<'a>) -> impl Iterator<Item = &Span<'a>> {
        self[self.partition_point(|it| it.end <= span.start)..]
            .iter()
            .take_while(move |it| it.start < span.end)
    }

    pub fn covers(&self, span: Span<'a>) -> bool {
        self.meeting(span).next().is_some_and(|it| it.start <= span.start && span.end <= it.end)
    }

    pub fn intersection(&self, other: &Spans<'a>) -> Spans<'a> {
        let shared = |own: &Span<'a>| {
            let own = *own;
            other
                .meeting(own)
                .map(move |it| Span { start: it.start.max(own.start), end: it.end.min(own.end) })
        };
        Spans(self.iter().flat_map(shared).collect())
    }

    pub fn complement(&self) -> Spans<'a> {
        let starts = [Cut::First].into_iter().chain(self.iter().map(|it| it.end));
        let ends = self.iter().map(|it| it.start).chain([Cut::Last]);
        Spans(starts.zip(ends).filter_map(|(start, end)| Span::between(start, end)).collect())
    }
}
