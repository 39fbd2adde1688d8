//! The `WITH` of a statement that writes. Such a statement becomes several plans, and each of them
//! sees the items.

use std::collections::HashSet;

use freshet_expr::Volatility;
use freshet_plan::logical::{LocalId, Relation};
use freshet_repr::{CollectionId, Result};
use freshet_syntax::tree::{Alias, With};

use crate::planner::slot::node_size;
use crate::planner::{NESTING_COST, Planner};
use crate::query::cte::repeated_item;
use crate::scope::Field;
use crate::{Binder, OutputColumn, ROW, Step, Write, plain_columns};

#[derive(Default)]
pub(crate) struct StatementWith {
    /// The items in scope, each after those that it reads.
    values: Vec<(LocalId, Relation)>,
    /// What runs at most once, however many plans read it.
    steps: Vec<(CollectionId, Step)>,
    results: u64,
    open_scopes: usize,
}

impl StatementWith {
    /// Returns what stands for the step's rows.
    fn add_step(&mut self, step: Step, arity: usize) -> Relation {
        self.results += 1;
        let collection = CollectionId(ROW.0 - self.results);
        self.steps.push((collection, step));
        Relation::Get { collection, arity }
    }

    /// Puts the items that `relation` reads around it.
    pub fn supply_items(&self, mut relation: Relation, planner: &mut Planner) -> Result<Relation> {
        if self.values.is_empty() {
            return Ok(relation);
        }
        let (mut read, mut size) = (HashSet::new(), 0);
        let mut note = |relation: &Relation, read: &mut HashSet<LocalId>| {
            relation.visit(&mut |node| {
                size += node_size(node);
                read.extend(if let Relation::Local { id, .. } = node { Some(*id) } else { None });
            })
        };
        note(&relation, &mut read);
        for (id, value) in self.values.iter().rev() {
            if read.contains(id) {
                note(value, &mut read);
                relation = value.clone().let_in(*id, relation);
            }
        }
        planner.spend(size).map(|()| relation)
    }
}

/// Where a list of items starts.
pub struct WithScope {
    items: usize,
    values: usize,
}

impl Binder<'_> {
    /// Brings the items of `with` into scope until [`Binder::close_with`].
    pub fn open_with(&mut self, with: Option<&With>) -> Result<WithScope> {
        let values = self.statement_with.values.len();
        let scope = WithScope { items: self.ctes.count(), values };
        self.statement_with.open_scopes += 1;
        with.iter().try_for_each(|with| self.add_with_query(&scope, with))?;
        Ok(scope)
    }

    /// The outermost scope gives the steps of all.
    pub fn close_with(&mut self, scope: WithScope) -> Vec<(CollectionId, Step)> {
        self.ctes.truncate(scope.items);
        let with = &mut self.statement_with;
        with.values.truncate(scope.values);
        with.open_scopes -= 1;
        if with.open_scopes == 0 { std::mem::take(&mut with.steps) } else { Vec::new() }
    }

    pub fn is_within_nested_write(&self) -> bool {
        self.statement_with.open_scopes > 1
    }

    pub fn is_within_write(&self) -> bool {
        self.statement_with.open_scopes > 0
    }

    pub fn add_with_query(&mut self, scope: &WithScope, with: &With) -> Result<()> {
        for cte in &with.items {
            self.check_new_item(scope, &cte.alias)?;
        }
        for (id, mut value) in self.lasting_items(with)? {
            if value.volatility() == Volatility::Volatile {
                let (arity, step) = (value.arity(), Step::Query(self.close(value)?));
                value = self.statement_with.add_step(step, arity);
            }
            self.statement_with.values.push((id, value));
        }
        Ok(())
    }

    /// `columns` are those of the statement's `RETURNING`.
    pub fn add_with_write(
        &mut self,
        scope: &WithScope,
        alias: &Alias,
        write: Write,
        columns: Option<Vec<OutputColumn>>,
    ) -> Result<()> {
        self.planner.spend(NESTING_COST)?;
        self.check_new_item(scope, alias)?;
        let fields = columns.map(|columns| Field::of_columns(&plain_columns(columns), None));
        let (id, arity) = (self.planner.new_local(), fields.as_ref().map_or(0, Vec::len));
        let result = self.statement_with.add_step(Step::Write(Box::new(write)), arity);
        self.statement_with.values.push((id, result));
        self.ctes.push_written(alias, id, fields)
    }

    fn check_new_item(&mut self, scope: &WithScope, alias: &Alias) -> Result<()> {
        let is_taken = self.ctes.has_since(scope.items, &alias.name.value);
        if is_taken { Err(repeated_item(alias)) } else { Ok(()) }
    }
}
