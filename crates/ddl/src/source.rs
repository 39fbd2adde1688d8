//! `CREATE SOURCE`, in both styles, and `CREATE TABLE ... FROM SOURCE`.

use std::ops::RangeInclusive;
use std::sync::Arc;

use freshet_bind::name_parts;
use freshet_catalog::source::{Export, Generator, Load, Offer, Origin, Upstream};
use freshet_catalog::{Item, Namespace, Object, Operation, System, Table, TableKey, TableOptions};
use freshet_repr::datetime::time_of;
use freshet_repr::{CollectionId, Column, Error, Result, bail, error};
use freshet_syntax::ast::ObjectName;
use freshet_syntax::syntax::{
    CreateSource, CreateSourceTable, ObjectKind, Phrases, Subsources, TableShape, UpstreamSyntax,
};
use freshet_syntax::{clip, duration};

use super::connection::{only_text, texts};
use super::create::Place;
use super::topic::topic_name;
use super::{StatementBinder, check_columns, column_numbers, repeated_column};

/// What a table of a source is made of.
pub(crate) struct Contents {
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

impl StatementBinder<'_> {
    fn generator(&self, kind: &str, options: &Phrases) -> Result<Generator> {
        let own = match kind {
            "counter" => "max cardinality",
            "tpch" => "scale factor",
            _ => "events per tick",
        };
        let [tick, up_to, own] = texts(options, ["tick interval", "up to", own])?;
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
                let first_time = time_of(self.context.context.transaction_timestamp()?) / 1000;
                (Load::Nexmark { events_per_tick, first_time }, Some(100_000))
            }
        };
        Ok(Generator {
            load,
            tick: tick.or(default_tick),
            up_to: number("UP TO", up_to, 0..=1 << 62)?,
        })
    }

    fn upstream(&mut self, written: &UpstreamSyntax, source: &Place) -> Result<Upstream> {
        Ok(match written {
            UpstreamSyntax::Postgres(connection, options) => Upstream::Postgres {
                connection: self.connection_to(System::Postgres, connection)?,
                publication: only_text(options, "publication")?,
                // The time tells apart the slots of several servers.
                slot: format!(
                    "freshet_{}_{:x}",
                    source.id,
                    self.context.context.statement_timestamp()?
                ),
            },
            UpstreamSyntax::Kafka(connection, options) => Upstream::Kafka {
                connection: self.connection_to(System::Kafka, connection)?,
                topic: topic_name(options)?,
            },
            UpstreamSyntax::Generator(kind, options) => {
                Upstream::Generator(self.generator(kind, options)?)
            }
        })
    }

    fn source_object(
        &mut self,
        place: Place,
        (mut columns, key): (Vec<Column>, Vec<usize>),
        origin: Origin,
        retain_history: u64,
    ) -> Result<Object> {
        check_columns(&columns)?;
        key.iter().for_each(|part| columns[*part].nullable = false);
        self.binder.dependencies.extend(origin.source());
        let table = Table {
            collection: CollectionId(self.new_id()),
            durable: self.new_shard(retain_history),
            defaults: vec![None; columns.len()],
            columns,
            key: if key.is_empty() { TableKey::RowId } else { TableKey::Primary { columns: key } },
            options: TableOptions::default(),
            layout: None,
            origin: Some(Box::new(origin)),
            partitioning: None,
            partition: None,
        };
        Ok(self.new_object(place, Item::Table(table)))
    }

    pub(crate) fn create_source(&mut self, create: &CreateSource) -> Result<Vec<Operation>> {
        let CreateSource { name, upstream, shape, subsources, progress } = create;
        let Some(place) = self.claim_in_schema(Namespace::Relation, name)? else {
            return Ok(Vec::new());
        };
        let (upstream, history) = (self.upstream(upstream, &place)?, shape.retain_history);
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
                self.source_object(place, progress_columns, Origin::Source(upstream), history)?;
            return Ok(vec![Operation::Create(Arc::new(source))]);
        }

        let (id, schema) = (place.id, place.parent);
        let progress = match progress {
            Some(name) => self.binder.creation_schema(name)?,
            None => (schema, format!("{}_progress", clip(&place.name, 54))),
        };
        let progress = self.claim_relation(progress.0, progress.1)?;
        let (own, export) = match (upstream.has_one_output(), subsources) {
            (true, Some(Subsources::Named(_))) => {
                bail!(SYNTAX_ERROR, "a source with one output has no tables to choose from")
            }
            (true, _) => self
                .contents(&upstream, None, shape)
                .map(|it| ((it.columns, it.key), Some(it.export)))?,
            (false, _) => Default::default(),
        };
        let origin =
            Origin::OldSource { upstream: upstream.clone(), progress: progress.id, export };
        let mut objects = vec![self.source_object(place, own, origin, history)?];
        objects.push(self.source_object(
            progress,
            progress_columns,
            Origin::Progress { source: id },
            history,
        )?);
        for (offer, name) in
            self.subsources(&upstream, subsources.as_ref().filter(|_| !upstream.has_one_output()))?
        {
            let (schema, name) =
                name.map_or(Ok((schema, offer.name)), |name| self.binder.creation_schema(name))?;
            let (place, origin) = (
                self.claim_relation(schema, name)?,
                Origin::Export { source: id, export: offer.export, is_subsource: true },
            );
            objects.push(self.source_object(place, (offer.columns, offer.key), origin, history)?);
        }
        objects[1..].iter_mut().for_each(|subsource| subsource.create_sql.clear());
        Ok(objects.into_iter().map(Arc::new).map(Operation::Create).collect())
    }

    fn offers(&self, upstream: &Upstream, reference: Option<&ObjectName>) -> Result<Vec<Offer>> {
        let access = upstream.connection().map(|id| self.context.catalog.access(id)).transpose()?;
        let name = reference.map(name_parts).transpose()?;
        self.context.upstreams.tables(upstream, &access.unwrap_or_default(), name.as_deref())
    }

    fn subsources<'s>(
        &self,
        upstream: &Upstream,
        wanted: Option<&'s Subsources>,
    ) -> Result<Vec<(Offer, Option<&'s ObjectName>)>> {
        let mut found = Vec::new();
        match wanted {
            None => {}
            Some(Subsources::All) => {
                found.extend(self.offers(upstream, None)?.into_iter().map(|offer| (offer, None)))
            }
            Some(Subsources::Named(names)) => {
                for (reference, name) in names {
                    found.extend(
                        self.offers(upstream, Some(reference))?
                            .into_iter()
                            .map(|offer| (offer, name.as_ref())),
                    );
                }
            }
        }
        Ok(found)
    }

    pub(crate) fn create_source_table(
        &mut self,
        create: &CreateSourceTable,
    ) -> Result<Option<Operation>> {
        let Some(place) = self.claim_in_schema(Namespace::Relation, &create.name)? else {
            return Ok(None);
        };
        let source = self.own_object(ObjectKind::Source, &create.source)?;
        let Some(upstream) = source.item.origin().and_then(Origin::upstream) else {
            bail!(WRONG_OBJECT_TYPE, "\"{}\" is not a source", source.name);
        };
        let own_name = (!upstream.has_one_output())
            .then(|| freshet_syntax::ast::Ident::new(&place.name).into());
        let reference = create.reference.as_ref().or(own_name.as_ref());
        let Contents { columns, key, export } =
            self.contents(upstream, reference, &create.shape)?;
        let origin = Origin::Export { source: source.id, export, is_subsource: false };
        let table =
            self.source_object(place, (columns, key), origin, create.shape.retain_history)?;
        Ok(Some(Operation::Create(Arc::new(table))))
    }

    fn contents(
        &mut self,
        upstream: &Upstream,
        reference: Option<&ObjectName>,
        shape: &TableShape,
    ) -> Result<Contents> {
        if let Upstream::Kafka { topic, .. } = upstream {
            if reference.map(name_parts).transpose()?.is_some_and(|name| name.join(".") != *topic) {
                bail!(UNDEFINED_TABLE, "the source has only the topic \"{topic}\"");
            }
            return self.topic_contents(topic, shape);
        }
        if shape.is_for_records() {
            bail!(SYNTAX_ERROR, "FORMAT, INCLUDE and ENVELOPE are for Kafka sources");
        }
        let offer = self
            .offers(upstream, reference)?
            .pop()
            .ok_or_else(|| Error::internal("no table is on offer"))?;
        if shape.columns.is_empty() {
            return Ok(Contents { columns: offer.columns, key: offer.key, export: offer.export });
        }
        let names = Vec::from_iter(shape.columns.iter().map(|(name, _)| name.clone()));
        let missing = |name: &str| {
            error!(UNDEFINED_COLUMN, "column \"{name}\" does not exist upstream, or is generated")
        };
        let chosen = column_numbers(&offer.columns, &names, missing, repeated_column)?;
        for ((_, written), Column { name, ty, typmod, .. }) in
            shape.columns.iter().zip(chosen.iter().map(|at| &offer.columns[*at]))
        {
            let written = written.as_ref().map(|it| self.binder.data_type(it)).transpose()?;
            if written.is_some_and(|(it, modifier)| it != *ty || ![-1, *typmod].contains(&modifier))
            {
                bail!(DATATYPE_MISMATCH, "column \"{name}\" arrives as {}", ty.format(*typmod));
            }
        }
        if let Some(needed) = offer.needed.iter().find(|needed| !chosen.contains(needed)) {
            bail!(
                INVALID_TABLE_DEFINITION,
                "column \"{}\" cannot be left out",
                offer.columns[*needed].name
            );
        }
        let mut export = offer.export;
        match &mut export {
            Export::Replica(replica) => {
                replica.columns = chosen.iter().map(|at| replica.columns[*at].clone()).collect()
            }
            _ if chosen.is_sorted() => {}
            _ => return Err(Error::unsupported("another order of a generator's columns")),
        }
        let key =
            offer.key.iter().filter_map(|part| chosen.iter().position(|it| it == part)).collect();
        Ok(Contents {
            columns: chosen.iter().map(|at| offer.columns[*at].clone()).collect(),
            key,
            export,
        })
    }
}
