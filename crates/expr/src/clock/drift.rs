//! How a value changes as time passes, whatever the row.

use super::rule::{Course, Grain, is_timestamp, rule, unit_of_text};
use crate::{Function, Scalar};

/// A number that is rounded counts as stepping if it takes this long to pass the next whole one.
const SECONDS_A_STEP: f64 = 60.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drift {
    Fixed,
    /// It stays as it is for a while, so it can be stored.
    Steps,
    /// It changes all the time, but a comparison with it steps.
    Flows {
        /// Its change in a second, at most; in seconds if it is a time.
        rate: f64,
        /// Whether it is a timestamp that keeps exact pace with the clock.
        is_clock: bool,
    },
    /// Nothing is known of it between two instants.
    Erratic,
}

impl Drift {
    pub fn can_be_stored(self) -> bool {
        matches!(self, Drift::Fixed | Drift::Steps)
    }

    /// Of a value that is one or the other.
    fn or(self, other: Drift) -> Drift {
        match (self, other) {
            (Drift::Erratic, _) | (_, Drift::Erratic) => Drift::Erratic,
            (Drift::Flows { rate, is_clock }, Drift::Flows { rate: other, is_clock: too }) => {
                Drift::Flows { rate: rate.max(other), is_clock: is_clock && too }
            }
            (flows @ Drift::Flows { .. }, _) | (_, flows @ Drift::Flows { .. }) => flows,
            (Drift::Fixed, Drift::Fixed) => Drift::Fixed,
            (Drift::Fixed | Drift::Steps, Drift::Fixed | Drift::Steps) => Drift::Steps,
        }
    }

    /// Of values that meet in one operation. Bounds cannot tell two that flow alike apart, unless
    /// both keep pace with the clock.
    fn of_operands(operands: &[Drift]) -> Drift {
        let flowing = operands.iter().filter(|it| matches!(it, Drift::Flows { .. })).count();
        match operands.iter().copied().fold(Drift::Fixed, Drift::or) {
            Drift::Flows { is_clock: false, .. } if flowing > 1 => Drift::Erratic,
            all => all,
        }
    }

    fn tested(self) -> Drift {
        if matches!(self, Drift::Flows { .. }) { Drift::Steps } else { self }
    }

    fn of_call(function: &Function, arguments: &[Scalar], drifts: &[Drift]) -> Drift {
        let Drift::Flows { rate, is_clock } = Drift::of_operands(drifts) else {
            return Drift::of_operands(drifts);
        };
        if unit_of_text(function, arguments).is_some() {
            return Drift::Steps;
        }
        let flowing = (0..drifts.len()).filter(|at| !drifts[*at].can_be_stored());
        let rules: Option<Vec<_>> = flowing.map(|at| rule(function, arguments, at)).collect();
        match rules.as_deref() {
            None | Some([] | [(Course::Age, _), _, ..]) => Drift::Erratic,
            Some([(_, Grain::Coarse), ..]) => Drift::Steps,
            Some([(_, Grain::Whole), ..]) if rate * SECONDS_A_STEP < 1.001 => Drift::Steps,
            Some([(_, Grain::Whole), ..]) => Drift::Flows { rate, is_clock: false },
            Some([(_, Grain::Scaled(by)), ..]) => Drift::Flows { rate: rate * by, is_clock: false },
            Some([(_, Grain::Same), ..]) => {
                Drift::Flows { rate, is_clock: is_clock && is_timestamp(function.returns()) }
            }
        }
    }
}

impl Scalar {
    /// Columns count as fixed.
    pub fn drift(&self) -> Drift {
        let mut operands = Vec::new();
        self.for_each_child(|operand| operands.push(operand.drift()));
        match self {
            _ if self.is_now() => Drift::Flows { rate: 1.0, is_clock: true },
            Scalar::Column(_) | Scalar::Outer { .. } | Scalar::Parameter(_) => Drift::Fixed,
            Scalar::Literal(_) | Scalar::Error(_) => Drift::Fixed,
            Scalar::Call(function, arguments) => Drift::of_call(function, arguments, &operands),
            Scalar::Compare(..) | Scalar::IsNull(_) | Scalar::InSet(..) => {
                Drift::of_operands(&operands).tested()
            }
            Scalar::Not(_) | Scalar::And(_) | Scalar::Or(_) | Scalar::Guard(_) => {
                Drift::of_operands(&operands)
            }
            Scalar::Case { .. } | Scalar::Coalesce(_) => {
                operands.into_iter().fold(Drift::Fixed, Drift::or)
            }
        }
    }
}
