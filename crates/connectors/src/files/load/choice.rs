//! Which files a load is about, and which of them the table has already.

use std::collections::BTreeSet;

use freshet_catalog::load::{Load, OnChange, OnError};
use freshet_repr::{Error, Interrupt, Result, ShardId, SqlState, error};
use regex_automata::meta::Regex;

use super::{Destination, is_files_fault, located};
use crate::files::decoding::Reading;
use crate::files::history::{Likeness, Record};
use crate::files::store::{StagedFile, Store};

/// How browsers, Hadoop and file transfers end the name of a file until it is complete.
const TEMPORARY_ENDINGS: [&str; 6] =
    [".tmp", ".part", ".partial", ".filepart", ".crdownload", "._COPYING_"];

pub struct Candidate {
    pub file: StagedFile,
    pub verdict: Verdict,
}

pub enum Verdict {
    Load,
    /// All its rows are loaded, although it has a record.
    Reload,
    /// It has grown beyond the record, which is about so many bytes of text.
    Append(Record, u64),
    /// It has the content that this table's record is about.
    Known(ShardId, Record),
    /// It has changed, and the statement passes over such files.
    Skip,
    Fail(Error),
}

impl Verdict {
    /// If the file is to be read: the bytes of text that have been loaded before.
    pub fn start(&self) -> Option<u64> {
        match self {
            Verdict::Load | Verdict::Reload => Some(0),
            Verdict::Append(_, known) => Some(*known),
            Verdict::Known(..) | Verdict::Skip | Verdict::Fail(_) => None,
        }
    }
}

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

/// The files that the statement is about, by path, and the temporary ones that it passes over.
pub fn select(
    load: &Load,
    store: &Store,
    interrupt: &Interrupt,
) -> Result<(Vec<StagedFile>, Vec<StagedFile>)> {
    let mut files = named_files(load, store, interrupt)?;
    if let Some(pattern) = &load.options.pattern {
        // On its own first, so that it cannot close the group.
        let whole =
            Regex::new(pattern).ok().and_then(|_| Regex::new(&format!("^(?:{pattern})$")).ok());
        let whole = whole.ok_or_else(|| {
            error!(INVALID_REGULAR_EXPRESSION, "invalid regular expression in PATTERN")
        })?;
        files.retain(|file| whole.is_match(&file.path));
    }
    let are_named = load.options.files.is_some();
    Ok(files
        .into_iter()
        .partition(|file| are_named || !is_temporary(&file.path, &load.from.prefix)))
}

/// Holds files against the history.
pub struct Judge<'a> {
    pub load: &'a Load,
    pub store: &'a Store,
    pub reading: &'a Reading,
    pub interrupt: &'a Interrupt,
}

fn changed(file: &StagedFile) -> Error {
    error!(
        OBJECT_NOT_IN_PREREQUISITE_STATE,
        "file \"{}\" has changed since it was loaded", file.path
    )
    .with_hint("ON_CHANGE = LOAD adds its rows to the earlier ones, and SKIP passes over it.")
}

impl Judge<'_> {
    /// Without the files that are beyond `MAX_FILES`.
    pub fn candidates(
        &self,
        files: Vec<StagedFile>,
        destination: &dyn Destination,
    ) -> Result<Vec<Candidate>> {
        let locations = Vec::from_iter(files.iter().map(|file| self.store.location_of(&file.path)));
        let records = destination.records(&locations)?;
        let (mut candidates, mut room) =
            (Vec::new(), self.load.options.max_files.unwrap_or(u64::MAX));
        for (file, records) in files.into_iter().zip(records) {
            let verdict = self.verdict(&file, records)?;
            let is_due = verdict.start().is_some();
            if !is_due || room > 0 {
                room -= u64::from(is_due);
                candidates.push(Candidate { file, verdict });
            }
        }
        Ok(candidates)
    }

    fn verdict(&self, file: &StagedFile, records: Vec<(ShardId, Record)>) -> Result<Verdict> {
        let (options, is_here) =
            (&self.load.options, |it: &Record| it.is_at(self.store.endpoint()));
        let is_current = |it: &Record| (it.size, &it.version) == (file.size, &file.version);
        let closest = records
            .into_iter()
            .max_by_key(|(_, it)| (is_here(it), is_current(it), it.loaded_at, it.size));
        let Some((table, record)) = closest else { return Ok(Verdict::Load) };
        if options.force {
            return Ok(Verdict::Reload);
        } else if is_here(&record) && is_current(&record) {
            return Ok(Verdict::Known(table, record));
        }
        let goes_on = options.on_error != OnError::Abort;
        let likeness = match self.reading.compare((self.store, file), &record, self.interrupt) {
            Ok(likeness) => likeness,
            Err(cause)
                if cause.state == SqlState::OBJECT_IN_USE
                    && options.on_change == OnChange::Skip =>
            {
                return Ok(Verdict::Skip);
            }
            Err(cause) if goes_on && is_files_fault(&cause) => return Ok(Verdict::Fail(cause)),
            Err(cause) => return Err(located(cause, file, None)),
        };
        Ok(match (likeness, options.on_change) {
            (Likeness::Same, _) => Verdict::Known(table, record),
            // The other endpoint is another store, and not another name of this one.
            (Likeness::Different, _) if !is_here(&record) => Verdict::Load,
            (_, OnChange::Skip) => Verdict::Skip,
            (_, OnChange::Error) => return Err(changed(file)),
            (Likeness::Grown(known), OnChange::Append | OnChange::Load) => {
                Verdict::Append(record, known)
            }
            (Likeness::Different, OnChange::Load) => Verdict::Reload,
            // Its name was free again, or it has no rows to repeat.
            (Likeness::Different, OnChange::Append) if record.is_purgeable || record.rows == 0 => {
                Verdict::Reload
            }
            (Likeness::Different, OnChange::Append) if goes_on => Verdict::Fail(changed(file)),
            (Likeness::Different, OnChange::Append) => return Err(changed(file)),
        })
    }
}
