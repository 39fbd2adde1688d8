//! The holders and waiters of each target, and the cycles among them.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::thread::{self, Thread};

use foldhash::HashMap;
use freshet_repr::datetime::wall_clock;
use smallvec::SmallVec;

use super::bulk::Bulk;
use super::offer::Offer;
use super::precedence::Claim;
use super::{LockStatus, Mode, Owner, Target};

#[derive(Default)]
pub struct State {
    pub queues: HashMap<Target, Queue>,
    waiting: HashMap<Owner, Target>,
    /// Oldest first.
    pub bulks: HashMap<Owner, Vec<Bulk>>,
    pub claims: Vec<Claim>,
}

#[derive(Default)]
pub struct Queue {
    /// One owner may be there several times.
    pub holders: SmallVec<[(Owner, Mode); 2]>,
    waiters: VecDeque<Waiter>,
    /// It ends with its owner's lock.
    pub offer: Option<Offer>,
}

struct Waiter {
    owner: Owner,
    mode: Mode,
    since: i64,
    thread: Thread,
    takes_offer: bool,
}

impl Queue {
    fn holders_against(&self, owner: Owner, mode: Mode) -> impl Iterator<Item = Owner> {
        let is_against = move |it: &&(Owner, Mode)| it.0 != owner && it.1.conflicts_with(mode);
        self.holders.iter().filter(is_against).map(|(holder, _)| *holder)
    }

    /// Those of the first `count` waiters that go before `mode`. As in PostgreSQL, a row that can be
    /// shared with its holders is shared at once.
    fn waiters_against(&self, count: usize, mode: Mode) -> impl Iterator<Item = Owner> {
        let count = if matches!(mode, Mode::Row(_)) { 0 } else { count };
        let earlier = self.waiters.range(..count);
        earlier.filter(move |it| it.mode.conflicts_with(mode)).map(|it| it.owner)
    }

    pub fn is_free(&self, owner: Owner, mode: Mode) -> bool {
        self.is_free_at(self.waiters.len(), owner, mode)
    }

    fn is_free_at(&self, place: usize, owner: Owner, mode: Mode) -> bool {
        self.holders_against(owner, mode).chain(self.waiters_against(place, mode)).next().is_none()
    }

    /// Only the first in the queue can, so that those who need the sync get their turn.
    fn hand_over(&mut self, waiting: &mut HashMap<Owner, Target>) {
        if let Some(&Waiter { owner, mode, takes_offer: true, .. }) = self.waiters.front()
            && let Some(Offer { owner: former, taker: None, .. }) = self.offer
            && self.holders_against(owner, mode).all(|holder| holder == former)
        {
            self.offer.iter_mut().for_each(|offer| offer.taker = Some(owner));
            self.grant(0, waiting);
        }
    }

    fn grant(&mut self, place: usize, waiting: &mut HashMap<Owner, Target>) {
        if let Some(Waiter { owner, mode, thread, .. }) = self.waiters.remove(place) {
            self.holders.push((owner, mode));
            waiting.remove(&owner);
            thread.unpark();
        }
    }
}

impl State {
    pub fn try_take(&mut self, owner: Owner, (target, mode): (Target, Mode)) -> bool {
        let queue = self.queues.entry(target).or_default();
        let is_free = queue.is_free(owner, mode);
        if is_free {
            queue.holders.push((owner, mode));
        }
        is_free
    }

    pub fn enqueue(&mut self, owner: Owner, (target, mode): (Target, Mode), takes_offer: bool) {
        let thread = thread::current();
        let waiter = Waiter { owner, mode, since: wall_clock(), thread, takes_offer };
        self.waiting.insert(owner, target);
        let queue = self.queues.entry(target).or_default();
        queue.waiters.push_back(waiter);
        queue.hand_over(&mut self.waiting);
    }

    pub fn offer(&mut self, target: Target, offer: Offer) {
        if let Some(queue) = self.queues.get_mut(&target)
            && queue.holders.iter().any(|(holder, _)| *holder == offer.owner)
        {
            queue.offer = Some(offer);
            queue.hand_over(&mut self.waiting);
        }
    }

    pub fn dequeue(&mut self, owner: Owner) {
        if let Some(target) = self.waiting.remove(&owner) {
            self.change(target, |queue| queue.waiters.retain(|it| it.owner != owner));
        }
    }

    pub fn release(&mut self, owner: Owner, (target, mode): (Target, Mode)) {
        self.change(target, |queue| {
            let held = queue.holders.iter().position(|it| *it == (owner, mode));
            held.map(|place| queue.holders.swap_remove(place));
            queue.offer.take_if(|offer| offer.owner == owner);
        });
    }

    /// Afterwards, those go on that can.
    fn change(&mut self, target: Target, change: impl FnOnce(&mut Queue)) {
        let Entry::Occupied(mut entry) = self.queues.entry(target) else { return };
        let (queue, mut place) = (entry.get_mut(), 0);
        change(queue);
        while let Some(&Waiter { owner, mode, .. }) = queue.waiters.get(place) {
            match queue.is_free_at(place, owner, mode) {
                true => queue.grant(place, &mut self.waiting),
                false => place += 1,
            }
        }
        queue.hand_over(&mut self.waiting);
        if queue.holders.is_empty() && queue.waiters.is_empty() {
            entry.remove();
        }
    }

    pub fn is_waiting(&self, owner: Owner) -> bool {
        self.waiting.contains_key(&owner)
    }

    pub fn awaited_by(&self, owner: Owner) -> Option<Target> {
        self.waiting.get(&owner).copied()
    }

    /// The holders that keep `owner` waiting, and then the earlier waiters that do.
    fn blockers(
        &self,
        owner: Owner,
    ) -> Option<(impl Iterator<Item = Owner>, impl Iterator<Item = Owner>)> {
        let queue = self.queues.get(self.waiting.get(&owner)?)?;
        // One that has just come is last.
        let place = queue.waiters.iter().rposition(|it| it.owner == owner)?;
        let mode = queue.waiters[place].mode;
        Some((queue.holders_against(owner, mode), queue.waiters_against(place, mode)))
    }

    pub fn all_blockers(&self, owner: Owner) -> Vec<Owner> {
        let found = self.blockers(owner).map(|(holders, waiters)| holders.chain(waiters));
        let mut all =
            Vec::from_iter(found.into_iter().flatten().chain(self.claimants_before(owner)));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The owners, from `start` on, of which each waits for the next and the last for the first. One
    /// that waits only for its turn breaks a cycle by going ahead.
    pub fn find_deadlock(&mut self, start: Owner) -> Option<Vec<Owner>> {
        loop {
            let cycle = self.find_cycle(start)?;
            let is_only_queued = |owner: &&Owner| {
                self.blockers(**owner).is_some_and(|(mut holders, _)| holders.next().is_none())
            };
            let Some(&owner) = cycle.iter().find(is_only_queued) else { return Some(cycle) };
            let queue = self.queues.get_mut(self.waiting.get(&owner)?)?;
            let place = queue.waiters.iter().position(|it| it.owner == owner)?;
            queue.grant(place, &mut self.waiting);
        }
    }

    /// It follows the earlier waiters only where no holder is in the way, which keeps a long queue
    /// cheap. A cycle that this hides shows at a later look, once the holders have gone.
    fn find_cycle(&self, start: Owner) -> Option<Vec<Owner>> {
        let (mut pending, mut reached_from) = (vec![start], HashMap::default());
        while let Some(owner) = pending.pop() {
            let Some((holders, waiters)) = self.blockers(owner) else { continue };
            let mut holders = holders.peekable();
            let waiters = holders.peek().is_none().then_some(waiters);
            for blocker in holders.chain(waiters.into_iter().flatten()) {
                if blocker == start {
                    let path =
                        std::iter::successors(Some(owner), |it| reached_from.get(it).copied());
                    return Some(Vec::from_iter(path).into_iter().rev().collect());
                }
                if self.is_waiting(blocker)
                    && let Entry::Vacant(entry) = reached_from.entry(blocker)
                {
                    entry.insert(owner);
                    pending.push(blocker);
                }
            }
        }
        None
    }

    pub fn list(&self) -> Vec<LockStatus> {
        let mut all = Vec::new();
        for (&target, queue) in &self.queues {
            if matches!(target, Target::Row(..)) && queue.waiters.is_empty() {
                continue;
            }
            let status =
                |owner, mode, waiting_since| LockStatus { target, owner, mode, waiting_since };
            all.extend(queue.holders.iter().map(|(owner, mode)| status(*owner, *mode, None)));
            all.extend(queue.waiters.iter().map(|it| status(it.owner, it.mode, Some(it.since))));
        }
        all
    }
}
