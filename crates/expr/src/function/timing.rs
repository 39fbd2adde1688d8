//! Comparisons whose time does not tell where their sides differ.

use freshet_repr::{Datum, Type};
use subtle::ConstantTimeEq;

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::{Comparison, Scalar};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "constant_time_eq" for T in [Text, Bytea] (left: T, right: T) -> Bool {
            AsRef::<[u8]>::as_ref(left).ct_eq(right.as_ref()).into()
        }
        internal "equal_in_constant_time" (left: Any, right: Any) -> Bool {
            match (left, right) {
                (Datum::Text(left), Datum::Text(right)) => left.as_bytes().ct_eq(right.as_bytes()).into(),
                (Datum::Bytes(left), Datum::Bytes(right)) => left.ct_eq(right).into(),
                _ => left == right,
            }
        }
    }
}

impl Scalar {
    /// Makes each `=` and `<>` one of these.
    pub fn hide_timing(&mut self) {
        self.visit_mut(&mut |node| {
            if let Scalar::Compare(comparison @ (Comparison::Eq | Comparison::NotEq), left, right) =
                node
            {
                let sides = vec![(**left).clone(), (**right).clone()];
                let equal = crate::syntax::call(
                    "equal_in_constant_time",
                    vec![Type::Bytea; 2],
                    Type::Bool,
                    sides,
                );
                *node = if *comparison == Comparison::Eq {
                    equal
                } else {
                    Scalar::Not(Box::new(equal))
                };
            }
        });
    }
}
