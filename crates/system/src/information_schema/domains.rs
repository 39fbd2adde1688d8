//! Domains, and the columns that have them.

use freshet_catalog::builtin::INFORMATION_SCHEMA;

use super::columns::{characters, modifier, standard_type};
use crate::declaration::{Declaration, NULL, relations};
use crate::definitions::Tree;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, INFORMATION_SCHEMA, session, object;
        view 13102 domains of Objects for it in (object.item.domain()) {
            domain_catalog: name = session.database_name(),
            domain_schema: name = session.schema_name(object),
            domain_name: name = object.name,
            data_type: varchar = standard_type(&it.base.ty),
            character_maximum_length: int4 = characters(&it.base),
            character_octet_length: int4 = characters(&it.base).map(|length| 4 * length),
            character_set_catalog: name = NULL,
            character_set_schema: name = NULL,
            character_set_name: name = NULL,
            collation_catalog: name = NULL,
            collation_schema: name = NULL,
            collation_name: name = NULL,
            numeric_precision: int4 = super::columns::precision(&it.base),
            numeric_precision_radix: int4 = super::columns::radix(&it.base),
            numeric_scale: int4 = super::columns::scale(&it.base),
            datetime_precision: int4 = super::columns::time_precision(&it.base),
            interval_type: varchar = NULL,
            interval_precision: int4 = modifier(&it.base, 0).filter(|_| it.base.ty == freshet_repr::Type::Interval),
            domain_default: varchar = session.tree_sql(Tree::Defaults(object.id), false).transpose()?,
            udt_catalog: name = session.database_name(),
            udt_schema: name = it.base.ty.user_types().first().map_or(Some("pg_catalog"), |ty| session.schema_name(session.catalog.get(ty.id)?)),
            udt_name: name = it.base.ty.catalog_name(),
            scope_catalog: name = NULL,
            scope_schema: name = NULL,
            scope_name: name = NULL,
            maximum_cardinality: int4 = NULL,
            dtd_identifier: name = "1",
        }
        view 13103 domain_constraints of Objects for it in (object.item.domain().into_iter().flat_map(|it| &it.checks)) {
            constraint_catalog: name = session.database_name(),
            constraint_schema: name = session.schema_name(object),
            constraint_name: name = it.name,
            domain_catalog: name = session.database_name(),
            domain_schema: name = session.schema_name(object),
            domain_name: name = object.name,
            is_deferrable: varchar = "NO",
            initially_deferred: varchar = "NO",
        }
        view 13104 column_domain_usage of Objects
        for (column, domain) in (object.item.columns().iter().filter_map(|it| Some((it, session.domain_of(it).filter(|it| session.authority().owns(it))?)))) {
            domain_catalog: name = session.database_name(),
            domain_schema: name = session.schema_name(domain),
            domain_name: name = domain.name,
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(object),
            table_name: name = object.name,
            column_name: name = column.name,
        }
    }
}
