//! The messages of `pgoutput`, version 1.

use std::borrow::Cow;

use freshet_repr::{Error, Result, error};
use serde::{Deserialize, Serialize};

use super::Lsn;

pub fn garbled(what: &str) -> Error {
    error!(PROTOCOL_VIOLATION, "PostgreSQL has sent {what} that cannot be read")
}

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| garbled("a message"))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N).map(|bytes| std::array::from_fn(|at| bytes[at]))
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes behind their number, or NULL.
    pub fn counted(&mut self) -> Result<Option<&'a [u8]>> {
        match self.u32()? {
            u32::MAX => Ok(None),
            length => self.take(length as usize).map(Some),
        }
    }

    /// In a database of `SQL_ASCII`, the name of any published table may be no UTF-8.
    fn string(&mut self) -> Result<Cow<'a, str>> {
        let length = memchr::memchr(0, self.0).ok_or_else(|| garbled("a name"))?;
        Ok(String::from_utf8_lossy(&self.take(length + 1)?[..length]))
    }

    fn tuple(&mut self) -> Result<Vec<Value<'a>>> {
        let count = self.u16()?;
        let value = |_| match self.u8()? {
            b'n' => Ok(Value::Null),
            b'u' => Ok(Value::Unchanged),
            b't' => Ok(self.counted()?.map_or(Value::Null, Value::Text)),
            _ => Err(garbled("a value")),
        };
        (0..count).map(value).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Null,
    /// A large value that an update has left as it was.
    Unchanged,
    Text(&'a [u8]),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub columns: Vec<SentColumn>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SentColumn {
    pub is_identity: bool,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
}

impl Relation {
    pub fn place_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|it| it.name == name)
    }
}

/// This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// The place of its commit.
    pub commit: Lsn,
    /// That of its commit, as a `timestamptz`.
    pub time: i64,
    pub id: u32,
}

/// An insertion has only `new`, and a deletion only `old`. An update has `old` only if it changes
/// the replica identity, or if that is the whole row.
#[derive(Debug)]
pub struct Change<'a> {
    pub relation: u32,
    pub is_insertion: bool,
    pub old: Option<Vec<Value<'a>>>,
    pub new: Option<Vec<Value<'a>>>,
}

#[derive(Debug)]
pub enum Message<'a> {
    Begin(Transaction),
    /// With the place after it.
    Commit(Lsn),
    Relation(Relation),
    Change(Change<'a>),
    Truncate(Vec<u32>),
    /// Origins and the names of types.
    Other,
}

pub fn parse(bytes: &[u8]) -> Result<Message<'_>> {
    let cursor = &mut Cursor(bytes);
    Ok(match cursor.u8()? {
        b'B' => Message::Begin(Transaction {
            commit: cursor.u64()?,
            time: cursor.u64()? as i64,
            id: cursor.u32()?,
        }),
        b'C' => cursor.take(9).and_then(|_| cursor.u64()).map(Message::Commit)?,
        b'R' => {
            let (oid, _schema, _name, _identity) =
                (cursor.u32()?, cursor.string()?, cursor.string()?, cursor.u8()?);
            let columns = (0..cursor.u16()?).map(|_| {
                Ok(SentColumn {
                    is_identity: cursor.u8()? & 1 == 1,
                    name: cursor.string()?.into_owned(),
                    type_oid: cursor.u32()?,
                    modifier: cursor.u32()? as i32,
                })
            });
            Message::Relation(Relation { oid, columns: columns.collect::<Result<_>>()? })
        }
        kind @ (b'I' | b'U' | b'D') => {
            let (relation, first) = (cursor.u32()?, cursor.u8()?);
            let old = (first != b'N').then(|| cursor.tuple()).transpose()?;
            if kind == b'U' && old.is_some() {
                cursor.u8()?;
            }
            let new = (kind != b'D').then(|| cursor.tuple()).transpose()?;
            Message::Change(Change { relation, is_insertion: kind == b'I', old, new })
        }
        b'T' => {
            let (count, _options) = (cursor.u32()?, cursor.u8()?);
            Message::Truncate((0..count).map(|_| cursor.u32()).collect::<Result<_>>()?)
        }
        b'O' | b'Y' => Message::Other,
        _ => return Err(garbled("a change")),
    })
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    const VALID: [&[u8]; 7] = [
        b"B\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\x03",
        b"C\0\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x02",
        b"R\0\0\0\x01s\0t\0d\0\x01\x01k\0\0\0\0\x17\xff\xff\xff\xff",
        b"I\0\0\0\x01N\0\x02t\0\0\0\x017n",
        b"U\0\0\0\x01K\0\x01t\0\0\0\x017N\0\x01u",
        b"D\0\0\0\x01O\0\x01n",
        b"T\0\0\0\x01\0\0\0\0\x01",
    ];

    #[test]
    fn a_message_that_is_cut_short_is_refused_and_a_garbled_one_does_no_harm() {
        let random = &mut StdRng::seed_from_u64(1);
        for valid in VALID {
            parse(valid).unwrap();
            assert!((0..valid.len()).all(|length| parse(&valid[..length]).is_err()));
            for _ in 0..20_000 {
                let mut bytes = [valid, *VALID.choose(random).unwrap()].concat();
                for _ in 0..random.random_range(1..4) {
                    *bytes.choose_mut(random).unwrap() =
                        *[0, 1, 0xff, random.random()].choose(random).unwrap();
                }
                assert!(parse(&bytes).err().is_none_or(|it| it.state.code() == "08P01"));
            }
        }
    }
}
