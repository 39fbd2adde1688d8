//! Debian's transitive closure, beside PostgreSQL's `WITH RECURSIVE`.

use std::time::{Duration, Instant};

use anyhow::Result;
use postgres::Client;
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::{Figure, Measured, Options, percentile};
use crate::debian::{self, Graph};
use crate::process::peak_memory;
use crate::{Endpoint, Postgres, Server, Sql};

/// What differs between the systems.
struct Dialect {
    /// Runs after the load, and counts as part of it.
    prepare: &'static [&'static str],
    closure: &'static str,
    /// Makes the views current after a write.
    refresh: &'static [&'static str],
    deletes: usize,
}

const FRESHET: Dialect =
    Dialect { prepare: &[], closure: debian::CLOSURE, refresh: &[], deletes: 200 };

const POSTGRES: Dialect = Dialect {
    prepare: &["VACUUM ANALYZE"],
    closure: "
        CREATE MATERIALIZED VIEW closure AS
        WITH RECURSIVE reach (package, dependency) AS (
            SELECT package, dependency FROM depends
            UNION
            SELECT r.package, d.dependency FROM reach r JOIN depends d ON d.package = r.dependency
        )
        SELECT * FROM reach",
    refresh: &["REFRESH MATERIALIZED VIEW closure", "REFRESH MATERIALIZED VIEW counts"],
    // Each one costs a whole build.
    deletes: 1,
};

pub(super) fn run(options: &Options) -> Result<Vec<Measured>> {
    let Some(graph) = debian::graph()? else { return Ok(Vec::new()) };

    let server = Server::for_long_run(options.workers);
    let mut figures = measure(server.endpoint(), &mut server.connect(), &FRESHET, graph.clone())?;
    figures.push((MEMORY, server.peak_memory().map(Figure::Bytes)));
    let mut systems =
        vec![Measured { system: format!("Freshet, {} workers", options.workers), figures }];
    drop(server);

    if !options.alone {
        // Enough memory that nothing spills to disk.
        let postgres = Postgres::with_settings(&["work_mem=1GB", "shared_buffers=1GB"]);
        let client = &mut postgres.connect();
        let mut figures = measure(postgres.endpoint(), client, &POSTGRES, graph)?;
        let backend = client.row("SELECT pg_backend_pid()").parse()?;
        figures.push((MEMORY, peak_memory(backend).map(Figure::Bytes)));
        let version = client.row("SELECT split_part(current_setting('server_version'), ' ', 1)");
        systems.push(Measured { system: format!("PostgreSQL {version}"), figures });
    }
    Ok(systems)
}

const MEMORY: &str = "peak resident memory";

fn measure(
    endpoint: Endpoint,
    client: &mut Client,
    dialect: &Dialect,
    mut graph: Graph,
) -> Result<Vec<(&'static str, Option<Figure>)>> {
    let started = Instant::now();
    debian::load(endpoint, &graph)?;
    dialect.prepare.iter().for_each(|statement| client.run(statement));
    let load = started.elapsed();

    // CREATE returns before Freshet has built a view, so the clock runs until both are read whole.
    let started = Instant::now();
    client.run(dialect.closure);
    client.run(debian::COUNTS);
    let totals =
        [client.row("SELECT count(*) FROM closure"), client.row("SELECT sum(n) FROM counts")];
    client.query(debian::READ_COUNT, &[&"libc6"])?;
    let build = started.elapsed();
    let pairs = debian::verify(client, &graph)?.to_string();
    assert_eq!(totals, [pairs.as_str(); 2]);

    let times = &mut delete_edges(client, dialect, &mut graph)?;
    debian::verify(client, &graph)?;
    Ok(vec![
        ("load with \\copy", Some(Figure::Time(load))),
        ("build and read both views", Some(Figure::Time(build))),
        ("DELETE to new count, median", percentile(times, 50)),
        ("DELETE to new count, 99th", percentile(times, 99)),
        ("DELETE to new count, slowest", percentile(times, 100)),
    ])
}

/// Deletes random edges, and times each from the DELETE to reading its package's new count.
fn delete_edges(
    client: &mut Client,
    dialect: &Dialect,
    graph: &mut Graph,
) -> Result<Vec<Duration>> {
    let random = &mut StdRng::seed_from_u64(12);
    let (delete, read) =
        (client.prepare(debian::DELETE_EDGE)?, client.prepare(debian::READ_COUNT)?);
    let mut times = Vec::new();
    for _ in 0..dialect.deletes {
        let (from, to) = graph.random_edge(random);
        graph.remove((from, to));
        let started = Instant::now();
        client.execute(&delete, &[&graph.name(from), &graph.name(to)])?;
        dialect.refresh.iter().for_each(|statement| client.run(statement));
        let row = client.query_opt(&read, &[&graph.name(from)])?;
        times.push(started.elapsed());
        debian::verify_count(graph, from, row)?;
    }
    Ok(times)
}
