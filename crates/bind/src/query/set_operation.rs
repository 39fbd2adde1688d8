//! `UNION`, `INTERSECT` and `EXCEPT`.

use crate::expression::collation::needs_bytes;
use crate::planner::first_of_each;
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::Result;
use freshet_syntax::tree::{Position, SetOperation, SetOperator};

use crate::query::Output;
use crate::scope::Field;
use crate::typing::Typed;
use crate::{Binder, Typing};

pub(crate) fn union(left: Relation, right: Relation, all: bool) -> Relation {
    match left {
        _ if all => left.union(right),
        // One pass removes the duplicates of a whole chain.
        Relation::Distinct { input } => input.union(right).distinct(),
        _ => left.union(right).distinct(),
    }
}

impl Binder<'_> {
    pub(crate) fn set_operation(&mut self, operation: &SetOperation) -> Result<Output> {
        let (SetOperation { operator, left, right, .. }, all) = (operation, operation.all);
        let name = match operator {
            SetOperator::Union => "UNION",
            SetOperator::Intersect => "INTERSECT",
            SetOperator::Except => "EXCEPT",
        };
        let before_left = self.ctes.mark();
        let left = self.unresolved(left)?;
        let before_right = self.ctes.mark();
        let right = self.unresolved(right)?;
        match operator {
            SetOperator::Intersect | SetOperator::Except if all => {
                self.ctes.forbid_since(before_left, name)?
            }
            SetOperator::Except => self.ctes.forbid_since(before_right, name)?,
            SetOperator::Union | SetOperator::Intersect => {}
        }
        let by_equality = !all || *operator != SetOperator::Union;
        let (left, right, fields) = align(&mut self.typing(), name, left, right, by_equality)?;
        if let Some(mentions) = &mut self.names.mentions {
            let types = fields.iter().map(|it| it.value.ty.clone()).collect();
            mentions.set_types.insert(crate::view::mentions::address(operation), types);
        }

        let keys =
            fields.iter().filter(|_| by_equality).map(|it| self.names.equality_key(&it.value));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        if keys.iter().any(|key| key.as_collated().is_some()) {
            if *operator != SetOperator::Union {
                return Err(needs_bytes(name));
            }
            let width = fields.len();
            let keyed = left.union(right).select((0..width).map(Scalar::Column).chain(keys));
            let distinct = first_of_each(keyed, (width..2 * width).collect(), Vec::new());
            return Ok(Output::new(distinct.project(0..width), fields));
        }
        let distinct = |relation: Relation| if all { relation } else { relation.distinct() };
        let relation = match operator {
            SetOperator::Intersect => {
                Relation::Intersect { left: Box::new(distinct(left)), right: Box::new(right) }
            }
            SetOperator::Except => {
                Relation::Except { left: Box::new(distinct(left)), right: Box::new(right) }
            }
            SetOperator::Union => union(left, right, all),
        };
        Ok(Output::new(relation, fields))
    }
}

/// Casts both sides to common types. Returns them and the fields of the result.
pub(crate) fn align(
    typing: &mut Typing<'_, '_>,
    operation: &str,
    left: Output,
    right: Output,
    by_equality: bool,
) -> Result<(Relation, Relation, Vec<Field>)> {
    if left.fields.len() != right.fields.len() {
        let at = right.fields.first().map_or(Position::default(), |first| first.value.position);
        fail!(at, SYNTAX_ERROR, "each {operation} query must have the same number of columns");
    }
    let (mut lefts, mut rights, mut fields) = (Vec::new(), Vec::new(), Vec::new());
    for (place, (first, second)) in left.fields.iter().zip(&right.fields).enumerate() {
        let pair = vec![first.value.clone(), second.value.clone()];
        let (mut scalars, common) = typing.unify(operation, pair)?;
        if by_equality {
            common.check_comparable(false)?;
        }
        rights.extend(scalars.pop());
        lefts.extend(scalars.pop());
        let value = Typed { scalar: Scalar::Column(place), ..common };
        fields.push(Field { name: first.name.clone(), value });
    }
    Ok((left.select(lefts), right.select(rights), fields))
}
