//! Array constructors and subscripts.

use freshet_expr::{CastContext, Scalar, syntax};
use freshet_repr::{Datum, Result, Type, error};
use freshet_syntax::tree::{Expr, Subscript};

use crate::Binder;
use crate::typing::Typed;

const MAX_DIMENSIONS: usize = 6;

impl Binder<'_> {
    /// `ARRAY[…]`. Under a cast, `element` is the type to which its items are cast.
    pub(crate) fn array(&mut self, items: &[Expr], element: Option<&Type>) -> Result<Typed> {
        let item = |item: &Expr| match item {
            Expr::Array(inner) => self.array(inner, element),
            _ => self.expr(item),
        };
        let items = items.iter().map(item).collect::<Result<Vec<_>>>()?;
        let position = items.first().map(|first| first.position).unwrap_or_default();
        let (scalars, item) = match element {
            Some(element) => {
                let nested = items.iter().any(|item| item.ty.element().is_some());
                let ty = if nested { Type::array_of(element.clone()) } else { element.clone() };
                let scalars = items.into_iter().map(|item| self.typing().coerce(item, &ty));
                (scalars.collect::<Result<_>>()?, Typed::literal(Datum::Null, ty, position))
            }
            None if items.is_empty() => {
                return Err(error!(INDETERMINATE_DATATYPE, "cannot determine type of empty array")
                    .with_hint(
                        "Explicitly cast to the desired type, for example ARRAY[]::integer[].",
                    ));
            }
            None => self.typing().unify("ARRAY", items)?,
        };
        if item.ty == Type::Void {
            fail!(position, UNDEFINED_OBJECT, "could not find array type for data type void");
        }
        let domain = item.domain.filter(|_| item.ty.element().is_none());
        Ok(Typed {
            scalar: syntax::array(scalars, &item.ty),
            ty: Type::array_of(item.ty),
            domain,
            ..item
        })
    }

    pub(crate) fn subscripts(&mut self, value: Typed, subscripts: &[Subscript]) -> Result<Typed> {
        let position = value.position;
        let element = match &value.ty {
            ty if let Some(element) = ty.element() => element.clone(),
            Type::Name if let [Subscript::Index(index)] = subscripts => {
                let byte = syntax::name_subscript(value.scalar, self.index(index)?);
                return Ok(Typed::new(byte, Type::Char, position));
            }
            Type::Jsonb => {
                return subscripts
                    .iter()
                    .try_fold(value, |value, key| self.jsonb_subscript(value, key));
            }
            ty => fail!(
                position,
                DATATYPE_MISMATCH,
                "cannot subscript type {ty} because it does not support subscripting"
            ),
        };
        if subscripts.len() > MAX_DIMENSIONS {
            fail!(
                position,
                PROGRAM_LIMIT_EXCEEDED,
                "number of array dimensions ({}) exceeds the maximum allowed ({MAX_DIMENSIONS})",
                subscripts.len()
            );
        }
        let bounds = self.bounds(subscripts)?;
        let domain =
            value.domain.filter(|_| self.names.catalog.is_array_of_domain(&value.column("")));
        let (scalar, ty) = if subscripts.iter().any(|it| matches!(it, Subscript::Slice(..))) {
            (syntax::slice(value.scalar, &element, bounds), Type::array_of(element))
        } else {
            let indexes = bounds.into_iter().filter_map(|(_, index)| index).collect();
            (syntax::subscript(value.scalar, &element, indexes), element)
        };
        Ok(Typed { scalar, ty, origin: None, domain, ..value })
    }

    pub(crate) fn bounds(&mut self, subscripts: &[Subscript]) -> Result<syntax::Bounds> {
        let mut bounds = Vec::new();
        for subscript in subscripts {
            bounds.push(match subscript {
                // Beside a slice, `[n]` means `[1:n]`.
                Subscript::Index(index) => {
                    (Some(Scalar::literal(Datum::Int(1), Type::Int4)), Some(self.index(index)?))
                }
                Subscript::Slice(lower, upper) => {
                    let mut bound =
                        |bound: &Option<Expr>| bound.as_ref().map(|at| self.index(at)).transpose();
                    (bound(lower)?, bound(upper)?)
                }
            });
        }
        Ok(bounds)
    }

    fn index(&mut self, index: &Expr) -> Result<Scalar> {
        let index = self.expr(index)?;
        self.typing().coerce_or(index, &Type::Int4, -1, CastContext::Assignment, |_| {
            error!(DATATYPE_MISMATCH, "array subscript must have type integer")
        })
    }

    /// One step of a path: a key of an object, or a place in an array.
    fn jsonb_subscript(&mut self, value: Typed, subscript: &Subscript) -> Result<Typed> {
        let Subscript::Index(index) = subscript else {
            fail!(value.position, DATATYPE_MISMATCH, "jsonb subscript does not support slices");
        };
        let key = self.expr(index)?;
        let position = key.position;
        if !key.ty.is_string() && !matches!(key.ty, Type::Unknown | Type::Int2 | Type::Int4) {
            let error = error!(DATATYPE_MISMATCH, "subscript type {} is not supported", key.ty);
            let hint = "jsonb subscript must be coercible to either integer or text.";
            return Err(position.mark(error.with_hint(hint)));
        }
        let path = syntax::array(vec![self.typing().coerce(key, &Type::Text)?], &Type::Text);
        let path = Typed::new(path, Type::array_of(Type::Text), position);
        self.typing().operator("#>", vec![value, path], position)
    }
}
