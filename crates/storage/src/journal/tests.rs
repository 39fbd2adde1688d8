//! A crash keeps a prefix of the records, and damage never looks like one.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::*;

const CAPACITY: u64 = GROWTH;

struct Ring {
    folder: TempDir,
    journal: Journal,
    /// Each with its first sector.
    records: Vec<(u64, Bytes)>,
}

impl Ring {
    fn new() -> Ring {
        let folder = TempDir::new().unwrap();
        let journal = Journal::open(folder.path(), CAPACITY * SECTOR_BYTES as u64, 7).unwrap();
        Ring { folder, journal, records: Vec::new() }
    }

    /// Only the last five records stay needed.
    fn append(&mut self, random: &mut StdRng) {
        let record = Bytes::from_iter((0..random.random_range(1..1500)).map(|_| random.random()));
        self.records.drain(..self.records.len().saturating_sub(4));
        self.records.push((self.journal.end, record.clone()));
        assert!(self.journal.make_room(record.len(), self.records[0].0));
        self.journal.append(&record).unwrap();
    }

    fn contents(&self) -> Vec<u8> {
        std::fs::read(self.folder.path().join(FILE)).unwrap()
    }

    /// How many of the needed records a start finds, or `None` if it reports damage.
    fn start(&self, contents: &[u8]) -> Option<usize> {
        let Remains { records, damage } = Remains::of(contents, self.records[0].0);
        let written = self.records.iter().map(|it| &it.1).take(records.len());
        assert!(records.iter().map(|it| &it.0).eq(written));
        damage.is_none().then_some(records.len())
    }
}

#[test]
fn a_crash_during_any_record_keeps_the_earlier_ones() {
    let (mut ring, random) = (Ring::new(), &mut StdRng::seed_from_u64(1));
    ring.append(random);
    for _ in 0..200 {
        let before = ring.contents();
        ring.append(random);
        let (after, count) = (ring.contents(), ring.records.len());
        let sectors = before.chunks(SECTOR_BYTES).zip(after.chunks(SECTOR_BYTES));
        let torn = sectors.map(|(old, new)| if random.random() { old } else { new });
        let torn = Vec::from_iter(torn).concat();
        assert_eq!(ring.start(&after), Some(count));
        assert_eq!(ring.start(&torn), Some(count - usize::from(torn != after)));
    }
    assert!(ring.journal.end > 2 * CAPACITY, "it has gone round");
}

#[test]
fn no_flipped_byte_loses_a_record_in_silence() {
    let (mut ring, random) = (Ring::new(), &mut StdRng::seed_from_u64(2));
    // The needed records lie on both sides of the file's end.
    while ring.journal.end < 7 + CAPACITY + 3 {
        ring.append(random);
    }
    let mut contents = ring.contents();
    for sector in ring.records[0].0..ring.journal.end {
        let start = ((sector - 7) % CAPACITY) as usize * SECTOR_BYTES;
        for at in start..start + SECTOR_BYTES {
            let bit = 1 << random.random_range(0..8);
            contents[at] ^= bit;
            assert_eq!(ring.start(&contents), None, "{bit} at {at}");
            contents[at] ^= bit;
        }
    }
}

#[test]
fn a_lost_write_before_the_last_record_is_damage() {
    let (mut ring, random) = (Ring::new(), &mut StdRng::seed_from_u64(3));
    (0..3).for_each(|_| ring.append(random));
    let mut contents = ring.contents();
    contents[..SECTOR_BYTES].fill(0);
    assert_eq!(ring.start(&contents), None);
}

#[test]
fn a_needed_sector_is_never_overwritten() {
    let (mut ring, record) = (Ring::new(), [1; PIECE_BYTES]);
    for _ in 0..CAPACITY {
        assert!(ring.journal.make_room(record.len(), 7));
        ring.journal.append(&record).unwrap();
    }
    assert!(!ring.journal.make_room(1, 7) && ring.journal.make_room(1, 8));
}
