//! Functions of enum types.

use freshet_repr::{Array, Datum, Label, Result, error};

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        pinnable "enum_first" (_value: Option<AnyEnum>) -> Result<AnyEnum> { end(call, labels(call).next()) }
        pinnable "enum_last" (_value: Option<AnyEnum>) -> Result<AnyEnum> { end(call, labels(call).next_back()) }
        pinnable "enum_range" (_value: Option<AnyEnum>) -> AnyArray { Array::list(call.arena, labels(call)) }
        pinnable "enum_range" (first: Option<AnyEnum>, last: Option<AnyEnum>) -> AnyArray {
            let is_between = |label: &Datum| {
                first.is_none_or(|first| first <= *label) && last.is_none_or(|last| *label <= last)
            };
            Array::list(call.arena, labels(call).filter(is_between))
        }
    }
}

fn labels<'a>(call: &Call<'a, '_>) -> impl DoubleEndedIterator<Item = Datum<'a>> {
    call.argument_types()[0].as_enum().into_iter().flat_map(|ty| &ty.labels).map(Label::datum)
}

fn end<'a>(call: &Call, label: Option<Datum<'a>>) -> Result<Datum<'a>> {
    label.ok_or_else(|| {
        error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "enum {} contains no values", call.returns())
    })
}
