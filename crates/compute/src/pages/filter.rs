//! A Bloom filter of the hashes in a page, which spares most reads for keys that it lacks.

use std::sync::atomic::{AtomicUsize, Ordering};

const HASHES_A_WORD: usize = 8;

static BYTES: AtomicUsize = AtomicUsize::new(0);

pub struct Filter(Box<[u64]>);

/// Of all filters in the process.
pub fn bytes() -> usize {
    BYTES.load(Ordering::Relaxed)
}

impl Filter {
    pub fn of(hashes: &[u32]) -> Filter {
        let mut filter = Filter(vec![0; hashes.len().div_ceil(HASHES_A_WORD)].into());
        for hash in hashes {
            let (word, bits) = filter.place(*hash);
            filter.0[word] |= bits;
        }
        BYTES.fetch_add(size_of_val(&*filter.0), Ordering::Relaxed);
        filter
    }

    /// The hashes of a page agree in their first bits, so they are mixed again.
    fn place(&self, hash: u32) -> (usize, u64) {
        let mixed = crate::protocol::key_hash(&hash.to_le_bytes());
        let bits = [0, 6, 12, 18].iter().fold(0, |bits, shift| bits | 1 << (mixed >> shift & 63));
        ((((mixed >> 32) * self.0.len() as u64) >> 32) as usize, bits)
    }

    pub fn has(&self, hash: u32) -> bool {
        let (word, bits) = self.place(hash);
        self.0[word] & bits == bits
    }
}

impl Drop for Filter {
    fn drop(&mut self) {
        BYTES.fetch_sub(size_of_val(&*self.0), Ordering::Relaxed);
    }
}
