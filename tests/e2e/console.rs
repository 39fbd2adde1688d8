//! SQL over HTTP, and the console in Chromium. The browser's own tests are in `tests/clients`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use freshet_tests::{Http, Server, Sql, await_rows, settings};
use rdkafka::mocking::MockCluster;
use serde_json::{Value, json};

const STREAM: (&str, &str) = ("Accept", "application/x-ndjson");
/// `freshet:root`, `ada:pässword` and `ada:wrong`.
const AS_ROOT: (&str, &str) = ("Authorization", "Basic ZnJlc2hldDpyb290");
const AS_ADA: (&str, &str) = ("Authorization", "Basic YWRhOnDDpHNzd29yZA==");
const AS_IMPOSTOR: (&str, &str) = ("Authorization", "Basic YWRhOndyb25n");
const SESSIONS: &str = "SELECT state FROM pg_stat_activity WHERE pid <> pg_backend_pid()";

type Headers<'a> = &'a [(&'a str, &'a str)];

/// Sends a request in which `headers` replace the usual ones. In HTTP/1.0, a stream has no chunks.
fn send(server: &Server, headers: Headers, body: &str) -> BufReader<TcpStream> {
    let (host, length) = (server.http_address().to_string(), body.len().to_string());
    let usual =
        [("Host", &*host), ("Content-Type", "application/json"), ("Content-Length", &length)];
    let kept = usual.iter().filter(|(name, _)| headers.iter().all(|it| it.0 != *name));
    let head = String::from_iter(kept.chain(headers).map(|(name, it)| format!("{name}: {it}\r\n")));
    let mut socket = TcpStream::connect(server.http_address()).unwrap();
    // In one write, since a refusal may close the connection as soon as it has the head.
    socket.write_all(format!("POST /v1/sql HTTP/1.0\r\n{head}\r\n{body}").as_bytes()).unwrap();
    BufReader::new(socket)
}

/// The status, and the lines of the body.
fn receive(answer: BufReader<TcpStream>) -> (u16, impl Iterator<Item = Value> + use<>) {
    let mut lines = answer.lines().map(Result::unwrap);
    let status = lines.next().unwrap().split(' ').nth(1).unwrap().parse().unwrap();
    (status, lines.skip_while(|line| !line.is_empty()).skip(1).map(|line| line.parse().unwrap()))
}

fn post(server: &Server, headers: Headers, body: Value) -> (u16, Value) {
    let (status, mut lines) = receive(send(server, headers, &body.to_string()));
    (status, lines.next().unwrap())
}

/// The status and the SQLSTATE, as in `400 42601`.
fn summary((status, answer): (u16, Value)) -> String {
    format!("{status} {}", answer["error"]["code"].as_str().unwrap_or("ok"))
}

fn outcome(server: &Server, headers: Headers, sql: &str) -> String {
    summary(post(server, headers, json!({ "sql": sql })))
}

/// The events after the first, and the process id that it has.
fn stream(server: &Server, sql: &str) -> (impl Iterator<Item = Value> + use<>, Value) {
    let (status, mut events) = receive(send(server, &[STREAM], &json!({ "sql": sql }).to_string()));
    let pid = events.next().unwrap()["pid"].take();
    assert!(status == 200 && pid.is_i64());
    (events, pid)
}

#[test]
fn the_examples_of_the_reference_give_what_it_shows() {
    let server = Server::start();
    let page = std::fs::read_to_string(settings::repository().join("docs/reference/http.md"));
    let page = page.unwrap().replace("127.0.0.1:6876", &server.http_address().to_string());
    let blocks = page.split("```console").skip(1).map(|it| it.split("\n```").next().unwrap());
    let examples = Vec::from_iter(blocks.flat_map(|block| block.split("\n$ ").skip(1)));
    assert_eq!(examples.len(), page.matches("$ curl").count());
    // A subscription's time and the process id vary.
    let steady = |line: &str| {
        let mut value: Value = line.parse().unwrap();
        ["/pid", "/row/0"].into_iter().for_each(|at| _ = value.pointer_mut(at).map(Value::take));
        value
    };
    for example in examples {
        let (command, shown) = example.split_once('\n').unwrap();
        let mut shell = server.endpoint().client_command("sh");
        shell.args(["-c", &format!("exec {command} --silent")]).stdout(Stdio::piped());
        let mut curl = shell.spawn().expect("curl starts");
        let lines = BufReader::new(curl.stdout.take().unwrap()).lines().take(shown.lines().count());
        let printed = Vec::from_iter(lines.map(|line| steady(&line.unwrap())));
        curl.kill().unwrap();
        curl.wait().unwrap();
        assert_eq!(printed, Vec::from_iter(shown.lines().map(steady)), "{command}");
    }
}

#[test]
fn values_and_settings_arrive_as_they_are() {
    let server = Server::start();
    let hostile = "'); DROP TABLE t; -- \"\n\\ é😀";
    let request = json!({
        "sql": "SELECT $1::text, $2::int8, $3::bool, $4::jsonb, $5::int, $6::int[], current_database(), 'epoch'::timestamptz",
        "params": [hostile, i64::MAX, true, {"a": [1]}, null, "{1,2}"],
        "database": "postgres",
        "settings": {"TimeZone": "Europe/Oslo", "statement_timeout": 100_000},
    });
    assert_eq!(
        post(&server, &[], request).1["results"][0]["rows"],
        json!([[
            hostile,
            "9223372036854775807",
            "t",
            "{\"a\": [1]}",
            null,
            "{1,2}",
            "postgres",
            "1970-01-01 01:00:00+01"
        ]])
    );
    let sql = "DROP TABLE IF EXISTS t; COPY (VALUES (1, 'a,b')) TO STDOUT (FORMAT csv); SELECT 1 WHERE false";
    let (_, answer) = post(&server, &[], json!({ "sql": sql }));
    assert_eq!(answer["notices"][0]["message"], "table \"t\" does not exist, skipping");
    assert_eq!(answer["results"][0], json!({"tag": "DROP TABLE"}));
    assert_eq!(answer["results"][1]["rows"], json!([["1,\"a,b\""]]));
    assert_eq!(answer["results"][2]["rows"], json!([]));
}

#[test]
fn a_request_that_fails_leaves_nothing_behind() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int PRIMARY KEY)");
    for (sql, expected) in [
        ("INSERT INTO t VALUES (1); INSERT INTO t VALUES (1)", "400 23505"),
        ("BEGIN; INSERT INTO t VALUES (2)", "400 25001"),
        ("INSERT INTO t VALUES (3); COPY t FROM STDIN", "400 0A000"),
        ("SUBSCRIBE t", "400 0A000"),
        (
            "INSERT INTO t SELECT generate_series(1, 100) RETURNING repeat('x', 1000000)",
            "400 54000",
        ),
        (
            "INSERT INTO t VALUES (4); SELECT pg_terminate_backend(pg_backend_pid()), pg_sleep(60)",
            "503 57P01",
        ),
        ("BEGIN; INSERT INTO t VALUES (5); COMMIT; SELECT 1 / 0", "400 22012"),
        ("", "200 ok"),
    ] {
        assert_eq!(outcome(&server, &[], sql), expected, "{sql}");
    }
    assert_eq!(client.rows("TABLE t"), ["5"]);
}

#[test]
fn a_statement_that_is_run_again_after_a_conflict_is_answered_once() {
    let server = Server::start();
    let [client, watcher] = &mut [(); 2].map(|()| server.connect());
    client.run("CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)");
    client.run("BEGIN; UPDATE t SET n = 10");
    let (events, _) = stream(&server, "SELECT n FROM t; UPDATE t SET n = n + 1 RETURNING n");
    await_rows(watcher, "SELECT count(*) FROM pg_locks WHERE NOT granted", &["1"]);
    client.run("COMMIT");
    let rows = Vec::from_iter(events.filter_map(|event| event.get("row").cloned()));
    assert_eq!(rows, [json!(["10"]), json!(["11"])]);
}

#[test]
fn a_malformed_request_is_told_what_is_wrong() {
    let server = Server::start();
    for (body, expected) in [
        (json!(["SELECT 1"]), "400 08P01"),
        (json!({}), "400 08P01"),
        (json!({"sql": "SELECT 1", "parameters": []}), "400 08P01"),
        (json!({"sql": "SELECT 1", "settings": []}), "400 08P01"),
        (json!({"sql": "SELECT $1", "params": "1"}), "400 08P01"),
        (json!({"sql": "SELECT $1", "params": []}), "400 08P01"),
        (json!({"sql": "SELECT $1", "params": vec![0; 65_536]}), "400 54000"),
        (json!({"sql": "SELECT $1::int", "params": ["one"]}), "400 22P02"),
        (json!({"sql": "SELECT 1; SELECT 2", "params": []}), "400 42601"),
        (json!({"sql": "SELECT '\0'"}), "400 22021"),
        (json!({"sql": "SELECT 1", "database": "none"}), "400 3D000"),
        (json!({"sql": "SELECT 1", "settings": {"none": "1"}}), "400 42704"),
    ] {
        assert_eq!(summary(post(&server, &[], body.clone())), expected, "{:.80}", body.to_string());
    }
    assert_eq!(receive(send(&server, &[], &"[".repeat(100_000))).0, 400);
    // It is refused before its body is sent.
    assert_eq!(receive(send(&server, &[("Content-Length", "16777217")], "")).0, 413);
}

#[test]
fn a_subscription_streams_until_it_is_cancelled_or_its_client_leaves() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int)");
    let (mut events, pid) = stream(&server, "SUBSCRIBE t");
    assert_eq!(events.next().unwrap()["columns"][2], json!({"name": "k", "type": "integer"}));
    for (sql, diff) in [("INSERT INTO t VALUES (7)", "1"), ("DELETE FROM t", "-1")] {
        client.run(sql);
        assert_eq!(events.next().unwrap()["row"].as_array().unwrap()[1..], [diff, "7"]);
    }
    client.run(&format!("SELECT pg_cancel_backend({pid})"));
    assert_eq!(events.next().unwrap()["error"]["code"], "57014");
    assert_eq!(Vec::from_iter(events), [json!({"done": true})]);

    for (headers, sql) in [(&[STREAM][..], "SUBSCRIBE t"), (&[], "SELECT pg_sleep(1000)")] {
        let connection = send(&server, headers, &json!({ "sql": sql }).to_string());
        await_rows(client, SESSIONS, &["active"]);
        drop(connection);
        await_rows(client, SESSIONS, &[""; 0]);
    }
}

#[test]
fn a_client_that_does_not_read_holds_up_neither_others_nor_a_shutdown() {
    let server = Server::with_flags(&["--max-connections", "2"]);
    let endless = "SELECT repeat('x', 100000) FROM generate_series(1, 10000000)";
    let (mut unread, _) = stream(&server, endless);
    assert!(unread.any(|event| event["row"].is_array()));
    assert_eq!(outcome(&server, &[], "SELECT 1"), "200 ok");
    let _last_place = server.connect();
    assert_eq!(outcome(&server, &[], "SELECT 1"), "503 53300");
    assert!(server.terminate().success());
    assert!(!server.log().contains("did not end in time"));
}

#[test]
fn a_request_logs_in_by_the_rules_of_the_sql_port() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (k int)");
    assert_eq!(outcome(&server, &[AS_ADA], "SELECT 1"), "401 28000");
    assert_eq!(outcome(&server, &[("X-Forwarded-For", "192.0.2.1")], "SELECT 1"), "401 28P01");
    assert_eq!(outcome(&server, &[("Authorization", "Bearer x")], "SELECT 1"), "401 28000");
    client.run("CREATE USER ada PASSWORD 'pässword'");
    assert_eq!(outcome(&server, &[AS_IMPOSTOR, STREAM], "SELECT 1"), "401 28P01");
    assert_eq!(outcome(&server, &[AS_ADA], "SELECT 1"), "200 ok");
    assert_eq!(outcome(&server, &[AS_ADA], "TABLE t"), "403 42501");
    let as_superuser = json!({"sql": "TABLE t", "settings": {"role": "freshet"}});
    assert_ne!(post(&server, &[AS_ADA], as_superuser).0, 200);
    client.run("ALTER ROLE ada NOLOGIN; ALTER ROLE freshet PASSWORD 'root'");
    assert_eq!(outcome(&server, &[AS_ADA, STREAM], "SELECT 1"), "401 28000");
    assert_eq!(outcome(&server, &[], "SELECT 1"), "401 28P01");
    assert_eq!(outcome(&server, &[AS_ROOT, ("Via", "1.1 proxy")], "TABLE t"), "200 ok");
}

#[test]
fn only_the_servers_own_origin_and_names_are_served() {
    let mut server = Server::with_flags(&["--http-host", "db.example.com,other"]);
    let own = format!("http://{}", server.http_address());
    let cases: [(Headers, &str); 13] = [
        (&[("Origin", &own), ("Sec-Fetch-Site", "same-origin")], "200 ok"),
        (&[("Host", "localhost:1"), ("Origin", "http://localhost:1")], "200 ok"),
        (&[("Host", "[::1]:1")], "200 ok"),
        (&[("Host", "DB.example.com"), ("Origin", "https://db.example.com")], "200 ok"),
        (&[("Content-Type", "application/json; charset=utf-8")], "200 ok"),
        (&[("Origin", "http://elsewhere.example")], "403 42501"),
        (&[("Origin", "http://127.0.0.1:1")], "403 42501"),
        (&[("Origin", "null")], "403 42501"),
        (&[("Sec-Fetch-Site", "same-site")], "403 42501"),
        (&[("Host", "rebound.example"), ("Origin", "http://rebound.example")], "403 42501"),
        (&[("Host", "localhost.example")], "403 42501"),
        (&[("Content-Type", "text/plain")], "415 08P01"),
        (&[("Content-Type", "text/plain; a=b,application/json")], "415 08P01"),
    ];
    for (headers, expected) in cases {
        assert_eq!(outcome(&server, headers, "SELECT 1"), expected, "{headers:?}");
    }
    let http = Http::new(server.http_address());
    let page = http.get("/", &[]);
    for directive in ["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"] {
        assert!(page.header("content-security-policy").contains(directive));
    }
    assert_eq!(http.try_get("/", &[], &[("Host", "rebound.example")]).unwrap().status, 403);
    assert!(server.terminate().success());
    assert!(server.log().contains(&format!("the console is at {own}/")));

    server.restart_with_flags(&["--no-http-sql"]);
    let mut answer = String::new();
    send(&server, &[], "").read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 404"), "{answer}");
    let http = Http::new(server.http_address());
    assert_eq!(["/", "/healthz"].map(|path| http.get(path, &[]).status), [404, 200]);
}

#[test]
fn the_catalog_has_dependencies_and_the_servers_figures() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE p (k int) PARTITION BY LIST (k); CREATE TABLE p1 PARTITION OF p DEFAULT;
         CREATE VIEW v AS TABLE p; CREATE INDEX i ON v (k); CREATE MATERIALIZED VIEW m AS TABLE v",
    );
    let edges = "SELECT input.name, reader.name FROM freshet_catalog.dependencies d
        JOIN freshet_catalog.objects reader USING (id) JOIN freshet_catalog.objects input ON input.id = depends_on";
    assert_eq!(client.sorted_rows(edges), ["p1|p", "p|v", "v|i", "v|m"]);
    let commits = |client: &mut postgres::Client| -> i64 {
        client.row("SELECT commits FROM freshet_catalog.health").parse().unwrap()
    };
    let before = commits(client);
    client.run("INSERT INTO p VALUES (1)");
    assert!(commits(client) > before);
    let figures = format!(
        "SELECT storage_up, least(memory_bytes, disk_used_bytes, disk_free_bytes, commit_seconds) > 0,
                (SELECT sum(commits) > {before} AND max(up_to_seconds) = 'Infinity' FROM freshet_catalog.commit_latencies)
         FROM freshet_catalog.health"
    );
    assert_eq!(client.row(&figures), "t|t|t");
}

fn in_chromium(subject: &str, prepare: impl FnOnce(&mut Command)) {
    let (server, home) = (Server::start(), tempfile::tempdir().unwrap());
    let clients = settings::repository().join("tests/clients");
    let mut node = server.endpoint().client_command("node");
    node.env("HTTP_PORT", server.http_address().port().to_string()).env("HOME", home.path());
    node.env("CHROMIUM", clients.join("chromium"));
    prepare(node.arg(clients.join(format!("node/console/{subject}.test.js"))));
    let output = node.output().expect("node starts (`make setup` installs it)");
    let printed = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&printed));
}

#[test]
fn the_console_runs_sql_and_follows_results() {
    in_chromium("sql", |_| {});
}

#[test]
fn the_console_shows_objects_and_health() {
    let broker = MockCluster::new(1).unwrap();
    broker.create_topic("totals", 1, 1).unwrap();
    in_chromium("screens", |node| _ = node.env("BROKER", broker.bootstrap_servers()));
}

#[test]
fn a_port_that_serves_shapes_trusts_no_local_client() {
    let status = |flags: &[&str]| {
        let server = Server::with_flags(flags);
        let headers = [("content-type", "application/json")];
        freshet_tests::Http::new(server.http_address())
            .post("/v1/sql", &headers, br#"{"sql": "SELECT 1"}"#)
            .unwrap()
    };
    assert_eq!([status(&[]), status(&["--shape-open", "--shape-role", "freshet"])], [200, 401]);
}
