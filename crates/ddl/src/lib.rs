//! Definitions to catalog operations.

mod alter;
mod cluster;
mod column;
mod connection;
mod constraint;
mod create;
mod drop;
mod duplicate;
mod enum_type;
mod explain;
mod index;
mod like;
#[cfg(test)]
mod mutation_tests;
mod password;
mod permission;
mod recursive_views;
mod redirection;
mod replan;
mod sequence;
mod show;
mod sink;
mod source;
mod stage;
mod table;
mod temporary;
mod topic;
mod view;

use std::collections::HashSet;
use std::sync::Arc;

use freshet_bind::object::*;
use freshet_bind::{
    AlterStep, BindContext, Binder, Bound, Command, Described, Naming, OutputColumn, Rewrite,
    Write, WriteKind, bind_definition, computed, plain_columns,
};
use freshet_catalog::{Authority, Catalog, Name, Object};
use freshet_repr::{Error, Result, Type};
use freshet_syntax::Statement;
use freshet_syntax::ast::ObjectName;
use freshet_syntax::syntax::{ObjectKind, Syntax};

pub use self::password::{Verifier, verifier_for};
pub use self::replan::replan;

/// Binds any statement. What is not about definitions goes on to [`freshet_bind::bind`].
pub fn bind(
    statement: &Statement,
    parameters: Option<&[Type]>,
    context: &BindContext<'_>,
) -> Result<Bound> {
    let mut types = parameters.unwrap_or_default().to_vec();
    let this = || {
        let mut binder = Binder::new(context, None);
        binder.guards_types = true;
        let (notices, claimed, authority) =
            (statement.notices.clone(), HashSet::new(), binder.authority.clone());
        StatementBinder { binder, authority, context, statement, notices, claimed }
    };
    let mut this = match &*statement.syntax {
        Syntax::Ddl(_)
        | Syntax::Alteration(_)
        | Syntax::CreateTableAs(_)
        | Syntax::Truncate(_)
        | Syntax::MigrateSources
        | Syntax::ExplainObject { .. }
        | Syntax::ShowReplacements(_)
        | Syntax::ShowObjects { .. }
        | Syntax::ShowCreate(..) => this(),
        other => return freshet_bind::bind(statement, other, parameters, context),
    };
    let (command, columns) = match &*statement.syntax {
        Syntax::Ddl(ddl) => (this.ddl(ddl)?, None),
        Syntax::Alteration(alteration) => (this.alteration(alteration)?, None),
        Syntax::CreateTableAs(create) => {
            let query = freshet_bind::bind(statement, &create.query, parameters, context)?;
            this.binder.reads.extend(&query.reads);
            types = query.parameters;
            (this.create_table_as(create, (query.command, query.columns))?, None)
        }
        Syntax::Truncate(truncate) => (this.truncate(truncate)?, None),
        Syntax::MigrateSources => {
            this.authority.require_superuser("migrate sources")?;
            this.migrate_sources()?
        }
        Syntax::ExplainObject { kind, name, aspect, as_json } => {
            let object = this.binder.object(*kind, name)?;
            this.explain_object(object, *aspect, *as_json)?
        }
        Syntax::ShowReplacements(schema) => this.show_replacements(schema.as_ref())?,
        Syntax::ShowObjects { kind, schema } => this.show_objects(*kind, schema.as_ref())?,
        Syntax::ShowCreate(kind, name) => this.show_create(*kind, name)?,
        _ => return Err(Error::internal("a statement is no definition")),
    };
    if let Command::Ddl { operations, .. } | Command::CreateTableAs { operations, .. } = &command {
        this.check_creations(operations)?;
    }
    let (_, reads) = this.binder.finish()?;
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

impl StatementBinder<'_> {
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

    fn own_object(&mut self, kind: ObjectKind, name: &ObjectName) -> Result<Arc<Object>> {
        let object = self.binder.object(kind, name)?;
        self.authority.require_owner(&object).map(|()| object)
    }
}
