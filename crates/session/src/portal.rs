//! Portals: statements with their parameters, run in pieces. A cursor is a portal made by SQL.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use freshet_bind::OutputColumn;
use freshet_expr::Literal;
use freshet_repr::codec::{self, TextContext};
use freshet_repr::{Arena, Datum, Error, Interrupt, Result, Type, bail, error};
use freshet_syntax::tree::{CursorOptions, Motion, SessionCommand};

use crate::client::{Bind, Format, Response};
use crate::cursor::Cursor;
use crate::execute::{Outcome, Tag};
use crate::prepared::{Columns, Prepared, check_result_type};
use crate::session::Session;
use crate::stream::Stream;

#[derive(Default)]
pub struct Portals {
    by_name: HashMap<String, Portal>,
    opened: u64,
    /// The value of `opened` at the last commit. Portals up to it are held cursors.
    committed: u64,
}

#[derive(Clone)]
struct Portal {
    /// Counts the portals of the session, from 1.
    serial: u64,
    columns: Columns,
    formats: Rc<[Format]>,
    state: State,
    /// `WITH HOLD`.
    is_held: bool,
}

#[derive(Clone)]
enum State {
    Unstarted(Rc<Prepared>, Rc<[Literal]>),
    Open(Rc<RefCell<Cursor>>, Tag),
    Finished,
}

impl Portals {
    pub fn opened(&self) -> u64 {
        self.opened
    }

    /// What a transaction that runs again starts with.
    pub fn before_transaction(&self) -> Portals {
        let mut by_name = self.by_name.clone();
        by_name.retain(|_, portal| {
            portal.serial <= self.committed || matches!(portal.state, State::Unstarted(..))
        });
        Portals { by_name, ..*self }
    }

    /// Closes the portals that end with the transaction, and readies the others to outlast it.
    pub fn prepare_commit(&mut self, has_written: bool, interrupt: &Interrupt) -> Result<()> {
        self.by_name.retain(|_, portal| match &portal.state {
            State::Open(cursor, _) => portal.is_held && !cursor.borrow().has_failed(),
            _ => false,
        });
        for portal in self.by_name.values().filter(|portal| portal.serial > self.committed) {
            if let State::Open(cursor, _) = &portal.state {
                cursor.borrow_mut().read_ahead(has_written, interrupt)?;
            }
        }
        Ok(())
    }

    pub fn commit(&mut self) {
        self.committed = self.opened;
    }

    pub fn roll_back(&mut self) {
        self.close_after(self.committed);
    }

    pub fn columns(&self, name: &str) -> Columns {
        self.by_name.get(name)?.columns.clone()
    }

    pub fn formats(&self, name: &str) -> Rc<[Format]> {
        self.by_name.get(name).map(|portal| Rc::clone(&portal.formats)).unwrap_or_default()
    }

    pub fn remove(&mut self, name: &str) {
        self.by_name.remove(name);
    }

    pub fn clear(&mut self) {
        self.by_name.clear();
    }

    /// Closes all but the first `opened` portals of the session.
    pub fn close_after(&mut self, opened: u64) {
        self.by_name.retain(|_, portal| portal.serial <= opened);
    }

    pub fn close_cursor(&mut self, name: &str) -> Result<()> {
        self.find(name, "cursor")?;
        self.remove(name);
        Ok(())
    }

    pub fn declare(
        &mut self,
        name: &str,
        columns: &[OutputColumn],
        options: CursorOptions,
        cursor: Rc<RefCell<Cursor>>,
    ) -> Result<()> {
        let format = if options.is_binary { Format::Binary } else { Format::Text };
        let state = State::Open(cursor, Tag::Counted("SELECT"));
        self.insert(name, Some(columns.into()), &[format], state)?.is_held = options.is_held;
        Ok(())
    }

    fn insert(
        &mut self,
        name: &str,
        columns: Columns,
        formats: &[Format],
        state: State,
    ) -> Result<&mut Portal> {
        if !name.is_empty() && self.by_name.contains_key(name) {
            bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        self.opened += 1;
        let (serial, formats) = (self.opened, formats.into());
        let portal = Portal { serial, columns, formats, state, is_held: false };
        Ok(self.by_name.entry(name.to_owned()).insert_entry(portal).into_mut())
    }

    fn find(&self, name: &str, noun: &str) -> Result<&Portal> {
        let portal = self.by_name.get(name);
        portal.ok_or_else(|| error!(INVALID_CURSOR_NAME, "{noun} \"{name}\" does not exist"))
    }

    /// Does nothing if the portal's own statement has closed it.
    fn set_state(&mut self, name: &str, state: State) {
        if let Some(portal) = self.by_name.get_mut(name) {
            portal.state = state;
        }
    }
}

impl Session<'_> {
    pub fn bind_portal(&mut self, bind: &Bind) -> Result<()> {
        let prepared = self.find_prepared(&bind.statement)?;
        let (given, needed) = (bind.parameters.len(), prepared.parameters.len());
        let formats = bind.parameter_formats.len();
        if formats > 1 && formats != given {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message has {formats} parameter formats but {given} parameters"
            );
        }
        if given != needed {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message supplies {given} parameters, but prepared statement \"{}\" requires {needed}",
                bind.statement
            );
        }
        self.block.admit(prepared.session_command())?;
        let context = self.text_context(prepared.parameters.iter());
        let parameters = decode_parameters(bind, &prepared, &*context)?;
        let columns = self.prepared_columns(&prepared)?;
        let formats = bind.result_formats.len();
        if let Some(columns) = columns.as_ref().filter(|all| formats > 1 && formats != all.len()) {
            bail!(
                PROTOCOL_VIOLATION,
                "bind message has {formats} result formats but query has {} columns",
                columns.len()
            );
        }
        // A portal that is kept for later must not show what its transaction writes meanwhile.
        let starts_now = !bind.portal.is_empty() && self.in_block() && prepared.is_query();
        let state = State::Unstarted(prepared, parameters);
        self.portals.insert(&bind.portal, columns, &bind.result_formats, state)?;
        if starts_now {
            self.open_portal(&bind.portal, &self.portals.find(&bind.portal, "portal")?.clone())?;
        }
        self.client.send(Response::Bound);
        Ok(())
    }

    pub fn describe_portal(&mut self, name: &str) -> Result<()> {
        let portal = self.portals.find(name, "portal")?;
        match &portal.columns {
            Some(columns) => {
                self.block.admit(None)?;
                self.client.send(Response::Columns(columns, &portal.formats));
            }
            None => self.client.send(Response::NoColumns),
        }
        Ok(())
    }

    pub fn execute_portal(&mut self, name: &str, limit: Option<u64>) -> Result<()> {
        let portal = self.portals.find(name, "portal")?.clone();
        if let State::Unstarted(prepared, _) = &portal.state
            && prepared.statement.is_none()
        {
            self.client.send(Response::EmptyQuery);
            return Ok(());
        }
        let tag = match self.open_portal(name, &portal)? {
            Outcome::Done(tag) => tag,
            Outcome::Rows(mut stream, tag) => {
                let columns = portal.columns.unwrap_or_default();
                let count = self.send_rows(&mut stream, &columns, &portal.formats, limit)?;
                if Some(count) == limit {
                    self.apply_effects()?;
                    self.client.send(Response::Suspended);
                    return Ok(());
                }
                tag.with_count(count)
            }
        };
        self.apply_effects()?;
        self.client.send(Response::Complete(&tag));
        Ok(())
    }

    /// Starts the portal's statement if that has not happened yet. Rows come as `Stream::Shared`.
    fn open_portal(&mut self, name: &str, portal: &Portal) -> Result<Outcome> {
        let (prepared, parameters) = match &portal.state {
            State::Unstarted(prepared, parameters) => (prepared, parameters),
            State::Open(cursor, tag) if !cursor.borrow().has_failed() => {
                self.block.admit(None)?;
                // No rollback moves the cursor back, so a second try would skip rows.
                self.attempt.take_if(|_| portal.serial <= self.portals.committed);
                return Ok(Outcome::Rows(Stream::Shared(Rc::clone(cursor)), *tag));
            }
            State::Open(..) | State::Finished => {
                self.block.admit(None)?;
                return Err(cannot_run(name));
            }
        };
        self.block.admit(prepared.session_command())?;
        self.portals.set_state(name, State::Finished);
        if prepared.session_command().is_none() {
            self.take_snapshot()?;
        }
        // The catalog, or the cursor that it fetches from, may have changed since it was described.
        check_result_type(portal.columns.as_deref(), self.prepared_columns(prepared)?.as_deref())?;
        Ok(match self.start_prepared(prepared, parameters)? {
            Outcome::Rows(stream, tag) => {
                let cursor = Cursor::forward(stream);
                self.portals.set_state(name, State::Open(Rc::clone(&cursor), tag));
                Outcome::Rows(Stream::Shared(cursor), tag)
            }
            done => done,
        })
    }

    /// `FETCH`, or with `skip`, `MOVE`.
    pub fn fetch(
        &mut self,
        name: &str,
        motion: Motion,
        timeout: Option<Duration>,
        skip: bool,
    ) -> Result<Outcome> {
        let cursor = self.cursor(name)?;
        let moved = |count| Ok(Outcome::Done(Tag::Counted("MOVE").with_count(count)));
        let mut stream = match motion {
            Motion::Forward(count) => Stream::fetch(cursor, count, timeout),
            Motion::Relative(0) if skip => return moved(cursor.borrow().is_on_row().into()),
            _ => Stream::of(cursor.borrow_mut().jump(motion, &self.interrupt)?),
        };
        match skip {
            true => moved(self.drain(&mut stream, None, |_, _| Ok(()))?),
            false => Ok(Outcome::Rows(stream, Tag::Counted("FETCH"))),
        }
    }

    fn cursor(&mut self, name: &str) -> Result<Rc<RefCell<Cursor>>> {
        let portal = self.portals.find(name, "cursor")?.clone();
        // A chain of portals that fetch from each other could be as deep as the client likes.
        let fetches = match &portal.state {
            State::Unstarted(prepared, _) => {
                prepared.is_execute()
                    || matches!(prepared.session_command(), Some(SessionCommand::Fetch { .. }))
            }
            State::Open(cursor, _) => cursor.borrow().is_fetch(),
            State::Finished => false,
        };
        if fetches || portal.columns.is_none() {
            return Err(cannot_run(name));
        }
        match self.open_portal(name, &portal)? {
            Outcome::Rows(Stream::Shared(cursor), _) => Ok(cursor),
            _ => Err(cannot_run(name)),
        }
    }
}

fn cannot_run(name: &str) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run")
}

fn decode_parameters(
    bind: &Bind,
    prepared: &Prepared,
    context: &dyn TextContext,
) -> Result<Rc<[Literal]>> {
    let arena = Arena::new();
    let decode = |(index, (value, ty)): (usize, (&Option<Bytes>, &Type))| {
        let number = index + 1;
        let locate = |mut error: Error, value: &str| {
            if error.message == "incorrect binary data format" {
                error.message += &format!(" in bind parameter {number}");
            }
            error.with_context(match &*bind.portal {
                "" => format!("unnamed portal parameter ${number}{value}"),
                name => format!("portal \"{name}\" parameter ${number}{value}"),
            })
        };
        let datum = match (value, Format::of(&bind.parameter_formats, index)) {
            (None, _) => Datum::Null,
            (Some(bytes), Format::Binary) => {
                codec::parse_binary(bytes, ty, &arena).map_err(|error| locate(error, ""))?
            }
            (Some(bytes), Format::Text) => {
                let text = codec::utf8(bytes).map_err(|error| locate(error, ""))?;
                let datum = codec::parse_text(text, ty, context, &arena);
                datum.map_err(|error| locate(error, " = '...'"))?
            }
        };
        Ok(Literal::new(datum, ty.clone()))
    };
    bind.parameters.iter().zip(&prepared.parameters).enumerate().map(decode).collect()
}
