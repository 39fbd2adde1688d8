//! Removing the rows of an append-only table once their records are older than it retains.
//!
//! The ledger lists the table's row ids by the second of their records' timestamps. Under
//! `RETAIN ROWS FOR '1h'`, at 13:00:01 the entries up to 12:00:00 are due, and they come first in its section.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_repr::datetime::{SECOND, time_of, wall_clock};
use freshet_repr::{Datum, Result, Row, Time};
use freshet_storage::ReadAt;
use freshet_table::Intake;

use crate::SourceTable;
use freshet_table::ledger::{self, EXPIRIES, Entry, section_prefix};

/// At most so many row ids wait in memory, and so make an entry.
const MAX_UNNOTED: usize = 4096;
/// A step removes about so many rows at most, so that new records get their turn.
const MAX_REMOVALS: usize = 50_000;

pub struct Retention {
    table: Arc<SourceTable>,
    micros: u64,
    /// By second, the ids of the rows that the ledger does not have yet.
    unnoted: BTreeMap<u64, Vec<i64>>,
    unnoted_count: usize,
}

fn now() -> Time {
    time_of(wall_clock())
}

/// For a record's timestamp, in milliseconds. One without counts from its arrival.
pub fn second_of(timestamp: Option<i64>) -> u64 {
    timestamp.map_or_else(|| now() / SECOND as u64, |millis| millis.max(0) as u64 / 1000)
}

impl Retention {
    pub fn new(table: &Arc<SourceTable>, micros: u64) -> Retention {
        Retention { table: Arc::clone(table), micros, unnoted: BTreeMap::new(), unnoted_count: 0 }
    }

    pub fn is_due(&self, second: u64) -> bool {
        second < now().saturating_sub(self.micros) / SECOND as u64
    }

    pub fn add(&mut self, second: u64, row_id: i64, intake: &mut Intake<'_>) -> Result<()> {
        self.unnoted.entry(second).or_default().push(row_id);
        self.unnoted_count += 1;
        if self.unnoted_count < MAX_UNNOTED { Ok(()) } else { self.note(intake) }
    }

    /// Call it before the rows are committed.
    pub fn note(&mut self, intake: &mut Intake<'_>) -> Result<()> {
        self.unnoted_count = 0;
        std::mem::take(&mut self.unnoted).into_iter().try_for_each(|(second, ids)| {
            let (owner, key) = (self.table.owner(), &second.to_be_bytes());
            let value = &Vec::from_iter(ids.iter().flat_map(|id| id.to_be_bytes()));
            ledger::put_entry(
                intake,
                &Entry { owner, section: EXPIRIES, key, serial: ids[0], value },
            )
        })
    }

    /// For an intake that has committed all. Returns whether more rows may be due.
    pub fn remove_due(&self, intake: &mut Intake<'_>) -> Result<bool> {
        let (ledger, shard, mut removed) = (intake.host.ledger(), &self.table.shard, 0);
        let prefix = section_prefix(ledger, self.table.owner(), EXPIRIES);
        let mut scan = ledger.scan_prefix(ReadAt::committed(Time::MAX), prefix);
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            for update in chunk {
                let entry = Entry::read(update.row.as_ref())?;
                let is_due =
                    entry.key.try_into().is_ok_and(|it| self.is_due(u64::from_be_bytes(it)));
                if !is_due || removed >= MAX_REMOVALS {
                    return Ok(is_due);
                }
                for id in entry.value.as_chunks().0 {
                    let id = Row::pack([Datum::Int(i64::from_be_bytes(*id))]);
                    intake.set(shard, &shard.key_prefix(id.as_ref()), None)?;
                    removed += 1;
                }
                intake.set(ledger, &entry.prefix(ledger, 4), None)?;
            }
        }
        Ok(false)
    }
}
