//! The programs of `examples/`, started as their README says.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::Command;

use freshet_tests::{Endpoint, Http, Process, Sql, eventually, settings};
use postgres::NoTls;
use rustix::process::Signal;

/// The program reads `input`, and all that it prints is in the log.
fn start(example: &str, input: &str) -> Process {
    let mut shell = Command::new("bash");
    let script = r#"exec tests/clients/.venv/bin/python -B examples/run.py "$0" >&2 <<<"$1""#;
    shell.args(["-c", script, example, input]).current_dir(settings::repository());
    shell.env("FRESHET_BIN", settings::server_binary());
    Process::spawn(shell, Signal::TERM, Some(settings::test_timeout())).unwrap()
}

/// That of the URL in the line that has `label`.
fn address(program: &Process, label: &str) -> SocketAddr {
    let line = program.wait_for_line(label).unwrap();
    line.split(['/', '@']).find_map(|part| part.parse().ok()).expect(&line)
}

/// Asks until the answer is `expected`. It fails once the program has ended.
fn await_reply(http: &Http, path: &str, expected: (u16, &str)) {
    eventually(|| {
        let reply = http.get(path, &[]);
        ((reply.status, reply.body.trim_end()) == expected).then_some(())
    })
}

#[test]
fn the_dashboard_shows_orders_as_text_while_they_come_and_go() {
    let program = start("dashboard", "");
    let http = Http::new(address(&program, "Open http"));
    let mut db = Endpoint { address: address(&program, "Freshet: ") }.connect();
    assert!(http.get("/", &[]).body.contains("/events"));
    assert_eq!(http.get("/schema.sql", &[]).status, 404);

    let request = ureq::get(format!("http://{}/events", http.address)).config().proxy(None);
    let events = BufReader::new(request.build().call().unwrap().into_body().into_reader());
    let mut pages = events.lines().map(Result::unwrap).filter(|it| it.starts_with("data: "));
    assert!(pages.any(|page| page.contains("by region") && page.contains("Best products")));

    db.run("INSERT INTO orders (product, region, amount) VALUES ('<b>', 'North', 1000000)");
    let page = pages.find(|page| page.contains("1,000,000.00")).expect("the order shows");
    assert!(page.contains("<th>&lt;b&gt;<td>") && !page.contains("<b>"), "{page}");
    db.run("DELETE FROM orders WHERE product = '<b>'");
    assert!(pages.any(|page| !page.contains("&lt;b&gt;")));

    program.signal(Signal::TERM);
    assert!(program.wait().unwrap().success(), "{}", program.log());
    assert!(db.try_rows("SELECT 1").is_err(), "the server outlives the example");
}

#[test]
fn permissions_follow_groups_and_folders_through_a_cycle() {
    let conversation = [
        ("can intern roadmap", "yes"),
        ("can intern payroll", "no"),
        ("join engineering backend", "no access has changed"),
        (
            "leave intern backend",
            "- intern loses company\n- intern loses plans\n- intern loses roadmap",
        ),
        (
            "move plans accounts",
            "- backend loses plans\n- backend loses roadmap\n\
             - engineering loses plans\n- engineering loses roadmap\n\
             + auditor gains plans\n+ auditor gains roadmap\n\
             + finance gains plans\n+ finance gains roadmap",
        ),
        // The two groups are members of each other, and must not keep each other's access alive.
        ("unshare company engineering", "- backend loses company\n- engineering loses company"),
        ("share payroll ');--", "+ ');-- gains payroll"),
    ];
    let program = start("permissions", &conversation.map(|(line, _)| line).join("\n"));
    assert!(program.wait().unwrap().success(), "{}", program.log());
    let answers = conversation.map(|(_, answer)| answer).join("\n");
    assert!(program.log().ends_with(&format!("/\n{answers}\n")), "{}", program.log());
}

#[test]
fn the_cache_follows_postgres_and_outlives_its_subscription() {
    let program = start("cache", "");
    let http = Http::new(address(&program, "Read http"));
    let upstream = Endpoint { address: address(&program, "PostgreSQL: ") };
    let mut postgres =
        upstream.config().user("postgres").dbname("postgres").connect(NoTls).unwrap();
    let kettle = r#"{"name": "Kettle", "price": 35.00, "stars": 4.5, "reviews": 2}"#;
    await_reply(&http, "/products/1", (200, kettle));

    postgres.run(
        "INSERT INTO reviews (product, stars) VALUES (1, 3); DELETE FROM products WHERE id = 2",
    );
    let kettle = r#"{"name": "Kettle", "price": 35.00, "stars": 4.0, "reviews": 3}"#;
    await_reply(&http, "/products/1", (200, kettle));
    assert_eq!(http.get("/products/2", &[]).status, 404);

    let mut db = Endpoint { address: address(&program, "Freshet: ") }.connect();
    let end =
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'SUBSCRIBE%'";
    assert_eq!(db.row(end), "t");
    program.wait_for_line("Subscribing again").unwrap();
    postgres.run("DELETE FROM products");
    await_reply(&http, "/products/1", (404, r#"{"error": "no such product"}"#));
}
