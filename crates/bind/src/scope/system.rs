//! The columns that every table or stage has without declaring them.

use freshet_catalog::{Object, TableKey};
use freshet_expr::syntax;
use freshet_repr::{Error, ObjectId};
use std::rc::Rc;

use freshet_catalog::Item;
use freshet_expr::Scalar;
use freshet_repr::{Datum, Result, Type};
use freshet_syntax::tree::Position;

use crate::planner::rows::when;
use crate::refuse;
use crate::scope::{Field, Range};
use crate::typing::Typed;

impl Range {
    /// The value of the system column `name`, if the range has one.
    pub fn system_column(&self, name: &str, position: Position) -> Option<Result<Typed>> {
        if let Some(field) = self.metadata.iter().find(|it| it.name == name) {
            return Some(Ok(Typed { position, ..field.value.clone() }));
        }

        let object = self.object.as_ref().filter(|it| !matches!(it.item, Item::View(_)))?;
        let (mut value, ty) = match name {
            "tableoid" => (self.table_oid(object), Type::Oid),
            "xmin" => (
                syntax::row_version(
                    self.columns.iter().map(|it| it.value.scalar.clone()).collect(),
                ),
                Type::Xid,
            ),
            "xmax" => (Scalar::literal(Datum::Int(0), Type::Xid), Type::Xid),
            "ctid" => match self.stored_key(object) {
                Some(key) => (syntax::row_address(key), Type::Tid),
                None => return Some(Err(Error::unsupported("ctid here"))),
            },
            _ => return None,
        };
        if let Some(witness) = self.witness {
            value = when(Scalar::Column(witness).is_null(), Scalar::null(ty.clone()), value);
        }
        let is_unknown = self.optional && self.witness.is_none();
        let known = refuse(is_unknown, &format!("{name} of a materialized view in an outer join"));
        Some(known.map(|()| Typed::new(value, ty, position)))
    }

    /// The columns that the system column `name` tells of, and so takes the right to read.
    pub fn revealed_by(&self, name: &str) -> Vec<Option<(ObjectId, i16)>> {
        let key =
            self.object.as_ref().filter(|_| name == "ctid").and_then(|it| self.stored_key(it));
        let is_read = |value: &&Typed| {
            name == "xmin" || key.as_ref().is_some_and(|key| key.contains(&value.scalar))
        };
        self.columns.iter().map(|it| &it.value).filter(is_read).map(|it| it.origin).collect()
    }

    fn stored_key(&self, object: &Object) -> Option<Vec<Scalar>> {
        let TableKey::Primary { columns } = &object.item.table()?.key else {
            return Some(vec![Scalar::Column(self.witness?)]);
        };
        let value = |column: &usize| {
            let origin = Some((object.id, object.item.column_number(*column)));
            Some(self.columns.iter().find(|it| it.value.origin == origin)?.value.scalar.clone())
        };
        columns.iter().map(value).collect()
    }

    fn table_oid(&self, object: &Object) -> Scalar {
        let mut oid = Scalar::literal(Datum::Int(object.id.0 as i64), Type::Oid);
        if object.item.partitioning().is_some() {
            let numbered = |field: &Rc<Field>| {
                Some([Scalar::int8(field.value.origin?.1.into()), field.value.scalar.clone()])
            };
            let row = self.columns.iter().filter_map(numbered).flatten();
            oid = freshet_expr::syntax::leaf_of([oid].into_iter().chain(row).collect());
        }

        oid
    }
}
