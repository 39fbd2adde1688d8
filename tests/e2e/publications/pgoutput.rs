//! The messages themselves, as `pg_recvlogical` gets them.

use std::process::Output;

use freshet_tests::{Server, Sql};

fn receive(server: &Server, user: &str, arguments: &[&str]) -> Output {
    let mut command = server.endpoint().client_command("pg_recvlogical");
    command
        .args(["--dbname", "freshet", "--slot", "s", "--no-loop", "--username", user])
        .args(arguments)
        .output()
        .unwrap()
}

/// All that the slot has, each message as its kind and the values of its rows.
fn messages(server: &Server, user: &str) -> Result<Vec<String>, String> {
    let end = server.connect().row("SELECT pg_current_wal_lsn()");
    let output = receive(
        server,
        user,
        &[
            "--start",
            "--file",
            "-",
            "--endpos",
            &end,
            "-o",
            "proto_version=1",
            "-o",
            "publication_names=p",
        ],
    );
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    freshet_tests::await_rows(
        &mut server.connect(),
        "SELECT active FROM pg_replication_slots",
        &["f"],
    );
    let (rest, mut all) = (&mut &output.stdout[..], Vec::new());
    while let Some(kind) = rest.split_off_first() {
        all.extend(message(*kind, rest));
        assert_eq!(rest.split_off_first(), Some(&b'\n'));
    }
    Ok(all)
}

fn number(rest: &mut &[u8], bytes: usize) -> usize {
    rest.split_off(..bytes).unwrap().iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))
}

fn string(rest: &mut &[u8]) -> String {
    let length = rest.iter().position(|it| *it == 0).unwrap();
    String::from_utf8_lossy(&rest.split_off(..=length).unwrap()[..length]).into()
}

fn message(kind: u8, rest: &mut &[u8]) -> Option<String> {
    let mut text = char::from(kind).to_string();
    match kind {
        b'B' => return rest.split_off(..20).and(None),
        b'C' => _ = rest.split_off(..25),
        b'T' => {
            let relations = number(rest, 4);
            _ = rest.split_off(..1 + 4 * relations);
        }
        b'R' => {
            let (_, _, name, identity) =
                (number(rest, 4), string(rest), string(rest), number(rest, 1) as u8 as char);
            text += &format!(" {name} {identity}");
            for _ in 0..number(rest, 2) {
                let (is_key, name, _) = (number(rest, 1), string(rest), number(rest, 8));
                text += &format!(" {name}{}", "*".repeat(is_key));
            }
        }
        _ => {
            number(rest, 4);
            while rest[0] != b'\n' {
                text += &format!(" {}", number(rest, 1) as u8 as char);
                for _ in 0..number(rest, 2) {
                    let length =
                        if number(rest, 1) == usize::from(b'n') { 0 } else { number(rest, 4) };
                    text +=
                        &format!(":{}", String::from_utf8_lossy(rest.split_off(..length).unwrap()));
                }
            }
        }
    }
    Some(text)
}

fn with_slot(schema: &str) -> Server {
    let server = Server::start();
    server.connect().run(schema);
    assert!(
        receive(&server, "freshet", &["--create-slot", "--plugin", "pgoutput"]).status.success()
    );
    server
}

#[test]
fn each_commit_comes_once_and_keyed_rows_are_updated() {
    let mut server = with_slot(
        "CREATE TABLE t (k int PRIMARY KEY, g text); CREATE TABLE other (n int);
         CREATE MATERIALIZED VIEW v AS SELECT g, count(*) FROM t GROUP BY g; CREATE PUBLICATION p FOR TABLE t, v",
    );
    for sql in [
        "INSERT INTO t VALUES (1, 'a'), (2, 'a')",
        "INSERT INTO other VALUES (1)",
        "UPDATE t SET g = 'b' WHERE k = 2",
    ] {
        server.connect().run(sql);
    }
    let expected = [
        "R t d k* g",
        "I N:1:a",
        "I N:2:a",
        "R v d g* count",
        "I N:a:2",
        "C",
        "U N:2:b",
        "U N:a:1",
        "I N:b:1",
        "C",
    ];
    assert_eq!(messages(&server, "freshet").unwrap(), expected);
    for sql in ["ALTER TABLE t REPLICA IDENTITY FULL", "DELETE FROM t WHERE k = 1", "TRUNCATE t"] {
        server.connect().run(sql);
    }
    server.restart();
    let expected = ["R t f k* g*", "D O:1:a", "R v d g* count", "D K:a:", "C", "T", "D K:b:", "C"];
    assert_eq!(messages(&server, "freshet").unwrap(), expected);
    server
        .connect()
        .run("ALTER PUBLICATION p SET (publish = 'insert'); INSERT INTO t VALUES (5, 'c')");
    server.connect().run("TRUNCATE t");
    assert_eq!(
        messages(&server, "freshet").unwrap(),
        ["R t f k* g*", "I N:5:c", "R v d g* count", "I N:c:1", "C"]
    );
    assert!(receive(&server, "freshet", &["--drop-slot"]).status.success());
}

#[test]
fn privileges_and_policies_hold() {
    let server = with_slot(
        "CREATE TABLE t (k int PRIMARY KEY, tenant text, secret text); CREATE PUBLICATION p FOR TABLE t (k, tenant);
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (tenant = current_user); CREATE ROLE ann LOGIN",
    );
    let client = &mut server.connect();
    client.run("INSERT INTO t VALUES (1, 'ann', 'x'), (2, 'bob', 'y')");
    client.run("UPDATE t SET tenant = 'bob'");
    assert!(
        messages(&server, "ann").unwrap_err().contains("must be superuser or replication role")
    );
    client.run("ALTER ROLE ann REPLICATION");
    assert!(messages(&server, "ann").unwrap_err().contains("permission denied for table t"));
    client.run("GRANT SELECT (k, tenant) ON t TO ann");
    assert_eq!(
        messages(&server, "ann").unwrap(),
        ["R t d k* tenant", "I N:1:ann", "C", "D K:1:", "C"]
    );
    client.run("ALTER POLICY own ON t USING (tenant IN (SELECT 'ann' WHERE now() > '2000-01-01'))");
    assert!(messages(&server, "ann").unwrap_err().contains("depends on more than the row"));
}

#[test]
fn a_slots_snapshot_is_exported_until_the_next_command() {
    let server = Server::start();
    server.connect().run("CREATE TABLE t AS SELECT 1 AS n");
    let port = server.endpoint().address.port();
    let script = format!(
        "CREATE_REPLICATION_SLOT s TEMPORARY LOGICAL pgoutput \\gset
         \\setenv SNAPSHOT :snapshot_name
         \\! psql -XAtq -h 127.0.0.1 -p {port} -U freshet -c 'UPDATE t SET n = 2' -c 'BEGIN ISOLATION LEVEL REPEATABLE READ' -c \"SET TRANSACTION SNAPSHOT '$SNAPSHOT'\" -c 'TABLE t'
         TABLE t;"
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let mut psql = server.endpoint().client_command("psql");
    let output = psql
        .args(["-XAtq", "-d", "dbname=freshet replication=database", "-f"])
        .arg(file.path())
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "1\n2\n", "{output:?}");
    freshet_tests::await_rows(
        &mut server.connect(),
        "SELECT count(*) FROM pg_replication_slots",
        &["0"],
    );
}
