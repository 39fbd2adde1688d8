//! Storage against a model that keeps every state, under compaction, stages and restarts.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use freshet_repr::{Datum, Diff, ObjectId, Row, ShardId, SqlState, Time, Update};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::engine::Family;
use crate::*;

pub const TABLE: ShardId = ShardId(1);
const VIEW: ShardId = ShardId(2);

const NEWEST: ReadAt = ReadAt::committed(Time::MAX);

type Contents = BTreeMap<(bool, Row), Diff>;

pub fn descriptor(id: ShardId) -> Descriptor {
    let kind = if id == TABLE { ShardKind::Table { key: vec![0] } } else { ShardKind::View };
    Descriptor { kind, types: vec![20, 25], retain_history: 0, layout: None }
}

pub fn row(key: i64, text: &str) -> Row {
    Row::pack([Datum::Int(key), Datum::Text(text)])
}

fn add(contents: &mut Contents, updates: impl IntoIterator<Item = Update>) {
    for update in updates {
        *contents.entry((update.is_error, update.row)).or_default() += update.diff;
    }
    contents.retain(|_, count| *count != 0);
}

fn read(shard: &Arc<Shard>, at: ReadAt) -> Contents {
    let (mut scan, mut contents) = (shard.scan(at), Contents::new());
    while let Some(chunk) = scan.next_chunk(|_| false).unwrap() {
        add(&mut contents, chunk);
    }
    contents
}

/// One shard in a folder, and what it must hold at each time.
struct Fixture {
    shard: Arc<Shard>,
    storage: Storage,
    folder: TempDir,
    states: BTreeMap<Time, Contents>,
}

impl Fixture {
    fn new(id: ShardId) -> Fixture {
        let folder = TempDir::new().unwrap();
        let storage = Storage::open(folder.path()).unwrap();
        let shard = storage.new_shard(id, descriptor(id), 10);
        let mut batch = storage.batch();
        batch.create_shard(&shard, 10);
        batch.commit(Counters::default()).unwrap();
        Fixture { shard, storage, folder, states: BTreeMap::from([(10, Contents::new())]) }
    }

    /// Loses all that is only in memory, as a crash does.
    fn reopen(self) -> Fixture {
        let Fixture { shard, storage, folder, states } = self;
        let id = shard.id;
        drop((shard, storage));
        let storage = Storage::open(folder.path()).unwrap();
        let mut recovered = storage.recover().unwrap();
        let shard = recovered.open_shard(id, descriptor(id)).unwrap();
        recovered.finish().unwrap();
        Fixture { shard, storage, folder, states }
    }

    fn state_at(&self, time: Time) -> Contents {
        self.states.range(..=time).next_back().unwrap().1.clone()
    }

    fn commit(&self, time: Time, stages: Vec<Arc<Stage>>, changes: Vec<RowChange>) {
        self.write(
            time,
            TableWrite { shard: Arc::clone(&self.shard), new_heap: None, stages, changes },
        );
    }

    fn write(&self, time: Time, write: TableWrite) {
        let mut batch = self.storage.batch();
        let (shard, mut open) = (Arc::clone(&write.shard), Vec::new());
        batch.write_table(time, &shard, write.into_changes(&mut open));
        batch.commit(Counters::default()).unwrap();
    }

    fn compact(&self, time: Time) {
        self.compact_beside(&[], time);
    }

    fn compact_beside(&self, snapshots: &[Time], time: Time) {
        loop {
            let Compaction { is_unfinished, failure } = self.storage.compact(snapshots, time, time);
            assert_eq!(failure, None);
            if !is_unfinished {
                break;
            }
        }
    }

    /// Reads some time up to `last`, and replays the changes from there.
    fn check(&self, last: Time, random: &mut StdRng) {
        let time = random.random_range(self.shard.since()..=last);
        let mut contents = read(&self.shard, ReadAt::committed(time));
        assert_eq!(contents, self.state_at(time), "at {time}");
        let (mut changes, end) = (self.shard.changes(time + 1), random.random_range(time..=last));
        while changes.position() <= end {
            let start = changes.position();
            let chunk = changes.next_chunk(end + 1).unwrap();
            assert!(chunk.is_sorted_by_key(|update| update.time));
            assert!(chunk.iter().all(|update| (start..=end).contains(&update.time)));
            add(&mut contents, chunk);
        }
        assert_eq!(contents, self.state_at(end), "from {time} to {end}");
        // The newest answers are kept, and must serve no reader of an earlier time.
        for time in [last, time, last] {
            self.check_lookups(time);
            self.check_range(time, random);
        }
    }

    fn check_range(&self, time: Time, random: &mut StdRng) {
        // There are few starts, so that their gaps are used.
        let (start, is_backward) = (random.random_range(0..4) * 30, random.random());
        let mut bounds = [start, start + random.random_range(1..60)].map(|key| {
            let key = Row::pack([Datum::Int(key)]);
            if self.shard.is_view() {
                key.bytes().to_vec()
            } else {
                self.shard.key_prefix(key.as_ref())
            }
        });
        bounds.sort();
        let (at, range) = (ReadAt::committed(time), (&bounds[0][..], Some(&bounds[1][..])));
        let (mut scan, mut found) = (self.shard.scan_range(at, range, is_backward, 1), Vec::new());
        while let Some(chunk) = scan.next_chunk(|_| false).unwrap() {
            found.extend(chunk.into_iter().map(|update| (update.row, update.diff)));
        }
        let key = |row: &Row| match self.shard.is_view() {
            true => row.bytes().to_vec(),
            false => self.shard.key_of(row.as_ref(), false),
        };
        let rows = self.state_at(time).into_iter().filter(|((is_error, _), _)| !is_error);
        let mut expected = Vec::from_iter(rows.map(|((_, row), count)| (row, count)));
        expected.retain(|(row, _)| (&bounds[0]..&bounds[1]).contains(&&key(row)));
        expected.sort_by_key(|(row, _)| key(row));
        if is_backward {
            expected.reverse();
        }
        assert!(found == expected, "from {start} at {time}");
    }

    fn check_lookups(&self, time: Time) {
        let (state, at) = (self.state_at(time), ReadAt::committed(time));
        for key in [0, 1, 2, 5, 6, 7, 50, 99] {
            let (prefix, mut found) = (Row::pack([Datum::Int(key)]), Contents::new());
            if self.shard.is_view() {
                let mut scan = self.shard.scan_view_prefix(at.clone(), prefix.as_ref());
                while let Some(chunk) = scan.next_chunk(|_| false).unwrap() {
                    add(&mut found, chunk);
                }
            } else {
                let stored = self.shard.get(&at, &self.shard.key_of(row(key, "").as_ref(), false));
                found.extend(stored.unwrap().map(|row| ((false, row), 1)));
            }
            let mut expected = state.clone();
            expected.retain(|(is_error, row), _| {
                !is_error && row.iter().next() == Some(Datum::Int(key))
            });
            assert_eq!(found, expected, "key {key} at {time}");
        }
    }

    fn entries(&self, family: Family) -> Vec<(Vec<u8>, Vec<u8>)> {
        self.storage.0.save_commits().unwrap();
        let mut entries = Vec::new();
        let keep = |key: &[u8], value: &[u8]| {
            entries.push((key.to_vec(), value.to_vec()));
            Ok(true)
        };
        self.storage.0.walk(family, &[], vec![0xff], keep).unwrap();
        entries
    }
}

fn change_rows(shard: &Shard, contents: &mut Contents, random: &mut StdRng) -> Vec<RowChange> {
    let mut changes = Vec::new();
    for key in 0..150 {
        let old = contents
            .keys()
            .map(|(_, row)| row)
            .find(|row| row.iter().next() == Some(Datum::Int(key)))
            .cloned();
        let new = random.random_bool(0.7).then(|| row(key, &random.random_range(0..4).to_string()));
        if old != new && random.random_bool(if key < 3 { 0.9 } else { 0.1 }) {
            contents.retain(|(_, row), _| Some(row) != old.as_ref());
            contents.extend(new.clone().map(|row| ((false, row), 1)));
            changes.push(RowChange { key: shard.key_of(row(key, "").as_ref(), false), old, new });
        }
    }
    changes
}

#[test]
fn a_table_reads_the_same_under_stages_truncations_compaction_and_restarts() {
    let random = &mut StdRng::seed_from_u64(1);
    let (mut fixture, mut time) = (Fixture::new(TABLE), 10);
    for _ in 0..250 {
        let (snapshot, mut contents, mut stages) = (time, fixture.state_at(time), Vec::new());
        let mut new_heap = None;
        while random.random_bool(0.35) {
            time += 1;
            if random.random_bool(0.2) {
                (new_heap, contents, stages) = (Some(HeapId(time)), Contents::new(), Vec::new());
            } else {
                let changes = change_rows(&fixture.shard, &mut contents, random);
                let own = ReadAt::with_own(snapshot, &stages, new_heap);
                stages.push(Arc::new(fixture.shard.stage(time, &own, &changes).unwrap()));
            }
            assert_eq!(
                read(&fixture.shard, ReadAt::with_own(snapshot, &stages, new_heap)),
                contents
            );
        }
        time += 2;
        if random.random_bool(0.8) {
            let changes = change_rows(&fixture.shard, &mut contents, random);
            let (shard, stages) = (Arc::clone(&fixture.shard), std::mem::take(&mut stages));
            fixture.write(time, TableWrite { shard, new_heap, stages, changes });
            fixture.states.insert(time, contents);
        }
        drop(stages);
        match random.random_range(0..20) {
            0 => fixture = fixture.reopen(),
            1..3 => fixture.compact(random.random_range(fixture.shard.since()..=time)),
            _ => {}
        }
        fixture.check(time, random);
        assert_eq!(fixture.shard.row_count(), fixture.state_at(time).len() as u64);
    }
    fixture.compact(time);
    assert_eq!(fixture.entries(Family::Rows).len(), fixture.state_at(time).len());
    assert_eq!(fixture.entries(Family::Log), []);
}

#[test]
fn a_view_reads_the_same_under_spills_compaction_and_restarts() {
    let random = &mut StdRng::seed_from_u64(2);
    let mut fixture = Fixture::new(VIEW);
    let mut writer = fixture.shard.view_writer(fixture.shard.resume_time(), Vec::new()).unwrap();
    let large = "x".repeat(400_000);
    for _ in 0..300 {
        let start = fixture.shard.upper();
        let upper = start + random.random_range(1..4);
        for time in start..upper {
            let mut contents = fixture.state_at(time);
            let mut updates = Vec::new();
            for key in 0..100 {
                let (is_error, row) = (key == 50, row(key, if key < 4 { &large } else { "" }));
                let diff = random.random_range(0..3)
                    - contents.get(&(is_error, row.clone())).unwrap_or(&0);
                if diff != 0 && random.random_bool(0.2) {
                    updates.push(Update { time, is_error, row, diff });
                }
            }
            add(&mut contents, updates.clone());
            fixture.states.insert(time, contents);
            writer.push(updates).unwrap();
        }
        if random.random_bool(0.05) {
            drop(writer);
            fixture = fixture.reopen();
            writer = fixture.shard.view_writer(fixture.shard.resume_time(), Vec::new()).unwrap();
            fixture.states.split_off(&fixture.shard.upper());
            fixture.states.entry(10).or_default();
        } else {
            writer.advance(upper).unwrap();
        }
        if random.random_bool(0.2) {
            fixture.compact(random.random_range(fixture.shard.since()..upper));
        }
        if fixture.shard.upper() > 10 {
            fixture.check(fixture.shard.upper() - 1, random);
        }
    }
    let upper = fixture.shard.upper();
    fixture.compact(upper);
    assert_eq!(fixture.entries(Family::Rows).len(), fixture.state_at(upper).len());
    assert_eq!(fixture.entries(Family::Log), []);
}

#[test]
fn rows_that_were_read_ahead_follow_later_and_concurrent_commits() {
    const ROWS: i64 = 3000;
    let (fixture, random) = (Fixture::new(TABLE), &mut StdRng::seed_from_u64(6));
    let key = |key| fixture.shard.key_of(row(key, "").as_ref(), false);
    let insert = |it| RowChange { key: key(it), old: None, new: Some(row(it, "11")) };
    fixture.commit(11, Vec::new(), (0..ROWS).map(insert).collect());
    let mut written = vec![vec![11]; ROWS as usize];
    for time in 12..400 {
        let (changed, earlier) = (random.random_range(0..ROWS), 11.max(time - 5));
        let times = &mut written[changed as usize];
        let [old, new] =
            [times[times.len() - 1], time].map(|it| Some(row(changed, &it.to_string())));
        fixture.commit(time, Vec::new(), vec![RowChange { key: key(changed), old, new }]);
        times.push(time);
        // Its neighbour is read as it was before.
        for (wanted, at) in [(0.max(changed - 1), earlier), (changed, time), (changed, earlier)] {
            let last = written[wanted as usize].iter().rfind(|it| **it <= at).unwrap();
            let found = fixture.shard.get(&ReadAt::committed(at), &key(wanted)).unwrap();
            assert_eq!(found, Some(row(wanted, &last.to_string())), "{wanted} at {at}");
        }
    }
    let known = (0..ROWS).filter(|it| fixture.shard.has_answer(&key(*it))).count();
    assert!(known > 2000, "only {known} rows were read");
}

#[test]
fn every_version_of_a_table_replays_to_what_it_scans() {
    let fixture = Fixture::new(TABLE);
    let version = |from: &Arc<Shard>, key, generation, has_leftovers| {
        // The text is dropped, and a number is added.
        let columns = vec![(0, None), (2, Some(Row::pack([Datum::Int(5)])))];
        let layout = Some(RowLayout { columns, places: 3, generation, has_leftovers });
        let kind = ShardKind::Table { key };
        from.version(Descriptor { kind, types: vec![20, 20], retain_history: 0, layout })
    };
    let first = Arc::clone(&fixture.shard);
    let second = version(&first, vec![0], 0, true);
    let rekeyed = version(&second, vec![1, 0], 77, false);
    let pair = |a, b| Row::pack([Datum::Int(a), Datum::Int(b)]);
    let change = |shard: &Shard, old: Option<Row>, new: Option<Row>| {
        let key = shard.key_of(old.as_ref().or(new.as_ref()).unwrap().as_ref(), false);
        let mut changes = vec![RowChange { key, old, new }];
        shard.prepare(&mut changes, &NEWEST, |_| true).unwrap();
        changes
    };
    let commit = |time, shard: &Arc<Shard>, stages, changes| {
        fixture
            .write(time, TableWrite { shard: Arc::clone(shard), new_heap: None, stages, changes });
    };
    commit(11, &first, Vec::new(), change(&first, None, Some(row(1, "a"))));
    commit(12, &second, Vec::new(), change(&second, Some(pair(1, 5)), Some(pair(1, 6))));
    let abandoned = rekeyed.stage(13, &NEWEST, &change(&rekeyed, None, Some(pair(9, 9)))).unwrap();
    drop(abandoned);
    let emptied =
        Arc::new(second.stage(14, &NEWEST, &change(&second, Some(pair(1, 6)), None)).unwrap());
    commit(15, &rekeyed, vec![emptied], change(&rekeyed, None, Some(pair(1, 6))));

    let only = |row| Contents::from([((false, row), 1)]);
    assert_eq!(read(&second, ReadAt::committed(11)), only(pair(1, 5)));
    let without_text = Row::pack([Datum::Int(1), Datum::Null]);
    for (shard, last) in [(&first, without_text), (&second, pair(1, 6)), (&rekeyed, pair(1, 6))] {
        let (mut replayed, mut changes) = (Contents::new(), shard.changes(11));
        while changes.position() < 16 {
            add(&mut replayed, changes.next_chunk(16).unwrap());
        }
        assert_eq!(replayed, only(last));
        assert_eq!(replayed, read(shard, ReadAt::committed(15)));
    }
    fixture.compact(15);
    assert_eq!((fixture.entries(Family::Rows).len(), fixture.entries(Family::Log).len()), (1, 0));
}

#[test]
fn a_hold_keeps_history_and_its_end_frees_it() {
    let random = &mut StdRng::seed_from_u64(3);
    let fixture = Fixture::new(TABLE);
    let hold = fixture.shard.hold(10).unwrap();
    fixture.commit(11, Vec::new(), change_rows(&fixture.shard, &mut Contents::new(), random));
    fixture.compact(20);
    assert_eq!(read(&fixture.shard, ReadAt::committed(10)), Contents::new());
    drop(hold);
    fixture.compact(20);
    let refused = fixture.shard.hold(10).err().unwrap();
    assert!(refused.message.contains("the earliest time is 20"), "{refused}");
}

#[test]
fn a_reader_that_falls_far_behind_gets_an_error_and_never_a_gap() {
    let random = &mut StdRng::seed_from_u64(5);
    let fixture = Fixture::new(TABLE);
    let _hold = fixture.shard.hold(10).unwrap().lapsing(std::time::Duration::from_micros(100));
    // What counts is how long the change has waited, not how old the hold is.
    fixture.commit(500, Vec::new(), change_rows(&fixture.shard, &mut Contents::new(), random));
    fixture.compact(590);
    assert!(!fixture.shard.changes(11).next_chunk(501).unwrap().is_empty());
    fixture.compact(610);
    let refused = fixture.shard.changes(11).next_chunk(501).unwrap_err();
    assert_eq!(refused.state, SqlState::SNAPSHOT_TOO_OLD);
}

#[test]
fn holds_and_snapshots_lapse_past_the_limit_but_retained_history_stays() {
    let folder = TempDir::new().unwrap();
    let policy = Policy { history_limit: Some(2 << 20), ..Policy::default() };
    let storage = Storage::open_with(folder.path(), policy).unwrap();
    let shard = storage.new_shard(TABLE, descriptor(TABLE), 10);
    let fixture = Fixture { shard, storage, folder, states: BTreeMap::new() };
    let (shard, wide) = (&fixture.shard, |time: Time| row(1, &time.to_string().repeat(50_000)));
    let (plain, retaining) = (shard.hold(10).unwrap(), shard.hold(10).unwrap().retaining(25));
    let mut lapsed_at = None;
    // Each commit logs 200 kB.
    for time in 11..60 {
        let (old, new) = ((time > 11).then(|| wide(time - 1)), Some(wide(time)));
        let key = shard.key_of(wide(time).as_ref(), false);
        fixture.commit(time, Vec::new(), vec![RowChange { key, old, new }]);
        fixture.compact_beside(&[10], time);
        assert!(shard.since() <= time.max(35) - 25, "at {time}");
        lapsed_at = lapsed_at.or(plain.check().err().map(|_| time));
    }
    assert_eq!((lapsed_at, shard.since()), (Some(36), 34));
    let key = shard.key_of(wide(0).as_ref(), false);
    let at = ReadAt::committed(10);
    let refusals = [shard.get(&at, &key), fixture.storage.probe(at.clone()).get(shard, &key)];
    assert_eq!(refusals.map(|it| it.unwrap_err().state), [SqlState::SNAPSHOT_TOO_OLD; 2]);
    drop(retaining);
    fixture.compact_beside(&[10, 55], 59);
    assert_eq!(shard.since(), 55);
}

#[test]
fn indexes_and_filters_count_against_the_block_cache() {
    let fixture = Fixture::new(TABLE);
    let insert = |key| {
        let new = row(key, "some text");
        RowChange { key: fixture.shard.key_of(new.as_ref(), false), old: None, new: Some(new) }
    };
    let stage =
        fixture.shard.stage(11, &NEWEST, &Vec::from_iter((0..100_000).map(insert))).unwrap();
    fixture.commit(12, vec![Arc::new(stage)], Vec::new());
    assert!(fixture.shard.get(&NEWEST, &insert(7).key).unwrap().is_some());
    // The filter alone has a byte for each key.
    let uncounted = fixture.storage.0.property(Family::Rows, "rocksdb.estimate-table-readers-mem");
    assert!(uncounted < 20_000, "{uncounted}");
}

#[test]
fn shards_outside_the_catalog_leave_nothing_behind() {
    let random = &mut StdRng::seed_from_u64(4);
    let fixture = Fixture::new(VIEW);
    let records = fixture.entries(Family::Records);
    let uncommitted = fixture.storage.new_shard(TABLE, descriptor(TABLE), 10);
    let truncated = ReadAt::with_own(10, &[], Some(HeapId(11)));
    let stage =
        uncommitted.stage(12, &truncated, &change_rows(&uncommitted, &mut Contents::new(), random));
    assert!(!fixture.entries(Family::Rows).is_empty());
    drop((stage, uncommitted));
    let fixture = fixture.reopen();
    assert_eq!(fixture.entries(Family::Records), records);
    assert_eq!([fixture.entries(Family::Rows), fixture.entries(Family::Log)], [[], []]);
}

#[test]
fn a_shard_does_not_open_under_another_schema() {
    let fixture = Fixture::new(TABLE);
    let other = Descriptor { types: vec![20, 23], ..descriptor(TABLE) };
    let refused = fixture.storage.recover().unwrap().open_shard(TABLE, other).err().unwrap();
    assert_eq!(refused.state, SqlState::DATA_CORRUPTED);
}

#[test]
fn the_stored_form_is_unchanged() {
    let fixture = Fixture::new(TABLE);
    let change =
        |old, new| RowChange { key: fixture.shard.key_of(row(7, "").as_ref(), false), old, new };
    let stage = fixture.shard.stage(11, &NEWEST, &[change(None, Some(row(7, "a")))]).unwrap();
    fixture.commit(12, vec![Arc::new(stage)], Vec::new());
    fixture.commit(13, Vec::new(), vec![change(Some(row(7, "a")), None)]);
    let journal = std::fs::read(fixture.folder.path().join(journal::FILE)).unwrap();
    let (shard, changes) = (Arc::clone(&fixture.shard), vec![change(None, Some(row(7, "c")))]);
    fixture
        .write(14, TableWrite { shard, new_heap: Some(HeapId(13)), stages: Vec::new(), changes });
    let _open = fixture.shard.stage(15, &NEWEST, &[change(Some(row(7, "c")), None)]).unwrap();

    let view = fixture.storage.new_shard(VIEW, descriptor(VIEW), 14);
    let mut batch = fixture.storage.batch();
    batch.create_shard(&view, 14);
    batch.keep_former_plan(&view, 14, b"plan");
    batch.set_catalog_entry(ObjectId(9), Some(b"entry"));
    batch.commit(Counters { lease: 14, next_id: 10, starts: 1 }).unwrap();
    let mut writer = view.view_writer(14, Vec::new()).unwrap();
    let update = |is_error, diff| Update { time: 15, is_error, row: row(1, "b"), diff };
    writer.push(vec![update(false, 300), update(true, 1)]).unwrap();
    writer.advance(16).unwrap();
    fixture.compact(10);

    let sector = hex::encode(&journal[..journal::SECTOR_BYTES]);
    let mut dump = format!("journal {}\n", sector.trim_end_matches("00"));
    for (name, family) in
        [("default", Family::Records), ("rows", Family::Rows), ("log", Family::Log)]
    {
        for (key, value) in fixture.entries(family) {
            writeln!(dump, "{name} {} = {}", hex::encode(key), hex::encode(value)).unwrap();
        }
    }
    insta::assert_snapshot!("format_2", dump);
}
