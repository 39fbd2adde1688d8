//! What a statement has to do with users' routines, and so how it has to run.

use freshet_bind::{PerRow, Write, WriteKind};
use freshet_catalog::{Catalog, Object};
use freshet_expr::{Scalar, Volatility};
use freshet_plan::logical::Relation;

#[derive(Clone, Copy, Default)]
pub struct Calls {
    /// The greatest among the routines that it may call.
    volatility: Option<Volatility>,
    has_row_steps: bool,
}

impl Calls {
    /// For what may evaluate any stored expression.
    pub fn of_definitions(catalog: &Catalog) -> Calls {
        Calls {
            volatility: catalog.has_routines().then_some(Volatility::Stable),
            has_row_steps: false,
        }
    }

    pub fn of_copy(table: &Object, catalog: &Catalog) -> Calls {
        let mut calls = Calls::default();
        calls.add_target(table, catalog);
        if let Some(table) = table.item.table().filter(|_| catalog.has_routines()) {
            (0..table.columns.len())
                .for_each(|column| calls.add_scalar(&catalog.default_of(table, column)));
        }
        calls
    }

    pub fn are_any(self) -> bool {
        self.volatility.is_some()
    }

    pub fn are_volatile(self) -> bool {
        self.volatility == Some(Volatility::Volatile)
    }

    /// Whether its writes need the session between their rows.
    pub fn is_by_row(self) -> bool {
        self.has_row_steps || self.are_volatile()
    }

    pub fn add_scalar(&mut self, scalar: &Scalar) {
        self.volatility = self.volatility.max(scalar.user_volatility());
    }

    pub fn add_query(&mut self, relation: &Relation, catalog: &Catalog) {
        if catalog.has_routines() {
            relation.visit_functions(&mut |function| {
                function.visit_user_routines(&mut |call, _| {
                    self.volatility = self.volatility.max(Some(call.volatility()))
                });
            });
        }
    }

    pub fn add_target(&mut self, table: &Object, catalog: &Catalog) {
        self.volatility = self.volatility.max(Calls::of_definitions(catalog).volatility);
        self.has_row_steps |= catalog.may_fire_triggers(table.id);
    }

    /// Without its plans.
    pub fn add_write(&mut self, write: &Write) {
        self.has_row_steps |= write.kind == WriteKind::Merge
            || write.all_actions().any(|it| it.checks().next().is_some());
        for per_row in write.per_row() {
            if let PerRow::Values(values) = per_row {
                values.iter().for_each(|value| self.add_scalar(value));
            }
        }
    }
}
