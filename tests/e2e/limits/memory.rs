//! No view, statement or subscriber takes the server past `--memory`.

use freshet_tests::{Server, Shape, Sql, Wire, eventually};
use postgres::Client;

fn server_with(megabytes: u64) -> Server {
    Server::with_flags(&["--memory", &megabytes.to_string()])
}

fn peak(server: &Server) -> u64 {
    server.peak_memory().unwrap() >> 20
}

fn row_once_healed(client: &mut Client, query: &str) -> String {
    let ask = || client.try_rows(query).map_err(|error| assert_eq!(error.state, "53200")).ok();
    eventually(ask).remove(0)
}

const TEXT_FOR_MANY: &str = "
    CREATE TABLE one (k int PRIMARY KEY, s text);
    CREATE TABLE many (n int PRIMARY KEY, k int);
    INSERT INTO one VALUES (1, 'a');
    INSERT INTO many SELECT n, 1 FROM generate_series(1, 2000) n";

#[test]
fn views_that_one_update_blows_up_are_suspended_and_the_server_starts_again() {
    const MEGABYTES: u64 = 240;
    let mut server = server_with(MEGABYTES);
    let client = &mut server.connect();
    client.run(TEXT_FOR_MANY);
    // Each would take 400 MB or more.
    let views = [
        "SELECT n, s FROM many JOIN one USING (k), generate_series(1, 2) copy WHERE n + copy > 0",
        "SELECT n, repeat(s, 5) || n FROM many, one",
        "SELECT s, n FROM one, generate_series(1, length(s) / 20 + 2000) n",
        "SELECT array_agg(s) OVER (ORDER BY n) FROM many JOIN one USING (k) WHERE n <= 90",
        "SELECT n, lag(n) OVER (ORDER BY n), first_value(s) OVER () FROM many, one",
    ];
    for (number, view) in views.iter().enumerate() {
        client.run(&format!("CREATE MATERIALIZED VIEW v{number} AS {view}"));
    }
    client.run(
        "CREATE VIEW joined AS SELECT n, s FROM many JOIN one USING (k); CREATE INDEX ON joined (n);
         CREATE MATERIALIZED VIEW importer AS SELECT count(*) FROM joined JOIN many USING (n)",
    );
    assert_eq!(client.row("TABLE importer"), "2000");

    client.run("UPDATE one SET s = repeat('x', 200000)");
    let counts = (0..views.len()).map(|number| format!("SELECT count(*) FROM v{number}"));
    for read in counts.chain(["TABLE importer".to_owned()]) {
        assert_eq!(client.error_state(&read), "53200", "{read}");
    }
    assert!(peak(&server) < MEGABYTES, "{} MB", peak(&server));

    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.error_state("SELECT count(*) FROM v0"), "53200");
    client.run("UPDATE one SET s = 'b'");
    assert_eq!(row_once_healed(client, "SELECT count(*), max(s) FROM v0"), "4000|b");
    assert_eq!(row_once_healed(client, "TABLE importer"), "2000");
    assert!(peak(&server) < MEGABYTES, "{} MB", peak(&server));
}

#[test]
fn more_bytes_than_there_is_memory_pass_through_a_view() {
    const MEGABYTES: u64 = 250;
    let server = server_with(MEGABYTES);
    let client = &mut server.connect();
    client.run(TEXT_FOR_MANY);
    client.run(
        "CREATE MATERIALIZED VIEW total AS
         SELECT sum(octet_length(s || n)) FROM many JOIN one USING (k);
         UPDATE one SET s = repeat('x', 200000)",
    );
    let digits: usize = (1..=2000).map(|n: u32| n.to_string().len()).sum();
    assert_eq!(client.row("TABLE total"), (2000 * 200_000 + digits).to_string());
    assert!(peak(&server) < MEGABYTES, "{} MB", peak(&server));
}

#[test]
fn a_view_that_fits_its_budget_also_fits_while_it_resumes() {
    let mut server = Server::with_flags(&["--memory", "400", "--dataflow-memory", "50"]);
    server.connect().run(TEXT_FOR_MANY);
    let client = &mut server.connect();
    client.run("CREATE MATERIALIZED VIEW v AS SELECT n, repeat('x', 17000) FROM many");
    assert_eq!(client.row("SELECT count(*) FROM v"), "2000");
    assert!(server.terminate().success());
    server.restart();
    let client = &mut server.connect();
    client.run("DELETE FROM many WHERE n = 1");
    assert_eq!(client.row("SELECT count(*) FROM v"), "1999");
}

#[test]
fn tiny_views_that_do_not_fit_are_refused_or_wait_for_room() {
    // With room for some 30 MB of views, each of which takes more than 0.8.
    let idle = peak(&Server::start());
    let megabytes = ((idle + 30) * 10 / 7).max(128);
    let count = (megabytes * 7 / 10 - idle) as usize * 3 / 2;
    let mut server = server_with(megabytes);
    server.restart_with_workers(4);
    let create = |n| {
        format!("CREATE MATERIALIZED VIEW v{n} AS SELECT sum(k), max(k) FROM t WHERE k > -{n};")
    };
    let (client, last) = (&mut server.connect(), format!("TABLE v{}", count - 1));
    client.run("CREATE TABLE t (k int); INSERT INTO t VALUES (1)");
    client.run(&String::from_iter((0..count).map(create)));
    assert_eq!(client.error_state(&last), "53200");
    // The suspended ones may have left room for a few more.
    let refusal = (count..count + 10).find_map(|n| client.try_rows(&create(n)).err());
    assert_eq!(refusal.unwrap().state, "53200");
    assert!(peak(&server) < megabytes, "{} MB", peak(&server));

    server.restart();
    let client = &mut server.connect();
    client.run("INSERT INTO t VALUES (1)");
    assert_eq!(client.row("TABLE v0"), "2|1");
    let others =
        Vec::from_iter((0..count - 1).chain(count..count + 10).map(|n| format!("v{n}"))).join(", ");
    client.run(&format!("DROP MATERIALIZED VIEW IF EXISTS {others}"));
    assert_eq!(row_once_healed(client, &last), "2|1");
    assert!(peak(&server) < megabytes, "{} MB", peak(&server));
}

#[test]
fn many_tables_share_the_memory_for_their_newest_updates() {
    const MEGABYTES: u64 = 250;
    let server = server_with(MEGABYTES);
    let client = &mut server.connect();
    for n in 0..100 {
        client.run(&format!("CREATE TABLE t{n} (s text) WITH (RETAIN HISTORY FOR '1h')"));
        for _ in 0..4 {
            client.run(&format!("INSERT INTO t{n} VALUES (repeat('x', 500000))"));
        }
    }
    assert!(peak(&server) < MEGABYTES, "{} MB", peak(&server));
}

#[test]
fn wide_rows_in_many_statements_at_once_fail_alone() {
    const MEGABYTES: u64 = 300;
    let server = server_with(MEGABYTES);
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (k int PRIMARY KEY, s text); CREATE TABLE small (k int);
         INSERT INTO t SELECT n, repeat('x', 900000) FROM generate_series(1, 4) n",
    );
    let wide = "(SELECT n, s || n AS s FROM t, generate_series(1, 200) n)";
    for sql in [
        format!("SELECT n FROM {wide} w ORDER BY s LIMIT 700"),
        format!("SELECT count(*) FROM {wide} a JOIN {wide} b USING (s)"),
        format!("SELECT max(s) FROM {wide} w GROUP BY n"),
        "SELECT first_value(s) OVER () FROM (TABLE t UNION ALL SELECT n, '' FROM generate_series(5, 900) n) u".to_owned(),
        "INSERT INTO small SELECT generate_series(1, 900) RETURNING repeat('x', 900000) || k".to_owned(),
        format!("DECLARE c CURSOR WITH HOLD FOR SELECT * FROM {wide} w; INSERT INTO small VALUES (1)"),
    ] {
        // What goes to disk stops there.
        let refuse = || {
            let state = server.connect().error_state(&format!("SET temp_file_limit = '50MB'; {sql}"));
            assert!(state == "53200" || state == "53400", "{state} for {sql}");
        };
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(refuse))));
        assert!(peak(&server) < MEGABYTES, "{} MB after {sql}", peak(&server));
    }
    let copy = "INSERT INTO t SELECT 4 + n, s FROM t, generate_series(1, 20) n WHERE k = 1
                RETURNING k";
    eventually(|| client.try_rows(copy).ok());
    assert_eq!(client.row("SELECT count(*) FROM t"), "24");
}

#[test]
fn loads_that_do_not_fit_together_fail_whole_or_load_whole() {
    const MEGABYTES: u64 = 200;
    let folder = tempfile::tempdir().unwrap();
    let line = |n| format!("{n},{}\n", "x".repeat(500_000));
    std::fs::write(folder.path().join("a.csv"), String::from_iter((0..100).map(line))).unwrap();
    let path = folder.path().to_str().unwrap();
    let server = Server::with_flags(&["--memory", &MEGABYTES.to_string(), "--file-root", path]);
    server.connect().run(&format!("CREATE STAGE s URL = 'file://{path}/'"));
    let load = |table: usize| {
        let client = &mut server.connect();
        client.run(&format!("CREATE TABLE IF NOT EXISTS t{table} (k int PRIMARY KEY, s text)"));
        let loaded = client.try_rows(&format!("COPY INTO t{table} FROM @s"));
        (table, loaded.map_err(|error| assert_eq!(error.state, "53200")).is_ok())
    };
    let outcomes = std::thread::scope(|scope| {
        let loads = Vec::from_iter((0..8).map(|table| scope.spawn(move || load(table))));
        Vec::from_iter(loads.into_iter().map(|it| it.join().unwrap()))
    });
    let client = &mut server.connect();
    for (table, is_loaded) in outcomes {
        let count = row_once_healed(client, &format!("SELECT count(*) FROM t{table}"));
        assert_eq!(count, if is_loaded { "100" } else { "0" });
    }
    eventually(|| load(0).1.then_some(()));
    assert_eq!(row_once_healed(client, "SELECT count(*) FROM t0"), "100");
    assert!(peak(&server) < MEGABYTES, "{} MB", peak(&server));
}

#[test]
fn stalled_subscribers_hold_neither_a_snapshot_nor_a_commit() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY, s text)");
    // Most of that is the program itself.
    let idle = peak(&server);
    let subscribe = |options: &str| {
        let mut wire = Wire::connect(server.endpoint());
        wire.send(&format!("Query SUBSCRIBE t {options}"));
        wire.read_through("Row");
        wire
    };
    let mut early = Vec::from_iter((0..5).map(|_| subscribe("WITH (PROGRESS)")));
    client.run("INSERT INTO t SELECT n, repeat('x', 10000) FROM generate_series(1, 3000) n");
    for wire in &mut early {
        while !wire.read().unwrap().contains("xxx") {}
    }
    let _late =
        Vec::from_iter((0..10).flat_map(|_| ["", "ENVELOPE UPSERT (KEY (k))"].map(subscribe)));
    // With its own 30 MB for each of them, it would be 750 MB more than for the table.
    assert!(peak(&server) - idle < 300, "{} MB", peak(&server));
}

#[test]
fn a_commit_that_is_sorted_on_disk_arrives_whole_and_in_order() {
    const ROWS: usize = 3000;
    let server = Server::with_flags(&["--shape-open", "--shape-role", "freshet"]);
    let client = &mut server.connect();
    client.run(&format!(
        "CREATE TABLE t (k int, v int, pad text);
         INSERT INTO t SELECT n, n, repeat('x', 1500) FROM generate_series(1, {ROWS}) n"
    ));
    let [mut differences, mut upserts] = ["", "ENVELOPE UPSERT (KEY (k))"].map(|envelope| {
        let mut client = server.connect();
        client.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t {envelope}"));
        assert_eq!(client.rows("FETCH ALL c").len(), ROWS);
        client
    });
    let mut shape = Shape::new(server.http_address(), &[("table", "t")]);
    shape.sync();

    // A third of the rows go, a third change, and a third come back under another row id.
    client.run(
        "DELETE FROM t WHERE k % 3 = 0; UPDATE t SET v = -v WHERE k % 3 = 1;
         WITH gone AS (DELETE FROM t WHERE k % 3 = 2 RETURNING *) INSERT INTO t TABLE gone",
    );
    let fetch = |client: &mut Client| {
        let without_time_and_pad =
            |row: &String| row.split('|').collect::<Vec<_>>()[1..4].join(" ");
        Vec::from_iter(client.rows("FETCH ALL c").iter().map(without_time_and_pad))
    };
    let sorted = |mut rows: Vec<String>| {
        rows.sort_unstable();
        rows
    };
    let keys = |remainder| (1..=ROWS).filter(move |k| k % 3 == remainder);
    let mut retractions = fetch(&mut differences);
    let insertions = retractions.split_off(2 * ROWS / 3);
    let gone = keys(0).chain(keys(1)).map(|k| format!("-1 {k} {k}"));
    assert_eq!(sorted(retractions), sorted(gone.collect()));
    assert_eq!(sorted(insertions), sorted(keys(1).map(|k| format!("1 {k} -{k}")).collect()));
    let deleted = keys(0).map(|k| format!("delete {k} NULL"));
    let states = deleted.chain(keys(1).map(|k| format!("upsert {k} -{k}")));
    assert_eq!(sorted(fetch(&mut upserts)), sorted(states.collect()));
    let kept = keys(1).map(|k| format!("{k}|-{k}")).chain(keys(2).map(|k| format!("{k}|{k}")));
    assert_eq!(sorted(shape.sync().rows("k,v")), sorted(kept.collect()));
    assert_eq!(shape.refetches, 0);

    client.run("INSERT INTO t VALUES (2, 0, '')");
    let unique = "SUBSCRIBE t ENVELOPE UPSERT (KEY (k))";
    assert_eq!(client.error_state(unique), "21000");
}
