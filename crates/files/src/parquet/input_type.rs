//! What the fields of a file's schema mean, by the format's `LogicalTypes.md`, old spellings included.

use std::ops::Range;

use freshet_repr::{Column, Error, Result, Type};
use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::schema::types::Type as Schema;

/// Units are in nanoseconds.
#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    Plain,
    Unsigned { bits: u32 },
    Float16,
    Decimal { scale: i32 },
    String,
    Json,
    Uuid,
    Date,
    Time { unit: i64 },
    Timestamp { unit: i64, is_local: bool },
    Duration { unit: i64 },
    Interval,
}

pub enum Kind {
    Leaf(Meaning),
    Struct(Vec<(String, InputType)>),
    /// A map is a list of structs with a key and a value. An element after the first has the
    /// repetition level `depth`.
    List {
        element: Box<InputType>,
        depth: i16,
        is_map: bool,
    },
}

pub struct InputType {
    pub kind: Kind,
    /// Its columns in the file.
    pub leaves: Range<usize>,
    /// The least definition level at which it is not NULL.
    pub defined: i16,
    /// The SQL type that holds all its values, and its modifier.
    natural: (Type, i32),
}

impl InputType {
    pub fn column(&self, name: &str) -> Column {
        Column { typmod: self.natural.1, ..Column::new(name, self.natural.0.clone()) }
    }
}

fn natural_type(leaf: &Schema, meaning: Meaning) -> (Type, i32) {
    let numeric = |precision: i32, scale: i32| {
        (Type::Numeric, Type::Numeric.typmod(&[precision.into(), scale.into()]).unwrap_or(-1))
    };
    let is_small = matches!(
        leaf.get_basic_info().converted_type(),
        ConvertedType::INT_8 | ConvertedType::INT_16 | ConvertedType::UINT_8
    );
    let ty = match meaning {
        Meaning::Decimal { scale } => return numeric(leaf.get_precision(), scale),
        Meaning::Unsigned { bits: 64 } => return numeric(20, 0),
        Meaning::Unsigned { .. } => Type::Int8,
        Meaning::Float16 => Type::Float4,
        Meaning::String => Type::Text,
        Meaning::Json => Type::Jsonb,
        Meaning::Uuid => Type::Uuid,
        Meaning::Date => Type::Date,
        Meaning::Time { .. } => Type::Time,
        Meaning::Timestamp { is_local: true, .. } => Type::Timestamp,
        Meaning::Timestamp { is_local: false, .. } => Type::TimestampTz,
        Meaning::Duration { .. } | Meaning::Interval => Type::Interval,
        // All its values are NULL.
        Meaning::Plain
            if leaf.get_basic_info().logical_type_ref() == Some(&LogicalType::Unknown) =>
        {
            Type::Text
        }
        Meaning::Plain => match leaf.get_physical_type() {
            Physical::BOOLEAN => Type::Bool,
            Physical::INT32 if is_small => Type::Int2,
            Physical::INT32 => Type::Int4,
            Physical::INT64 | Physical::INT96 => Type::Int8,
            Physical::FLOAT => Type::Float4,
            Physical::DOUBLE => Type::Float8,
            Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => Type::Bytea,
        },
    };
    (ty, -1)
}

#[derive(Clone, Copy, Default)]
struct Levels {
    defined: i16,
    depth: i16,
}

impl Levels {
    fn within_list(self) -> Levels {
        Levels { defined: self.defined + 1, depth: self.depth + 1 }
    }
}

fn repetition(field: &Schema) -> Repetition {
    let info = field.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

fn meaning(leaf: &Schema, duration_unit: Option<i64>) -> Meaning {
    let nanos = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1_000_000,
        TimeUnit::MICROS => 1000,
        TimeUnit::NANOS => 1,
    };
    let (info, physical) = (leaf.get_basic_info(), leaf.get_physical_type());
    let utc = |unit| Meaning::Timestamp { unit, is_local: false };
    match (info.logical_type_ref(), info.converted_type()) {
        (Some(LogicalType::Timestamp(it)), _) => {
            Meaning::Timestamp { unit: nanos(&it.unit), is_local: !it.is_adjusted_to_u_t_c }
        }
        (Some(LogicalType::Time(it)), _) => Meaning::Time { unit: nanos(&it.unit) },
        (Some(LogicalType::Uuid), _) => Meaning::Uuid,
        (Some(LogicalType::Float16), _) => Meaning::Float16,
        (_, ConvertedType::UTF8 | ConvertedType::ENUM) => Meaning::String,
        (_, ConvertedType::JSON) => Meaning::Json,
        (_, ConvertedType::DECIMAL) => Meaning::Decimal { scale: leaf.get_scale() },
        (_, ConvertedType::DATE) => Meaning::Date,
        (_, ConvertedType::TIME_MILLIS) => Meaning::Time { unit: 1_000_000 },
        (_, ConvertedType::TIME_MICROS) => Meaning::Time { unit: 1000 },
        (_, ConvertedType::TIMESTAMP_MILLIS) => utc(1_000_000),
        (_, ConvertedType::TIMESTAMP_MICROS) => utc(1000),
        (_, ConvertedType::UINT_32) => Meaning::Unsigned { bits: 32 },
        (_, ConvertedType::UINT_64) => Meaning::Unsigned { bits: 64 },
        (_, ConvertedType::INTERVAL) => Meaning::Interval,
        _ if physical == Physical::INT96 => utc(1000),
        _ => duration_unit.map_or(Meaning::Plain, |unit| Meaning::Duration { unit }),
    }
}

/// Goes through a schema in the order of its leaves.
pub struct Walk {
    next_leaf: usize,
    duration_units: Vec<Option<i64>>,
}

impl Walk {
    pub fn new(duration_units: Vec<Option<i64>>) -> Walk {
        Walk { next_leaf: 0, duration_units }
    }

    pub fn column(&mut self, field: &Schema) -> Result<InputType> {
        self.field(field, Levels::default())
    }

    fn field(&mut self, field: &Schema, above: Levels) -> Result<InputType> {
        match repetition(field) {
            Repetition::REQUIRED => self.content(field, above),
            Repetition::OPTIONAL => {
                self.content(field, Levels { defined: above.defined + 1, ..above })
            }
            Repetition::REPEATED => {
                Ok(list(self.content(field, above.within_list())?, above, false))
            }
        }
    }

    /// `levels` are those of a value that is there.
    fn content(&mut self, field: &Schema, levels: Levels) -> Result<InputType> {
        let first = self.next_leaf;
        let kind = match field {
            Schema::PrimitiveType { .. } => {
                self.next_leaf += 1;
                Kind::Leaf(meaning(field, self.duration_units.get(first).copied().flatten()))
            }
            Schema::GroupType { basic_info, fields } => {
                match (basic_info.converted_type(), &fields[..]) {
                    (_, []) => {
                        let name = field.name().escape_debug();
                        return Err(Error::unsupported(format_args!(
                            "the empty Parquet group {name}"
                        )));
                    }
                    (
                        ConvertedType::LIST | ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE,
                        [repeated],
                    ) if repetition(repeated) == Repetition::REPEATED => {
                        return self.collection(field, repeated, levels);
                    }
                    _ => Kind::Struct(self.members(field, levels)?),
                }
            }
        };
        let natural = match kind {
            Kind::Leaf(meaning) => natural_type(field, meaning),
            Kind::Struct(_) | Kind::List { .. } => (Type::Jsonb, -1),
        };
        Ok(InputType { kind, leaves: first..self.next_leaf, defined: levels.defined, natural })
    }

    fn members(&mut self, group: &Schema, levels: Levels) -> Result<Vec<(String, InputType)>> {
        let fields = group.get_fields().iter();
        fields.map(|it| Ok((it.name().to_owned(), self.field(it, levels)?))).collect()
    }

    fn collection(
        &mut self,
        outer: &Schema,
        repeated: &Schema,
        levels: Levels,
    ) -> Result<InputType> {
        let is_list = outer.get_basic_info().converted_type() == ConvertedType::LIST;
        let fields = if repeated.is_group() { repeated.get_fields() } else { &[] };
        // Old writers have no level between a list and its elements, and say so by these names.
        let is_element =
            is_list && (repeated.name() == "array" || repeated.name().ends_with("_tuple"));
        let element = match fields {
            [only] if !is_element && repetition(only) != Repetition::REPEATED => {
                self.field(only, levels.within_list())?
            }
            _ => self.content(repeated, levels.within_list())?,
        };
        Ok(list(element, levels, !is_list && fields.len() == 2))
    }
}

fn list(element: InputType, levels: Levels, is_map: bool) -> InputType {
    let leaves = element.leaves.clone();
    let natural = match element.kind {
        Kind::Leaf(_) => (Type::array_of(element.natural.0.clone()), element.natural.1),
        // Lists in a list may differ in length, which those of an array may not.
        Kind::Struct(_) | Kind::List { .. } => (Type::Jsonb, -1),
    };
    let kind = Kind::List { element: Box::new(element), depth: levels.depth + 1, is_map };
    InputType { kind, leaves, defined: levels.defined, natural }
}
