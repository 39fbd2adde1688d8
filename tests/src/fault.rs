//! Running the server on a disk that fails or under another clock, which `tests/faults` provides.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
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
    notes: PathBuf,
    /// By inode, the lengths of the files before the start.
    durable: HashMap<u64, u64>,
}

fn files(folder: &std::path::Path) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
    let entries = fs::read_dir(folder.join("rocksdb")).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.path(), entry.metadata().unwrap()))
}

fn library() -> PathBuf {
    let library = settings::server_binary().with_file_name("libfreshet_faults.so");
    assert!(library.exists(), "build it with `cargo build -p freshet-faults`");
    library
}

/// A server's wall clock, which runs on from where it is set.
pub struct Clock(PathBuf);

impl Clock {
    pub fn of(server: &Server) -> Clock {
        Clock(server.data_dir().with_file_name("clock"))
    }

    /// To a time to come, in microseconds since 1970.
    pub fn set(&self, time: i64) {
        let (now, draft) = (std::time::UNIX_EPOCH.elapsed().unwrap(), self.0.with_extension("new"));
        fs::write(&draft, (time - now.as_micros() as i64).to_string()).unwrap();
        fs::rename(draft, &self.0).unwrap();
    }

    /// Kills the server, and starts it under this clock.
    pub fn restart(&self, server: &mut Server) {
        let variables = [("LD_PRELOAD", library().into()), ("FAULT_CLOCK", self.0.clone().into())];
        assert!(server.restart_with_variables(&variables));
    }
}

impl Disk {
    /// Restarts the server so that `fault` strikes at its durable step number `step`. Also returns
    /// whether it has come up before that.
    pub fn start(server: &mut Server, fault: Fault, step: u64) -> (Disk, bool) {
        server.kill();
        let (folder, notes) = (server.data_dir(), server.data_dir().with_file_name("notes"));
        fs::write(&notes, "").unwrap();
        let durable = files(&folder).map(|(_, file)| (file.ino(), file.len())).collect();
        let kind = match fault {
            Fault::Kill => "kill",
            Fault::FailedSync => "sync",
            Fault::FullDisk => "full",
        };
        let is_up = server.restart_with_variables(&[
            ("LD_PRELOAD", library().into()),
            ("FAULT_FOLDER", folder.clone().into()),
            ("FAULT_NOTES", notes.clone().into()),
            ("FAULT_KIND", kind.into()),
            ("FAULT_STEP", step.to_string().into()),
        ]);
        (Disk { folder, notes, durable }, is_up)
    }

    /// For a server that has been killed: each file loses all or some of what it has not synced.
    pub fn cut_power(mut self, random: &mut StdRng) {
        let overwritten = self.read_notes();
        for path in ["JOURNAL", "SYNCED"].map(|name| self.folder.join(name)) {
            let Ok(file) = File::options().write(true).open(path) else { continue };
            let (inode, loses_all) = (file.metadata().unwrap().ino(), random.random());
            for (_, offset, former) in overwritten.iter().rev().filter(|it| it.0 == inode) {
                if loses_all || random.random() {
                    file.write_all_at(former, *offset).unwrap();
                }
            }
        }
        self.truncate(|durable, length| {
            if random.random() { durable } else { random.random_range(durable..=length) }
        });
    }

    /// Only RocksDB's files lose what they have not synced, and all of that.
    pub fn lose_unsynced_ends(mut self) {
        self.read_notes();
        self.truncate(|durable, _| durable);
    }

    /// Returns the unsynced sectors in order, each with its inode, offset and former bytes.
    fn read_notes(&mut self) -> Vec<(u64, u64, Vec<u8>)> {
        let (notes, mut overwritten) = (fs::read_to_string(&self.notes).unwrap(), Vec::new());
        // The kill may have cut the last line short.
        for line in notes.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let mut words = line.split(' ');
            let [inode, number] = [(); 2].map(|()| words.next().unwrap().parse().unwrap());
            match words.next() {
                Some(former) => overwritten.push((inode, number, hex::decode(former).unwrap())),
                None => {
                    self.durable.insert(inode, number);
                    overwritten.retain(|it| it.0 != inode);
                }
            }
        }
        overwritten
    }

    fn truncate(&self, mut keep: impl FnMut(u64, u64) -> u64) {
        for (path, file) in files(&self.folder) {
            let durable = self.durable.get(&file.ino()).copied().unwrap_or(0).min(file.len());
            let kept = keep(durable, file.len());
            File::options().write(true).open(path).unwrap().set_len(kept).unwrap();
        }
    }
}
