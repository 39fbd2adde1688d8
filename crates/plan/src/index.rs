//! What an index holds for a row, and which part of it a query has to read.
//!
//! Take `CREATE INDEX ON posts (author, at DESC)`, on a table with the primary key `id`. A row's
//! *entry* starts with bytes that sort by `author`, `at DESC` and `id`, and goes on with those three
//! values, packed. For `author = 7 AND at < $1`, [`key_ranges`] gives the one range of bytes in which
//! its entries lie. An inverted index has an entry for each *term* of a value instead.

mod ranges;
mod terms;
mod test;

use freshet_expr::{ColumnOrder, Context, FixedContext, Scalar};
use freshet_repr::{Arena, Datum, Result, RowRef};
use serde::Serialize;

pub use self::ranges::{KeyRange, Restriction, key_ranges, restriction};
pub use self::terms::{Terms, is_searchable, terms_for};
pub use self::test::{Known, Test, as_test};
pub(crate) use self::test::{as_row_comparison, fixed_start};
use crate::optimize::fold_scalar;

/// An entry ends with twice the length of its values, plus 1 if its key must not repeat.
const TRAILER_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct KeyPart {
    pub value: Scalar,
    pub descending: bool,
    pub nulls_first: bool,
    /// Whether an inverted index has the runs of three characters in its text.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_trigrams: bool,
}

impl KeyPart {
    pub fn ascending(value: Scalar) -> KeyPart {
        KeyPart { value, descending: false, nulls_first: false, has_trigrams: false }
    }

    #[inline]
    pub fn push_key(&self, bytes: &mut Vec<u8>, datum: Datum<'_>) {
        let KeyPart { descending, nulls_first, .. } = *self;
        ColumnOrder { column: 0, descending, nulls_first }.push_key(bytes, datum);
    }
}

impl From<&ColumnOrder> for KeyPart {
    fn from(&ColumnOrder { column, descending, nulls_first }: &ColumnOrder) -> KeyPart {
        KeyPart { descending, nulls_first, ..KeyPart::ascending(Scalar::Column(column)) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum IndexKind {
    /// The rows of a table themselves, under their key.
    Primary,
    Ordered,
    /// Ordered, and a key that repeats is an error.
    Unique {
        nulls_distinct: bool,
    },
    Inverted,
}

#[derive(Clone, Debug)]
pub struct IndexLayout {
    pub kind: IndexKind,
    /// Those of the definition, and then the rest of `row_key`.
    pub parts: Vec<KeyPart>,
    /// How many parts the definition has.
    pub declared: usize,
    /// The columns under which a table stores its rows. A view has none.
    pub row_key: Vec<usize>,
    /// The columns whose values an entry has, starting with `row_key`.
    pub stored: Vec<usize>,
    /// Only rows that pass all of these have entries.
    pub predicate: Vec<Scalar>,
    pub context: FixedContext,
}

/// One read of an index.
#[derive(Clone, Debug)]
pub struct Search {
    pub target: Target,
    pub is_backward: bool,
    /// If false, the columns that the entries lack may be NULL.
    pub needs_rows: bool,
    /// About how many rows will be pulled.
    pub wanted: usize,
    /// Whether the reader may take fewer rows than pass its filter.
    pub is_narrower_than_filter: bool,
}

#[derive(Clone, Debug)]
pub enum Target {
    Ranges(Vec<KeyRange>),
    Terms(Terms),
}

/// The space in which entries are made.
#[derive(Default)]
pub struct EntryBuffer {
    bytes: Vec<u8>,
    arena: Arena,
    columns: Vec<Datum<'static>>,
}

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub key: &'a [u8],
    /// Those of [`IndexLayout::stored`].
    pub values: RowRef<'a>,
    pub must_be_unique: bool,
}

impl<'a> Entry<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Entry<'a> {
        let (rest, trailer) = bytes.split_last_chunk::<TRAILER_BYTES>().expect("an entry is whole");
        let trailer = u32::from_be_bytes(*trailer) as usize;
        let (key, values) = rest.split_at(rest.len() - trailer / 2);
        Entry { key, values: RowRef::from_bytes(values), must_be_unique: trailer % 2 == 1 }
    }
}

impl IndexLayout {
    /// An entry has the `carried` columns, besides those that are parts of the key.
    pub fn new(
        kind: IndexKind,
        mut parts: Vec<KeyPart>,
        (row_key, carried): (Vec<usize>, impl IntoIterator<Item = usize>),
        mut predicate: Option<Scalar>,
        context: FixedContext,
    ) -> IndexLayout {
        // Queries are folded before they are compared with these.
        let scalars = parts.iter_mut().map(|part| &mut part.value).chain(&mut predicate);
        scalars.for_each(|scalar| fold_scalar(scalar, &context));
        let (declared, is_inverted) = (parts.len(), kind == IndexKind::Inverted);
        let plain = parts.iter().filter_map(|part| part.value.as_column());
        let plain = Vec::from_iter(plain.filter(|_| !is_inverted));
        let mut stored = row_key.clone();
        for column in plain.iter().copied().chain(carried) {
            stored.extend((!stored.contains(&column)).then_some(column));
        }
        let rest = row_key.iter().filter(|column| !plain.contains(column));
        parts.extend(rest.map(|column| KeyPart::ascending(Scalar::Column(*column))));
        let predicate = predicate.map(Scalar::into_conjuncts).unwrap_or_default();
        IndexLayout { kind, parts, declared, row_key, stored, predicate, context }
    }

    pub fn scalars(&self) -> impl Iterator<Item = &Scalar> {
        self.parts.iter().map(|part| &part.value).chain(&self.predicate)
    }

    pub fn can_fail(&self) -> bool {
        self.scalars().any(Scalar::can_fail)
    }

    /// The same index over columns that lie elsewhere.
    pub fn permuted(&self, place: impl Fn(usize) -> usize) -> IndexLayout {
        let mut layout = self.clone();
        let scalars = layout.parts.iter_mut().map(|part| &mut part.value);
        scalars.chain(&mut layout.predicate).for_each(|scalar| scalar.permute(&place));
        layout.row_key.iter_mut().chain(&mut layout.stored).for_each(|at| *at = place(*at));
        layout
    }

    /// Whether both make the same entries of any row.
    pub fn is_like(&self, other: &IndexLayout) -> bool {
        (self.kind, &self.parts, &self.stored, &self.predicate)
            == (other.kind, &other.parts, &other.stored, &other.predicate)
    }

    /// Whether every row that passes `predicates` has an entry.
    pub fn has_all_passing(&self, predicates: &[Scalar], known: &Known<'_>) -> bool {
        self.predicate.iter().all(|term| ranges::implies(predicates, term, known))
    }

    /// Appends the bytes by which a row sorts, and returns whether it has a NULL there.
    #[inline]
    pub fn push_key(
        &self,
        key: &mut Vec<u8>,
        columns: &[Datum<'_>],
        arena: &Arena,
        context: &dyn Context,
    ) -> Result<bool> {
        let first = if self.kind == IndexKind::Inverted { self.declared } else { 0 };
        self.parts[first..].iter().try_fold(false, |has_null, part| {
            let datum = match part.value {
                Scalar::Column(column) => columns[column],
                _ => part.value.eval(columns, arena, context)?,
            };
            part.push_key(key, datum);
            Ok(has_null || datum.is_null())
        })
    }

    /// How many leading columns of a row its entries depend on.
    pub fn width(&self) -> usize {
        let stored = self.stored.iter().map(|column| column + 1);
        self.scalars().map(Scalar::width).chain(stored).max().unwrap_or(0)
    }

    /// Shows `each` the entries of a row. The inner error is that of an expression, and then it has
    /// shown none.
    #[inline]
    pub fn entries<'r>(
        &self,
        row: impl Iterator<Item = Datum<'r>>,
        buffer: &mut EntryBuffer,
        mut each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Result<()>> {
        let EntryBuffer { bytes, arena, columns: spare } = buffer;
        let mut columns: Vec<Datum<'r>> = std::mem::take(spare);
        columns.extend(row);
        arena.reset();
        bytes.clear();
        let found = self.make_entry(&columns, bytes, arena);
        columns.clear();
        // Collecting in place keeps the allocation and ends the borrow.
        *spare = columns.into_iter().map(|_| Datum::Null).collect();
        match found {
            Ok(Some(terms)) => terms.iter().try_for_each(|term| each(&[term, &bytes[..]].concat())),
            Ok(None) => each(bytes),
            Err(error) => return Ok(Err(error)),
        }
        .map(Ok)
    }

    /// Fails if an expression does.
    pub fn check_row<'r>(&self, row: impl Iterator<Item = Datum<'r>>) -> Result<()> {
        self.entries(row, &mut EntryBuffer::default(), |_| Ok(())).flatten()
    }

    /// Returns what goes in front of the entry each time, or `None` if it stands alone.
    #[inline]
    fn make_entry(
        &self,
        columns: &[Datum<'_>],
        entry: &mut Vec<u8>,
        arena: &Arena,
    ) -> Result<Option<Vec<Vec<u8>>>> {
        let mut failure = None;
        for term in &self.predicate {
            match term.eval(columns, arena, &self.context) {
                Ok(Datum::Bool(true)) => {}
                Ok(_) => return Ok(Some(Vec::new())),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(()), Err)?;
        let has_null = self.push_key(entry, columns, arena, &self.context)?;
        let values = freshet_repr::Row::pack(self.stored.iter().map(|column| columns[*column]));
        let must_be_unique = matches!(self.kind, IndexKind::Unique { nulls_distinct } if !(nulls_distinct && has_null));
        entry.extend_from_slice(values.bytes());
        entry.extend((2 * values.bytes().len() as u32 + u32::from(must_be_unique)).to_be_bytes());
        if self.kind != IndexKind::Inverted {
            return Ok(None);
        }
        let mut found = Vec::new();
        for (number, part) in self.parts[..self.declared].iter().enumerate() {
            let value = part.value.eval(columns, arena, &self.context)?;
            terms::of_value(number, value, &mut found);
            if part.has_trigrams {
                found.extend(
                    terms::text_of(value).into_iter().flat_map(|it| terms::trigrams(number, it)),
                );
            }
        }
        found.sort_unstable();
        found.dedup();
        Ok(Some(found))
    }
}
