//! Set-returning functions.

use freshet_repr::{Arena, Column, Datum, Error, Result, Row, Type};
use serde::{Deserialize, Serialize};

use crate::declaration::Body;
use crate::function::check_size;
use crate::{Context, Function};

pub type Rows = Box<dyn Iterator<Item = Result<Row>>>;

/// A declared table function at concrete argument types. Stored as its name and signature.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableFunction(pub(crate) Function);

impl TableFunction {
    /// It takes the argument of [`Context::stage_rows`], whose rows have these columns.
    pub fn stage_rows(columns: Vec<Column>) -> TableFunction {
        let returns = Type::Record(columns.into());
        TableFunction(Function::builtin("stage_rows", vec![Type::Text], returns, Vec::new()))
    }

    /// The output columns. A lone column that PostgreSQL names after the alias has an empty name.
    pub fn columns(&self) -> Vec<Column> {
        match (&self.declaration().body, self.returns()) {
            (Body::Table(_, columns), Type::Record(fields)) if columns.len() > 1 => fields.to_vec(),
            (Body::Table(_, columns), ty) => vec![Column::new(columns[0].0, ty.clone())],
            _ => Vec::new(),
        }
    }

    /// The rows, produced lazily where there can be many.
    pub fn eval(&self, arguments: &[Datum<'_>], context: &dyn Context) -> Result<Rows> {
        let Body::Table(body, _) = self.declaration().body else {
            return Err(Error::internal(format_args!("{} is not a table function", self.name())));
        };
        self.invoke(body, arguments, &Arena::new(), context)
    }
}

/// Rows of one column, made at once.
pub(crate) fn rows_of<'a>(values: impl Iterator<Item = Result<Datum<'a>>>) -> Result<Rows> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for value in values {
        let row = Row::pack([value?]);
        bytes += size_of::<Row>() + row.bytes().len();
        check_size(bytes)?;
        rows.push(row);
    }
    Ok(Box::new(rows.into_iter().map(Ok)))
}
