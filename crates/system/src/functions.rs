//! The answers to the functions that describe the catalog.

use freshet_bind::naming::routine;
use freshet_bind::object::column_named;
use freshet_catalog::Event;
use freshet_catalog::{Item, Object};
use freshet_expr::{Defined, Reference, RelationSize, Securable, SystemCatalog};
use freshet_repr::codec::TextContext;
use freshet_repr::{ObjectId, Registry, Result, USER_ARRAY_OID_BIT, bail};

use crate::relations::kind_of;
use crate::{DECLARATIONS, SessionCatalog, dependencies};

impl SystemCatalog for SessionCatalog {
    fn object_name(&self, registry: Registry, oid: u32) -> Option<String> {
        TextContext::object_name(self, registry, oid)
    }

    fn object_id(&self, registry: Registry, name: &str) -> Result<u32> {
        TextContext::object_id(self, registry, name)
    }

    fn is_visible(&self, registry: Registry, oid: u32) -> Option<bool> {
        let naming = self.naming();
        match registry {
            Registry::Class => Some(naming.is_visible(self.relation(oid).or_else(|| {
                self.object(oid).map(|it| &**it).filter(|it| crate::types::fields_of(it).is_some())
            })?)),
            Registry::Type if let Some(relation) = naming.relation_of_type(oid) => {
                Some(naming.is_visible(relation))
            }
            Registry::Type => naming.type_name(oid).map(|_| {
                self.object(oid & !USER_ARRAY_OID_BIT).is_none_or(|object| {
                    !matches!(object.item, Item::Type(_) | Item::Domain(_))
                        || naming.is_visible(object)
                })
            }),
            Registry::Proc | Registry::Procedure
                if let Some(own) = self.object(oid).filter(|it| it.item.routine().is_some()) =>
            {
                Some(naming.is_visible(own))
            }
            Registry::Proc | Registry::Procedure => Some(routine(oid)?.schema == "pg_catalog"),
            Registry::Collation => naming.collation_name(oid).map(|_| {
                self.object(oid).is_none_or(|it| {
                    !matches!(it.item, Item::Collation(_)) || naming.is_visible(it)
                })
            }),
            Registry::Namespace | Registry::Role => naming.object_name(registry, oid).map(|_| true),
        }
    }

    fn format_type(&self, oid: u32, typmod: Option<i32>) -> Option<String> {
        let naming = self.naming();
        let is_domain =
            self.object(oid & !USER_ARRAY_OID_BIT).is_some_and(|it| it.item.domain().is_some());
        match naming.catalog.type_by_oid(oid).zip(typmod).filter(|_| !is_domain) {
            Some((ty, typmod)) => Some(naming.format_type(&ty, typmod)),
            None => naming.type_name(oid),
        }
    }

    fn role_name(&self, oid: u32) -> Option<String> {
        let id = ObjectId(oid.into());
        self.catalog.role(id).and(self.name_of(id)).map(str::to_owned)
    }

    fn definition(&self, what: Defined<'_>, oid: u32, pretty: bool) -> Result<Option<String>> {
        self.note_oid(oid);
        self.sql_of(what, oid, pretty)
    }

    fn description(&self, oid: u32, class: Option<&str>, column: i32) -> Option<String> {
        self.note_oid(oid);
        let database = self.catalog.get(ObjectId(oid.into()));
        let database = database.filter(|_| matches!(class, Some("pg_database" | "pg_authid")));
        let comments = dependencies::comments(database.or_else(|| self.holder_of(oid))?);
        let found = comments.into_iter().find(|(address, _)| {
            let listed_in = DECLARATIONS.get(&address.class.into()).map(|catalog| catalog.name);
            (address.id, address.column) == (oid, column) && (class.is_none() || class == listed_in)
        });
        found.map(|(_, text)| text.to_owned())
    }

    fn has_privilege(
        &self,
        role: Option<Reference<'_>>,
        kind: Securable<'_>,
        object: Reference<'_>,
        privileges: &str,
    ) -> Result<Option<bool>> {
        self.check_privilege(role, kind, object, privileges)
    }

    fn serial_sequence(&self, table: &str, column: &str) -> Result<Option<String>> {
        let Some(table) = self.object(TextContext::object_id(self, Registry::Class, table)?) else {
            return Ok(None);
        };
        self.note_described(table);
        let index = column_named(table, column)?;
        let mut owned = self.catalog.owned_sequences(table.id);
        let found = owned.find(|(_, it)| it.owner.is_some_and(|owner| owner.column == index));
        Ok(found.map(|(sequence, _)| self.naming().fully_qualified(sequence)))
    }

    fn relation_size(&self, oid: u32) -> Option<RelationSize> {
        Some(self.size_of(self.relation(oid)?))
    }

    fn database_size(&self, database: Reference<'_>) -> Result<Option<i64>> {
        Ok(self.find_database(database)?.map(|database| self.size_of_database(database)))
    }

    fn forget_statements(&self, role: u32, database: u32, fingerprint: i64) -> Result<()> {
        if !self.authority().is_superuser {
            bail!(
                INSUFFICIENT_PRIVILEGE,
                "permission denied for function pg_stat_statements_reset"
            );
        }
        let wanted = [role.into(), database.into(), fingerprint as u64];
        self.coordinator.statements.forget(|key| {
            let own = [key.role.0, key.database.0, key.fingerprint];
            own.into_iter().zip(wanted).all(|(own, wanted)| wanted == 0 || wanted == own)
        });
        Ok(())
    }

    fn partition_ancestors(&self, oid: u32) -> Vec<u32> {
        self.relation(oid).map(|_| self.ancestors(oid)).unwrap_or_default()
    }

    fn partition_tree(&self, oid: u32) -> Vec<freshet_repr::Row> {
        self.relation(oid).map(|_| self.descendants(oid)).unwrap_or_default()
    }

    fn leaf_of(&self, table: u32, row: &[freshet_repr::Datum<'_>]) -> Result<Option<u32>> {
        self.leaf(table, row)
    }

    fn updatable_events(&self, oid: u32, column: Option<i16>, with_triggers: bool) -> i32 {
        let Some(object) = self.object(oid) else { return 0 };
        let is_updatable = match column.map(|number| object.item.column_index(number)) {
            Some(None) => return 0,
            column => self.is_updatable(object, column.flatten()),
        };
        let takes = |event| {
            is_updatable || (with_triggers && self.catalog.has_instead_of(object.id, event))
        };
        [(Event::Update, 4), (Event::Insert, 8), (Event::Delete, 16)]
            .into_iter()
            .filter(|it| takes(it.0))
            .map(|it| it.1)
            .sum()
    }

    fn server_start(&self) -> i64 {
        self.coordinator.statistics.started_at.0
    }

    fn is_publishable(&self, oid: u32) -> Option<bool> {
        self.relation(oid).map(|it| self.catalog.is_publishable(it))
    }

    fn await_exit(&self, process_id: i32, patience: u64) -> Result<bool> {
        let (start, is_there) =
            (std::time::Instant::now(), || self.coordinator.role_of_session(process_id).is_some());
        while is_there() && start.elapsed().as_millis() < patience.into() {
            self.interrupt.check()?;
            std::thread::sleep(freshet_repr::Interrupt::POLL / 10);
        }
        Ok(!is_there())
    }

    fn file_of(&self, relation: u32) -> Option<u32> {
        Some(self.relation(relation)?.item.durable()?.shard.0 as u32)
    }

    fn next_lsn(&self) -> u64 {
        self.coordinator.now() + 1
    }

    fn change_slot(&self, name: &str, call: freshet_expr::SlotCall<'_>) -> Result<u64> {
        self.call_slot(name, call)
    }

    fn publication_tables(&self, publication: &str) -> Result<Vec<freshet_repr::Row>> {
        self.tables_of_publication(publication)
    }

    fn identity_index(&self, relation: u32) -> Option<u32> {
        self.index_of_identity(self.relation(relation)?)
    }

    fn has_active_policies(&self, relation: u32) -> bool {
        self.relation(relation).is_some_and(|it| self.authority().is_restricted(it))
    }

    fn temporary_schema(&self) -> Option<u32> {
        self.own_temporary_schema().map(|schema| schema.id.0 as u32)
    }

    fn is_temporary_schema(&self, oid: u32) -> bool {
        self.object(oid).is_some_and(|schema| schema.is_temporary_schema())
    }

    fn keywords(&self) -> Vec<(&'static str, char)> {
        freshet_syntax::keywords()
    }
}

impl SessionCatalog {
    /// An object of `pg_class`.
    pub(crate) fn relation(&self, oid: u32) -> Option<&Object> {
        self.object(oid).map(|object| &**object).filter(|object| kind_of(object).is_some())
    }
}
