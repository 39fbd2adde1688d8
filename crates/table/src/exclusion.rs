//! Finding the row that an exclusion constraint lets no other be beside.
//!
//! Entries start with the parts that must be equal, and a writer locks those. Then comes the end of a
//! range, so a search starts at the first range that ends after the new one starts.

use freshet_catalog::UniqueKey;
use freshet_expr::{CastContext, FixedContext, Routine, Scalar, cast, resolve_operator};
use freshet_repr::range::{Cut, Spans};
use freshet_repr::{Arena, Datum, Error, Result, Row, RowRef, Type};

use crate::keyed::KeyedWriter;
use crate::locks::RowMode;

#[derive(Clone)]
pub struct Exclusion {
    /// The places in the key of the parts that must be equal.
    equal: Vec<usize>,
    range: Option<usize>,
    /// Over the parts of two keys.
    collides: Scalar,
    width: usize,
    /// Whether the ranges under equal parts never overlap, so the first that starts too late ends a search.
    is_disjoint: bool,
}

fn cut<'a>(cut: Cut<'_>, arena: &'a Arena) -> Datum<'a> {
    Datum::parts(
        arena,
        [cut.value().unwrap_or(Datum::Null), Datum::Bool(matches!(cut, Cut::At(_, true)))],
    )
}

impl Exclusion {
    pub fn of(unique: &UniqueKey) -> Result<Exclusion> {
        let (width, (equal, range)) = (unique.key.len(), unique.search_parts());
        let test = |at: usize| {
            let (name, ty) =
                (unique.form.parts[at].excludes.as_deref().unwrap_or("="), &unique.columns[at].ty);
            let resolved = resolve_operator(name, &[ty.clone(), ty.clone()])?;
            let side = |side: usize| {
                cast(
                    Scalar::Column(side * width + at),
                    ty,
                    &resolved.arguments[side],
                    -1,
                    CastContext::Implicit,
                )
            };
            match (side(0), side(1), resolved.routine) {
                (Some(left), Some(right), Routine::Compare(comparison)) => {
                    Ok(left.compare(comparison, right))
                }
                (Some(left), Some(right), Routine::Scalar(function)) => {
                    Ok(Scalar::Call(function, vec![left, right]))
                }
                _ => Err(Error::internal("an exclusion constraint has no operator")),
            }
        };
        let collides = Scalar::conjunction((0..width).map(test).collect::<Result<Vec<_>>>()?);
        let is_disjoint = equal.len() + 1 == width
            && range.is_some_and(|at| matches!(unique.columns[at].ty, Type::Range(_)));
        Ok(Exclusion { equal, range, collides, width, is_disjoint })
    }

    /// The start of the entry for a key. `None` if its range is empty, and so meets no other.
    pub fn prefixed(&self, key: &Row) -> Option<Row> {
        let (parts, arena) = (Vec::from_iter(key.iter()), Arena::new());
        let mut entry = Row::pack(self.equal.iter().map(|at| parts[*at]));
        if let Some(at) = self.range {
            entry.push(cut(Spans::unpack(parts[at])?.hull()?.end, &arena));
        }
        entry.append(key.as_ref());
        Some(entry)
    }

    pub fn key_of<'e>(&self, entry: RowRef<'e>) -> RowRef<'e> {
        entry
            .split_at(self.equal.len() + usize::from(self.range.is_some()))
            .1
            .split_at(self.width)
            .0
    }

    /// Others who write entries that could collide with this one wait for the transaction.
    pub fn lock(&self, writer: &KeyedWriter<'_>, entry: RowRef<'_>) -> Result<()> {
        writer.lock_values(entry.split_at(self.equal.len()).0, RowMode::KeyWrite)
    }

    /// Another entry that collides with this one. While entries wait for their own checks, it may
    /// overlook one, but then one of those checks fails.
    pub fn find(&self, writer: &mut KeyedWriter<'_>, entry: RowRef<'_>) -> Result<Option<Row>> {
        self.lock(writer, entry)?;
        let (own, arena) = (Vec::from_iter(self.key_of(entry).iter()), Arena::new());
        let equal = entry.split_at(self.equal.len()).0;
        let (span, mut start) =
            (self.range.and_then(|at| Spans::unpack(own[at])?.hull()), equal.to_row());
        start.extend(span.filter(|it| it.start != Cut::First).map(|it| cut(it.start, &arena)));
        let mut found = None;
        writer.visit_from(equal, start.as_ref(), &mut |other| {
            if found.is_some() || other.as_ref() == entry {
                return Ok(found.is_none());
            }
            let both =
                Vec::from_iter(own.iter().copied().chain(self.key_of(other.as_ref()).iter()));
            if self.collides.eval(&both, &Arena::new(), &FixedContext::default())?
                == Datum::Bool(true)
            {
                found = Some(other.clone());
                return Ok(false);
            }
            let theirs = self.range.and_then(|at| Spans::unpack(both[self.width + at])?.hull());
            Ok(!(self.is_disjoint
                && span.zip(theirs).is_some_and(|(own, theirs)| theirs.start >= own.end)))
        })?;
        Ok(found)
    }
}
