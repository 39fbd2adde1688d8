//! Which files of a load the table has already.

use freshet_catalog::load::{Load, OnChange, OnError};
use freshet_repr::{Error, Interrupt, Result, ShardId, SqlState, error};

use super::{Destination, is_files_fault};
use crate::decoding::Reading;
use crate::history::{Likeness, Record};
use crate::located;
use crate::store::{StagedFile, Store};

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
