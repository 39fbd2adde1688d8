//! The columns that every table or stage has without declaring them.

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
    /// The value of the system column `name`, if the range has one. Of PostgreSQL's there is only
    /// `tableoid`.
    pub fn system_column(&self, name: &str, position: Position) -> Option<Result<Typed>> {
        if let Some(field) = self.metadata.iter().find(|it| it.name == name) {
            return Some(Ok(Typed { position, ..field.value.clone() }));
        }
        let object = self.object.as_ref().filter(|_| name == "tableoid")?;
        if matches!(object.item, Item::View(_)) {
            return None;
        }
        let mut oid = Scalar::literal(Datum::Int(object.id.0 as i64), Type::Oid);
        if object.item.partitioning().is_some() {
            let numbered = |field: &Rc<Field>| {
                Some([Scalar::int8(field.value.origin?.1.into()), field.value.scalar.clone()])
            };
            let row = self.columns.iter().filter_map(numbered).flatten();
            oid = freshet_expr::syntax::leaf_of([oid].into_iter().chain(row).collect());
        }
        if let Some(witness) = self.witness {
            oid = when(Scalar::Column(witness).is_null(), Scalar::null(Type::Oid), oid);
        }
        let is_unknown = self.optional && self.witness.is_none();
        let known = refuse(is_unknown, "tableoid of a materialized view in an outer join");
        Some(known.map(|()| Typed::new(oid, Type::Oid, position)))
    }
}
