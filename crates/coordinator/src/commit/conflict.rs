//! Checking a commit's reads: first on its own thread, and the little that remains by the leader.

use std::time::Duration;

use freshet_repr::{Interrupt, Result, Time};
use freshet_storage::{Batch, TableWrite};
use freshet_table::{Checker, TableRead};

use super::Commit;

/// How long the leader looks for one commit's conflicts.
const LEADER_TIME: Duration = Duration::from_millis(5);

impl Commit {
    /// Each read that can conflict, with the write that counts as a read too and its snapshot's
    /// time.
    fn checks(&mut self) -> impl Iterator<Item = (&mut TableRead, Option<(&TableWrite, Time)>)> {
        let (writes, time) = (&self.writes, self.snapshot.time());
        self.reads.iter_mut().filter_map(move |(id, read)| {
            let write = writes.iter().find(|it| it.shard.id == *id);
            (write.is_some() || !read.is_empty()).then_some((read, write.map(|it| (it, time))))
        })
    }

    /// Checks against the commits up to `now`, which are published.
    pub(super) fn check_published(
        &mut self,
        now: Time,
        interrupt: &Interrupt,
        patience: &Interrupt,
    ) -> Result<()> {
        for (read, write) in self.checks() {
            let checked = read.check_log(write, now, (Checker::Owner(patience), interrupt));
            checked.or_else(|error| interrupt.check().and(Err(error)))?;
        }
        self.snapshot.check()
    }

    /// Checks against all that `check_published` has not seen: the commits up to `published`, and
    /// the earlier ones of the same group. False if that is undecided.
    pub(super) fn check_remaining(&mut self, published: Time, batch: &Batch<'_>) -> Result<bool> {
        let (never, patience) = (Interrupt::default(), Interrupt::default());
        patience.set_timeout(Some(LEADER_TIME));
        let checker = Checker::Leader(&patience);
        for (read, write) in self.checks() {
            let is_decided = !batch.has_bulk_write(read.shard.id)
                && read.check_log(write, published, (checker, &never))?
                && read.check_updates(write, &batch.pending(&read.shard), checker)?;
            if !is_decided {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
