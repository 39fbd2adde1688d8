//! Each signature has PostgreSQL's volatility, and what format 1 stored against the rule has one meaning.

use std::collections::BTreeMap;

use freshet_expr::{Declaration, Pattern, Usage, declarations};
use freshet_tests::{Postgres, Server, Sql, settings};

/// From rows of a signature and its volatility.
fn volatilities(rows: Vec<String>) -> BTreeMap<String, String> {
    let split = |row: &String| row.rsplit_once('|').map(|(a, b)| (a.to_owned(), b.to_owned()));
    rows.iter().filter_map(split).collect()
}

#[test]
fn pg_proc_agrees_with_postgresql() {
    // PostgreSQL has an overload for each number of arguments where Freshet has defaults.
    const FUNCTIONS: &str = "
        SELECT proname, ARRAY(SELECT proargtypes[at]::regtype FROM generate_series(0, given - 1) at), provolatile
        FROM pg_proc, generate_series(pronargs - pronargdefaults, pronargs::int) given";
    let (server, postgres) = (Server::start(), Postgres::start());
    for name in server.connect().rows("SELECT name FROM pg_available_extensions") {
        postgres.connect().run(&format!("CREATE EXTENSION IF NOT EXISTS \"{name}\""));
    }
    let [ours, theirs] =
        [server.connect(), postgres.connect()].map(|mut it| volatilities(it.rows(FUNCTIONS)));
    let (shared, own): (Vec<_>, Vec<_>) = ours.iter().partition(|it| theirs.contains_key(it.0));
    let different = Vec::from_iter(shared.iter().filter(|it| theirs[it.0] != *it.1));
    assert!(different.is_empty(), "{different:?}");
    assert!(own.len() * 10 < shared.len(), "PostgreSQL lacks {own:?}");
}

#[test]
fn operators_and_casts_agree_with_postgresql() {
    let postgres = Postgres::start();
    postgres.connect().run("CREATE EXTENSION citext");
    let theirs = volatilities(postgres.connect().rows(
        "SELECT oprname, l.typname, r.typname, provolatile
         FROM pg_operator JOIN pg_proc p ON p.oid = oprcode
              LEFT JOIN pg_type l ON l.oid = oprleft JOIN pg_type r ON r.oid = oprright
         UNION ALL
         SELECT '::', l.typname, r.typname, coalesce(provolatile, 'i')
         FROM pg_cast LEFT JOIN pg_proc p ON p.oid = castfunc
              JOIN pg_type l ON l.oid = castsource JOIN pg_type r ON r.oid = casttarget",
    ));
    let name = |pattern: &Pattern| match pattern {
        Pattern::Exact(ty) => ty.catalog_name(),
        pseudo => pseudo.to_string(),
    };
    let signature = |declared: &Declaration| {
        let mut types = Vec::from_iter(declared.parameters.iter().map(|it| name(&it.pattern)));
        match declared.usage {
            Usage::Function | Usage::Internal => return None,
            Usage::Cast(_) => types.push(name(&declared.returns)),
            Usage::Operator if types.len() == 1 => types.insert(0, "NULL".to_owned()),
            Usage::Operator => {}
        }
        Some(format!("{}|{}", declared.name, types.join("|")))
    };
    let ours = declarations().iter().filter_map(|it| Some((signature(it)?, it.marking().letter())));
    let (shared, own): (Vec<_>, Vec<_>) = ours.partition(|it| theirs.contains_key(&it.0));
    let different = Vec::from_iter(shared.iter().filter(|it| theirs[&it.0] != it.1));
    assert!(different.is_empty(), "{different:?}");
    assert!(own.len() * 10 < shared.len(), "PostgreSQL lacks {own:?}");
}

/// `tests/formats/1-mutable.sql` says what it holds.
fn open_format_1() -> Server {
    Server::from_folder(&settings::repository().join("tests/formats/1-mutable"), &[])
}

#[test]
fn old_keys_that_are_not_immutable_are_reported() {
    let server = open_format_1();
    assert_eq!(
        server.connect().sorted_rows(
            "SELECT name, kind, expression, time_zone FROM freshet_catalog.mutable_expressions"
        ),
        [
            "days|partition key|ts::date|UTC",
            "eastern|partition key|ts::date|Asia/Tokyo",
            "notes_by_day|index|ts::date|UTC",
            "notes|generated column|span::text|UTC",
            "one_note_a_day|index|ts::date|Asia/Tokyo",
        ]
    );
    assert!(server.log().contains("index \"one_note_a_day\": an expression"), "{}", server.log());
}

#[test]
fn an_old_partition_key_means_the_same_in_every_time_zone() {
    let mut server = open_format_1();
    for (zone, on_the_second) in [("UTC", &["3"][..]), ("Asia/Tokyo", &["1", "3", "4"])] {
        let client = &mut server.connect();
        client.run(&format!("SET TimeZone = '{zone}'"));
        let placed = ["day1|1", "day1|4", "day2_all|3"];
        assert_eq!(client.sorted_rows("SELECT tableoid::regclass, id FROM days"), placed);
        assert_eq!(client.sorted_rows("SELECT id FROM day1"), ["1", "4"]);
        assert_eq!(client.sorted_rows("TABLE in_day1"), ["1", "4"]);
        assert_eq!(client.rows("SELECT id FROM day2_all"), ["3"]);
        let filtered = client.sorted_rows("SELECT id FROM days WHERE ts::date = '2024-01-02'");
        assert_eq!(filtered, on_the_second);

        client.run("BEGIN; INSERT INTO days VALUES (5, '2024-01-01 20:00+00')");
        assert_eq!(client.row("SELECT count(*) FROM day1"), "3");
        client.run("INSERT INTO eastern VALUES ('2024-01-01 20:00+00')");
        client.run("DELETE FROM days; DELETE FROM eastern");
        let left = "SELECT FROM day1 UNION SELECT FROM day2_all UNION SELECT FROM eastern2";
        assert_eq!(client.row(&format!("SELECT count(*) FROM ({left}) s")), "0");
        // A key keeps the zone that it has been given.
        client.run("ROLLBACK; ALTER ROLE ann RESET TimeZone");
        server.kill();
        server.restart();
    }
}

#[test]
fn old_indexes_and_generated_columns_mean_the_same_in_every_session() {
    let server = open_format_1();
    let client = &mut server.connect();
    // The same day as the first note's in Tokyo, but not in UTC.
    assert_eq!(client.error_state("INSERT INTO notes VALUES (2, '2024-01-02 01:00+00')"), "23505");
    assert_eq!(client.rows("SELECT id FROM notes WHERE ts::date = '2024-01-01'"), ["1"]);
    client.run(
        "SET TimeZone = 'Asia/Tokyo'; SET IntervalStyle = iso_8601;
         INSERT INTO notes VALUES (2, '2024-01-01 01:00+00', '2 days');
         CREATE TABLE dates AS SELECT date '2024-01-02' AS day;
         CREATE MATERIALIZED VIEW dated AS SELECT id FROM dates JOIN notes ON ts::date = day",
    );
    assert_eq!(client.rows("SELECT id FROM notes WHERE ts::date = '2024-01-01'"), ["2"]);
    assert_eq!(client.sorted_rows("SELECT spelled FROM notes"), ["1 day", "2 days"]);
    assert_eq!(client.rows("TABLE dated"), ["1"]);
}

#[test]
fn the_aggregates_of_an_old_view_line_up_before_any_write() {
    let server = open_format_1();
    assert_eq!(server.connect().sorted_rows("TABLE pairs"), ["1|30", "2|10", "3|20"]);
}

#[test]
fn a_view_shares_no_index_of_another_time_zone() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (ts timestamptz); INSERT INTO t VALUES ('2024-01-01 23:00+00');
         CREATE VIEW days AS SELECT ts::date FROM t; CREATE DEFAULT INDEX ON days",
    );
    assert_eq!(client.row("TABLE days"), "2024-01-01");
    client.run("SET TimeZone = 'Asia/Tokyo'; CREATE MATERIALIZED VIEW kept AS TABLE days");
    assert_eq!(client.row("TABLE kept"), "2024-01-02");
}
