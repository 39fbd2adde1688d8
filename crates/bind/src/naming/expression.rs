//! A bound expression as SQL that binds to the same expression again.
//!
//! A cast that leaves the datum alone has left no trace in a [`Scalar`]. It is put back wherever
//! the type that the text would have is not the one that is needed.

use freshet_catalog::{ColumnDefault, Mode};
use freshet_expr::{
    CastContext, Comparison, Function, Scalar, Usage, cast_context, common_type, resolve_operator,
};
use freshet_repr::codec::Styles;
use freshet_repr::codec::{self, TextContext};
use freshet_repr::quote::{quote_identifier, quote_string};
use freshet_repr::{Category, Column, Datum, Error, Registry, Result, TimeZone, Type};
use freshet_syntax::tree::Expr;
use freshet_syntax::{is_value_function, parse_expression};

use super::Naming;
use super::spelling::{Form, Spelled};

impl TextContext for Naming<'_> {
    fn time_zone(&self) -> &TimeZone {
        &TimeZone::UTC
    }

    fn styles(&self) -> Styles {
        self.styles
    }

    fn object_name(&self, registry: Registry, oid: u32) -> Option<String> {
        Naming::object_name(self, registry, oid)
    }
}

impl Naming<'_> {
    /// An expression over a row of `columns`. `pretty` leaves out most needless parentheses.
    pub fn expression(&self, scalar: &Scalar, columns: &[Column], pretty: bool) -> Result<String> {
        Ok(Writer { naming: self, columns, pretty }.spell(scalar)?.alone(pretty))
    }

    /// As [`Naming::expression`], without the casts that storing the value in its column implies.
    pub fn default_value(
        &self,
        default: &ColumnDefault,
        columns: &[Column],
        pretty: bool,
    ) -> Result<String> {
        let mut value = default.value.without_implicit_modifier();
        if let Scalar::Call(function, arguments) = value
            && let ("::" | "::output", [from], to) =
                (function.name(), function.argument_types(), function.returns())
            && cast_context(from, to) < Some(CastContext::Explicit)
            && !parse_expression(&default.sql).is_ok_and(|it| matches!(it, Expr::Cast(..)))
        {
            value = &arguments[0];
        }
        self.expression(value, columns, pretty)
    }

    /// A part of an index's key, in parentheses unless it is a column or a call.
    pub fn key_part(&self, part: &Scalar, columns: &[Column], pretty: bool) -> Result<String> {
        if let Some((value, named)) = part.as_collated() {
            let clause = self.collation_name(named).map(|name| format!(" COLLATE {name}"));
            return Ok(self.key_part(value, columns, pretty)? + &clause.unwrap_or_default());
        }
        let spelled = Writer { naming: self, columns, pretty }.spell(part)?;
        Ok(match part.as_column().is_some() || spelled.form == Form::Call {
            true => spelled.sql,
            false => format!("({})", spelled.alone(pretty)),
        })
    }

    pub fn expression_type(&self, scalar: &Scalar, columns: &[Column]) -> Result<Type> {
        Ok(Writer { naming: self, columns, pretty: true }.spell(scalar)?.ty)
    }
}

pub(super) struct Writer<'a> {
    pub naming: &'a Naming<'a>,
    pub columns: &'a [Column],
    pub pretty: bool,
}

fn is_integer(ty: &Type) -> bool {
    matches!(ty, Type::Int2 | Type::Int4 | Type::Int8)
}

fn unspeakable(scalar: &impl std::fmt::Debug) -> Error {
    Error::internal(format_args!("no SQL means {scalar:?}"))
}

impl Writer<'_> {
    fn spell(&self, scalar: &Scalar) -> Result<Spelled> {
        Ok(match scalar {
            Scalar::Column(index) => {
                let column = self.columns.get(*index).ok_or_else(|| unspeakable(scalar))?;
                Spelled::new(quote_identifier(&column.name), column.ty.clone(), Form::Value)
            }
            Scalar::Literal(literal) => self.constant(literal.datum(), &literal.ty, -1)?,

            _ if let Some((value, named)) = scalar.as_collated() => {
                let value = self.spell(value)?;
                let Some(name) = self.naming.collation_name(named) else { return Ok(value) };
                let sql =
                    format!("({} COLLATE {name})", value.operand(Form::Cast, true, self.pretty));
                Spelled::new(sql, value.ty, Form::Value)
            }
            Scalar::Call(function, pair) if function.name() == "collated_value" => {
                self.spell(&pair[0])?
            }
            Scalar::Call(function, arguments) => self.call(function, arguments)?,
            Scalar::Compare(Comparison::NotDistinct, left, right) => {
                self.distinctness(left, right, false)?
            }
            Scalar::Compare(comparison, left, right) => {
                self.operator(comparison.symbol(), self.comparable(left, right)?.into(), Type::Bool)
            }
            Scalar::IsNull(operand) => self.test(self.spell(operand)?, "IS NULL"),
            Scalar::Not(operand) => match &**operand {
                Scalar::IsNull(operand) => self.test(self.spell(operand)?, "IS NOT NULL"),
                Scalar::Compare(Comparison::NotDistinct, left, right) => {
                    self.distinctness(left, right, true)?
                }
                Scalar::InSet(needle, ty, values) => self.in_set(needle, ty, values, "<> ALL")?,
                _ => self.not(self.spell(operand)?),
            },
            Scalar::And(terms) => self.connect(terms, " AND ", Form::And)?,
            Scalar::Or(terms) => self.connect(terms, " OR ", Form::Or)?,
            Scalar::Case { branches, otherwise } => {
                let results = branches.iter().map(|branch| &branch.1).chain([&**otherwise]);
                let (results, ty) = self.unified(results)?;
                let mut sql = "\nCASE".to_owned();
                for ((condition, _), result) in branches.iter().zip(&results) {
                    let condition = self.spell(condition)?.alone(self.pretty);
                    sql += &format!("\n    WHEN {condition} THEN {}", result.alone(self.pretty));
                }
                sql += &format!("\n    ELSE {}\nEND", results[branches.len()].alone(self.pretty));
                Spelled::new(sql, ty, Form::Value)
            }
            Scalar::Coalesce(operands) => {
                let (operands, ty) = self.unified(operands)?;
                self.named_call("COALESCE", &operands, ty)
            }
            Scalar::InSet(needle, ty, values) => self.in_set(needle, ty, values, "= ANY")?,
            Scalar::Outer { .. } | Scalar::Parameter(_) | Scalar::Error(_) | Scalar::Guard(_) => {
                return Err(unspeakable(scalar));
            }
        })
    }

    pub fn constant(&self, datum: Datum<'_>, ty: &Type, typmod: i32) -> Result<Spelled> {
        let mut text = String::new();
        codec::write_text(datum, ty, self.naming, &mut text)?;
        // A small `bigint` is most likely an `integer` that was widened.
        let is_small = matches!(datum, Datum::Int(value) if i32::try_from(value).is_ok());
        let ty = if *ty == Type::Int8 && is_small { &Type::Int4 } else { ty };
        let is_unsigned = text.starts_with(|first: char| first.is_ascii_digit());
        let name = || self.naming.format_type(ty, typmod);
        let sql = match (datum, ty) {
            (Datum::Null, Type::Unknown) => "NULL".to_owned(),
            (Datum::Null, _) => format!("NULL::{}", name()),
            (Datum::Bool(value), _) => value.to_string(),
            (_, Type::Int4) if is_unsigned => text,
            (_, Type::Numeric) if is_unsigned && text.contains('.') && typmod < 0 => text,
            (_, Type::Unknown) => quote_string(&text),
            _ => format!("{}::{}", quote_string(&text), name()),
        };
        Ok(Spelled::new(sql, ty.clone(), Form::Value))
    }

    pub fn cast(&self, value: &Spelled, to: &Type, typmod: i32) -> Spelled {
        let is_wide = !matches!(value.form, Form::Value | Form::Call | Form::Cast)
            && Category::of(to) == Category::String;
        let name = self.naming.format_type(to, typmod);
        let sql = format!("{}::{name}", value.cast_operand(self.pretty));
        Spelled::new(sql, to.clone(), if is_wide { Form::WideCast } else { Form::Cast })
    }

    pub fn coerce(&self, value: Spelled, to: &Type) -> Spelled {
        let is_record = matches!(to.element().unwrap_or(to), Type::Record(_));
        match value.ty.oid() == to.oid() || is_record || *to == Type::Unknown {
            true => value,
            false => self.cast(&value, to, -1),
        }
    }

    fn all<'s>(&self, scalars: impl IntoIterator<Item = &'s Scalar>) -> Result<Vec<Spelled>> {
        scalars.into_iter().map(|scalar| self.spell(scalar)).collect()
    }

    fn all_as(&self, scalars: &[Scalar], ty: &Type) -> Result<Vec<Spelled>> {
        Ok(self.all(scalars)?.into_iter().map(|value| self.coerce(value, ty)).collect())
    }

    fn unified<'s>(
        &self,
        scalars: impl IntoIterator<Item = &'s Scalar>,
    ) -> Result<(Vec<Spelled>, Type)> {
        let values = self.all(scalars)?;
        let types: Vec<_> = values.iter().map(|value| value.ty.clone()).collect();
        let ty = common_type("CASE", &types).unwrap_or(Type::Text);
        Ok((values.into_iter().map(|value| self.coerce(value, &ty)).collect(), ty))
    }

    fn list(&self, values: &[Spelled]) -> String {
        values.iter().map(|value| value.alone(self.pretty)).collect::<Vec<_>>().join(", ")
    }

    fn named_call(&self, name: &str, arguments: &[Spelled], returns: Type) -> Spelled {
        Spelled::new(format!("{name}({})", self.list(arguments)), returns, Form::Call)
    }

    pub fn array(&self, items: &[Spelled], ty: Type) -> Spelled {
        let sql = match items {
            [] => format!("ARRAY[]::{}", self.naming.format_type(&ty, -1)),
            _ => format!("ARRAY[{}]", self.list(items)),
        };
        Spelled::new(sql, ty, Form::Value)
    }

    pub fn operator(&self, symbol: &str, operands: Vec<Spelled>, returns: Type) -> Spelled {
        let form =
            if operands.len() == 2 { Form::of_operator(symbol) } else { Form::Operator(None) };
        let mut words: Vec<_> = (operands.iter().enumerate())
            .map(|(index, operand)| operand.operand(form, index == 0, self.pretty))
            .collect();
        words.insert(words.len() - 1, symbol.to_owned());
        Spelled::new(words.join(" "), returns, form)
    }

    /// The types at which values of these types, which hold one kind of datum, are compared.
    fn comparison_types(left: &Type, right: &Type) -> [Type; 2] {
        match (is_integer(left), is_integer(right)) {
            (true, true) => [left.clone(), right.clone()],
            (true, false) | (false, true) => [Type::Int8, Type::Int8],
            (false, false) => resolve_operator("=", &[left.clone(), right.clone()])
                .ok()
                .and_then(|resolved| resolved.arguments.try_into().ok())
                .unwrap_or_else(|| [left.clone(), right.clone()]),
        }
    }

    fn comparable(&self, left: &Scalar, right: &Scalar) -> Result<[Spelled; 2]> {
        let (left, right) = (self.spell(left)?, self.spell(right)?);
        let types = Self::comparison_types(&left.ty, &right.ty);
        Ok([self.coerce(left, &types[0]), self.coerce(right, &types[1])])
    }

    pub fn test(&self, operand: Spelled, words: &str) -> Spelled {
        let sql = format!("{} {words}", operand.operand(Form::Test, true, self.pretty));
        Spelled::new(sql, Type::Bool, Form::Test)
    }

    pub fn not(&self, operand: Spelled) -> Spelled {
        let sql = format!("NOT {}", operand.operand(Form::Not, true, self.pretty));
        Spelled::new(sql, Type::Bool, Form::Not)
    }

    fn distinctness(&self, left: &Scalar, right: &Scalar, distinct: bool) -> Result<Spelled> {
        if let Some(Datum::Bool(truth)) = right.as_literal() {
            let words = format!("IS {}{truth}", if distinct { "NOT " } else { "" });
            return Ok(self.test(self.spell(left)?, &words.to_uppercase()));
        }
        let [left, right] = self.comparable(left, right)?;
        let right = right.operand(Form::Test, false, self.pretty);
        let test = self.test(left, &format!("IS DISTINCT FROM {right}"));
        Ok(if distinct { test } else { self.not(test) })
    }

    fn connect(&self, terms: &[Scalar], word: &str, form: Form) -> Result<Spelled> {
        let terms = self.all(terms)?;
        let terms = terms.iter().enumerate().map(|(index, term)| match index {
            // Read again, a leading term of the same kind would merge with the others.
            0 if term.form == form => term.sql.clone(),
            _ => term.operand(form, false, self.pretty),
        });
        Ok(Spelled::new(terms.collect::<Vec<_>>().join(word), Type::Bool, form))
    }

    pub fn quantified(&self, value: Spelled, words: &str, array: Spelled) -> Spelled {
        let value = value.operand(Form::Quantified, true, self.pretty);
        let array = array.operand(Form::Quantified, false, self.pretty);
        Spelled::new(format!("{value} {words} ({array})"), Type::Bool, Form::Quantified)
    }

    fn in_set(
        &self,
        needle: &Scalar,
        ty: &Type,
        values: &[freshet_repr::Row],
        words: &str,
    ) -> Result<Spelled> {
        let needle = self.spell(needle)?;
        let own = if needle.ty == Type::Varchar { &Type::Varchar } else { ty };
        let items = values.iter().flat_map(|value| value.iter());
        let items = items.map(|item| Ok(self.coerce(self.constant(item, own, -1)?, own)));
        let items = items.collect::<Result<Vec<_>>>()?;
        let [needle_type, item_type] = Self::comparison_types(&needle.ty, own);
        let needle = self.coerce(needle, &needle_type);
        if ty.element().is_some() {
            let word = if words.starts_with('=') { "IN" } else { "NOT IN" };
            return Ok(self.test(needle, &format!("{word} ({})", self.list(&items))));
        }
        let array = self.array(&items, Type::array_of(own.clone()));
        Ok(self.quantified(needle, words, self.coerce(array, &Type::array_of(item_type))))
    }

    fn call(&self, function: &Function, arguments: &[Scalar]) -> Result<Spelled> {
        let (name, returns) = (function.name(), function.returns().clone());
        match function.declaration().usage {
            _ if name == "::bits"
                && let Some(Datum::Int(length)) = arguments[1].as_literal() =>
            {
                Ok(self.cast(&self.spell(&arguments[0])?, &returns, length as i32))
            }
            _ if name.starts_with("::") => Ok(self.cast(&self.spell(&arguments[0])?, &returns, -1)),
            Usage::Operator => {
                let (mut operands, wanted) = (self.all(arguments)?, function.argument_types());
                let types: Vec<_> = operands.iter().map(|operand| operand.ty.clone()).collect();
                // PostgreSQL has operators for integers of mixed widths.
                let is_mixed = types.iter().all(is_integer)
                    && resolve_operator(name, &types).is_ok_and(|same| same.arguments == wanted);
                if !is_mixed {
                    let pairs = operands.into_iter().zip(wanted);
                    operands = pairs.map(|(operand, ty)| self.coerce(operand, ty)).collect();
                }
                Ok(self.operator(name, operands, returns))
            }
            Usage::Function => self.function(function, arguments),
            Usage::Internal | Usage::Cast(_) => self.syntax(function, arguments),
        }
    }

    fn function(&self, function: &Function, arguments: &[Scalar]) -> Result<Spelled> {
        let (name, returns) = (function.name(), function.returns().clone());
        let mut values = self.all(arguments)?;
        for (place, ty) in function.argument_types().iter().enumerate() {
            let given = function.placement().get(place).map_or(Some(place), Scalar::as_column);
            let Some(given) = given else { continue };
            values[given] = self.coerce(values[given].clone(), ty);
            let mut placed = function.placement().iter().take(place + 1).zip(0..);
            if placed.any(|(placed, index)| placed.as_column() != Some(index)) {
                let label = quote_identifier(function.declaration().parameters[place].name);
                let sql = format!("{label} => {}", values[given].alone(self.pretty));
                values[given] = Spelled::new(sql, ty.clone(), Form::Value);
            }
        }
        let text = |value: &Spelled| value.alone(self.pretty);
        let sql = match (name, &values[..]) {
            (_, []) if is_value_function(name) && name != "current_schema" => name.to_uppercase(),
            ("extract", [_, source])
                if let Some(Datum::Text(field)) = arguments[0].as_literal() =>
            {
                let is_word = field.bytes().all(|byte| byte.is_ascii_lowercase());
                let field = if is_word { field.to_owned() } else { quote_string(field) };
                format!("EXTRACT({field} FROM {})", text(source))
            }
            ("position", [within, part]) => {
                format!("POSITION(({}) IN ({}))", text(part), text(within))
            }
            ("timezone", [zone, time]) => {
                let [time, zone] = [time, zone].map(|it| it.operand(Form::Cast, true, self.pretty));
                format!("({time} AT TIME ZONE {zone})")
            }
            _ => return Ok(self.named_call(&self.naming.builtin_function(name), &values, returns)),
        };
        Ok(Spelled::new(sql, returns, Form::Call))
    }

    /// That to which the function's lambda casts.
    fn type_of_attempt(&self, function: &Function) -> String {
        let (ty, typmod) = match function.lambdas() {
            [Scalar::Call(cast, arguments)] => {
                match (cast.name(), arguments.get(1).and_then(Scalar::as_literal)) {
                    ("typmod", Some(Datum::Int(typmod))) => (cast.returns(), typmod as i32),
                    _ => (cast.returns(), -1),
                }
            }
            _ => (function.returns(), -1),
        };
        self.naming.format_type(ty, typmod)
    }

    /// The calls that the binder makes for syntax of its own.
    fn syntax(&self, function: &Function, arguments: &[Scalar]) -> Result<Spelled> {
        let (name, returns) = (function.name(), function.returns().clone());
        let number = |scalar: &Scalar| match scalar.as_literal() {
            Some(Datum::Int(number)) => Some(number as i32),
            _ => None,
        };
        let container = |scalar: &Scalar| {
            let sql = self.spell(scalar)?.alone(self.pretty);
            Ok::<_, Error>(if scalar.as_column().is_some() { sql } else { format!("({sql})") })
        };
        Ok(match (name, arguments) {
            ("typmod", [value, typmod, _]) if let Some(typmod) = number(typmod) => match value {
                Scalar::Literal(literal) if literal.ty == returns => {
                    self.constant(literal.datum(), &returns, typmod)?
                }
                Scalar::Call(inner, operand)
                    if inner.name().starts_with("::") && operand.len() == 1 =>
                {
                    self.cast(&self.spell(&operand[0])?, &returns, typmod)
                }
                Scalar::Call(inner, _)
                    if is_value_function(inner.name()) && inner.name().contains("time") =>
                {
                    let sql = format!("{}({typmod})", inner.name().to_uppercase());
                    Spelled::new(sql, returns, Form::Call)
                }
                _ => self.cast(&self.spell(value)?, &returns, typmod),
            },
            ("array" | "array_of_arrays", _) => {
                self.array(&self.all_as(arguments, &function.argument_types()[0])?, returns)
            }
            ("try_cast", [value]) => {
                let (value, ty) =
                    (self.spell(value)?.alone(self.pretty), self.type_of_attempt(function));
                Spelled::new(format!("TRY_CAST({value} AS {ty})"), returns, Form::Call)
            }
            ("is_valid_input", [text]) => {
                let (text, ty) =
                    (self.spell(text)?.alone(self.pretty), self.type_of_attempt(function));
                Spelled::new(
                    format!(
                        "pg_input_is_valid({text}, {})",
                        freshet_repr::quote::quote_string(&ty)
                    ),
                    returns,
                    Form::Call,
                )
            }
            ("checked", [value]) => self.spell(value)?,
            _ if let Some(object) =
                function.user_routine().and_then(|it| self.naming.catalog.get(it.id)) =>
            {
                let values = self.all(arguments)?.into_iter().zip(function.argument_types());
                let mut values = Vec::from_iter(
                    values.map(|(value, ty)| self.coerce(value, ty).alone(self.pretty)),
                );
                if object
                    .item
                    .routine()
                    .and_then(|it| it.inputs().last())
                    .is_some_and(|it| it.mode == Mode::Variadic)
                {
                    values.last_mut().into_iter().for_each(|last| last.insert_str(0, "VARIADIC "));
                }
                Spelled::new(
                    format!("{}({})", self.naming.qualified(object), values.join(", ")),
                    returns,
                    Form::Call,
                )
            }
            ("row", _) if matches!(returns, Type::User(_)) => self.cast(
                &self.named_call("ROW", &self.all(arguments)?, Type::any_record()),
                &returns,
                -1,
            ),
            ("epoch_milliseconds", [clock]) => self.spell(clock)?,
            ("row", _) => self.named_call("ROW", &self.all(arguments)?, returns),
            ("greatest" | "least", _) => {
                self.named_call(&name.to_uppercase(), &self.all_as(arguments, &returns)?, returns)
            }
            ("nullif", [value, other]) => {
                let values = self.comparable(value, other)?;
                self.named_call("NULLIF", &values, values[0].ty.clone())
            }
            ("all_fields_null", [row]) => self.test(self.spell(row)?, "IS NULL"),
            ("no_field_null", [row]) => self.test(self.spell(row)?, "IS NOT NULL"),
            ("field", [row, index]) => {
                let row = self.spell(row)?;
                let (fields @ [_, ..], Some(index)) = (row.ty.fields(), number(index)) else {
                    return Err(unspeakable(function));
                };
                let field = quote_identifier(&fields[index as usize].name);
                Spelled::new(format!("({}).{field}", row.sql), returns, Form::Value)
            }
            ("subscript" | "name_subscript", [array, indexes @ ..]) => {
                let mut sql = container(array)?;
                for index in self.all(indexes)? {
                    sql += &format!("[{}]", index.alone(self.pretty));
                }
                Spelled::new(sql, returns, Form::Value)
            }
            ("slice", [array, bounds @ ..]) => {
                let mut sql = container(array)?;
                for (bound, lead) in bounds.iter().zip(["[", ":"].into_iter().cycle()) {
                    sql += lead;
                    if !matches!(number(bound), Some(i32::MIN | i32::MAX)) {
                        sql += &self.spell(bound)?.alone(self.pretty);
                    }
                    sql += if lead == ":" { "]" } else { "" };
                }
                Spelled::new(sql, returns, Form::Value)
            }
            ("any" | "all", [value, array]) => {
                let (value, array) = (self.spell(value)?, self.spell(array)?);
                let element = array.ty.element().unwrap_or(&Type::Unknown);
                let (symbol, types) = match function.lambdas() {
                    [Scalar::Compare(comparison, ..)] => {
                        (comparison.symbol(), Self::comparison_types(&value.ty, element).to_vec())
                    }
                    [Scalar::Call(test, _)] => (test.name(), test.argument_types().to_vec()),
                    _ => return Err(unspeakable(function)),
                };
                let array = self.coerce(array, &Type::array_of(types[1].clone()));
                let words = format!("{symbol} {}", name.to_uppercase());
                self.quantified(self.coerce(value, &types[0]), &words, array)
            }
            ("variadic", _) if let [Scalar::Call(spread, _)] = function.lambdas() => {
                let mut values = self.all(arguments)?;
                if let Some(last) = values.last_mut() {
                    let sql = format!("VARIADIC {}", last.alone(self.pretty));
                    *last = Spelled::new(sql, last.ty.clone(), Form::Value);
                }
                self.named_call(&quote_identifier(spread.name()), &values, returns)
            }
            _ => return Err(unspeakable(function)),
        })
    }
}
