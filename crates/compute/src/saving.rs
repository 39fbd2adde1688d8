//! Saving a dataflow's state as of one time, and taking it up again.
//!
//! The worker only *captures* the state, as references to pages that will not change. Another thread
//! writes those that are not on disk yet, and then a manifest with a section for each operator. What the
//! controller records is the [`Root`], which has the manifest's checksum as that has the pages'.

use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use crossbeam_channel::{Sender, unbounded};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::pages::{Address, Content, Extent, Page, Shelf, StateFile};
use crate::protocol::SavedPart;

/// The state of one operator, as of one time.
pub trait Captured: Send {
    fn write(&self, section: &mut SectionWriter) -> io::Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Root {
    /// Of a dataflow without pages, which needs no file.
    Inline(Vec<u8>),
    InFile(Address),
}

#[derive(Default, Serialize, Deserialize)]
struct Section {
    /// What the operator keeps in memory of its pages.
    directory: Vec<u8>,
    /// Each with its size in memory.
    pages: Vec<(Address, usize)>,
}

#[derive(Default)]
pub struct SectionWriter {
    section: Section,
    extents: Vec<Arc<Extent>>,
}

impl SectionWriter {
    pub fn put(&mut self, item: &impl Serialize) -> io::Result<()> {
        bincode::serialize_into(&mut self.section.directory, item).map_err(io::Error::other)
    }

    pub fn put_page<T: Content>(&mut self, page: &Page<T>) -> io::Result<()> {
        let (extent, size) = page.save()?;
        self.section.pages.push((extent.address, size));
        self.extents.push(extent);
        Ok(())
    }
}

/// It gives what was put, in the same order. The checksums and the identity of the plan vouch for that.
pub struct SectionReader {
    directory: io::Cursor<Vec<u8>>,
    pages: std::vec::IntoIter<(Arc<Extent>, usize)>,
}

impl SectionReader {
    pub fn take<T: DeserializeOwned>(&mut self) -> T {
        bincode::deserialize_from(&mut self.directory).expect("this operator has written it")
    }

    pub fn take_page<T: Content>(&mut self, shelf: &Arc<Shelf>) -> Page<T> {
        let (extent, size) = self.pages.next().expect("this operator has written it");
        Page::stored(extent, size, shelf)
    }
}

/// The extents that a start may need, whatever the dataflow has done since.
#[derive(Default)]
struct Kept {
    recorded: Vec<Arc<Extent>>,
    newest: Vec<Arc<Extent>>,
}

/// The state of one dataflow on one worker.
pub struct State {
    pub file: Arc<StateFile>,
    sections: std::vec::IntoIter<SectionReader>,
    operators: Vec<Box<dyn Fn() -> Box<dyn Captured>>>,
    kept: Arc<Mutex<Kept>>,
}

impl State {
    pub fn new(file: Arc<StateFile>) -> State {
        let (sections, operators, kept) = Default::default();
        State { file, sections, operators, kept }
    }

    /// Reads the manifest only. Pages come when they are needed.
    pub fn take_up(&mut self, root: &Root) -> io::Result<()> {
        let (manifest, own) = match root {
            Root::Inline(manifest) => (manifest.clone(), None),
            Root::InFile(address) => (self.file.read(*address)?, Some(*address)),
        };
        let sections: Vec<Section> = bincode::deserialize(&manifest).map_err(io::Error::other)?;
        let pages = sections.iter().flat_map(|section| &section.pages);
        let extents = self.file.adopt(&Vec::from_iter(pages.map(|(it, _)| *it).chain(own)))?;
        let mut rest = extents.iter().cloned();
        let reader = |Section { directory, pages }| {
            let pages = pages.into_iter().zip(rest.by_ref()).map(|((_, size), it)| (it, size));
            SectionReader {
                directory: io::Cursor::new(directory),
                pages: Vec::from_iter(pages).into_iter(),
            }
        };
        self.sections = Vec::from_iter(sections.into_iter().map(reader)).into_iter();
        self.kept.lock().recorded = extents;
        Ok(())
    }

    /// That of the operator which is added next, if the state was taken up.
    pub fn next_section(&mut self) -> Option<SectionReader> {
        self.sections.next()
    }

    pub fn add_operator<C: Captured + 'static>(&mut self, capture: impl Fn() -> C + 'static) {
        self.operators.push(Box::new(move || Box::new(capture())));
    }

    /// Call it while no time is under way. `done` gets `None` if it could not be written.
    pub fn save(&self, done: impl FnOnce(Option<SavedPart>) + Send + 'static) {
        let captured = Vec::from_iter(self.operators.iter().map(|capture| capture()));
        let (file, kept) = (Arc::clone(&self.file), Arc::clone(&self.kept));
        in_background(move || {
            let start = Instant::now();
            let written = write(captured, &file);
            done(
                written
                    .inspect_err(|error| tracing::debug!(%error, "state was not saved"))
                    .ok()
                    .map(|(root, extents)| {
                        kept.lock().newest = extents;
                        SavedPart { root, time_taken: start.elapsed() }
                    }),
            );
        });
    }

    /// For when the controller has recorded the last save.
    pub fn release_earlier(&self) {
        let mut kept = self.kept.lock();
        kept.recorded = std::mem::take(&mut kept.newest);
        self.trim();
    }

    pub fn trim(&self) {
        if self.file.is_loose() {
            let file = Arc::downgrade(&self.file);
            in_background(move || {
                _ = file.upgrade().filter(|it| it.is_loose()).inspect(|it| it.trim())
            });
        }
    }
}

fn write(
    captured: Vec<Box<dyn Captured>>,
    file: &Arc<StateFile>,
) -> io::Result<(Root, Vec<Arc<Extent>>)> {
    let (mut writer, mut sections) = (SectionWriter::default(), Vec::new());
    for operator in captured {
        operator.write(&mut writer)?;
        sections.push(std::mem::take(&mut writer.section));
    }
    let manifest = bincode::serialize(&sections).map_err(io::Error::other)?;
    if writer.extents.is_empty() {
        return Ok((Root::Inline(manifest), Vec::new()));
    }
    let own = file.write(&manifest)?;
    let root = Root::InFile(own.address);
    writer.extents.push(own);
    Ok((root, writer.extents))
}

type Job = Box<dyn FnOnce() + Send>;

/// On the one thread of the process for such work, which gets little of a busy core.
fn in_background(job: impl FnOnce() + Send + 'static) {
    static JOBS: LazyLock<Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = unbounded::<Job>();
        let work = move || {
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), 15);
            jobs.into_iter().for_each(|job| job());
        };
        let thread = std::thread::Builder::new().name("saver".to_owned());
        thread.spawn(freshet_repr::vital(work)).expect("a thread can be started");
        sender
    });
    let _ = JOBS.send(Box::new(job));
}
