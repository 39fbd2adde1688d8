//! The OIDs of the types of relations' rows.

use freshet_catalog::{Item, Object};
use freshet_repr::{ObjectId, ROW_TYPE_OID_BIT, USER_ARRAY_OID_BIT};

use super::Naming;

/// The OIDs of the type and of its array type.
#[derive(Clone, Copy)]
pub struct RowType {
    pub oid: u32,
    pub array: u32,
}

impl RowType {
    pub fn of(relation: &Object) -> Option<RowType> {
        let oid = relation.id.0 as u32 | ROW_TYPE_OID_BIT;
        (relation.item.relation().is_some() && !matches!(relation.item, Item::Sequence(_)))
            .then_some(RowType { oid, array: oid | USER_ARRAY_OID_BIT })
    }
}

impl<'a> Naming<'a> {
    /// The relation whose row type, or the array type of that, has this OID.
    pub fn relation_of_type(&self, oid: u32) -> Option<&'a Object> {
        let id = oid & !(ROW_TYPE_OID_BIT | USER_ARRAY_OID_BIT);
        let relation = self.catalog.get(ObjectId(id.into()))?;
        let row = RowType::of(relation)?;
        (oid == row.oid || oid == row.array).then_some(&**relation)
    }
}
