//! A session's database, and what changing a database asks of the sessions in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::{Catalog, Item, Name, Namespace, Object, Operation};
use freshet_repr::{Error, ObjectId, Result, bail, error};

use crate::session::Session;
use crate::settings::checked_setting;

/// How long other sessions get to leave a database. One that has just closed may still be there.
const PATIENCE: Duration = Duration::from_secs(5);

/// The database of this name, and the settings that its sessions start with.
pub fn find_database(catalog: &Catalog, name: &str) -> Result<(ObjectId, Vec<(String, String)>)> {
    let found = catalog.find(&Name(Namespace::Database, name.to_owned())).map(Arc::as_ref);
    let Some(Object { id, item: Item::Database(database), .. }) = found else {
        bail!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist");
    };
    if !database.allows_connections {
        bail!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "database \"{name}\" is not currently accepting connections"
        );
    }
    Ok((*id, database.settings.clone().into_iter().collect()))
}

impl Session<'_> {
    /// Ends a session that came in while its database was being dropped.
    pub fn check_database(&self, catalog: &Catalog) -> Result<()> {
        if catalog.get(self.database).is_none() {
            self.interrupt.shut_down();
            bail!(ADMIN_SHUTDOWN, "terminating connection because its database has been dropped");
        }
        Ok(())
    }

    /// Waits for all sessions of another database to end. With `force`, it ends them.
    pub fn vacate(&self, database: &Object, force: bool) -> Result<()> {
        if force && self.in_block() {
            bail!(
                ACTIVE_SQL_TRANSACTION,
                "DROP DATABASE ... WITH (FORCE) cannot run inside a transaction block"
            );
        }
        let (name, start) = (&database.name, Instant::now());
        loop {
            if force {
                self.coordinator.end_sessions_in(database.id);
            }
            let others = match self.coordinator.sessions_in(database.id) {
                0 => return Ok(()),
                1 => "is 1 other session".to_owned(),
                count => format!("are {count} other sessions"),
            };
            if start.elapsed() > PATIENCE {
                return Err(error!(
                    OBJECT_IN_USE,
                    "database \"{name}\" is being accessed by other users"
                )
                .with_detail(format!("There {others} using the database.")));
            }
            self.interrupt.check()?;
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// `ALTER DATABASE ... SET` and `RESET`.
    pub fn configure(
        &self,
        id: ObjectId,
        name: Option<&str>,
        values: &[String],
    ) -> Result<Operation> {
        let (catalog, lost) = (self.catalog(), || Error::internal("a database has gone"));
        let mut object = Object::clone(catalog.get(id).ok_or_else(lost)?);
        let Item::Database(database) = &mut object.item else { return Err(lost()) };
        match name.map(|name| checked_setting(name, values, &catalog)).transpose()? {
            Some((name, Some(value))) => drop(database.settings.insert(name, value)),
            Some((name, None)) => drop(database.settings.remove(&name)),
            None => database.settings.clear(),
        }
        Ok(Operation::Replace(Arc::new(object)))
    }
}
