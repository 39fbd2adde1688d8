//! The keys whose newest record has been rejected. While a table has any, its readers are warned.

use std::sync::Arc;

use freshet_repr::{Result, RowRef, Time};
use freshet_storage::{ReadAt, Shard};
use freshet_table::Intake;
use freshet_table::ledger::{Entry, OUTDATED_KEYS, section_prefix};
use sha2::{Digest, Sha256};

use crate::Host;

pub struct OutdatedKeys {
    owner: u64,
    count: u64,
    /// Since when there have been any.
    pub since: Option<Time>,
}

impl OutdatedKeys {
    pub fn load(ledger: &Arc<Shard>, owner: u64) -> Result<OutdatedKeys> {
        let mut keys = OutdatedKeys { owner, count: 0, since: None };
        let prefix = section_prefix(ledger, owner, OUTDATED_KEYS);
        let mut scan = ledger.scan_prefix(ReadAt::committed(Time::MAX), prefix);
        while let Some(chunk) = scan.next_chunk(|_| false)? {
            keys.count += chunk.len() as u64;
            if let Some(first) = chunk.first() {
                let value = Entry::read(first.row.as_ref())?.value;
                keys.since = value.try_into().ok().map(Time::from_be_bytes);
            }
        }
        Ok(keys)
    }

    pub(crate) fn announce(&self, host: &dyn Host) {
        host.set_stalled(self.owner, self.since);
    }

    /// After each record of `key`.
    pub(crate) fn set(
        &mut self,
        key: RowRef<'_>,
        is_outdated: bool,
        host: &dyn Host,
        intake: &mut Intake<'_>,
    ) -> Result<()> {
        if !is_outdated && self.count == 0 {
            return Ok(());
        }
        let since = self.since.unwrap_or_else(|| host.new_stamp());
        let (key, value) = (&Sha256::digest(key.bytes())[..], &since.to_be_bytes());
        let entry = Entry { owner: self.owner, section: OUTDATED_KEYS, key, serial: 0, value };
        let (ledger, row) = (host.ledger(), is_outdated.then(|| entry.row()));
        let was_outdated = intake.set(ledger, &entry.prefix(ledger, 4), row)?.is_some();
        self.count = self.count + u64::from(is_outdated) - u64::from(was_outdated);
        let since = (self.count > 0).then_some(since);
        if std::mem::replace(&mut self.since, since) != since {
            self.announce(host);
        }
        Ok(())
    }
}
