//! The schema `information_schema`. Its columns have the base types of PostgreSQL's domains.

mod columns;
mod constraints;
mod domains;

use freshet_bind::object::columns_of;
use freshet_catalog::builtin::{EVERYBODY, INFORMATION_SCHEMA};
use freshet_catalog::{Grant, Item, Object, Privileges};
use freshet_repr::Column;

use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations};
use crate::relations::{kind_of, sequence};

pub fn declare(list: &mut Vec<Declaration>) {
    columns::declare(list);
    constraints::declare(list);
    domains::declare(list);
    relations! { list, INFORMATION_SCHEMA, session, object;
        view 13001 information_schema_catalog_name of Server for () in ([()]) {
            catalog_name: name = session.database_name(),
        }
        view 13002 schemata of Schemas [schema_name] for () in (session.has_any_right(object).then_some(())) {
            catalog_name: name = session.database_name(),
            schema_name: name = object.name,
            schema_owner: name = session.owner_name(object),
            default_character_set_catalog: name = NULL,
            default_character_set_schema: name = NULL,
            default_character_set_name: name = NULL,
            sql_path: varchar = NULL,
        }
        view 13003 tables of Objects [table_name] for kind in (session.standard_kind(object)) {
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(object),
            table_name: name = object.name,
            table_type: varchar = kind,
            self_referencing_column_name: name = NULL,
            reference_generation: varchar = NULL,
            user_defined_type_catalog: name = NULL,
            user_defined_type_schema: name = NULL,
            user_defined_type_name: name = NULL,
            is_insertable_into: varchar = yes_or_no(session.is_updatable(object, None)),
            is_typed: varchar = "NO",
            commit_action: varchar = NULL,
        }
        view 13004 sequences of Objects [sequence_name]
            for sequence in (sequence(object).filter(|_| session.is_standard_sequence(object))) {
            sequence_catalog: name = session.database_name(),
            sequence_schema: name = session.schema_name(object),
            sequence_name: name = object.name,
            data_type: varchar = sequence.ty.to_string(),
            numeric_precision: int4 = 8 * sequence.ty.length(),
            numeric_precision_radix: int4 = 2,
            numeric_scale: int4 = 0,
            start_value: varchar = sequence.start.to_string(),
            minimum_value: varchar = sequence.min.to_string(),
            maximum_value: varchar = sequence.max.to_string(),
            increment: varchar = sequence.increment.to_string(),
            cycle_option: varchar = yes_or_no(sequence.cycle),
        }
        view 13005 view_table_usage of Objects [view_name] for table in (session.read_by_view(object)) {
            view_catalog: name = session.database_name(),
            view_schema: name = session.schema_name(object),
            view_name: name = object.name,
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(table),
            table_name: name = table.name,
        }
        view 13009 view_column_usage of Objects [view_name] for (table, column) in (session.columns_read_by_view(object)) {
            view_catalog: name = session.database_name(),
            view_schema: name = session.schema_name(object),
            view_name: name = object.name,
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(table),
            table_name: name = table.name,
            column_name: name = column,
        }
        view 13013 character_sets of Server for () in ([()]) {
            character_set_catalog: name = NULL,
            character_set_schema: name = NULL,
            character_set_name: name = "UTF8",
            character_repertoire: name = "UCS",
            form_of_use: name = "UTF8",
            default_collate_catalog: name = session.database_name(),
            default_collate_schema: name = "pg_catalog",
            default_collate_name: name = "ucs_basic",
        }
        view 13006 table_privileges of Objects [table_name] for (grant, privilege, word) in (session.table_privileges(object)) {
            grantor: name = session.name_of(grant.grantor),
            grantee: name = session.grantee_name(&grant),
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(object),
            table_name: name = object.name,
            privilege_type: varchar = word,
            is_grantable: varchar = yes_or_no(grant.grantable.meets(privilege) || session.catalog.authority(grant.grantee, session.database).owns(object)),
            with_hierarchy: varchar = yes_or_no(word == "SELECT"),
        }

    }
    let grants = list.iter().find(|relation| relation.name == "table_privileges").cloned();
    list.extend(grants.map(|same| Declaration { id: 13007, name: "role_table_grants", ..same }));
}

fn yes_or_no(holds: bool) -> &'static str {
    if holds { "YES" } else { "NO" }
}

impl SessionCatalog {
    /// The `table_type` of a relation that the standard knows. As in PostgreSQL, a materialized view
    /// is none.
    fn standard_kind(&self, object: &Object) -> Option<&'static str> {
        match kind_of(object)? {
            "r" | "v" if self.is_foreign_temporary(object) || !self.has_any_right(object) => None,
            "r" | "v" if self.catalog.is_temporary(object) => Some("LOCAL TEMPORARY"),
            "r" => Some("BASE TABLE"),
            "v" => Some("VIEW"),
            _ => None,
        }
    }

    /// Without triggers, in one column or in any.
    pub(crate) fn is_updatable(&self, object: &Object, column: Option<usize>) -> bool {
        let Item::View(view) = &object.item else { return matches!(object.item, Item::Table(_)) };
        let Ok(Ok(own)) = freshet_bind::updatable(&self.catalog, view) else { return false };
        let places = column.map_or(&own.places[..], |at| &own.places[at..=at]);
        !freshet_catalog::builtin::is_system(object.id)
            && places.iter().flatten().any(|at| self.is_updatable(&own.beneath, Some(*at)))
    }

    fn domain_of(&self, column: &Column) -> Option<&Object> {
        self.catalog
            .get(column.domain.filter(|_| !self.catalog.is_array_of_domain(column))?)
            .map(|it| &**it)
    }

    /// The sequence of an identity column is a part of that column.
    fn is_standard_sequence(&self, object: &Object) -> bool {
        !self.is_foreign_temporary(object)
            && self.catalog.identity_of(object).is_none()
            && self.has_any_right(object)
    }

    fn read_by_view<'a>(&'a self, view: &'a Object) -> impl Iterator<Item = &'a Object> {
        let named = view.depends_on.iter().filter(|_| matches!(view.item, Item::View(_)));
        let named = named.filter_map(|id| self.catalog.get(*id).map(|object| &**object));
        named.filter(|object| self.standard_kind(object).is_some())
    }

    fn columns_read_by_view<'a>(
        &'a self,
        view: &'a Object,
    ) -> impl Iterator<Item = (&'a Object, &'a str)> {
        self.read_by_view(view).flat_map(|table| {
            let all = (table.id, 1)..=(table.id, i16::MAX);
            let read = view.item.view().map(|view| view.definition.columns_read.range(all));
            read.into_iter().flatten().filter_map(move |(_, number)| {
                Some((table, &*columns_of(table)[table.item.column_index(*number)?].name))
            })
        })
    }

    fn table_privileges(&self, object: &Object) -> Vec<(Grant, Privileges, &'static str)> {
        let (mut all, authority) = (super::roles::each_granted(object), self.authority());
        all.retain(|(grant, ..)| {
            let concerns =
                [grant.grantor, grant.grantee].into_iter().any(|it| authority.acts_as(it));
            self.standard_kind(object).is_some() && (concerns || grant.grantee == EVERYBODY)
        });
        all
    }

    /// The standard lists only what the role has to do with.
    fn has_any_right(&self, object: &Object) -> bool {
        let (authority, any) = (self.authority(), Privileges::of("arwdDxtUC"));
        authority.owns(object) || authority.may_on(any, object, &Default::default())
    }
}
