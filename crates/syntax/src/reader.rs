//! Small steps over the tokens of one statement, with errors as PostgreSQL reports them.

use freshet_repr::{Error, Result, error};
use sqlparser::ast::{Ident, ObjectName, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Span, Token, Word};

use super::dialect::Postgres;
use super::keywords::{Reservation, reservation};
use super::marks::locate;
use super::shape::too_deep;

/// The message of an error that still lacks the text of its token.
pub(super) const UNEXPECTED: &str = "syntax error";

pub(super) struct Reader<'r, 'p> {
    pub(super) parser: &'r mut Parser<'p>,
    pub(super) dialect: &'r Postgres,
}

/// The text of an unquoted word, and nothing for any other token.
pub(super) fn word_of(token: &Token) -> &str {
    match token {
        Token::Word(Word { value, quote_style: None, .. }) => value,
        _ => "",
    }
}

/// What is no word can name nothing, like a reserved one.
pub(super) fn reservation_of(token: &Token) -> Reservation {
    match token {
        Token::Word(_) => reservation(word_of(token)),
        _ => Reservation::Reserved,
    }
}

pub(super) fn is_with(token: &Token) -> bool {
    matches!(token, Token::Word(Word { keyword: Keyword::WITH, .. }))
}

/// Whether a query starts with these two tokens, other than by a parenthesis.
pub(super) fn starts_query(first: &Token, second: &Token) -> bool {
    match word_of(first) {
        "values" => *second == Token::LParen,
        word => matches!(word, "select" | "table") || is_with(first),
    }
}

pub(super) fn unexpected_at(span: Span) -> Error {
    locate(error!(SYNTAX_ERROR, "{UNEXPECTED}"), span)
}

impl<'p> Reader<'_, 'p> {
    pub(super) fn peek(&self) -> &Token {
        self.peek_at(0)
    }

    pub(super) fn peek_at(&self, ahead: usize) -> &Token {
        &self.parser.token_at(self.parser.index() + ahead).token
    }

    pub(super) fn word(&self) -> &str {
        self.word_at(0)
    }

    pub(super) fn word_at(&self, ahead: usize) -> &str {
        word_of(self.peek_at(ahead))
    }

    pub(super) fn span(&self) -> Span {
        self.parser.token_at(self.parser.index()).span
    }

    /// From `start` to the end of what has been read. A repair may have reordered the tokens.
    pub(super) fn span_since(&self, start: Span) -> Span {
        let ends = (0..self.parser.index()).rev().map(|index| self.parser.token_at(index).span.end);
        let end = ends.take_while(|end| *end >= start.start).max();
        Span::new(start.start, end.unwrap_or(start.start))
    }

    pub(super) fn advance(&mut self) {
        self.parser.advance_token();
    }

    pub(super) fn unexpected(&self) -> Error {
        unexpected_at(self.span())
    }

    pub(super) fn unsupported(&self, feature: impl std::fmt::Display) -> Error {
        locate(Error::unsupported(feature), self.span())
    }

    /// Fails if any of these clauses, which PostgreSQL has and Freshet has not, is next.
    pub(super) fn refuse(&self, clauses: &[&str]) -> Result<()> {
        match clauses.iter().find(|clause| self.at(clause)) {
            Some(clause) => Err(self.unsupported(clause.to_ascii_uppercase())),
            None => Ok(()),
        }
    }

    /// Whether these words, with spaces between them, are next.
    pub(super) fn at(&self, words: &str) -> bool {
        let first = self.word();
        !first.is_empty()
            && words.starts_with(first)
            && words.split(' ').enumerate().all(|(ahead, word)| self.word_at(ahead) == word)
    }

    pub(super) fn eat(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.advance());
        }
        found
    }

    /// Takes the first of the choices that is next.
    pub(super) fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    pub(super) fn expect(&mut self, words: &str) -> Result<()> {
        if words.split(' ').all(|word| self.eat(word)) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub(super) fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub(super) fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub(super) fn at_end(&self) -> bool {
        matches!(self.peek(), Token::SemiColon | Token::EOF)
    }

    /// Reads `item` if `words` come first.
    pub(super) fn after<T>(
        &mut self,
        words: &str,
        item: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(words).then(|| item(self)).transpose()
    }

    pub(super) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn parenthesized<T>(
        &mut self,
        item: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.expect_token(&Token::LParen)?;
        let item = item(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(item)
    }

    pub(super) fn parenthesized_list<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parenthesized(|reader| reader.list(item))
    }

    pub(super) fn parenthesized_list_or_empty<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parenthesized(|reader| match reader.peek() {
            Token::RParen => Ok(Vec::new()),
            _ => reader.list(item),
        })
    }

    /// Any word, keywords included.
    pub(super) fn label(&mut self) -> Result<Ident> {
        let Token::Word(word) = self.peek() else { return Err(self.unexpected()) };
        let label = word.to_ident(self.span());
        self.advance();
        Ok(label)
    }

    pub(super) fn at_identifier(&self) -> bool {
        reservation_of(self.peek()) == Reservation::Free
    }

    pub(super) fn identifier(&mut self) -> Result<Ident> {
        if self.at_identifier() { self.label() } else { Err(self.unexpected()) }
    }

    /// A name that may be qualified.
    pub(super) fn name(&mut self) -> Result<ObjectName> {
        let mut parts = vec![self.identifier()?];
        while self.eat_token(&Token::Period) {
            parts.push(self.label()?);
        }
        Ok(parts.into())
    }

    /// The items in parentheses, if there are any.
    pub(super) fn optional_list<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        if *self.peek() != Token::LParen || self.at_subquery() {
            return Ok(Vec::new());
        }
        self.parenthesized_list(item)
    }

    pub(super) fn at_string(&self) -> bool {
        matches!(self.peek(), Token::EscapedStringLiteral(_))
    }

    pub(super) fn string(&mut self) -> Result<String> {
        let Token::EscapedStringLiteral(text) = self.peek() else { return Err(self.unexpected()) };
        let text = text.clone();
        self.advance();
        Ok(text)
    }

    /// Never negative.
    pub(super) fn integer(&mut self) -> Result<i64> {
        let Token::Number(digits, _) = self.peek() else { return Err(self.unexpected()) };
        let integer = digits.parse().map_err(|_| self.unexpected())?;
        self.advance();
        Ok(integer)
    }

    /// Whether a query in parentheses is next.
    pub(super) fn at_subquery(&self) -> bool {
        *self.peek() == Token::LParen
            && (starts_query(self.peek_at(1), self.peek_at(2))
                || self.dialect.nested_queries.contains(&self.span().start.column))
    }

    pub(super) fn query(&mut self) -> Result<Box<Query>> {
        self.delegate(Parser::parse_query)
    }

    pub(super) fn subquery(&mut self) -> Result<Box<Query>> {
        self.parenthesized(Self::query)
    }

    /// Lets `sqlparser` read something.
    pub(super) fn delegate<T>(
        &mut self,
        read: impl FnOnce(&mut Parser<'p>) -> Result<T, ParserError>,
    ) -> Result<T> {
        let error = match read(self.parser) {
            Ok(item) => return Ok(item),
            Err(error) => error,
        };
        Err(match error {
            ParserError::RecursionLimitExceeded => {
                self.dialect.error.take().unwrap_or_else(too_deep)
            }
            ParserError::ParserError(message) | ParserError::TokenizerError(message) => {
                let position = message.rsplit_once("Column: ").and_then(|(_, at)| at.parse().ok());
                match position {
                    Some(position) => self.unexpected_in(position),
                    None => self.unexpected(),
                }
            }
        })
    }

    /// When a subquery in `FROM` is wrong, `sqlparser` tries it as a join and blames its first
    /// word. Reading it as a query again finds the true place.
    fn unexpected_in(&mut self, position: usize) -> Error {
        let follows_parenthesis = self.parser.get_current_token().token == Token::LParen;
        if self.span().start.column == position as u64
            && follows_parenthesis
            && starts_query(self.peek(), self.peek_at(1))
            // A `TABLE` that was not repaired is itself the fault.
            && self.word() != "table"
        {
            let rest = self.query().and_then(|_| self.expect_token(&Token::RParen));
            let alias = rest.and_then(|()| self.delegate(Parser::maybe_parse_table_alias));
            if let Err(error) = alias {
                return error;
            }
        }
        error!(SYNTAX_ERROR, "{UNEXPECTED}").at(position)
    }
}
