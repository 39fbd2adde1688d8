//! `INSERT ... ON CONFLICT`.

use std::collections::HashSet;

use freshet_catalog::TableKey;
use freshet_repr::{Error, ObjectId, Result, Row, error};

use super::aftermath::Aftermath;
use super::write::TableWriter;

/// From the visible columns of the existing row, followed by those of the proposed one, to those of
/// the row that replaces it. `None` leaves it as it is.
pub type Resolution<'a> = &'a dyn Fn(&Row) -> Result<Option<Row>>;

pub struct Upsert<'a> {
    arbiters: &'a [ObjectId],
    /// `None` is `DO NOTHING`.
    update: Option<Resolution<'a>>,
    /// What the arbiters' keys are in the rows that the statement has written.
    written: HashSet<(ObjectId, Vec<u8>)>,
}

impl<'a> Upsert<'a> {
    pub fn new(arbiters: &'a [ObjectId], update: Option<Resolution<'a>>) -> Upsert<'a> {
        Upsert { arbiters, update, written: HashSet::new() }
    }

    /// Returns the row that it wrote, if any.
    pub(super) fn apply(
        &mut self,
        writer: &mut TableWriter<'_>,
        proposed: Row,
        aftermath: &mut Aftermath,
    ) -> Result<Option<Row>> {
        let proposed = writer.complete(proposed)?;
        let mut existing = None;
        for (arbiter, key) in self.keys(writer, &proposed)? {
            if self.update.is_none() && writer.keyed_by(arbiter).has(key.as_ref())? {
                return Ok(None);
            }
            if self.written.contains(&(arbiter, writer.rows.stored_key(key.as_ref()))) {
                return Err(error!(
                    CARDINALITY_VIOLATION,
                    "ON CONFLICT DO UPDATE command cannot affect row a second time"
                )
                .with_hint(
                    "Ensure that no rows proposed for insertion within the same command have \
                     duplicate constrained values.",
                ));
            }
            if self.update.is_some() && existing.is_none() {
                existing = writer.row_by(arbiter, &key)?;
            }
        }
        let new = match existing.zip(self.update) {
            None => writer.insert(proposed.clone(), aftermath).map(|()| proposed)?,
            Some((old, update)) => {
                let mut pair = old.as_ref().split_at(writer.table.columns.len()).0.to_row();
                pair.append(proposed.as_ref());
                let Some(new) = update(&pair)? else { return Ok(None) };
                let new = writer.complete(new)?;
                writer.replace(old.as_ref(), Some(new.clone()), aftermath)?;
                writer.move_rows().map(|()| new)?
            }
        };
        if self.update.is_some() {
            for (arbiter, key) in self.keys(writer, &new)? {
                let key = writer.rows.stored_key(key.as_ref());
                aftermath.bytes += 2 * size_of::<Vec<u8>>() + key.len();
                self.written.insert((arbiter, key));
            }
        }
        Ok(Some(new))
    }

    /// The key of `row` under each arbiter that applies to it.
    fn keys(&self, writer: &TableWriter<'_>, row: &Row) -> Result<Vec<(ObjectId, Row)>> {
        let (columns, mut keys): (Vec<_>, _) = (row.iter().collect(), Vec::new());
        for arbiter in self.arbiters {
            let unique = writer.unique_keys.iter().find(|unique| unique.object.id == *arbiter);
            let key = match (unique, &writer.table.key) {
                (Some(unique), _) => unique.entries.key_of(&columns)?,
                (None, TableKey::Primary { columns: key }) => {
                    Some(Row::pack(key.iter().map(|column| columns[*column])))
                }
                (None, TableKey::RowId) => return Err(Error::internal("an arbiter is unknown")),
            };
            keys.extend(key.map(|key| (*arbiter, key)));
        }
        Ok(keys)
    }
}

impl<'a> TableWriter<'a> {
    fn keyed_by(&mut self, key: ObjectId) -> &mut super::keyed::KeyedWriter<'a> {
        let unique = self.unique_keys.iter_mut().find(|unique| unique.object.id == key);
        unique.map_or(&mut self.rows, |unique| &mut unique.writer)
    }

    /// The stored row that has these values in a unique key.
    fn row_by(&mut self, key: ObjectId, values: &Row) -> Result<Option<Row>> {
        let Some(unique) = self.unique_keys.iter_mut().find(|unique| unique.object.id == key)
        else {
            return self.rows.get(values.as_ref());
        };
        match unique.writer.get(values.as_ref())? {
            Some(entry) => self.rows.get(unique.entries.split(&entry).1),
            None => Ok(None),
        }
    }
}
