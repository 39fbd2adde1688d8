//! Text to statements.
//!
//! The text is split into tokens by PostgreSQL's rules, and a few clauses are repaired. Then
//! `sqlparser` reads the clauses of queries, and [`reader::Reader`] the expressions in them and the
//! statements around them.

mod access;
mod alter;
mod alter_table;
mod calls;
mod cluster;
mod command;
mod constraint;
mod copy;
mod ddl;
mod dialect;
mod escapes;
mod index;
mod keywords;
mod lexer;
mod marks;
mod operands;
mod operators;
mod options;
mod partition;
mod reader;
pub mod recursive_views;
mod repair;
mod sequence;
mod session;
mod shape;
mod source;
mod stage;
mod statement;
mod storage;
pub mod syntax;
mod table;
#[cfg(test)]
mod tests;
mod types;
mod utility;
mod with;
mod write;

use std::sync::Arc;

use freshet_repr::{Error, Result, codec};
use sqlparser::ast::{DataType, Expr, Query};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};
pub use sqlparser::{ast, tokenizer};

pub use self::command::*;
use self::dialect::Postgres;
pub use self::keywords::keywords;
use self::lexer::Lexer;
pub use self::lexer::{MAX_NAME_BYTES, clip};
pub use self::marks::*;
pub use self::options::{NamedOption, OptionValue, duration};
use self::reader::{Reader, UNEXPECTED};
use self::syntax::Syntax;
pub use self::types::type_name;

/// A parsed statement, with its text. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Statement {
    pub syntax: Arc<Syntax>,
    text: Arc<str>,
    /// Of its first character, in the whole text that was parsed.
    position: u64,
    pub notices: Vec<Error>,
}

impl Statement {
    /// The command, for a statement whose meaning does not depend on the catalog: transaction
    /// control, `SET`, `RESET`, `SHOW` of a setting, `FETCH`, `CLOSE`, `DEALLOCATE`, `DISCARD`.
    pub fn session_command(&self) -> Option<&SessionCommand> {
        match &*self.syntax {
            Syntax::Session(command) => Some(command),
            _ => None,
        }
    }

    /// Whether it changes the catalog. It then has neither parameters nor rows.
    pub fn is_ddl(&self) -> bool {
        matches!(*self.syntax, Syntax::Ddl(_))
    }

    /// From its first token to its last.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn excerpt(&self, span: Span) -> &str {
        let rest = skip_characters(&self.text, span.start.column - self.position);
        take_characters(rest, span.end.column - span.start.column)
    }

    /// The statement that this one prepares.
    pub fn inner(&self, syntax: &Arc<Syntax>) -> Statement {
        Statement { syntax: Arc::clone(syntax), notices: Vec::new(), ..self.clone() }
    }
}

fn take_characters(text: &str, count: u64) -> &str {
    &text[..text.len() - skip_characters(text, count).len()]
}

fn skip_characters(text: &str, count: u64) -> &str {
    let mut characters = text.chars();
    if let Some(last) = (count as usize).checked_sub(1) {
        characters.nth(last);
    }
    characters.as_str()
}

/// Splits and parses `text`. Error positions, here and from binding, count from its
/// start.
pub fn parse(text: &str) -> Result<Vec<Statement>> {
    let mut lexer = Lexer::new(codec::utf8(text.as_bytes())?);
    let mut statements = Vec::new();
    loop {
        let first = lexer.next_token()?;
        match first.token {
            Token::EOF => return Ok(statements),
            Token::SemiColon => continue,
            _ => {}
        }
        let (rest, position) = (lexer.remainder(), first.span.start.column);
        let redact = |error| redact(error, rest);
        let tokens = statement_tokens(first, &mut lexer).map_err(redact)?;
        let end = tokens[tokens.len() - 2].span.end.column;
        let syntax = read(text, tokens, |reader| reader.statement()).map_err(redact)?;
        statements.push(Statement {
            text: syntax.redacted().unwrap_or(take_characters(rest, end - position)).into(),
            syntax: Arc::new(syntax),
            position,
            notices: std::mem::take(&mut lexer.notices),
        });
    }
}

/// Takes the quotation out of an error in a `statement` that may hold a secret or a password.
fn redact(mut error: Error, statement: &str) -> Error {
    let mut lexer = Lexer::new(statement);
    let second = lexer.next_token().and_then(|_| lexer.next_token());
    if second.is_ok_and(|second| {
        matches!(reader::word_of(&second.token), "secret" | "role" | "user" | "group")
    }) && let Some(at) = error.message.find(" at or near ")
    {
        error.message.truncate(at);
    }
    error
}

/// Parses the stored text of a view's query.
pub fn parse_query(text: &str) -> Result<Box<Query>> {
    let mut lexer = Lexer::new(text);
    read(text, statement_tokens(lexer.next_token()?, &mut lexer)?, |reader| {
        let query = reader.query()?;
        if reader.at_end() { Ok(query) } else { Err(reader.unexpected()) }
    })
}

pub fn parse_expression(text: &str) -> Result<Expr> {
    let mut lexer = Lexer::new(text);
    read(text, statement_tokens(lexer.next_token()?, &mut lexer)?, |reader| {
        let expression = reader.expression()?;
        if *reader.peek() == Token::EOF { Ok(expression) } else { Err(reader.unexpected()) }
    })
}

/// The tokens of a stored text, as they were written.
pub fn tokens(text: &str) -> Result<Vec<TokenWithSpan>> {
    let mut lexer = Lexer::new(text);
    let mut tokens = statement_tokens(lexer.next_token()?, &mut lexer)?;
    tokens.pop();
    Ok(tokens)
}

/// Parses the names of types, with commas between them.
pub fn parse_types(text: &str) -> Result<Vec<DataType>> {
    let mut lexer = Lexer::new(text);
    read(text, statement_tokens(lexer.next_token()?, &mut lexer)?, |reader| {
        let types = if reader.at_end() { Vec::new() } else { reader.list(Reader::data_type)? };
        if *reader.peek() == Token::EOF { Ok(types) } else { Err(reader.unexpected()) }
    })
}

pub fn parse_type(text: &str) -> Result<DataType> {
    match <[DataType; 1]>::try_from(parse_types(text)?) {
        Ok([only]) => Ok(only),
        Err(_) => freshet_repr::bail!(SYNTAX_ERROR, "invalid type name \"{text}\""),
    }
}

/// Up to and including the semicolon or `EOF`.
fn statement_tokens(first: TokenWithSpan, lexer: &mut Lexer<'_>) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Vec::with_capacity(32);
    let mut token = first;
    while !matches!(token.token, Token::SemiColon | Token::EOF) {
        lexer.count_token()?;
        tokens.push(token);
        token = if lexer.is_at_slash() && stage::ends_with_stage(&tokens) {
            lexer.path()
        } else {
            lexer.next_token()?
        };
    }
    tokens.push(token);
    Ok(tokens)
}

fn read<T>(
    text: &str,
    tokens: Vec<TokenWithSpan>,
    item: impl FnOnce(&mut Reader<'_, '_>) -> Result<T>,
) -> Result<T> {
    let item = shape::check(&tokens).and_then(|nested_queries| {
        let tokens = repair::repair(tokens)?;
        let dialect = Postgres { nested_queries, ..Postgres::default() };
        // The depth is bounded already.
        let parser = Parser::new(&dialect).with_recursion_limit(usize::MAX);
        let mut parser = parser.with_tokens_with_locations(tokens);
        item(&mut Reader { parser: &mut parser, dialect: &dialect })
    });
    item.map_err(|error| name_the_token(error, text))
}

/// Completes a syntax error with its token as it was written.
fn name_the_token(mut error: Error, text: &str) -> Error {
    if error.message != UNEXPECTED {
        return error;
    }
    let position = *error.position.get_or_insert_with(|| text.chars().count() + 1);
    let mut lexer = Lexer::new(skip_characters(text, position as u64 - 1));
    error.message = match lexer.next_token() {
        Ok(TokenWithSpan { token: Token::EOF, .. }) => format!("{UNEXPECTED} at end of input"),
        _ => format!("{UNEXPECTED} at or near \"{}\"", lexer.spelling()),
    };
    error
}
