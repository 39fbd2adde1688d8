//! A source's replication slot, which it notes before it makes it, so that it is always removed.

use std::sync::Arc;

use freshet_catalog::{Access, Sealed, Secret};
use freshet_repr::quote::{double_quote, quote_string};
use freshet_repr::{Datum, Error, Interrupt, Result, Row, bail, error};
use freshet_storage::Shard;
use freshet_table::{Intake, newest_rows};
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::history::gone_back;
use super::login::{Purpose, connect};
use super::{Lsn, parse_lsn};
use crate::ledger::{self, Note};
use crate::{Host, Ingestion, Task};

/// It outlasts the source's connection and secrets.
#[derive(Serialize, Deserialize)]
struct Intent {
    access: StoredAccess,
    slot: String,
    /// Tells one PostgreSQL cluster from another.
    system: String,
    /// The note came with a backup, so the slot is that of the server which made it.
    #[serde(default)]
    is_disowned: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredAccess {
    Sealed(Sealed),
    /// As format 1 has it. The start of the server seals it.
    Clear(Access),
}

impl Intent {
    fn of(host: &dyn Host, owner: u64) -> Result<Option<Intent>> {
        ledger::note(host.ledger(), owner, Note::Slot)
    }

    /// `None` if it was sealed with another key.
    fn access(&self, host: &dyn Host) -> Option<Access> {
        match &self.access {
            StoredAccess::Sealed(sealed) => {
                serde_json::from_str(host.sealing_key().open(sealed)?.reveal()).ok()
            }
            StoredAccess::Clear(access) => Some(access.clone()),
        }
    }
}

fn sealed(host: &dyn Host, access: &Access) -> Result<StoredAccess> {
    let text = serde_json::to_string(access).map_err(Error::internal)?;
    host.sealing_key().seal(&Secret::new(text)).map(StoredAccess::Sealed)
}

/// Call it before any source runs.
fn change_all(host: &dyn Host, change: impl Fn(&mut Intent) -> Result<()>) -> Result<()> {
    let mut intake = Intake::new(host);
    for owner in ledger::owners(host.ledger())? {
        if let Some(mut intent) = Intent::of(host, owner)? {
            change(&mut intent)?;
            ledger::put_note(&mut intake, owner, Note::Slot, &intent)?;
        }
    }
    intake.commit()
}

/// For the notes of format 1, which have passwords in the clear.
pub fn seal_slot_notes(host: &dyn Host) -> Result<()> {
    change_all(host, |intent| {
        if let StoredAccess::Clear(access) = &intent.access {
            intent.access = sealed(host, access)?;
        }
        Ok(())
    })
}

/// Leaves every slot alone, until its source runs and finds that nobody else has used it.
pub fn disown_slots(host: &dyn Host) -> Result<()> {
    change_all(host, |intent| {
        intent.is_disowned = true;
        Ok(())
    })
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
    let slot = quote_string(slot);
    let sql = format!(
        "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots WHERE slot_name = {slot} AND active"
    );
    client.query(&sql).map(drop)
}

fn remove(client: &mut Client, slot: &str) -> Result<()> {
    free(client, slot)?;
    let slot = quote_string(slot);
    client.query(&format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {slot}")).map(drop)
}

/// Removes the slot that `owner` may have made.
pub fn drop_slot(host: &dyn Host, owner: u64, interrupt: &Interrupt) -> Result<()> {
    let Some(intent) = Intent::of(host, owner)?.filter(|intent| !intent.is_disowned) else {
        return Ok(());
    };
    let sealed =
        || error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "its login was sealed with another key");
    let (access, slot) = (intent.access(host).ok_or_else(sealed), &intent.slot);
    let removed =
        access.and_then(|access| remove(&mut connect(&access, Purpose::Queries, interrupt)?, slot));
    removed.map_err(|cause| {
        Error::new(cause.state, format!("replication slot \"{slot}\" is not removed yet: {cause}"))
    })
}

pub struct Places {
    /// All transactions before it are here.
    pub position: Lsn,
    /// Where the slot is. A crash of either side leaves it a little behind.
    pub confirmed: Lsn,
}

/// Makes sure that the slot is there and free. The inner error says why the source can never go on.
pub fn prepare(
    task: &Task<Ingestion>,
    access: &Access,
    slot: &str,
    client: &mut Client,
) -> Result<Result<Places>> {
    let (progress, intake) = (Arc::clone(&task.spec().progress), &mut Intake::new(&*task.host));
    let [system, _, end] = texts(client, "IDENTIFY_SYSTEM")?;
    let [is_standby, has_failover] = texts(
        client,
        "SELECT pg_is_in_recovery(), current_setting('server_version_num')::int >= 170000 AND NOT pg_is_in_recovery()",
    )?
    .map(|it| it == "t");
    let host = &*task.host;
    let (position, noted) = (stored_position(&progress)?, Intent::of(host, task.owner)?);
    let lost = |what: &str| {
        Ok(Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "replication slot \"{slot}\" {what}")
            .with_hint("Changes may have been missed. Create the source anew.")))
    };
    if position.is_some() && noted.as_ref().is_some_and(|noted| noted.system != system) {
        return lost("was made on another server than the one that answers now");
    }
    if position > Some(parse_lsn(&end)?) {
        // A standby may yet get there.
        return if is_standby { Err(gone_back()) } else { Ok(Err(gone_back())) };
    }
    let own = noted.filter(|noted| !noted.is_disowned);
    let claim = || {
        let (access, slot, system) = (sealed(host, access)?, slot.to_owned(), system.clone());
        let intent = Intent { access, slot, system, is_disowned: false };
        ledger::set_note(host, task.owner, Note::Slot, &intent)
    };
    let ask = |client: &mut Client, column| {
        let slot = quote_string(slot);
        let sql = format!(
            "SELECT {column} FROM pg_replication_slots WHERE slot_name = {slot} AND wal_status <> 'lost'"
        );
        client.value(&sql, 0)
    };
    if let Some(own) = &own {
        if own.system != system || own.access(host).as_ref() != Some(access) {
            claim()?;
        }
        free(client, slot)?;
    } else if ask(client, "active")?.is_some_and(|active| active == "t") {
        bail!(OBJECT_IN_USE, "replication slot \"{slot}\" is in use by another server");
    }
    let confirmed = ask(client, "confirmed_flush_lsn")?.as_deref().map(parse_lsn).transpose()?;
    match (position, confirmed) {
        (Some(_), None) => return lost("has been dropped or invalidated upstream"),
        (Some(position), Some(lsn)) if lsn > position => {
            return lost("has been advanced by somebody else");
        }
        _ => {}
    }
    if own.is_none() {
        claim()?;
    }
    // Standbys that synchronize slots then have it too.
    let (name, failover) = (double_quote(slot), if has_failover { ", FAILOVER" } else { "" });
    if let Some((position, confirmed)) = position.zip(confirmed) {
        if has_failover && ask(client, "failover")?.is_some_and(|it| it == "f") {
            client.query(&format!("ALTER_REPLICATION_SLOT {name} (FAILOVER)"))?;
        }
        return Ok(Ok(Places { position, confirmed }));
    }
    remove(client, slot)?;
    // This waits for the transactions that are open upstream.
    let patience = std::mem::replace(&mut client.patience, std::time::Duration::MAX);
    let create =
        format!("CREATE_REPLICATION_SLOT {name} LOGICAL pgoutput (SNAPSHOT 'nothing'{failover})");
    let position = parse_lsn(&client.value(&create, 1)?.unwrap_or_default())?;
    client.patience = patience;
    intake.seal_at(&progress, position_rows(position))?;
    intake.commit().map(|()| Ok(Places { position, confirmed: position }))
}

/// The first columns of the first row.
fn texts<const N: usize>(client: &mut Client, sql: &str) -> Result<[String; N]> {
    let mut row = client.query(sql)?.pop().unwrap_or_default().into_iter();
    Ok(std::array::from_fn(|_| row.next().flatten().unwrap_or_default()))
}
