//! Plain tables of any size, for the workloads that hold Freshet against itself.

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::Session;

const TABLES: &str = "
    CREATE TABLE items (id bigint PRIMARY KEY, part bigint, owner bigint, value bigint);
    CREATE TABLE owners (id bigint PRIMARY KEY, region bigint)";

pub const REGIONS: i64 = 100;

/// What `items` and `owners` hold. All items are in part 0, and an owner has ten.
pub struct Items {
    /// By id; they are distinct.
    pub values: Vec<i64>,
    owners: i64,
}

impl Items {
    pub fn load(session: &mut Session, count: usize) -> Result<Self> {
        let mut values: Vec<_> = (0..count as i64).collect();
        values.shuffle(&mut StdRng::seed_from_u64(12));
        let items = Items { values, owners: count.div_ceil(10) as i64 };

        session.run(TABLES)?;
        let line = |(id, value)| format!("{id}|0|{}|{value}\n", items.owner(id));
        let rows: String = (0..).zip(&items.values).map(line).collect();
        session.loading(|session| session.copy("items", rows.as_bytes()))?;
        let rows: String = (0..items.owners).map(|id| format!("{id}|{}\n", id % REGIONS)).collect();
        session.loading(|session| session.copy("owners", rows.as_bytes()))?;
        Ok(items)
    }

    pub fn owner(&self, id: i64) -> i64 {
        id % self.owners
    }

    pub fn region(&self, id: i64) -> i64 {
        self.owner(id) % REGIONS
    }
}

/// Creates `count` tables of one row, `t0` and on, each under a view of its own, `v0` and on.
pub fn unrelated_views(session: &mut Session, count: usize) -> Result<()> {
    for n in 0..count {
        session.run(&format!(
            "CREATE TABLE t{n} (id bigint PRIMARY KEY, part bigint, value bigint);
             INSERT INTO t{n} VALUES (0, 0, {n});
             CREATE MATERIALIZED VIEW v{n} AS
             SELECT part, sum(value)::bigint AS total FROM t{n} GROUP BY part"
        ))?;
    }
    (0..count).try_for_each(|n| session.expect(&format!("SELECT total FROM v{n}"), &n.to_string()))
}
