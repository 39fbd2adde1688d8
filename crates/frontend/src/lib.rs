//! The PostgreSQL wire protocol and HTTP.

mod connection;
mod decode;
mod encode;
mod http;
mod registry;
mod server;
mod startup;

pub use http::ShapeRoute;
pub use server::{Server, listen};
