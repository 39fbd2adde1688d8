//! Reading JSON text. It keeps spellings and repeated keys, as the type `json` must.

use std::borrow::Cow;

use crate::{Error, Result, bail, error};

const MAX_DEPTH: usize = 10_000;

/// Refuses nesting that is too deep to recurse over.
pub fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(STATEMENT_TOO_COMPLEX, "JSON is nested more than {MAX_DEPTH} levels deep");
    }
    Ok(())
}

/// Checks the syntax. Escapes may name characters that text cannot hold.
pub fn validate(text: &str) -> Result<()> {
    let mut reader = Reader::new(text);
    reader.skip()?;
    reader.finish()
}

/// The outermost level of a JSON text, with the texts of its members.
pub enum Node<'a> {
    Null,
    /// A number or a boolean.
    Literal(&'a str),
    String(Cow<'a, str>),
    Array(Vec<&'a str>),
    Object(Vec<(Cow<'a, str>, &'a str)>),
}

impl<'a> Node<'a> {
    pub fn parse(text: &'a str) -> Result<Node<'a>> {
        let mut reader = Reader::new(text);
        Ok(match reader.value()? {
            Token::Literal("null") => Node::Null,
            Token::Literal(text) => Node::Literal(text),
            Token::String(raw) => Node::String(Reader::unescape(raw)?),
            Token::Array => {
                let mut elements = Vec::new();
                reader.elements(|reader| reader.skip().map(|element| elements.push(element)))?;
                Node::Array(elements)
            }
            Token::Object => {
                let mut members = Vec::new();
                reader.members(|reader, key| {
                    members.push((Reader::unescape(key)?, reader.skip()?));
                    Ok(())
                })?;
                Node::Object(members)
            }
        })
    }
}

/// The start of a value.
pub enum Token<'a> {
    /// A number, `true`, `false` or `null`.
    Literal(&'a str),
    /// What stands between the quotes.
    String(&'a str),
    /// [`Reader::elements`] reads the rest.
    Array,
    /// [`Reader::members`] reads the rest.
    Object,
}

pub struct Reader<'a> {
    rest: &'a str,
    depth: usize,
}

fn invalid(detail: impl Into<String>) -> Error {
    error!(INVALID_TEXT_REPRESENTATION, "invalid input syntax for type json").with_detail(detail)
}

impl<'a> Reader<'a> {
    pub fn new(text: &'a str) -> Reader<'a> {
        Reader { rest: text, depth: 0 }
    }

    fn skip_space(&mut self) {
        self.rest = self.rest.trim_start_matches([' ', '\t', '\n', '\r']);
    }

    fn eat(&mut self, expected: char) -> bool {
        self.skip_space();
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    /// The characters that could belong to a number or a word.
    fn word(&self) -> &'a str {
        let inside = |c: char| c.is_ascii_alphanumeric() || !c.is_ascii() || "_+-.".contains(c);
        &self.rest[..self.rest.find(|c| !inside(c)).unwrap_or(self.rest.len())]
    }

    fn expected(&self, what: &str) -> Error {
        match self.rest.get(..self.word().len().max(1)) {
            Some(found) => invalid(format!("Expected {what}, but found \"{found}\".")),
            None => invalid("The input string ended unexpectedly."),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.skip_space();
        if self.rest.is_empty() { Ok(()) } else { Err(self.expected("end of input")) }
    }

    pub fn value(&mut self) -> Result<Token<'a>> {
        if self.eat('"') {
            return self.string().map(Token::String);
        } else if self.eat('[') {
            return Ok(Token::Array);
        } else if self.eat('{') {
            return Ok(Token::Object);
        }
        match self.word() {
            "" => Err(self.expected("JSON value")),
            word if matches!(word, "true" | "false" | "null") || is_number(word) => {
                self.rest = &self.rest[word.len()..];
                Ok(Token::Literal(word))
            }
            word => Err(invalid(format!("Token \"{word}\" is invalid."))),
        }
    }

    /// Reads a whole value and gives its text.
    pub fn skip(&mut self) -> Result<&'a str> {
        self.skip_space();
        let start = self.rest;
        match self.value()? {
            Token::Array => self.elements(|reader| reader.skip().map(drop))?,
            Token::Object => self.members(|reader, _| reader.skip().map(drop))?,
            Token::Literal(_) | Token::String(_) => {}
        }
        Ok(&start[..start.len() - self.rest.len()])
    }

    /// Calls `read`, which must read one value, for each element.
    pub fn elements(&mut self, read: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.sequence(']', read)
    }

    /// Calls `read`, which must read one value, with each key before its escapes are decoded.
    pub fn members(
        &mut self,
        mut read: impl FnMut(&mut Self, &'a str) -> Result<()>,
    ) -> Result<()> {
        self.sequence('}', |reader| {
            if !reader.eat('"') {
                return Err(reader.expected("string"));
            }
            let key = reader.string()?;
            if reader.eat(':') { read(reader, key) } else { Err(reader.expected("\":\"")) }
        })
    }

    fn sequence(
        &mut self,
        close: char,
        mut read: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.depth += 1;
        check_depth(self.depth)?;
        let mut is_first = true;
        while !self.eat(close) {
            if !std::mem::take(&mut is_first) && !self.eat(',') {
                return Err(self.expected(&format!("\",\" or \"{close}\"")));
            }
            crate::stack::descend(|| read(self))?;
        }
        self.depth -= 1;
        Ok(())
    }

    /// Reads what follows an opening quote.
    fn string(&mut self) -> Result<&'a str> {
        let mut at = 0;
        loop {
            at += match &self.rest.as_bytes()[at..] {
                [] | [b'\\'] => return Err(invalid("The input string ended unexpectedly.")),
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', rest @ ..] => match rest.get(..4) {
                    Some(digits) if digits.iter().all(u8::is_ascii_hexdigit) => 6,
                    _ => {
                        return Err(invalid(
                            "\"\\u\" must be followed by four hexadecimal digits.",
                        ));
                    }
                },
                [b'\\', ..] => {
                    let escape: String = self.rest[at..].chars().take(2).collect();
                    return Err(invalid(format!("Escape sequence \"{escape}\" is invalid.")));
                }
                [byte @ ..b' ', ..] => {
                    return Err(invalid(format!(
                        "Character with value {byte:#04x} must be escaped."
                    )));
                }
                _ => 1,
            };
        }
        let raw = &self.rest[..at];
        self.rest = &self.rest[at + 1..];
        Ok(raw)
    }

    /// Decodes the escapes of a key or a [`Token::String`].
    pub fn unescape(raw: &str) -> Result<Cow<'_, str>> {
        if !raw.contains('\\') {
            return Ok(Cow::Borrowed(raw));
        }
        let text: String = serde_json::from_str(&format!("\"{raw}\""))
            .map_err(|_| invalid("Unicode low surrogate must follow a high surrogate."))?;
        if text.contains('\0') {
            return Err(error!(UNTRANSLATABLE_CHARACTER, "unsupported Unicode escape sequence")
                .with_detail("\\u0000 cannot be converted to text."));
        }
        Ok(Cow::Owned(text))
    }
}

fn is_number(word: &str) -> bool {
    let digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = word.strip_prefix('-').unwrap_or(word);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
    digits(whole)
        && (whole == "0" || !whole.starts_with('0'))
        && digits(fraction)
        && digits(exponent.strip_prefix(['+', '-']).unwrap_or(exponent))
}
