//! The type of the extension `hstore`.

use crate::codec::{Reader, is_space, utf8};
use crate::{Arena, Datum, Result, Type, error};

pub type Pair<'a> = (&'a str, Option<&'a str>);

/// Shorter keys come first.
#[derive(Clone, Debug)]
pub struct Hstore<'a>(Vec<Pair<'a>>);

/// Of pairs with the same key, the first one stays.
impl<'a> FromIterator<Pair<'a>> for Hstore<'a> {
    fn from_iter<I: IntoIterator<Item = Pair<'a>>>(pairs: I) -> Self {
        let mut pairs = Vec::from_iter(pairs);
        pairs.sort_by_key(|(key, _)| (key.len(), *key));
        pairs.dedup_by_key(|it| it.0);
        Hstore(pairs)
    }
}

impl<'a> Hstore<'a> {
    pub fn pairs(&self) -> impl ExactSizeIterator<Item = Pair<'a>> {
        self.0.iter().copied()
    }

    pub fn get(&self, key: &str) -> Option<Option<&'a str>> {
        self.0
            .binary_search_by_key(&(key.len(), key), |it| (it.0.len(), it.0))
            .ok()
            .map(|at| self.0[at].1)
    }

    pub fn write_json(&self, out: &mut String) {
        out.push('{');
        for (at, (key, value)) in self.pairs().enumerate() {
            out.push_str(if at > 0 { ", " } else { "" });
            crate::json::write_string(key, out);
            out.push_str(": ");
            match value {
                Some(value) => crate::json::write_string(value, out),
                None => out.push_str("null"),
            }
        }
        out.push('}');
    }

    /// Only the keys are text, since an inverted index goes by that. This is a stored format.
    pub fn pack(&self, arena: &'a Arena) -> Datum<'a> {
        Datum::parts(
            arena,
            self.pairs().flat_map(|(key, value)| {
                [Datum::Text(key), value.map_or(Datum::Null, |it| Datum::Bytes(it.as_bytes()))]
            }),
        )
    }

    pub fn unpack(datum: Datum<'a>) -> Option<Hstore<'a>> {
        let (mut parts, mut pairs) = (datum.as_parts()?, Vec::new());
        while let Some(Datum::Text(key)) = parts.next() {
            pairs.push((
                key,
                if let Datum::Bytes(value) = parts.next()? {
                    str::from_utf8(value).ok()
                } else {
                    None
                },
            ));
        }
        Some(Hstore(pairs))
    }
}

/// A key or a value, and whether it was in quotes.
fn read_word<'a>(rest: &mut &str, end: char, arena: &'a Arena) -> Option<(&'a str, bool)> {
    *rest = rest.trim_start_matches(is_space);
    let (is_quoted, mut word) = (rest.starts_with('"'), String::new());
    let mut chars = rest[is_quoted.into()..].chars();
    loop {
        *rest = chars.as_str();
        match chars.next() {
            Some('\\') => word.push(chars.next()?),
            Some('"') if is_quoted => break *rest = chars.as_str(),
            Some(c)
                if is_quoted
                    || !(is_space(c) || (c == end && (end == '=' || !word.is_empty()))) =>
            {
                word.push(c)
            }
            _ if is_quoted || word.is_empty() => return None,
            _ => break,
        }
    }
    *rest = rest.trim_start_matches(is_space);
    Some((arena.alloc_str(&word), is_quoted))
}

pub(crate) fn parse<'a>(text: &str, arena: &'a Arena) -> Result<Datum<'a>> {
    let (mut rest, mut pairs) = (text, Vec::new());
    while !rest.trim_start_matches(is_space).is_empty() {
        let mut pair = || {
            let (key, _) = read_word(&mut rest, '=', arena)?;
            rest = rest.strip_prefix("=>")?;
            let (value, is_quoted) = read_word(&mut rest, ',', arena)?;
            rest = rest.strip_prefix(',').or(rest.is_empty().then_some(rest))?;
            Some((key, (is_quoted || !value.eq_ignore_ascii_case("null")).then_some(value)))
        };
        pairs.push(
            pair().ok_or_else(|| error!(SYNTAX_ERROR, "syntax error in hstore: \"{text}\""))?,
        );
    }
    Ok(Hstore::from_iter(pairs).pack(arena))
}

pub(crate) fn write(datum: Datum<'_>, out: &mut String) {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    let Some(hstore) = Hstore::unpack(datum) else { return };
    for (at, (key, value)) in hstore.pairs().enumerate() {
        out.extend([
            if at > 0 { ", " } else { "" },
            &quoted(key),
            "=>",
            &value.map_or("NULL".to_owned(), quoted),
        ]);
    }
}

pub(crate) fn receive<'a>(
    reader: &mut Reader<'a>,
    _: &Type,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let count = reader.int4()?;
    let pair = |_| {
        let key = reader.sized()?.ok_or_else(|| {
            error!(NULL_VALUE_NOT_ALLOWED, "null value not allowed for hstore key")
        })?;
        Ok((utf8(key)?, reader.sized()?.map(utf8).transpose()?))
    };
    Ok((0..count).map(pair).collect::<Result<Hstore<'a>>>()?.pack(arena))
}

pub(crate) fn send(datum: Datum<'_>, _: &Type, out: &mut Vec<u8>) {
    let Some(hstore) = Hstore::unpack(datum) else { return };
    out.extend((hstore.0.len() as i32).to_be_bytes());
    for text in hstore.pairs().flat_map(|(key, value)| [Some(key), value]) {
        out.extend(
            text.map_or(-1, |it| it.len() as i32)
                .to_be_bytes()
                .into_iter()
                .chain(text.unwrap_or_default().bytes()),
        );
    }
}
