//! Type names.

use freshet_repr::{Error, Result, bail};
use sqlparser::ast::{ArrayElemTypeDef, DataType, Ident, ObjectName, ObjectNamePart};

use super::locate;

/// A type as it was named, with SQL's own spellings turned into those of `pg_type`.
pub struct TypeName {
    pub name: ObjectName,
    /// As for `Type::typmod`. Those of an interval are PostgreSQL's field mask, then a precision.
    pub modifiers: Vec<i64>,
    pub array: bool,
}

const ALL_INTERVAL_FIELDS: i64 = 0x7fff;

pub fn type_name(data_type: &DataType) -> Result<TypeName> {
    match data_type {
        DataType::Custom(name, modifiers) => {
            let modifiers = modifiers.iter().map(|modifier| modifier.to_string().parse());
            let Ok(mut modifiers) = modifiers.collect::<Result<Vec<i64>, _>>() else {
                bail!(SYNTAX_ERROR, "type modifiers must be integer constants");
            };
            let mut name = name.clone();
            if let [ObjectNamePart::Identifier(word @ Ident { quote_style: None, .. })] =
                &mut *name.0
                && let Some(spelling) = catalog_spelling(&word.value, &mut modifiers)
                    .map_err(|error| locate(error, word.span))?
            {
                word.value = spelling.to_owned();
            }
            Ok(TypeName { name, modifiers, array: false })
        }
        DataType::Array(
            ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::Qualified(element, _),
        ) => Ok(TypeName { array: true, ..type_name(element)? }),
        other => Err(Error::unsupported(format_args!("type {other}"))),
    }
}

fn catalog_spelling(word: &str, modifiers: &mut Vec<i64>) -> Result<Option<&'static str>> {
    Ok(Some(match word {
        "boolean" => "bool",
        "smallint" => "int2",
        "int" | "integer" => "int4",
        "bigint" => "int8",
        "real" => "float4",
        "dec" | "decimal" => "numeric",
        "float" => match modifiers.pop() {
            Some(..1) => {
                bail!(INVALID_PARAMETER_VALUE, "precision for type float must be at least 1 bit")
            }
            Some(1..=24) => "float4",
            Some(25..=53) | None => "float8",
            Some(_) => {
                bail!(INVALID_PARAMETER_VALUE, "precision for type float must be less than 54 bits")
            }
        },
        "char" | "character" | "nchar" => {
            if modifiers.is_empty() {
                modifiers.push(1);
            }
            "bpchar"
        }
        "interval" if !modifiers.is_empty() => {
            modifiers.insert(0, ALL_INTERVAL_FIELDS);
            "interval"
        }
        _ => return Ok(None),
    }))
}
