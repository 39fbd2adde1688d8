//! Checking a commit's reads: first on its own thread, and the little that remains by the leader.

use std::time::Duration;

use freshet_repr::{Interrupt, Result, Time};
use freshet_storage::Batch;
use freshet_table::{Checker, TableRead};

use super::Commit;

/// How long the leader looks for one commit's conflicts.
const LEADER_TIME: Duration = Duration::from_millis(5);

impl Commit {
    fn checks(&mut self) -> impl Iterator<Item = &mut TableRead> {
        self.reads.values_mut().filter(|read| !read.is_empty())
    }

    /// Checks against the commits up to `now`, which are published.
    pub(super) fn check_published(
        &mut self,
        now: Time,
        interrupt: &Interrupt,
        patience: &Interrupt,
    ) -> Result<()> {
        for read in self.checks() {
            let checked = read.check_log(now, (Checker::Owner(patience), interrupt));
            checked.or_else(|error| interrupt.check().and(Err(error)))?;
        }
        self.snapshot.check()
    }

    /// Checks against all that `check_published` has not seen: the commits up to `published`, and
    /// the earlier ones of the same group. False if that is undecided.
    pub(super) fn check_remaining(&mut self, published: Time, batch: &Batch<'_>) -> Result<bool> {
        if self.checks().next().is_none() {
            return Ok(true);
        }
        let (never, patience) = (Interrupt::default(), Interrupt::default());
        patience.set_timeout(Some(LEADER_TIME));
        let checker = Checker::Leader(&patience);
        for read in self.checks() {
            let is_decided = !batch.has_bulk_write(read.shard.id)
                && read.check_log(published, (checker, &never))?
                && read.check_updates(&batch.pending(&read.shard), checker)?;
            if !is_decided {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
