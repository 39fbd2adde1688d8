//! A bank whose transfers keep a journal, so that a lost, repeated or partial commit shows.

use std::collections::{BTreeMap, BTreeSet};

use postgres::Client;
use rand::Rng;
use rand::rngs::StdRng;

use crate::{Sql, SqlError};

const ACCOUNTS: i64 = 24;
const OPENING_BALANCE: i64 = 1000;
const BRANCHES: i64 = 4;

/// All the money there is.
pub const TOTAL: i64 = ACCOUNTS * OPENING_BALANCE;

/// Each materialized view, with its definition.
pub const VIEWS: [(&str, &str); 5] = [
    ("branches", "SELECT id % 4 AS branch, sum(balance) AS balance FROM accounts GROUP BY 1"),
    ("total", "SELECT sum(balance) AS balance FROM branches"),
    ("richest", "SELECT id, balance FROM accounts ORDER BY balance DESC, id LIMIT 3"),
    (
        "spending",
        "SELECT a.id, count(j.payer) AS transfers, max(j.amount) AS largest
         FROM accounts a LEFT JOIN journal j ON j.payer = a.id GROUP BY a.id",
    ),
    (
        "paid_by_first",
        "WITH MUTUALLY RECURSIVE paid (id int) AS (
             VALUES (0) UNION SELECT payee FROM journal JOIN paid ON payer = id WHERE amount > 90
         ) SELECT id FROM paid",
    ),
];

pub fn open(client: &mut Client) {
    client.run(&format!(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance bigint NOT NULL);
         CREATE TABLE journal (teller int, serial_number int, payer int, payee int, amount int);
         INSERT INTO accounts SELECT id, {OPENING_BALANCE} FROM generate_series(0, {ACCOUNTS} - 1) id"
    ));
    for (name, query) in VIEWS {
        client.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"));
    }
    client.run(
        "CREATE VIEW indexed_total AS SELECT sum(balance) AS balance FROM accounts;
         CREATE DEFAULT INDEX ON indexed_total;
         CREATE INDEX ON journal (payer)",
    );
}

/// Commits a teller's transfer number `serial`, trying again after each conflict.
pub fn transfer(
    client: &mut Client,
    teller: usize,
    serial: usize,
    random: &mut StdRng,
) -> Result<(), SqlError> {
    let (payer, payee) = (random.random_range(0..ACCOUNTS), random.random_range(0..ACCOUNTS));
    let amount = random.random_range(1..100);
    retry(client, |client| {
        client.try_rows("BEGIN")?;
        // The client does the arithmetic, so only isolation keeps an update from being lost.
        for (id, change) in [(payer, -amount), (payee, amount)] {
            let rows = client.try_rows(&format!("SELECT balance FROM accounts WHERE id = {id}"))?;
            let balance = rows[0].parse::<i64>().expect("a balance") + change;
            client.try_rows(&format!("UPDATE accounts SET balance = {balance} WHERE id = {id}"))?;
        }
        let entry = format!("({teller}, {serial}, {payer}, {payee}, {amount})");
        client.try_rows(&format!("INSERT INTO journal VALUES {entry}"))?;
        client.try_rows("COMMIT").map(drop)
    })
}

/// Runs `transaction` until it ends with anything but a serialization failure or a deadlock.
pub fn retry(
    client: &mut Client,
    mut transaction: impl FnMut(&mut Client) -> Result<(), SqlError>,
) -> Result<(), SqlError> {
    loop {
        match transaction(client) {
            Err(error) if error.state.starts_with("40") => client.try_rows("ROLLBACK")?,
            outcome => return outcome,
        };
    }
}

/// Checks that the tables, the index and the views all show the same whole transfers, and returns
/// how many each teller has made. It reads at one time, so tellers may be at work.
pub fn audit(client: &mut Client) -> BTreeMap<usize, usize> {
    client.run("BEGIN");
    let mut balances = [OPENING_BALANCE; ACCOUNTS as usize];
    let mut made = BTreeMap::new();
    let mut large_payments = Vec::new();
    for row in client.rows("SELECT * FROM journal ORDER BY teller, serial_number") {
        let fields: Vec<usize> = row.split('|').map(|field| field.parse().unwrap()).collect();
        let [teller, serial, payer, payee, amount] = fields[..] else { panic!("{row}") };
        let count = made.entry(teller).or_insert(0);
        assert_eq!(serial, *count, "teller {teller}'s journal has a gap or a repeat");
        *count += 1;
        balances[payer] -= amount as i64;
        balances[payee] += amount as i64;
        if amount > 90 {
            large_payments.push((payer, payee));
        }
    }
    assert_eq!(client.rows("SELECT balance FROM accounts ORDER BY id"), texts(balances));

    let branch = |first| balances.iter().skip(first).step_by(BRANCHES as usize).sum::<i64>();
    let branches = texts((0..BRANCHES as usize).map(branch));
    assert_eq!(client.rows("SELECT balance FROM branches ORDER BY branch"), branches);
    assert_eq!(client.row("SELECT * FROM total"), TOTAL.to_string());
    assert_eq!(client.row("SELECT * FROM indexed_total"), TOTAL.to_string());

    let mut paid = BTreeSet::from([0]);
    while let Some(&(_, payee)) =
        large_payments.iter().find(|(payer, payee)| paid.contains(payer) && !paid.contains(payee))
    {
        paid.insert(payee);
    }
    assert_eq!(client.rows("SELECT id FROM paid_by_first ORDER BY id"), texts(paid));

    for (name, query) in VIEWS {
        let held = client.sorted_rows(&format!("SELECT * FROM {name}"));
        assert_eq!(held, client.sorted_rows(query), "{name} differs from its definition");
    }
    client.run("COMMIT");
    made
}

fn texts(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}
