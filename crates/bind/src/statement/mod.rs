//! Statements to commands. Queries and expressions within them go to [`Binder`].

mod copy;
mod cursor;
pub mod file_format;
mod stage;
mod subscribe;
mod upsert;
mod utility;
mod write;

use crate::view::mentions::Mentions;
use freshet_syntax::tree::ExplainFormat;
use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_catalog::Authority;
use freshet_expr::Scalar;
use freshet_repr::{Column, Error, ObjectId, Result, Type, bail};
use freshet_syntax::Statement;
use freshet_syntax::tree::{Expr, Syntax};

use crate::routine::inline::Inlining;
use crate::{Assigned, BindContext, Binder, Bound, Clause, Command, OutputColumn};

/// Resolves the names and types in `syntax`, which is all of `statement` or a query in it.
/// `parameters` has the declared types, with `Type::Unknown` for those to infer, and may be too
/// short; `None` means that the statement can have no parameters.
pub fn bind(
    statement: &Statement,
    syntax: &Syntax,
    parameters: Option<&[Type]>,
    context: &BindContext<'_>,
) -> Result<Bound> {
    bind_naming(statement, syntax, parameters, context).map(|(bound, _)| bound)
}

/// As [`bind`], with the objects that the statement names.
pub fn bind_naming(
    statement: &Statement,
    syntax: &Syntax,
    parameters: Option<&[Type]>,
    context: &BindContext<'_>,
) -> Result<(Bound, BTreeSet<ObjectId>)> {
    let mut binder = Binder::new(context, parameters);
    binder.names.inlining = Inlining::Once(context.search_path);
    let (notices, authority) = (statement.notices.clone(), binder.names.authority.clone());
    let mut this = StatementBinder { binder, authority, context, statement, notices };
    let (command, columns) = this.command(syntax)?;
    let mut named = std::mem::take(&mut this.binder.names.dependencies);
    named.extend(if let Command::Write(write) = &command { Some(write.table.id) } else { None });
    let (parameters, reads) = this.binder.finish()?;
    Ok((
        Bound { command, parameters, columns, reads: Arc::new(reads), notices: this.notices },
        named,
    ))
}

/// For a statement that is to be written out again.
pub(crate) fn bind_mentioning(
    statement: &Statement,
    context: &BindContext<'_>,
) -> Result<(Command, Mentions)> {
    let mut binder = Binder::new(context, None);
    binder.names.mentions = Some(Box::default());
    let authority = binder.names.authority.clone();
    let mut this = StatementBinder { binder, authority, context, statement, notices: Vec::new() };
    let (command, _) = this.command(&statement.syntax)?;
    Ok((command, *this.binder.names.mentions.unwrap_or_default()))
}

struct StatementBinder<'a> {
    binder: Binder<'a>,
    authority: Authority<'a>,
    context: &'a BindContext<'a>,
    statement: &'a Statement,
    notices: Vec<Error>,
}

/// A command, and its columns if it returns rows.
pub type Described = (Command, Option<Vec<OutputColumn>>);

pub fn computed(column: Column) -> OutputColumn {
    OutputColumn { column, origin: None }
}

pub fn plain_columns(columns: Vec<OutputColumn>) -> Vec<Column> {
    columns.into_iter().map(|output| output.column).collect()
}

pub fn explained(command: Command, format: ExplainFormat) -> Described {
    let column = Column::new(
        "QUERY PLAN",
        if format == ExplainFormat::Json { Type::Json } else { Type::Text },
    );
    (command, Some(vec![computed(column)]))
}

impl StatementBinder<'_> {
    fn command(&mut self, syntax: &Syntax) -> Result<Described> {
        Ok(match syntax {
            Syntax::Select { query, as_of } => {
                let query = self.binder.query(query)?;
                let as_of = self.time(as_of.as_deref())?;
                if let Some(mark) = query.relation.row_marks().first().filter(|_| as_of.is_some()) {
                    return Err(Error::unsupported(format!(
                        "{} with AS OF",
                        mark.strength.clause()
                    )));
                }
                let select = Command::Select { relation: query.relation, as_of, tag: "SELECT" };
                (select, Some(query.columns))
            }
            Syntax::Insert(insert) => self.insert(insert)?,
            Syntax::Modify(modify) => self.modify(modify)?,
            Syntax::Merge(merge) => (self.merge(merge)?, None),
            Syntax::Do(body) => (Command::Do(body.clone()), None),
            Syntax::Call(call) => self.binder.procedure_call(call)?,
            Syntax::Notification(it) => (Command::Notification(it.clone()), None),
            Syntax::With(with) => self.with_writes(with)?,
            Syntax::SetConstraints { names, deferred } => {
                (self.set_constraints(names.as_deref(), *deferred)?, None)
            }
            Syntax::Subscribe(subscribe) => self.subscribe(subscribe)?,
            Syntax::CopyFrom { copy, options, selection } => {
                (self.copy_from(copy, options, selection.as_deref())?, None)
            }
            Syntax::CopyTable { copy, options } => (self.copy_table(copy, options)?, None),
            Syntax::CopyQuery { query, options } => (self.copy_query(query, options)?, None),
            Syntax::List(path) => self.list(path)?,
            Syntax::Load(load) => self.load(load)?,
            Syntax::Unload { to, query, options } => self.unload(to, query, options)?,
            Syntax::Declare { name, options, query } => {
                if options.is_contradictory {
                    bail!(INVALID_CURSOR_DEFINITION, "cannot specify both SCROLL and NO SCROLL");
                }
                let (mut query, columns) = self.command(query)?;
                if let Command::Select { relation, .. } = &query
                    && let Some(mark) = relation.row_marks().first().filter(|_| options.is_held)
                {
                    let clause = mark.strength.clause();
                    return Err(Error::unsupported(format!(
                        "DECLARE CURSOR WITH HOLD ... {clause}"
                    )));
                }
                let tables = match &mut query {
                    Command::Select { relation, as_of: None, .. } if !options.is_held => {
                        cursor::append_keys(relation, self.context.catalog)
                    }
                    _ => Vec::new(),
                };
                let (query, columns) = (Box::new(query), columns.unwrap_or_default());
                (
                    Command::Declare {
                        name: name.clone(),
                        text: self.statement.text().to_owned(),
                        tables,
                        query,
                        columns,
                        options: *options,
                    },
                    None,
                )
            }
            Syntax::Lock(lock) => (self.lock(lock)?, None),
            Syntax::Upkeep(upkeep) => (self.upkeep(upkeep)?, None),
            Syntax::Prepare { name, parameters, statement } => {
                let types = parameters.iter().map(|ty| Ok(self.binder.names.data_type(ty)?.0));
                let parameters = types.collect::<Result<_>>()?;
                let statement = Box::new(self.statement.inner(statement));
                (Command::Prepare { name: name.clone(), parameters, statement }, None)
            }
            Syntax::Execute { name, arguments } => {
                let bind =
                    |value| self.binder.standalone(value, Clause::Execute, None, Assigned::Any);
                let arguments = arguments.iter().map(bind).collect::<Result<_>>()?;
                (Command::Execute { name: name.clone(), arguments }, None)
            }
            Syntax::Backup(name) => {
                self.authority.require_superuser("take a backup")?;
                let columns = [("folder", Type::Text), ("time", Type::Int8)];
                let columns = columns.map(|(name, ty)| computed(Column::new(name, ty)));
                (Command::Backup(name.clone()), Some(columns.into()))
            }
            Syntax::Session(_)
            | Syntax::Ddl(_)
            | Syntax::CreateTableAs(_)
            | Syntax::Truncate(_)
            | Syntax::MigrateSources
            | Syntax::Explain { .. }
            | Syntax::ExplainObject { .. }
            | Syntax::ShowReplacements(_)
            | Syntax::ShowObjects { .. }
            | Syntax::ShowCreate(..) => {
                return Err(Error::unsupported("a definition within another statement"));
            }
        })
    }

    /// The operand of `AS OF` or `UP TO`.
    fn time(&mut self, time: Option<&Expr>) -> Result<Option<Scalar>> {
        let bind = |time| Ok(self.binder.standalone(time, Clause::AsOf, None, Assigned::Time)?.0);
        time.map(bind).transpose()
    }
}
