//! The examples of the README and the manual, typed into psql.

use std::fs;

use freshet_tests::{Postgres, Server, Sql, await_rows, settings};

use crate::sources::broker::Broker;

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        $(#[test]
        fn $name() {
            run_page(&Server::start(), &read($path));
        })+
        const SELF_CONTAINED: &[&str] = &[$($path),+];
    };
}

pages! {
    readme: "README.md",
    access: "docs/access.md",
    architecture: "docs/architecture.md",
    clusters: "docs/clusters.md",
    indexes: "docs/indexes.md",
    partitions: "docs/partitions.md",
        routines: "docs/routines.md",
sources: "docs/sources.md",
    sql: "docs/sql.md",
    streams: "docs/streams.md",
    transactions: "docs/transactions.md",
        types: "docs/types.md",
views: "docs/views.md",
}

#[test]
fn no_page_with_sql_is_left_out() {
    // `recursion_examples` has the last.
    let others = ["kafka", "loading", "operations", "postgres", "recursion"]
        .map(|it| format!("docs/{it}.md"));
    for page in fs::read_dir(settings::repository().join("docs")).unwrap() {
        let path = format!("docs/{}", page.unwrap().file_name().display());
        let is_run = SELF_CONTAINED.contains(&&*path) || others.contains(&path);
        assert_eq!(read(&path).contains("```sql"), is_run, "{path}");
    }
}

#[test]
fn kafka() {
    let (server, broker) = (Server::start(), Broker::start(&[("clicks", 1), ("popular", 1)]));
    broker.producer().send("clicks", 0, None, Some(br#"{"page": "home"}"#));
    run_page(
        &server,
        &read("docs/kafka.md").replace("broker:9092", &broker.cluster.bootstrap_servers()),
    );
    await_rows(&mut server.connect(), "TABLE popular", &["home|1"]);
    freshet_tests::eventually(|| broker.records("popular").pop());
}

#[test]
fn postgres() {
    let (server, postgres) = (Server::start(), Postgres::with_settings(&["wal_level=logical"]));
    let page = read("docs/postgres.md");
    let (upstream, here) =
        page.split_once("```sql\n-- upstream").unwrap().1.split_once("```").unwrap();
    postgres.connect().run("CREATE DATABASE shop");
    postgres.endpoint().psql(&format!(
        "\\c shop\nCREATE TABLE orders (id int PRIMARY KEY, customer text, amount int);
         INSERT INTO orders VALUES (1, 'ada', 5); {upstream}"
    ));
    run_page(
        &server,
        &here.replace(
            "HOST 'db'",
            &format!("HOST '127.0.0.1', PORT {}", postgres.endpoint().address.port()),
        ),
    );
    await_rows(&mut server.connect(), "TABLE totals", &["ada|5"]);
}

#[test]
fn loading_and_operations() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap();
    fs::create_dir(folder.path().join("inbox")).unwrap();
    fs::write(folder.path().join("inbox/a.csv"), "id,amount,day\n1,2.5,2024-01-01\n").unwrap();
    let server = Server::with_flags(&["--file-root", root, "--backup-dir", root]);
    fs::create_dir(folder.path().join("lake")).unwrap();
    server.connect().run(&format!(
        "CREATE STAGE maker URL = 'file://{root}/lake/';
         COPY INTO @maker/trips.parquet FROM (SELECT 1 AS id) FILE_FORMAT = (TYPE = PARQUET)"
    ));
    run_page(&server, &read("docs/loading.md").replace("///data", &format!("//{root}")));
    run_page(&server, &read("docs/operations.md"));
    let restored = Server::from_folder(&folder.path().join("monday"), &[]);
    assert_eq!(restored.connect().row("TABLE payments"), "1|2.5|2024-01-01");
}

fn read(path: &str) -> String {
    fs::read_to_string(settings::repository().join(path)).unwrap()
}

/// Runs each `sql` block in turn. A `text` block right after one is what psql must print for it.
fn run_page(server: &Server, page: &str) {
    let fenced = page.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = fenced.map(|block| block.split_once('\n').unwrap()).collect();
    assert!(blocks.iter().any(|(language, _)| *language == "sql"));
    for (index, (_, sql)) in blocks.iter().enumerate().filter(|(_, block)| block.0 == "sql") {
        // A subscription does not end, so it is only shown to start.
        if let Some(start) = sql.find("SUBSCRIBE") {
            let subscribe = sql[start..].split(';').next().unwrap().trim_end_matches(") TO STDOUT");
            let client = &mut server.connect();
            client.run(sql[..start].rsplit_once(';').unwrap_or_default().0);
            client.run(&format!("BEGIN; DECLARE c CURSOR FOR {subscribe}"));
            assert_eq!(client.rows("FETCH 1 c").len(), 1);
            continue;
        }
        let printed = server.endpoint().psql(&format!("\\a\\t\n{sql}"));
        if let Some(("text", shown)) = blocks.get(index + 1) {
            assert_eq!(lines(&printed), lines(shown), "{sql}");
        }
    }
}

fn lines(text: &str) -> Vec<&str> {
    text.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect()
}
