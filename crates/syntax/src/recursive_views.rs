//! `CREATE MUTUALLY RECURSIVE MATERIALIZED VIEWS`.

use freshet_repr::Result;
use sqlparser::ast::{Ident, ObjectName};
use sqlparser::tokenizer::{Span, Token};

use super::reader::Reader;

#[derive(Debug)]
pub struct RecursiveViews {
    pub if_not_exists: bool,
    pub cluster: Option<Ident>,
    pub names: Vec<ObjectName>,
    /// The limit and the views. But for the names' schemas, it can follow `WITH MUTUALLY RECURSIVE`.
    pub block: Span,
}

impl Reader<'_, '_> {
    pub(super) fn recursive_views(&mut self) -> Result<RecursiveViews> {
        let (if_not_exists, cluster) = (self.eat("if not exists"), self.in_cluster()?);
        let start = self.span();
        if *self.peek() == Token::LParen {
            self.pass_parentheses()?;
        }
        let names = self.list(|reader| {
            let name = reader.name()?;
            if *reader.peek() == Token::LParen {
                reader.pass_parentheses()?;
            }
            reader.expect("as")?;
            reader.subquery().map(|_| name)
        })?;
        Ok(RecursiveViews { if_not_exists, cluster, names, block: self.span_since(start) })
    }

    /// What is inside is read with the views' definitions.
    fn pass_parentheses(&mut self) -> Result<()> {
        let mut depth = 0;
        loop {
            match self.peek() {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                _ if self.at_end() => return Err(self.unexpected()),
                _ => {}
            }
            self.advance();
            if depth == 0 {
                return Ok(());
            }
        }
    }
}
