//! Large sorted writes become table files at once, and pass neither the write-ahead log nor the
//! memtable.

use std::path::PathBuf;

use freshet_repr::Result;
use rocksdb::{Options, SstFileWriter};

use crate::engine::{Engine, Family, storage_error};

/// Fewer entries than this are not worth a file and its syncs.
pub const LEAST_ENTRIES: usize = 4096;

/// A finished file that is not part of the database yet.
pub struct TableFile {
    family: Family,
    path: PathBuf,
}

pub type Put<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

impl Engine {
    /// `fill` puts at least one entry, in ascending order of keys.
    pub fn table_file(
        &self,
        family: Family,
        fill: impl FnOnce(Put<'_>) -> Result<()>,
    ) -> Result<TableFile> {
        self.write_file(family, &self.file_options(family), fill)
    }

    /// As `table_file`, for the rows of a stage.
    pub fn stage_file(&self, fill: impl FnOnce(Put<'_>) -> Result<()>) -> Result<TableFile> {
        self.write_file(Family::Rows, &self.stage_options, fill)
    }

    /// As `table_file`, for the rows of a view.
    pub fn view_file(&self, fill: impl FnOnce(Put<'_>) -> Result<()>) -> Result<TableFile> {
        self.write_file(Family::Rows, &self.view_options, fill)
    }

    fn write_file(
        &self,
        family: Family,
        options: &Options,
        fill: impl FnOnce(Put<'_>) -> Result<()>,
    ) -> Result<TableFile> {
        let path = self.folder.incoming.join(format!("{}.sst", self.next_sequence()));
        let (file, mut writer) = (TableFile { family, path }, SstFileWriter::create(options));
        writer.open(&file.path).map_err(storage_error)?;
        fill(&mut |key, value| writer.put(key, value).map_err(storage_error))?;
        writer.finish().map_err(storage_error)?;
        if family == Family::Rows {
            file.read_ahead(writer.file_size());
        }
        Ok(file)
    }

    pub fn ingest(&self, files: &[TableFile]) -> Result<()> {
        self.sync_for_files()?;
        files.chunk_by(|a, b| a.family == b.family).try_for_each(|files| {
            self.link_files(files[0].family, files.iter().map(|it| &*it.path).collect())
        })
    }
}

impl TableFile {
    /// RocksDB's writer drops its file from the system's cache, and its C interface cannot say otherwise.
    /// The first look-ups after a load would each wait for the disk.
    fn read_ahead(&self, bytes: u64) {
        #[cfg(target_os = "linux")]
        if let Ok(file) = std::fs::File::open(&self.path) {
            // Linux may read no more than this for one call.
            const STEP: u64 = 128 << 10;
            for start in (0..bytes).step_by(STEP as usize) {
                let _ = rustix::fs::fadvise(
                    &file,
                    start,
                    STEP.try_into().ok(),
                    rustix::fs::Advice::WillNeed,
                );
            }
        }
    }
}

impl Drop for TableFile {
    fn drop(&mut self) {
        // RocksDB has moved it, or else the next start tries again.
        let _ = std::fs::remove_file(&self.path);
    }
}
