//! Endless updates of a fixed set of rows, under which memory and disk must level off.

use anyhow::{Result, ensure};

use crate::{Server, Sql};

const ROWS: u64 = 10_000;
const ROWS_PER_COMMIT: u64 = 100;
const SAMPLES: u64 = 100;

const SCHEMA: &str = "
    CREATE TABLE items (id int PRIMARY KEY, parent int, version bigint, note text);
    INSERT INTO items SELECT id, id / 10, 0, md5(id::text) FROM generate_series(0, 9999) AS id;
    CREATE MATERIALIZED VIEW totals AS SELECT parent, sum(version), max(note) FROM items GROUP BY parent;
    CREATE MATERIALIZED VIEW pairs AS
    SELECT child.id, child.version + parent.version AS versions
    FROM items AS child JOIN items AS parent ON parent.id = child.parent;
    CREATE MATERIALIZED VIEW depths AS
    WITH RECURSIVE below (id, depth) AS (
        SELECT 0, 0 UNION SELECT items.id, depth + 1 FROM below JOIN items ON parent = below.id AND items.id > 0
    )
    SELECT depth, sum(version) FROM below JOIN items USING (id) GROUP BY depth;
    CREATE INDEX ON totals (parent)";

#[derive(clap::Args)]
pub struct Options {
    /// How many times a row is updated, in all.
    #[arg(long, default_value_t = 10_000_000)]
    updates: u64,
}

pub fn run(server: &Server, options: &Options) -> Result<()> {
    let client = &mut server.connect();
    client.run(SCHEMA);
    let update = client.prepare(
        "UPDATE items SET version = version + 1, note = md5(note)
         FROM generate_series($1::int, $2::int) AS chosen WHERE id = chosen",
    )?;
    let (mut done, mut samples) = (0, Vec::new());
    for sample in 1..=SAMPLES {
        while done < options.updates * sample / SAMPLES {
            let first = (done % ROWS) as i32;
            done += client.execute(&update, &[&first, &(first + ROWS_PER_COMMIT as i32 - 1)])?;
        }
        let sums = client.row("SELECT (SELECT sum(sum) FROM totals), sum(sum) FROM depths");
        ensure!(sums == format!("{done}|{done}"), "the views have {sums} after {done} updates");
        samples.push([server.memory().unwrap_or(0), server.disk_use()]);
    }
    // Both rise and fall with RocksDB's flushes, so the peaks are compared.
    for (column, name) in ["memory", "disk"].into_iter().enumerate() {
        let quarters = samples.chunks(samples.len() / 4);
        let peaks = quarters.map(|it| it.iter().map(|sample| sample[column]).max().unwrap_or(0));
        let peaks: Vec<_> = peaks.map(|bytes| bytes / 1_000_000).collect();
        println!("{name}, the peak of each quarter of {done} updates: {peaks:?} MB");
        ensure!(4 * peaks[3] <= 5 * peaks[0].max(peaks[1]), "{name} has not levelled off");
    }
    Ok(())
}
