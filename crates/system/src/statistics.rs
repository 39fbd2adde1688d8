//! What the optimizer knows of the values in each column.

use crate::declaration::Vector;
use freshet_catalog::{ExtendedStatistics, Item};
use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::builtin::PG_CATALOG;
use freshet_catalog::{Contents, Object, Privileges};
use freshet_plan::statistics::ColumnStatistics;
use freshet_repr::{Column, Result, Row, codec};

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations, unless_empty};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, PG_CATALOG, session, object;
        table 3381 pg_statistic_ext of Objects for it in (extended(object)) {
            oid: oid = object.id,
            stxrelid: oid = it.table,
            stxname: name = object.name,
            stxnamespace: oid = object.parent,
            stxowner: oid = object.rights.owner,
            stxstattarget: int4 = -1,
            stxkeys: int2vector = Vector(it.columns.clone()),
            stxkind: _char = Vec::from_iter([("ndistinct", "d"), ("dependencies", "f"), ("mcv", "m")].into_iter()
                .filter(|(kind, _)| it.kinds.is_empty() || it.kinds.iter().any(|own| own == kind))
                .map(|(_, letter)| letter).chain(it.expressions.first().map(|_| "e"))),
            stxexprs: pg_node_tree = NULL,
        }
        view 12053 pg_stats of Objects [tablename] for (column, it) in (session.column_statistics(object)) {
            schemaname: name = session.schema_name(object),
            tablename: name = object.name,
            attname: name = column.name,
            inherited: bool = session.is_partitioned(object),
            null_frac: float4 = it.null_fraction as f32,
            avg_width: int4 = it.width.round() as i32,
            n_distinct: float4 = it.distinct as f32,
            most_common_vals: _text = unless_empty(&session.texts(column, it.common.iter().map(|it| &it.0))?),
            most_common_freqs: _float4 = unless_empty(&Vec::from_iter(it.common.iter().map(|it| it.1 as f32))),
            histogram_bounds: _text = unless_empty(&session.texts(column, it.bounds.iter())?),
            correlation: float4 = NULL,
            most_common_elems: _text = NULL,
            most_common_elem_freqs: _float4 = NULL,
            elem_count_histogram: _float4 = NULL,
        }
    }
}

impl SessionCatalog {
    /// They quote values, so they take the right to read the column.
    fn column_statistics<'a>(
        &self,
        object: &'a Object,
    ) -> Vec<(&'a Column, Arc<ColumnStatistics>)> {
        let Some((collection, columns)) = object.item.relation() else { return Vec::new() };
        let may_read = |at: &usize| {
            let number = BTreeSet::from([object.item.column_number(*at)]);
            self.authority().may_on(Privileges::SELECT, object, &number)
        };
        let readable = Vec::from_iter((0..columns.len()).filter(may_read));
        let is_shown = !readable.is_empty()
            && !self.authority().is_restricted(object)
            && !self.is_foreign_temporary(object);
        let statistics = is_shown.then(|| self.present().statistics(collection)).flatten();
        let Some(statistics) = statistics.filter(|it| it.rows > 0) else { return Vec::new() };
        readable.into_iter().map(|at| (&columns[at], Arc::clone(&statistics.columns[at]))).collect()
    }

    fn texts<'a>(
        &self,
        column: &Column,
        values: impl Iterator<Item = &'a Row>,
    ) -> Result<Vec<String>> {
        let text = |value| {
            let mut text = String::new();
            codec::write_text(value, &column.ty, self, &mut text).map(|()| text)
        };
        values.flat_map(Row::iter).map(text).collect()
    }
}

pub fn extended(object: &Object) -> Option<&ExtendedStatistics> {
    if let Item::Statistics(it) = &object.item { Some(it) } else { None }
}
