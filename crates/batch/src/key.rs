//! One word for each value of a key, so that hashing and comparing see only integers.
//!
//! Equal values have equal words. Small integers and short packed values are their own word. Any other
//! has a hash in a range of its own, and two of those are equal only if their values are.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use freshet_repr::vector::{Lane, Vector, gather};
use freshet_repr::{Arena, Datum, Row, RowRef};

pub const NULL: i64 = i64::MIN;
const FIRST_HASH: i64 = 1 << 62;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Equality {
    Sql,
    /// `1.0` differs from `1.00`.
    Spelling,
}

impl Equality {
    pub(crate) fn holds(self, left: Datum<'_>, right: Datum<'_>) -> bool {
        left == right
            && (self == Equality::Sql
                || !left.has_spellings()
                || Row::pack([left]) == Row::pack([right]))
    }
}

#[inline]
pub fn is_hash(word: i64) -> bool {
    word >= FIRST_HASH
}

/// The lanes in which each value has one word.
fn is_plain(lane: Lane) -> bool {
    !matches!(lane, Lane::Float | Lane::Numeric(_))
}

#[inline]
fn is_small(word: i64) -> bool {
    word ^ (word << 1) >= 0
}

#[inline]
fn word_of_bytes(value: RowRef<'_>) -> i64 {
    match value.bytes() {
        short if short.len() < 8 => {
            short.iter().rev().fold(0, |word, byte| word << 8 | i64::from(*byte))
        }
        long => (HASHER.hash_one(long) >> 2) as i64 | FIRST_HASH,
    }
}

#[inline]
fn word_of(datum: Datum<'_>, packed: Option<RowRef<'_>>, equality: Equality, arena: &Arena) -> i64 {
    let is_respelled = equality == Equality::Sql && datum.has_spellings();
    match (datum, packed) {
        (Datum::Null, _) => NULL,
        _ if let Some((lane, word)) = Lane::split(datum)
            && is_plain(lane)
            && is_small(word) =>
        {
            word
        }
        (_, Some(packed)) if !is_respelled => word_of_bytes(packed),
        _ => word_of_bytes(
            Row::pack([if is_respelled { datum.canonical(arena) } else { datum }]).as_ref(),
        ),
    }
}

pub fn words(vector: &Vector, len: usize, equality: Equality) -> Cow<'_, [i64]> {
    match vector {
        Vector::Words(values)
            if is_plain(values.lane)
                && values.words.iter().fold(true, |all, it| all & is_small(*it)) =>
        {
            let word = |(word, is_null): (&i64, &bool)| if *is_null { NULL } else { *word };
            match values.nulls.is_empty() {
                true => Cow::Borrowed(&values.words),
                false => values.words.iter().zip(&values.nulls).map(word).collect(),
            }
        }
        Vector::Dictionary(entries, codes) if entries.count() < len => {
            gather(&words(&Vector::Packed(entries.clone()), entries.count(), equality), codes)
                .into()
        }
        Vector::Constant(_) if len > 1 => vec![words(vector, 1, equality)[0]; len].into(),
        Vector::Constant(_) | Vector::Words(_) | Vector::Packed(_) | Vector::Dictionary(..) => {
            let mut arena = Arena::new();
            let word = |at| {
                arena.reset();
                word_of(vector.datum(at, &arena), vector.packed(at).ok(), equality, &arena)
            };
            (0..len).map(word).collect()
        }
    }
}

/// One for each row, whose upper bits are well mixed.
pub fn hashes(columns: &[Cow<'_, [i64]>], len: usize) -> Vec<u64> {
    let (mut hashes, factor) = (vec![0; len], HASHER.hash_one(0) | 1);
    for column in columns {
        for (hash, word) in hashes.iter_mut().zip(&column[..]) {
            let product = u128::from(*hash ^ *word as u64) * u128::from(factor);
            *hash = (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
    }
    hashes
}
