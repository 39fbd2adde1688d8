//! Statements to commands. Queries and expressions within them go to [`Binder`].

mod alter;
mod cluster;
mod column;
mod connection;
mod constraint;
mod copy;
mod create;
mod drop;
mod duplicate;
mod explain;
mod file_format;
mod index;
mod like;
mod partition;
mod permission;
mod recursive_views;
mod redirection;
mod replan;
mod sequence;
mod show;
mod sink;
mod source;
mod stage;
mod subscribe;
mod table;
mod temporary;
mod topic;
mod upsert;
mod utility;
mod view;
mod write;

use std::collections::HashSet;
use std::sync::Arc;

use freshet_catalog::{Authority, Catalog, CatalogEnvironment, Name, Namespace, Object};
use freshet_expr::Scalar;
use freshet_repr::{ClusterId, Column, Error, Result, Type, bail, error};
use sqlparser::ast::{Expr, Ident, ObjectName, Spanned};

pub use self::replan::replan;
use crate::bind::{Assigned, Binder, Clause};
use crate::parse::locate;
use crate::parse::syntax::{ObjectKind, Syntax};
use crate::{BindContext, Bound, Command, Naming, OutputColumn, Statement};

/// Resolves names and types. `parameters` has the declared types, with `Type::Unknown` for those to
/// infer, and may be too short; `None` means that the statement can have no parameters.
pub fn bind(
    statement: &Statement,
    parameters: Option<&[Type]>,
    context: &BindContext<'_>,
) -> Result<Bound> {
    // A definition outlives its statement, so it cannot use the parameters that were declared.
    let is_ddl = matches!(*statement.syntax, Syntax::Ddl(_) | Syntax::Alteration(_));
    let mut binder = Binder::new(context, parameters.filter(|_| !is_ddl));
    binder.guards_types = is_ddl;
    let (notices, claimed, authority) =
        (statement.notices.clone(), HashSet::new(), binder.authority.clone());
    let mut this = StatementBinder { binder, authority, context, statement, notices, claimed };
    let (command, columns) = this.command(&statement.syntax)?;
    if let Command::Ddl { operations, .. } | Command::CreateTableAs { operations, .. } = &command {
        this.check_creations(operations)?;
    }
    let (mut types, reads) = this.binder.finish()?;
    if is_ddl {
        types = parameters.unwrap_or_default().to_vec();
    }
    Ok(Bound { command, parameters: types, columns, reads: Arc::new(reads), notices: this.notices })
}

struct StatementBinder<'a> {
    binder: Binder<'a>,
    authority: Authority<'a>,
    context: &'a BindContext<'a>,
    statement: &'a Statement,
    notices: Vec<Error>,
    /// The names that the statement has given out so far.
    claimed: HashSet<Name>,
}

/// A command, and its columns if it returns rows.
type Described = (Command, Option<Vec<OutputColumn>>);

fn computed(column: Column) -> OutputColumn {
    OutputColumn { column, origin: None }
}

fn plain_columns(columns: Vec<OutputColumn>) -> Vec<Column> {
    columns.into_iter().map(|output| output.column).collect()
}

impl<'a> StatementBinder<'a> {
    fn command(&mut self, syntax: &Syntax) -> Result<Described> {
        Ok(match syntax {
            Syntax::Session(command) => (Command::Session(command.clone()), None),
            Syntax::Select { query, as_of } => {
                let query = self.binder.query(query)?;
                let as_of = self.time(as_of.as_deref())?;
                let select = Command::Select { relation: query.relation, as_of, tag: "SELECT" };
                (select, Some(query.columns))
            }
            Syntax::Insert(insert) => self.insert(insert)?,
            Syntax::Modify(modify) => self.modify(modify)?,
            Syntax::With(with) => self.with_writes(with)?,
            Syntax::Truncate(truncate) => (self.truncate(truncate)?, None),
            Syntax::CreateTableAs(create) => (self.create_table_as(create)?, None),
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
                let (query, columns) = self.command(query)?;
                let (query, columns) = (Box::new(query), columns.unwrap_or_default());
                (Command::Declare { name: name.clone(), query, columns, options: *options }, None)
            }
            Syntax::Lock { names, excludes_writers } => {
                (self.lock(names, *excludes_writers)?, None)
            }
            Syntax::Upkeep(upkeep) => (self.upkeep(upkeep)?, None),
            Syntax::Prepare { name, parameters, statement } => {
                let types = parameters.iter().map(|ty| Ok(self.binder.data_type(ty)?.0));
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
            Syntax::Explain { statement, as_json } => self.explain(statement, *as_json)?,
            Syntax::ExplainObject { kind, name, aspect, as_json } => {
                let object = self.object(*kind, name)?;
                self.explain_object(object, *aspect, *as_json)?
            }
            Syntax::ShowReplacements(schema) => self.show_replacements(schema.as_ref())?,
            Syntax::ShowObjects { kind, schema } => self.show_objects(*kind, schema.as_ref())?,
            Syntax::ShowCreate(kind, name) => self.show_create(*kind, name)?,
            Syntax::MigrateSources => {
                self.authority.require_superuser("migrate sources")?;
                self.migrate_sources()?
            }
            Syntax::Backup(name) => {
                self.authority.require_superuser("take a backup")?;
                let columns = [("folder", Type::Text), ("time", Type::Int8)];
                let columns = columns.map(|(name, ty)| computed(Column::new(name, ty)));
                (Command::Backup(name.clone()), Some(columns.into()))
            }
            Syntax::Ddl(ddl) => (self.ddl(ddl)?, None),
            Syntax::Alteration(alteration) => (self.alteration(alteration)?, None),
        })
    }

    /// Binds a part of a definition against a `catalog` that has the statement's earlier operations.
    fn within<T>(
        &mut self,
        catalog: &Catalog,
        bind: impl FnOnce(&mut StatementBinder<'_>) -> Result<T>,
    ) -> Result<T> {
        let context = &BindContext { catalog, ..*self.context };
        let (mut binder, statement) = (Binder::new(context, None), self.statement);
        binder.guards_types = true;
        let ((notices, claimed), authority) = (Default::default(), binder.authority.clone());
        let mut inner = StatementBinder { binder, authority, context, statement, notices, claimed };
        let bound = bind(&mut inner)?;
        self.binder.reads.extend(&inner.binder.reads);
        self.binder.needs.append(inner.binder.needs);
        self.notices.extend(inner.notices);
        Ok(bound)
    }

    /// The operand of `AS OF` or `UP TO`.
    fn time(&mut self, time: Option<&Expr>) -> Result<Option<Scalar>> {
        let bind = |time| Ok(self.binder.standalone(time, Clause::AsOf, None, Assigned::Time)?.0);
        time.map(bind).transpose()
    }

    fn naming(&self) -> Naming<'a> {
        let BindContext { catalog, database, search_path, .. } = *self.context;
        let interval_style = self.context.context.interval_style();
        Naming { catalog, database, search_path, temporary_schema: "", interval_style }
    }

    fn environment(&self, cluster: ClusterId) -> CatalogEnvironment<'a> {
        let BindContext { catalog, shard_rows, .. } = *self.context;
        CatalogEnvironment { catalog, cluster, shard_rows }
    }

    /// The object of this kind and name, or else the error that says which part is missing.
    fn look_up(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Result<Arc<Object>>> {
        let parts = crate::bind::name_parts(name)?;
        let written = parts.join(".");
        let mut find = |namespace| self.binder.find(Name(namespace, written.clone()));
        let found = match kind {
            ObjectKind::Database => find(Namespace::Database),
            ObjectKind::Role => find(Namespace::Role),
            ObjectKind::Cluster => find(Namespace::Cluster),
            ObjectKind::Schema => self.binder.find_schema(&written),
            ObjectKind::Type => self.binder.find_object(name, Namespace::Type)?,
            ObjectKind::Connection => self.binder.find_object(name, Namespace::Connection)?,
            ObjectKind::Sink => self.binder.find_object(name, Namespace::Sink)?,
            ObjectKind::Stage => self.binder.find_object(name, Namespace::Stage)?,
            ObjectKind::Secret => self.binder.find_object(name, Namespace::Secret)?,
            _ => self.binder.find_object(name, Namespace::Relation)?,
        };
        if let Some(object) = found {
            return Ok(Ok(object));
        }
        if let [.., schema, _] = &*parts
            && self.binder.find_schema(schema).is_none()
        {
            return Ok(Err(error!(INVALID_SCHEMA_NAME, "schema \"{schema}\" does not exist")));
        }
        let (word, bare) = (kind.word(), parts.last().map_or("", String::as_str));
        Ok(Err(match kind {
            ObjectKind::Schema => error!(INVALID_SCHEMA_NAME, "schema \"{bare}\" does not exist"),
            ObjectKind::Type => error!(UNDEFINED_OBJECT, "type \"{written}\" does not exist"),
            ObjectKind::Table
            | ObjectKind::View
            | ObjectKind::MaterializedView
            | ObjectKind::Sequence => {
                error!(UNDEFINED_TABLE, "{word} \"{bare}\" does not exist")
            }
            _ => error!(UNDEFINED_OBJECT, "{word} \"{bare}\" does not exist"),
        }))
    }

    fn object(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Arc<Object>> {
        let object = self.look_up(kind, name)?.map_err(|missing| locate(missing, name.span()))?;
        check_kind(&object, kind)?;
        Ok(object)
    }

    fn own_object(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Arc<Object>> {
        let object = self.object(kind, name)?;
        self.authority.require_owner(&object).map(|()| object)
    }
}

fn with_article(kind: &str) -> String {
    format!("{} {kind}", if kind == "index" { "an" } else { "a" })
}

fn check_kind(object: &Object, kind: ObjectKind) -> Result<()> {
    if object.item.kind() != kind.word()
        && (object.item.kind(), kind) != ("subsource", ObjectKind::Source)
    {
        bail!(WRONG_OBJECT_TYPE, "\"{}\" is not {}", object.name, with_article(kind.word()));
    }
    Ok(())
}

/// Finds each name among `columns`. `missing` and `repeated` make the errors.
fn column_numbers(
    columns: &[Column],
    names: &[Ident],
    missing: impl Fn(&str) -> Error,
    repeated: impl Fn(&str) -> Error,
) -> Result<Vec<usize>> {
    let mut seen = vec![false; columns.len()];
    let mut next = 0;
    let number = |name: &Ident| {
        // Lists tend to follow the table's order, so the search starts after the last find.
        let mut order = (next..columns.len()).chain(0..next);
        let Some(number) = order.find(|number| columns[*number].name == name.value) else {
            return Err(locate(missing(&name.value), name.span));
        };
        if std::mem::replace(&mut seen[number], true) {
            return Err(locate(repeated(&name.value), name.span));
        }
        next = number + 1;
        Ok(number)
    };
    names.iter().map(number).collect()
}

fn missing_column(relation: &Object) -> impl Fn(&str) -> Error {
    let relation = &relation.name;
    move |name| {
        error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{relation}\" does not exist")
    }
}

fn repeated_column(name: &str) -> Error {
    error!(DUPLICATE_COLUMN, "column \"{name}\" specified more than once")
}

const MAX_COLUMNS: usize = 1600;

fn too_many_columns() -> Error {
    error!(TOO_MANY_COLUMNS, "tables can have at most {MAX_COLUMNS} columns")
}

/// Checks that `columns` can be those of a table or view.
fn check_columns(columns: &[Column]) -> Result<()> {
    if columns.len() > MAX_COLUMNS {
        return Err(too_many_columns());
    }
    let mut names = HashSet::new();
    match columns.iter().find(|column| !names.insert(&column.name)) {
        Some(column) => Err(repeated_column(&column.name)),
        None => Ok(()),
    }
}
