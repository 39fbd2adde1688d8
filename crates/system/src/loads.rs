//! The relations of `freshet_catalog` about loads. They are as they are now, whatever the
//! transaction's snapshot.

use freshet_catalog::builtin::{self, FRESHET_CATALOG};
use freshet_catalog::{Item, Object, Privileges};
use freshet_connectors::files::Record;
use freshet_repr::{Datum, Result};

use crate::SessionCatalog;
use crate::declaration::{Declaration, relations};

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
    }
}

impl SessionCatalog {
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
