//! The sessions as they are now.

use freshet_catalog::builtin::{PG_CATALOG, READ_ALL_STATS};
use freshet_coordinator::Activity;
use freshet_repr::Datum;

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        view 12222 pg_stat_activity of Server for (pid, it, shown) in (session.sessions()) {
            datid: oid = it.database,
            datname: name = session.name_of(it.database),
            pid: int4 = pid,
            leader_pid: int4 = NULL,
            usesysid: oid = it.role,
            usename: name = session.name_of(it.role),
            application_name: text = it.application,
            client_addr: text = shown.then(|| it.peer.address.ip().to_string()),
            client_hostname: text = NULL,
            client_port: int4 = shown.then_some(i32::from(it.peer.address.port())),
            backend_start: timestamptz = shown.then_some(Datum::Timestamp(it.started_at)),
            xact_start: timestamptz = it.transaction_start.filter(|_| shown).map(Datum::Timestamp),
            query_start: timestamptz = it.query_start.filter(|_| shown).map(Datum::Timestamp),
            state_change: timestamptz = shown.then_some(Datum::Timestamp(it.changed_at)),
            wait_event_type: text = session.wait_of(pid, &it).filter(|_| shown).map(|it| it.0),
            wait_event: text = session.wait_of(pid, &it).filter(|_| shown).map(|it| it.1),
            state: text = shown.then_some(it.state),
            backend_xid: xid = NULL,
            backend_xmin: xid = NULL,
            query_id: int8 = NULL,
            query: text = if shown { &it.query } else { "<insufficient privilege>" },
            backend_type: text = shown.then_some("client backend"),
        }
        view 12248 pg_stat_ssl of Server for (pid, it, shown) in (session.sessions()) {
            pid: int4 = pid,
            ssl: bool = shown.then_some(it.peer.tls.is_some()),
            version: text = it.peer.tls.as_ref().filter(|_| shown).map(|tls| &tls.0),
            cipher: text = it.peer.tls.as_ref().filter(|_| shown).map(|tls| &tls.1),
        }
    }
}

impl SessionCatalog {
    /// The type of the event that a session waits for, and its name.
    fn wait_of(&self, pid: i32, activity: &Activity) -> Option<(&'static str, &'static str)> {
        match activity.state {
            "active" => {
                Some(("Lock", self.place_of(self.coordinator.locks().awaited_by(pid)?).kind))
            }
            _ => Some(("Client", "ClientRead")),
        }
    }

    /// Each with whether the role may see what it does.
    pub(crate) fn sessions(&self) -> impl Iterator<Item = (i32, Activity, bool)> {
        let authority = self.authority();
        self.coordinator.backends(|it| Some(it.clone())).into_iter().map(move |(pid, it)| {
            let is_shown = authority.acts_as(it.role) || authority.acts_as(READ_ALL_STATS);
            (pid, it, is_shown)
        })
    }
}
