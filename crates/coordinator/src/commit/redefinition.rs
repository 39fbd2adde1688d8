//! A commit that gives materialized views other plans.
//!
//! Their shards must be complete up to the commit's time before it is written. After a crash only
//! the new plans are left, and those cannot tell what the views held at earlier times.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::{Item, Operation};
use freshet_repr::{Interrupt, Result, Time};

use super::group::Group;
use super::{Commit, Priority};
use crate::{Collection, Coordinator};

/// How long other commits are held back for a view's last step. It doubles with each try.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A view that has never been built, and is not within this time, starts afresh.
const FIRST_BUILD: Duration = Duration::from_secs(10);

impl Commit {
    pub(super) fn redefined_views(&self) -> Vec<Arc<Collection>> {
        let view = |operation: &Operation| {
            let Operation::Replace(after) = operation else { return None };
            let before = &self.snapshot.catalog().get(after.id)?.item;
            let Item::MaterializedView(view) = before else { return None };
            self.snapshot
                .collection(view.view.collection)
                .filter(|_| after.item.is_repinned(before))
        };
        self.operations.iter().filter_map(view).cloned().collect()
    }
}

/// False if `view` is still on its way to `time` at the deadline.
fn has_come_to_rest(
    view: &Collection,
    time: Time,
    deadline: Option<Instant>,
    interrupt: &Interrupt,
) -> Result<bool> {
    let is_readable = view.await_time(time, deadline, interrupt).unwrap_or(true);
    interrupt.check().map(|()| is_readable || view.is_dropped() || !view.is_built())
}

impl Coordinator {
    pub(super) fn commit_redefinitions(
        self: &Arc<Self>,
        mut commit: Commit,
        views: &[Arc<Collection>],
        priority: Option<&Priority>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        let (mut pause, first_build) = (FIRST_PAUSE, Instant::now() + FIRST_BUILD);
        'tries: loop {
            for view in views {
                let deadline = (!view.is_built()).then_some(first_build);
                has_come_to_rest(view, self.now(), deadline, interrupt)?;
            }
            commit.check_published(self.now(), interrupt)?;
            let _turn = priority.is_none().then(|| self.take_priority(interrupt)).transpose()?;
            let mut group = Group::new(self);
            let (time, deadline) = (group.reserve_time()?, Instant::now() + pause);
            for view in views {
                if !has_come_to_rest(view, time - 1, Some(deadline), interrupt)? {
                    pause = LONGEST_PAUSE.min(2 * pause);
                    continue 'tries;
                }
            }
            return super::or_abort(|| group.add(commit).and(group.write()));
        }
    }
}
