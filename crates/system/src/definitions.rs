//! The SQL of objects: `pg_get_expr` and its kin, and the views that call them.

use freshet_catalog::View;
use std::fmt;

use freshet_bind::naming::routine;
use freshet_bind::object::columns_of;
use freshet_catalog::builtin::{INFORMATION_SCHEMA, PG_CATALOG};
use freshet_catalog::{Catalog, Domain, DomainCheck, Item, Object, RoutineBody};
use freshet_expr::{Defined, RoutineKind, Scalar, Volatility};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{CollectionId, ObjectId, Result, Row, codec, error};

use crate::{SessionCatalog, declaration, routines};

/// Nothing is stored in blocks that could be counted.
const TABLE_BLOCKS: &str = "SELECT relid, schemaname, relname, 0::int8 AS heap_blks_read, 0::int8 AS heap_blks_hit,
    0::int8 AS idx_blks_read, 0::int8 AS idx_blks_hit, NULL::int8 AS toast_blks_read, NULL::int8 AS toast_blks_hit,
    NULL::int8 AS tidx_blks_read, NULL::int8 AS tidx_blks_hit FROM pg_stat_user_tables";
const INDEX_BLOCKS: &str = "SELECT relid, indexrelid, schemaname, relname, indexrelname,
    0::int8 AS idx_blks_read, 0::int8 AS idx_blks_hit FROM pg_stat_user_indexes";

/// These are written in SQL, so that a query which wants no definition pays for none.

const VIEWS: [(u64, ObjectId, &str, &str); 9] = [
    (12142, PG_CATALOG, "pg_stat_all_tables", "TABLE pg_stat_user_tables"),
    (12183, PG_CATALOG, "pg_stat_all_indexes", "TABLE pg_stat_user_indexes"),
    (12170, PG_CATALOG, "pg_statio_all_tables", TABLE_BLOCKS),
    (12179, PG_CATALOG, "pg_statio_user_tables", TABLE_BLOCKS),
    (12196, PG_CATALOG, "pg_statio_all_indexes", INDEX_BLOCKS),
    (12205, PG_CATALOG, "pg_statio_user_indexes", INDEX_BLOCKS),
    (
        12028,
        PG_CATALOG,
        "pg_views",
        "SELECT nspname AS schemaname, relname AS viewname, pg_get_userbyid(relowner) AS viewowner,
    pg_get_viewdef(c.oid) AS definition
   FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind = 'v'",
    ),
    (
        12038,
        PG_CATALOG,
        "pg_matviews",
        "SELECT nspname AS schemaname, relname AS matviewname,
    pg_get_userbyid(relowner) AS matviewowner, NULL::name AS tablespace, relhasindex AS hasindexes,
    relispopulated AS ispopulated, pg_get_viewdef(c.oid) AS definition
   FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind = 'm'",
    ),
    (
        13100,
        INFORMATION_SCHEMA,
        "views",
        "SELECT table_catalog, table_schema, table_name,
    pg_get_viewdef(format('%I.%I', table_schema, table_name))::varchar AS view_definition,
    coalesce(upper(substring(array_to_string(reloptions, ' ') FROM 'check_option=(\\w+)')), 'NONE')::varchar AS check_option,
             is_insertable_into AS is_updatable, is_insertable_into,
             (CASE WHEN events & 16 > 0 THEN 'YES' ELSE 'NO' END)::varchar AS is_trigger_updatable,
             (CASE WHEN events & 8 > 0 THEN 'YES' ELSE 'NO' END)::varchar AS is_trigger_deletable,
             (CASE WHEN events & 4 > 0 THEN 'YES' ELSE 'NO' END)::varchar AS is_trigger_insertable_into
         FROM information_schema.tables
         JOIN pg_namespace n ON nspname = table_schema
         JOIN pg_class c ON relnamespace = n.oid AND relname = table_name,
         LATERAL (SELECT bit_or(tgtype::int) AS events FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 64 > 0) instead
         WHERE table_type = 'VIEW'",
    ),
];

/// `catalog` has the other system relations.
pub fn views(catalog: &Catalog) -> Result<Vec<Object>> {
    let view = |(id, schema, name, sql): (u64, ObjectId, &str, &str)| {
        let (view, depends_on) = freshet_bind::system_view(catalog, CollectionId(id), sql)?;
        Ok(Object {
            depends_on,
            ..Object::builtin(ObjectId(id), Some(schema), name, Item::View(view))
                .open_to_all(freshet_catalog::Privileges::SELECT)
        })
    };
    VIEWS.into_iter().map(view).collect()
}

/// A value of the type `pg_node_tree`. It only says where in the catalog the expression is.
#[derive(Clone, Copy)]
pub enum Tree {
    /// With the number of the column.
    Default(ObjectId, i16),
    Check(ObjectId),
    /// The parts of an index's key that are no columns.
    Keys(ObjectId),
    Predicate(ObjectId),
    Query(ObjectId),
    /// The parts of a partition key that are no columns.
    PartitionKey(ObjectId),
    Bound(ObjectId),
    /// Those of a routine's parameters, or that of a domain.
    Defaults(ObjectId),
    /// Of a trigger or policy, with its place among those that it has.
    Condition(ObjectId, usize),
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Tree::Default(table, column) => write!(f, "DEFAULT {table} {column}"),
            Tree::Check(check) => write!(f, "CHECK {check}"),
            Tree::Keys(index) => write!(f, "KEYS {index}"),
            Tree::Predicate(index) => write!(f, "PREDICATE {index}"),
            Tree::PartitionKey(table) => write!(f, "PARTITIONKEY {table}"),
            Tree::Bound(table) => write!(f, "BOUND {table}"),
            Tree::Defaults(id) => write!(f, "DEFAULTS {id}"),
            Tree::Condition(rule, place) => write!(f, "CONDITION {rule} {place}"),
            Tree::Query(view) => write!(f, "QUERY {view}"),
        }
    }
}

impl declaration::Value for Tree {
    fn push(&self, row: &mut Row) {
        declaration::Value::push(&self.to_string(), row);
    }
}

impl Tree {
    fn parse(text: &str) -> Option<Tree> {
        let text = text.strip_prefix("({").unwrap_or(text);
        let mut words = text.split(codec::is_space);
        let (kind, id) = (words.next()?, ObjectId(words.next()?.parse().ok()?));
        Some(match kind {
            "DEFAULT" => Tree::Default(id, words.next()?.parse().ok()?),
            "CHECK" => Tree::Check(id),
            "DEFAULTS" => Tree::Defaults(id),
            "CONDITION" => Tree::Condition(id, words.next()?.parse().ok()?),
            "KEYS" => Tree::Keys(id),
            "PREDICATE" => Tree::Predicate(id),
            "PARTITIONKEY" => Tree::PartitionKey(id),
            "BOUND" => Tree::Bound(id),
            _ => Tree::Query(id),
        })
    }
}

impl SessionCatalog {
    /// With the origin of each column, in the form in which PostgREST finds it in PostgreSQL's trees.
    pub(crate) fn query_tree(&self, id: ObjectId, view: &View) -> String {
        let origins =
            freshet_bind::definition_origins(&self.catalog, &view.definition).unwrap_or_default();
        let entry = |(number, origin): (usize, Option<(ObjectId, i16)>)| {
            let (table, column) = origin.unwrap_or((ObjectId(0), 0));
            format!(
                "{{TARGETENTRY :resno {number} :resorigtbl {table} :resorigcol {column} :resjunk false}}"
            )
        };
        let entries = Vec::from_iter((1..).zip(origins).map(entry)).join(" ");
        format!("({{{} :targetList ({entries}) :override 0}})", Tree::Query(id))
    }

    pub(crate) fn sql_of(
        &self,
        what: Defined<'_>,
        oid: u32,
        pretty: bool,
    ) -> Result<Option<String>> {
        let naming = self.naming();
        let own = self.object(oid).and_then(|object| Some((object, object.item.routine()?)));
        let sql = match what {
            Defined::Arguments { with_defaults } if let Some((object, it)) = own => {
                Some(Ok(naming.routine_arguments(object, it, with_defaults)))
            }
            Defined::Result if let Some((_, it)) = own => naming.routine_result(it).map(Ok),
            Defined::Function if let Some((object, it)) = own => Some(match it.body {
                RoutineBody::Aggregate(_) => {
                    Err(error!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", object.name))
                }
                _ => Ok(naming.routine_sql(object, it)),
            }),
            Defined::Body => own
                .filter(|(_, it)| matches!(it.body, RoutineBody::StandardSql(_)))
                .map(|(object, it)| Ok(naming.standard_body(object, it))),

            Defined::Statistics | Defined::StatisticsColumns => {
                self.object(oid).and_then(|object| {
                    let statistics = crate::statistics::extended(object)?;
                    Some(Ok(match what {
                        Defined::Statistics => freshet_ddl::statistics_sql(
                            naming,
                            &naming.fully_qualified(object),
                            statistics,
                        ),
                        _ => freshet_ddl::statistics_parts(naming, statistics),
                    }))
                })
            }
            Defined::Trigger => self.trigger_sql(oid, pretty),
            Defined::Constraint if let Some((domain, check)) = self.domain_check(oid) => {
                Some(naming.domain_check(domain, check, pretty))
            }
            Defined::Constraint => match self.holder_of(oid) {
                Some(index) if index.item.indexed().is_some() && index.id.0 == u64::from(oid) => {
                    None
                }
                found => found.and_then(|it| naming.constraint_definition(it, pretty).transpose()),
            },
            Defined::Index { column } => {
                self.object(oid).and_then(|object| naming.index(object)).map(|index| {
                    let place = usize::try_from(column).ok().and_then(|at| at.checked_sub(1));
                    match place.and_then(|place| index.parts().into_iter().nth(place)) {
                        Some(part) => naming.key_part(&part, index.columns, pretty),
                        None if column == 0 => naming.index_definition(&index, pretty),
                        None => Ok(String::new()),
                    }
                })
            }
            Defined::View => self.object(oid).and_then(|view| self.query_of(view, pretty)),
            Defined::Rule => self.catalog.owner_of(CollectionId(oid.into())).and_then(|view| {
                let name = naming.relation_name(view, pretty);
                let head =
                    format!("CREATE RULE \"_RETURN\" AS\n    ON SELECT TO {name} DO INSTEAD ");
                Some(self.query_of(view, pretty)?.map(|query| head + &query))
            }),
            Defined::Expression(tree) => Tree::parse(tree).and_then(|it| self.tree_sql(it, pretty)),
            Defined::Arguments { with_defaults } => self.arguments_of(oid, with_defaults).map(Ok),
            Defined::PartitionKey => self.object(oid).and_then(|table| naming.partition_key(table)),
            Defined::PartitionConstraint => {
                self.object(oid).and_then(|table| naming.partition_constraint(table))
            }
            Defined::Result => self.result_of(oid).map(Ok),
            Defined::Function => self.function_sql(oid),
        };
        sql.transpose()
    }

    fn domain_check(&self, oid: u32) -> Option<(&Domain, &DomainCheck)> {
        let domain = self.holder_of(oid)?.item.domain()?;
        Some((domain, domain.checks.iter().find(|it| it.id.0 == u64::from(oid))?))
    }

    fn query_of(&self, view: &Object, pretty: bool) -> Option<Result<String>> {
        let sql = freshet_bind::view_sql(self.naming(), view.item.view()?, pretty);
        Some(sql.map(|sql| sql + ";"))
    }

    pub(crate) fn tree_sql(&self, tree: Tree, pretty: bool) -> Option<Result<String>> {
        let naming = self.naming();
        let expressions = |key: &[Scalar], columns| {
            let parts = key.iter().filter(|part| part.as_column().is_none());
            let parts = parts.map(|part| naming.expression(part, columns, pretty));
            parts.collect::<Result<Vec<_>>>().map(|parts| parts.join(", "))
        };
        Some(match tree {
            Tree::Default(table, number) => {
                let item = &self.catalog.get(table)?.item;
                let Item::Table(table) = item else { return None };
                let default = table.defaults[item.column_index(number)?]
                    .as_ref()
                    .filter(|it| super::relations::is_expression(it))?;
                naming.default_value(default, &table.columns, pretty)
            }
            Tree::Condition(rule, place) => naming
                .rule_condition(self.catalog.get(rule)?.item.definitions().nth(place)?, pretty),
            Tree::Defaults(id) => match &self.catalog.get(id)?.item {
                Item::Routine(routine) => {
                    Ok(Vec::from_iter(routine.inputs().filter_map(|it| it.default.as_deref()))
                        .join(", "))
                }
                item => naming.default_value(item.domain()?.default.as_ref()?, &[], pretty),
            },
            Tree::Check(check) if let Some((domain, check)) = self.domain_check(check.0 as u32) => {
                naming.domain_check(domain, check, pretty).map(|it| {
                    it.trim_start_matches("CHECK ").trim_end_matches(" NOT VALID").to_owned()
                })
            }
            Tree::Check(check) => {
                let object = self.catalog.get(check)?;
                let Item::Check(check) = &object.item else { return None };
                naming.expression(
                    &check.condition,
                    columns_of(self.catalog.table_of(object)?),
                    pretty,
                )
            }
            Tree::Keys(index) => {
                let index = naming.index(self.catalog.get(index)?)?;
                expressions(index.key, index.columns)
            }
            Tree::Predicate(index) => {
                let index = naming.index(self.catalog.get(index)?)?;
                naming.expression(index.form.predicate.as_ref()?, index.columns, pretty)
            }
            Tree::PartitionKey(table) => {
                let table = self.catalog.get(table)?;
                expressions(&table.item.partitioning()?.key, columns_of(table))
            }
            Tree::Bound(table) => {
                Ok(naming.bound(&self.catalog.get(table)?.item.partition()?.bound, self))
            }
            Tree::Query(_) => {
                Err(error!(INVALID_PARAMETER_VALUE, "input is a query rather than an expression"))
            }
        })
    }

    fn function_sql(&self, oid: u32) -> Option<Result<String>> {
        let routine = routine(oid)?;
        let (schema, name) = (routine.schema, routine.name);
        let kind = match routines::kind(routine) {
            RoutineKind::Aggregate => {
                return Some(Err(error!(WRONG_OBJECT_TYPE, "\"{name}\" is an aggregate function")));
            }
            RoutineKind::Window => " WINDOW",
            RoutineKind::Scalar | RoutineKind::Table => "",
        };
        let volatility = match routine.volatility {
            Volatility::Immutable => " IMMUTABLE",
            Volatility::Pinnable | Volatility::Stable => " STABLE",
            Volatility::Volatile => "",
        };
        Some(Ok(format!(
            "CREATE OR REPLACE FUNCTION {schema}.{}({})\n RETURNS {}\n LANGUAGE internal\n\
             {kind}{volatility} PARALLEL SAFE{}\nAS $function${name}$function$\n",
            quote_identifier(name),
            self.arguments_of(oid, true)?,
            self.result_of(oid)?,
            if routines::is_strict(routine) { " STRICT" } else { "" },
        )))
    }

    fn arguments_of(&self, oid: u32, with_defaults: bool) -> Option<String> {
        let (routine, naming) = (routine(oid)?, self.naming());
        let mut arguments = Vec::new();
        for (place, ty) in routine.arguments.iter().enumerate() {
            let ty = naming.type_name(*ty)?;
            arguments.push(match routine.declaration.map(|declared| &declared.parameters[place]) {
                None => ty,
                Some(parameter) => {
                    let mode = if parameter.variadic { "VARIADIC " } else { "" };
                    let default = parameter.default.filter(|_| with_defaults);
                    let default = default.map(|value| format!(" DEFAULT '{value}'::{ty}"));
                    let name = quote_identifier(parameter.name);
                    format!("{mode}{name} {ty}{}", default.unwrap_or_default())
                }
            });
        }
        Some(arguments.join(", "))
    }

    fn result_of(&self, oid: u32) -> Option<String> {
        let routine = routine(oid)?;
        let is_set = routine.declaration.is_some_and(|declared| !declared.columns().is_empty());
        let ty = self.naming().type_name(routine.returns)?;
        Some(if is_set { format!("SETOF {ty}") } else { ty })
    }
}
