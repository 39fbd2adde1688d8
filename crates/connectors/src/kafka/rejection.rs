//! The records that a table could not take, which the ledger keeps.

use std::sync::Arc;

use freshet_repr::{Datum, Error, Result, Row, RowRef, Time};
use freshet_storage::{ReadAt, Shard};
use freshet_table::Intake;
use rdkafka::Message;
use rdkafka::message::BorrowedMessage;

use freshet_table::ledger::{self, Entry, REJECTIONS, section_prefix};

/// A record that a table could not take.
pub struct Rejection {
    pub partition: i32,
    pub offset: i64,
    pub reason: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

impl Rejection {
    /// Those of a table, at a time that the caller holds. `each` may fail to stop it.
    pub fn visit(
        ledger: &Arc<Shard>,
        table: u64,
        time: Time,
        mut each: impl FnMut(Rejection) -> Result<()>,
    ) -> Result<()> {
        let mut scan =
            ledger.scan_prefix(ReadAt::committed(time), section_prefix(ledger, table, REJECTIONS));
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            for update in chunk {
                let entry = Entry::read(update.row.as_ref())?;
                let mut parts = RowRef::from_bytes(entry.value).iter();
                let mut next = || {
                    if let Some(Datum::Bytes(bytes)) = parts.next() {
                        Some(bytes.to_vec())
                    } else {
                        None
                    }
                };
                let reason = String::from_utf8_lossy(&next().unwrap_or_default()).replace('\0', "");
                let partition = entry.key.try_into().map_or(-1, i32::from_be_bytes);
                each(Rejection {
                    partition,
                    offset: entry.serial,
                    reason,
                    key: next(),
                    value: next(),
                })?;
            }
        }
        Ok(())
    }
}

pub fn reject(
    owner: u64,
    record: &BorrowedMessage<'_>,
    reason: &Error,
    intake: &mut Intake<'_>,
) -> Result<()> {
    let reason =
        reason.detail.as_ref().map_or(reason.to_string(), |detail| format!("{reason}: {detail}"));
    let parts = [Some(reason.as_bytes()), record.key(), record.payload()];
    let value = Row::pack(parts.map(|part| part.map_or(Datum::Null, Datum::Bytes)));
    let (key, serial) = (&record.partition().to_be_bytes(), record.offset());
    ledger::put_entry(
        intake,
        &Entry { owner, section: REJECTIONS, key, serial, value: value.bytes() },
    )
}
