//! Typed expressions, and how literals, parameters and values get the type that is needed.
//!
//! In `a + '1' = $1` with a `bigint` column, the literal and the parameter start with no type. Choosing `+`
//! reads the literal as a `bigint`, and choosing `=` gives that type to the parameter.

use crate::expression::collation::Derived;
use freshet_expr::{
    CastContext, Resolved, Routine, Scalar, cast, common_type, resolve_function, resolve_operator,
    syntax,
};
use freshet_repr::{Arena, Column, Datum, Error, ObjectId, Registry, Result, Type, codec, error};
use freshet_syntax::tree::{Constant, Position};

use crate::Resolver;

/// The protocol counts parameters in 16 bits.
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// An expression over slots. One of unknown type is a bare literal or parameter.
#[derive(Clone)]
pub(crate) struct Typed {
    pub scalar: Scalar,
    pub ty: Type,
    pub typmod: i32,
    /// Where it starts.
    pub position: Position,
    /// The relation and column number, if it is a column read unchanged.
    pub origin: Option<(ObjectId, i16)>,
    /// As [`Column::domain`].
    pub domain: Option<ObjectId>,

    pub collation: Derived,
}

impl Typed {
    pub fn new(scalar: Scalar, ty: Type, position: Position) -> Typed {
        Typed {
            scalar,
            ty,
            typmod: -1,
            position,
            origin: None,
            domain: None,
            collation: Derived::Default,
        }
    }

    pub fn of(scalar: Scalar, column: &Column, position: Position) -> Typed {
        Typed {
            typmod: column.typmod,
            domain: column.domain,

            collation: Derived::of(column.collation),
            ..Typed::new(scalar, column.ty.clone(), position)
        }
    }

    pub fn column(&self, name: &str) -> Column {
        Column {
            typmod: self.typmod,
            domain: self.domain,

            collation: self.collation.own(),
            ..Column::new(name, self.ty.clone())
        }
    }

    pub fn boolean(scalar: Scalar, position: Position) -> Typed {
        Typed::new(scalar, Type::Bool, position)
    }

    pub fn literal(datum: Datum<'_>, ty: Type, position: Position) -> Typed {
        Typed::new(Scalar::literal(datum, ty.clone()), ty, position)
    }

    /// Checks that its values can be told apart or, if `ordered`, sorted.
    pub fn check_comparable(&self, ordered: bool) -> Result<()> {
        syntax::check_comparable(&self.ty, ordered).map_err(|error| self.position.mark(error))
    }
}

pub fn type_of_number(digits: &str) -> Type {
    match digits.parse::<i64>().map(i32::try_from) {
        Ok(Ok(_)) => Type::Int4,
        Ok(Err(_)) => Type::Int8,
        Err(_) => Type::Numeric,
    }
}

pub(crate) fn types_of(values: &[Typed]) -> Vec<Type> {
    values.iter().map(|value| value.ty.clone()).collect()
}

pub fn apply(routine: Routine, arguments: Vec<Scalar>) -> Result<Scalar> {
    match routine {
        Routine::Scalar(function) => Ok(Scalar::Call(function, arguments)),
        Routine::Compare(comparison) if let Ok([left, right]) = <[_; 2]>::try_from(arguments) => {
            Ok(left.compare(comparison, right))
        }
        _ => Err(Error::internal("an operator is not a scalar function")),
    }
}

impl Resolver<'_> {
    /// An operator as the test that `ANY`, `ALL` and `NULLIF` put their values to.
    pub(crate) fn of_two_columns(&self, operator: &Resolved, collation: Derived) -> Result<Scalar> {
        let columns = vec![Scalar::Column(0), Scalar::Column(1)];
        self.apply_under(collation, operator.routine.clone(), operator.arguments.first(), columns)
    }
    pub(crate) fn operator(
        &self,
        name: &str,
        types: &[Type],
        position: Position,
    ) -> Result<Resolved> {
        Ok(resolve_operator(name, types)
            .map_err(|error| position.mark(error))?
            .under(self.derived_ctype()))
    }
}

#[derive(Default)]
pub(crate) struct Parameters {
    /// `None` when the statement can have none.
    pub types: Option<Vec<Type>>,
    /// In a load, each mention of `$n` is a parameter with a type of its own. These are their fields.
    pub fields: Option<Vec<usize>>,
    /// So is each mention of a field by its name. These are those, with their parameters.
    pub named_fields: Option<Vec<(String, usize)>>,
}

impl Parameters {
    /// `None` anywhere but in a load.
    pub fn named_field(&mut self, name: &str, position: Position) -> Option<Typed> {
        let (fields, types) = (self.named_fields.as_mut()?, self.types.as_mut()?);
        fields.push((name.to_owned(), types.len()));
        types.push(Type::Unknown);
        Some(Typed::new(Scalar::Parameter(types.len() - 1), Type::Unknown, position))
    }

    /// Those that have got no type are `Type::Unknown`.
    pub fn types(&self) -> &[Type] {
        self.types.as_deref().unwrap_or_default()
    }
}

/// What a cast can change: a parameter gets its type, and a `regclass` literal names an object.
pub struct Typing<'b, 'a> {
    pub(crate) names: &'b mut Resolver<'a>,
    pub(crate) parameters: &'b mut Parameters,
}

impl Typing<'_, '_> {
    pub(crate) fn operator(
        &mut self,
        name: &str,
        mut operands: Vec<Typed>,
        position: Position,
    ) -> Result<Typed> {
        // In Materialize, `mz_now()` is a number of milliseconds.
        if let [first, second] = &mut operands[..]
            && matches!(name, "<" | "<=" | "=" | ">=" | ">")
        {
            let (clock, other) =
                if first.scalar.is_now() { (first, second) } else { (second, first) };
            if matches!(&clock.scalar, Scalar::Call(it, _) if it.name() == "mz_now")
                && matches!(other.ty, Type::Int4 | Type::Int8 | Type::Numeric | Type::Float8)
            {
                *clock = Typed::new(
                    clock.scalar.clone().epoch_milliseconds(),
                    Type::Int8,
                    clock.position,
                );
            }
        }
        let resolved = self.names.operator(name, &types_of(&operands), position)?;
        let start = operands.first().map_or(position, |first| first.position.or(position));

        let collation =
            self.names.common_collation(&operands).map_err(|error| position.mark(error))?;
        let arguments = self.coerce_all(operands, &resolved.arguments)?;
        let call = self.names.apply_under(
            collation,
            resolved.routine,
            resolved.arguments.first(),
            arguments,
        )?;
        Ok(Typed::new(call, resolved.returns, start))
    }

    pub(crate) fn coerce_all(&mut self, values: Vec<Typed>, types: &[Type]) -> Result<Vec<Scalar>> {
        values.into_iter().zip(types).map(|(value, ty)| self.coerce(value, ty)).collect()
    }

    /// An operator that must yield a boolean.
    pub(crate) fn comparison(
        &mut self,
        name: &str,
        left: Typed,
        right: Typed,
        position: Position,
    ) -> Result<Scalar> {
        let Typed { scalar, ty, .. } = self.operator(name, vec![left, right], position)?;
        if ty != Type::Bool {
            fail!(
                position,
                DATATYPE_MISMATCH,
                "row comparison operator must yield type boolean, not type {ty}"
            );
        }
        Ok(scalar)
    }

    pub(crate) fn constant(&mut self, constant: &Constant, position: Position) -> Result<Typed> {
        let (datum, ty) = match constant {
            Constant::Null => (Datum::Null, Type::Unknown),
            Constant::Boolean(value) => (Datum::Bool(*value), Type::Bool),
            Constant::String(text) => (Datum::Text(text), Type::Unknown),
            Constant::Number(digits) => match digits.parse::<i64>() {
                Ok(number) => (Datum::Int(number), type_of_number(digits)),
                Err(_) => {
                    let number = self.parse_literal(digits, &Type::Numeric, -1, position)?;
                    return Ok(Typed::new(number, Type::Numeric, position));
                }
            },
        };
        Ok(Typed::literal(datum, ty, position))
    }

    pub(crate) fn parameter(&mut self, name: &str, position: Position) -> Result<Typed> {
        let number = name.strip_prefix('$').and_then(|digits| digits.parse::<usize>().ok());
        let (Some(number @ 1..=MAX_PARAMETERS), Some(types)) = (number, &mut self.parameters.types)
        else {
            fail!(position, UNDEFINED_PARAMETER, "there is no parameter {name}");
        };
        let number = self.parameters.fields.as_mut().map_or(number, |fields| {
            fields.push(number - 1);
            fields.len()
        });
        types.resize(types.len().max(number), Type::Unknown);
        Ok(Typed::new(Scalar::Parameter(number - 1), types[number - 1].clone(), position))
    }

    fn parse_literal(
        &mut self,
        text: &str,
        ty: &Type,
        typmod: i32,
        position: Position,
    ) -> Result<Scalar> {
        let arena = Arena::new();
        // Only an interval's modifier says how to read the text, as in `INTERVAL '3' DAY`.
        let typmod = if *ty == Type::Interval { typmod } else { -1 };
        let datum = match ty.names_objects() {
            true => self.names.parse_names(text, ty, position, &arena),
            false => codec::parse_modified(text, ty, typmod, true, &self.names.time_zone, &arena),
        };
        Ok(Scalar::literal(datum.map_err(|error| position.mark(error))?, ty.clone()))
    }

    /// Gives the type `to` to a literal or parameter that has none yet.
    fn settle(&mut self, value: Typed, to: &Type, typmod: i32) -> Result<Scalar> {
        if *to == Type::Unknown {
            return Ok(value.scalar);
        }
        if let (Scalar::Parameter(index), Some(types)) = (&value.scalar, &mut self.parameters.types)
        {
            let before = std::mem::replace(&mut types[*index], to.clone());
            if before != Type::Unknown && before != *to {
                let error = error!(
                    AMBIGUOUS_PARAMETER,
                    "inconsistent types deduced for parameter ${}",
                    index + 1
                );
                return Err(value
                    .position
                    .mark(error.with_detail(format!("{before} versus {to}"))));
            }
        }
        match value.scalar.as_literal() {
            Some(Datum::Text(text)) => self.parse_literal(text, to, typmod, value.position),
            Some(Datum::Null) => Ok(Scalar::null(to.clone())),
            _ => Ok(value.scalar),
        }
    }

    /// Casts `value`, or fails with what `refusal` makes of its type.
    pub(crate) fn coerce_or(
        &mut self,
        mut value: Typed,
        to: &Type,
        typmod: i32,
        context: CastContext,
        refusal: impl FnOnce(&Type) -> Error,
    ) -> Result<Scalar> {
        let position = value.position;
        if value.ty == Type::Unknown {
            value = Typed::new(self.settle(value, to, typmod)?, to.clone(), position);
        }
        if value.ty == *to && (typmod < 0 || typmod == value.typmod) {
            return Ok(value.scalar);
        }
        if let (Type::Record(_), Type::User(_), Scalar::Call(function, _)) =
            (&value.ty, to, &value.scalar)
            && function.name() == "row"
            && to.is_record()
        {
            return self.coerce_row(value, to, context);
        }
        cast(value.scalar, &value.ty, to, typmod, context)
            .ok_or_else(|| position.mark(refusal(&value.ty)))
    }

    /// `ROW(…)` as a value of a composite type, whose fields give its strings their types.
    fn coerce_row(&mut self, row: Typed, to: &Type, context: CastContext) -> Result<Scalar> {
        let refusal = |detail: String| {
            error!(CANNOT_COERCE, "cannot cast type record to {to}").with_detail(detail)
        };
        let (Scalar::Call(_, values), own, position) = (row.scalar, row.ty.fields(), row.position)
        else {
            return Err(Error::internal("a row has no fields"));
        };
        if own.len() != to.fields().len() {
            let amount = if own.len() > to.fields().len() { "many" } else { "few" };
            return Err(position.mark(refusal(format!("Input has too {amount} columns."))));
        }
        let mut fields = Vec::new();
        for ((scalar, from), field) in values.into_iter().zip(own).zip(to.fields()) {
            let is_string = from.ty == Type::Text && scalar.as_literal().is_some();
            let value = if is_string {
                Typed::new(scalar, Type::Unknown, position)
            } else {
                Typed::of(scalar, from, position)
            };
            let number = fields.len() + 1;
            fields.push(self.coerce_or(
                value,
                &field.ty,
                field.typmod,
                context.max(CastContext::Assignment),
                |found| {
                    refusal(format!("Cannot cast type {found} to {} in column {number}.", field.ty))
                },
            )?);
        }
        Ok(syntax::row(fields, to))
    }

    pub(crate) fn cast_to(&mut self, value: Typed, to: &Type, typmod: i32) -> Result<Scalar> {
        self.coerce_or(value, to, typmod, CastContext::Explicit, |from| {
            error!(CANNOT_COERCE, "cannot cast type {from} to {to}")
        })
    }

    /// Casts to a type that overload resolution has chosen for `value`.
    pub(crate) fn coerce(&mut self, value: Typed, to: &Type) -> Result<Scalar> {
        self.cast_to(value, to, -1)
    }

    /// Casts the operand of `construct`, which takes one type only.
    pub(crate) fn coerce_operand(
        &mut self,
        value: Typed,
        to: &Type,
        construct: &str,
    ) -> Result<Scalar> {
        self.coerce_or(value, to, -1, CastContext::Assignment, |found| {
            error!(DATATYPE_MISMATCH, "argument of {construct} must be type {to}, not type {found}")
        })
    }

    /// Casts a value that is to be stored in `column`.
    pub(crate) fn assign(&mut self, value: Typed, column: &Column, what: &str) -> Result<Scalar> {
        let Column { name, ty, typmod, .. } = column;
        self.coerce_or(value, ty, *typmod, CastContext::Assignment, |found| {
            error!(
                DATATYPE_MISMATCH,
                "column \"{name}\" is of type {ty} but {what} is of type {found}"
            )
            .with_hint("You will need to rewrite or cast the expression.")
        })
    }

    /// Takes a value of unknown type for text.
    pub(crate) fn resolve(&mut self, value: Typed) -> Result<Typed> {
        if value.ty != Type::Unknown {
            return Ok(value);
        }

        let (position, collation) = (value.position, value.collation);
        Ok(Typed {
            collation,
            ..Typed::new(self.settle(value, &Type::Text, -1)?, Type::Text, position)
        })
    }

    /// Casts the alternatives of `construct` to their common type, which a NULL of it describes.
    pub(crate) fn unify(
        &mut self,
        construct: &str,
        values: Vec<Typed>,
    ) -> Result<(Vec<Scalar>, Typed)> {
        let types = types_of(&values);
        let ty = common_type(construct, &types).map_err(|error| {
            let fits = |end: &usize| common_type(construct, &types[..=*end]).is_ok();
            let culprit = (0..types.len()).collect::<Vec<_>>().partition_point(fits);
            values.get(culprit).map_or_else(Position::default, |value| value.position).mark(error)
        })?;
        let (position, typmod) =
            values.first().map_or((Position::default(), -1), |v| (v.position, v.typmod));
        let domain = values
            .first()
            .and_then(|it| it.domain)
            .filter(|id| values.iter().all(|it| it.domain == Some(*id) && it.ty == ty));

        let collation = self.names.common_collation(&values)?;
        let uniform = values.iter().all(|value| value.ty == ty && value.typmod == typmod);
        let scalars = values.into_iter().map(|value| {
            self.coerce_or(value, &ty, -1, CastContext::Implicit, |found| {
                error!(CANNOT_COERCE, "{construct} could not convert type {found} to {ty}")
            })
        });
        let scalars = scalars.collect::<Result<_>>()?;
        let common = Typed::literal(Datum::Null, ty, position);
        Ok((
            scalars,
            Typed { typmod: if uniform { typmod } else { -1 }, domain, collation, ..common },
        ))
    }

    /// `nextval(sequence)` as a value of `column`.
    pub fn next_value(&mut self, sequence: Scalar, column: &Column) -> Result<Scalar> {
        let next = resolve_function("nextval", &[Type::Reg(Registry::Class)])?;
        let value =
            Typed::new(apply(next.routine, vec![sequence])?, Type::Int8, Position::default());
        self.assign(value, column, "default expression")
    }
}
