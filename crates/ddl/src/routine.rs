//! Functions and procedures.
//!
//! A body is kept as text, and finds its names when it runs. So a routine depends only on the types of its
//! signature and on what its defaults name, unless its body has the standard form.

pub mod aggregate;
mod signature;

use std::collections::HashSet;
use std::mem::{discriminant, take};

use freshet_bind::{BindContext, split_names};
use freshet_catalog::{Item, Name, Namespace, Object, Routine, RoutineBody, RoutineTraits};
use freshet_repr::{Error, ObjectId, Result, bail, error};
use freshet_syntax::tree::{CreateRoutine, ObjectName, RoutineOption};

use self::signature::{bind_parameters, bind_result, check_replacement};
use crate::draft::Draft;
use crate::object::create::{Place, create_at};
use crate::object::{describe, outdate_dependents};
use crate::schema::creation_target;

pub fn create(draft: &mut Draft<'_>, written: &CreateRoutine) -> Result<()> {
    let (body, parameters) = (
        body_of(draft, written)?,
        bind_parameters(draft, &written.parameters, written.is_procedure)?,
    );
    let returns = bind_result(draft, written, &parameters)?;
    let mut routine = Routine {
        parameters,
        returns,
        returns_set: written.returns_set,
        body,
        traits: RoutineTraits::default(),
        search_path: draft.session.search_path.to_vec(),
    };
    set_options(draft, &mut routine, &written.options)?;
    signature::check_for_language(&routine)?;
    let id = store(draft, &written.name.name, routine.clone(), written.or_replace)?;
    let is_standard = matches!(routine.body, RoutineBody::StandardSql(_));
    if !is_standard
        && draft.session.context.setting("check_function_bodies")?.as_deref() == Some("off")
    {
        return Ok(());
    }
    // It may call itself, so it has to exist by now.
    let (object, context) =
        (draft.get(id)?, BindContext { search_path: &routine.search_path, ..draft.context() });
    let mut named = freshet_plpgsql::validate(&object.name, &routine, &context)?;
    named.remove(&id);
    if is_standard && !named.is_empty() {
        draft.replace(Object {
            depends_on: &object.depends_on | &named,
            ..Object::clone(&object)
        })?;
    }
    Ok(())
}

fn body_of(draft: &Draft<'_>, written: &CreateRoutine) -> Result<RoutineBody> {
    Ok(match (written.language.as_deref(), &written.body, written.standard_body) {
        (None | Some("sql"), None, Some(span)) => {
            RoutineBody::StandardSql(draft.statement.excerpt(span).to_owned())
        }
        (None, ..) => bail!(INVALID_FUNCTION_DEFINITION, "no language specified"),
        (Some(language @ ("c" | "internal")), ..) => {
            return Err(Error::unsupported(format!("LANGUAGE {language}")));
        }
        (Some(language), ..) if !["sql", "plpgsql"].contains(&language) => {
            bail!(UNDEFINED_OBJECT, "language \"{language}\" does not exist")
        }
        (_, Some(_), Some(_)) => {
            bail!(INVALID_FUNCTION_DEFINITION, "duplicate function body specified")
        }
        (_, None, Some(_)) => bail!(
            INVALID_FUNCTION_DEFINITION,
            "inline SQL function body only valid for language SQL"
        ),
        (_, None, None) => bail!(INVALID_FUNCTION_DEFINITION, "no function body specified"),
        (Some("sql"), Some(text), None) => RoutineBody::Sql(text.clone()),
        (_, Some(text), None) => RoutineBody::Plpgsql(text.clone()),
    })
}

/// Creates the routine, or gives its definition to the one with its name and arguments.
fn store(
    draft: &mut Draft<'_>,
    name: &ObjectName,
    routine: Routine,
    or_replace: bool,
) -> Result<ObjectId> {
    let depends_on = take(&mut draft.dependencies);
    let target = creation_target(draft, name, false)?;
    let full_name = Name(Namespace::Routine(target.schema), routine.unique_name(&target.name));
    let found = draft.find(full_name.clone());
    draft.dependencies = depends_on;
    let Some(old) = found else {
        let id = ObjectId(draft.new_id());
        return create_at(
            draft,
            Place { id, parent: target.schema, name: target.name },
            Item::Routine(Box::new(routine)),
        )
        .map(|()| id);
    };
    if !or_replace {
        return Err(full_name.0.taken(&full_name.1));
    }
    draft.authority.require_owner(&old)?;
    check_replacement(&draft.catalog, &old, &routine)?;
    let (create_sql, mut depends_on) =
        (draft.statement.text().to_owned(), take(&mut draft.dependencies));
    depends_on.remove(&old.id);
    redefine(
        draft,
        &old,
        Object {
            create_sql,
            depends_on,
            item: Item::Routine(Box::new(routine)),
            ..Object::clone(&old)
        },
    )
    .map(|()| old.id)
}

/// Stored keys were computed by the old body, and would no longer be found.
fn redefine(draft: &mut Draft<'_>, old: &Object, new: Object) -> Result<()> {
    let meaning = |it: &Object| {
        it.item.routine().map(|it| (it.body.clone(), it.traits.is_strict, it.traits.volatility))
    };
    for user in draft.dependents(old.id).iter().filter(|_| meaning(old) != meaning(&new)) {
        let mut is_keyed = user.item.indexed().is_some();
        for part in user.item.partitioning().into_iter().flat_map(|it| &it.key) {
            part.visit_user_routines(&mut |_, it| {
                is_keyed |= it.package.iter().any(|it| it.objects.contains(&old.id))
            });
        }
        if is_keyed {
            let (function, user) = (describe(draft, old), describe(draft, user));
            return Err(error!(
                FEATURE_NOT_SUPPORTED,
                "cannot change {function} while {user} keeps its results"
            )
            .with_hint(format!(
                "Drop {user}, change the function and create it again, in one transaction."
            )));
        }
    }
    draft.replace(new)?;
    outdate_dependents(draft, &[old.id])
}

pub fn alter(draft: &mut Draft<'_>, object: &Object, options: &[RoutineOption]) -> Result<()> {
    let routine = object.item.routine().filter(|it| !matches!(it.body, RoutineBody::Aggregate(_)));
    let mut routine = routine
        .ok_or_else(|| error!(WRONG_OBJECT_TYPE, "\"{}\" is an aggregate function", object.name))?
        .clone();
    set_options(draft, &mut routine, options)?;
    redefine(
        draft,
        object,
        Object {
            create_sql: String::new(),
            item: Item::Routine(Box::new(routine)),
            ..object.clone()
        },
    )
}

fn set_options(draft: &Draft<'_>, routine: &mut Routine, options: &[RoutineOption]) -> Result<()> {
    use RoutineOption::{
        Cost, CurrentSetting, Leakproof, Parallel, Rows, SecurityDefiner, Setting, Strict,
        Volatility,
    };
    let (traits, mut seen) = (&mut routine.traits, HashSet::new());
    for option in options {
        let is_setting = matches!(option, Setting(..) | CurrentSetting(_));
        if !is_setting && !matches!(option, SecurityDefiner(_)) && routine.returns.is_none() {
            bail!(INVALID_FUNCTION_DEFINITION, "invalid attribute in procedure definition");
        } else if !is_setting && !seen.insert(discriminant(option)) {
            bail!(SYNTAX_ERROR, "conflicting or redundant options");
        }
        match option {
            Volatility(volatility) => traits.volatility = *volatility,
            Strict(is) => traits.is_strict = *is,
            SecurityDefiner(is) => traits.is_security_definer = *is,
            Leakproof(true) => draft
                .authority
                .require_superuser("define a leakproof function")
                .map(|()| traits.is_leakproof = true)?,
            Leakproof(false) => traits.is_leakproof = false,
            Parallel(word) => traits.parallel.clone_from(word),
            Cost(number) | Rows(number) if *number <= 0.0 => {
                bail!(INVALID_PARAMETER_VALUE, "COST and ROWS must be positive")
            }
            Cost(cost) => traits.cost = Some(*cost),
            Rows(rows) if routine.returns_set => traits.rows = Some(*rows),
            Rows(_) => bail!(
                INVALID_PARAMETER_VALUE,
                "ROWS is not applicable when function does not return a set"
            ),
            Setting(None, _) => traits.settings.clear(),
            Setting(Some(name), _) | CurrentSetting(name) => {
                let values = if let Setting(_, values) = option {
                    Some(&values[..]).filter(|it| !it.is_empty())
                } else {
                    Some(&[][..])
                };
                let value =
                    values.map(|it| draft.session.context.lasting_setting(name, it)).transpose()?;
                traits.settings.retain(|(own, _)| !own.eq_ignore_ascii_case(name));
                traits.settings.extend(value.map(|value| (name.clone(), value)));
            }
        }
    }
    if let Some((_, path)) = traits.settings.iter().find(|(name, _)| name == "search_path") {
        routine.search_path = split_names(path, ',').unwrap_or_default();
    }
    Ok(())
}
