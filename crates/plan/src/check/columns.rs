//! The types of a relation's columns, as far as a plan shows them.

use std::fmt::{self, Display};

use freshet_repr::{Datum, DatumKind, Row, Type};

use super::{Checked, require};

/// A cast that keeps the datum, such as `int4` to `int8`, leaves no trace in a plan. So types are
/// told apart only by the kind of their datums, which is also all that evaluation relies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// Fits anywhere, as a bare NULL or an error does.
    Unknown,
    Known(DatumKind),
    /// Differs among the inputs of a union, as in the one plan of several recursive views. It can
    /// be handed on, but not read.
    Mixed,
}

impl ColumnType {
    pub const BOOL: ColumnType = ColumnType::Known(DatumKind::Bool);
    pub const INT: ColumnType = ColumnType::Known(DatumKind::Int);

    pub fn of(ty: &Type) -> ColumnType {
        if *ty == Type::Unknown { ColumnType::Unknown } else { ColumnType::Known(ty.datum_kind()) }
    }

    pub fn of_datum(datum: Datum<'_>) -> ColumnType {
        datum.kind().map_or(ColumnType::Unknown, ColumnType::Known)
    }

    fn union(self, other: ColumnType) -> ColumnType {
        match (self, other) {
            (ColumnType::Unknown, only) | (only, ColumnType::Unknown) => only,
            _ if self == other => self,
            _ => ColumnType::Mixed,
        }
    }

    /// The type of two values that must have the same. `place` says where they meet.
    pub fn unify(self, other: ColumnType, place: impl Display) -> Checked<ColumnType> {
        let both = self.union(other);
        require!(both != ColumnType::Mixed, "{place} has {self} where {other} belongs");
        Ok(both)
    }
}

impl Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ColumnType::Known(kind) => write!(f, "{kind:?}"),
            ColumnType::Unknown | ColumnType::Mixed => write!(f, "{self:?}"),
        }
    }
}

#[derive(Clone, Default)]
pub struct Columns(pub(super) Vec<ColumnType>);

impl Columns {
    pub(super) fn unknown(arity: usize) -> Columns {
        Columns(vec![ColumnType::Unknown; arity])
    }

    /// Those of an input whose arity the plan states.
    pub(super) fn stated(found: Option<Columns>, arity: usize, what: &str) -> Checked<Columns> {
        let columns = found.unwrap_or_else(|| Columns::unknown(arity));
        let real = columns.arity();
        require!(real == arity, "{what} has {real} columns, but is taken to have {arity}");
        Ok(columns)
    }

    /// `None` if there are no rows.
    pub(super) fn of_rows<'a>(rows: impl Iterator<Item = &'a Row>) -> Checked<Option<Columns>> {
        let mut rows = rows.map(|row| Columns(row.iter().map(ColumnType::of_datum).collect()));
        rows.next().map(|first| rows.try_fold(first, |all, row| all.union(&row))).transpose()
    }

    pub(super) fn arity(&self) -> usize {
        self.0.len()
    }

    fn get(&self, column: usize) -> Checked<ColumnType> {
        let (found, arity) = (self.0.get(column).copied(), self.arity());
        found.ok_or_else(|| format!("column #{column} is read, but the input has {arity} columns"))
    }

    /// For a column that is computed with or compared.
    pub(super) fn read(&self, column: usize) -> Checked<ColumnType> {
        let ty = self.get(column)?;
        require!(ty != ColumnType::Mixed, "column #{column} is read, but has several types");
        Ok(ty)
    }

    pub(super) fn check_key(&self, key: impl IntoIterator<Item = usize>) -> Checked<()> {
        let checked = key.into_iter().try_for_each(|column| self.read(column).map(drop));
        checked.map_err(|fault| format!("in a key, {fault}"))
    }

    pub(super) fn project(&self, columns: &[usize]) -> Checked<Columns> {
        columns.iter().map(|&column| self.get(column)).collect::<Checked<_>>().map(Columns)
    }

    pub(super) fn beside(mut self, right: &Columns) -> Columns {
        self.0.extend_from_slice(&right.0);
        self
    }

    pub(super) fn union(mut self, other: &Columns) -> Checked<Columns> {
        let (own, others) = (self.arity(), other.arity());
        require!(own == others, "rows of {own} and of {others} columns are put together");
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = own.union(*other));
        Ok(self)
    }

    /// For an operator that compares whole rows.
    pub(super) fn compared(self) -> Checked<Columns> {
        self.check_key(0..self.arity()).map(|()| self)
    }

    /// Requires that a plan which gave these columns may give `now`, and notes what that adds.
    pub(super) fn narrow_to(&mut self, now: &Columns) -> Checked<()> {
        let (before, after) = (self.arity(), now.arity());
        require!(before == after, "it gave {before} columns, and now gives {after}");
        for (column, (before, now)) in self.0.iter_mut().zip(&now.0).enumerate() {
            if *before != ColumnType::Mixed {
                *before = now.unify(*before, format_args!("output column #{column}"))?;
            }
        }
        Ok(())
    }
}
