//! Set-returning functions.

use freshet_repr::{Column, Datum, Result, Row};
use serde::{Deserialize, Serialize};

use crate::{Context, Volatility};

/// A declared table function at concrete argument types. Stored as its name and signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableFunction(());

impl TableFunction {
    pub fn name(&self) -> &'static str {
        todo!()
    }

    /// The output columns. A lone column that PostgreSQL names after the alias has an empty name.
    pub fn columns(&self) -> Vec<Column> {
        todo!()
    }

    pub fn volatility(&self) -> Volatility {
        todo!()
    }

    /// The rows, produced lazily where there can be many.
    pub fn eval(
        &self,
        _arguments: &[Datum<'_>],
        _context: &dyn Context,
    ) -> Result<Box<dyn Iterator<Item = Result<Row>>>> {
        todo!()
    }
}
