//! A *union* is a table's shard whose rows are those of other shards, its *members*. That is how a
//! partitioned table has the rows of its leaves, without a copy.
//!
//! Say that leaf 7 is attached at time 20, written at 25 and detached at 30. The union notes that 7
//! is a member from 20 until 30, and logs three entries of a few bytes. A scan at 27 scans shard 7.
//! A replay gives the rows that 7 had at 20 as insertions, then its own updates at 25, then the rows
//! that it had at 29 as retractions. The union holds that history, even if the leaf is dropped,
//! until its own `since` has reached 30.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use freshet_repr::{Diff, Result, Row, ShardId, Time, Update};

use crate::backlog::Volume;
use crate::commit::Batch;
use crate::engine::{Family, Writer};
use crate::hold::Hold;
use crate::layout;
use crate::shard::{Descriptor, Shard, ShardKind};
use crate::version::RowLayout;

/// For a place of the union that the member never had.
pub const NO_PLACE: usize = usize::MAX;

/// That a shard is to be a member of `union`.
pub struct Membership {
    pub union: Arc<Shard>,
    /// By the place of each present column in the union's rows: its place in the member's, and its
    /// value in rows that end before there.
    pub columns: BTreeMap<usize, (usize, Option<Row>)>,
}

/// A shard can leave and join again, so its id is not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId {
    pub shard: ShardId,
    pub from: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberEvent {
    Joined = 0,
    Changed = 1,
    Left = 2,
}

/// What is stored of a member.
#[derive(Clone, Debug, PartialEq)]
pub struct MemberRecord {
    pub until: Time,
    /// As in [`Membership`]. It only grows, so that a row is retracted just as it was inserted.
    pub columns: Vec<(usize, Option<Row>)>,
}

pub struct Member {
    record: MemberRecord,
    /// Gives its rows as the union would store them.
    rows: Arc<Shard>,
    hold: Hold,
}

/// A union that a shard is a member of now.
#[derive(Clone)]
pub struct Link {
    union: Weak<Shard>,
    member: MemberId,
}

impl Membership {
    /// `None` if a place that is known would come to mean another.
    fn extend(&self, known: &[(usize, Option<Row>)]) -> Option<Vec<(usize, Option<Row>)>> {
        let mut columns = known.to_vec();
        for (&place, column) in &self.columns {
            match known.get(place) {
                Some(known) => (known == column).then_some(())?,
                None => {
                    columns.resize(place, (NO_PLACE, None));
                    columns.push(column.clone());
                }
            }
        }
        Some(columns)
    }
}

impl MemberRecord {
    fn handle_on(&self, member: &Arc<Shard>) -> Arc<Shard> {
        let own = (0..member.descriptor.types.len()).map(|place| (place, None));
        if member.descriptor.layout.is_none() && self.columns.iter().cloned().eq(own) {
            return Arc::clone(member);
        }
        let layout = RowLayout { columns: self.columns.clone(), ..RowLayout::default() };
        member.version(Descriptor { layout: Some(layout), ..Descriptor::of_unknown_table() })
    }

    fn put(&self, writer: &mut Writer<'_>, union: ShardId, id: MemberId) {
        writer.put(Family::Records, &layout::member_key(union, id), &layout::member_value(self));
    }
}

impl Descriptor {
    /// For a handle that is only scanned, through a layout of its own.
    pub(crate) fn of_unknown_table() -> Descriptor {
        let kind = ShardKind::Table { key: Vec::new() };
        Descriptor { kind, types: Vec::new(), retain_history: 0, layout: None }
    }
}

impl Shard {
    pub fn has_members(&self) -> bool {
        !self.members.read().is_empty()
    }

    /// Handles that give rows as this shard would store them.
    pub fn members_at(&self, time: Time) -> Vec<Arc<Shard>> {
        let members = self.members.read();
        let present = members.iter().filter(|(id, it)| (id.from..it.record.until).contains(&time));
        present.map(|(_, member)| Arc::clone(&member.rows)).collect()
    }

    /// `None` once `since` has passed its end.
    pub(crate) fn member(&self, id: MemberId) -> Option<Arc<Shard>> {
        self.members.read().get(&id).map(|member| Arc::clone(&member.rows))
    }

    pub(crate) fn add_member(
        self: &Arc<Self>,
        shard: &Arc<Shard>,
        from: Time,
        record: MemberRecord,
    ) {
        let id = MemberId { shard: shard.id, from };
        if record.until == Time::MAX {
            let union = Arc::downgrade(self.first.as_ref().unwrap_or(self));
            shard.links.lock().push(Link { union, member: id });
        }
        // The union's own bounds decide how much history its readers may hold.
        let hold = shard.hold_earliest(from.max(self.since())).unbounded();
        self.members.write().insert(id, Member { rows: record.handle_on(shard), record, hold });
    }

    /// Gives up the members' history before `since`, and those that have left by then.
    pub(crate) fn release_members(&self, since: Time) -> Result<()> {
        if !self.has_members() {
            return Ok(());
        }
        // A crash must not keep the compaction of a member, and lose what has allowed it.
        let mut writer = self.engine.writer();
        writer.put_record(self.id, layout::SINCE, &[since]);
        for (id, _) in self.members.read().iter().filter(|(_, it)| it.record.until <= since) {
            writer.delete(Family::Records, &layout::member_key(self.id, *id));
        }
        writer.write()?;
        self.members.write().retain(|_, member| {
            member.hold.advance(since);
            member.record.until > since
        });
        Ok(())
    }
}

/// What one commit does to a member.
pub struct MemberChange<'a> {
    pub added_rows: Diff,
    /// Set if it does more than `updates`.
    pub bulk: Option<Volume>,
    pub updates: &'a [Update],
}

/// Memberships change in memory at once. No reader can tell before their time is published.
impl Batch<'_> {
    /// Before a commit's writes: `member` leaves each union but those of `kept`, which learn of its
    /// new columns.
    pub fn leave_unions(&mut self, time: Time, member: &Arc<Shard>, kept: &[Membership]) {
        let links = std::mem::take(&mut *member.links.lock());
        for link in links {
            let Some(union) = link.union.upgrade().filter(|it| !self.drops(it.id)) else {
                continue;
            };
            let mut members = union.members.write();
            let Some(Member { record, rows, .. }) = members.get_mut(&link.member) else { continue };
            let membership = kept.iter().find(|it| it.union.id == union.id);
            let columns = membership.and_then(|it| it.extend(&record.columns));
            let stays = columns.is_some();
            match columns {
                Some(columns) => {
                    record.columns = columns;
                    *rows = record.handle_on(member);
                }
                None => record.until = time,
            }
            record.put(&mut self.writer, union.id, link.member);
            drop(members);
            match stays {
                true => member.links.lock().push(link),
                false => self.log_rows(time, &union, (link.member, member), MemberEvent::Left),
            }
        }
    }

    /// After a commit's writes: `member` joins those of the unions that it is not in.
    pub fn join_unions(&mut self, time: Time, member: &Arc<Shard>, all: &[Membership]) {
        let links = member.links.lock().clone();
        let present = Vec::from_iter(links.iter().filter_map(|it| Some(it.union.upgrade()?.id)));
        for membership in all.iter().filter(|it| !present.contains(&it.union.id)) {
            let (union, id) = (&membership.union, MemberId { shard: member.id, from: time });
            let columns = membership.extend(&[]).unwrap_or_default();
            let record = MemberRecord { until: Time::MAX, columns };
            record.put(&mut self.writer, union.id, id);
            union.add_member(member, time, record);
            // A new, empty partition is nothing to the readers.
            if member.since() < time || self.has_write(member.id) {
                self.log_rows(time, union, (id, member), MemberEvent::Joined);
            }
        }
    }

    fn log_rows(
        &mut self,
        time: Time,
        union: &Arc<Shard>,
        (id, member): (MemberId, &Shard),
        event: MemberEvent,
    ) {
        let rows = self.rows_of(member);
        let added_rows = if event == MemberEvent::Left { -rows } else { rows };
        let change = MemberChange { added_rows, bulk: Some(Volume::default()), updates: &[] };
        self.log_event(time, union, (id, event), &change);
    }

    /// Makes a change of `member` one of its unions too.
    pub(crate) fn tell_unions(&mut self, time: Time, member: &Shard, change: &MemberChange<'_>) {
        let links = member.links.lock().clone();
        for Link { union, member } in links {
            if let Some(union) = union.upgrade() {
                self.log_event(time, &union, (member, MemberEvent::Changed), change);
            }
        }
    }

    fn log_event(
        &mut self,
        time: Time,
        union: &Arc<Shard>,
        (id, event): (MemberId, MemberEvent),
        MemberChange { added_rows, bulk, updates }: &MemberChange<'_>,
    ) {
        self.log(union.id, time, &layout::member_entry(id, event));
        let mut updates = updates.to_vec();
        union.member(id).inspect(|rows| rows.read_updates(&mut updates));
        let written = self.written(union, time);
        written.rows += added_rows;
        written.updates.extend(updates);
        bulk.inspect(|volume| written.note_bulk(time, *volume));
    }
}
