//! The constraints, as the standard shows them.

use freshet_catalog::builtin::INFORMATION_SCHEMA;
use freshet_catalog::{ForeignKey, Item, Object, Timing, UniqueKey};
use freshet_repr::{Column, Result};

use super::yes_or_no;
use crate::SessionCatalog;
use crate::constraints::{Constraint, action};
use crate::declaration::{Declaration, relations};

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, INFORMATION_SCHEMA, session, object;
        view 13020 table_constraints of Objects [table_name] for rule in (session.rules(object)) {
            constraint_catalog: name = session.database_name(),
            constraint_schema: name = session.schema_name(object),
            constraint_name: name = rule.name(object),
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(object),
            table_name: name = object.name,
            constraint_type: varchar = match rule.kind() {
                "p" => "PRIMARY KEY",
                "u" => "UNIQUE",
                "f" => "FOREIGN KEY",
                _ => "CHECK",
            },
            is_deferrable: varchar = yes_or_no(rule.timing() != Timing::NotDeferrable),
            initially_deferred: varchar = yes_or_no(rule.timing() == Timing::InitiallyDeferred),
            enforced: varchar = "YES",
            nulls_distinct: varchar = match &rule {
                Rule::Declared(Constraint { kind: "u", object, .. }) => {
                    unique_key(object).map(|key| yes_or_no(key.nulls_distinct))
                }
                Rule::Declared(_) | Rule::NotNull(_) => None,
            },
        }
        view 13021 check_constraints of Objects
            for rule in (session.rules(object).into_iter().filter(|rule| rule.kind() == "c")) {
            constraint_catalog: name = session.database_name(),
            constraint_schema: name = session.schema_name(object),
            constraint_name: name = rule.name(object),
            check_clause: varchar = session.check_clause(object, &rule)?,
        }
        view 13022 key_column_usage of Objects [table_name]
            for (name, place, column, foreign) in (session.key_columns(object)) {
            constraint_catalog: name = session.database_name(),
            constraint_schema: name = session.schema_name(object),
            constraint_name: name = name,
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(object),
            table_name: name = object.name,
            column_name: name = columns(object)[column].name,
            ordinal_position: int4 = place + 1,
            position_in_unique_constraint: int4 = foreign.and_then(|key| {
                let unique = unique_key(session.catalog.get(key.referenced_key)?)?.collated_columns()?;
                unique.iter().position(|at| *at == key.referenced_columns[place]).map(|at| at + 1)
            }),
        }
        view 13023 constraint_column_usage of Objects
            for (name, table, column) in (session.used_columns(object)) {
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(table),
            table_name: name = table.name,
            column_name: name = columns(table)[column].name,
            constraint_catalog: name = session.database_name(),
            constraint_schema: name = session.schema_name(object),
            constraint_name: name = name,
        }
        view 13025 constraint_table_usage of Objects
            for constraint in (session.constraints(object).filter(|it|
                    !matches!(it.kind, "c" | "x"))) {
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(session.table_used(object, &constraint)),
            table_name: name = session.table_used(object, &constraint).name,
            constraint_catalog: name = session.database_name(),
            constraint_schema: name = session.schema_name(object),
            constraint_name: name = constraint.object.name,
        }
        view 13024 referential_constraints of Objects
            for (own, key) in (session.catalog.foreign_keys(object.id)) {
            constraint_catalog: name = session.database_name(),
            constraint_schema: name = session.schema_name(object),
            constraint_name: name = own.name,
            unique_constraint_catalog: name = session.referenced(key).and(session.database_name()),
            unique_constraint_schema: name = session.referenced(key).and_then(|it| session.schema_name(it)),
            unique_constraint_name: name = session.referenced(key).map(|it| &it.name),
            match_option: varchar = if key.match_full { "FULL" } else { "NONE" },
            update_rule: varchar = action(key.on_update).1,
            delete_rule: varchar = action(key.on_delete).1,
        }
    }
}

/// To the standard, `NOT NULL` is a check like any other.
enum Rule<'a> {
    Declared(Constraint<'a>),
    NotNull(usize),
}

impl Rule<'_> {
    fn name(&self, table: &Object) -> String {
        match self {
            Rule::Declared(constraint) => constraint.object.name.clone(),
            Rule::NotNull(index) => {
                let (schema, number) =
                    (table.parent.unwrap_or(table.id), table.item.column_number(*index));
                format!("{schema}_{}_{number}_not_null", table.id)
            }
        }
    }

    fn kind(&self) -> &'static str {
        if let Rule::Declared(constraint) = self { constraint.kind } else { "c" }
    }

    fn timing(&self) -> Timing {
        if let Rule::Declared(constraint) = self {
            constraint.timing
        } else {
            Timing::NotDeferrable
        }
    }
}

fn columns(object: &Object) -> &[Column] {
    if let Item::Table(table) = &object.item { &table.columns } else { &[] }
}

fn unique_key(object: &Object) -> Option<&UniqueKey> {
    if let Item::UniqueKey(key) = &object.item { Some(key) } else { None }
}

impl SessionCatalog {
    fn rules<'a>(&'a self, table: &'a Object) -> Vec<Rule<'a>> {
        if self.standard_kind(table).is_none() {
            return Vec::new();
        }
        let required = columns(table).iter().enumerate().filter(|(_, column)| !column.nullable);
        let required = required.map(|(index, _)| Rule::NotNull(index));

        self.constraints(table)
            .filter(|it| it.kind != "x")
            .map(Rule::Declared)
            .chain(required)
            .collect()
    }

    fn check_clause(&self, table: &Object, rule: &Rule<'_>) -> Result<Option<String>> {
        Ok(match rule {
            Rule::NotNull(index) => Some(format!("{} IS NOT NULL", columns(table)[*index].name)),
            Rule::Declared(check) => (self.naming().constraint_definition(check.object, false)?)
                .map(|sql| sql.trim_start_matches("CHECK ").to_owned()),
        })
    }

    /// The name of each key, with each place in it and the column there.
    fn key_columns<'a>(
        &'a self,
        table: &'a Object,
    ) -> impl Iterator<Item = (&'a str, usize, usize, Option<&'a ForeignKey>)> {
        let keys = self
            .constraints(table)
            .filter(|it| !matches!(it.kind, "c" | "x") && !self.is_foreign_temporary(table));
        keys.flat_map(|Constraint { object, columns, foreign, .. }| {
            let places = columns.into_iter().enumerate();
            places.map(move |(place, column)| (&*object.name, place, column, foreign))
        })
    }

    /// The name of each constraint, with each column that it constrains or references.
    fn used_columns<'a>(
        &'a self,
        table: &'a Object,
    ) -> impl Iterator<Item = (&'a str, &'a Object, usize)> {
        self.constraints(table).flat_map(move |Constraint { object, columns, foreign, .. }| {
            let referenced = foreign.and_then(|key| {
                Some((&**self.catalog.get(key.referenced_table)?, key.referenced_columns.clone()))
            });
            let (table, columns) = referenced.unwrap_or((table, columns));
            columns.into_iter().map(move |column| (&*object.name, table, column))
        })
    }

    /// The table that a constraint of `table` references, or else that table itself.
    fn table_used<'a>(&'a self, table: &'a Object, constraint: &Constraint<'_>) -> &'a Object {
        let referenced = constraint.foreign.and_then(|key| self.catalog.get(key.referenced_table));
        referenced.map_or(table, |referenced| referenced)
    }

    /// The constraint that a foreign key references, unless that is a mere index.
    fn referenced(&self, key: &ForeignKey) -> Option<&Object> {
        let object = self.catalog.get(key.referenced_key)?;
        unique_key(object)?.constraint.map(|_| &**object)
    }
}
