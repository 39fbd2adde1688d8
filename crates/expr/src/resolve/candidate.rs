//! One overload, held against one call.

use std::sync::Arc;

use freshet_repr::{Arena, Category, Column, Error, Result, TimeZone, Type, bail, codec};

use super::binding::Polymorphism;
use super::common_type::same_type;
use super::{Resolved, Routine};
use crate::aggregate::Method;
use crate::declaration::{Body, Declaration, Pattern};
use crate::instance::Instance;
use crate::{AggregateFunction, Function, Scalar, TableFunction, WindowFunction, syntax};

pub(super) struct Candidate {
    pub declaration: &'static Declaration,
    /// For each argument of the call, the parameter that it gives.
    places: Vec<usize>,
    pub patterns: Vec<&'static Pattern>,
}

impl Signature for Candidate {
    fn is_of_extension(&self) -> bool {
        self.declaration.extension.is_some()
    }
    fn patterns(&self) -> &[&Pattern] {
        &self.patterns
    }
}

impl Candidate {
    /// `None` unless the declaration takes `count` arguments, of which the last have `names`.
    pub fn new(declaration: &'static Declaration, count: usize, names: &[&str]) -> Option<Self> {
        let parameters = &declaration.parameters;
        if count > parameters.len() && !declaration.is_variadic() {
            return None;
        }
        let mut places: Vec<_> =
            (0..count - names.len()).map(|at| at.min(parameters.len() - 1)).collect();
        for name in names {
            let place = parameters.iter().position(|it| it.name == *name && !it.variadic);
            places.push(place.filter(|place| !places.contains(place))?);
        }
        let has_value = |at| places.contains(&at) || parameters[at].default.is_some();
        let patterns = places.iter().map(|&at| &parameters[at].pattern).collect();
        (0..parameters.len()).all(has_value).then_some(Candidate { declaration, places, patterns })
    }

    /// The type and the value of each parameter, unless the arguments are just those in order.
    fn place(
        &self,
        arguments: &[Type],
        binding: &Polymorphism,
    ) -> Result<(Vec<Type>, Vec<Scalar>)> {
        let parameters = &self.declaration.parameters;
        if self.places.len() >= parameters.len() && self.places.is_sorted() {
            return Ok((arguments.to_vec(), Vec::new()));
        }
        let arena = Arena::new();
        let placed = parameters.iter().enumerate().map(|(at, parameter)| {
            if let Some(given) = self.places.iter().position(|place| *place == at) {
                return Ok((arguments[given].clone(), Scalar::Column(given)));
            }
            let (text, ty) =
                (parameter.default.unwrap_or(""), binding.resolve(&parameter.pattern)?);
            let value = codec::parse_text(text, &ty, &TimeZone::default(), &arena)?;
            Ok((ty.clone(), Scalar::literal(value, ty)))
        });
        placed.collect()
    }

    pub fn instantiate(self, given: &[Type]) -> Result<Resolved> {
        let Candidate { declaration, ref patterns, .. } = self;
        let binding = Polymorphism::new(patterns, given)
            .ok_or_else(|| Error::internal("the chosen overload does not fit"))?;
        let arguments =
            patterns.iter().zip(given).map(|(pattern, ty)| binding.argument(pattern, ty));
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let returns = match &declaration.body {
            Body::Table(_, columns) if columns.len() > 1 => {
                let columns = (columns.iter())
                    .map(|(name, pattern)| Ok(Column::new(*name, binding.resolve(pattern)?)));
                Type::Record(columns.collect::<Result<_>>()?)
            }
            _ => binding.resolve(&declaration.returns)?,
        };
        let (types, placement) = self.place(&arguments, &binding)?;
        let function = Function(Arc::new(Instance {
            ctype: Default::default(),
            declaration,
            arguments: types,
            returns: returns.clone(),
            lambdas: Vec::new(),
            placement,
            user: None,
        }));
        let routine = match declaration.body {
            Body::Scalar(_) => Routine::Scalar(function),
            Body::Compare(comparison) => {
                check_operands(&arguments[0], &arguments[1])?;
                Routine::Compare(comparison)
            }
            Body::Aggregate(Method::Select(_) | Method::OrderedSet(_))
                if let Some(part) = arguments.iter().find_map(syntax::incomparable_part) =>
            {
                bail!(
                    UNDEFINED_FUNCTION,
                    "could not identify a comparison function for type {part}"
                )
            }
            Body::Aggregate(_) => Routine::Aggregate(AggregateFunction(function)),
            Body::Window(_) => Routine::Window(WindowFunction(function)),
            Body::Table(..) => Routine::Table(TableFunction(function)),
        };
        Ok(Resolved { routine, arguments, returns })
    }
}

/// What an overload takes at each argument of the call.
pub(super) trait Signature {
    fn is_of_extension(&self) -> bool;
    fn patterns(&self) -> &[&Pattern];

    fn accepts(&self, arguments: &[Type]) -> bool {
        Polymorphism::new(self.patterns(), arguments).is_some()
    }

    fn count_matches(&self, arguments: &[Type], matches: impl Fn(&Type, &Type) -> bool) -> usize {
        let pairs = self.patterns().iter().zip(arguments);
        pairs
            .filter(|(pattern, ty)| matches!(pattern, Pattern::Exact(to) if matches(ty, to)))
            .count()
    }

    fn exact_matches(&self, arguments: &[Type]) -> usize {
        self.count_matches(arguments, Type::eq)
    }

    fn preferred_matches(&self, arguments: &[Type]) -> usize {
        self.count_matches(arguments, |from, to| {
            from == to || (to.declaration().is_preferred && Category::of(from) == Category::of(to))
        })
    }

    /// The category that it takes at a position, and whether it takes the preferred type.
    fn offer(&self, at: usize) -> (Category, bool) {
        match self.patterns()[at] {
            Pattern::Exact(ty) => (Category::of(ty), ty.declaration().is_preferred),
            _ => (Category::Pseudo, false),
        }
    }
}

/// Checks what a signature cannot say about the operands of a comparison.
fn check_operands(left: &Type, right: &Type) -> Result<()> {
    if left.is_record() && right.is_record() && !left.is_any_record() && !right.is_any_record() {
        let (left, right) = (left.fields(), right.fields());
        for (place, (left, right)) in (1..).zip(left.iter().zip(right.iter())) {
            let (left, right) = (&left.ty, &right.ty);
            if !same_type(left, right) {
                bail!(
                    DATATYPE_MISMATCH,
                    "cannot compare dissimilar column types {left} and {right} at record column {place}"
                );
            }
        }
        if left.len() != right.len() {
            bail!(
                DATATYPE_MISMATCH,
                "cannot compare record types with different numbers of columns"
            );
        }
    }
    syntax::check_comparable(syntax::incomparable_part(left).unwrap_or(left), false)
}
