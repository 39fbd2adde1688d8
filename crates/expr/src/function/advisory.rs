//! Advisory locks, whose keys mean whatever the application says.

use freshet_repr::Result;

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};
use crate::lookup3;

/// A pair of integers never names the same lock as a `bigint`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LockKey {
    One(i64),
    Two(i32, i32),
    /// The server's own, for the loads into the table with this shard.
    Load(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AdvisoryLock {
    pub key: LockKey,
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum LockRequest {
    Lock { lock: AdvisoryLock, waits: bool, ends_with_transaction: bool },
    Unlock(AdvisoryLock),
    UnlockAll,
}

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        volatile "pg_advisory_lock" | "pg_advisory_lock_shared" | "pg_advisory_xact_lock"
            | "pg_advisory_xact_lock_shared" (key: Int8) -> Result<Void> {
            request(call, LockKey::One(key)).map(|_| "")
        }
        volatile "pg_advisory_lock" | "pg_advisory_lock_shared" | "pg_advisory_xact_lock"
            | "pg_advisory_xact_lock_shared" (key1: Int4, key2: Int4) -> Result<Void> {
            request(call, LockKey::Two(key1, key2)).map(|_| "")
        }
        volatile "pg_try_advisory_lock" | "pg_try_advisory_lock_shared" | "pg_try_advisory_xact_lock"
            | "pg_try_advisory_xact_lock_shared" | "pg_advisory_unlock" | "pg_advisory_unlock_shared"
            (key: Int8) -> Result<Bool> {
            request(call, LockKey::One(key))
        }
        volatile "pg_try_advisory_lock" | "pg_try_advisory_lock_shared" | "pg_try_advisory_xact_lock"
            | "pg_try_advisory_xact_lock_shared" | "pg_advisory_unlock" | "pg_advisory_unlock_shared"
            (key1: Int4, key2: Int4) -> Result<Bool> {
            request(call, LockKey::Two(key1, key2))
        }
        volatile "pg_advisory_unlock_all" () -> Result<Void> {
            call.context.advisory_lock(LockRequest::UnlockAll).map(|_| "")
        }
        "hashtextextended" (text: Text, seed: Int8) -> Int8 { lookup3(text.as_bytes(), seed as u64) as i64 }
        "hashtext" (text: Text) -> Int4 { lookup3(text.as_bytes(), 0) as i32 }
    }
}

/// The words of the function's name say what it asks for.
fn request(call: &Call, key: LockKey) -> Result<bool> {
    let has = |word| call.name().split('_').any(|part| part == word);
    let lock = AdvisoryLock { key, is_shared: has("shared") };
    call.context.advisory_lock(match has("unlock") {
        true => LockRequest::Unlock(lock),
        false => LockRequest::Lock { lock, waits: !has("try"), ends_with_transaction: has("xact") },
    })
}
