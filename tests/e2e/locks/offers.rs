//! A hot row goes on to its next writer before the sync, and nobody can tell.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use freshet_tests::fault::{Disk, Fault};
use freshet_tests::{Server, Sql};

use crate::concurrency::together;

const TABLES: &str = "
    CREATE TABLE counter (k int PRIMARY KEY, n int CHECK (n >= 0)); INSERT INTO counter VALUES (1, 0);
    CREATE TABLE log (n int);
    CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM counter";
const BUMP: &str = "UPDATE counter SET n = n + 1 WHERE k = 1";
const READ: &str = "SELECT n FROM counter WHERE k = 1";

#[test]
fn every_kind_of_writer_builds_on_the_last_commit() {
    for level in ["SERIALIZABLE", "READ COMMITTED"] {
        let server = Server::start();
        server.connect().run(TABLES);
        let (seen, added) = (Mutex::new(Vec::new()), AtomicI64::new(0));
        together(&server, 8, |number, client| {
            client.run(&format!("SET default_transaction_isolation = '{level}'"));
            for round in 0..140 {
                client.run("BEGIN");
                let own_value = match (number + round) % 7 {
                    0 => Some(client.row(&format!("{BUMP} RETURNING n"))),
                    1 => {
                        client.run(&format!("{READ} FOR UPDATE"));
                        client.run(BUMP);
                        Some(client.row(READ))
                    }
                    2 => {
                        client.run(BUMP);
                        let own = client.row(READ);
                        assert_eq!(client.row("TABLE total"), own);
                        assert_eq!(client.row("SELECT count(*) + 1 FROM log"), own);
                        Some(own)
                    }
                    3 => {
                        ["SAVEPOINT s", BUMP, "ROLLBACK TO s", BUMP]
                            .into_iter()
                            .for_each(|sql| client.run(sql));
                        None
                    }
                    4 => {
                        [BUMP, "ROLLBACK"].into_iter().for_each(|sql| client.run(sql));
                        continue;
                    }
                    _ => {
                        client.run(BUMP);
                        None
                    }
                };
                ["INSERT INTO log VALUES (1)", "COMMIT"]
                    .into_iter()
                    .for_each(|sql| client.run(sql));
                seen.lock().unwrap().extend(own_value);
                added.fetch_add(1, Ordering::Relaxed);
            }
        });
        let (mut seen, added) = (seen.into_inner().unwrap(), added.into_inner());
        let all = "SELECT n, (TABLE total), (SELECT count(*) FROM log) FROM counter";
        assert_eq!(server.connect().row(all), format!("{added}|{added}|{added}"), "{level}");
        seen.sort();
        assert!(seen.windows(2).all(|pair| pair[0] != pair[1]), "{level}: a value came up twice");
    }
}

#[test]
fn a_check_and_a_condition_see_the_last_commit() {
    let server = Server::start();
    server.connect().run(&format!("{TABLES}; INSERT INTO counter VALUES (2, 300), (3, 300)"));
    let taken = [AtomicI64::new(0), AtomicI64::new(0)];
    together(&server, 8, |_, client| {
        for _ in 0..60 {
            match client.try_rows("UPDATE counter SET n = n - 1 WHERE k = 2") {
                Ok(_) => drop(taken[0].fetch_add(1, Ordering::Relaxed)),
                Err(error) => assert_eq!(error.state, "23514"),
            }
            let count = client.execute("UPDATE counter SET n = n - 1 WHERE k = 3 AND n > 0", &[]);
            taken[1].fetch_add(count.unwrap() as i64, Ordering::Relaxed);
        }
    });
    assert_eq!(taken.map(AtomicI64::into_inner), [300, 300]);
    assert_eq!(server.connect().row("TABLE total"), "0");
}

#[test]
fn nobody_sees_a_value_whose_sync_has_failed() {
    for step in [900, 1001, 1102] {
        let mut server = Server::start();
        server.connect().run(TABLES);
        assert!(Disk::start(&mut server, Fault::FailedSync, step).1);
        let (acknowledged, highest_seen) = (AtomicI64::new(0), AtomicI64::new(0));
        together(&server, 6, |number, client| {
            loop {
                let mut transaction = || {
                    client.try_rows("BEGIN")?;
                    client.try_rows(BUMP)?;
                    if number % 2 == 0 {
                        let own: i64 = client.try_rows(READ)?[0].parse().unwrap();
                        highest_seen.fetch_max(own - 1, Ordering::Relaxed);
                    }
                    client.try_rows("COMMIT")
                };
                match transaction() {
                    Ok(_) => drop(acknowledged.fetch_add(1, Ordering::Relaxed)),
                    Err(error) => {
                        assert_eq!(error.state, "58030");
                        break client.run("ROLLBACK");
                    }
                }
            }
        });
        let acknowledged = acknowledged.into_inner();
        assert_eq!(server.connect().row(READ), acknowledged.to_string());
        assert!(highest_seen.into_inner() <= acknowledged);
    }
}
