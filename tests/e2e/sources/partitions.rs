//! Partitioned upstream tables, followed by their root and by their parts at once.

use freshet_tests::{Follower, Replication, Sql};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const TREE: &str = "
    CREATE TABLE root (k int PRIMARY KEY, v text) PARTITION BY RANGE (k);
    CREATE TABLE low PARTITION OF root FOR VALUES FROM (0) TO (100);
    CREATE TABLE middle PARTITION OF root FOR VALUES FROM (100) TO (300) PARTITION BY RANGE (k);
    CREATE TABLE deep (gone int, v text, k int PRIMARY KEY); ALTER TABLE deep DROP gone;
    ALTER TABLE middle ATTACH PARTITION deep FOR VALUES FROM (100) TO (200);
    INSERT INTO root SELECT k, 'v' || k FROM generate_series(0, 199, 10) k";
const FOLLOWED: [&str; 4] = ["root", "low", "middle", "deep"];

fn start(schema: &str) -> Replication {
    let tables =
        String::from_iter(FOLLOWED.map(|name| format!("CREATE TABLE {name} FROM SOURCE s;")));
    let mut it =
        Replication::start(schema, &format!("{tables} CREATE MATERIALIZED VIEW m AS TABLE root"));
    it.change("", &FOLLOWED);
    it
}

fn follow_every_event(mut it: Replication) {
    let mut follower = Follower::of(it.server.endpoint(), "m");
    for change in [
        "INSERT INTO root VALUES (101, 'in another column order')",
        "UPDATE root SET k = k + 102 WHERE k < 30",
        "CREATE TABLE new PARTITION OF middle FOR VALUES FROM (200) TO (300); INSERT INTO root VALUES (200, 'new')",
        "CREATE TABLE high (v text, k int PRIMARY KEY); INSERT INTO high VALUES ('a', 300), ('b', 301), ('c', 302)",
        "ALTER TABLE root ATTACH PARTITION high FOR VALUES FROM (300) TO (400); DELETE FROM root WHERE k = 300",
        "ALTER TABLE root DETACH PARTITION low",
        "UPDATE low SET v = 'outside'",
        "ALTER TABLE root ATTACH PARTITION low FOR VALUES FROM (0) TO (100)",
        "ALTER TABLE middle DETACH PARTITION deep; DELETE FROM deep WHERE k > 150;
         ALTER TABLE middle ATTACH PARTITION deep FOR VALUES FROM (100) TO (200)",
        "DROP TABLE high; CREATE TABLE high PARTITION OF root FOR VALUES FROM (300) TO (400);
         INSERT INTO root VALUES (301, 'the same key')",
        "DROP TABLE new",
        "TRUNCATE deep",
        "ALTER TABLE root REPLICA IDENTITY FULL; DELETE FROM root WHERE k = 40",
        "TRUNCATE root; INSERT INTO root VALUES (1, 'last')",
    ] {
        it.change(change, &FOLLOWED);
        follower.catch_up(&mut it.client);
        assert_eq!(follower.rows(), it.upstream.sorted_rows("TABLE root"), "{change}");
    }
}

#[test]
fn every_event_of_a_partition_reaches_all_tables_above_it() {
    follow_every_event(start(TREE));
}

#[test]
fn a_publication_may_name_the_root() {
    follow_every_event(start(&format!(
        "{TREE}; DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE root, low, deep"
    )));
}

#[test]
fn publishing_via_the_root_is_refused_with_a_hint() {
    let mut it = start(TREE);
    it.upstream.run("ALTER PUBLICATION p SET (publish_via_partition_root)");
    let refusal =
        it.client.try_rows("CREATE TABLE again FROM SOURCE s (REFERENCE root)").unwrap_err();
    assert!(refusal.state == "0A000" && refusal.hint.is_some(), "{refusal}");
    for table in FOLLOWED {
        assert!(
            it.await_status("source_tables", table, "failed")
                .contains("publish_via_partition_root")
        );
    }
}

/// One random statement. Upstream refuses many of them, which does no harm.
fn random_change(random: &mut StdRng, root: &str) -> String {
    let (key, part) = (random.random_range(0..600), random.random_range(0..6));
    let (leaf, bounds) = (
        format!("{root}_{part}"),
        format!("FOR VALUES FROM ({}) TO ({})", part * 100, part * 100 + 100),
    );
    let parent = if part < 3 { format!("{root}_left") } else { root.to_owned() };
    let (own, value) = (part * 100 + key % 100, random.random_range(0..1000));
    match random.random_range(0..40) {
        0..12 => format!(
            "INSERT INTO {root} (k, v) SELECT k, {value} FROM generate_series({own}, least({own} + 9, {part}99)) k ON CONFLICT DO NOTHING"
        ),
        12..16 => format!("INSERT INTO {leaf} (k, v) VALUES ({own}, {value})"),
        16..21 => format!("UPDATE {root} SET v = v + 1 WHERE k % 7 = {}", key % 7),
        21..24 => format!(
            "UPDATE {root} SET k = {key} WHERE k = (SELECT min(k) FROM {root} WHERE k >= {own})"
        ),
        24..27 => format!("DELETE FROM {root} WHERE k % 23 = {}", key % 23),
        27..29 => format!("UPDATE {leaf} SET v = {value} WHERE k % 3 = 0"),
        29 => format!("TRUNCATE {leaf}"),
        30..32 => format!("ALTER TABLE {parent} DETACH PARTITION {leaf}"),
        32..36 => format!("ALTER TABLE {parent} ATTACH PARTITION {leaf} {bounds}"),
        36 if part > 0 => format!("DROP TABLE {leaf}"),
        _ => format!(
            "CREATE TABLE {leaf} PARTITION OF {parent} {bounds}; ALTER TABLE {leaf} REPLICA IDENTITY FULL"
        ),
    }
}

#[test]
fn random_writes_partition_changes_and_kills_end_with_equal_contents() {
    let random = &mut StdRng::seed_from_u64(
        std::env::var("FRESHET_SEED").map_or(1, |seed| seed.parse().unwrap()),
    );
    let (mut schema, mut tables) = (String::new(), Vec::new());
    for (root, key) in [("keyed", "PRIMARY KEY"), ("bag", "")] {
        schema += &format!(
            "CREATE TABLE {root} (k int {key}, v int) PARTITION BY RANGE (k);
             CREATE TABLE {root}_left PARTITION OF {root} FOR VALUES FROM (0) TO (300) PARTITION BY RANGE (k);
             CREATE TABLE {root}_0 PARTITION OF {root}_left FOR VALUES FROM (0) TO (100);
             ALTER TABLE {root}_0 REPLICA IDENTITY FULL;"
        );
        tables.extend(["", "_left", "_0"].map(|part| format!("{root}{part}")));
    }
    let here =
        String::from_iter(tables.iter().map(|name| format!("CREATE TABLE {name} FROM SOURCE s;")));
    let mut it = Replication::start(&schema, &here);
    let (tables, mut accepted) = (Vec::from_iter(tables.iter().map(String::as_str)), 0);
    for round in 1..=12 {
        for _ in 0..100 {
            let root = ["keyed", "bag"][random.random_range(0..2)];
            let statements =
                Vec::from_iter((0..random.random_range(1..3)).map(|_| random_change(random, root)));
            accepted += usize::from(it.upstream.try_rows(&statements.join("; ")).is_ok());
            std::thread::sleep(std::time::Duration::from_millis(random.random_range(0..15)));
        }
        match round % 4 {
            0 => it.change("", &tables),
            1 => it.restart_postgres(),
            _ => it.restart_freshet(),
        }
    }
    assert!(accepted > 300, "only {accepted} transactions were accepted");
}
