//! Protobuf messages as rows.
//!
//! After its schema's id, a record has the path to its message's type: `04 02 00` is a path of two
//! steps, to the first type within the file's second. The rest is decoded as that type, and each
//! column takes the field of its number, so a renamed field goes on filling its column.

mod imports;

use freshet_catalog::source::SchemaText;
use freshet_repr::numeric::Numeric;
use freshet_repr::{Arena, Column, Datum, Error, Result, TimeZone, Type, codec, error};
pub use protox::prost_reflect::FileDescriptor;
use protox::prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value as Wire,
};

pub use self::imports::compile;
use super::avro::Input;
use super::logical::{Logical, Unit, interval};
use super::value::{Value, in_column};

fn invalid(cause: impl std::fmt::Display) -> Error {
    error!(INVALID_BINARY_REPRESENTATION, "invalid Protobuf: {cause}")
}

/// A message that stands for a single value.
enum WellKnown {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    Decimal,
    /// Of its one field that is set, or that it has.
    Wrapper,
}

fn well_known(message: &MessageDescriptor) -> Option<WellKnown> {
    Some(match (message.package_name(), message.name()) {
        ("google.protobuf", "Timestamp") => WellKnown::Timestamp,
        ("google.protobuf", "Duration") => WellKnown::Duration,
        ("google.type", "Date") => WellKnown::Date,
        ("google.type", "TimeOfDay") => WellKnown::TimeOfDay,
        ("confluent.type", "Decimal") => WellKnown::Decimal,
        ("google.protobuf", _)
            if ["wrappers.proto", "struct.proto"]
                .iter()
                .any(|file| message.parent_file().name().ends_with(file)) =>
        {
            WellKnown::Wrapper
        }
        _ => return None,
    })
}

fn type_of(field: &FieldDescriptor) -> Type {
    match field.kind() {
        _ if field.is_list() || field.is_map() => Type::Jsonb,
        Kind::Bool => Type::Bool,
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Int4,
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => Type::Int8,
        Kind::Uint64 | Kind::Fixed64 => Type::Numeric,
        Kind::Float => Type::Float4,
        Kind::Double => Type::Float8,
        Kind::String | Kind::Enum(_) => Type::Text,
        Kind::Bytes => Type::Bytea,
        Kind::Message(message) => match well_known(&message) {
            Some(WellKnown::Timestamp) => Type::TimestampTz,
            Some(WellKnown::Duration) => Type::Interval,
            Some(WellKnown::Date) => Type::Date,
            Some(WellKnown::TimeOfDay) => Type::Time,
            Some(WellKnown::Decimal) => Type::Numeric,
            Some(WellKnown::Wrapper) => {
                message.get_field_by_name("value").map_or(Type::Jsonb, |it| type_of(&it))
            }
            None => Type::Jsonb,
        },
    }
}

/// A whole number passes into any type that has room for it.
fn fits(written: &Type, wanted: &Type) -> bool {
    use Type::{Float4, Float8, Int4, Int8, Numeric};
    written == wanted
        || matches!(
            (written, wanted),
            (Int4 | Int8 | Numeric, Int4 | Int8 | Numeric) | (Float4, Float8)
        )
}

pub struct ProtobufReader {
    message: MessageDescriptor,
}

impl ProtobufReader {
    /// For the type of this full name, or the schema's first if the name is empty.
    pub fn new(schema: &SchemaText, name: &str) -> Result<ProtobufReader> {
        let file = compile(schema)?;
        let message = match name {
            "" => file.messages().next(),
            _ => file.parent_pool().get_message_by_name(name),
        };
        let missing = || error!(UNDEFINED_OBJECT, "the schema has no message \"{name}\"");
        Ok(ProtobufReader { message: message.ok_or_else(missing)? })
    }

    pub fn name(&self) -> &str {
        self.message.full_name()
    }

    pub fn columns(&self) -> Vec<Column> {
        self.message.fields().map(|field| Column::new(field.name(), type_of(&field))).collect()
    }

    /// The values of the columns.
    pub fn read<'a>(
        &self,
        writer: &FileDescriptor,
        bytes: &[u8],
        arena: &'a Arena,
    ) -> Result<Vec<Value<'a>>> {
        let mut input = Input(bytes);
        let written = written_type(writer, &mut input)
            .ok_or_else(|| invalid("its schema has no type at the path that it gives"))?;
        if written.name() != self.message.name() {
            let (written, wanted) = (written.full_name(), self.name());
            return Err(invalid(format_args!("it is a {written}, and the table holds {wanted}")));
        }
        let message = DynamicMessage::decode(written.clone(), input.0).map_err(invalid)?;
        let column = |wanted: &FieldDescriptor| match written.get_field(wanted.number()) {
            None if wanted.supports_presence() => Ok(Value::Null),
            None => value(&Wire::default_value_for_field(wanted), &wanted.kind(), arena),
            Some(field) if fits(&type_of(&field), &type_of(wanted)) => {
                member(&message, &field, arena)
            }
            Some(field) => Err(invalid(format_args!("it was written as {}", type_of(&field)))),
        };
        self.message
            .fields()
            .map(|it| column(&it).map_err(|cause| in_column(it.name(), cause)))
            .collect()
    }
}

/// The numbers of the path are coded as Avro's are. An empty path stands for the first type.
fn written_type(file: &FileDescriptor, input: &mut Input<'_>) -> Option<MessageDescriptor> {
    let mut next = || usize::try_from(input.long().ok()?).ok();
    let steps = next()?;
    let mut message = file.messages().nth(if steps == 0 { 0 } else { next()? })?;
    for _ in 1..steps {
        // The registry's serializer counts the types as the text has them.
        let inner = message.child_messages().filter(|it| !it.is_map_entry()).nth(next()?);
        message = inner?;
    }
    Some(message)
}

fn member<'a>(
    message: &DynamicMessage,
    field: &FieldDescriptor,
    arena: &'a Arena,
) -> Result<Value<'a>> {
    match field.supports_presence() && !message.has_field(field) {
        true => Ok(Value::Null),
        false => value(&message.get_field(field), &field.kind(), arena),
    }
}

fn text<'a>(text: &str, arena: &'a Arena) -> Result<&'a str> {
    codec::utf8(arena.alloc_slice_copy(text.as_bytes()))
}

/// `prost` bounds the depth.
fn value<'a>(wire: &Wire, kind: &Kind, arena: &'a Arena) -> Result<Value<'a>> {
    let string = |it: &str| Ok(Value::Scalar(Datum::Text(text(it, arena)?), Type::Text));
    Ok(match wire {
        Wire::Bool(it) => Value::Scalar(Datum::Bool(*it), Type::Bool),
        Wire::I32(it) => Value::Scalar(Datum::Int((*it).into()), Type::Int4),
        Wire::U32(it) => Value::Scalar(Datum::Int((*it).into()), Type::Int8),
        Wire::I64(it) => Value::Scalar(Datum::Int(*it), Type::Int8),
        Wire::U64(it) => {
            Value::Scalar(Datum::Numeric(Numeric::new(*it, 0)?.pack(arena)), Type::Numeric)
        }
        Wire::F32(it) => Value::Scalar(Datum::Float((*it).into()), Type::Float4),
        Wire::F64(it) => Value::Scalar(Datum::Float(*it), Type::Float8),
        Wire::String(it) => return string(it),
        Wire::Bytes(it) => Value::bytes(arena.alloc_slice_copy(it)),
        Wire::EnumNumber(number) => match kind.as_enum().and_then(|it| it.get_value(*number)) {
            Some(symbol) if symbol.full_name() == "google.protobuf.NULL_VALUE" => Value::Null,
            Some(symbol) => return string(symbol.name()),
            None => return string(&number.to_string()),
        },
        Wire::List(items) => {
            Value::Array(items.iter().map(|it| value(it, kind, arena)).collect::<Result<_>>()?)
        }
        Wire::Map(members) => {
            let entry = kind.as_message().ok_or_else(|| invalid("a map has no entries"))?;
            let kind = entry.map_entry_value_field().kind();
            let member = |(key, it)| Ok((text(&map_key(key), arena)?, value(it, &kind, arena)?));
            Value::Object(members.iter().map(member).collect::<Result<_>>()?)
        }
        Wire::Message(message) => return message_value(message, arena),
    })
}

fn map_key(key: &MapKey) -> String {
    match key {
        MapKey::Bool(it) => it.to_string(),
        MapKey::I32(it) => it.to_string(),
        MapKey::I64(it) => it.to_string(),
        MapKey::U32(it) => it.to_string(),
        MapKey::U64(it) => it.to_string(),
        MapKey::String(it) => it.clone(),
    }
}

fn message_value<'a>(message: &DynamicMessage, arena: &'a Arena) -> Result<Value<'a>> {
    let descriptor = message.descriptor();
    let part = |number| {
        let wire = message.get_field_by_number(number);
        wire.and_then(|it| it.as_i64().or(it.as_i32().map(i64::from))).unwrap_or(0)
    };
    let micros = |seconds: i128, nanos| seconds * 1_000_000 + Unit::Nanos.micros(nanos);
    let saturated = |micros: i128| Datum::Int(micros.try_into().unwrap_or(i64::MIN));
    match well_known(&descriptor) {
        Some(WellKnown::Timestamp) => {
            Logical::Instant(Unit::Micros).read(saturated(micros(part(1).into(), part(2))), arena)
        }
        Some(WellKnown::Duration) => {
            Ok(Value::Scalar(interval(0, 0, micros(part(1).into(), part(2)))?, Type::Interval))
        }
        Some(WellKnown::Date) => {
            let date = arena.alloc_str(&format!("{:04}-{:02}-{:02}", part(1), part(2), part(3)));
            let date = codec::parse_text(date, &Type::Date, &TimeZone::default(), arena)?;
            Ok(Value::Scalar(date, Type::Date))
        }
        Some(WellKnown::TimeOfDay) => {
            let seconds =
                (1..=3).fold(0, |seconds, number| seconds * 60 + i128::from(part(number)));
            Logical::Time(Unit::Micros).read(saturated(micros(seconds, part(4))), arena)
        }
        Some(WellKnown::Decimal) => {
            let unscaled = message.get_field_by_number(1);
            let unscaled = unscaled.as_ref().and_then(|it| it.as_bytes());
            let unscaled = unscaled.ok_or_else(|| invalid("a decimal has no bytes"))?;
            Logical::Decimal { scale: part(3) }
                .read(Datum::Bytes(arena.alloc_slice_copy(unscaled)), arena)
        }
        Some(WellKnown::Wrapper) => {
            let set =
                descriptor.fields().find(|it| !it.supports_presence() || message.has_field(it));
            set.map_or(Ok(Value::Null), |field| member(message, &field, arena))
        }
        None => {
            let named = |field: FieldDescriptor| {
                Ok((text(field.name(), arena)?, member(message, &field, arena)?))
            };
            descriptor.fields().map(named).collect::<Result<_>>().map(Value::Object)
        }
    }
}
