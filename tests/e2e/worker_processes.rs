//! Clusters of `freshet worker` processes, and what happens when one fails.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use freshet_tests::{Follower, Server, Sql, Worker, eventually, meanwhile, settings};
use postgres::Client;
use rustix::process::Signal;

const SUMS: &str = "SELECT n % 7 AS k, count(*), sum(n) FROM t GROUP BY 1";
const INSERT: &str = "INSERT INTO t SELECT coalesce(max(n), 0) + 1 FROM t";

fn server_with_views(options: &str) -> (Server, Client, Follower) {
    let server = Server::start().on_processes(2, options);
    let mut client = server.connect();
    client.run(&format!(
        "CREATE TABLE t (n int PRIMARY KEY); INSERT INTO t VALUES (1); CREATE CLUSTER local;
         CREATE VIEW plain AS {SUMS}; CREATE INDEX ON plain (k);
         CREATE MATERIALIZED VIEW sums AS SELECT * FROM plain;
         CREATE MATERIALIZED VIEW total IN CLUSTER local AS SELECT sum(count) AS rows, sum(sum) FROM sums"
    ));
    let follower = Follower::of(server.endpoint(), "total");
    (server, client, follower)
}

/// The subscriber must have seen each insertion once, at a time of its own.
fn check_caught_up(client: &mut Client, follower: &mut Follower) {
    for view in ["sums", "plain"] {
        assert_eq!(client.sorted_rows(&format!("SELECT * FROM {view}")), client.sorted_rows(SUMS));
    }
    follower.catch_up(client);
    let count: u64 = client.row("SELECT count(*) FROM t").parse().unwrap();
    let expected = (1..=count).map(|n| vec![format!("{n}|{}", n * (n + 1) / 2)]);
    assert_eq!(
        Vec::from_iter(follower.states().into_iter().map(|it| it.1)),
        Vec::from_iter(expected)
    );
}

fn check_outage(client: &mut Client, address: &str) {
    client.run(INSERT);
    client.run("SET statement_timeout = 300");
    assert_eq!(client.error_state("SELECT * FROM total"), "57014");
    client.run("RESET statement_timeout");
    assert_eq!(client.sorted_rows("SELECT * FROM plain"), client.sorted_rows(SUMS));
    let error = "SELECT error FROM freshet_catalog.dataflows WHERE objects = '{sums}'";
    eventually(|| client.row(error).contains(address).then_some(()));
}

#[test]
fn views_catch_up_by_themselves_after_a_worker_is_killed() {
    let (mut server, mut client, mut follower) = server_with_views("");
    let mut writer = server.connect();
    for victim in [1, 0, 1] {
        meanwhile(
            || writer.run(INSERT),
            || {
                client.run("SELECT * FROM total; SELECT pg_sleep(0.05)");
                server.workers[victim].kill();
            },
        );
        server.await_cluster("default", "disconnected");
        check_outage(&mut client, server.workers[victim].address());
        meanwhile(|| writer.run(INSERT), || server.workers[victim].restart());
        check_caught_up(&mut client, &mut follower);
    }
}

#[test]
fn a_stopped_worker_goes_on_where_it_was() {
    let (server, mut client, mut follower) = server_with_views("");
    let mut writer = server.connect();
    meanwhile(|| writer.run(INSERT), || server.workers[0].signal(Signal::STOP));
    server.await_cluster("default", "unresponsive");
    check_outage(&mut client, server.workers[0].address());
    server.workers[0].signal(Signal::CONT);
    check_caught_up(&mut client, &mut follower);
    assert!(server.workers.iter().all(|worker| !worker.log().contains("starting anew")));
}

#[test]
fn a_worker_that_is_stopped_past_the_timeout_starts_anew() {
    let (server, mut client, mut follower) = server_with_views(", TIMEOUT = '2s'");
    server.workers[1].signal(Signal::STOP);
    server.await_cluster("default", "disconnected");
    check_outage(&mut client, server.workers[1].address());
    server.workers[1].signal(Signal::CONT);
    check_caught_up(&mut client, &mut follower);
}

#[test]
fn a_large_output_that_was_cut_off_is_written_once() {
    let mut server = Server::start().on_processes(2, "");
    let client = &mut server.connect();
    client.run(
        "CREATE TABLE t (n int); INSERT INTO t VALUES (1);
         CREATE MATERIALIZED VIEW v AS SELECT i, repeat('x', 2000) FROM t, generate_series(1, n) i",
    );
    assert_eq!(client.row("SELECT count(*) FROM v"), "1");
    let resident = server.peak_memory().unwrap();
    client.run("INSERT INTO t VALUES (40000)");
    // It is on disk in part once the server's memory has taken in more than one piece.
    eventually(|| (server.peak_memory()? > resident + (24 << 20)).then_some(()));
    server.workers[0].restart();
    assert_eq!(client.row("SELECT count(*), sum(i) FROM v"), "40001|800020001");
}

#[test]
fn workers_join_a_server_that_has_restarted() {
    let (mut server, ..) = server_with_views("");
    server.restart();
    let client = &mut server.connect();
    client.run(INSERT);
    assert_eq!(client.row("SELECT * FROM total"), "2|3");
}

#[test]
fn a_copy_leaves_the_workers_of_its_original_alone_until_it_is_resumed() {
    let backups = tempfile::tempdir().unwrap();
    let mut server =
        Server::with_flags(&["--backup-dir", backups.path().to_str().unwrap()]).on_processes(1, "");
    server
        .connect()
        .run("CREATE TABLE t (n int); CREATE MATERIALIZED VIEW v AS SELECT max(n) FROM t");
    server.connect().run("BACKUP TO 'b'");
    let key = server.data_dir().join("KEY");
    let copy =
        Server::from_folder(&backups.path().join("b"), &["--key-file", key.to_str().unwrap()]);
    assert!(copy.await_cluster("default", "disconnected").contains("paused"));
    server.restart();
    server.connect().run(INSERT);
    assert_eq!(server.connect().row("TABLE v"), "1");

    server.connect().run("ALTER CLUSTER default PAUSE");
    copy.connect().run("INSERT INTO t VALUES (7); ALTER CLUSTER default RESUME");
    assert_eq!(copy.connect().row("TABLE v"), "7");
}

#[test]
fn a_worker_that_runs_out_of_memory_loses_that_view_alone() {
    let worker = Worker::with_flags("s", Some(settings::test_timeout()), &["--memory", "150"]);
    let server = Server::with_flags(&["--dataflow-memory", "10000"]);
    let client = &mut server.connect();
    client.run(&format!(
        "CREATE SECRET s AS 's'; CREATE CLUSTER c (ADDRESSES = ('{}'), SECRET = s);
         CREATE TABLE t AS SELECT 1 AS n;
         CREATE MATERIALIZED VIEW small IN CLUSTER c AS SELECT n FROM t;
         CREATE MATERIALIZED VIEW large IN CLUSTER c AS
         SELECT md5(string_agg(repeat('x', 100000) || i, '')) IS NOT NULL, count(*)
         FROM t, generate_series(1, n) i",
        worker.address()
    ));
    client.run("UPDATE t SET n = 5000");
    assert_eq!(client.error_state("TABLE large"), "53200");
    assert_eq!(client.row("TABLE small"), "5000");
    assert_eq!(worker.log().matches("joined a cluster").count(), 1);
    client.run("UPDATE t SET n = 2");
    assert_eq!(eventually(|| client.try_rows("SELECT count FROM large").ok()), ["2"]);
}

#[test]
fn a_worker_serves_only_one_cluster_that_has_its_secret() {
    let (server, worker) =
        (Server::start(), Worker::start("right", Some(settings::test_timeout())));
    let (client, address) = (&mut server.connect(), worker.address());
    let mut stranger = TcpStream::connect(address).unwrap();
    stranger.write_all(&[0xff; 4096]).unwrap();
    let mut answer = Vec::new();
    let _ = stranger.read_to_end(&mut answer);
    assert!(answer.len() <= 40, "a stranger got more than a refusal");

    let _silent = Vec::from_iter((0..300).map(|_| TcpStream::connect(address).unwrap()));

    let create = format!("CREATE CLUSTER c (ADDRESSES = ('{address}'), SECRET = s)");
    client.run(&format!("CREATE SECRET s AS 'wrong'; {create}"));
    client.run("CREATE MATERIALIZED VIEW v IN CLUSTER c AS SELECT 1");
    assert_eq!(
        server.await_cluster("c", "disconnected"),
        format!("worker {address}: it has another secret")
    );
    client.run("ALTER SECRET s AS 'right'");
    assert_eq!(client.row("SELECT * FROM v"), "1");

    let rival = Server::start();
    rival.connect().run(&format!("CREATE SECRET s AS 'right'; {create}"));
    assert!(rival.await_cluster("c", "disconnected").ends_with("already belongs to a cluster"));
    client.run("DROP CLUSTER c CASCADE");
    rival.await_cluster("c", "running");
    assert!(
        [server.log(), worker.log()]
            .iter()
            .all(|log| !log.contains("right") && !log.contains("wrong"))
    );
}

/// Returns an address whose connections are passed on to `target`, and adds their bytes to `traffic`.
fn relay_to(target: &str, traffic: &Arc<Mutex<Vec<u8>>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, target, traffic) =
        (listener.local_addr().unwrap(), target.to_owned(), Arc::clone(traffic));
    std::thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&target) else { return };
            for ends in [[&near, &far], [&far, &near]] {
                let [mut from, mut to] = ends.map(|end| end.try_clone().unwrap());
                let (traffic, mut buffer) = (Arc::clone(&traffic), [0; 4096]);
                std::thread::spawn(move || {
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        traffic.lock().unwrap().extend(&buffer[..length]);
                        let _ = to.write_all(&buffer[..length]);
                    }
                    to.shutdown(Shutdown::Write)
                });
            }
        }
    });
    address.to_string()
}

#[test]
fn no_row_or_plan_crosses_a_link_in_the_clear() {
    let (server, traffic) = (Server::start(), Arc::default());
    let workers = [(); 2].map(|()| Worker::start("s", Some(settings::test_timeout())));
    let [first, second] = workers.each_ref().map(|it| relay_to(it.address(), &traffic));
    let client = &mut server.connect();
    client.run(&format!(
        "CREATE SECRET s AS 's'; CREATE CLUSTER c (ADDRESSES = ('{first}', '{second}'), SECRET = s);
         CREATE TABLE t AS SELECT 'confidential é' || n AS k, jsonb_build_object('n', ARRAY[n]) AS v
             FROM generate_series(1, 2000) n;
         CREATE MATERIALIZED VIEW v IN CLUSTER c AS SELECT DISTINCT k, v FROM t WHERE k <> 'confidential'"
    ));
    assert_eq!(client.sorted_rows("TABLE v"), client.sorted_rows("TABLE t"));
    let traffic = traffic.lock().unwrap();
    assert!(traffic.len() > 2 * 2000 * "confidential".len());
    assert!(!traffic.windows(12).any(|bytes| bytes == b"confidential"));
}
