//! SQL types and columns.

mod modifier;

use std::mem::discriminant;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

pub use self::modifier::numeric_modifier;
pub(crate) use self::modifier::{IntervalModifier, string_modifier};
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
    /// `"char"`: one byte, held as its text.
    Char,
    /// An OID whose text is the name of its object.
    Reg(Registry),
    /// This and the next are arrays that start at 0, with a text of their own.
    Int2Vector,
    OidVector,
    AclItem,
    /// A stored expression, as text that only the server makes.
    NodeTree,
    Xid,
}

/// What the OID in a `regclass` or one of its kin refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Registry {
    Class,
    Collation,
    Namespace,
    /// A function, by its name alone.
    Proc,
    /// A function, by its name and the types of its arguments.
    Procedure,
    Role,
    Type,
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
            Type::Int2Vector => Type::array_of(Type::Int2),
            Type::OidVector => Type::array_of(Type::Oid),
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

    /// The element type, if this is an array type.
    pub fn element(&self) -> Option<&Type> {
        match self {
            Type::Array(element) => Some(element),
            Type::Int2Vector => Some(&Type::Int2),
            Type::OidVector => Some(&Type::Oid),
            _ => None,
        }
    }

    /// Whether the text of its values depends on the catalog.
    pub fn names_objects(&self) -> bool {
        match self {
            Type::Reg(_) => true,
            Type::Array(element) => element.names_objects(),
            Type::Record(fields) => fields.iter().any(|field| field.ty.names_objects()),
            _ => false,
        }
    }

    /// Every built-in type, arrays included. `record` has no fields here.
    pub fn builtins() -> impl Iterator<Item = Type> {
        BUILTINS.iter().flat_map(|builtin| {
            let array = (builtin.array_oid != 0).then(|| Type::array_of(builtin.ty.clone()));
            std::iter::once(builtin.ty.clone()).chain(array)
        })
    }

    fn builtin(&self) -> Option<&'static Builtin> {
        BUILTINS.iter().find(|builtin| match self {
            Type::Reg(_) => builtin.ty == *self,
            _ => discriminant(&builtin.ty) == discriminant(self),
        })
    }

    pub fn oid(&self) -> u32 {
        match self {
            Type::Enum(ty) => ty.id.0 as u32,
            Type::Array(element) => match element.builtin() {
                Some(builtin) => builtin.array_oid,
                None => element.oid() | ENUM_ARRAY_OID_BIT,
            },
            _ => self.builtin().map_or(0, |builtin| builtin.oid),
        }
    }

    /// The built-in type with this OID.
    pub fn from_oid(oid: u32) -> Option<Type> {
        Type::builtins().find(|ty| ty.oid() == oid)
    }

    /// The built-in type with this `pg_type.typname`, such as `int4` or `_text`.
    pub fn from_catalog_name(name: &str) -> Option<Type> {
        let find = |name| BUILTINS.iter().find(|builtin| builtin.catalog_name == name);
        match name.strip_prefix('_') {
            Some(element) => find(element)
                .filter(|builtin| builtin.array_oid != 0)
                .map(|builtin| Type::array_of(builtin.ty.clone())),
            None => find(name).map(|builtin| builtin.ty.clone()),
        }
    }

    /// `pg_type.typname`.
    pub fn catalog_name(&self) -> String {
        match self {
            Type::Enum(ty) => ty.name.clone(),
            Type::Array(element) => format!("_{}", element.catalog_name()),
            _ => self.builtin().map_or("", |builtin| builtin.catalog_name).to_owned(),
        }
    }

    /// `pg_type.typlen`.
    pub fn length(&self) -> i16 {
        match self {
            Type::Enum(_) => 4,
            _ => self.builtin().map_or(-1, |builtin| builtin.length),
        }
    }

    /// The name as `format_type` spells it.
    pub fn format(&self, typmod: i32) -> String {
        let name = self.builtin().map_or("", |builtin| builtin.sql_name);
        match self {
            Type::Enum(ty) => quote_if_needed(&ty.name),
            Type::Array(element) => format!("{}[]", element.format(typmod)),
            _ if typmod < 0 => name.to_owned(),
            _ => self.format_modified(name, typmod),
        }
    }
}

fn quote_if_needed(name: &str) -> String {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
    if name.chars().all(plain) && !name.starts_with(|c: char| c.is_ascii_digit()) {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

/// The array type of an enum is no catalog object, so its OID is derived from the enum's.
pub const ENUM_ARRAY_OID_BIT: u32 = 1 << 30;

struct Builtin {
    ty: Type,
    oid: u32,
    array_oid: u32,
    length: i16,
    catalog_name: &'static str,
    sql_name: &'static str,
}

static BUILTINS: LazyLock<Vec<Builtin>> = LazyLock::new(|| {
    let rows = [
        (Type::Bool, 16, 1000, 1, "bool", "boolean"),
        (Type::Int2, 21, 1005, 2, "int2", "smallint"),
        (Type::Int4, 23, 1007, 4, "int4", "integer"),
        (Type::Int8, 20, 1016, 8, "int8", "bigint"),
        (Type::Float4, 700, 1021, 4, "float4", "real"),
        (Type::Float8, 701, 1022, 8, "float8", "double precision"),
        (Type::Numeric, 1700, 1231, -1, "numeric", "numeric"),
        (Type::Text, 25, 1009, -1, "text", "text"),
        (Type::Varchar, 1043, 1015, -1, "varchar", "character varying"),
        (Type::Bpchar, 1042, 1014, -1, "bpchar", "character"),
        (Type::Name, 19, 1003, 64, "name", "name"),
        (Type::Oid, 26, 1028, 4, "oid", "oid"),
        (Type::Bytea, 17, 1001, -1, "bytea", "bytea"),
        (Type::Date, 1082, 1182, 4, "date", "date"),
        (Type::Time, 1083, 1183, 8, "time", "time without time zone"),
        (Type::Timestamp, 1114, 1115, 8, "timestamp", "timestamp without time zone"),
        (Type::TimestampTz, 1184, 1185, 8, "timestamptz", "timestamp with time zone"),
        (Type::Interval, 1186, 1187, 16, "interval", "interval"),
        (Type::Uuid, 2950, 2951, 16, "uuid", "uuid"),
        (Type::Json, 114, 199, -1, "json", "json"),
        (Type::Jsonb, 3802, 3807, -1, "jsonb", "jsonb"),
        (Type::Void, 2278, 0, 4, "void", "void"),
        (Type::Unknown, 705, 0, -2, "unknown", "unknown"),
        (Type::Record(Arc::new([])), 2249, 2287, -1, "record", "record"),
        (Type::Char, 18, 1002, 1, "char", "\"char\""),
        (Type::Reg(Registry::Class), 2205, 2210, 4, "regclass", "regclass"),
        (Type::Reg(Registry::Collation), 4191, 4192, 4, "regcollation", "regcollation"),
        (Type::Reg(Registry::Namespace), 4089, 4090, 4, "regnamespace", "regnamespace"),
        (Type::Reg(Registry::Proc), 24, 1008, 4, "regproc", "regproc"),
        (Type::Reg(Registry::Procedure), 2202, 2207, 4, "regprocedure", "regprocedure"),
        (Type::Reg(Registry::Role), 4096, 4097, 4, "regrole", "regrole"),
        (Type::Reg(Registry::Type), 2206, 2211, 4, "regtype", "regtype"),
        (Type::Int2Vector, 22, 0, -1, "int2vector", "int2vector"),
        (Type::OidVector, 30, 0, -1, "oidvector", "oidvector"),
        (Type::AclItem, 1033, 1034, 12, "aclitem", "aclitem"),
        (Type::NodeTree, 194, 0, -1, "pg_node_tree", "pg_node_tree"),
        (Type::Xid, 28, 1011, 4, "xid", "xid"),
    ];
    let builtin = |(ty, oid, array_oid, length, catalog_name, sql_name)| Builtin {
        ty,
        oid,
        array_oid,
        length,
        catalog_name,
        sql_name,
    };
    rows.into_iter().map(builtin).collect()
});

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.format(-1))
    }
}
