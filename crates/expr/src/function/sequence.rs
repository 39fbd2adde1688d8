//! The functions of sequences.

use freshet_repr::Result;

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

/// What a function asks of the session. A number is the OID of a sequence.
#[derive(Clone, Copy)]
pub enum SequenceCall {
    Next(u32),
    Current(u32),
    /// With the value, and whether that counts as given out.
    Set(u32, i64, bool),
    Last,
}

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        volatile "nextval" (sequence: RegClass) -> Result<Int8> {
            call.context.sequence(SequenceCall::Next(sequence))
        }
        volatile "currval" (sequence: RegClass) -> Result<Int8> {
            call.context.sequence(SequenceCall::Current(sequence))
        }
        volatile "setval" (sequence: RegClass, value: Int8) -> Result<Int8> {
            call.context.sequence(SequenceCall::Set(sequence, value, true))
        }
        volatile "setval" (sequence: RegClass, value: Int8, is_called: Bool) -> Result<Int8> {
            call.context.sequence(SequenceCall::Set(sequence, value, is_called))
        }
        volatile "lastval" () -> Result<Int8> { call.context.sequence(SequenceCall::Last) }
    }
}
