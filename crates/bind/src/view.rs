//! Definitions of views.
//!
//! `CREATE VIEW v AS SELECT a FROM t` keeps its text, and beside it that `t` meant a certain object whose
//! first column was `a`. Bound with those meanings, the text gives the same plan after any renaming.

mod expansion;
pub mod mentions;
pub mod sql;
mod text;
pub mod updatable;

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::{Authority, Catalog, Definition, Needs, View, builtin};
use freshet_plan::logical::Relation;
use freshet_repr::{CollectionId, Column, Error, ObjectId, Result, TimeZone};
use freshet_syntax::parse_query;
use freshet_syntax::tree::Query;

use crate::names::Names;
use crate::provenance::Provenance;
use crate::routine::inline::Inlining;
use crate::view::mentions::Mentions;
use crate::{Binder, BoundQuery, Naming, Resolver, plain_columns, without_position};

/// A view's query as a dataflow computes it: as its owner, and with its functions inlined.
pub struct Maintained {
    /// Closed and unoptimized. It locks no rows.
    pub relation: Relation,
    pub provenance: Provenance,
    /// Those of the bodies of its functions.
    pub needs: Needs,
}

/// Of a plain or materialized view.
pub fn bind_definition(catalog: &Catalog, view: CollectionId) -> Result<Relation> {
    let view = catalog.owner_of(view).and_then(|object| Some((object, object.item.view()?)));
    let (object, view) = view.ok_or_else(|| Error::internal("a collection has no definition"))?;
    let database = catalog.schema_of(object).and_then(|it| it.parent).unwrap_or(builtin::DATABASE);
    Ok(bind_maintained(
        &catalog.authority(object.rights.owner, database),
        catalog,
        &view.definition,
    )?
    .relation)
}

pub fn bind_maintained(
    owner: &Authority<'_>,
    catalog: &Catalog,
    definition: &Definition,
) -> Result<Maintained> {
    let mut binder =
        Binder::over(Resolver::over(catalog, Names::Stored(definition), TimeZone::default()));
    (binder.names.authority, binder.names.database) =
        (catalog.authority(owner.role, owner.database), owner.database);
    binder.names.inlining = Inlining::Maintained;
    let template = template(&mut binder.names, definition)?;
    let mut relation = binder.close(Relation::clone(&template))?;
    relation.remove_locks();
    Ok(Maintained {
        relation,
        provenance: binder.names.provenance,
        needs: binder.names.inlined_needs,
    })
}

pub(crate) fn stored_binder<'a>(
    catalog: &'a Catalog,
    definition: &'a Definition,
) -> Result<Binder<'a>> {
    let time_zone = TimeZone::parse(&definition.time_zone)?;
    Ok(Binder::over(Resolver::over(catalog, Names::Stored(definition), time_zone)))
}

/// The view's query, with the views in it unexpanded and without policies.
pub(crate) fn template(names: &mut Resolver<'_>, definition: &Definition) -> Result<Arc<Relation>> {
    let catalog = names.catalog;
    let is_routine = |id: &ObjectId| catalog.get(*id).is_some_and(|it| it.item.routine().is_some());
    if names.inlining == Inlining::Maintained && definition.types.values().any(is_routine) {
        let mut binder = names.nested_binder(definition, names.authority.role)?;
        let output = binder.resolved(&*parse_query(&definition.sql)?).map_err(without_position)?;
        names.absorb(binder.names);
        return Ok(Arc::new(output.sorted()));
    }
    if let Some(bound) = definition.bound.get() {
        return Ok(bound.clone());
    }
    let (binder, query) = (&mut stored_binder(catalog, definition)?, parse_query(&definition.sql));
    let output = query.and_then(|query| binder.resolved(&query)).map_err(without_position)?;
    Ok(definition.bound.get_or_init(|| Arc::new(output.sorted())).clone())
}

/// The columns that a stored query has over the relations as they are now.
pub fn definition_columns(catalog: &Catalog, definition: &Definition) -> Result<Vec<Column>> {
    let time_zone = TimeZone::parse(&definition.time_zone)?;
    let mut binder = Binder::over(Resolver::over(catalog, Names::Stored(definition), time_zone));
    Ok(plain_columns(binder.resolved(&*parse_query(&definition.sql)?)?.columns()))
}

/// For each column of a stored query, the column of a relation that it shows unchanged.
pub fn definition_origins(
    catalog: &Catalog,
    definition: &Definition,
) -> Result<Vec<Option<(ObjectId, i16)>>> {
    let output = stored_binder(catalog, definition)?.resolved(&*parse_query(&definition.sql)?)?;
    Ok(output.fields.iter().map(|field| field.value.origin).collect())
}

/// A query with its views unexpanded, and the names of its columns.
pub type Meaning = (Relation, Vec<String>);

pub fn find_mentions(catalog: &Catalog, definition: &Definition) -> Result<(Meaning, Mentions)> {
    let mut binder = stored_binder(catalog, definition)?;
    binder.names.mentions = Some(Box::default());
    Ok((meaning(&mut binder, &definition.sql)?, *binder.names.mentions.unwrap_or_default()))
}

/// What `sql` would mean as the query of a new view.
pub fn bind_text(naming: Naming<'_>, time_zone: &str, sql: &str) -> Result<Meaning> {
    let mut binder = Binder::over(naming.resolver());
    binder.names.time_zone = TimeZone::parse(time_zone)?;
    meaning(&mut binder, sql)
}

/// A view over system relations, and what it depends on.
pub fn system_view(
    catalog: &Catalog,
    collection: CollectionId,
    sql: &str,
) -> Result<(View, BTreeSet<ObjectId>)> {
    let mut binder =
        Binder::over(Resolver::over(catalog, Names::SearchPath(&[]), TimeZone::default()));
    let (query, definition) = binder.definition(sql, &*parse_query(sql)?)?;
    let columns = plain_columns(query.columns);
    Ok((
        View { collection, columns, definition, options: Default::default() },
        binder.names.dependencies,
    ))
}

impl Binder<'_> {
    /// Binds the query of a new view, whose own text is `sql`.
    pub fn definition(&mut self, sql: &str, query: &Query) -> Result<(BoundQuery, Definition)> {
        let parameters = self.parameters.types.take();
        // A definition is bound again later, so its literals may not depend on the present time.
        let timeless = TimeZone::parse(self.names.time_zone.name())?;
        let time_zone = std::mem::replace(&mut self.names.time_zone, timeless);
        let (sql, zone_name) = (sql.to_owned(), self.names.time_zone.name().to_owned());
        self.names.meanings = Definition {
            sql,
            time_zone: zone_name,

            ctype: self.names.ctype,
            collation: self.names.default_collation.cloned(),
            ..Definition::default()
        };
        let bound = self.query(query);
        (self.parameters.types, self.names.time_zone) = (parameters, time_zone);
        Ok((bound?, std::mem::take(&mut self.names.meanings)))
    }
}

fn meaning(binder: &mut Binder<'_>, sql: &str) -> Result<Meaning> {
    let query = parse_query(sql)?;
    if let Some(mentions) = &mut binder.names.mentions {
        mentions.first_select = query.first_select().map(|select| select.position.0);
    }
    let output = binder.resolved(&query)?;
    let names = output.fields.iter().map(|field| field.name.clone()).collect();
    Ok((output.sorted(), names))
}
