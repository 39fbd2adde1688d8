//! What `CREATE FUNCTION` checks of a body, without running it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use freshet_bind::{BindContext, fit_columns, plain_columns};
use freshet_catalog::{Routine, RoutineBody, RoutineType, builtin};
use freshet_repr::{Column, Datum, Error, ObjectId, Result, Type, bail};
use freshet_syntax::tree::Syntax;

use crate::instance::declared_types;
use crate::program::{Action, Program};
use crate::run::{Scope, Value};

/// Returns the objects that the statements of an SQL function name.
pub fn validate(
    name: &str,
    routine: &Routine,
    context: &BindContext<'_>,
) -> Result<BTreeSet<ObjectId>> {
    let (program, catalog) = (Program::of_routine(name, routine)?, context.catalog);
    let column = |name: &str, ty: &RoutineType| match ty.value() {
        Some(column) => {
            Column { name: name.to_owned(), ty: catalog.present_type(&column.ty), ..column.clone() }
        }
        None => Column::new(name, Type::Unknown),
    };
    let parameters = Vec::from_iter(routine.parameters.iter().map(|it| column(&it.name, &it.ty)));
    let outputs = Vec::from_iter(program.outputs.iter().map(|id| parameters[*id].clone()));
    let returns = match &routine.returns {
        Some(ty) if outputs.len() < 2 => column("", ty),
        Some(_) | None => Column::new("", Type::Record(outputs.into())),
    };
    let (declared, mut named) =
        (declared_types(&program, (&parameters, &returns), context)?, BTreeSet::new());
    if let Some(id) = program.diagnosed.iter().find(|id| declared[**id].ty.is_record()) {
        bail!(SYNTAX_ERROR, "\"{}\" is not a scalar variable", program.variables[*id].name);
    }
    if !program.is_sql || routine.parameters.iter().any(|it| it.ty.is_polymorphic()) {
        return Ok(named);
    }
    let values = Vec::from_iter(declared.iter().map(|it| Value::new(Datum::Null, it.ty.clone())));
    let is_standard = matches!(routine.body, RoutineBody::StandardSql(_));
    for step in &program.body.steps {
        let (Action::Result(sql) | Action::Perform(sql)) = &step.action else { continue };
        let statement = sql.statement.as_ref().map_err(Clone::clone)?;
        if !matches!(
            *statement.syntax,
            Syntax::Select { .. }
                | Syntax::Insert(_)
                | Syntax::Modify(_)
                | Syntax::Merge(_)
                | Syntax::With(_)
                | Syntax::Call(_)
        ) {
            if is_standard {
                return Err(Error::unsupported(
                    "a utility statement in an unquoted SQL function body",
                ));
            } else if let Action::Result(_) = step.action
                && !matches!(*statement.syntax, Syntax::Session(_) | Syntax::Explain { .. })
            {
                fit_columns(catalog, None, &returns)?;
            }
            continue;
        }
        let references = RefCell::default();
        let scope = Scope {
            program: &program,
            names: sql.scope,
            values: &values,
            declared: &declared,
            references: &references,
            trigger: None,
        };
        let context =
            BindContext { variables: Some(&scope), role: builtin::SUPERUSER_ID, ..*context };
        let (bound, dependencies) =
            freshet_bind::bind_naming(statement, &statement.syntax, None, &context)
                .map_err(|it| it.within(format_args!("SQL function \"{name}\"")))?;
        if matches!(*statement.syntax, Syntax::Call(_)) && bound.columns.is_some() {
            return Err(Error::unsupported(
                "calling a procedure with output arguments in an SQL function",
            ));
        }
        named.extend(dependencies);
        if let Action::Result(_) = step.action {
            fit_columns(catalog, bound.columns.map(plain_columns).as_deref(), &returns)?;
        }
    }
    if program.body.steps.is_empty()
        && routine.returns.as_ref().is_some_and(|it| !it.is(&Type::Void))
    {
        fit_columns(catalog, None, &returns)?;
    }
    Ok(named)
}
