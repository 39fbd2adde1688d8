//! `wait_for_upstream`: a read waits until its sources have all that upstream had committed when it began.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_bind::Bound;
use freshet_catalog::Object;
use freshet_catalog::source::Upstream;
use freshet_connectors::{Health, Ingestion, Task};
use freshet_coordinator::Coordinator;
use freshet_repr::{Interrupt, Result, bail, error};

use super::sources_beneath;
use crate::dispatch::{Access, access};
use crate::session::Session;
use crate::transaction::Transaction;

/// The source of a table, or `None` if it has not been started yet. Fails if it is not going to work.
pub fn running_source(
    coordinator: &Coordinator,
    table: &Object,
) -> Result<Option<Arc<Task<Ingestion>>>> {
    let catalog = coordinator.catalog();
    let source = catalog.get(table.id).and_then(|it| catalog.source_of(it));
    let Some((source, owner)) = source.and_then(|it| Some((it, catalog.progress_of(it)?.0))) else {
        bail!(UNDEFINED_TABLE, "\"{}\" has been dropped", table.name);
    };
    let refusal =
        |state| error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "source \"{}\" {state}", source.name);
    match (coordinator.connectors().failure(owner), source.paused_at) {
        (Some(cause), _) => Err(refusal(format!("has failed: {cause}"))),
        (None, Some(_)) => {
            Err(refusal("is paused".to_owned()).with_hint("ALTER SOURCE ... RESUME lets it go on."))
        }
        (None, None) => Ok(coordinator.connectors().source(owner)),
    }
}

impl Session {
    /// Binds a statement. If it has to wait, it is bound again, as its tables may have other columns by then.
    pub fn bind_after_upstream<T>(
        &mut self,
        bind: impl Fn(&Session) -> Result<T>,
        bound: impl Fn(&T) -> &Bound,
    ) -> Result<T> {
        let first = bind(self);
        if !self.settings.current().waits_for_upstream {
            return first;
        }
        let is_fixed = self.block.is_snapshot_fixed();
        let opens_block = self.block.in_block() && !is_fixed;
        let awaited = match first.as_ref().map(bound) {
            _ if is_fixed && self.block.has_awaited_upstream => return first,
            Ok(bound) if access(&bound.command) == Access::Evaluates => {
                self.awaited_tables(Some(bound), opens_block)
            }
            Ok(_) => self.awaited_tables(None, opens_block),
            // It may name a column or a label that is on its way.
            Err(_) => self.awaited_tables(None, !is_fixed),
        };
        if is_fixed && !awaited.is_empty() {
            bail!(
                ACTIVE_SQL_TRANSACTION,
                "wait_for_upstream must be on for the first query of a transaction"
            );
        }
        self.block.has_awaited_upstream |= opens_block || !awaited.is_empty();
        if awaited.is_empty() {
            return first;
        }
        await_upstream(&self.coordinator, &awaited, &self.interrupt)?;
        let now = self.coordinator.now();
        self.block.renew_snapshot(&self.interrupt)?;
        if self.block.open()?.time() < now {
            self.block.start(Transaction::begin_with(&self.coordinator, &self.locker));
        }
        bind(self)
    }

    /// Those beneath the statement, and if asked `all` whose sources are running: the snapshot of a block
    /// has to do for its later statements too.
    fn awaited_tables(&self, bound: Option<&Bound>, all: bool) -> Vec<Arc<Object>> {
        let (catalog, connectors) = (self.catalog(), self.coordinator.connectors());
        let named =
            bound.iter().flat_map(|it| &it.reads.names).filter_map(|name| catalog.find(name));
        let mut tables = sources_beneath(&catalog, named);
        let is_running = |source: &&Arc<Object>| {
            catalog.schema_of(source).is_some_and(|it| it.parent == Some(self.database))
                && matches!(running_source(&self.coordinator, source), Ok(Some(task)) if matches!(*task.health.lock(), Health::Running))
        };
        if all {
            tables.extend(
                catalog
                    .connectors()
                    .filter(is_running)
                    .flat_map(|it| catalog.tables_of(it))
                    .cloned(),
            );
        }
        // What has failed, or has no source yet, is refused later.
        let is_alive = |table: &Arc<Object>| {
            let mut owners = table
                .item
                .durable()
                .map(|it| it.shard)
                .into_iter()
                .chain(catalog.progress_of(table));
            self.coordinator.catalog().get(table.id).is_some()
                && owners.all(|it| connectors.failure(it.0).is_none())
        };
        let has_upstream = |table: &Arc<Object>| {
            let upstream = catalog.source_of(table).and_then(|it| it.item.origin()?.upstream());
            !matches!(upstream, Some(Upstream::Generator(_)))
        };
        tables.retain(|table| is_alive(table) && has_upstream(table));
        tables
    }
}

fn await_upstream(
    coordinator: &Coordinator,
    tables: &[Arc<Object>],
    interrupt: &Interrupt,
) -> Result<()> {
    // All sources are asked before any is waited for.
    let mut asked = BTreeMap::new();
    for table in tables {
        let source = loop {
            match running_source(coordinator, table)? {
                Some(source) => break source,
                None => freshet_connectors::pause(Interrupt::POLL / 10, interrupt)?,
            }
        };
        let (_, _, _, shards) = asked
            .entry(source.owner)
            .or_insert_with(|| (source.progress.ask(), source, table, Vec::new()));
        shards.extend(table.item.durable().map(|it| it.shard.0));
    }
    for (ticket, source, table, shards) in asked.values() {
        while !source.progress.await_ticket(*ticket, shards) {
            interrupt.check_waiting()?;
            running_source(coordinator, table)?;
        }
    }
    Ok(())
}
