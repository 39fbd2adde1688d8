//! Arrays of any number of dimensions.

use std::cmp::Ordering;
use std::fmt;
use std::iter::repeat_n;

use smallvec::SmallVec;

use crate::{Arena, Datum, Datums, Error, Result, Row, RowRef, bail, check_size, error};

/// An array as rows hold it: the number of dimensions, each one's lower bound and length, and the
/// elements. The empty array has no dimensions.
#[derive(Clone, Copy)]
pub struct Array<'a>(pub(crate) RowRef<'a>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimension {
    pub lower: i32,
    pub length: i32,
}

pub type Dimensions = SmallVec<[Dimension; Array::MAX_DIMENSIONS]>;

impl Dimension {
    /// The last subscript.
    pub fn upper(self) -> i32 {
        self.lower + (self.length - 1)
    }
}

impl<'a> Array<'a> {
    pub const MAX_DIMENSIONS: usize = 6;
    pub const MAX_ELEMENTS: usize = 134_217_727;

    /// A one-dimensional array that starts at 1, or the empty array.
    pub fn list<'b>(arena: &'a Arena, elements: impl IntoIterator<Item = Datum<'b>>) -> Self {
        let mut length = 0;
        let elements = Row::pack(elements.into_iter().inspect(|_| length += 1));
        Array::assemble(arena, &[Dimension { lower: 1, length }], elements.as_ref())
    }

    /// An array of `elements` in row-major order, which must fill the dimensions.
    pub fn new<'b>(
        arena: &'a Arena,
        dimensions: &[Dimension],
        elements: impl IntoIterator<Item = Datum<'b>>,
    ) -> Result<Self> {
        Array::check(dimensions)?;
        Array::from_packed(arena, dimensions, Row::pack(elements).as_ref())
    }

    /// As [`Array::new`], for elements that are already packed.
    pub fn from_packed(
        arena: &'a Arena,
        dimensions: &[Dimension],
        elements: RowRef<'_>,
    ) -> Result<Self> {
        if Array::check(dimensions)? != elements.iter().count() {
            return Err(Error::internal("an array's elements do not fill its dimensions"));
        }
        Ok(Array::assemble(arena, dimensions, elements))
    }

    /// Checks the dimensions against PostgreSQL's limits, and counts the elements that they hold.
    pub fn check(dimensions: &[Dimension]) -> Result<usize> {
        Array::check_rank(dimensions.len())?;
        let mut count = usize::from(!dimensions.is_empty());
        for dimension in dimensions {
            count = usize::try_from(dimension.length)
                .map(|length| count * length)
                .ok()
                .filter(|count| *count <= Array::MAX_ELEMENTS)
                .ok_or_else(Array::too_large)?;
        }
        match dimensions.iter().find(|d| d.lower.checked_add(d.length).is_none()) {
            Some(d) => bail!(PROGRAM_LIMIT_EXCEEDED, "array lower bound is too large: {}", d.lower),
            None => Ok(count),
        }
    }

    /// Checks a number of dimensions.
    pub fn check_rank(rank: usize) -> Result<()> {
        if rank > Array::MAX_DIMENSIONS {
            bail!(
                PROGRAM_LIMIT_EXCEEDED,
                "number of array dimensions ({rank}) exceeds the maximum allowed (6)"
            );
        }
        Ok(())
    }

    pub fn too_large() -> Error {
        let limit = Array::MAX_ELEMENTS;
        error!(PROGRAM_LIMIT_EXCEEDED, "array size exceeds the maximum allowed ({limit})")
    }

    fn assemble(arena: &'a Arena, dimensions: &[Dimension], elements: RowRef<'_>) -> Self {
        let dimensions = if elements.bytes().is_empty() { &[] } else { dimensions };
        let mut header = Row::pack([Datum::Int(dimensions.len() as i64)]);
        header.extend(
            dimensions.iter().flat_map(|d| [d.lower, d.length]).map(|n| Datum::Int(n.into())),
        );
        let bytes = arena.alloc_slice_fill_copy(header.bytes().len() + elements.bytes().len(), 0);
        let (head, tail) = bytes.split_at_mut(header.bytes().len());
        head.copy_from_slice(header.bytes());
        tail.copy_from_slice(elements.bytes());
        Array(RowRef::from_bytes(bytes))
    }

    /// An array of the same shape. `elements` has one datum for each of this array's.
    pub fn with_elements<'b, 'c>(
        self,
        arena: &'b Arena,
        elements: impl IntoIterator<Item = Datum<'c>>,
    ) -> Array<'b> {
        Array::assemble(arena, &self.dimensions(), Row::pack(elements).as_ref())
    }

    /// An array of the same shape, with `f` applied to every element, NULLs included.
    pub fn try_map<'b, 'c>(
        self,
        arena: &'b Arena,
        mut f: impl FnMut(Datum<'a>) -> Result<Datum<'c>>,
    ) -> Result<Array<'b>> {
        let mut elements = Row::default();
        for element in self.elements() {
            elements.push(f(element)?);
            check_size(elements.bytes().len())?;
        }
        Ok(Array::assemble(arena, &self.dimensions(), elements.as_ref()))
    }

    pub fn dimensions(self) -> Dimensions {
        let mut header = self.0.iter();
        let rank = next_int(&mut header);
        (0..rank)
            .map(|_| Dimension { lower: next_int(&mut header), length: next_int(&mut header) })
            .collect()
    }

    /// The number of elements, over all dimensions.
    pub fn len(self) -> usize {
        self.dimensions().iter().map(|d| d.length as usize).reduce(|a, b| a * b).unwrap_or(0)
    }

    pub fn is_empty(self) -> bool {
        next_int(&mut self.0.iter()) == 0
    }

    /// All elements, in row-major order.
    pub fn elements(self) -> Datums<'a> {
        let mut datums = self.0.iter();
        let rank = next_int(&mut datums);
        datums.advance(2 * rank as usize);
        datums
    }

    /// Writes the elements between `brackets`, nested by dimension. `separator` stands between the
    /// items of the outermost dimension, and a comma between all others.
    pub(crate) fn write_nested<E>(
        self,
        [open, close]: [char; 2],
        separator: &str,
        out: &mut String,
        mut write: impl FnMut(Datum<'a>, &mut String) -> Result<(), E>,
    ) -> Result<(), E> {
        let dimensions = self.dimensions();
        let rank = dimensions.len().max(1);
        out.extend(repeat_n(open, rank));
        for (index, element) in self.elements().enumerate() {
            if index > 0 {
                let mut size = 1;
                let ended = dimensions.iter().rev().take_while(|dimension| {
                    size *= dimension.length as usize;
                    index % size == 0
                });
                let ended = ended.count();
                out.extend(repeat_n(close, ended));
                out.push_str(if ended + 1 == rank { separator } else { "," });
                out.extend(repeat_n(open, ended));
            }
            write(element, out)?;
        }
        out.extend(repeat_n(close, rank));
        Ok(())
    }

    /// What orders arrays whose elements are equal.
    pub(crate) fn shape(self) -> impl Iterator<Item = i32> {
        let dimensions = self.dimensions();
        std::iter::once(dimensions.len() as i32)
            .chain(dimensions.clone().into_iter().map(|d| d.length))
            .chain(dimensions.into_iter().map(|d| d.lower))
    }

    pub(crate) fn compare(self, other: Array<'a>) -> Ordering {
        self.elements().cmp(other.elements()).then_with(|| self.shape().cmp(other.shape()))
    }
}

fn next_int(header: &mut Datums<'_>) -> i32 {
    match header.next() {
        Some(Datum::Int(value)) => value as i32,
        _ => 0,
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dimensions().iter().try_for_each(|d| write!(f, "[{}:{}]", d.lower, d.upper()))?;
        f.debug_set().entries(self.elements()).finish()
    }
}
