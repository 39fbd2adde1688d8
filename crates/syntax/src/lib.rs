//! SQL text to a tree of our own. No other crate sees `sqlparser`.
//!
//! [`parse`] splits `SELECT -a b FROM t` into tokens by PostgreSQL's lexical rules (`lexer`), and
//! reads them by its grammar (`grammar`). The result is a [`tree::Query`] whose one item is the prefix
//! operator `-` on the column `a`, labelled `b`. Each name keeps its place, for errors.

/// Returns early with an error at a [`Position`](tree::Position).
#[macro_export]
macro_rules! fail {
    ($position:expr, $($arguments:tt)+) => {
        return Err($position.mark(freshet_repr::error!($($arguments)+)))
    };
}

mod body;
mod escapes;
mod fingerprint;
mod grammar;
mod keywords;
mod lexer;
pub mod replication;
mod template;
#[cfg(test)]
mod tests;
pub mod tree;

use std::sync::Arc;

use freshet_repr::{Error, Result, codec};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use self::grammar::{Reader, UNEXPECTED, ends_with_stage};
use self::lexer::{Lexer, span_of, word_of};
use self::tree::{Expr, Query, SessionCommand, Span, Syntax, TypeName};

pub use self::body::{parse_assignment, parse_standard_body, pieces};
pub use self::keywords::{is_value_function, keywords};
pub use self::lexer::{MAX_NAME_BYTES, clip};
pub use self::template::{MAX_REPEATABLE_BYTES, Template};

/// A parsed statement, with its text. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Statement {
    pub syntax: Arc<Syntax>,
    text: Arc<str>,
    /// Of its first character, in the whole text that was parsed.
    position: usize,
    /// The same for statements that differ only in their constants.
    pub fingerprint: u64,
    /// Whether it is a short query or write on whose meaning only the catalog and settings bear.
    pub is_repeatable: bool,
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
        let rest = skip_characters(&self.text, span.start - self.position);
        take_characters(rest, span.end - span.start)
    }

    /// The statement that this one prepares.
    pub fn inner(&self, syntax: &Arc<Syntax>) -> Statement {
        Statement { syntax: Arc::clone(syntax), notices: Vec::new(), ..self.clone() }
    }

    /// The statement that makes up the rest of this one, from the token at `start` on.
    pub fn rest(&self, syntax: &Arc<Syntax>, start: Span) -> Statement {
        let text = skip_characters(&self.text, start.start - self.position).into();
        Statement { syntax: Arc::clone(syntax), text, position: start.start, ..self.clone() }
    }
}

fn take_characters(text: &str, count: usize) -> &str {
    &text[..text.len() - skip_characters(text, count).len()]
}

fn skip_characters(text: &str, count: usize) -> &str {
    let mut characters = text.chars();
    if let Some(last) = count.checked_sub(1) {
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
        let (rest, position) = (lexer.remainder(), span_of(&first).start);
        let redact = |error| redact(error, rest);
        let tokens = statement_tokens(first, &mut lexer).map_err(redact)?;
        let end = span_of(&tokens[tokens.len() - 2]).end;
        let fingerprint = fingerprint::fingerprint(&tokens);
        let is_repeatable = text.len() <= MAX_REPEATABLE_BYTES
            && lexer.notices.is_empty()
            && template::is_repeatable(tokens.iter().map(|it| &it.token));
        let syntax =
            Reader::new(tokens).statement().map_err(|it| redact(name_the_token(it, text)))?;
        statements.push(Statement {
            text: syntax.redacted().unwrap_or(take_characters(rest, end - position)).into(),
            syntax: Arc::new(syntax),
            position,
            fingerprint,
            is_repeatable,
            notices: std::mem::take(&mut lexer.notices),
        });
    }
}

/// Takes the quotation out of an error in a `statement` that may hold a secret or a password.
fn redact(mut error: Error, statement: &str) -> Error {
    let mut lexer = Lexer::new(statement);
    let second = lexer.next_token().and_then(|_| lexer.next_token());
    if second
        .is_ok_and(|second| matches!(word_of(&second.token), "secret" | "role" | "user" | "group"))
        && let Some(at) = error.message.find(" at or near ")
    {
        error.message.truncate(at);
    }
    error
}

/// Parses the stored text of a view's query.
pub fn parse_query(text: &str) -> Result<Box<Query>> {
    parse_whole(text, |reader| reader.query().inspect(|_| _ = reader.eat_token(&Token::SemiColon)))
}

pub fn parse_expression(text: &str) -> Result<Expr> {
    parse_whole(text, Reader::expression)
}

/// What follows `ORDER BY`.
pub fn parse_order(text: &str) -> Result<Vec<tree::SortBy>> {
    parse_whole(text, Reader::sort_keys)
}

fn parse_whole<T>(text: &str, item: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
    let mut lexer = Lexer::new(text);
    let reader = &mut Reader::new(statement_tokens(lexer.next_token()?, &mut lexer)?);
    let item = item(reader).and_then(|item| reader.expect_token(&Token::EOF).map(|()| item));
    item.map_err(|error| name_the_token(error, text))
}

/// What those who edit a stored text need to know of a token.
#[derive(Debug, PartialEq, Eq)]
pub enum Lexeme {
    Word { value: String, is_quoted: bool },
    String(String),
    Period,
    Star,
    Other,
}

impl Lexeme {
    /// Quoted or not.
    pub fn word(&self) -> Option<&str> {
        if let Lexeme::Word { value, .. } = self { Some(value) } else { None }
    }
    fn of(token: Token) -> Lexeme {
        match token {
            Token::Word(it) => {
                Lexeme::Word { is_quoted: it.quote_style.is_some(), value: it.value }
            }
            Token::EscapedStringLiteral(text) => Lexeme::String(text),
            Token::Period => Lexeme::Period,
            Token::Mul => Lexeme::Star,
            _ => Lexeme::Other,
        }
    }
}

/// The tokens of a stored text.
pub fn lexemes(text: &str) -> Result<Vec<(Lexeme, Span)>> {
    let mut lexer = Lexer::new(text);
    let mut tokens = statement_tokens(lexer.next_token()?, &mut lexer)?;
    tokens.pop();
    Ok(tokens
        .into_iter()
        .map(|token| (span_of(&token), token.token))
        .map(|(span, it)| (Lexeme::of(it), span))
        .collect())
}

/// Parses the names of types, with commas between them.
pub fn parse_types(text: &str) -> Result<Vec<TypeName>> {
    parse_whole(text, |it| if it.at_end() { Ok(Vec::new()) } else { it.list(Reader::type_name) })
}

pub fn parse_type(text: &str) -> Result<TypeName> {
    match <[TypeName; 1]>::try_from(parse_types(text)?) {
        Ok([only]) => Ok(only),
        Err(_) => freshet_repr::bail!(SYNTAX_ERROR, "invalid type name \"{text}\""),
    }
}

/// Up to and including the semicolon or `EOF`.
fn statement_tokens(first: TokenWithSpan, lexer: &mut Lexer<'_>) -> Result<Vec<TokenWithSpan>> {
    let mut tokens = Vec::with_capacity(32);
    // The body of a function may have statements between `BEGIN ATOMIC` and its `END`.
    let (is_creation, mut token, mut depth) = (word_of(&first.token) == "create", first, 0);
    while token.token != Token::EOF && (token.token != Token::SemiColon || depth > 0) {
        if is_creation {
            match (
                tokens.last().map_or("", |it: &TokenWithSpan| word_of(&it.token)),
                word_of(&token.token),
            ) {
                ("begin", "atomic") => depth += 1,
                (_, "case") if depth > 0 => depth += 1,
                (_, "end") if depth > 0 => depth -= 1,
                _ => {}
            }
        }
        lexer.count_token()?;
        tokens.push(token);
        token = if lexer.is_at_slash() && ends_with_stage(&tokens) {
            lexer.path()
        } else {
            lexer.next_token()?
        };
    }
    tokens.push(token);
    Ok(tokens)
}

/// Completes a syntax error with its token as it was written.
fn name_the_token(mut error: Error, text: &str) -> Error {
    if error.message != UNEXPECTED {
        return error;
    }
    let position = *error.position.get_or_insert_with(|| text.chars().count() + 1);
    let mut lexer = Lexer::new(skip_characters(text, position - 1));
    error.message = match lexer.next_token() {
        Ok(TokenWithSpan { token: Token::EOF, .. }) => format!("{UNEXPECTED} at end of input"),
        _ => format!("{UNEXPECTED} at or near \"{}\"", lexer.spelling()),
    };
    error
}
