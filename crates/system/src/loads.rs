//! The relations of `freshet_catalog` about loads. They are as they are now, whatever the
//! transaction's snapshot.

use freshet_catalog::builtin::{self, FRESHET_CATALOG};
use freshet_catalog::{Item, Object, Privileges};
use freshet_files::{Record, RejectedRow};
use freshet_repr::{Datum, Result, bail, memory};

use crate::SessionCatalog;
use crate::declaration::{Declaration, relations};

/// The rejected rows of a table that one query may hold.
const MAX_REJECTED_BYTES: usize = 1 << 30;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, FRESHET_CATALOG, session, object;
        view 15108 loads of Server for (pid, load) in (session.sessions().filter_map(|(pid, it, shown)| Some((pid, it.load.filter(|_| shown && it.database == session.database)?)))) {
            pid: int4 = pid,
            table_name: text = load.table,
            file: text = load.file,
            files_done: int8 = load.files.0,
            files_total: int8 = load.files.1,
            bytes_read: int8 = load.bytes.0,
            bytes_total: int8 = load.bytes.1,
            rows_loaded: int8 = load.rows,
            errors_seen: int8 = load.errors,
        }
        view 15109 load_history of Objects [table_name] for file in (session.loaded_files(object)?) {
            schema: text = session.schema_name(object),
            table_name: text = object.name,
            location: text = file.location,
            size: int8 = file.size,
            sha256: text = file.hash,
            modified_at: timestamptz = Datum::Timestamp(file.modified_at),
            loaded_at: timestamptz = Datum::Timestamp(file.loaded_at),
            rows_loaded: int8 = file.rows,
            errors_seen: int8 = file.errors,
            endpoint: text = file.endpoint,
        }
        view 15130 rejected_rows of Objects [table_name] for (location, row) in (session.rejected_rows(object)?) {
            schema: text = session.schema_name(object),
            table_name: text = object.name,
            location: text = location,
            line: int8 = row.line,
            sqlstate: text = row.state,
            reason: text = row.reason,
            content: text = row.content,
            is_file_loaded: bool = row.is_file_loaded,
            rejected_at: timestamptz = Datum::Timestamp(row.rejected_at),
        }
    }
}

impl SessionCatalog {
    /// Each with the location of its file. They quote it, so it takes the right to read its stage.
    fn rejected_rows(&self, object: &Object) -> Result<Vec<(String, RejectedRow)>> {
        let (authority, snapshot) = (self.authority(), self.coordinator.snapshot());
        let (Item::Table(table), Some(ledger)) = (&object.item, snapshot.shard(builtin::LEDGER))
        else {
            return Ok(Vec::new());
        };
        if !authority.may(Privileges::SELECT | Privileges::INSERT, object) {
            return Ok(Vec::new());
        }
        let (mut rows, mut bytes) = (Vec::new(), 0);
        RejectedRow::visit(ledger, table.durable.shard, snapshot.time(), |location, row| {
            self.interrupt.check()?;
            let stage = self.catalog.get(row.stage);
            if stage
                .map_or(authority.is_superuser, |stage| authority.may(Privileges::SELECT, stage))
            {
                bytes += 256
                    + location.len()
                    + row.reason.len()
                    + row.content.as_ref().map_or(0, String::len);
                if bytes > MAX_REJECTED_BYTES {
                    bail!(
                        OUT_OF_MEMORY,
                        "out of memory: \"{}\" has too many rejected rows to list",
                        object.name
                    );
                }
                // They are copied into rows.
                memory::check_growth(2 * bytes)?;
                rows.push((location, row));
            }
            Ok(())
        })?;
        Ok(rows)
    }

    fn loaded_files(&self, object: &Object) -> Result<Vec<Record>> {
        let Item::Table(table) = &object.item else { return Ok(Vec::new()) };
        if !self.authority().may(Privileges::SELECT | Privileges::INSERT, object) {
            return Ok(Vec::new());
        }
        let snapshot = self.coordinator.snapshot();
        snapshot.shard(builtin::LEDGER).map_or(Ok(Vec::new()), |ledger| {
            Record::all(ledger, table.durable.shard, snapshot.time())
        })
    }
}
