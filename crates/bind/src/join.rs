//! Explicit joins.

use std::collections::HashSet;
use std::rc::Rc;

use freshet_expr::Scalar;
use freshet_plan::logical::{self, ApplyKind, Relation};
use freshet_repr::{Result, SqlState, Type, bail};
use freshet_syntax::tree::{Ident, Join, JoinCondition, JoinKind};

use super::coerce::Typed;
use super::rows::Rows;
use super::scope::{Field, Range, invalid_reference, open_columns};
use super::slot::{Slot, unplaced_in};
use super::{Binder, Clause, refuse};

/// Where the ranges of a join's two sides begin.
#[derive(Clone, Copy)]
struct Sides {
    left: usize,
    right: usize,
}

fn using_column(columns: &[Rc<Field>], name: &str, side: &str) -> Result<Typed> {
    let mut matches = columns.iter().filter(|field| field.name == name);
    match (matches.next(), matches.next()) {
        (Some(field), None) => Ok(field.value.clone()),
        (Some(_), Some(_)) => bail!(
            AMBIGUOUS_COLUMN,
            "common column name \"{name}\" appears more than once in {side} table"
        ),
        (None, _) => bail!(
            UNDEFINED_COLUMN,
            "column \"{name}\" specified in USING clause does not exist in {side} table"
        ),
    }
}

impl Binder<'_> {
    pub(super) fn joined(&mut self, join: &Join) -> Result<Rows> {
        let (kind, first, references) = (join.kind, self.level().ranges.len(), self.ctes.mark());
        let mut left = self.item_rows(&join.left)?;
        let sides = Sides { left: first, right: self.level().ranges.len() };
        if matches!(kind, JoinKind::Right | JoinKind::Full) {
            self.ctes.forbid_since(references, "an outer join")?;
            self.make_optional(&mut left, sides.left);
        }
        let references = self.ctes.mark();
        let mut right = self.item_rows(&join.right)?;
        self.check_distinct_names(sides.left, sides.right)?;
        if matches!(kind, JoinKind::Left | JoinKind::Full) {
            self.ctes.forbid_since(references, "an outer join")?;
            self.make_optional(&mut right, sides.right);
        }
        if matches!(kind, JoinKind::Right | JoinKind::Full) {
            self.refuse_lateral(sides, &right)?;
        }
        let on = match &join.condition {
            JoinCondition::Cross => Scalar::boolean(true),
            JoinCondition::Natural => self.using(None, None, kind, sides)?,
            JoinCondition::On(condition) => {
                self.seeing(sides.left, Clause::JoinCondition, |binder| {
                    binder.condition(condition, "JOIN/ON")
                })?
            }
            JoinCondition::Using { columns, alias } => {
                let names = columns.iter().map(|column| column.value.clone()).collect();
                self.using(Some(names), alias.as_ref(), kind, sides)?
            }
        };
        let computes = self.adds_columns(&on);
        let mut rows = self.join(left, right, kind, on)?;
        if computes {
            // An outer join may blank these columns, so other clauses compute their own.
            rows.places.retain(|slot, _| !self.slots.get(*slot).is_on_demand());
        }
        Ok(rows)
    }

    /// Notes that the ranges from `first` on may have no row, which their whole rows must show.
    fn make_optional(&mut self, rows: &mut Rows, first: usize) {
        let lacks_witness = |range: &Range| range.witness.is_none();
        let witness = self.level().ranges[first..].iter().any(lacks_witness).then(|| {
            let place = rows.column(Scalar::boolean(true));
            self.slot_at(rows, place)
        });
        for range in &mut self.level().ranges[first..] {
            (range.optional, range.witness) = (true, range.witness.or(witness));
        }
    }

    fn refuse_lateral(&mut self, sides: Sides, right: &Rows) -> Result<()> {
        let read = unplaced_in(&right.relation);
        let is_read =
            |field: &Rc<Field>| field.value.scalar.support().iter().any(|s| read.contains(s));
        let ranges = &self.level().ranges[sides.left..sides.right];
        match ranges.iter().find(|range| !read.is_empty() && range.columns.iter().any(is_read)) {
            Some(range) => {
                let mut error =
                    invalid_reference(range.name.as_deref().unwrap_or("unnamed_subquery"));
                error.state = SqlState::INVALID_COLUMN_REFERENCE;
                Err(error.with_detail(
                    "The combining JOIN type must be INNER or LEFT for a LATERAL reference.",
                ))
            }
            None => Ok(()),
        }
    }

    /// The condition of a `USING` or, without `names`, `NATURAL` join. Adds the merged columns.
    fn using(
        &mut self,
        names: Option<Vec<String>>,
        alias: Option<&Ident>,
        kind: JoinKind,
        sides: Sides,
    ) -> Result<Scalar> {
        let ranges = &self.level().ranges;
        let left: Vec<_> = open_columns(&ranges[sides.left..sides.right]).cloned().collect();
        let right: Vec<_> = open_columns(&ranges[sides.right..]).cloned().collect();
        self.spend(left.len() + right.len())?;
        let names = names.unwrap_or_else(|| {
            let right: HashSet<_> = right.iter().map(|field| &field.name).collect();
            left.iter()
                .map(|field| &field.name)
                .filter(|name| right.contains(name))
                .cloned()
                .collect()
        });
        let (mut merged, mut terms, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for name in &names {
            let pair = [using_column(&left, name, "left")?, using_column(&right, name, "right")?];
            if !seen.insert(name) {
                bail!(
                    DUPLICATE_COLUMN,
                    "column name \"{name}\" appears more than once in USING clause"
                );
            }
            pair.iter().for_each(|value| self.note_read(value));
            let value = self.merge(pair.clone(), kind)?;
            let [left, right] = pair;
            terms.push(self.comparison("=", left, right, Default::default())?);
            merged.push(Rc::new(Field { name: name.clone(), value }));
        }
        let others = left.into_iter().chain(right).filter(|field| !seen.contains(&field.name));
        let columns = merged.iter().cloned().chain(others).collect();
        let ranges = &mut self.level().ranges;
        ranges[sides.left..].iter_mut().for_each(|range| range.columns_hidden = true);
        ranges.push(Range { columns, ..Range::default() });
        if let Some(alias) = alias {
            let (name, last) = (Some(alias.value.clone()), ranges.len());
            ranges.push(Range { name, columns: merged, columns_hidden: true, ..Range::default() });
            self.check_distinct_names(sides.left, last)?;
        }
        Ok(Scalar::conjunction(terms))
    }

    /// The one column that stands for a pair in `USING`.
    fn merge(&mut self, pair: [Typed; 2], kind: JoinKind) -> Result<Typed> {
        let (scalars, mut merged) = self.unify("JOIN/USING", pair.to_vec())?;
        let unchanged =
            |side: usize| pair[side].ty == merged.ty && pair[side].typmod == merged.typmod;
        let side = match kind {
            JoinKind::Inner => usize::from(!unchanged(0) && unchanged(1)),
            JoinKind::Left => 0,
            JoinKind::Right => 1,
            JoinKind::Full => return Ok(Typed { scalar: Scalar::Coalesce(scalars), ..merged }),
        };
        merged.origin = pair[side].origin.filter(|_| unchanged(side));
        Ok(Typed { scalar: scalars[side].clone(), ..merged })
    }

    fn join(&mut self, left: Rows, mut right: Rows, kind: JoinKind, on: Scalar) -> Result<Rows> {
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
                    _ => logical::JoinKind::Inner,
                };
                let mut rows = left.pair(right, |left, right| Relation::Join {
                    left: Box::new(left),
                    right: Box::new(right),
                    kind,
                    on: Vec::new(),
                });
                let terms = self.inline_shared(on)?.into_conjuncts();
                let placed = terms.into_iter().map(|term| self.place(&mut rows, term));
                let placed = placed.collect::<Result<_>>()?;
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
        let local = |rows: &Rows, id| {
            let mut local = Rows::new(Relation::Local { id, arity: rows.arity }, rows.arity);
            local.places.clone_from(&rows.places);
            local
        };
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
