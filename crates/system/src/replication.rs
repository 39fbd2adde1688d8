//! Publications, replication slots and their senders.

use freshet_bind::replica_identity;
use freshet_catalog::builtin::{FRESHET_CATALOG, PG_CATALOG};
use freshet_catalog::{
    Attribute, Authority, Item, Object, Published, PublishedAction, ReplicaIdentity,
};
use freshet_expr::SlotCall;
use freshet_repr::{Datum, Interval, Result, Row, bail};

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, Value, Vector, relations};
use crate::definitions::Tree;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 6104 pg_publication of Objects [oid] for it in (object.item.publication()) {
            oid: oid = object.id,
            pubname: name = object.name,
            pubowner: oid = object.rights.owner,
            puballtables: bool = it.all_tables.is_some(),
            pubinsert: bool = it.actions.contains(&PublishedAction::Insert),
            pubupdate: bool = it.actions.contains(&PublishedAction::Update),
            pubdelete: bool = it.actions.contains(&PublishedAction::Delete),
            pubtruncate: bool = it.actions.contains(&PublishedAction::Truncate),
            pubviaroot: bool = it.is_via_root,
        }
        table 6237 pg_publication_namespace of Objects [pnpubid]
            for it in (object.item.publication().into_iter().flat_map(|it| &it.schemas).filter(|it| session.catalog.get(it.schema).is_some())) {
            oid: oid = it.id,
            pnpubid: oid = object.id,
            pnnspid: oid = it.schema,
        }
        table 6106 pg_publication_rel of Objects [prpubid] for (own, it) in (session.catalog.publication_members(object.id).filter(|it| it.1.publication == object.id)) {
            oid: oid = own.id,
            prpubid: oid = object.id,
            prrelid: oid = own.parent,
            prqual: pg_node_tree = it.filter.as_ref().map(|_| Tree::Condition(own.id, 0)),
            prattrs: int2vector = (!it.columns.is_empty()).then(|| Vector(it.columns.clone())),
        }
        view 12068 pg_publication_tables of Objects for it in (session.catalog.published(object)) {
            pubname: name = object.name,
            schemaname: name = session.schema_name(it.relation),
            tablename: name = it.relation.name,
            attnames: _name = Vec::from_iter(it.columns().into_iter().map(|at| &*it.relation.item.columns()[at].name)),
            rowfilter: text = it.member.and_then(|it| it.1.filter.as_ref()).map(|it| session.naming().rule_condition(it, false)).transpose()?,
        }
        view 12257 pg_replication_slots of Server for (name, it) in (session.coordinator.slots().all()) {
            slot_name: name = name,
            plugin: name = "pgoutput",
            slot_type: text = "logical",
            datoid: oid = it.database,
            database: name = session.name_of(it.database),
            temporary: bool = it.is_temporary,
            active: bool = it.user.is_some(),
            active_pid: int4 = it.user,
            xmin: xid = NULL,
            catalog_xmin: xid = NULL,
            restart_lsn: pg_lsn = it.loss.is_none().then_some(Lsn(it.position)),
            confirmed_flush_lsn: pg_lsn = Lsn(it.position),
            wal_status: text = if it.loss.is_some() { "lost" } else { "reserved" },
            safe_wal_size: int8 = it.room,
            two_phase: bool = false,
        }
        view 12231 pg_stat_replication of Server for (pid, it, sending) in (session.senders()) {
            pid: int4 = pid,
            usesysid: oid = it.role,
            usename: name = session.name_of(it.role),
            application_name: text = it.application,
            client_addr: inet = sending.as_ref().map(|_| Address(it.peer.address.ip())),
            client_hostname: text = NULL,
            client_port: int4 = sending.as_ref().map(|_| i32::from(it.peer.address.port())),
            backend_start: timestamptz = Datum::Timestamp(it.started_at),
            backend_xmin: xid = NULL,
            state: text = sending.as_ref().map(|it| it.state),
            sent_lsn: pg_lsn = sending.as_ref().and_then(|it| it.sent).map(Lsn),
            write_lsn: pg_lsn = sending.as_ref().and_then(|it| it.confirmed[0]).map(Lsn),
            flush_lsn: pg_lsn = sending.as_ref().and_then(|it| it.confirmed[1]).map(Lsn),
            replay_lsn: pg_lsn = sending.as_ref().and_then(|it| it.confirmed[2]).map(Lsn),
            write_lag: interval = sending.as_ref().and_then(|it| it.lags[0]).map(interval),
            flush_lag: interval = sending.as_ref().and_then(|it| it.lags[1]).map(interval),
            replay_lag: interval = sending.as_ref().and_then(|it| it.lags[2]).map(interval),
            sync_priority: int4 = sending.as_ref().map(|_| 0),
            sync_state: text = sending.as_ref().map(|_| "async"),
            reply_time: timestamptz = sending.as_ref().and_then(|it| it.replied_at).map(Datum::Timestamp),
        }
    }
    relations! { list, FRESHET_CATALOG, session, object;
        view 15200 replication_slots of Server for (name, it) in (session.coordinator.slots().all()) {
            name: text = name,
            status: text = match (&it.loss, session.pause_of(it.user), it.user) {
                (Some(_), ..) => "lost",
                (None, Some(_), _) => "paused",
                (None, None, Some(_)) => "active",
                (None, None, None) => "inactive",
            },
            error: text = it.loss.clone().or(session.pause_of(it.user)),
            lag: interval = interval((session.coordinator.now() + 1).saturating_sub(it.position)),
        }
        view 15201 replica_identities of Objects [id] for key in (session.identity_of(object)?) {
            id: oid = object.id,
            schema: text = session.schema_name(object),
            name: text = object.name,
            columns: _int2 = Vec::from_iter(key.iter().map(|at| object.item.column_number(*at))),
        }
    }
}

struct Lsn(u64);

impl Value for Lsn {
    fn push(&self, row: &mut Row) {
        row.push(Datum::Bytes(&self.0.to_be_bytes()));
    }
}

struct Address(std::net::IpAddr);

impl Value for Address {
    fn push(&self, row: &mut Row) {
        let (text, arena) = (self.0.to_string(), freshet_repr::Arena::new());
        let parsed = freshet_repr::codec::parse_text(
            &text,
            &freshet_repr::Type::Inet,
            &freshet_repr::TimeZone::UTC,
            &arena,
        );
        row.push(parsed.unwrap_or(Datum::Null));
    }
}

fn interval(microseconds: u64) -> Datum<'static> {
    Datum::Interval(Interval::from_micros(microseconds as i64))
}

pub fn require_replication(authority: &Authority<'_>) -> Result<()> {
    if !authority.is_superuser && !authority.has_attribute(Attribute::Replication) {
        bail!(
            INSUFFICIENT_PRIVILEGE,
            "must be superuser or replication role to use replication slots"
        );
    }
    Ok(())
}

impl SessionCatalog {
    /// With what they send, if the session may see that.
    fn senders(
        &self,
    ) -> impl Iterator<Item = (i32, freshet_coordinator::Activity, Option<freshet_coordinator::Sending>)>
    {
        self.sessions().filter_map(|(pid, it, is_shown)| {
            Some((pid, it.clone(), is_shown.then_some(it.sending?)))
        })
    }

    fn pause_of(&self, user: Option<i32>) -> Option<String> {
        self.senders().find(|it| Some(it.0) == user)?.2?.pause
    }

    fn identity_of(&self, object: &Object) -> Result<Option<Vec<usize>>> {
        let has_rows = matches!(object.item, Item::Table(_) | Item::MaterializedView(_));
        if has_rows { replica_identity(object, &self.catalog) } else { Ok(None) }
    }

    /// As `pg_class.relreplident`.
    pub(crate) fn identity_letter(&self, object: &Object) -> Result<&'static str> {
        let is_published =
            || self.catalog.rules(object.id).any(|it| it.item.publication_member().is_some());
        Ok(match (&object.item, object.identity) {
            (Item::Table(_) | Item::MaterializedView(_), ReplicaIdentity::Full) => "f",
            (Item::Table(_) | Item::MaterializedView(_), ReplicaIdentity::Index(_)) => "i",
            (Item::MaterializedView(_), ReplicaIdentity::Default)
                if is_published() && self.identity_of(object)?.is_none() =>
            {
                "f"
            }
            (Item::Table(_) | Item::MaterializedView(_), ReplicaIdentity::Default) => "d",
            (Item::System(_), _) if crate::Listing::of(object) == crate::Listing::Relation("r") => {
                "d"
            }
            _ => "n",
        })
    }

    pub(crate) fn index_of_identity(&self, relation: &Object) -> Option<u32> {
        let mut indexes = self.catalog.indexing(relation.item.relation()?.0);
        let index = indexes.find(|index| match (relation.identity, &index.item) {
            (ReplicaIdentity::Default, Item::UniqueKey(key)) => key.is_primary(),
            (identity, _) => identity == ReplicaIdentity::Index(index.id),
        });
        index.map(|it| it.id.0 as u32)
    }

    pub(crate) fn tables_of_publication(&self, name: &str) -> Result<Vec<Row>> {
        let row = |Published { relation, member, .. }| {
            let mut row = Row::default();
            relation.id.push(&mut row);
            member
                .filter(|it| !it.1.columns.is_empty())
                .map(|it| Vector(it.1.columns.clone()))
                .push(&mut row);
            member
                .filter(|it| it.1.filter.is_some())
                .map(|it| Tree::Condition(it.0, 0))
                .push(&mut row);
            row
        };
        Ok(self
            .catalog
            .published(self.catalog.publication_named(self.database, name)?)
            .into_iter()
            .map(row)
            .collect())
    }

    pub(crate) fn call_slot(&self, name: &str, call: SlotCall<'_>) -> Result<u64> {
        require_replication(&self.authority())?;
        let (slots, user) = (self.coordinator.slots(), self.process_id);
        match call {
            SlotCall::Create { plugin, is_temporary } => Ok(self
                .coordinator
                .create_slot((name, plugin), self.database, is_temporary.then_some(user))?
                .time()
                + 1),
            SlotCall::Advance(place) => {
                slots.confirm(name, user, place.min(self.coordinator.now() + 1))
            }
            SlotCall::Drop => slots.remove(name, user).map(|()| 0),
        }
    }
}
