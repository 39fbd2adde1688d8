//! SQL types and columns.

mod builtin;
mod declaration;
mod enumeration;
mod modifier;
mod user;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::quote::quote_identifier;
use crate::range::Subtype;
use crate::{DatumKind, ObjectId};

pub use self::declaration::{Category, Declaration, TextDependency};
pub use self::enumeration::{EnumType, EnumValue, Label};
pub use self::modifier::numeric_modifier;
pub(crate) use self::modifier::{IntervalModifier, string_modifier};
pub use self::user::{ROW_TYPE_OID_BIT, USER_ARRAY_OID_BIT, UserKind, UserType};

/// A SQL type, without its modifier. The catalog stores the names of the built-in variants.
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
    User(Arc<UserType>),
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
    /// Text that is compared without regard to case.
    Citext,
    /// The name of a cursor.
    RefCursor,
    Inet,
    Cidr,
    MacAddr,
    MacAddr8,
    Bit,
    VarBit,
    TimeTz,
    Range(Subtype),
    Multirange(Subtype),
    JsonPath,
    TsVector,
    TsQuery,
    RegConfig,
    Hstore,
    Ltree,
    Lquery,
    Tid,
    Xid8,
    Lsn,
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

/// A column of a relation, or a field of a record.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// As in `pg_attribute.atttypmod`; -1 for none.
    pub typmod: i32,
    pub nullable: bool,
    /// The domain of its values, or of their elements. `ty` and `typmod` are then those beneath the domain.
    pub domain: Option<ObjectId>,
    /// The OID of a collation other than that of its database.
    pub collation: Option<u32>,
}

impl Column {
    /// A nullable column with no type modifier.
    pub fn new(name: impl Into<String>, ty: Type) -> Column {
        Column { name: name.into(), ty, typmod: -1, nullable: true, domain: None, collation: None }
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

    /// How its values are held.
    pub fn datum_kind(&self) -> DatumKind {
        self.declaration().held_as
    }

    /// That of a range or a multirange.
    pub fn subtype(&self) -> Option<Subtype> {
        if let Type::Range(subtype) | Type::Multirange(subtype) = self {
            Some(*subtype)
        } else {
            None
        }
    }

    /// The extension that has it, or its elements, in PostgreSQL.
    pub fn extension(&self) -> Option<&'static str> {
        match self.element().unwrap_or(self) {
            Type::Citext => Some("citext"),
            Type::Hstore => Some("hstore"),
            Type::Ltree | Type::Lquery => Some("ltree"),
            _ => None,
        }
    }

    /// Tests itself, then its element, its bounds or its fields, at any depth.
    pub fn any_part(&self, test: &impl Fn(&Type) -> bool) -> bool {
        let fields =
            self.fields().iter().map(|field| &field.ty).chain(self.subtype().map(Subtype::ty));
        test(self) || self.element().into_iter().chain(fields).any(|part| part.any_part(test))
    }

    /// Whether values that are equal in SQL always have the same packed bytes.
    pub fn has_one_spelling(&self) -> bool {
        !self.any_part(&|ty| ty.datum_kind().has_spellings())
    }

    /// Whether it is `text` or one of its kin.
    pub fn is_string(&self) -> bool {
        Category::of(self) == Category::String
    }

    /// Those of a record or composite type.
    pub fn fields(&self) -> &[Column] {
        match self {
            Type::Record(fields) => fields,
            Type::User(ty) => ty.fields(),
            _ => &[],
        }
    }

    /// Whether it is `record`, a composite type or the type of a relation's rows.
    pub fn is_record(&self) -> bool {
        self.datum_kind() == DatumKind::Record
    }

    /// `record`, whose fields are not known.
    pub fn any_record() -> Type {
        Type::Record(Arc::default())
    }

    pub fn is_any_record(&self) -> bool {
        matches!(self, Type::Record(fields) if fields.is_empty())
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
        self.any_part(&|ty| ty.declaration().text == TextDependency::Catalog)
    }

    /// Every built-in type, arrays included. `record` has no fields here.
    pub fn builtins() -> impl Iterator<Item = Type> {
        builtin::ALL.iter().cloned().flat_map(|ty| {
            let array = ty.has_array().then(|| Type::array_of(ty.clone()));
            std::iter::once(ty).chain(array)
        })
    }

    pub fn has_array(&self) -> bool {
        matches!(self, Type::User(_)) || self.declaration().oids[1] != 0
    }

    pub fn oid(&self) -> u32 {
        match self {
            Type::User(ty) => ty.oid(),
            Type::Array(element) if let Type::User(_) = **element => {
                element.oid() | USER_ARRAY_OID_BIT
            }
            Type::Array(element) => element.declaration().oids[1],
            _ => self.declaration().oids[0],
        }
    }

    /// The built-in type with this OID.
    pub fn from_oid(oid: u32) -> Option<Type> {
        let ty = builtin::ALL
            .iter()
            .find(|ty| oid != 0 && ty.declaration().oids.contains(&oid))?
            .clone();
        Some(if ty.oid() == oid { ty } else { Type::array_of(ty) })
    }

    /// The built-in type with this `pg_type.typname`, such as `int4` or `_text`.
    pub fn from_catalog_name(name: &str) -> Option<Type> {
        let find = |name| builtin::ALL.iter().find(|ty| ty.declaration().name == name).cloned();
        match name.strip_prefix('_') {
            Some(element) => find(element).filter(Type::has_array).map(Type::array_of),
            None => find(name),
        }
    }

    /// `pg_type.typname`.
    pub fn catalog_name(&self) -> String {
        match self {
            Type::User(ty) => ty.name.clone(),
            Type::Array(element) => format!("_{}", element.catalog_name()),
            _ => self.declaration().name.to_owned(),
        }
    }

    /// `pg_type.typlen`.
    pub fn length(&self) -> i16 {
        self.declaration().length
    }

    /// The name as `format_type` spells it.
    pub fn format(&self, typmod: i32) -> String {
        match self {
            Type::User(ty) => quote_identifier(&ty.name).into_owned(),
            Type::Array(element) => format!("{}[]", element.format(typmod)),
            _ if typmod < 0 => self.declaration().sql_name.to_owned(),
            _ => self.format_modified(self.declaration().sql_name, typmod),
        }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.format(-1))
    }
}
