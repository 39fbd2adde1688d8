//! A stage's files, local or in S3, for threads that block.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use freshet_catalog::stage::Location;
use freshet_repr::datetime::timestamp_of;
use freshet_repr::{Error, Interrupt, Result, SqlState, bail, error};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{GetOptions, GetResultPayload, ObjectMeta, ObjectStore, ObjectStoreExt};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use super::{local, s3};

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

pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// The key of the stage's folder: empty, or with a slash at its end.
    folder: String,
    /// What a file's location has before its key.
    origin: String,
    /// Set for a local stage.
    root: Option<PathBuf>,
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

fn changed() -> Error {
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

impl Store {
    pub fn open(location: &Location, root: Option<&Path>) -> Result<Store> {
        let (objects, origin, mut folder, root): (Arc<dyn ObjectStore>, _, _, _) =
            match Address::of(&location.url, root)? {
                Address::Local(path) => {
                    let folder = key(&path.to_string_lossy())?.into();
                    (
                        Arc::new(LocalFileSystem::new().with_fsync(true)),
                        "file:///".to_owned(),
                        folder,
                        root.map(Path::to_owned),
                    )
                }
                Address::S3 { bucket, folder } => (
                    Arc::new(s3::open(&bucket, &location.access)?),
                    format!("s3://{bucket}/"),
                    folder,
                    None,
                ),
            };
        folder.extend((!folder.is_empty()).then_some('/'));
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(from_io)?;
        Ok(Store { objects, folder, origin, root, runtime, bytes_read: AtomicU64::new(0) })
    }

    pub fn location_of(&self, path: &str) -> String {
        format!("{}{}{path}", self.origin, self.folder)
    }

    /// For a local file: where it really is, which is within the root.
    fn resolve(&self, path: &str) -> Result<Option<PathBuf>> {
        let full = format!("/{}{path}", self.folder);
        self.root.as_ref().map(|root| local::resolve(Path::new(&full), Some(root))).transpose()
    }

    fn key_of(&self, path: &str) -> Result<Key> {
        self.resolve(path).and_then(|_| key(&format!("{}{path}", self.folder)))
    }

    fn wait<T>(&self, future: impl Future<Output = T>, interrupt: &Interrupt) -> Result<T> {
        let mut future = std::pin::pin!(future);
        self.runtime.block_on(async {
            loop {
                interrupt.check()?;
                if let Ok(value) = tokio::time::timeout(Interrupt::POLL, &mut future).await {
                    return Ok(value);
                }
            }
        })
    }

    fn failed(&self, cause: object_store::Error) -> Error {
        use object_store::Error::{NotFound, PermissionDenied, Precondition, Unauthenticated};
        let text = cause.to_string();
        let state = match cause {
            Precondition { .. } => return changed(),
            NotFound { .. } => SqlState::UNDEFINED_FILE,
            PermissionDenied { .. } | Unauthenticated { .. } => SqlState::INSUFFICIENT_PRIVILEGE,
            _ if self.root.is_some() => SqlState::IO_ERROR,
            // A listing does not tell its errors apart.
            _ if text.contains("403 Forbidden") => SqlState::INSUFFICIENT_PRIVILEGE,
            _ if text.contains("404 Not Found") => SqlState::UNDEFINED_FILE,
            _ => SqlState::CONNECTION_FAILURE,
        };
        // The body of an answer may quote the request, with its token.
        Error::new(
            state,
            text.split(['<', '\0']).next().unwrap_or_default().trim_end_matches([':', ' ', '\n']),
        )
    }

    fn describe(&self, meta: ObjectMeta, path: String) -> Result<StagedFile> {
        let modified_at = timestamp_of(meta.last_modified.timestamp_micros().max(0) as u64);
        let (size, version) = match self.resolve(&path)?.map(|real| real.metadata()) {
            Some(Ok(file)) => (file.len(), local::version(&file)),
            _ => (
                meta.size,
                meta.e_tag.map_or(modified_at.to_string(), |tag| tag.trim_matches('"').to_owned()),
            ),
        };
        Ok(StagedFile { path, size, version, modified_at })
    }

    /// By path.
    pub fn list(&self, prefix: &str, interrupt: &Interrupt) -> Result<Vec<StagedFile>> {
        let folder = self.key_of(prefix.rsplit_once('/').unwrap_or_default().0)?;
        let (mut listing, mut files) = (self.objects.list(Some(&folder)), Vec::new());
        while let Some(meta) = self.wait(listing.next(), interrupt)? {
            let meta = meta.map_err(|cause| self.failed(cause))?;
            if let Some(path) = meta
                .location
                .as_ref()
                .strip_prefix(&self.folder)
                .filter(|path| path.starts_with(prefix))
                .map(str::to_owned)
            {
                files.push(self.describe(meta, path)?);
            }
            if files.len() > MAX_FILES {
                return Err(error!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "the stage has more than {MAX_FILES} files"
                )
                .with_hint("Name a prefix."));
            }
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(files)
    }

    pub fn find(&self, path: &str, interrupt: &Interrupt) -> Result<Option<StagedFile>> {
        match self.wait(self.objects.head(&self.key_of(path)?), interrupt)? {
            Ok(meta) => self.describe(meta, path.to_owned()).map(Some),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.failed(cause)),
        }
    }

    pub fn read<'a>(
        &'a self,
        file: &'a StagedFile,
        interrupt: &'a Interrupt,
    ) -> Result<Content<'a>> {
        let if_match = self.root.is_none().then(|| format!("\"{}\"", file.version));
        let key = self.key_of(&file.path)?;
        let found = self.wait(
            self.objects.get_opts(&key, GetOptions { if_match, ..GetOptions::default() }),
            interrupt,
        )?;
        let body = match found.map_err(|cause| self.failed(cause))?.payload {
            GetResultPayload::File(opened, _) => {
                opened.metadata().inspect(local::let_settle).map_err(from_io)?;
                Body::Local(opened)
            }
            GetResultPayload::Stream(stream) => Body::Remote(stream, Bytes::new()),
        };
        let content = Content { store: self, file, interrupt, body, hash: Sha256::new() };
        // This also shows that no link has been put in since the listing.
        content.check_unchanged().map(|()| content)
    }

    /// The file appears whole, or not at all.
    pub fn write(&self, path: &str, mut content: impl Read, interrupt: &Interrupt) -> Result<()> {
        let mut writer =
            BufWriter::new(Arc::clone(&self.objects), self.key_of(path)?).with_max_concurrency(2);
        loop {
            let mut part = Vec::new();
            let sent =
                content.by_ref().take(1 << 20).read_to_end(&mut part).map_err(from_io).and_then(
                    |length| {
                        self.wait(writer.put(part.into()), interrupt)?
                            .map(|()| length)
                            .map_err(|cause| self.failed(cause))
                    },
                );
            match sent {
                Ok(0) => break,
                Ok(_) => {}
                Err(cause) => {
                    return self.wait(writer.abort(), &Interrupt::default()).and(Err(cause));
                }
            }
        }
        self.wait(writer.shutdown(), interrupt)?
            .map_err(|cause| cause.downcast().map_or_else(from_io, |cause| self.failed(cause)))
    }

    /// Leaves a file that has changed since it was listed.
    pub fn delete(&self, file: &StagedFile, interrupt: &Interrupt) -> Result<()> {
        match self.find(&file.path, interrupt)? {
            Some(now) if now.version != file.version => {
                bail!(OBJECT_IN_USE, "it has changed since it was loaded")
            }
            Some(_) => self
                .wait(self.objects.delete(&self.key_of(&file.path)?), interrupt)?
                .map_err(|cause| self.failed(cause)),
            None => Ok(()),
        }
    }
}

enum Body {
    Local(File),
    /// With what has arrived and has not been read.
    Remote(BoxStream<'static, object_store::Result<Bytes>>, Bytes),
}

/// A file that is being read.
pub struct Content<'a> {
    store: &'a Store,
    file: &'a StagedFile,
    interrupt: &'a Interrupt,
    body: Body,
    hash: Sha256,
}

impl Content<'_> {
    pub fn check_unchanged(&self) -> Result<()> {
        match &self.body {
            Body::Local(opened)
                if local::version(&opened.metadata().map_err(from_io)?) != self.file.version =>
            {
                Err(changed())
            }
            _ => Ok(()),
        }
    }

    /// Reads the rest, and returns the hash of all.
    pub fn finish(mut self) -> Result<String> {
        io::copy(&mut self, &mut io::sink()).map_err(from_io)?;
        self.check_unchanged().map(|()| hex::encode(self.hash.finalize()))
    }

    fn receive(&mut self, out: &mut [u8]) -> Result<usize> {
        self.interrupt.check()?;
        match &mut self.body {
            // A file that somebody appends to might never end.
            Body::Local(opened) => opened
                .read(out)
                .map_err(from_io)
                .and_then(|count| self.check_unchanged().map(|()| count)),
            Body::Remote(stream, arrived) => {
                while arrived.is_empty() {
                    let Some(next) = self.store.wait(stream.next(), self.interrupt)? else {
                        return Ok(0);
                    };
                    *arrived = next.map_err(|cause| self.store.failed(cause))?;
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
