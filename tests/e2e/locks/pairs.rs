//! Two pieces of work meet, in either order: one has not committed when the other starts. PostgreSQL
//! says whether the second waits, how it ends, and what is left.

use std::thread;

use freshet_tests::{Endpoint, Postgres, Server, Sql, eventually};

const KEYS: &str = "
    CREATE TABLE p (id int PRIMARY KEY, code int UNIQUE, note text);
    CREATE TABLE c (id int REFERENCES p ON DELETE CASCADE, code int REFERENCES p (code), rank int UNIQUE INITIALLY DEFERRED);
    INSERT INTO p VALUES (1, 1), (2, 2); INSERT INTO c VALUES (2, NULL, 5)";
const PLAIN: &str = "
    CREATE TABLE t (id serial, k int, v int); INSERT INTO t (k, v) VALUES (1, 1);
    CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1)";
const PARTITIONS: &str = "
    CREATE TABLE r (k int UNIQUE) PARTITION BY LIST (k); CREATE TABLE rest PARTITION OF r DEFAULT;
    CREATE TABLE one PARTITION OF r FOR VALUES IN (1); CREATE TABLE two (k int)";

fn meet(endpoint: Endpoint, setup: &str, [first, second]: [&str; 2]) -> String {
    let [mut holder, mut other, mut watcher] = [(); 3].map(|()| endpoint.connect());
    holder.run(&format!("DROP SCHEMA IF EXISTS public, s CASCADE; CREATE SCHEMA public; {setup}"));
    holder.run(&format!("BEGIN; {first}"));
    let blockers = format!("SELECT pg_blocking_pids({})", other.row("SELECT pg_backend_pid()"));
    let (has_waited, ends) = thread::scope(|scope| {
        let work = scope.spawn(|| other.try_rows(&format!("BEGIN; {second}; COMMIT")));
        let has_waited = eventually(|| {
            work.is_finished().then_some(false).or((watcher.row(&blockers) != "{}").then_some(true))
        });
        (has_waited, [holder.try_rows("COMMIT"), work.join().unwrap()])
    });
    let states = ends.map(|end| end.err().map(|error| error.state));
    let names = holder.sorted_rows(
        "SELECT table_schema || '.' || table_name FROM information_schema.tables WHERE table_schema IN ('public', 's')",
    );
    let contents = names.iter().map(|name| (name, holder.sorted_rows(&format!("TABLE {name}"))));
    format!("waits: {has_waited}, errors: {states:?}, {:?}", Vec::from_iter(contents))
}

fn compare(setup: &str, pairs: &[[&str; 2]]) {
    let (server, postgres) = (Server::start(), Postgres::start());
    let mut differences = String::new();
    for pair in pairs.iter().flat_map(|&[a, b]| [[a, b], [b, a]]) {
        let expected = meet(postgres.endpoint(), setup, pair);
        for level in ["serializable", "read committed"] {
            server
                .connect()
                .run(&format!("ALTER ROLE freshet SET default_transaction_isolation = '{level}'"));
            let actual = meet(server.endpoint(), setup, pair);
            if actual != expected {
                differences +=
                    &format!("{pair:?} at {level}\n  gave {actual}\n  not  {expected}\n");
            }
        }
    }
    assert!(differences.is_empty(), "{differences}");
}

#[test]
fn keys_and_references() {
    compare(
        KEYS,
        &[
            ["INSERT INTO c (id) VALUES (1)", "DELETE FROM p WHERE id = 1"],
            ["INSERT INTO c (code) VALUES (1)", "DELETE FROM p WHERE id = 1"],
            ["INSERT INTO c (code) VALUES (2)", "UPDATE p SET code = 20 WHERE id = 2"],
            ["INSERT INTO c VALUES (1, 1)", "UPDATE p SET note = 'changed' WHERE id = 1"],
            ["UPDATE c SET id = 1", "DELETE FROM p WHERE id = 2"],
            [
                "INSERT INTO c (rank) VALUES (1); SET CONSTRAINTS ALL IMMEDIATE",
                "UPDATE c SET rank = 1 WHERE id = 2; SET CONSTRAINTS ALL IMMEDIATE",
            ],
            [
                "INSERT INTO p VALUES (1, 7) ON CONFLICT (id) DO UPDATE SET code = 7",
                "DELETE FROM p WHERE id = 1",
            ],
            ["INSERT INTO p VALUES (3, 3, 'a')", "INSERT INTO p VALUES (3, 4, 'b')"],
            [
                "UPDATE p SET code = code + 1 WHERE id = 2",
                "UPDATE p SET code = code * 10 WHERE id = 2",
            ],
            ["TRUNCATE p, c", "INSERT INTO c (id) VALUES (1)"],
            ["TRUNCATE p, c; INSERT INTO p VALUES (4)", "INSERT INTO p VALUES (4, 4)"],
            ["TRUNCATE p, c", "UPDATE p SET note = 'back' WHERE id = 1"],
        ],
    );
}

#[test]
fn writes_and_alterations() {
    let insert = "INSERT INTO t (k) VALUES (NULL), (1), (2)";
    compare(
        PLAIN,
        &[
            [insert, "ALTER TABLE t ADD w int DEFAULT 5"],
            [insert, "ALTER TABLE t ALTER k SET NOT NULL"],
            [insert, "ALTER TABLE t ADD PRIMARY KEY (id), ALTER k TYPE bigint USING k + 1"],
            [insert, "ALTER TABLE t ADD CHECK (k < 2)"],
            [insert, "ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES p"],
            [insert, "CREATE UNIQUE INDEX ON t (k)"],
            [insert, "TRUNCATE t RESTART IDENTITY"],
            [insert, "DROP TABLE t; CREATE TABLE t (k int)"],
            [insert, "ALTER TABLE t ADD y int DEFAULT 1; DELETE FROM t WHERE y = 1"],
            ["DELETE FROM p", "ALTER TABLE t ADD FOREIGN KEY (k) REFERENCES p"],
            ["TABLE t", "ALTER TABLE t DROP v"],
        ],
    );
}

#[test]
fn definitions() {
    compare(
        &format!("{PLAIN}; CREATE SCHEMA s"),
        &[
            ["CREATE VIEW v AS SELECT v FROM t", "ALTER TABLE t DROP v"],
            ["CREATE VIEW v AS SELECT count(*) FROM t", "ALTER TABLE t ADD x int"],
            ["CREATE VIEW v AS TABLE t", "DROP TABLE t"],
            ["CREATE TABLE s.t (k int)", "DROP SCHEMA s"],
            ["CREATE TABLE a (k int)", "CREATE TABLE b (k int)"],
            ["ALTER TABLE t ADD x int", "ALTER TABLE t ADD y int DEFAULT 1"],
        ],
    );
}

#[test]
fn writes_and_changes_of_partitions() {
    compare(
        PARTITIONS,
        &[
            ["INSERT INTO r VALUES (3)", "CREATE TABLE three PARTITION OF r FOR VALUES IN (3)"],
            ["INSERT INTO two VALUES (3)", "ALTER TABLE r ATTACH PARTITION two FOR VALUES IN (2)"],
            ["INSERT INTO one VALUES (1)", "ALTER TABLE r DETACH PARTITION one"],
            ["INSERT INTO r VALUES (1)", "ALTER TABLE r DETACH PARTITION one"],
            ["INSERT INTO r VALUES (1)", "INSERT INTO one VALUES (1)"],
        ],
    );
}
