//! What a session shows of itself, and what it may do to others.

use freshet_catalog::builtin::SIGNAL_BACKEND;
use freshet_catalog::{Authority, Catalog, Item, Name, Namespace, Privileges};
use freshet_repr::datetime::wall_clock;
use freshet_repr::{Error, ObjectId, Result, bail};
use freshet_syntax::Statement;

use crate::client::Status;
use crate::session::Session;

const SHOWN_QUERY_BYTES: usize = 1024;

impl Session<'_> {
    pub fn show_running(&self, statement: &Statement) {
        let (mut visitor, text) = (self.visit.edit(), statement.text());
        text[..text.floor_char_boundary(SHOWN_QUERY_BYTES)].clone_into(&mut visitor.query);
        (visitor.state, visitor.changed_at) = ("active", self.request_timestamp);
        visitor.query_start = Some(self.request_timestamp);
        visitor.transaction_start = self.block.started_at;
    }

    pub fn show_waiting(&self) {
        let mut visitor = self.visit.edit();
        visitor.changed_at = wall_clock();
        (visitor.state, visitor.transaction_start) = match self.block.status {
            Status::Idle => ("idle", None),
            Status::InBlock => ("idle in transaction", self.block.started_at),
            Status::Failed => ("idle in transaction (aborted)", None),
        };
    }

    /// The detail of a violated constraint has values of the row, which the role may not be allowed
    /// to read.
    pub fn hide_values(&self, error: &mut Error) {
        if !error.state.code().starts_with("23") {
            return;
        }
        let catalog = &self.catalog();
        let authority = catalog.authority(self.settings.current().identity.user, self.database);
        let table = error.schema.as_ref().zip(error.table.clone()).and_then(|(schema, table)| {
            let schema = catalog.find_schema(self.database, schema)?;
            catalog.find(&Name(Namespace::Relation(schema.id), table))
        });
        let is_readable = |table: &std::sync::Arc<freshet_catalog::Object>| {
            !matches!(table.item, Item::Table(_))
                || catalog.lineage(table.id).any(|it| authority.may(Privileges::SELECT, it))
        };
        if !table.is_none_or(is_readable) {
            error.detail = None;
        }
    }
}

/// Whether it may cancel or end a session of `role`.
pub fn check_may_signal(
    catalog: &Catalog,
    authority: &Authority<'_>,
    role: ObjectId,
) -> Result<()> {
    if catalog.is_superuser(role) {
        authority.require_superuser("signal a superuser's session")?;
    }
    if !authority.acts_as(role) && !authority.acts_as(SIGNAL_BACKEND) {
        bail!(
            INSUFFICIENT_PRIVILEGE,
            "must be a member of the role whose session is signalled, or of pg_signal_backend"
        );
    }
    Ok(())
}
