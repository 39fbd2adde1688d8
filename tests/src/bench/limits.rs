//! Whether what is large costs in proportion to its size.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::report::{Figure, Reach, grouped};
use super::{Bench, Session, timed};
use crate::{Server, Wire};

type Case = (&'static str, usize, fn(&Server, &mut Session, usize) -> Result<()>);

fn list(count: usize, item: fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(", ")
}

const CASES: [Case; 5] = [
    ("rows of VALUES", 100_000, |_, session, count| {
        let rows = list(count, |n| format!("({n}, 'row {n}')"));
        session.run(&format!(
            "CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t VALUES {rows}"
        ))?;
        session.expect("SELECT count(*) FROM t", &count.to_string())
    }),
    ("items of IN", 100_000, |_, session, count| {
        let items = list(count, |n| (2 * n).to_string());
        let sql =
            format!("SELECT count(*) FROM generate_series(1, {count}) n WHERE n IN ({items})");
        session.expect(&sql, &(count / 2).to_string())
    }),
    ("columns", 1_600, |_, session, count| {
        let (columns, values) =
            (list(count, |n| format!("c{n} int")), list(count, |n| n.to_string()));
        session
            .run(&format!("CREATE TABLE t ({columns}); CREATE MATERIALIZED VIEW m AS TABLE t"))?;
        (0..20).try_for_each(|_| session.run(&format!("INSERT INTO t VALUES ({values})")))?;
        session.expect("SELECT DISTINCT * FROM m", &values.replace(", ", "|"))
    }),
    ("tables", 10_000, |_, session, count| {
        let create =
            |n| format!("CREATE TABLE t{n} (k int PRIMARY KEY); INSERT INTO t{n} VALUES (1)");
        (0..count).try_for_each(|n| session.run(&create(n)))?;
        session.expect(
            "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'",
            &count.to_string(),
        )
    }),
    ("connections", 1_000, |server, _, count| {
        let mut all = Vec::from_iter((0..count).map(|_| Wire::connect(server.endpoint())));
        ensure!(
            all.iter_mut().all(|it| it.exchange("Query SELECT 1").contains(&"Row 1".to_owned()))
        );
        Ok(())
    }),
];

pub fn run(bench: &Bench) -> Result<()> {
    for (what, full, case) in CASES {
        let tenth = bench.size(full, 20).min(full) / 10;
        let measure = |count: usize| -> Result<Duration> {
            let server = bench.freshet();
            let session = &mut bench.connect(server.endpoint())?;
            Ok(timed(|| case(&server, session, count))?.1)
        };
        let (small, large) = (measure(tenth)?, measure(tenth * 10)?);
        bench.report.compare(
            &format!("{} {what}", grouped(tenth * 10)),
            Ok(Figure::Time(large)),
            &[("ten times a tenth", Some(Ok(Figure::Time(small * 10))), Some(Reach::Within(2.0)))],
        );
    }
    Ok(())
}
