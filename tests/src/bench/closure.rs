//! The transitive closure of Debian's dependencies: building it, and deleting single edges.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::SeedableRng;
use rand::rngs::StdRng;

use super::duckdb::DuckDb;
use super::handwritten::Handwritten;
use super::report::{Figure, Outcome, Reach};
use super::{Bench, Session, check_rows, percentile, timed};
use crate::debian::{self, Graph, Node};

const STANDARD_CLOSURE: &str = "
    WITH RECURSIVE reach (package, dependency) AS (
        SELECT package, dependency FROM depends
        UNION
        SELECT r.package, d.dependency FROM reach r JOIN depends d ON d.package = r.dependency
    )
    SELECT * FROM reach";

/// The figures of a system that maintains the closure.
struct Maintained {
    build: Duration,
    peak_memory: Option<u64>,
    deletes: Vec<Duration>,
}

/// An edge to delete, and how many packages its start needs after that.
type Delete = ((Node, Node), usize);

pub fn run(bench: &Bench) -> Result<()> {
    let Some(mut graph) = debian::graph_or_skip()? else { return Ok(()) };
    if bench.options.scale < 1.0 {
        graph.restrict_to("database");
    }
    let (random, mut after) = (&mut StdRng::seed_from_u64(12), graph.clone());
    let delete = |_| {
        let edge = after.random_edge(random);
        after.remove(edge);
        (edge, after.reach(edge.0).len())
    };
    let deletes: Vec<_> = (0..bench.size(200, 5).min(200)).map(delete).collect();

    let duckdb = DuckDb::start(bench)?.map(|duckdb| bench.attempt(|| on_duckdb(duckdb, &graph)));
    let duckdb = duckdb.transpose()?;
    let postgres = bench.postgres().map(|postgres| {
        debian::load(postgres.endpoint(), &graph)?;
        let session = &mut bench.connect(postgres.endpoint())?;
        session.vacuum()?;
        bench.attempt(|| {
            let view = format!("CREATE MATERIALIZED VIEW closure AS {STANDARD_CLOSURE}");
            let time = build(session, &view)?;
            debian::verify(&mut session.client, &graph)?;
            Ok(Figure::Time(time))
        })
    });
    let postgres = postgres.transpose()?;
    let direct = Handwritten::start(bench, "differential", "closure")?
        .map(|peer| bench.attempt(|| on_differential(peer, &graph, &deletes)));
    let direct = direct.transpose()?;
    let ours = bench.attempt(|| on_freshet(bench, &graph, &deletes, &after))?;

    let both = |figure: &dyn Fn(&Maintained) -> Figure| {
        let of = |it: &Outcome<Maintained>| it.as_ref().map(figure).map_err(|reason| *reason);
        (of(&ours), direct.as_ref().map(of))
    };
    let (build, theirs) = both(&|it| Figure::Time(it.build));
    let peers = [
        ("PostgreSQL", postgres, Some(Reach::Better(3.0))),
        ("differential", theirs, None),
        ("DuckDB", duckdb, None),
    ];
    bench.report.compare("first build", build, &peers);
    if ours.as_ref().is_ok_and(|it| it.peak_memory.is_some()) {
        let (memory, theirs) = both(&|it| Figure::Bytes(it.peak_memory.unwrap_or(0)));
        let peers = [("differential", theirs, Some(Reach::Within(3.0)))];
        bench.report.compare("peak memory", memory, &peers);
    }
    for (name, percent, reach) in [("median", 50, Some(Reach::Within(3.0))), ("99th", 99, None)] {
        let (time, theirs) = both(&|it| Figure::Time(percentile(&it.deletes, percent)));
        let label = format!("delete an edge and read, {name}");
        bench.report.compare(&label, time, &[("differential", theirs, reach)]);
    }
    Ok(())
}

/// CREATE returns before Freshet has built a view, so the clock runs until the last is read.
fn build(session: &mut Session, closure: &str) -> Result<Duration> {
    let ((), time) = timed(|| {
        session.run(closure)?;
        session.run(debian::COUNTS)?;
        session.run("SELECT * FROM closure LIMIT 1")?;
        session.run(&debian::READ_COUNT.replace("$1", "'libc6'"))
    })?;
    Ok(time)
}

fn on_freshet(
    bench: &Bench,
    graph: &Graph,
    deletes: &[Delete],
    after: &Graph,
) -> Result<Maintained> {
    let server = bench.freshet();
    debian::load(server.endpoint(), graph)?;
    bench.settle(&server);
    let session = &mut bench.connect(server.endpoint())?;
    let build = build(session, debian::CLOSURE)?;
    bench.settle(&server);
    let (client, peak_memory) = (&mut session.client, server.peak_memory());
    debian::verify(client, graph)?;

    let (delete, read) =
        (client.prepare(debian::DELETE_EDGE)?, client.prepare(debian::READ_COUNT)?);
    let mut times = Vec::new();
    for &((from, to), expected) in deletes {
        let (from, to) = (graph.name(from), graph.name(to));
        let (row, time) = timed(|| {
            client.execute(&delete, &[&from, &to])?;
            Ok(client.query_opt(&read, &[&from])?)
        })?;
        let count = row.map_or(0, |row| row.get::<_, i64>(0));
        ensure!(count == expected as i64, "{from} needs {expected}, not {count}");
        times.push(time);
    }
    debian::verify(client, after)?;
    Ok(Maintained { build, peak_memory, deletes: times })
}

fn on_differential(mut peer: Handwritten, graph: &Graph, deletes: &[Delete]) -> Result<Maintained> {
    peer.send(&graph.edges().map(|(from, to)| format!("+{from}|{to}\n")).collect::<String>())?;
    let ((), build) = timed(|| peer.commit())?;
    let peak_memory = peer.peak_memory();
    let expected = counts(graph, |node| node.to_string());
    check_rows("differential's counts", &peer.rows_starting_with("")?, &expected)?;

    let mut times = Vec::new();
    for &((from, to), count) in deletes {
        let (rows, time) = timed(|| {
            peer.send(&format!("-{from}|{to}\n"))?;
            peer.commit()?;
            peer.rows_starting_with(&format!("{from}|"))
        })?;
        let expected = Vec::from_iter((count > 0).then(|| format!("{from}|{count}")));
        check_rows("differential's count", &rows, &expected)?;
        times.push(time);
    }
    Ok(Maintained { build, peak_memory, deletes: times })
}

/// Each package that needs any, with the number that it needs.
fn counts(graph: &Graph, name: impl Fn(Node) -> String) -> Vec<String> {
    let closure = graph.closure();
    let line = |pairs: &[(Node, Node)]| format!("{}|{}", name(pairs[0].0), pairs.len());
    closure.chunk_by(|a, b| a.0 == b.0).map(line).collect()
}

fn edge_line(graph: &Graph, (from, to): (Node, Node)) -> String {
    format!("{}|{}\n", graph.name(from), graph.name(to))
}

fn on_duckdb(mut duckdb: DuckDb, graph: &Graph) -> Result<Figure> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, graph.edges().map(|edge| edge_line(graph, edge)).collect::<String>())?;
    duckdb.rows("CREATE TABLE depends (package text, dependency text)")?;
    duckdb.load("depends", file.path())?;
    let build = format!(
        "CREATE TABLE closure AS {STANDARD_CLOSURE};
         CREATE TABLE counts AS SELECT package, count(*) FROM closure GROUP BY package"
    );
    let (_, time) = timed(|| duckdb.rows(&build))?;
    let expected = counts(graph, |node| graph.name(node).to_owned());
    check_rows("DuckDB's counts", &duckdb.rows("SELECT * FROM counts")?, &expected)?;
    Ok(Figure::Time(time))
}
