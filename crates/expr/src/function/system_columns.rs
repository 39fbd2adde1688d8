//! The values of `xmin` and `ctid`.

use freshet_repr::{Row, address};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        // PostgreSQL keeps the ids below 3 for itself, and programs expect its ids to fit an `integer`.
        internal "row_version" (row: Variadic<Any>) -> Xid {
            let last = row.iter().rposition(|it| !it.is_null()).map_or(0, |at| at + 1);
            (crate::lookup3(Row::pack(row[..last].iter().copied()).bytes(), 0) as u32 >> 1).max(3)
        }
        "=" (left: Xid, right: Int4) -> Bool { left == right as u32 }
        "<>" (left: Xid, right: Int4) -> Bool { left != right as u32 }
        internal "row_address" (key: Variadic<Any>)
            -> Tid { address::of_key(key, call.arena) }
    }
}
