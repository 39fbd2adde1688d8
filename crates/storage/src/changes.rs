//! Replaying a shard's updates in the order of their times.

use std::sync::Arc;

use freshet_repr::{Diff, Result, Time, Update};

use crate::engine::Family;
use crate::layout::{self, Log, LogEntry};
use crate::scan::{ReadAt, Scan};
use crate::shard::Shard;
use crate::union::{MemberEvent, MemberId};

/// A chunk ends with the entry of the log, or the time in memory, that takes it past this size.
const CHUNK_BYTES: usize = 256 << 10;

/// A position in a shard's history. It reads from memory while it keeps up, and from the log
/// when it has fallen behind. Its owner needs a hold on the time before its position.
pub struct Changes {
    shard: Arc<Shard>,
    time: Time,
    /// The log entries of `time` with lower sequence numbers are done.
    sequence: u64,
    /// The stamp of the stage that is being read, and the sequence number within it.
    stage: Option<(Time, u64)>,
    /// The rest of the rows that a truncation retracts.
    truncated: Option<Scan>,
    member: Option<Box<MemberUpdates>>,
}

impl Changes {
    /// The time of a truncation that comes next. Its retractions are then left out.
    pub fn skip_truncation(&mut self) -> Option<Time> {
        self.truncated.take().map(|_| self.time)
    }

    pub fn is_truncating(&self) -> bool {
        self.truncated.is_some()
    }
}

/// An entry of the log.
pub(crate) struct Logged<'a> {
    /// Or the stamp of its stage.
    pub time: Time,
    pub sequence: u64,
    pub value: &'a [u8],
    /// Of those in a run, only the last has one.
    pub key: Option<&'a [u8]>,
}

/// What an entry in the log of a union stands for.
enum MemberUpdates {
    /// All rows of a member that joins or leaves.
    Rows(Scan, Diff),
    Changes(Changes),
}

impl MemberUpdates {
    fn of(union: &Shard, (id, event): (MemberId, MemberEvent), time: Time) -> Result<Self> {
        let member = union.member(id);
        union.check_retained(time - 1)?;
        let member = member.ok_or_else(|| layout::damaged("a member of a union"))?;
        Ok(match event {
            MemberEvent::Joined => MemberUpdates::Rows(member.scan(ReadAt::committed(time)), 1),
            MemberEvent::Changed => MemberUpdates::Changes(member.changes(time)),
            MemberEvent::Left => MemberUpdates::Rows(member.scan(ReadAt::committed(time - 1)), -1),
        })
    }

    /// Adds some to `chunk`, and returns whether there may be more.
    fn read(&mut self, time: Time, chunk: &mut Vec<Update>) -> Result<bool> {
        match self {
            MemberUpdates::Rows(scan, diff) => {
                let Some(rows) = scan.next_chunk(|_| false)? else { return Ok(false) };
                chunk.extend(rows.into_iter().map(|row| Update { time, diff: *diff, ..row }));
                Ok(true)
            }
            MemberUpdates::Changes(changes) => {
                chunk.extend(changes.next_chunk(time + 1)?);
                Ok(changes.position() <= time)
            }
        }
    }
}

impl Shard {
    /// The updates at `from` and later.
    pub fn changes(self: &Arc<Self>, from: Time) -> Changes {
        let (stage, truncated, member) = Default::default();
        Changes { shard: Arc::clone(self), time: from, sequence: 0, stage, truncated, member }
    }

    pub(crate) fn log_entries(&self, updates: &[Update]) -> impl Iterator<Item = Vec<u8>> {
        let updates = updates.iter().map(|update| (update.is_error, &update.row, update.diff));
        layout::chunks(self.key_form.as_ref(), updates)
    }

    /// Calls `each` with the log's entries from `start` up to the time `end`, for as long as it returns true.
    pub(crate) fn walk_log(
        &self,
        log: Log,
        start: (Time, u64),
        end: Time,
        mut each: impl FnMut(Logged<'_>) -> Result<bool>,
    ) -> Result<()> {
        // A run that begins before `end` may lie at any later time.
        let has_runs = matches!(log, Log::ByTime) && !self.is_view();
        let last = layout::log_key(self.id, log, if has_runs { Time::MAX } else { end }, 0);
        let first = layout::log_key(self.id, log, start.0, start.1);
        self.engine.walk(Family::Log, &first, last, |key, value| {
            layout::visit_log_entries((key, value), |(time, sequence), value, is_last| {
                let key = is_last.then_some(key);
                Ok(time < end
                    && ((time, sequence) < start || each(Logged { time, sequence, value, key })?))
            })
        })
    }
}

impl Changes {
    /// All updates before this time have been returned.
    pub fn position(&self) -> Time {
        self.time
    }

    /// A bounded number of the next updates before `to`, all of whose times must be complete.
    /// Call it until [`Changes::position`] has reached `to`.
    pub fn next_chunk(&mut self, to: Time) -> Result<Vec<Update>> {
        if self.time >= to {
            return Ok(Vec::new());
        }
        if let Some(scan) = &mut self.truncated {
            let rows = scan.next_chunk(|_| false)?;
            self.truncated.take_if(|_| rows.is_none());
            let retract = |row| Update { time: self.time, diff: -1, ..row };
            return Ok(rows.into_iter().flatten().map(retract).collect());
        }
        let held = self.time - 1;
        let mut chunk = self.read(to)?;
        self.shard.read_updates(&mut chunk);
        self.shard.check_retained(held).map(|()| chunk)
    }

    /// The time of the next update, if that is before `to`.
    pub fn first_time_before(mut self, to: Time) -> Result<Option<Time>> {
        while self.time < to {
            let first = self.read(to)?.first().map(|update| update.time);
            if let Some(time) = first.or(self.truncated.as_ref().map(|_| self.time)) {
                return Ok(Some(time));
            }
        }
        Ok(None)
    }

    fn read(&mut self, to: Time) -> Result<Vec<Update>> {
        if let Some((stamp, sequence)) = self.stage {
            return self.read_stage(stamp, sequence);
        }
        if let Some(mut member) = self.member.take() {
            let mut chunk = Vec::new();
            self.member = member.read(self.time, &mut chunk)?.then_some(member);
            return Ok(chunk);
        }
        let state = self.shard.state.read();
        if self.time >= state.recent.from {
            let (mut chunk, mut bytes, mut end) = (Vec::<Update>::new(), 0, to);
            for update in state.recent.starting_at(self.time).take_while(|it| it.time < to) {
                if bytes > CHUNK_BYTES && chunk.last().is_some_and(|last| last.time < update.time) {
                    end = update.time;
                    break;
                }
                bytes += update.size();
                chunk.push(update.clone());
            }
            self.time = end;
            return Ok(chunk);
        }
        let end = to.min(state.recent.from);
        drop(state);
        self.read_log(end)
    }

    fn read_log(&mut self, end: Time) -> Result<Vec<Update>> {
        let (mut chunk, mut bytes, mut next) = (Vec::new(), 0, (end, 0));
        let start = (self.time, self.sequence);
        self.shard.walk_log(
            Log::ByTime,
            start,
            end,
            |Logged { time, sequence, value, .. }| {
                let known = chunk.len();
                match layout::read_log_entry(value, time)? {
                    LogEntry::Updates(logged) => chunk.extend(logged.updates),
                    LogEntry::Stage(stamp) => self.stage = Some((stamp, 0)),
                    LogEntry::Truncation => {
                        self.truncated = Some(self.shard.scan(ReadAt::committed(time - 1)));
                    }
                    LogEntry::Member(id, event) => {
                        let mut member = MemberUpdates::of(&self.shard, (id, event), time)?;
                        self.member = member.read(time, &mut chunk)?.then(|| Box::new(member));
                    }
                }
                bytes += chunk[known..].iter().map(Update::size).sum::<usize>();
                let has_more =
                    self.stage.is_some() || self.truncated.is_some() || self.member.is_some();
                let go_on = !has_more && bytes < CHUNK_BYTES;
                if !go_on {
                    next = (time, sequence + 1);
                }
                Ok(go_on)
            },
        )?;
        (self.time, self.sequence) = next;
        Ok(chunk)
    }

    fn read_stage(&mut self, stamp: Time, from: u64) -> Result<Vec<Update>> {
        let mut chunk = Vec::new();
        self.stage = None;
        self.shard.walk_log(
            Log::ByStage,
            (stamp, from),
            stamp + 1,
            |Logged { sequence, value, .. }| {
                if let LogEntry::Updates(logged) = layout::read_log_entry(value, self.time)? {
                    chunk = logged.updates;
                }
                self.stage = Some((stamp, sequence + 1));
                Ok(false)
            },
        )?;
        Ok(chunk)
    }
}
