//! Views that never converge, or that outgrow their memory.

use freshet_tests::{Server, Sql, eventually};

/// Counts up to the goal, and endlessly if that is negative. Its rows are wide, to fill memory soon.
const COUNTER: &str = "
    CREATE TABLE goal (n int);
    INSERT INTO goal VALUES (3);
    CREATE MATERIALIZED VIEW counter AS
    WITH MUTUALLY RECURSIVE c (i int, pad text) AS (
        SELECT 0, '' UNION SELECT i + 1, repeat('x', 100000) FROM c, goal WHERE i <> n
    )
    SELECT i FROM c;
    CREATE MATERIALIZED VIEW total AS SELECT sum(i) FROM counter;
    CREATE MATERIALIZED VIEW bystander AS SELECT n * 2 FROM goal";

fn read_once_healed(client: &mut postgres::Client, query: &str) -> Vec<String> {
    eventually(|| client.try_rows(query).map_err(|error| assert_eq!(error.state, "53200")).ok())
}

#[test]
fn a_view_over_its_budget_fails_alone_and_heals() {
    let mut server = Server::with_flags(&["--dataflow-memory", "32"]);
    let client = &mut server.connect();
    client.run(COUNTER);
    assert_eq!(client.row("SELECT * FROM total"), "6");

    client.run("UPDATE goal SET n = -1");
    assert_eq!(client.row("SELECT * FROM bystander"), "-2");
    assert_eq!(client.error_state("SELECT * FROM counter"), "53200");
    assert_eq!(client.error_state("SELECT * FROM total"), "53200");
    let suspended = "SELECT objects[1] FROM freshet_catalog.dataflows WHERE error IS NOT NULL";
    assert_eq!(client.sorted_rows(suspended), ["counter", "total"]);

    client.run("UPDATE goal SET n = 4");
    assert_eq!(read_once_healed(client, "SELECT * FROM total"), ["10"]);

    client.run("UPDATE goal SET n = -1");
    assert_eq!(client.error_state("SELECT * FROM total"), "53200");
    client.run("UPDATE goal SET n = 5");
    server.restart();
    assert_eq!(read_once_healed(&mut server.connect(), "SELECT * FROM total"), ["15"]);
}

#[test]
fn a_view_that_never_converges_harms_nothing_else() {
    let mut server = Server::with_workers(2);
    server.connect().run(&COUNTER.replace("100000", "1"));
    for goal in [-1, -2] {
        let client = &mut server.connect();
        client.run(&format!("UPDATE goal SET n = {goal}"));
        assert_eq!(client.row("SELECT * FROM bystander"), (2 * goal).to_string());
        client.run("SET statement_timeout = 100");
        assert_eq!(client.error_state("SELECT * FROM total"), "57014");
        client.run("RESET statement_timeout");

        let token = client.cancel_token();
        std::thread::scope(|scope| {
            let read = scope.spawn(|| client.error_state("SELECT * FROM counter"));
            eventually(|| {
                token.cancel_query(postgres::NoTls).unwrap();
                read.is_finished().then_some(())
            });
            assert_eq!(read.join().unwrap(), "57014");
        });
        server.restart();
    }
    let client = &mut server.connect();
    client.run("DROP MATERIALIZED VIEW counter CASCADE");
    assert_eq!(client.rows("SELECT objects[1] FROM freshet_catalog.dataflows"), ["bystander"]);
}
