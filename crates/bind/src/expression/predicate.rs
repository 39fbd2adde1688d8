//! Infix operators, and the predicates that are built from them: `BETWEEN`, `IN`, `ANY` and `ALL`.

use freshet_expr::{
    CastContext, Comparison, FixedContext, Routine, Scalar, Volatility, cast_context, common_type,
    syntax,
};
use freshet_plan::logical::ApplyKind;
use freshet_repr::{Arena, Datum, Error, Result, Row, Type};
use freshet_syntax::tree::{Expr, Operator, Position, Quantifier};

use crate::expression::negate_if;
use crate::expression::record::anonymous_record;
use crate::planner::rows::when;
use crate::typing::{Typed, apply};
use crate::{Binder, Clause};

/// A longer list in a check is searched as a sorted set.
const MAX_ORDERED_ITEMS: usize = 64;

/// One side of a comparison. Two written rows compare field by field.
#[derive(Clone)]
pub(crate) enum Operand {
    Value(Typed),
    Row(Vec<Typed>),
}

impl Operand {
    pub fn values(&mut self) -> &mut [Typed] {
        match self {
            Operand::Value(value) => std::slice::from_mut(value),
            Operand::Row(fields) => fields,
        }
    }

    pub fn position(&self) -> Position {
        match self {
            Operand::Value(value) => value.position,
            Operand::Row(fields) => fields.first().map(|first| first.position).unwrap_or_default(),
        }
    }
}

fn pairs(left: Vec<Typed>, right: Vec<Typed>, position: Position) -> Result<Vec<(Typed, Typed)>> {
    if left.len() != right.len() {
        fail!(position, SYNTAX_ERROR, "unequal number of entries in row expressions");
    }
    Ok(left.into_iter().zip(right).collect())
}

/// The common type of a needle and at least two items of `IN`, if they have one.
fn list_type(types: &[Type]) -> Option<Type> {
    let ty = common_type("IN", types).ok().filter(|ty| types.len() > 2 && !ty.is_record())?;
    let fits = |from: &Type| cast_context(from, &ty) == Some(CastContext::Implicit);
    types.iter().all(fits).then_some(ty)
}

/// Whether `scalar` is a literal, or only casts of one: its value is known, and cheap to find.
fn is_foldable(scalar: &Scalar) -> bool {
    match scalar {
        Scalar::Literal(_) => true,
        Scalar::Call(function, arguments) => {
            (function.name() == "::" || function.name() == "typmod")
                && function.volatility() == Volatility::Immutable
                && arguments.iter().all(is_foldable)
        }
        _ => false,
    }
}

impl Binder<'_> {
    pub(crate) fn operand(&mut self, expr: &Expr) -> Result<Operand> {
        match expr {
            Expr::Row(fields) => self.expanded(fields, Self::expr).map(Operand::Row),
            _ => self.expr(expr).map(Operand::Value),
        }
    }

    /// Prepares `operand` for being written `copies` times.
    fn share_operand(&mut self, mut operand: Operand, copies: usize) -> Result<Operand> {
        operand.values().iter_mut().try_for_each(|value| self.share(&mut value.scalar, copies))?;
        Ok(operand)
    }

    /// A written row becomes one value.
    fn single(&mut self, operand: Operand) -> Result<Typed> {
        match operand {
            Operand::Value(value) => Ok(value),
            Operand::Row(fields) => anonymous_record(&mut self.typing(), fields),
        }
    }

    pub(crate) fn infix(
        &mut self,
        left: &Expr,
        operator: &Operator,
        right: &Expr,
    ) -> Result<Typed> {
        let (name, position) = (&*operator.name, operator.position);
        let left = self.operand(left)?;
        let start = left.position().or(position);
        if let (Operand::Row(_), Expr::Subquery(query)) = (&left, right) {
            let tests = self.test_each_row(left, operator, false, query)?;
            return Ok(Typed::boolean(
                self.planner.slots.subquery(tests, ApplyKind::Scalar),
                start,
            ));
        }
        match (left, self.operand(right)?) {
            (Operand::Row(left), Operand::Row(right)) => {
                Ok(Typed::boolean(self.compare_rows(name, left, right, position)?, start))
            }
            (left, right) => {
                let operands = vec![self.single(left)?, self.single(right)?];
                self.typing().operator(name, operands, position)
            }
        }
    }

    /// The values that are compared with each other.
    fn sides(&mut self, left: Operand, right: Operand) -> Result<(Vec<Typed>, Vec<Typed>)> {
        match (left, right) {
            (Operand::Row(left), Operand::Row(right)) => Ok((left, right)),
            (left, right) => Ok((vec![self.single(left)?], vec![self.single(right)?])),
        }
    }

    fn compare(&mut self, name: &str, left: Operand, right: Operand) -> Result<Scalar> {
        let (position, (left, right)) = (left.position(), self.sides(left, right)?);
        self.compare_rows(name, left, right, position)
    }

    pub(crate) fn compare_rows(
        &mut self,
        name: &str,
        left: Vec<Typed>,
        right: Vec<Typed>,
        position: Position,
    ) -> Result<Scalar> {
        let mut pairs = pairs(left, right, position)?;
        let Some((left, right)) = pairs.pop() else {
            fail!(position, FEATURE_NOT_SUPPORTED, "cannot compare rows of zero length");
        };
        let ordering = matches!(name, "<" | "<=" | ">" | ">=");
        let (mut terms, mut ties) = (Vec::new(), Vec::new());
        for (mut left, mut right) in pairs {
            if ordering {
                self.share(&mut left.scalar, 2)?;
                self.share(&mut right.scalar, 2)?;
                ties.push(self.typing().comparison("=", left.clone(), right.clone(), position)?);
            }
            terms.push(self.typing().comparison(name, left, right, position)?);
        }
        let last = self.typing().comparison(name, left, right, position)?;
        Ok(match name {
            _ if terms.is_empty() => last,
            "=" => Scalar::conjunction(terms.into_iter().chain([last])),
            "<>" | "!=" => Scalar::disjunction(terms.into_iter().chain([last])),
            // The first pair that is not known to be equal decides.
            _ if ordering => {
                let decides = |tie| !Scalar::Coalesce(vec![tie, Scalar::boolean(false)]);
                let branches = ties.into_iter().map(decides).zip(terms).collect();
                Scalar::Case { branches, otherwise: Box::new(last) }
            }
            _ => fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "could not determine interpretation of row comparison operator {name}"
            ),
        })
    }

    pub(crate) fn distinct_from(
        &mut self,
        left: &Expr,
        right: &Expr,
        distinct: bool,
    ) -> Result<Typed> {
        let (left, right) = (self.operand(left)?, self.operand(right)?);
        let (position, (left, right)) = (left.position(), self.sides(left, right)?);
        let same = pairs(left, right, position)?
            .into_iter()
            .map(|(left, right)| self.not_distinct(left, right));
        let same = Scalar::conjunction(same.collect::<Result<Vec<_>>>()?);
        Ok(Typed::boolean(negate_if(distinct, same), position))
    }

    fn not_distinct(&mut self, left: Typed, right: Typed) -> Result<Scalar> {
        let is_null = |value: &Typed| {
            value.ty == Type::Unknown && value.scalar.as_literal() == Some(Datum::Null)
        };
        if is_null(&left) || is_null(&right) {
            return Ok(if is_null(&left) { right.scalar } else { left.scalar }.is_null());
        }
        let position = left.position;
        Ok(match self.typing().comparison("=", left, right, position)? {
            Scalar::Compare(_, left, right) => {
                Scalar::Compare(Comparison::NotDistinct, left, right)
            }
            Scalar::Call(function, mut sides) => {
                sides.iter_mut().try_for_each(|side| self.share(side, 2))?;
                let both_null = Scalar::conjunction(sides.iter().cloned().map(Scalar::is_null));
                let equal =
                    Scalar::Coalesce(vec![Scalar::Call(function, sides), Scalar::boolean(false)]);
                when(both_null, Scalar::boolean(true), equal)
            }
            _ => return Err(Error::internal("an equality is neither a comparison nor a call")),
        })
    }

    pub(crate) fn between(
        &mut self,
        value: &Expr,
        negated: bool,
        low: &Expr,
        high: &Expr,
    ) -> Result<Typed> {
        let operand = self.operand(value)?;
        let mut operand = self.share_operand(operand, 2)?;
        let position = operand.position();
        let (mut terms, names) = (Vec::new(), if negated { ["<", ">"] } else { [">=", "<="] });
        for (name, bound) in names.into_iter().zip([low, high]) {
            let bound = self.operand(bound)?;
            terms.push(self.compare(name, operand.clone(), bound)?);
            operand.values().iter_mut().for_each(|value| self.refresh_parameter(value));
        }
        Ok(Typed::boolean(if negated { Scalar::Or(terms) } else { Scalar::And(terms) }, position))
    }

    /// Lets a parameter that is written once and compared twice keep the type it got first.
    fn refresh_parameter(&self, value: &mut Typed) {
        if let (Scalar::Parameter(index), Type::Unknown, Some(types)) =
            (&value.scalar, &value.ty, &self.parameters.types)
        {
            value.ty = types[*index].clone();
        }
    }

    pub(crate) fn in_list(&mut self, needle: &Expr, list: &[Expr], negated: bool) -> Result<Typed> {
        let needle = self.operand(needle)?;
        let position = needle.position();
        let mut items = list.iter().map(|item| self.operand(item)).collect::<Result<Vec<_>>>()?;
        let is_constant =
            |item: &Operand| matches!(item, Operand::Value(v) if v.scalar.support().is_empty());
        // PostgreSQL gives the items that read no column one type, together with the needle.
        let mut shared = None;
        if let Operand::Value(needle) = &needle {
            let constants = items.iter_mut().filter(|item| is_constant(item));
            let mut types = vec![needle.ty.clone()];
            types.extend(constants.map(|item| item.values()[0].ty.clone()));

            shared = list_type(&types);
            let values = items
                .iter()
                .filter_map(|item| if let Operand::Value(it) = item { Some(it) } else { None })
                .chain([needle]);
            // A set tells its members apart by their bytes.
            if shared.is_some()
                && self
                    .names
                    .equality_under(self.names.common_collation(values)?, &needle.ty)?
                    .is_some()
            {
                shared = None;
            }
        }
        let constants: Vec<_> =
            items.extract_if(.., |item| shared.is_some() && is_constant(item)).collect();
        let name = if negated { "<>" } else { "=" };
        let mut terms = Vec::new();
        let mut needle = match items.len() + usize::from(shared.is_some()) {
            1 => needle,
            copies => self.share_operand(needle, copies)?,
        };
        if let Some(ty) = shared {
            let value = self.single(needle.clone())?;
            terms.push(self.in_constants(value, constants, &ty, name)?);
        }
        for item in items {
            needle.values().iter_mut().for_each(|value| self.refresh_parameter(value));
            terms.push(self.compare(name, needle.clone(), item)?);
        }
        let test = if negated { Scalar::conjunction(terms) } else { Scalar::disjunction(terms) };
        Ok(Typed::boolean(test, position))
    }

    /// `needle = item OR …` or, for `<>`, `needle <> item AND …`, with the items cast to `ty`.
    fn in_constants(
        &mut self,
        needle: Typed,
        items: Vec<Operand>,
        ty: &Type,
        name: &str,
    ) -> Result<Scalar> {
        let position = needle.position;
        let resolved = self.names.operator(name, &[needle.ty.clone(), ty.clone()], position)?;
        let (needle_type, item_type) = (&resolved.arguments[0], &resolved.arguments[1]);
        let mut needle = self.typing().coerce(needle, needle_type)?;
        // The catalog shows these expressions again, and a set has forgotten its order.
        let is_shown = matches!(self.scopes.level().clause, Clause::Check | Clause::IndexPredicate);
        if is_shown && items.len() <= MAX_ORDERED_ITEMS && ty.element().is_none() {
            let mut elements = Vec::new();
            for item in items {
                let item = self.single(item)?;
                elements.push(self.typing().coerce(item, ty)?);
            }
            let array =
                Typed::new(syntax::array(elements, ty), Type::array_of(ty.clone()), position);
            let array = self.typing().coerce(array, &Type::array_of(item_type.clone()))?;

            let test = self.names.of_two_columns(&resolved, Default::default())?;
            return Ok(if name == "=" { syntax::any } else { syntax::all }(needle, test, array));
        }
        let (mut set, mut others) = (Vec::new(), Vec::new());
        let (mut arena, context) =
            (Arena::new(), FixedContext { time_zone: self.names.time_zone.clone() });
        for item in items {
            let item = self.single(item)?;
            let item = Typed::new(self.typing().coerce(item, ty)?, ty.clone(), position);
            let item = self.typing().coerce(item, item_type)?;
            let foldable = matches!(resolved.routine, Routine::Compare(_)) && is_foldable(&item);
            match foldable.then(|| item.eval(&[], &arena, &context)) {
                Some(Ok(datum)) => set.push(Row::pack([datum])),
                _ => others.push(item),
            }
            arena.reset();
        }
        if others.len() + usize::from(!set.is_empty()) > 1 {
            self.share(&mut needle, others.len())?;
        }
        let mut terms = Vec::new();
        if !set.is_empty() {
            let is_in = Scalar::in_set(needle.clone(), item_type.clone(), set);
            terms.push(negate_if(name != "=", is_in));
        }
        for item in others {
            terms.push(apply(resolved.routine.clone(), vec![needle.clone(), item])?);
        }
        Ok(if name == "=" { Scalar::disjunction(terms) } else { Scalar::conjunction(terms) })
    }

    pub(crate) fn quantified(
        &mut self,
        left: &Expr,
        operator: &Operator,
        quantifier: Quantifier,
        right: &Expr,
    ) -> Result<Typed> {
        let (name, position) = (&*operator.name, operator.position);
        if let Expr::Subquery(query) = right {
            let left = self.operand(left)?;
            let (start, all) = (left.position(), quantifier == Quantifier::All);
            let tests = self.test_each_row(left, operator, all, query)?;
            let any = self.planner.slots.subquery(tests, ApplyKind::Any);
            return Ok(Typed::boolean(negate_if(all, any), start));
        }
        let (left, array) = (self.expr(left)?, self.expr(right)?);
        let element = match &array.ty {
            ty if let Some(element) = ty.element() => element.clone(),
            Type::Unknown => Type::Unknown,
            _ => fail!(
                position,
                WRONG_OBJECT_TYPE,
                "op ANY/ALL (array) requires array on right side"
            ),
        };
        let resolved = self.names.operator(name, &[left.ty.clone(), element], position)?;
        let (left_type, item) = (&resolved.arguments[0], &resolved.arguments[1]);
        if resolved.returns != Type::Bool {
            fail!(
                position,
                WRONG_OBJECT_TYPE,
                "op ANY/ALL (array) requires operator to yield boolean"
            );
        } else if let Type::Array(_) = item {
            fail!(position, UNDEFINED_OBJECT, "could not find array type for data type {item}");
        }

        let (start, collation) = (left.position, self.names.common_collation([&left, &array])?);
        let left = self.typing().coerce(left, left_type)?;
        let array = self.typing().coerce(array, &Type::array_of(item.clone()))?;

        let test = self.names.of_two_columns(&resolved, collation)?;
        let build = if quantifier == Quantifier::Any { syntax::any } else { syntax::all };
        Ok(Typed::boolean(build(left, test, array), start))
    }
}
