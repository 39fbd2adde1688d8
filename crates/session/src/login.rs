//! Who may log in, and how they prove it.

use std::rc::Rc;
use std::sync::Arc;

use freshet_catalog::builtin::{DEFAULT_CLUSTER, SUPERUSER_ID};
use freshet_catalog::{
    Attribute, Catalog, Database, Item, Name, Namespace, Object, Operation, Privileges,
};
use freshet_coordinator::{Activity, ActivitySlot, Coordinator};
use freshet_ddl::{Verifier, verifier_for};
use freshet_expr::FixedContext;
use freshet_repr::datetime::wall_clock;
use freshet_repr::{Error, Interrupt, ObjectId, Result, bail, error};

use crate::client::{Client, Login};
use crate::session::Session;
use crate::settings::SettingsStack;
use crate::transaction::{SessionContext, Transaction};

pub enum Credentials {
    /// Neither the role nor the first superuser has a password.
    None,
    Password(Verifier),
    /// No password can be right. The client must not learn why.
    Unusable,
}

pub fn has_password(coordinator: &Coordinator) -> bool {
    coordinator.catalog().role(SUPERUSER_ID).is_some_and(|role| role.password.is_some())
}

/// With the role that they are of, if there is one.
pub fn credentials(coordinator: &Coordinator, user: &str) -> (Credentials, Option<ObjectId>) {
    let catalog = coordinator.catalog();
    let object = catalog.role_named(user).ok();
    let role = object.and_then(|object| object.item.role());
    let credentials = match role.and_then(|role| role.password.as_ref()) {
        None if !has_password(coordinator) => Credentials::None,
        Some(password)
            if role.is_some_and(|role| role.valid_until.is_none_or(|end| wall_clock() <= end)) =>
        {
            Verifier::parse(password.reveal()).map_or(Credentials::Unusable, Credentials::Password)
        }
        _ => Credentials::Unusable,
    };
    (credentials, object.map(|object| object.id))
}

pub fn may_log_in(coordinator: &Coordinator, role: ObjectId) -> bool {
    coordinator.catalog().role(role).is_some_and(|role| role.has(Attribute::Login))
}

/// Gives the first superuser this password, for good.
pub fn set_password(coordinator: &Arc<Coordinator>, password: &str) -> Result<()> {
    let mut transaction = Transaction::begin(coordinator);
    let superuser = transaction.catalog().get(SUPERUSER_ID).map(|it| Object::clone(it));
    let mut superuser = superuser.ok_or_else(|| Error::internal("there is no superuser"))?;
    if let Item::Role(role) = &mut superuser.item {
        (role.password, role.valid_until) = (verifier_for(password)?, None);
    }
    let session_context = &SessionContext::of_the_server();
    transaction.alter_catalog(vec![Operation::Replace(Arc::new(superuser))], session_context)?;
    transaction.commit(&session_context.interrupt)
}

impl SessionContext {
    /// For work that no session has asked for.
    pub fn of_the_server() -> SessionContext {
        SessionContext {
            calls: Default::default(),
            is_replica: false,
            cluster: DEFAULT_CLUSTER,
            context: Rc::new(FixedContext::default()),
            subject: None,
            interrupt: Interrupt::default(),
            memory_limit: usize::MAX,
            scratch_limit: None,
            methods: Default::default(),
            recorder: None,
        }
    }
}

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

/// Lets in a client that has proved who it is. Returns its database and its first settings too.
pub fn admit<'a>(
    coordinator: &'a Coordinator,
    login: &Login,
    interrupt: &Interrupt,
    client: &dyn Client,
) -> Result<(ActivitySlot<'a>, ObjectId, SettingsStack)> {
    let (catalog, user): (Catalog, _) = (coordinator.catalog(), &login.user);
    let Some((id, role)) = login.role.and_then(|id| Some((id, catalog.role(id)?))) else {
        bail!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{user}\" does not exist");
    };
    if !role.has(Attribute::Login) {
        bail!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{user}\" is not permitted to log in");
    }
    let (object, database) = find_database(&catalog, &login.database)?;
    let (authority, name) = (catalog.authority(id, object.id), &object.name);
    if !authority.may(Privileges::CONNECT, object) {
        return Err(error!(INSUFFICIENT_PRIVILEGE, "permission denied for database \"{name}\"")
            .with_detail("User does not have CONNECT privilege."));
    }
    let mut activity = Activity::new(object.id, id, login.peer.clone(), wall_clock());
    if login.is_replication {
        freshet_system::require_replication(&authority)?;
        activity.sending = Some(freshet_coordinator::Sending::starting());
    }
    let slot =
        coordinator.register_backend(login.process_id, activity, interrupt, client.terminator());
    let exceeds = |limit: Option<u32>, counts: &dyn Fn(&Activity) -> bool| {
        let count = || coordinator.backends(|it| counts(it).then_some(())).len();
        !authority.is_superuser && limit.is_some_and(|limit| count() > limit as usize)
    };
    if exceeds(role.connection_limit, &|it| it.role == id) {
        bail!(TOO_MANY_CONNECTIONS, "too many connections for role \"{user}\"");
    }
    if exceeds(database.connection_limit, &|it| it.database == object.id) {
        bail!(TOO_MANY_CONNECTIONS, "too many connections for database \"{name}\"");
    }
    let stored = database.settings.iter().chain(&role.settings);
    let settings = SettingsStack::at_login((id, object.id), stored, login, &catalog)?;
    Ok((slot, object.id, settings))
}

/// `pg_dump` knows nothing of Freshet's own kinds of object, and prints what the server says of them.
pub fn omitted_from_dump(session: &Session) -> Option<Error> {
    session.settings.current().get("application_name").filter(|it| *it == "pg_dump")?;
    let catalog = session.catalog();
    let is_omitted = |it: &&Arc<Object>| {
        it.item.origin().is_some()
            || matches!(
                it.item,
                Item::Connection(_)
                    | Item::Secret(_)
                    | Item::Sink(_)
                    | Item::Stage(_)
                    | Item::Webhook(_)
            )
    };
    let names = Vec::from_iter(
        catalog
            .objects_in(session.database)
            .filter(is_omitted)
            .map(|it| format!("{} {}", it.item.kind(), it.name)),
    );
    (!names.is_empty()).then(|| {
        error!(WARNING, "this dump lacks sources, sinks, webhooks, connections, secrets and stages, and has the tables of sources as plain ones")
            .with_detail(format!("The database has {}.", names.join(", ")))
            .with_hint("BACKUP keeps everything. freshet_catalog.objects has the statement that creates each.")
    })
}
