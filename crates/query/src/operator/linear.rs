//! Runs of `Map`, `Filter` and `Project`, fused into one pass.

use std::rc::Rc;

use freshet_expr::{Mfp, Scalar};
use freshet_plan::logical::Relation;

use crate::node::{Node, any_volatile};
use crate::runtime::Runtime;
use crate::scratch::Scratch;
use crate::{Rows, stream};

pub struct Steps {
    pub mfp: Mfp,
    pub volatile: bool,
}

/// Fuses the steps at the top of `relation`. Fusing reorders evaluation, so a volatile step is
/// fused with projections only. `volatile` is set by the first step that evaluates anything.
fn fuse(relation: Relation, volatile: &mut Option<bool>) -> (Mfp, Relation) {
    let mut admits = |scalars: &[Scalar]| {
        let (is_first, own) = (volatile.is_none(), any_volatile(scalars));
        let first = *volatile.get_or_insert(own);
        is_first || !(first || own)
    };
    match relation {
        Relation::Map { input, scalars } if admits(&scalars) => {
            let (mfp, rest) = fuse(*input, volatile);
            (mfp.map(scalars), rest)
        }
        Relation::Filter { input, predicates } if admits(&predicates) => {
            let (mfp, rest) = fuse(*input, volatile);
            (mfp.filter(predicates), rest)
        }
        Relation::Project { input, columns } => {
            let (mfp, rest) = fuse(*input, volatile);
            (mfp.project(columns), rest)
        }
        rest => (Mfp::identity(rest.arity()), rest),
    }
}

impl Steps {
    /// Splits off the steps at the top of `relation`.
    pub fn peel(relation: Relation) -> (Steps, Relation) {
        let mut volatile = None;
        let (mfp, rest) = fuse(relation, &mut volatile);
        (Steps { mfp, volatile: volatile == Some(true) }, rest)
    }

    /// Takes the steps for another operator to apply, if they may be fused with its own.
    pub fn take_fusible(&mut self) -> Mfp {
        if self.volatile {
            return Mfp::identity(self.mfp.input_arity);
        }
        let rest = Mfp::identity(self.mfp.output_arity());
        std::mem::replace(&mut self.mfp, rest)
    }

    pub fn over(self, runtime: &Rc<Runtime>, input: Node) -> Node {
        if self.mfp.is_identity() {
            return input;
        }
        let input = input.feeding(self.volatile, runtime);
        let (runtime, mfp) = (Rc::clone(runtime), Rc::new(self.mfp));
        input.then(mfp.output_arity(), move |rows| Ok(apply(&runtime, &mfp, rows)))
    }
}

pub fn apply(runtime: &Rc<Runtime>, mfp: &Rc<Mfp>, rows: Rows) -> Rows {
    if mfp.is_identity() {
        return rows;
    }
    let (runtime, mfp, mut scratch) = (Rc::clone(runtime), Rc::clone(mfp), Scratch::default());
    stream::filter_map(rows, move |row| {
        scratch.with(row.iter(), |columns, arena| mfp.eval(columns, arena, runtime.context()))
    })
}
