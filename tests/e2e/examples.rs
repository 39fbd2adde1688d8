//! The examples of the README and the manual, typed into psql.

use freshet_tests::{Server, Sql, settings};

#[test]
fn the_readmes_prints_what_it_shows() {
    run_page("README.md", "RECURSIVE");
}

#[test]
fn the_blue_green_deployment_prints_what_it_shows() {
    run_page("docs/clusters.md", "SWAP WITH");
}

#[test]
fn the_generators_print_what_the_page_shows() {
    run_page("docs/sources.md", "MIGRATE SOURCES");
}

#[test]
fn the_partitioned_table_prints_what_the_page_shows() {
    run_page("docs/partitions.md", "DETACH");
}

/// Runs each `sql` block in turn. A `text` block right after one is what psql must print for it.
fn run_page(path: &str, expected_words: &str) {
    let page = std::fs::read_to_string(settings::repository().join(path)).unwrap();
    let fenced = page.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = fenced.map(|block| block.split_once('\n').unwrap()).collect();
    assert!(
        blocks.iter().any(|(language, code)| *language == "sql" && code.contains(expected_words))
    );

    let server = Server::start();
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
