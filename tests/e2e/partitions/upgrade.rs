//! Format 1 stored a row once for each table above its leaf.

use freshet_tests::{Server, Sql};
use postgres::Client;

use crate::formats::{cut_power_during_upgrade, folders};

/// The rows follow from `1-partitions.sql`.
fn check_released(client: &mut Client) {
    let earlier = client.row("TABLE earlier");
    let checks: [(&str, &[&str]); 7] = [
        ("TABLE root", &["11|a|old", "12|b|moved", "1|a|old", "4|b|new"]),
        ("TABLE middle", &["1|a|old", "4|b|new"]),
        ("SELECT note FROM root WHERE k = 12 AND kind = 'b'", &["moved"]),
        ("SELECT * FROM sums, middling", &["a|12|2", "b|16|2"]),
        (&format!("SELECT k FROM root AS OF {earlier}"), &["1", "11", "2", "21", "3"]),
        (&format!("SELECT k FROM middle AS OF {earlier}"), &["1", "2", "3"]),
        ("SELECT count(*) FROM freshet_catalog.plans WHERE revision > 0", &["0"]),
    ];
    checks.into_iter().for_each(|(sql, rows)| assert_eq!(client.sorted_rows(sql), rows, "{sql}"));
    // The upgrade is nothing to a subscriber that replays it.
    let now = client.row("SELECT (extract(epoch FROM mz_now()) * 1000000)::bigint");
    let sql = format!("SUBSCRIBE middle WITH (SNAPSHOT = false) AS OF {earlier} UP TO {now}");
    let updates = client.rows(&sql).into_iter().map(|it| it.split_once('|').unwrap().1.to_owned());
    assert_eq!(Vec::from_iter(updates), ["-1|2|b|old", "-1|3|b|old", "1|4|b|new"]);
    assert_eq!(client.error_state("INSERT INTO root VALUES (11, 'a')"), "23505");
    assert_eq!(client.error_state("ALTER TABLE root DETACH PARTITION turned"), "23503");
}

#[test]
fn its_trees_open_whole_with_their_history_and_go_on() {
    let mut server = Server::from_folder(&folders().join("1-partitions"), &[]);
    let client = &mut server.connect();
    check_released(client);
    client.run("CREATE TABLE hashed PARTITION OF bare FOR VALUES WITH (MODULUS 1, REMAINDER 0)");
    client.run("INSERT INTO root VALUES (30, 'a'); DELETE FROM kinds WHERE kind = 'b'; TRUNCATE leaf_b, notes");
    client
        .run("ALTER TABLE root DETACH PARTITION turned; CREATE VIEW few AS TABLE root WHERE k < 9");
    server.restart();
    let client = &mut server.connect();
    assert_eq!(client.rows("SELECT * FROM sums, middling, few"), ["a|31|1|1|a|old"]);
}

#[test]
fn a_power_cut_at_any_write_of_the_upgrade_loses_nothing() {
    cut_power_during_upgrade(&folders().join("1-partitions"), check_released);
}
