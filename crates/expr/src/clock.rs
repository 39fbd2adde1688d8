//! Expressions of `now()`, as functions of time.
//!
//! `at::date >= current_date - 7` has the same value for a row until some midnight. A dataflow finds
//! that instant with [`Mfp::next_change`], which narrows it down by asking whether the expression is
//! steady over a stretch of time. `bounds` answers that from the least and the greatest value of each
//! part, by a `rule` for each function. [`Drift`] says beforehand whether such a search can work.

mod bounds;
mod drift;
mod rule;
mod search;

use freshet_repr::{Datum, Result, TimeZone, Type};

pub use self::drift::Drift;
use crate::{Context, Function, Mfp, Scalar, declaration};

/// The context of a maintained query at one instant.
pub struct ClockContext<'a> {
    pub time_zone: &'a TimeZone,
    /// A `timestamptz`.
    pub now: i64,
}

impl Context for ClockContext<'_> {
    fn time_zone(&self) -> &TimeZone {
        self.time_zone
    }

    fn transaction_timestamp(&self) -> Result<i64> {
        Ok(self.now)
    }

    fn read_timestamp(&self) -> Result<i64> {
        Ok(self.now)
    }
}

/// A function that is declared at exactly these types.
fn call(name: &str, types: &[Type], returns: &Type, arguments: Vec<Scalar>) -> Scalar {
    let mut declarations = declaration::declarations_named(name);
    let signature: Vec<_> = types.iter().chain([returns]).cloned().collect();
    let found =
        declarations.find(|it| crate::instance::declared_types(it).as_ref() == Some(&signature));
    let function = Function::new(found.expect("it is declared"), types.to_vec(), returns.clone());
    Scalar::Call(function, arguments)
}

impl Scalar {
    pub fn is_now(&self) -> bool {
        matches!(self, Scalar::Call(function, _) if function.is_now())
    }

    pub fn reads_clock(&self) -> bool {
        self.contains(Scalar::is_now)
    }

    /// If this node is `current_date` or one of its kin, spells it with `now()`.
    pub fn spell_with_now(&mut self) {
        let Scalar::Call(function, arguments) = self else { return };
        let now = || call("now", &[], &Type::TimestampTz, Vec::new());
        let cast = |value, from, to: &Type| call("::", &[from], to, vec![value]);
        let returns = function.returns();
        *self = match (function.name(), function.argument_types()) {
            ("statement_timestamp", []) => now(),
            ("current_date" | "localtime" | "localtimestamp", []) => {
                cast(now(), Type::TimestampTz, returns)
            }
            ("age", [ty]) if matches!(ty, Type::Timestamp | Type::TimestampTz) => {
                let today = cast(cast(now(), Type::TimestampTz, &Type::Date), Type::Date, ty);
                call("age", &[ty.clone(), ty.clone()], returns, vec![today, arguments.remove(0)])
            }
            _ => return,
        };
    }

    /// The milliseconds since 1970 of a `timestamptz`.
    pub fn epoch_milliseconds(self) -> Scalar {
        call("epoch_milliseconds", &[Type::TimestampTz], &Type::Int8, vec![self])
    }

    /// One value that holds `values`, whatever their types.
    pub fn bundle(values: Vec<Scalar>) -> Scalar {
        Scalar::Call(Function::builtin("row", Vec::new(), Type::Unknown, Vec::new()), values)
    }

    /// The value at `index` of a [`Scalar::bundle`].
    pub fn unbundle(self, index: usize) -> Scalar {
        let index = Scalar::literal(Datum::Int(index as i64), Type::Int4);
        let field = Function::builtin("field", Vec::new(), Type::Unknown, Vec::new());
        Scalar::Call(field, vec![self, index])
    }
}

impl Mfp {
    pub fn reads_clock(&self) -> bool {
        self.maps.iter().chain(self.filters()).any(Scalar::reads_clock)
    }
}
