//! Prepared statements that read or write by one key. They skip the optimizer.

use std::rc::Rc;

use freshet_bind::{Command, Write};
use freshet_expr::Literal;
use freshet_plan::logical::Relation;
use freshet_query::KeyedQuery;
use freshet_repr::Result;

use crate::execute::{Outcome, Tag};
use crate::prepared::Planned;
use crate::session::Session;
use crate::stream::Stream;

/// The one relation that a command reads, if it is of a kind that may be keyed.
fn only_read(command: &Command) -> Option<&Relation> {
    match command {
        Command::Select { relation, as_of: None, tag: "SELECT" } => Some(relation),
        Command::Write(write) if write.with.is_empty() && write.plans().count() == 1 => {
            Some(&write.source)
        }
        _ => None,
    }
}

impl Session<'_> {
    /// `None` if the statement has to start as any other.
    pub fn start_keyed(
        &mut self,
        planned: &Planned,
        parameters: &[Literal],
    ) -> Result<Option<Outcome>> {
        let command = &planned.bound.command;
        let is_refused = matches!(planned.keyed.get(), Some(None))
            || (matches!(command, Command::Write(_)) && self.settings.current().is_read_only());
        let Some(relation) = only_read(command).filter(|_| !is_refused) else { return Ok(None) };
        self.interrupt.check()?;
        let surroundings = &self.surroundings()?;
        let source = self.block.open()?.source(surroundings);
        let compile = || KeyedQuery::new(relation, parameters.len(), &*source).map(Rc::new);
        let Some(query) = planned.keyed.get_or_init(compile) else { return Ok(None) };
        self.block.has_read = true;
        let Some(rows) = query.run(parameters, &*source, Rc::clone(&surroundings.context))? else {
            return Ok(None);
        };
        let Command::Write(Write { table, kind, on_conflict, returning, .. }) = command else {
            return Ok(Some(Outcome::Rows(Stream::query(rows), Tag::Counted("SELECT"))));
        };
        let write = Write {
            with: Vec::new(),
            table: table.clone(),
            kind: *kind,
            source: Relation::empty(0),
            on_conflict: on_conflict.clone(),
            returning: returning.clone(),
        };
        self.write(write, Some(rows), parameters, surroundings).map(Some)
    }
}
