//! Row policies.

use std::mem::take;

use freshet_bind::{Clause, rule_condition};
use freshet_catalog::{
    Item, Name, Namespace, Object, Policy, PolicyCommand, RowSecurity, builtin, denied,
};
use freshet_repr::{Error, ObjectId, Result, bail};
use freshet_syntax::tree::{CreatePolicy, PolicyClauses, RoleName};

use crate::draft::Draft;
use crate::object::create::{Place, create_at};
use crate::object::drop::drop_objects;
use crate::role::role_ids;

fn check_subject(on: &Object) -> Result<()> {
    match on.item {
        _ if builtin::is_system(on.id) => Err(denied(on)),
        Item::Table(_) | Item::MaterializedView(_) => Ok(()),
        _ => bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table or materialized view", on.name),
    }
}

pub fn create(draft: &mut Draft<'_>, written: &CreatePolicy) -> Result<()> {
    let (on, name) = (&draft.own_relation(&written.on)?, written.name.name.bare().to_owned());
    check_subject(on)?;
    if draft.find(Name(Namespace::Policy(on.id), name.clone())).is_some() {
        bail!(DUPLICATE_OBJECT, "policy \"{name}\" for table \"{}\" already exists", on.name);
    }
    let mut policy = Policy {
        command: written.command,
        is_permissive: written.is_permissive,
        roles: Vec::new(),
        using: None,
        check: None,
    };
    set_clauses(draft, on, &mut policy, &written.clauses)?;
    create_at(
        draft,
        Place { id: ObjectId(draft.new_id()), parent: on.id, name },
        Item::Policy(Box::new(policy)),
    )
}

pub fn alter(draft: &mut Draft<'_>, object: &Object, clauses: &PolicyClauses) -> Result<()> {
    let found = object.item.policy().cloned().zip(draft.catalog.table_of(object).cloned());
    let (mut policy, on) = found.ok_or_else(|| Error::internal("it is no policy"))?;
    set_clauses(draft, &on, &mut policy, clauses)?;
    let (item, mut named) = (Item::Policy(Box::new(policy)), take(&mut draft.dependencies));
    named.extend(item.definitions().flat_map(|it| {
        it.relations.values().map(|it| it.object).chain(it.types.values().copied())
    }));
    draft.change(object.id, |it| (it.item, it.depends_on) = (item, named))
}

fn set_clauses(
    draft: &mut Draft<'_>,
    on: &Object,
    policy: &mut Policy,
    clauses: &PolicyClauses,
) -> Result<()> {
    match policy.command {
        PolicyCommand::Select | PolicyCommand::Delete if clauses.check.is_some() => {
            bail!(SYNTAX_ERROR, "WITH CHECK cannot be applied to SELECT or DELETE")
        }
        PolicyCommand::Insert if clauses.using.is_some() => {
            bail!(SYNTAX_ERROR, "only WITH CHECK expression allowed for INSERT")
        }
        _ => {}
    }
    if let Some(roles) = &clauses.roles {
        policy.roles = if roles.iter().any(|it| matches!(it, RoleName::Public)) {
            Vec::new()
        } else {
            role_ids(draft, roles)?
        };
    }
    let from = &draft.context().naming().fully_qualified(on);
    for (span, condition) in
        [(clauses.using, &mut policy.using), (clauses.check, &mut policy.check)]
    {
        if let Some(text) = span.map(|it| draft.statement.excerpt(it)) {
            *condition =
                Some(draft.bind(|binder| rule_condition(binder, from, text, Clause::Policy))?);
        }
    }
    Ok(())
}

pub fn set_security(
    draft: &mut Draft<'_>,
    on: &Object,
    change: impl FnOnce(&mut RowSecurity),
) -> Result<()> {
    check_subject(on)?;
    let mut object = on.clone();
    change(&mut object.rights.row_security);
    draft.replace(object)
}

/// For `DROP OWNED`. A policy goes with its last role.
pub fn release_roles(
    draft: &mut Draft<'_>,
    object: &Object,
    policy: &Policy,
    roles: &[ObjectId],
) -> Result<()> {
    let roles = Vec::from_iter(policy.roles.iter().copied().filter(|it| !roles.contains(it)));
    if roles.is_empty() {
        return drop_objects(draft, &[object.id], false);
    }
    draft.change(object.id, |it| {
        it.item = Item::Policy(Box::new(Policy { roles, ..policy.clone() }))
    })
}
