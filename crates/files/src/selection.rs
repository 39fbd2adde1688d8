//! Which files of a stage a statement is about.

use std::collections::BTreeSet;

use freshet_catalog::stage::{FileChoice, Location};
use freshet_repr::{Interrupt, Result, error};
use regex_automata::meta::Regex;

use super::store::{StagedFile, Store};

/// How browsers, Hadoop and file transfers end the name of a file until it is complete.
const TEMPORARY_ENDINGS: [&str; 6] =
    [".tmp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_"];

/// Whether the file is named as producers name what is unfinished, or no data. The folders that
/// `prefix` spells out do not count, nor do those of Hive's partitions, such as `_day=1`.
fn is_temporary(path: &str, prefix: &str) -> bool {
    let is_hidden = |name: &str| name.starts_with(['.', '_']);
    let name = path.rsplit('/').next().unwrap_or(path);
    let mut folders = path.match_indices('/').filter(|(end, _)| *end > prefix.len());
    is_hidden(name)
        || TEMPORARY_ENDINGS.iter().any(|ending| name.ends_with(ending))
        // An unloading has not ended.
        || name.rsplit_once('#').is_some_and(|(_, number)| number.parse::<u8>().is_ok())
        || folders.any(|(end, _)| {
            path[..end].rsplit('/').next().is_some_and(|it| is_hidden(it) && !it.contains('='))
        })
}

fn named_files(
    from: &Location,
    choice: &FileChoice,
    store: &Store,
    interrupt: &Interrupt,
) -> Result<Vec<StagedFile>> {
    let prefix = &from.prefix;
    let Some(names) = &choice.files else { return store.list(prefix, interrupt) };
    let slash = if prefix.is_empty() || prefix.ends_with('/') { "" } else { "/" };
    let paths = BTreeSet::from_iter(
        names.iter().map(|name| format!("{prefix}{slash}{}", name.trim_start_matches('/'))),
    );
    paths
        .iter()
        .map(|path| {
            store
                .find(path, interrupt)?
                .ok_or_else(|| error!(UNDEFINED_FILE, "file \"{path}\" does not exist"))
        })
        .collect()
}

/// The files that the statement is about, by path, and the temporary ones that it passes over.
pub fn select(
    from: &Location,
    choice: &FileChoice,
    store: &Store,
    interrupt: &Interrupt,
) -> Result<(Vec<StagedFile>, Vec<StagedFile>)> {
    let mut files = named_files(from, choice, store, interrupt)?;
    if let Some(pattern) = &choice.pattern {
        // On its own first, so that it cannot close the group.
        let whole =
            Regex::new(pattern).ok().and_then(|_| Regex::new(&format!("^(?:{pattern})$")).ok());
        let whole = whole.ok_or_else(|| {
            error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression in PATTERN")
        })?;
        files.retain(|file| whole.is_match(&file.path));
    }
    let are_named = choice.files.is_some();
    Ok(files.into_iter().partition(|file| are_named || !is_temporary(&file.path, &from.prefix)))
}
