//! Shapes: parts of relations that HTTP clients follow by Electric's protocol.
//!
//! Equal requests share a [`Shape`], which has a snapshot and a log of ready messages in the
//! [`Spool`]. The shapes of one relation share a [`Feed`], which gives each its changes.
//!
//! A first request for `table=t&where=a=1` is bound to a [`Definition`] and gets the snapshot, with a
//! handle and an offset. When `UPDATE t SET a = 2` commits, the feed's subscription has the old and
//! the new row. Only the old one matches, so the log gets a `delete`, which the next request reads.

mod definition;
mod feed;
mod log;
mod matcher;
mod message;
mod snapshot;
mod spool;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use freshet_bind::ShapeText;
use freshet_bind::{BindContext, bind_shape};
use freshet_catalog::builtin::DEFAULT_CLUSTER_NAME;
use freshet_connectors::Inquirer;
use freshet_coordinator::Coordinator;
use freshet_expr::Context;
use freshet_repr::{ClusterId, CollectionId, Interrupt, Result, TimeZone, bail};
use freshet_session::{
    SessionContext, Settings, Transaction, await_loaded, find_cluster, find_database,
};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::definition::Definition;
use self::feed::Feed;
use self::log::Log;
pub use self::log::Offset;
use self::snapshot::Snapshot;
use self::spool::Spool;

const MAX_SHAPES: usize = 10_000;
/// How long a request may wait for a view or a source.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct ShapeConfig {
    pub database: String,
    pub role: String,
    /// A shape that nobody has asked for during this time is forgotten.
    pub expiry: Duration,
}

pub struct Shapes {
    coordinator: Arc<Coordinator>,
    config: ShapeConfig,
    spool: Arc<Spool>,
    feeds: Mutex<HashMap<CollectionId, Arc<Feed>>>,
    shapes: Mutex<HashMap<Arc<Definition>, Arc<Shape>>>,
}

#[derive(Clone)]
pub struct ShapeRequest {
    pub text: ShapeText,
    /// Whether updates and deletions carry all columns.
    pub is_full: bool,
    pub start: Start,
    pub is_live: bool,
    /// A handle that the client will not take again.
    pub expired_handle: Option<String>,
}

#[derive(Clone)]
pub enum Start {
    Snapshot,
    Now,
    After { handle: String, offset: Offset },
}

pub enum Answer {
    Page(Page),
    /// The client must forget what it has, and start again under this handle.
    Refetch(String),
}

pub struct Page {
    pub handle: String,
    /// Where the next request starts.
    pub offset: Offset,
    pub schema: Arc<str>,
    /// JSON objects, each followed by a comma and the only line break.
    pub messages: Vec<u8>,
    /// Set if the page ends the log, and so a commit. It fires when there is more to say.
    pub news: Option<watch::Receiver<()>>,
}

struct Shape {
    definition: Arc<Definition>,
    /// The first half of its handles. No other shape gets it, also after a restart.
    id: u64,
    feed: Arc<Feed>,
    log: Arc<Log>,
    snapshot: Mutex<Snapshot>,
    asked_at: Mutex<Instant>,
}

/// Shapes read and write times in UTC.
#[derive(Default)]
struct ShapeContext {
    time_zone: TimeZone,
    interrupt: Interrupt,
}

impl Context for ShapeContext {
    fn time_zone(&self) -> &TimeZone {
        &self.time_zone
    }

    fn check_interrupt(&self) -> Result<()> {
        self.interrupt.check()
    }
}

impl Shapes {
    pub fn new(coordinator: &Arc<Coordinator>, config: ShapeConfig) -> Shapes {
        let spool = Arc::new(Spool::new(coordinator.scratch_folder()));
        let (feeds, shapes) = Default::default();
        Shapes { coordinator: Arc::clone(coordinator), config, spool, feeds, shapes }
    }

    pub fn count(&self) -> usize {
        self.shapes.lock().len()
    }

    /// Blocks, and needs the stack of a session. It never waits for a change.
    pub fn read(&self, request: &ShapeRequest, interrupt: &Interrupt) -> Result<Answer> {
        let session_context = &self.session_context(interrupt)?;
        interrupt.set_timeout(Some(PATIENCE));
        let shape = self.find(request, session_context)?;
        if !request.is_live {
            shape.feed.catch_up(interrupt)?;
        }
        interrupt.set_timeout(None);
        let snapshot = || {
            let mut snapshot = shape.snapshot.lock();
            if request.expired_handle == Some(shape.handle(&snapshot)) {
                *snapshot = Snapshot::new(&self.coordinator);
            }
            snapshot
        };
        let (handle, offset) = match &request.start {
            Start::Snapshot => {
                let mut snapshot = snapshot();
                snapshot.prepare(self, &shape, session_context)?;
                (shape.handle(&snapshot), Offset::START)
            }
            Start::Now => (shape.handle(&snapshot()), Offset::after(shape.feed.time())),
            Start::After { handle, offset } => (handle.clone(), *offset),
        };
        let page = if offset.is_in_snapshot() {
            let mut snapshot = shape.snapshot.lock();
            match handle == shape.handle(&snapshot) {
                true => snapshot.read(offset, &self.spool)?,
                false => None,
            }
        } else if shape.is_named_by(&handle) && offset <= Offset::after(self.coordinator.now()) {
            shape.log.read(offset, &self.spool)?
        } else {
            None
        };
        let Some((messages, offset, news)) = page else {
            let mut snapshot = snapshot();
            if handle == shape.handle(&snapshot) {
                *snapshot = Snapshot::new(&self.coordinator);
            }
            return Ok(Answer::Refetch(shape.handle(&snapshot)));
        };
        let schema = Arc::clone(&shape.definition.schema);
        Ok(Answer::Page(Page { handle, offset, schema, messages, news }))
    }

    fn session_context(&self, interrupt: &Interrupt) -> Result<SessionContext> {
        let cluster = find_cluster(&self.coordinator.catalog(), DEFAULT_CLUSTER_NAME);
        Ok(SessionContext {
            cluster: cluster.unwrap_or(ClusterId(0)),
            context: Rc::new(ShapeContext { interrupt: interrupt.clone(), ..Default::default() }),
            subject: None,
            interrupt: interrupt.clone(),
            memory_limit: 2 << 30,
        })
    }

    /// Each request is bound anew, so it sees any change to the relation or to who may read it.
    fn find(&self, request: &ShapeRequest, session_context: &SessionContext) -> Result<Arc<Shape>> {
        let transaction = &Transaction::begin(&self.coordinator);
        let catalog = transaction.catalog();
        let role = catalog.role_named(&self.config.role)?.id;
        let context = BindContext {
            role,
            session_role: role,
            catalog,
            database: find_database(catalog, &self.config.database)?.0.id,
            search_path: &["public".to_owned()],
            cluster: session_context.cluster,
            context: &*session_context.context,
            new_id: &|| self.coordinator.new_id(),
            upstreams: &Inquirer { interrupt: &session_context.interrupt, file_root: None },
            shard_rows: &|_| None,
        };
        let bound = bind_shape(&request.text, &context)?;
        let object = Arc::clone(&bound.object);
        let definition = Arc::new(Definition::new(bound, request.is_full, catalog)?);

        if let Some(shape) = self.shapes.lock().get(&definition).filter(|it| it.log.is_open()) {
            *shape.asked_at.lock() = Instant::now();
            return Ok(Arc::clone(shape));
        }
        if await_loaded(transaction, &object, &session_context.interrupt)? {
            return self.find(request, session_context);
        }
        let mut shapes = self.shapes.lock();
        if let Some(shape) = shapes.get(&definition).filter(|shape| shape.log.is_open()) {
            return Ok(Arc::clone(shape));
        }
        if shapes.len() >= MAX_SHAPES {
            bail!(CONFIGURATION_LIMIT_EXCEEDED, "there are {MAX_SHAPES} shapes already");
        }
        let mut feeds = self.feeds.lock();
        let joined = feeds.get(&definition.collection).and_then(|feed| feed.join(&definition));
        let (feed, log) = match joined {
            Some(joined) => joined,
            None => {
                let settings = &Settings::defaults(role, catalog)?;
                Feed::start(transaction, &definition, &self.spool, (session_context, settings))?
            }
        };
        feeds.insert(definition.collection, Arc::clone(&feed));
        let shape = Arc::new(Shape {
            definition: Arc::clone(&definition),
            id: self.coordinator.new_stamp(),
            feed,
            log,
            snapshot: Mutex::new(Snapshot::new(&self.coordinator)),
            asked_at: Mutex::new(Instant::now()),
        });
        shapes.insert(definition, Arc::clone(&shape));
        Ok(shape)
    }

    /// Forgets idle shapes and old messages. Call it every second or so.
    pub fn tidy(&self) {
        let kept = self.spool.expire();
        let shapes = Vec::from_iter(self.shapes.lock().values().cloned());
        for shape in shapes {
            shape.log.trim(&kept);
            let is_idle = shape.asked_at.lock().elapsed() > self.config.expiry;
            if is_idle && !shape.log.is_awaited() {
                shape.feed.leave(&shape.log);
            }
        }
        self.shapes.lock().retain(|_, shape| shape.log.is_open());
        self.feeds.lock().retain(|_, feed| feed.is_running());
    }
}

impl Shape {
    /// Its log serves the clients of all its snapshots.
    fn is_named_by(&self, handle: &str) -> bool {
        let halves =
            handle.split_once('-').map(|(id, rest)| (id.parse::<u64>(), rest.parse::<u64>()));
        matches!(halves, Some((Ok(id), Ok(_))) if id == self.id)
    }

    fn handle(&self, snapshot: &Snapshot) -> String {
        format!("{}-{}", self.id, snapshot.generation)
    }
}
