//! Partitioned tables and their partitions.

use std::sync::Arc;

use freshet_bind::object::columns_of;
use freshet_catalog::Object;
use freshet_catalog::builtin::PG_CATALOG;
use freshet_expr::Scalar;
use freshet_repr::{Datum, Error, ObjectId, Result, Row};

use crate::SessionCatalog;
use crate::declaration::{Declaration, Vector, relations};
use crate::definitions::Tree;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 2611 pg_inherits of Objects [inhrelid] for parent in (session.parent_of(object)) {
            inhrelid: oid = object.id,
            inhparent: oid = parent.id,
            inhseqno: int4 = 1,
            inhdetachpending: bool = false,
        }
        table 3350 pg_partitioned_table of Objects [partrelid] for router in (session.catalog.router(object)) {
            partrelid: oid = object.id,
            partstrat: char = router.partitioning.strategy.word()[..1],
            partnatts: int2 = router.partitioning.key.len(),
            partdefid: oid = router.default.map_or(ObjectId(0), |it| it.id),
            partattrs: int2vector = Vector(Vec::from_iter(router.partitioning.key.iter().map(|part| {
                part.as_column().map_or(0, |column| object.item.column_number(column))
            }))),
            partclass: oidvector = Vector(vec![0; router.partitioning.key.len()]),
            partcollation: oidvector = Vector(vec![0; router.partitioning.key.len()]),
            partexprs: pg_node_tree = (router.partitioning.key.iter().map(Scalar::as_column).any(|it| it.is_none()))
                .then_some(Tree::PartitionKey(object.id)),
        }
    }
}

impl SessionCatalog {
    /// Of a partition, or of an index of one.
    pub(crate) fn parent_of(&self, relation: &Object) -> Option<&Arc<Object>> {
        match relation.item.indexed() {
            Some(_) => self.catalog.inherited_from(relation),
            None => self.catalog.parent_table(relation),
        }
    }

    pub(crate) fn is_partitioned(&self, relation: &Object) -> bool {
        self.catalog.table_of(relation).map_or(relation, |it| it).item.partitioning().is_some()
    }

    /// The relation and those above it, if it is in a tree.
    pub(crate) fn ancestors(&self, oid: u32) -> Vec<u32> {
        let is_in_tree =
            |it: &&Arc<Object>| self.is_partitioned(it) || self.parent_of(it).is_some();
        let first = self.catalog.get(ObjectId(oid.into())).filter(is_in_tree);
        std::iter::successors(first, |it| self.parent_of(it)).map(|it| it.id.0 as u32).collect()
    }

    /// The rows of `pg_partition_tree`.
    pub(crate) fn descendants(&self, oid: u32) -> Vec<Row> {
        let (depth, id) = (self.ancestors(oid).len(), ObjectId(oid.into()));
        let mut members = self.catalog.tree(id);
        members.extend(self.catalog.get(id).into_iter().flat_map(|it| self.catalog.heirs(it)));
        let row = |member: &Arc<Object>| {
            let parent =
                self.parent_of(member).map_or(Datum::Null, |it| Datum::Int(it.id.0 as i64));
            let level = self.ancestors(member.id.0 as u32).len() - depth;
            Row::pack([
                Datum::Int(member.id.0 as i64),
                parent,
                Datum::Bool(!self.is_partitioned(member)),
                Datum::Int(level as i64),
            ])
        };
        members.into_iter().filter(|_| depth > 0).map(row).collect()
    }

    /// The leaf of a row, which has each value after the number of its column.
    pub(crate) fn leaf(&self, oid: u32, row: &[Datum<'_>]) -> Result<Option<u32>> {
        let Some(table) = self.catalog.get(ObjectId(oid.into())) else { return Ok(None) };
        let value = |at| {
            let number = Datum::Int(table.item.column_number(at).into());
            let value = row.chunks(2).find(|pair| pair[0] == number).map(|pair| pair[1]);
            let feature = "tableoid in a view that is older than a column of its table";
            value.ok_or_else(|| Error::unsupported(feature))
        };
        let values = (0..columns_of(table).len()).map(value).collect::<Result<Vec<_>>>()?;
        Ok(self.catalog.leaf_for(table, &values)?.map(|leaf| leaf.id.0 as u32))
    }
}
