//! Telling which statements differ only in their constants, spacing and comments.

use std::fmt::Write;
use std::hash::{BuildHasher, Hash, Hasher};

use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::lexer::{Lexer, span_of};
use crate::{Statement, skip_characters, statement_tokens, take_characters};

fn is_constant(token: &Token) -> bool {
    matches!(token, Token::Number(..) | Token::EscapedStringLiteral(_))
}

/// The last token, which ends the statement, does not count.
pub fn fingerprint(tokens: &[TokenWithSpan]) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    for token in tokens[..tokens.len() - 1].iter().map(|it| &it.token) {
        match token {
            Token::Word(word) => word.value.hash(&mut hasher),
            _ if is_constant(token) || matches!(token, Token::Placeholder(_)) => hasher.write_u8(0),
            _ => token.hash(&mut hasher),
        }
    }
    hasher.finish()
}

impl Statement {
    /// Its text, with a parameter in place of each constant.
    pub fn normalized(&self) -> String {
        let mut lexer = Lexer::new(&self.text);
        let tokens = lexer.next_token().and_then(|it| statement_tokens(it, &mut lexer));
        let Ok(tokens) = tokens else { return String::new() };
        let number = |it: &TokenWithSpan| match &it.token {
            Token::Placeholder(name) => name.trim_start_matches('$').parse().ok(),
            _ => None,
        };
        let last: u64 = tokens.iter().filter_map(number).max().unwrap_or(0);
        let (mut text, mut rest, mut position) = (String::new(), &*self.text, 1);
        for (token, count) in tokens.iter().filter(|it| is_constant(&it.token)).zip(1..) {
            let span = span_of(token);
            let _ = write!(
                text,
                "{}${}",
                take_characters(rest, span.start - position),
                last.saturating_add(count)
            );
            (rest, position) = (skip_characters(rest, span.end - position), span.end);
        }
        text + rest
    }
}
