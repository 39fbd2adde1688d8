//! What user types of every kind share.
//!
//! After `ALTER TYPE mood RENAME VALUE 'sad' TO 'low'`, all that has the type holds its new
//! definition. A view with `m > 'sad'` gets `'low'` in its text, and keeps its dataflow. One with
//! `m::text` gets a new plan, which takes over at the commit.

pub mod drop;

use std::sync::Arc;

use freshet_bind::{AlterStep, Naming, bind_definition, find_mentions, with_string_replaced};
use freshet_catalog::{Catalog, Item, Object, TypeReliance};
use freshet_expr::Scalar;
use freshet_repr::{Arena, Error, Result, TimeZone, Type, UserKind, UserType, codec, error};

use crate::draft::Draft;
use crate::enum_type;
use crate::pinned_plan::repin;

pub fn sql(naming: Naming<'_>, name: &str, ty: &UserType) -> String {
    match &ty.kind {
        UserKind::Enum(ty) => enum_type::sql(name, ty),
        UserKind::Composite(fields) | UserKind::Row(fields) => {
            crate::composite::sql(naming, name, fields)
        }
    }
}

/// For a change after which every stored value is still one of the type.
pub fn redefine(
    draft: &mut Draft<'_>,
    object: &Object,
    change: impl FnOnce(&mut UserType),
) -> Result<()> {
    let old = object.item.user_type().ok_or_else(|| Error::internal("it is no type"))?;
    let mut new = UserType::clone(old);
    change(&mut new);
    let (new, before) = (Arc::new(new), draft.catalog.clone());
    let users = Vec::from_iter(before.with_dependents(&[old.id]).into_iter().rev());
    draft.reads.depended_on.extend(users.iter().map(|user| user.id));
    draft.change(old.id, |it| it.item = Item::Type(Arc::clone(&new)))?;
    for user in &users {
        match draft.catalog.relinked(user, old.id)? {
            Some(relinked) => draft.change(user.id, |it| it.item = relinked.item)?,
            None if user.item.definitions().next().is_some() => draft.change(user.id, |_| {})?,
            None => {}
        }
    }
    if !old.writes_like(&new) {
        for user in &users {
            if kept_text(user).outdated_in(&draft.catalog).is_some() {
                return Err(relied_on(old, user));
            }
            respell_constants(draft, user, [old, &new])?;
        }
    }
    users.iter().try_for_each(|user| replan_if_outdated(draft, &before, user))
}

fn relied_on(ty: &UserType, user: &Object) -> Error {
    let (ty, kind, name) = (&ty.name, user.item.kind(), &user.name);
    error!(
        DEPENDENT_OBJECTS_STILL_EXIST,
        "cannot alter type {ty} because {kind} {name} relies on the text of its values"
    )
    .with_hint(format!("Drop the {kind}, alter the type and create the {kind} again."))
}

/// Text that lies where no dataflow could correct it: in a topic, or in a key or generated column of
/// the time when those needed not be immutable.
fn kept_text(user: &Object) -> TypeReliance {
    let (mut reliance, mut expressions) = (TypeReliance::default(), Vec::<&Scalar>::new());
    if let Item::Sink(sink) = &user.item {
        reliance.add_columns(&sink.value.columns);
    } else if let Item::UniqueKey(unique) = &user.item {
        expressions.extend(unique.key.iter().chain(&unique.form.predicate));
    } else if let Item::Table(table) = &user.item {
        expressions.extend(table.partitioning.iter().flat_map(|it| &it.key));
        expressions.extend(table.generated_columns().map(|(_, value)| value));
    }
    expressions.into_iter().for_each(|it| reliance.add_expression(it));
    reliance
}

/// In the text of a view. Binding finds each place, as a constant that has become invalid.
fn respell_constants(
    draft: &mut Draft<'_>,
    view: &Object,
    definitions: [&Arc<UserType>; 2],
) -> Result<()> {
    let plain = definitions.map(|it| Type::User(Arc::clone(it)));
    let (arrays, arena) = (plain.clone().map(Type::array_of), Arena::new());
    let respell = |text: &str| {
        [&plain, &arrays].into_iter().find_map(|types| {
            let value = codec::parse_text(text, &types[0], &TimeZone::UTC, &arena).ok()?;
            let [old, new] = types.each_ref().map(|ty| {
                let mut text = String::new();
                codec::write_text(value, ty, &TimeZone::UTC, &mut text).ok().map(|()| text)
            });
            new.filter(|new| Some(new) != old.as_ref())
        })
    };
    loop {
        draft.session.context.check_interrupt()?;
        let object = draft.get(view.id)?;
        let invalid = object
            .item
            .definitions()
            .enumerate()
            .find_map(|(at, it)| Some((at, &it.sql, find_mentions(&draft.catalog, it).err()?)));
        let Some((at, sql, invalid)) = invalid else { return Ok(()) };
        let sql = with_string_replaced(sql, invalid.position.unwrap_or(0), respell)?;
        let sql = sql.ok_or_else(|| relied_on(definitions[0], view))?;
        draft.change(view.id, |it| {
            it.item.definitions_mut().nth(at).into_iter().for_each(|it| it.sql.clone_from(&sql))
        })?;
    }
}

/// No dataflow runs the new plan ahead of the commit, since it would import outdated indexes.
fn replan_if_outdated(draft: &mut Draft<'_>, before: &Catalog, user: &Object) -> Result<()> {
    let computed = if let Item::MaterializedView(view) = &user.item {
        before.owner_of(view.view.collection)
    } else {
        let indexed = user.item.indexed().and_then(|on| before.owner_of(on));
        indexed.filter(|it| matches!(it.item, Item::View(_)))
    };
    let Some((computed, view)) = computed.and_then(|it| Some((it.id, it.item.view()?))) else {
        return Ok(());
    };
    let (mut reliance, now) = (TypeReliance::default(), draft.get(user.id)?);
    reliance.add_query(&bind_definition(before, view.collection)?);
    if reliance.outdated_in(&draft.catalog).is_some() && !now.item.is_repinned(&user.item) {
        repin(draft, &now)?;
        draft.steps.push(AlterStep::Redefine(computed));
    }
    Ok(())
}
