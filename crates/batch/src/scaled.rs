//! Arithmetic on `numeric` values that share a scale. `None` means that a result fits no word.

use std::borrow::Cow;

use freshet_expr::Scaled;
use freshet_repr::vector::{Lane, Words};

/// Far below the scales that a packed value spells in another way.
const MAX_SCALE: u8 = 100;

pub fn apply(operation: Scaled, inputs: &[&Words]) -> Option<Words> {
    let (scale, words) = match (operation, inputs) {
        (Scaled::FromInteger, [integers]) => (0, integers.words.clone()),
        (Scaled::Multiply, [left, right]) => {
            let scale = scale_of(left)?.checked_add(scale_of(right)?)?;
            (scale, combine(&left.words, &right.words, i64::overflowing_mul)?)
        }
        (Scaled::Add | Scaled::Subtract, [left, right]) => {
            let (scale, [left, right]) = aligned([left, right])?;
            // The sign of each tells of an overflow, in a loop that needs no flags of the processor.
            let add = |a: i64, b: i64| {
                (a.wrapping_add(b), (a.wrapping_add(b) ^ a) & (a.wrapping_add(b) ^ b) < 0)
            };
            let subtract =
                |a: i64, b: i64| (a.wrapping_sub(b), (a ^ b) & (a.wrapping_sub(b) ^ a) < 0);
            match operation == Scaled::Add {
                true => (scale, combine(&left, &right, add)?),
                false => (scale, combine(&left, &right, subtract)?),
            }
        }
        _ => return None,
    };
    (scale <= MAX_SCALE).then(|| Words::new(Lane::Numeric(scale), words))
}

fn scale_of(words: &Words) -> Option<u8> {
    if let Lane::Numeric(scale) = words.lane { Some(scale) } else { None }
}

/// Both at the greater scale, and that scale.
pub fn aligned(both: [&Words; 2]) -> Option<(u8, [Cow<'_, [i64]>; 2])> {
    let scale = scale_of(both[0])?.max(scale_of(both[1])?);
    let [left, right] =
        both.map(|it| match 10_i64.checked_pow((scale - scale_of(it)?).into())? {
            1 => Some(Cow::Borrowed(&it.words[..])),
            factor => combine(&it.words, &it.words, |word, _| word.overflowing_mul(factor))
                .map(Cow::Owned),
        });
    Some((scale, [left?, right?]))
}

#[inline]
fn combine(
    left: &[i64],
    right: &[i64],
    operation: impl Fn(i64, i64) -> (i64, bool),
) -> Option<Vec<i64>> {
    let mut has_overflowed = false;
    let result = |(left, right): (&i64, &i64)| {
        let (word, overflows) = operation(*left, *right);
        has_overflowed |= overflows;
        word
    };
    let words = left.iter().zip(right).map(result).collect();
    (!has_overflowed).then_some(words)
}
