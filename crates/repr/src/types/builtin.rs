//! The declaration of each built-in type.

use std::sync::{Arc, LazyLock};

use super::declaration::Category::{self, DateTime, Number, Other};
use super::declaration::TextDependency::{self, Catalog, Nothing, Settings};
use super::declaration::{Declaration, declare};
use super::{Registry, Type};
use crate::codec::{Reader, array, bits, catalog, float, record, text, truncate_name};
use crate::datetime::{self, ZonedTime};
use crate::jsonpath::Path;
use crate::range::Subtype;
use crate::{
    Arena, Datum, DatumKind as Kind, Interval, Numeric, Result, hstore, json, jsonb, ltree,
    network, search,
};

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
        input: |text, _, context, _| Interval::parse(text, -1, context.time_zone().input_rules()).map(Datum::Interval),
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
    Inet => Declaration { is_preferred: true, ..address("inet", [869, 1041]) };
    Cidr => address("cidr", [650, 651]);
    MacAddr => hardware_address("macaddr", [829, 1040], 6);
    MacAddr8 => hardware_address("macaddr8", [774, 775], 8);
    Bit => bit_string("bit", [1560, 1561]);
    VarBit => Declaration { sql_name: "bit varying", is_preferred: true, ..bit_string("varbit", [1562, 1563]) };
    TimeTz => Declaration {
        sql_name: "time with time zone", alignment: "d",
        input: |text, _, context, arena| Ok(datetime::parse_zoned_time(text, context.time_zone())?.pack(arena)),
        output: |datum, _, _, out| ZonedTime::unpack(datum).into_iter().for_each(|it| it.write(out)),
        receive: ZonedTime::receive, send: ZonedTime::send,
        ..declare("timetz", [1266, 1270], 12, Kind::Parts, DateTime)
    };
    Range(Subtype::Int4) => range("int4range", [3904, 3905], "i", Nothing);
    Range(Subtype::Int8) => range("int8range", [3926, 3927], "d", Nothing);
    Range(Subtype::Numeric) => range("numrange", [3906, 3907], "i", Nothing);
    Range(Subtype::Date) => range("daterange", [3912, 3913], "i", Settings);
    Range(Subtype::Timestamp) => range("tsrange", [3908, 3909], "d", Settings);
    Range(Subtype::TimestampTz) => range("tstzrange", [3910, 3911], "d", Settings);
    Multirange(Subtype::Int4) => range("int4multirange", [4451, 6150], "i", Nothing);
    Multirange(Subtype::Int8) => range("int8multirange", [4536, 6157], "d", Nothing);
    Multirange(Subtype::Numeric) => range("nummultirange", [4532, 6151], "i", Nothing);
    Multirange(Subtype::Date) => range("datemultirange", [4535, 6155], "i", Settings);
    Multirange(Subtype::Timestamp) => range("tsmultirange", [4533, 6152], "d", Settings);
    Multirange(Subtype::TimestampTz) => range("tstzmultirange", [4534, 6153], "d", Settings);
    JsonPath => Declaration {
        input: |text, _, _, arena| Ok(Datum::Text(arena.alloc_str(&Path::parse(text)?.to_string()))),
        ..versioned("jsonpath", [4072, 4073], Kind::Text)
    };
    TsVector => Declaration {
        input: |text, _, _, arena| search::vector::parse(text, arena),
        output: |datum, _, _, out| search::vector::write(datum, out),
        receive: search::vector::receive, send: search::vector::send,
        ..declare("tsvector", [3614, 3643], -1, Kind::Parts, Other)
    };
    TsQuery => Declaration {
        input: |text, _, _, arena| search::query::Query::parse(text)?.into_text(arena).map(Datum::Text),
        receive: search::query::receive, send: search::query::send,
        ..declare("tsquery", [3615, 3645], -1, Kind::Text, Other)
    };
    Xid8 => Declaration {
        input: |text, ty, _, _| text::parse_int(text, ty, 0, i64::MAX).map(Datum::Int),
        receive: |reader, _, _| reader.int8().map(Datum::Int),
        ..declare("xid8", [5069, 271], 8, Kind::Int, Other)
    };
    Lsn => Declaration {
        alignment: "d",
        input: |text, _, _, arena| crate::lsn::input(text, arena),
        output: |datum, _, _, out| crate::lsn::output(datum, out),
        receive: |reader, _, arena| reader.int8().map(|it| Datum::Bytes(crate::lsn::pack(it as u64, arena))),
        ..declare("pg_lsn", [3220, 3221], 8, Kind::Bytes, Other)
    };
    Tid => Declaration {
        alignment: "s",
        input: |text, ty, _, arena| crate::address::parse(text, ty, arena),
        output: |datum, _, _, out| crate::address::write(datum, out),
        receive: crate::address::receive, send: crate::address::send,
        ..declare("tid", [27, 1010], 6, Kind::Parts, Other)
    };
    RegConfig => Declaration {
        input: |text, _, _, _| search::configuration_named(text).map(|oid| Datum::Int(oid.into())),
        output: |datum, _, _, out| search::write_configuration(datum, out),
        ..unsigned("regconfig", [3734, 3735], Number)
    };
    // PostgreSQL gives an extension's types no fixed OIDs, so clients know them by name.
    Citext => Declaration {
        input: |text, _, _, _| Ok(Datum::Citext(text)), receive: as_text,
        ..declare("citext", [15030, 15031], -1, Kind::Citext, Category::String)
    };
    Hstore => Declaration {
        input: |text, _, _, arena| hstore::parse(text, arena),
        output: |datum, _, _, out| hstore::write(datum, out),
        receive: hstore::receive, send: hstore::send,
        ..declare("hstore", [15032, 15033], -1, Kind::Parts, Other)
    };
    Ltree => Declaration {
        input: |text, _, _, arena| Ok(ltree::Labels::parse(text)?.pack(arena)),
        output: |datum, _, _, out| out.extend(ltree::Labels::unpack(datum).map(|it| it.0.join("."))),
        ..versioned("ltree", [15034, 15035], Kind::Parts)
    };
    Lquery => Declaration {
        input: |text, _, _, arena| ltree::parse_query(text, arena),
        ..versioned("lquery", [15036, 15037], Kind::Text)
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

const fn address(name: &'static str, oids: [u32; 2]) -> Declaration {
    Declaration {
        input: |text, ty, _, arena| network::parse(text, ty, arena),
        output: |datum, ty, _, out| {
            out.extend(network::Network::unpack(datum).map(|it| it.text(*ty == Type::Cidr)))
        },
        receive: network::receive,
        send: network::send,
        ..declare(name, oids, -1, Kind::Bytes, Category::Network)
    }
}

const fn hardware_address(name: &'static str, oids: [u32; 2], length: i16) -> Declaration {
    Declaration {
        alignment: "i",
        input: |text, ty, _, arena| network::parse_mac(text, ty, arena),
        output: |datum, _, _, out| network::write_mac(datum, out),
        receive: network::receive_mac,
        ..declare(name, oids, length, Kind::Bytes, Other)
    }
}

const fn bit_string(name: &'static str, oids: [u32; 2]) -> Declaration {
    Declaration {
        input: |text, _, _, arena| bits::parse(text, arena),
        receive: bits::receive,
        send: bits::send,
        ..declare(name, oids, -1, Kind::Text, Category::Bits)
    }
}

const fn range(
    name: &'static str,
    oids: [u32; 2],
    alignment: &'static str,
    text: TextDependency,
) -> Declaration {
    use crate::range::codec::{parse, receive, send, write};
    Declaration {
        alignment,
        text,
        input: parse,
        output: write,
        receive,
        send,
        ..declare(name, oids, -1, Kind::Parts, Category::Range)
    }
}

/// A type whose binary form is its text behind the number of a format.
const fn versioned(name: &'static str, oids: [u32; 2], held_as: Kind) -> Declaration {
    Declaration {
        receive: |reader, ty, arena| {
            crate::codec::parse_text(reader.versioned()?, ty, &crate::TimeZone::UTC, arena)
        },
        send: |datum, ty, out| {
            let mut text = String::from('\x01');
            crate::codec::write_scalar(datum, ty, &crate::TimeZone::UTC, &mut text);
            out.extend(text.bytes());
        },
        ..declare(name, oids, -1, held_as, Other)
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
