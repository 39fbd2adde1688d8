//! Passwords and TLS.

use std::io::Write;
use std::process::{Command, Stdio};

use freshet_tests::{Http, Server, Sql, SqlError, Wire};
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

#[test]
fn http_uses_the_certificate_and_a_renewed_one_takes_no_restart() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    let write = |name, text: &str| std::fs::write(path(name), text).unwrap();
    let (old, new) = (certificates(), certificates());
    for (name, text) in [("old", &old[0]), ("new", &new[0]), ("crt", &old[1]), ("key", &old[2])] {
        write(name, text);
    }
    let flags = ["--tls-cert", &path("crt"), "--tls-key", &path("key"), "--password", "root"];
    let server = Server::with_flags(&flags);
    // Over HTTP and over SQL.
    let is_trusted_by = |authority| {
        let mut client = Command::new("openssl");
        client.args([
            "s_client",
            "-quiet",
            "-verify_return_error",
            "-verify_hostname",
            "localhost",
        ]);
        client.args(["-CAfile", &path(authority), "-connect", &server.http_address().to_string()]);
        client.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut client = client.spawn().unwrap();
        let request = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
        // It may have given up already.
        let _ = client.stdin.take().unwrap().write_all(request);
        let mut psql = server.endpoint().client_command("psql");
        psql.envs([
            ("PGSSLMODE", "verify-ca"),
            ("PGCHANNELBINDING", "require"),
            ("PGPASSWORD", "root"),
        ]);
        let rows = psql.env("PGSSLROOTCERT", path(authority)).args(["-XAtc", "SELECT 1"]).output();
        let answer = client.wait_with_output().unwrap().stdout;
        [answer.starts_with(b"HTTP/1.1 200"), rows.unwrap().stdout == b"1\n"]
    };
    assert_eq!(["old", "new"].map(is_trusted_by), [[true; 2], [false; 2]]);
    assert!(Http::new(server.http_address()).try_get("/healthz", &[], &[]).is_err());
    write("crt", &new[1]);
    assert_eq!(is_trusted_by("old"), [true; 2]);
    write("key", &new[2]);
    assert_eq!(["old", "new"].map(is_trusted_by), [[false; 2], [true; 2]]);
}

#[test]
fn sockets_that_do_not_log_in_keep_nobody_out() {
    let server = Server::with_flags(&["--max-connections", "2"]);
    let mut earlier = server.connect();
    let mut silent = Vec::from_iter((0..1100).map(|_| Wire::open(server.endpoint())));
    assert_eq!(server.connect().row("SELECT count(*) FROM pg_stat_activity"), "2");
    assert_eq!(earlier.row("SELECT 1"), "1");
    assert_eq!(silent[0].read(), None);
}

#[test]
fn metrics_take_a_login_from_those_who_come_through_a_proxy() {
    let server = Server::start();
    server.connect().run(
        "CREATE USER a PASSWORD 'ſ:'; CREATE USER b; CREATE ROLE c PASSWORD 'p';
         CREATE USER d PASSWORD 'p' VALID UNTIL '2001-01-01'",
    );
    let http = Http::new(server.http_address());
    let status = |path, login: &str| {
        let headers = [("X-Forwarded-For", "192.0.2.1"), ("Authorization", login)];
        let reply = http.try_get(path, &[], &headers).unwrap();
        assert_eq!(reply.body.contains("freshet_"), reply.status == 200 && path == "/metrics");
        reply.status
    };
    // a:ſ:, and a:s:, which is the same after SASLprep.
    for login in ["Basic YTrFvzo=", "basic YTpzOg=="] {
        assert_eq!(status("/metrics", login), 200, "{login}");
    }
    // a:p, b:, c:p, d:p and freshet:.
    for login in ["YTpw", "Yjo=", "Yzpw", "ZDpw", "ZnJlc2hldDo=", "?"] {
        assert_eq!(status("/metrics", &format!("Basic {login}")), 401, "{login}");
    }
    assert_eq!([status("/metrics", ""), status("/healthz", "")], [401, 200]);
    assert_eq!(http.get("/metrics", &[]).status, 200);
}
