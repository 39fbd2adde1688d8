//! Queries and writes: from the syntax tree to logical plans.
//!
//! [`Binder`] walks the tree, and four parts do the work. For `SELECT a + 1 FROM t`:
//!
//! 1. [`Resolver`] finds `t` in the catalog (`names`).
//! 2. Its columns come into scope, each as a *slot*: a number, unique in the statement (`scope`).
//! 3. `a` is found there, and [`Typing`] chooses the `+` that fits its type (`typing`).
//! 4. The planner *places* `slot + 1` on the rows of `t`, which turns slots into columns (`planner`).
//!
//! Aggregate calls, window calls and subqueries are slots too, and placing computes those that the
//! rows lack. So relations are built from the inside out.

#[macro_use]
extern crate freshet_syntax;

mod command;
mod context;
mod expression;
mod names;
pub mod naming;
pub mod object;
mod planner;
mod policy;
mod provenance;
mod query;
mod routine;
mod scope;
mod shape;
mod statement;
mod typing;
mod variables;
mod view;
mod write;

use freshet_catalog::CatalogReads;
use freshet_catalog::source::Upstreams;
use freshet_plan::logical::Relation;
use freshet_repr::{Error, Result, Type, bail};

use self::planner::Planner;
use self::query::cte::Ctes;
use self::scope::Scopes;
use self::typing::Parameters;
use self::write::with::StatementWith;
use crate::routine::inline::Inlined;

pub use self::command::*;
pub use self::context::{BindContext, Cursors};
pub use self::expression::column_name::column_name;
pub use self::expression::standalone::{Assigned, RowScope};
pub use self::names::registry::split_names;
pub use self::names::{Resolver, spelling};
pub use self::naming::Naming;
pub use self::policy::{row_condition, rule_condition, trigger_condition};
pub use self::provenance::Provenance;
pub use self::routine::fit::{Fit, fit_columns};
pub use self::routine::inline::Inlining;
pub use self::scope::clause::Clause;
pub use self::shape::{
    BoundShape, ShapeText, SubsetText, bind_published, bind_shape, bind_subset, key_of,
    replica_identity,
};
pub use self::statement::{Described, bind, bind_naming, computed, explained, plain_columns};
pub use self::typing::{Typing, apply, type_of_number};
pub use self::variables::{Precedence, Variable, Variables, bind_expression};
pub use self::view::sql::{edited_sql, view_sql, with_string_replaced};
pub use self::view::updatable::{Updatable, updatable};
pub use self::view::{
    Maintained, bind_definition, bind_maintained, definition_columns, find_mentions, system_view,
};

pub use crate::view::definition_origins;

/// The state of binding one statement.
pub struct Binder<'a> {
    pub names: Resolver<'a>,
    parameters: Parameters,
    scopes: Scopes,
    planner: Planner,
    ctes: Ctes,
    statement_with: StatementWith,
    /// The name of the column of the scalar subquery that was bound last.
    subquery_column: String,
    /// A stored definition is bound without any.
    upstreams: Option<&'a dyn Upstreams>,
    /// Those of the function that runs the statement.
    pub variables: Option<&'a dyn Variables>,
    /// The functions whose bodies are being inlined, outermost first.
    inlined: Vec<Inlined>,
    /// Parts of the statement that have their policies already.
    set_aside: Vec<Relation>,
}

/// A closed relation with exactly these columns.
pub struct BoundQuery {
    pub relation: Relation,
    pub columns: Vec<OutputColumn>,
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a BindContext<'a>, parameters: Option<&[Type]>) -> Binder<'a> {
        let mut binder = Binder::over(Resolver::new(context));
        (binder.upstreams, binder.variables) = (context.upstreams, context.variables);
        binder.parameters.types = parameters.map(<[Type]>::to_vec);
        binder
    }

    fn over(names: Resolver<'a>) -> Binder<'a> {
        let (parameters, scopes, planner, ctes, statement_with, subquery_column) =
            Default::default();
        Binder {
            names,
            parameters,
            scopes,
            planner,
            ctes,
            statement_with,
            subquery_column,
            upstreams: None,
            variables: None,
            inlined: Vec::new(),
            set_aside: Vec::new(),
        }
    }

    pub fn typing(&mut self) -> Typing<'_, 'a> {
        Typing { names: &mut self.names, parameters: &mut self.parameters }
    }

    /// The types of the parameters, and what was read of the catalog. Checks the privileges.
    /// Lets what `bind` binds have parameters, and returns their types.
    pub fn with_parameters<T>(
        &mut self,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<Type>)> {
        let outer = self.parameters.types.replace(Vec::new());
        let bound = bind(self)?;
        Ok((bound, std::mem::replace(&mut self.parameters.types, outer).unwrap_or_default()))
    }

    pub fn finish(self) -> Result<(Vec<Type>, CatalogReads)> {
        self.names.needs.check(&self.names.authority)?;
        self.names.inlined_needs.check(&self.names.authority)?;
        let parameters = self.parameters.types.unwrap_or_default();
        if let Some(index) = parameters.iter().position(|ty| *ty == Type::Unknown) {
            let number = index + 1;
            bail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${number}");
        }
        Ok((parameters, self.names.reads))
    }
}

/// For an error in a stored text or in a name, whose position is none in what the client sent.
fn without_position(mut error: Error) -> Error {
    error.position = None;
    error
}

/// Fails if a feature that Freshet lacks is `present`.
fn refuse(present: bool, clause: &str) -> Result<()> {
    if present { Err(Error::unsupported(clause)) } else { Ok(()) }
}
