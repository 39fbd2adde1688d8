//! Taking the constants out of a statement, so that one binding serves all that differ only in those.
//!
//! `UPDATE t SET a = a + -5 WHERE k = 'x' RETURNING 1` becomes `UPDATE t SET a = a + $1 WHERE k = $2
//! RETURNING 1`. Only `WHERE`, `SET` and `VALUES` lose theirs: there a constant is a value and no more.

use std::ops::Range;
use std::sync::Arc;

use freshet_repr::Result;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::Statement;
use crate::fingerprint::fingerprint;
use crate::grammar::Reader;
use crate::lexer::{Lexer, word_of};
use crate::tree::Constant;

/// A longer statement is seldom sent twice.
pub const MAX_REPEATABLE_BYTES: usize = 4096;

pub struct Template<'a> {
    text: &'a str,
    /// With the offsets of each in `text`. The last one ends the statement.
    tokens: Vec<(TokenWithSpan, Range<usize>)>,
    /// The tokens of each constant: its own, and perhaps a sign.
    places: Vec<Range<usize>>,
    pub constants: Vec<Constant>,
}

/// Whether only the catalog and the settings bear on what a statement of these tokens means.
pub(crate) fn is_repeatable<'t>(mut tokens: impl Iterator<Item = &'t Token>) -> bool {
    let names_a_time = |text: &str| {
        let text = text.to_ascii_lowercase();
        ["now", "today", "tomorrow", "yesterday"].iter().any(|word| text.contains(word))
    };
    let first = tokens.next().map_or("", word_of);
    matches!(first, "select" | "insert" | "update" | "delete" | "with")
        && tokens.all(|token| match token {
            Token::EscapedStringLiteral(text) => !names_a_time(text),
            // A stage, whose files give the columns.
            Token::CustomBinaryOperator(name) => name != "@",
            _ => true,
        })
}

/// Whether an operand is sure to follow.
fn precedes_value(token: &Token) -> bool {
    use Token::*;
    matches!(token, Eq | Neq | Lt | LtEq | Gt | GtEq | Plus | Minus | Mul | Div | Mod)
        || matches!(token, LParen | LBracket | Comma | CustomBinaryOperator(_))
        || matches!(word_of(token), "and" | "between" | "like" | "ilike" | "when" | "then" | "else")
}

impl<'a> Template<'a> {
    /// `None` unless `text` is one short query or write, without parameters.
    pub fn of(text: &'a str) -> Option<Template<'a>> {
        if text.len() > MAX_REPEATABLE_BYTES || text.contains('\0') {
            return None;
        }
        let (mut lexer, mut tokens) = (Lexer::new(text), Vec::with_capacity(32));
        loop {
            let token = lexer.next_token().ok()?;
            let is_last = matches!(token.token, Token::SemiColon | Token::EOF);
            let is_other = tokens.is_empty() && !is_repeatable([&token.token].into_iter());
            if is_other || matches!(token.token, Token::Placeholder(_)) {
                return None;
            }
            tokens.push((token, lexer.offsets()));
            if is_last {
                break;
            }
        }
        let is_alone = lexer.next_token().ok()?.token == Token::EOF && lexer.notices.is_empty();
        let mut template = Template { text, tokens, places: Vec::new(), constants: Vec::new() };
        template.find_constants();
        is_alone.then_some(template)
    }

    fn find_constants(&mut self) {
        let token = |place: usize| &self.tokens[place].0.token;
        // Whether constants are values, in these parentheses and in those around them.
        let (mut are_values, mut outer, mut is_conflict_target) = (false, Vec::new(), false);
        for place in 1..self.tokens.len() - 1 {
            match (token(place), word_of(token(place))) {
                (Token::LParen, _) => outer.push(are_values),
                (Token::RParen, _) => are_values = outer.pop().unwrap_or(false),
                (_, "where" | "set" | "values") => are_values = !is_conflict_target,
                (_, "conflict") => (are_values, is_conflict_target) = (false, true),
                (_, "do") => is_conflict_target = false,
                (_, "select" | "from" | "as" | "by" | "having" | "returning") => are_values = false,
                _ => {}
            }
            if !are_values || !precedes_value(token(place - 1)) {
                continue;
            }
            let is_signed = *token(place - 1) == Token::Minus
                && precedes_value(token(place - 2))
                && !matches!(token(place + 1), Token::DoubleColon | Token::LBracket)
                && !matches!(word_of(token(place + 1)), "at" | "collate");
            let (first, constant) = match token(place) {
                // With a sign that the grammar joins to it, it would have another type.
                Token::Number(digits, _)
                    if digits.parse().is_ok_and(|it: u64| it == 1 << 31 || it == 1 << 63) =>
                {
                    continue;
                }
                Token::Number(it, _) if is_signed => {
                    (place - 1, Constant::Number(format!("-{it}")))
                }
                Token::Number(it, _) => (place, Constant::Number(it.clone())),
                Token::EscapedStringLiteral(text) => (place, Constant::String(text.clone())),
                _ => continue,
            };
            self.places.push(first..place + 1);
            self.constants.push(constant);
        }
    }

    /// Its text, with NUL in place of each constant.
    pub fn shape(&self) -> String {
        let (mut shape, mut from) = (String::with_capacity(self.text.len()), 0);
        for place in &self.places {
            shape.push_str(&self.text[from..self.tokens[place.start].1.start]);
            shape.push('\0');
            from = self.tokens[place.end - 1].1.end;
        }
        shape + &self.text[from..]
    }

    /// With a parameter for each constant.
    pub fn parse(&self) -> Result<Statement> {
        let mut tokens = Vec::from_iter(self.tokens.iter().map(|(token, _)| token.clone()));
        let (fingerprint, position) = (fingerprint(&tokens), tokens[0].span.start.column as usize);
        for (index, place) in self.places.iter().enumerate().rev() {
            tokens.drain(place.start + 1..place.end);
            tokens[place.start].token = Token::Placeholder(format!("${}", index + 1));
        }
        let is_repeatable = is_repeatable(tokens.iter().map(|it| &it.token));
        let (syntax, text) = (Arc::new(Reader::new(tokens).statement()?), self.trimmed());
        Ok(Statement { syntax, text, position, fingerprint, is_repeatable, notices: Vec::new() })
    }

    /// What another template of its shape was parsed to, with this one's text.
    pub fn instance_of(&self, parsed: &Statement) -> Statement {
        Statement { text: self.trimmed(), ..parsed.clone() }
    }

    fn trimmed(&self) -> Arc<str> {
        self.text[self.tokens[0].1.start..self.tokens[self.tokens.len() - 2].1.end].into()
    }
}
