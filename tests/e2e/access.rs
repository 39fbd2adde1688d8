//! Roles and privileges. Those that PostgreSQL has are held against it.

use freshet_tests::{Endpoint, Http, Postgres, Server, Sql, eventually};
use postgres::{Client, NoTls};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::partitions::alike;

fn log_in(endpoint: Endpoint, user: &str) -> Client {
    endpoint.config().user(user).connect(NoTls).unwrap()
}

#[test]
fn statements_are_allowed_described_and_dumped_as_in_postgresql() {
    let (server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    let refused = include_str!("fixtures/access.sql").lines().filter(|sql| !alike(both, sql));
    assert!(refused.count() > 80);

    let described = |endpoint: Endpoint| {
        let commands = "\\du+\n\\dp shop.*\n\\dn+ (shop|cy|interns|public)\n\\ddp\n\\dT+ shop.*\n\\dt shop.*\n\\drds\n";
        let dump = |program, flags: &[&str]| {
            crate::dumps::statements(&crate::dumps::run(endpoint, program, flags))
        };
        let mut lines = Vec::from_iter(endpoint.psql(commands).lines().map(str::to_owned));
        lines.extend(
            [dump("pg_dumpall", &["--roles-only"]), dump("pg_dump", &["--schema-only"])].concat(),
        );
        lines
    };
    let [ours, theirs] = [server.endpoint(), postgres.endpoint()].map(described);
    ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
    assert_eq!(ours.len(), theirs.len());
}

#[test]
fn random_grants_and_revocations_leave_postgresqls_privileges() {
    let (mut server, postgres) = (Server::start(), Postgres::start());
    let both = &mut [server.connect(), postgres.connect()];
    alike(
        both,
        "CREATE ROLE a; CREATE ROLE b; CREATE ROLE c; CREATE ROLE d; CREATE TABLE t (k int); ALTER TABLE t OWNER TO a",
    );
    let (random, roles) = (&mut StdRng::seed_from_u64(3), ["a", "b", "c", "d", "PUBLIC"]);
    let state = "SELECT unnest(relacl) FROM pg_class WHERE relname = 't'";
    for _ in 0..600 {
        // Always down the list: PostgreSQL refuses a circle of grant options, which Freshet need not.
        let by = random.random_range(0..3);
        let (by, to) = (roles[by], roles[random.random_range(by + 1..5)]);
        let what = ["SELECT", "INSERT", "SELECT, DELETE", "ALL"].choose(random).unwrap();
        let sql = match random.random_range(0..7) {
            0 | 1 => format!("GRANT {what} ON t TO {to}"),
            2 | 3 => format!("GRANT {what} ON t TO {to} WITH GRANT OPTION"),
            4 => format!("REVOKE {what} ON t FROM {to}"),
            5 => format!("REVOKE {what} ON t FROM {to} CASCADE"),
            _ => format!("REVOKE GRANT OPTION FOR {what} ON t FROM {to} CASCADE"),
        };
        alike(both, &format!("SET ROLE {by}; {sql}; {state}"));
        alike(
            both,
            &format!("SET ROLE {}; SELECT count(*) FROM t", roles[random.random_range(0..4)]),
        );
    }
    server.restart();
    both[0] = server.connect();
    assert!(alike(both, state));
}

#[test]
fn each_of_freshets_own_statements_takes_its_privilege() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().to_str().unwrap();
    let server = Server::with_flags(&["--file-root", folder, "--backup-dir", folder]);
    let admin = &mut server.connect();
    admin.run(&format!(
        "CREATE USER u; GRANT CREATE ON SCHEMA public TO u; GRANT CREATE ON DATABASE freshet TO u;
         CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE CLUSTER c (WORKERS = 1);
         CREATE MATERIALIZED VIEW m IN CLUSTER c AS TABLE t; CREATE INDEX i ON m (k);
         CREATE SECRET key AS 'k'; CREATE STAGE s URL = 'file://{folder}/s/';
         CREATE CONNECTION aws TO AWS (ACCESS KEY ID 'k', SECRET ACCESS KEY SECRET key, ENDPOINT 'http://127.0.0.1:1');
         CREATE SOURCE counter FROM LOAD GENERATOR COUNTER"
    ));
    let user = &mut log_in(server.endpoint(), "u");
    user.run("CREATE TABLE own (k int); INSERT INTO own VALUES (1); CREATE VIEW peek AS TABLE t");
    let subscribe =
        |what| format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE {what}; FETCH 1 c; COMMIT");
    let connection = "CONNECTION mine TO AWS (ACCESS KEY ID 'k', SECRET ACCESS KEY SECRET key)";
    let cases: &[(&str, &[&str])] = &[
        (&subscribe("t"), &["SELECT ON t"]),
        (&subscribe("m"), &["SELECT ON MATERIALIZED VIEW m"]),
        (&subscribe("peek"), &["SELECT ON t"]),
        (
            &format!("SET LOCAL cluster = c; {}", subscribe("(TABLE t)")),
            &["SELECT ON t", "USAGE ON CLUSTER c"],
        ),
        ("CREATE INDEX ON peek (k)", &["SELECT ON t"]),
        ("CREATE INDEX IN CLUSTER c ON own (k)", &["CREATE ON CLUSTER c"]),
        ("CREATE MATERIALIZED VIEW twin COPY m", &["SELECT ON t"]),
        (
            "CREATE MUTUALLY RECURSIVE MATERIALIZED VIEWS r (k int) AS (TABLE t UNION TABLE r)",
            &["SELECT ON t"],
        ),
        ("COPY CLUSTER c TO c2 INTO SCHEMA green", &["pg_create_cluster", "SELECT ON t"]),
        ("EXPLAIN ANALYZE INDEX i", &["SELECT ON m"]),
        ("COPY INTO @s/out FROM t", &["SELECT ON t", "INSERT ON STAGE s"]),
        ("LIST @s", &["SELECT ON STAGE s"]),
        (
            "DELETE FROM t; COPY INTO t FROM @s PURGE = true",
            &["DELETE ON t", "INSERT ON t", "SELECT ON STAGE s", "DELETE ON STAGE s"],
        ),
        (
            &format!("CREATE STAGE mine URL = 'file://{folder}'"),
            &["pg_read_server_files", "pg_write_server_files"],
        ),
        ("CREATE STAGE bucket URL = 's3://b/' CONNECTION = aws", &["USAGE ON CONNECTION aws"]),
        (&format!("CREATE {connection}"), &["pg_create_connection", "USAGE ON SECRET key"]),
        (
            "CREATE CLUSTER mine (ADDRESSES = ('127.0.0.1:1'), SECRET = key)",
            &["pg_create_cluster", "USAGE ON SECRET key"],
        ),
        ("TABLE counter", &["SELECT ON SOURCE counter"]),
    ];
    let refuses = |user: &mut Client, sql: &str| {
        assert_eq!(user.error_state(sql), "42501", "{sql}");
        user.run("ROLLBACK");
    };
    for (sql, needed) in cases {
        needed.iter().for_each(|it| admin.run(&format!("GRANT {it} TO u")));
        for privilege in *needed {
            admin.run(&format!("REVOKE {privilege} FROM u"));
            refuses(user, sql);
            admin.run(&format!("GRANT {privilege} TO u"));
        }
        user.run(sql);
        needed.iter().for_each(|it| admin.run(&format!("REVOKE {it} FROM u")));
    }
    admin
        .run("GRANT ALL ON t, m, counter TO u; GRANT pg_create_cluster, pg_create_connection TO u");
    for sql in [
        "ALTER CONNECTION mine SET (ENDPOINT 'http://127.0.0.1:2')",
        "ALTER CONNECTION aws SET (ENDPOINT 'http://127.0.0.1:2')",
        "ALTER SECRET key AS 'mine'",
        "ALTER CLUSTER c SET (WORKERS = 2)",
        "ALTER CLUSTER mine SWAP WITH default",
        "ALTER SCHEMA green SWAP WITH public",
        "ALTER MATERIALIZED VIEW m REPLAN",
        "CREATE REPLACEMENT MATERIALIZED VIEW next FOR m AS TABLE t",
        "CREATE INDEX j COPY i",
        "CREATE TABLE numbers FROM SOURCE counter",
        "DROP SECRET key CASCADE",
        "DROP STAGE s",
        "DROP SOURCE counter",
        "DROP CLUSTER c CASCADE",
        "ALTER SYSTEM MIGRATE SOURCES TO TABLES",
        "BACKUP TO 'mine'",
        "SET query_memory_limit = '1TB'",
        "SET subscribe_max_lag = 0",
        "ALTER ROLE u SET query_memory_limit = '1TB'",
    ] {
        refuses(user, sql);
    }
}

#[test]
fn a_revocation_ends_what_would_go_on_reading() {
    let server = Server::with_flags(&["--shape-open", "--shape-role", "u"]);
    let admin = &mut server.connect();
    admin.run(
        "CREATE ROLE readers; CREATE USER u IN ROLE readers; GRANT CREATE ON SCHEMA public TO u;
         CREATE TABLE t (k int PRIMARY KEY, hidden text CHECK (k < 9)); INSERT INTO t VALUES (1, 'treasure');
         GRANT SELECT (k), UPDATE (k) ON t TO readers",
    );
    let [user, subscriber, writer] = &mut [(); 3].map(|()| log_in(server.endpoint(), "u"));
    user.run(
        "CREATE MATERIALIZED VIEW own AS SELECT k FROM t; PREPARE p AS SELECT k FROM t; EXECUTE p",
    );
    let violation = user.batch_execute("UPDATE t SET k = 9").unwrap_err();
    assert_eq!(
        violation.as_db_error().map(|it| (it.code().code(), it.detail())),
        Some(("23514", None))
    );
    assert_eq!(subscriber.rows("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE own; FETCH ALL c").len(), 1);
    writer.run("BEGIN; UPDATE t SET k = 2");
    let http = Http::new(server.http_address());
    let status = |(name, value)| {
        let mut query = vec![("table", "t"), ("offset", "-1"), ("columns", "k")];
        query.retain(|it| it.0 != name);
        http.get("/v1/shape", &[&query[..], &[(name, value)]].concat()).status
    };
    assert_eq!(
        [("columns", "k"), ("columns", "k,hidden"), ("where", "hidden > 'a'")].map(status),
        [200, 403, 403]
    );

    admin.run("REVOKE readers FROM u; INSERT INTO t VALUES (5)");
    assert_eq!(subscriber.error_state("FETCH ALL c"), "42501");
    assert_eq!(writer.error_state("COMMIT"), "40001");
    assert_eq!(["TABLE own", "EXECUTE p"].map(|sql| user.error_state(sql)), ["42501"; 2]);
    assert_eq!([("columns", "k"), ("table", "own")].map(status), [403; 2]);
}

#[test]
fn sessions_see_and_signal_only_their_own_kind() {
    let server = Server::start();
    let admin = &mut server.connect();
    admin.run("CREATE USER a; CREATE USER b; CREATE SECRET s AS 'treasure'");
    let [mut busy, mut same, mut other] =
        ["a", "a", "b"].map(|user| log_in(server.endpoint(), user));
    let (pid, admins) = (
        busy.row("SET application_name = busy; SELECT pg_backend_pid()"),
        admin.row("SELECT pg_backend_pid()"),
    );
    let look = |pid: &str| {
        format!(
            "SELECT usename, application_name, state, query, xact_start <= now() FROM pg_stat_activity WHERE pid = {pid}"
        )
    };
    busy.run("BEGIN; ALTER ROLE a PASSWORD 'treasure'");
    assert_eq!(same.row(&look(&pid)), "a|busy|idle in transaction|ALTER ROLE|t");
    assert_eq!(other.row(&look(&pid)), "a|busy|NULL|<insufficient privilege>|NULL");
    assert!(
        !busy
            .try_rows("ALTER ROLE a PASSWORD 'x' 'treasure'")
            .unwrap_err()
            .message
            .contains("treasure")
    );
    std::thread::scope(|scope| {
        let sleeper = scope.spawn(|| busy.error_state("ROLLBACK; SELECT pg_sleep(600)"));
        eventually(|| {
            (same.row(&look(&pid)) == "a|busy|active|SELECT pg_sleep(600)|t").then_some(())
        });
        assert_eq!(other.error_state(&format!("SELECT pg_cancel_backend({pid})")), "42501");
        assert_eq!(same.row(&format!("SELECT pg_cancel_backend({pid})")), "t");
        assert_eq!(sleeper.join().unwrap(), "57014");
    });
    admin.run("GRANT pg_signal_backend TO b");
    assert_eq!(other.error_state(&format!("SELECT pg_terminate_backend({admins})")), "42501");
    assert_eq!(other.row(&format!("SELECT pg_terminate_backend({pid})")), "t");
    eventually(|| admin.rows(&look(&pid)).is_empty().then_some(()));
}
