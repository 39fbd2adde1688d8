//! Queries and writes: from the syntax tree to logical plans.
//!
//! An expression is first bound to a [`Scalar`](freshet_expr::Scalar) whose columns are *slots*:
//! numbers, unique in the statement, for a column, an aggregate call, a subquery and so on.
//! *Placing* it on some [`rows::Rows`] then turns slots into column numbers, and computes on the
//! way what the rows lack. Relations are built from the inside out.

/// Returns early with an error at a [`Position`](freshet_syntax::tree::Position).
macro_rules! fail {
    ($position:expr, $($arguments:tt)+) => {
        return Err($position.mark(freshet_repr::error!($($arguments)+)))
    };
}

mod absent;
mod aggregate;
mod array;
mod call;
mod clause;
mod coerce;
mod column_name;
mod command;
mod conditional;
mod context;
mod cte;
mod expression;
mod from;
mod grouping;
mod join;
mod json_record;
pub mod mentions;
mod names;
pub mod naming;
pub mod object;
mod operator;
mod ordering;
mod per_row;
mod query;
mod record;
mod reference;
mod rows;
mod scope;
mod select;
mod set_operation;
mod shape;
mod slot;
mod standalone;
mod statement;
mod statement_with;
mod subquery;
mod system;
mod table_function;
mod view_sql;
mod views;
mod window;
mod write;

use std::collections::BTreeSet;

pub use self::clause::Clause;
pub use self::column_name::column_name;
pub use self::command::*;
pub use self::context::BindContext;
pub use self::names::spelling;
pub use self::naming::Naming;
pub use self::operator::apply;
pub use self::shape::{BoundShape, ShapeText, bind_shape};
pub use self::standalone::{Assigned, RowScope};
pub use self::statement::{Described, bind, computed, explained, plain_columns};
pub use self::system::system_view;
pub use self::view_sql::{view_sql, with_string_replaced};
pub use self::views::{bind_definition, bind_text, find_mentions};
pub use self::write::{Assignment, Changed};
use freshet_catalog::{
    Authority, Catalog, CatalogReads, Definition, Needs, builtin, temporary_schema_name,
};
use freshet_plan::logical::{LocalId, Relation};
use freshet_repr::{Error, ObjectId, Result, TimeZone, Type, bail, error};

/// How many plan and expression nodes one statement may produce by repeating its parts.
const NODE_BUDGET: usize = 4_000_000;

/// What a part that makes the plan deeper takes from the budget, so that walks fit the stack.
const NESTING_COST: usize = 40;

/// The state of binding one statement.
pub struct Binder<'a> {
    catalog: &'a Catalog,
    database: ObjectId,
    /// Stored definitions and the server's own look-ups are bound as the superuser.
    pub authority: Authority<'a>,
    pub needs: Needs,
    /// Naming a type takes a privilege only in a definition.
    pub guards_types: bool,
    /// The name of the session's schema for temporary objects, which may not exist.
    temporary_schema: String,
    names: names::Names<'a>,
    time_zone: TimeZone,
    /// `None` when the statement can have none.
    parameters: Option<Vec<Type>>,
    /// In a load, each mention of `$n` is a parameter with a type of its own. These are their fields.
    pub fields: Option<Vec<usize>>,
    pub reads: CatalogReads,
    /// The relations and types that queries, expressions and type names have named.
    pub dependencies: BTreeSet<ObjectId>,
    /// What the names so far have meant.
    meanings: Definition,
    /// Kept only when the text of a definition is to be brought up to date.
    mentions: Option<Box<mentions::Mentions>>,
    slots: slot::Slots,
    /// The queries around the current expression, outermost first.
    levels: Vec<scope::Level>,
    ctes: cte::Ctes,
    statement_with: statement_with::StatementWith,
    /// The name of the column of the scalar subquery that was bound last.
    subquery_column: String,
    next_local: u32,
    nodes_spent: usize,
}

/// A closed relation with exactly these columns.
pub struct BoundQuery {
    pub relation: Relation,
    pub columns: Vec<OutputColumn>,
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a BindContext<'a>, parameters: Option<&[Type]>) -> Binder<'a> {
        let names = names::Names::SearchPath(context.search_path);
        let zone = context.context.time_zone();
        let now = context.context.transaction_timestamp();
        let zone = now.map_or_else(|_| zone.clone(), |now| zone.with_now(now));
        let mut binder = Binder::over(context.catalog, names, zone);
        binder.database = context.database;
        binder.authority = context.catalog.authority(context.role, context.database);
        binder.reads.objects.extend(&binder.authority.roles);
        binder.temporary_schema =
            context.context.backend_pid().map(temporary_schema_name).unwrap_or_default();
        binder.parameters = parameters.map(<[Type]>::to_vec);
        binder
    }

    fn over(catalog: &'a Catalog, names: names::Names<'a>, time_zone: TimeZone) -> Binder<'a> {
        Binder {
            catalog,
            database: builtin::DATABASE,
            authority: catalog.authority(builtin::SUPERUSER_ID, builtin::DATABASE),
            needs: Needs::default(),
            guards_types: false,
            temporary_schema: String::new(),
            names,
            time_zone,
            parameters: None,
            fields: None,
            reads: CatalogReads::default(),
            dependencies: BTreeSet::new(),
            meanings: Definition::default(),
            mentions: None,
            slots: slot::Slots::default(),
            levels: Vec::new(),
            ctes: cte::Ctes::default(),
            statement_with: Default::default(),
            subquery_column: String::new(),
            next_local: 0,
            nodes_spent: 0,
        }
    }

    /// The types of the parameters, and what was read of the catalog. Checks the privileges.
    pub fn finish(self) -> Result<(Vec<Type>, CatalogReads)> {
        self.needs.check(&self.authority)?;
        let parameters = self.parameters.unwrap_or_default();
        if let Some(index) = parameters.iter().position(|ty| *ty == Type::Unknown) {
            let number = index + 1;
            bail!(INDETERMINATE_DATATYPE, "could not determine data type of parameter ${number}");
        }
        Ok((parameters, self.reads))
    }

    /// Those that have got no type are `Type::Unknown`.
    pub fn parameter_types(&self) -> &[Type] {
        self.parameters.as_deref().unwrap_or_default()
    }

    fn new_local(&mut self) -> LocalId {
        self.next_local += 1;
        LocalId(self.next_local - 1)
    }

    fn spend(&mut self, nodes: usize) -> Result<()> {
        self.nodes_spent = self.nodes_spent.saturating_add(nodes);
        if self.nodes_spent > freshet_repr::stack::scaled(NODE_BUDGET) {
            Err(too_complex())
        } else {
            Ok(())
        }
    }
}

fn too_complex() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "statement is too complex")
        .with_hint("Split the query, or materialize some of the views that it reads.")
}

/// Fails if a feature that Freshet lacks is `present`.
fn refuse(present: bool, clause: &str) -> Result<()> {
    if present { Err(Error::unsupported(clause)) } else { Ok(()) }
}
