//! The parts of a scan, which any thread can read.

use super::Batch;
use crate::{Result, Row, RowRef};

pub trait Morsel: Send {
    /// No batch is empty.
    fn read(
        self: Box<Self>,
        request: &Request,
        each: &mut dyn FnMut(Batch) -> Result<()>,
    ) -> Result<()>;
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// For each column, whether it is read. The others may be NULL.
    pub columns: Vec<bool>,
    /// A row outside one of them may be left out.
    pub ranges: Vec<ColumnRange>,
    /// Whether the rows have to come in their stored order, which costs time where some have changed.
    pub is_ordered: bool,
}

/// Both ends are within it, and NULL is not. Each is a row of one column.
#[derive(Clone, Debug)]
pub struct ColumnRange {
    pub column: usize,
    pub least: Option<Row>,
    pub greatest: Option<Row>,
}

impl ColumnRange {
    pub fn overlaps(&self, least: RowRef<'_>, greatest: RowRef<'_>) -> bool {
        self.least.as_ref().is_none_or(|own| own.as_ref().first() <= greatest.first())
            && self.greatest.as_ref().is_none_or(|own| own.as_ref().first() >= least.first())
    }
}

impl Morsel for Batch {
    fn read(self: Box<Self>, _: &Request, each: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        if self.len == 0 { Ok(()) } else { each(*self) }
    }
}
