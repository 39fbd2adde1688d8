//! Noticing that upstream has gone back in time, as after a restore from a disk snapshot.
//!
//! Its log then has other transactions at places that we have passed, and `START_REPLICATION` would skip
//! them. But its slot has gone back too. So a stream starts where the slot is, and must meet again the
//! last transaction that was applied here, and no other after that.

use freshet_repr::{Error, Result, error};
use serde::{Deserialize, Serialize};

use super::Lsn;
use super::message::Transaction;

/// This is a stored format.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub last: Option<Transaction>,
    /// The stream has had no other transaction after the last, up to here.
    pub until: Lsn,
}

/// The part of a stream that has been applied before.
pub struct Replay {
    history: History,
    /// Whether the last transaction is still to come.
    is_pending: bool,
}

pub fn gone_back() -> Error {
    error!(
        OBJECT_NOT_IN_PREREQUISITE_STATE,
        "upstream has gone back in time: it lacks changes that it has sent"
    )
    .with_hint("It may have been restored from a backup. Create the source anew.")
}

impl Replay {
    pub fn new(history: History, start: Lsn) -> Replay {
        Replay { history, is_pending: history.last.is_some_and(|it| it.commit >= start) }
    }

    pub fn meet(&mut self, transaction: Transaction) -> Result<()> {
        let History { last, until } = self.history;
        if Some(transaction) == last {
            self.is_pending = false;
        } else if transaction.commit < until
            && last.is_none_or(|it| transaction.commit >= it.commit)
        {
            return Err(gone_back());
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if self.is_pending { Err(gone_back()) } else { Ok(()) }
    }
}
