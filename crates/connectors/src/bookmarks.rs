//! Where readers outside any transaction have got to, so that they can go on after a restart.
//!
//! A bookmark is a key and a value in the ledger, whose meaning only its reader knows. A shape has
//! two: what it asks for, and the time from which its relation's history gives its messages again.

use std::sync::Arc;

use freshet_catalog::builtin::LEDGER;
use freshet_repr::{Result, Time};
use freshet_storage::{ReadAt, Shard};
use freshet_table::Intake;

use crate::Host;
use freshet_table::ledger::{Entry, put_entry, section_prefix};

const BOOKMARKS: i64 = -8;

pub type Key = Vec<u8>;

/// In the order of their keys.
pub fn all(ledger: &Arc<Shard>) -> Result<Vec<(Key, Vec<u8>)>> {
    let prefix = section_prefix(ledger, LEDGER.0, BOOKMARKS);
    let (mut scan, mut all) =
        (ledger.scan_prefix(ReadAt::committed(Time::MAX), prefix), Vec::new());
    while let Some(chunk) = scan.next_chunk(|_| false)? {
        for update in chunk {
            let Entry { key, value, .. } = Entry::read(update.row.as_ref())?;
            all.push((key.to_owned(), value.to_owned()));
        }
    }
    Ok(all)
}

/// In one commit. `None` removes a bookmark. No two threads may set the same one at once.
pub fn set(host: &dyn Host, changes: &[(Key, Option<Vec<u8>>)]) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let (ledger, mut intake) = (host.ledger(), Intake::new(host));
    for (key, value) in changes {
        let entry = Entry { owner: LEDGER.0, section: BOOKMARKS, key, serial: 0, value: &[] };
        match value {
            Some(value) => put_entry(&mut intake, &Entry { value, ..entry })?,
            None => drop(intake.set(ledger, &entry.prefix(ledger, 4), None)?),
        }
    }
    intake.commit()
}
