//! The grammar, by recursive descent: each production is a method of [`Reader`], which never goes back.
//!
//! `LOCK TABLE a, b NOWAIT` is read by `eat("table")`, `list(Self::name)` and `eat("nowait")`.
//! Keywords are plain words, so one is a keyword only where a production asks for it. Whether it
//! can be a name is for [`keywords`](crate::keywords) to say.
//!
//! This file has the small steps. `sqlparser` keeps the place among the tokens, and reads the few
//! clauses that hold no expression and that it reads as PostgreSQL does.

mod access;
mod alter;
mod alter_table;
mod call;
mod cluster;
mod constraint;
mod copy;
mod ddl;
mod depth;
mod domain;
mod explain;
mod from;
mod index;
mod merge;
mod operand;
mod operator;
mod options;
mod partition;
mod publication;
mod query;
mod routine;
mod rule;
mod select;
mod sequence;
mod session;
mod source;
mod stage;
mod statement;
mod storage;
mod table;
mod type_name;
mod utility;
mod webhook;
mod window;
mod with;
mod write;

use freshet_repr::{Error, Result, error};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan};

pub(crate) use self::stage::ends_with_stage;
use crate::keywords::{Category, category, is_called_like_a_function};
use crate::lexer::{span_of, word_of};
use crate::tree::{Ident, ObjectName, Position, Span, locate};

/// The message of an error that still lacks the text of its token.
pub(crate) const UNEXPECTED: &str = "syntax error";

/// A place among the tokens of one statement.
pub(crate) struct Reader {
    parser: Parser<'static>,
    /// One for each [`depth::Nesting`].
    depths: [depth::Depth; 2],
    /// How many tokens the tree holds twice.
    repeated_tokens: usize,
    /// Those that the check of a webhook has named, while that is read.
    secrets: Option<Vec<crate::tree::ObjectName>>,
}

fn unexpected_at(span: Span) -> Error {
    locate(error!(SYNTAX_ERROR, "{UNEXPECTED}"), span)
}

impl Reader {
    pub(crate) fn new(tokens: Vec<TokenWithSpan>) -> Reader {
        let parser = Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokens);
        Reader { parser, depths: Default::default(), repeated_tokens: 0, secrets: None }
    }

    fn peek(&self) -> &Token {
        self.peek_at(0)
    }

    fn peek_at(&self, ahead: usize) -> &Token {
        &self.parser.token_at(self.parser.index() + ahead).token
    }

    fn word(&self) -> &str {
        self.word_at(0)
    }

    fn word_at(&self, ahead: usize) -> &str {
        word_of(self.peek_at(ahead))
    }

    fn span(&self) -> Span {
        span_of(self.parser.token_at(self.parser.index()))
    }

    fn position(&self) -> Position {
        self.span().position()
    }

    /// From `start` to the end of what has been read.
    fn span_since(&self, start: Span) -> Span {
        Span { start: start.start, end: span_of(self.parser.get_current_token()).end }
    }

    /// Reads `item`, and tells where its text lies.
    fn spanned<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<(T, Span)> {
        let start = self.span();
        Ok((item(self)?, self.span_since(start)))
    }

    fn advance(&mut self) {
        self.parser.advance_token();
    }

    fn unexpected(&self) -> Error {
        unexpected_at(self.span())
    }

    fn unsupported(&self, feature: impl std::fmt::Display) -> Error {
        self.position().mark(Error::unsupported(feature))
    }

    /// Fails if any of these clauses, which PostgreSQL has and Freshet has not, is next.
    fn refuse(&self, clauses: &[&str]) -> Result<()> {
        self.refuse_after("", clauses)
    }

    /// As [`Reader::refuse`], with `verb` before the clause in the message.
    fn refuse_after(&self, verb: &str, clauses: &[&str]) -> Result<()> {
        let Some(clause) = clauses.iter().find(|clause| self.at(clause)) else { return Ok(()) };
        Err(self.unsupported(format!("{verb} {}", clause.to_ascii_uppercase()).trim_start()))
    }

    /// Whether these words, with spaces between them, are next.
    fn at(&self, words: &str) -> bool {
        let first = self.word();
        !first.is_empty()
            && words.starts_with(first)
            && words.split(' ').enumerate().all(|(ahead, word)| self.word_at(ahead) == word)
    }

    fn eat(&mut self, words: &str) -> bool {
        let found = self.at(words);
        if found {
            words.split(' ').for_each(|_| self.advance());
        }
        found
    }

    /// Takes the first of the choices that is next.
    fn eat_any(&mut self, choices: &[&'static str]) -> Option<&'static str> {
        choices.iter().copied().find(|words| self.eat(words))
    }

    /// As [`Reader::eat_any`], for choices that each stand for a value.
    fn choose<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        choices.iter().find(|(words, _)| self.eat(words)).map(|(_, value)| *value)
    }

    /// Whether `yes` is next, or else `no`, which must be.
    fn either(&mut self, yes: &str, no: &str) -> Result<bool> {
        if self.eat(yes) { Ok(true) } else { self.expect(no).map(|()| false) }
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if words.split(' ').all(|word| self.eat(word)) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// The error is at the first word that fits no choice.
    fn expect_any(&mut self, choices: &[&'static str]) -> Result<&'static str> {
        self.eat_any(choices).ok_or_else(|| {
            let fitting = |words: &&str| {
                words.split(' ').zip(0..).take_while(|(it, at)| self.word_at(*at) == *it).count()
            };
            (0..choices.iter().map(fitting).max().unwrap_or(0)).for_each(|_| self.advance());
            self.unexpected()
        })
    }

    pub(crate) fn eat_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub(crate) fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.eat_token(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    pub(crate) fn at_end(&self) -> bool {
        matches!(self.peek(), Token::SemiColon | Token::EOF)
    }

    /// Reads `item` if `words` come first.
    fn after<T>(
        &mut self,
        words: &str,
        item: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.eat(words).then(|| item(self)).transpose()
    }

    /// Reads `item` after `words`, which must come first.
    fn behind<T>(&mut self, words: &str, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect(words).and_then(|()| item(self))
    }

    pub(crate) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// The items after `word BY`, if that is next.
    fn list_by<T>(&mut self, word: &str, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.eat(word) { self.behind("by", |reader| reader.list(item)) } else { Ok(Vec::new()) }
    }

    fn parenthesized<T>(&mut self, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect_token(&Token::LParen)?;
        let item = item(self)?;
        self.expect_token(&Token::RParen)?;
        Ok(item)
    }

    fn parenthesized_list<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parenthesized(|reader| reader.list(item))
    }

    fn parenthesized_list_or_empty<T>(
        &mut self,
        item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.parenthesized(|reader| match reader.peek() {
            Token::RParen => Ok(Vec::new()),
            _ => reader.list(item),
        })
    }

    /// The items in parentheses, if there are any.
    fn optional_list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if *self.peek() == Token::LParen { self.parenthesized_list(item) } else { Ok(Vec::new()) }
    }

    /// Any word, keywords included.
    fn label(&mut self) -> Result<Ident> {
        let Token::Word(word) = self.peek() else { return Err(self.unexpected()) };
        let label = Ident::with_span(self.span(), &word.value);
        self.advance();
        Ok(label)
    }

    /// `None` for what is no word.
    fn category_at(&self, ahead: usize) -> Option<Category> {
        matches!(self.peek_at(ahead), Token::Word(_)).then(|| category(self.word_at(ahead)))
    }

    /// Whether the token this far ahead can name a column or relation.
    fn is_identifier(&self, ahead: usize) -> bool {
        matches!(self.category_at(ahead), Some(Category::Unreserved | Category::ColumnName))
    }

    fn at_identifier(&self) -> bool {
        self.is_identifier(0)
    }

    fn at_function_name(&self) -> bool {
        match self.category_at(0) {
            Some(Category::Unreserved | Category::FunctionName) => true,
            Some(Category::ColumnName) => is_called_like_a_function(self.word()),
            Some(Category::Reserved) | None => false,
        }
    }

    fn identifier(&mut self) -> Result<Ident> {
        if self.at_identifier() { self.label() } else { Err(self.unexpected()) }
    }

    /// A name that may be qualified.
    fn name(&mut self) -> Result<ObjectName> {
        let mut parts = vec![self.identifier()?];
        while self.eat_token(&Token::Period) {
            parts.push(self.label()?);
        }
        Ok(ObjectName(parts))
    }

    /// How many tokens the name has, if one is next.
    fn name_length(&self) -> usize {
        self.name_length_at(0)
    }

    fn name_length_at(&self, ahead: usize) -> usize {
        let mut end = ahead + 1;
        while let (Token::Period, Token::Word(_)) = (self.peek_at(end), self.peek_at(end + 1)) {
            end += 2;
        }
        end - ahead
    }

    fn at_string(&self) -> bool {
        matches!(self.peek(), Token::EscapedStringLiteral(_))
    }

    fn string(&mut self) -> Result<String> {
        let Token::EscapedStringLiteral(text) = self.peek() else { return Err(self.unexpected()) };
        let text = text.clone();
        self.advance();
        Ok(text)
    }

    /// Never negative.
    fn integer(&mut self) -> Result<i64> {
        let Token::Number(digits, _) = self.peek() else { return Err(self.unexpected()) };
        let integer = digits.parse().map_err(|_| self.unexpected())?;
        self.advance();
        Ok(integer)
    }

    fn signed_integer(&mut self) -> Result<i64> {
        let is_negative = !self.eat_token(&Token::Plus) && self.eat_token(&Token::Minus);
        self.integer().map(|integer| if is_negative { -integer } else { integer })
    }
}
