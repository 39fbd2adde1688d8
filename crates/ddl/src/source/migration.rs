//! `ALTER SYSTEM MIGRATE SOURCES TO TABLES`.
//!
//! Each object keeps its name, and each durable collection its schema and its shard. Ingestion
//! knows only shards, and so notices nothing.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use freshet_bind::{Command, Described, computed, spelling};
use freshet_catalog::source::{Export, Origin, Upstream};
use freshet_catalog::{Definition, Item, NamedRelation, Object, View};
use freshet_repr::quote::quote_identifier;
use freshet_repr::{CollectionId, Column, Datum, Error, ObjectId, Result, Row, Type, error};

use crate::draft::Draft;
use crate::object::{describe, outdate_dependents};

pub fn migrate_sources(draft: &mut Draft<'_>) -> Result<Described> {
    draft.authority.require_superuser("migrate sources")?;
    draft.reads.kinds.insert("source");
    let before = draft.session.catalog;
    let mut changed = Vec::new();
    for source in before.connectors() {
        if let Some(Origin::OldSource { upstream, progress, export }) = source.item.origin() {
            changed.extend(migrate(draft, source, upstream, *progress, export.as_ref())?);
        }
    }
    outdate_dependents(draft, &changed)?;
    let row = |id: &ObjectId| {
        let new = draft.catalog.get(*id)?;
        let (collection, _) = new.item.relation()?;
        let kinds = [before.owner_of(collection)?, new].map(|it| Datum::Text(it.item.kind()));
        Some(Row::pack([
            Datum::Text(&new.name),
            kinds[0],
            kinds[1],
            Datum::Int(collection.0 as i64),
        ]))
    };
    let report = changed.iter().filter_map(row).collect();
    let columns = [
        ("name", Type::Text),
        ("old_type", Type::Text),
        ("new_type", Type::Text),
        ("collection_id", Type::Int8),
    ];
    let columns = columns.map(|(name, ty)| computed(Column::new(name, ty)));
    Ok((Command::Migrate { steps: take(&mut draft.steps), report }, Some(columns.into())))
}

fn set_origin(object: &mut Object, origin: Origin) {
    let registries = origin.export().into_iter().flat_map(Export::registries);
    let connection = origin.upstream().and_then(Upstream::connection);
    object.depends_on = registries.chain(connection).chain(origin.source()).collect();
    if let Item::Table(table) = &mut object.item {
        object
            .depends_on
            .extend(table.columns.iter().flat_map(|it| it.ty.user_types()).map(|it| it.id));
        table.origin = Some(Box::new(origin));
    }
}

/// `SELECT * FROM source`, once that has these columns.
fn view_of(source: &Object, columns: &[Column], collection: CollectionId) -> View {
    let numbered = Vec::from_iter(columns.iter().map(|column| column.name.clone()).zip(1..));
    let definition = Definition {
        sql: format!("SELECT * FROM {}", quote_identifier(&source.name)),
        columns_read: numbered.iter().map(|(_, number)| (source.id, *number)).collect(),
        relations: [(
            spelling(std::slice::from_ref(&source.name)),
            NamedRelation { object: source.id, columns: numbered },
        )]
        .into(),
        time_zone: "UTC".to_owned(),
        ..Definition::default()
    };
    let columns = columns.iter().map(|column| Column { nullable: true, ..column.clone() });
    View { collection, columns: columns.collect(), definition, options: Default::default() }
}

/// Returns the objects that have become something else.
fn migrate(
    draft: &mut Draft<'_>,
    old: &Arc<Object>,
    upstream: &Upstream,
    progress: ObjectId,
    export: Option<&Export>,
) -> Result<Vec<ObjectId>> {
    let belongs = |it: &Arc<Object>| it.item.origin().and_then(Origin::source) == Some(old.id);
    let (tables, readers): (Vec<_>, Vec<_>) =
        draft.dependents(old.id).into_iter().partition(belongs);
    let source = match (export, readers.first()) {
        (Some(export), _) => {
            draft.change(progress, |it| {
                set_origin(it, Origin::Source(upstream.clone()));
                it.paused_at = old.paused_at;
            })?;
            let origin =
                Origin::Export { source: progress, export: export.clone(), is_subsource: false };
            draft.change(old.id, |it| {
                set_origin(it, origin);
                it.paused_at = None;
            })?;
            progress
        }
        (None, None) => exchange(draft, old, upstream, &*draft.get(progress)?).map(|()| old.id)?,
        (None, Some(reader)) => {
            let [reader, source] = [reader, old].map(|it| describe(draft, it));
            return Err(error!(
                DEPENDENT_OBJECTS_STILL_EXIST,
                "cannot migrate {source} because {reader} reads it"
            )
            .with_detail("It is empty now, and would hold its progress afterwards.")
            .with_hint("Drop what reads it."));
        }
    };
    let mut changed =
        if export.is_some() { vec![old.id, progress] } else { vec![progress, old.id] };
    for table in tables {
        if let Some(Origin::Export { export, is_subsource, .. }) = table.item.origin() {
            let origin = Origin::Export { source, export: export.clone(), is_subsource: false };
            draft.change(table.id, |it| set_origin(it, origin))?;
            changed.extend(is_subsource.then_some(table.id));
        }
    }
    Ok(changed)
}

/// The source takes the collection of its progress, and that becomes a view under the source's.
fn exchange(
    draft: &mut Draft<'_>,
    source: &Object,
    upstream: &Upstream,
    progress: &Object,
) -> Result<()> {
    let Some(((empty, _), (collection, columns))) =
        source.item.relation().zip(progress.item.relation())
    else {
        return Err(Error::internal("a source is no relation"));
    };
    draft.change(progress.id, |it| it.item = Item::View(view_of(source, columns, empty)))?;
    draft.change(source.id, |it| {
        it.item = progress.item.clone();
        set_origin(it, Origin::Source(upstream.clone()));
    })?;
    for reader in draft.dependents(progress.id) {
        let reads_shard =
            matches!(&reader.item, Item::Sink(_)) || reader.item.indexed() == Some(collection);
        if reads_shard {
            let others = reader.depends_on.iter().copied().filter(|id| *id != progress.id);
            draft.change(reader.id, |it| {
                it.depends_on = BTreeSet::from_iter(others.chain([source.id]))
            })?;
        }
    }
    Ok(())
}
