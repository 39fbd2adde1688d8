//! Passwords and TLS.

use freshet_tests::{Server, Sql, SqlError, Wire};
use postgres::{Client, NoTls};

use crate::sources::postgres_login::certificates;

fn log_in(server: &Server, user: &str, password: &str) -> Result<Client, String> {
    let client = server.endpoint().config().user(user).password(password).connect(NoTls);
    client.map_err(|error| SqlError::from(error).state)
}

#[test]
fn a_role_is_let_in_by_its_password_and_within_its_limits() {
    let mut server = Server::start();
    server.connect().run(
        "CREATE USER a PASSWORD 'ſesame'; CREATE USER trusted; CREATE ROLE closed PASSWORD 'p';
         CREATE USER expired PASSWORD 'p' VALID UNTIL '2001-01-01'; CREATE USER one PASSWORD 'p' CONNECTION LIMIT 1;
         ALTER ROLE a SET query_memory_limit = '4GB'",
    );
    let refusal =
        |server: &Server, user, password| log_in(server, user, password).err().unwrap_or_default();
    let first = log_in(&server, "one", "p").unwrap();
    for (user, password, state) in [
        ("a", "ſesame", ""),
        ("a", "other", "28P01"),
        ("trusted", "", ""),
        ("closed", "p", "28000"),
        ("expired", "p", "28P01"),
        ("one", "p", "53300"),
    ] {
        assert_eq!(refusal(&server, user, password), state, "{user}");
    }
    drop(first);
    let own = &mut log_in(&server, "a", "ſesame").unwrap();
    assert_eq!(own.row("SHOW query_memory_limit"), "4GB");
    own.run(
        "SET query_memory_limit = '1MB'; RESET query_memory_limit; ALTER ROLE a PASSWORD 'new'",
    );
    server
        .connect()
        .run("ALTER ROLE freshet PASSWORD 'root'; REVOKE CONNECT ON DATABASE freshet FROM PUBLIC");
    assert!(!server.log().contains("sesame"));

    server.restart();
    for (user, password, state) in [
        ("freshet", "root", ""),
        ("freshet", "", "28P01"),
        ("trusted", "", "28P01"),
        ("nobody", "p", "28P01"),
        ("a", "ſesame", "28P01"),
        ("a", "new", "42501"),
    ] {
        assert_eq!(refusal(&server, user, password), state, "{user}");
    }
    let stored = log_in(&server, "freshet", "root")
        .unwrap()
        .row("SELECT rolpassword FROM pg_authid WHERE rolname = 'a'");
    assert!(stored.starts_with("SCRAM-SHA-256$4096:"), "{stored}");
    assert_eq!(refusal(&server, "a", &stored), "28P01");
}

#[test]
fn a_failed_or_unfinished_login_can_do_nothing() {
    let server = Server::with_flags(&["--password", "root", "--login-timeout", "1"]);
    let first = |flag: &str| {
        let message = format!("{flag},,n=,r=abc");
        format!("Raw p SCRAM-SHA-256\\x00\\x00\\x00\\x00\\x{:02x}{message}", message.len())
    };
    let wrong_proof = format!("{}\nRaw p c=biws,r=abc,p={}=", first("n"), "A".repeat(43));
    let deed = "Query CREATE TABLE intruder ()";
    for (script, state) in [
        (deed.to_owned(), "08P01"),
        (format!("{}\n{deed}", first("n")), "08P01"),
        (format!("{}\n{deed}", first("p=tls-server-end-point")), "08P01"),
        (format!("{wrong_proof}\n{deed}"), "08P01"),
        (format!("Raw p root\\x00\n{deed}"), "08P01"),
        (format!("Raw p \n{deed}"), "08P01"),
        (first("n"), "57014"),
    ] {
        let mut wire = Wire::open(server.endpoint());
        wire.send_packet(3 << 16, b"user\0freshet\0\0");
        assert!(wire.read().unwrap().contains("SCRAM-SHA-256"));
        wire.send(&script);
        let answers = wire.read_to_end();
        assert!(
            answers.last().unwrap().starts_with(&format!("FATAL {state}")),
            "{script}: {answers:?}"
        );
        assert!(
            answers
                .iter()
                .all(|it| it.starts_with("FATAL") || it.starts_with("R \\x00\\x00\\x00\\x0b")),
            "{answers:?}"
        );
    }
    assert_eq!(Wire::open(server.endpoint()).read(), None);
    let client = &mut log_in(&server, "freshet", "root").unwrap();
    assert_eq!(
        client.row("SELECT to_regclass('intruder'), count(*) FROM pg_stat_activity"),
        "NULL|1"
    );
}

#[test]
fn psql_verifies_the_certificate_and_binds_its_login_to_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let ([authority, certificate, key], [stranger, _, other_key]) =
        (certificates(), certificates());
    let files = [
        ("ca", authority),
        ("crt", certificate),
        ("key", key),
        ("stranger", stranger),
        ("other", other_key),
    ];
    for (name, text) in files.into_iter().chain([("password", "root\r\n \n".to_owned())]) {
        std::fs::write(path(name), text).unwrap();
    }
    let flags = [
        "--tls-cert",
        &path("crt"),
        "--tls-key",
        &path("key"),
        "--password-file",
        &path("password"),
    ];
    let server = Server::with_flags(&flags);
    let psql = |authority: &str, password: &str, sql: &str| {
        let mut command = server.endpoint().client_command("psql");
        command.envs([
            ("PGHOST", "localhost"),
            ("PGHOSTADDR", "127.0.0.1"),
            ("PGPASSWORD", password),
        ]);
        command.envs([("PGSSLMODE", "verify-full"), ("PGCHANNELBINDING", "require")]);
        let output =
            command.env("PGSSLROOTCERT", path(authority)).args(["-XAtc", sql]).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert_eq!(psql("ca", "root", "SELECT ssl, version FROM pg_stat_ssl"), "t|TLSv1.3\n");
    let long = "é".repeat(50_000);
    assert_eq!(psql("ca", "root", &format!("SELECT repeat('{long}', 40)")), long.repeat(40) + "\n");
    assert!(psql("ca", "wrong", "SELECT 1").contains("password authentication failed"));
    assert!(psql("stranger", "root", "SELECT 1").contains("certificate verify failed"));

    let mut wire = Wire::open(server.endpoint());
    wire.send_bytes(b"\0\0\0\x08\x04\xd2\x16\x2fsmuggled");
    assert!(wire.read().unwrap().contains("unencrypted data"));
    let refusal = Server::refusal_of(
        &folder.path().join("data"),
        &["--tls-cert", &path("crt"), "--tls-key", &path("other")],
    );
    assert!(refusal.contains("--tls-key"), "{refusal}");
}

#[test]
fn listening_elsewhere_takes_a_password() {
    let folder = tempfile::tempdir().unwrap();
    // It is refused before anything is bound.
    let refusal = Server::refusal_of(folder.path(), &["--listen", "0.0.0.0:0"]);
    assert!(
        refusal.contains("without a password") && refusal.contains("--trust-network"),
        "{refusal}"
    );
}
