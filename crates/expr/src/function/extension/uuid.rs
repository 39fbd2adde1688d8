//! `uuid-ossp`.

use freshet_repr::datetime::wall_time;
use md5::{Digest, Md5};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

/// From 1582 to 1970, in units of 100 ns.
const GREGORIAN_TO_UNIX: u64 = 0x01b2_1dd2_1381_4000;
/// That for DNS. The other namespaces differ in their first field.
const NAMESPACE: u128 = 0x6ba7_b810_9dad_11d1_80b4_00c0_4fd4_30c8;

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "uuid_nil" () -> Uuid { [0; 16] }
        "uuid_ns_dns" () -> Uuid { namespace(0) }
        "uuid_ns_url" () -> Uuid { namespace(1) }
        "uuid_ns_oid" () -> Uuid { namespace(2) }
        "uuid_ns_x500" () -> Uuid { namespace(4) }
        // The node is random, and marked as no machine's address.
        volatile "uuid_generate_v1" | "uuid_generate_v1mc" () -> Uuid {
            let time = wall_time() * 10 + GREGORIAN_TO_UNIX;
            let fields = time << 32 | (time >> 16 & 0xffff_0000) | time >> 48;
            of_version(1, &(u128::from(fields) << 64 | u128::from(rand::random::<u64>() | 1 << 40)).to_be_bytes())
        }
        "uuid_generate_v3" (namespace: Uuid, name: Text) -> Uuid { of_version(3, &Md5::digest([&namespace, name.as_bytes()].concat())) }
        volatile "uuid_generate_v4" () -> Uuid { of_version(4, &rand::random::<[u8; 16]>()) }
        "uuid_generate_v5" (namespace: Uuid, name: Text) -> Uuid { of_version(5, &sha1::Sha1::digest([&namespace, name.as_bytes()].concat())) }
    }
}

fn namespace(number: u128) -> [u8; 16] {
    (NAMESPACE + (number << 96)).to_be_bytes()
}

pub(in crate::function) fn of_version(version: u8, bits: &[u8]) -> [u8; 16] {
    std::array::from_fn(|at| match at {
        6 => bits[at] & 0x0f | version << 4,
        8 => bits[at] & 0x3f | 0x80,
        _ => bits[at],
    })
}
