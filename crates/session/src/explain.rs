//! `EXPLAIN` of a statement. Each query that it starts is recorded with its plan and its meters.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use freshet_bind::{Command, Step, Write, WriteKind};
use freshet_expr::{Literal, Scalar};
use freshet_plan::logical::Relation;
use freshet_plan::{Actual, Explanation, explain_query};
use freshet_query::Profile;
use freshet_repr::{Error, Result};
use freshet_syntax::tree::ExplainOptions;

use crate::dispatch::Caller;
use crate::executor::Outcome;
use crate::session::Session;
use crate::stream::Next;
use crate::transaction::SessionContext;

/// A subquery of `RETURNING` starts again for each row.
const MAX_QUERIES: usize = 32;

#[derive(Default)]
pub struct Recorder(RefCell<Vec<RecordedQuery>>);

pub struct RecordedQuery {
    pub plan: Relation,
    pub profile: Profile,
    pub planning_time: Duration,
}

impl Recorder {
    pub fn has_room(&self) -> bool {
        self.0.borrow().len() < MAX_QUERIES
    }

    pub fn add(&self, query: RecordedQuery) {
        self.0.borrow_mut().push(query);
    }
}

/// Those of a statement's `WITH` come before its own.
fn queries_of(command: Command) -> Result<Vec<(Relation, Option<Scalar>)>> {
    let (with, own) = match command {
        Command::Select { relation, as_of, .. } => return Ok(vec![(relation, as_of)]),
        Command::SelectAfter { with, relation } => (with, relation),
        Command::Write(write) | Command::CreateTableAs { fill: write, .. } => {
            (write.with, write.source)
        }
        _ => return Err(Error::unsupported("EXPLAIN of this statement")),
    };
    let steps = with.into_iter().map(|(_, step)| match step {
        Step::Query(relation) => relation,
        Step::Write(write) => write.source,
    });
    Ok(steps.chain([own]).map(|relation| (relation, None)).collect())
}

fn target_of(command: &Command) -> Option<(&'static str, String)> {
    let Command::Write(Write { kind, table, .. }) = command else { return None };
    let verb = match kind {
        WriteKind::Insert => "Insert",
        WriteKind::Update => "Update",
        WriteKind::Delete => "Delete",
        WriteKind::Merge => "Merge",
    };
    Some((verb, table.name.clone()))
}

impl Session {
    pub fn explain(
        &mut self,
        command: Command,
        options: ExplainOptions,
        (parameters, session_context): (&[Literal], &SessionContext),
        caller: &mut dyn Caller,
    ) -> Result<Explanation> {
        let command = match command {
            Command::Execute { name, arguments } => {
                let (prepared, values) =
                    self.to_execute(&name, arguments, parameters, session_context)?;
                let planned = self.bind_under_locks(|this| prepared.revalidate(this))?;
                let session_context = &self.announce(&planned)?;
                return self.explain(
                    planned.bound.command.clone(),
                    options,
                    (&values, session_context),
                    caller,
                );
            }
            Command::Declare { query, .. } => *query,
            other => other,
        };
        let (recorder, start) = (Rc::<Recorder>::default(), Instant::now());
        let recording =
            &SessionContext { recorder: Some(Rc::clone(&recorder)), ..session_context.clone() };
        let (target, queries, mut rows) = (target_of(&command), queries_of(command.clone())?, 0);
        if !options.analyzes {
            let executor = self.executor(parameters, recording)?;
            queries
                .into_iter()
                .try_for_each(|(query, as_of)| executor.query(query, as_of).map(drop))?;
        } else if let Outcome::Rows(mut stream, _) =
            self.start_command(command, parameters, recording, caller)?
        {
            while let Next::Row(_) = stream.next(None, &self.interrupt)? {
                rows += 1;
                self.interrupt.check()?;
            }
        }
        let (time, queries) = (start.elapsed(), recorder.0.take());
        let planning_time: Duration = queries.iter().map(|query| query.planning_time).sum();
        let execution_time = time.saturating_sub(planning_time);
        let explained = self.block.open()?.planning(session_context.cluster, |environment| {
            let explain = |RecordedQuery { plan, profile, .. }: &RecordedQuery| {
                explain_query(
                    plan,
                    environment,
                    profile.annotations(options.analyzes),
                    options.has_estimates,
                )
            };
            queries.iter().map(explain).reduce(Explanation::followed_by)
        });
        let mut explanation =
            explained.ok_or_else(|| Error::internal("a statement has no query"))?;
        if let Some((verb, table)) = target {
            let actual = Actual { loops: 1, rows, times: [execution_time; 2], has_spilled: false };
            explanation = explanation.written(verb, &table, options.analyzes.then_some(actual));
        }
        explanation.has_timing = options.has_timing;
        explanation.totals.extend(options.has_summary.then_some(("Planning Time", planning_time)));
        explanation.totals.extend(
            (options.has_summary && options.analyzes).then_some(("Execution Time", execution_time)),
        );
        let names = ["enable_hashjoin", "enable_indexscan", "enable_mergejoin", "enable_seqscan"];
        let is_shown =
            |name: &&str| options.has_settings && self.settings.current().get(name) == Some("off");
        explanation.settings =
            names.into_iter().filter(is_shown).map(|name| (name, "off")).collect();
        Ok(explanation)
    }
}
