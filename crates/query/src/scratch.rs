//! Unpacking rows without allocating.

use freshet_repr::{Arena, Datum};

/// The space in which an operator evaluates expressions, used again for each row.
#[derive(Default)]
pub struct Scratch {
    arena: Arena,
    columns: Vec<Datum<'static>>,
}

impl Scratch {
    pub fn with<'a, T>(
        &'a mut self,
        datums: impl Iterator<Item = Datum<'a>>,
        evaluate: impl FnOnce(&mut Vec<Datum<'a>>, &'a Arena) -> T,
    ) -> T {
        self.arena.reset();
        let mut columns: Vec<Datum<'a>> = std::mem::take(&mut self.columns);
        columns.extend(datums);
        let result = evaluate(&mut columns, &self.arena);
        columns.clear();
        // Collecting in place keeps the allocation and ends the borrow.
        self.columns = columns.into_iter().map(|_| Datum::Null).collect();
        result
    }
}
