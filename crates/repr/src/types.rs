//! SQL types and columns.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ObjectId;

/// A SQL type, without its modifier. The variant names are part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Numeric,
    Text,
    Varchar,
    Bpchar,
    Name,
    Oid,
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    Json,
    Jsonb,
    Void,
    /// The type of a string literal or parameter that its context has not settled yet.
    Unknown,
    /// Of any number of dimensions; the element is never an array itself.
    Array(Arc<Type>),
    Record(Arc<[Column]>),
    Enum(Arc<EnumType>),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EnumType {
    pub id: ObjectId,
    pub name: String,
    /// In sort order.
    pub labels: Vec<String>,
}

/// A column of a relation, or a field of a record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: Type,
    /// As in `pg_attribute.atttypmod`; -1 for none.
    pub typmod: i32,
    pub nullable: bool,
}

impl Column {
    /// A nullable column with no type modifier.
    pub fn new(name: impl Into<String>, ty: Type) -> Column {
        Column { name: name.into(), ty, typmod: -1, nullable: true }
    }
}

impl Type {
    pub fn array_of(element: Type) -> Type {
        match element {
            Type::Array(_) => element,
            _ => Type::Array(Arc::new(element)),
        }
    }

    /// Whether values that are equal in SQL always have the same packed bytes.
    pub fn has_one_spelling(&self) -> bool {
        match self {
            Type::Float4 | Type::Float8 | Type::Numeric | Type::Bpchar => false,
            Type::Interval | Type::Jsonb => false,
            Type::Array(element) => element.has_one_spelling(),
            Type::Record(fields) => fields.iter().all(|field| field.ty.has_one_spelling()),
            _ => true,
        }
    }

    pub fn oid(&self) -> u32 {
        todo!()
    }

    /// The built-in type with this OID.
    pub fn from_oid(_oid: u32) -> Option<Type> {
        todo!()
    }

    /// The built-in type with this `pg_type.typname`, such as `int4` or `_text`.
    pub fn from_catalog_name(_name: &str) -> Option<Type> {
        todo!()
    }

    /// `pg_type.typname`.
    pub fn catalog_name(&self) -> String {
        todo!()
    }

    /// `pg_type.typlen`.
    pub fn length(&self) -> i16 {
        todo!()
    }

    /// The modifier for the arguments of a type name, such as `numeric(10, 2)`.
    pub fn typmod(&self, _arguments: &[i64]) -> crate::Result<i32> {
        todo!()
    }

    /// The name as `format_type` spells it.
    pub fn format(&self, _typmod: i32) -> String {
        todo!()
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.format(-1))
    }
}
