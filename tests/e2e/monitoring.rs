//! `/metrics`, and logs as JSON.

use std::collections::BTreeMap;

use freshet_tests::{Http, Server, Sql, eventually};

pub fn samples(http: &Http) -> BTreeMap<String, f64> {
    let reply = http.get("/metrics", &[]);
    assert!(reply.header("content-type").starts_with("text/plain; version=0.0.4"));
    let sample = |line: &str| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        (series.trim_start_matches("freshet_").to_owned(), value.parse().unwrap())
    };
    reply.body.lines().filter(|line| !line.starts_with('#')).map(sample).collect()
}

#[test]
fn metrics_follow_what_the_server_does() {
    let server = Server::start();
    let (http, [client, rival]) =
        (Http::new(server.http_address()), &mut [(); 2].map(|()| server.connect()));
    client.run("CREATE TABLE t AS SELECT generate_series(1, 500) AS k; CREATE VIEW v AS TABLE t; CREATE INDEX \"a\"\"b\\\nc\" ON v (k)");
    let before = samples(&http);
    rival.run("BEGIN; TABLE t");
    (0..5).for_each(|_| client.run("UPDATE t SET k = 0 WHERE k <= 1"));
    assert_eq!(rival.error_state("DELETE FROM t"), "40001");
    let after = samples(&http);
    let growth = |name: &str| after[name] - before[name];
    assert!((1.0..=5.0).contains(&growth("commits_total")) && growth("commit_seconds_sum") > 0.0);
    assert_eq!(growth("commit_seconds_bucket{le=\"+Inf\"}"), growth("commits_total"));
    assert_eq!(
        [growth("conflicts_total"), after["sessions"], after["cluster_up{cluster=\"default\"}"]],
        [1.0, 2.0, 1.0]
    );
    assert!(
        ["disk_used_bytes", "disk_free_bytes", "memory_bytes"].iter().all(|it| after[*it] > 1000.0)
    );

    client.run("CREATE SOURCE s FROM LOAD GENERATOR COUNTER (TICK INTERVAL '10ms')");
    let index = r#"{database="freshet",schema="public",name="a\"b\\\nc",cluster="default"}"#;
    let source = r#"{database="freshet",schema="public",name="s"}"#;
    eventually(|| {
        let now = samples(&http);
        let value = |name: &str, labels: &str| now.get(&format!("{name}{labels}")).copied();
        let has_index =
            value("view_memory_bytes", index)? > 500.0 && value("view_lag_seconds", index)? == 0.0;
        (has_index && value("source_position", source)? > 3.0 && value("source_up", source)? == 1.0)
            .then_some(())
    });
}

#[test]
fn each_line_of_a_json_log_is_an_object() {
    let server = Server::with_flags(&["--log-format", "json", "--password", "root"]);
    assert!(
        server.endpoint().config().user("a\n\"b").password("x").connect(postgres::NoTls).is_err()
    );
    assert!(server.terminate().success());
    let lines: Vec<serde_json::Value> =
        server.log().lines().map(|line| line.parse().unwrap()).collect();
    assert!(lines.iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));
    for message in ["listening", "a password was refused", "stopped"] {
        assert!(lines.iter().any(|line| line["message"] == message), "{lines:?}");
    }
}
