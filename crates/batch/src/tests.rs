//! A batch gives what its rows give, or fails only where one of them does.

use freshet_expr::{Comparison, Description, FixedContext, Function, Pattern, RoutineKind, Scalar};
use freshet_expr::{Routine, declarations, resolve_operator};
use freshet_repr::vector::{Batch, BatchBuilder};
use freshet_repr::{Arena, Datum, Result, Row, TimeZone, Type, codec};
use rand::prelude::*;

use crate::eval::eval;

/// The first two of each are ordinary, and share a lane if the type has one.
fn samples(ty: &Type) -> &'static [&'static str] {
    match ty {
        Type::Bool => &["t", "f"],
        Type::Int2 => &["2", "3", "0", "-1", "32767", "-32768"],
        Type::Int4 => &["2", "3", "0", "-1", "2147483647", "-2147483648"],
        Type::Int8 => &["2", "3", "0", "-1", "9223372036854775807", "-9223372036854775808"],
        Type::Oid => &["2", "3", "4294967295"],
        Type::Float4 | Type::Float8 => &["1.5", "0.25", "0", "-0", "-3e38", "NaN", "Infinity"],
        Type::Numeric => {
            &["2.50", "-0.25", "0.00", "92233720368547758.07", "3", "1e-20", "1e30", "NaN"]
        }
        Type::Date => &["2000-01-01", "2000-01-03", "4714-11-24 BC", "infinity"],
        Type::Time => &["00:00", "12:30", "24:00"],
        Type::Timestamp | Type::TimestampTz => &["2000-01-01", "2024-03-31 02:30", "-infinity"],
        Type::Interval => &["1 day", "24:00", "-1 mon"],
        Type::Bytea => &["", "\\x61", "\\xff5c"],
        Type::Json | Type::Jsonb => &["[1]", "{\"a\": 1.0}", "null"],
        Type::Uuid => &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"; 2],
        Type::Inet | Type::Cidr => &["10.0.0.0/8", "10.1.2.3", "::1"],
        Type::MacAddr | Type::MacAddr8 => &["08002b010203", "ffffffffffff"],
        Type::Lsn => &["0/1", "FFFFFFFF/0"],
        Type::Bit | Type::VarBit => &["101", "010", ""],
        Type::TimeTz => &["12:00+01", "11:00+00"],
        Type::JsonPath => &["$[0]", "strict $.a"],
        Type::TsVector => &["a:1 day:2", ""],
        Type::TsQuery => &["a <-> day", "!a"],
        Type::RegConfig => &["simple", "english"],
        Type::Hstore => &["a=>1, day=>NULL", ""],
        Type::Ltree | Type::Lquery => &["a.day", "a"],
        Type::Range(_) => &["empty", "(,)"],
        Type::Array(_) => &["{}", "{NULL}"],
        _ if ty.is_string() => &["day", "a", "", "a ", "é%"],
        _ => &[],
    }
}

fn sample(ty: &Type, choices: usize, nulls: f64, random: &mut StdRng) -> Row {
    let (text, arena) =
        (samples(ty)[random.random_range(0..choices.min(samples(ty).len()))], Arena::new());
    let value = codec::parse_text(text, ty, &TimeZone::UTC, &arena).unwrap();
    Row::pack([if random.random_bool(nulls) { Datum::Null } else { value }])
}

/// Its columns come in all forms.
fn random_batch(types: &[Type], random: &mut StdRng) -> Batch {
    let (choices, nulls) = (random.random_range(1..9), *[0.0, 0.0, 0.3].choose(random).unwrap());
    let mut rows = BatchBuilder::new(types.iter().map(|_| true));
    for _ in 0..random.random_range(1..6) {
        let values = Vec::from_iter(types.iter().map(|ty| sample(ty, choices, nulls, random)));
        rows.push(Row::pack(values.iter().flat_map(Row::iter)).as_ref());
    }
    let batch = rows.take();
    let repeated = Vec::from_iter((0..12).map(|_| random.random_range(0..batch.len as u32)));
    if random.random() { batch } else { batch.pick(&repeated.into()) }
}

/// Returns whether it had a result.
fn check(scalar: &Scalar, batch: &Batch) -> bool {
    let context = &FixedContext { time_zone: TimeZone::parse("Europe/Berlin").unwrap() };
    let by_row = |row: Row| {
        scalar.eval(&Vec::from_iter(row.iter()), &Arena::new(), context).map(|it| Row::pack([it]))
    };
    let expected = batch.rows().map(by_row).collect::<Result<Vec<_>>>();
    match eval(scalar, batch, context) {
        Ok(values) => {
            let rows = Batch { len: batch.len, columns: vec![values] }.into_rows().collect();
            assert_eq!(Ok(rows), expected, "{scalar:?} of {batch:?}");
            true
        }
        Err(error) => {
            // An operand that fails may be followed by one that settles it.
            let may_pass = scalar.contains(|it| matches!(it, Scalar::And(_) | Scalar::Or(_)));
            assert!(expected.is_err() || may_pass, "{error} for {scalar:?} of {batch:?}");
            false
        }
    }
}

#[test]
fn every_declared_function_agrees_with_its_row_form() {
    let (random, mut checked) = (&mut StdRng::seed_from_u64(1), 0);
    for declaration in declarations().iter().filter(|it| it.kind() == RoutineKind::Scalar) {
        let concrete = |pattern: &Pattern| match pattern {
            Pattern::Exact(ty) => ty.clone(),
            Pattern::AnyArray | Pattern::AnyCompatibleArray => Type::array_of(Type::Int4),
            _ => Type::Int4,
        };
        let types = Vec::from_iter(declaration.parameters.iter().map(|it| concrete(&it.pattern)));
        let comparison = COMPARISONS.into_iter().find(|it| it.symbol() == declaration.name);
        // These make values as long as an integer says.
        let grows = ["repeat", "lpad", "rpad", "array_fill", "factorial", "::bits"]
            .contains(&declaration.name);
        if !declaration.volatility.is_maintainable()
            || grows
            || types.iter().any(|ty| samples(ty).is_empty())
        {
            continue;
        }
        let all_types = types.iter().cloned().chain([concrete(&declaration.returns)]).collect();
        let (signature, lambdas, placement) = (declaration.signature(), Vec::new(), Vec::new());
        let function = Function::try_from(Description {
            signature,
            types: all_types,
            lambdas,
            placement,
            user: None,
        })
        .unwrap();
        for _ in 0..if function.has_lanes() || function.scaled().is_some() { 100 } else { 8 } {
            let argument = |(column, ty): (usize, &Type)| match random.random_bool(0.2) {
                true => Scalar::literal(sample(ty, 9, 0.1, random).as_ref().first(), ty.clone()),
                false => Scalar::Column(column),
            };
            let arguments = Vec::from_iter(types.iter().enumerate().map(argument));
            let call = match (comparison, &arguments[..]) {
                (Some(comparison), [left, right]) => {
                    left.clone().compare(comparison, right.clone())
                }
                _ => Scalar::Call(function.clone(), arguments),
            };
            checked += usize::from(check(&call, &random_batch(&types, random)));
        }
    }
    assert!(checked > 10_000, "{checked}");
}

const COMPARISONS: [Comparison; 7] = {
    use Comparison::*;
    [Eq, NotEq, Lt, LtEq, Gt, GtEq, NotDistinct]
};

const COLUMNS: [Type; 6] =
    [Type::Bool, Type::Int4, Type::Int4, Type::Numeric, Type::Numeric, Type::Text];

fn random_scalar(ty: &Type, depth: usize, random: &mut StdRng) -> Scalar {
    let (other, kind) =
        (COLUMNS.choose(random).unwrap(), random.random_range(0..if depth == 0 { 3 } else { 11 }));
    let (comparison, operator) =
        (*COMPARISONS.choose(random).unwrap(), *["+", "-", "*", "/"].choose(random).unwrap());
    let set = Vec::from_iter((0..3).map(|_| sample(other, 4, 0.2, random)));
    let (column, value) = (
        (0..COLUMNS.len()).filter(|at| COLUMNS[*at] == *ty).choose(random),
        sample(ty, 4, 0.2, random),
    );
    let mut part = |ty: &Type| random_scalar(ty, depth - 1, random);
    match (kind, ty) {
        (0, _) => Scalar::literal(value.as_ref().first(), ty.clone()),
        (3, _) => Scalar::Case {
            branches: (0..2).map(|_| (part(&Type::Bool), part(ty))).collect(),
            otherwise: Box::new(part(ty)),
        },
        (4, _) => Scalar::Coalesce(vec![part(ty), part(ty)]),
        (5, Type::Bool) => Scalar::And(vec![part(ty), part(ty), part(ty)]),
        (6, Type::Bool) => Scalar::Or(vec![part(ty), part(ty)]),
        (7, Type::Bool) => !part(ty),
        (8, Type::Bool) => part(other).is_null(),
        (9, Type::Bool) => Scalar::in_set(part(other), other.clone(), set),
        (10, Type::Bool) => part(other).compare(comparison, part(other)),
        (5.., Type::Int4 | Type::Numeric) => {
            let Routine::Scalar(function) =
                resolve_operator(operator, &[ty.clone(), ty.clone()]).unwrap().routine
            else {
                panic!("{operator} is scalar")
            };
            Scalar::Call(function, vec![part(ty), part(ty)])
        }
        _ => Scalar::Column(column.unwrap()),
    }
}

#[test]
fn nulls_errors_and_branches_keep_their_meaning() {
    let random = &mut StdRng::seed_from_u64(1);
    let agrees = |_: &usize| {
        let scalar = random_scalar(COLUMNS.choose(random).unwrap(), 3, random);
        check(&scalar, &random_batch(&COLUMNS, random))
    };
    assert!((0..10_000).filter(agrees).count() > 7000);
}
