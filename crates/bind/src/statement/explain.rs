//! `EXPLAIN`.

use freshet_repr::{Column, Error, Result, Type};
use freshet_syntax::tree::Syntax;

use super::{Described, StatementBinder, computed};
use crate::Command;

pub fn explained(command: Command, as_json: bool) -> Described {
    let column = Column::new("QUERY PLAN", if as_json { Type::Json } else { Type::Text });
    (command, Some(vec![computed(column)]))
}

impl StatementBinder<'_> {
    pub(super) fn explain(&mut self, statement: &Syntax, as_json: bool) -> Result<Described> {
        let relation = match self.command(statement)?.0 {
            Command::Select { relation, .. } | Command::SelectAfter { relation, .. } => relation,
            Command::Write(write) => write.source,
            _ => return Err(Error::unsupported("EXPLAIN of this statement")),
        };
        Ok(explained(Command::Explain { relation, as_json }, as_json))
    }
}
