//! The commands of a replication connection.

mod sender;

use freshet_bind::split_names;
use freshet_coordinator::Snapshot;
use freshet_repr::{
    Column, Datum, Error, Interrupt, Result, Row, SqlState, Type, bail, codec, error, lsn,
};
use freshet_syntax::replication::{Options, ReplicationCommand};

use super::Backend;
use crate::Response;
use crate::session::Session;

/// What `START_REPLICATION` asks of `pgoutput`.
struct Wishes {
    publications: Vec<String>,
    is_binary: bool,
}

fn switch(name: &str, value: &Option<String>) -> Result<bool> {
    value
        .as_deref()
        .map_or(Some(true), codec::parse_bool)
        .ok_or_else(|| error!(SYNTAX_ERROR, "{name} requires a Boolean value"))
}

impl Wishes {
    fn of(options: &Options) -> Result<Wishes> {
        let (mut wishes, mut version) = (Wishes { publications: Vec::new(), is_binary: false }, 0);
        for (name, value) in options {
            let text = value.as_deref().unwrap_or_default();
            match &**name {
                "proto_version" => {
                    version = text
                        .parse()
                        .map_err(|_| error!(INVALID_PARAMETER_VALUE, "invalid proto_version"))?
                }
                "publication_names" => wishes.publications = split_names(text, ',')?,
                "binary" => wishes.is_binary = switch(name, value)?,
                // These allow what never happens: messages, and transactions that are open or prepared.
                "messages" | "streaming" | "two_phase" => _ = switch(name, value)?,
                _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized pgoutput option: {name}"),
            }
        }
        if !(1..=3).contains(&version) {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "client sent proto_version={version} but we only support protocols 1 to 3"
            );
        } else if wishes.publications.is_empty() {
            bail!(INVALID_PARAMETER_VALUE, "publication_names parameter missing");
        }
        Ok(wishes)
    }
}

/// A subscriber copies a table under a second slot, and then takes from its stream the transactions after that
/// snapshot. So the snapshot must not lie within a pause, whose commits become one transaction.
fn is_subscriber_paused(session: &Session, snapshot: &Snapshot) -> Result<bool> {
    let own = (session.settings.current().identity.session_user, session.database);
    let streams = session
        .coordinator
        .backends(|it| it.sending.clone().filter(|_| (it.role, it.database) == own));
    let publications = Vec::from_iter(streams.into_iter().flat_map(|it| it.1.publications));
    freshet_publisher::is_paused_at(snapshot, (session.database, &publications), &session.interrupt)
}

impl Backend<'_> {
    /// It is asked again under each catalog, so taking the attribute away ends a stream.
    fn check_may_replicate(&self) -> Result<()> {
        let (catalog, user) = (
            self.session.coordinator.catalog(),
            self.session.settings.current().identity.session_user,
        );
        freshet_system::require_replication(&catalog.authority(user, self.session.database))
    }

    pub(super) fn replicate(&mut self, command: ReplicationCommand, text: &str) -> Result<()> {
        self.session.block.admit(None)?;
        self.session.interrupt.set_timeout(None);
        self.check_may_replicate()?;
        self.show_text(text);
        self.end_attempt();
        let (coordinator, process_id) = (self.session.coordinator.clone(), self.session.process_id);
        let tag = match command {
            ReplicationCommand::IdentifySystem => {
                let (id, end) =
                    (coordinator.system_id.to_string(), lsn::text(coordinator.now() + 1));
                let database = coordinator
                    .catalog()
                    .get(self.session.database)
                    .map(|it| it.name.clone())
                    .unwrap_or_default();
                let names = ["systemid", "timeline", "xlogpos", "dbname"];
                self.send_row(
                    names,
                    [Datum::Text(&id), Datum::Int(1), Datum::Text(&end), Datum::Text(&database)],
                );
                "IDENTIFY_SYSTEM"
            }
            ReplicationCommand::CreateSlot { name, is_temporary, plugin, options } => {
                self.create_slot((&name, &plugin), is_temporary, &options)?;
                "CREATE_REPLICATION_SLOT"
            }
            ReplicationCommand::DropSlot { name, waits } => loop {
                match coordinator.slots().remove(&name, process_id) {
                    Err(error) if waits && error.state == SqlState::OBJECT_IN_USE => {
                        self.session.interrupt.check()?
                    }
                    outcome => break outcome.map(|()| "DROP_REPLICATION_SLOT")?,
                }
                std::thread::sleep(Interrupt::POLL / 5);
            },
            ReplicationCommand::Start { slot, lsn, options } => {
                self.session.block.refuse_block("START_REPLICATION")?;
                let wishes = Wishes::of(&options)?;
                let confirmed =
                    coordinator.slots().acquire(&slot, (process_id, self.session.database))?;
                let outcome = self.stream_changes(&slot, confirmed.max(lsn), &wishes);
                coordinator.slots().give_back(&slot);
                self.slot.edit().sending = Some(freshet_coordinator::Sending::starting());
                outcome?;
                self.send(Response::Complete("COPY 0"));
                "START_REPLICATION"
            }
        };
        self.send(Response::Complete(tag));
        self.ready();
        Ok(())
    }

    fn create_slot(
        &mut self,
        (name, plugin): (&str, &str),
        is_temporary: bool,
        options: &Options,
    ) -> Result<()> {
        let mut action = "export";
        for (name, value) in options {
            match (&**name, value.as_deref()) {
                ("snapshot", Some(known @ ("export" | "use" | "nothing"))) => action = known,
                ("two_phase", _) if switch(name, value)? => {
                    return Err(Error::unsupported("two-phase decoding"));
                }
                ("two_phase", _) => {}
                _ => bail!(
                    INVALID_PARAMETER_VALUE,
                    "unrecognized option or value for CREATE_REPLICATION_SLOT: {name}"
                ),
            }
        }
        let session = &mut self.session;
        match action {
            "export" => {
                session.block.refuse_block("CREATE_REPLICATION_SLOT ... (SNAPSHOT 'export')")?
            }
            "use" => session.check_may_import("CREATE_REPLICATION_SLOT ... (SNAPSHOT 'use')")?,
            _ => {}
        }
        let snapshot = loop {
            let user = is_temporary.then_some(session.process_id);
            let snapshot =
                session.coordinator.create_slot((name, plugin), session.database, user)?;
            let is_paused = if action == "nothing" {
                Ok(false)
            } else {
                is_subscriber_paused(session, &snapshot)
            };
            if matches!(is_paused, Ok(false)) {
                break snapshot;
            }
            session.coordinator.slots().remove(name, session.process_id)?;
            is_paused.and_then(|_| session.interrupt.check_waiting())?;
            std::thread::sleep(4 * Interrupt::POLL);
        };
        let place = lsn::text(snapshot.time() + 1);
        let exported = (action == "export")
            .then(|| session.coordinator.export_snapshot(&snapshot, session.database));
        if action == "use" {
            session.adopt_snapshot(snapshot);
        }
        let id = exported.as_ref().map_or(Datum::Null, |it| Datum::Text(&it.0));
        let names = ["slot_name", "consistent_point", "snapshot_name", "output_plugin"];
        self.send_row(names, [Datum::Text(name), Datum::Text(&place), id, Datum::Text(plugin)]);
        self.exported = exported.map(|it| it.1);
        Ok(())
    }

    fn send_row(&mut self, names: [&str; 4], values: [Datum<'_>; 4]) {
        let ty = |value: Datum<'_>| if let Datum::Int(_) = value { Type::Int4 } else { Type::Text };
        let column = |(name, value)| freshet_bind::OutputColumn {
            column: Column::new(name, ty(value)),
            origin: None,
        };
        let columns = &Vec::from_iter(names.into_iter().zip(values).map(column));
        self.send(Response::Columns(columns, &[]));
        self.send(Response::Row {
            row: &Row::pack(values),
            columns,
            formats: &[],
            text: &freshet_repr::TimeZone::UTC,
        });
    }
}
