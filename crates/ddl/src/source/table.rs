//! The tables of a source.
//!
//! `CREATE TABLE t FROM SOURCE s` asks the upstream what it offers for `t`, and is a table that `s`
//! writes. `CREATE TABLES FROM SOURCE s` does so for all that is on offer.

use std::sync::Arc;

use freshet_bind::AlterStep;
use freshet_bind::object::{column_numbers, repeated_column};
use freshet_catalog::source::{Arrival, Export, Offer, Origin, Upstream, Wanted};
use freshet_catalog::{Namespace, Object, ObjectKind};
use freshet_repr::{Column, Error, ObjectId, Result, Type, bail, error};
use freshet_syntax::tree::{
    CreateSourceTable, CreateSourceTables, Ident, ObjectName, RoleName, TableShape, TypeName,
};

use super::mirror::arriving_column;
use super::topic::topic_contents;
use super::{Contents, source_object};
use crate::draft::Draft;
use crate::object::create::{Place, claim, claim_in_schema};
use crate::schema;

pub fn create(draft: &mut Draft<'_>, create: &CreateSourceTable) -> Result<()> {
    let Some(place) = claim_in_schema(draft, Namespace::Relation, &create.name)? else {
        return Ok(());
    };
    let (source, upstream) = find_source(draft, &create.source)?;
    let own_name = (!upstream.has_one_output()).then(|| Ident::new(&place.name).into());
    let reference = create.reference.as_ref().or(own_name.as_ref());
    let home = (source.id, place.parent);
    let Contents { columns, key, export } =
        table_contents(draft, (&upstream, home), reference, &create.shape)?;
    let origin = Origin::Export { source: source.id, export, is_subsource: false };
    let table = source_object(draft, place, (columns, key), origin, create.shape.retain_history)?;
    draft.create(table)
}

/// Unless a schema is named, each goes into one with the name of its own upstream.
pub fn create_all(draft: &mut Draft<'_>, create: &CreateSourceTables) -> Result<()> {
    let (source, upstream) = find_source(draft, &create.source)?;
    if let Upstream::Kafka { .. } = upstream {
        return Err(error!(WRONG_OBJECT_TYPE, "a Kafka source has no tables to choose from")
            .with_hint("CREATE TABLE ... FROM SOURCE says how its records are read."));
    }
    for offer in offers_of_schemas(draft, &upstream, &create.schemas)? {
        let schema = create.into.clone().or(offer.replica().map(|it| Ident::new(&it.schema)));
        if let Some(name) = schema.as_ref().filter(|_| create.into.is_none())
            && draft.find_schema(&name.value).is_none()
        {
            draft.dependencies.clear();
            schema::create(draft, Some(name), false, &RoleName::Current)?;
            draft.find_schema(&name.value).map_or(Ok(()), |it| draft.change(it.id, |_| {}))?;
        }
        let name = ObjectName(schema.into_iter().chain([Ident::new(&offer.name)]).collect());
        let name = draft.creation_schema(&name)?;
        if let Some(place) = claim(draft, Namespace::Relation, name, create.if_not_exists)? {
            create_offered(draft, place, source.id, offer, (false, create.retain_history))?;
        }
    }
    Ok(())
}

/// With all its columns. No statement of its own has made it.
pub fn create_offered(
    draft: &mut Draft<'_>,
    place: Place,
    source: ObjectId,
    offer: Offer,
    (is_subsource, retain_history): (bool, u64),
) -> Result<()> {
    let Contents { columns, key, export } =
        chosen_contents(draft, (source, place.parent), offer, &[])?;
    let origin = Origin::Export { source, export, is_subsource };
    let table = source_object(draft, place, (columns, key), origin, retain_history)?;
    draft.create(Object { create_sql: String::new(), ..table })
}

/// The source does the work, since it has to copy the rows.
pub fn refresh_schema(draft: &mut Draft<'_>, table: &Arc<Object>) -> Result<()> {
    match table.item.origin().and_then(Origin::export) {
        Some(Export::Replica(_)) => draft.steps.push(AlterStep::RefreshSchema(Arc::clone(table))),
        Some(Export::Topic(_) | Export::Generated(_)) => {
            return Err(Error::unsupported(
                "REFRESH SCHEMA for a table that does not follow PostgreSQL",
            ));
        }
        None => bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a table of a source", table.name),
    }
    Ok(())
}

fn find_source(draft: &mut Draft<'_>, name: &ObjectName) -> Result<(Arc<Object>, Upstream)> {
    let source = draft.own_object(ObjectKind::Source, name)?;
    let Some(upstream) = source.item.origin().and_then(Origin::upstream).cloned() else {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a source", source.name);
    };
    Ok((source, upstream))
}

fn offers(draft: &Draft<'_>, upstream: &Upstream, wanted: Wanted<'_>) -> Result<Vec<Offer>> {
    let access = upstream.connection().map(|id| draft.catalog.access(id)).transpose()?;
    draft.session.upstreams()?.tables(upstream, &access.unwrap_or_default(), wanted)
}

/// Without any, of all.
pub fn offers_of_schemas(
    draft: &Draft<'_>,
    upstream: &Upstream,
    schemas: &[Ident],
) -> Result<Vec<Offer>> {
    let names = Vec::from_iter(schemas.iter().map(|it| it.value.clone()));
    offers(draft, upstream, if names.is_empty() { Wanted::All } else { Wanted::Schemas(&names) })
}

pub fn offer(
    draft: &Draft<'_>,
    upstream: &Upstream,
    reference: Option<&ObjectName>,
) -> Result<Offer> {
    let name = reference.map(ObjectName::parts);
    let mut found = offers(draft, upstream, name.as_deref().map_or(Wanted::All, Wanted::Table))?;
    found.pop().ok_or_else(|| Error::internal("no table is on offer"))
}

/// `home` is the source, and the schema of the table.
pub fn table_contents(
    draft: &mut Draft<'_>,
    (upstream, home): (&Upstream, (ObjectId, ObjectId)),
    reference: Option<&ObjectName>,
    shape: &TableShape,
) -> Result<Contents> {
    if let Upstream::Kafka { topic, .. } = upstream {
        if reference.map(ObjectName::parts).is_some_and(|name| name.join(".") != *topic) {
            bail!(UNDEFINED_TABLE, "the source has only the topic \"{topic}\"");
        }
        return topic_contents(draft, topic, shape);
    }
    if shape.is_for_records() {
        bail!(SYNTAX_ERROR, "FORMAT, INCLUDE, ENVELOPE and RETAIN ROWS are for Kafka sources");
    }
    let offer = offer(draft, upstream, reference)?;
    chosen_contents(draft, home, offer, &shape.columns)
}

/// Without a `list`, all columns.
fn chosen_contents(
    draft: &mut Draft<'_>,
    home: (ObjectId, ObjectId),
    mut offer: Offer,
    list: &[(Ident, Option<TypeName>)],
) -> Result<Contents> {
    let missing = |name: &str| {
        error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist upstream, or is generated")
    };
    let chosen = match Vec::from_iter(list.iter().map(|(name, _)| name.clone())) {
        names if names.is_empty() => (0..offer.columns.len()).collect(),
        names => column_numbers(&offer.columns, &names, missing, repeated_column)?,
    };
    let mut columns = Vec::new();
    for (index, place) in chosen.iter().copied().enumerate() {
        let written = list.get(index).and_then(|(_, ty)| ty.as_ref());
        let may_be_text = offer.arrivals.get(place).is_some_and(|it| *it != Arrival::Builtin);
        if may_be_text
            && written.is_some_and(|it| draft.data_type(it).is_ok_and(|it| it.0 == Type::Text))
        {
            columns.push(Column { ty: Type::Text, typmod: -1, ..offer.columns[place].clone() });
            continue;
        }
        let Column { name, ty, typmod, .. } =
            columns.push_mut(arriving_column(draft, home, &offer, place)?);
        let written = written.map(|it| draft.data_type(it)).transpose()?;
        if written.is_some_and(|(it, modifier)| it != *ty || ![-1, *typmod].contains(&modifier)) {
            bail!(DATATYPE_MISMATCH, "column \"{name}\" arrives as {}", ty.format(*typmod));
        }
    }
    if let Some(needed) = offer.needed.iter().find(|needed| !chosen.contains(needed)) {
        let name = &offer.columns[*needed].name;
        bail!(INVALID_TABLE_DEFINITION, "column \"{name}\" cannot be left out");
    }
    match &mut offer.export {
        Export::Replica(replica) => {
            replica.columns = chosen.iter().map(|at| replica.columns[*at].clone()).collect()
        }
        Export::Generated(_) | Export::Topic(_) if chosen.is_sorted() => {}
        Export::Generated(_) | Export::Topic(_) => {
            return Err(Error::unsupported("another order of a generator's columns"));
        }
    }
    let key = offer.key.iter().filter_map(|part| chosen.iter().position(|it| it == part)).collect();
    Ok(Contents { columns, key, export: offer.export })
}
