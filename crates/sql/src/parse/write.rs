//! `INSERT`, `UPDATE`, `DELETE` and `TRUNCATE`.

use freshet_repr::Result;
use sqlparser::ast::{Expr, Ident, ObjectName, SelectItem, With};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::reader::Reader;
use super::statement::prepend_with;
use super::syntax::{Insert, Modify, Syntax, Target};

impl Reader<'_, '_> {
    pub(super) fn insert(&mut self, with: Option<With>) -> Result<Syntax> {
        self.expect("insert into")?;
        let table = Target { name: self.name()?, alias: self.after("as", Self::identifier)? };
        let columns = self.optional_list(Self::assigned_column)?;
        self.refuse(&["overriding"])?;
        let source = if columns.is_empty() && self.eat("default") {
            self.expect("values")?;
            None
        } else {
            Some(with.into_iter().fold(self.query()?, |query, with| prepend_with(with, query)))
        };
        self.refuse(&["on conflict"])?;
        let returning = self.returning()?;
        Ok(Syntax::Insert(Box::new(Insert { table, columns, source, returning })))
    }

    pub(super) fn update(&mut self, with: Option<With>) -> Result<Syntax> {
        self.advance();
        let table = self.target()?;
        self.expect("set")?;
        let assignments = self.list(|reader| {
            let columns = match reader.peek() {
                Token::LParen => reader.parenthesized_list(Self::assigned_column)?,
                _ => vec![reader.assigned_column()?],
            };
            reader.expect_token(&Token::Eq)?;
            Ok((columns, reader.expression()?))
        })?;
        self.modify(with, table, Some(assignments), "from")
    }

    pub(super) fn delete(&mut self, with: Option<With>) -> Result<Syntax> {
        self.expect("delete from")?;
        let table = self.target()?;
        self.modify(with, table, None, "using")
    }

    /// Reads on from the other tables, which `from` leads.
    fn modify(
        &mut self,
        with: Option<With>,
        table: Target,
        assignments: Option<Vec<(Vec<Ident>, Expr)>>,
        from: &str,
    ) -> Result<Syntax> {
        let item = |reader: &mut Self| reader.delegate(Parser::parse_table_and_joins);
        let from = self.after(from, |reader| reader.list(item))?.unwrap_or_default();
        self.refuse(&["where current of"])?;
        let selection = self.after("where", Self::expression)?;
        let returning = self.returning()?;
        Ok(Syntax::Modify(Box::new(Modify {
            with,
            table,
            assignments,
            from,
            selection,
            returning,
        })))
    }

    pub(super) fn truncate(&mut self) -> Result<Syntax> {
        self.advance();
        self.eat("table");
        let name = self.table_name()?;
        if *self.peek() == Token::Comma {
            return Err(self.unsupported("TRUNCATE of several tables in one statement"));
        }
        // No table has a sequence or a foreign key, so each choice has the same effect.
        self.eat_any(&["restart identity", "continue identity"]);
        self.eat_any(&["cascade", "restrict"]);
        Ok(Syntax::Truncate(name))
    }

    /// No table has descendants, so `ONLY t` and `t *` are both `t`.
    pub(super) fn table_name(&mut self) -> Result<ObjectName> {
        let only = self.eat("only");
        if only && *self.peek() == Token::LParen {
            return self.parenthesized(Self::name);
        }
        let name = self.name()?;
        if !only {
            self.eat_token(&Token::Mul);
        }
        Ok(name)
    }

    fn target(&mut self) -> Result<Target> {
        let name = self.table_name()?;
        let has_alias = self.eat("as") || (self.at_identifier() && self.word() != "set");
        Ok(Target { name, alias: has_alias.then(|| self.identifier()).transpose()? })
    }

    fn assigned_column(&mut self) -> Result<Ident> {
        let column = self.identifier()?;
        match self.peek() {
            Token::LBracket | Token::Period => {
                Err(self.unsupported("assigning to part of a column"))
            }
            _ => Ok(column),
        }
    }

    fn returning(&mut self) -> Result<Option<Vec<SelectItem>>> {
        self.after("returning", |reader| reader.delegate(Parser::parse_projection))
    }
}
