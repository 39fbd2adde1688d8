//! Making vectors value by value. They are words for as long as all share a lane.

use std::sync::Arc;

use super::{BATCH_ROWS, Batch, Lane, Packed, Vector, Words};
use crate::{Arena, Datum, Row, RowRef};

/// A batch of wide rows ends with the one that takes it past this size.
const BATCH_BYTES: usize = 2 << 20;

pub enum VectorBuilder {
    /// With their number.
    Nulls(usize),
    Words(Words),
    Packed(Packed),
}

impl Default for VectorBuilder {
    fn default() -> VectorBuilder {
        VectorBuilder::Nulls(0)
    }
}

impl VectorBuilder {
    #[inline]
    pub fn push(&mut self, datum: Datum<'_>) {
        if !self.push_word(datum) {
            self.packed().push(Row::pack([datum]).as_ref());
        }
    }

    /// `value` is a row of one column.
    #[inline]
    pub fn push_packed(&mut self, value: RowRef<'_>) {
        if matches!(self, VectorBuilder::Packed(_)) || !self.push_word(value.first()) {
            self.packed().push(value);
        }
    }

    #[inline]
    pub fn push_from(&mut self, vector: &Vector, at: usize, arena: &Arena) {
        match (vector.packed(at), &mut *self) {
            (Ok(value), _) => self.push_packed(value),
            (Err(from), VectorBuilder::Words(own))
                if from.lane == own.lane && own.nulls.is_empty() && !from.is_null(at) =>
            {
                own.words.push(from.words[at]);
            }
            (Err(from), _) => self.push(from.datum(at, arena)),
        }
    }

    pub fn extend(&mut self, vector: &Vector, len: usize) {
        match (vector, &mut *self) {
            (Vector::Words(from), VectorBuilder::Words(own))
                if from.lane == own.lane && own.nulls.is_empty() && from.nulls.is_empty() =>
            {
                own.words.extend_from_slice(&from.words);
            }
            (Vector::Constant(value), VectorBuilder::Nulls(count))
                if value.as_ref().starts_with_null() =>
            {
                *count += len;
            }
            _ => {
                let arena = Arena::new();
                (0..len).for_each(|at| self.push_from(vector, at, &arena));
            }
        }
    }

    /// False if the value has to be packed.
    #[inline]
    fn push_word(&mut self, datum: Datum<'_>) -> bool {
        match (&mut *self, Lane::split(datum)) {
            (VectorBuilder::Words(own), Some((lane, word))) if lane == own.lane => {
                own.words.push(word);
                if !own.nulls.is_empty() {
                    own.nulls.push(false);
                }
            }
            (VectorBuilder::Words(own), None) if datum.is_null() => {
                own.nulls.resize(own.words.len(), false);
                own.nulls.push(true);
                own.words.push(0);
            }
            (VectorBuilder::Nulls(count), None) if datum.is_null() => *count += 1,
            (VectorBuilder::Nulls(count), Some((lane, _))) => {
                let (words, nulls) = (vec![0; *count], vec![true; *count]);
                *self = VectorBuilder::Words(Words { lane, words, nulls });
                return self.push_word(datum);
            }
            _ => return false,
        }
        true
    }

    #[inline]
    fn packed(&mut self) -> &mut Packed {
        if !matches!(self, VectorBuilder::Packed(_)) {
            self.repack();
        }
        let VectorBuilder::Packed(packed) = self else { unreachable!("it has just been packed") };
        packed
    }

    #[cold]
    fn repack(&mut self) {
        let count = match self {
            VectorBuilder::Nulls(count) => *count,
            VectorBuilder::Words(own) => own.words.len(),
            VectorBuilder::Packed(_) => return,
        };
        let (mut packed, mut arena) = (Packed::default(), Arena::new());
        for at in 0..count {
            arena.reset();
            packed.push(Row::pack([self.datum(at, &arena)]).as_ref());
        }
        *self = VectorBuilder::Packed(packed);
    }

    #[inline]
    pub fn datum<'a>(&'a self, at: usize, arena: &'a Arena) -> Datum<'a> {
        match self {
            VectorBuilder::Nulls(_) => Datum::Null,
            VectorBuilder::Words(words) => words.datum(at, arena),
            VectorBuilder::Packed(packed) => packed.get(at).first(),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            VectorBuilder::Nulls(_) => 0,
            VectorBuilder::Words(own) => size_of_val(&own.words[..]) + own.nulls.len(),
            VectorBuilder::Packed(packed) => packed.size(),
        }
    }

    pub fn finish(self) -> Vector {
        match self {
            VectorBuilder::Nulls(_) => Vector::null(),
            VectorBuilder::Words(words) => words.into(),
            VectorBuilder::Packed(packed) => Vector::Packed(Arc::new(packed)),
        }
    }
}

pub struct BatchBuilder {
    len: usize,
    /// Of the rows that were pushed.
    bytes: usize,
    /// `None` for those that are left as NULL.
    columns: Vec<Option<VectorBuilder>>,
    /// How many leading columns have all that are wanted.
    width: usize,
}

impl BatchBuilder {
    /// Takes for each column whether it is wanted.
    pub fn new(wanted: impl IntoIterator<Item = bool>) -> BatchBuilder {
        let columns = Vec::from_iter(wanted.into_iter().map(|it| it.then(VectorBuilder::default)));
        let width = columns.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        BatchBuilder { len: 0, bytes: 0, columns, width }
    }

    #[inline]
    pub fn push(&mut self, row: RowRef<'_>) {
        let mut datums = row.iter();
        for column in &mut self.columns[..self.width] {
            match (datums.next_packed(), column) {
                (Some(value), Some(column)) => column.push_packed(value),
                (None, Some(column)) => column.push(Datum::Null),
                (_, None) => {}
            }
        }
        self.len += 1;
        self.bytes += row.bytes().len();
    }

    pub fn extend(&mut self, batch: &Batch) {
        for (own, column) in self.columns.iter_mut().zip(&batch.columns) {
            own.iter_mut().for_each(|own| own.extend(column, batch.len));
        }
        self.len += batch.len;
    }

    pub fn count(&self) -> usize {
        self.len
    }

    pub fn size(&self) -> usize {
        self.columns.iter().flatten().map(VectorBuilder::size).sum()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.len >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    /// Leaves it empty.
    pub fn take(&mut self) -> Batch {
        let finish =
            |it: &mut Option<_>| std::mem::take(it.as_mut().unwrap_or(&mut Default::default()));
        let columns = self.columns.iter_mut().map(finish).map(VectorBuilder::finish).collect();
        self.bytes = 0;
        Batch { len: std::mem::take(&mut self.len), columns }
    }
}
