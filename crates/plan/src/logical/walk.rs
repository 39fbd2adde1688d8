//! Traversals of a logical plan.

use std::collections::{BTreeSet, HashMap};
use std::iter::once;

use freshet_expr::{
    Aggregate, ColumnOrder, FrameBound, Function, Literal, Scalar, Volatility, WindowCall,
};
use freshet_repr::CollectionId;
use smallvec::{SmallVec, smallvec};

use super::{ApplyKind, JoinKind, LocalId, Relation, RowMark, Slice};

/// Writes the shared and the mutable form of a traversal from one text.
macro_rules! traversals {
    ($children:ident, $for_each_scalar:ident $(, $mut:tt)?) => {
        /// The inputs, in the order of their fields. A view's definition is one.
        pub fn $children(&$($mut)? self) -> SmallVec<[&$($mut)? Relation; 2]> {
            match self {
                Relation::Values { .. }
                | Relation::Constant { .. }
                | Relation::Get { .. }
                | Relation::Local { .. } => SmallVec::new(),
                Relation::View { definition: input, .. }
                | Relation::Map { input, .. }
                | Relation::Filter { input, .. }
                | Relation::Project { input, .. }
                | Relation::FlatMap { input, .. }
                | Relation::Reduce { input, .. }
                | Relation::Distinct { input }
                | Relation::Window { input, .. }
                | Relation::TopK { input, .. }
                | Relation::Sort { input, .. }
                | Relation::Lock { input, .. }
                | Relation::Limit { input, .. } => smallvec![&$($mut)? **input],
                Relation::Let { value: left, body: right, .. }
                | Relation::RecursiveUnion { base: left, step: right, .. }
                | Relation::Join { left, right, .. }
                | Relation::Apply { left, right, .. }
                | Relation::Except { left, right }
                | Relation::Intersect { left, right } => {
                    smallvec![&$($mut)? **left, &$($mut)? **right]
                }
                Relation::LetRec { bindings, body, .. } => {
                    let values = IntoIterator::into_iter(bindings).map(|(_, value)| value);
                    values.chain(once(&$($mut)? **body)).collect()
                }
                Relation::Union { inputs } => IntoIterator::into_iter(inputs).collect(),
            }
        }

        /// Calls `f` on the root of each expression of this node alone.
        pub fn $for_each_scalar<'a>(&'a $($mut)? self, mut f: impl FnMut(&'a $($mut)? Scalar)) {
            fn of_aggregate(
                aggregate: &$($mut)? Aggregate,
            ) -> impl Iterator<Item = &$($mut)? Scalar> {
                let Aggregate { inputs, filter, .. } = aggregate;
                IntoIterator::into_iter(inputs).chain(filter)
            }
            match self {
                Relation::Values { rows, .. } => IntoIterator::into_iter(rows).flatten().for_each(f),
                Relation::Map { scalars, .. }
                | Relation::Filter { predicates: scalars, .. }
                | Relation::Join { on: scalars, .. } => IntoIterator::into_iter(scalars).for_each(f),
                Relation::FlatMap { calls, .. } => {
                    let calls = IntoIterator::into_iter(calls);
                    calls.flat_map(|call| &$($mut)? call.arguments).for_each(f)
                }
                Relation::Reduce { key, aggregates, .. } => {
                    let inputs = IntoIterator::into_iter(aggregates).flat_map(of_aggregate);
                    IntoIterator::into_iter(key).chain(inputs).for_each(f)
                }
                Relation::Window { window, .. } => {
                    for (call, frame) in &$($mut)? window.calls {
                        match call {
                            WindowCall::Function(_, arguments) => {
                                IntoIterator::into_iter(arguments).for_each(&mut f)
                            }
                            WindowCall::Aggregate(call) => of_aggregate(call).for_each(&mut f),
                        }
                        for bound in [&$($mut)? frame.start, &$($mut)? frame.end] {
                            if let FrameBound::Preceding(edge) | FrameBound::Following(edge) = bound {
                                f(edge);
                            }
                        }
                    }
                }
                Relation::TopK { slice, .. } | Relation::Limit { slice, .. } => {
                    let Slice { offset, limit, .. } = slice;
                    IntoIterator::into_iter(offset).chain(limit).for_each(f)
                }
                Relation::Lock { marks, slice: Slice { offset, limit, .. }, .. } => {
                    let rows = IntoIterator::into_iter(marks).flat_map(|mark| &$($mut)? mark.row);
                    rows.chain(offset).chain(limit).for_each(f)
                }
                Relation::Constant { .. } | Relation::Get { .. } | Relation::View { .. } => {}
                Relation::Local { .. } | Relation::Let { .. } | Relation::LetRec { .. } => {}
                Relation::RecursiveUnion { .. } | Relation::Project { .. } => {}
                Relation::Apply { .. } | Relation::Distinct { .. } | Relation::Sort { .. } => {}
                Relation::Union { .. } | Relation::Except { .. } | Relation::Intersect { .. } => {}
            }
        }
    };
}

impl Relation {
    traversals!(children, for_each_scalar);
    traversals!(children_mut, for_each_scalar_mut, mut);

    pub fn arity(&self) -> usize {
        match self {
            Relation::Values { arity, .. }
            | Relation::Constant { arity, .. }
            | Relation::Get { arity, .. }
            | Relation::Local { arity, .. } => *arity,
            Relation::View { definition: input, .. }
            | Relation::Let { body: input, .. }
            | Relation::LetRec { body: input, .. }
            | Relation::RecursiveUnion { base: input, .. }
            | Relation::Filter { input, .. }
            | Relation::Distinct { input }
            | Relation::Except { left: input, .. }
            | Relation::Intersect { left: input, .. }
            | Relation::Join { left: input, kind: JoinKind::Semi | JoinKind::Anti, .. }
            | Relation::TopK { input, .. }
            | Relation::Sort { input, .. }
            | Relation::Lock { input, .. }
            | Relation::Limit { input, .. } => input.arity(),
            Relation::Map { input, scalars } => input.arity() + scalars.len(),
            Relation::Project { columns, .. } => columns.len(),
            Relation::FlatMap { input, calls, ordinality } => {
                let produced = calls.iter().map(|call| call.function.columns().len());
                input.arity() + produced.sum::<usize>() + usize::from(*ordinality)
            }
            Relation::Apply { left, kind: ApplyKind::Exists | ApplyKind::Any, .. } => {
                left.arity() + 1
            }
            Relation::Join { left, right, .. } | Relation::Apply { left, right, .. } => {
                left.arity() + right.arity()
            }
            Relation::Reduce { key, aggregates, .. } => key.len() + aggregates.len(),
            Relation::Window { input, window } => input.arity() + window.calls.len(),
            Relation::Union { inputs } => inputs.first().map_or(0, Relation::arity),
        }
    }

    /// The children that rules may rewrite: all but a view's definition, which stands alone.
    pub(crate) fn inputs_mut(&mut self) -> SmallVec<[&mut Relation; 2]> {
        if matches!(self, Relation::View { .. }) { SmallVec::new() } else { self.children_mut() }
    }

    pub(crate) fn map_inputs(mut self, mut f: impl FnMut(Relation) -> Relation) -> Relation {
        self.inputs_mut().into_iter().for_each(|input| *input = f(input.take()));
        self
    }

    pub(crate) fn reads_local(&self, local: LocalId) -> bool {
        self.any(&mut |node| matches!(node, Relation::Local { id, .. } if *id == local))
    }

    /// The columns that it names outside its expressions, to group by and to order by.
    pub(crate) fn keys_mut(&mut self) -> (Option<&mut Vec<usize>>, &mut [ColumnOrder]) {
        match self {
            Relation::Window { window, .. } => {
                (Some(&mut window.partition_by), &mut window.order_by)
            }
            Relation::TopK { group, order_by, .. } | Relation::Lock { group, order_by, .. } => {
                (Some(group), order_by)
            }
            Relation::Sort { order_by, .. } => (None, order_by),
            Relation::Values { .. }
            | Relation::Constant { .. }
            | Relation::Get { .. }
            | Relation::View { .. }
            | Relation::Local { .. }
            | Relation::Let { .. }
            | Relation::LetRec { .. }
            | Relation::RecursiveUnion { .. }
            | Relation::Map { .. }
            | Relation::Filter { .. }
            | Relation::Project { .. }
            | Relation::FlatMap { .. }
            | Relation::Join { .. }
            | Relation::Apply { .. }
            | Relation::Reduce { .. }
            | Relation::Distinct { .. }
            | Relation::Union { .. }
            | Relation::Except { .. }
            | Relation::Intersect { .. }
            | Relation::Limit { .. } => (None, &mut []),
        }
    }

    /// Visits every node, parents first.
    pub fn visit<'a>(&'a self, f: &mut impl FnMut(&'a Relation)) {
        f(self);
        self.children().into_iter().for_each(|child| child.visit(f));
    }

    /// Visits every node, children first.
    pub fn visit_mut(&mut self, f: &mut impl FnMut(&mut Relation)) {
        self.children_mut().into_iter().for_each(|child| child.visit_mut(f));
        f(self);
    }

    /// Whether `test` holds for some node.
    pub fn any(&self, test: &mut impl FnMut(&Relation) -> bool) -> bool {
        test(self) || self.children().into_iter().any(|child| child.any(test))
    }

    /// Whether `test` holds for the root of some expression of this node alone.
    pub(crate) fn any_scalar(&self, test: impl Fn(&Scalar) -> bool) -> bool {
        let mut found = false;
        self.for_each_scalar(|scalar| found = found || test(scalar));
        found
    }

    /// Visits every node of every expression, with the number of `Apply`s on whose right side it
    /// lies. An outer column of a level above that number belongs to a query around this one.
    pub fn visit_scalars<'a>(&'a self, f: &mut impl FnMut(&'a Scalar, usize)) {
        fn walk<'a>(node: &'a Relation, depth: usize, f: &mut impl FnMut(&'a Scalar, usize)) {
            node.for_each_scalar(|root| root.visit(&mut |scalar| f(scalar, depth)));
            let step = usize::from(matches!(node, Relation::Apply { .. }));
            for (place, child) in node.children().into_iter().enumerate() {
                walk(child, depth + place * step, f);
            }
        }
        walk(self, 0, f);
    }

    /// As [`Relation::visit_scalars`], with the operands of an expression first.
    pub fn visit_scalars_mut(&mut self, f: &mut impl FnMut(&mut Scalar, usize)) {
        fn walk(node: &mut Relation, depth: usize, f: &mut impl FnMut(&mut Scalar, usize)) {
            node.for_each_scalar_mut(|root| root.visit_mut(&mut |scalar| f(scalar, depth)));
            let step = usize::from(matches!(node, Relation::Apply { .. }));
            for (place, child) in node.children_mut().into_iter().enumerate() {
                walk(child, depth + place * step, f);
            }
        }
        walk(self, 0, f);
    }

    /// Moves the plan beneath `by` more `Apply`s, or out from under them.
    pub(crate) fn shift_levels(&mut self, by: isize) {
        self.visit_scalars_mut(&mut |scalar, depth| {
            if let Scalar::Outer { level, .. } = scalar
                && *level > depth
            {
                *level = level.saturating_add_signed(by);
            }
        });
    }

    /// Replaces every `Scalar::Parameter` that has a value.
    pub fn bind_parameters(&mut self, values: &[Literal]) {
        if values.is_empty() {
            return;
        }
        self.visit_scalars_mut(&mut |scalar, _| {
            if let Scalar::Parameter(index) = scalar
                && let Some(value) = values.get(*index)
            {
                *scalar = Scalar::Literal(value.clone());
            }
        });
    }

    /// Visits the function of every call: scalar, set-returning or aggregate.
    pub fn visit_functions(&self, f: &mut impl FnMut(&Function)) {
        self.visit_scalars(&mut |scalar, _| {
            if let Scalar::Call(function, _) = scalar {
                f(function);
            }
        });
        self.visit(&mut |node| {
            if let Relation::FlatMap { calls, .. } = node {
                calls.iter().for_each(|call| f(&call.function));
            } else if let Relation::Reduce { aggregates, .. } = node {
                aggregates.iter().for_each(|call| f(&call.function));
            } else if let Relation::Window { window, .. } = node {
                for (call, _) in &window.calls {
                    if let WindowCall::Aggregate(call) = call {
                        f(&call.function);
                    }
                }
            }
        });
    }

    /// That of the least predictable call anywhere in the plan.
    pub fn volatility(&self) -> Volatility {
        self.children().into_iter().map(Relation::volatility).fold(self.node_volatility(), Ord::max)
    }

    /// That of the least predictable call of this node alone.
    pub fn node_volatility(&self) -> Volatility {
        let locks = matches!(self, Relation::Lock { .. });
        let mut worst = if locks { Volatility::Volatile } else { Volatility::Immutable };
        self.for_each_scalar(|scalar| worst = worst.max(scalar.volatility()));
        let Relation::FlatMap { calls, .. } = self else { return worst };
        calls.iter().map(|call| call.function.volatility()).fold(worst, Ord::max)
    }

    pub fn row_marks(&self) -> Vec<&RowMark> {
        let mut found = Vec::new();
        self.visit(&mut |node| {
            if let Relation::Lock { marks, .. } = node {
                found.extend(marks);
            }
        });
        found
    }

    /// The same rows, of which none is skipped.
    pub fn remove_locks(&mut self) {
        self.visit_mut(&mut |node| {
            let Relation::Lock { input, marks: _, group, order_by, slice } = node else { return };
            let (input, order_by) = (Box::new(input.take()), std::mem::take(order_by));
            *node = match slice.offset.is_some() || slice.limit.is_some() {
                true => Relation::TopK {
                    input,
                    group: std::mem::take(group),
                    order_by,
                    slice: slice.clone(),
                },
                false if order_by.is_empty() => *input,
                false => Relation::Sort { input, order_by },
            };
        });
    }

    /// The collections of all `Get` and `View` nodes, also those inside views.
    pub fn collections(&self) -> BTreeSet<CollectionId> {
        let mut found = BTreeSet::new();
        self.visit(&mut |node| {
            if let Relation::Get { collection, .. } | Relation::View { collection, .. } = node {
                found.insert(*collection);
            }
        });
        found
    }

    /// Gives each binding a fresh id, counting from `next`. A reference follows the nearest
    /// binding of its id, so the ids need not be unique before; free references stay as they are.
    pub fn renumber_locals(&mut self, next: &mut u32) {
        self.renumber(&mut HashMap::new(), next);
    }

    fn renumber(&mut self, scope: &mut HashMap<LocalId, LocalId>, next: &mut u32) {
        // The bindings of this node, and how many of its inputs lie outside their scope.
        let (ids, outside): (Vec<&mut LocalId>, usize) = match self {
            Relation::Local { id, .. } => return *id = scope.get(id).copied().unwrap_or(*id),
            Relation::Let { id, value: first, .. }
            | Relation::RecursiveUnion { id, base: first, .. } => {
                first.renumber(scope, next);
                (vec![id], 1)
            }
            Relation::LetRec { bindings, .. } => {
                (bindings.iter_mut().map(|b| &mut b.0).collect(), 0)
            }
            Relation::Values { .. }
            | Relation::Constant { .. }
            | Relation::Get { .. }
            | Relation::View { .. }
            | Relation::Map { .. }
            | Relation::Filter { .. }
            | Relation::Project { .. }
            | Relation::FlatMap { .. }
            | Relation::Join { .. }
            | Relation::Apply { .. }
            | Relation::Reduce { .. }
            | Relation::Distinct { .. }
            | Relation::Window { .. }
            | Relation::Union { .. }
            | Relation::Except { .. }
            | Relation::Intersect { .. }
            | Relation::TopK { .. }
            | Relation::Sort { .. }
            | Relation::Lock { .. }
            | Relation::Limit { .. } => (Vec::new(), 0),
        };
        let mut shadowed = Vec::new();
        for id in ids {
            let old = std::mem::replace(id, LocalId(*next));
            shadowed.push((old, scope.insert(old, *id)));
            *next += 1;
        }
        self.children_mut().into_iter().skip(outside).for_each(|child| child.renumber(scope, next));
        for (old, before) in shadowed.into_iter().rev() {
            match before {
                Some(before) => scope.insert(old, before),
                None => scope.remove(&old),
            };
        }
    }
}
