//! Conditional expressions, and tests of NULL.

use freshet_repr::{Datum, Result, bail};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        internal "greatest" (values: Variadic<AnyElement>) -> Option<AnyElement> {
            present(values).reduce(|best, value| if value > best { value } else { best })
        }
        internal "least" (values: Variadic<AnyElement>) -> Option<AnyElement> {
            present(values).min()
        }
        internal "nullif" (value: AnyElement, other: Option<Any>) -> Result<Option<AnyElement>> {
            let equal = call.lambda(0, &[value, other.unwrap_or(Datum::Null)])?;
            Ok((!matches!(equal, Datum::Bool(true))).then_some(value))
        }
        internal "all_fields_null" (record: Option<Record>) -> Bool {
            record.is_none_or(|record| record.iter().all(|field| field.is_null()))
        }
        internal "no_field_null" (record: Option<Record>) -> Bool {
            record.is_some_and(|record| record.iter().all(|field| !field.is_null()))
        }
        internal "at_most_one_row" (count: Option<Int8>, value: Option<Any>) -> Result<Option<Any>> {
            if count.is_some_and(|count| count > 1) {
                bail!(
                    CARDINALITY_VIOLATION,
                    "more than one row returned by a subquery used as an expression"
                );
            }
            Ok(value)
        }
        "num_nonnulls" (values: Variadic<Any>) -> Int4 { present(values).count() as i32 }
        "num_nulls" (values: Variadic<Any>) -> Int4 {
            (values.len() - present(values).count()) as i32
        }
    }
}

fn present<'a>(values: &[Datum<'a>]) -> impl Iterator<Item = Datum<'a>> {
    values.iter().copied().filter(|value| !value.is_null())
}
