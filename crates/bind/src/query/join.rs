//! Explicit joins.

use std::collections::HashSet;
use std::rc::Rc;

use freshet_expr::Scalar;
use freshet_repr::{Result, SqlState, bail};
use freshet_syntax::tree::{Ident, Join, JoinCondition, JoinKind};

use crate::planner::rows::Rows;
use crate::planner::slot::unplaced_in;
use crate::scope::{Field, Range, invalid_reference, open_columns};
use crate::typing::Typed;
use crate::{Binder, Clause, Typing};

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
    pub(crate) fn joined(&mut self, join: &Join) -> Result<Rows> {
        let (kind, first, references) =
            (join.kind, self.scopes.level().ranges.len(), self.ctes.mark());
        let mut left = self.item_rows(&join.left)?;
        let sides = Sides { left: first, right: self.scopes.level().ranges.len() };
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
        let computes = self.planner.adds_columns(&on);
        let mut rows = self.planner.join(left, right, kind, on)?;
        if computes {
            // An outer join may blank these columns, so other clauses compute their own.
            rows.places.retain(|slot, _| !self.planner.slots.get(*slot).is_on_demand());
        }
        Ok(rows)
    }

    /// Notes that the ranges from `first` on may have no row, which their whole rows must show.
    fn make_optional(&mut self, rows: &mut Rows, first: usize) {
        let lacks_witness = |range: &Range| range.witness.is_none();
        let witness = self.scopes.level().ranges[first..].iter().any(lacks_witness).then(|| {
            let place = rows.column(Scalar::boolean(true));
            self.slot_at(rows, place)
        });
        for range in &mut self.scopes.level().ranges[first..] {
            (range.optional, range.witness) = (true, range.witness.or(witness));
        }
    }

    fn refuse_lateral(&mut self, sides: Sides, right: &Rows) -> Result<()> {
        let read = unplaced_in(&right.relation);
        let is_read =
            |field: &Rc<Field>| field.value.scalar.support().iter().any(|s| read.contains(s));
        let ranges = &self.scopes.level().ranges[sides.left..sides.right];
        let range = ranges.iter().find(|it| !read.is_empty() && it.columns.iter().any(is_read));
        let Some(range) = range else { return Ok(()) };
        let mut error = invalid_reference(range.name.as_deref().unwrap_or("unnamed_subquery"));
        error.state = SqlState::INVALID_COLUMN_REFERENCE;
        let detail = "The combining JOIN type must be INNER or LEFT for a LATERAL reference.";
        Err(error.with_detail(detail))
    }

    /// The condition of a `USING` or, without `names`, `NATURAL` join. Adds the merged columns.
    fn using(
        &mut self,
        names: Option<Vec<String>>,
        alias: Option<&Ident>,
        kind: JoinKind,
        sides: Sides,
    ) -> Result<Scalar> {
        let ranges = &self.scopes.level().ranges;
        let left: Vec<_> = open_columns(&ranges[sides.left..sides.right]).cloned().collect();
        let right: Vec<_> = open_columns(&ranges[sides.right..]).cloned().collect();
        self.planner.spend(left.len() + right.len())?;
        let names = names.unwrap_or_else(|| {
            let right: HashSet<_> = right.iter().map(|field| &field.name).collect();
            let left = left.iter().map(|field| &field.name);
            left.filter(|name| right.contains(name)).cloned().collect()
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
            pair.iter().for_each(|value| self.names.note_read(value.origin));
            let value = merge(&mut self.typing(), pair.clone(), kind)?;
            let [left, right] = pair;
            terms.push(self.typing().comparison("=", left, right, Default::default())?);
            merged.push(Rc::new(Field { name: name.clone(), value }));
        }
        let others = left.into_iter().chain(right).filter(|field| !seen.contains(&field.name));
        let columns = merged.iter().cloned().chain(others).collect();
        let ranges = &mut self.scopes.level().ranges;
        ranges[sides.left..].iter_mut().for_each(|range| range.columns_hidden = true);
        ranges.push(Range { columns, ..Range::default() });
        if let Some(alias) = alias {
            let (name, last) = (Some(alias.value.clone()), ranges.len());
            ranges.push(Range { name, columns: merged, columns_hidden: true, ..Range::default() });
            self.check_distinct_names(sides.left, last)?;
        }
        Ok(Scalar::conjunction(terms))
    }
}

/// The one column that stands for a pair in `USING`.
fn merge(typing: &mut Typing<'_, '_>, pair: [Typed; 2], kind: JoinKind) -> Result<Typed> {
    let (scalars, mut merged) = typing.unify("JOIN/USING", pair.to_vec())?;
    let unchanged = |side: usize| pair[side].ty == merged.ty && pair[side].typmod == merged.typmod;
    let side = match kind {
        JoinKind::Inner => usize::from(!unchanged(0) && unchanged(1)),
        JoinKind::Left => 0,
        JoinKind::Right => 1,
        JoinKind::Full => return Ok(Typed { scalar: Scalar::Coalesce(scalars), ..merged }),
    };
    merged.origin = pair[side].origin.filter(|_| unchanged(side));
    Ok(Typed { scalar: scalars[side].clone(), ..merged })
}
