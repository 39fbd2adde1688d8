//! Passing a row on to its next writer while the commit that has changed it is being synced.
//!
//! Session 1 has set `n = 2`, and its commit has its place in the order. Session 2 waits with
//! `UPDATE t SET n = n + 1 WHERE k = 7`, which would change one row whether or not that sync succeeds.
//! So it takes the *offer* of the new row, writes `n = 3` and answers. Session 1 holds its lock until
//! the end as ever, which keeps out everybody else, also if session 2 rolls back. Session 2 waits for
//! the sync before it could show anything of the row, and cannot commit if that has failed.

use freshet_repr::{Row, Time};
use freshet_storage::TableWrite;

use super::{Locks, Owner, Target};

/// A commit that changes more rows offers none.
const MAX_CHANGES: usize = 16;

pub struct Offer {
    pub owner: Owner,
    /// Of its commit.
    pub time: Time,
    pub row: Row,
    pub taker: Option<Owner>,
}

/// The rows that one commit updates in place.
#[derive(Default)]
pub struct Offers(Vec<(Target, Row)>);

impl Locks {
    pub fn offers_of(&self, writes: &[TableWrite]) -> Offers {
        if writes.iter().map(|it| it.changes.len()).sum::<usize>() > MAX_CHANGES {
            return Offers::default();
        }
        let changes = writes.iter().flat_map(|it| it.changes.iter().map(|row| (&it.shard, row)));
        let offers = changes.filter_map(|(shard, change)| {
            let row = shard.to_build_on(change.old.as_ref().and(change.new.as_ref())?)?;
            Some((Target::Row(shard.id, self.hash((shard.id, &change.key[..]))), row))
        });
        Offers(offers.collect())
    }

    /// For commits that only the disk can still fail, each with its owner and time.
    pub fn offer(&self, commits: impl IntoIterator<Item = (Owner, Time, Offers)>) {
        let mut state = self.state.lock();
        for (owner, time, Offers(rows)) in commits {
            for (target, row) in rows {
                state.offer(target, Offer { owner, time, row, taker: None });
            }
        }
    }
}
