//! What is large works, and what is too large fails alone.

mod memory;

use freshet_tests::{Server, Sql, Wire};

fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(", ")
}

#[test]
fn long_lists_wide_tables_and_many_sessions_work() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run(&format!(
        "CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES {}",
        list(100_000, |n| format!("({n})"))
    ));
    let evens = list(100_000, |n| (2 * n).to_string());
    assert_eq!(client.row(&format!("SELECT count(*) FROM t WHERE k IN ({evens})")), "50000");
    let (columns, values) = (list(1600, |n| format!("c{n} int")), list(1600, |n| n.to_string()));
    client.run(&format!("CREATE TABLE wide ({columns}); CREATE MATERIALIZED VIEW m AS TABLE wide; INSERT INTO wide VALUES ({values})"));
    assert_eq!(client.row("TABLE m"), values.replace(", ", "|"));
    assert_eq!(client.error_state("ALTER TABLE wide ADD one_more int"), "54011");

    let sessions = Vec::from_iter((0..1000).map(|_| Wire::connect(server.endpoint())));
    assert_eq!(
        client.row("SELECT count(*) FROM pg_stat_activity"),
        (sessions.len() + 1).to_string()
    );
}

#[test]
fn nothing_that_sessions_ask_takes_the_server_past_its_memory() {
    const MEGABYTES: u64 = 400;
    let server = Server::with_flags(&["--memory", &MEGABYTES.to_string()]);
    let wide = "SELECT n, repeat('x', 100000) || n AS pad FROM generate_series(1, 100000) n";
    let greedy = [
        format!("SELECT {}", list(100, |n| format!("repeat('{}', 100000000)", n % 10))),
        format!("SET temp_file_limit = '200MB'; {wide} ORDER BY pad OFFSET 99999"),
        format!("SET temp_file_limit = '200MB'; SELECT length(string_agg(pad, '')) FROM ({wide}) w GROUP BY n % 1000"),
        format!("BEGIN; DECLARE c SCROLL CURSOR FOR {wide}; MOVE ALL c"),
        format!("SELECT count(*) FROM (VALUES {}) v", "(1),".repeat(3_000_000) + "(1)"),
        "SELECT 1;".repeat(2_000_000),
        " ".repeat(300 << 20),
        "WITH RECURSIVE r (s) AS (SELECT 'x' UNION ALL SELECT s || s FROM r) SELECT count(s) FROM r".to_owned(),
    ];
    let refuse = |sql: &String| {
        let mut wire = Wire::connect(server.endpoint());
        let length = (sql.len() as u32 + 5).to_be_bytes();
        wire.send_bytes(&[b"Q", &length[..], sql.as_bytes(), b"\0X\0\0\0\x04"].concat());
        let answer = wire.read_to_end();
        let is_refusal =
            |it: &String| [" 53200", " 53400", " 54000"].iter().any(|state| it.contains(state));
        assert!(answer.iter().any(is_refusal), "{:?} for {sql:.100}", answer.last());
    };
    for sql in &greedy {
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| refuse(sql)))));
        let peak = server.peak_memory().unwrap_or(0) >> 20;
        assert!(peak < MEGABYTES, "{peak} MB after {sql:.100}");
    }
    let client = &mut server.connect();
    freshet_tests::eventually(|| client.try_rows("SELECT length(repeat('x', 20000000))").ok());
}

#[test]
fn mutated_input_is_refused_or_reads_back() {
    let options = freshet_tests::fuzz::Options { inputs: 1500, seed: 1 };
    assert!(freshet_tests::fuzz::run(&Server::start(), &options).unwrap() > 100);
}
