//! The definitions of users' routines and domains, as PostgreSQL spells them.

use freshet_catalog::{
    Domain, DomainCheck, Mode, Object, Routine, RoutineBody, RoutineParameter, RoutineTraits,
    RoutineType, UserAggregate,
};
use freshet_expr::Volatility;
use freshet_repr::quote::{quote_identifier, quote_string};
use freshet_repr::{Column, ObjectId, Result};

use super::Naming;
use crate::names::registry::split_names;

/// The settings whose values are lists of names.
const LISTS: [&str; 1] = ["search_path"];

impl Naming<'_> {
    pub fn routine_type(&self, ty: &RoutineType) -> String {
        self.type_name(ty.oid(self.catalog)).unwrap_or_default()
    }

    /// As a `regprocedure`.
    pub fn signature(&self, object: &Object) -> String {
        let inputs = object.item.routine().into_iter().flat_map(Routine::inputs);
        format!(
            "{}({})",
            self.qualified(object),
            Vec::from_iter(inputs.map(|it| self.routine_type(&it.ty))).join(",")
        )
    }

    fn parameter(&self, parameter: &RoutineParameter) -> String {
        let name = if parameter.name.is_empty() {
            String::new()
        } else {
            format!("{} ", quote_identifier(&parameter.name))
        };
        name + &self.routine_type(&parameter.ty)
    }

    pub fn routine_arguments(
        &self,
        object: &Object,
        routine: &Routine,
        with_defaults: bool,
    ) -> String {
        let spell = |parameter: &RoutineParameter| {
            let mode = match parameter.mode {
                Mode::In if routine.returns.is_none() => "IN ",
                Mode::In | Mode::Table => "",
                Mode::Out => "OUT ",
                Mode::InOut => "INOUT ",
                Mode::Variadic => "VARIADIC ",
            };
            let default = with_defaults
                .then(|| self.parameter_default((object, routine), parameter))
                .flatten()
                .map(|it| format!(" DEFAULT {it}"));
            format!("{mode}{}{}", self.parameter(parameter), default.unwrap_or_default())
        };
        Vec::from_iter(routine.parameters.iter().filter(|it| it.mode != Mode::Table).map(spell))
            .join(", ")
    }

    pub fn routine_result(&self, routine: &Routine) -> Option<String> {
        let columns = Vec::from_iter(
            routine
                .parameters
                .iter()
                .filter(|it| it.mode == Mode::Table)
                .map(|it| self.parameter(it)),
        );
        let ty = self.routine_type(routine.returns.as_ref()?);
        Some(match (columns.is_empty(), routine.returns_set) {
            (false, _) => format!("TABLE({})", columns.join(", ")),
            (true, true) => format!("SETOF {ty}"),
            (true, false) => ty,
        })
    }

    /// `pg_get_functiondef`.
    pub fn routine_sql(&self, object: &Object, routine: &Routine) -> String {
        let (name, arguments) =
            (self.fully_qualified(object), self.routine_arguments(object, routine, true));
        let word = routine.object_kind().word();
        if let RoutineBody::Aggregate(aggregate) = &routine.body {
            return self.aggregate_sql(
                &name,
                if arguments.is_empty() { "*" } else { &arguments },
                aggregate,
            );
        }
        let mut sql =
            format!("CREATE OR REPLACE {} {name}({arguments})\n", word.to_ascii_uppercase());
        sql.extend(self.routine_result(routine).map(|it| format!(" RETURNS {it}\n")));
        sql += &format!(" LANGUAGE {}\n", routine.language());
        let RoutineTraits {
            volatility,
            is_strict,
            is_security_definer,
            is_leakproof,
            parallel,
            cost,
            rows,
            settings,
        } = &routine.traits;
        let words = [
            (*volatility == Volatility::Immutable).then(|| "IMMUTABLE".to_owned()),
            (*volatility == Volatility::Stable).then(|| "STABLE".to_owned()),
            (parallel != "unsafe").then(|| format!("PARALLEL {}", parallel.to_ascii_uppercase())),
            is_strict.then(|| "STRICT".to_owned()),
            is_security_definer.then(|| "SECURITY DEFINER".to_owned()),
            is_leakproof.then(|| "LEAKPROOF".to_owned()),
            cost.filter(|it| *it != 100.0).map(|it| format!("COST {it}")),
            rows.filter(|it| *it != 1000.0).map(|it| format!("ROWS {it}")),
        ];
        let words = Vec::from_iter(words.into_iter().flatten()).join(" ");
        sql.extend((!words.is_empty()).then(|| format!(" {words}\n")));
        for (name, value) in settings {
            let values = LISTS.contains(&&**name).then(|| split_names(value, ',').ok()).flatten();
            let values = Vec::from_iter(
                values
                    .unwrap_or_else(|| vec![value.trim_matches('"').to_owned()])
                    .iter()
                    .map(|it| quote_string(it)),
            );
            sql += &format!(" SET {} TO {}\n", quote_identifier(name), values.join(", "));
        }
        if let RoutineBody::StandardSql(_) = &routine.body {
            return format!("{sql}{}\n", self.standard_body(object, routine));
        }
        let mut quote = format!("${word}");
        while routine.text().contains(&quote) {
            quote.push('x');
        }
        format!("{sql}AS {quote}${}{quote}$\n", routine.text())
    }

    fn aggregate_sql(&self, name: &str, arguments: &str, aggregate: &UserAggregate) -> String {
        let function = |(name, id): &(String, Option<ObjectId>)| {
            id.and_then(|id| self.catalog.get(id))
                .map_or_else(|| quote_identifier(name).into_owned(), |it| self.qualified(it))
        };
        let options = [
            Some(format!(
                "SFUNC = {}, STYPE = {}",
                function(&aggregate.step),
                self.routine_type(&aggregate.state)
            )),
            aggregate.finish.as_ref().map(|it| format!("FINALFUNC = {}", function(it))),
            aggregate.initial.as_ref().map(|it| format!("INITCOND = {}", quote_string(it))),
        ];
        format!(
            "CREATE AGGREGATE {name}({arguments}) ({})",
            Vec::from_iter(options.into_iter().flatten()).join(", ")
        )
    }

    /// `pg_get_constraintdef`.
    pub fn domain_check(
        &self,
        domain: &Domain,
        check: &DomainCheck,
        pretty: bool,
    ) -> Result<String> {
        const VALUE: &str = "\0";
        let condition = self.expression(
            &check.condition,
            &[Column { name: VALUE.to_owned(), ..domain.base.clone() }],
            pretty,
        )?;
        let condition = condition.replace(&*quote_identifier(VALUE), "VALUE");
        Ok(format!("CHECK ({condition}){}", if check.is_valid { "" } else { " NOT VALID" }))
    }
}
