//! What a change of a user type means to those who hold its earlier definition.
//!
//! Values never change, so a view that groups by `m` need not hear of any. One with `m::text` is
//! outdated when a label is renamed, and one with `word::mood` also when a label is added.

use std::sync::Arc;

use freshet_expr::{Function, Scalar, Volatility};
use freshet_plan::logical::Relation;
use freshet_repr::{
    Column, ObjectId, ROW_TYPE_OID_BIT, Type, USER_ARRAY_OID_BIT, UserKind, UserType,
};

use crate::{Catalog, Item, Object};

/// The definitions on which the results of a reader depend.
#[derive(Debug, Default)]
pub struct TypeReliance {
    /// It turns their values into text.
    written: Vec<Arc<UserType>>,
    /// It makes their values, out of text or by listing them.
    made: Vec<Arc<UserType>>,
}

impl TypeReliance {
    /// For one that shows these to somebody outside.
    pub fn add_columns(&mut self, columns: &[Column]) {
        self.written.extend(columns.iter().flat_map(|it| it.ty.user_types()).cloned());
    }

    fn add_function(&mut self, function: &Function) {
        if function.volatility() != Volatility::Immutable {
            self.written
                .extend(function.argument_types().iter().flat_map(Type::user_types).cloned());
            self.made.extend(function.returns().user_types().into_iter().cloned());
        }
    }

    pub fn add_expression(&mut self, expression: &Scalar) {
        expression.visit(&mut |node| {
            if let Scalar::Call(function, _) = node {
                self.add_function(function);
            }
        });
    }

    /// It takes the query as it is bound, since a plan has what is constant folded away.
    pub fn add_query(&mut self, query: &Relation) {
        query.visit_functions(&mut |function| self.add_function(function));
    }

    /// The first type whose definition in `catalog` would give other results.
    pub fn outdated_in<'a>(&self, catalog: &'a Catalog) -> Option<&'a Arc<UserType>> {
        let written = (self.written.iter())
            .find_map(|then| catalog.user_type(then.id).filter(|now| !then.writes_like(now)));
        written.or_else(|| {
            let mut made = self.made.iter();
            made.find_map(|then| catalog.user_type(then.id).filter(|now| now.kind != then.kind))
        })
    }
}

impl Item {
    pub fn user_type(&self) -> Option<&Arc<UserType>> {
        if let Item::Type(ty) = self { Some(ty) } else { None }
    }
}

impl Object {
    pub fn row_type(&self) -> Option<Type> {
        let (_, columns) =
            self.item.relation().filter(|_| !matches!(self.item, Item::Sequence(_)))?;
        let kind = UserKind::Row(
            columns.iter().map(|it| Column { nullable: true, ..it.clone() }).collect(),
        );
        Some(Type::User(Arc::new(UserType { id: self.id, name: self.name.clone(), kind })))
    }
}

impl Catalog {
    pub fn user_type(&self, id: ObjectId) -> Option<&Arc<UserType>> {
        self.get(id)?.item.user_type()
    }

    /// A built-in type, a user type, or the array of either. For a domain it is the type beneath.
    pub fn type_by_oid(&self, oid: u32) -> Option<Type> {
        let object = self.get(ObjectId((oid & !USER_ARRAY_OID_BIT & !ROW_TYPE_OID_BIT).into()));
        let ty = object.and_then(|object| match &object.item {
            _ if oid & ROW_TYPE_OID_BIT != 0 => object.row_type(),
            Item::Type(ty) => Some(Type::User(Arc::clone(ty))),
            item => Some(item.domain()?.base.ty.clone()),
        });
        let Some(ty) = ty else { return Type::from_oid(oid) };
        Some(if oid & USER_ARRAY_OID_BIT == 0 { ty } else { Type::array_of(ty) })
    }

    /// The type with the columns that a relation has now, if it is that of its rows.
    pub fn present_type(&self, ty: &Type) -> Type {
        let is_row = matches!(ty.element().unwrap_or(ty), Type::User(it) if matches!(it.kind, UserKind::Row(_)));
        is_row.then(|| self.type_by_oid(ty.oid())).flatten().unwrap_or_else(|| ty.clone())
    }
}
