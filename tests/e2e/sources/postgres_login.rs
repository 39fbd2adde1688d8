//! Passwords and TLS on the way to PostgreSQL.

use std::process::Command;

use freshet_tests::{Replication, Sql, eventually};

use super::postgres::ITEMS;

const PASSWORD: &str = "swordfish-ſ";

/// An authority's certificate, and a certificate for `localhost` with its key.
pub fn certificates() -> [String; 3] {
    let folder = tempfile::tempdir().unwrap();
    for arguments in [
        "-subj /CN=authority -keyout ca.key -out ca.crt",
        "-subj /CN=localhost -keyout server.key -out server.crt -CA ca.crt -CAkey ca.key \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    ] {
        let common = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
        let arguments = common.split(' ').chain(arguments.split_whitespace());
        let output = Command::new("openssl").args(arguments).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    ["ca.crt", "server.crt", "server.key"]
        .map(|name| std::fs::read_to_string(folder.path().join(name)).unwrap())
}

#[test]
fn scram_and_tls_are_checked_and_the_password_shows_nowhere() {
    let mut it = Replication::start(
        &format!(
            "{ITEMS}; CREATE USER reader REPLICATION PASSWORD '{PASSWORD}'; GRANT SELECT ON t TO reader"
        ),
        "",
    );
    let ([authority, certificate, key], [stranger, ..]) = (certificates(), certificates());
    it.postgres.write_file("server.crt", certificate.as_bytes());
    it.postgres.write_file("server.key", key.as_bytes());
    it.postgres.write_file(
        "pg_hba.conf",
        b"host all freshet all trust\nhostssl all reader all scram-sha-256\n",
    );
    it.upstream.run("ALTER SYSTEM SET ssl = on");
    it.restart_postgres();
    it.client.run(&format!(
        "CREATE SECRET right_one AS '{PASSWORD}'; CREATE SECRET wrong_one AS 'swordfish?'"
    ));

    let port = it.postgres.endpoint().address.port();
    let create = |host: &str, secret: &str, mode: &str, authority: &str| {
        format!(
        "CREATE CONNECTION c TO POSTGRES (HOST '{host}', PORT {port}, USER 'reader', DATABASE 'freshet',
             PASSWORD SECRET {secret}, SSL MODE '{mode}', SSL CERTIFICATE AUTHORITY '{authority}');
         CREATE SOURCE safe FROM POSTGRES CONNECTION c (PUBLICATION 'p'); CREATE TABLE t FROM SOURCE safe"
    )
    };
    let mut shown = String::new();
    for (sql, words) in [
        (create("localhost", "wrong_one", "require", &authority), "password authentication failed"),
        (create("localhost", "right_one", "disable", &authority), "no pg_hba.conf entry"),
        (create("localhost", "right_one", "verify-ca", &stranger), "certificate"),
        (create("127.0.0.1", "right_one", "verify-full", &authority), "certificate"),
    ] {
        let error = it.client.try_rows(&sql).unwrap_err();
        assert!(error.message.contains(words), "{error}");
        shown += &format!("{error:?}");
    }
    for (host, mode) in
        [("127.0.0.1", "prefer"), ("127.0.0.1", "verify-ca"), ("localhost", "verify-full")]
    {
        it.client.run(&format!(
            "DROP CONNECTION IF EXISTS c CASCADE; {}",
            create(host, "right_one", mode, &authority)
        ));
        it.change("DELETE FROM t WHERE k = (SELECT min(k) FROM t)", &["t"]);
    }

    it.upstream.run("ALTER USER reader PASSWORD 'swordfish!'; SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'reader'");
    let refused = "SELECT 1 FROM freshet_catalog.sources WHERE status = 'stalled' AND error LIKE '%password%'";
    eventually(|| it.client.rows(refused).pop());
    for sql in [
        "SHOW CREATE CONNECTION c",
        "SHOW CREATE SOURCE safe",
        "TABLE freshet_catalog.sources",
        "TABLE freshet_catalog.objects",
    ] {
        shown += &it.client.rows(sql).concat();
    }
    it.client.run("ALTER SECRET right_one AS 'swordfish!'");
    it.change("DELETE FROM t WHERE k > 50", &["t"]);
    shown += &it.server.log();
    assert!(!shown.contains("swordfish"), "{shown}");
}

#[test]
fn certificates_that_libpq_takes_are_taken() {
    let folder = tempfile::tempdir().unwrap();
    let key = "-nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    for arguments in [
        format!("req -x509 {key} -subj /CN=localhost -keyout own.key -out own.crt"),
        format!("req {key} -subj /CN=127.0.0.1 -keyout old.key -out old.csr"),
        "x509 -req -in old.csr -CA own.crt -CAkey own.key -out old.crt".to_owned(),
    ] {
        let output = Command::new("openssl")
            .args(arguments.split(' '))
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    let mut it = Replication::start(ITEMS, "");
    it.upstream.run("ALTER SYSTEM SET ssl = on");
    let (port, authority) = (it.postgres.endpoint().address.port(), read("own.crt"));
    // One signs itself, and one has no extensions. Both have their host only as the common name.
    for (name, rule, host, other) in [
        ("own", "host", "localhost", "127.0.0.1"),
        ("old", "host", "127.0.0.1", "localhost"),
        ("old", "hostnossl", "", ""),
    ] {
        for ending in ["crt", "key"] {
            it.postgres.write_file(
                &format!("server.{ending}"),
                read(&format!("{name}.{ending}")).as_bytes(),
            );
        }
        it.postgres.write_file("pg_hba.conf", format!("{rule} all all all trust").as_bytes());
        it.restart_postgres();
        let trusting = format!(", SSL CERTIFICATE AUTHORITY '{authority}'");
        let mut cases =
            vec![("localhost", "prefer", "", true), ("localhost", "require", "", rule == "host")];
        if rule == "host" {
            cases.extend([
                (host, "verify-full", &*trusting, true),
                (other, "verify-ca", &trusting, true),
                (other, "verify-full", &trusting, false),
            ]);
        }
        for (host, mode, more, works) in cases {
            let outcome = it.client.try_rows(&format!(
                "BEGIN; CREATE CONNECTION c TO POSTGRES (HOST '{host}', PORT {port}, USER 'freshet', DATABASE 'freshet', SSL MODE '{mode}'{more});
                 CREATE SOURCE safe FROM POSTGRES CONNECTION c (PUBLICATION 'p'); CREATE TABLE t FROM SOURCE safe"
            ));
            it.client.run("ROLLBACK");
            assert_eq!(outcome.is_ok(), works, "{name} {rule} {host} {mode}: {outcome:?}");
        }
    }
}
