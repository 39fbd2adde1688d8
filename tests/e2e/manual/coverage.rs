//! The reference has what the program has, and nothing else.

use std::collections::BTreeSet;
use std::process::Command;

use freshet_tests::{Http, Server, Sql, settings};

use super::page::{Page, code_spans};

/// The cells of each row of the tables in a text.
fn rows(text: &str) -> impl Iterator<Item = Vec<&str>> {
    let rows = text.lines().filter_map(|line| line.strip_prefix('|'));
    rows.map(|row| row.split('|').map(str::trim).collect())
}

/// The names in the first column of those tables.
fn names(text: &str) -> BTreeSet<&str> {
    rows(text).flat_map(|cells| code_spans(cells[0])).collect()
}

#[track_caller]
fn assert_same<'a>(
    place: &str,
    documented: BTreeSet<&str>,
    real: impl IntoIterator<Item = &'a str>,
) {
    let real = BTreeSet::from_iter(real);
    let missing = Vec::from_iter(real.iter().filter(|it| !documented.contains(*it)));
    let unknown = Vec::from_iter(documented.iter().filter(|it| !real.contains(*it)));
    assert!(!real.is_empty(), "the program has nothing for {place}");
    assert!(
        missing.is_empty() && unknown.is_empty(),
        "{place} lacks {missing:?}, and has {unknown:?}, which the program does not"
    );
}

#[test]
fn every_flag_is_documented() {
    let page = Page::read("docs/reference/server.md");
    for command in ["serve", "worker"] {
        let help = Command::new(settings::server_binary()).args([command, "--help"]).output();
        let help = String::from_utf8(help.unwrap().stdout).unwrap();
        let flags = help.lines().filter_map(|line| line.split_whitespace().next());
        let heading = format!("`freshet {command}`");
        let documented = names(page.section(&heading).unwrap_or_default());
        let place = format!("{heading} in {}", page.path);
        assert_same(&place, documented, flags.filter(|it| it.starts_with("--")));
    }
}

#[test]
fn every_setting_is_documented() {
    let page = Page::read("docs/reference/settings.md");
    let settings = Server::start().connect().rows("SELECT name FROM pg_settings");
    assert_same(&page.path, names(&page.text), settings.iter().map(String::as_str));
}

#[test]
fn every_column_of_freshet_catalog_is_documented_with_its_type() {
    let page = Page::read("docs/reference/catalog.md");
    let mut documented = Vec::new();
    for relation in page.prose().filter_map(|line| line.strip_prefix("## ")) {
        for cells in rows(page.section(relation).unwrap()) {
            let column = |name| format!("{relation}.{name} {}", cells[1]).replace('`', "");
            documented.extend(code_spans(cells[0]).map(column));
        }
    }
    let columns = Server::start().connect().rows(
        "SET search_path = freshet_catalog;
         SELECT relname || '.' || attname || ' ' || format_type(atttypid, NULL)
         FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
         WHERE relnamespace = 'freshet_catalog'::regnamespace AND attnum > 0",
    );
    let columns = Vec::from_iter(
        columns.iter().map(|it| it.replace("timestamp with time zone", "timestamptz")),
    );
    let documented = documented.iter().map(String::as_str).collect();
    assert_same(&page.path, documented, columns.iter().map(String::as_str));
}

#[test]
fn every_metric_is_documented() {
    let (page, server) = (Page::read("docs/reference/metrics.md"), Server::start());
    let metrics = Http::new(server.http_address()).get("/metrics", &[]).body;
    let metrics = metrics.lines().filter_map(|it| it.strip_prefix("# TYPE ")?.split(' ').next());
    assert_same(&page.path, names(&page.text), metrics);
}
