//! Reading materialized views after writing beneath them.

use freshet_tests::{Server, Sql};

const SHOP: &str = "
    CREATE TABLE customers (id int PRIMARY KEY, region int);
    CREATE TABLE orders (id int PRIMARY KEY, customer int, total int);
    CREATE INDEX ON orders (customer);
    INSERT INTO customers SELECT n, n % 3 FROM generate_series(1, 100) AS n;
    INSERT INTO orders SELECT n, n % 100 + 1, 1 FROM generate_series(1, 3000) AS n;
    CREATE MATERIALIZED VIEW spent AS
    SELECT region, sum(total) AS total FROM orders JOIN customers ON customer = customers.id GROUP BY region;
    CREATE INDEX ON spent (total);
    CREATE MATERIALIZED VIEW most AS SELECT max(total) FROM spent;
    CREATE MATERIALIZED VIEW sharing AS SELECT count(*) FROM orders JOIN customers ON customer = customers.id";

fn rows_scanned(client: &mut postgres::Client) -> String {
    client.row("SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname = 'orders'")
}

#[test]
fn the_tables_are_not_read_again_and_nobody_else_sees_the_writes() {
    let server = Server::with_workers(2);
    let [writer, other, subscriber] = &mut [(); 3].map(|()| server.connect());
    writer.run(SHOP);
    writer.run("ALTER TABLE orders ADD note text");
    assert_eq!(other.row("SELECT * FROM most, sharing"), "1020|3000");
    subscriber.run("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE sharing WITH (SNAPSHOT = false)");
    let scanned = rows_scanned(other);
    writer.run("BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO orders VALUES (-1, 3, 500)");
    other.run("INSERT INTO orders VALUES (-2, 3, 7000)");
    assert_eq!(other.row("TABLE most"), "7990");
    // More reads than fit between two times.
    for round in 1..=700 {
        writer.run("UPDATE orders SET total = total + 1 WHERE id = -1");
        assert_eq!(writer.row("TABLE most"), (1490 + round).to_string());
    }
    assert_eq!(writer.row("SELECT region FROM spent WHERE total = 2190"), "0");
    assert_eq!(writer.row("SELECT total FROM spent WHERE region = 0"), "2190");
    assert_eq!(other.row("SELECT * FROM most, sharing"), "7990|3001");
    writer.run("ROLLBACK; DELETE FROM orders WHERE id = 1");
    assert_eq!(rows_scanned(other), scanned);
    let updates = subscriber.rows("FETCH 4 c WITH (timeout = '1min')");
    let updates = Vec::from_iter(updates.iter().map(|it| it.split_once('|').unwrap().1));
    assert_eq!(updates, ["-1|3000", "1|3001", "-1|3001", "1|3000"]);
}

#[test]
fn an_uncommitted_error_fails_only_its_own_reads() {
    let server = Server::start();
    let [writer, other] = &mut [(); 2].map(|()| server.connect());
    writer.run("CREATE TABLE t (q int); CREATE MATERIALIZED VIEW v AS SELECT 100 / q FROM t");
    writer.run("BEGIN; INSERT INTO t VALUES (0); SAVEPOINT s");
    assert_eq!(writer.error_state("TABLE v"), "22012");
    assert_eq!(other.rows("TABLE v").len(), 0);
    writer.run("ROLLBACK TO s; COMMIT; BEGIN; UPDATE t SET q = 5");
    assert_eq!(writer.row("TABLE v"), "20");
    assert_eq!(other.error_state("TABLE v"), "22012");
}

#[test]
fn a_stack_of_self_joins_does_not_double_at_each_level() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE v0 (id int, n int); INSERT INTO v0 VALUES (1, 0)");
    for level in 1..=24 {
        let below = level - 1;
        client.run(&format!(
            "CREATE MATERIALIZED VIEW v{level} AS SELECT id, a.n + b.n AS n FROM v{below} AS a JOIN v{below} AS b USING (id)"
        ));
    }
    // After a truncation, only the definitions can tell.
    for write in ["UPDATE v0 SET n = 1", "TRUNCATE v0; INSERT INTO v0 VALUES (1, 1)"] {
        client.run(&format!("BEGIN; {write}"));
        assert_eq!(client.row("SELECT n FROM v24"), (1 << 24).to_string());
        client.run("ROLLBACK");
    }
}

#[test]
fn an_uncommitted_endless_loop_does_not_hold_other_readers() {
    let server = Server::start();
    let [writer, other] = &mut [(); 2].map(|()| server.connect());
    writer.run(
        "CREATE TABLE edges (a int, b int); INSERT INTO edges VALUES (1, 2);
         CREATE MATERIALIZED VIEW depths AS WITH RECURSIVE r (node, depth) AS (
             SELECT 1, 0 UNION SELECT b, depth + 1 FROM r JOIN edges ON a = node) TABLE r",
    );
    writer.run("BEGIN; INSERT INTO edges VALUES (2, 1); SET LOCAL statement_timeout = 200");
    assert_eq!(writer.error_state("SELECT count(*) FROM depths"), "57014");
    other.run("INSERT INTO edges VALUES (2, 3)");
    assert_eq!(other.row("SELECT count(*) FROM depths"), "3");
}

#[test]
fn writers_see_their_own_sums_among_each_others_commits() {
    let server = Server::with_workers(2);
    server.connect().run(SHOP);
    std::thread::scope(|scope| {
        for writer in 1..=4 {
            let mut client = server.connect();
            scope.spawn(move || {
                for round in 0..60 {
                    client.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
                    client.run(&format!("UPDATE orders SET total = total + {round}, customer = {round} WHERE id = {writer}"));
                    let right = client.row("SELECT sum(total), count(*) FROM orders WHERE customer > 0");
                    assert_eq!(client.row("SELECT sum(total), (TABLE sharing) FROM spent"), right);
                    client.run(if round % 3 == 0 { "ROLLBACK" } else { "COMMIT" });
                }
            });
        }
    });
}
