//! The views and the column that the server itself defines.

use std::collections::BTreeSet;
use std::rc::Rc;

use freshet_catalog::{Catalog, Item, View};
use freshet_expr::Scalar;
use freshet_repr::{CollectionId, Datum, ObjectId, Result, TimeZone, Type};
use freshet_syntax::parse_query;
use freshet_syntax::tree::Position;

use super::coerce::Typed;
use super::names::Names;
use super::rows::when;
use super::scope::{Field, Range};
use super::{Binder, refuse};

/// A view over system relations, and what it depends on.
pub fn system_view(
    catalog: &Catalog,
    collection: CollectionId,
    sql: &str,
) -> Result<(View, BTreeSet<ObjectId>)> {
    let mut binder = Binder::over(catalog, Names::SearchPath(&[]), TimeZone::default());
    let (query, definition) = binder.definition(sql, &*parse_query(sql)?)?;
    let columns = query.columns.into_iter().map(|output| output.column).collect();
    Ok((View { collection, columns, definition }, binder.dependencies))
}

impl Range {
    /// The value of the system column `name`, if the range has one. Of PostgreSQL's there is only
    /// `tableoid`.
    pub(super) fn system_column(&self, name: &str, position: Position) -> Option<Result<Typed>> {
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
