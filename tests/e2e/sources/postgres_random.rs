//! Random migrations and writes upstream, with kills of both sides.

use freshet_tests::{Postgres, Replication, Sql};
use rand::prelude::*;

const TABLES: [(&str, &str); 3] = [
    ("keyed", "(k int PRIMARY KEY, COLUMNS)"),
    ("bag", "(k int, COLUMNS); ALTER TABLE bag REPLICA IDENTITY FULL"),
    (
        "tree",
        "(k int PRIMARY KEY, COLUMNS) PARTITION BY RANGE (k);
         CREATE TABLE low PARTITION OF tree FOR VALUES FROM (0) TO (20);
         CREATE TABLE high (gone int, COLUMNS, k int PRIMARY KEY); ALTER TABLE high DROP gone;
         ALTER TABLE tree ATTACH PARTITION high FOR VALUES FROM (20) TO (100)",
    ),
];
const COLUMNS: &str = "a int, n smallint NOT NULL, b int, m mood, c varchar(6), ms mood[]";
/// It reads the columns that are never dropped. `n`, the third, may be renamed.
const VIEW: &str = "SELECT m, m::text AS label, sum({n}), count({n}), max(k) FROM {t} GROUP BY m";
const TYPES: [&str; 9] = [
    "smallint",
    "int",
    "bigint",
    "numeric(12,1)",
    "numeric(20,3)",
    "numeric",
    "varchar(6)",
    "varchar(40)",
    "text",
];
const NAMES: [&str; 7] = ["a", "b", "c", "d", "e", "n", "x"];

/// Each with its type.
fn columns(it: &mut Replication, table: &str, condition: &str) -> Vec<(String, String)> {
    let rows = it.upstream.rows(&format!(
        "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
         WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped AND {condition} ORDER BY attnum"
    ));
    rows.iter()
        .filter_map(|row| row.split_once('|'))
        .map(|(name, ty)| (name.to_owned(), ty.to_owned()))
        .collect()
}

/// Upstream refuses many of them, which does no harm.
fn random_statement(it: &mut Replication, random: &mut StdRng) -> String {
    let table = TABLES.choose(random).unwrap().0;
    let (all, read) =
        (columns(it, table, "attnum > 1"), columns(it, table, "attnum = 3").remove(0).0);
    let labels = it.upstream.rows("SELECT unnest(enum_range(NULL::mood))");
    let (key, (name, ty)) = (random.random_range(0..40), all.choose(random).unwrap().clone());
    let (free_name, label) =
        (NAMES.choose(random).unwrap(), format!("l{}", random.random_range(0..9)));
    let mut value = |ty: &str| match ty {
        _ if random.random_ratio(1, 12) => "NULL".to_owned(),
        "mood" => format!("'{}'", labels.choose(random).unwrap()),
        "mood[]" => format!("'{{{}}}'", labels.choose(random).unwrap()),
        "bigint" | "numeric" => format!("'{}'", random.random_range(0..1_i64 << 40)),
        _ => format!("'{}'", random.random_range(0..999)),
    };
    let (one, row) = (value(&ty), Vec::from_iter(all.iter().map(|(_, ty)| value(ty))).join(", "));
    let types = if name == read { &TYPES[..6] } else { &TYPES };
    let (alter, next) = (format!("ALTER TABLE {table}"), types.choose(random).unwrap());
    let is_mood = ty.starts_with("mood");
    match random.random_range(0..64) {
        0..20 => format!("INSERT INTO {table} VALUES ({key}, {row})"),
        20..34 => format!("UPDATE {table} SET {name} = {one} WHERE k % 5 = {key} % 5"),
        34..37 => format!("UPDATE {table} SET k = {key} WHERE k = (SELECT min(k) FROM {table})"),
        37..41 => format!("DELETE FROM {table} WHERE k = {key}"),
        41..46 if !is_mood => format!("{alter} ALTER {name} TYPE {next} USING {name}::{next}"),
        46 if !is_mood => format!("{alter} ALTER {name} TYPE {ty} USING k::{ty}"),
        47..51 if !is_mood => format!("{alter} RENAME {name} TO {free_name}"),
        51..53 if name != read && name != "m" => format!("{alter} DROP {name}"),
        53..56 => format!("{alter} ADD {free_name} {next} DEFAULT '{key}'"),
        56 => format!("{alter} ALTER {name} SET NOT NULL"),
        57 => format!("{alter} ALTER {name} DROP NOT NULL"),
        58..60 => format!(
            "ALTER TYPE mood ADD VALUE '{label}' BEFORE '{}'",
            labels.choose(random).unwrap()
        ),
        60..62 => format!(
            "ALTER TYPE mood RENAME VALUE '{}' TO '{label}'",
            labels.choose(random).unwrap()
        ),
        62 if key < 10 => format!("TRUNCATE {table}"),
        _ => format!(
            "ALTER TABLE tree DETACH PARTITION low; DELETE FROM low WHERE k = {key}; ALTER TABLE tree ATTACH PARTITION low FOR VALUES FROM (0) TO (20)"
        ),
    }
}

/// Without any action, a table has upstream's values in the columns that it has, or has failed. After a
/// refresh it is just like upstream's. Returns whether it had followed by itself.
fn compare(it: &mut Replication, table: &str, refreshes: bool) -> bool {
    it.client.run("SET wait_for_upstream = on");
    let names = it.client.try_rows(&format!("TABLE {table}")).map(|_| {
        it.client.rows(&format!("SELECT attname FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped"))
    });
    match &names {
        Ok(names) => {
            // A column that upstream has narrowed keeps its type here, and so its trailing zeros.
            let list = Vec::from_iter(
                names.iter().map(|it| format!("regexp_replace({it}::text, '\\.0+$', '')")),
            );
            it.check("", &[&format!("SELECT {} FROM {table}", list.join(", "))]);
        }
        Err(error) => {
            assert!(error.state == "55000" && error.message.contains("changed its type"), "{error}")
        }
    }
    if refreshes || names.is_err() {
        it.client.run(&format!("ALTER TABLE {table} REFRESH SCHEMA"));
        let all = Vec::from_iter(columns(it, table, "true").into_iter().map(|it| it.0)).join(", ");
        it.check("", &[&format!("SELECT {all} FROM {table}")]);
    }
    let read = columns(it, table, "attnum = 3").remove(0).0;
    let query = VIEW.replace("{t}", table).replace("{n}", &read);
    assert_eq!(
        it.client.sorted_rows(&format!("TABLE {table}_view")),
        it.client.sorted_rows(&query)
    );
    if refreshes {
        it.check("", &[&query]);
    }
    names.is_ok()
}

fn run(postgres: Postgres, seed: u64) {
    let seed = std::env::var("FRESHET_SEED").map_or(seed, |seed| seed.parse().unwrap());
    let random = &mut StdRng::seed_from_u64(seed);
    let schema = TABLES
        .map(|(name, rest)| format!("CREATE TABLE {name} {};", rest.replace("COLUMNS", COLUMNS)));
    let views = TABLES.map(|(name, _)| {
        format!(
            "CREATE MATERIALIZED VIEW {name}_view AS {};",
            VIEW.replace("{t}", name).replace("{n}", "n")
        )
    });
    let mut it = Replication::of(
        postgres,
        &format!("CREATE TYPE mood AS ENUM ('l0', 'l1'); {}", schema.concat()),
        &format!("CREATE TABLES FROM SOURCE s; {}", views.concat()),
    );
    let (mut accepted, mut followed) = (0, 0);
    for round in 0..12 {
        if round % 4 == 1 {
            it.server.kill();
        }
        for _ in 0..40 {
            let statements = Vec::from_iter(
                (0..random.random_range(1..3)).map(|_| random_statement(&mut it, random)),
            );
            accepted += usize::from(it.upstream.try_rows(&statements.join("; ")).is_ok());
            std::thread::sleep(std::time::Duration::from_millis(random.random_range(0..10)));
        }
        match round % 4 {
            1 | 2 => it.restart_freshet(),
            3 => it.restart_postgres(),
            _ => {}
        }
        for (table, _) in TABLES {
            followed += usize::from(compare(&mut it, table, round % 3 == 2));
        }
    }
    assert!(
        accepted > 200 && followed > 18,
        "{accepted} transactions, and {followed} tables followed"
    );
}

#[test]
fn random_migrations_writes_and_kills_leave_tables_and_views_equal() {
    run(Postgres::with_settings(&Replication::SETTINGS), 1);
}

#[test]
#[cfg_attr(lacks_postgres_18, ignore = "needs PostgreSQL 18")]
fn random_migrations_writes_and_kills_leave_them_equal_on_postgres_18() {
    run(Postgres::version_18(&Replication::SETTINGS), 2);
}
