//! The rows of a join's held side, chained by their keys.

use std::borrow::Cow;

use freshet_repr::Arena;
use freshet_repr::vector::{Batch, Vector};

use crate::key::{self, Equality};

pub const NONE: u32 = u32::MAX;
/// A lone key whose words span no more than this gets one bit for each, which most misses end at.
const MAX_BITS: u64 = 1 << 26;
/// Such a key is its own hash if at most two to this power of its words share a slot.
const MAX_SHIFT: u32 = 5;

pub struct KeyTable {
    keys: Vec<Vector>,
    /// By column.
    words: Vec<Vec<i64>>,
    /// The first row of each slot, and for each row the next.
    heads: Vec<u32>,
    next: Vec<u32>,
    span: Option<Span>,
}

struct Span {
    least: i64,
    present: Vec<u64>,
    /// Neighbours then lie in neighbouring slots, so that sorted input reads the table in order.
    shift: Option<u32>,
}

/// The keys of a batch.
pub struct Sought<'a> {
    keys: &'a Batch,
    words: Vec<Cow<'a, [i64]>>,
}

impl Span {
    fn of(words: &[i64], slots: usize) -> Option<Span> {
        let present = || words.iter().copied().filter(|word| *word != key::NULL);
        let (least, greatest) = (present().min()?, present().max()?);
        let width =
            Some(greatest.abs_diff(least)).filter(|it| *it < MAX_BITS.min(4096 * slots as u64))?;
        let shift = (0..=MAX_SHIFT).find(|shift| width >> shift < slots as u64);
        let mut span = Span { least, present: vec![0; width as usize / 64 + 1], shift };
        present()
            .map(|word| word.abs_diff(least))
            .for_each(|at| span.present[at as usize / 64] |= 1 << (at % 64));
        Some(span)
    }

    #[inline]
    fn has(&self, word: i64) -> bool {
        let at = word.wrapping_sub(self.least) as u64;
        self.present.get((at / 64) as usize).is_some_and(|bits| bits >> (at % 64) & 1 == 1)
    }
}

impl<'a> Sought<'a> {
    pub fn new(keys: &'a Batch) -> Sought<'a> {
        Sought {
            keys,
            words: keys.columns.iter().map(|it| key::words(it, keys.len, Equality::Sql)).collect(),
        }
    }
}

impl KeyTable {
    /// `nulls_match` goes by column.
    pub fn new(keys: Batch, nulls_match: &[bool]) -> KeyTable {
        let (sought, slots) = (Sought::new(&keys), (keys.len * 3 / 2).max(2).next_power_of_two());
        let span = if let ([only], [false]) = (&sought.words[..], nulls_match) {
            Span::of(only, slots)
        } else {
            None
        };
        let (heads, next) = (vec![NONE; slots], vec![NONE; keys.len]);
        let mut table =
            KeyTable { keys: keys.columns.clone(), words: Vec::new(), heads, next, span };
        let strict =
            Vec::from_iter(sought.words.iter().zip(nulls_match).filter(|it| !it.1).map(|it| it.0));
        let can_match = |row: &u32| strict.iter().all(|words| words[*row as usize] != key::NULL);
        let rows = Vec::from_iter((0..keys.len as u32).filter(can_match));
        for (slot, row) in table.slots(&sought, &rows).into_iter().zip(rows).rev() {
            table.next[row as usize] = std::mem::replace(&mut table.heads[slot as usize], row);
        }
        table.words = sought.words.into_iter().map(Cow::into_owned).collect();
        table
    }

    /// About what it takes for so many rows.
    pub fn size_for(rows: usize, columns: usize) -> usize {
        rows * (24 + 16 * columns)
    }

    fn slots(&self, sought: &Sought<'_>, rows: &[u32]) -> Vec<u32> {
        if let Some(Span { least, shift: Some(shift), .. }) = &self.span {
            return rows
                .iter()
                .map(|row| ((sought.words[0][*row as usize] - least) >> shift) as u32)
                .collect();
        }
        let picked = |words: &Cow<'_, [i64]>| Cow::Owned(freshet_repr::vector::gather(words, rows));
        let hashes = match rows.len() == sought.keys.len {
            true => key::hashes(&sought.words, rows.len()),
            false => key::hashes(&Vec::from_iter(sought.words.iter().map(picked)), rows.len()),
        };
        hashes
            .into_iter()
            .map(|hash| (hash >> (64 - self.heads.len().trailing_zeros())) as u32)
            .collect()
    }

    /// The rows that may have a match, each with the first held row to try.
    pub fn candidates(&self, sought: &Sought<'_>) -> Vec<(u32, u32)> {
        let mut rows = crate::eval::all_rows(sought.keys.len);
        if let Some(span) = &self.span {
            let words = &sought.words[0][..rows.len()];
            rows = crate::eval::rows_where(&rows, |at| span.has(words[at]));
        }
        let (mut found, mut count) = (vec![(0, 0); rows.len()], 0);
        for (slot, row) in self.slots(sought, &rows).into_iter().zip(rows.iter()) {
            found[count] = (*row, self.heads[slot as usize]);
            count += usize::from(found[count].1 != NONE);
        }
        found.truncate(count);
        found
    }

    /// The first match of `row` from `held` on.
    #[inline]
    pub fn find(&self, sought: &Sought<'_>, row: u32, mut held: u32, arena: &Arena) -> u32 {
        let row = row as usize;
        while held != NONE {
            let is_equal = |column: usize| {
                let word = self.words[column][held as usize];
                let values = || {
                    (
                        sought.keys.columns[column].datum(row, arena),
                        self.keys[column].datum(held as usize, arena),
                    )
                };
                word == sought.words[column][row]
                    && (!key::is_hash(word) || {
                        let (a, b) = values();
                        a == b
                    })
            };
            if (0..self.words.len()).all(is_equal) {
                break;
            }
            held = self.after(held);
        }
        held
    }

    #[inline]
    pub fn after(&self, held: u32) -> u32 {
        self.next[held as usize]
    }
}
