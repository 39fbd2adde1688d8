//! A table's source changes its columns: by itself, or because a session has asked.

use std::time::Duration;

use freshet_bind::BindContext;
use freshet_catalog::source::{Offer, Revising, SchemaChange};
use freshet_catalog::{Catalog, Object, builtin};
use freshet_connectors::Inquirer;
use freshet_coordinator::Coordinator;
use freshet_expr::FixedContext;
use freshet_repr::{Error, Interrupt, Result};

use super::upstream::running_source;
use crate::client::Severity;
use crate::session::Session;

/// It acts as the table's owner, whose views it may give other plans, whoever owns those.
pub fn revise(
    coordinator: &Coordinator,
    catalog: &Catalog,
    table: &Object,
    offer: &Offer,
    revising: Revising,
) -> Result<SchemaChange> {
    let database = catalog.schema_of(table).and_then(|schema| schema.parent);
    let context = BindContext {
        catalog,
        database: database.ok_or_else(|| Error::internal("a table is in no database"))?,
        role: table.rights.owner,
        session_role: table.rights.owner,
        search_path: &["public".to_owned()],
        cluster: builtin::DEFAULT_CLUSTER,
        context: &FixedContext::default(),
        new_id: &|| coordinator.new_id(),
        upstreams: Some(&Inquirer {
            interrupt: &Interrupt::default(),
            file_root: None,
            scratch_folder: coordinator.scratch_folder(),
        }),
        variables: None,
        cursors: None,
        contents: coordinator,
    };
    freshet_ddl::follow_upstream(&context, table, offer, revising)
}

impl Session {
    /// The source commits the change together with the rows, so no transaction can take it back.
    pub fn refresh_schema(&mut self, table: &Object) -> Result<()> {
        self.block.refuse_block("ALTER TABLE ... REFRESH SCHEMA")?;
        self.block.open()?.snapshot().keep_only(std::iter::empty());
        let (shard, mut refresh) = (table.item.durable().map_or(0, |it| it.shard.0), None);
        let notices = loop {
            let source = running_source(&self.coordinator, table)?;
            refresh = refresh.or_else(|| Some(source?.progress.refresh(shard)));
            if let Some(outcome) = refresh.as_ref().and_then(|it| it.outcome.get()) {
                break outcome.clone()?;
            }
            std::thread::sleep(Duration::from_millis(5));
            self.interrupt.check_waiting()?;
        };
        for notice in notices {
            self.notices.push(Severity::Notice, notice, self.settings.current());
        }
        Ok(())
    }
}
