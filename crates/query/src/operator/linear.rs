//! Runs of `Map`, `Filter` and `Project`, fused into one pass.

use std::rc::Rc;

use freshet_expr::{Comparison, Mfp, Scalar, syntax};
use freshet_plan::logical::Relation;
use freshet_repr::{Row, Type};

use crate::node::{Node, any_volatile};
use crate::order::{Ordered, Wanted};
use crate::runtime::Runtime;
use crate::scratch::Scratch;
use crate::{Rows, stream};

/// A shorter list is tried item by item.
const LEAST_SET_ITEMS: usize = 8;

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

    /// What to ask of the input, for a reader of the output.
    pub fn wanted_of_input(&self, wanted: &Wanted) -> Wanted {
        let Mfp { projection, input_arity, .. } = &self.mfp;
        let mut own =
            wanted.of_input(|column| Some(projection[column]).filter(|it| it < input_arity));
        // Rows in no useful order are all read.
        own.rows.take_if(|_| own.order.is_empty() != wanted.order.is_empty());
        own
    }

    pub fn over(self, runtime: &Rc<Runtime>, input: Node) -> Node {
        if self.mfp.is_identity() {
            return input;
        }
        let ordered =
            Ordered { is_strict: input.ordered.is_strict && !self.volatile, ..input.ordered };
        let input = input.feeding(self.volatile, runtime);
        let (own, mfp) = (Rc::clone(runtime), Rc::new(with_sets(self.mfp)));
        let batched = input.batched.as_ref().and_then(|input| input.then(&mfp, runtime));
        let mut node = input.then(mfp.output_arity(), move |rows| Ok(apply(&own, &mfp, rows)));
        node.ordered = ordered;
        node.or_batched(runtime, batched)
    }
}

pub fn apply(runtime: &Rc<Runtime>, mfp: &Rc<Mfp>, rows: Rows) -> Rows {
    apply_beside(runtime, mfp, rows, Row::default())
}

/// `mfp` reads the columns of each row, followed by those of `outer`.
pub fn apply_beside(runtime: &Rc<Runtime>, mfp: &Rc<Mfp>, rows: Rows, outer: Row) -> Rows {
    if mfp.is_identity() {
        return rows;
    }
    let (runtime, mfp, mut scratch) = (Rc::clone(runtime), Rc::clone(mfp), Scratch::default());
    stream::filter_map(rows, move |row| {
        scratch.with(row.iter(), |columns, arena| {
            columns.extend(outer.iter());
            mfp.eval(columns, arena, runtime.context())
        })
    })
}

/// Makes each filter like `(a, b) IN ((1, 2), ...)` a search in a set, which is true of the same rows.
pub fn with_sets(mut mfp: Mfp) -> Mfp {
    for (_, filter) in &mut mfp.filters {
        if let Some(set) = as_set(filter) {
            *filter = set;
        }
    }
    mfp
}

fn as_set(filter: &Scalar) -> Option<Scalar> {
    let Scalar::Or(items) = filter else { return None };
    let (mut columns, mut values) = (None, Vec::new());
    for item in items.get(..LEAST_SET_ITEMS).map(|_| items)? {
        let pair = |term: &'_ Scalar| match term {
            Scalar::Compare(Comparison::Eq, left, right)
                if !left.can_fail() && !any_volatile([&**left]) =>
            {
                let value = right.as_literal().filter(|it| !it.is_null())?;
                Some((Scalar::clone(left), Row::pack([value])))
            }
            _ => None,
        };
        let (own, fields): (Vec<_>, Vec<_>) =
            freshet_plan::conjuncts(item).iter().map(pair).collect::<Option<_>>()?;
        (*columns.get_or_insert_with(|| own.clone()) == own).then_some(())?;
        let fields = Row::pack(fields.iter().flat_map(Row::iter));
        values.push(Row::pack([freshet_repr::Datum::Record(fields.as_ref())]));
    }
    Some(Scalar::in_set(syntax::row(columns?, &Type::Unknown), Type::Unknown, values))
}
