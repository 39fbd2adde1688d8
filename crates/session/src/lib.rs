//! A client's transaction, settings and statements.

mod activity;
mod alter;
mod block;
mod client;
mod context;
mod copy;
mod cursor;
mod database;
mod discard;
mod effects;
mod execute;
mod explain;
mod keyed;
mod load;
mod locks;
mod login;
mod metrics;
mod portal;
mod prepared;
mod retry;
mod sequence;
mod session;
mod settings;
mod shapes;
mod sources;
mod stream;
mod subscription;
mod system;
mod temporary;
mod transaction;
mod unload;
mod write;

pub use client::{Bind, Client, Format, Login, Request, Response, Severity, Status, Target};
pub use freshet_connectors::tls_provider;
pub use freshet_coordinator::{Config, Coordinator, Peer};
pub use freshet_sql::{OutputColumn, ShapeText, Verifier};
pub use login::{Credentials, credentials, has_password, may_log_in, set_password};
pub use metrics::metrics;
pub use session::serve;
pub use shapes::{Answer, Offset, Page, ShapeConfig, ShapeRequest, Shapes, Start};
pub use system::open;

/// The stack that a thread needs to plan and run the deepest statement that the parser accepts.
pub const STACK_SIZE: usize = 256 << 20;
