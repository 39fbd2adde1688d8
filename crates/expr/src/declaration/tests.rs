use freshet_repr::{Arena, TimeZone, Type, codec};

use super::{Body, Pattern, Usage, declarations};
use crate::{CastContext, Comparison, FixedContext, Function, Routine, Scalar};
use crate::{cast, resolve_named, resolve_operator, syntax};

/// Stored plans name functions by these. Lines may be added, but none may change or go.
#[test]
fn stored_signatures() {
    let stored = declarations().iter().filter(|it| !matches!(it.body, Body::Compare(_)));
    let mut signatures: Vec<_> = stored.map(|declaration| declaration.signature()).collect();
    signatures.sort();
    insta::assert_snapshot!(signatures.join("\n"));
}

#[test]
fn no_overload_is_declared_twice() {
    let mut seen = std::collections::BTreeSet::new();
    for declaration in declarations() {
        let mut signature = declaration.signature();
        if !matches!(declaration.usage, Usage::Cast(_)) {
            signature.truncate(signature.rfind(')').unwrap());
        }
        assert!(seen.insert(signature), "{}", declaration.signature());
    }
}

#[test]
fn calls_reach_worker_processes_unchanged() {
    let call = |routine, arguments| match routine {
        Routine::Scalar(function) => Scalar::Call(function, arguments),
        other => panic!("{other:?}"),
    };
    let column = Scalar::Column;
    let (numerics, texts) = (Type::array_of(Type::Numeric), Type::array_of(Type::Text));
    let named = resolve_named("regexp_count", &[Type::Text, Type::Text], &["pattern", "text"]);
    let calls = [
        call(
            resolve_operator("+", &[Type::Int2, Type::Int4]).unwrap().routine,
            vec![column(0), column(1)],
        ),
        call(
            resolve_operator("||", &[Type::Date, Type::Text]).unwrap().routine,
            vec![column(0), column(1)],
        ),
        call(named.unwrap().routine, vec![column(0), column(1)]),
        cast(column(0), &texts, &numerics, -1, CastContext::Explicit).unwrap(),
        syntax::any(column(2), column(0).compare(Comparison::Lt, column(1)), column(3)),
    ];
    for call in calls {
        assert_eq!(
            bincode::deserialize::<Scalar>(&bincode::serialize(&call).unwrap()).unwrap(),
            call
        );
    }
}

fn edge_values(ty: &Type) -> &'static [&'static str] {
    match ty {
        Type::Bool => &["t", "f"],
        Type::Int2 => &["0", "-1", "32767", "-32768"],
        Type::Int4 => &["0", "1", "-1", "2147483647", "-2147483648"],
        Type::Int8 => &["0", "1", "-1", "9223372036854775807", "-9223372036854775808"],
        Type::Oid | Type::Reg(_) => &["0", "4294967295"],
        Type::Char => &["", "a", "\\377"],
        Type::Float4 => &["0", "-1.5", "3e38", "NaN", "-Infinity"],
        Type::Float8 => &["0", "-1.5", "1e308", "1e-320", "NaN", "-Infinity"],
        Type::Numeric => &["0", "1", "-2.50", "1e-50", "1e50", "NaN", "-Infinity"],
        _ if ty.is_string() => &["", "é%\\", "day"],
        Type::Bytea => &["", "\\xff5c"],
        Type::Date => &["2000-01-01", "4714-11-24 BC", "5874897-12-31", "infinity"],
        Type::Time => &["00:00", "24:00"],
        Type::Timestamp | Type::TimestampTz => &["2000-01-01", "294276-12-31 23:59", "-infinity"],
        Type::Interval => &["0", "1 mon -1 day", "178000000 years", "-2562047788 hours"],
        Type::Json | Type::Jsonb => &["null", "[1, {\"day\": []}]", "{\"\": 1e50}"],
        Type::Inet | Type::Cidr => &["0.0.0.0/0", "255.255.255.255", "::/0", "::1"],
        Type::Bit | Type::VarBit => &["", "1", "x123456789abcdef01"],
        Type::TimeTz => &["00:00+15:59", "24:00-15:59"],
        Type::JsonPath => &["$", "strict $[last].**", "-$.*.keyvalue()"],
        Type::TsVector => &["", "a", "a:1A,16383 b:2"],
        Type::TsQuery => &["", "!a", "a:* <16384> (b | !c)"],
        Type::RegConfig => &["simple", "russian", "0"],
        Type::Hstore => &["", "a=>NULL, day=>1"],
        Type::Ltree => &["", "a.b"],
        Type::Lquery => &["*", "!a{2,}.b%*@"],
        Type::Array(element) if element.subtype().is_none() => &["{}", "{1,NULL}", "{{1},{2}}"],
        _ => &[],
    }
}

/// The optimizer trusts what a declaration says about NULL, and no argument may panic a body.
#[test]
fn edge_values_panic_no_function() {
    let (arena, context) = (Arena::new(), FixedContext::default());
    for declaration in declarations() {
        let exact = |pattern: &Pattern| match pattern {
            Pattern::Exact(ty) => Some(ty.clone()),
            _ => None,
        };
        let types: Option<Vec<_>> =
            declaration.parameters.iter().map(|it| exact(&it.pattern)).collect();
        let (Some(types), Some(returns), Body::Scalar(_), true) = (
            types,
            exact(&declaration.returns),
            &declaration.body,
            declaration.volatility.is_maintainable(),
        ) else {
            continue;
        };
        let combinations: usize = types.iter().map(|ty| edge_values(ty).len()).product();
        let function = Function::new(declaration, types.clone(), returns);
        for mut number in (0..combinations).step_by(combinations / 400 * 6 + 1) {
            let argument = |ty| {
                let text = edge_values(ty)[number % edge_values(ty).len()];
                number /= edge_values(ty).len();
                codec::parse_text(text, ty, &TimeZone::default(), &arena).unwrap()
            };
            let arguments: Vec<_> = types.iter().map(argument).collect();
            let is_sound = match function.eval(&arguments, &arena, &context) {
                Ok(result) => !result.is_null() || declaration.can_return_null,
                Err(error) => error.state.code() != "XX000",
            };
            assert!(is_sound, "{function:?} of {arguments:?}");
        }
    }
}
