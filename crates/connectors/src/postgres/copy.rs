//! Reading a leaf's rows upstream, within the snapshot of a survey.

use std::sync::Arc;

use freshet_catalog::source::Replica;
use freshet_repr::quote::{double_quote, quote_string};
use freshet_repr::{Arena, Datum, Result, Row, TimeZone, bail, error};
use freshet_table::Intake;

use super::apply::read_value;
use super::client::Client;
use super::leaf::Leaf;
use super::members::Follower;
use super::message::garbled;
use crate::rows::pick;
use crate::{Copied, SourceProgress, SourceTable};

/// A copy says how far it has got after so many rows.
const REPORT_ROWS: u64 = 4096;

/// A leaf that is locked, and has not changed since the snapshot.
pub struct Locked {
    pub leaf: Leaf,
    /// Those of the table, in its order.
    pub columns: String,
    /// What follows `FROM`.
    pub rows: String,
    /// The leaf's name, if the role may read it directly, and not only through the table above.
    name: Option<String>,
    pub estimate: Option<u64>,
}

/// A snapshot finds a table empty that has been rewritten since, and takes names as they are now.
pub fn lock(client: &mut Client, replica: &Replica, leaf: Leaf) -> Result<Locked> {
    let (Leaf { oid, file, .. }, root) = (&leaf, replica.oid);
    let changed = || {
        error!(
            SERIALIZATION_FAILURE,
            "upstream table \"{}\" has been altered since the snapshot", replica.name
        )
    };
    let facts = client.query(&format!(
        "SELECT oid::regclass, '{root}'::oid::regclass, has_any_column_privilege(oid, 'SELECT') OR oid = '{root}',
                coalesce(pg_get_partition_constraintdef(oid), 'true'), reltuples::int8
         FROM pg_class WHERE oid = '{oid}' AND pg_relation_filenode(oid) IS NOT NULL"
    ))?;
    let Some([Some(name), Some(root), Some(is_granted), Some(bounds), Some(estimate)]) =
        facts.first().map(Vec::as_slice)
    else {
        return Err(changed());
    };
    let direct = (is_granted == "t").then(|| name.clone());
    let rows = match &direct {
        Some(name) => format!("ONLY {name}"),
        None => format!("{root} WHERE tableoid = '{oid}' AND ({bounds})"),
    };
    // A Freshet's snapshot has its catalog too.
    let followed = leaf.columns.iter().filter(|it| it.followed.is_some() && !client.is_freshet);
    let named = String::from_iter(followed.map(|it| {
        let (number, name) = (it.number, quote_string(&it.name));
        format!(" AND (pg_identify_object_as_address('pg_class'::regclass, '{oid}', {number})).object_names[3] = {name}")
    }));
    let is_same = format!(
        "SELECT '{oid}'::oid::regclass::text = {} AND pg_relation_filenode('{oid}'::oid) = '{file}'::oid{named}",
        quote_string(name)
    );
    if client.value(&format!("SELECT FROM {rows} LIMIT 0; {is_same}"), 0)?.as_deref() != Some("t") {
        return Err(changed());
    }
    let columns =
        Vec::from_iter(replica.columns.iter().map(|it| double_quote(&it.name))).join(", ");
    Ok(Locked { columns, rows, name: direct, estimate: estimate.parse().ok(), leaf })
}

/// The inner error is that of a value which cannot be read. If the table `is_empty`, no key is looked up.
pub fn copy(
    client: &mut Client,
    Locked { leaf, columns, rows, name, .. }: &Locked,
    (follower, is_empty): (&mut Follower, bool),
    intake: &mut Intake<'_>,
    (progress, copied): (&SourceProgress, &mut Copied),
) -> Result<Result<()>> {
    client.start_query(
        &match name.as_ref().filter(|_| !columns.is_empty() && !client.is_freshet) {
            Some(name) => format!("COPY {name} ({columns}) TO STDOUT"),
            None => format!("COPY (SELECT {columns} FROM {rows}) TO STDOUT"),
        },
    )?;
    let (table, mut reader) = (Arc::clone(&follower.table), LineReader::default());
    let (named, needs_identity) =
        (leaf.identity_in(&follower.replica), table.key.is_empty() || !is_empty);
    loop {
        let row = match client.receive()? {
            (b'd', line) => match reader.read(line, &table)? {
                Ok(row) => row,
                Err(cause) => return Ok(Err(cause)),
            },
            (b'Z', _) => return Ok(Ok(())),
            _ => continue,
        };
        let identity = if needs_identity { pick(row.as_ref(), &named) } else { Row::default() };
        if follower.group(leaf.oid).insert(intake, identity.as_ref(), row, is_empty)? {
            follower.resolve_clash(leaf.oid, &table.shard.key_prefix(identity.as_ref()), intake)?;
        }
        copied.rows += 1;
        if copied.rows % REPORT_ROWS == 0 {
            progress.set_copied(table.owner(), Some(*copied));
        }
    }
}

/// Reads the text format as `COPY TO` writes it.
#[derive(Default)]
struct LineReader {
    arena: Arena,
    unescaped: Vec<u8>,
    row: Row,
}

impl LineReader {
    fn read(&mut self, line: &[u8], table: &SourceTable) -> Result<Result<Row>> {
        self.arena.reset();
        self.row.clear();
        let mut fields = line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == b'\t');
        let has_escapes = memchr::memchr(b'\\', line).is_some();
        for column in &table.columns {
            let value = match fields.next().ok_or_else(|| garbled("a row"))? {
                b"\\N" => Ok(Datum::Null),
                field if has_escapes => {
                    unescape(field, &mut self.unescaped);
                    read_value(&self.unescaped, column, &self.arena, &TimeZone::UTC)
                }
                field => read_value(field, column, &self.arena, &TimeZone::UTC),
            };
            match value {
                Ok(value) => self.row.push(value),
                Err(cause) if column.ty.user_types().is_empty() => return Ok(Err(cause)),
                // Labels are written as they are now, whatever the snapshot.
                Err(cause) => bail!(SERIALIZATION_FAILURE, "{cause}"),
            }
        }
        Ok(Ok(self.row.clone()))
    }
}

fn unescape(field: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let mut bytes = field.iter().copied();
    while let Some(byte) = bytes.next() {
        out.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'b') => 8,
            Some(b't') => 9,
            Some(b'n') => 10,
            Some(b'v') => 11,
            Some(b'f') => 12,
            Some(b'r') => 13,
            Some(other) => other,
        });
    }
}
