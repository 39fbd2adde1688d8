//! `information_schema.columns`.

use freshet_catalog::builtin::INFORMATION_SCHEMA;
use freshet_catalog::{DefaultKind, Item, Object, Sequence};
use freshet_repr::{Column, Result, Type};

use super::yes_or_no;
use crate::SessionCatalog;
use crate::declaration::{Declaration, NULL, relations};
use crate::definitions::Tree;
use crate::relations::{default_of, sequence};

/// The bytes that PostgreSQL allows a value.
const MAX_OCTETS: i32 = 1 << 30;

pub fn declare(list: &mut Vec<Declaration>) {
    relations! { list, INFORMATION_SCHEMA, session, object;
        view 13010 columns of Objects [table_name] for it in (session.standard_columns(object)?) {
            table_catalog: name = session.database_name(),
            table_schema: name = session.schema_name(object),
            table_name: name = object.name,
            column_name: name = it.column.name,
            ordinal_position: int4 = it.number,
            column_default: varchar = it.expression.as_ref().filter(|_| !it.is_generated),
            is_nullable: varchar = yes_or_no(it.column.nullable || !matches!(object.item, Item::Table(_))),
            data_type: varchar = standard_type(&it.column.ty),
            character_maximum_length: int4 = characters(it.column),
            character_octet_length: int4 = matches!(it.column.ty, Type::Text | Type::Varchar | Type::Bpchar)
                .then(|| characters(it.column).map_or(MAX_OCTETS, |length| 4 * length)),
            numeric_precision: int4 = precision(it.column),
            numeric_precision_radix: int4 = radix(it.column),
            numeric_scale: int4 = scale(it.column),
            datetime_precision: int4 = time_precision(it.column),
            interval_type: varchar = (it.column.ty == Type::Interval)
                .then(|| it.column.ty.format(it.column.typmod))
                .and_then(|name| Some(name.split_once(' ')?.1.to_uppercase())),
            interval_precision: int4 = NULL,
            character_set_catalog: name = NULL,
            character_set_schema: name = NULL,
            character_set_name: name = NULL,
            collation_catalog: name = NULL,
            collation_schema: name = NULL,
            collation_name: name =
                it.column.collation.and_then(|oid| session.catalog.collation(oid)).map(|it| it.0),
            domain_catalog: name = session.domain_of(it.column).and(session.database_name()),
            domain_schema: name = session.domain_of(it.column).and_then(|it| session.schema_name(it)),
            domain_name: name = session.domain_of(it.column).map(|it| &it.name),
            udt_catalog: name = session.database_name(),
            udt_schema: name = it.own_type.map_or(Some("pg_catalog"), |ty| session.schema_name(ty)),
            udt_name: name = match (it.own_type, &it.column.ty) {
                (Some(ty), Type::Array(_)) => format!("_{}", ty.name),
                (Some(ty), _) => ty.name.clone(),
                (None, ty) => ty.catalog_name(),
            },
            scope_catalog: name = NULL,
            scope_schema: name = NULL,
            scope_name: name = NULL,
            maximum_cardinality: int4 = NULL,
            dtd_identifier: name = it.number.to_string(),
            is_self_referencing: varchar = "NO",
            is_identity: varchar = yes_or_no(it.identity.is_some()),
            identity_generation: varchar = it.identity.map(|(always, _)| if always { "ALWAYS" } else { "BY DEFAULT" }),
            identity_start: varchar = it.identity.map(|(_, sequence)| sequence.start.to_string()),
            identity_increment: varchar = it.identity.map(|(_, sequence)| sequence.increment.to_string()),
            identity_maximum: varchar = it.identity.map(|(_, sequence)| sequence.max.to_string()),
            identity_minimum: varchar = it.identity.map(|(_, sequence)| sequence.min.to_string()),
            identity_cycle: varchar = yes_or_no(it.identity.is_some_and(|(_, sequence)| sequence.cycle)),
            is_generated: varchar = if it.is_generated { "ALWAYS" } else { "NEVER" },
            generation_expression: varchar = it.expression.as_ref().filter(|_| it.is_generated),
            is_updatable: varchar = yes_or_no(session.is_updatable(object, object.item.column_index(it.number))),
        }
    }
}

struct Described<'a> {
    column: &'a Column,
    number: i16,
    /// Its default, or what generates it.
    expression: Option<String>,
    is_generated: bool,
    /// Whether it is generated always, and from what.
    identity: Option<(bool, &'a Sequence)>,
    /// The user's type that it, or each of its elements, has.
    own_type: Option<&'a Object>,
}

/// One of the numbers in parentheses in the name of the column's type.
pub fn modifier(column: &Column, place: usize) -> Option<i32> {
    let name = column.ty.format(column.typmod);
    name.split(['(', ',', ')']).nth(place + 1)?.parse().ok()
}

pub fn standard_type(ty: &Type) -> String {
    match ty {
        Type::User(_) => "USER-DEFINED".to_owned(),
        ty if ty.element().is_some() => "ARRAY".to_owned(),
        ty => ty.to_string(),
    }
}

pub fn precision(column: &Column) -> Option<i32> {
    match column.ty {
        Type::Int2 | Type::Int4 | Type::Int8 => Some(8 * i32::from(column.ty.length())),
        Type::Float4 => Some(24),
        Type::Float8 => Some(53),
        Type::Numeric => modifier(column, 0),
        _ => None,
    }
}

pub fn radix(column: &Column) -> Option<i32> {
    if column.ty == Type::Numeric { Some(10) } else { precision(column).map(|_| 2) }
}

pub fn scale(column: &Column) -> Option<i32> {
    match column.ty {
        Type::Int2 | Type::Int4 | Type::Int8 => Some(0),
        Type::Numeric => modifier(column, 1),
        _ => None,
    }
}

pub fn time_precision(column: &Column) -> Option<i32> {
    match column.ty {
        Type::Date => Some(0),
        Type::Time | Type::Timestamp | Type::TimestampTz | Type::Interval => {
            modifier(column, 0).or(Some(6))
        }
        _ => None,
    }
}

pub fn characters(column: &Column) -> Option<i32> {
    modifier(column, 0).filter(|_| matches!(column.ty, Type::Varchar | Type::Bpchar))
}

impl SessionCatalog {
    fn standard_columns<'a>(&'a self, relation: &'a Object) -> Result<Vec<Described<'a>>> {
        let columns = self.standard_kind(relation).and(relation.item.relation());
        let describe = |(index, column): (usize, &'a Column)| {
            let number = relation.item.column_number(index);
            let kind = default_of(relation, index).map(|default| default.kind);
            Ok(Described {
                column,
                number,
                expression: self.tree_sql(Tree::Default(relation.id, number), false).transpose()?,
                is_generated: kind == Some(DefaultKind::Generated),
                identity: match kind {
                    Some(DefaultKind::Identity { always, sequence: id }) => {
                        Some(always).zip(self.catalog.get(id).and_then(|object| sequence(object)))
                    }
                    Some(DefaultKind::Plain | DefaultKind::Generated) | None => None,
                },
                own_type: match column.ty.element().unwrap_or(&column.ty) {
                    Type::User(ty) => self.catalog.get(ty.id).map(|object| &**object),
                    _ => None,
                },
            })
        };
        columns.map_or(&[][..], |(_, columns)| columns).iter().enumerate().map(describe).collect()
    }
}
