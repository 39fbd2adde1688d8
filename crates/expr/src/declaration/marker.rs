//! The names of SQL types in declarations, and the Rust values that bodies take and give for them.

use std::marker::PhantomData;

use freshet_repr::range::{Spans, Subtype};
use freshet_repr::vector::Lane;
use freshet_repr::{Arena, Array, Datum, DatumKind, Error, Registry, Result, RowRef, Type};

use super::{Body, Declaration, Parameter, Pattern, ScalarBody, TableBody};
use crate::function::Call;
use crate::table::Rows;

pub(crate) trait SqlType {
    type Value<'a>;
    /// Whether a value can be NULL, as a bare datum can.
    const HOLDS_NULL: bool = false;
    const LANE: Option<Lane> = None;

    fn pattern() -> Pattern;
    /// `None` for NULL.
    fn from_datum(datum: Datum<'_>) -> Option<Self::Value<'_>>;
    fn to_datum<'a>(value: Self::Value<'a>, arena: &'a Arena) -> Datum<'a>;
}

macro_rules! markers {
    ($($name:ident: $value:ty = $variant:ident $(as $held:ty)?, $pattern:expr;)*) => {$(
        pub(crate) struct $name;

        impl SqlType for $name {
            type Value<'a> = $value;
            const LANE: Option<Lane> = Lane::of(DatumKind::$variant);

            fn pattern() -> Pattern {
                $pattern
            }

            #[inline]
            fn from_datum(datum: Datum<'_>) -> Option<Self::Value<'_>> {
                let Datum::$variant(value) = datum else { return None };
                Some(markers!(@convert value $($held => $value)?))
            }

            #[inline]
            fn to_datum<'a>(value: Self::Value<'a>, _: &'a Arena) -> Datum<'a> {
                Datum::$variant(markers!(@convert value $($value => $held)?))
            }
        }
    )*};
    (@convert $value:ident) => { $value };
    (@convert $value:ident $from:ty => $to:ty) => { $value as $to };
}

markers! {
    Bool: bool = Bool, Pattern::Exact(Type::Bool);
    Int2: i16 = Int as i64, Pattern::Exact(Type::Int2);
    Int4: i32 = Int as i64, Pattern::Exact(Type::Int4);
    Int8: i64 = Int, Pattern::Exact(Type::Int8);
    Oid: u32 = Int as i64, Pattern::Exact(Type::Oid);
    Xid: u32 = Int as i64, Pattern::Exact(Type::Xid);
    Xid8: i64 = Int, Pattern::Exact(Type::Xid8);
    Tid: RowRef<'a> = Parts, Pattern::Exact(Type::Tid);
    Float4: f32 = Float as f64, Pattern::Exact(Type::Float4);
    Float8: f64 = Float, Pattern::Exact(Type::Float8);
    Text: &'a str = Text, Pattern::Exact(Type::Text);
    Varchar: &'a str = Text, Pattern::Exact(Type::Varchar);
    Name: &'a str = Text, Pattern::Exact(Type::Name);
    Json: &'a str = Text, Pattern::Exact(Type::Json);
    Void: &'a str = Text, Pattern::Exact(Type::Void);
    Bpchar: &'a str = Bpchar, Pattern::Exact(Type::Bpchar);
    Citext: &'a str = Citext, Pattern::Exact(Type::Citext);
    Bytea: &'a [u8] = Bytes, Pattern::Exact(Type::Bytea);
    Date: i32 = Date, Pattern::Exact(Type::Date);
    Time: i64 = Time, Pattern::Exact(Type::Time);
    Timestamp: i64 = Timestamp, Pattern::Exact(Type::Timestamp);
    TimestampTz: i64 = Timestamp, Pattern::Exact(Type::TimestampTz);
    Interval: freshet_repr::Interval = Interval, Pattern::Exact(Type::Interval);
    Uuid: [u8; 16] = Uuid, Pattern::Exact(Type::Uuid);
    Jsonb: freshet_repr::Jsonb<'a> = Jsonb, Pattern::Exact(Type::Jsonb);
    Char: &'a str = Text, Pattern::Exact(Type::Char);
    AclItem: &'a str = Text, Pattern::Exact(Type::AclItem);
    NodeTree: &'a str = Text, Pattern::Exact(Type::NodeTree);
    RegClass: u32 = Int as i64, Pattern::Exact(Type::Reg(Registry::Class));
    RegCollation: u32 = Int as i64, Pattern::Exact(Type::Reg(Registry::Collation));
    RegNamespace: u32 = Int as i64, Pattern::Exact(Type::Reg(Registry::Namespace));
    RegProc: u32 = Int as i64, Pattern::Exact(Type::Reg(Registry::Proc));
    RegProcedure: u32 = Int as i64, Pattern::Exact(Type::Reg(Registry::Procedure));
    RegRole: u32 = Int as i64, Pattern::Exact(Type::Reg(Registry::Role));
    RegType: u32 = Int as i64, Pattern::Exact(Type::Reg(Registry::Type));
    RegConfig: u32 = Int as i64, Pattern::Exact(Type::RegConfig);
    Lsn: &'a [u8] = Bytes, Pattern::Exact(Type::Lsn);
    MacAddr: &'a [u8] = Bytes, Pattern::Exact(Type::MacAddr);
    MacAddr8: &'a [u8] = Bytes, Pattern::Exact(Type::MacAddr8);
    Bit: &'a str = Text, Pattern::Exact(Type::Bit);
    VarBit: &'a str = Text, Pattern::Exact(Type::VarBit);
    JsonPath: &'a str = Text, Pattern::Exact(Type::JsonPath);
    TsQuery: &'a str = Text, Pattern::Exact(Type::TsQuery);
    Lquery: &'a str = Text, Pattern::Exact(Type::Lquery);
    Int2Vector: Array<'a> = Array, Pattern::Exact(Type::Int2Vector);
    AnyArray: Array<'a> = Array, Pattern::AnyArray;
    AnyCompatibleArray: Array<'a> = Array, Pattern::AnyCompatibleArray;
    Record: RowRef<'a> = Record, Pattern::Record;
}

/// Types whose values have a `pack` and an `unpack`.
macro_rules! packed_markers {
    ($($name:ident $(<$of:ident>)?: $value:ty, $pattern:expr;)*) => {$(
        pub(crate) struct $name $(<$of>(PhantomData<$of>))?;

        impl $(<$of: SqlType>)? SqlType for $name $(<$of>)? {
            type Value<'a> = $value;

            fn pattern() -> Pattern {
                $pattern
            }

            fn from_datum(datum: Datum<'_>) -> Option<Self::Value<'_>> {
                Self::Value::unpack(datum)
            }

            fn to_datum<'a>(value: Self::Value<'a>, arena: &'a Arena) -> Datum<'a> {
                value.pack(arena)
            }
        }
    )*};
}

packed_markers! {
    Inet: freshet_repr::network::Network, Pattern::Exact(Type::Inet);
    Cidr: freshet_repr::network::Network, Pattern::Exact(Type::Cidr);
    TimeTz: freshet_repr::datetime::ZonedTime, Pattern::Exact(Type::TimeTz);
    TsVector: freshet_repr::search::vector::Vector<'a>, Pattern::Exact(Type::TsVector);
    Hstore: freshet_repr::hstore::Hstore<'a>, Pattern::Exact(Type::Hstore);
    Ltree: freshet_repr::ltree::Labels<'a>, Pattern::Exact(Type::Ltree);
    AnyRange: Spans<'a>, Pattern::AnyRange;
    AnyMultirange: Spans<'a>, Pattern::AnyMultirange;
    RangeOf<T>: Spans<'a>, over::<T>(Type::Range);
    MultirangeOf<T>: Spans<'a>, over::<T>(Type::Multirange);
}

fn over<T: SqlType>(range: fn(Subtype) -> Type) -> Pattern {
    let subtype =
        Subtype::ALL.into_iter().find(|it| T::pattern() == Pattern::Exact(it.ty().clone()));
    Pattern::Exact(range(subtype.expect("there are ranges of it")))
}

/// Pseudo-types whose values are bare datums.
macro_rules! datum_markers {
    ($($name:ident),*) => {$(
        pub(crate) struct $name;

        impl SqlType for $name {
            type Value<'a> = Datum<'a>;
            const HOLDS_NULL: bool = true;

            fn pattern() -> Pattern {
                Pattern::$name
            }

            fn from_datum(datum: Datum<'_>) -> Option<Datum<'_>> {
                (!datum.is_null()).then_some(datum)
            }

            fn to_datum<'a>(value: Datum<'a>, _: &'a Arena) -> Datum<'a> {
                value
            }
        }
    )*};
}

datum_markers!(Any, AnyElement, AnyNonArray, AnyEnum, AnyCompatible);

pub(crate) struct Numeric;

/// The value of a [`Numeric`], under a name that does not clash with it.
pub(crate) type Decimal = freshet_repr::numeric::Numeric;

impl SqlType for Numeric {
    type Value<'a> = Decimal;

    fn pattern() -> Pattern {
        Pattern::Exact(Type::Numeric)
    }

    #[inline]
    fn from_datum(datum: Datum<'_>) -> Option<Decimal> {
        let Datum::Numeric(value) = datum else { return None };
        Some(value.unpack())
    }

    #[inline]
    fn to_datum<'a>(value: Self::Value<'a>, arena: &'a Arena) -> Datum<'a> {
        Datum::Numeric(value.pack(arena))
    }
}

pub(crate) struct ArrayOf<T>(PhantomData<T>);

impl<T: SqlType> SqlType for ArrayOf<T> {
    type Value<'a> = Array<'a>;

    fn pattern() -> Pattern {
        match T::pattern() {
            Pattern::Exact(element) => Pattern::Exact(Type::array_of(element)),
            _ => Pattern::AnyArray,
        }
    }

    fn from_datum(datum: Datum<'_>) -> Option<Array<'_>> {
        AnyArray::from_datum(datum)
    }

    fn to_datum<'a>(value: Array<'a>, _: &'a Arena) -> Datum<'a> {
        Datum::Array(value)
    }
}

/// One or more trailing arguments, as a slice of datums that may hold NULL.
pub(crate) struct Variadic<T>(PhantomData<T>);

pub(crate) trait Argument {
    type Value<'a: 's, 's>;
    const LANE: Option<Lane> = None;

    #[inline(always)]
    fn of_word(word: i64, arena: &Arena) -> Datum<'_> {
        Self::LANE.map_or(Datum::Null, |lane| lane.datum(word, arena))
    }

    fn parameter(name: &'static str) -> Parameter;
    /// Takes this parameter's value off the front; `None` if NULL settles the result.
    fn take<'a, 's>(rest: &mut &'s [Datum<'a>]) -> Option<Self::Value<'a, 's>>;
}

impl<T: SqlType> Argument for T {
    type Value<'a: 's, 's> = T::Value<'a>;
    const LANE: Option<Lane> = <T as SqlType>::LANE;

    fn parameter(name: &'static str) -> Parameter {
        Parameter::new(name.trim_start_matches('_'), T::pattern())
    }

    #[inline]
    fn take<'a>(rest: &mut &[Datum<'a>]) -> Option<T::Value<'a>> {
        T::from_datum(*rest.split_off_first()?)
    }
}

impl<T: SqlType> Argument for Option<T> {
    type Value<'a: 's, 's> = Option<T::Value<'a>>;

    fn parameter(name: &'static str) -> Parameter {
        Parameter { takes_null: true, ..T::parameter(name) }
    }

    #[inline]
    fn take<'a>(rest: &mut &[Datum<'a>]) -> Option<Option<T::Value<'a>>> {
        Some(T::take(rest))
    }
}

impl<T: SqlType> Argument for Variadic<T> {
    type Value<'a: 's, 's> = &'s [Datum<'a>];

    fn parameter(name: &'static str) -> Parameter {
        Parameter { takes_null: true, variadic: true, ..T::parameter(name) }
    }

    fn take<'a, 's>(rest: &mut &'s [Datum<'a>]) -> Option<&'s [Datum<'a>]> {
        Some(std::mem::take(rest))
    }
}

/// A result type: `T`, `Option<T>`, or a `Result` of either.
pub(crate) trait Output {
    type Value<'a>;
    type Base: SqlType;
    const CAN_FAIL: bool;
    const CAN_BE_NULL: bool;

    fn run<'a>(arena: &'a Arena, body: impl FnOnce() -> Self::Value<'a>) -> Result<Datum<'a>>;
}

impl<T: SqlType> Output for T {
    type Value<'a> = T::Value<'a>;
    type Base = T;
    const CAN_FAIL: bool = false;
    const CAN_BE_NULL: bool = T::HOLDS_NULL;

    #[inline]
    fn run<'a>(arena: &'a Arena, body: impl FnOnce() -> Self::Value<'a>) -> Result<Datum<'a>> {
        Ok(T::to_datum(body(), arena))
    }
}

impl<T: SqlType> Output for Option<T> {
    type Value<'a> = Option<T::Value<'a>>;
    type Base = T;
    const CAN_FAIL: bool = false;
    const CAN_BE_NULL: bool = true;

    #[inline]
    fn run<'a>(arena: &'a Arena, body: impl FnOnce() -> Self::Value<'a>) -> Result<Datum<'a>> {
        Ok(body().map_or(Datum::Null, |value| T::to_datum(value, arena)))
    }
}

impl<T: Output> Output for Result<T> {
    type Value<'a> = Result<T::Value<'a>>;
    type Base = T::Base;
    const CAN_FAIL: bool = true;
    const CAN_BE_NULL: bool = T::CAN_BE_NULL;

    #[inline]
    fn run<'a>(arena: &'a Arena, body: impl FnOnce() -> Self::Value<'a>) -> Result<Datum<'a>> {
        let value = body()?;
        T::run(arena, || value)
    }
}

/// `None` unless there are parameters, and all have lanes too.
pub(crate) const fn result_lane(parameters: &[Option<Lane>], result: Option<Lane>) -> Option<Lane> {
    match parameters {
        [Some(_)] => result,
        [Some(_), rest @ ..] => result_lane(rest, result),
        [] | [None, ..] => None,
    }
}

#[inline(always)]
pub(crate) fn word_of(result: Result<Datum<'_>>) -> Option<i64> {
    Lane::split(result.ok()?).map(|(_, word)| word)
}

pub(crate) fn scalar<R: Output>(
    name: &'static str,
    parameters: Vec<Parameter>,
    body: ScalarBody,
) -> Declaration {
    Declaration {
        can_fail: R::CAN_FAIL,
        can_return_null: R::CAN_BE_NULL,
        ..Declaration::new(name, parameters, R::Base::pattern(), Body::Scalar(body))
    }
}

pub(crate) fn table(
    name: &'static str,
    parameters: Vec<Parameter>,
    columns: Vec<(&'static str, Pattern)>,
    body: TableBody,
) -> Declaration {
    let returns = match &columns[..] {
        [(_, pattern)] => pattern.clone(),
        _ => Pattern::Record,
    };
    Declaration::new(name, parameters, returns, Body::Table(body, columns))
}

/// The result of a body that could not take its arguments.
pub(crate) fn null_result<'a>(call: &Call<'a, '_>, arguments: &[Datum<'a>]) -> Result<Datum<'a>> {
    if arguments.iter().any(Datum::is_null) {
        return Ok(Datum::Null);
    }
    Err(Error::internal(format_args!("{} got an argument of another type", call.name())))
}

pub(crate) fn no_rows<'a>(call: &Call<'a, '_>, arguments: &[Datum<'a>]) -> Result<Rows> {
    null_result(call, arguments)?;
    Ok(Box::new(std::iter::empty()))
}
