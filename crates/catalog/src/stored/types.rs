//! Stored SQL types. A user type is its id, and only its own entry has its definition.

use super::copy::Renumbering;
use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_repr::{self as live, ObjectId, Result, Row};
use serde::{Deserialize, Serialize};

use super::form::{Form, forms};
use crate::Catalog;

/// Where ids are looked up.
#[derive(Default)]
pub struct UserTypes<'a> {
    /// Set while a database is copied.
    pub renumbering: Option<Renumbering<'a>>,
    pub catalog: Catalog,
    /// The ids that have been.
    pub found: BTreeSet<ObjectId>,
}

impl UserTypes<'_> {
    pub fn of(catalog: Catalog) -> Self {
        UserTypes { catalog, ..UserTypes::default() }
    }

    fn get(&mut self, id: ObjectId) -> live::Type {
        self.found.insert(id);
        match self.catalog.user_type(id) {
            Some(ty) => live::Type::User(Arc::clone(ty)),
            // A former version of a table keeps its dropped columns, which can outlast their type.
            None => live::Type::enumeration(id, "dropped", &[""; 0]),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Array(Box<Type>),
    Record(Vec<Column>),
    User(ObjectId),
    /// The rows of a relation, with the columns that they had.
    Row(Box<UserType>),
    #[serde(untagged)]
    Builtin(live::Type),
}

impl Form<live::Type> for Type {
    fn of(ty: &live::Type) -> Type {
        match ty {
            live::Type::Array(element) => Type::Array(Form::of(element)),
            live::Type::Record(fields) => Type::Record(fields.iter().map(Form::of).collect()),
            live::Type::User(ty) if matches!(ty.kind, live::UserKind::Row(_)) => {
                Type::Row(Form::of(ty))
            }
            live::Type::User(ty) => Type::User(ty.id),
            builtin => Type::Builtin(builtin.clone()),
        }
    }

    fn load(self, types: &mut UserTypes<'_>) -> Result<live::Type> {
        Ok(match self {
            Type::Array(element) => live::Type::Array(element.load(types)?),
            Type::Record(fields) => live::Type::Record(Form::<Vec<_>>::load(fields, types)?.into()),
            Type::User(id) => id.load(types).map(|id| types.get(id))?,
            Type::Row(ty) => live::Type::User(ty.load(types)?),
            Type::Builtin(builtin) => builtin,
        })
    }
}

forms! {
    struct Column { name: String, #[serde(rename = "type")] ty: Type, typmod: i32, nullable: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")] domain: Option<ObjectId>,
        #[serde(default, skip_serializing_if = "Option::is_none")] collation: Option<Oid> }
    struct UserType { id: ObjectId, name: String, kind: UserKind }
    enum UserKind { Enum(it: EnumType), Composite(fields: Vec<Column>), Row(fields: Vec<Column>) }
    struct EnumType { labels: Vec<Label> }
    struct Label { text: String, value: Row }
}

/// Of an object, or of something built in.
#[derive(Serialize, Deserialize)]
pub struct Oid(u32);

impl Form<u32> for Oid {
    fn of(oid: &u32) -> Oid {
        Oid(*oid)
    }

    fn load(self, types: &mut UserTypes<'_>) -> Result<u32> {
        Ok(types.renumbering.as_mut().map_or(self.0, |it| it.oid(self.0)))
    }
}
