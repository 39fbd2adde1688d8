//! Runs of `Map`, `Filter` and `Project`, fused into one pass.

use std::rc::Rc;

use freshet_expr::{Mfp, Scalar};
use freshet_plan::logical::Relation;

use crate::node::{Node, any_volatile};
use crate::runtime::Runtime;
use crate::scratch::Scratch;
use crate::{Rows, stream};

pub enum Step {
    Map(Vec<Scalar>),
    Filter(Vec<Scalar>),
    Project(Vec<usize>),
}

/// Steps that may be fused, in the order in which they apply.
#[derive(Default)]
pub struct Steps {
    steps: Vec<Step>,
    volatile: bool,
}

impl Steps {
    /// Splits off the steps at the top of `relation`. Fusing reorders evaluation, so a volatile
    /// step is fused with projections only.
    pub fn peel(mut relation: Relation) -> (Steps, Relation) {
        let mut peeled = Steps::default();
        let mut evaluates = false;
        loop {
            if let Relation::Map { scalars, .. } | Relation::Filter { predicates: scalars, .. } =
                &relation
            {
                let volatile = any_volatile(scalars);
                if evaluates && (volatile || peeled.volatile) {
                    break;
                }
                (evaluates, peeled.volatile) = (true, volatile);
            }
            let (step, input) = match relation {
                Relation::Map { input, scalars } => (Step::Map(scalars), input),
                Relation::Filter { input, predicates } => (Step::Filter(predicates), input),
                Relation::Project { input, columns } => (Step::Project(columns), input),
                _ => break,
            };
            peeled.steps.push(step);
            relation = *input;
        }
        peeled.steps.reverse();
        (peeled, relation)
    }

    /// Takes the steps for another operator to apply, if they may be fused with its own.
    pub fn take_fusible(&mut self) -> Steps {
        if self.volatile { Steps::default() } else { std::mem::take(self) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter()
    }

    pub fn output_arity(&self, input_arity: usize) -> usize {
        self.iter().fold(input_arity, |arity, step| match step {
            Step::Map(scalars) => arity + scalars.len(),
            Step::Filter(_) => arity,
            Step::Project(columns) => columns.len(),
        })
    }

    pub fn after(self, mfp: Mfp) -> Mfp {
        self.steps.into_iter().fold(mfp, |mfp, step| match step {
            Step::Map(scalars) => mfp.map(scalars),
            Step::Filter(predicates) => mfp.filter(predicates),
            Step::Project(columns) => mfp.project(columns),
        })
    }

    pub fn over(self, runtime: &Rc<Runtime>, input: Node) -> Node {
        if self.steps.is_empty() {
            return input;
        }
        let arity = self.output_arity(input.arity);
        let input = input.feeding(self.volatile, runtime);
        let mfp = Rc::new(self.after(Mfp::identity(input.arity)));
        let runtime = Rc::clone(runtime);
        input.then(arity, move |rows| Ok(apply(&runtime, &mfp, rows)))
    }
}

pub fn apply(runtime: &Rc<Runtime>, mfp: &Rc<Mfp>, mut rows: Rows) -> Rows {
    if mfp.is_identity() {
        return rows;
    }
    let (runtime, mfp, mut scratch) = (Rc::clone(runtime), Rc::clone(mfp), Scratch::default());
    stream::generate(move || {
        while let Some((row, count)) = stream::pull(&mut rows)? {
            let output = scratch
                .with(row.iter(), |columns, arena| mfp.eval(columns, arena, runtime.context()))?;
            if let Some(output) = output {
                return Ok(Some((output, count)));
            }
        }
        Ok(None)
    })
}
