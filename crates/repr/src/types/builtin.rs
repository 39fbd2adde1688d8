//! The declaration of each built-in type.

use std::sync::{Arc, LazyLock};

use super::declaration::Category::{self, DateTime, Number, Other};
use super::declaration::TextDependency::{Catalog, Settings};
use super::declaration::{Declaration, declare};
use super::{Registry, Type};
use crate::codec::{Reader, array, catalog, float, record, text, truncate_name};
use crate::{Arena, Datum, DatumKind as Kind, Interval, Numeric, Result, datetime, json, jsonb};

macro_rules! builtins {
    ($($variant:ident $(($($inner:tt)*))? => $declaration:expr;)*) => {
        impl Type {
            #[inline]
            pub fn declaration(&self) -> &'static Declaration {
                match self {
                    $(Type::$variant $(($($inner)*))? => &const { $declaration },)*
                    Type::Array(_) => &ARRAY,
                    Type::Record(_) => &RECORD,
                    Type::User(ty) => ty.declaration(),
                }
            }
        }

        /// Without arrays. `record` has no fields here.
        pub(super) static ALL: LazyLock<Vec<Type>> =
            LazyLock::new(|| vec![$(Type::$variant $(($($inner)*))?,)* Type::Record(Arc::default())]);
    };
}

builtins! {
    Bool => Declaration {
        sql_name: "boolean", is_preferred: true,
        input: |text, ty, _, _| text::bool_input(text, ty).map(Datum::Bool),
        receive: |reader, _, _| Ok(Datum::Bool(reader.take()? != [0])),
        ..declare("bool", [16, 1000], 1, Kind::Bool, Category::Boolean)
    };
    Int2 => Declaration {
        sql_name: "smallint",
        input: |text, ty, _, _| text::parse_int(text, ty, i16::MIN.into(), i16::MAX.into()).map(Datum::Int),
        receive: |reader, _, _| Ok(Datum::Int(i16::from_be_bytes(reader.take()?).into())),
        ..declare("int2", [21, 1005], 2, Kind::Int, Number)
    };
    Int4 => Declaration {
        sql_name: "integer",
        input: |text, ty, _, _| text::parse_int(text, ty, i32::MIN.into(), i32::MAX.into()).map(Datum::Int),
        receive: |reader, _, _| Ok(Datum::Int(reader.int4()?.into())),
        ..declare("int4", [23, 1007], 4, Kind::Int, Number)
    };
    Int8 => Declaration {
        sql_name: "bigint",
        input: |text, ty, _, _| text::parse_int(text, ty, i64::MIN, i64::MAX).map(Datum::Int),
        receive: |reader, _, _| reader.int8().map(Datum::Int),
        ..declare("int8", [20, 1016], 8, Kind::Int, Number)
    };
    Float4 => Declaration {
        sql_name: "real",
        input: |text, _, _, _| Ok(Datum::Float(float::parse_float4(text)?.into())),
        receive: |reader, _, _| Ok(Datum::Float(f32::from_be_bytes(reader.take()?).into())),
        ..declare("float4", [700, 1021], 4, Kind::Float, Number)
    };
    Float8 => Declaration {
        sql_name: "double precision", is_preferred: true,
        input: |text, _, _, _| float::parse_float8(text).map(Datum::Float),
        receive: |reader, _, _| Ok(Datum::Float(f64::from_be_bytes(reader.take()?))),
        ..declare("float8", [701, 1022], 8, Kind::Float, Number)
    };
    Numeric => Declaration {
        input: |text, _, _, arena| Ok(Datum::Numeric(Numeric::parse(text)?.pack(arena))),
        receive: |reader, _, arena| Ok(Datum::Numeric(reader.numeric()?.pack(arena))),
        ..declare("numeric", [1700, 1231], -1, Kind::Numeric, Number)
    };
    Text => Declaration { is_preferred: true, ..string("text", [25, 1009], -1) };
    Varchar => Declaration { sql_name: "character varying", ..string("varchar", [1043, 1015], -1) };
    Bpchar => Declaration {
        sql_name: "character",
        input: |text, _, _, _| Ok(Datum::Bpchar(text)), receive: as_text,
        ..declare("bpchar", [1042, 1014], -1, Kind::Bpchar, Category::String)
    };
    Name => Declaration {
        alignment: "c",
        input: |text, _, _, _| Ok(Datum::Text(truncate_name(text))),
        ..string("name", [19, 1003], 64)
    };
    Oid => Declaration { is_preferred: true, ..unsigned("oid", [26, 1028], Number) };
    Bytea => Declaration {
        input: |text, _, _, arena| Ok(Datum::Bytes(arena.alloc_slice_copy(&text::parse_bytea(text)?))),
        receive: |reader, _, _| Ok(Datum::Bytes(reader.rest())),
        ..declare("bytea", [17, 1001], -1, Kind::Bytes, Other)
    };
    Date => Declaration {
        text: Settings,
        input: |text, _, context, _| datetime::parse_date(text, context.time_zone()).map(Datum::Date),
        receive: |reader, _, _| reader.date().map(Datum::Date),
        ..declare("date", [1082, 1182], 4, Kind::Date, DateTime)
    };
    Time => Declaration {
        sql_name: "time without time zone",
        input: |text, _, context, _| datetime::parse_time(text, context.time_zone()).map(Datum::Time),
        receive: |reader, _, _| reader.time().map(Datum::Time),
        ..declare("time", [1083, 1183], 8, Kind::Time, DateTime)
    };
    Timestamp => Declaration {
        sql_name: "timestamp without time zone", text: Settings,
        input: |text, _, context, _| datetime::parse_timestamp(text, context.time_zone()).map(Datum::Timestamp),
        receive: |reader, _, _| reader.timestamp().map(Datum::Timestamp),
        ..declare("timestamp", [1114, 1115], 8, Kind::Timestamp, DateTime)
    };
    TimestampTz => Declaration {
        sql_name: "timestamp with time zone", text: Settings, is_preferred: true,
        input: |text, _, context, _| datetime::parse_timestamptz(text, context.time_zone()).map(Datum::Timestamp),
        receive: |reader, _, _| reader.timestamp().map(Datum::Timestamp),
        ..declare("timestamptz", [1184, 1185], 8, Kind::Timestamp, DateTime)
    };
    Interval => Declaration {
        alignment: "d", text: Settings, is_preferred: true,
        input: |text, _, _, _| Interval::parse(text, -1).map(Datum::Interval),
        receive: |reader, _, _| reader.interval().map(Datum::Interval),
        ..declare("interval", [1186, 1187], 16, Kind::Interval, Category::Timespan)
    };
    Uuid => Declaration {
        alignment: "c",
        input: |text, ty, _, _| text::uuid_input(text, ty).map(Datum::Uuid),
        receive: |reader, _, _| reader.take().map(Datum::Uuid),
        ..declare("uuid", [2950, 2951], 16, Kind::Uuid, Other)
    };
    Json => Declaration {
        input: |text, _, _, _| json::validate(text).map(|()| Datum::Text(text)), receive: as_text,
        ..declare("json", [114, 199], -1, Kind::Text, Other)
    };
    Jsonb => Declaration {
        input: |text, _, _, arena| jsonb::parse(text, arena).map(Datum::Jsonb),
        receive: |reader, _, arena| reader.jsonb(arena).map(Datum::Jsonb),
        ..declare("jsonb", [3802, 3807], -1, Kind::Jsonb, Other)
    };
    Void => Declaration {
        input: |_, _, _, _| Ok(Datum::Text("")), receive: |_, _, _| Ok(Datum::Text("")),
        ..declare("void", [2278, 0], 4, Kind::Text, Category::Pseudo)
    };
    Unknown => Declaration { alignment: "c", category: Category::Unknown, ..string("unknown", [705, 0], -2) };
    Char => Declaration {
        sql_name: "\"char\"",
        input: |text, _, _, arena| Ok(Datum::Text(catalog::char_of_byte(catalog::byte_of_char(text), arena))),
        receive: |reader, _, arena| Ok(Datum::Text(catalog::char_of_byte(reader.take::<1>()?[0], arena))),
        send: |datum, _, out| if let Datum::Text(text) = datum { out.push(catalog::byte_of_char(text)) },
        ..declare("char", [18, 1002], 1, Kind::Text, Category::Internal)
    };
    Reg(Registry::Class) => reference("regclass", [2205, 2210]);
    Reg(Registry::Collation) => reference("regcollation", [4191, 4192]);
    Reg(Registry::Namespace) => reference("regnamespace", [4089, 4090]);
    Reg(Registry::Proc) => reference("regproc", [24, 1008]);
    Reg(Registry::Procedure) => reference("regprocedure", [2202, 2207]);
    Reg(Registry::Role) => reference("regrole", [4096, 4097]);
    Reg(Registry::Type) => reference("regtype", [2206, 2211]);
    Int2Vector => vector("int2vector", 22);
    OidVector => vector("oidvector", 30);
    AclItem => Declaration {
        text: Settings,
        input: |text, _, _, _| catalog::parse_acl_item(text).map(Datum::Text), receive: as_text,
        ..declare("aclitem", [1033, 1034], 12, Kind::Text, Other)
    };
    NodeTree => Declaration {
        input: |_, _, _, _| catalog::refuse_node_tree(), receive: |_, _, _| catalog::refuse_node_tree(),
        ..declare("pg_node_tree", [194, 0], -1, Kind::Text, Category::Internal)
    };
    Xid => unsigned("xid", [28, 1011], Other);
    RefCursor => Declaration { receive: as_text, ..declare("refcursor", [1790, 2201], -1, Kind::Text, Other) };
    // PostgreSQL gives an extension's types no fixed OIDs, so clients know them by name.
    Citext => Declaration {
        input: |text, _, _, _| Ok(Datum::Citext(text)), receive: as_text,
        ..declare("citext", [15030, 15031], -1, Kind::Citext, Category::String)
    };
}

static ARRAY: Declaration = Declaration {
    text: Settings,
    input: |text, ty, context, arena| array::parse(text, ty, context, arena).map(Datum::Array),
    receive: |reader, ty, arena| reader.array(ty, arena).map(Datum::Array),
    ..declare("array", [0, 0], -1, Kind::Array, Category::Array)
};

pub(super) static COMPOSITE: Declaration =
    Declaration { category: Category::Composite, ..OF_FIELDS };
static RECORD: Declaration = OF_FIELDS;

const OF_FIELDS: Declaration = Declaration {
    alignment: "d",
    text: Settings,
    input: |text, ty, context, arena| {
        record::parse(text, ty.fields(), context, arena).map(Datum::Record)
    },
    receive: |reader, ty, arena| reader.record(ty.fields(), arena).map(Datum::Record),
    ..declare("record", [2249, 2287], -1, Kind::Record, Category::Pseudo)
};

/// For a type whose binary form is its text.
fn as_text<'a>(reader: &mut Reader<'a>, ty: &Type, arena: &'a Arena) -> Result<Datum<'a>> {
    crate::codec::parse_text(reader.text()?, ty, &crate::TimeZone::UTC, arena)
}

const fn string(name: &'static str, oids: [u32; 2], length: i16) -> Declaration {
    Declaration { receive: as_text, ..declare(name, oids, length, Kind::Text, Category::String) }
}

const fn unsigned(name: &'static str, oids: [u32; 2], category: Category) -> Declaration {
    Declaration {
        input: |text, ty, _, _| {
            let value = text::parse_int(text, ty, i32::MIN.into(), u32::MAX.into())?;
            Ok(Datum::Int((value as u32).into()))
        },
        receive: |reader, _, _| Ok(Datum::Int(u32::from_be_bytes(reader.take()?).into())),
        ..declare(name, oids, 4, Kind::Int, category)
    }
}

const fn reference(name: &'static str, oids: [u32; 2]) -> Declaration {
    let (input, output) = (catalog::parse_reference, catalog::write_reference);
    Declaration { text: Catalog, input, output, ..unsigned(name, oids, Number) }
}

const fn vector(name: &'static str, oid: u32) -> Declaration {
    Declaration {
        input: |text, ty, _, arena| catalog::parse_vector(text, ty, arena).map(Datum::Array),
        receive: |reader, ty, arena| reader.vector(ty, arena).map(Datum::Array),
        ..declare(name, [oid, 0], -1, Kind::Array, Category::Array)
    }
}
