//! The parameters and the result of a routine, and PostgreSQL's rules for them.

use freshet_bind::{Assigned, Clause};
use freshet_catalog::{Catalog, Mode, Object, Routine, RoutineBody, RoutineParameter, RoutineType};
use freshet_repr::{Column, Result, Type, bail, error};
use freshet_syntax::tree::{CreateRoutine, DeclaredType, ParameterSyntax};

use crate::draft::Draft;

const MAX_ARGUMENTS: usize = 100;

pub fn bind_type(draft: &mut Draft<'_>, written: &DeclaredType) -> Result<RoutineType> {
    Ok(match draft.bind(|binder| binder.names.routine_type(written))? {
        RoutineType::Value(column) => RoutineType::Value(Column { typmod: -1, ..column }),
        pseudo => pseudo,
    })
}

pub fn bind_parameters(
    draft: &mut Draft<'_>,
    written: &[ParameterSyntax],
    is_procedure: bool,
) -> Result<Vec<RoutineParameter>> {
    let mut all = Vec::<RoutineParameter>::new();
    for ParameterSyntax { name, mode, ty, default } in written {
        let (name, mode, ty) = (
            name.as_ref().map(|it| it.value.clone()).unwrap_or_default(),
            mode.unwrap_or(Mode::In),
            bind_type(draft, ty)?,
        );
        let (is_argument, is_array) = (
            mode.is_input() || is_procedure,
            ty.value()
                .map_or(matches!(&ty, RoutineType::Pseudo(it) if it.ends_with("array")), |it| {
                    it.ty.element().is_some()
                }),
        );
        let clashes = |it: &RoutineParameter| {
            it.name == name
                && ((it.mode.is_input() && mode.is_input())
                    || (it.mode.is_output() && mode.is_output()))
        };
        let problem = if is_argument && all.iter().any(|it| it.mode == Mode::Variadic) {
            "VARIADIC parameter must be the last input parameter".to_owned()
        } else if mode == Mode::Variadic && !is_array {
            "VARIADIC parameter must be an array".to_owned()
        } else if !name.is_empty() && all.iter().any(clashes) {
            format!("parameter name \"{name}\" used more than once")
        } else if default.is_some() && !mode.is_input() {
            "only input parameters can have default values".to_owned()
        } else if default.is_none() && is_argument && all.iter().any(|it| it.default.is_some()) {
            "input parameters after one with a default value must also have defaults".to_owned()
        } else {
            if let Some((value, _)) = default {
                draft.expression(
                    value,
                    Clause::Default,
                    None,
                    ty.value().map_or(Assigned::Any, Assigned::Column),
                )?;
            }
            all.push(RoutineParameter {
                name,
                mode,
                ty,
                default: default
                    .as_ref()
                    .map(|(_, span)| draft.statement.excerpt(*span).to_owned()),
            });
            continue;
        };
        bail!(INVALID_FUNCTION_DEFINITION, "{problem}");
    }
    if all.iter().filter(|it| it.mode.is_input()).count() > MAX_ARGUMENTS {
        bail!(TOO_MANY_ARGUMENTS, "functions cannot have more than {MAX_ARGUMENTS} arguments");
    }
    Ok(all)
}

pub fn bind_result(
    draft: &mut Draft<'_>,
    written: &CreateRoutine,
    parameters: &[RoutineParameter],
) -> Result<Option<RoutineType>> {
    let outputs =
        Vec::from_iter(parameters.iter().filter(|it| it.mode.is_output()).map(|it| &it.ty));
    let implied = match outputs[..] {
        [] => None,
        [only] => Some(only.clone()),
        _ => Some(RoutineType::of(Type::any_record())),
    };
    let returns =
        match (written.returns.as_ref().map(|it| bind_type(draft, it)).transpose()?, implied) {
            _ if written.is_procedure => None,
            (Some(own), Some(implied)) if !own.is_same(&implied) => {
                let ty = draft.context().naming().routine_type(&implied);
                bail!(
                    INVALID_FUNCTION_DEFINITION,
                    "function result type must be {ty} because of OUT parameters"
                );
            }
            (None, None) => {
                bail!(INVALID_FUNCTION_DEFINITION, "function result type must be specified")
            }
            (own, implied) => own.or(implied),
        };
    outputs
        .into_iter()
        .chain(&returns)
        .try_for_each(|ty| check_determined(ty, parameters))
        .map(|()| returns)
}

/// A polymorphic result needs an argument of its family.
pub fn check_determined(ty: &RoutineType, parameters: &[RoutineParameter]) -> Result<()> {
    let family = |ty: &RoutineType| {
        if let RoutineType::Pseudo(name) = ty {
            Some(name.starts_with("anycompatible"))
        } else {
            None
        }
    };
    // An element does not say which range it is of.
    let is_range =
        |ty: &RoutineType| matches!(ty, RoutineType::Pseudo(name) if name.ends_with("range"));
    let determines =
        |own: &RoutineType| family(own) == family(ty) && (is_range(own) || !is_range(ty));
    if ty.is_polymorphic() && !parameters.iter().any(|it| it.mode.is_input() && determines(&it.ty))
    {
        return Err(error!(INVALID_FUNCTION_DEFINITION, "cannot determine result data type")
            .with_detail("A polymorphic result requires a polymorphic input of the same family."));
    }
    Ok(())
}

pub fn check_for_language(routine: &Routine) -> Result<()> {
    let is_trigger = routine.returns.as_ref().is_some_and(RoutineType::is_trigger);
    let takes = |test: &dyn Fn(&RoutineType) -> bool| routine.inputs().any(|it| test(&it.ty));
    let is_pseudo = |ty: &RoutineType| ty.is_trigger() || ty.is(&Type::Void);
    let problem = match routine.body {
        RoutineBody::Plpgsql(_) if takes(&is_pseudo) => {
            bail!(FEATURE_NOT_SUPPORTED, "PL/pgSQL functions cannot accept this pseudo-type")
        }
        RoutineBody::Plpgsql(_) if is_trigger && takes(&|_| true) => {
            "trigger functions cannot have declared arguments"
        }
        RoutineBody::Plpgsql(_) => return Ok(()),
        _ if is_trigger => "SQL functions cannot return type trigger",
        _ if takes(&|ty| is_pseudo(ty) || ty.value().is_some_and(|it| it.ty.is_any_record())) => {
            "SQL functions cannot have arguments of this pseudo-type"
        }
        RoutineBody::StandardSql(_) if takes(&RoutineType::is_polymorphic) => {
            "SQL function with unquoted function body cannot have polymorphic arguments"
        }
        _ => return Ok(()),
    };
    bail!(INVALID_FUNCTION_DEFINITION, "{problem}")
}

/// Whatever calls the routine has to stay valid.
pub fn check_replacement(catalog: &Catalog, object: &Object, new: &Routine) -> Result<()> {
    let Some(old) = object.item.routine().filter(|it| it.object_kind() == new.object_kind()) else {
        return Err(error!(WRONG_OBJECT_TYPE, "cannot change routine kind")
            .with_detail(format!("\"{}\" is another kind of routine.", object.name)));
    };
    let result = |it: &Routine| {
        let is_row = it.returns.is_none() || it.outputs().count() > 1;
        let fields = Vec::from_iter(
            it.outputs().filter(|_| is_row).map(|it| (it.name.clone(), it.ty.oid(catalog))),
        );
        (it.returns.as_ref().map(|it| it.oid(catalog)), it.returns_set, fields)
    };
    let pairs = || old.inputs().zip(new.inputs());
    let problem = if result(old) != result(new) {
        "cannot change return type of existing function".to_owned()
    } else if let Some((old, _)) =
        pairs().find(|(old, new)| !old.name.is_empty() && old.name != new.name)
    {
        format!("cannot change name of input parameter \"{}\"", old.name)
    } else if pairs().any(|(old, new)| old.default.is_some() && new.default.is_none()) {
        "cannot remove parameter defaults from existing function".to_owned()
    } else {
        return Ok(());
    };
    let word = old.object_kind().word().to_ascii_uppercase();
    Err(error!(INVALID_FUNCTION_DEFINITION, "{problem}")
        .with_hint(format!("Use DROP {word} {} first.", object.name)))
}
