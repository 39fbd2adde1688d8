//! Partitioned tables, held against PostgreSQL.

mod storage;
mod upgrade;

use freshet_tests::{Follower, Postgres, Server, Sql};
use postgres::Client;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub const TREES: &str = include_str!("fixtures/partitions.sql");

/// Runs `sql` on both, which must return the same rows or the same error. Returns whether it succeeded.
#[track_caller]
pub fn alike([ours, theirs]: &mut [Client; 2], sql: &str) -> bool {
    let [ours, theirs] = [ours, theirs].map(|client| {
        client.try_rows(sql).map(|mut rows| (rows.sort(), rows).1).map_err(|error| error.state)
    });
    assert_eq!(ours, theirs, "{sql}");
    ours.is_ok()
}

#[test]
fn psql_describes_them_as_for_postgresql() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let commands = r"\pset tuples_only off
        \d+ events
        \d+ old
        \d+ recent*
        \d later*
        \d+ plans*
        \d+ grid*
        \d events_*
        \d hashed*
        \dt
        \di
        \dP
        \dPtn
        SELECT * FROM pg_partition_tree('events'), pg_partition_root('recent_rest');
        SELECT * FROM pg_partition_ancestors('recent_first');";
    let [ours, theirs] =
        [server.endpoint(), postgres.endpoint()].map(|it| it.psql(&format!("{TREES}{commands}")));
    ours.lines().zip(theirs.lines()).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(ours.len(), theirs.len());
}

#[test]
fn rows_hash_to_the_same_partitions_as_in_postgresql() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    for value in [
        "n::int2",
        "n * 99991",
        "n * 9999999999",
        "n > 0",
        "n / 8.0",
        "n::numeric * 100000",
        "n / 3::float8",
        "(n / 3.0)::float4",
        "repeat('é', n + 20)",
        "repeat('a', abs(n))::char(30)",
        "repeat('ab', abs(n))::bytea",
        "md5(n::text)::uuid",
        "date '2000-01-01' + n",
        "timestamptz '2000-01-01' + n * interval '9 hours'",
        "time '12:00' + n * interval '1 min'",
        "n * interval '1 month 3 hours'",
        "nullif(n % 3, 0) AS v, n::text",
    ] {
        let key = if value.contains(" AS v") { "v, w" } else { "v" };
        let mut sql = format!(
            "DROP TABLE IF EXISTS t, model; CREATE TABLE model ({key}) AS SELECT {value} FROM generate_series(-20, 20) n;
             CREATE TABLE t (LIKE model) PARTITION BY HASH ({key});"
        );
        sql.extend((0..7).map(|n| {
            format!("CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 7, REMAINDER {n});")
        }));
        assert!(alike(
            both,
            &format!("{sql} INSERT INTO t TABLE model; SELECT tableoid::regclass, * FROM t")
        ));
    }
}

#[test]
fn mistakes_have_postgresqls_errors_and_changes_its_effects() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    assert!(alike(both, TREES));
    for sql in include_str!("fixtures/partition_changes.sql").lines() {
        let [ours, theirs] = both.each_mut().map(|client| {
            client.run("BEGIN");
            let outcome = client
                .try_rows(sql)
                .map(|mut rows| (rows.sort(), rows).1)
                .map_err(|error| (error.state, error.message));
            client.run("ROLLBACK");
            outcome
        });
        // Only the state counts where a line says so.
        let state =
            |outcome: &Result<Vec<String>, (String, String)>| outcome.clone().map_err(|it| it.0);
        assert!(
            ours == theirs || (sql.ends_with("-- state") && state(&ours) == state(&theirs)),
            "{sql}\n{ours:?}\n{theirs:?}"
        );
    }
}

const REFERENCED: &str = "
    CREATE TABLE p (k int PRIMARY KEY) PARTITION BY RANGE (k);
    CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10) PARTITION BY LIST (k);
    CREATE TABLE p11 PARTITION OF p1 DEFAULT;
    CREATE TABLE p2 PARTITION OF p DEFAULT;
    INSERT INTO p VALUES (1), (20);";

#[test]
fn a_foreign_key_guards_each_partition_of_the_table_that_it_refers_to() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    for referencing in [
        "CREATE TABLE c (k int REFERENCES p ON DELETE CASCADE)",
        "CREATE TABLE c (k int REFERENCES p) PARTITION BY LIST (k); CREATE TABLE c1 PARTITION OF c DEFAULT",
    ] {
        for change in [
            "DROP TABLE p2",
            "DROP TABLE p1",
            "DROP TABLE p11",
            "DROP TABLE p1 CASCADE",
            "DROP TABLE p11, p2 CASCADE",
            "DROP TABLE p1, c",
            "ALTER TABLE p DETACH PARTITION p1",
            "ALTER TABLE p1 DETACH PARTITION p11",
            "ALTER TABLE p DETACH PARTITION p2; DROP TABLE p2",
            "TRUNCATE p2",
            "TRUNCATE p11, c",
            "TRUNCATE p1 CASCADE",
        ] {
            let fill = "INSERT INTO c VALUES (1)";
            assert!(alike(both, &format!("{REFERENCED} {referencing}; {fill}")));
            alike(both, change);
            for check in ["TABLE p", "TABLE c", "INSERT INTO c VALUES (5)"] {
                alike(both, &format!("{check} -- after {change}"));
            }
            assert!(alike(both, "DROP TABLE IF EXISTS c, p"));
        }
    }
}

#[test]
fn each_table_of_a_temporary_tree_follows_its_own_on_commit() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    let actions = ["DROP", "DELETE ROWS", "PRESERVE ROWS"];
    for [root, middle, leaf] in (0..27).map(|n| [n / 9, n / 3 % 3, n % 3].map(|at| actions[at])) {
        let sql = format!(
            "BEGIN; CREATE TEMP TABLE r (k int) PARTITION BY LIST (k) ON COMMIT {root};
             CREATE TEMP TABLE m PARTITION OF r FOR VALUES IN (1, 2) PARTITION BY LIST (k) ON COMMIT {middle};
             CREATE TEMP TABLE l PARTITION OF m FOR VALUES IN (1) ON COMMIT {leaf};
             CREATE TEMP TABLE kept PARTITION OF m DEFAULT; INSERT INTO r VALUES (1), (2); COMMIT"
        );
        assert!(alike(both, &sql));
        for table in ["r", "m", "l", "kept"] {
            alike(both, &format!("TABLE {table} -- {root}, {middle}, {leaf}"));
        }
        assert!(alike(both, "DROP TABLE IF EXISTS r"));
    }
    let referenced = "CREATE TEMP TABLE r (k int PRIMARY KEY) PARTITION BY LIST (k);
        CREATE TEMP TABLE l PARTITION OF r DEFAULT ON COMMIT DELETE ROWS;
        CREATE TEMP TABLE c (k int REFERENCES r); INSERT INTO r VALUES (1); INSERT INTO c VALUES (1)";
    assert!(!alike(both, referenced));
}

#[test]
fn copy_returns_the_leaves_of_inserted_rows() {
    let sql = "COPY (INSERT INTO p VALUES (2), (30) RETURNING tableoid::regclass) TO STDOUT;";
    let server = Server::start();
    assert_eq!(server.endpoint().psql(&format!("{REFERENCED} {sql}")).trim(), "p11\np2");
}

const ROOTS: &str = "
    CREATE TABLE r (k int, g int, v int, PRIMARY KEY (k, g)) PARTITION BY RANGE (k);
    CREATE TABLE r_list PARTITION OF r FOR VALUES FROM (0) TO (20) PARTITION BY LIST (g);
    CREATE TABLE r_hash PARTITION OF r FOR VALUES FROM (20) TO (40) PARTITION BY HASH (k);";

/// A leaf, a parent and a bound.
fn random_place(random: &mut StdRng) -> (String, &'static str, String) {
    let n = random.random_range(0..3);
    let (name, parent, bound) = match random.random_range(0..11) {
        0..3 => (
            "range",
            "r",
            format!("FOR VALUES FROM ({}) TO ({})", 40 + 10 * n, 50 + 10 * n + 5 * (n % 2)),
        ),
        3..6 => ("list", "r_list", format!("FOR VALUES IN ({n}, {})", n + 3)),
        6..9 => ("hash", "r_hash", format!("FOR VALUES WITH (MODULUS 3, REMAINDER {n})")),
        9 => return ("rest".to_owned(), "r", "DEFAULT".to_owned()),
        _ => return ("list_rest".to_owned(), "r_list", "DEFAULT".to_owned()),
    };
    (format!("{name}{n}"), parent, bound)
}

fn random_statement(random: &mut StdRng) -> String {
    let (leaf, parent, bound) = random_place(random);
    let (k, g, v) =
        (random.random_range(0..80), random.random_range(0..7), random.random_range(0..100));
    let table = ["r", "r", parent, &leaf][random.random_range(0..4)];
    let operator = ["=", "<", "<=", ">", ">="][random.random_range(0..5)];
    match random.random_range(0..40) {
        0..12 => format!("INSERT INTO {table} (k, g, v) VALUES ({k}, {g}, {v}) RETURNING k, g"),
        12..15 => format!(
            "INSERT INTO {table} AS t (k, g, v) VALUES ({k}, {g}, {v}) ON CONFLICT (k, g) DO UPDATE SET v = t.v + 1"
        ),
        15..17 => format!("UPDATE {table} SET v = v + 1 WHERE k {operator} {k} AND g <> {g}"),
        17..21 => format!(
            "UPDATE {table} SET k = {k}, g = {g} WHERE (k, g) = (SELECT k, g FROM {table} WHERE k >= {v} / 2 ORDER BY k, g LIMIT 1)"
        ),
        21 => format!("DELETE FROM {table} WHERE k IN ({k}, {v}) AND g {operator} {g} RETURNING v"),
        22..26 => format!(
            "SELECT tableoid::regclass, k, g, v FROM {table} WHERE k {operator} {k} AND {g} {operator} g"
        ),
        26 => format!("TRUNCATE {leaf}"),
        27..29 => format!("ALTER TABLE {parent} DETACH PARTITION {leaf}"),
        29..33 => format!("ALTER TABLE {parent} ATTACH PARTITION {leaf} {bound}"),
        33 if v < 50 => format!("DROP TABLE {leaf}"),
        33 => format!(
            "ALTER TABLE r {}",
            if g < 2 {
                "DETACH PARTITION r_list"
            } else {
                "ATTACH PARTITION r_list FOR VALUES FROM (0) TO (20)"
            }
        ),
        34 => format!("CREATE TABLE {leaf} (v int, g int, k int, PRIMARY KEY (k, g))"),
        _ => format!("CREATE TABLE {leaf} PARTITION OF {parent} {bound}"),
    }
}

#[test]
fn views_and_subscribers_follow_random_writes_and_partition_changes() {
    let (mut server, postgres) = (Server::start(), Postgres::start());
    let random = &mut StdRng::seed_from_u64(
        std::env::var("FRESHET_SEED").map_or(1, |seed| seed.parse().unwrap()),
    );
    let both = &mut [server.connect(), postgres.connect()];
    let view = "VIEW m AS SELECT g, count(*), sum(v) FROM r GROUP BY g";
    both[0].run(&format!("{ROOTS} CREATE MATERIALIZED {view}"));
    both[1].run(&format!("{ROOTS} CREATE {view}"));
    let mut accepted = 0;
    for _ in 0..4 {
        let mut follower = Follower::of(server.endpoint(), "r");
        for _ in 0..400 {
            let statements =
                Vec::from_iter((0..random.random_range(1..3)).map(|_| random_statement(random)));
            let undone = if random.random_ratio(1, 10) { "; ROLLBACK" } else { "" };
            accepted += usize::from(alike(both, &(statements.join("; ") + undone)));
            alike(both, "TABLE m");
        }
        follower.catch_up(&mut both[0]);
        assert_eq!(follower.rows(), both[1].sorted_rows("TABLE r"));
        server.restart();
        both[0] = server.connect();
        for table in both[1].rows("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") {
            assert!(alike(both, &format!("TABLE {table}")));
        }
    }
    assert!(accepted > 400, "only {accepted} transactions were accepted");
}
