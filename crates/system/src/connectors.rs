//! The relations of `freshet_catalog` about sources and sinks. A status is as it is now, whatever
//! the transaction's snapshot.

use std::sync::Arc;

use freshet_catalog::builtin::{self, FRESHET_CATALOG};
use freshet_catalog::source::{Export, Origin, Upstream};
use freshet_catalog::{Catalog, Item, Object, Privileges};
use freshet_connectors::{Copied, Health, Lag, Mending, Rejection};
use freshet_coordinator::Coordinator;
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
            lag_bytes: int8 = session.lag(object).and_then(|it| it.bytes).map(|it| it as i64),
            lag_records: int8 = session.lag(object).and_then(|it| it.records).map(|it| it as i64),
            lag_seconds: float8 = session.lag(object).map(|it| it.age(session.coordinator.new_stamp()).as_secs_f64()),
            snapshot_rows: int8 = copied(&session.coordinator, &session.catalog, object).map(|it| it.rows as i64),
            snapshot_estimate: int8 = copied(&session.coordinator, &session.catalog, object).and_then(|it| it.estimate).map(|it| it as i64),
        }
        view 15105 source_tables of Objects for (source, (status, error)) in (session.table_status(object)) {
            schema: text = session.schema_name(object),
            name: text = object.name,
            source: text = source,
            status: text = status,
            error: text = error.filter(|_| session.may_see_errors(object)),
            snapshot_rows: int8 = copied(&session.coordinator, &session.catalog, object).map(|it| it.rows as i64),
            snapshot_estimate: int8 = copied(&session.coordinator, &session.catalog, object).and_then(|it| it.estimate).map(|it| it as i64),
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

/// Of the copy of a table that is under way, or of all those of a source.
pub fn copied(coordinator: &Coordinator, catalog: &Catalog, object: &Object) -> Option<Copied> {
    let task = coordinator.connectors().source(catalog.progress_of(object)?.0)?;
    let tables = catalog.tables_of(catalog.get(object.id)?).map(|it| &**it).chain([object]);
    let copies = tables.filter_map(|it| task.progress.copied(it.item.durable()?.shard.0));
    copies.reduce(|sum, it| Copied {
        rows: sum.rows + it.rows,
        estimate: sum.estimate.zip(it.estimate).map(|(sum, it)| sum + it),
    })
}

impl SessionCatalog {
    fn lag(&self, source: &Object) -> Option<Lag> {
        self.coordinator.connectors().source(self.catalog.progress_of(source)?.0)?.progress.lag()
    }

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
        let owner = self.catalog.progress_of(table)?.0;
        let mending =
            self.coordinator.connectors().source(owner).and_then(|it| it.progress.mending(shard.0));
        let status = match (self.failure_of(table), self.status(table, owner)) {
            (Some(cause), _) => ("failed", text(&cause)),
            (None, ("running", _)) if snapshot.loading().contains(&shard) => ("loading", None),
            (None, ("running", _)) if mending == Some(Mending::Verifying) => ("verifying", None),
            (None, ("running", _)) if mending == Some(Mending::Repairing) => ("repairing", None),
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
