//! A session's database, and what changing a database asks of the sessions in it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::{Catalog, Database, Item, Name, Namespace, Object, Operation};
use freshet_repr::{Error, ObjectId, Result, bail, error};

use crate::activity::check_may_signal;
use crate::session::Session;
use crate::settings::{Settings, checked_setting};

/// How long other sessions get to leave a database. One that has just closed may still be there.
const PATIENCE: Duration = Duration::from_secs(5);

/// The database of this name, if it takes sessions.
pub fn find_database<'a>(catalog: &'a Catalog, name: &str) -> Result<(&'a Object, &'a Database)> {
    let found = catalog.find(&Name(Namespace::Database, name.to_owned())).map(Arc::as_ref);
    let Some(object @ Object { item: Item::Database(database), .. }) = found else {
        bail!(INVALID_CATALOG_NAME, "database \"{name}\" does not exist");
    };
    if !database.allows_connections {
        bail!(
            OBJECT_NOT_IN_PREREQUISITE_STATE,
            "database \"{name}\" is not currently accepting connections"
        );
    }
    Ok((object, database))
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
            let sessions =
                self.coordinator.visitors(|it| (it.database == database.id).then_some(it.role));
            if force {
                let catalog = &self.catalog();
                let authority =
                    catalog.authority(self.settings.current().identity.user, self.database);
                sessions
                    .iter()
                    .try_for_each(|(_, role)| check_may_signal(catalog, &authority, *role))?;
                sessions.iter().for_each(|(id, _)| _ = self.coordinator.signal_session(*id, true));
            }
            let others = match sessions.len() {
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

    /// `SET` and `RESET` for a database or role.
    pub fn configure(
        &self,
        id: ObjectId,
        name: Option<&str>,
        values: &[String],
    ) -> Result<Operation> {
        let (catalog, lost) = (self.catalog(), || Error::internal("a database has gone"));
        let mut object = Object::clone(catalog.get(id).ok_or_else(lost)?);
        let settings = match &mut object.item {
            Item::Database(database) => &mut database.settings,
            Item::Role(role) => &mut role.settings,
            _ => return Err(lost()),
        };
        let own = self.settings.current();
        match name.map(|name| checked_setting(name, values, &catalog)).transpose()? {
            Some((name, value)) => {
                own.authorize_lasting(&name, value.as_deref().unwrap_or_default(), &catalog)?;
                settings.remove(&name);
                settings.extend(value.map(|value| (name, value)));
            }
            None => settings.retain(|name, _| {
                Settings::is_guarded(name) && !catalog.is_superuser(own.identity.user)
            }),
        }
        Ok(Operation::Replace(Arc::new(object)))
    }
}
