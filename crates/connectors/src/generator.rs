//! Load generators. What one has made follows from its offset, so a later table can make it again.

mod nexmark;
mod tpch;

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_catalog::source::{Export, Generator, Load, Offer, Wanted};
use freshet_repr::{Column, Datum, Interrupt, Result, Row, Type, error};
use freshet_table::{Intake, newest_rows};

use crate::host::pause;
use crate::rows::append;
use crate::{Ingestion, SourceTable, Task};

/// A name, columns, and the columns of its key.
type Shape = (&'static str, Vec<Column>, &'static [usize]);

/// The tables that are being written.
struct Output<'a, 'h> {
    intake: &'a mut Intake<'h>,
    tables: &'a [Arc<SourceTable>],
    interrupt: &'a Interrupt,
}

trait Workload {
    /// The contents at `offset`.
    fn fill(&self, offset: u64, output: &mut Output<'_, '_>) -> Result<()>;
    fn advance(&self, offsets: Range<u64>, output: &mut Output<'_, '_>) -> Result<()>;
}

impl<'a> Output<'a, '_> {
    fn named(&self, name: &'a str) -> impl Iterator<Item = &'a Arc<SourceTable>> + use<'a> {
        self.tables
            .iter()
            .filter(move |table| matches!(&table.export, Export::Generated(it) if it == name))
    }

    fn wants(&self, name: &'a str) -> bool {
        self.named(name).next().is_some()
    }

    /// For a row whose key is free.
    fn add(&mut self, name: &'a str, row: &Row) -> Result<()> {
        self.interrupt.check()?;
        self.named(name).try_for_each(|table| match table.key.is_empty() {
            true => append(self.intake, table, row.clone()).map(drop),
            false => self.intake.add(&table.shard, row.clone()),
        })
    }

    fn remove(&mut self, name: &'a str, row: &Row) -> Result<()> {
        self.named(name).try_for_each(|table| {
            self.intake.set(&table.shard, &table.shard.key_of(row.as_ref(), false), None).map(drop)
        })
    }
}

/// The numbers from 1 to the offset, or the last so many of them.
struct Counter(Option<u64>);

impl Workload for Counter {
    fn fill(&self, offset: u64, output: &mut Output<'_, '_>) -> Result<()> {
        Counter(None).advance(offset.saturating_sub(self.0.unwrap_or(offset))..offset, output)
    }

    fn advance(&self, offsets: Range<u64>, output: &mut Output<'_, '_>) -> Result<()> {
        let row = |number: u64| Row::pack([Datum::Int(number as i64)]);
        for number in offsets.map(|offset| offset + 1) {
            output.add("counter", &row(number))?;
            if let Some(expired) = self.0.and_then(|kept| number.checked_sub(kept)) {
                output.remove("counter", &row(expired))?;
            }
        }
        Ok(())
    }
}

pub fn offers(load: Load, wanted: Wanted<'_>) -> Result<Vec<Offer>> {
    let name = match wanted {
        Wanted::All => None,
        Wanted::Table(name) => Some(name),
        Wanted::Schemas(_) => return Err(error!(SYNTAX_ERROR, "a load generator has no schemas")),
    };
    let shapes = match load {
        Load::Counter { .. } => {
            vec![("counter", vec![Column::new("counter", Type::Int8)], &[0][..])]
        }
        Load::Tpch { .. } => tpch::shapes(),
        Load::Nexmark { .. } => nexmark::shapes(),
    };
    let names = Vec::from_iter(shapes.iter().map(|shape| shape.0)).join(", ");
    let offer = |(name, columns, key): Shape| Offer {
        name: name.to_owned(),
        needed: (0..columns.len()).collect(),
        columns,
        arrivals: Vec::new(),
        key: key.to_vec(),
        export: Export::Generated(name.to_owned()),
    };
    let wanted = shapes.into_iter().filter(|shape| name.is_none_or(|name| name == [shape.0]));
    Some(Vec::from_iter(wanted.map(offer))).filter(|offers| !offers.is_empty()).ok_or_else(|| {
        error!(
            UNDEFINED_TABLE,
            "the generator has no table \"{}\"",
            name.unwrap_or_default().join(".")
        )
        .with_hint(format!("It has: {names}."))
    })
}

pub fn generate(task: &Task<Ingestion>, generator: &Generator) -> Result<()> {
    let (workload, per_tick): (Box<dyn Workload>, _) = match generator.load {
        Load::Counter { max_cardinality } => (Box::new(Counter(max_cardinality)), 1),
        Load::Tpch { scale_factor } => (Box::new(tpch::Tpch::new(scale_factor)), 1),
        Load::Nexmark { events_per_tick, first_time } => {
            let rate = events_per_tick * 1_000_000 / generator.tick.unwrap_or(1_000_000);
            (Box::new(nexmark::Nexmark::new(first_time, rate)), events_per_tick)
        }
    };
    let (progress, interrupt) = (Arc::clone(&task.spec().progress), &task.interrupt);
    let mut offset = match newest_rows(&progress)?.first().and_then(|row| row.iter().next()) {
        Some(Datum::Int(offset)) => offset as u64,
        _ => 0,
    };
    let position = |offset: u64| vec![Row::pack([Datum::Int(offset as i64)])];
    let (intake, mut next_tick) = (&mut Intake::new(&*task.host), Instant::now());
    loop {
        let (loaded, new) = task.tables(&task.spec());
        let end = (offset + per_tick).min(generator.up_to.unwrap_or(u64::MAX));
        let tick = generator.tick.filter(|_| offset < end).map(Duration::from_micros);
        if !new.is_empty() {
            workload.fill(offset, &mut Output { intake, tables: &new, interrupt })?;
            intake.seal_at(&progress, position(offset))?;
            intake.commit_loaded(new.iter().map(|table| Arc::clone(&table.shard)))?;
        } else if let Some(tick) = tick.filter(|_| Instant::now() >= next_tick) {
            workload.advance(offset..end, &mut Output { intake, tables: &loaded, interrupt })?;
            intake.seal_at(&progress, position(end))?;
            intake.commit()?;
            (offset, next_tick) = (end, Instant::now().max(next_tick + tick));
        } else {
            let wait =
                tick.map_or(Duration::MAX, |_| next_tick.saturating_duration_since(Instant::now()));
            pause(wait.min(Interrupt::POLL), interrupt)?;
        }
        task.set_running();
        interrupt.check()?;
    }
}
