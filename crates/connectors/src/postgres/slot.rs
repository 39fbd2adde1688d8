//! A source's replication slot, which it notes before it makes it, so that it is always removed.

use std::sync::Arc;

use freshet_catalog::Access;
use freshet_repr::{Datum, Error, Interrupt, Result, Row, error};
use freshet_storage::Shard;
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::login::{Purpose, connect};
use super::{Lsn, identifier, literal, parse_lsn};
use crate::intake::{Intake, newest_rows};
use crate::ledger::{self, Note};
use crate::{Host, Ingestion, Task};

/// It outlasts the source's connection and secrets.
#[derive(PartialEq, Serialize, Deserialize)]
struct Intent {
    access: Access,
    slot: String,
    /// Tells one PostgreSQL cluster from another.
    system: String,
}

pub fn position_rows(lsn: Lsn) -> Vec<Row> {
    vec![Row::pack([Datum::Int(lsn as i64)])]
}

fn stored_position(progress: &Arc<Shard>) -> Result<Option<Lsn>> {
    let lsn = |row: &Row| {
        if let Some(Datum::Int(lsn)) = row.iter().next() { Some(lsn as Lsn) } else { None }
    };
    Ok(newest_rows(progress)?.first().and_then(lsn))
}

/// A server does not always notice that the slot's last user has gone.
fn free(client: &mut Client, slot: &str) -> Result<()> {
    let slot = literal(slot);
    let sql = format!(
        "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = {slot} AND active"
    );
    client.query(&sql).map(drop)
}

fn remove(client: &mut Client, slot: &str) -> Result<()> {
    free(client, slot)?;
    let slot = literal(slot);
    client.query(&format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {slot}")).map(drop)
}

/// Removes the slot that `owner` may have made.
pub fn drop_slot(host: &dyn Host, owner: u64, interrupt: &Interrupt) -> Result<()> {
    let Some(Intent { access, slot, .. }) = ledger::note(host.ledger(), owner, Note::Slot)? else {
        return Ok(());
    };
    let removed =
        connect(&access, Purpose::Queries, interrupt).and_then(|mut it| remove(&mut it, &slot));
    removed.map_err(|cause| {
        Error::new(cause.state, format!("replication slot \"{slot}\" is not removed yet: {cause}"))
    })
}

/// Returns the position to stream from, or else why the source can never go on.
pub fn prepare(
    task: &Task<Ingestion>,
    access: &Access,
    slot: &str,
    client: &mut Client,
) -> Result<Result<Lsn>> {
    let (progress, intake) = (Arc::clone(&task.spec().progress), &mut Intake::new(&*task.host));
    let system = client.value("IDENTIFY_SYSTEM", 0)?.unwrap_or_default();
    let (position, noted) =
        (stored_position(&progress)?, ledger::note(task.host.ledger(), task.owner, Note::Slot)?);
    let lost = |what: &str| {
        Ok(Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "replication slot \"{slot}\" {what}")
            .with_hint("Changes may have been missed. Create the source anew.")))
    };
    if position.is_some() && noted.as_ref().is_some_and(|noted: &Intent| noted.system != system) {
        return lost("was made on another server than the one that answers now");
    }
    let intent = Intent { access: access.clone(), slot: slot.to_owned(), system };
    if noted.as_ref() != Some(&intent) {
        intake.set_note(task.owner, Note::Slot, &intent)?;
        intake.commit()?;
    }
    let Some(position) = position else {
        remove(client, slot)?;
        // This waits for the transactions that are open upstream.
        let patience = std::mem::replace(&mut client.patience, std::time::Duration::MAX);
        let create = format!(
            "CREATE_REPLICATION_SLOT {} LOGICAL pgoutput NOEXPORT_SNAPSHOT",
            identifier(slot)
        );
        let position = parse_lsn(&client.value(&create, 1)?.unwrap_or_default())?;
        client.patience = patience;
        intake.seal_at(&progress, position_rows(position))?;
        return intake.commit().map(|()| Ok(position));
    };
    free(client, slot)?;
    let sql = format!(
        "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = {} AND wal_status <> 'lost'",
        literal(slot)
    );
    match client.value(&sql, 0)?.as_deref().map(parse_lsn).transpose()? {
        None => lost("has been dropped or invalidated upstream"),
        Some(confirmed) if confirmed > position => lost("has been advanced by somebody else"),
        Some(_) => Ok(Ok(position)),
    }
}
