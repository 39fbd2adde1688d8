//! One COPY of CSV rows into a table with a primary key.

use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use super::report::{Figure, Reach, grouped};
use super::{Bench, Session, check_rows, timed};

pub const TABLE: &str = "CREATE TABLE payments (
    id bigint PRIMARY KEY, account int, amount numeric(12, 2), day date, note text)";

pub fn row(id: usize) -> String {
    let (account, units, cents) = (id * 7919 % 10_000, id * 31 % 5000, id % 100);
    let (month, day) = (1 + id % 12, 1 + id % 28);
    format!("{id},{account},{units}.{cents:02},2024-{month:02}-{day:02},Payment {id}")
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut rows: Vec<_> = (0..bench.size(1_000_000, 100)).map(row).collect();
    let expected: Vec<_> = rows.iter().map(|row| row.replace(',', "|")).collect();

    for (order, reach) in [("in key order", Reach::Better(3.0)), ("shuffled", Reach::Better(2.0))] {
        let csv = rows.join("\n") + "\n";
        let measure = |mut session: Session| {
            bench.attempt(|| {
                session.run(TABLE)?;
                let copy = || session.copy_as("payments", "FORMAT csv", csv.as_bytes());
                let ((), time) = timed(copy)?;
                check_rows("the table", &session.rows("SELECT * FROM payments")?, &expected)?;
                Ok(Figure::rate(expected.len(), time))
            })
        };
        let theirs = bench.postgres().map(|postgres| measure(bench.connect(postgres.endpoint())?));
        let peers = [("PostgreSQL", theirs.transpose()?, Some(reach))];
        let server = bench.freshet();
        let ours = measure(bench.connect(server.endpoint())?)?;
        bench.report.compare(&format!("{} rows, {order}", grouped(rows.len())), ours, &peers);
        bench.report_footprint(&server);
        rows.shuffle(&mut StdRng::seed_from_u64(12));
    }
    Ok(())
}
