//! Types that users create. Whatever has one holds its definition as of some catalog, and stores its id.
//!
//! Names, OIDs, arrays, privileges and dependencies are the same for every kind. What differs is here.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::declaration::{Category, Declaration, TextDependency, declare};
use super::{EnumType, Type};
use crate::{Arena, Column, Datum, DatumKind, ObjectId, Result, bail};

/// The array of a user type is no catalog object, so its OID is derived from the element's.
pub const USER_ARRAY_OID_BIT: u32 = 1 << 30;
/// Nor is the type of a relation's rows.
pub const ROW_TYPE_OID_BIT: u32 = 1 << 29;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct UserType {
    pub id: ObjectId,
    pub name: String,
    pub kind: UserKind,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum UserKind {
    Enum(EnumType),
    Composite(Vec<Column>),
    /// Of the relation that has its id and its name.
    Row(Vec<Column>),
}

impl UserType {
    pub(super) fn declaration(&self) -> &'static Declaration {
        match self.kind {
            UserKind::Enum(_) => &ENUM,
            UserKind::Composite(_) | UserKind::Row(_) => &super::builtin::COMPOSITE,
        }
    }

    pub fn oid(&self) -> u32 {
        self.id.0 as u32 | if let UserKind::Row(_) = self.kind { ROW_TYPE_OID_BIT } else { 0 }
    }

    pub fn fields(&self) -> &[Column] {
        match &self.kind {
            UserKind::Enum(_) => &[],
            UserKind::Composite(fields) | UserKind::Row(fields) => fields,
        }
    }

    /// As in `pg_type.typtype`.
    pub fn letter(&self) -> &'static str {
        match self.kind {
            UserKind::Enum(_) => "e",
            UserKind::Composite(_) | UserKind::Row(_) => "c",
        }
    }

    /// Whether it gives each value of a `later` definition the text that it has there.
    pub fn writes_like(&self, later: &UserType) -> bool {
        match (&self.kind, &later.kind) {
            (UserKind::Enum(own), UserKind::Enum(later)) => own.writes_like(later),
            (UserKind::Enum(_) | UserKind::Composite(_) | UserKind::Row(_), _) => {
                self.fields().iter().map(|it| &it.name).eq(later.fields().iter().map(|it| &it.name))
            }
        }
    }

    pub fn as_enum(&self) -> Option<&EnumType> {
        match &self.kind {
            UserKind::Enum(ty) => Some(ty),
            UserKind::Composite(_) | UserKind::Row(_) => None,
        }
    }
}

impl Type {
    pub fn enumeration(id: ObjectId, name: &str, labels: &[impl AsRef<str>]) -> Type {
        let kind = UserKind::Enum(EnumType::new(labels));
        Type::User(Arc::new(UserType { id, name: name.to_owned(), kind }))
    }

    pub fn as_enum(&self) -> Option<&EnumType> {
        if let Type::User(ty) = self { ty.as_enum() } else { None }
    }

    /// Those that it is, or has as an element or field at any depth.
    pub fn user_types(&self) -> Vec<&Arc<UserType>> {
        let ty = self.element().unwrap_or(self);
        let own = if let Type::User(own) = ty { Some(own) } else { None };
        own.into_iter().chain(ty.fields().iter().flat_map(|it| it.ty.user_types())).collect()
    }

    pub fn uses(&self, user_type: ObjectId) -> bool {
        self.user_types().iter().any(|it| it.id == user_type)
    }
}

static ENUM: Declaration = Declaration {
    text: TextDependency::Settings,
    input: |text, ty, _, arena| enum_value(text, ty, arena),
    output: |datum, ty, _, out| out.push_str(enum_text(datum, ty)),
    receive: |reader, ty, arena| enum_value(reader.text()?, ty, arena),
    send: |datum, ty, out| out.extend_from_slice(enum_text(datum, ty).as_bytes()),
    ..declare("enum", [0, 0], 4, DatumKind::Enum, Category::Enum)
};

fn enum_value<'a>(text: &str, ty: &Type, arena: &'a Arena) -> Result<Datum<'a>> {
    let Some(label) = ty.as_enum().and_then(|it| it.labels.get(it.position(text)?)) else {
        let name = ty.catalog_name();
        bail!(INVALID_TEXT_REPRESENTATION, "invalid input value for enum {name}: \"{text}\"");
    };
    Ok(label.value.as_ref().copy_in(arena).first())
}

fn enum_text<'a>(datum: Datum<'a>, ty: &'a Type) -> &'a str {
    match (datum, ty.as_enum()) {
        (Datum::Enum(value), Some(ty)) => ty.text_of(value),
        _ => "",
    }
}
