//! Binding statements, and keeping them bound for as long as their meaning holds.
//!
//! `SELECT a FROM t WHERE k = $1` is bound once. After any change to the catalog or to `search_path`,
//! its next run binds it again, and fails if `a` has another type by then.

use freshet_system::PreparedInfo;
use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use freshet_bind::{Bound, Command, OutputColumn};
use freshet_catalog::Catalog;
use freshet_query::DirectQuery;
use freshet_repr::{Column, Error, Result, Type, bail, error};
use freshet_syntax::Statement;
use freshet_syntax::tree::SessionCommand;

use crate::generic_plan::GenericPlan;
use crate::portal::Portals;
use crate::session::Session;
use crate::settings::{Settings, show_columns};
use crate::table_locks::TableLocks;

/// The empty name is that of the unnamed statement. A copy costs next to nothing.
#[derive(Clone, Default)]

pub struct PreparedStatements(imbl::HashMap<String, Rc<Prepared>>, Listed);

/// The named ones, as `pg_prepared_statements` shows them.
type Listed = imbl::OrdMap<String, Rc<PreparedInfo>>;

/// What a statement returns; `None` if not rows.
pub type Columns = Option<Rc<[OutputColumn]>>;

#[derive(Clone)]
pub struct Prepared {
    /// Absent for the empty query.
    pub statement: Option<Statement>,
    pub parameters: Vec<Type>,
    /// Absent for the empty query, for session commands, and for DDL, which is bound each time it runs.
    binding: RefCell<Option<Binding>>,
}

/// A bound statement, with what its runs share.
pub struct Planned {
    pub bound: Bound,
    pub locks: Rc<TableLocks>,
    pub columns: Columns,
    pub direct: OnceCell<Option<DirectQuery>>,
    pub generic: GenericPlan,
}

impl Planned {
    pub fn new(bound: Bound, statement: &Statement, session: &Session) -> Rc<Planned> {
        let locks = Rc::new(TableLocks::of(&bound.command, statement, &session.catalog()));
        let columns = bound.columns.as_deref().map(Rc::from);
        Rc::new(Planned {
            bound,
            locks,
            columns,
            direct: OnceCell::new(),
            generic: GenericPlan::default(),
        })
    }
}

#[derive(Clone)]
struct Binding {
    planned: Rc<Planned>,
    catalog: Catalog,
    settings: Rc<Settings>,
}

impl Binding {
    fn new(statement: &Statement, parameters: &[Type], session: &Session) -> Result<Binding> {
        // Without a snapshot the catalog may change meanwhile, and the binding must not pass for the later one's.
        let (catalog, settings) = (session.catalog(), Rc::clone(session.settings.current()));
        let bound = session.bind(statement, Some(parameters))?;
        Ok(Binding { planned: Planned::new(bound, statement, session), catalog, settings })
    }

    fn holds(&self, session: &Session) -> bool {
        self.settings.binds_like(session.settings.current())
            && self.catalog.is_same(&session.catalog())
            && !self.planned.bound.command.is_for_one_run()
    }
}

impl PreparedStatements {
    pub fn listed(&self) -> Listed {
        self.1.clone()
    }

    pub fn insert(&mut self, name: &str, prepared: Prepared, is_from_sql: bool) -> Result<()> {
        if self.0.contains_key(name) {
            bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }

        if !name.is_empty() {
            let info = PreparedInfo {
                name: name.to_owned(),
                statement: prepared.statement.as_ref().map_or("", Statement::text).to_owned(),
                prepared_at: freshet_repr::datetime::wall_clock(),
                parameter_types: prepared.parameters.iter().map(Type::oid).collect(),
                is_from_sql,
            };
            self.1.insert(name.to_owned(), Rc::new(info));
        }
        self.0.insert(name.to_owned(), Rc::new(prepared));
        Ok(())
    }

    pub fn find(&self, name: &str) -> Result<Rc<Prepared>> {
        self.0.get(name).cloned().ok_or_else(|| match name {
            "" => error!(INVALID_SQL_STATEMENT_NAME, "unnamed prepared statement does not exist"),
            _ => error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist"),
        })
    }

    pub fn remove(&mut self, name: &str) {
        self.0.remove(name);
        self.1.remove(name);
    }

    pub fn remove_named(&mut self) {
        self.0.retain(|name, _| name.is_empty());
        self.1.clear();
    }
}

impl Prepared {
    pub fn new(
        statement: Option<Statement>,
        mut parameters: Vec<Type>,
        session: &Session,
    ) -> Result<Prepared> {
        let mut binding = None;
        if let Some(statement) = &statement {
            session.block.admit(statement.session_command())?;
            if statement.session_command().is_none() && !statement.is_ddl() {
                let new = binding.insert(Binding::new(statement, &parameters, session)?);
                parameters.clone_from(&new.planned.bound.parameters);
            }
        }
        Ok(Prepared { statement, parameters, binding: RefCell::new(binding) })
    }

    /// With the definitions that user types have now.
    pub fn parameter_types(&self, session: &Session) -> Result<Cow<'_, [Type]>> {
        if self.parameters.iter().all(|ty| ty.user_types().is_empty()) {
            return Ok(Cow::Borrowed(&self.parameters));
        }
        let catalog = session.catalog();
        self.parameters.iter().map(|ty| catalog.relinked_type(ty)).collect()
    }

    pub fn session_command(&self) -> Option<&SessionCommand> {
        self.statement.as_ref()?.session_command()
    }

    pub fn was_bound(&self, test: impl FnOnce(&Bound) -> bool) -> bool {
        self.binding.borrow().as_ref().is_some_and(|binding| test(&binding.planned.bound))
    }

    pub fn returns_rows(&self) -> bool {
        self.was_bound(|bound| bound.columns.is_some())
    }

    pub fn is_query(&self) -> bool {
        self.was_bound(|bound| matches!(bound.command, Command::Select { .. }))
    }

    pub fn is_execute(&self) -> bool {
        self.was_bound(|bound| match &bound.command {
            Command::Explain { command, .. } => matches!(**command, Command::Execute { .. }),
            command => matches!(command, Command::Execute { .. }),
        })
    }

    /// What it was bound to, if that holds.
    pub fn current(&self, session: &Session) -> Option<Rc<Planned>> {
        self.binding
            .borrow()
            .as_ref()
            .filter(|it| it.holds(session))
            .map(|it| Rc::clone(&it.planned))
    }

    /// What it means now, unless it is a session command.
    pub fn revalidate(&self, session: &Session) -> Result<Rc<Planned>> {
        let mut binding = self.binding.borrow_mut();
        let Some(statement) = &self.statement else {
            return Err(Error::unsupported("EXECUTE of an empty statement"));
        };
        let Some(binding) = &mut *binding else {
            return session
                .bind(statement, None)
                .map(|bound| Planned::new(bound, statement, session));
        };
        if !binding.holds(session) {
            let new = Binding::new(statement, &self.parameter_types(session)?, session)?;
            check_result_type(binding.planned.columns.as_deref(), new.planned.columns.as_deref())?;
            *binding = new;
        }
        Ok(Rc::clone(&binding.planned))
    }

    pub fn columns(&self, session: &Session) -> Result<Columns> {
        if let Some(command) = self.session_command() {
            return Ok(session_command_columns(command, &session.portals));
        }
        if self.binding.borrow().is_none() {
            return Ok(None);
        }
        let planned = self.revalidate(session)?;
        if self.is_execute() {
            return bound_columns(&planned.bound, session);
        }
        Ok(planned.columns.clone())
    }
}

pub fn bound_columns(bound: &Bound, session: &Session) -> Result<Columns> {
    let Command::Execute { name, .. } = &bound.command else {
        return Ok(bound.columns.as_deref().map(Rc::from));
    };
    let target = session.prepared.0.get(name).filter(|target| !target.is_execute());
    target.map_or(Ok(None), |target| target.columns(session))
}

pub fn session_command_columns(command: &SessionCommand, portals: &Portals) -> Columns {
    if let SessionCommand::Fetch { cursor, skip: false, .. } = command {
        return portals.find(cursor, "cursor").ok()?.columns.clone();
    }
    let SessionCommand::Show(name) = command else { return None };
    let columns = show_columns(name.as_deref()).into_iter().map(|it| Column::new(it, Type::Text));
    Some(columns.map(|column| OutputColumn { column, origin: None }).collect())
}

/// A client decodes rows by the columns that it was once told, so those must never change.
pub fn check_result_type(
    before: Option<&[OutputColumn]>,
    now: Option<&[OutputColumn]>,
) -> Result<()> {
    fn shape(columns: Option<&[OutputColumn]>) -> impl Iterator<Item = (&str, u32, i32)> {
        let columns = columns.into_iter().flatten().map(|output| &output.column);
        columns.map(|column| (&*column.name, column.ty.oid(), column.typmod))
    }
    if before.map(std::ptr::from_ref) == now.map(std::ptr::from_ref)
        || (before.is_some() == now.is_some() && shape(before).eq(shape(now)))
    {
        return Ok(());
    }
    let mut error = error!(FEATURE_NOT_SUPPORTED, "cached plan must not change result type");
    // Drivers recognize the error by this field, and prepare the statement again.
    error.routine = Some("RevalidateCachedQuery".to_owned());
    Err(error)
}
