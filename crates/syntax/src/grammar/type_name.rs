//! Names of types. SQL's own spellings become those of `pg_type`, so `character varying(3) ARRAY`
//! is an array of `varchar` with the modifier 3.

use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::operand::{cast, string};
use crate::tree::{Expr, Ident, TypeName};

const SPELLINGS: [(&str, &str); 20] = [
    ("bigint", "int8"),
    ("bit varying", "varbit"),
    ("boolean", "bool"),
    ("char varying", "varchar"),
    ("char", "bpchar"),
    ("character varying", "varchar"),
    ("character", "bpchar"),
    ("dec", "numeric"),
    ("decimal", "numeric"),
    ("double precision", "float8"),
    ("int", "int4"),
    ("integer", "int4"),
    ("national char varying", "varchar"),
    ("national char", "bpchar"),
    ("national character varying", "varchar"),
    ("national character", "bpchar"),
    ("nchar varying", "varchar"),
    ("nchar", "bpchar"),
    ("real", "float4"),
    ("smallint", "int2"),
];

const INTERVAL_FIELDS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];
const DAY: usize = 2;
const SECOND: usize = 5;

/// The type that `float` is with this many bits.
fn float_type(precision: Option<i64>) -> Result<&'static str> {
    match precision {
        Some(..1) => {
            bail!(INVALID_PARAMETER_VALUE, "precision for type float must be at least 1 bit")
        }
        Some(1..=24) => Ok("float4"),
        Some(25..=53) | None => Ok("float8"),
        Some(_) => {
            bail!(INVALID_PARAMETER_VALUE, "precision for type float must be less than 54 bits")
        }
    }
}

impl Reader {
    pub(crate) fn type_name(&mut self) -> Result<TypeName> {
        let is_interval = self.word() == "interval";
        let has_length = matches!(self.word(), "bit" | "char" | "character" | "nchar" | "national");
        let mut ty = self.element_type()?;
        if is_interval {
            self.interval_fields(&mut ty)?;
        } else if has_length
            && matches!(ty.name.bare(), "bit" | "bpchar")
            && ty.modifiers.is_empty()
        {
            ty.modifiers.push(1);
        }
        ty.is_array = self.eat("array");
        while self.eat_token(&Token::LBracket) {
            if matches!(self.peek(), Token::Number(..)) {
                self.integer()?;
            }
            self.expect_token(&Token::RBracket)?;
            ty.is_array = true;
        }
        Ok(ty)
    }

    /// As much of a type as can stand before a literal.
    pub(super) fn element_type(&mut self) -> Result<TypeName> {
        let (span, mut ty) = (self.span(), TypeName::default());
        let is_bare = self.name_length() == 1;
        let spelled = if is_bare { self.choose(&SPELLINGS) } else { None };
        let special = ["float", "time", "timestamp"].into_iter().find(|it| is_bare && self.at(it));
        ty.name = match spelled {
            Some(name) => Ident::with_span(self.span_since(span), name).into(),
            None => self.name()?,
        };
        ty.modifiers = self.optional_list(Self::signed_integer)?;
        match special.filter(|_| spelled.is_none()) {
            Some("float") => {
                let name = float_type(ty.modifiers.pop()).map_err(|it| span.position().mark(it))?;
                ty.name = Ident::with_span(span, name).into();
            }
            Some(_) if self.eat("with time zone") => ty.name.0[0].value.push_str("tz"),
            Some(_) => drop(self.eat("without time zone")),
            None => {}
        }
        Ok(ty)
    }

    /// Whether the name of a type is next, and not that of a column or function.
    pub(super) fn at_typed_literal(&self) -> bool {
        match (self.word(), self.word_at(1)) {
            ("double", "precision")
            | ("national", "char" | "character")
            | ("bit" | "char" | "character" | "nchar", "varying") => return true,
            _ => {}
        }
        let mut end = self.name_length();
        if *self.peek_at(end) == Token::LParen {
            let is_modifier = |ahead: &usize| {
                matches!(self.peek_at(*ahead), Token::Number(..) | Token::Comma | Token::Minus)
            };
            end += 1 + (end + 1..).take_while(is_modifier).count();
            if *self.peek_at(end) != Token::RParen {
                return false;
            }
            end += 1;
        }
        matches!(self.peek_at(end), Token::EscapedStringLiteral(_))
            || matches!(
                (self.word(), self.word_at(end), self.word_at(end + 1)),
                ("time" | "timestamp", "with" | "without", "time")
            )
    }

    /// `type 'text'`. Only here does `char` have no length.
    pub(super) fn typed_literal(&mut self) -> Result<Expr> {
        let is_interval = self.word() == "interval";
        let mut ty = self.element_type()?;
        let span = self.span();
        let text = string(self.string()?, span);
        if is_interval {
            self.interval_fields(&mut ty)?;
        }
        Ok(cast(text, ty))
    }

    /// Reads the fields, such as `DAY TO SECOND(3)`, that may follow `interval` or its literal.
    fn interval_fields(&mut self, ty: &mut TypeName) -> Result<()> {
        let field = |reader: &Self| INTERVAL_FIELDS.iter().position(|it| *it == reader.word());
        let Some(first) = field(self).filter(|_| ty.modifiers.is_empty()) else { return Ok(()) };
        self.advance();
        let (mut fields, mut last) = (INTERVAL_FIELDS[first].to_owned(), first);
        if self.eat("to") {
            let fits = |last: &usize| *last > first && (first < DAY) == (*last < DAY);
            last = field(self).filter(fits).ok_or_else(|| self.unexpected())?;
            self.advance();
            fields = format!("{fields} to {}", INTERVAL_FIELDS[last]);
        }
        if last == SECOND && *self.peek() == Token::LParen {
            ty.modifiers.push(self.parenthesized(Self::integer)?);
        }
        ty.interval_fields = Some(fields);
        Ok(())
    }
}
