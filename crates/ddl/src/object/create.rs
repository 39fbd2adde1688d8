//! The name, owner and first privileges of a new object, and what it takes to create one.
//!
//! `CREATE SECRET s AS 'x'` gets a [`Place`] from [`claim_in_schema`], unless `IF NOT EXISTS` skips
//! it, and [`create_at`] puts the secret there.

use std::mem::take;

use freshet_catalog::{
    Grant, Item, Name, Namespace, Needs, Object, Operation, Privileges, Rights, Sequence,
};
use freshet_repr::{ObjectId, Result};
use freshet_syntax::tree::NewName;
use freshet_syntax::{MAX_NAME_BYTES, clip};

use crate::draft::Draft;

/// A name that is free, and the id of the object that will have it.
pub struct Place {
    pub id: ObjectId,
    pub parent: ObjectId,
    pub name: String,
}

/// A name as PostgreSQL makes one up: `relation_columns_label`, cut to fit, and with a number after
/// it if that is needed to make it free.
pub fn make_up_name(
    (relation, columns, label): (&str, &str, &str),
    mut is_free: impl FnMut(&str) -> bool,
) -> String {
    let (mut suffix, mut attempt) = (label.to_owned(), 0);
    loop {
        let room = MAX_NAME_BYTES - suffix.len() - 1 - usize::from(!columns.is_empty());
        // The longer part is shortened first.
        let for_columns = columns.len().min((room / 2).max(room.saturating_sub(relation.len())));
        let parts = [clip(relation, room - for_columns), clip(columns, for_columns), &suffix];
        let name = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("_");
        if is_free(&name) {
            return name;
        }
        attempt += 1;
        suffix = format!("{label}{attempt}");
    }
}

pub fn is_free(draft: &mut Draft<'_>, name: Name) -> bool {
    // The system's schemas are in every database.
    if let Namespace::Schema(_) = name.0 {
        return draft.find_schema(&name.1).is_none();
    }
    draft.find(name).is_none()
}

/// False when the name is taken and `IF NOT EXISTS` allows that.
pub fn is_available(
    draft: &mut Draft<'_>,
    namespace: Namespace,
    name: &str,
    if_not_exists: bool,
) -> Result<bool> {
    if is_free(draft, Name(namespace, name.to_owned())) {
        return Ok(true);
    }
    draft.skip_or_fail(if_not_exists, namespace.taken(name)).map(|()| false)
}

/// `None` when the name is taken and `IF NOT EXISTS` allows that.
pub fn claim(
    draft: &mut Draft<'_>,
    namespace: fn(ObjectId) -> Namespace,
    (parent, name): (ObjectId, String),
    if_not_exists: bool,
) -> Result<Option<Place>> {
    let is_new = is_available(draft, namespace(parent), &name, if_not_exists)?;
    Ok(is_new.then(|| Place { id: ObjectId(draft.new_id()), parent, name }))
}

pub fn claim_in_schema(
    draft: &mut Draft<'_>,
    namespace: fn(ObjectId) -> Namespace,
    NewName { name, if_not_exists }: &NewName,
) -> Result<Option<Place>> {
    let name = draft.creation_schema(name)?;
    claim(draft, namespace, name, *if_not_exists)
}

pub fn claim_relation(draft: &mut Draft<'_>, schema: ObjectId, name: String) -> Result<Place> {
    is_available(draft, Namespace::Relation(schema), &name, false)?;
    Ok(Place { id: ObjectId(draft.new_id()), parent: schema, name })
}

/// A name for a relation that the statement gives none.
pub fn generate_name(draft: &mut Draft<'_>, schema: ObjectId, parts: (&str, &str, &str)) -> String {
    make_up_name(parts, |name| is_free(draft, Name(Namespace::Relation(schema), name.to_owned())))
}

/// The object at `place`. It depends on all that has been named since the last one was made.
pub fn new_object(draft: &mut Draft<'_>, Place { id, parent, name }: Place, item: Item) -> Object {
    let depends_on = take(&mut draft.dependencies);
    let create_sql = draft.statement.text().to_owned();
    let object =
        Object { create_sql, depends_on, ..Object::builtin(id, Some(parent), &name, item) };
    with_owner(draft, object, draft.session.role)
}

pub fn create_at(draft: &mut Draft<'_>, place: Place, item: Item) -> Result<()> {
    let object = new_object(draft, place, item);
    draft.create(object)
}

/// Also gives it the owner's default privileges.
pub fn with_owner(draft: &Draft<'_>, object: Object, mut owner: ObjectId) -> Object {
    let catalog = &draft.catalog;
    if let Item::Index(_)
    | Item::UniqueKey(_)
    | Item::Check(_)
    | Item::ForeignKey(_)
    | Item::Trigger(_)
    | Item::Policy(_)
    | Item::PublicationMember(_)
    | Item::Webhook(_) = object.item
    {
        return object;
    }
    if let Item::Sequence(Sequence { owner: Some(column), .. }) = &object.item {
        owner = catalog.get(column.table).map_or(owner, |table| table.rights.owner);
    }
    let mut rights = Rights::owned_by(owner);
    if let Some(class) = object.item.class() {
        let defaults = |home: Option<ObjectId>| {
            let all = &catalog.get(home?)?.rights.defaults;
            Some(&all.iter().find(|it| (it.creator, it.class) == (owner, class))?.grants)
        };
        let database = Some(draft.session.database);
        rights.grants = defaults(database).cloned();
        if let Some(more) = defaults(object.parent.filter(|_| object.parent != database)) {
            let grants = rights.grants.get_or_insert_with(|| class.first_grants(owner));
            more.iter().for_each(|grant| Grant::add_to(*grant, grants));
            grants.sort();
        }
    }
    Object { rights, ..object }
}

/// Holds for each way to create an object, copies included. A dataflow's results and size show
/// what it reads, so its creator must be allowed to read that.
pub fn check_creations(draft: &Draft<'_>) -> Result<()> {
    let (catalog, authority, mut needs) = (&draft.catalog, &draft.authority, Needs::default());
    if authority.is_superuser {
        return Ok(());
    }
    for operation in draft.operations() {
        let Operation::Create(object) = operation else { continue };
        if object.item.is_rule() {
            continue;
        }
        let table = catalog.table_of(object);
        // A partition gets the indexes of its parent, whoever owns it.
        if let Some(table) = table.filter(|_| catalog.inherited_from(object).is_none()) {
            authority.require_owner(table)?;
        }
        let is_in_table = matches!(object.item, Item::Check(_) | Item::ForeignKey(_));
        if object.is_temporary_schema() {
            authority.require_on(Privileges::TEMPORARY, authority.database)?;
        } else if let Some(parent) = object.parent.filter(|_| !is_in_table) {
            authority.require_on(Privileges::CREATE, parent)?;
        }
        if let Some(cluster) = object.item.cluster() {
            authority.require_on(Privileges::CREATE, ObjectId(cluster.0))?;
        }
        let read = if let Item::Sink(sink) = &object.item {
            catalog.owner_of(sink.from)
        } else {
            object.item.plan().and(table.or(Some(object))).filter(|it| it.item.view().is_some())
        };
        read.inspect(|relation| needs.add_whole(Privileges::SELECT, relation));
    }
    needs.check(&catalog.authority(authority.role, authority.database))
}
