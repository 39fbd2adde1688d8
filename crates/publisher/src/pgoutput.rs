//! The messages of PostgreSQL's logical replication protocol.

use std::collections::HashMap;

use freshet_repr::codec::{self, TextContext};
use freshet_repr::datetime::timestamp_of;
use freshet_repr::{Charset, ObjectId, Result, RowRef, Time};

use crate::Outlet;
use crate::target::Target;

/// Types from this OID on mean nothing to another server.
const FIRST_OWN_TYPE: u32 = 10_000;

pub struct Encoder<'a> {
    text: Box<dyn TextContext>,
    is_binary: bool,
    charset: Option<&'a Charset>,
    /// The last description that each relation has got.
    described: HashMap<ObjectId, Vec<u8>>,
    /// The relations for which that is known to hold, and whether it has the whole row as the identity.
    current: HashMap<ObjectId, bool>,
    message: Vec<u8>,
    value: String,
}

/// Nothing is sent of one that has no changes.
pub struct Transaction<'t, 'a> {
    encoder: &'t mut Encoder<'a>,
    outlet: &'t mut dyn Outlet,
    time: Time,
    has_begun: bool,
}

impl<'a> Encoder<'a> {
    pub fn new(
        text: Box<dyn TextContext>,
        is_binary: bool,
        charset: Option<&'a Charset>,
    ) -> Encoder<'a> {
        let (described, current, message, value) = Default::default();
        Encoder { text, is_binary, charset, described, current, message, value }
    }

    /// For a new plan, whose relations may have changed.
    pub fn renew(&mut self, text: Box<dyn TextContext>) {
        self.text = text;
        self.current.clear();
    }

    pub(crate) fn transaction<'t>(
        &'t mut self,
        time: Time,
        outlet: &'t mut dyn Outlet,
    ) -> Transaction<'t, 'a> {
        Transaction { encoder: self, outlet, time, has_begun: false }
    }

    fn start(&mut self, kind: u8, parts: &[&[u8]]) {
        self.message.clear();
        self.message.push(kind);
        parts.iter().for_each(|part| self.message.extend_from_slice(part));
    }

    fn string(&mut self, text: &str) -> Result<()> {
        match self.charset {
            Some(charset) => self.message.extend(charset.encode(text)?),
            None => self.message.extend(text.as_bytes()),
        }
        self.message.push(0);
        Ok(())
    }

    /// With `only`, the other columns are NULL.
    fn tuple(
        &mut self,
        kind: u8,
        target: &Target,
        row: RowRef<'_>,
        only: Option<&[usize]>,
    ) -> Result<()> {
        let (out, mut published) = (&mut self.message, target.columns.iter().peekable());
        out.push(kind);
        out.extend((target.columns.len() as u16).to_be_bytes());
        for (at, (datum, column)) in row.iter().zip(target.relation.item.columns()).enumerate() {
            if published.next_if_eq(&&at).is_none() {
                continue;
            } else if datum.is_null() || only.is_some_and(|only| !only.contains(&at)) {
                out.push(b'n');
                continue;
            }
            out.extend([if self.is_binary { b'b' } else { b't' }, 0, 0, 0, 0]);
            let start = out.len();
            if self.is_binary {
                codec::write_binary(datum, &column.ty, out);
            } else {
                self.value.clear();
                codec::write_text(datum, &column.ty, &*self.text, &mut self.value)?;
                out.extend_from_slice(self.value.as_bytes());
            }
            if let Some(charset) = self.charset {
                let (bytes, encode) =
                    (out.split_off(start), |bytes: &[u8]| charset.encode(codec::utf8(bytes)?));
                out.extend(if self.is_binary {
                    codec::transcode_binary(&bytes, &column.ty, &encode)?
                } else {
                    encode(&bytes)?
                });
            }
            let length = (out.len() - start) as u32;
            out[start - 4..start].copy_from_slice(&length.to_be_bytes());
        }
        Ok(())
    }
}

fn oid(target: &Target) -> [u8; 4] {
    (target.relation.id.0 as u32).to_be_bytes()
}

impl Transaction<'_, '_> {
    fn send(&mut self) -> Result<()> {
        self.outlet.send(self.time, &self.encoder.message)
    }

    pub fn tend(&mut self) -> Result<()> {
        self.outlet.tend()
    }

    /// All that must come before a change of the relation.
    fn introduce(&mut self, target: &Target, is_whole: bool) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            let (place, id) = (self.time.to_be_bytes(), (self.time as u32).to_be_bytes());
            self.encoder.start(b'B', &[&place, &timestamp_of(self.time).to_be_bytes(), &id]);
            self.send()?;
        }
        let (encoder, id) = (&mut *self.encoder, target.relation.id);
        if encoder.current.insert(id, is_whole) == Some(is_whole) {
            return Ok(());
        }
        let columns = || target.columns.iter().map(|at| (at, &target.relation.item.columns()[*at]));
        encoder.start(b'R', &[&oid(target)]);
        encoder.string(&target.schema)?;
        encoder.string(&target.relation.name)?;
        encoder.message.push(if is_whole { b'f' } else { target.identity_letter() });
        encoder.message.extend((target.columns.len() as u16).to_be_bytes());
        for (at, column) in columns() {
            encoder.message.push(u8::from(
                is_whole || target.identity.as_ref().is_none_or(|it| it.contains(at)),
            ));
            encoder.string(&column.name)?;
            encoder.message.extend(
                [column.ty.oid().to_be_bytes(), column.typmod.to_be_bytes()].as_flattened(),
            );
        }
        let description = encoder.message.clone();
        if encoder.described.insert(id, description.clone()).as_ref() == Some(&description) {
            return Ok(());
        }
        for ty in columns().map(|it| &it.1.ty).filter(|it| it.oid() >= FIRST_OWN_TYPE) {
            let schema = target.type_schemas.get(&ty.oid());
            self.encoder.start(b'Y', &[&ty.oid().to_be_bytes()]);
            self.encoder.string(schema.map_or("", |it| it))?;
            self.encoder.string(&ty.catalog_name())?;
            self.send()?;
        }
        self.outlet.send(self.time, &description)
    }

    pub fn truncate(&mut self, targets: &[&Target]) -> Result<()> {
        if targets.is_empty() {
            return Ok(());
        }
        targets.iter().try_for_each(|target| self.introduce(target, false))?;
        self.encoder.start(b'T', &[&(targets.len() as u32).to_be_bytes(), &[0]]);
        self.encoder.message.extend(targets.iter().flat_map(|target| oid(target)));
        self.send()
    }

    /// If it `is_whole`, the old row has all its columns whatever the identity.
    pub fn change(
        &mut self,
        (target, is_whole): (&Target, bool),
        old: Option<RowRef<'_>>,
        new: Option<RowRef<'_>>,
    ) -> Result<()> {
        self.introduce(target, is_whole)?;
        let kind = match (old, new) {
            (None, _) => b'I',
            (Some(_), Some(_)) => b'U',
            (Some(_), None) => b'D',
        };
        self.encoder.start(kind, &[&oid(target)]);
        match (old, target.identity.as_deref().filter(|_| !is_whole)) {
            (Some(old), None) => self.encoder.tuple(b'O', target, old, None)?,
            (Some(old), identity) if new.is_none() => {
                self.encoder.tuple(b'K', target, old, identity)?
            }
            _ => {}
        }
        new.map_or(Ok(()), |new| self.encoder.tuple(b'N', target, new, None))?;
        self.send()
    }

    pub fn commit(&mut self) -> Result<()> {
        if !self.has_begun {
            return Ok(());
        }
        let (time, end) = (self.time, self.time + 1);
        self.encoder.start(
            b'C',
            &[&[0], &time.to_be_bytes(), &end.to_be_bytes(), &timestamp_of(time).to_be_bytes()],
        );
        self.outlet.send(end, &self.encoder.message)
    }
}
