//! Binding statements, and keeping them bound for as long as their meaning holds.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use freshet_bind::{BindContext, Bound, Command, OutputColumn};
use freshet_catalog::{Catalog, Item};
use freshet_connectors::Inquirer;
use freshet_query::KeyedQuery;
use freshet_repr::{Column, Error, Result, Type, bail, error};
use freshet_syntax::Statement;
use freshet_syntax::tree::SessionCommand;

use crate::client::Response;
use crate::session::Session;
use crate::settings::{Settings, show_columns};

pub type PreparedStatements = imbl::HashMap<String, Rc<Prepared>>;

/// What a statement returns; `None` if not rows.
pub type Columns = Option<Rc<[OutputColumn]>>;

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
    columns: Columns,
    pub keyed: OnceCell<Option<Rc<KeyedQuery>>>,
}

impl Planned {
    fn new(bound: Bound) -> Rc<Planned> {
        let columns = bound.columns.as_deref().map(Rc::from);
        Rc::new(Planned { bound, columns, keyed: OnceCell::new() })
    }
}

struct Binding {
    planned: Rc<Planned>,
    catalog: Catalog,
    settings: Rc<Settings>,
}

impl Prepared {
    pub fn session_command(&self) -> Option<&SessionCommand> {
        self.statement.as_ref()?.session_command()
    }

    fn was_bound(&self, test: impl FnOnce(&Bound) -> bool) -> bool {
        self.binding.borrow().as_ref().is_some_and(|binding| test(&binding.planned.bound))
    }

    pub fn is_query(&self) -> bool {
        self.was_bound(|bound| matches!(bound.command, Command::Select { .. }))
    }

    pub fn is_execute(&self) -> bool {
        self.was_bound(|bound| matches!(bound.command, Command::Execute { .. }))
    }
}

impl Session<'_> {
    pub fn parse(&mut self, name: &str, text: &str, type_oids: &[u32]) -> Result<()> {
        if name.is_empty() {
            self.prepared.remove(name);
        }
        let mut statements = freshet_syntax::parse(text)?;
        if statements.len() > 1 {
            bail!(SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement");
        }
        let types = type_oids.iter().map(|oid| self.type_of(*oid)).collect::<Result<_>>()?;
        self.prepare(name, statements.pop(), types)?;
        self.client.send(Response::Parsed);
        Ok(())
    }

    fn type_of(&self, oid: u32) -> Result<Type> {
        if oid == 0 {
            return Ok(Type::Unknown);
        }
        let user_defined = || {
            let catalog = self.catalog();
            let enums = catalog.objects().filter_map(|object| match &object.item {
                Item::Enum(definition) => Some(Type::Enum(definition.clone())),
                _ => None,
            });
            enums.flat_map(|ty| [ty.clone(), Type::array_of(ty)]).find(|ty| ty.oid() == oid)
        };
        Type::from_oid(oid)
            .or_else(user_defined)
            .ok_or_else(|| Error::unsupported(format!("a parameter of the type with OID {oid}")))
    }

    pub fn prepare(
        &mut self,
        name: &str,
        statement: Option<Statement>,
        mut parameters: Vec<Type>,
    ) -> Result<()> {
        let mut binding = None;
        if let Some(statement) = &statement {
            self.block.admit(statement.session_command())?;
            if statement.session_command().is_none() && !statement.is_ddl() {
                let bound = self.bind(statement, Some(&parameters))?;
                parameters.clone_from(&bound.parameters);
                binding = Some(self.binding(bound));
            }
        }
        if self.prepared.contains_key(name) {
            bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }
        let prepared = Prepared { statement, parameters, binding: RefCell::new(binding) };
        self.prepared.insert(name.to_owned(), Rc::new(prepared));
        Ok(())
    }

    pub fn find_prepared(&self, name: &str) -> Result<Rc<Prepared>> {
        self.prepared.get(name).cloned().ok_or_else(|| match name {
            "" => error!(INVALID_SQL_STATEMENT_NAME, "unnamed prepared statement does not exist"),
            _ => error!(INVALID_SQL_STATEMENT_NAME, "prepared statement \"{name}\" does not exist"),
        })
    }

    pub fn bind(&self, statement: &Statement, parameters: Option<&[Type]>) -> Result<Bound> {
        let surroundings = self.surroundings()?;
        let context = BindContext {
            catalog: &self.catalog(),
            database: self.database,
            role: self.settings.current().identity.user,
            session_role: self.settings.current().identity.session_user,
            search_path: &self.settings.current().search_path,
            cluster: surroundings.cluster,
            context: &*surroundings.context,
            new_id: &|| self.coordinator.new_id(),
            upstreams: &Inquirer {
                interrupt: &self.interrupt,
                file_root: self.coordinator.file_root(),
            },
            shard_rows: &|shard| self.coordinator.shard_rows(shard),
        };
        freshet_ddl::bind(statement, parameters, &context)
    }

    fn binding(&self, bound: Bound) -> Binding {
        let settings = Rc::clone(self.settings.current());
        Binding { planned: Planned::new(bound), catalog: self.catalog(), settings }
    }

    /// What a prepared statement, other than a session command, means now.
    pub fn rebind(&self, prepared: &Prepared) -> Result<Rc<Planned>> {
        let mut binding = prepared.binding.borrow_mut();
        let Some(statement) = &prepared.statement else {
            return Err(Error::unsupported("EXECUTE of an empty statement"));
        };
        let Some(binding) = &mut *binding else {
            return self.bind(statement, None).map(Planned::new);
        };
        let holds = binding.settings.binds_like(self.settings.current())
            && binding.catalog.is_same(&self.catalog())
            && !binding.planned.bound.command.has_new_ids();
        if !holds {
            let bound = self.bind(statement, Some(&prepared.parameters))?;
            check_result_type(binding.planned.columns.as_deref(), bound.columns.as_deref())?;
            *binding = self.binding(bound);
        }
        Ok(Rc::clone(&binding.planned))
    }

    pub fn prepared_columns(&self, prepared: &Prepared) -> Result<Columns> {
        if let Some(command) = prepared.session_command() {
            return Ok(self.session_command_columns(command));
        }
        if prepared.binding.borrow().is_none() {
            return Ok(None);
        }
        let planned = self.rebind(prepared)?;
        match planned.bound.command {
            Command::Execute { .. } => self.bound_columns(&planned.bound),
            _ => Ok(planned.columns.clone()),
        }
    }

    pub fn bound_columns(&self, bound: &Bound) -> Result<Columns> {
        match &bound.command {
            Command::Execute { name, .. } => match self.prepared.get(name) {
                Some(target) if !target.is_execute() => self.prepared_columns(target),
                _ => Ok(None),
            },
            _ => Ok(bound.columns.as_deref().map(Rc::from)),
        }
    }

    pub fn session_command_columns(&self, command: &SessionCommand) -> Columns {
        match command {
            SessionCommand::Show(name) => {
                let names = show_columns(name.as_deref()).into_iter();
                let columns = names.map(|name| Column::new(name, Type::Text));
                Some(columns.map(|column| OutputColumn { column, origin: None }).collect())
            }
            SessionCommand::Fetch { cursor, skip: false, .. } => self.portals.columns(cursor),
            _ => None,
        }
    }

    pub fn describe_statement(&mut self, name: &str) -> Result<()> {
        let prepared = self.find_prepared(name)?;
        if prepared.was_bound(|bound| bound.columns.is_some()) {
            self.block.admit(None)?;
        }
        self.client.send(Response::Parameters(&prepared.parameters));
        let columns = self.prepared_columns(&prepared)?;
        self.client.send(match &columns {
            Some(columns) => Response::Columns(columns, &[]),
            None => Response::NoColumns,
        });
        Ok(())
    }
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
