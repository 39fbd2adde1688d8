//! Immutable catalog snapshots and the operations between them.

pub mod builtin;
mod environment;
mod object;
mod operation;
mod reads;
mod snapshot;
pub mod stored;

pub use environment::CatalogEnvironment;
pub use object::{
    ColumnDefault, Definition, Durable, Index, Item, MaterializedView, Name, Namespace, Object,
    SystemRelation, Table, TableKey, UniqueKey, View,
};
pub use operation::Operation;
pub use reads::CatalogReads;
pub use snapshot::Catalog;
