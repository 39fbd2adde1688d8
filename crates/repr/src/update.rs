//! A change to a collection.

use serde::{Deserialize, Serialize};

use crate::{Diff, Error, Result, Row, Time};

/// At `time`, `row` occurs `diff` more times. Errors travel and are stored the same way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Update {
    pub time: Time,
    /// Whether `row` is an [`Error::to_row`].
    pub is_error: bool,
    pub row: Row,
    pub diff: Diff,
}

impl Update {
    /// About the memory that it takes.
    #[inline]
    pub fn size(&self) -> usize {
        size_of::<Update>() + self.row.bytes().len()
    }

    #[inline]
    pub fn into_result(self) -> Result<(Row, Diff)> {
        if self.is_error {
            Err(Error::from_row(self.row.as_ref()))
        } else {
            Ok((self.row, self.diff))
        }
    }
}
