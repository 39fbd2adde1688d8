//! What a read will do with its rows, for the source to know.

use std::cell::OnceCell;

use freshet_expr::{Context, Scalar};
use freshet_plan::Condition;

/// Predicates over a collection's columns. The reader drops the rows that fail one.
#[derive(Default)]
pub struct Filter {
    pub(crate) predicates: Vec<Scalar>,
    condition: OnceCell<Condition>,
}

impl Filter {
    pub fn new(predicates: Vec<Scalar>) -> Filter {
        Filter { predicates, condition: OnceCell::new() }
    }

    /// Made when it is first asked for, which a look-up by a unique key never does.
    pub fn condition(&self, context: &dyn Context) -> &Condition {
        self.condition.get_or_init(|| Condition::new(&self.predicates, context))
    }
}
