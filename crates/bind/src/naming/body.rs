//! The standard body of a routine and the defaults of its parameters, in their normal form.

use freshet_catalog::{Object, Routine, RoutineParameter, builtin};
use freshet_expr::FixedContext;
use freshet_repr::{Column, Error, Result, TimeZone};
use freshet_syntax::tree::Ident;
use freshet_syntax::{Statement, parse, parse_standard_body};

use super::Naming;
use super::query::{QueryWriter, laid_out};
use crate::statement::bind_mentioning;
use crate::{BindContext, Command, Precedence, Variable, Variables};

struct Parameters<'a>(&'a Object, &'a Routine);

impl Variables for Parameters<'_> {
    fn named(&self, parts: &[Ident]) -> Result<Option<Variable>> {
        let used = if parts.len() > 1 && parts[0].value == self.0.name { 2 } else { 1 };
        let name = &parts[used - 1].value;
        let found = self
            .1
            .arguments()
            .enumerate()
            .find(|(at, it)| it.name == *name || *name == format!("${}", at + 1));
        Ok(found.and_then(|(parameter, it)| {
            Some(Variable { parameter, column: Column::clone(it.ty.value()?), parts: used })
        }))
    }

    fn precedence(&self) -> Precedence {
        Precedence::Column
    }
}

impl Naming<'_> {
    fn normal(
        &self,
        (object, routine): (&Object, &Routine),
        statement: &Statement,
        write: impl FnOnce(&mut QueryWriter<'_>, Option<&Object>) -> Result<String>,
    ) -> Result<String> {
        let context = BindContext {
            catalog: self.catalog,
            database: self.database,
            role: builtin::SUPERUSER_ID,
            session_role: builtin::SUPERUSER_ID,
            search_path: &routine.search_path,
            cluster: builtin::DEFAULT_CLUSTER,
            context: &FixedContext::default(),
            new_id: &|| 0,
            upstreams: None,
            contents: &(),
            variables: Some(&Parameters(object, routine)),
            cursors: None,
        };
        let (command, mentions) = bind_mentioning(statement, &context)?;
        let mut writer = QueryWriter::new(self, &mentions, TimeZone::UTC, false);
        writer.routine = Some((object, routine));
        write(
            &mut writer,
            if let Command::Write(write) = &command { Some(&write.table) } else { None },
        )
        .map(|it| laid_out(&it))
    }

    /// `pg_get_function_sqlbody`. One without a normal form is given as it was written.
    pub fn standard_body(&self, object: &Object, routine: &Routine) -> String {
        let text = routine.text();
        let spell = || {
            let statements = parse_standard_body(text)?;
            if !text.get(..5).is_some_and(|it| it.eq_ignore_ascii_case("begin")) {
                let value = |it: &Statement| {
                    self.normal((object, routine), it, |writer, _| writer.returned(&it.syntax))
                };
                return statements.iter().map(|it| Ok(format!("RETURN {}", value(it)?))).collect();
            }
            let each = |it: &Statement| {
                // The parser has put `SELECT` in the place of `RETURN`.
                let value = it
                    .text()
                    .strip_prefix("SELECT")
                    .map(|rest| format!("return{rest}").to_ascii_lowercase());
                let is_return = value.is_some_and(|it| text.to_ascii_lowercase().contains(&it));
                let sql = self.normal((object, routine), it, |writer, table| {
                    if is_return {
                        Ok(format!(" RETURN {}", writer.returned(&it.syntax)?))
                    } else {
                        writer.statement(&it.syntax, table)
                    }
                })?;
                Ok::<_, Error>(format!("{sql};\n"))
            };
            Ok::<_, Error>(format!(
                "BEGIN ATOMIC\n{}END",
                statements.iter().map(each).collect::<Result<String>>()?
            ))
        };
        spell().unwrap_or_else(|_| text.to_owned())
    }

    pub fn parameter_default(
        &self,
        (object, routine): (&Object, &Routine),
        parameter: &RoutineParameter,
    ) -> Option<String> {
        let text = parameter.default.as_ref()?;
        let spell = |statement: &Statement| {
            self.normal((object, routine), statement, |writer, _| {
                writer.default(&statement.syntax, parameter.ty.value().map(|it| &it.ty))
            })
        };
        parse(&format!("SELECT {text}"))
            .ok()
            .and_then(|it| spell(it.first()?).ok())
            .or_else(|| Some(text.clone()))
    }
}
