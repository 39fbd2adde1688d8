//! Optimizing a prepared join once for all its parameters.
//!
//! The *generic* plan is made with `$1` in place. Once it has come out the same as several plans that were
//! made for the values at hand, it stands in for them, and is compared again only now and then. Each run
//! still chooses its own indexes and methods of joining.

use std::cell::{Cell, RefCell};

use freshet_expr::{Context, Literal};
use freshet_plan::logical::Relation;
use freshet_plan::{Environment, optimize, optimize_generic};
use freshet_repr::Result;

const AGREEMENTS: u32 = 4;
/// In runs: of the comparisons after that, and of the attempts after a difference.
const PERIOD: u32 = 64;

#[derive(Default)]
pub struct GenericPlan {
    plan: RefCell<Option<Relation>>,
    runs: Cell<u32>,
    agreements: Cell<u32>,
}

impl GenericPlan {
    /// `relation` is the same at each call.
    pub fn optimize(
        &self,
        (mut relation, parameters): (Relation, &[Literal]),
        environment: &dyn Environment,
        context: &dyn Context,
    ) -> Result<Relation> {
        let (mut generic, run) = (self.plan.borrow_mut(), self.runs.get());
        self.runs.set(run.wrapping_add(1));
        let is_due = run % PERIOD == AGREEMENTS;
        if is_due
            && generic.is_none()
            && relation.any(&mut |it| matches!(it, Relation::Join { .. }))
        {
            *generic = optimize_generic(relation.clone(), environment, context).ok();
        }
        let mut instance = generic.clone();
        instance.iter_mut().for_each(|plan| plan.bind_parameters(parameters));
        if let Some(plan) = instance.take_if(|_| self.agreements.get() >= AGREEMENTS && !is_due) {
            return Ok(plan);
        }
        relation.bind_parameters(parameters);
        let custom = optimize(relation, environment, context)?;
        generic.take_if(|_| instance.as_ref() != Some(&custom));
        self.agreements.update(|count| if generic.is_some() { count.saturating_add(1) } else { 0 });
        Ok(custom)
    }
}
