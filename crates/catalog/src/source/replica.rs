//! What a table knows of the PostgreSQL table that it follows, and which changes it can take over.

use std::sync::Arc;

use freshet_repr::{Column, ObjectId, Type};

use super::{Export, Offer, Upstream};
use crate::{Catalog, CatalogReads, Item, Object, Operation};

#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// Whether it has the rows of tables beneath it: partitions, or children by inheritance.
    pub is_partitioned: bool,
    /// For each column of the table.
    pub columns: Vec<UpstreamColumn>,
    /// Upstream's columns up to this number were there to be chosen. Later ones are new.
    pub last_number: i16,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UpstreamColumn {
    pub name: String,
    /// As `pg_attribute.attnum`. A table of storage format 1 has 0, until its source has looked.
    pub number: i16,
    pub type_oid: u32,
    pub modifier: i32,
}

/// A type here that a source keeps like an enum upstream.
#[derive(Clone, Debug, PartialEq)]
pub struct MirroredEnum {
    pub id: ObjectId,
    pub oid: u32,
    /// The OID of each label, which a renaming leaves as it is.
    pub labels: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UpstreamEnum {
    pub oid: u32,
    pub name: String,
    /// In sort order, each with its OID.
    pub labels: Vec<(u32, String)>,
}

/// What becomes of the type of an offered column.
#[derive(Clone, Debug, PartialEq)]
pub enum Arrival {
    Builtin,
    /// Freshet has it too, but a table may ask for `text` instead.
    Optional,
    /// The offer has `text`, until the enum has its mirror.
    Enum {
        definition: UpstreamEnum,
        is_array: bool,
    },
    /// With the name of the type that Freshet lacks.
    Text(String),
}

/// Who asks for a table's next version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Revising {
    /// The source. The rows that the table has must yield those of the next version.
    Unasked,
    /// `REFRESH SCHEMA`, which copies the rows again.
    Refresh,
}

/// The change to the catalog that makes a table like its upstream. It may be empty.
pub struct SchemaChange {
    pub operations: Vec<Operation>,
    pub reads: Arc<CatalogReads>,
    pub notices: Vec<freshet_repr::Error>,
}

impl Replica {
    /// The place of the column that is `ours`, in a later state of the same upstream table.
    pub fn place_of(&self, ours: &UpstreamColumn) -> Option<usize> {
        let mut columns = self.columns.iter();
        columns.position(|it| {
            if ours.number > 0 { it.number == ours.number } else { it.name == ours.name }
        })
    }
}

impl Offer {
    pub fn replica(&self) -> Option<&Replica> {
        self.export.replica()
    }
}

impl Export {
    pub fn replica(&self) -> Option<&Replica> {
        if let Export::Replica(replica) = self { Some(replica) } else { None }
    }
}

impl Item {
    pub fn mirrored_enums(&self) -> &[MirroredEnum] {
        let upstream = self.origin().and_then(|origin| origin.upstream());
        if let Some(Upstream::Postgres { enums, .. }) = upstream { enums } else { &[] }
    }
}

impl Catalog {
    /// The source that keeps this type like one upstream.
    pub fn mirroring(&self, ty: ObjectId) -> Option<&Arc<Object>> {
        self.connectors().find(|it| it.item.mirrored_enums().iter().any(|it| it.id == ty))
    }
}

fn element(column: &Column) -> (&Type, bool) {
    column.ty.element().map_or((&column.ty, false), |element| (element, true))
}

/// The digits before and after the point.
fn digits(ty: &Type, typmod: i32) -> Option<(i32, i32)> {
    match ty {
        Type::Int2 => Some((5, 0)),
        Type::Int4 => Some((10, 0)),
        Type::Int8 => Some((19, 0)),
        Type::Numeric if typmod >= 0 => {
            // The scale has 11 bits, and a sign.
            let scale = ((typmod - 4) << 21) >> 21;
            Some((((typmod - 4) >> 16) - scale, scale))
        }
        _ => None,
    }
}

/// Whether every value of `old` is one of `new`, with the very bytes that it has.
pub fn widens(old: &Column, new: &Column) -> bool {
    let ((from, was_array), (to, is_array)) = (element(old), element(new));
    let has_room = new.typmod < 0 || (0..=new.typmod).contains(&old.typmod);
    was_array == is_array
        && match (from, to) {
            _ if from.oid() == to.oid() && (new.typmod == old.typmod || new.typmod < 0) => true,
            (Type::Int2, Type::Int4 | Type::Int8) | (Type::Int4, Type::Int8) => true,
            (Type::Varchar | Type::Text, Type::Varchar | Type::Text) => has_room,
            (Type::Time | Type::Timestamp | Type::TimestampTz, _) => from == to && has_room,
            (Type::Numeric, Type::Numeric) => (digits(from, old.typmod)
                .zip(digits(to, new.typmod)))
            .is_some_and(|(old, new)| old.0 <= new.0 && old.1 == new.1),
            _ => false,
        }
}

/// Whether a cast from `old` to `new` loses nothing.
pub fn converts_losslessly(old: &Column, new: &Column) -> bool {
    let ((from, was_array), (to, is_array)) = (element(old), element(new));
    widens(old, new)
        || was_array == is_array
            && match (from, to) {
                (Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric, Type::Numeric) => {
                    let room = digits(from, old.typmod).zip(digits(to, new.typmod));
                    new.typmod < 0
                        || room.is_some_and(|(old, new)| old.0 <= new.0 && old.1 <= new.1)
                }
                (Type::Int2 | Type::Int4 | Type::Float4, Type::Float8)
                | (Type::Date, Type::Timestamp) => true,
                (Type::Bpchar, Type::Bpchar | Type::Varchar | Type::Text) => {
                    new.typmod < 0 || (0..=new.typmod).contains(&old.typmod)
                }
                _ => false,
            }
}
