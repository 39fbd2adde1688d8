//! The expressions of a query, with the casts that binding has added.

use freshet_expr::{common_type, resolve_operator};
use freshet_repr::quote::{quote_identifier as quote, quote_string};
use freshet_repr::{Arena, Column, Datum, Result, Type, codec};
use freshet_syntax::tree::{
    Case, Constant, Expr, Ident, ObjectName, Quantifier, Selector, Subscript, TypeName,
};

use super::super::spelling::{Form, Spelled};
use super::{QueryWriter, listed, no_form};
use crate::view::mentions::{ColumnName, Target, address};

impl QueryWriter<'_> {
    /// `None` for a part that the binder has not taken as it stands.
    pub(super) fn type_of(&self, value: &Expr) -> Option<&Type> {
        self.mentions.values.get(&address(value)).map(|it| &it.0)
    }

    pub(super) fn has_columns(&self, value: &Expr) -> bool {
        match value {
            Expr::Call(call) => call.arguments.iter().any(|it| self.has_columns(&it.value)),
            _ => self.mentions.values.get(&address(value)).is_none_or(|it| it.1),
        }
    }

    pub(super) fn common<'e>(&self, values: impl IntoIterator<Item = &'e Expr>) -> Option<Type> {
        common_type(
            "",
            &values.into_iter().map(|it| self.type_of(it).cloned()).collect::<Option<Vec<_>>>()?,
        )
        .ok()
    }

    pub(super) fn alone(&mut self, value: &Expr) -> Result<String> {
        Ok(self.spell(value)?.alone(self.writer.pretty))
    }

    pub(super) fn column(&self, column: &ColumnName, ty: Type) -> Spelled {
        let range =
            column.range.as_ref().filter(|_| !self.is_bare).map(|it| self.range_name(it) + ".");
        Spelled::new(range.unwrap_or_default() + &quote(&column.present), ty, Form::Value)
    }

    /// In a list, where `t.*` would stand for several values.
    pub(super) fn listed_value(&mut self, value: &Expr) -> Result<Spelled> {
        let spelled = self.spell(value)?;
        Ok(
            match (
                spelled.sql.strip_suffix(".*").filter(|_| self.reference(value).is_some()),
                &spelled.ty,
            ) {
                (Some(_), Type::User(_)) => Spelled {
                    sql: format!(
                        "{}::{}",
                        spelled.sql,
                        self.writer.naming.format_type(&spelled.ty, -1)
                    ),
                    ..spelled
                },
                (Some(range), _) => Spelled::new(range, spelled.ty.clone(), Form::Value),
                (None, _) => spelled,
            },
        )
    }

    pub(super) fn as_type(&mut self, value: &Expr, ty: Option<&Type>) -> Result<Spelled> {
        let Some(ty) =
            ty.filter(|it| !matches!(it.element().unwrap_or(it), Type::Record(_) | Type::Unknown))
        else {
            return self.spell(value);
        };
        match value {
            Expr::Constant(constant @ (Constant::Null | Constant::String(_)), position) => {
                self.literal(constant, position.0, ty, -1)
            }
            _ if self.type_of(value).is_none() => self.spell(value),
            _ => self.spell(value).map(|it| self.writer.coerce(it, ty)),
        }
    }

    fn literal(
        &self,
        constant: &Constant,
        position: usize,
        ty: &Type,
        typmod: i32,
    ) -> Result<Spelled> {
        let (arena, naming) = (Arena::new(), self.writer.naming);
        let text = match constant {
            Constant::Null => return self.writer.constant(Datum::Null, ty, typmod),
            Constant::Boolean(truth) => {
                return self.writer.constant(Datum::Bool(*truth), ty, typmod);
            }
            Constant::Number(text) | Constant::String(text) => text,
        };
        let named =
            self.mentions.literals.iter().find(|it| it.0 == position).map(|it| it.1.datum());
        match named.or_else(|| codec::parse_text(text, ty, &self.time_zone, &arena).ok()) {
            Some(value) if typmod < 0 && *ty != Type::Int8 => {
                self.writer.constant(value, ty, typmod)
            }
            _ => Ok(Spelled::new(
                format!("{}::{}", quote_string(text), naming.format_type(ty, typmod)),
                ty.clone(),
                Form::Value,
            )),
        }
    }

    pub(super) fn declared(&self, written: &TypeName) -> Result<Column> {
        let (naming, position) = (self.writer.naming, written.name.position().0);
        let object = self
            .mentions
            .types
            .iter()
            .find(|it| it.0 == position)
            .and_then(|it| naming.catalog.get(it.2));
        let schema = object.and_then(|it| naming.catalog.schema_of(it));
        let name = object.zip(schema).map(|(object, schema)| {
            ObjectName(vec![Ident::new(&schema.name), Ident::new(&object.name)])
        });
        naming.resolver().column_type(&TypeName {
            name: name.unwrap_or_else(|| written.name.clone()),
            ..written.clone()
        })
    }

    fn cast(&mut self, value: &Expr, written: &TypeName) -> Result<Spelled> {
        let to = self.declared(written)?;
        let (ty, typmod) = (&to.ty, if to.domain.is_some() { -1 } else { to.typmod });
        let inner = match value {
            Expr::Constant(constant @ (Constant::Null | Constant::String(_)), position) => {
                let position = if written.name.position().0 < position.0 {
                    written.name.position()
                } else {
                    *position
                };
                let literal = self.literal(constant, position.0, ty, typmod)?;
                if to.domain.is_none() {
                    return Ok(literal);
                }
                literal
            }
            Expr::Array(items)
                if matches!(ty, Type::Array(_))
                    && items
                        .iter()
                        .all(|it| self.type_of(it).is_none_or(|it| it.element().is_none()))
                    && !items.iter().any(|it| matches!(it, Expr::Array(_))) =>
            {
                self.array(items, ty)?
            }
            Expr::Row(_) => {
                return Ok(Spelled::new(
                    format!("{}::{}", self.alone(value)?, self.writer.naming.column_type(&to)),
                    ty.clone(),
                    Form::Value,
                ));
            }
            _ => self.spell(value)?,
        };
        if inner.ty.oid() == ty.oid() && typmod < 0 && to.domain.is_none() {
            return Ok(inner);
        }
        let (cast, name) =
            (self.writer.cast(&inner, ty, typmod), self.writer.naming.column_type(&to));
        Ok(Spelled { sql: format!("{}::{name}", inner.cast_operand(self.writer.pretty)), ..cast })
    }

    fn array(&mut self, items: &[Expr], ty: &Type) -> Result<Spelled> {
        let is_nested = |this: &Self, it: &Expr| {
            matches!(it, Expr::Array(_))
                || this.type_of(it).is_some_and(|it| it.element().is_some())
        };
        let wanted =
            if items.iter().any(|it| is_nested(self, it)) { Some(ty) } else { ty.element() };
        let items = items.iter().map(|it| self.as_type(it, wanted)).collect::<Result<Vec<_>>>()?;
        Ok(self.writer.array(&items, ty.clone()))
    }

    /// The types at which an operator takes these.
    fn operand_types(name: &str, given: &[Option<&Type>]) -> Vec<Option<Type>> {
        let given =
            given.iter().map(|it| it.cloned()).collect::<Option<Vec<_>>>().unwrap_or_default();
        let is_integer = |ty: &Type| matches!(ty, Type::Int2 | Type::Int4 | Type::Int8);
        let is_time = |ty: &Type| matches!(ty, Type::Date | Type::Timestamp | Type::TimestampTz);
        let is_float = |ty: &Type| matches!(ty, Type::Float4 | Type::Float8);
        // PostgreSQL has operators between these, and no casts.
        let is_mixed = (given.iter().all(is_integer) && name != "^")
            || given.iter().all(is_float)
            || (given.iter().all(is_time) && name != "-");
        let resolved = resolve_operator(name, &given)
            .ok()
            .filter(|_| !is_mixed && !given.iter().any(Type::is_record));
        resolved.map_or(vec![None; 2], |it| it.arguments.into_iter().map(Some).collect())
    }

    fn operands(&mut self, name: &str, left: &Expr, right: &Expr) -> Result<[Spelled; 2]> {
        let types = Self::operand_types(name, &[self.type_of(left), self.type_of(right)]);
        Ok([self.as_operand(left, types[0].as_ref())?, self.as_operand(right, types[1].as_ref())?])
    }

    /// A literal whose type is not known here stays as it is.
    pub(super) fn as_operand(&mut self, value: &Expr, ty: Option<&Type>) -> Result<Spelled> {
        match value {
            Expr::Constant(constant, _)
                if ty.is_none_or(|it| {
                    matches!(it.element().unwrap_or(it), Type::Record(_) | Type::Unknown)
                }) =>
            {
                match constant {
                    Constant::String(text) => {
                        Ok(Spelled::new(quote_string(text), Type::Unknown, Form::Value))
                    }
                    Constant::Null => Ok(Spelled::new("NULL", Type::Unknown, Form::Value)),
                    _ => self.spell(value),
                }
            }
            _ => self.as_type(value, ty),
        }
    }

    fn infix(&mut self, left: &Expr, name: &str, right: &Expr) -> Result<Spelled> {
        let operands = self.operands(name, left, right)?;
        Ok(self.writer.operator(name, operands.into(), Type::Bool))
    }

    fn connected(&self, terms: Vec<Spelled>, is_and: bool) -> Spelled {
        let (word, form) = if is_and { (" AND ", Form::And) } else { (" OR ", Form::Or) };
        Spelled::new(
            Vec::from_iter(terms.iter().map(|it| it.operand(form, false, self.writer.pretty)))
                .join(word),
            Type::Bool,
            form,
        )
    }

    fn in_list(&mut self, operand: &Expr, list: &[Expr], negated: bool) -> Result<Spelled> {
        let name = if negated { "<>" } else { "=" };
        let common = self
            .common(list.iter().chain([operand]))
            .filter(|it| it.element().is_none() && !it.is_record());
        let Some(common) =
            common.filter(|_| list.len() > 1 && !list.iter().any(|it| self.has_columns(it)))
        else {
            let mut terms =
                list.iter().map(|it| self.infix(operand, name, it)).collect::<Result<Vec<_>>>()?;
            return Ok(if terms.len() == 1 {
                terms.remove(0)
            } else {
                self.connected(terms, negated)
            });
        };
        let (types, array) = (
            Self::operand_types(name, &[self.type_of(operand), Some(&common)]),
            self.array(list, &Type::array_of(common))?,
        );
        let array = types[1]
            .clone()
            .map_or(array.clone(), |ty| self.writer.coerce(array, &Type::array_of(ty)));
        let operand = self.as_operand(operand, types[0].as_ref())?;
        Ok(self.writer.quantified(operand, if negated { "<> ALL" } else { "= ANY" }, array))
    }

    fn quantified(
        &mut self,
        left: &Expr,
        name: &str,
        quantifier: Quantifier,
        right: &Expr,
    ) -> Result<Spelled> {
        let words = format!("{name} {}", if quantifier == Quantifier::Any { "ANY" } else { "ALL" });
        if let Expr::Subquery(query) = right {
            let first = query.first_select().and_then(|it| self.type_of(&it.items.first()?.value));
            let types = Self::operand_types(name, &[self.type_of(left), first]);
            let left = self.as_operand(left, types[0].as_ref())?.alone(false);
            let (left, words) = (
                left.strip_prefix("ROW").filter(|it| it.contains(',')).unwrap_or(&left),
                if words == "= ANY" { "IN" } else { &words },
            );
            return Ok(Spelled::new(
                format!("({left} {words} ({}))", self.subquery(query)?),
                Type::Bool,
                Form::Value,
            ));
        }
        let types = Self::operand_types(
            name,
            &[self.type_of(left), self.type_of(right).map(|it| it.element().unwrap_or(it))],
        );
        let (left, right) = (
            self.as_operand(left, types[0].as_ref())?,
            self.as_operand(right, types[1].clone().map(Type::array_of).as_ref())?,
        );
        Ok(self.writer.quantified(left, &words, right))
    }

    fn case(
        &mut self,
        Case { operand, branches, otherwise, .. }: &Case,
        ty: Option<&Type>,
    ) -> Result<String> {
        let (outer, pretty) = (Self::line(self.indent, 0), self.writer.pretty);
        self.indent += 4;
        let inner = Self::line(self.indent, 0);
        let mut sql = format!("{outer}CASE");
        sql.extend(
            operand.as_ref().map(|it| self.alone(it)).transpose()?.map(|it| format!(" {it}")),
        );
        for (when, then) in branches {
            let when = match operand {
                Some(operand)
                    if matches!(when, Expr::Constant(Constant::Null | Constant::String(_), _)) =>
                {
                    self.operands("=", operand, when)?[1].alone(pretty)
                }
                Some(_) => self.alone(when)?,
                None => self.as_type(when, Some(&Type::Bool))?.alone(pretty),
            };
            sql += &format!("{inner}WHEN {when} THEN {}", self.as_type(then, ty)?.alone(pretty));
        }
        let otherwise = self.as_operand(
            otherwise.as_ref().unwrap_or(&Expr::Constant(Constant::Null, Default::default())),
            ty,
        )?;
        self.indent -= 4;
        Ok(format!("{sql}{inner}ELSE {}{outer}END", otherwise.alone(pretty)))
    }

    pub(super) fn selected(&mut self, root: &Expr, selectors: &[Selector]) -> Result<Spelled> {
        let (mut value, mut is_plain) = (self.spell(root)?, self.reference(root).is_some());
        for selector in selectors {
            let whole = value.alone(self.writer.pretty);
            value.sql = match selector {
                Selector::Field(name) if is_plain && value.sql.ends_with(']') => {
                    format!("{whole}.{}", quote(&name.value))
                }
                Selector::Field(name) => format!("({whole}).{}", quote(&name.value)),
                Selector::AllFields => return no_form(),
                Selector::Subscripts(subscripts) => {
                    let mut sql = if is_plain { whole } else { format!("({whole})") };
                    for subscript in subscripts {
                        let mut bound = |it: &Option<Expr>| {
                            it.as_ref().map_or(Ok(String::new()), |it| {
                                Ok::<_, freshet_repr::Error>(
                                    self.as_operand(it, None)?.alone(self.writer.pretty),
                                )
                            })
                        };
                        sql += &match subscript {
                            Subscript::Index(index) => format!(
                                "[{}]",
                                self.as_operand(index, None)?.alone(self.writer.pretty)
                            ),
                            Subscript::Slice(low, high) => {
                                format!("[{}:{}]", bound(low)?, bound(high)?)
                            }
                        };
                    }
                    sql
                }
            };
            (value.form, is_plain) = (Form::Value, true);
        }
        Ok(value)
    }

    /// A name that is no column, or a number after `$`.
    fn parameter(&self, written: &str) -> Result<String> {
        let Some((object, routine)) = self.routine else { return no_form() };
        let numbered = written
            .strip_prefix('$')
            .and_then(|it| routine.arguments().nth(it.parse::<usize>().ok()?.checked_sub(1)?));
        Ok(
            match numbered
                .or_else(|| routine.arguments().find(|it| it.name == written))
                .map(|it| &*it.name)
            {
                None => return no_form(),
                Some("") => written.to_owned(),
                Some(name) if self.ranges.is_empty() => quote(name).into_owned(),
                Some(name) => format!("{}.{}", quote(&object.name), quote(name)),
            },
        )
    }

    pub(super) fn spell(&mut self, value: &Expr) -> Result<Spelled> {
        self.nodes_left = self.nodes_left.checked_sub(1).map_or_else(no_form, Ok)?;
        let known = self.type_of(value).cloned();
        let spelled = freshet_repr::stack::descend(|| self.spell_node(value, known.as_ref()))?;
        Ok(Spelled { ty: known.filter(|it| *it != Type::Unknown).unwrap_or(spelled.ty), ..spelled })
    }

    fn spell_node(&mut self, value: &Expr, ty: Option<&Type>) -> Result<Spelled> {
        let (plain, truth) =
            (|sql: String| Spelled::new(sql, Type::Void, Form::Value), Some(&Type::Bool));
        let not = |negated: &bool| if *negated { "NOT " } else { "" };
        Ok(match value {
            Expr::Constant(constant @ Constant::Number(digits), position) => {
                self.literal(constant, position.0, &crate::type_of_number(digits), -1)?
            }
            Expr::Constant(constant @ Constant::Boolean(_), position) => {
                self.literal(constant, position.0, &Type::Bool, -1)?
            }
            Expr::Constant(constant, position) => {
                self.literal(constant, position.0, &Type::Text, -1)?
            }
            Expr::Parameter(name, _) => plain(self.parameter(name)?),
            Expr::Default(_) => plain("DEFAULT".to_owned()),
            Expr::Column(name) | Expr::Star(name, _) => {
                match self.reference(value).map(|it| (&it.target, &it.range)) {
                    Some((Target::Column(column), _)) => self.column(column, Type::Void),
                    Some((_, Some(range))) => plain(self.range_name(range) + ".*"),
                    None if matches!(value, Expr::Column(_)) => plain(self.parameter(name.bare())?),
                    _ => return no_form(),
                }
            }
            Expr::Indirection(root, selectors) => self.selected(root, selectors)?,
            Expr::And(terms) | Expr::Or(terms) => {
                let terms =
                    terms.iter().map(|it| self.as_type(it, truth)).collect::<Result<_>>()?;
                self.connected(terms, matches!(value, Expr::And(_)))
            }
            Expr::Not(operand) => self.as_type(operand, truth).map(|it| self.writer.not(it))?,
            Expr::Prefix(operator, operand) => {
                let types = Self::operand_types(&operator.name, &[self.type_of(operand)]);
                self.as_operand(operand, types[0].as_ref())
                    .map(|it| self.writer.operator(&operator.name, vec![it], Type::Void))?
            }
            Expr::Infix(left, operator, right) => self.infix(left, &operator.name, right)?,
            Expr::Quantified { left, operator, quantifier, right } => {
                self.quantified(left, &operator.name, *quantifier, right)?
            }
            Expr::IsNull { operand, negated } => self
                .spell(operand)
                .map(|it| self.writer.test(it, &format!("IS {}NULL", not(negated))))?,
            Expr::IsTruth { operand, truth: which, negated } => {
                let word = which.map_or("UNKNOWN", |it| if it { "TRUE" } else { "FALSE" });
                self.as_type(operand, truth)
                    .map(|it| self.writer.test(it, &format!("IS {}{word}", not(negated))))?
            }
            Expr::IsDistinct { left, right, negated } => {
                let [left, right] = self.operands("=", left, right)?;
                let test = self.writer.test(
                    left,
                    &format!(
                        "IS DISTINCT FROM {}",
                        right.operand(Form::Test, false, self.writer.pretty)
                    ),
                );
                if *negated { self.writer.not(test) } else { test }
            }
            Expr::Between { operand, low, high, negated } => {
                let names = if *negated { ["<", ">"] } else { [">=", "<="] };
                let terms =
                    vec![self.infix(operand, names[0], low)?, self.infix(operand, names[1], high)?];
                self.connected(terms, !negated)
            }
            Expr::InList { operand, list, negated } => self.in_list(operand, list, *negated)?,
            Expr::Subquery(query) => plain(format!("({})", self.subquery(query)?)),
            Expr::Exists(query) => plain(format!("(EXISTS ({}))", self.subquery(query)?)),
            Expr::ArraySubquery(query) => plain(format!("ARRAY({})", self.subquery(query)?)),
            Expr::Array(items) => match ty {
                Some(ty) => self.array(items, ty)?,
                None => plain(format!(
                    "ARRAY[{}]",
                    listed(items, |it| Ok(self.as_operand(it, None)?.alone(self.writer.pretty)))?
                )),
            },
            Expr::Row(fields) => {
                let field = |it: &Expr| match (self.star(it), it) {
                    (Some(columns), _) => listed(columns, |it| Ok(self.column(it, Type::Void).sql)),
                    (None, Expr::Constant(..)) => Ok(self.as_operand(it, None)?.sql),
                    (None, _) => Ok(self.listed_value(it)?.alone(self.writer.pretty)),
                };
                plain(format!("ROW({})", listed(fields, field)?))
            }
            Expr::Cast(operand, written) => self.cast(operand, written)?,
            Expr::TryCast(operand, written) => plain(format!(
                "TRY_CAST({} AS {})",
                self.alone(operand)?,
                self.writer.naming.column_type(&self.declared(written)?)
            )),
            Expr::Collate(operand, name) => self.spell(operand).map(|it| {
                self.writer.test(
                    it,
                    &format!(
                        "COLLATE {}",
                        Vec::from_iter(
                            name.0
                                .iter()
                                .filter(|it| it.value != "pg_catalog")
                                .map(|it| quote(&it.value))
                        )
                        .join(".")
                    ),
                )
            })?,
            Expr::Case(case) => plain(self.case(case, ty)?),
            Expr::Call(call) => Spelled::new(self.call(call, ty)?, Type::Void, Form::Call),
            Expr::Replaced(..) => return no_form(),
        })
    }
}
