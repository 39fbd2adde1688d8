//! Writing to a tree of partitions.
//!
//! Only leaves store rows. Storage gives them to the tables above as well, whose shards are unions
//! of their leaves. Those tables have their own unique and foreign keys, though, so a change of a
//! row goes to each table from its leaf upwards.

mod membership;
mod pruning;
mod upgrade;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use freshet_catalog::partition::{Router, places_in};
use freshet_catalog::{Object, Table};
use freshet_repr::{Arena, Datum, Error, ObjectId, Result, Row, RowRef};

pub use self::membership::memberships;
pub use self::pruning::{leaves_of, leaves_passing, leaves_with_key};
use self::upgrade::lacks_time_zone;
pub use self::upgrade::{has_own_copies, needs_time_zone};
use crate::locks::RowMode;
use crate::overlay::Beneath;
use crate::workspace::table_of;
use crate::writer::TableWriter;
use crate::{Overlay, StatementChecks, Workspace};

/// Once so much has been written, all tables stage what they hold, however many they are.
const MAX_UNSTAGED_BYTES: usize = 64 << 20;

/// The other tables of the tree of one that is being written. Rows come in that one's columns.
pub struct PartitionTree<'a> {
    workspace: &'a Workspace<'a>,
    target: &'a Object,
    /// Upwards.
    ancestors: Vec<&'a Object>,
    members: BTreeMap<ObjectId, Member<'a>>,
    unstaged_bytes: usize,
    /// That of the row which is being changed. Its suspended foreign keys count for all its holders.
    leaf: Option<&'a Table>,
    /// Those beneath the target, once a row has been looked for. The last that had one is first.
    leaves: Vec<&'a Object>,
}

struct Member<'a> {
    /// Of its columns and its row id, in the target's.
    places: Vec<usize>,
    router: Option<Router<'a>>,
    /// Whether its rows may lie in other partitions than the router says.
    lacks_time_zone: bool,
    /// `None` for the target.
    writer: Option<TableWriter<'a>>,
}

impl Member<'_> {
    fn values<'r>(&self, row: &[Datum<'r>]) -> Vec<Datum<'r>> {
        self.places.iter().filter_map(|place| row.get(*place).copied()).collect()
    }
}

impl<'a> PartitionTree<'a> {
    /// `parent` is that of `target`, or was until now.
    pub fn new(
        workspace: &'a Workspace<'a>,
        target: &'a Object,
        parent: Option<ObjectId>,
    ) -> PartitionTree<'a> {
        let ancestors = parent
            .into_iter()
            .flat_map(|id| workspace.catalog.lineage(id))
            .map(|it| &**it)
            .collect();
        PartitionTree {
            workspace,
            target,
            ancestors,
            members: BTreeMap::new(),
            unstaged_bytes: 0,
            leaf: None,
            leaves: Vec::new(),
        }
    }

    fn member(&mut self, table: &'a Object) -> Result<&mut Member<'a>> {
        Ok(match self.members.entry(table.id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut places = places_in(self.target, table);
                places.push(places.len());
                let writer =
                    (table.id != self.target.id).then(|| TableWriter::alone(self.workspace, table));
                entry.insert(Member {
                    places,
                    router: self.workspace.catalog.router(table),
                    lacks_time_zone: lacks_time_zone(table),
                    writer: writer.transpose()?,
                })
            }
        })
    }

    /// The partition of `table` that a row belongs in, or the error for one that has none. `None` if
    /// `table` is a leaf.
    fn route(
        &mut self,
        table: &'a Object,
        row: &[Datum<'_>],
    ) -> Result<Option<Result<&'a Object>>> {
        let (violations, arena) = (self.workspace.violations(table), Arena::new());
        let member = self.member(table)?;
        let Some(router) = &member.router else { return Ok(None) };
        let key = router.key(&member.values(row), &arena)?;
        Ok(Some(
            router
                .find(&key)
                .map(|it| &**it)
                .ok_or_else(|| violations.no_partition(&router.partitioning.key, &key)),
        ))
    }

    /// Whether the bounds above the target allow the row.
    fn fits(&mut self, row: &[Datum<'_>]) -> Result<bool> {
        let mut below = self.target;
        for at in 0..self.ancestors.len() {
            let above = self.ancestors[at];
            if !matches!(self.route(above, row)?, Some(Ok(found)) if found.id == below.id) {
                return Ok(false);
            }
            below = above;
        }
        Ok(true)
    }

    /// The tables that have the row, from its leaf upwards.
    pub fn holders(&mut self, row: &[Datum<'_>]) -> Result<Vec<&'a Object>> {
        let mut holders = vec![self.target];
        while let Some(partition) = self.route(holders[0], row)? {
            holders.insert(0, partition?);
        }
        holders.extend(&self.ancestors);
        Ok(holders)
    }

    /// As `holders`, for a row that is stored.
    fn present_holders(&mut self, row: &[Datum<'_>]) -> Result<Vec<&'a Object>> {
        let holders = self.holders(row);
        let is_sure =
            |table: &&Object| self.members.get(&table.id).is_none_or(|it| !it.lacks_time_zone);
        if self.target.item.partitioning().is_none()
            || holders.as_ref().is_ok_and(|holders| holders.iter().all(is_sure))
        {
            return holders;
        }
        let found = self.find(Row::pack(row.last().copied()).as_ref())?;
        let (leaf, _) = found.ok_or_else(|| Error::internal("no partition has a stored row"))?;
        Ok(self.workspace.catalog.lineage(leaf.id).map(|it| &**it).collect())
    }

    /// The leaf beneath the target that has this row id, and the row in that one's columns.
    fn find(&mut self, row_id: RowRef<'_>) -> Result<Option<(&'a Object, Row)>> {
        if self.leaves.is_empty() {
            self.leaves = leaves_of(self.workspace.catalog, self.target);
        }
        for at in 0..self.leaves.len() {
            if let Some(row) = self.row_in(self.leaves[at], row_id)? {
                self.leaves.swap(0, at);
                return Ok(Some((self.leaves[0], row)));
            }
        }
        Ok(None)
    }

    fn row_in(&mut self, leaf: &'a Object, row_id: RowRef<'_>) -> Result<Option<Row>> {
        match self.members.get_mut(&leaf.id).and_then(|member| member.writer.as_mut()) {
            Some(writer) => writer.stored.rows.get(row_id),
            None => self.workspace.tables().newest_row(leaf, row_id),
        }
    }

    /// See [`TableWriter::locked_row`]. The target is partitioned.
    pub fn locked_row(
        &mut self,
        row_id: RowRef<'_>,
        like: Option<&Row>,
        mode: RowMode,
    ) -> Result<Option<Row>> {
        let mut found = None;
        if let Some(like) = like {
            let leaf = self.holders(&Vec::from_iter(like.iter()))?[0];
            found = self.row_in(leaf, row_id)?.map(|row| (leaf, row));
        }
        // It may move to another leaf while its lock is awaited.
        let (leaf, row) = loop {
            let Some((leaf, _)) =
                found.take().map_or_else(|| self.find(row_id), |it| Ok(Some(it)))?
            else {
                return Ok(None);
            };
            let Some(writer) = &mut self.member(leaf)?.writer else { return Ok(None) };
            if let Some(row) = writer.stored.rows.get_locked(row_id, mode)? {
                break (leaf, row);
            }
        };
        let values = Vec::from_iter(row.iter());
        let places = places_in(leaf, self.target).into_iter().chain([values.len() - 1]);
        Ok(Some(Row::pack(places.map(|place| values[place]))))
    }

    /// Calls `each` with the writer of the row's leaf, and the row in that one's columns.
    pub fn in_leaf(
        &mut self,
        own: &mut TableWriter<'a>,
        row: &Row,
        each: impl FnOnce(&mut TableWriter<'a>, &Row) -> Result<()>,
    ) -> Result<()> {
        let values = Vec::from_iter(row.iter());
        let leaf = self.holders(&values)?[0];
        let member = self.member(leaf)?;
        let row = Row::pack(member.values(&values));
        each(member.writer.as_mut().unwrap_or(own), &row)
    }

    /// A leaf has all the rules of the tables above it.
    pub fn check(&mut self, own: &mut TableWriter<'a>, row: &Row) -> Result<()> {
        let is_leaf = self.target.item.partitioning().is_none();
        if is_leaf {
            own.check_values(row)?;
        }
        if !self.fits(&Vec::from_iter(row.iter()))? {
            return Err(self.workspace.violations(self.target).out_of_bounds(row.as_ref()));
        }
        if is_leaf { Ok(()) } else { self.in_leaf(own, row, |leaf, row| leaf.check_values(row)) }
    }

    pub fn is_same_leaf(&mut self, old: &Row, new: &Row) -> Result<bool> {
        Ok(self.present_holders(&Vec::from_iter(old.iter()))?[0].id
            == self.holders(&Vec::from_iter(new.iter()))?[0].id)
    }

    /// Both rows have their row id. One that changes its leaf leaves some tables and enters others.
    pub fn change(
        &mut self,
        own: &mut TableWriter<'a>,
        old: Option<RowRef<'_>>,
        new: Option<RowRef<'_>>,
        checks: &mut StatementChecks,
    ) -> Result<()> {
        let [old, new] = [old, new].map(|row| row.map(|row| Vec::from_iter(row.iter())));
        let before = old.as_ref().map_or(Ok(Vec::new()), |row| self.present_holders(row))?;
        let after = new.as_ref().map_or(Ok(Vec::new()), |row| self.holders(row))?;
        self.pass(Some(own), (&before, old.as_deref()), (&after, new.as_deref()), checks)
    }

    /// Each row comes with its holders.
    fn pass(
        &mut self,
        mut own: Option<&mut TableWriter<'a>>,
        (before, old): (&[&'a Object], Option<&[Datum<'_>]>),
        (after, new): (&[&'a Object], Option<&[Datum<'_>]>),
        checks: &mut StatementChecks,
    ) -> Result<()> {
        self.leaf = after.first().or(before.first()).map(|leaf| table_of(leaf)).transpose()?;
        let is_among =
            |tables: &[&Object], table: &Object| tables.iter().any(|it| it.id == table.id);
        for table in before.iter().filter(|it| !is_among(after, it)).chain(after) {
            let rows =
                [old.filter(|_| is_among(before, table)), new.filter(|_| is_among(after, table))];
            self.write(table, own.as_deref_mut(), rows, checks)?;
        }
        Ok(())
    }

    fn write(
        &mut self,
        table: &'a Object,
        own: Option<&mut TableWriter<'a>>,
        rows: [Option<&[Datum<'_>]>; 2],
        checks: &mut StatementChecks,
    ) -> Result<()> {
        let notes_rows = own.as_ref().is_some_and(|own| own.notes_rows);
        let leaf = self.leaf;
        let Member { places, writer, .. } = self.member(table)?;
        let Some(writer) = writer.as_mut().or(own) else { return Ok(()) };
        (writer.notes_rows, writer.leaf) = (notes_rows, leaf);
        if !writer.needs_rows() {
            writer.stored.rows.note_beneath(Beneath::Rows);
            return Ok(());
        }
        let [old, new] = rows.map(|row| row.map(|row| Row::pack(places.iter().map(|at| row[*at]))));
        let bytes = Overlay::entry_size(&[], old.iter().chain(&new));
        // Another table of the tree may be getting references to a key that this one loses.
        checks.has_several_writes |= writer.is_referenced();
        match (old, new) {
            (Some(old), new) => writer.replace_stored(old.as_ref(), new, checks)?,
            (None, new) => new.map_or(Ok(()), |new| writer.insert_stored(new, checks))?,
        }
        self.unstaged_bytes += bytes;
        if self.unstaged_bytes > MAX_UNSTAGED_BYTES {
            self.unstaged_bytes = 0;
            self.writers().try_for_each(TableWriter::stage)?;
        }
        Ok(())
    }

    pub fn writers(&mut self) -> impl Iterator<Item = &mut TableWriter<'a>> {
        self.members.values_mut().filter_map(|member| member.writer.as_mut())
    }

    /// Leaves come first, so that a duplicate is reported under their key.
    pub fn finish(self, checks: &mut StatementChecks) -> Result<Vec<Overlay>> {
        let (mut members, mut overlays) = (Vec::from_iter(self.members.into_values()), Vec::new());
        members.sort_by_key(|member| member.router.is_some());
        for writer in members.into_iter().filter_map(|member| member.writer) {
            overlays.extend(writer.finish(checks)?);
        }
        Ok(overlays)
    }
}
