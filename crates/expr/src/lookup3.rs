//! Bob Jenkins's lookup3, as PostgreSQL hashes bytes with it. Results must be the same as there.

fn mix(state: &mut [u32; 3]) {
    for (step, bits) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
        let [x, y, z] = [0, 1, 2].map(|offset| (step + offset) % 3);
        state[x] = state[x].wrapping_sub(state[z]) ^ state[z].rotate_left(bits);
        state[z] = state[z].wrapping_add(state[y]);
    }
}

fn add(state: &mut [u32; 3], block: [u8; 12]) {
    for (word, bytes) in state.iter_mut().zip(block.as_chunks().0) {
        *word = word.wrapping_add(u32::from_le_bytes(*bytes));
    }
}

/// Under the seed 0, the low half is PostgreSQL's hash of 32 bits.
pub fn lookup3(bytes: &[u8], seed: u64) -> u64 {
    let mut state = [0x9e37_79b9_u32.wrapping_add(bytes.len() as u32).wrapping_add(3_923_095); 3];
    if seed != 0 {
        state[0] = state[0].wrapping_add((seed >> 32) as u32);
        state[1] = state[1].wrapping_add(seed as u32);
        mix(&mut state);
    }
    let (blocks, rest) = bytes.as_chunks();
    for block in blocks {
        add(&mut state, *block);
        mix(&mut state);
    }
    // The lowest byte of the last word stays free.
    let mut last = [0; 12];
    rest.iter().enumerate().for_each(|(at, byte)| last[at + usize::from(at >= 8)] = *byte);
    add(&mut state, last);
    for (step, bits) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
        let (x, y) = ((step + 2) % 3, (step + 1) % 3);
        state[x] = (state[x] ^ state[y]).wrapping_sub(state[y].rotate_left(bits));
    }
    u64::from(state[1]) << 32 | u64::from(state[2])
}
