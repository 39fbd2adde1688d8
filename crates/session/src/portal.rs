//! Portals: statements with their parameters, run in pieces. A cursor is a portal made by SQL.
//!
//! `Bind` makes one that is unstarted. The first `Execute` starts its statement and keeps the rows as a
//! [`Cursor`], from which that and each later `Execute` takes some. The end of the transaction closes it.

use freshet_system::CursorInfo;
use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use freshet_bind::{Cursors, OutputColumn};
use freshet_catalog::Object;
use freshet_expr::Literal;
use freshet_repr::{Error, Interrupt, Result, Row, bail, error};
use freshet_syntax::Statement;
use freshet_syntax::tree::{CursorOptions, SessionCommand};

use crate::client::Format;
use crate::cursor::Cursor;
use crate::dispatch::Caller;
use crate::executor::{Outcome, Tag};
use crate::prepared::{Columns, Prepared, check_result_type};
use crate::session::Session;
use crate::stream::Stream;

#[derive(Default)]
pub struct Portals {
    /// The unnamed one has `None`, which is much quicker to compare than an empty text.
    by_name: HashMap<Option<String>, Portal>,
    opened: u64,
    /// The value of `opened` at the last commit. Portals up to it are held cursors.
    committed: u64,
}

#[derive(Clone)]
pub struct Portal {
    /// Counts the portals of the session, from 1.
    serial: u64,
    pub columns: Columns,
    pub formats: Rc<[Format]>,
    state: State,
    /// What it was bound to. A cursor has none.
    prepared: Option<Rc<Prepared>>,
    /// `WITH HOLD`.
    is_held: bool,
    /// Set for a cursor.
    info: Option<Rc<CursorInfo>>,
}

#[derive(Clone)]
enum State {
    Unstarted(Rc<Prepared>, Rc<[Literal]>),
    Open(Rc<RefCell<Cursor>>, Tag),
    Finished,
}

impl Portal {
    pub fn statement(&self) -> Option<&Statement> {
        self.prepared.as_ref()?.statement.as_ref()
    }

    /// Its statement, until that has started.
    pub fn unstarted(&self) -> Option<&Prepared> {
        match &self.state {
            State::Unstarted(prepared, _) => Some(prepared),
            State::Open(..) | State::Finished => None,
        }
    }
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
            State::Unstarted(..) | State::Finished => false,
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

    pub fn remove(&mut self, name: &str) {
        self.by_name.remove(&key(name));
    }

    pub fn clear(&mut self) {
        self.by_name.clear();
    }

    /// Closes all but the first `opened` portals of the session.
    pub fn close_after(&mut self, opened: u64) {
        self.by_name.retain(|_, portal| portal.serial <= opened);
    }

    pub fn unused_name(&self) -> String {
        let mut names = (self.opened + 1..).map(|number| format!("<unnamed portal {number}>"));
        names.find(|name| !self.by_name.contains_key(&key(name))).unwrap_or_default()
    }

    pub fn close_cursor(&mut self, name: &str) -> Result<()> {
        self.find(name, "cursor")?;
        self.remove(name);
        Ok(())
    }

    pub fn bind(
        &mut self,
        name: &str,
        (prepared, parameters): (Rc<Prepared>, Rc<[Literal]>),
        columns: Columns,
        formats: &[Format],
    ) -> Result<&mut Portal> {
        self.insert(name, columns, formats, State::Unstarted(prepared, parameters))
    }

    pub fn cursors(&self) -> Vec<Rc<CursorInfo>> {
        self.by_name.values().filter_map(|portal| portal.info.clone()).collect()
    }

    pub fn declare(
        &mut self,
        (name, statement): (&str, String),
        columns: &[OutputColumn],
        options: CursorOptions,
        cursor: Rc<RefCell<Cursor>>,
    ) -> Result<()> {
        let format = if options.is_binary { Format::Binary } else { Format::Text };
        let state = State::Open(cursor, Tag::Counted("SELECT"));

        let (CursorOptions { is_held, is_binary, .. }, scrolls) =
            (options, options.scroll == Some(true));
        let created_at = freshet_repr::datetime::wall_clock();
        let info = CursorInfo {
            name: name.to_owned(),
            statement,
            is_held,
            is_binary,
            scrolls,
            created_at,
        };
        let portal = self.insert(name, Some(columns.into()), &[format], state)?;
        (portal.is_held, portal.info) = (is_held, Some(Rc::new(info)));
        Ok(())
    }

    fn insert(
        &mut self,
        name: &str,
        columns: Columns,
        formats: &[Format],
        state: State,
    ) -> Result<&mut Portal> {
        if !name.is_empty() && self.by_name.contains_key(&key(name)) {
            bail!(DUPLICATE_CURSOR, "cursor \"{name}\" already exists");
        }
        self.opened += 1;
        let (serial, formats) = (self.opened, formats.into());
        let prepared =
            if let State::Unstarted(it, _) = &state { Some(Rc::clone(it)) } else { None };
        let portal =
            Portal { serial, columns, formats, state, prepared, is_held: false, info: None };
        Ok(self.by_name.entry(key(name)).insert_entry(portal).into_mut())
    }

    pub fn find(&self, name: &str, noun: &str) -> Result<&Portal> {
        let portal = self.by_name.get(&key(name));
        portal.ok_or_else(|| error!(INVALID_CURSOR_NAME, "{noun} \"{name}\" does not exist"))
    }

    /// Does nothing if the portal's own statement has closed it.
    fn set_state(&mut self, name: &str, state: State) {
        if let Some(portal) = self.by_name.get_mut(&key(name)) {
            portal.state = state;
        }
    }
}

impl Cursors for Portals {
    fn current_key(&self, name: &str, table: &Object) -> Result<Row> {
        let portal = self.find(name, "cursor")?;
        let cursor = if let State::Open(cursor, _) = &portal.state {
            cursor.try_borrow().ok()
        } else {
            None
        };
        let problem = match cursor.map(|it| (it.key_in(table), it.is_on_row())) {
            _ if portal.serial <= self.committed => {
                "is held from a previous transaction".to_owned()
            }
            Some((Some(key), true)) => return Ok(key),
            Some((Some(_), false)) => "is not positioned on a row".to_owned(),
            _ => format!("is not a simply updatable scan of table \"{}\"", table.name),
        };
        bail!(INVALID_CURSOR_STATE, "cursor \"{name}\" {problem}")
    }
}

impl Session {
    /// Starts the portal's statement if that has not happened yet. Rows come as `Stream::Shared`.
    pub fn open_portal(
        &mut self,
        name: &str,
        portal: &Portal,
        caller: &mut dyn Caller,
    ) -> Result<Outcome> {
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
        check_result_type(portal.columns.as_deref(), prepared.columns(self)?.as_deref())?;
        let outcome = self.start_prepared(prepared, parameters, caller)?;
        let Outcome::Rows(stream, tag) = outcome else { return Ok(outcome) };
        let cursor = Cursor::forward(stream);
        self.portals.set_state(name, State::Open(Rc::clone(&cursor), tag));
        Ok(Outcome::Rows(Stream::Shared(cursor), tag))
    }

    /// The cursor that `FETCH` and `MOVE` take from.
    pub fn cursor(&mut self, name: &str, caller: &mut dyn Caller) -> Result<Rc<RefCell<Cursor>>> {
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
        let Outcome::Rows(Stream::Shared(cursor), _) = self.open_portal(name, &portal, caller)?
        else {
            return Err(cannot_run(name));
        };
        Ok(cursor)
    }
}

fn key(name: &str) -> Option<String> {
    (!name.is_empty()).then(|| name.to_owned())
}

fn cannot_run(name: &str) -> Error {
    error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run")
}
