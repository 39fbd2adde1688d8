//! Copying tables on a thread of their own, and joining them to the stream.
//!
//! The stream spools its messages from before the snapshot is taken. Once it has passed the
//! snapshot, it pauses, and the copy commits together with the spooled changes that came after the
//! snapshot. So a table appears at the very transaction that the others are at.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Duration;

use foldhash::HashMap;
use freshet_catalog::Access;
use freshet_repr::quote::{double_quote, quote_string};
use freshet_repr::{Arena, Datum, Error, Interrupt, Result, Row, TimeZone, bail};
use freshet_table::Intake;

use super::apply::push_value;
use super::client::Client;
use super::login::{Purpose, connect};
use super::message::{self, Message, Relation, garbled};
use super::partitions::{Follower, Router, Surveyor};
use super::spool::Spool;
use super::survey::{Leaf, Publication, no_publication};
use super::{Lsn, parse_lsn};
use crate::rows::pick;
use crate::{Ingestion, SourceTable, Task};

/// The stream's side. Dropping it stops the copy.
pub struct Snapshot<'scope> {
    pub tables: Vec<Arc<SourceTable>>,
    /// Until the stream has paused.
    spool: Option<Spool>,
    /// The place of the snapshot, once the copy waits for the stream.
    ready: Receiver<Lsn>,
    lsn: Option<Lsn>,
    go: SyncSender<Spool>,
    interrupt: Interrupt,
    thread: Option<ScopedJoinHandle<'scope, Result<()>>>,
}

/// The thread's side. The `tables` are all new, or all to be repaired.
pub struct Copier<'a> {
    pub task: &'a Task<Ingestion>,
    pub access: Access,
    pub publication: &'a str,
    pub slot: String,
    pub tables: Vec<Arc<SourceTable>>,
    /// As they are at the start of the spool.
    pub relations: HashMap<u32, Relation>,
}

impl<'scope> Snapshot<'scope> {
    /// Call it between two transactions.
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        copier: Copier<'scope>,
    ) -> Result<Snapshot<'scope>> {
        let ((tell, ready), (go, told)) = (sync_channel(1), sync_channel(1));
        let (tables, interrupt) = (copier.tables.clone(), Interrupt::default());
        let (spool, own) =
            (Some(Spool::new(copier.task.host.storage().scratch_folder())?), interrupt.clone());
        let meet =
            move |lsn| tell.send(lsn).ok().and_then(|()| told.recv().ok()).ok_or_else(abandoned);
        let thread = std::thread::Builder::new()
            .name("snapshot".to_owned())
            .stack_size(freshet_repr::stack::size());
        let thread =
            thread.spawn_scoped(scope, move || copier.run(&meet, &own)).map_err(Error::internal)?;
        Ok(Snapshot { tables, spool, ready, lsn: None, go, interrupt, thread: Some(thread) })
    }

    pub fn keep(&mut self, message: &[u8]) -> Result<()> {
        self.spool.as_mut().map_or(Ok(()), |spool| spool.push(message))
    }

    /// The place that the stream must reach before [`Snapshot::finish`]. It is 0 after a failure.
    pub fn awaited(&mut self) -> Option<Lsn> {
        self.lsn = self.lsn.or_else(|| self.ready.try_recv().ok());
        self.lsn.or(self.thread.as_ref().is_some_and(ScopedJoinHandle::is_finished).then_some(0))
    }

    /// Call it between two transactions, with all earlier ones committed.
    pub fn finish(mut self, interrupt: &Interrupt) -> Result<()> {
        let _ = self.spool.take().map(|spool| self.go.send(spool));
        let thread = self.thread.take().ok_or_else(abandoned)?;
        while !thread.is_finished() {
            interrupt.check()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        thread.join().unwrap_or_else(|_| Err(Error::internal("copying a table panicked")))
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        self.interrupt.shut_down();
    }
}

fn abandoned() -> Error {
    Error::internal("the stream has given up a snapshot")
}

impl Copier<'_> {
    fn run(self, meet: &dyn Fn(Lsn) -> Result<Spool>, interrupt: &Interrupt) -> Result<()> {
        let client = &mut connect(&self.access, Purpose::Replication, interrupt)?;
        // It waits for open transactions, and for locks. The stream notices a dead server.
        client.patience = Duration::MAX;
        client.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
        let create = format!(
            "CREATE_REPLICATION_SLOT {} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT",
            double_quote(&self.slot)
        );
        let lsn = parse_lsn(&client.value(&create, 1)?.unwrap_or_default())?;
        // The stream writes the tables that are to be repaired, so it has to pause first.
        let is_repair = self.tables.iter().any(|table| table.is_loaded());
        let spool = is_repair.then(|| meet(lsn)).transpose()?;

        let intake = &mut Intake::new(&*self.task.host);
        let followers = self.copy_tables(client, intake, !is_repair)?;
        client.query("COMMIT")?;
        let mut router = Router::new(
            self.task,
            Surveyor::new(&self.access, self.publication, interrupt),
            self.relations,
        );
        router.set_followers(followers);
        let mut is_later = false;
        spool.map_or_else(|| meet(lsn), Ok)?.replay(|bytes| {
            match message::parse(bytes)? {
                Message::Begin(commit) => is_later = commit >= lsn,
                Message::Relation(relation) => router.describe(relation),
                Message::Change(change) if is_later => router.apply(&change, intake)?,
                Message::Truncate(leaves) if is_later => router.truncate(&leaves, intake)?,
                _ => {}
            }
            interrupt.check()
        })?;
        let loaded = router.followers().iter().filter(|_| !is_repair);
        intake.commit_loaded(loaded.map(|follower| Arc::clone(&follower.table.shard)))
    }

    /// Returns those that have not failed.
    fn copy_tables(
        &self,
        client: &mut Client,
        intake: &mut Intake<'_>,
        are_new: bool,
    ) -> Result<Vec<Follower>> {
        let followers = self.tables.iter().map(|table| Follower::open(table, self.task));
        let followers = followers.collect::<Result<Vec<_>>>()?;
        let publication = Publication::find(client, self.publication)?
            .ok_or_else(|| no_publication(self.publication))?;
        let survey = publication.survey(client, followers.iter().map(|it| it.replica.oid))?;
        let mut sound = Vec::new();
        for follower in followers {
            match survey.leaves(&follower.replica, &follower.table.key) {
                Ok(leaves) => sound.push((follower, leaves)),
                Err(cause) => self.task.fail(follower.table.owner(), cause)?,
            }
        }
        let mut copies = Vec::new();
        for (at, (follower, leaves)) in sound.iter_mut().enumerate() {
            for leaf in follower.adopt(leaves, intake, &client.interrupt)? {
                copies.push((at, leaf.clone(), lock(client, leaf)?));
            }
        }
        let mut followers: Vec<_> = sound.into_iter().map(|(follower, _)| follower).collect();
        for (at, leaf, name) in copies {
            if let Err(cause) = copy(client, (&leaf, &name), &mut followers[at], intake, are_new)? {
                self.task.fail(followers[at].table.owner(), cause.clone())?;
                return Err(cause);
            }
        }
        Ok(followers)
    }
}

/// Returns the leaf's name. A snapshot finds a table empty that has been rewritten since.
fn lock(client: &mut Client, Leaf { oid, file, .. }: &Leaf) -> Result<String> {
    let name =
        client.value(&format!("SELECT '{oid}'::oid::regclass::text"), 0)?.unwrap_or_default();
    let is_same = format!(
        "SELECT {0}::regclass = '{oid}'::oid AND pg_relation_filenode({0}) = '{file}'::oid",
        quote_string(&name)
    );
    if name == oid.to_string()
        || client
            .value(&format!("LOCK TABLE ONLY {name} IN ACCESS SHARE MODE; {is_same}"), 0)?
            .as_deref()
            != Some("t")
    {
        bail!(
            SERIALIZATION_FAILURE,
            "upstream table {name} has been truncated, rewritten or dropped since the snapshot"
        );
    }
    Ok(name)
}

/// The inner error is that of a value which cannot be read.
fn copy(
    client: &mut Client,
    (leaf, name): (&Leaf, &str),
    follower: &mut Follower,
    intake: &mut Intake<'_>,
    is_new: bool,
) -> Result<Result<()>> {
    let columns =
        Vec::from_iter(follower.replica.columns.iter().map(|column| double_quote(&column.0)));
    let list = if columns.is_empty() { String::new() } else { format!("({})", columns.join(", ")) };
    client.start_query(&format!("COPY {name} {list} TO STDOUT"))?;
    let (table, mut reader) = (Arc::clone(&follower.table), LineReader::default());
    loop {
        let row = match client.receive()? {
            (b'd', line) => match reader.read(line, &table) {
                Ok(row) => row,
                Err(cause) => return Ok(Err(cause)),
            },
            (b'Z', _) => return Ok(Ok(())),
            _ => continue,
        };
        let needs_identity = table.key.is_empty() || !is_new;
        let identity =
            if needs_identity { pick(row.as_ref(), &leaf.identity) } else { Row::default() };
        if follower.group(leaf.oid).insert(intake, identity.as_ref(), row, is_new)? {
            follower.resolve_clash(leaf.oid, &table.shard.key_prefix(identity.as_ref()), intake)?;
        }
    }
}

/// Reads the text format as `COPY TO` writes it.
#[derive(Default)]
struct LineReader {
    arena: Arena,
    zone: TimeZone,
    unescaped: Vec<u8>,
    row: Row,
}

impl LineReader {
    fn read(&mut self, line: &[u8], table: &SourceTable) -> Result<Row> {
        self.arena.reset();
        self.row.clear();
        let mut fields = line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == b'\t');
        let has_escapes = memchr::memchr(b'\\', line).is_some();
        for column in &table.columns {
            match fields.next().ok_or_else(|| garbled("a row"))? {
                b"\\N" => self.row.push(Datum::Null),
                field if has_escapes => {
                    unescape(field, &mut self.unescaped);
                    push_value(&mut self.row, &self.unescaped, column, &self.arena, &self.zone)?;
                }
                field => push_value(&mut self.row, field, column, &self.arena, &self.zone)?,
            }
        }
        Ok(self.row.clone())
    }
}

fn unescape(field: &[u8], out: &mut Vec<u8>) {
    out.clear();
    let mut bytes = field.iter().copied();
    while let Some(byte) = bytes.next() {
        out.push(match (byte == b'\\').then(|| bytes.next()).flatten() {
            None => byte,
            Some(b'b') => 8,
            Some(b't') => 9,
            Some(b'n') => 10,
            Some(b'v') => 11,
            Some(b'f') => 12,
            Some(b'r') => 13,
            Some(other) => other,
        });
    }
}
