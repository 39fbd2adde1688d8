//! Comparing two vectors.

use std::borrow::Cow;

use freshet_expr::Comparison;
use freshet_repr::vector::{Lane, Vector, Words};
use freshet_repr::{Result, float_order};

use crate::eval::{any_null, as_words, by_value, clear_nulls};
use crate::scaled;

pub fn compare(comparison: Comparison, both: [Vector; 2], len: usize) -> Result<Vector> {
    if let Some(outcome) = compare_words(comparison, &both, len) {
        return Ok(outcome.into());
    }
    by_value(&both, len, &|values, _, out| {
        out.push(comparison.apply(values[0], values[1]));
        Ok(())
    })
}

fn compare_words(comparison: Comparison, [left, right]: &[Vector; 2], len: usize) -> Option<Words> {
    let (left, right) = (as_words(left, len)?, as_words(right, len)?);
    let nulls = any_null([&*left, &*right]);
    let [a, b] = match left.lane {
        _ if comparison == Comparison::NotDistinct && !nulls.is_empty() => return None,
        Lane::Numeric(_) => scaled::aligned([&left, &right])?.1,
        lane if lane != right.lane => return None,
        Lane::Float => [&left, &right].map(|it| {
            it.words.iter().map(|bits| float_order(f64::from_bits(*bits as u64))).collect()
        }),
        Lane::Bool | Lane::Int | Lane::Date | Lane::Time | Lane::Timestamp => {
            [&left, &right].map(|it| Cow::Borrowed(&it.words[..]))
        }
    };
    let words = match comparison {
        Comparison::Eq | Comparison::NotDistinct => test(&a, &b, |a, b| a == b),
        Comparison::NotEq => test(&a, &b, |a, b| a != b),
        Comparison::Lt => test(&a, &b, |a, b| a < b),
        Comparison::LtEq => test(&a, &b, |a, b| a <= b),
        Comparison::Gt => test(&b, &a, |a, b| a < b),
        Comparison::GtEq => test(&b, &a, |a, b| a <= b),
    };
    let mut outcome = Words { lane: Lane::Bool, words, nulls };
    clear_nulls(&mut outcome);
    Some(outcome)
}

/// The instructions that every x86-64 processor has cannot compare two words at once.
#[inline]
fn test(left: &[i64], right: &[i64], holds: impl Fn(i64, i64) -> bool) -> Vec<i64> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn wide(left: &[i64], right: &[i64], holds: impl Fn(i64, i64) -> bool) -> Vec<i64> {
            test_each(left, right, holds)
        }
        #[expect(
            unsafe_code,
            reason = "the processor has just been found to have these instructions"
        )]
        return unsafe { wide(left, right, holds) };
    }
    test_each(left, right, holds)
}

#[inline(always)]
fn test_each(left: &[i64], right: &[i64], holds: impl Fn(i64, i64) -> bool) -> Vec<i64> {
    left.iter().zip(right).map(|(a, b)| holds(*a, *b).into()).collect()
}
