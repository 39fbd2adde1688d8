//! Parses and runs the bodies of functions and procedures, in PL/pgSQL and in SQL.
//!
//! A body is parsed once, to a [`Program`] that knows nothing of the catalog. An [`Instance`] is that program for
//! some types of arguments, and keeps what its expressions and statements were last bound to.
//!
//! In `total := total + price(r.item)`, the expression is bound with `total` and `r.item` as parameters. It reads no
//! table, so it is evaluated on the spot. Any other goes to the [`Host`] as a statement.

mod condition;
mod host;
mod instance;
mod parse;
mod program;
mod run;
mod validate;

pub use self::host::{Arguments, Executed, Host, Level, Purpose, Reach};
pub use self::instance::{Instance, TriggerCall};
pub use self::program::Program;
pub use self::validate::validate;
