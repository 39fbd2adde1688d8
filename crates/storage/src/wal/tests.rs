//! Each start has all commits, or refuses.

use std::collections::BTreeMap;

use freshet_repr::{ObjectId, SqlState};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use super::*;
use crate::engine::Family;
use crate::journal::FILE as JOURNAL;
use crate::tests::{TABLE, descriptor, row};
use crate::{Counters, Policy, RowChange, ShardChanges, Storage};

const COMMITS: u64 = 5;
const ACCEPTING: Policy =
    Policy { accepts_log_damage: true, history_limit: None, segment_rows: None };

/// The files that a crash has left.
#[derive(Clone)]
struct Remains(BTreeMap<PathBuf, Vec<u8>>);

impl Remains {
    fn of(work: impl FnOnce(&Storage)) -> Remains {
        let folder = TempDir::new().unwrap();
        let storage = Storage::open(folder.path()).unwrap();
        work(&storage);
        let database = fs::read_dir(folder.path().join(DATABASE)).unwrap();
        let paths = database.map(|file| Path::new(DATABASE).join(file.unwrap().file_name()));
        let paths = paths.chain(["FORMAT", "SYNCED", JOURNAL].map(PathBuf::from));
        Remains(paths.map(|it| (it.clone(), fs::read(folder.path().join(it)).unwrap())).collect())
    }

    fn logs(&self) -> Vec<PathBuf> {
        self.0.keys().filter(|it| it.extension().is_some_and(|it| it == "log")).cloned().collect()
    }

    fn edited(&self, path: &Path, edit: impl FnOnce(&mut Vec<u8>)) -> Remains {
        let mut copy = self.clone();
        edit(copy.0.get_mut(path).unwrap());
        copy
    }

    fn after_power_cut(&self) -> Remains {
        self.edited(Path::new("SYNCED"), Vec::clear)
    }

    /// The number of commits that a start finds.
    fn start(&self, policy: Policy) -> Result<u64> {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join(DATABASE)).unwrap();
        self.0.iter().for_each(|(path, bytes)| fs::write(folder.path().join(path), bytes).unwrap());
        let storage = Storage::open_with(folder.path(), policy).inspect_err(|refusal| {
            assert_eq!(refusal.state, SqlState::DATA_CORRUPTED, "{refusal}");
            for log in self.logs() {
                assert_eq!(fs::read(folder.path().join(&log)).unwrap(), self.0[&log]);
            }
        })?;
        let mut recovered = storage.recover().unwrap();
        let rows = recovered.open_shard(TABLE, descriptor(TABLE)).map_or(0, |it| it.row_count());
        let commits = recovered.catalog_entries.len() as u64 + rows;
        drop((recovered, storage));
        Storage::open(folder.path()).expect("the next start needs no flag");
        Ok(commits)
    }
}

fn commit(storage: &Storage, ids: std::ops::Range<u64>) {
    for id in ids {
        let mut batch = storage.batch();
        batch.set_catalog_entry(ObjectId(id), Some(b"entry"));
        batch.commit(Counters::default()).unwrap();
    }
}

/// As many small commits as `commit` makes, with one that goes to RocksDB before the last two.
fn commit_rows(storage: &Storage) {
    let (shard, mut batch) = (storage.new_shard(TABLE, descriptor(TABLE), 0), storage.batch());
    batch.create_shard(&shard, 0);
    batch.commit(Counters::default()).unwrap();
    for time in 1..=COMMITS {
        if time == COMMITS - 1 {
            commit(storage, 0..1);
        }
        let (new, mut batch) = (row(time as i64, "text"), storage.batch());
        let change =
            RowChange { key: shard.key_of(new.as_ref(), false), old: None, new: Some(new) };
        let changes = ShardChanges { new_heap: None, stages: Vec::new(), changes: vec![change] };
        batch.write_table(time, &shard, changes);
        batch.commit(Counters::default()).unwrap();
    }
}

fn write_unsynced(storage: &Storage, family: Family) {
    let mut writer = storage.0.writer();
    writer.put(family, &[7; 20], &[7; 100]);
    writer.write().unwrap();
}

#[test]
fn no_flipped_byte_loses_a_commit_in_silence() {
    let (remains, random) =
        (Remains::of(|it| commit(it, 0..COMMITS)), &mut StdRng::seed_from_u64(1));
    let [log] = &remains.logs()[..] else { panic!("one log") };
    assert_eq!(remains.start(Policy::default()).unwrap(), COMMITS);
    for at in 0..remains.0[log].len() {
        let bit = 1 << random.random_range(0..8);
        let damaged = remains.edited(log, |bytes| bytes[at] ^= bit);
        for damaged in [damaged.after_power_cut(), damaged] {
            let found = damaged.start(Policy::default());
            assert!(
                found.as_ref().ok().is_none_or(|it| *it == COMMITS),
                "{bit} at {at}: {found:?}"
            );
        }
    }
}

#[test]
fn a_log_that_is_cut_or_deleted_is_no_crash() {
    let remains = Remains::of(|it| commit(it, 0..COMMITS));
    let log = &remains.logs()[0];
    let cut = remains.edited(log, |bytes| _ = bytes.pop());
    assert!(cut.start(Policy::default()).unwrap_err().message.contains("--accept-log-damage"));
    assert_eq!(cut.start(ACCEPTING).unwrap(), COMMITS - 1);
    let mut deleted = remains.clone();
    deleted.0.remove(log);
    assert!(deleted.start(Policy::default()).is_err());
}

#[test]
fn a_journal_that_is_damaged_cut_or_deleted_is_no_crash() {
    let (remains, journal) = (Remains::of(commit_rows), Path::new(JOURNAL));
    assert_eq!(remains.after_power_cut().start(Policy::default()).unwrap(), COMMITS + 1);
    let last = (COMMITS as usize - 1) * crate::journal::SECTOR_BYTES;
    let flipped = remains.edited(journal, |bytes| bytes[last + 40] ^= 1);
    let cut = remains.edited(journal, |bytes| bytes.truncate(last));
    let mut deleted = remains.clone();
    deleted.0.remove(journal);
    for (damaged, kept) in [(flipped.after_power_cut(), 5), (flipped, 5), (cut, 5), (deleted, 4)] {
        assert!(damaged.start(Policy::default()).unwrap_err().message.contains(JOURNAL));
        assert_eq!(damaged.start(ACCEPTING).unwrap(), kept);
    }
}

#[test]
fn the_journal_is_not_replayed_past_a_commit_that_the_log_has_lost() {
    let remains = Remains::of(commit_rows);
    let cut = remains.edited(&remains.logs()[0], |bytes| _ = bytes.pop());
    for cut in [cut.after_power_cut(), cut] {
        assert!(cut.start(Policy::default()).is_err());
        assert_eq!(cut.start(ACCEPTING).unwrap(), COMMITS - 2);
    }
}

#[test]
fn a_torn_end_that_was_never_synced_is_passed_over() {
    let remains = Remains::of(|storage| {
        commit(storage, 0..COMMITS);
        write_unsynced(storage, Family::Rows);
    });
    for lost in [1, 50, 120, 135, 140] {
        let torn = remains.edited(&remains.logs()[0], |bytes| bytes.truncate(bytes.len() - lost));
        assert_eq!(torn.start(Policy::default()).unwrap(), COMMITS, "{lost}");
    }
}

/// This pins the phrases of `is_gap_between_logs`: one is for a torn record, one for a missing one.
#[test]
fn a_power_cut_may_take_the_unsynced_end_of_an_older_log() {
    let mut remains = Remains::of(|storage| {
        commit(storage, 0..COMMITS);
        write_unsynced(storage, Family::Rows);
    });
    // A flush would sync the older log. A start that is short of room keeps it and begins another.
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join(DATABASE)).unwrap();
    remains.0.iter().for_each(|(path, bytes)| fs::write(folder.path().join(path), bytes).unwrap());
    let settings = Settings::new(crate::options::Sizes::with_disk(1 << 30), true).unwrap();
    let database = folder.path().join(DATABASE);
    let db = DB::open_cf_with_opts(&settings.database, &database, settings.families()).unwrap();
    db.put(b"w", layout::numbers(&[COMMITS])).unwrap();
    remains.0.retain(|path, _| !path.starts_with(DATABASE));
    for file in fs::read_dir(&database).unwrap().map(Result::unwrap) {
        remains
            .0
            .insert(Path::new(DATABASE).join(file.file_name()), fs::read(file.path()).unwrap());
    }
    let [older, _] = &remains.logs()[..] else { panic!("two logs") };
    for lost in [1, 143] {
        let cut = remains.edited(older, |bytes| bytes.truncate(bytes.len() - lost));
        assert_eq!(cut.start(Policy::default()).unwrap(), COMMITS, "{lost}");
    }
}

#[test]
fn only_a_backup_helps_once_table_files_have_parts_of_later_commits() {
    let flushed = Remains::of(|storage| {
        commit(storage, 0..COMMITS);
        write_unsynced(storage, Family::Rows);
        storage.0.flush(Family::Rows).unwrap();
        commit(storage, COMMITS..2 * COMMITS);
    });
    let ingested = Remains::of(|storage| {
        commit(storage, 0..COMMITS);
        let file = storage.0.table_file(Family::Rows, |put| put(&[7; 20], b"")).unwrap();
        storage.0.ingest(&[file]).unwrap();
    });
    // Deleting files is durable at once too, so it syncs the deletion of their rows first.
    let freed = Remains::of(|storage| {
        commit(storage, 0..COMMITS);
        storage.0.free_files(Family::Rows, &[7], &[8]).unwrap();
    });
    for remains in [flushed, ingested, freed] {
        let damaged = remains.edited(&remains.logs()[0], |bytes| bytes[150] ^= 1);
        for policy in [Policy::default(), ACCEPTING] {
            let refusal = damaged.start(policy).unwrap_err().to_string();
            assert!(refusal.contains("only a backup helps"), "{refusal}");
        }
    }
}
