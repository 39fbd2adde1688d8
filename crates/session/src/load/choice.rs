//! Which files a load is about, and which of them the table has already.

use std::collections::BTreeSet;

use freshet_connectors::files::{Record, StagedFile, Store};
use freshet_repr::{Interrupt, Result, SqlState, error};
use freshet_sql::{Load, OnChange};
use regex_automata::meta::Regex;

use super::{located, shard_of};
use crate::transaction::Transaction;

pub struct Candidate {
    pub file: StagedFile,
    pub record: Option<Record>,
    /// Whether it is to be loaded.
    pub is_due: bool,
    /// Whether it has the recorded content under another version.
    pub is_touched: bool,
}

fn named_files(load: &Load, store: &Store, interrupt: &Interrupt) -> Result<Vec<StagedFile>> {
    let prefix = &load.from.prefix;
    let Some(names) = &load.options.files else { return store.list(prefix, interrupt) };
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

/// By path, without those that are beyond `MAX_FILES`.
pub fn choose(
    load: &Load,
    store: &Store,
    transaction: &Transaction,
    interrupt: &Interrupt,
) -> Result<Vec<Candidate>> {
    let (options, mut files) = (&load.options, named_files(load, store, interrupt)?);
    if let Some(pattern) = &options.pattern {
        // On its own first, so that it cannot close the group.
        let whole =
            Regex::new(pattern).ok().and_then(|_| Regex::new(&format!("^(?:{pattern})$")).ok());
        let whole = whole.ok_or_else(|| {
            error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression in PATTERN")
        })?;
        files.retain(|file| whole.is_match(&file.path));
    }
    let records = transaction
        .file_records(shard_of(load)?, files.iter().map(|file| store.location_of(&file.path)))?;
    let (mut candidates, mut room) = (Vec::new(), options.max_files.unwrap_or(u64::MAX));
    for (file, record) in files.into_iter().zip(records) {
        let (mut is_due, mut is_touched) = (options.force || record.is_none(), false);
        if let Some(record) = record
            .as_ref()
            .filter(|it| !options.force && (it.size, &it.version) != (file.size, &file.version))
        {
            is_touched = record.size == file.size
                && match store.read(&file, interrupt).and_then(|content| content.finish()) {
                    Ok(hash) => hash == record.hash,
                    Err(cause) if cause.state == SqlState::OBJECT_IN_USE => false,
                    Err(cause) => return Err(located(cause, &file, None)),
                };
            is_due = !is_touched && options.on_change != OnChange::Skip;
            if is_due && options.on_change == OnChange::Error {
                return Err(error!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "file \"{}\" has changed since it was loaded", file.path
                )
                .with_hint("ON_CHANGE = LOAD adds its rows to the earlier ones."));
            }
        }
        if !is_due || room > 0 {
            room -= u64::from(is_due);
            candidates.push(Candidate { file, record, is_due, is_touched });
        }
    }
    Ok(candidates)
}
