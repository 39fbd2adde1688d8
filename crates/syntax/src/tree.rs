//! What the parser makes of a statement. It holds only what PostgreSQL and Freshet have, and no
//! name in it has been looked up.

mod access;
mod alter;
mod cluster;
mod expression;
mod name;
mod options;
mod publication;
mod query;
mod routine;
mod rule;
mod session;
mod source;
mod stage;
mod statement;
mod table;
mod webhook;
mod write;

pub use self::access::*;
pub use self::alter::*;
pub use self::cluster::*;
pub use self::expression::*;
pub use self::name::*;
pub use self::options::*;
pub use self::publication::*;
pub use self::query::*;
pub use self::routine::*;
pub use self::rule::*;
pub use self::session::*;
pub use self::source::*;
pub use self::stage::*;
pub use self::statement::*;
pub use self::table::*;
pub use self::webhook::*;
pub use self::write::*;
