//! The rows of a database that is copied.

use std::collections::HashMap;
use std::sync::Arc;

use freshet_catalog::Object;
use freshet_repr::{Datum, ObjectId, Result, Row, Type};

use crate::checks::StatementChecks;
use crate::workspace::Workspace;
use crate::writer::TableWriter;

impl Workspace<'_> {
    /// Fills each table among the copies from its original. A `regclass` or its kin follows its object.
    pub fn copy_rows(&mut self, copies: &[(Arc<Object>, ObjectId)]) -> Result<()> {
        let ids = HashMap::<_, _>::from_iter(
            copies.iter().map(|(original, copy)| (original.id.0 as i64, copy.0 as i64)),
        );
        for (original, copy) in copies {
            let is_leaf = original.item.table().is_some_and(|it| it.partitioning.is_none());
            let Some(copy) = self.catalog.get(*copy).filter(|_| is_leaf) else { continue };
            let (mut writer, mut checks) =
                (TableWriter::new(self, copy)?, StatementChecks::default());
            self.for_each_row(original, |row| {
                let values = row.iter().zip(copy.item.columns()).map(|(value, column)| {
                    match (*value, &column.ty) {
                        (Datum::Int(oid), Type::Reg(_)) => {
                            Datum::Int(ids.get(&oid).copied().unwrap_or(oid))
                        }
                        (value, _) => value,
                    }
                });
                writer.insert(Row::pack(values), &mut checks)
            })?;
            let overlays = writer.finish(&mut checks)?;
            self.keep(overlays)?;
        }
        Ok(())
    }
}
