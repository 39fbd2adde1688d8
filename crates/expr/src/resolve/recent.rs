//! The overloads that a thread has chosen lately. An application sends the same few calls over and over,
//! and choosing among the dozens of overloads of `=` takes longer than to find a row.

use std::cell::RefCell;
use std::collections::VecDeque;

use freshet_repr::{Result, Type};

use super::Resolved;
use crate::Usage;

const MAX_CALLS: usize = 64;
const MAX_ARGUMENTS: usize = 4;

struct Call {
    usage: Usage,
    name: String,
    arguments: Vec<Type>,
    resolved: Resolved,
}

thread_local! {
    static RECENT: RefCell<VecDeque<Call>> = const { RefCell::new(VecDeque::new()) };
}

pub fn recall_or(
    (usage, name, arguments): (Usage, &str, &[Type]),
    resolve: impl FnOnce() -> Result<Resolved>,
) -> Result<Resolved> {
    // The definition of a user's type can change.
    let is_fixed =
        |ty: &Type| !matches!(ty.element().unwrap_or(ty), Type::User(_) | Type::Record(_));
    if arguments.len() > MAX_ARGUMENTS || !arguments.iter().all(is_fixed) {
        return resolve();
    }
    let is_same =
        |call: &&Call| call.usage == usage && call.name == name && call.arguments == arguments;
    if let Some(known) = RECENT.with_borrow(|all| Some(all.iter().find(is_same)?.resolved.clone()))
    {
        return Ok(known);
    }
    let resolved = resolve()?;
    let call = Call {
        usage,
        name: name.to_owned(),
        arguments: arguments.to_vec(),
        resolved: resolved.clone(),
    };
    RECENT.with_borrow_mut(|all| {
        all.truncate(MAX_CALLS - 1);
        all.push_front(call);
    });
    Ok(resolved)
}
