//! A replacement commits while its target is behind. The former plan then completes the history.

use std::thread;
use std::time::Duration;

use freshet_tests::{Follower, Server, Sql, Worker, await_rows, settings};
use rustix::process::Signal;

const DROPS: &str = "DROP CLUSTER old CASCADE";

/// Leaves `v` with the plan `SELECT -1`, and its former plan's worker frozen before it has seen the
/// rows 2 and 3. Returns the times of those.
fn replace_a_frozen_view(server: &Server, also: &str) -> (Worker, Follower, [String; 2]) {
    let [worker, brake] =
        [(); 2].map(|()| Worker::start(Worker::SECRET, Some(settings::test_timeout())));
    let mut admin = server.connect();
    admin.run(&format!(
        "CREATE SECRET s AS '{}'; CREATE CLUSTER old (ADDRESSES = ('{}'), SECRET = s);
         CREATE TABLE t (n int); INSERT INTO t VALUES (1);
         CREATE MATERIALIZED VIEW doubled IN CLUSTER old AS SELECT 2 * n AS n FROM t;
         CREATE MATERIALIZED VIEW v IN CLUSTER old WITH (RETAIN HISTORY FOR '1h') AS SELECT sum(n) FROM doubled;
         CREATE MATERIALIZED VIEW above WITH (RETAIN HISTORY FOR '1h') AS SELECT sum + 100 FROM v;
         CREATE REPLACEMENT MATERIALIZED VIEW r FOR v IN CLUSTER default AS SELECT -1::bigint AS sum",
        Worker::SECRET,
        worker.address()
    ));
    admin.run(&format!(
        "CREATE CLUSTER brake (ADDRESSES = ('{}'), SECRET = s); CREATE TABLE gate (n int);
         CREATE MATERIALIZED VIEW slow IN CLUSTER brake AS TABLE gate;
         CREATE REPLACEMENT MATERIALIZED VIEW quick FOR slow IN CLUSTER default AS TABLE gate",
        brake.address()
    ));
    admin.run("TABLE slow");
    assert_eq!(admin.row("TABLE above"), "102");
    let follower = Follower::of(server.endpoint(), "above");
    brake.signal(Signal::STOP);
    admin.run("INSERT INTO gate VALUES (1)");
    admin.run(&format!(
        "BEGIN; ALTER MATERIALIZED VIEW v APPLY REPLACEMENT r;
         ALTER MATERIALIZED VIEW slow APPLY REPLACEMENT quick; {also}"
    ));
    let times = thread::scope(|scope| {
        // The commit sees `v` catch up, and then waits for `slow`.
        scope.spawn(|| admin.run("COMMIT"));
        let committing =
            "SELECT 1 FROM pg_stat_activity WHERE (query, state) = ('COMMIT', 'active')";
        let client = &mut server.connect();
        await_rows(client, committing, &["1"]);
        thread::sleep(Duration::from_millis(300));
        worker.signal(Signal::STOP);
        let times = [2, 3].map(|n| {
            client.run(&format!("INSERT INTO t VALUES ({n})"));
            client.row("SELECT mz_now()")
        });
        brake.signal(Signal::CONT);
        times
    });
    admin.run("TABLE slow");
    admin.run("DROP TABLE gate CASCADE; DROP CLUSTER brake");
    admin.run("SET statement_timeout = 100");
    assert_eq!(admin.error_state("TABLE v"), "57014");
    (worker, follower, times)
}

fn check_history(server: &Server, times: &[String; 2]) {
    let client = &mut server.connect();
    assert_eq!(client.row("SELECT * FROM v, above"), "-1|99");
    for (time, rows) in times.iter().zip(["6|106", "12|112"]) {
        assert_eq!(
            client.row(&format!("SELECT * FROM v, above AS OF '{time}'::timestamptz")),
            rows
        );
    }
    await_rows(
        client,
        "SELECT count(*) FROM freshet_catalog.dataflows WHERE objects IS NULL",
        &["0"],
    );
}

#[test]
fn the_former_plan_runs_on_and_subscribers_miss_nothing() {
    for also in ["", DROPS] {
        let server = Server::start();
        let (worker, mut follower, times) = replace_a_frozen_view(&server, also);
        worker.signal(Signal::CONT);
        check_history(&server, &times);
        follower.catch_up(&mut server.connect());
        let states = Vec::from_iter(follower.states().into_iter().flat_map(|(_, rows)| rows));
        assert_eq!(states, ["102", "106", "112", "99"], "{also}");
    }
}

#[test]
fn after_a_crash_the_stored_former_plan_fills_the_gap() {
    for also in ["", DROPS] {
        let mut server = Server::start();
        let (mut worker, _, times) = replace_a_frozen_view(&server, also);
        server.kill();
        worker.restart();
        for _ in 0..2 {
            server.restart();
            check_history(&server, &times);
        }
    }
}

#[test]
fn a_worker_that_is_lost_during_the_switch_takes_it_up_again() {
    let server = Server::start();
    let (mut worker, _, times) = replace_a_frozen_view(&server, "");
    worker.restart();
    check_history(&server, &times);
}
