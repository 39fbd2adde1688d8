//! The `WITH` that leads a statement, whose items may write.

use freshet_repr::{Error, Result};
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{Cte, TableAlias, TableAliasColumnDef, With};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::marks::mutual_recursion;
use super::reader::{Reader, is_with};
use super::syntax::{Syntax, WithItem, WithWrites};

enum Item {
    Query(Cte),
    Write(TableAlias, Syntax),
}

impl Reader<'_, '_> {
    /// Reads a `WITH`, if one is next, and then the statement that `body` reads.
    pub(super) fn led_by_with(
        &mut self,
        body: impl FnOnce(&mut Self, Option<With>) -> Result<Syntax>,
    ) -> Result<Syntax> {
        if !is_with(self.peek()) {
            return body(self, None);
        }
        let with_token = AttachedToken(self.parser.next_token());
        let mut with =
            With { with_token, recursive: self.eat("recursive"), cte_tables: Vec::new() };
        let items = self.list(Self::with_item)?;
        if items.iter().all(|item| matches!(item, Item::Query(_))) {
            for item in items {
                with.cte_tables.extend(if let Item::Query(cte) = item { Some(cte) } else { None });
            }
            return body(self, Some(with));
        }
        if mutual_recursion(&with).is_some() {
            return Err(Error::unsupported(
                "a data-modifying statement in WITH MUTUALLY RECURSIVE",
            ));
        }
        let items = items.into_iter().map(|item| match item {
            Item::Query(cte) => WithItem::Query(With { cte_tables: vec![cte], ..with.clone() }),
            Item::Write(alias, write) => WithItem::Write(alias, write),
        });
        Ok(Syntax::With(Box::new(WithWrites { items: items.collect(), body: body(self, None)? })))
    }

    fn with_item(&mut self) -> Result<Item> {
        if !self.at_writing_item() {
            return self.delegate(Parser::parse_cte).map(Item::Query);
        }
        let name = self.identifier()?;
        let columns = self.optional_list(Self::identifier)?.into_iter();
        let columns = columns.map(|name| TableAliasColumnDef { name, data_type: None }).collect();
        self.expect("as")?;
        self.eat_any(&["materialized", "not materialized"]);
        let write = self.parenthesized(|reader| reader.descend(Self::query_or_write))?;
        Ok(Item::Write(TableAlias { explicit: false, name, columns, at: None }, write))
    }

    /// Looks past the item's name, and past a `WITH` of its own.
    fn at_writing_item(&self) -> bool {
        let mut ahead = 1;
        while self.word_at(ahead) != "as" {
            if matches!(self.peek_at(ahead), Token::EOF | Token::SemiColon) {
                return false;
            }
            ahead += 1;
        }
        while matches!(self.word_at(ahead), "as" | "not" | "materialized") {
            ahead += 1;
        }
        let is_write = |ahead| matches!(self.word_at(ahead), "insert" | "update" | "delete");
        ahead += 1;
        if !is_with(self.peek_at(ahead)) {
            return is_write(ahead);
        }
        let mut depth = 0_usize;
        loop {
            ahead += 1;
            match self.peek_at(ahead) {
                Token::LParen => depth += 1,
                Token::RParen if depth == 1 && is_write(ahead + 1) => return true,
                Token::RParen if depth > 0 => depth -= 1,
                Token::RParen | Token::EOF | Token::SemiColon => return false,
                _ => {}
            }
        }
    }
}
