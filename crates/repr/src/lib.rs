//! Types, datums, packed rows, codecs and errors.

pub mod address;
mod array;
pub mod charset;
pub mod codec;
pub mod collator;
mod ctype;
pub mod datetime;
mod datum;
mod error;
pub mod hstore;
mod id;
mod interrupt;
pub mod json;
pub mod jsonb;
pub mod jsonpath;
pub mod key;
mod lock;
pub mod lsn;
pub mod ltree;
pub mod memory;
pub mod network;
pub mod numeric;
pub mod quote;
pub mod range;
mod row;
pub mod search;
pub mod sorter;
pub mod stack;
#[cfg(test)]
mod tests;
mod types;
mod update;
pub mod vector;
mod vital;

pub use array::{Array, Dimension, Dimensions};
pub use charset::Charset;
pub use ctype::Ctype;
pub use datetime::{Interval, TimeZone};
pub use datum::{Datum, DatumKind, check_size, float_order};
pub use error::{Error, Result, SqlState};
pub use id::{ClusterId, CollectionId, ObjectId, ShardId};
pub use interrupt::Interrupt;
pub use jsonb::Jsonb;
pub use lock::{LockMode, LockStrength, LockWait};
pub use numeric::{Numeric, PackedNumeric};
pub use row::{Datums, END_OF_ROW, Row, RowRef};
pub use types::{Category, Column, Declaration, Registry, TextDependency, Type, numeric_modifier};
pub use types::{
    EnumType, EnumValue, Label, ROW_TYPE_OID_BIT, USER_ARRAY_OID_BIT, UserKind, UserType,
};
pub use update::Update;
pub use vital::vital;

/// Holds the values that evaluation creates, until its owner resets it.
pub type Arena = bumpalo::Bump;

/// A time on the server's clock: microseconds since the Unix epoch.
pub type Time = u64;

/// A change in how often a row occurs.
pub type Diff = i64;
