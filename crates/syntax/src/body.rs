//! What it takes to read the bodies of functions.

use std::ops::Range;
use std::sync::Arc;

use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use crate::lexer::Lexer;
use crate::tree::{Expr, QueryBody, Syntax};
use crate::{Lexeme, Statement, parse, parse_expression};

/// All tokens of a text, each with the bytes that it takes.
pub fn pieces(text: &str) -> Result<Vec<(Lexeme, Range<usize>)>> {
    let (mut lexer, mut pieces) = (Lexer::new(text), Vec::new());
    loop {
        lexer.count_token()?;
        match lexer.next_token()?.token {
            Token::EOF => return Ok(pieces),
            token => pieces.push((Lexeme::of(token), lexer.offsets())),
        }
    }
}

/// The statements of `RETURN value` or of `BEGIN ATOMIC … END`.
pub fn parse_standard_body(text: &str) -> Result<Vec<Statement>> {
    let (pieces, mut sql) = (pieces(text)?, text.to_owned());
    let is = |at: usize, spelling: &str| {
        pieces.get(at).is_some_and(|it| text[it.1.clone()].eq_ignore_ascii_case(spelling))
    };
    let is_block = is(0, "begin");
    let first = if is_block { 2 } else { 0 };
    for at in
        (first..pieces.len()).filter(|at| is(*at, "return") && (*at == first || is(at - 1, ";")))
    {
        sql.replace_range(pieces[at].1.clone(), "SELECT");
    }
    match &pieces[..] {
        [_, (_, atomic), .., (_, end)] if is_block => parse(&sql[atomic.end..end.start]),
        _ => parse(&sql),
    }
}

/// The query that gives a variable with `value` in place of its `part`, such as `(r).a[1]`.
pub fn parse_assignment(part: &str, value: &str) -> Result<Statement> {
    let (Expr::Indirection(root, selectors), Some(mut statement)) =
        (parse_expression(part)?, parse(&format!("SELECT {value}"))?.pop())
    else {
        bail!(SYNTAX_ERROR, "cannot assign to {part}");
    };
    if let Some(Syntax::Select { query, .. }) = Arc::get_mut(&mut statement.syntax)
        && let QueryBody::Select(select) = &mut query.body
        && let [item] = &mut select.items[..]
    {
        item.value = Expr::Replaced(root, selectors, Box::new(item.value.clone()));
        return Ok(statement);
    }
    bail!(SYNTAX_ERROR, "the value of an assignment must be one expression")
}
