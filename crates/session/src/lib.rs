//! A client's transaction, settings, portals and statements.
//!
//! Three layers run `UPDATE t SET a = 2 WHERE k = 1`, and each knows only those after it:
//!
//! - `backend` takes the request from a [`Client`] and parses it. It alone speaks the protocol.
//! - The `Session` takes a snapshot, binds the statement, takes its `table_locks` and dispatches on its kind. Its state lies
//!   in small types: the transaction `block`, `settings`, `prepared` statements, `portal`s,
//!   `temporary` objects, `sequence`s and advisory `locks`.
//! - The `Executor` reads the row and writes the new one. It needs only the [`Transaction`].
//!
//! If the row is newer than the snapshot, the statement has a `restart` under a later one. The backend
//! then has the session commit, and sends `UPDATE 1`. If that commit loses a conflict, the session goes back to where its `attempt` began, and the backend repeats the request.

mod agenda;
mod attempt;
mod backend;
mod block;
mod calls;
mod client;
mod context;
mod control;
mod cursor;
mod ddl;
mod dispatch;
mod effects;
mod executor;
mod explain;
mod generic_plan;
mod load;
mod locks;
mod login;
mod portal;
mod prepared;
mod restart;
mod reuse;
mod routine;
mod sequence;
mod session;
mod settings;
mod signal;
mod sources;
mod startup;
mod stream;
mod subscription;
mod table_locks;
mod temporary;
mod transaction;
mod trigger;
pub mod webhook;
mod write;

pub use backend::serve;
pub use client::{Bind, Client, Format, Login, Request, Response, Severity, Status, Target};
pub use freshet_bind::OutputColumn;
pub use freshet_coordinator::{Config, Coordinator, Message, Peer};
pub use freshet_ddl::Verifier;
pub use freshet_files::tls::provider as tls_provider;
pub use login::{Credentials, credentials, find_database, has_password, may_log_in, set_password};
pub use routine::detached::install_detached_calls;
pub use settings::{Settings, find_cluster};
pub use sources::{await_loaded, stalls_beneath};
pub use startup::open;
pub use subscription::{Event, Subscription};
pub use transaction::{SessionContext, Transaction};
