//! `CREATE AGGREGATE`, out of a function for each row and one for the end.

use freshet_catalog::{Routine, RoutineBody, RoutineTraits, RoutineType, UserAggregate};
use freshet_expr::Volatility;
use freshet_repr::{Arena, Error, Result, Type, bail, codec, error};
use freshet_syntax::tree::{CreateAggregate, ObjectName};

use super::signature::{bind_parameters, bind_type, check_determined};
use super::store;
use crate::draft::Draft;

/// Some type that it could be, by which to choose the functions.
fn example(ty: &RoutineType) -> Type {
    match ty {
        RoutineType::Value(column) => column.ty.clone(),
        RoutineType::Pseudo(name) if name.ends_with("array") && name != "anynonarray" => {
            Type::array_of(Type::Int4)
        }
        RoutineType::Pseudo(_) => Type::Int4,
    }
}

pub fn create(draft: &mut Draft<'_>, written: &CreateAggregate) -> Result<()> {
    let missing = |word| error!(INVALID_FUNCTION_DEFINITION, "aggregate {word} must be specified");
    let (state, step) = (
        written.state.as_ref().ok_or_else(|| missing("stype"))?,
        written.step.as_ref().ok_or_else(|| missing("sfunc"))?,
    );
    let (parameters, state) =
        (bind_parameters(draft, &written.parameters, false)?, bind_type(draft, state)?);
    if parameters.iter().any(|it| it.mode.is_output()) {
        bail!(FEATURE_NOT_SUPPORTED, "aggregates cannot have output arguments");
    }
    check_determined(&state, &parameters)?;
    let types =
        Vec::from_iter([&state].into_iter().chain(parameters.iter().map(|it| &it.ty)).map(example));
    let mut find = |name: &ObjectName, types: &[Type]| {
        let (id, returns, is_strict) = draft.bind(|binder| binder.support_function(name, types))?;
        Ok::<_, Error>(((name.bare().to_owned(), id), returns, is_strict))
    };
    let ((step, stepped, is_strict), finish) =
        (find(step, &types)?, written.finish.as_ref().map(|it| find(it, &types[..1])).transpose()?);
    if stepped.oid() != types[0].oid() {
        bail!(
            DATATYPE_MISMATCH,
            "return type of transition function {} is not {}",
            step.0,
            types[0]
        );
    } else if is_strict && written.initial.is_none() && types.get(1) != types.first() {
        bail!(
            INVALID_FUNCTION_DEFINITION,
            "must not omit initial value when transition function is strict and transition type is not compatible with input type"
        );
    }
    if let Some((text, column)) = written.initial.as_ref().zip(state.value()) {
        codec::parse_text(text, &column.ty, &draft.session.context, &Arena::new())?;
    }
    let returns = match &finish {
        None => state.clone(),
        Some(((_, Some(id)), ty, _)) => {
            let declared = draft.get(*id)?.item.routine().and_then(|it| it.returns.clone());
            declared
                .filter(|it| state.is_polymorphic() || !it.is_polymorphic())
                .unwrap_or_else(|| RoutineType::of(ty.clone()))
        }
        Some(_) if state.is_polymorphic() => {
            return Err(Error::unsupported("a built-in FINALFUNC over a polymorphic state"));
        }
        Some((_, ty, _)) => RoutineType::of(ty.clone()),
    };
    let aggregate = UserAggregate {
        step,
        finish: finish.map(|it| it.0),
        state,
        initial: written.initial.clone(),
    };
    let mut traits =
        RoutineTraits { volatility: Volatility::Immutable, ..RoutineTraits::default() };
    traits.parallel = written.parallel.clone().unwrap_or(traits.parallel);
    let (body, search_path) =
        (RoutineBody::Aggregate(Box::new(aggregate)), draft.session.search_path.to_vec());
    let routine = Routine {
        parameters,
        returns: Some(returns),
        returns_set: false,
        body,
        traits,
        search_path,
    };
    store(draft, &written.name.name, routine, written.or_replace).map(drop)
}
