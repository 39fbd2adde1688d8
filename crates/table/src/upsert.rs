//! `INSERT ... ON CONFLICT`.

use freshet_catalog::TableKey;
use freshet_repr::{Error, ObjectId, Result, Row, SqlState, error};

use crate::StatementChecks;
use crate::locks::RowMode;
use crate::writer::TableWriter;

/// From the visible columns of the existing row, followed by those of the proposed one, to those of
/// the row that replaces it. `None` leaves it as it is.
pub type Resolution<'a> = &'a dyn Fn(&Row) -> Result<Option<Row>>;

pub struct Upsert<'a> {
    pub arbiters: &'a [ObjectId],
    pub has_target: bool,
    /// `None` is `DO NOTHING`.
    pub update: Option<Resolution<'a>>,
}

/// What an upsert is going to write.
pub(crate) struct Decision {
    /// The stored row that gives way.
    old: Option<Row>,
    new: Row,
}

impl Decision {
    pub fn is_update(&self) -> bool {
        self.old.is_some()
    }

    /// Fails if one of its keys is taken, before anything is written.
    pub fn check_keys(&self, writer: &mut TableWriter<'_>) -> Result<()> {
        match &self.old {
            Some(old) => writer.check_changed_keys(old, &self.new),
            None => writer.check_keys(&self.new),
        }
    }

    /// Returns the new row.
    pub fn write(self, writer: &mut TableWriter<'_>, checks: &mut StatementChecks) -> Result<Row> {
        let Decision { old, new } = self;
        let Some(old) = old else { return writer.insert(new.clone(), checks).map(|()| new) };
        writer.replace(old.as_ref(), Some(new.clone()), checks)?;
        writer.move_rows().map(|()| new)
    }
}

/// What stands in the way of a proposed row.
pub enum Conflict {
    None,
    /// Under `DO NOTHING`.
    Ignored,
    /// This stored row, which is now locked.
    With(Row),
}

pub fn leaves_partition() -> Error {
    error!(FEATURE_NOT_SUPPORTED, "invalid ON UPDATE specification").with_detail(
        "The result tuple would appear in a different partition than the original tuple.",
    )
}

impl Upsert<'_> {
    /// `None` if the table stays as it is.
    pub(crate) fn decide(
        &self,
        writer: &mut TableWriter<'_>,
        proposed: Row,
        checks: &StatementChecks,
    ) -> Result<Option<Decision>> {
        let proposed = writer.complete(proposed)?;
        let (old, update) =
            match (self.find(writer, &proposed, self.update.is_some(), checks)?, self.update) {
                (Conflict::None, _) => return Ok(Some(Decision { old: None, new: proposed })),
                (Conflict::With(old), Some(update)) => (old, update),
                (Conflict::With(_) | Conflict::Ignored, _) => return Ok(None),
            };
        let mut pair = old.as_ref().split_at(writer.table.columns.len()).0.to_row();
        pair.append(proposed.as_ref());
        let Some(new) = update(&pair)? else { return Ok(None) };
        let new = writer.complete(new)?;
        if writer.with_tree(|tree, _| tree.is_same_leaf(&old, &new)).transpose()? == Some(false) {
            return Err(leaves_partition());
        }
        Ok(Some(Decision { old: Some(old), new }))
    }

    /// `proposed` is complete.
    pub(crate) fn find(
        &self,
        writer: &mut TableWriter<'_>,
        proposed: &Row,
        updates: bool,
        checks: &StatementChecks,
    ) -> Result<Conflict> {
        for (arbiter, key) in self.keys(writer, proposed)? {
            let mut indexes = writer.stored.indexes.iter_mut();
            if let Some(index) = indexes
                .find(|it| it.entries.constraint.id == arbiter && it.entries.exclusion.is_some())
            {
                if index.collision(key.as_ref())?.is_some() {
                    return Ok(Conflict::Ignored);
                }
                continue;
            }
            if !updates {
                if writer.stored.keyed_by(arbiter).claim_values(key.as_ref(), true)?.is_some() {
                    return Ok(Conflict::Ignored);
                }
                continue;
            }
            let Some(old) = writer.row_by(arbiter, &key, proposed)? else { continue };
            if writer.was_written(old.as_ref(), checks) {
                return Err(error!(
                    CARDINALITY_VIOLATION,
                    "ON CONFLICT DO UPDATE command cannot affect row a second time"
                )
                .with_hint(
                    "Ensure that no rows proposed for insertion within the same command have \
                     duplicate constrained values.",
                ));
            }
            return Ok(Conflict::With(old));
        }
        if !self.has_target
            && let Some(Err(error)) =
                writer.with_tree(|tree, own| tree.in_leaf(own, proposed, TableWriter::check_keys))
        {
            return if [SqlState::UNIQUE_VIOLATION, SqlState::EXCLUSION_VIOLATION]
                .contains(&error.state)
            {
                Ok(Conflict::Ignored)
            } else {
                Err(error)
            };
        }
        Ok(Conflict::None)
    }

    /// The key of `row` under each arbiter that applies to it.
    fn keys(&self, writer: &TableWriter<'_>, row: &Row) -> Result<Vec<(ObjectId, Row)>> {
        let (columns, mut keys): (Vec<_>, _) = (row.iter().collect(), Vec::new());
        for arbiter in self.arbiters {
            let unique =
                writer.stored.indexes.iter().find(|it| it.entries.constraint.id == *arbiter);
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

impl TableWriter<'_> {
    /// Locks the stored row that has these values in a unique key, as the `proposed` one does. If there is
    /// none, that key is locked.
    fn row_by(&mut self, key: ObjectId, values: &Row, proposed: &Row) -> Result<Option<Row>> {
        while let Some(found) = self.stored.keyed_by(key).claim_values(values.as_ref(), false)? {
            let index = self.stored.indexes.iter().find(|it| it.entries.constraint.id == key);
            let stored_key = index.map(|index| index.entries.split(&found).1);
            let row = self.locked_row(
                stored_key.unwrap_or(values.as_ref()),
                Some(proposed),
                RowMode::NoKeyUpdate,
            )?;
            // Its last holder may have given it another key, or none.
            let newest = self.stored.keyed_by(key).get(values.as_ref())?;
            match (row, newest) {
                (Some(row), Some(newest)) if stored_key.is_none() || newest == found => {
                    return Ok(Some(row));
                }
                (None, Some(newest)) if stored_key.is_some() && newest == found => {
                    return Err(self.restart());
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
