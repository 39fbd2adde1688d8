//! Rows and their changes as Electric's messages.

use std::collections::HashMap;
use std::fmt::Write;

use freshet_repr::{Datum, Diff, Error, Result, Row, RowRef, Time, TimeZone, bail, codec, key};
use sha2::{Digest, Sha256};

use crate::definition::Definition;
use crate::spool::{CAPACITY, Piece, Spool};

/// A response ends with the message that takes it past this size.
pub const PAGE_BYTES: usize = 1 << 20;

/// Writes the messages of a snapshot or of one commit.
pub struct Writer<'a> {
    definition: &'a Definition,
    spool: &'a Spool,
    /// What follows the operation in each message's headers.
    headers: String,
    time_zone: TimeZone,
    pending: Vec<u8>,
    pieces: Vec<Piece>,
    spooled: usize,
    text: String,
}

fn push_string(out: &mut Vec<u8>, text: &str) -> Result<()> {
    serde_json::to_writer(out, text).map_err(Error::internal)
}

impl<'a> Writer<'a> {
    pub fn new(definition: &'a Definition, spool: &'a Spool, time: Option<Time>) -> Writer<'a> {
        let mut headers = format!("\"relation\":{}", serde_json::json!(definition.relation));
        headers.extend(time.map(|time| format!(",\"lsn\":\"{time}\"")));
        let (time_zone, pending, pieces, spooled, text) = Default::default();
        Writer { definition, spool, headers, time_zone, pending, pieces, spooled, text }
    }

    /// For a commit that is written in parts.
    pub fn go_on_after(&mut self, pieces: Vec<Piece>) {
        self.spooled = pieces.iter().map(|piece| piece.length).sum();
        self.pieces = pieces;
    }

    /// A row of the snapshot.
    pub fn first(&mut self, row: RowRef<'_>, copies: Diff) -> Result<()> {
        self.recount(row, 0, copies)
    }

    /// For a row of a view that occurred `before` times. Its copies come and go from the last.
    pub fn recount(&mut self, row: RowRef<'_>, before: Diff, after: Diff) -> Result<()> {
        let (values, all) = (Vec::from_iter(row.iter()), &self.definition.selected);
        (after..before).try_for_each(|copy| self.put("delete", (row, copy), &values, all, None))?;
        (before..after).try_for_each(|copy| self.put("insert", (row, copy), &values, all, None))
    }

    /// The rows of a table that one commit takes out of the shape, and those that it puts in.
    pub fn change(&mut self, updates: &[(RowRef<'_>, Diff)], key: &[usize]) -> Result<()> {
        let key_of = |row: RowRef<'_>| {
            let (mut bytes, values) = (Vec::new(), Vec::from_iter(row.iter()));
            key.iter().for_each(|column| key::push(&mut bytes, values[*column]));
            // Equal keys can be spelled differently, and the client knows only the spelling.
            bytes.extend(Row::pack(key.iter().map(|column| values[*column])).bytes());
            bytes
        };
        let rows = |sign| updates.iter().filter(move |it| it.1.signum() == sign).map(|it| it.0);
        let mut inserted: HashMap<_, _> = rows(1).map(|row| (key_of(row), row)).collect();
        let Definition { selected, is_full, .. } = self.definition;
        let is_keyed = key.iter().all(|column| selected.contains(column));
        for old in rows(-1) {
            let before = Vec::from_iter(old.iter());
            let Some(new) = inserted.remove(&key_of(old)) else {
                let shown = if *is_full || !is_keyed { selected } else { key };
                self.put("delete", (old, 0), &before, shown, None)?;
                continue;
            };
            let after = Vec::from_iter(new.iter());
            let differs = |it: &usize| Row::pack([before[*it]]) != Row::pack([after[*it]]);
            let changed = Vec::from_iter(selected.iter().copied().filter(differs));
            let mut shown = selected.clone();
            shown.retain(|it| *is_full || key.contains(it) || changed.contains(it));
            if !changed.is_empty() {
                let former = is_full.then_some((&*before, &*changed));
                self.put("update", (new, 0), &after, &shown, former)?;
            }
        }
        let fresh = rows(1).filter(|row| inserted.contains_key(&key_of(*row)));
        fresh.into_iter().try_for_each(|row| self.recount(row, 0, 1))
    }

    fn put(
        &mut self,
        operation: &str,
        identity: (RowRef<'_>, Diff),
        values: &[Datum<'_>],
        shown: &[usize],
        former: Option<(&[Datum<'_>], &[usize])>,
    ) -> Result<()> {
        self.pending.extend(b"{\"key\":");
        let key = self.key(identity, values)?;
        push_string(&mut self.pending, &key)?;
        self.pending.extend(b",\"value\":");
        self.object(values, shown)?;
        if let Some((values, shown)) = former {
            self.pending.extend(b",\"old_value\":");
            self.object(values, shown)?;
        }
        for part in [",\"headers\":{\"operation\":\"", operation, "\",", &self.headers, "}},\n"] {
            self.pending.extend(part.as_bytes());
        }
        if self.pending.len() >= PAGE_BYTES { self.spill() } else { Ok(()) }
    }

    fn key(&self, (row, copy): (RowRef<'_>, Diff), values: &[Datum<'_>]) -> Result<String> {
        let Definition { relation: [schema, name], columns, key, .. } = self.definition;
        let mut text = format!("\"{}\".\"{}\"", schema.replace('.', ".."), name.replace('.', ".."));
        let Some(key) = key else {
            let digest = hex::encode(&Sha256::digest(row.bytes())[..16]);
            return Ok(format!("{text}/\"{digest}\"/\"{copy}\""));
        };
        for column in key {
            let mut part = String::new();
            codec::write_text(values[*column], &columns[*column].ty, &self.time_zone, &mut part)?;
            write!(text, "/\"{}\"", part.replace('/', "//")).map_err(Error::internal)?;
        }
        Ok(text)
    }

    fn object(&mut self, values: &[Datum<'_>], shown: &[usize]) -> Result<()> {
        self.pending.push(b'{');
        for (count, index) in shown.iter().enumerate() {
            let column = &self.definition.columns[*index];
            self.pending.extend((count > 0).then_some(b','));
            push_string(&mut self.pending, &column.name)?;
            self.pending.push(b':');
            if values[*index].is_null() {
                self.pending.extend(b"null");
            } else {
                self.text.clear();
                codec::write_text(values[*index], &column.ty, &self.time_zone, &mut self.text)?;
                push_string(&mut self.pending, &self.text)?;
            }
        }
        self.pending.push(b'}');
        Ok(())
    }

    fn spill(&mut self) -> Result<()> {
        self.spooled += self.pending.len();
        if self.spooled > CAPACITY / 2 {
            bail!(PROGRAM_LIMIT_EXCEEDED, "the shape has more than {} GB", CAPACITY >> 31);
        }
        if !self.pending.is_empty() {
            self.pieces.push(self.spool.write(&self.pending)?);
            self.pending.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Piece>> {
        self.spill().map(|()| self.pieces)
    }
}
