//! Map, filter and project, fused into one pass.

use freshet_repr::{Arena, Datum, Result, Row};
use serde::{Deserialize, Serialize};

use crate::{Context, Scalar};

/// Appends `maps` to the input columns, keeps rows that pass all `filters`, then projects.
///
/// A filter runs as soon as the columns that it reads exist. A row that some filter rejects
/// raises no error, whichever map or other filter failed on it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Mfp {
    input_arity: usize,
    maps: Vec<Scalar>,
    /// Each with the number of columns that must exist first; sorted by that.
    filters: Vec<(usize, Scalar)>,
    projection: Vec<usize>,
}

impl Mfp {
    pub fn identity(_arity: usize) -> Mfp {
        todo!()
    }

    /// Appends columns. Like `filter` and `project`, it refers to the output so far.
    pub fn map(self, _scalars: impl IntoIterator<Item = Scalar>) -> Mfp {
        todo!()
    }

    pub fn filter(self, _predicates: impl IntoIterator<Item = Scalar>) -> Mfp {
        todo!()
    }

    pub fn project(self, _columns: impl IntoIterator<Item = usize>) -> Mfp {
        todo!()
    }

    pub fn is_identity(&self) -> bool {
        todo!()
    }

    pub fn can_fail(&self) -> bool {
        todo!()
    }

    /// Evaluates over `columns`, which it extends. Returns the output row if the filters pass.
    pub fn eval<'a>(
        &'a self,
        _columns: &mut Vec<Datum<'a>>,
        _arena: &'a Arena,
        _context: &dyn Context,
    ) -> Result<Option<Row>> {
        todo!()
    }
}
