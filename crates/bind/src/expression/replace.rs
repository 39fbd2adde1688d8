//! Assignment to a field or to elements of an array.
//!
//! `SET a[2].x = 7` gives the column the value `with_element(a, with_field(a[2], x, 7), 2)`.

use freshet_expr::{CastContext, Scalar, cast_context, syntax};
use freshet_repr::{Result, Type};
use freshet_syntax::tree::{Selector, Subscript};

use super::record::field;
use crate::Binder;
use crate::planner::slot::scalar_size;
use crate::typing::Typed;

impl Binder<'_> {
    /// `column` names what a statement assigns to. A variable has none, and takes any value that has a text.
    pub(crate) fn replaced(
        &mut self,
        whole: Typed,
        selectors: &[Selector],
        value: Typed,
        column: Option<&str>,
    ) -> Result<Scalar> {
        let (ty, position) = (whole.ty.clone(), value.position);
        let Some((first, rest)) = selectors.split_first() else {
            if column.is_none()
                && cast_context(&value.ty, &ty).is_none_or(|it| it == CastContext::Explicit)
            {
                let text =
                    Typed::new(self.typing().coerce(value, &Type::Text)?, Type::Text, position);
                return self.typing().cast_to(text, &ty, whole.typmod);
            }
            return self.typing().assign(
                value,
                &whole.column(column.unwrap_or_default()),
                "expression",
            );
        };
        self.planner.spend(scalar_size(&whole.scalar))?;
        match first {
            Selector::Field(name) if ty.is_record() => {
                let part = self.replaced(field(whole.clone(), name)?, rest, value, column)?;
                let index = ty.fields().iter().position(|it| it.name == name.value).unwrap_or(0);
                Ok(syntax::with_field(whole.scalar, &ty, index, part))
            }
            Selector::Field(name) => {
                fail!(
                    name.position(),
                    DATATYPE_MISMATCH,
                    "cannot assign to field \"{name}\" because its type {ty} is not a composite type"
                )
            }
            Selector::Subscripts(_)
                if ty.element().is_none() && matches!(ty, Type::Jsonb | Type::Name) =>
            {
                fail!(
                    position,
                    FEATURE_NOT_SUPPORTED,
                    "assignment to a subscript of {ty} is not supported"
                )
            }
            Selector::Subscripts(subscripts) => {
                let old = self.subscripts(whole.clone(), subscripts)?;
                let (part, bounds) =
                    (self.replaced(old, rest, value, column)?, self.bounds(subscripts)?);
                Ok(match subscripts.iter().any(|it| matches!(it, Subscript::Slice(..))) {
                    true => syntax::with_slice(whole.scalar, &ty, bounds, part),
                    false => syntax::with_element(
                        whole.scalar,
                        &ty,
                        bounds.into_iter().filter_map(|it| it.1).collect(),
                        part,
                    ),
                })
            }
            Selector::AllFields => fail!(
                position,
                FEATURE_NOT_SUPPORTED,
                "row expansion via \"*\" is not supported here"
            ),
        }
    }
}
