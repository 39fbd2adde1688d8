//! The session, as the body of a routine sees it.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use freshet_bind::{BindContext, Command, Variables};
use freshet_catalog::Catalog;
use freshet_expr::Context;
use freshet_plpgsql::{Arguments, Executed, Host, Level, Purpose, Reach};
use freshet_repr::codec::Styles;
use freshet_repr::datetime::wall_clock;
use freshet_repr::{Column, Error, Result, Row, TimeZone, bail, memory};
use freshet_syntax::Statement;
use freshet_syntax::tree::SessionCommand;

use crate::client::Severity;
use crate::dispatch::Caller;
use crate::executor::{Outcome, Tag};
use crate::prepared::{Columns, Planned, bound_columns, session_command_columns};
use crate::session::{Notices, Session};
use crate::settings::Settings;
use crate::stream::Next;
use crate::table_locks::Effect;

/// A statement as it was last bound.
pub struct Kept {
    stamp: (Catalog, Rc<Settings>),
    planned: Rc<Planned>,
    columns: Option<Arc<[Column]>>,
}

/// The caller of a statement in a body, which is never the last, and has no client.
struct Body;

impl Caller for Body {
    fn is_last_statement(&mut self) -> Result<bool> {
        Ok(false)
    }

    fn flush_notices(&mut self, _: &mut Notices) -> Result<()> {
        Ok(())
    }
}

/// All that most expressions ask for.
impl Context for Session {
    fn time_zone(&self) -> &TimeZone {
        &self.settings.current().time_zone
    }

    fn styles(&self) -> Styles {
        self.settings.current().styles
    }

    fn check_interrupt(&self) -> Result<()> {
        self.interrupt.check().and_then(|()| memory::check())
    }
}

pub(super) fn plain(columns: &Columns) -> Option<Arc<[Column]>> {
    columns.as_ref().map(|all| all.iter().map(|it| it.column.clone()).collect())
}

pub(super) fn not_volatile<T>(statement: &Statement) -> Result<T> {
    let verb = statement.text().split_whitespace().next().unwrap_or_default().to_ascii_uppercase();
    bail!(FEATURE_NOT_SUPPORTED, "{verb} is not allowed in a non-volatile function")
}

impl Session {
    fn admit_to_body(&self, planned: &Planned, statement: &Statement) -> Result<()> {
        let command = match &planned.bound.command {
            Command::Declare { query, .. } => query,
            command => command,
        };
        match command {
            Command::CopyFrom(_) | Command::CopyTo { .. } => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot COPY to/from client in a function")
            }
            Command::Subscribe(_) => bail!(FEATURE_NOT_SUPPORTED, "cannot SUBSCRIBE in a function"),
            _ if !self.nesting.is_stable => Ok(()),
            Command::Select { .. } | Command::Explain { .. }
                if planned.locks.effect == Effect::Reads =>
            {
                Ok(())
            }
            _ => not_volatile(statement),
        }
    }

    fn executed(&self, outcome: Outcome, columns: Option<Arc<[Column]>>) -> Result<Executed> {
        let (stream, counts) = match outcome {
            Outcome::Done(tag) => {
                return Ok(Executed::done(tag.rsplit(' ').next().and_then(|it| it.parse().ok())));
            }
            Outcome::Rows(stream, tag) => {
                (stream, matches!(tag, Tag::Counted("INSERT 0" | "UPDATE" | "DELETE")))
            }
            Outcome::Skip(stream) => (stream, true),
            Outcome::CopyIn(_) | Outcome::CopyOut(..) => {
                return Err(Error::internal("a body has no client"));
            }
        };
        let (mut stream, interrupt) = (stream, self.interrupt.clone());
        let rows = std::iter::from_fn(move || {
            loop {
                match stream.next(None, &interrupt) {
                    Ok(Next::Row(row)) => return Some(Ok(row)),
                    Ok(Next::Pause | Next::Warning(_)) => {}
                    Ok(Next::End) => return None,
                    Err(error) => return Some(Err(error)),
                }
            }
        });
        if !counts {
            return Ok(Executed { columns, rows: Box::new(rows), ..Executed::done(None) });
        }
        let (mut count, mut kept) = (0, Vec::<Result<Row>>::new());
        for row in rows {
            let row = self.check_interrupt().and(row)?;
            kept.extend(columns.is_some().then_some(Ok(row)));
            count += 1;
        }
        Ok(Executed { columns, rows: Box::new(kept.into_iter()), ..Executed::done(Some(count)) })
    }

    fn end_in_body(&mut self, commits: bool, chain: bool) -> Result<()> {
        if !self.nesting.may_end {
            bail!(INVALID_TRANSACTION_TERMINATION, "invalid transaction termination");
        } else if !self.block.subtransactions().is_empty() {
            let verb = if commits { "commit" } else { "roll back" };
            bail!(
                INVALID_TRANSACTION_TERMINATION,
                "cannot {verb} while a subtransaction is active"
            );
        }
        let modes = chain.then(|| self.settings.current().modes());
        self.apply_effects()?;
        if commits {
            self.commit()?
        } else {
            self.roll_back()
        }
        (self.block.in_batch, self.block.started_at) = (true, Some(wall_clock()));
        modes.map_or(Ok(()), |modes| {
            self.settings.set_modes(&modes, "", &self.catalog(), &self.block)
        })
    }
}

impl Host for Session {
    type Stamp = (Catalog, Rc<Settings>);
    type Plan = RefCell<Option<Kept>>;

    fn stamp(&self) -> Self::Stamp {
        (self.catalog(), Rc::clone(self.settings.current()))
    }

    #[inline]
    fn holds(&self, (catalog, settings): &Self::Stamp) -> bool {
        let is_same = match &self.block.transaction {
            Some(transaction) => transaction.catalog().is_same(catalog),
            None => self.coordinator.catalog().is_same(catalog),
        };
        is_same && settings.binds_like(self.settings.current())
    }

    fn binding<T>(
        &mut self,
        variables: Option<&dyn Variables>,
        bind: impl FnOnce(&BindContext<'_>) -> Result<T>,
    ) -> Result<T> {
        self.with_bind_context(variables, bind)
    }

    #[inline]
    fn evaluating<T>(
        &mut self,
        reach: Reach,
        evaluate: impl FnOnce(&dyn Context) -> Result<T>,
    ) -> Result<T> {
        if reach == Reach::default() {
            return evaluate(self);
        }
        self.apply_effects()?;
        let context = self.statement_context(self.session_catalog().into(), None);
        let value = if reach.routines {
            self.lend(None, |_| evaluate(&context))
        } else {
            evaluate(&context)
        }?;
        self.apply_effects().map(|()| value)
    }

    fn execute(
        &mut self,
        statement: &Statement,
        plan: &Self::Plan,
        arguments: &dyn Arguments,
        purpose: Purpose<'_>,
    ) -> Result<Executed> {
        use SessionCommand::{Begin, Commit, Release, Rollback, RollbackTo, Savepoint, Show};
        self.apply_effects()?;
        match statement.session_command() {
            Some(
                Begin { .. }
                | Commit { .. }
                | Rollback { .. }
                | Savepoint(_)
                | Release(_)
                | RollbackTo(_),
            ) => {
                bail!(FEATURE_NOT_SUPPORTED, "a function cannot run this transaction command")
            }
            Some(command) if self.nesting.is_stable && !matches!(command, Show(_)) => {
                return not_volatile(statement);
            }
            Some(command) => return self.command(command),
            None => self.take_snapshot()?,
        }
        let bind = |this: &Session| {
            let is_current =
                |it: &&Kept| this.holds(&it.stamp) && !it.planned.bound.command.is_for_one_run();
            let known = plan.borrow().as_ref().filter(is_current).map(|it| Rc::clone(&it.planned));
            let planned = match known {
                Some(planned) => planned,
                None => {
                    let bound = this.with_bind_context(Some(arguments), |context| {
                        freshet_ddl::bind(statement, None, context)
                    })?;
                    let planned = Planned::new(bound, statement, this);
                    plan.replace(Some(Kept {
                        stamp: this.stamp(),
                        columns: plain(&planned.columns),
                        planned: Rc::clone(&planned),
                    }));
                    planned
                }
            };
            this.admit_to_body(&planned, statement).map(|()| planned)
        };
        let (mut columns, mut targets, may_end) = (None, Vec::new(), self.nesting.may_end);
        self.nesting.may_end &= matches!(purpose, Purpose::Call);
        let outcome = self.run_restarting(bind, |this, planned, context| {
            let parameters = &arguments.values();
            columns = plan.borrow().as_ref().and_then(|it| it.columns.clone());
            match (&planned.bound.command, purpose) {
                (Command::Execute { .. }, _) => {
                    columns = plain(&bound_columns(&planned.bound, this)?)
                }
                (Command::Call { targets: own, .. }, _) => targets.clone_from(own),
                (Command::Declare { .. }, Purpose::Cursor(cursor)) => {
                    let mut command = planned.bound.command.clone();
                    if let Command::Declare { name, .. } = &mut command {
                        cursor.clone_into(name);
                    }
                    return this.start_command(command, parameters, context, &mut Body);
                }
                _ => {}
            }
            this.start_planned(&planned, parameters, context, &mut Body)
        });
        self.nesting.may_end = may_end;
        let outcome = outcome.map_err(|error| self.without_secrets(error))?;
        Ok(Executed { targets, ..self.executed(outcome, columns)? })
    }

    fn command(&mut self, command: &SessionCommand) -> Result<Executed> {
        if let SessionCommand::Commit { chain } | SessionCommand::Rollback { chain } = *command {
            return self
                .end_in_body(matches!(command, SessionCommand::Commit { .. }), chain)
                .map(|()| Executed::done(None));
        }
        let columns = plain(&session_command_columns(command, &self.portals));
        let outcome = self.start_session_command(command, &mut Body)?;
        self.executed(outcome, columns)
    }

    fn name_cursor(&mut self) -> String {
        self.portals.unused_name()
    }

    fn begin_block(&mut self) -> Result<()> {
        self.apply_effects().map(|()| self.savepoint(""))
    }

    fn end_block(&mut self, is_undone: bool) {
        let Some(last) = self.block.subtransactions().len().checked_sub(1) else { return };
        if is_undone {
            self.drop_effects();
            self.return_to(last);
        }
        self.release(last);
    }

    fn report(&mut self, level: Level, message: Error) -> Result<()> {
        let severity = match level {
            Level::Debug => Severity::Debug,
            Level::Log => Severity::Log,
            Level::Info => Severity::Info,
            Level::Notice => Severity::Notice,
            Level::Warning => Severity::Warning,
        };
        if level == Level::Log {
            tracing::info!(session = self.process_id, text = ?message.message, "a function reports");
        }
        self.notices.push(severity, message, self.settings.current());
        memory::check()
    }

    #[inline]
    fn check(&mut self) -> Result<()> {
        self.check_interrupt()
    }
}
