//! The types of columns that come from PostgreSQL. An enum there gets a *mirror* here: an enum that
//! all tables of the source share, and that only the source changes.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::source::{Arrival, MirroredEnum, Offer, Origin, Upstream, UpstreamEnum};
use freshet_catalog::{Catalog, Item, Name, Namespace, Object, Operation};
use freshet_repr::{Column, EnumType, Error, ObjectId, Result, Type, UserKind, UserType, error};
use freshet_syntax::{MAX_NAME_BYTES, clip};

use crate::draft::Draft;
use crate::object::create::{is_free, with_owner};
use crate::user_type::redefine;

/// The offered column, for a table of `source` in `schema`.
pub fn arriving_column(
    draft: &mut Draft<'_>,
    (source, schema): (ObjectId, ObjectId),
    offer: &Offer,
    index: usize,
) -> Result<Column> {
    let mut column = offer.columns[index].clone();
    match offer.arrivals.get(index) {
        Some(Arrival::Enum { definition, is_array }) => {
            let ty = Type::User(mirror(draft, source, schema, definition)?);
            column.ty = if *is_array { Type::array_of(ty) } else { ty };
        }
        Some(Arrival::Text(ty)) => {
            let (table, name) = (&offer.name, &column.name);
            draft.notice(format!(
                "column \"{name}\" of \"{table}\" has type {ty} upstream, and arrives as text"
            ));
        }
        Some(Arrival::Builtin | Arrival::Optional) | None => {}
    }
    Ok(column)
}

/// Makes the mirror, or brings it up to date.
fn mirror(
    draft: &mut Draft<'_>,
    source: ObjectId,
    schema: ObjectId,
    upstream: &UpstreamEnum,
) -> Result<Arc<UserType>> {
    let mut mirrors = draft.get(source)?.item.mirrored_enums().to_vec();
    mirrors.retain(|it| draft.catalog.get(it.id).is_some());
    let labels = Vec::from_iter(upstream.labels.iter().map(|(oid, _)| *oid));
    let known = mirrors.iter().position(|it| it.oid == upstream.oid).map(|at| mirrors.remove(at));
    let id = match &known {
        Some(known) => follow_labels(draft, known, upstream).map(|()| known.id)?,
        None => create(draft, source, schema, upstream)?,
    };
    if known.is_none_or(|known| known.labels != labels) {
        mirrors.push(MirroredEnum { id, oid: upstream.oid, labels });
        let mut object = Object::clone(&*draft.get(source)?);
        if let Item::Table(table) = &mut object.item
            && let Some(Origin::Source(it) | Origin::OldSource { upstream: it, .. }) =
                table.origin.as_deref_mut()
            && let Upstream::Postgres { enums, .. } = it
        {
            *enums = mirrors;
        }
        draft.replace(object)?;
    }
    draft.reads.objects.insert(id);
    draft.catalog.user_type(id).cloned().ok_or_else(|| Error::internal("a mirror is no type"))
}

fn create(
    draft: &mut Draft<'_>,
    source: ObjectId,
    schema: ObjectId,
    upstream: &UpstreamEnum,
) -> Result<ObjectId> {
    let (mut name, mut attempt) = (upstream.name.clone(), 0);
    while !is_free(draft, Name(Namespace::Type(schema), name.clone())) {
        attempt += 1;
        name = format!("{}{attempt}", clip(&upstream.name, MAX_NAME_BYTES - 8));
    }
    if attempt > 0 {
        let taken = &upstream.name;
        draft
            .notice(format!("type \"{taken}\" exists, so the upstream enum arrives as \"{name}\""));
    }
    let texts = Vec::from_iter(upstream.labels.iter().map(|(_, text)| text));
    let (id, kind) = (ObjectId(draft.new_id()), UserKind::Enum(EnumType::new(&texts)));
    let item = Item::Type(Arc::new(UserType { id, name: name.clone(), kind }));
    let owner = draft.get(source)?.rights.owner;
    draft.create(with_owner(draft, Object::builtin(id, Some(schema), &name, item), owner))?;
    Ok(id)
}

/// PostgreSQL neither drops nor reorders labels.
fn follow_labels(
    draft: &mut Draft<'_>,
    known: &MirroredEnum,
    upstream: &UpstreamEnum,
) -> Result<()> {
    let object = draft.get(known.id)?;
    let old = object.item.user_type().and_then(|it| it.as_enum());
    let old = old.ok_or_else(|| Error::internal("a mirror is no enum"))?;
    let kept = upstream.labels.iter().map(|(oid, _)| oid).filter(|oid| known.labels.contains(oid));
    if !kept.eq(&known.labels) {
        // The source has seen a label since upstream was asked.
        let name = &upstream.name;
        return Err(error!(SERIALIZATION_FAILURE, "upstream enum \"{name}\" is being changed"));
    }
    let mut new = old.clone();
    for (index, (oid, text)) in upstream.labels.iter().enumerate() {
        match known.labels.contains(oid) {
            true => new.labels[index].text.clone_from(text),
            false => new.insert(index, text),
        }
    }
    if new == *old {
        return Ok(());
    }
    redefine(draft, &object, |it| it.kind = UserKind::Enum(new))
}

pub fn check_not_mirror(catalog: &Catalog, ty: &Object) -> Result<()> {
    catalog.mirroring(ty.id).map_or(Ok(()), |source| {
        Err(error!(WRONG_OBJECT_TYPE, "cannot change the labels of type {}", ty.name)
            .with_detail(format!("They follow those upstream of source \"{}\".", source.name)))
    })
}

/// The mirrors that go with their source. One that something else uses stays, as an ordinary enum.
pub fn unused_mirrors(catalog: &Catalog, doomed: &BTreeSet<ObjectId>) -> Vec<Operation> {
    let sources = doomed.iter().filter_map(|id| catalog.get(*id));
    let mirrors = sources.flat_map(|it| it.item.mirrored_enums()).map(|it| it.id);
    let is_unused = |id: &ObjectId| {
        catalog.get(*id).is_some()
            && !doomed.contains(id)
            && catalog.dependents(*id).all(|user| doomed.contains(&user.id))
    };
    mirrors.filter(is_unused).map(Operation::Drop).collect()
}
