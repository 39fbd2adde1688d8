//! What `COPY INTO` a table needs of a session: a turn, a place for its rows, and a listener.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::load::{Load, OnError};
use freshet_coordinator::Coordinator;
use freshet_expr::{AdvisoryLock, LockKey, LockRequest};
use freshet_files::{
    Destination, Insert, LoadObserver, LoadProgress, Purge, Record, Rejections, Stages,
};
use freshet_repr::{Arena, Error, Interrupt, Result, Row, ShardId, error};
use freshet_table::Upsert;

use crate::client::Severity;
use crate::dispatch::Caller;
use crate::executor::Executor;
use crate::session::Notices;
use crate::settings::Settings;
use crate::transaction::{Savepoint, SessionContext, Transaction};

const FIRST_NOTICE: Duration = Duration::from_secs(1);
const NEXT_NOTICE: Duration = Duration::from_secs(5);

pub fn stages<'a>(coordinator: &'a Coordinator, interrupt: &'a Interrupt) -> Stages<'a> {
    Stages {
        root: coordinator.file_root(),
        scratch_folder: coordinator.scratch_folder(),
        interrupt,
    }
}

impl Executor<'_, '_> {
    /// Loads that share a history take turns, so that the later one skips in place of losing.
    pub fn await_other_loads(&self, load: &Load) -> Result<()> {
        self.check_may_change(&load.table, "COPY INTO")?;
        let lineage = Vec::from_iter(self.transaction.catalog().lineage(load.table.id));
        for table in lineage.into_iter().rev() {
            let key = LockKey::Load(Load::shard_of(table)?.0);
            let lock = AdvisoryLock { key, is_shared: table.id != load.table.id };
            let request = LockRequest::Lock { lock, waits: true, ends_with_transaction: true };
            self.session_context.context.advisory_lock(request)?;
        }
        // Its files may take any time to come.
        self.session_context.interrupt.note_wait();
        Ok(())
    }

    /// Without a `caller`, notices wait for the end of the statement.
    pub fn load(
        self,
        load: &Load,
        process_id: i32,
        notices: &mut Notices,
        caller: Option<&mut dyn Caller>,
    ) -> Result<Vec<Row>> {
        let Executor { transaction, settings, session_context, .. } = self;
        let (coordinator, interrupt) =
            (&*Arc::clone(transaction.coordinator()), &session_context.interrupt);
        let table = &mut LoadedTable { load, transaction, session_context, before_file: None };
        let due = Instant::now() + FIRST_NOTICE;
        let reporter =
            &mut Reporter { coordinator, interrupt, settings, process_id, notices, caller, due };
        stages(coordinator, interrupt).load(load, &*session_context.context, table, reporter)
    }
}

struct LoadedTable<'a> {
    load: &'a Load,
    transaction: &'a mut Transaction,
    session_context: &'a SessionContext,
    before_file: Option<Savepoint>,
}

impl Destination for LoadedTable<'_> {
    fn records(&self, locations: &[String]) -> Result<Vec<Vec<(ShardId, Record)>>> {
        self.transaction.file_records(&self.load.table, locations)
    }

    fn load_file(&mut self, fill: &mut dyn FnMut(Insert<'_>) -> Result<()>) -> Result<()> {
        let goes_on = self.load.options.on_error != OnError::Abort;
        self.before_file = goes_on.then(|| self.transaction.savepoint());
        let (conflict, context) = (self.load.on_conflict.as_ref(), &*self.session_context.context);
        let update = conflict.and_then(|it| it.update.as_ref()).map(|update| {
            |pair: &Row| update.eval(&mut pair.iter().collect(), &Arena::new(), context)
        });
        let upsert = conflict.map(|conflict| Upsert {
            arbiters: &conflict.arbiters,
            has_target: conflict.has_target,
            update: update.as_ref().map(|update| update as _),
        });
        self.transaction.workspace(self.session_context).load(&self.load.table, |inserter| {
            fill(&mut |row| match &upsert {
                Some(upsert) => inserter.upsert(row, upsert, goes_on),
                None => Ok(inserter.insert(row, goes_on)?.map_or(Ok(true), Err)),
            })
        })
    }

    fn undo_file(&mut self) {
        self.before_file.take().inspect(|before| self.transaction.rollback_to(before));
    }

    fn finish(
        &mut self,
        records: &[(ShardId, Record)],
        rejections: Rejections<'_>,
        purge: Option<Purge>,
    ) -> Result<()> {
        self.transaction.record_files(records)?;
        let table = Load::shard_of(&self.load.table)?;
        self.transaction.record_rejections(table, rejections, &self.session_context.interrupt)?;
        purge.into_iter().for_each(|purge| self.transaction.purge_after_commit(purge));
        Ok(())
    }
}

/// Tells the client, and `freshet_catalog.loads`, how far a load has come.
struct Reporter<'a, 'c> {
    coordinator: &'a Coordinator,
    interrupt: &'a Interrupt,
    settings: &'a Settings,
    process_id: i32,
    notices: &'a mut Notices,
    caller: Option<&'a mut (dyn Caller + 'c)>,
    /// When the next notice of progress is.
    due: Instant,
}

impl LoadObserver for Reporter<'_, '_> {
    fn notice(&mut self, notice: Error) {
        self.notices.push(Severity::Notice, notice, self.settings);
    }

    fn progress(&mut self, progress: &LoadProgress) -> Result<()> {
        self.coordinator.edit_activity(self.process_id, |it| it.load = Some(progress.clone()));
        if self.settings.least_severity <= Severity::Notice && Instant::now() >= self.due {
            self.due = Instant::now() + NEXT_NOTICE;
            let LoadProgress { files: (done, all), bytes, rows, .. } = progress;
            self.notice(error!(
                SUCCESSFUL_COMPLETION,
                "loaded {rows} rows and {done} of {all} files; read {} of {} MB",
                bytes.0 / 1_000_000,
                bytes.1 / 1_000_000
            ));
            if let Some(caller) = &mut self.caller {
                caller.flush_notices(self.notices).inspect_err(|_| self.interrupt.disconnect())?;
            }
        }
        self.interrupt.check()
    }
}

impl Drop for Reporter<'_, '_> {
    fn drop(&mut self) {
        self.coordinator.edit_activity(self.process_id, |it| it.load = None);
    }
}
