//! Type names.

use freshet_repr::{Error, Result, Type, bail};
use sqlparser::ast::{ArrayElemTypeDef, DataType, Ident, ObjectName, ObjectNamePart, TypeModifier};
use sqlparser::tokenizer::Token;

use super::locate;
use super::reader::Reader;

/// A type as it was named, with SQL's own spellings turned into those of `pg_type`.
pub struct TypeName {
    pub name: ObjectName,
    pub modifiers: Vec<i64>,
    /// Such as `day to second`.
    interval_fields: Option<String>,
    pub array: bool,
}

impl TypeName {
    /// The modifier, once the name is known to mean `ty`.
    pub fn typmod(&self, ty: &Type) -> Result<i32> {
        match &self.interval_fields {
            Some(fields) => Type::interval_typmod(fields, self.modifiers.first().copied()),
            None => ty.typmod(&self.modifiers),
        }
    }
}

pub fn type_name(data_type: &DataType) -> Result<TypeName> {
    match data_type {
        DataType::Custom(name, modifiers) => {
            let (interval_fields, modifiers) = match &**modifiers {
                [TypeModifier::String(fields), rest @ ..] => (Some(fields.clone()), rest),
                all => (None, all),
            };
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
            Ok(TypeName { name, modifiers, interval_fields, array: false })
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
        _ => return Ok(None),
    }))
}

const INTERVAL_FIELDS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];
const DAY: usize = 2;
const SECOND: usize = 5;

pub(super) fn named_type(name: ObjectName, modifiers: Vec<i64>) -> DataType {
    DataType::Custom(name, modifiers.into_iter().map(number).collect())
}

fn number(modifier: i64) -> TypeModifier {
    TypeModifier::Number(modifier.to_string(), false)
}

impl Reader<'_, '_> {
    /// Names of several words are already one token.
    pub(super) fn data_type(&mut self) -> Result<DataType> {
        let is_interval = self.word() == "interval";
        let name = self.name()?;
        let modifiers = self.type_modifiers()?;
        let mut data_type = if is_interval && modifiers.is_empty() {
            self.interval_type(name)?
        } else {
            named_type(name, modifiers)
        };
        let mut is_array = self.eat("array");
        while self.eat_token(&Token::LBracket) {
            if matches!(self.peek(), Token::Number(..)) {
                self.integer()?;
            }
            self.expect_token(&Token::RBracket)?;
            is_array = true;
        }
        if is_array {
            data_type = DataType::Array(ArrayElemTypeDef::SquareBracket(Box::new(data_type), None));
        }
        Ok(data_type)
    }

    pub(super) fn type_modifiers(&mut self) -> Result<Vec<i64>> {
        self.optional_list(|reader| {
            let sign = if reader.eat_token(&Token::Minus) { -1 } else { 1 };
            Ok(sign * reader.integer()?)
        })
    }

    /// Reads the fields, such as `DAY TO SECOND(3)`, that may follow `interval` or its literal.
    pub(super) fn interval_type(&mut self, name: ObjectName) -> Result<DataType> {
        let Some(first) = self.interval_field() else { return Ok(named_type(name, Vec::new())) };
        self.advance();
        let mut last = first;
        if self.eat("to") {
            let fits = |last: &usize| *last > first && (first < DAY) == (*last < DAY);
            last = self.interval_field().filter(fits).ok_or_else(|| self.unexpected())?;
            self.advance();
        }
        let fields = match (INTERVAL_FIELDS[first], INTERVAL_FIELDS[last]) {
            (first, last) if first == last => first.to_owned(),
            (first, last) => format!("{first} to {last}"),
        };
        let mut modifiers = vec![TypeModifier::String(fields)];
        if last == SECOND && *self.peek() == Token::LParen {
            modifiers.push(number(self.parenthesized(Self::integer)?));
        }
        Ok(DataType::Custom(name, modifiers))
    }

    fn interval_field(&self) -> Option<usize> {
        INTERVAL_FIELDS.iter().position(|field| *field == self.word())
    }
}
