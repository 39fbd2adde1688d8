//! Where cursors go beyond PostgreSQL's, or meet their limits. `conversations` has the rest.

use freshet_tests::{Server, Sql};

#[test]
fn a_cursor_keeps_only_so_much_to_go_back() {
    const LARGE: &str = "SELECT n, repeat('x', 1000) FROM generate_series(1, 6000) n";
    let server = Server::start();
    let mut client = server.connect();
    client.run(&format!("BEGIN; DECLARE s SCROLL CURSOR FOR {LARGE}; MOVE LAST s"));
    assert!(client.row("FETCH FIRST s").starts_with("1|"));
    client.run(&format!("DECLARE c CURSOR FOR {LARGE}; MOVE 5000 c"));
    assert!(client.row("FETCH c").starts_with("5001|"));
    assert_eq!(client.error_state("FETCH PRIOR c"), "55000");
    client.run("ROLLBACK; SET query_memory_limit = '1MB'");
    let scroll = format!("DECLARE s SCROLL CURSOR FOR {LARGE}; MOVE LAST s");
    assert_eq!(client.error_state(&scroll), "53200");
}

#[test]
fn a_held_cursor_follows_a_subscription_between_transactions() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int)");
    client.run("DECLARE c CURSOR WITH HOLD FOR SUBSCRIBE (SELECT n * 2 FROM t)");
    for n in 1..4 {
        client.run(&format!("INSERT INTO t VALUES ({n})"));
        assert!(client.row("FETCH ALL c").ends_with(&format!("|1|{}", n * 2)));
    }
    assert_eq!(client.error_state("FETCH PRIOR c"), "55000");
    assert_eq!(client.error_state("DECLARE s SCROLL CURSOR WITH HOLD FOR SUBSCRIBE t"), "0A000");
}
