//! A stage's files, local or in S3, for threads that block.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use freshet_catalog::stage::Location;
use freshet_repr::datetime::timestamp_of;
use freshet_repr::{Error, Interrupt, Result, SqlState, error};
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use super::local;
use super::s3::{Bucket, Download};

/// The files that one statement may list.
const MAX_FILES: usize = 1_000_000;

pub enum Address {
    Local(PathBuf),
    S3 { bucket: String, folder: String },
}

#[derive(Clone)]
pub struct StagedFile {
    /// Within the stage.
    pub path: String,
    pub size: u64,
    pub version: String,
    pub modified_at: i64,
}

impl StagedFile {
    /// An object of S3.
    pub(super) fn tagged(path: String, size: u64, etag: Option<&str>, modified_at: i64) -> Self {
        let version = etag.map_or(modified_at.to_string(), |tag| tag.trim_matches('"').to_owned());
        StagedFile { path, size, version, modified_at }
    }
}

pub(super) fn modified_at(time: jiff::Timestamp) -> i64 {
    timestamp_of(time.as_microsecond().max(0) as u64)
}

enum Backend {
    Local { root: PathBuf },
    S3(Box<Bucket>),
}

pub struct Store {
    backend: Backend,
    /// What a file's key or full path has before its path in the stage.
    folder: String,
    /// What a file's location has before its key.
    origin: String,
    runtime: Runtime,
    pub bytes_read: AtomicU64,
}

impl Address {
    pub fn of(url: &str, root: Option<&Path>) -> Result<Address> {
        if let Some(path) = url.strip_prefix("file://").filter(|path| path.starts_with('/')) {
            return local::resolve(Path::new(path), root).map(Address::Local);
        }
        let parts =
            url.strip_prefix("s3://").map(|rest| rest.split_once('/').unwrap_or((rest, "")));
        let is_bucket = |name: &str| {
            name.starts_with(|it: char| it.is_ascii_alphanumeric())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it))
        };
        match parts {
            Some((bucket, folder)) if is_bucket(bucket) => {
                Ok(Address::S3 { bucket: bucket.to_owned(), folder: key(folder)?.into() })
            }
            _ => Err(error!(INVALID_PARAMETER_VALUE, "invalid URL for a stage")
                .with_hint("It is file:///folder/ or s3://bucket/prefix/.")),
        }
    }
}

fn key(text: &str) -> Result<Key> {
    Key::parse(text).map_err(|cause| error!(INVALID_PARAMETER_VALUE, "invalid path: {cause}"))
}

pub(super) fn changed() -> Error {
    error!(OBJECT_IN_USE, "the file has changed while it was loaded")
        .with_hint("Load it again once it is complete.")
}

/// For a reader whose own errors travel inside.
pub fn from_io(cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| match cause.kind() {
        io::ErrorKind::StorageFull => error!(DISK_FULL, "{cause}"),
        _ => error!(IO_ERROR, "{cause}"),
    })
}

fn failed_upload(cause: object_store::Error, is_local: bool) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
    let text = cause.to_string();
    let state = match cause {
        NotFound { .. } => SqlState::UNDEFINED_FILE,
        PermissionDenied { .. } | Unauthenticated { .. } => SqlState::INSUFFICIENT_PRIVILEGE,
        _ if is_local => SqlState::IO_ERROR,
        _ => SqlState::CONNECTION_FAILURE,
    };
    // The body of an answer may quote the request, with its token.
    let start = text.split(['<', '\0']).next().unwrap_or_default();
    Error::new(state, start.trim_end_matches([':', ' ', '\n']))
}

impl Store {
    pub fn open(location: &Location, root: Option<&Path>) -> Result<Store> {
        let (backend, origin, mut folder) = match Address::of(&location.url, root)? {
            Address::Local(path) => (
                Backend::Local { root: root.map(Path::to_owned).unwrap_or_default() },
                "file://".to_owned(),
                path.to_string_lossy().into_owned(),
            ),
            Address::S3 { bucket, folder } => {
                let origin = format!("s3://{bucket}/");
                (Backend::S3(Box::new(Bucket::open(bucket, &location.access)?)), origin, folder)
            }
        };
        folder.extend((!folder.is_empty() && !folder.ends_with('/')).then_some('/'));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(from_io)?;
        Ok(Store { backend, folder, origin, runtime, bytes_read: AtomicU64::new(0) })
    }

    pub fn location_of(&self, path: &str) -> String {
        format!("{}{}", self.origin, self.key_of(path))
    }

    /// The service within which a location in S3 has its meaning.
    pub fn endpoint(&self) -> Option<&str> {
        match &self.backend {
            Backend::Local { .. } => None,
            Backend::S3(bucket) => Some(bucket.service()),
        }
    }

    fn key_of(&self, path: &str) -> String {
        format!("{}{path}", self.folder)
    }

    /// A local file has one path only, by which the history knows it.
    fn local_path(&self, path: &str, root: &Path) -> Result<PathBuf> {
        if path.contains("//") || path.split('/').any(|part| part == ".") {
            return Err(error!(INVALID_PARAMETER_VALUE, "invalid path: \"{path}\""));
        }
        let full = PathBuf::from(self.key_of(path));
        local::resolve(&full, Some(root)).map(|_| full)
    }

    fn wait<T>(&self, future: impl Future<Output = T>, interrupt: &Interrupt) -> Result<T> {
        let mut future = std::pin::pin!(future);
        self.runtime.block_on(async {
            loop {
                interrupt.check()?;
                if let Ok(value) = tokio::time::timeout(Interrupt::POLL, &mut future).await {
                    return Ok(value);
                }
                interrupt.note_wait();
            }
        })
    }

    /// By path.
    pub fn list(&self, prefix: &str, interrupt: &Interrupt) -> Result<Vec<StagedFile>> {
        let mut files = Vec::new();
        let mut add = |file: Option<StagedFile>| {
            files.extend(file);
            if files.len() > MAX_FILES {
                return Err(error!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "the stage has more than {MAX_FILES} files"
                )
                .with_hint("Name a prefix."));
            }
            interrupt.check()
        };
        match &self.backend {
            Backend::Local { root } => {
                self.local_path(prefix.rsplit_once('/').unwrap_or_default().0, root)?;
                local::list(&self.folder, prefix, root, &mut add)?
            }
            Backend::S3(bucket) => {
                let (prefix, mut continuation) = (self.key_of(prefix), None);
                loop {
                    let page =
                        self.wait(bucket.list(&prefix, continuation.as_deref()), interrupt)??;
                    continuation = page.continuation()?;
                    page.files(&self.folder).map(Some).try_for_each(&mut add)?;
                    if continuation.is_none() {
                        break;
                    }
                }
            }
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    pub fn find(&self, path: &str, interrupt: &Interrupt) -> Result<Option<StagedFile>> {
        match &self.backend {
            Backend::Local { root } => local::find(&self.local_path(path, root)?, path, root),
            Backend::S3(bucket) => self.wait(bucket.find(&self.key_of(path), path), interrupt)?,
        }
    }

    pub(super) fn read<'a>(
        &'a self,
        file: &'a StagedFile,
        interrupt: &'a Interrupt,
    ) -> Result<Content<'a>> {
        let body = match &self.backend {
            Backend::Local { root } => {
                let opened =
                    File::open(self.local_path(&file.path, root)?).map_err(local::unopened)?;
                opened.metadata().inspect(local::let_settle).map_err(from_io)?;
                Body::Local(opened)
            }
            Backend::S3(bucket) => {
                Body::Remote(Download::new(bucket, &self.key_of(&file.path), file)?, Bytes::new())
            }
        };
        let content = Content { store: self, file, interrupt, body, hash: Sha256::new() };
        // This also shows that no link has been put in since the listing.
        content.check_unchanged().map(|()| content)
    }

    /// The file appears whole, or not at all.
    pub fn write(&self, path: &str, mut content: impl Read, interrupt: &Interrupt) -> Result<()> {
        let objects: Arc<dyn ObjectStore> = match &self.backend {
            Backend::Local { root } => {
                self.local_path(path, root)?;
                Arc::new(LocalFileSystem::new().with_fsync(true))
            }
            Backend::S3(bucket) => Arc::new(bucket.uploader()?),
        };
        let failed = |cause| failed_upload(cause, self.endpoint().is_none());
        let mut writer = BufWriter::new(objects, key(&self.key_of(path))?).with_max_concurrency(2);
        loop {
            let mut part = Vec::new();
            let sent = content
                .by_ref()
                .take(1 << 20)
                .read_to_end(&mut part)
                .map_err(from_io)
                .and_then(|length| {
                    self.wait(writer.put(part.into()), interrupt)?.map(|()| length).map_err(failed)
                });
            match sent {
                Ok(0) => break,
                Ok(_) => {}
                Err(cause) => {
                    return self.wait(writer.abort(), &Interrupt::default()).and(Err(cause));
                }
            }
        }
        self.wait(writer.shutdown(), interrupt)?
            .map_err(|cause| cause.downcast().map_or_else(from_io, failed))
    }

    /// Leaves a file that has changed since it was listed, or that is still being written.
    pub fn delete(&self, file: &StagedFile, interrupt: &Interrupt) -> Result<()> {
        match &self.backend {
            Backend::Local { root } => {
                interrupt.check()?;
                local::delete(&self.local_path(&file.path, root)?, &file.version)
            }
            Backend::S3(bucket) => {
                self.wait(bucket.delete(&self.key_of(&file.path), file), interrupt)?
            }
        }
    }
}

enum Body<'a> {
    Local(File),
    /// With what has arrived and has not been read.
    Remote(Download<'a>, Bytes),
}

/// A file that is being read.
pub struct Content<'a> {
    store: &'a Store,
    file: &'a StagedFile,
    interrupt: &'a Interrupt,
    body: Body<'a>,
    hash: Sha256,
}

impl Content<'_> {
    fn check_unchanged(&self) -> Result<()> {
        match &self.body {
            Body::Local(opened)
                if local::version(&opened.metadata().map_err(from_io)?) != self.file.version =>
            {
                Err(changed())
            }
            Body::Local(_) | Body::Remote(..) => Ok(()),
        }
    }

    /// Of what has been read.
    pub fn hash(&self) -> String {
        hex::encode(self.hash.clone().finalize())
    }

    /// Reads the rest, and returns the hash of all.
    pub fn finish(mut self) -> Result<String> {
        io::copy(&mut self, &mut io::sink()).map_err(from_io)?;
        self.check_unchanged().map(|()| self.hash())
    }

    fn receive(&mut self, out: &mut [u8]) -> Result<usize> {
        self.interrupt.check()?;
        match &mut self.body {
            // A file that somebody appends to might never end.
            Body::Local(opened) => opened
                .read(out)
                .map_err(from_io)
                .and_then(|count| self.check_unchanged().map(|()| count)),
            Body::Remote(download, arrived) => {
                while arrived.is_empty() {
                    let Some(next) = self.store.wait(download.next(), self.interrupt)?? else {
                        return Ok(0);
                    };
                    *arrived = next;
                }
                let taken = arrived.split_to(arrived.len().min(out.len()));
                out[..taken.len()].copy_from_slice(&taken);
                Ok(taken.len())
            }
        }
    }
}

impl Read for Content<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.receive(out).map_err(io::Error::other)?;
        self.hash.update(&out[..count]);
        self.store.bytes_read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
