//! `APPLY REPLACEMENT` and `REPLAN` under load, and across crashes.

use std::time::Duration;

use freshet_tests::{Follower, Server, Sql, eventually, meanwhile};
use postgres::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Transfers keep the sum of the balances, so `total` tells which definition `scaled` has.
const ACCOUNTS: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL);
    INSERT INTO accounts SELECT n, 10 FROM generate_series(1, 100) n;
    CREATE CLUSTER other (WORKERS = 1);
    CREATE MATERIALIZED VIEW scaled AS SELECT id, balance * 1 AS amount FROM accounts;
    CREATE MATERIALIZED VIEW total IN CLUSTER other AS SELECT sum(amount) FROM scaled";

fn transfer(random: &mut StdRng) -> String {
    let (from, to) = (random.random_range(1..=50), random.random_range(51..=100));
    format!(
        "UPDATE accounts SET balance = balance + (id = {to})::int - (id = {from})::int WHERE id IN ({from}, {to})"
    )
}

fn replacement(factor: i64) -> String {
    let cluster = ["default", "other"][factor as usize % 2];
    let appended: String = (0..factor / 2).map(|it| format!(", id + {it} AS extra{it}")).collect();
    format!(
        "CREATE REPLACEMENT MATERIALIZED VIEW next FOR scaled IN CLUSTER {cluster}
         AS SELECT id, balance * {factor} AS amount{appended} FROM accounts"
    )
}

fn factor_of(client: &mut Client) -> i64 {
    let sums = client
        .row("SELECT sum / 1000, sum % 1000, (SELECT sum(amount) FROM scaled) - sum FROM total");
    sums.strip_suffix("|0|0").unwrap_or_else(|| panic!("a mixture: {sums}")).parse().unwrap()
}

#[test]
fn under_constant_writes_each_replacement_is_one_step_for_every_reader() {
    let server = Server::start();
    let (client, writer, reader) =
        (&mut server.connect(), &mut server.connect(), &mut server.connect());
    client.run(ACCOUNTS);
    let relations = ["scaled", "total", "(SELECT sum(amount) FROM scaled)"];
    let mut followers = relations.map(|relation| Follower::of(server.endpoint(), relation));
    let (mut random, mut last) = (StdRng::seed_from_u64(1), 1);
    let read = || {
        let factor = factor_of(reader);
        assert!(factor >= std::mem::replace(&mut last, factor));
    };
    let replace = || {
        for factor in 2..=6 {
            client.run(&replacement(factor));
            client.run("ALTER MATERIALIZED VIEW scaled APPLY REPLACEMENT next");
            assert_eq!(factor_of(client), factor);
        }
    };
    meanwhile(|| writer.run(&transfer(&mut random)), || meanwhile(read, replace));

    followers.iter_mut().for_each(|follower| follower.catch_up(client));
    let [scaled, total, sum] = &followers;
    let steps = total.states();
    let expected: Vec<_> = (1..=6).map(|factor| vec![(1000 * factor).to_string()]).collect();
    assert_eq!(Vec::from_iter(steps.iter().map(|it| it.1.clone())), expected);
    assert_eq!(sum.states()[1..], steps[1..]);
    for (time, rows) in &scaled.states()[1..] {
        let factor = steps.iter().filter(|(step, _)| step <= time).count() as i64;
        let amounts = rows.iter().map(|row| row.split_once('|').unwrap().1.parse::<i64>().unwrap());
        assert_eq!((rows.len(), amounts.sum::<i64>()), (100, 1000 * factor), "at {time}");
    }
    assert_eq!(scaled.rows(), client.sorted_rows("SELECT id, balance * 6 FROM accounts"));
}

#[test]
fn only_the_difference_is_written_and_the_dataflow_is_not_built_again() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t AS SELECT n FROM generate_series(1, 20000) n;
         CREATE MATERIALIZED VIEW v AS SELECT DISTINCT n FROM t WHERE n > 1",
    );
    let shard = "SELECT shard_id FROM freshet_catalog.objects WHERE name = 'v'";
    let (before, mut follower) = (client.row(shard), Follower::of(server.endpoint(), "v"));
    client.run(
        "CREATE REPLACEMENT MATERIALIZED VIEW r FOR v AS SELECT DISTINCT n FROM t WHERE n < 20000",
    );
    assert_eq!(client.row("SELECT count(*) FROM r"), "19999");
    let time = |client: &mut Client, view: &str| -> f64 {
        let plan = client.row(&format!("EXPLAIN (ANALYZE, FORMAT JSON) MATERIALIZED VIEW {view}"));
        let path = "'{0,Plan,Plans,0,Actual Total Time}'";
        client.row(&format!("SELECT $${plan}$$::jsonb #>> {path}")).parse().unwrap()
    };
    let spent = time(client, "r");
    client.run(
        "BEGIN; INSERT INTO t VALUES (0); ALTER MATERIALIZED VIEW v APPLY REPLACEMENT r; COMMIT",
    );
    assert!(time(client, "v") >= spent && spent > 0.0, "the operators' clocks go on");
    follower.catch_up(client);
    let changes = Vec::from_iter(follower.updates.values().skip(1).map(|it| format!("{it:?}")));
    assert_eq!(changes, [r#"{"0": 1, "1": 1, "20000": -1}"#]);
    assert_eq!(client.row(shard), before);
    assert_eq!(client.rows("SELECT objects FROM freshet_catalog.dataflows"), ["{v}"]);
}

#[test]
fn waiting_for_a_replacement_can_be_cancelled() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE MATERIALIZED VIEW v AS SELECT 1 AS n;
         CREATE REPLACEMENT MATERIALIZED VIEW r FOR v AS
         WITH MUTUALLY RECURSIVE x (n int) AS (SELECT 1 EXCEPT SELECT n FROM x) SELECT n FROM x",
    );
    client.run("SET statement_timeout = 300");
    assert_eq!(client.error_state("ALTER MATERIALIZED VIEW v APPLY REPLACEMENT r"), "57014");
    client.run("RESET statement_timeout");
    assert_eq!(client.rows("SHOW REPLACEMENTS"), ["r|default|v"]);
    assert_eq!(client.row("SELECT n FROM v"), "1");
}

#[test]
fn a_suspended_view_is_mended_by_a_replacement() {
    let server = Server::with_flags(&["--dataflow-memory", "2"]);
    let client = &mut server.connect();
    client.run(
        "CREATE MATERIALIZED VIEW v AS
         WITH MUTUALLY RECURSIVE x (n int) AS (SELECT generate_series(1, 5000) UNION SELECT n + 5000 FROM x)
         SELECT count(*) FROM x;
         CREATE MATERIALIZED VIEW above AS SELECT count + 1 FROM v",
    );
    assert_eq!(client.error_state("SELECT * FROM above"), "53200");
    client.run("CREATE REPLACEMENT MATERIALIZED VIEW r FOR v AS SELECT 7::bigint AS count");
    client.run("ALTER MATERIALIZED VIEW v APPLY REPLACEMENT r");
    assert_eq!(client.row("SELECT * FROM v"), "7");
    assert_eq!(eventually(|| client.try_rows("SELECT * FROM above").ok()), ["8"]);
}

#[test]
fn a_crash_at_any_step_leaves_the_old_definition_or_the_new() {
    let mut server = Server::start();
    server.connect().run(ACCOUNTS);
    let (mut random, mut factor) = (StdRng::seed_from_u64(2), 1);
    for round in 0..12 {
        let (mut writer, mut admin) = (server.connect(), server.connect());
        let mut transfers = StdRng::seed_from_u64(round);
        let pause = Duration::from_millis(random.random_range(0..250));
        let acknowledged = std::thread::scope(|scope| {
            scope.spawn(move || while writer.try_rows(&transfer(&mut transfers)).is_ok() {});
            let apply = "ALTER MATERIALIZED VIEW scaled APPLY REPLACEMENT next";
            let replace = move |next: &i64| {
                admin.try_rows(&replacement(*next)).and_then(|_| admin.try_rows(apply)).is_ok()
            };
            let replacing = scope.spawn(move || (factor + 1..).take_while(replace).last());
            std::thread::sleep(pause);
            server.kill();
            replacing.join().unwrap().unwrap_or(factor)
        });
        server.restart();
        let client = &mut server.connect();
        factor = factor_of(client);
        assert!(
            (acknowledged..=acknowledged + 1).contains(&factor),
            "{factor} after {acknowledged}"
        );
        assert!(
            client
                .row("SHOW CREATE MATERIALIZED VIEW scaled")
                .contains(&format!("balance * {factor} "))
        );
        let expected = client.sorted_rows(&format!("SELECT id, balance * {factor} FROM accounts"));
        assert_eq!(client.sorted_rows("SELECT id, amount FROM scaled"), expected);
        client.run("DROP MATERIALIZED VIEW IF EXISTS next");
    }
    assert!(factor > 2, "hardly any replacement was applied");
}

#[test]
fn a_view_over_the_clock_keeps_its_history_across_a_replacement() {
    let mut server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t AS SELECT 1 AS n, now() + '1 hour' AS until;
         CREATE MATERIALIZED VIEW v WITH (RETAIN HISTORY FOR '1h') AS SELECT n FROM t WHERE until > now()",
    );
    let before = client.row("SELECT mz_now() FROM v");
    client.run("CREATE REPLACEMENT MATERIALIZED VIEW r FOR v AS SELECT n + 1 AS n FROM t");
    client.run("ALTER MATERIALIZED VIEW v APPLY REPLACEMENT r");
    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.row("SELECT n FROM v"), "2");
    assert_eq!(client.row(&format!("SELECT n FROM v AS OF '{before}'::timestamptz")), "1");
}
