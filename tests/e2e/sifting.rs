//! Many views of one table that differ in a constant.

use freshet_tests::{Server, Sql};
use rand::prelude::*;

const VIEWS: i32 = 40;

fn filter(view: i32) -> String {
    match view % 3 {
        0 => format!("g = {view}"),
        1 => format!("g IN ({view}, {view} + 1) AND n = 1.0"),
        _ => format!("g % 20 = {}", view % 20),
    }
}

#[test]
fn each_is_current_whether_a_write_concerns_it_or_not() {
    let mut server = Server::with_workers(2);
    let client = &mut server.connect();
    client
        .run("CREATE TABLE t (g int, n numeric); CREATE TABLE other (k int); CREATE CLUSTER above");
    for view in 0..VIEWS {
        client.run(&format!(
            "CREATE MATERIALIZED VIEW v{view} AS SELECT count(*) FROM (SELECT g FROM t WHERE {} UNION ALL TABLE other) AS q",
            filter(view)
        ));
    }
    client.run("CREATE MATERIALIZED VIEW both_ IN CLUSTER above AS TABLE v0 UNION ALL TABLE v3");
    let random = &mut StdRng::seed_from_u64(1);
    for round in 0..3 {
        let client = &mut server.connect();
        for _ in 0..150 {
            let (g, view) = (random.random_range(0..VIEWS), random.random_range(0..VIEWS));
            client.run(&match random.random_range(0..30) {
                0 => "INSERT INTO t SELECT n % 50, 1 FROM generate_series(1, 1000) AS n".to_owned(),
                1 => "TRUNCATE t".to_owned(),
                2 => "INSERT INTO other VALUES (1)".to_owned(),
                3..8 => format!("UPDATE t SET g = {view} WHERE g = {g}"),
                8..12 => format!("DELETE FROM t WHERE g = {g}"),
                _ => format!("INSERT INTO t VALUES ({g}, 1.00), (NULL, 2)"),
            });
            let count = |view| {
                format!(
                    "(SELECT count(*) FROM t WHERE {}) + (SELECT count(*) FROM other)",
                    filter(view)
                )
            };
            let check = format!(
                "SELECT (TABLE v{view}) = {}, (TABLE v{g}) = {}, (SELECT sum(count) FROM both_) = {} + {}",
                count(view),
                count(g),
                count(0),
                count(3)
            );
            assert_eq!(client.row(&check), "t|t|t");
        }
        client.run(&format!("ALTER TABLE t ADD c{round} int; INSERT INTO t VALUES (0, 1)"));
        server.restart();
    }
}

#[test]
fn subscribers_hear_of_their_own_rows_and_of_progress() {
    let server = Server::start();
    let client = &mut server.connect();
    client.run("CREATE TABLE t (g int)");
    let mut subscribers = Vec::from_iter((0..20).map(|g| {
        let mut subscriber = server.connect();
        subscriber.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE (SELECT g FROM t WHERE g = {g}); FETCH ALL c WITH (timeout = '0s')"));
        subscriber
    }));
    for (g, subscriber) in subscribers.iter_mut().enumerate() {
        client.run(&format!("INSERT INTO t VALUES ({g})"));
        assert!(subscriber.row("FETCH 1 c").ends_with(&format!("|1|{g}")));
    }
    let now = client.row("SELECT (extract(epoch FROM mz_now()) * 1000000)::bigint + 200000");
    assert_eq!(
        client.rows(&format!("SUBSCRIBE (SELECT g FROM t WHERE g = 3) UP TO {now}")).len(),
        1
    );
}
