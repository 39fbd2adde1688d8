//! `DROP`, and what goes along.
//!
//! `DROP TABLE t` takes the table's indexes unasked. A view on it is a [`Cascaded`] object: the
//! statement fails and lists it, or with `CASCADE` drops it and says so.

use std::collections::BTreeSet;

use freshet_bind::object::{check_kind, denied, with_article};
use freshet_catalog::source::Origin;
use freshet_catalog::{Catalog, Item, Object, ObjectKind, Operation, builtin};
use freshet_repr::{Error, ObjectId, Result, error};
use freshet_syntax::tree::Subject;

use crate::draft::Draft;
use crate::object::{command_tag, describe, describe_column};
use crate::{cluster, extension, index, materialized_view, sequence, source, user_type};

/// How many dependents a message lists.
const MAX_LISTED: usize = 100;

/// An object that goes only with `CASCADE`, and the one that takes it along.
struct Cascaded<'a> {
    object: &'a Object,
    cause: &'a Object,
}

/// In the order in which PostgreSQL lists them. An index, constraint, owned sequence, partition or
/// subsource goes with its relation unasked.
fn cascaded_objects<'a>(
    catalog: &'a Catalog,
    roots: &[ObjectId],
    doomed: &BTreeSet<ObjectId>,
) -> Vec<Cascaded<'a>> {
    let goes_unasked = |object: &Object| {
        let on = object.item.indexed().and_then(|on| Some(catalog.owner_of(on)?.id));
        let subsource = object.item.origin().filter(|it| it.kind() == "subsource");
        let owner = on.or(object.attached_to().next()).or(subsource.and_then(Origin::source));
        let owner = owner.or(object.item.partition().map(|it| it.parent));
        let publication = object.item.publication_member().map(|it| it.publication);
        owner.into_iter().chain(publication).any(|owner| doomed.contains(&owner))
    };
    let mut seen = BTreeSet::from_iter(roots.iter().copied());
    let mut found = Vec::new();
    // Each entry is an object, its cause, and whether its own dependents are done.
    let mut stack: Vec<(&Object, Option<&Object>, bool)> =
        roots.iter().rev().filter_map(|id| Some((&**catalog.get(*id)?, None, false))).collect();
    while let Some((object, cause, is_expanded)) = stack.pop() {
        if is_expanded {
            found.extend(
                cause.filter(|_| !goes_unasked(object)).map(|cause| Cascaded { object, cause }),
            );
        } else if cause.is_none() || seen.insert(object.id) {
            stack.push((object, cause, true));
            let group = object.item.group().iter().filter_map(|id| catalog.get(*id));
            let next = catalog.bound_to(object).chain(group);
            stack.extend(next.map(|next| (&**next, Some(object), false)));
            if matches!(object.item, Item::Sequence(_) | Item::Routine(_)) {
                let users = catalog.dependents(object.id).filter(|it| !doomed.contains(&it.id));
                stack.extend(users.map(|table| (&**table, Some(object), true)));
            }
        }
    }
    found.reverse();
    found
}

pub fn listing(lines: impl ExactSizeIterator<Item = String>) -> String {
    let unlisted = lines.len().saturating_sub(MAX_LISTED);
    let more = (unlisted > 0).then(|| format!("and {unlisted} more"));
    lines.take(MAX_LISTED).chain(more).collect::<Vec<_>>().join("\n")
}

pub fn drop_named(
    draft: &mut Draft<'_>,
    kind: ObjectKind,
    names: &[Subject],
    if_exists: bool,
    cascade: bool,
) -> Result<()> {
    let mut roots = Vec::new();
    for name in names {
        if kind == ObjectKind::Type {
            user_type::drop::refuse_builtin(name)?;
        }
        match draft.bind(|binder| binder.names.look_up_subject(kind, name))? {
            Ok(object) => {
                check_droppable(draft, &object, kind)?;
                if kind == ObjectKind::Extension {
                    extension::drop_users(draft, &object, cascade)?;
                }
                roots.push(object.id);
                roots.extend(draft.catalog.heirs(&object).iter().map(|it| it.id));
            }
            Err(missing) => draft.skip_or_fail(if_exists, missing)?,
        }
    }
    if cascade {
        user_type::drop::drop_columns(draft, &roots)?;
    }
    drop_objects(draft, &roots, cascade)
}

fn check_droppable(draft: &Draft<'_>, object: &Object, kind: ObjectKind) -> Result<()> {
    let is_system = builtin::is_system(object.id);
    if cluster::is_default(object) || (is_system && kind == ObjectKind::Schema) {
        return Err(required_by_system(&describe(draft, object)));
    } else if is_system {
        return Err(denied(object));
    }
    check_kind(object, kind).map_err(|error| {
        let statement = command_tag("DROP", object.item.object_kind().unwrap_or(kind));
        error.with_hint(format!("Use {statement} to remove {}.", with_article(object.item.kind())))
    })?;
    if !draft.catalog.schema_of(object).is_some_and(|schema| draft.authority.owns(schema)) {
        draft.authority.require_owner(object)?;
    }
    index::check_drop(draft, object)
}

/// Drops `roots`, and with `cascade` what depends on them.
pub fn drop_objects(draft: &mut Draft<'_>, roots: &[ObjectId], cascade: bool) -> Result<()> {
    let catalog = &draft.catalog.clone();
    if !cascade {
        materialized_view::recursive::check_drop(catalog, roots)?;
    }
    let operations = catalog.dropping(roots);
    let dropped = operations.iter().filter(|it| matches!(it, Operation::Drop(_)));
    let doomed: BTreeSet<_> = dropped.map(Operation::target).collect();
    for root in roots.iter().filter_map(|id| catalog.get(*id)) {
        sequence::check_drop(draft, root, &doomed)?;
    }
    for object in doomed.iter().filter_map(|id| catalog.get(*id)) {
        source::check_drop(draft, object, &doomed)?;
        draft.reads.constrained.extend(object.item.relation().map(|(collection, _)| collection));
    }
    let cascaded = cascaded_objects(catalog, roots, &doomed);
    if !cascade && !cascaded.is_empty() {
        let only = if let [id] = roots { catalog.get(*id) } else { None };
        let line = |it: &Cascaded<'_>| {
            format!("{} depends on {}", describe_cascaded(draft, it), describe(draft, it.cause))
        };
        return Err(restricted(only.map(|it| describe(draft, it)), cascaded.iter().map(line)));
    }
    // PostgreSQL would drop only the default that names it, and keep the table's rows.
    if let Some(Cascaded { object, cause }) = cascaded.iter().find(|Cascaded { object, .. }| {
        matches!(
            &object.item,
            Item::Table(freshet_catalog::Table { origin: None, .. }) | Item::Type(_)
        ) && object.item.user_type().is_none_or(|it| it.as_enum().is_none())
            && doomed.contains(&object.id)
            && !object.parent.is_some_and(|schema| doomed.contains(&schema))
    }) {
        let (table, ty) = (describe(draft, object), describe(draft, cause));
        return Err(error!(FEATURE_NOT_SUPPORTED, "cannot drop {ty} while {table} uses it")
            .with_hint(format!("Drop {table} first.")));
    }
    announce_drops(draft, cascaded.iter().map(|it| describe_cascaded(draft, it)).collect());
    draft.apply_all(operations.into_iter().chain(source::mirror::unused_mirrors(catalog, &doomed)))
}

/// Drops the objects that depend on `subject`, a part of a table, if `cascade` allows. `others`
/// describes dependents that the caller removes.
pub fn drop_dependents(
    draft: &mut Draft<'_>,
    subject: &str,
    dependents: &[ObjectId],
    mut others: Vec<String>,
    cascade: bool,
) -> Result<()> {
    for id in BTreeSet::from_iter(dependents) {
        others.push(describe(draft, &*draft.get(*id)?));
    }
    if !cascade && !others.is_empty() {
        let lines = others.iter().map(|it| format!("{it} depends on {subject}"));
        return Err(restricted(Some(subject.to_owned()), lines));
    }
    announce_drops(draft, others);
    drop_objects(draft, dependents, true)
}

/// Of a table, a sequence or function takes only a default along.
fn describe_cascaded(draft: &Draft<'_>, Cascaded { object, cause }: &Cascaded<'_>) -> String {
    if let (Item::Table(table), Item::Sequence(_) | Item::Routine(_)) = (&object.item, &cause.item)
        && let Some(column) =
            table.defaults.iter().position(|it| it.as_ref().is_some_and(|it| it.names(cause.id)))
    {
        return format!("default value for {}", describe_column(draft, object, column));
    }
    describe(draft, object)
}

/// Without a `subject`, several objects were to be dropped.
fn restricted(subject: Option<String>, lines: impl ExactSizeIterator<Item = String>) -> Error {
    let (subject, it) = subject.as_deref().map_or(("desired object(s)", "them"), |it| (it, "it"));
    error!(
        DEPENDENT_OBJECTS_STILL_EXIST,
        "cannot drop {subject} because other objects depend on {it}"
    )
    .with_detail(listing(lines))
    .with_hint("Use DROP ... CASCADE to drop the dependent objects too.")
}

/// Tells which other objects go, each as [`describe`] gives it.
pub fn announce_drops(draft: &mut Draft<'_>, others: Vec<String>) {
    let lines = listing(others.iter().map(|other| format!("drop cascades to {other}")));
    let summary = error!(SUCCESSFUL_COMPLETION, "drop cascades to {} other objects", others.len());
    match others.len() {
        0 => {}
        1 => draft.notice(lines),
        _ => draft.notices.push(summary.with_detail(lines)),
    }
}

pub fn required_by_system(what: &str) -> Error {
    error!(
        DEPENDENT_OBJECTS_STILL_EXIST,
        "cannot drop {what} because it is required by the database system"
    )
}

/// For an object that goes only with its `owner`.
pub fn required_by(object: &str, owner: &str) -> Error {
    error!(DEPENDENT_OBJECTS_STILL_EXIST, "cannot drop {object} because {owner} requires it")
        .with_hint(format!("You can drop {owner} instead."))
}
