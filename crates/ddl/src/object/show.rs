//! `SHOW TABLES` and the like, `SHOW CREATE`, and the parts that its statements share.

use freshet_bind::{Command, Described, Naming, computed};
use freshet_catalog::{Durable, Object, ObjectKind};
use freshet_plan::logical::Relation;
use freshet_repr::{Column, Datum, Error, ObjectId, Result, Row, Type};
use freshet_syntax::tree::{Ident, Subject};

use crate::draft::Draft;
use crate::{cluster, index};

/// A result that is already known.
pub fn shown(names: &[&str], mut rows: Vec<Vec<Option<String>>>) -> Described {
    rows.sort();
    let pack = |row: &Vec<Option<String>>| {
        Row::pack(row.iter().map(|text| text.as_deref().map_or(Datum::Null, Datum::Text)))
    };
    let relation = Relation::Constant { rows: rows.iter().map(pack).collect(), arity: names.len() };
    let columns = names.iter().map(|name| computed(Column::new(*name, Type::Text)));
    (Command::Select { relation, as_of: None, tag: "SHOW" }, Some(columns.collect()))
}

pub fn show_create(draft: &mut Draft<'_>, kind: ObjectKind, name: &Subject) -> Result<Described> {
    let object = draft.bind(|binder| binder.names.subject(kind, name))?;
    draft.reads.depended_on.insert(object.id);
    let Some(sql) = crate::create_sql(draft.context().naming(), &object)? else {
        return Err(Error::unsupported("SHOW CREATE of a built-in object"));
    };
    Ok(shown(&["name", "create_sql"], vec![vec![Some(object.name.clone()), Some(sql)]]))
}

/// The objects of a kind in the schema that is named, or else in the current one.
pub fn objects_of<'a>(
    draft: &mut Draft<'a>,
    kind: ObjectKind,
    schema: Option<&Ident>,
) -> Result<Vec<&'a Object>> {
    draft.reads.everything = true;
    let catalog = draft.session.catalog;
    let schema = match schema {
        Some(name) => Some(draft.object(ObjectKind::Schema, &name.clone().into())?),
        None => draft.session.search_path.iter().find_map(|name| draft.find_schema(name)),
    };
    let is_listed = |object: &&Object| {
        object.item.kind() == kind.word()
            && (!matches!(
                kind,
                ObjectKind::Schema | ObjectKind::Extension | ObjectKind::Publication
            ) || catalog.is_in(draft.session.database, object))
            && (!kind.is_in_schema() || object.parent == schema.as_ref().map(|it| it.id))
    };
    Ok(catalog.objects().map(|object| &**object).filter(is_listed).collect())
}

pub fn show_objects(
    draft: &mut Draft<'_>,
    kind: ObjectKind,
    schema: Option<&Ident>,
) -> Result<Described> {
    let (objects, catalog) = (objects_of(draft, kind, schema)?.into_iter(), &draft.catalog);
    let name = |object: &Object| Some(object.name.clone());
    Ok(if kind == ObjectKind::Index {
        let row = |index| {
            let (on, key) = index::subject(catalog, index).unzip();
            vec![name(index), on, cluster::name_for(catalog, index), key]
        };
        shown(&["name", "on", "cluster", "key"], objects.map(row).collect())
    } else if kind == ObjectKind::MaterializedView {
        let row = |view| vec![name(view), cluster::name_for(catalog, view)];
        shown(&["name", "cluster"], objects.map(row).collect())
    } else {
        shown(&["name"], objects.map(|it| vec![name(it)]).collect())
    })
}

pub fn qualified_name(naming: Naming<'_>, id: ObjectId) -> String {
    naming.catalog.get(id).map_or_else(String::new, |object| naming.fully_qualified(object))
}

pub fn comma_list(items: impl IntoIterator<Item = impl Into<String>>) -> String {
    Vec::from_iter(items.into_iter().map(Into::into)).join(", ")
}

/// ` words (items)`, or nothing if there are no items.
pub fn list_clause(words: &str, items: impl IntoIterator<Item = impl Into<String>>) -> String {
    let list = comma_list(items);
    if list.is_empty() { list } else { format!("{words} ({list})") }
}

pub fn storage_options(durable: Durable, parameters: &[String]) -> String {
    let history = format!("RETAIN HISTORY FOR '{} microseconds'", durable.retain_history);
    let history = (durable.retain_history != 0).then_some(&history);
    list_clause(" WITH", history.into_iter().chain(parameters))
}
