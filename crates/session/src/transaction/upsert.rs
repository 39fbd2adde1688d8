//! `INSERT ... ON CONFLICT`.

use freshet_catalog::TableKey;
use freshet_repr::{Error, ObjectId, Result, Row, SqlState, error};

use super::aftermath::Aftermath;
use super::write::TableWriter;

/// From the visible columns of the existing row, followed by those of the proposed one, to those of
/// the row that replaces it. `None` leaves it as it is.
pub type Resolution<'a> = &'a dyn Fn(&Row) -> Result<Option<Row>>;

pub struct Upsert<'a> {
    pub arbiters: &'a [ObjectId],
    pub has_target: bool,
    /// `None` is `DO NOTHING`.
    pub update: Option<Resolution<'a>>,
}

impl Upsert<'_> {
    /// Returns the row that it wrote, if any.
    pub(super) fn apply(
        &self,
        writer: &mut TableWriter<'_>,
        proposed: Row,
        aftermath: &mut Aftermath,
    ) -> Result<Option<Row>> {
        let proposed = writer.complete(proposed)?;
        for (arbiter, key) in self.keys(writer, &proposed)? {
            let Some(update) = self.update else {
                if writer.keyed_by(arbiter).has(key.as_ref())? {
                    return Ok(None);
                }
                continue;
            };
            let Some(old) = writer.row_by(arbiter, &key)? else { continue };
            if writer.was_written(old.as_ref(), aftermath) {
                return Err(error!(
                    CARDINALITY_VIOLATION,
                    "ON CONFLICT DO UPDATE command cannot affect row a second time"
                )
                .with_hint(
                    "Ensure that no rows proposed for insertion within the same command have \
                     duplicate constrained values.",
                ));
            }
            let mut pair = old.as_ref().split_at(writer.table.columns.len()).0.to_row();
            pair.append(proposed.as_ref());
            let Some(new) = update(&pair)? else { return Ok(None) };
            let new = writer.complete(new)?;
            if writer.with_kin(|kin, _| kin.is_same_leaf(&old, &new)).transpose()? == Some(false) {
                return Err(error!(FEATURE_NOT_SUPPORTED, "invalid ON UPDATE specification")
                    .with_detail("The result tuple would appear in a different partition than the original tuple."));
            }
            writer.replace(old.as_ref(), Some(new.clone()), aftermath)?;
            return writer.move_rows().map(|()| Some(new));
        }
        if !self.has_target
            && let Some(Err(error)) =
                writer.with_kin(|kin, own| kin.in_leaf(own, &proposed, TableWriter::check_keys))
        {
            return if error.state == SqlState::UNIQUE_VIOLATION { Ok(None) } else { Err(error) };
        }
        writer.insert(proposed.clone(), aftermath).map(|()| Some(proposed))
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
