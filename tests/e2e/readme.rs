//! The README's example, typed into psql.

use freshet_tests::{Server, Sql, settings};

/// Runs each `sql` block in turn. A `text` block right after one is what psql must print for it.
#[test]
fn the_example_prints_what_the_readme_shows() {
    let readme = std::fs::read_to_string(settings::repository().join("README.md")).unwrap();
    let fenced = readme.split("```").skip(1).step_by(2);
    let blocks: Vec<_> = fenced.map(|block| block.split_once('\n').unwrap()).collect();
    assert!(blocks.iter().any(|(language, code)| *language == "sql" && code.contains("RECURSIVE")));

    let server = Server::start();
    for (index, (_, sql)) in blocks.iter().enumerate().filter(|(_, block)| block.0 == "sql") {
        // A subscription does not end, so it is only shown to start.
        if let Some(start) = sql.find("SUBSCRIBE") {
            let subscribe = sql[start..].split(';').next().unwrap().trim_end_matches(") TO STDOUT");
            let client = &mut server.connect();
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
