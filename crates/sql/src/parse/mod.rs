//! Text to statements.

mod marks;
mod types;

pub use marks::*;
pub use types::type_name;

/// Parses the stored text of a view's query.
pub fn parse_query(_text: &str) -> freshet_repr::Result<Box<sqlparser::ast::Query>> {
    todo!()
}
