//! From bound expressions to relations. Nothing here sees the syntax tree or a name.
//!
//! In `SELECT a + (SELECT max(b) FROM u) FROM t`, the sum is bound as `slot 0 + slot 3`. *Placing* it on
//! the rows of `t` finds slot 0 in column 0. The rows lack slot 3, so they get an `Apply` of that
//! subquery as a new column, and the sum becomes `column 0 + column 1`.

pub mod group;
mod join;
mod place;
pub mod rows;
pub mod sets;
pub mod slot;
mod window;

use freshet_expr::{ColumnOrder, Scalar};
use freshet_plan::logical::{LocalId, Relation, Slice};
use freshet_repr::{Error, Result, error, stack};

use crate::planner::rows::Rows;
use crate::planner::slot::Slots;

/// How many plan and expression nodes one statement may produce by repeating its parts.
const NODE_BUDGET: usize = 4_000_000;

/// What a part that makes the plan deeper takes from the budget, so that walks fit the stack.
pub(crate) const NESTING_COST: usize = 40;

/// What the relations of one statement share while they are built.
#[derive(Default)]
pub(crate) struct Planner {
    pub slots: Slots,
    next_local: u32,
    nodes_spent: usize,
}

pub(crate) fn too_complex() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "statement is too complex")
        .with_hint("Split the query, or materialize some of the views that it reads.")
}

/// The first row of each group.
pub(crate) fn first_of_each(
    input: Relation,
    group: Vec<usize>,
    order_by: Vec<ColumnOrder>,
) -> Relation {
    let slice = Slice { offset: None, limit: Some(Scalar::int8(1)), with_ties: false };
    Relation::TopK { input: Box::new(input), group, order_by, slice }
}

impl Planner {
    pub fn new_local(&mut self) -> LocalId {
        self.next_local += 1;
        LocalId(self.next_local - 1)
    }

    pub fn spend(&mut self, nodes: usize) -> Result<()> {
        self.nodes_spent = self.nodes_spent.saturating_add(nodes);
        if self.nodes_spent > stack::scaled(NODE_BUDGET) { Err(too_complex()) } else { Ok(()) }
    }

    /// The relation of these rows of expressions.
    pub fn rows_of(&mut self, rows: Vec<Vec<Scalar>>, arity: usize) -> Result<Relation> {
        let mut inputs = Vec::new();
        for mut row in rows {
            let mut source = Rows::unit();
            if row.iter().any(|scalar| !matches!(scalar, Scalar::Literal(_))) {
                self.expand_sets(&mut source, &row)?;
                self.place_filtered(&mut source, &mut row, None)?;
            }
            match inputs.last_mut() {
                _ if source.arity > 0 => inputs.push(source.relation.select(row)),
                Some(Relation::Values { rows, .. }) => rows.push(row),
                _ => inputs.push(Relation::Values { rows: vec![row], arity }),
            }
        }
        Ok(if inputs.len() == 1 { inputs.remove(0) } else { Relation::Union { inputs } })
    }
}
