//! `LISTEN` and `NOTIFY`.

use freshet_tests::{Server, Sql, settings};
use postgres::Client;
use postgres::fallible_iterator::FallibleIterator;

/// Waits without sending anything.
fn next(listener: &mut Client) -> String {
    let message =
        listener.notifications().timeout_iter(settings::test_timeout()).next().unwrap().unwrap();
    format!("{} {}", message.channel(), message.payload())
}

#[test]
fn they_come_at_the_commit_once_each_and_in_order() {
    let server = Server::start();
    let (listener, sender) = (&mut server.connect(), &mut server.connect());
    listener.run("LISTEN a; LISTEN \"B\"; LISTEN c; UNLISTEN c");
    assert_eq!(listener.sorted_rows("SELECT pg_listening_channels()"), ["B", "a"]);
    sender.run("BEGIN; NOTIFY a, 'undone'; ROLLBACK");
    sender.run("BEGIN; NOTIFY a, '1'; SAVEPOINT s; NOTIFY a, 'undone'; ROLLBACK TO s; NOTIFY c");
    sender.run("SELECT pg_notify('B', (n % 2)::text) FROM generate_series(2, 9) n");
    server.connect().run("NOTIFY a, 'earlier'");
    sender.run("COMMIT");
    assert_eq!([(); 4].map(|()| next(listener)), ["a earlier", "a 1", "B 0", "B 1"]);

    listener.run("BEGIN");
    sender.run("NOTIFY a, 'waits'");
    listener.run("SELECT 1");
    assert!(listener.notifications().is_empty());
    listener.run("COMMIT");
    assert_eq!(next(listener), "a waits");

    listener.run("DISCARD ALL");
    sender.run("NOTIFY a, 'unheard'; CREATE TABLE t (n int)");
    sender.run("CREATE DATABASE other");
    listener.run("LISTEN a");
    server
        .endpoint()
        .config()
        .dbname("other")
        .connect(postgres::NoTls)
        .unwrap()
        .run("NOTIFY a, 'elsewhere'");
    listener.run("NOTIFY a, 'own'");
    assert_eq!(next(listener), "a own");
}

#[test]
fn a_full_queue_refuses_the_commit_and_loses_nothing() {
    let server = Server::with_flags(&["--memory", "400"]);
    let (listener, sender) = (&mut server.connect(), &mut server.connect());
    listener.run("CREATE TABLE t (n int); LISTEN a");
    listener.run("BEGIN");
    let send = "INSERT INTO t VALUES (1); SELECT count(pg_notify('a', lpad(n::text, 7000))) FROM generate_series(1, 500) n";
    let sent = std::iter::repeat_with(|| sender.try_rows(send)).take_while(Result::is_ok).count();
    assert_eq!(sender.error_state(send), "54000");
    assert_eq!(
        sender.row("SELECT count(*), pg_notification_queue_usage() > 0.5 FROM t"),
        format!("{sent}|t")
    );
    listener.run("COMMIT");
    assert_eq!(listener.notifications().len(), sent * 500);
    sender.run(send);
}
