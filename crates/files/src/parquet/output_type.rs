//! The type in a file for a column of SQL. Those that Parquet lacks go as their text.

use std::sync::Arc;

use freshet_repr::{Column, Datum, Type, numeric_modifier};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::Type as Schema;

/// The precisions of Arrow's two kinds of decimal. Most readers have only the first.
const NARROW_DIGITS: u32 = 38;
const WIDE_DIGITS: u32 = 76;

/// SQL leaves the scale of a plain `numeric` and the dimensions of an array to each value, and
/// Parquet does not. So these are found by [`OutputType::survey`].
pub enum OutputType {
    Scalar(Type),
    Decimal { whole_digits: u32, scale: u32, is_declared: bool },
    List { dimensions: usize, element: Box<OutputType> },
    Struct(Vec<(String, OutputType)>),
}

impl OutputType {
    pub fn of(ty: &Type, typmod: i32) -> OutputType {
        let has_distinct_names = |fields: &[Column]| {
            (1..fields.len()).all(|at| fields[..at].iter().all(|it| it.name != fields[at].name))
        };
        match ty {
            Type::Numeric => match (typmod >= 0).then(|| numeric_modifier(typmod)) {
                Some((precision, scale))
                    if precision <= WIDE_DIGITS as i32 && (0..=precision).contains(&scale) =>
                {
                    let (whole_digits, scale) = ((precision - scale) as u32, scale as u32);
                    OutputType::Decimal { whole_digits, scale, is_declared: true }
                }
                _ => OutputType::Decimal { whole_digits: 0, scale: 0, is_declared: false },
            },
            Type::Array(element) => OutputType::List {
                dimensions: 1,
                element: Box::new(OutputType::of(element, typmod)),
            },
            Type::Record(fields) if !fields.is_empty() && has_distinct_names(fields) => {
                let member = |it: &Column| (it.name.clone(), OutputType::of(&it.ty, it.typmod));
                OutputType::Struct(fields.iter().map(member).collect())
            }
            _ => OutputType::Scalar(ty.clone()),
        }
    }

    pub fn needs_survey(&self) -> bool {
        match self {
            OutputType::Scalar(_) => false,
            OutputType::Decimal { is_declared, .. } => !is_declared,
            OutputType::List { .. } => true,
            OutputType::Struct(members) => members.iter().any(|(_, it)| it.needs_survey()),
        }
    }

    /// Makes room for a value, as far as Parquet can.
    pub fn survey(&mut self, value: Datum<'_>) {
        match (self, value) {
            (
                OutputType::Decimal { whole_digits, scale, is_declared: false },
                Datum::Numeric(value),
            ) => {
                let value = value.unpack();
                let whole = value.digit_count().saturating_sub(value.scale()).max(*whole_digits);
                if value.is_finite() && whole + value.scale().max(*scale) <= WIDE_DIGITS {
                    (*whole_digits, *scale) = (whole, value.scale().max(*scale));
                }
            }
            (OutputType::List { dimensions, element }, Datum::Array(array)) => {
                *dimensions = array.dimensions().len().max(*dimensions);
                array.elements().for_each(|it| element.survey(it));
            }
            (OutputType::Struct(members), Datum::Record(row)) => {
                members.iter_mut().zip(row.iter()).for_each(|((_, it), value)| it.survey(value))
            }
            (
                OutputType::Scalar(_)
                | OutputType::Decimal { .. }
                | OutputType::List { .. }
                | OutputType::Struct(_),
                _,
            ) => {}
        }
    }

    pub fn leaf_count(&self) -> usize {
        match self {
            OutputType::Scalar(_) | OutputType::Decimal { .. } => 1,
            OutputType::List { element, .. } => element.leaf_count(),
            OutputType::Struct(members) => members.iter().map(|(_, it)| it.leaf_count()).sum(),
        }
    }

    /// As a field that may be NULL.
    pub fn schema(&self, name: &str) -> Result<Arc<Schema>> {
        let leaf = |(physical, logical)| {
            let builder = Schema::primitive_type_builder(name, physical);
            builder.with_repetition(Repetition::OPTIONAL).with_logical_type(logical)
        };
        let built = match self {
            OutputType::Scalar(Type::Uuid) => {
                leaf((Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)))
                    .with_length(16)
                    .build()
            }
            OutputType::Scalar(ty) => leaf(scalar(ty)).build(),
            OutputType::Decimal { whole_digits, scale, is_declared } => {
                let precision = match whole_digits + scale {
                    digits if *is_declared => digits,
                    ..=NARROW_DIGITS => NARROW_DIGITS,
                    _ => WIDE_DIGITS,
                };
                let (precision, scale) = (precision as i32, *scale as i32);
                let builder =
                    leaf((Physical::BYTE_ARRAY, Some(LogicalType::decimal(scale, precision))));
                builder.with_precision(precision).with_scale(scale).build()
            }
            OutputType::List { dimensions, element } => {
                let inner = (1..*dimensions)
                    .try_fold(element.schema("element")?, |it, _| list("element", it));
                return list(name, inner?);
            }
            OutputType::Struct(members) => {
                let fields =
                    members.iter().map(|(name, it)| it.schema(name)).collect::<Result<_>>()?;
                Schema::group_type_builder(name)
                    .with_repetition(Repetition::OPTIONAL)
                    .with_fields(fields)
                    .build()
            }
        };
        built.map(Arc::new)
    }
}

fn scalar(ty: &Type) -> (Physical, Option<LogicalType>) {
    match ty {
        Type::Bool => (Physical::BOOLEAN, None),
        Type::Int2 | Type::Int4 => (Physical::INT32, None),
        Type::Int8 => (Physical::INT64, None),
        Type::Float4 => (Physical::FLOAT, None),
        Type::Float8 => (Physical::DOUBLE, None),
        Type::Bytea => (Physical::BYTE_ARRAY, None),
        Type::Date => (Physical::INT32, Some(LogicalType::Date)),
        Type::Time => (Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))),
        Type::Timestamp | Type::TimestampTz => (
            Physical::INT64,
            Some(LogicalType::timestamp(*ty == Type::TimestampTz, TimeUnit::MICROS)),
        ),
        Type::Json | Type::Jsonb => (Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        _ => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
    }
}

fn list(name: &str, element: Arc<Schema>) -> Result<Arc<Schema>> {
    let repeated = Schema::group_type_builder("list").with_repetition(Repetition::REPEATED);
    let repeated = Arc::new(repeated.with_fields(vec![element]).build()?);
    let outer = Schema::group_type_builder(name).with_repetition(Repetition::OPTIONAL);
    outer
        .with_logical_type(Some(LogicalType::List))
        .with_fields(vec![repeated])
        .build()
        .map(Arc::new)
}
