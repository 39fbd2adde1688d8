//! Comparing rows by their bytes. Most comparisons are decided without a call to `memcmp`, which
//! is slow on the dangling pointer of an empty slice.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use super::{Row, RowRef};

#[inline]
fn compare(a: &[u8], b: &[u8]) -> Ordering {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(x), Some(y)) => {
            u64::from_be_bytes(*x).cmp(&u64::from_be_bytes(*y)).then_with(|| a.cmp(b))
        }
        _ => a.iter().cmp(b),
    }
}

macro_rules! by_bytes {
    ($($row:ty),*) => {$(
        impl PartialEq for $row {
            #[inline]
            fn eq(&self, other: &Self) -> bool {
                let (a, b) = (self.bytes(), other.bytes());
                a.len() == b.len() && (a.is_empty() || a == b)
            }
        }

        impl Eq for $row {}

        impl PartialOrd for $row {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl Ord for $row {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                compare(self.bytes(), other.bytes())
            }
        }

        impl Hash for $row {
            #[inline]
            fn hash<H: Hasher>(&self, state: &mut H) {
                self.bytes().hash(state);
            }
        }
    )*};
}

by_bytes!(Row, RowRef<'_>);
