//! Sources, in both styles.
//!
//! `CREATE SOURCE s FROM POSTGRES …` is a table that holds the source's progress. An old-style
//! source comes with its tables, and has its progress in one of them.

pub mod migration;
pub mod mirror;
pub mod schema_change;
pub mod show;
pub mod table;
pub mod topic;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use freshet_bind::object::check_columns;
use freshet_catalog::source::{Export, Generator, Load, Offer, Origin, Upstream};
use freshet_catalog::{Item, Namespace, Object, System, Table, TableKey};
use freshet_repr::datetime::time_of;
use freshet_repr::{Column, ObjectId, Result, bail, error};
use freshet_syntax::clip;
use freshet_syntax::tree::{
    CreateSource, ObjectName, Phrases, Subsources, UpstreamSyntax, duration,
};

use self::table::{create_offered, offer, offers_of_schemas, table_contents};
use crate::connection::{connection_to, only_text, option_texts};
use crate::draft::Draft;
use crate::object::create::{Place, claim_in_schema, claim_relation, new_object};
use crate::object::describe;
use crate::source::topic::bind_topic;
use crate::table::column::depend_on_type;
use crate::table::new_table;

pub fn create(draft: &mut Draft<'_>, create: &CreateSource) -> Result<()> {
    let CreateSource { name, upstream, shape, subsources, progress } = create;
    let Some(place) = claim_in_schema(draft, Namespace::Relation, name)? else {
        return Ok(());
    };
    let (upstream, history) = (bind_upstream(draft, upstream, &place)?, shape.retain_history);
    let progress_columns = (upstream.progress_columns(), vec![0]);
    let is_old_style = subsources.is_some()
        || progress.is_some()
        || shape.is_for_records()
        || shape.envelope.is_some();
    if !(is_old_style && upstream.has_one_output())
        && (shape.is_for_records() || !shape.columns.is_empty())
    {
        return Err(error!(SYNTAX_ERROR, "this source has no columns or format of its own")
            .with_hint("CREATE TABLE ... FROM SOURCE gives it a table."));
    }
    if !is_old_style {
        let source =
            source_object(draft, place, progress_columns, Origin::Source(upstream), history)?;
        return draft.create(source);
    }

    let (id, schema) = (place.id, place.parent);
    let progress = match progress {
        Some(name) => draft.creation_schema(name)?,
        None => (schema, format!("{}_progress", clip(&place.name, 54))),
    };
    let progress = claim_relation(draft, progress.0, progress.1)?;
    let (own, export) = match (upstream.has_one_output(), subsources) {
        (true, Some(Subsources::Named(_))) => {
            bail!(SYNTAX_ERROR, "a source with one output has no tables to choose from")
        }
        (true, _) => table_contents(draft, (&upstream, (id, schema)), None, shape)
            .map(|it| ((it.columns, it.key), Some(it.export)))?,
        (false, _) => Default::default(),
    };
    let origin = Origin::OldSource { upstream: upstream.clone(), progress: progress.id, export };
    let source = source_object(draft, place, own, origin, history)?;
    draft.create(source)?;
    let progress =
        source_object(draft, progress, progress_columns, Origin::Progress { source: id }, history)?;
    draft.create(Object { create_sql: String::new(), ..progress })?;
    let wanted = subsources.as_ref().filter(|_| !upstream.has_one_output());
    for (offer, name) in wanted_subsources(draft, &upstream, wanted)? {
        let (schema, name) =
            name.map_or(Ok((schema, offer.name.clone())), |name| draft.creation_schema(name))?;
        let place = claim_relation(draft, schema, name)?;
        create_offered(draft, place, id, offer, (true, history))?;
    }
    Ok(())
}

/// `PAUSE` or `RESUME`, of a sink or cluster too.
pub fn set_paused(draft: &mut Draft<'_>, object: &Object, is_paused: bool) -> Result<()> {
    if let Some(source) = draft.catalog.source_of(object).filter(|it| it.id != object.id) {
        return Err(error!(WRONG_OBJECT_TYPE, "\"{}\" is not a source", object.name)
            .with_hint(format!("It is a part of the source \"{}\".", source.name)));
    }
    let now = draft.session.context.statement_timestamp()?;
    let paused_at = is_paused.then(|| object.paused_at.unwrap_or(now));
    draft.replace(Object { paused_at, ..object.clone() })
}

pub fn check_drop(draft: &Draft<'_>, object: &Object, doomed: &BTreeSet<ObjectId>) -> Result<()> {
    if matches!(object.item.origin(), Some(Origin::Progress { source }) if !doomed.contains(source))
    {
        let progress = describe(draft, object);
        bail!(
            DEPENDENT_OBJECTS_STILL_EXIST,
            "cannot drop {progress} because its source requires it"
        );
    }
    Ok(())
}

/// What a table of a source is made of.
pub struct Contents {
    pub columns: Vec<Column>,
    /// Empty if it has none.
    pub key: Vec<usize>,
    pub export: Export,
}

fn number<T>(name: &str, text: Option<&str>, range: RangeInclusive<T>) -> Result<Option<T>>
where
    T: std::str::FromStr + PartialOrd + std::fmt::Display,
{
    let invalid = || {
        error!(
            INVALID_PARAMETER_VALUE,
            "{name} must be between {} and {}",
            range.start(),
            range.end()
        )
    };
    text.map(|text| text.parse().ok().filter(|it| range.contains(it)).ok_or_else(invalid))
        .transpose()
}

fn bind_generator(draft: &Draft<'_>, kind: &str, options: &Phrases) -> Result<Generator> {
    let own = match kind {
        "counter" => "max cardinality",
        "tpch" => "scale factor",
        _ => "events per tick",
    };
    let [tick, up_to, own] = option_texts(options, ["tick interval", "up to", own])?;
    let tick = tick.map(duration).transpose()?.map(|tick| tick.as_micros() as u64);
    if tick.is_some_and(|tick| !(1000..=86_400_000_000).contains(&tick)) {
        bail!(INVALID_PARAMETER_VALUE, "TICK INTERVAL must be between a millisecond and a day");
    }
    let (load, default_tick) = match kind {
        "counter" => (
            Load::Counter { max_cardinality: number("MAX CARDINALITY", own, 1..=1 << 62)? },
            Some(1_000_000),
        ),
        "tpch" => (
            Load::Tpch {
                scale_factor: number("SCALE FACTOR", own, 0.001..=1000.0)?.unwrap_or(0.01),
            },
            None,
        ),
        _ => {
            let events_per_tick = number("EVENTS PER TICK", own, 1..=1_000_000)?.unwrap_or(100);
            let first_time = time_of(draft.session.context.transaction_timestamp()?) / 1000;
            (Load::Nexmark { events_per_tick, first_time }, Some(100_000))
        }
    };
    Ok(Generator { load, tick: tick.or(default_tick), up_to: number("UP TO", up_to, 0..=1 << 62)? })
}

fn bind_upstream(
    draft: &mut Draft<'_>,
    written: &UpstreamSyntax,
    source: &Place,
) -> Result<Upstream> {
    Ok(match written {
        UpstreamSyntax::Postgres(connection, options) => Upstream::Postgres {
            connection: connection_to(draft, System::Postgres, connection)?,
            publication: only_text(options, "publication")?,
            // The time tells apart the slots of several servers.
            slot: format!(
                "freshet_{}_{:x}",
                source.id,
                draft.session.context.statement_timestamp()?
            ),
            enums: Vec::new(),
        },
        UpstreamSyntax::Kafka(connection, options) => bind_topic(draft, connection, options)?,
        UpstreamSyntax::Generator(kind, options) => {
            Upstream::Generator(bind_generator(draft, kind, options)?)
        }
    })
}

fn source_object(
    draft: &mut Draft<'_>,
    place: Place,
    (mut columns, key): (Vec<Column>, Vec<usize>),
    origin: Origin,
    retain_history: u64,
) -> Result<Object> {
    check_columns(&columns)?;
    key.iter().for_each(|part| columns[*part].nullable = false);
    draft.dependencies.extend(origin.source());
    columns.iter().for_each(|column| depend_on_type(draft, &column.ty));
    let table = Table {
        key: if key.is_empty() { TableKey::RowId } else { TableKey::Primary { columns: key } },
        origin: Some(Box::new(origin)),
        ..new_table(draft, columns, retain_history)
    };
    Ok(new_object(draft, place, Item::Table(table)))
}

fn wanted_subsources<'s>(
    draft: &Draft<'_>,
    upstream: &Upstream,
    wanted: Option<&'s Subsources>,
) -> Result<Vec<(Offer, Option<&'s ObjectName>)>> {
    match wanted {
        None => Ok(Vec::new()),
        Some(Subsources::All(schemas)) => Ok(offers_of_schemas(draft, upstream, schemas)?
            .into_iter()
            .map(|it| (it, None))
            .collect()),
        Some(Subsources::Named(names)) => (names.iter())
            .map(|(reference, name)| Ok((offer(draft, upstream, Some(reference))?, name.as_ref())))
            .collect(),
    }
}
