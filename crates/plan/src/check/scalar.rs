//! The types of expressions.

use freshet_expr::{Aggregate, Function, Scalar, Usage};

use super::columns::{ColumnType, Columns};
use super::{Checked, Scope, require};

impl Scope {
    pub(super) fn scalar(&self, scalar: &Scalar, input: &Columns) -> Checked<ColumnType> {
        let of = |operand| self.scalar(operand, input);
        match scalar {
            Scalar::Column(column) => input.read(*column),
            Scalar::Outer { level, column } => {
                let left = self.outer.len().checked_sub(*level).and_then(|at| self.outer.get(at));
                left.ok_or_else(|| format!("no subquery supplies outer level {level}"))?
                    .read(*column)
            }
            Scalar::Parameter(index) => Err(format!("parameter ${} has no value", index + 1)),
            Scalar::Literal(literal) => ColumnType::of_datum(literal.datum())
                .unify(ColumnType::of(&literal.ty), "a literal"),
            Scalar::Error(_) => Ok(ColumnType::Unknown),
            Scalar::Call(function, arguments) => self.call(function, arguments, input),
            Scalar::Compare(comparison, left, right) => {
                of(right)?
                    .unify(of(left)?, format_args!("the comparison {}", comparison.symbol()))?;
                Ok(ColumnType::BOOL)
            }
            Scalar::IsNull(operand) => of(operand).map(|_| ColumnType::BOOL),
            Scalar::Not(operand) | Scalar::Guard(operand) => self.conditions([&**operand], input),
            Scalar::And(terms) | Scalar::Or(terms) => self.conditions(terms, input),
            Scalar::Case { branches, otherwise } => {
                self.conditions(branches.iter().map(|(condition, _)| condition), input)?;
                let results = branches.iter().map(|(_, result)| result).chain([&**otherwise]);
                self.alike(results, ColumnType::Unknown, input, "CASE")
            }
            Scalar::Coalesce(operands) => {
                self.alike(operands, ColumnType::Unknown, input, "COALESCE")
            }
            Scalar::InSet(needle, _, values) => {
                // They are sorted by kind first, so if the ends agree, all do.
                let kinds = values.iter().flat_map(|row| row.iter().next()?.kind());
                let mut ends = kinds.clone().take(1).chain(kinds.rev().take(1));
                ends.try_fold(of(needle)?, |all, end| ColumnType::Known(end).unify(all, "IN"))?;
                Ok(ColumnType::BOOL)
            }
        }
    }

    pub(super) fn scalars<'a>(
        &self,
        scalars: impl IntoIterator<Item = &'a Scalar>,
        input: &Columns,
    ) -> Checked<Columns> {
        let types = scalars.into_iter().map(|scalar| self.scalar(scalar, input));
        types.collect::<Checked<_>>().map(Columns)
    }

    /// The one type that `expected` and all of `scalars` have.
    pub(super) fn alike<'a>(
        &self,
        scalars: impl IntoIterator<Item = &'a Scalar>,
        expected: ColumnType,
        input: &Columns,
        place: &str,
    ) -> Checked<ColumnType> {
        let mut scalars = scalars.into_iter();
        scalars.try_fold(expected, |all, scalar| self.scalar(scalar, input)?.unify(all, place))
    }

    pub(super) fn conditions<'a>(
        &self,
        terms: impl IntoIterator<Item = &'a Scalar>,
        input: &Columns,
    ) -> Checked<ColumnType> {
        self.alike(terms, ColumnType::BOOL, input, "a condition")
    }

    pub(super) fn call(
        &self,
        function: &Function,
        arguments: &[Scalar],
        input: &Columns,
    ) -> Checked<ColumnType> {
        let mut given = self.scalars(arguments, input)?;
        if !function.placement().is_empty() {
            given = self.scalars(function.placement(), &given)?;
        }
        let (name, declared) = (function.name(), function.argument_types());
        // What only syntax calls, such as `ROW(…)`, may list fewer types than it has arguments.
        let lists_all = function.declaration().usage != Usage::Internal;
        require!(
            given.arity() == declared.len() || !lists_all,
            "{name} takes {} arguments, but gets {}",
            declared.len(),
            given.arity()
        );
        for (given, declared) in given.0.iter().zip(declared) {
            given.unify(ColumnType::of(declared), format_args!("a call of {name}"))?;
        }
        Ok(ColumnType::of(function.returns()))
    }

    pub(super) fn aggregate(&self, aggregate: &Aggregate, input: &Columns) -> Checked<ColumnType> {
        let Aggregate { function, inputs, order_by, distinct: _, filter } = aggregate;
        self.conditions(filter, input)?;
        let (arguments, order_keys) =
            inputs.split_at(function.argument_types().len().min(inputs.len()));
        let returns = self.call(function, arguments, input)?;
        let all = self.scalars(arguments.iter().chain(order_keys), input)?;
        all.check_key(order_by.iter().map(|by| by.column))?;
        // One that takes any type and names none gives one of its arguments.
        Ok(if returns == ColumnType::Unknown { all.read(0)? } else { returns })
    }
}
