//! Numbering the distinct keys of batches, in the order of their arrival.

use std::sync::Arc;

use foldhash::HashMap;
use freshet_repr::vector::{Batch, BatchBuilder, Lane, Vector, VectorBuilder};
use freshet_repr::{Arena, Datum, Row};

use crate::eval::few_values;
use crate::key::{self, Equality};

const NONE: u32 = u32::MAX;

pub struct Groups {
    equality: Equality,
    count: usize,
    /// By group, and within that by column.
    words: Vec<i64>,
    /// The upper half of a hash above a group's number plus one, or 0. Their number is a power of two.
    slots: Vec<u64>,
    /// As each was first spelled.
    keys: Vec<VectorBuilder>,
    /// The keys that have since been spelled with lesser bytes.
    respelled: HashMap<u32, Row>,
}

fn may_respell(vector: &Vector, len: usize) -> bool {
    if let Vector::Words(words) = vector {
        return matches!(words.lane, Lane::Float | Lane::Numeric(_));
    }
    let first = (0..len)
        .filter_map(|at| vector.packed(at).ok())
        .map(|it| it.first())
        .find(|it| !it.is_null());
    first.is_some_and(|it| it.has_spellings() || matches!(it, Datum::Array(_) | Datum::Record(_)))
}

/// A number for each row, equal only for rows that are spelled alike, and a bound on those. `None` if
/// there could be more numbers than rows.
fn dense_codes(keys: &Batch) -> Option<(Vec<u32>, usize)> {
    let (mut all, mut bound) = (vec![0; keys.len], 1);
    for column in keys.columns.iter().filter(|it| !matches!(it, Vector::Constant(_))) {
        let (_, count, codes) = few_values(column, 2 * keys.len / bound)?;
        all.iter_mut().zip(codes.iter()).for_each(|(all, code)| *all = *all * count as u32 + code);
        bound *= count;
    }
    Some((all, bound))
}

impl Groups {
    pub fn new(width: usize, equality: Equality) -> Groups {
        let (keys, slots) = ((0..width).map(|_| VectorBuilder::default()).collect(), vec![0; 16]);
        Groups { equality, count: 0, words: Vec::new(), slots, keys, respelled: HashMap::default() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn size(&self) -> usize {
        let keys = self.keys.iter().map(VectorBuilder::size).sum::<usize>();
        keys + size_of_val(&self.words[..])
            + size_of_val(&self.slots[..])
            + 64 * self.respelled.len()
    }

    /// The group of each row.
    pub fn assign(&mut self, keys: &Batch) -> Vec<u32> {
        let Some((mut codes, bound)) = dense_codes(keys) else { return self.look_up(keys) };
        let (mut places, mut firsts) = (vec![NONE; bound], Vec::new());
        for (row, code) in (0..).zip(&mut codes) {
            let place = &mut places[*code as usize];
            if *place == NONE {
                *place = firsts.len() as u32;
                firsts.push(row);
            }
            *code = *place;
        }
        let groups = self.look_up(&keys.pick(&Arc::new(firsts)));
        codes.iter_mut().for_each(|code| *code = groups[*code as usize]);
        codes
    }

    fn reserve(&mut self, more: usize) {
        let wanted = ((self.count + more) * 3 / 2 + 1).next_power_of_two();
        if wanted > self.slots.len() {
            for slot in std::mem::replace(&mut self.slots, vec![0; wanted])
                .into_iter()
                .filter(|it| *it != 0)
            {
                let mut place = self.home(slot);
                while self.slots[place] != 0 {
                    place = (place + 1) & (wanted - 1);
                }
                self.slots[place] = slot;
            }
        }
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        (hash >> (64 - self.slots.len().trailing_zeros())) as usize
    }

    fn look_up(&mut self, keys: &Batch) -> Vec<u32> {
        self.reserve(keys.len);
        let words =
            Vec::from_iter(keys.columns.iter().map(|it| key::words(it, keys.len, self.equality)));
        let hashes = key::hashes(&words, keys.len);
        // Apart from all branches, these misses of the cache overlap.
        let touched = hashes.iter().fold(0, |all, hash| all ^ self.slots[self.home(*hash)]);
        std::hint::black_box(touched);
        let is_spelled = self.equality == Equality::Sql
            && keys.columns.iter().any(|it| may_respell(it, keys.len));
        let (width, mask, mut arena) = (words.len(), self.slots.len() - 1, Arena::new());
        let group_of = |(row, hash): (usize, u64)| {
            let mut place = self.home(hash);
            while let slot @ 1.. = self.slots[place] {
                let group = slot as u32 - 1;
                let is_equal = |(column, known): (usize, &i64)| {
                    let datum = || keys.columns[column].datum(row, &arena);
                    let stored = || self.keys[column].datum(group as usize, &arena);
                    *known == words[column][row]
                        && (!key::is_hash(*known) || self.equality.holds(datum(), stored()))
                };
                if (slot ^ hash) >> 32 == 0
                    && self.words[group as usize * width..][..width]
                        .iter()
                        .enumerate()
                        .all(is_equal)
                {
                    if is_spelled {
                        self.respell(group, (keys, row), &arena);
                        arena.reset();
                    }
                    return group;
                }
                place = (place + 1) & mask;
            }
            self.words.extend(words.iter().map(|column| column[row]));
            self.keys
                .iter_mut()
                .zip(&keys.columns)
                .for_each(|(own, it)| own.push_from(it, row, &arena));
            self.count += 1;
            self.slots[place] = hash >> 32 << 32 | self.count as u64;
            self.count as u32 - 1
        };
        hashes.into_iter().enumerate().map(group_of).collect()
    }

    fn respell(&mut self, group: u32, (keys, row): (&Batch, usize), arena: &Arena) {
        let mut new = Row::default();
        keys.columns.iter().for_each(|column| column.append_to(&mut new, row, arena));
        let first =
            || Row::pack(self.keys.iter().map(|column| column.datum(group as usize, arena)));
        if self.respelled.get(&group).map_or_else(|| new < first(), |least| new < *least) {
            self.respelled.insert(group, new);
        }
    }

    /// Each in its least spelling.
    pub fn into_keys(self) -> Batch {
        let keys = Batch {
            len: self.count,
            columns: self.keys.into_iter().map(VectorBuilder::finish).collect(),
        };
        if self.respelled.is_empty() {
            return keys;
        }
        let mut least = BatchBuilder::new(keys.columns.iter().map(|_| true));
        for (group, first) in (0..).zip(keys.rows()) {
            least.push(self.respelled.get(&group).unwrap_or(&first).as_ref());
        }
        least.take()
    }
}
