//! Ranges and multiranges.

use freshet_repr::range::{Cut, Span, Spans, Subtype};
use freshet_repr::{Datum, Error, Result, bail, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::table::rows_of;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    macro_rules! constructors {
        ($($bound:ident $range:literal $multirange:literal,)*) => {$(functions! { list, call;
            defaults("'[)'") $range (lower: Option<$bound>, upper: Option<$bound>, bounds: Option<Text>) -> Result<RangeOf<$bound>> {
                construct(call, [lower, upper].map(|it| it.map_or(Datum::Null, |it| $bound::to_datum(it, call.arena))), bounds)
            }
            $multirange () -> MultirangeOf<$bound> { Spans::default() }
            $multirange (range: RangeOf<$bound>) -> MultirangeOf<$bound> { range }
            $multirange (ranges: Variadic<RangeOf<$bound>>) -> Result<MultirangeOf<$bound>> { union(ranges) }
            explicit keeps_datum "::" (value: RangeOf<$bound>) -> MultirangeOf<$bound> { value }
        })*};
    }
    constructors! {
        Int4 "int4range" "int4multirange", Int8 "int8range" "int8multirange", Numeric "numrange" "nummultirange",
        Date "daterange" "datemultirange", Timestamp "tsrange" "tsmultirange", TimestampTz "tstzrange" "tstzmultirange",
    }
    macro_rules! tests {
        ($($other:ident),*) => {$(functions! { list, call;
            "@>" for T in [AnyRange, AnyMultirange] (outer: T, inner: $other) -> Bool { inner.iter().all(|it| outer.covers(*it)) }
            "<@" for T in [AnyRange, AnyMultirange] (inner: T, outer: $other) -> Bool { inner.iter().all(|it| outer.covers(*it)) }
            "&&" for T in [AnyRange, AnyMultirange] (left: T, right: $other) -> Bool {
                left.iter().any(|it| right.meeting(*it).next().is_some())
            }
            "<<" for T in [AnyRange, AnyMultirange] (left: T, right: $other) -> Bool { lie(left, right, |a, b| a.end <= b.start) }
            ">>" for T in [AnyRange, AnyMultirange] (left: T, right: $other) -> Bool { lie(left, right, |a, b| a.start >= b.end) }
            "&<" for T in [AnyRange, AnyMultirange] (left: T, right: $other) -> Bool { lie(left, right, |a, b| a.end <= b.end) }
            "&>" for T in [AnyRange, AnyMultirange] (left: T, right: $other) -> Bool { lie(left, right, |a, b| a.start >= b.start) }
            "-|-" for T in [AnyRange, AnyMultirange] (left: T, right: $other) -> Bool {
                lie(left, right, |a, b| a.end == b.start || b.end == a.start)
            }
        })*};
    }
    tests!(AnyRange, AnyMultirange);
    functions! { list, call;
        "@>" for T in [AnyRange, AnyMultirange] (range: T, value: AnyElement) -> Bool { range.covers(point(value)) }
        "<@" for T in [AnyRange, AnyMultirange] (value: AnyElement, range: T) -> Bool { range.covers(point(value)) }
        "*" for T in [AnyRange, AnyMultirange] (left: T, right: T) -> T { left.intersection(&right) }
        "+" (left: AnyRange, right: AnyRange) -> Result<AnyRange> { contiguous(both(&left, &right), "union") }
        "+" (left: AnyMultirange, right: AnyMultirange) -> AnyMultirange { both(&left, &right) }
        "-" (left: AnyRange, right: AnyRange) -> Result<AnyRange> {
            contiguous(left.intersection(&right.complement()), "difference")
        }
        "-" (left: AnyMultirange, right: AnyMultirange) -> AnyMultirange { left.intersection(&right.complement()) }
        "range_merge" (left: AnyRange, right: AnyRange) -> AnyRange { both(&left, &right).hull().into_iter().collect() }
        "range_merge" (ranges: AnyMultirange) -> AnyRange { ranges.hull().into_iter().collect() }
        "multirange" (range: AnyRange) -> AnyMultirange { range }
        "unnest" (ranges: AnyMultirange) -> ["": AnyRange] {
            rows_of(ranges.iter().map(|it| Ok(Spans::from_iter([*it]).pack(call.arena))))
        }
        "lower" for T in [AnyRange, AnyMultirange] (range: T) -> Option<AnyElement> { range.hull()?.start.value() }
        "upper" for T in [AnyRange, AnyMultirange] (range: T) -> Option<AnyElement> { range.hull()?.end.value() }
        "isempty" for T in [AnyRange, AnyMultirange] (range: T) -> Bool { range.is_empty() }
        "lower_inc" for T in [AnyRange, AnyMultirange] (range: T) -> Bool { range.hull().is_some_and(Span::includes_lower) }
        "upper_inc" for T in [AnyRange, AnyMultirange] (range: T) -> Bool { range.hull().is_some_and(Span::includes_upper) }
        "lower_inf" for T in [AnyRange, AnyMultirange] (range: T) -> Bool { range.hull().is_some_and(|it| it.start == Cut::First) }
        "upper_inf" for T in [AnyRange, AnyMultirange] (range: T) -> Bool { range.hull().is_some_and(|it| it.end == Cut::Last) }
    }
}

fn construct<'a>(
    call: &Call<'a, '_>,
    [lower, upper]: [Datum<'a>; 2],
    bounds: Option<&str>,
) -> Result<Spans<'a>> {
    let subtype: Subtype =
        call.returns().subtype().ok_or_else(|| Error::internal("a range has no subtype"))?;
    match bounds.map(str::as_bytes) {
        None => bail!(DATA_EXCEPTION, "range constructor flags argument must not be null"),
        Some([open @ (b'[' | b'('), close @ (b']' | b')')]) => {
            Span::new(subtype, [(lower, *open == b'['), (upper, *close == b']')])
                .map(Spans::from_iter)
        }
        Some(_) => Err(error!(SYNTAX_ERROR, "invalid range bound flags")
            .with_hint("Valid values are \"[]\", \"[)\", \"(]\", and \"()\".")),
    }
}

fn union<'a>(ranges: &[Datum<'a>]) -> Result<Spans<'a>> {
    let all = ranges.iter().map(|it| Spans::unpack(*it)).collect::<Option<Vec<_>>>();
    let all = all.ok_or_else(|| {
        error!(NULL_VALUE_NOT_ALLOWED, "multirange values cannot contain null members")
    })?;
    Ok(all.iter().filter_map(Spans::hull).collect())
}

fn both<'a>(left: &Spans<'a>, right: &Spans<'a>) -> Spans<'a> {
    left.iter().chain(right.iter()).copied().collect()
}

fn contiguous<'a>(spans: Spans<'a>, operation: &str) -> Result<Spans<'a>> {
    if spans.len() > 1 {
        bail!(DATA_EXCEPTION, "result of range {operation} would not be contiguous");
    }
    Ok(spans)
}

fn point(value: Datum<'_>) -> Span<'_> {
    Span { start: Cut::At(value, false), end: Cut::At(value, true) }
}

/// An empty range lies nowhere.
fn lie<'a>(left: Spans<'a>, right: Spans<'a>, test: fn(Span<'a>, Span<'a>) -> bool) -> bool {
    left.hull().zip(right.hull()).is_some_and(|(left, right)| test(left, right))
}
