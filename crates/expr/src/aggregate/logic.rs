//! Boolean and bitwise aggregates, as counts of the rows that have each bit set.

use freshet_repr::{Arena, Datum, Diff, Result, Type};

use super::accumulator::{Accumulator, Bucket, Unit};
use super::{Add, Finish, Method, aggregate};
use crate::declaration::{Declaration, Pattern};

/// Counts the rows, beside the buckets of bits 0 to 63.
const ROWS: Bucket = Bucket::values(-1);

pub(super) fn declare(list: &mut Vec<Declaration>) {
    let mut declare = |name, ty: &Type, add: Add, finish: Finish| {
        let pattern = Pattern::Exact(ty.clone());
        let method = Method::Accumulate { add, finish, empty: Datum::Null };
        let declaration = aggregate(name, &[("value", pattern.clone())], pattern, method);
        list.push(Declaration { can_fail: false, ..declaration });
    };
    declare("bool_and", &Type::Bool, add_boolean, all_true);
    declare("every", &Type::Bool, add_boolean, all_true);
    declare("bool_or", &Type::Bool, add_boolean, |state, _| {
        Ok(Datum::Bool(!state.term(ROWS).1.is_zero()))
    });
    for ty in [Type::Int2, Type::Int4, Type::Int8] {
        declare("bit_and", &ty, add_bits, |state, _| bits(state, |set, rows| set == rows));
        declare("bit_or", &ty, add_bits, |state, _| bits(state, |set, _| set > 0));
        declare("bit_xor", &ty, add_bits, |state, _| bits(state, |set, _| set % 2 == 1));
    }
}

fn add_boolean(state: &mut Accumulator, arguments: &[Datum<'_>], diff: Diff) {
    state.add(ROWS, matches!(arguments, [Datum::Bool(true)]).into(), diff);
}

fn all_true<'a>(state: &Accumulator, _: &'a Arena) -> Result<Datum<'a>> {
    let (rows, set) = state.term(ROWS);
    Ok(Datum::Bool(set == rows.into()))
}

fn add_bits(state: &mut Accumulator, arguments: &[Datum<'_>], diff: Diff) {
    let [Datum::Int(value)] = *arguments else { return };
    state.add(ROWS, 0, diff);
    for bit in (0..64).filter(|bit| value >> bit & 1 == 1) {
        state.add(Bucket::values(bit), 0, diff);
    }
}

fn bits<'a>(state: &Accumulator, is_set: fn(Diff, Diff) -> bool) -> Result<Datum<'a>> {
    let (rows, _) = state.term(ROWS);
    Ok(Datum::Int(state.terms().fold(0, |bits, term| match term.bucket {
        Bucket(_, Unit::Finite(bit @ 0..)) if is_set(term.count, rows) => bits | 1 << bit,
        _ => bits,
    })))
}
