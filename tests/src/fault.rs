//! Running the server on a disk that fails, and cutting its power. `tests/faults` is the disk.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rand::Rng;
use rand::rngs::StdRng;

use crate::{Server, settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Kill,
    FailedSync,
    FullDisk,
}

pub struct Disk {
    folder: PathBuf,
    journal: PathBuf,
    /// By inode, the lengths of the files before the start.
    durable: HashMap<u64, u64>,
}

fn files(folder: &std::path::Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
    let entries = fs::read_dir(folder.join("rocksdb")).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.path(), entry.metadata().unwrap()))
}

impl Disk {
    /// Restarts the server so that `fault` strikes at its durable step number `step`. Also returns
    /// whether it has come up before that.
    pub fn start(server: &mut Server, fault: Fault, step: u64) -> (Disk, bool) {
        server.kill();
        let (folder, journal) = (server.data_dir(), server.data_dir().with_file_name("journal"));
        fs::write(&journal, "").unwrap();
        let library = settings::server_binary().with_file_name("libfreshet_faults.so");
        assert!(library.exists(), "build it with `cargo build -p freshet-faults`");
        let durable = files(&folder).map(|(_, file)| (file.ino(), file.len())).collect();
        let kind = match fault {
            Fault::Kill => "kill",
            Fault::FailedSync => "sync",
            Fault::FullDisk => "full",
        };
        let is_up = server.restart_with_variables(&[
            ("LD_PRELOAD", library.into()),
            ("FAULT_FOLDER", folder.clone().into()),
            ("FAULT_JOURNAL", journal.clone().into()),
            ("FAULT_KIND", kind.into()),
            ("FAULT_STEP", step.to_string().into()),
        ]);
        (Disk { folder, journal, durable }, is_up)
    }

    /// For a server that has been killed: each file loses all or some of what it has not synced.
    pub fn cut_power(mut self, random: &mut StdRng) {
        for line in fs::read_to_string(&self.journal).unwrap().lines() {
            let (inode, length) = line.split_once(' ').unwrap();
            self.durable.insert(inode.parse().unwrap(), length.parse().unwrap());
        }
        for (path, file) in files(&self.folder) {
            let durable = self.durable.get(&file.ino()).copied().unwrap_or(0).min(file.len());
            let kept =
                if random.random() { durable } else { random.random_range(durable..=file.len()) };
            File::options().write(true).open(path).unwrap().set_len(kept).unwrap();
        }
    }
}
