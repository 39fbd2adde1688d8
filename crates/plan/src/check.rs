//! The checker of plans. Tests and debug builds run it on the bound plan, after every rule and on
//! the physical plan, so a fault shows where it is made and not in some query's rows.
//!
//! It works out the type of each column from the leaves up, and on the way requires that
//! - every column, outer column and binding that is read exists there, and no parameter is left;
//! - each stated arity is true, and the inputs of a set operation are equally wide;
//! - conditions are booleans, and calls, comparisons and arms of a `CASE` have fitting operands;
//! - keys name columns of their input, and the two sides of a join's key have one type;
//! - the plan still gives the columns that it gave before.
//!
//! If `push_filters` moved `b.x < 5` beneath a join and forgot to renumber its column, the
//! statement would fail with
//!
//! ```text
//! the rule push_filters broke the plan: column #4 is read, but the input has 3 columns
//! ```
//!
//! A check takes time in proportion to the size of the plan. A release build has none.

mod columns;
mod logical;
mod operator;
mod physical;
mod scalar;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::fmt::{Debug, Display};

use freshet_repr::{CollectionId, Error, Result};

use self::columns::ColumnType;
pub use self::columns::Columns;
use crate::Environment;
use crate::logical::{LocalId, Relation};
use crate::physical::Plan;

/// The error is what is wrong with the plan.
type Checked<T> = std::result::Result<T, String>;

macro_rules! require {
    ($condition:expr, $($fault:tt)+) => {
        if !$condition {
            return Err(format!($($fault)+));
        }
    };
}
use require;

pub struct Checker<'a> {
    environment: &'a dyn Environment,
    is_enabled: bool,
    /// A view's definition is checked when it is first met. The rules of its reader leave it alone.
    views: HashMap<CollectionId, Option<Columns>>,
    collections: HashMap<CollectionId, Option<Columns>>,
}

impl<'a> Checker<'a> {
    pub fn new(environment: &'a dyn Environment) -> Checker<'a> {
        Checker { is_enabled: cfg!(any(test, debug_assertions)), ..Checker::idle(environment) }
    }

    /// One that passes everything.
    pub fn idle(environment: &'a dyn Environment) -> Checker<'a> {
        Checker {
            environment,
            is_enabled: false,
            views: HashMap::new(),
            collections: HashMap::new(),
        }
    }

    /// Returns the columns that each rule has to keep.
    pub fn bound(&mut self, relation: &Relation) -> Result<Columns> {
        if !self.is_enabled {
            return Ok(Columns::default());
        }
        self.closed_relation(relation).map_err(|fault| blame("the binder", &fault, relation))
    }

    /// `output` has the columns from before the rule.
    pub fn after_rule(
        &mut self,
        rule: &str,
        relation: &Relation,
        output: &mut Columns,
    ) -> Result<()> {
        if !self.is_enabled {
            return Ok(());
        }
        let checked = self.closed_relation(relation).and_then(|now| output.narrow_to(&now));
        checked.map_err(|fault| blame(format_args!("the rule {rule}"), &fault, relation))
    }

    /// `output` has the columns of the logical plan.
    pub fn after_lowering(mut self, plan: &Plan, mut output: Columns) -> Result<()> {
        if !self.is_enabled {
            return Ok(());
        }
        let checked = self.closed_plan(plan);
        let checked = checked.and_then(|now| now.map_or(Ok(()), |now| output.narrow_to(&now)));
        checked.map_err(|fault| blame("lowering", &fault, plan))
    }

    /// `None` for rows that the catalog does not know, such as those of a write within `WITH`.
    fn collection(&mut self, id: CollectionId) -> Checked<Option<Columns>> {
        if let Some(known) = self.collections.get(&id) {
            return Ok(known.clone());
        }
        let types = self.environment.column_types(id);
        let columns = types.map(|types| Columns(types.iter().map(ColumnType::of).collect()));
        if let Some(columns) = &columns {
            for key in self.environment.unique_keys(id) {
                columns.check_key(key)?;
            }
        }
        self.collections.insert(id, columns.clone());
        Ok(columns)
    }
}

fn blame(culprit: impl Display, fault: &str, plan: &impl Debug) -> Error {
    Error::internal(format_args!("{culprit} broke the plan: {fault}"))
        .with_detail(format!("{:.4000}", format!("{plan:?}")))
}

/// The names that a part of a closed plan can read.
#[derive(Default)]
struct Scope {
    /// `None` stands for columns that are not known.
    visible: HashMap<LocalId, Option<Columns>>,
    taken: HashSet<LocalId>,
    /// What the bindings of loops have turned out to hold.
    recursive: HashMap<LocalId, Option<Columns>>,
    /// The left input of each enclosing `Apply`, the nearest last.
    outer: Vec<Columns>,
}

impl Scope {
    /// Runs `check` on a closed plan. A loop reads its bindings before their types are known, so a
    /// plan with loops is checked a second time, with the types that the first has found.
    fn closed<T>(mut check: impl FnMut(&mut Scope) -> Checked<T>) -> Checked<T> {
        let mut scope = Scope::default();
        let first = check(&mut scope)?;
        if scope.recursive.is_empty() {
            return Ok(first);
        }
        check(&mut Scope { recursive: scope.recursive, ..Scope::default() })
    }

    fn bind(&mut self, id: LocalId, columns: Option<Columns>) -> Checked<()> {
        require!(self.taken.insert(id), "binding {} is defined twice", id.0);
        self.visible.insert(id, columns);
        Ok(())
    }

    fn bind_recursive(&mut self, id: LocalId) -> Checked<()> {
        self.bind(id, self.recursive.get(&id).cloned().flatten())
    }

    fn define_recursive(&mut self, id: LocalId, columns: Option<Columns>) {
        self.visible.insert(id, columns.clone());
        self.recursive.insert(id, columns);
    }

    fn unbind(&mut self, id: LocalId) {
        self.visible.remove(&id);
    }

    fn local(&self, id: LocalId) -> Checked<Option<Columns>> {
        let found = self.visible.get(&id).cloned();
        found.ok_or_else(|| format!("binding {} is read outside its scope", id.0))
    }
}
