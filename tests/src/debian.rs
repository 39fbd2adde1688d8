//! The transitive closure of Debian's dependencies, with a count for each package on top.

mod graph;

use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use postgres::Client;
use rand::SeedableRng;
use rand::rngs::StdRng;

pub use self::graph::{Graph, Node};
use crate::{Endpoint, Server, Sql, settings};

const TABLES: &str = "
    CREATE TABLE packages (name text PRIMARY KEY, section text, priority text, installed_kib bigint);
    CREATE TABLE depends (package text, dependency text, PRIMARY KEY (package, dependency));";

pub const CLOSURE: &str = "
    CREATE MATERIALIZED VIEW closure AS
    WITH MUTUALLY RECURSIVE reach (package text, dependency text) AS (
        SELECT package, dependency FROM depends
        UNION
        SELECT r.package, d.dependency FROM reach r JOIN depends d ON d.package = r.dependency
    )
    SELECT * FROM reach";

pub const COUNTS: &str = "
    CREATE MATERIALIZED VIEW counts AS SELECT package, count(*) AS n FROM closure GROUP BY package;
    CREATE INDEX ON counts (package)";

pub fn graph() -> Result<Graph> {
    Graph::read(&settings::shared("data")?)
}

/// For one step of a longer run, which goes on without it.
pub fn graph_or_skip() -> Result<Option<Graph>> {
    if let Err(missing) = settings::shared("data") {
        println!("skipped: {missing}");
        return Ok(None);
    }
    graph().map(Some)
}

/// Creates the tables and fills them with psql's `\copy`.
pub fn load(endpoint: Endpoint, graph: &Graph) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut script = format!("{TABLES}\n");
    for (table, csv) in [("packages", &graph.packages_csv), ("depends", &graph.depends_csv())] {
        let path = folder.path().join(table);
        std::fs::write(&path, csv)?;
        let path = path.display().to_string().replace('\'', "''");
        script += &format!("\\copy {table} FROM '{path}' WITH (FORMAT csv, HEADER)\n");
    }
    endpoint.psql(&script);
    Ok(())
}

/// Checks every row of both views against a search of `graph`, and returns the number of pairs.
pub fn verify(client: &mut Client, graph: &Graph) -> Result<usize> {
    let node = |name: &str| graph.node(name).with_context(|| format!("no package {name:?}"));
    let expected = graph.closure();

    let pairs = read(client, "closure", |from, to| Ok((node(from)?, node(to)?)))?;
    let names = |pair: Option<&(Node, Node)>| pair.map(|&(a, b)| (graph.name(a), graph.name(b)));
    let first_difference = pairs.iter().zip(&expected).take_while(|(a, b)| a == b).count();
    ensure!(
        pairs == expected,
        "the closure has {} pairs for {}; {:?} in place of {:?}",
        pairs.len(),
        expected.len(),
        names(pairs.get(first_difference)),
        names(expected.get(first_difference)),
    );

    let counts = read(client, "counts", |package, count| Ok((node(package)?, count.parse()?)))?;
    let groups = expected.chunk_by(|a, b| a.0 == b.0).map(|group| (group[0].0, group.len()));
    ensure!(counts.into_iter().eq(groups), "the counts differ from the closure's");
    Ok(expected.len())
}

/// The rows of a view of two columns, sorted.
fn read<T: Ord>(
    client: &mut Client,
    view: &str,
    parse: impl Fn(&str, &str) -> Result<T>,
) -> Result<Vec<T>> {
    let mut rows = Vec::new();
    for line in client.copy_out(&format!("COPY (SELECT * FROM {view}) TO STDOUT"))?.lines() {
        let line = line?;
        let (first, second) = line.split_once('\t').context("two columns")?;
        rows.push(parse(first, second)?);
    }
    rows.sort_unstable();
    Ok(rows)
}

pub const DELETE_EDGE: &str = "DELETE FROM depends WHERE package = $1 AND dependency = $2";
const INSERT_EDGE: &str = "INSERT INTO depends VALUES ($1, $2)";
pub const READ_COUNT: &str = "SELECT n FROM counts WHERE package = $1";

/// Checks the count that was read for `package`. One that needs nothing has no row.
fn verify_count(graph: &Graph, package: Node, row: Option<postgres::Row>) -> Result<()> {
    let (count, expected) = (row.map_or(0, |row| row.get::<_, i64>(0)), graph.reach(package).len());
    ensure!(count == expected as i64, "{} needs {expected}, not {count}", graph.name(package));
    Ok(())
}

/// Loads `graph`, changes it and kills the server, checking the views at each step.
pub fn exercise(server: &mut Server, mut graph: Graph) -> Result<()> {
    let random = &mut StdRng::seed_from_u64(12);
    load(server.endpoint(), &graph)?;
    let client = &mut server.connect();
    client.run(CLOSURE);
    client.run(COUNTS);
    println!("loaded: {} pairs", verify(client, &graph)?);

    let in_section = "SELECT count(*) FROM closure JOIN packages ON name = package
                      WHERE section = 'database'";
    let expected: usize = graph.section("database").map(|node| graph.reach(node).len()).sum();
    assert_eq!(client.row(in_section), expected.to_string());

    change_edges(client, &mut graph, random)?;
    println!("after single changes: {} pairs", verify(client, &graph)?);

    // Nearly everything reaches this cycle, so cutting it retracts a pair for most packages.
    let node = |name| graph.node(name).with_context(|| format!("no package {name}"));
    let cycle = (node("libc6")?, node("libgcc-s1")?);
    client.execute(DELETE_EDGE, &[&"libc6", &"libgcc-s1"])?;
    graph.remove(cycle);
    // The views still owe this change when the server dies.
    server.restart();
    let client = &mut server.connect();
    println!("after cutting a cycle and kill -9: {} pairs", verify(client, &graph)?);

    client.execute(INSERT_EDGE, &[&"libc6", &"libgcc-s1"])?;
    graph.add(cycle);
    change_edges(client, &mut graph, random)?;
    println!("after more changes: {} pairs", verify(client, &graph)?);
    Ok(())
}

/// Deletes and adds edges one at a time, reading the package's count after each.
fn change_edges(client: &mut Client, graph: &mut Graph, random: &mut StdRng) -> Result<()> {
    for step in 0..30 {
        let (mut from, mut to) = graph.random_edge(random);
        let statement = if step % 3 == 0 {
            // An edge to another dependent package; now and then it closes a cycle.
            (from, to) = (graph.random_edge(random).0, from);
            if !graph.add((from, to)) {
                continue;
            }
            INSERT_EDGE
        } else {
            graph.remove((from, to));
            DELETE_EDGE
        };
        assert_eq!(client.execute(statement, &[&graph.name(from), &graph.name(to)])?, 1);
        verify_count(graph, from, client.query_opt(READ_COUNT, &[&graph.name(from)])?)?;
    }
    Ok(())
}
