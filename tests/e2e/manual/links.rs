//! Links within the repository lead somewhere, and lead to every page.

use std::collections::BTreeSet;
use std::path::PathBuf;

use freshet_tests::settings;

use super::page::Page;

fn links(page: &Page) -> impl Iterator<Item = &str> {
    let starts = page.prose().flat_map(|line| line.split("](").skip(1));
    starts.filter_map(|it| Some(it.split_once(')')?.0)).filter(|it| !it.contains("://"))
}

/// The names that GitHub gives its headings.
fn anchors(page: &Page) -> impl Iterator<Item = String> {
    page.prose().filter(|line| line.starts_with('#')).map(|heading| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|it: char| !it.is_alphanumeric() && !"-_".contains(it), "")
    })
}

fn file_of(page: &Page) -> PathBuf {
    settings::repository().join(&page.path).canonicalize().unwrap()
}

fn target(page: &Page, link: &str) -> Option<PathBuf> {
    match link.split_once('#').map_or(link, |(path, _)| path) {
        "" => Some(file_of(page)),
        path => file_of(page).parent()?.join(path).canonicalize().ok(),
    }
}

#[test]
fn every_link_resolves() {
    let pages = Page::all();
    let resolves = |page: &Page, link: &str| match (target(page, link), link.split_once('#')) {
        (Some(file), Some((_, anchor))) => {
            pages.iter().filter(|it| file_of(it) == file).flat_map(anchors).any(|it| it == anchor)
        }
        (file, _) => file.is_some(),
    };
    let mut broken = Vec::new();
    for page in &pages {
        let links = links(page).filter(|link| !resolves(page, link));
        broken.extend(links.map(|link| format!("{}: {link}", page.path)));
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}

#[test]
fn the_contents_list_every_page() {
    let contents = Page::read("docs/README.md");
    let listed = BTreeSet::from_iter(links(&contents).filter_map(|it| target(&contents, it)));
    let mut missing = Page::all();
    missing.retain(|page| page.path != contents.path && !listed.contains(&file_of(page)));
    let missing = Vec::from_iter(missing.iter().map(|page| &page.path));
    assert!(missing.is_empty(), "{} lacks {missing:?}", contents.path);
}
