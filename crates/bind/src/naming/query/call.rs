//! The calls in a query, with their windows.

use freshet_catalog::Object;
use freshet_expr::{FrameExclusion, FrameUnits, Pattern, Routine, resolve_function};
use freshet_repr::quote::{quote_identifier as quote, quote_string};
use freshet_repr::{Result, Type};
use freshet_syntax::is_value_function;
use freshet_syntax::tree::{Call, Constant, Expr, FrameBound, Over, SortBy, Window};

use super::super::spelling::{Form, Spelled};
use super::{QueryWriter, direction, listed};

impl<'a> QueryWriter<'a> {
    fn called(&self, call: &Call) -> Option<&'a Object> {
        let found = self.mentions.types.iter().find(|it| it.0 == call.name.position().0)?;
        self.writer
            .naming
            .catalog
            .get(found.2)
            .map(|it| &**it)
            .filter(|it| it.item.routine().is_some())
    }

    pub(super) fn is_users(&self, call: &Call) -> bool {
        self.called(call).is_some()
    }

    /// Those that it takes its arguments as, where that is known.
    fn argument_types(&self, call: &Call, returns: Option<&Type>) -> Vec<Option<Type>> {
        let count = call.arguments.len();
        if let Some(routine) = self.called(call).and_then(|it| it.item.routine()) {
            let own = |(at, given): (usize, &freshet_syntax::tree::Argument)| {
                let last = routine
                    .arguments()
                    .last()
                    .filter(|it| it.mode == freshet_catalog::Mode::Variadic);
                let named = given
                    .name
                    .as_ref()
                    .map(|name| routine.arguments().find(|it| it.name == name.value));
                let parameter = named.unwrap_or_else(|| routine.arguments().nth(at).or(last))?;
                let ty = &parameter.ty.value()?.ty;
                if parameter.mode == freshet_catalog::Mode::Variadic && !call.is_variadic {
                    ty.element().cloned()
                } else {
                    Some(ty.clone())
                }
            };
            return call.arguments.iter().enumerate().map(own).collect();
        } else if matches!(call.name.bare(), "coalesce" | "greatest" | "least") {
            return vec![returns.cloned(); count];
        } else if call.name.bare() == "nullif" {
            return vec![
                self.common(call.arguments.iter().map(|it| &it.value))
                    .map(|it| if it == Type::Varchar { Type::Text } else { it });
                count
            ];
        }
        let values = call
            .arguments
            .iter()
            .map(|it| &it.value)
            .chain(call.within_group.iter().map(|it| &it.value));
        let given = values.map(|it| self.type_of(it).cloned()).collect::<Option<Vec<_>>>();
        let is_plain = !call.is_variadic && call.arguments.iter().all(|it| it.name.is_none());
        let Some(resolved) =
            given.filter(|_| is_plain).and_then(|it| resolve_function(call.name.bare(), &it).ok())
        else {
            return Vec::new();
        };
        let parameters = if let Routine::Scalar(it) = &resolved.routine {
            &it.declaration().parameters[..]
        } else {
            &[]
        };
        let takes_any = |at: usize| {
            parameters.get(at).or(parameters.last()).is_some_and(|it| it.pattern == Pattern::Any)
        };
        resolved
            .arguments
            .iter()
            .enumerate()
            .map(|(at, ty)| (!takes_any(at)).then(|| ty.clone()))
            .collect()
    }

    pub(super) fn call(&mut self, call: &Call, returns: Option<&Type>) -> Result<String> {
        let (types, pretty, mut values) =
            (self.argument_types(call, returns), self.writer.pretty, Vec::new());
        for (at, argument) in call.arguments.iter().enumerate() {
            values.push(self.as_operand(&argument.value, types.get(at).and_then(Option::as_ref))?);
        }
        let name = match self.called(call) {
            Some(object) => self.writer.naming.qualified(object),
            None if let Some(sql) = special(call, &values, pretty) => return Ok(sql),
            None if call.name.parts()[0] == "information_schema" && call.name.0.len() > 1 => {
                format!("information_schema.{}", quote(call.name.bare()))
            }
            None => self.writer.naming.builtin_function(call.name.bare()),
        };
        let arguments =
            call.arguments.iter().zip(&values).enumerate().map(|(at, (argument, value))| {
                let label = argument
                    .name
                    .as_ref()
                    .map(|it| format!("{} => ", quote(&it.value)))
                    .unwrap_or_default();
                format!(
                    "{}{label}{}",
                    if call.is_variadic && at + 1 == values.len() { "VARIADIC " } else { "" },
                    value.alone(pretty)
                )
            });
        let arguments =
            if call.is_star { "*".to_owned() } else { Vec::from_iter(arguments).join(", ") };
        let mut sql = format!(
            "{name}({}{arguments}{})",
            if call.distinct { "DISTINCT " } else { "" },
            self.order(" ORDER BY ", &call.order_by)?
        );
        if !call.within_group.is_empty() {
            sql += &format!(" WITHIN GROUP ({})", self.order("ORDER BY ", &call.within_group)?);
        }
        if let Some(filter) = &call.filter {
            sql += &format!(" FILTER (WHERE {})", self.alone(filter)?);
        }
        Ok(match &call.over {
            None => sql,
            Some(Over::Named(name)) => format!("{sql} OVER {}", quote(&name.value)),
            Some(Over::Window(window)) => format!("{sql} OVER {}", self.window(window)?),
        })
    }

    /// Here a number is no column of the result.
    fn inner_key(&mut self, value: &Expr) -> Result<String> {
        if let Expr::Constant(Constant::Number(digits), _) = value {
            return Ok(format!("{digits}::{}", crate::type_of_number(digits)));
        }
        self.key(value, &[], false)
    }

    fn order(&mut self, words: &str, keys: &[SortBy]) -> Result<String> {
        let list = listed(keys, |by| Ok(self.inner_key(&by.value)? + &direction(by)))?;
        Ok(if keys.is_empty() { list } else { format!("{words}{list}") })
    }

    pub(super) fn window(
        &mut self,
        Window { base, partition_by, order_by, frame }: &Window,
    ) -> Result<String> {
        let mut parts = Vec::from_iter(base.as_ref().map(|it| quote(&it.value).into_owned()));
        if !partition_by.is_empty() {
            parts.push(format!("PARTITION BY {}", listed(partition_by, |it| self.inner_key(it))?));
        }
        parts.extend(Some(self.order("ORDER BY ", order_by)?).filter(|it| !it.is_empty()));
        if let Some(frame) = frame {
            let mut bound = |bound: &FrameBound| {
                let (offset, word) = match bound {
                    FrameBound::CurrentRow => {
                        return Ok::<_, freshet_repr::Error>("CURRENT ROW".to_owned());
                    }
                    FrameBound::Preceding(offset) => (offset, "PRECEDING"),
                    FrameBound::Following(offset) => (offset, "FOLLOWING"),
                };
                let offset = offset.as_ref().map(|it| self.as_operand(it, None)).transpose()?;
                Ok(format!(
                    "{} {word}",
                    offset.map_or("UNBOUNDED".to_owned(), |it| it.alone(self.writer.pretty))
                ))
            };
            let units = match frame.units {
                FrameUnits::Rows => "ROWS",
                FrameUnits::Range => "RANGE",
                FrameUnits::Groups => "GROUPS",
            };
            let exclusion = match frame.exclusion {
                FrameExclusion::NoOthers => "",
                FrameExclusion::CurrentRow => " EXCLUDE CURRENT ROW",
                FrameExclusion::Group => " EXCLUDE GROUP",
                FrameExclusion::Ties => " EXCLUDE TIES",
            };
            parts.push(format!(
                "{units} BETWEEN {} AND {}{exclusion}",
                bound(&frame.start)?,
                bound(&frame.end)?
            ));
        }
        Ok(format!("({})", parts.join(" ")))
    }
}

/// The calls that have syntax of their own. The parser gives such a call the schema of its function.
fn special(call: &Call, values: &[Spelled], pretty: bool) -> Option<String> {
    let (name, is_syntax) = (call.name.bare(), call.name.0.len() > 1);
    let texts = Vec::from_iter(values.iter().map(|it| it.alone(pretty)));
    let upper = name.to_ascii_uppercase();
    Some(match (name, &texts[..]) {
        (_, []) if is_value_function(name) => upper,
        (_, [precision]) if is_value_function(name) => format!("{upper}({precision})"),
        ("coalesce" | "greatest" | "least" | "nullif" | "grouping", _) => {
            format!("{upper}({})", texts.join(", "))
        }
        _ if !is_syntax => return None,
        ("extract", [_, source])
            if let Expr::Constant(Constant::String(field), _) = &call.arguments[0].value =>
        {
            let is_word = field.bytes().all(|it| it.is_ascii_lowercase());
            format!(
                "EXTRACT({} FROM {source})",
                if is_word { field.clone() } else { quote_string(field) }
            )
        }
        ("position", [within, part]) => format!("POSITION(({part}) IN ({within}))"),
        ("timezone", [_, _]) => format!(
            "({} AT TIME ZONE {})",
            values[1].operand(Form::Cast, true, pretty),
            values[0].operand(Form::Cast, true, pretty)
        ),
        ("substring", [text, from]) => format!("SUBSTRING({text} FROM {from})"),
        ("substring", [text, from, count]) if values[1].ty != Type::Text => {
            format!("SUBSTRING({text} FROM {from} FOR {count})")
        }
        ("btrim" | "ltrim" | "rtrim", [text, characters @ ..]) => {
            let side = if name == "btrim" {
                "BOTH"
            } else if name == "ltrim" {
                "LEADING"
            } else {
                "TRAILING"
            };
            format!(
                "TRIM({side}{} FROM {text})",
                String::from_iter(characters.iter().map(|it| format!(" {it}")))
            )
        }
        _ => return None,
    })
}
