//! The PostgreSQL wire protocol and HTTP.

mod authenticate;
mod connection;
mod decode;
mod encode;
mod http;
mod registry;
mod scram;
mod server;
mod startup;
mod tls;

pub use authenticate::Gate;
pub use http::ShapeRoute;
pub use server::{Server, listen};
pub use tls::Tls;
