//! The relations of `freshet_catalog` about sources and sinks. A status is as it is now, whatever
//! the transaction's snapshot.

use std::sync::Arc;

use freshet_catalog::builtin::{self, FRESHET_CATALOG};
use freshet_catalog::source::{Export, Origin, Upstream};
use freshet_catalog::{Item, Object, Privileges};
use freshet_connectors::{Health, Rejection};
use freshet_repr::{Datum, Error, Result, bail};

use crate::SessionCatalog;
use crate::declaration::{Declaration, relations};

/// The rejected records of a table that one query may hold.
const MAX_REJECTED_BYTES: usize = 512 << 20;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, FRESHET_CATALOG, session, object;
        view 15104 sources of Objects for (upstream, (status, error)) in (session.source_status(object)) {
            schema: text = session.schema_name(object),
            name: text = object.name,
            status: text = status,
            error: text = error.filter(|_| session.may_see_errors(object)),
            slot: text = if let Upstream::Postgres { slot, .. } = upstream { Some(slot) } else { None },
        }
        view 15105 source_tables of Objects for (source, (status, error)) in (session.table_status(object)) {
            schema: text = session.schema_name(object),
            name: text = object.name,
            source: text = source,
            status: text = status,
            error: text = error.filter(|_| session.may_see_errors(object)),
        }
        view 15106 sinks of Objects for (status, error) in (matches!(object.item, Item::Sink(_)).then(|| session.status(object, object.id.0))) {
            schema: text = session.schema_name(object),
            name: text = object.name,
            status: text = status,
            error: text = error.filter(|_| session.may_see_errors(object)),
        }
        view 15107 rejected_records of Objects [table_name] for rejected in (session.rejections(object)?) {
            schema: text = session.schema_name(object),
            table_name: text = object.name,
            partition: int4 = rejected.partition,
            offset: int8 = rejected.offset,
            reason: text = rejected.reason,
            key: bytea = rejected.key.as_deref().map(Datum::Bytes),
            value: bytea = rejected.value.as_deref().map(Datum::Bytes),
        }
    }
}

type Status = (&'static str, Option<String>);

fn text(error: &Error) -> Option<String> {
    Some(
        Vec::from_iter([&error.message].into_iter().chain(&error.hint).map(String::as_str))
            .join(". "),
    )
}

impl SessionCatalog {
    /// An error may quote a row.
    fn may_see_errors(&self, object: &Object) -> bool {
        self.authority().owns(object) || self.authority().may(Privileges::SELECT, object)
    }

    fn status(&self, object: &Object, owner: u64) -> Status {
        let (connectors, catalog) = (self.coordinator.connectors(), self.coordinator.catalog());
        let connector = catalog.get(object.id).map(|it| catalog.source_of(it).unwrap_or(it));
        match (connectors.failure(owner), connectors.health(owner)) {
            (Some(cause), _) => ("failed", text(&cause)),
            (None, _) if connector.is_some_and(|it| it.paused_at.is_some()) => ("paused", None),
            (None, Health::Stalled(cause)) => ("stalled", text(&cause)),
            (None, Health::Starting) => ("starting", None),
            (None, Health::Running) => ("running", None),
        }
    }

    fn failure_of(&self, table: &Object) -> Option<Error> {
        self.coordinator.connectors().failure(table.item.durable()?.shard.0)
    }

    fn source_status<'a>(&self, source: &'a Object) -> Option<(&'a Upstream, Status)> {
        let (upstream, status) = (
            source.item.origin()?.upstream()?,
            self.status(source, self.catalog.progress_of(source)?.0),
        );
        let mut tables = self.catalog.tables_of(self.catalog.get(source.id)?);
        let failed = tables.find_map(|table: &Arc<Object>| {
            Some(format!("{}: {}", table.name, text(&self.failure_of(table)?)?))
        });
        Some((
            upstream,
            if failed.is_some() && status.1.is_none() && status.0 != "paused" {
                ("degraded", failed)
            } else {
                status
            },
        ))
    }

    fn table_status(&self, table: &Object) -> Option<(Option<&str>, Status)> {
        let origin = table.item.origin().filter(|origin| origin.export().is_some())?;
        let (shard, snapshot) = (table.item.durable()?.shard, self.coordinator.snapshot());
        let status = match (
            self.failure_of(table),
            self.status(table, self.catalog.progress_of(table)?.0),
        ) {
            (Some(cause), _) => ("failed", text(&cause)),
            (None, ("running", _)) if snapshot.loading().contains(&shard) => ("loading", None),
            (None, status) => status,
        };
        Some((self.name_of(origin.source().unwrap_or(table.id)), status))
    }

    fn rejections(&self, table: &Object) -> Result<Vec<Rejection>> {
        let (Some(Export::Topic(_)), Some(durable)) =
            (table.item.origin().and_then(Origin::export), table.item.durable())
        else {
            return Ok(Vec::new());
        };
        if !self.authority().may(Privileges::SELECT, table) {
            return Ok(Vec::new());
        }
        let (snapshot, mut records, mut bytes) = (self.coordinator.snapshot(), Vec::new(), 0);
        let ledger =
            snapshot.shard(builtin::LEDGER).ok_or_else(|| Error::internal("there is no ledger"))?;
        Rejection::visit(ledger, durable.shard.0, snapshot.time(), |record| {
            bytes += 256
                + [&record.key, &record.value].into_iter().flatten().map(Vec::len).sum::<usize>();
            if bytes > MAX_REJECTED_BYTES {
                bail!(
                    OUT_OF_MEMORY,
                    "out of memory: \"{}\" has too many rejected records to list",
                    table.name
                );
            }
            records.push(record);
            self.interrupt.check()
        })?;
        Ok(records)
    }
}
