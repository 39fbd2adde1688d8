use freshet_repr::{Arena, Datum, TimeZone, Type, codec};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::{Accumulator, AggregateFunction};
use crate::{Routine, resolve_function};

fn function(name: &str, ty: &Type) -> AggregateFunction {
    match resolve_function(name, std::slice::from_ref(ty)).unwrap().routine {
        Routine::Aggregate(function) => function,
        other => panic!("{other:?}"),
    }
}

/// Merges one accumulator a change, as a dataflow does.
fn total(function: &AggregateFunction, changes: &[(Datum<'_>, i64)]) -> Accumulator {
    let mut total = Accumulator::default();
    for &(value, diff) in changes {
        let mut one = Accumulator::default();
        function.accumulate(&mut one, &[value], diff);
        total.merge(&one);
    }
    total
}

#[test]
fn rows_that_have_gone_leave_no_trace() {
    let cases: [(Type, &[&str], &[&str]); 4] = [
        (Type::Int8, &["sum", "variance", "bit_and"], &["0", "-1", "7", "9223372036854775807"]),
        (Type::Numeric, &["sum", "stddev"], &["1", "1.00", "-1e38", "1e-40", "NaN", "Infinity"]),
        (Type::Float8, &["sum", "var_pop"], &["0.1", "-0", "1e300", "5e-324", "NaN", "-Infinity"]),
        (Type::Interval, &["sum"], &["0", "1 mon", "-30 days", "1 hour"]),
    ];
    let (arena, mut random) = (Arena::new(), StdRng::seed_from_u64(1));
    for (ty, names, texts) in cases {
        let parse = |text: &&'static str| {
            codec::parse_text(text, &ty, &TimeZone::default(), &arena).unwrap()
        };
        let values: Vec<_> = texts.iter().map(parse).collect();
        for function in names.iter().map(|name| function(name, &ty)) {
            for kept in (0..100).map(|round| round % 5) {
                let row = |_| (*values.choose(&mut random).unwrap(), random.random_range(1..4));
                let rows: Vec<_> = (0..8).map(row).collect();
                let mut changes = rows.clone();
                changes.extend(rows[kept..].iter().map(|&(value, diff)| (value, -diff)));
                changes.shuffle(&mut random);
                assert_eq!(total(&function, &changes), total(&function, &rows[..kept]));
                assert_eq!(total(&function, &changes).is_zero(), kept == 0);
            }
        }
    }
}

/// The hardware rounds the sum of two floats correctly, so it is an oracle for those.
#[test]
fn a_float_sum_is_correctly_rounded() {
    let (arena, mut random) = (Arena::new(), StdRng::seed_from_u64(2));
    let sum = function("sum", &Type::Float8);
    for _ in 0..5000 {
        let left = f64::from_bits(random.random::<u64>() >> 2);
        let right = left * random.random_range(-1.0..1.0) * 2f64.powi(random.random_range(-60..60));
        let state = total(&sum, &[(Datum::Float(left), 1), (Datum::Float(right), 1)]);
        assert_eq!(sum.finish(&state, &arena), Ok(Datum::Float(left + right)));
    }
}

#[test]
fn an_accumulator_is_small() {
    assert!(size_of::<Accumulator>() <= 32);
}
