//! Text as a collation compares it. The binder puts these around what it compares, sorts or groups.

use std::cell::RefCell;
use std::collections::HashMap;

use freshet_repr::collator::Collator;
use freshet_repr::{Arena, Datum, Result, RowRef};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        // `named` is the collation that the query has written out, or else 0.
        internal "collation_key" (value: Any, collator: Text, _named: Oid) -> Result<Bytea> { key(value, collator, call.arena) }
        internal "collation_pair" (value: Any, collator: Text, _named: Oid) -> Result<Record> {
            Ok(RowRef::pack_in(call.arena, [Datum::Bytes(key(value, collator, call.arena)?), value]))
        }
        internal "collated_value" (pair: Record) -> Any { pair.iter().nth(1).unwrap_or(Datum::Null) }
    }
}

fn key<'a>(value: Datum<'_>, description: &str, arena: &'a Arena) -> Result<&'a [u8]> {
    thread_local! {
        static COLLATORS: RefCell<(HashMap<String, Collator>, Vec<u8>)> = RefCell::default();
    }
    COLLATORS.with_borrow_mut(|(known, key)| {
        if !known.contains_key(description) {
            let (_, locale, is_deterministic) = Collator::parts_of(description);
            known.insert(description.to_owned(), Collator::new(locale, is_deterministic)?);
        }
        key.clear();
        key.shrink_to(1 << 16);
        known[description].push_key(value, key);
        freshet_repr::check_size(key.len()).map(|()| &*arena.alloc_slice_copy(key))
    })
}
