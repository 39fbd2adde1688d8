//! The stored keys and values. Fixed-width numbers are big-endian, so that they sort.
//!
//! | Family    | Key                          | Value                                         |
//! |-----------|------------------------------|-----------------------------------------------|
//! | `default` | `c` object                   | a catalog entry                               |
//! | `default` | `f` object, time             | where a dataflow has saved its state, as one build reads it |
//! | `default` | `j`                          | the first sector of the journal that is not in here |
//! | `default` | `k` name                     | a note of the server's, such as a replication slot |
//! | `default` | `n`                          | clock lease, next id, number of starts        |
//! | `default` | `q` counter                  | a sequence's last value, whether it was given |
//! | `default` | `s` shard `b`                | samples of how much has been logged           |
//! | `default` | `s` shard `d`                | the descriptor; a shard without one is garbage |
//! | `default` | `s` shard `f`                | a time, and the view's plan up to then        |
//! | `default` | `s` shard `g` stamp          | a stage: 0 and its heap, or the time of its commit |
//! | `default` | `s` shard `h` time           | the heap that a truncation started            |
//! | `default` | `s` shard `i`                | the label of a derived shard, which has no descriptor |
//! | `default` | `s` shard `m` member, time   | until when it is a member of this union, and its columns |
//! | `default` | `s` shard `p`                | upper, row count                              |
//! | `default` | `s` shard `r`                | the time at which a view got its present plan |
//! | `default` | `s` shard `s`                | since                                         |
//! | `default` | `s` shard `t`                | statistics of its rows                        |
//! | `default` | `s` shard `v`                | the time from which the descriptor is valid   |
//! | `default` | `s` shard `x`                | empty; marks a view that wrote ahead of upper |
//! | `default` | `w`                          | the number of the last sync                   |
//! | `rows`    | heap, key, !stamp (a table)  | 1 and the row, or 0 for a deletion            |
//! | `rows`    | shard, tag, row, end, !time (a view) | the diff                              |
//! | `log`     | shard, 0, time, sequence     | 0 and a chunk; 1 and the stamp of a stage; 3, a truncation; 4, an event and a member; or 5 and a run |
//! | `log`     | shard, 1, stamp, sequence    | 0 and a chunk                                 |
//!
//! A stamp is the time of the commit, or the number of the stage, that wrote the version. A tag is
//! 0 for an error and 1 for a row. A chunk repeats: tag, diff, length, row. That of a table has 2 in
//! place of 0, then how its rows' keys are made: their generation, a count, and as many places.
//! A run stands for several entries, under the key of the last. It repeats: time, sequence, length, value.
//! An open stage in a shard's first heap may have an empty value. A member's column is its place
//! plus 1, then the length and bytes of its missing value; both numbers are 0 if there is none.

use freshet_repr::{
    Diff, END_OF_ROW, Error, ObjectId, Result, Row, RowRef, ShardId, Time, Update, error,
};

use crate::heap::HeapId;
use crate::union::{MemberEvent, MemberId, MemberRecord};
use crate::version::KeyForm;

pub const CATALOG: u8 = b'c';
pub const STATE: u8 = b'f';
pub const JOURNAL: u8 = b'j';
pub const NOTE: u8 = b'k';
pub const COUNTERS: u8 = b'n';
pub const SEQUENCE: u8 = b'q';
pub const SHARD: u8 = b's';
pub const SYNC: u8 = b'w';

pub const BACKLOG: u8 = b'b';
pub const DESCRIPTOR: u8 = b'd';
pub const FORMER_PLAN: u8 = b'f';
pub const STAGE: u8 = b'g';
pub const HEAP: u8 = b'h';
pub const LABEL: u8 = b'i';
pub const MEMBER: u8 = b'm';
pub const PROGRESS: u8 = b'p';
pub const REDEFINED: u8 = b'r';
pub const SINCE: u8 = b's';
pub const STATISTICS: u8 = b't';
pub const VALID_FROM: u8 = b'v';
pub const SPILLED: u8 = b'x';

pub const ERROR_TAG: u8 = 0;
pub const ROW_TAG: u8 = 1;
pub const DELETED: u8 = 0;

const CHUNK: u8 = 0;
const STAGE_POINTER: u8 = 1;
const KEYED_CHUNK: u8 = 2;
pub const TRUNCATION: u8 = 3;
const MEMBER_EVENT: u8 = 4;
const RUN: u8 = 5;
/// A chunk is closed once it has this many bytes.
const CHUNK_BYTES: usize = 128 << 10;

pub fn damaged(what: &str) -> Error {
    error!(DATA_CORRUPTED, "the data folder is damaged: {what} cannot be read")
}

pub fn numbers(values: &[u64]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

pub fn read_numbers<const N: usize>(bytes: &[u8]) -> Result<[u64; N]> {
    match bytes.as_chunks::<8>() {
        (chunks, []) if chunks.len() == N => {
            Ok(std::array::from_fn(|index| u64::from_be_bytes(chunks[index])))
        }
        _ => Err(damaged("a number")),
    }
}

pub fn push_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn take_varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let Some(byte) = bytes.split_off_first() else { break };
        value |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Ok(value);
        }
    }
    Err(damaged("a number"))
}

pub fn push_diff(out: &mut Vec<u8>, diff: Diff) {
    push_varint(out, ((diff << 1) ^ (diff >> 63)) as u64);
}

pub fn take_diff(bytes: &mut &[u8]) -> Result<Diff> {
    take_varint(bytes).map(|zigzag| (zigzag >> 1) as Diff ^ -((zigzag & 1) as Diff))
}

pub fn catalog_key(id: ObjectId) -> Vec<u8> {
    [&[CATALOG][..], &id.0.to_be_bytes()].concat()
}

pub fn record_prefix(shard: ShardId) -> Vec<u8> {
    [&[SHARD][..], &shard.0.to_be_bytes()].concat()
}

pub fn record_key(shard: ShardId, record: u8) -> Vec<u8> {
    [&record_prefix(shard)[..], &[record]].concat()
}

/// For the records of which a shard has many.
pub fn timed_key(shard: ShardId, record: u8, time: Time) -> Vec<u8> {
    [&record_key(shard, record)[..], &time.to_be_bytes()].concat()
}

pub fn member_key(union: ShardId, member: MemberId) -> Vec<u8> {
    [record_key(union, MEMBER), numbers(&[member.shard.0, member.from])].concat()
}

pub fn read_member_id(bytes: &[u8]) -> Result<MemberId> {
    read_numbers(bytes).map(|[shard, from]| MemberId { shard: ShardId(shard), from })
}

pub fn member_value(MemberRecord { until, columns }: &MemberRecord) -> Vec<u8> {
    let mut value = numbers(&[*until]);
    for (place, missing) in columns {
        let missing = missing.as_ref().map_or(&[][..], Row::bytes);
        push_varint(&mut value, place.wrapping_add(1) as u64);
        push_varint(&mut value, missing.len() as u64);
        value.extend_from_slice(missing);
    }
    value
}

pub fn read_member_value(mut value: &[u8]) -> Result<MemberRecord> {
    let [until] = read_numbers(value.split_off(..8).unwrap_or_default())?;
    let mut columns = Vec::new();
    while !value.is_empty() {
        let place = (take_varint(&mut value)? as usize).wrapping_sub(1);
        let length = take_varint(&mut value)? as usize;
        let missing = value.split_off(..length).ok_or_else(|| damaged("a member of a union"))?;
        columns.push((place, (length > 0).then(|| RowRef::from_bytes(missing).to_row())));
    }
    Ok(MemberRecord { until, columns })
}

pub fn member_entry(member: MemberId, event: MemberEvent) -> Vec<u8> {
    [&[MEMBER_EVENT, event as u8][..], &numbers(&[member.shard.0, member.from])].concat()
}

pub fn log_prefix(shard: ShardId) -> Vec<u8> {
    shard.0.to_be_bytes().to_vec()
}

/// What the `rows` keys of all rows whose key starts with `key` start with.
pub fn row_prefix(heap: HeapId, key: &[u8]) -> Vec<u8> {
    [&heap.0.to_be_bytes(), key].concat()
}

/// The newest version of a key sorts first.
pub fn version_key(heap: HeapId, key: &[u8], stamp: Time) -> Vec<u8> {
    let mut stored = Vec::with_capacity(key.len() + 16);
    set_version_key(&mut stored, heap, key, stamp);
    stored
}

#[inline]
pub fn set_version_key(stored: &mut Vec<u8>, heap: HeapId, key: &[u8], stamp: Time) {
    stored.clear();
    stored.extend_from_slice(&heap.0.to_be_bytes());
    stored.extend_from_slice(key);
    stored.extend_from_slice(&(!stamp).to_be_bytes());
}

#[inline]
pub fn split_version_key(stored: &[u8]) -> Result<(&[u8], Time)> {
    let parts = stored.get(8..).and_then(|rest| rest.split_last_chunk::<8>());
    let (key, stamp) = parts.ok_or_else(|| damaged("the key of a row"))?;
    Ok((key, !u64::from_be_bytes(*stamp)))
}

/// What all versions of a row share.
pub fn without_stamp(stored: &[u8]) -> &[u8] {
    &stored[..stored.len().saturating_sub(8)]
}

fn tag(is_error: bool) -> u8 {
    if is_error { ERROR_TAG } else { ROW_TAG }
}

/// The key of a view's row. Errors sort first, so a scan fails before it returns anything. A view
/// can gain columns, and the end keeps a former row from being a prefix of a later one.
pub fn view_key(is_error: bool, row: RowRef<'_>) -> Vec<u8> {
    [&[tag(is_error)], row.bytes(), &[END_OF_ROW]].concat()
}

/// The order of [`view_key`].
pub fn view_order(a: &Update, b: &Update) -> std::cmp::Ordering {
    let (first, second) = (a.row.bytes(), b.row.bytes());
    let common = first.len().min(second.len());
    let next = |row: &[u8]| row.get(common).copied().unwrap_or(END_OF_ROW);
    let start = (!a.is_error, &first[..common]).cmp(&(!b.is_error, &second[..common]));
    start.then_with(|| next(first).cmp(&next(second)))
}

pub fn split_view_key(key: &[u8]) -> Result<(bool, RowRef<'_>)> {
    let [tag, row @ .., END_OF_ROW] = key else { return Err(damaged("the key of a row")) };
    Ok((*tag == ERROR_TAG, RowRef::from_bytes(row)))
}

/// The least key above all that start with `prefix`, which never consists of 0xff alone.
pub fn prefix_end(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while end.pop_if(|byte| *byte == 0xff).is_some() {}
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

/// The two parts of a shard's log.
#[derive(Clone, Copy)]
pub enum Log {
    ByTime = 0,
    ByStage = 1,
}

pub fn log_key(shard: ShardId, log: Log, time: Time, sequence: u64) -> Vec<u8> {
    let (time, sequence) = (time.to_be_bytes(), sequence.to_be_bytes());
    [&shard.0.to_be_bytes()[..], &[log as u8], &time, &sequence].concat()
}

/// The time or stamp, and the sequence number.
pub fn split_log_key(stored: &[u8]) -> Result<[u64; 2]> {
    read_numbers(stored.get(9..).unwrap_or_default())
}

/// Whether two keys are in one part of one shard's log.
pub fn is_same_log(a: &[u8], b: &[u8]) -> bool {
    a.get(..9) == b.get(..9)
}

pub fn push_to_run(run: &mut Vec<u8>, key: &[u8], value: &[u8]) -> Result<()> {
    let [time, sequence] = split_log_key(key)?;
    run.extend(run.is_empty().then_some(RUN));
    [time, sequence, value.len() as u64].into_iter().for_each(|it| push_varint(run, it));
    run.extend_from_slice(value);
    Ok(())
}

/// Shows `each` the time, sequence number and value of what a stored entry stands for, and whether
/// that is its last, for as long as it returns true.
pub fn visit_log_entries(
    (key, value): (&[u8], &[u8]),
    mut each: impl FnMut((Time, u64), &[u8], bool) -> Result<bool>,
) -> Result<bool> {
    let Some(mut run) = value.strip_prefix(&[RUN]) else {
        return each(split_log_key(key)?.into(), value, true);
    };
    while !run.is_empty() {
        let place = (take_varint(&mut run)?, take_varint(&mut run)?);
        let length = take_varint(&mut run)? as usize;
        let value = run.split_off(..length).ok_or_else(|| damaged("a run in the log"))?;
        if !each(place, value, run.is_empty())? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub fn stage_pointer(stamp: Time) -> Vec<u8> {
    [&[STAGE_POINTER][..], &stamp.to_be_bytes()].concat()
}

/// Encodes updates of one time, each with whether it is an error, as log values of bounded size.
pub fn chunks<'a>(
    key_form: Option<&KeyForm>,
    updates: impl Iterator<Item = (bool, &'a Row, Diff)>,
) -> impl Iterator<Item = Vec<u8>> {
    let mut updates = updates.peekable();
    std::iter::from_fn(move || {
        updates.peek()?;
        let mut chunk = Vec::with_capacity(64);
        chunk.push(if key_form.is_some() { KEYED_CHUNK } else { CHUNK });
        if let Some(KeyForm { generation, places }) = key_form {
            push_varint(&mut chunk, *generation);
            push_varint(&mut chunk, places.len() as u64);
            places.iter().for_each(|place| push_varint(&mut chunk, *place as u64));
        }
        while chunk.len() < CHUNK_BYTES {
            let Some((is_error, row, diff)) = updates.next() else { break };
            chunk.push(tag(is_error));
            push_diff(&mut chunk, diff);
            push_varint(&mut chunk, row.bytes().len() as u64);
            chunk.extend_from_slice(row.bytes());
        }
        Some(chunk)
    })
}

pub enum LogEntry {
    Updates(Chunk),
    Stage(Time),
    Truncation,
    Member(MemberId, MemberEvent),
}

/// Logged updates, with their rows as they are stored.
pub struct Chunk {
    /// `None` for a view.
    key_form: Option<KeyForm>,
    pub updates: Vec<Update>,
}

impl Chunk {
    /// The stored keys of the updates that `is_wanted` is true of.
    pub fn keys(&self, is_wanted: impl Fn(&Update) -> bool) -> impl Iterator<Item = Vec<u8>> {
        let wanted = self.updates.iter().filter(move |update| is_wanted(update));
        wanted.map(|update| match &self.key_form {
            Some(form) => form.key_of(update.row.as_ref()),
            None => view_key(update.is_error, update.row.as_ref()),
        })
    }
}

fn take_key_form(bytes: &mut &[u8]) -> Result<KeyForm> {
    let (generation, count) = (take_varint(bytes)?, take_varint(bytes)?);
    let places = (0..count).map(|_| take_varint(bytes).map(|place| place as usize));
    Ok(KeyForm { generation, places: places.collect::<Result<_>>()? })
}

pub fn read_log_entry(value: &[u8], time: Time) -> Result<LogEntry> {
    match value.split_first() {
        Some((&STAGE_POINTER, stamp)) => read_numbers(stamp).map(|[stamp]| LogEntry::Stage(stamp)),
        Some((&TRUNCATION, [])) => Ok(LogEntry::Truncation),
        Some((&MEMBER_EVENT, [event @ 0..=2, member @ ..])) => {
            let events = [MemberEvent::Joined, MemberEvent::Changed, MemberEvent::Left];
            Ok(LogEntry::Member(read_member_id(member)?, events[usize::from(*event)]))
        }
        Some((kind @ &(CHUNK | KEYED_CHUNK), mut rest)) => {
            let key_form = (*kind == KEYED_CHUNK).then(|| take_key_form(&mut rest)).transpose()?;
            let mut updates = Vec::new();
            while let Some(tag) = rest.split_off_first() {
                let diff = take_diff(&mut rest)?;
                let length = take_varint(&mut rest)? as usize;
                let row = rest.split_off(..length).ok_or_else(|| damaged("a logged row"))?;
                let row = RowRef::from_bytes(row).to_row();
                updates.push(Update { time, is_error: *tag == ERROR_TAG, row, diff });
            }
            Ok(LogEntry::Updates(Chunk { key_form, updates }))
        }
        _ => Err(damaged("a log entry")),
    }
}
