//! The one stage that knows of partitions. A change of a row goes to its leaf and to each table above
//! that, and so do the rows of a partition that comes or goes. All readers see ordinary tables.

mod membership;
mod pruning;
mod zoning;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use freshet_catalog::partition::{Router, places_in};
use freshet_catalog::{Object, Table};
use freshet_repr::{Arena, Datum, ObjectId, Result, Row, RowRef};

pub(super) use self::pruning::leaves_for;
use super::aftermath::Aftermath;
use super::write::{TableWriter, table_of};
use super::{Surroundings, Transaction};

/// Once so much has been written, all tables stage what they hold, however many they are.
const MAX_UNSTAGED_BYTES: usize = 64 << 20;

/// The other tables of the tree of one that is being written. Rows come in that one's columns.
pub(super) struct Kin<'a> {
    transaction: &'a Transaction,
    surroundings: &'a Surroundings,
    target: &'a Object,
    /// Upwards.
    ancestors: Vec<&'a Object>,
    members: BTreeMap<ObjectId, Member<'a>>,
    unstaged_bytes: usize,
    /// That of the row which is being changed. Its suspended foreign keys count for all its holders.
    leaf: Option<&'a Table>,
}

struct Member<'a> {
    /// Of its columns and its row id, in the target's.
    places: Vec<usize>,
    router: Option<Router<'a>>,
    /// `None` for the target.
    writer: Option<TableWriter<'a>>,
}

impl Member<'_> {
    fn values<'r>(&self, row: &[Datum<'r>]) -> Vec<Datum<'r>> {
        self.places.iter().filter_map(|place| row.get(*place).copied()).collect()
    }
}

impl<'a> Kin<'a> {
    /// `parent` is that of `target`, or was until now.
    pub fn new(
        transaction: &'a Transaction,
        target: &'a Object,
        parent: Option<ObjectId>,
        surroundings: &'a Surroundings,
    ) -> Kin<'a> {
        let ancestors = parent
            .into_iter()
            .flat_map(|id| transaction.catalog().lineage(id))
            .map(|it| &**it)
            .collect();
        Kin {
            transaction,
            surroundings,
            target,
            ancestors,
            members: BTreeMap::new(),
            unstaged_bytes: 0,
            leaf: None,
        }
    }

    fn member(&mut self, table: &'a Object) -> Result<&mut Member<'a>> {
        Ok(match self.members.entry(table.id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut places = places_in(self.target, table);
                places.push(places.len());
                let writer = (table.id != self.target.id)
                    .then(|| TableWriter::alone(self.transaction, table, self.surroundings));
                entry.insert(Member {
                    places,
                    router: self.transaction.catalog().router(table),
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
        let (violations, arena) =
            (self.transaction.violations(table, self.surroundings), Arena::new());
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
    fn holders(&mut self, row: &[Datum<'_>]) -> Result<Vec<&'a Object>> {
        let mut holders = vec![self.target];
        while let Some(partition) = self.route(holders[0], row)? {
            holders.insert(0, partition?);
        }
        holders.extend(&self.ancestors);
        Ok(holders)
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
            return Err(self
                .transaction
                .violations(self.target, self.surroundings)
                .out_of_bounds(row.as_ref()));
        }
        if is_leaf { Ok(()) } else { self.in_leaf(own, row, |leaf, row| leaf.check_values(row)) }
    }

    pub fn is_same_leaf(&mut self, old: &Row, new: &Row) -> Result<bool> {
        Ok(self.holders(&Vec::from_iter(old.iter()))?[0].id
            == self.holders(&Vec::from_iter(new.iter()))?[0].id)
    }

    /// Both rows have their row id. One that changes its leaf leaves some tables and enters others.
    pub fn change(
        &mut self,
        own: &mut TableWriter<'a>,
        old: Option<RowRef<'_>>,
        new: Option<RowRef<'_>>,
        aftermath: &mut Aftermath,
    ) -> Result<()> {
        let [old, new] = [old, new].map(|row| row.map(|row| Vec::from_iter(row.iter())));
        let mut holders = |row: &Option<Vec<Datum<'_>>>| {
            row.as_ref().map_or(Ok(Vec::new()), |row| self.holders(row))
        };
        let (before, after) = (holders(&old)?, holders(&new)?);
        self.leaf = after.first().or(before.first()).map(|leaf| table_of(leaf)).transpose()?;
        let is_among =
            |tables: &[&Object], table: &Object| tables.iter().any(|it| it.id == table.id);
        for table in before.iter().filter(|it| !is_among(&after, it)).chain(&after) {
            let rows = [
                old.as_deref().filter(|_| is_among(&before, table)),
                new.as_deref().filter(|_| is_among(&after, table)),
            ];
            self.write(table, Some(own), rows, aftermath)?;
        }
        Ok(())
    }

    fn write(
        &mut self,
        table: &'a Object,
        own: Option<&mut TableWriter<'a>>,
        rows: [Option<&[Datum<'_>]>; 2],
        aftermath: &mut Aftermath,
    ) -> Result<()> {
        let notes_rows = own.as_ref().is_some_and(|own| own.notes_rows);
        let leaf = self.leaf;
        let member = self.member(table)?;
        let [old, new] = rows.map(|row| row.map(|row| Row::pack(member.values(row))));
        let bytes = old.iter().chain(&new).map(|row| 128 + row.bytes().len()).sum::<usize>();
        if let Some(writer) = member.writer.as_mut().or(own) {
            (writer.notes_rows, writer.leaf) = (notes_rows, leaf);
            // Another table of the tree may be getting references to a key that this one loses.
            aftermath.has_several_writes |= writer.is_referenced();
            match (old, new) {
                (Some(old), new) => writer.replace_stored(old.as_ref(), new, aftermath)?,
                (None, new) => new.map_or(Ok(()), |new| writer.insert_stored(new, aftermath))?,
            }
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
    pub fn into_writers(self) -> Vec<TableWriter<'a>> {
        let mut members = Vec::from_iter(self.members.into_values());
        members.sort_by_key(|member| member.router.is_some());
        members.into_iter().filter_map(|member| member.writer).collect()
    }
}
