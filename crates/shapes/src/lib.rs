//! Shapes: parts of relations that HTTP clients follow by Electric's protocol.
//!
//! Equal requests share a [`Shape`], which has a snapshot and a log of ready messages in the
//! [`Spool`]. The shapes of one relation share a [`Feed`], which gives each its changes.
//!
//! A first request for `table=t&where=a=1` is bound to a [`Definition`] and gets the snapshot, with a
//! handle and an offset. When `UPDATE t SET a = 2` commits, the feed's subscription has the old and
//! the new row. Only the old one matches, so the log gets a `delete`, which the next request reads.
//! After a `restart`, the feed makes the recent messages again.

mod definition;
mod feed;
mod log;
mod matcher;
mod message;
mod restart;
mod snapshot;
mod spool;
mod subset;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use freshet_bind::{BindContext, bind_shape};
use freshet_catalog::Object;
use freshet_catalog::builtin::DEFAULT_CLUSTER_NAME;
use freshet_coordinator::Coordinator;
use freshet_expr::Context;
use freshet_repr::{ClusterId, CollectionId, Interrupt, Result, Time, TimeZone, bail};
use freshet_session::{SessionContext, Transaction, await_loaded, find_cluster, find_database};
use parking_lot::Mutex;
use tokio::sync::watch;

use self::definition::Definition;
use self::feed::Feed;
use self::log::Log;
use self::restart::Marked;
use self::snapshot::Snapshot;
use self::spool::Spool;

pub use freshet_bind::{ShapeText, SubsetText};

pub use self::log::Offset;

const MAX_SHAPES: usize = 10_000;
/// Each of those with a subquery has a dataflow and a thread.
const MAX_QUERY_SHAPES: usize = 1000;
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
    resumed: Once,
    /// Locked while their bookmarks are written, which new shapes do not wait for.
    marked: Mutex<Vec<Marked>>,
    newly_marked: Mutex<Vec<Marked>>,
}

#[derive(Clone)]
pub struct ShapeRequest {
    pub text: ShapeText,
    /// Whether updates and deletions carry all columns.
    pub is_full: bool,
    pub start: Start,
    pub is_live: bool,
    /// Asks for these rows, in place of the messages after `start`.
    pub subset: Option<SubsetText>,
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
    /// If it ends the log, the client has every change up to this time.
    pub complete_until: Time,
    /// As a `timestamptz`, if a source beneath it is stalled or paused.
    pub stale_since: Option<i64>,
    pub schema: Arc<str>,
    /// JSON objects, each followed by a comma and the only line break.
    pub messages: Vec<u8>,
    /// Set if the page ends the log, and so a commit. It fires when there is more to say.
    pub news: Option<watch::Receiver<()>>,
}

struct Shape {
    definition: Arc<Definition>,
    /// The first half of its handles. No other shape ever gets it.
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
        let (feeds, shapes, marked, newly_marked) = Default::default();
        let (coordinator, resumed) = (Arc::clone(coordinator), Once::new());
        Shapes { coordinator, config, spool, feeds, shapes, resumed, marked, newly_marked }
    }

    /// Binding needs the stack of a session, so this waits for a thread that has one.
    fn resume_once(&self) {
        self.resumed.call_once_force(|_| {
            if let Err(error) = self.resume() {
                tracing::warn!(%error, "the bookmarks of shapes were not brought up to date");
            }
        });
    }

    pub fn count(&self) -> usize {
        self.shapes.lock().len()
    }

    /// Blocks, and needs the stack of a session. It never waits for a change.
    pub fn read(&self, request: &ShapeRequest, interrupt: &Interrupt) -> Result<Answer> {
        self.resume_once();
        let session_context = &self.session_context(interrupt)?;
        interrupt.set_timeout(Some(PATIENCE));
        let shape = self.find(request, session_context)?;
        let is_ahead = |offset| offset > Offset::after(shape.feed.time());
        if !request.is_live
            || matches!(request.start, Start::After { offset, .. } if is_ahead(offset))
        {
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
        // Taken first, so that the log has all up to it.
        let (time, from) = (shape.feed.time(), offset);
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
            tracing::debug!(
                handle,
                ?offset,
                is_known = shape.is_named_by(&handle),
                "a client must refetch"
            );
            let mut snapshot = snapshot();
            if handle == shape.handle(&snapshot) {
                *snapshot = Snapshot::new(&self.coordinator);
            }
            return Ok(Answer::Refetch(shape.handle(&snapshot)));
        };
        let (messages, offset, news) = match &request.subset {
            Some(subset) => {
                (self.subset(subset, &shape.definition, from.time, session_context)?, from, None)
            }
            None => (messages, offset, news),
        };
        let (schema, complete_until) =
            (Arc::clone(&shape.definition.schema), time.max(offset.time));
        let stale_since = news.as_ref().and_then(|_| shape.feed.stale_since());
        Ok(Answer::Page(Page {
            handle,
            offset,
            complete_until,
            stale_since,
            schema,
            messages,
            news,
        }))
    }

    fn session_context(&self, interrupt: &Interrupt) -> Result<SessionContext> {
        let cluster = find_cluster(&self.coordinator.catalog(), DEFAULT_CLUSTER_NAME);
        Ok(SessionContext {
            cluster: cluster.unwrap_or(ClusterId(0)),
            context: Rc::new(ShapeContext { interrupt: interrupt.clone(), ..Default::default() }),
            interrupt: interrupt.clone(),
            memory_limit: 2 << 30,
            ..SessionContext::of_the_server()
        })
    }

    fn binding<T>(
        &self,
        transaction: &Transaction,
        session_context: &SessionContext,
        bind: impl FnOnce(&BindContext<'_>) -> Result<T>,
    ) -> Result<T> {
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
            upstreams: None,
            variables: None,
            cursors: None,
            contents: &(),
        };
        bind(&context)
    }

    /// With its relation.
    fn bind(
        &self,
        text: &ShapeText,
        is_full: bool,
        transaction: &Transaction,
        session_context: &SessionContext,
    ) -> Result<(Arc<Definition>, Arc<Object>)> {
        let (bound, catalog) = (
            self.binding(transaction, session_context, |it| bind_shape(text, it))?,
            transaction.catalog(),
        );
        let object = Arc::clone(&bound.object);
        Ok((Arc::new(Definition::new(bound, is_full, catalog)?), object))
    }

    /// Each request is bound anew, so it sees any change to the relation or to who may read it.
    fn find(&self, request: &ShapeRequest, session_context: &SessionContext) -> Result<Arc<Shape>> {
        let transaction = &Transaction::begin(&self.coordinator);
        let (definition, object) =
            self.bind(&request.text, request.is_full, transaction, session_context)?;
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
        // After the restart, a new shape would take the place of one that the shutdown has closed.
        self.coordinator.check_running()?;
        if shapes.len() >= MAX_SHAPES {
            bail!(CONFIGURATION_LIMIT_EXCEEDED, "there are {MAX_SHAPES} shapes already");
        }
        let is_shared = definition.query.is_none();
        if !is_shared && shapes.keys().filter(|it| it.query.is_some()).count() >= MAX_QUERY_SHAPES {
            bail!(
                CONFIGURATION_LIMIT_EXCEEDED,
                "there are {MAX_QUERY_SHAPES} shapes with subqueries already"
            );
        }
        let mut feeds = self.feeds.lock();
        let joined = feeds
            .get(&definition.collection)
            .filter(|_| is_shared)
            .and_then(|feed| feed.join(&definition));
        let (feed, log) = match joined {
            Some(joined) => joined,
            None => {
                let (time, settings) = (transaction.time(), &self.settings(transaction)?);
                let log = Arc::new(Log::after(Offset::after(time), Vec::new()));
                let first = vec![(Arc::clone(&definition), Arc::clone(&log))];
                (
                    Feed::start(
                        transaction,
                        time,
                        first,
                        &self.spool,
                        (session_context, settings),
                    )?,
                    log,
                )
            }
        };
        feeds.extend(is_shared.then(|| (definition.collection, Arc::clone(&feed))));
        let time = log.quiet_since(0).time;
        let shape = self.new_shape(self.coordinator.new_stamp(), &definition, (feed, log));
        shapes.insert(definition, Arc::clone(&shape));
        drop((feeds, shapes));
        // It can be read even while nothing can commit.
        if is_shared && let Err(error) = self.mark(&shape, request, time) {
            tracing::warn!(%error, "a shape will not outlast a restart");
        }
        Ok(shape)
    }

    fn new_shape(
        &self,
        id: u64,
        definition: &Arc<Definition>,
        (feed, log): (Arc<Feed>, Arc<Log>),
    ) -> Arc<Shape> {
        Arc::new(Shape {
            definition: Arc::clone(definition),
            id,
            feed,
            log,
            snapshot: Mutex::new(Snapshot::new(&self.coordinator)),
            asked_at: Mutex::new(Instant::now()),
        })
    }

    /// Forgets idle shapes and old messages. Call it every second or so, as `read` is called.
    pub fn tidy(&self) {
        self.resume_once();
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
        if let Err(error) = self.move_bookmarks() {
            tracing::debug!(%error, "the bookmarks of shapes have not moved; it is tried again");
        }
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
