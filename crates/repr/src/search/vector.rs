//! `tsvector`.

use std::fmt::Write;

use super::{check_lexeme, letter_of, read_lexeme, syntax_error, weight_of, write_lexeme};
use crate::codec::{Reader, is_space};
use crate::{Arena, Datum, Result, Type, bail};

pub const MAX_POSITION: u16 = (1 << 14) - 1;
const MAX_PLACES: usize = 256;

/// Where a lexeme occurs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub position: u16,
    pub weight: u8,
}

impl Place {
    pub fn new(position: usize, weight: u8) -> Place {
        Place { position: position.min(MAX_POSITION.into()) as u16, weight }
    }

    fn to_bytes(self) -> [u8; 2] {
        (u16::from(self.weight) << 14 | self.position).to_be_bytes()
    }

    fn from_bytes(bytes: [u8; 2]) -> Place {
        Place { position: u16::from_be_bytes(bytes) & MAX_POSITION, weight: bytes[0] >> 6 }
    }
}

pub type Entry<'a> = (&'a str, smallvec::SmallVec<[Place; 4]>);

/// In the order of their lexemes.
#[derive(Clone, Debug)]
pub struct Vector<'a>(pub Vec<Entry<'a>>);

/// Entries of one lexeme become one. A position keeps its greatest weight.
impl<'a> FromIterator<Entry<'a>> for Vector<'a> {
    fn from_iter<I: IntoIterator<Item = Entry<'a>>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_by_key(|it| it.0);
        entries.dedup_by(|next, kept| {
            (next.0 == kept.0).then(|| kept.1.append(&mut next.1)).is_some()
        });
        for (_, places) in &mut entries {
            places.sort_unstable_by_key(|it| (it.position, !it.weight));
            places.dedup_by_key(|it| it.position);
            places.truncate(MAX_PLACES);
        }
        Vector(entries)
    }
}

impl<'a> Vector<'a> {
    /// That of a lexeme, or all that start with it.
    pub fn find(&self, lexeme: &str, is_prefix: bool) -> &[Entry<'a>] {
        let rest = &self.0[self.0.partition_point(|it| it.0 < lexeme)..];
        &rest
            [..rest.partition_point(|it| it.0 == lexeme || (is_prefix && it.0.starts_with(lexeme)))]
    }

    /// This is a stored format.
    pub fn pack(&self, arena: &'a Arena) -> Datum<'a> {
        let places = |places: &[Place]| {
            Datum::Bytes(
                arena.alloc_slice_fill_iter(places.iter().map(|it| it.to_bytes())).as_flattened(),
            )
        };
        Datum::parts(arena, self.0.iter().flat_map(|it| [Datum::Text(it.0), places(&it.1)]))
    }

    pub fn unpack(datum: Datum<'a>) -> Option<Vector<'a>> {
        let (mut parts, mut entries) = (datum.as_parts()?, Vec::new());
        while let (Some(Datum::Text(lexeme)), Some(Datum::Bytes(places))) =
            (parts.next(), parts.next())
        {
            entries.push((
                lexeme,
                places.as_chunks().0.iter().copied().map(Place::from_bytes).collect(),
            ));
        }
        Some(Vector(entries))
    }
}

fn read_place(written: &str) -> Option<Place> {
    let (digits, letters) =
        written.split_at(written.bytes().take_while(u8::is_ascii_digit).count());
    let position =
        (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX)).filter(|it| *it > 0)?;
    let mut letters = letters.chars().filter(|c| !c.is_ascii_digit());
    let weight = letters.try_fold(0, |weight, c| {
        weight_of(if c == '*' { 'A' } else { c }).filter(|_| weight == 0)
    })?;
    Some(Place::new(position, weight))
}

pub(crate) fn parse<'a>(text: &str, arena: &'a Arena) -> Result<Datum<'a>> {
    let (mut rest, mut entries) = (text.trim_start_matches(is_space), Vec::<Entry<'a>>::new());
    while !rest.is_empty() {
        let lexeme =
            read_lexeme(&mut rest, |_| false).ok_or_else(|| syntax_error("tsvector", text))?;
        check_lexeme(&lexeme)?;
        let mut places = Default::default();
        if let Some(after) = rest.strip_prefix(':') {
            let written;
            (written, rest) = after.split_once(is_space).unwrap_or((after, ""));
            places = written
                .split(',')
                .map(read_place)
                .collect::<Option<_>>()
                .ok_or_else(|| syntax_error("tsvector", text))?;
        }
        entries.push((arena.alloc_str(&lexeme), places));
        rest = rest.trim_start_matches(is_space);
    }
    Ok(Vector::from_iter(entries).pack(arena))
}

pub(crate) fn write(datum: Datum<'_>, out: &mut String) {
    for (at, (lexeme, places)) in Vector::unpack(datum).into_iter().flat_map(|it| it.0).enumerate()
    {
        out.extend((at > 0).then_some(' '));
        write_lexeme(lexeme, out);
        for (at, place) in places.iter().enumerate() {
            _ = write!(out, "{}{}", if at > 0 { ',' } else { ':' }, place.position);
            out.extend((place.weight > 0).then(|| letter_of(place.weight)));
        }
    }
}

pub(crate) fn receive<'a>(
    reader: &mut Reader<'a>,
    _: &Type,
    arena: &'a Arena,
) -> Result<Datum<'a>> {
    let count = reader.int4()?;
    let entry = |_| {
        let (lexeme, count) = (reader.terminated()?, u16::from_be_bytes(reader.take()?));
        let entry: Entry<'a> = (
            lexeme,
            (0..count).map(|_| reader.take().map(Place::from_bytes)).collect::<Result<_>>()?,
        );
        if lexeme.is_empty() || entry.1.iter().any(|it| it.position == 0) {
            bail!(INVALID_BINARY_REPRESENTATION, "invalid tsvector");
        }
        check_lexeme(lexeme).map(|()| entry)
    };
    Ok((0..count).map(entry).collect::<Result<Vector<'a>>>()?.pack(arena))
}

pub(crate) fn send(datum: Datum<'_>, _: &Type, out: &mut Vec<u8>) {
    let Some(Vector(entries)) = Vector::unpack(datum) else { return };
    out.extend((entries.len() as i32).to_be_bytes());
    for (lexeme, places) in entries {
        out.extend(lexeme.bytes().chain([0]).chain((places.len() as u16).to_be_bytes()));
        out.extend(places.iter().flat_map(|it| it.to_bytes()));
    }
}
