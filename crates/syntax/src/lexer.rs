//! PostgreSQL's lexical rules, yielding `sqlparser`'s tokens.
//!
//! Words come folded and truncated. Every form of string becomes an `EscapedStringLiteral`, and
//! every token is on line 1, at the column that counts the text's characters from 1.

use freshet_repr::{Error, Result, SqlState, error};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Word};

use super::escapes::{unescape_backslashes, unescape_unicode};
use super::keywords::sqlparser_keyword;
use crate::tree::Span;

pub const MAX_NAME_BYTES: usize = 63;

/// A run of operator characters is scanned again for each operator in it.
const MAX_OPERATOR_RUN: usize = 1024;

pub(super) struct Lexer<'a> {
    text: &'a str,
    offset: usize,
    /// The offset of the token being read.
    start: usize,
    /// A byte offset, and the position in characters that it has.
    counted: (usize, u64),
    tokens: usize,
    pub(super) notices: Vec<Error>,
}

/// The longest start of `name` that has at most `bytes` bytes.
pub fn clip(name: &str, bytes: usize) -> &str {
    &name[..name.floor_char_boundary(bytes)]
}

fn located(token: Token, start: u64, end: u64) -> TokenWithSpan {
    TokenWithSpan::at(token, Location::new(1, start), Location::new(1, end))
}

pub(super) fn span_of(token: &TokenWithSpan) -> Span {
    Span { start: token.span.start.column as usize, end: token.span.end.column as usize }
}

/// The text of an unquoted word, and nothing for any other token.
pub(super) fn word_of(token: &Token) -> &str {
    match token {
        Token::Word(Word { value, quote_style: None, .. }) => value,
        _ => "",
    }
}

fn word(value: String) -> Token {
    Token::Word(Word { keyword: sqlparser_keyword(&value), value, quote_style: None })
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn continues_word(byte: u8) -> bool {
    starts_word(byte) || byte.is_ascii_digit() || byte == b'$'
}

fn is_operator_part(byte: u8) -> bool {
    b"+-*/<>=~!@#%^&|`?".contains(&byte)
}

fn is_newline(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Lexer<'a> {
        Lexer { text, offset: 0, start: 0, counted: (0, 1), tokens: 0, notices: Vec::new() }
    }

    /// Fails before a long text has become a syntax tree and a plan that do not fit the memory.
    pub(super) fn count_token(&mut self) -> Result<()> {
        const BYTES_PER_TOKEN: usize = 500;
        self.tokens += 1;
        match self.tokens.is_multiple_of(4096) {
            true => freshet_repr::memory::check_room(self.tokens * BYTES_PER_TOKEN),
            false => Ok(()),
        }
    }

    /// The text from the start of the last token on.
    pub(super) fn remainder(&self) -> &'a str {
        &self.text[self.start..]
    }

    /// The last token as it was written.
    pub(super) fn spelling(&self) -> &'a str {
        &self.text[self.start..self.offset]
    }

    pub(super) fn offsets(&self) -> std::ops::Range<usize> {
        self.start..self.offset
    }

    /// At the end of the text, `EOF`.
    pub(super) fn next_token(&mut self) -> Result<TokenWithSpan> {
        self.skip_blanks()?;
        self.start = self.offset;
        let start = self.position(self.start);
        let token = self.token().map_err(|error| error.at(start as usize))?;
        Ok(located(token, start, self.position(self.offset)))
    }

    pub(super) fn is_at_slash(&self) -> bool {
        self.byte(0) == b'/'
    }

    /// What follows the name of a stage, as a string.
    pub(super) fn path(&mut self) -> TokenWithSpan {
        self.start = self.offset;
        let start = self.position(self.start);
        let path = self.take_while(|byte| !byte.is_ascii_whitespace() && !b";)".contains(&byte));
        located(Token::EscapedStringLiteral(path.to_owned()), start, self.position(self.offset))
    }

    fn position(&mut self, offset: usize) -> u64 {
        let (from, position) = self.counted;
        self.counted = (offset, position + self.text[from..offset].chars().count() as u64);
        self.counted.1
    }

    /// NUL past the end; the text itself has none.
    fn byte(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.offset + ahead).copied().unwrap_or(0)
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a str {
        let rest = &self.text[self.offset..];
        let length = rest.bytes().position(|byte| !wanted(byte)).unwrap_or(rest.len());
        self.offset += length;
        &rest[..length]
    }

    fn fault(&self, what: &str) -> Error {
        error!(SYNTAX_ERROR, "{what} at or near \"{}\"", self.spelling())
    }

    fn unterminated(&mut self, what: &str) -> Error {
        self.offset = self.text.len();
        self.fault(&format!("unterminated {what}"))
    }

    fn skip_spaces_and_line_comments(&mut self) -> &'a str {
        let from = self.offset;
        loop {
            self.take_while(|byte| byte.is_ascii_whitespace());
            if (self.byte(0), self.byte(1)) != (b'-', b'-') {
                return &self.text[from..self.offset];
            }
            self.take_while(|byte| !is_newline(byte));
        }
    }

    fn skip_blanks(&mut self) -> Result<()> {
        let mut depth = 0_usize;
        loop {
            if depth == 0 {
                self.skip_spaces_and_line_comments();
                self.start = self.offset;
            }
            match (self.byte(0), self.byte(1)) {
                (b'/', b'*') => (depth, self.offset) = (depth + 1, self.offset + 2),
                _ if depth == 0 => return Ok(()),
                (b'*', b'/') => (depth, self.offset) = (depth - 1, self.offset + 2),
                (0, _) => {
                    let position = self.position(self.start);
                    return Err(self.unterminated("/* comment").at(position as usize));
                }
                _ => self.offset += 1,
            }
        }
    }

    fn token(&mut self) -> Result<Token> {
        let (length, token) = match (self.byte(0), self.byte(1)) {
            (0, _) => (0, Token::EOF),
            (b',', _) => (1, Token::Comma),
            (b'(', _) => (1, Token::LParen),
            (b')', _) => (1, Token::RParen),
            (b'[', _) => (1, Token::LBracket),
            (b']', _) => (1, Token::RBracket),
            (b';', _) => (1, Token::SemiColon),
            (b':', b':') => (2, Token::DoubleColon),
            (b':', b'=') => (2, Token::RArrow),
            (b':', _) => (1, Token::Colon),
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => return self.number(),
            (b'.', b'.') => (2, Token::Char('.')),
            (b'.', _) => (1, Token::Period),
            (b'$', b'0'..=b'9') => return self.parameter(),
            (b'$', _) => return self.dollar_string(),
            (b'\'', _) => return self.string(false).map(Token::EscapedStringLiteral),
            (b'"', _) => return self.quoted_name().map(|name| self.quoted_word(name)),
            (b'e' | b'E', b'\'') => {
                self.offset += 1;
                (0, Token::EscapedStringLiteral(unescape_backslashes(&self.string(true)?)?))
            }
            (b'n' | b'N', b'\'') => (1, word("bpchar".to_owned())),
            (base @ (b'b' | b'B' | b'x' | b'X'), b'\'') => {
                self.offset += 1;
                (0, Token::HexStringLiteral(format!("{}{}", char::from(base), self.string(false)?)))
            }
            (b'u' | b'U', b'&') if matches!(self.byte(2), b'\'' | b'"') => return self.unicode(),
            (first, _) if starts_word(first) => {
                let name = self.take_while(continues_word).to_ascii_lowercase();
                (0, word(self.truncate(name)))
            }
            (first, _) if is_operator_part(first) => return self.operator(),
            (other, _) => (1, Token::Char(other.into())),
        };
        self.offset += length;
        Ok(token)
    }

    fn truncate(&mut self, mut name: String) -> String {
        if name.len() > MAX_NAME_BYTES {
            let kept = clip(&name, MAX_NAME_BYTES);
            let message = format!("identifier \"{name}\" will be truncated to \"{kept}\"");
            self.notices.push(Error::new(SqlState::NAME_TOO_LONG, message));
            name.truncate(kept.len());
        }
        name
    }

    fn quoted_word(&mut self, name: String) -> Token {
        let value = self.truncate(name);
        Token::Word(Word { value, quote_style: Some('"'), keyword: Keyword::NoKeyword })
    }

    fn digits(&mut self) -> &'a str {
        self.take_while(|byte| byte.is_ascii_digit())
    }

    fn refuse_junk(&mut self, after: &str) -> Result<()> {
        if starts_word(self.byte(0)) {
            self.take_while(continues_word);
            return Err(self.fault(&format!("trailing junk after {after}")));
        }
        Ok(())
    }

    fn number(&mut self) -> Result<Token> {
        self.digits();
        if self.byte(0) == b'.' && self.byte(1) != b'.' {
            self.offset += 1;
            self.digits();
        }
        if matches!(self.byte(0), b'e' | b'E') {
            let signed = matches!(self.byte(1), b'+' | b'-');
            if signed || self.byte(1).is_ascii_digit() {
                self.offset += 1 + usize::from(signed);
                if self.digits().is_empty() {
                    return Err(self.fault("trailing junk after numeric literal"));
                }
            }
        }
        self.refuse_junk("numeric literal")?;
        Ok(Token::Number(self.spelling().to_owned(), false))
    }

    fn parameter(&mut self) -> Result<Token> {
        self.offset += 1;
        self.digits();
        self.refuse_junk("parameter")?;
        Ok(Token::Placeholder(self.spelling().to_owned()))
    }

    fn dollar_string(&mut self) -> Result<Token> {
        self.offset += 1;
        self.take_while(|byte| byte != b'$' && continues_word(byte));
        if self.byte(0) != b'$' {
            self.offset = self.start + 1;
            return Ok(Token::Char('$'));
        }
        self.offset += 1;
        let delimiter = self.spelling();
        let Some((body, _)) = self.text[self.offset..].split_once(delimiter) else {
            return Err(self.unterminated("dollar-quoted string"));
        };
        self.offset += body.len() + delimiter.len();
        Ok(Token::EscapedStringLiteral(body.to_owned()))
    }

    /// Appends what lies between `quote` and its partner. Backslashes stay, with what they escape.
    fn quoted(&mut self, quote: u8, backslashes: bool, out: &mut String) -> Option<()> {
        self.offset += 1;
        loop {
            out.push_str(self.take_while(|byte| byte != quote && !(backslashes && byte == b'\\')));
            match (self.byte(0), self.byte(1)) {
                (0, _) => return None,
                (b'\\', next) if next == quote || next == b'\\' => {
                    out.extend(['\\', next.into()]);
                    self.offset += 1;
                }
                (b'\\', _) => out.push('\\'),
                (_, next) if next == quote => {
                    out.push(quote.into());
                    self.offset += 1;
                }
                _ => break,
            }
            self.offset += 1;
        }
        self.offset += 1;
        Some(())
    }

    /// A string goes on after white space that holds a line break.
    fn string(&mut self, backslashes: bool) -> Result<String> {
        let mut text = String::new();
        loop {
            if self.quoted(b'\'', backslashes, &mut text).is_none() {
                return Err(self.unterminated("quoted string"));
            }
            let end = self.offset;
            let has_break = self.skip_spaces_and_line_comments().bytes().any(is_newline);
            if !has_break || self.byte(0) != b'\'' {
                self.offset = end;
                return Ok(text);
            }
        }
    }

    fn quoted_name(&mut self) -> Result<String> {
        let mut name = String::new();
        match self.quoted(b'"', false, &mut name) {
            None => Err(self.unterminated("quoted identifier")),
            Some(()) if name.is_empty() => Err(self.fault("zero-length delimited identifier")),
            Some(()) => Ok(name),
        }
    }

    fn unicode(&mut self) -> Result<Token> {
        self.offset += 2;
        let is_name = self.byte(0) == b'"';
        let escaped = if is_name { self.quoted_name()? } else { self.string(false)? };
        let text = unescape_unicode(&escaped, self.unicode_escape_character()?)?;
        Ok(if is_name { self.quoted_word(text) } else { Token::EscapedStringLiteral(text) })
    }

    fn unicode_escape_character(&mut self) -> Result<char> {
        let (start, end) = (self.start, self.offset);
        self.skip_blanks()?;
        if !self.take_while(continues_word).eq_ignore_ascii_case("uescape") {
            (self.start, self.offset) = (start, end);
            return Ok('\\');
        }
        self.skip_blanks()?;
        if self.byte(0) != b'\'' {
            return Err(self.fault("UESCAPE must be followed by a simple string literal"));
        }
        match *self.string(false)?.as_bytes() {
            [byte] if !byte.is_ascii_hexdigit() && !b"+'\" \t\n\r\x0c".contains(&byte) => {
                self.start = start;
                Ok(byte.into())
            }
            _ => Err(self.fault("invalid Unicode escape character")),
        }
    }

    fn operator(&mut self) -> Result<Token> {
        while is_operator_part(self.byte(0))
            && !matches!((self.byte(0), self.byte(1)), (b'-', b'-') | (b'/', b'*'))
        {
            self.offset += 1;
        }
        let run = self.spelling();
        let mut name = run;
        // `a>-1` is two operators, but `@-` is one.
        if !run.contains(['~', '!', '@', '#', '%', '^', '&', '|', '`', '?']) {
            name = &run[..run.trim_end_matches(['+', '-']).len().max(1)];
        }
        if name.len() > MAX_NAME_BYTES || run.len() > MAX_OPERATOR_RUN {
            return Err(self.fault("operator too long"));
        }
        self.offset = self.start + name.len();
        Ok(match name {
            "+" => Token::Plus,
            "-" => Token::Minus,
            "*" => Token::Mul,
            "/" => Token::Div,
            "%" => Token::Mod,
            "^" => Token::Caret,
            "=" => Token::Eq,
            "<>" | "!=" => Token::Neq,
            "<" => Token::Lt,
            "<=" => Token::LtEq,
            ">" => Token::Gt,
            ">=" => Token::GtEq,
            "=>" => Token::RArrow,
            _ => Token::CustomBinaryOperator(name.to_owned()),
        })
    }
}
