//! Functions that describe the objects of the catalog.

use freshet_repr::charset::Encoding;
use freshet_repr::quote::double_quote;
use freshet_repr::{Array, Datum, Registry, Result, Row, TimeZone, Type, bail};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::system_catalog::{Defined, Reference, RelationSize, Securable};
use crate::table::Rows;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    declare_definitions(list);
    declare_privileges(list);
    declare_sizes(list);
    functions! { list, call;
        stable "format_type" (type_oid: Oid, typmod: Option<Int4>) -> Result<Text> {
            let name = call.context.system_catalog()?.format_type(type_oid, typmod);
            Ok(name.map_or(if type_oid == 0 { "-" } else { "???" }, |name| call.text(name)))
        }
        stable "pg_table_is_visible" (relation: Oid) -> Result<Option<Bool>> {
            is_visible(call, Registry::Class, relation)
        }
        stable "pg_type_is_visible" (type_oid: Oid) -> Result<Option<Bool>> {
            is_visible(call, Registry::Type, type_oid)
        }
        stable "pg_function_is_visible" (function: Oid) -> Result<Option<Bool>> {
            is_visible(call, Registry::Procedure, function)
        }
        stable "pg_collation_is_visible" (collation: Oid) -> Result<Option<Bool>> {
            is_visible(call, Registry::Collation, collation)
        }
        // All of them are in `pg_catalog`.
        stable "pg_operator_is_visible" | "pg_opclass_is_visible" (_object: Oid) -> Bool { true }
        stable "obj_description" (object: Oid) -> Result<Option<Text>> {
            description(call, object, None, 0)
        }
        stable "obj_description" | "shobj_description" (object: Oid, catalog: Name) -> Result<Option<Text>> {
            let is_shared = matches!(catalog, "pg_database" | "pg_authid" | "pg_tablespace");
            if is_shared != (call.name() == "shobj_description") {
                return Ok(None);
            }
            description(call, object, Some(catalog), 0)
        }
        stable "col_description" (relation: Oid, column: Int4) -> Result<Option<Text>> {
            description(call, relation, Some("pg_class"), column)
        }
        stable "pg_get_userbyid" (role: Oid) -> Result<Name> {
            let name = call.context.system_catalog()?.role_name(role);
            Ok(call.text(name.unwrap_or_else(|| format!("unknown (OID={role})"))))
        }
        stable "pg_get_serial_sequence" (table: Text, column: Text) -> Result<Option<Text>> {
            Ok(call.context.system_catalog()?.serial_sequence(table, column)?.map(|name| call.text(name)))
        }
        stable "pg_my_temp_schema" () -> Result<Oid> {
            Ok(call.context.system_catalog()?.temporary_schema().unwrap_or(0))
        }
        stable "pg_is_other_temp_schema" (schema: Oid) -> Result<Bool> {
            let catalog = call.context.system_catalog()?;
            Ok(catalog.is_temporary_schema(schema) && catalog.temporary_schema() != Some(schema))
        }
        stable "pg_relation_is_publishable" (relation: RegClass) -> Result<Option<Bool>> {
            Ok(call.context.system_catalog()?.is_publishable(relation))
        }
        volatile "pg_partition_ancestors" (partition: RegClass) -> ["relid": RegClass] {
            let ancestors = call.context.system_catalog()?.partition_ancestors(partition);
            Ok(Box::new(ancestors.into_iter().map(|oid| Ok(Row::pack([Datum::Int(oid.into())])))))
        }
        stable marked_immutable "pg_partition_root" (partition: RegClass) -> Result<Option<RegClass>> {
            Ok(call.context.system_catalog()?.partition_ancestors(partition).pop())
        }
        volatile "pg_partition_tree" (root: RegClass) -> ["relid": RegClass, "parentrelid": RegClass, "isleaf": Bool, "level": Int4] {
            Ok(Box::new(call.context.system_catalog()?.partition_tree(root).into_iter().map(Ok)))
        }
        internal stable "leaf_of" (table: Oid, row: Variadic<Any>) -> Result<Option<Oid>> {
            call.context.system_catalog()?.leaf_of(table, row)
        }
        // Every tablespace is the data folder, and no server is a standby.
        stable "pg_tablespace_location" (_tablespace: Oid) -> Text { "" }
        volatile "pg_is_in_recovery" () -> Bool { false }
        stable "getdatabaseencoding" () -> Name { "UTF8" }
        stable "pg_encoding_to_char" (encoding: Int4) -> Name {
            Encoding::numbered(encoding).map_or("", Encoding::name)
        }
        stable "pg_char_to_encoding" (name: Name) -> Int4 {
            Encoding::named(name).map_or(-1, Encoding::number)
        }
        stable "pg_get_keywords" () -> ["word": Text, "catcode": Char] {
            let words = call.context.system_catalog()?.keywords().into_iter();
            Ok(Box::new(words.map(|(word, category)| {
                Ok(Row::pack([Datum::Text(word), Datum::Text(&category.to_string())]))
            })))
        }
        stable "pg_timezone_names" () -> ["name": Text, "abbrev": Text, "utc_offset": Interval, "is_dst": Bool] {
            let now = call.context.transaction_timestamp()?;
            Ok(Box::new(TimeZone::all().map(move |zone| {
                Ok(Row::pack([
                    Datum::Text(zone.name()),
                    Datum::Text(&zone.abbreviation(now)),
                    Datum::Interval(freshet_repr::Interval::from_micros(zone.offset(now) * 1_000_000)),
                    Datum::Bool(zone.saves_daylight(now)),
                ]))
            })))
        }
        stable "pg_options_to_table" (options: ArrayOf<Text>) -> ["option_name": Text, "option_value": Text] {
            Ok(rows(options.elements().map(|option| match option {
                Datum::Text(text) if let Some((name, value)) = text.split_once('=') => {
                    [Datum::Text(name), Datum::Text(value)]
                }
                _ => [option, Datum::Null],
            })))
        }
        "information_schema._pg_expandarray" (array: AnyArray) -> ["x": AnyElement, "n": Int4] {
            // One subscript finds no element of an array that has more dimensions.
            let dimensions = array.dimensions();
            let places = 1..=dimensions.first().map_or(0, |first| i64::from(first.length));
            let elements = array.elements().map(|it| if dimensions.len() > 1 { Datum::Null } else { it });
            Ok(rows(elements.zip(places).map(|(element, place)| [element, Datum::Int(place)])))
        }
    }
}

fn declare_definitions(list: &mut Vec<Declaration>) {
    functions! { list, call;
        stable defaults("false") "pg_get_expr" (expression: NodeTree, relation: Oid, pretty: Bool) -> Result<Option<Text>> {
            definition(call, Defined::Expression(expression), relation, pretty)
        }
        stable defaults("false") "pg_get_constraintdef" (constraint: Oid, pretty: Bool) -> Result<Option<Text>> {
            definition(call, Defined::Constraint, constraint, pretty)
        }
        stable "pg_get_indexdef" (index: Oid) -> Result<Option<Text>> {
            definition(call, Defined::Index { column: 0 }, index, false)
        }
        stable "pg_get_indexdef" (index: Oid, column: Int4, pretty: Bool) -> Result<Option<Text>> {
            definition(call, Defined::Index { column }, index, pretty)
        }
        stable defaults("false") "pg_get_viewdef" (view: Oid, pretty: Bool) -> Result<Option<Text>> {
            definition(call, Defined::View, view, pretty)
        }
        stable "pg_get_viewdef" (view: Oid, _wrap_column: Int4) -> Result<Option<Text>> {
            definition(call, Defined::View, view, true)
        }
        stable defaults("false") "pg_get_viewdef" (view: Text, pretty: Bool) -> Result<Option<Text>> {
            let view = call.context.system_catalog()?.object_id(Registry::Class, view)?;
            definition(call, Defined::View, view, pretty)
        }
        stable defaults("false") "pg_get_ruledef" (rule: Oid, pretty: Bool) -> Result<Option<Text>> {
            definition(call, Defined::Rule, rule, pretty)
        }
        stable "pg_get_function_arguments" | "pg_get_function_identity_arguments" (function: Oid) -> Result<Option<Text>> {
            let with_defaults = call.name() == "pg_get_function_arguments";
            definition(call, Defined::Arguments { with_defaults }, function, false)
        }
        stable "pg_get_function_result" (function: Oid) -> Result<Option<Text>> {
            definition(call, Defined::Result, function, false)
        }
        stable "pg_get_functiondef" (function: Oid) -> Result<Option<Text>> {
            definition(call, Defined::Function, function, false)
        }
        stable "pg_get_partkeydef" (table: Oid) -> Result<Option<Text>> {
            definition(call, Defined::PartitionKey, table, false)
        }
        stable "pg_get_partition_constraintdef" (table: Oid) -> Result<Option<Text>> {
            definition(call, Defined::PartitionConstraint, table, false)
        }
        stable defaults("false") "pg_get_triggerdef" (trigger: Oid, pretty: Bool) -> Result<Option<Text>> {
            definition(call, Defined::Trigger, trigger, pretty)
        }
        stable "pg_get_function_sqlbody" (function: Oid) -> Result<Option<Text>> {
            definition(call, Defined::Body, function, false)
        }
        stable "row_security_active" (relation: Oid) -> Result<Bool> {
            Ok(call.context.system_catalog()?.has_active_policies(relation))
        }
        stable "row_security_active" (relation: Text) -> Result<Bool> {
            let catalog = call.context.system_catalog()?;
            Ok(catalog.has_active_policies(catalog.object_id(Registry::Class, relation)?))
        }
        stable "pg_get_statisticsobjdef" (object: Oid) -> Result<Option<Text>> { definition(call, Defined::Statistics, object, false) }
        stable "pg_get_statisticsobjdef_columns" (object: Oid) -> Result<Option<Text>> {
            definition(call, Defined::StatisticsColumns, object, false)
        }
        stable "pg_statistics_obj_is_visible" (object: Oid) -> Result<Option<Bool>> {
            Ok(definition(call, Defined::Statistics, object, false)?.map(|_| true))
        }
        stable "pg_relation_is_updatable" (relation: RegClass, with_triggers: Bool) -> Result<Int4> {
            Ok(call.context.system_catalog()?.updatable_events(relation, None, with_triggers))
        }
        stable "pg_column_is_updatable" (relation: RegClass, column: Int2, with_triggers: Bool) -> Result<Bool> {
            Ok(call.context.system_catalog()?.updatable_events(relation, Some(column), with_triggers) & 20 == 20)
        }
        stable "pg_postmaster_start_time" | "pg_conf_load_time" () -> Result<TimestampTz> {
            Ok(call.context.system_catalog()?.server_start())
        }
        stable "pg_column_size" (value: Any) -> Int4 { crate::aggregate::packed_size(value) as i32 }
        "information_schema._pg_truetypid" (attribute: Record, ty: Record) -> Option<Oid> {
            let (Datum::Int(own), Datum::Int(base)) = (field(call, 0, attribute, "atttypid")?, field(call, 1, ty, "typbasetype")?) else { return None };
            Some(if base == 0 { own } else { base } as u32)
        }
        "information_schema._pg_truetypmod" (attribute: Record, ty: Record) -> Option<Int4> {
            let is_domain = field(call, 1, ty, "typbasetype")? != Datum::Int(0);
            Int4::from_datum(if is_domain { field(call, 1, ty, "typtypmod")? } else { field(call, 0, attribute, "atttypmod")? })
        }
        "information_schema._pg_char_max_length" (ty: Oid, typmod: Int4) -> Option<Int4> {
            match Type::from_oid(ty).filter(|_| typmod != -1)? {
                Type::Bpchar | Type::Varchar => Some(typmod - 4),
                Type::Bit | Type::VarBit => Some(typmod),
                _ => None,
            }
        }
        // There are no objects of these kinds, so no OID is that of one.
        stable "pg_conversion_is_visible" | "pg_opfamily_is_visible"
            | "pg_ts_config_is_visible"
            | "pg_ts_dict_is_visible" | "pg_ts_parser_is_visible" | "pg_ts_template_is_visible" (_object: Oid) -> Option<Bool> { None }
    }
}

/// Of the record that is this argument of the call.
fn field<'a>(
    call: &Call<'_, '_>,
    argument: usize,
    record: freshet_repr::RowRef<'a>,
    name: &str,
) -> Option<Datum<'a>> {
    record.iter().nth(
        call.function.argument_types()[argument].fields().iter().position(|it| it.name == name)?,
    )
}

fn declare_privileges(list: &mut Vec<Declaration>) {
    // Without a user, they ask about that of the session.
    macro_rules! for_user {
        ($($user:ident: $ty:ident)?) => {functions! { list, call;
            stable "has_table_privilege" | "has_any_column_privilege" | "has_sequence_privilege"
                | "has_schema_privilege" | "has_database_privilege" | "has_function_privilege"
                | "has_type_privilege"
                for T in [Text, Oid] ($($user: $ty,)? object: T, privileges: Text) -> Result<Option<Bool>> {
                has_privilege(call, &[$($user.into())?], securable(call), object.into(), privileges)
            }
            // No privilege on a setting can be granted, so only a superuser has one.
            stable "has_parameter_privilege" ($($user: $ty,)? _name: Text, privileges: Text) -> Result<Option<Bool>> {
                has_privilege(call, &[$($user.into())?], Securable::Parameter, Reference::Number(0), privileges)
            }
            stable "pg_has_role" for T in [Name, Oid] ($($user: $ty,)? role: T, privileges: Text) -> Result<Option<Bool>> {
                has_privilege(call, &[$($user.into())?], Securable::Role, role.into(), privileges)
            }
            stable "has_column_privilege" for T in [Text, Oid]
                ($($user: $ty,)? relation: T, column: Text, privileges: Text) -> Result<Option<Bool>> {
                has_privilege(call, &[$($user.into())?], Securable::Column(column.into()), relation.into(), privileges)
            }
            stable "has_column_privilege" for T in [Text, Oid]
                ($($user: $ty,)? relation: T, column: Int2, privileges: Text) -> Result<Option<Bool>> {
                has_privilege(call, &[$($user.into())?], Securable::Column(column.into()), relation.into(), privileges)
            }
        }};
    }
    for_user!();
    functions! { list, call;
        stable marked_immutable "acldefault" (kind: Char, owner: Oid) -> Result<ArrayOf<AclItem>> {
            default_privileges(call, kind, owner)
        }
    }
    for_user!(user: Name);
    for_user!(user: Oid);
}

fn declare_sizes(list: &mut Vec<Declaration>) {
    functions! { list, call;
        volatile "pg_relation_size" | "pg_table_size" (relation: RegClass) -> Result<Option<Int8>> {
            Ok(size(call, relation)?.map(|size| size.own))
        }
        volatile "pg_stat_statements_reset" () -> Result<Void> {
            call.context.system_catalog()?.forget_statements(0, 0, 0).map(|()| "")
        }
        volatile "pg_stat_statements_reset" (role: Oid, database: Oid, statement: Int8) -> Result<Void> {
            call.context.system_catalog()?.forget_statements(role, database, statement).map(|()| "")
        }
        stable "pg_relation_filenode" (relation: RegClass) -> Result<Option<Oid>> {
            Ok(call.context.system_catalog()?.file_of(relation))
        }
        volatile "pg_indexes_size" (relation: RegClass) -> Result<Option<Int8>> {
            Ok(size(call, relation)?.map(|size| size.indexes))
        }
        volatile "pg_total_relation_size" (relation: RegClass) -> Result<Option<Int8>> {
            Ok(size(call, relation)?.map(|size| size.own + size.indexes))
        }
        volatile "pg_database_size" for T in [Name, Oid] (database: T) -> Result<Option<Int8>> {
            call.context.system_catalog()?.database_size(database.into())
        }
        "pg_size_pretty" (bytes: Int8) -> Result<Text> {
            Ok(call.text(pretty_size(&i128::from(bytes).into())?))
        }
        "pg_size_pretty" (bytes: Numeric) -> Result<Text> { Ok(call.text(pretty_size(&bytes)?)) }
    }
}

fn rows<'a>(rows: impl Iterator<Item = [Datum<'a>; 2]>) -> Rows {
    Box::new(rows.map(Row::pack).collect::<Vec<_>>().into_iter().map(Ok))
}

fn is_visible(call: &Call, registry: Registry, oid: u32) -> Result<Option<bool>> {
    Ok(call.context.system_catalog()?.is_visible(registry, oid))
}

fn description<'a>(
    call: &Call<'a, '_>,
    oid: u32,
    class: Option<&str>,
    column: i32,
) -> Result<Option<&'a str>> {
    Ok(call.context.system_catalog()?.description(oid, class, column).map(|text| call.text(text)))
}

fn definition<'a>(
    call: &Call<'a, '_>,
    what: Defined<'_>,
    oid: u32,
    pretty: bool,
) -> Result<Option<&'a str>> {
    Ok(call.context.system_catalog()?.definition(what, oid, pretty)?.map(|text| call.text(text)))
}

fn size(call: &Call, relation: u32) -> Result<Option<RelationSize>> {
    Ok(call.context.system_catalog()?.relation_size(relation))
}

/// In the first unit that needs at most 10,239 of it, rounded half away from zero.
fn pretty_size(bytes: &Decimal) -> Result<String> {
    let number = |value: i128| Decimal::from(value);
    if bytes.abs() < number(10 * 1024) {
        return Ok(format!("{bytes} bytes"));
    }
    let (mut halves, mut units) =
        (bytes.div_trunc(&number(512))?, &["kB", "MB", "GB", "TB", "PB"][..]);
    while halves.abs() >= number(20 * 1024 - 1) && units.len() > 1 {
        (halves, units) = (halves.div_trunc(&number(1024))?, &units[1..]);
    }
    let rounded = halves.add(&number(halves.signum().into()))?.div_trunc(&number(2))?;
    Ok(format!("{rounded} {}", units[0]))
}

fn securable(call: &Call) -> Securable<'static> {
    match call.name() {
        "has_any_column_privilege" => Securable::AnyColumn,
        "has_sequence_privilege" => Securable::Sequence,
        "has_schema_privilege" => Securable::Schema,
        "has_database_privilege" => Securable::Database,
        "has_function_privilege" => Securable::Function,
        "has_type_privilege" => Securable::Type,
        _ => Securable::Table,
    }
}

fn has_privilege(
    call: &Call,
    user: &[Reference<'_>],
    kind: Securable<'_>,
    object: Reference<'_>,
    privileges: &str,
) -> Result<Option<bool>> {
    call.context.system_catalog()?.has_privilege(user.first().copied(), kind, object, privileges)
}

/// What everyone, and then the owner, may do with a new object of this kind.
fn default_privileges<'a>(call: &Call<'a, '_>, kind: &str, owner: u32) -> Result<Array<'a>> {
    let (public, own) = match kind {
        "c" => ("", ""),
        "r" => ("", "arwdDxt"),
        "s" => ("", "rwU"),
        "d" => ("Tc", "CTc"),
        "f" => ("X", "X"),
        "l" | "T" => ("U", "U"),
        "L" => ("", "rw"),
        "n" => ("", "UC"),
        "p" => ("", "sA"),
        "t" => ("", "C"),
        "F" | "S" => ("", "U"),
        _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized object type abbreviation: {kind}"),
    };
    let name = call.context.system_catalog()?.role_name(owner);
    let owner = name.map_or_else(|| owner.to_string(), |name| acl_name(&name));
    let grants = [("", public), (&*owner, own)].into_iter().filter(|grant| !grant.1.is_empty());
    let items =
        grants.map(|(to, letters)| Datum::Text(call.text(format!("{to}={letters}/{owner}"))));
    Ok(Array::list(call.arena, items))
}

/// A role's name within an `aclitem`.
pub fn acl_name(name: &str) -> String {
    match name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        true => name.to_owned(),
        false => double_quote(name),
    }
}
