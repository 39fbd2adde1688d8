//! Splitting text into words, numbers, addresses and markup, as PostgreSQL's parser `default` does.
//!
//! Each function of [`Scanner`] takes a place in the text, and gives where its kind of token ends.

use std::collections::VecDeque;

use freshet_repr::Ctype;
use unicode_normalization::char::is_combining_mark;

/// No token is looked for beyond it, so a text of near misses takes linear time.
const REACH: usize = 4096;

/// With the numbers that `ts_parse` gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    AsciiWord = 1,
    Word,
    NumberedWord,
    Email,
    Url,
    Host,
    Scientific,
    Version,
    NumberedPart,
    Part,
    AsciiPart,
    Blank,
    Tag,
    Protocol,
    NumberedCompound,
    AsciiCompound,
    Compound,
    UrlPath,
    File,
    Decimal,
    Signed,
    Unsigned,
    Entity,
}

impl Kind {
    pub fn is_indexed(self) -> bool {
        !matches!(self, Kind::Blank | Kind::Tag | Kind::Protocol | Kind::Entity)
    }

    /// Whether its parts follow it as tokens of their own.
    pub fn has_parts(self) -> bool {
        matches!(self, Kind::Url | Kind::NumberedCompound | Kind::AsciiCompound | Kind::Compound)
    }
}

/// The first of the kinds for ASCII letters, the second for any letters, and the third with digits.
fn by_letters(word: &str, [ascii, other, numbered]: [Kind; 3]) -> Kind {
    match word.bytes().any(|it| it.is_ascii_digit()) {
        true => numbered,
        false if word.is_ascii() => ascii,
        false => other,
    }
}

type Found = Option<(Kind, usize)>;

#[derive(Clone, Copy)]
struct Scanner<'t> {
    text: &'t str,
    ctype: Ctype,
}

impl Scanner<'_> {
    fn byte(self, at: usize) -> u8 {
        self.text.as_bytes().get(at).copied().unwrap_or(0)
    }

    fn run(self, at: usize, test: impl Fn(char) -> bool) -> usize {
        self.text.len() - self.text[at..].trim_start_matches(test).len()
    }

    /// A run that is not empty.
    fn some(self, at: usize, test: impl Fn(char) -> bool) -> Option<usize> {
        Some(self.run(at, test)).filter(|end| *end > at)
    }

    fn digits_after(self, at: usize, mark: u8) -> Option<usize> {
        (self.byte(at) == mark).then(|| self.some(at + 1, |c| c.is_ascii_digit()))?
    }

    fn is_letter(self, c: char) -> bool {
        if self.ctype == Ctype::Ascii {
            c.is_ascii_alphabetic() || !c.is_ascii()
        } else {
            c.is_alphabetic()
        }
    }

    fn is_alphanumeric(self, c: char) -> bool {
        self.is_letter(c) || c.is_ascii_digit()
    }

    fn word_end(self, at: usize) -> usize {
        self.run(at, |c| self.is_alphanumeric(c) || is_combining_mark(c))
    }

    /// A host or an e-mail address whose first label has been read up to `at`.
    fn address(self, mut at: usize, takes_email: bool) -> Found {
        let mut found = None;
        at = self.run(at, |c| c.is_ascii_alphanumeric());
        loop {
            let mark = self.byte(at);
            if mark == b'@' && takes_email {
                return self.email(at).or(found);
            }
            let label = matches!(mark, b'.' | b'-' | b'_')
                .then(|| self.some(at + 1, |c| c.is_ascii_alphanumeric()));
            let Some(end) = label.flatten() else { return found };
            if mark == b'.' && end > at + 2 && self.run(at + 1, |c| c.is_ascii_alphabetic()) == end
            {
                found = Some((Kind::Host, self.digits_after(end, b':').unwrap_or(end)));
            }
            at = end;
        }
    }

    fn email(self, at: usize) -> Found {
        let label =
            (self.byte(at) == b'@').then(|| self.some(at + 1, |c| c.is_ascii_alphanumeric()))??;
        self.address(label, false).map(|(_, end)| (Kind::Email, end))
    }

    /// From a `/`, a `~` or a `.`. `is_within` says whether a name comes before that.
    fn file(self, mut at: usize, mut is_within: bool) -> Found {
        let (starts_name, mut found) =
            (|byte: u8| byte.is_ascii_alphanumeric() || byte == b'_', None);
        loop {
            let (name, dots) = match (self.byte(at), self.byte(at + 1), self.byte(at + 2)) {
                (b'/', b'.', b'.') => (None, Some(at + 3)),
                (b'.', b'.', _) if !is_within => (None, Some(at + 2)),
                (b'/', b'.' | b'~', b'/') => (None, None),
                (b'.' | b'~', b'/', _) if !is_within => (None, None),
                (b'/', b'.' | b'~', _) => (Some(at + 2), None),
                (b'/', ..) => (Some(at + 1), None),
                (mark @ (b'.' | b'~'), ..) if is_within == (mark == b'.') => (Some(at + 1), None),
                _ => return found,
            };
            at = match (name, dots) {
                (Some(name), _) if starts_name(self.byte(name)) => {
                    self.run(name, |c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
                }
                (_, Some(end)) if matches!(self.byte(end), 0 | b'/' | b' ' | b'\t'..=b'\r') => end,
                (None, None) => at + 1 + usize::from(self.byte(at) == b'/'),
                _ => return found,
            };
            (found, is_within) = (name.or(dots).map(|_| (Kind::File, at)).or(found), true);
        }
    }

    /// Further parts follow the word that ends at `at`. Each has a letter.
    fn compound(self, at: usize) -> Found {
        let part = |at: &usize| {
            let first =
                (self.byte(*at) == b'-').then(|| self.run(at + 1, |c| c.is_ascii_digit()))?;
            self.text[first..].starts_with(|c| self.is_letter(c)).then(|| self.word_end(first))
        };
        let end = std::iter::successors(part(&at), part).last()?;
        Some((
            by_letters(
                &self.text[..end],
                [Kind::AsciiCompound, Kind::Compound, Kind::NumberedCompound],
            ),
            end,
        ))
    }

    fn word(self) -> (Kind, usize) {
        let (end, ascii) = (self.word_end(0), self.run(0, |c| c.is_ascii_alphanumeric()));
        let kind = by_letters(&self.text[..end], [Kind::AsciiWord, Kind::Word, Kind::NumberedWord]);
        let longer =
            (ascii == end).then(|| self.address(end, true)).flatten().or_else(|| match kind {
                Kind::AsciiWord if self.text[end..].starts_with("://") => {
                    Some((Kind::Protocol, end + 3))
                }
                Kind::Word => None,
                _ => self.email(end).or_else(|| self.file(end, true)),
            });
        longer.or_else(|| self.compound(end)).unwrap_or((kind, end))
    }

    fn exponent(self, at: usize) -> Found {
        let digits = matches!(self.byte(at), b'e' | b'E')
            .then(|| at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        Some((Kind::Scientific, self.some(digits, |c| c.is_ascii_digit())?))
    }

    /// What follows the first digits of a number, which end at `at`.
    fn fraction(self, at: usize) -> Found {
        let Some(end) = self.digits_after(at, b'.') else { return self.exponent(at) };
        let version =
            std::iter::successors(self.digits_after(end, b'.'), |at| self.digits_after(*at, b'.'))
                .last();
        version
            .map(|end| (Kind::Version, end))
            .or_else(|| self.exponent(end))
            .or(Some((Kind::Decimal, end)))
    }

    fn unsigned(self) -> (Kind, usize) {
        let end = self.run(0, |c| c.is_ascii_digit());
        let found =
            self.exponent(end).or_else(|| self.address(end, true)).or_else(|| self.fraction(end));
        let found = found.or_else(|| (self.word_end(end) > end).then(|| self.word()));
        found
            .or_else(|| (self.byte(end) == b'/').then(|| self.file(end, true))?)
            .unwrap_or((Kind::Unsigned, end))
    }

    fn signed(self) -> Found {
        let end = self.some(1, |c| c.is_ascii_digit())?;
        self.fraction(end)
            .map(|it| if it.0 == Kind::Version { (Kind::Blank, 1) } else { it })
            .or(Some((Kind::Signed, end)))
    }

    fn name_end(self, at: usize) -> Option<usize> {
        let starts = self.byte(at).is_ascii_alphabetic() || matches!(self.byte(at), b':' | b'_');
        starts.then(|| self.run(at, |c| self.is_alphanumeric(c) || ":_.-".contains(c)))
    }

    fn entity(self) -> Found {
        let end = match (self.byte(1), self.byte(2)) {
            (b'#', b'x' | b'X') => self.some(3, |c| c.is_ascii_hexdigit()),
            (b'#', _) => self.digits_after(1, b'#'),
            _ => self.name_end(1),
        }?;
        (self.byte(end) == b';').then_some((Kind::Entity, end + 1))
    }

    fn tag(self) -> Found {
        let mut at = match (self.byte(1), self.byte(2)) {
            _ if let Some(comment) = self.text.strip_prefix("<!--") => {
                return Some((Kind::Tag, comment.find("-->")? + "<!---->".len()));
            }
            (b'!', b'd' | b'D') | (b'?', b'x') => 3,
            (first, second) => {
                let end = if first == b'/' {
                    second.is_ascii_alphabetic().then(|| self.name_end(2))?
                } else {
                    self.name_end(1)
                }?;
                (matches!(self.byte(end), b'>' | b' ' | b'\t'..=b'\r')
                    || self.text[end..].starts_with("/>"))
                .then_some(end)?
            }
        };
        let mut quote = None;
        loop {
            match (*self.text.as_bytes().get(at)?, quote) {
                (b'\\', Some(_)) => at += 1,
                (byte, Some(open)) => quote = quote.filter(|_| byte != open),
                (b'>', _) => return Some((Kind::Tag, at + 1)),
                (byte @ (b'\'' | b'"'), _) => quote = Some(byte),
                (byte, _)
                    if byte.is_ascii_alphanumeric()
                        || b"=-_#/:.&?%~ \t\n\x0b\x0c\r".contains(&byte) => {}
                _ => return None,
            }
            at += 1;
        }
    }

    /// Within a script or a style sheet all but tags is blank.
    fn token(self, first: char, is_in_code: bool) -> (Kind, usize) {
        let found = match first {
            '<' => self.tag(),
            _ if is_in_code => None,
            '0'..='9' => Some(self.unsigned()),
            '-' | '+' => self.signed(),
            '&' => self.entity(),
            '/' | '~' | '.' => self.file(0, false),
            _ => self.is_letter(first).then(|| self.word()),
        };
        let is_blank =
            |c| c != '<' && (is_in_code || !(self.is_alphanumeric(c) || "-+&/".contains(c)));
        found.unwrap_or_else(|| (Kind::Blank, self.run(first.len_utf8(), is_blank)))
    }
}

pub fn split(mut text: &str, ctype: Ctype) -> impl Iterator<Item = (Kind, &str)> {
    let (mut pending, mut is_in_code) = (VecDeque::new(), false);
    std::iter::from_fn(move || {
        if let Some(part) = pending.pop_front() {
            return Some(part);
        }
        let scanner = Scanner { text: &text[..text.floor_char_boundary(REACH)], ctype };
        let (mut kind, mut end) = scanner.token(text.chars().next()?, is_in_code);
        // What is left of a word that long is no word of its own.
        if end == scanner.text.len() && kind.is_indexed() {
            end = Scanner { text, ctype }.word_end(end);
        }
        let mut after = end;
        if kind == Kind::Host && scanner.byte(end) == b'/' {
            let path = Scanner { text, ctype }
                .run(end, |c| c.is_ascii_graphic() && !"\"<>\\^`{|}".contains(c));
            if path > end + 1 {
                pending.extend([(Kind::Host, &text[..end]), (Kind::UrlPath, &text[end..path])]);
                (kind, end, after) = (Kind::Url, path, path);
            }
        } else if kind.has_parts() {
            let parts = text[..end]
                .split('-')
                .map(|it| (by_letters(it, [Kind::AsciiPart, Kind::Part, Kind::NumberedPart]), it));
            pending.extend(parts.flat_map(|part| [part, (Kind::Blank, "-")]));
            // A hyphen after the parts is no sign.
            if scanner.byte(end) == b'-' && scanner.byte(end + 1).is_ascii_digit() {
                after += 1
            } else {
                _ = pending.pop_back()
            }
        } else if kind == Kind::Tag {
            let name = text[1..end]
                .split([' ', '\t', '\n', '\r', '>'])
                .next()
                .unwrap_or_default()
                .to_ascii_lowercase();
            if matches!(name.trim_start_matches('/'), "script" | "style") {
                is_in_code = !name.starts_with('/');
            }
        }
        let token = &text[..end];
        text = &text[after..];
        Some((kind, token))
    })
}
