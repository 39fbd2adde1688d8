//! Advisory locks, whose keys mean whatever the application says.

use freshet_repr::Result;

use super::Call;
use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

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
        "hashtext" (text: Text) -> Int4 { hash(text.as_bytes()) as i32 }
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

/// Bob Jenkins's lookup3 as PostgreSQL seeds it, with which applications make keys out of names.
fn hash(bytes: &[u8]) -> u32 {
    let add = |state: &mut [u32; 3], block: &[u8; 12]| {
        for (word, bytes) in state.iter_mut().zip(block.as_chunks().0) {
            *word = word.wrapping_add(u32::from_le_bytes(*bytes));
        }
    };
    let mut state = [(bytes.len() as u32).wrapping_add(0x9e37_79b9 + 3_923_095); 3];
    let (blocks, rest) = bytes.as_chunks();
    for block in blocks {
        add(&mut state, block);
        for (step, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
            let [x, y, z] = [0, 1, 2].map(|offset| (step + offset) % 3);
            state[x] = state[x].wrapping_sub(state[z]) ^ state[z].rotate_left(bits);
            state[z] = state[z].wrapping_add(state[y]);
        }
    }
    // The last block leaves out the lowest byte of its third word.
    let mut last = [0; 12];
    rest.iter().enumerate().for_each(|(at, byte)| last[at + usize::from(at >= 8)] = *byte);
    add(&mut state, &last);
    for (step, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (x, y) = ((step + 2) % 3, (step + 1) % 3);
        state[x] = (state[x] ^ state[y]).wrapping_sub(state[y].rotate_left(bits));
    }
    state[2]
}
