//! The README and the manual: their examples run, their links resolve, and the reference is whole.

mod coverage;
mod links;
mod page;
mod reader;
mod recursion;

use std::{env, thread};

use freshet_tests::{Server, Sql};

use self::page::Page;
use self::reader::Reader;

#[test]
fn every_example_runs() {
    let wanted = env::var("FRESHET_PAGE").unwrap_or_default();
    let mut pages = Page::all();
    pages.retain(|page| page.path.contains(&wanted) && page.blocks().iter().any(Reader::acts_on));
    assert!(!pages.is_empty(), "no page with examples has {wanted:?} in its path");
    // A thread for each, so that one run names all the pages that fail.
    let fails = |page: &&Page| {
        thread::scope(|scope| {
            let thread = thread::Builder::new().name(page.path.clone());
            thread.spawn_scoped(scope, || drop(Reader::follow(page))).unwrap().join().is_err()
        })
    };
    let failed = Vec::from_iter(pages.iter().filter(fails).map(|page| &page.path));
    assert!(failed.is_empty(), "examples fail in {failed:?}");
}

#[test]
fn the_guides_backup_can_be_restored() {
    let reader = Reader::follow(&Page::read("docs/guides/production.md"));
    let restored = Server::from_folder(&reader.folder().join("monday"), &[]);
    assert_eq!(restored.connect().row("TABLE takings"), "2.5");
}
