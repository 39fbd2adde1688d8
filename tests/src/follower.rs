//! A subscriber that keeps what it has been sent.

use std::collections::BTreeMap;

use postgres::Client;

use crate::{Endpoint, Sql};

pub struct Follower {
    client: Client,
    /// For each time, its rows with their differences.
    pub updates: BTreeMap<u64, BTreeMap<String, i64>>,
    /// All earlier times are complete.
    pub progress: u64,
}

impl Follower {
    pub fn of(endpoint: Endpoint, relation: &str) -> Follower {
        let mut client = endpoint.connect();
        client.run(&format!("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE {relation} WITH (PROGRESS)"));
        Follower { client, updates: BTreeMap::new(), progress: 0 }
    }

    /// Reads on until all that has been committed so far has arrived.
    pub fn catch_up(&mut self, other: &mut Client) {
        let now: u64 =
            other.row("SELECT (extract(epoch FROM mz_now()) * 1e6)::bigint").parse().unwrap();
        while self.progress <= now {
            for line in self.client.rows("FETCH ALL c") {
                let [time, progressed, diff, row] = Vec::from_iter(line.splitn(4, '|'))[..] else {
                    panic!("{line} is no update");
                };
                let time = time.parse().unwrap();
                assert!(time >= self.progress, "{line} comes after progress to {}", self.progress);
                if progressed == "t" {
                    self.progress = time;
                } else {
                    let rows = self.updates.entry(time).or_default();
                    assert_eq!(
                        rows.insert(row.to_owned(), diff.parse().unwrap()),
                        None,
                        "{line} is repeated"
                    );
                }
            }
        }
    }

    /// Each time with the sorted rows that the relation had then.
    pub fn states(&self) -> Vec<(u64, Vec<String>)> {
        let mut counts = BTreeMap::<&String, i64>::new();
        let mut states = Vec::new();
        for (time, updates) in &self.updates {
            updates.iter().for_each(|(row, diff)| *counts.entry(row).or_default() += diff);
            let copies =
                |(row, count): (&&String, &i64)| vec![(*row).clone(); (*count).try_into().unwrap()];
            states.push((*time, counts.iter().flat_map(copies).collect()));
        }
        states
    }

    pub fn rows(&self) -> Vec<String> {
        self.states().pop().unwrap_or_default().1
    }
}
