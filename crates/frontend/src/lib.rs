//! The PostgreSQL wire protocol and HTTP.
//!
//! When `psql` connects, `server` accepts the socket and enters it in the `registry`. On a small thread,
//! `startup` reads the opening, with `tls` if it asks for that, and `authenticate` checks the password.
//! A session then gets the `connection` as its client: `decode` turns each message into a request,
//! and `encode` each response into a message.

mod authenticate;
mod connection;
mod decode;
mod encode;
mod http;
mod registry;
mod scram;
mod server;
mod spin;
mod startup;
mod tls;
mod transcode;

pub use authenticate::Gate;
pub use http::{ShapeRoute, SqlRoute};
pub use server::{Server, listen};
pub use tls::Tls;
