//! Domains. A new constraint is tried on every stored value that has the domain.

use crate::table::default::column_default;
use std::mem::take;

use freshet_bind::{AlterStep, Assigned, Clause, Naming, RowScope};
use freshet_catalog::{Domain, DomainCheck, Item, Namespace, Object};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{Column, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::tree::{CreateDomain, DomainChange, Ident};

use crate::draft::Draft;
use crate::object::create::{claim_in_schema, create_at, make_up_name};
use crate::object::outdate_dependents;

pub fn create(
    draft: &mut Draft<'_>,
    CreateDomain { name, base, changes }: &CreateDomain,
) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Type, name)? else { return Ok(()) };
    let base = draft.column_type(base)?;
    if matches!(base.ty.element().unwrap_or(&base.ty), Type::Void | Type::Unknown | Type::Record(_))
    {
        bail!(DATATYPE_MISMATCH, "\"{}\" is not a valid base type for a domain", base.ty);
    }
    let count = |test: fn(&DomainChange) -> bool| changes.iter().filter(|it| test(it)).count();
    if count(|it| matches!(it, DomainChange::Default(_))) > 1 {
        bail!(SYNTAX_ERROR, "multiple default expressions");
    } else if count(|it| matches!(it, DomainChange::NotNull(true)))
        * count(|it| matches!(it, DomainChange::NotNull(false)))
        > 0
    {
        bail!(SYNTAX_ERROR, "conflicting NULL/NOT NULL constraints");
    }
    let beneath = base
        .domain
        .filter(|_| !draft.catalog.is_array_of_domain(&base))
        .and_then(|id| draft.catalog.get(id)?.item.domain());
    let mut domain = Domain {
        default: beneath.and_then(|it| it.default.clone()),
        base,
        is_not_null: false,
        checks: Vec::new(),
    };
    changes.iter().try_for_each(|it| change(draft, (&place.name, &mut domain), it).map(drop))?;
    create_at(draft, place, Item::Domain(Box::new(domain)))
}

fn domain_of(object: &Object) -> Result<Domain> {
    object
        .item
        .domain()
        .cloned()
        .ok_or_else(|| error!(WRONG_OBJECT_TYPE, "{} is not a domain", object.name))
}

fn position(own: &str, domain: &Domain, name: &Ident) -> Result<usize> {
    let found = domain.checks.iter().position(|it| it.name == name.value);
    found.ok_or_else(|| {
        error!(UNDEFINED_OBJECT, "constraint \"{name}\" of domain \"{own}\" does not exist")
    })
}

/// Returns whether stored values have to be checked.
fn change(
    draft: &mut Draft<'_>,
    (own, domain): (&str, &mut Domain),
    change: &DomainChange,
) -> Result<bool> {
    let is_free = |name: &str| domain.checks.iter().all(|it| it.name != name);
    let taken = |name: &Ident| {
        error!(DUPLICATE_OBJECT, "constraint \"{name}\" for domain \"{own}\" already exists")
    };
    let value = [Column { name: "value".to_owned(), ..domain.base.clone() }];
    match change {
        DomainChange::Default(default) => {
            let bind = |it| column_default(draft, &value[0], it);
            domain.default = default.as_ref().map(bind).transpose()?;
        }
        DomainChange::NotNull(is) => {
            return Ok(!std::mem::replace(&mut domain.is_not_null, *is) && *is);
        }
        DomainChange::AddCheck { name: Some(name), .. } | DomainChange::RenameCheck(_, name)
            if !is_free(&name.value) =>
        {
            return Err(taken(name));
        }
        DomainChange::AddCheck { name, condition, is_valid } => {
            let name = name
                .as_ref()
                .map_or_else(|| make_up_name((own, "", "check"), is_free), |it| it.value.clone());
            let scope = RowScope { name: "", columns: &value, object: None };
            let (condition, _) =
                draft.expression(condition, Clause::Check, Some(&scope), Assigned::Condition)?;
            domain.checks.push(DomainCheck {
                id: ObjectId(draft.new_id()),
                name,
                condition,
                is_valid: *is_valid,
                comment: None,
            });
            return Ok(*is_valid);
        }
        DomainChange::DropCheck { name, if_exists } => match position(own, domain, name) {
            Ok(at) => _ = domain.checks.remove(at),
            Err(missing) => draft.skip_or_fail(*if_exists, missing)?,
        },
        DomainChange::RenameCheck(old, new) => {
            position(own, domain, old).map(|at| domain.checks[at].name.clone_from(&new.value))?
        }
        DomainChange::Validate(name) => {
            return position(own, domain, name)
                .map(|at| !std::mem::replace(&mut domain.checks[at].is_valid, true));
        }
    }
    Ok(false)
}

pub fn alter(draft: &mut Draft<'_>, object: &Object, wanted: &DomainChange) -> Result<()> {
    let mut domain = domain_of(object)?;
    let is_stricter = change(draft, (&object.name, &mut domain), wanted)?;
    let mut named = take(&mut draft.dependencies);
    named.remove(&object.id);
    draft.change(object.id, |it| {
        (it.item, it.depends_on) = (Item::Domain(Box::new(domain)), &it.depends_on | &named)
    })?;
    let users = Vec::from_iter(draft.catalog.with_dependents(&[object.id]).iter().map(|it| it.id));
    outdate_dependents(draft, &users)?;
    for id in users.into_iter().filter(|_| is_stricter) {
        let table = draft.get(id)?;
        for (column, own) in
            table.item.columns().iter().enumerate().filter(|_| matches!(table.item, Item::Table(_)))
        {
            if draft.catalog.has_domain(own, object.id) {
                // This excludes its writers, and has later ones see the domain as it is now.
                draft.change(id, |_| {})?;
                draft.steps.push(AlterStep::RequireDomain { table: id, column });
            }
        }
    }
    Ok(())
}

pub fn comment_on_check(object: &mut Object, name: &Ident, text: Option<String>) -> Result<()> {
    let mut domain = domain_of(object)?;
    let at = position(&object.name, &domain, name)?;
    domain.checks[at].comment = text;
    object.item = Item::Domain(Box::new(domain));
    Ok(())
}

pub fn sql(naming: Naming<'_>, name: &str, domain: &Domain) -> Result<String> {
    let mut sql = format!("CREATE DOMAIN {name} AS {}", naming.column_type(&domain.base));
    sql.extend(
        domain
            .default
            .as_ref()
            .map(|it| naming.default_value(it, &[], false))
            .transpose()?
            .map(|it| format!(" DEFAULT {it}")),
    );
    sql += if domain.is_not_null { " NOT NULL" } else { "" };
    for check in &domain.checks {
        let start =
            if check.is_valid { String::new() } else { format!("; ALTER DOMAIN {name} ADD") };
        sql += &format!(
            "{start} CONSTRAINT {} {}",
            quote_identifier(&check.name),
            naming.domain_check(domain, check, false)?
        );
    }
    Ok::<_, Error>(sql)
}
