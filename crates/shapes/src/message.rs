//! Rows and their changes as Electric's messages.

use std::fmt::Write;

use freshet_repr::{Datum, Diff, Error, Result, Row, RowRef, Time, TimeZone, bail, codec};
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
    pending_messages: u32,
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
        let (time_zone, pending, pending_messages, pieces, spooled, text) = Default::default();
        Writer {
            definition,
            spool,
            headers,
            time_zone,
            pending,
            pending_messages,
            pieces,
            spooled,
            text,
        }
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

    /// The rows that one commit takes out of the shape and puts in, with those of one key together.
    /// The messages keep that order, so a replay gives the same ones however it is cut into batches.
    pub fn change(&mut self, updates: &[(RowRef<'_>, Diff)], key: &[usize]) -> Result<()> {
        let keyed = Vec::from_iter(updates.iter().map(|&(row, diff)| {
            let values = Vec::from_iter(row.iter());
            (Row::pack(key.iter().map(|column| values[*column])), row, diff)
        }));
        for updates in keyed.chunk_by(|a, b| a.0.iter().eq(b.0.iter())) {
            let find = |diff| updates.iter().find(|it| it.2 == diff);
            match (find(-1), find(1), updates.len()) {
                // Equal keys can be spelled differently, and the client knows only the spelling.
                (Some(old), Some(new), 2) if old.0 == new.0 => self.update(old.1, new.1, key)?,
                (old @ Some(_), new @ Some(_), 2)
                | (old @ Some(_), new, 1)
                | (old, new @ Some(_), 1) => {
                    old.map_or(Ok(()), |old| self.delete(old.1, key))?;
                    new.map_or(Ok(()), |new| self.recount(new.1, 0, 1))?;
                }
                _ => bail!(CARDINALITY_VIOLATION, "the key of a shape is not unique any more"),
            }
        }
        Ok(())
    }

    fn delete(&mut self, old: RowRef<'_>, key: &[usize]) -> Result<()> {
        let Definition { selected, is_full, .. } = self.definition;
        let is_keyed = key.iter().all(|column| selected.contains(column));
        let shown = if *is_full || !is_keyed { selected } else { key };
        self.put("delete", (old, 0), &Vec::from_iter(old.iter()), shown, None)
    }

    fn update(&mut self, old: RowRef<'_>, new: RowRef<'_>, key: &[usize]) -> Result<()> {
        let Definition { selected, is_full, .. } = self.definition;
        let (before, after) = (Vec::from_iter(old.iter()), Vec::from_iter(new.iter()));
        let differs = |it: &usize| Row::pack([before[*it]]) != Row::pack([after[*it]]);
        let changed = Vec::from_iter(selected.iter().copied().filter(differs));
        if changed.is_empty() {
            return Ok(());
        }
        let mut shown = selected.clone();
        shown.retain(|it| *is_full || key.contains(it) || changed.contains(it));
        self.put("update", (new, 0), &after, &shown, is_full.then_some((&*before, &*changed)))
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
        self.pending_messages += 1;
        if self.pending.len() >= PAGE_BYTES { self.spill() } else { Ok(()) }
    }

    fn key(&self, (row, copy): (RowRef<'_>, Diff), values: &[Datum<'_>]) -> Result<String> {
        let Definition { relation: [schema, name], columns, key, hides_key, .. } = self.definition;
        let mut text = format!("\"{}\".\"{}\"", schema.replace('.', ".."), name.replace('.', ".."));
        let digest = |bytes: &[u8]| hex::encode(&Sha256::digest(bytes)[..16]);
        let Some(key) = key else {
            return Ok(format!("{text}/\"{}\"/\"{copy}\"", digest(row.bytes())));
        };
        if *hides_key {
            let key = Row::pack(key.iter().map(|column| values[*column]));
            return Ok(format!("{text}/\"{}\"", digest(key.bytes())));
        }
        for column in key {
            if values[*column].is_null() {
                text += "/_";
                continue;
            }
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
            let messages = std::mem::take(&mut self.pending_messages);
            self.pieces.push(self.spool.write(&self.pending, messages)?);
            self.pending.clear();
        }
        Ok(())
    }

    /// For messages that are sent once, and so need not be kept.
    pub fn into_messages(self) -> Result<Vec<u8>> {
        let mut messages = Vec::new();
        for piece in self.pieces {
            if !self.spool.read(piece, &mut messages)? {
                bail!(SERIALIZATION_FAILURE, "the messages have just expired");
            }
        }
        messages.extend(self.pending);
        Ok(messages)
    }

    pub fn size(&self) -> usize {
        self.spooled + self.pending.len()
    }

    pub fn finish(mut self) -> Result<Vec<Piece>> {
        self.spill().map(|()| self.pieces)
    }
}
