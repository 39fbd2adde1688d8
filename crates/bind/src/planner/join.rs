//! Joins, whose condition may hold subqueries and whose right side may read the left.

use freshet_expr::Scalar;
use freshet_plan::logical::{self, ApplyKind, Relation};
use freshet_repr::{Result, Type};
use freshet_syntax::tree::JoinKind;

use crate::planner::Planner;
use crate::planner::rows::Rows;
use crate::planner::slot::Slot;
use crate::refuse;

impl Planner {
    pub fn join(
        &mut self,
        left: Rows,
        mut right: Rows,
        kind: JoinKind,
        on: Scalar,
    ) -> Result<Rows> {
        let is_subquery = |slot: &Slot| matches!(slot, Slot::Subquery { .. });
        let lateral = left.is_read_by(&right.relation);
        let plain = !lateral && !self.slots.any([&on], is_subquery);
        match kind {
            JoinKind::Right => self.join(right, left, JoinKind::Left, on),
            JoinKind::Inner if !plain || self.adds_columns(&on) => {
                let mut rows = left.product(right);
                self.filter(&mut rows, on)?;
                Ok(rows)
            }
            JoinKind::Left if !plain => {
                self.filter(&mut right, on)?;
                Ok(left.lateral(right, ApplyKind::Left))
            }
            JoinKind::Full if !plain => self.full_join_by_parts(left, right, on),
            JoinKind::Inner | JoinKind::Left | JoinKind::Full => {
                let kind = match kind {
                    JoinKind::Left => logical::JoinKind::Left,
                    JoinKind::Full => logical::JoinKind::Full,
                    JoinKind::Inner | JoinKind::Right => logical::JoinKind::Inner,
                };
                let mut rows = left.pair(right, |left, right| Relation::Join {
                    left: Box::new(left),
                    right: Box::new(right),
                    kind,
                    on: Vec::new(),
                });
                let mut placed = self.inline_shared(on)?.into_conjuncts();
                self.place_filtered(&mut rows, &mut placed, None)?;
                if let Relation::Join { on, .. } = &mut rows.relation {
                    *on = placed;
                }
                Ok(rows)
            }
        }
    }

    /// A join's condition has no columns of its own in which to keep a shared value.
    fn inline_shared(&mut self, mut scalar: Scalar) -> Result<Scalar> {
        self.spend(1)?;
        if let Scalar::Column(slot) = scalar
            && let Slot::Shared(value) = &*self.slots.get(slot).clone()
        {
            let volatile = value.volatility() == freshet_expr::Volatility::Volatile;
            refuse(volatile, "comparing a volatile value more than once in an outer join")?;
            return self.inline_shared(value.clone());
        }
        for child in scalar.children_mut() {
            *child = self.inline_shared(std::mem::replace(child, Scalar::Column(0)))?;
        }
        Ok(scalar)
    }

    /// A full join whose condition has a subquery: the left join, and the right rows left over.
    fn full_join_by_parts(&mut self, left: Rows, right: Rows, on: Scalar) -> Result<Rows> {
        let (left_id, right_id) = (self.new_local(), self.new_local());
        let local = |rows: &Rows, id| rows.over(Relation::Local { id, arity: rows.arity });
        let mut partners = local(&right, right_id);
        self.filter(&mut partners, on.clone())?;
        let matched = local(&left, left_id).lateral(partners, ApplyKind::Left);
        let matched = matched.relation.project(0..left.arity + right.arity);

        let mut partners = local(&left, left_id);
        self.filter(&mut partners, on)?;
        let tested = local(&right, right_id).lateral(partners, ApplyKind::Exists).relation;
        let alone = tested.filter([Scalar::Not(Box::new(Scalar::Column(right.arity)))]);
        let padding = std::iter::repeat_n(Scalar::null(Type::Unknown), left.arity);
        let alone = alone.select(padding.chain((0..right.arity).map(Scalar::Column)));
        Ok(left.pair(right, |left, right| {
            left.let_in(left_id, right.let_in(right_id, matched.union(alone)))
        }))
    }
}
