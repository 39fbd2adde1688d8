//! The settings that choose among the text forms of a value.

use crate::Type;
use crate::datetime::{DateStyle, IntervalStyle};

/// All that is maintained has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Styles {
    pub date: DateStyle,
    pub interval: IntervalStyle,
    pub escapes_bytes: bool,
}

impl Styles {
    /// Whether the text of a value of this type could be another than under the default.
    pub fn affect(self, ty: &Type) -> bool {
        ty.any_part(&|part| match part {
            Type::Interval => self.interval != IntervalStyle::default(),
            Type::Bytea => self.escapes_bytes,
            Type::Date | Type::Timestamp | Type::TimestampTz => self.date != DateStyle::default(),
            _ => part.subtype().is_some_and(|subtype| self.affect(subtype.ty())),
        })
    }
}
