//! Cancelling and ending other sessions.

use std::time::{Duration, Instant};

use freshet_catalog::Object;
use freshet_catalog::builtin::SIGNAL_BACKEND;
use freshet_repr::{ObjectId, Result, bail, error};
use freshet_system::SessionCatalog;

/// How long other sessions get to leave a database. One that has just closed may still be there.
const PATIENCE: Duration = Duration::from_secs(5);

/// Whether `session` may cancel or end one of `role`.
pub fn check_may_signal(session: &SessionCatalog, role: ObjectId) -> Result<()> {
    let authority = session.authority();
    if session.catalog.is_superuser(role) {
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

/// Waits for all sessions of another database to end. With `force`, it ends them.
pub fn vacate(session: &SessionCatalog, database: &Object, force: bool) -> Result<()> {
    let SessionCatalog { coordinator, interrupt, .. } = session;
    let (name, start) = (&database.name, Instant::now());
    loop {
        let sessions = coordinator.backends(|it| (it.database == database.id).then_some(it.role));
        if force {
            sessions.iter().try_for_each(|(_, role)| check_may_signal(session, *role))?;
            sessions.iter().for_each(|(id, _)| _ = coordinator.signal_session(*id, true));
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
        interrupt.check()?;
        std::thread::sleep(Duration::from_millis(5));
    }
}
