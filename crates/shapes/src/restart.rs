//! Shapes that outlast the process.
//!
//! No message is durable. The relation's history is, and gives the same messages again. So a shape
//! has two bookmarks in the ledger: the [`Description`] of what it asks for, and a [`Position`].
//!
//! Say its last change was at time 40, and its position is `{ start: 40_0, through: 100 }`. A restart
//! binds it again and replays the relation's changes after 100. Its log then serves any client at
//! 40 or later. Clients before that must refetch. The position follows the present at a distance, and
//! the feed holds the history after it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use freshet_bind::ShapeText;
use freshet_coordinator::Resumption;
use freshet_repr::{Error, Interrupt, Result, Time, bail};
use freshet_session::{SessionContext, Settings, Transaction};
use serde::{Deserialize, Serialize};

use crate::definition::Definition;
use crate::feed::Feed;
use crate::log::{Log, Offset};
use crate::{Shape, ShapeRequest, Shapes};

const MAX_DOWNTIMES: usize = 8;

/// A stored format. One that cannot be read costs its clients a refetch.
#[derive(Serialize, Deserialize)]
struct Description {
    table: String,
    filter: Option<String>,
    parameters: Vec<String>,
    columns: Option<String>,
    is_full: bool,
    /// Of the definition that this was bound to.
    digest: String,
}

/// Likewise.
#[derive(Serialize, Deserialize)]
struct Position {
    /// The log has no message between these two.
    start: Offset,
    through: Time,
    downtimes: Vec<Range<Time>>,
}

const DESCRIPTION: u8 = 0;
const POSITION: u8 = 1;

type Change = (Vec<u8>, Option<Vec<u8>>);

fn key(shape: u64, part: u8) -> Vec<u8> {
    [&shape.to_be_bytes()[..], &[part]].concat()
}

fn setting(shape: u64, part: u8, value: &impl Serialize) -> Result<Change> {
    Ok((key(shape, part), Some(serde_json::to_vec(value).map_err(Error::internal)?)))
}

fn position(shape: &Shape, through: Time) -> Result<Change> {
    let (start, downtimes) = (shape.log.quiet_since(through), shape.log.downtimes.clone());
    setting(shape.id, POSITION, &Position { start, through, downtimes })
}

/// A shape that has bookmarks.
pub struct Marked {
    shape: Arc<Shape>,
    through: Time,
}

/// One that has been read back and bound.
struct Found {
    id: u64,
    definition: Arc<Definition>,
    position: Position,
}

impl Shapes {
    /// For a new shape, whose log has all changes after `time`.
    pub(crate) fn mark(
        &self,
        shape: &Arc<Shape>,
        request: &ShapeRequest,
        time: Time,
    ) -> Result<()> {
        let ShapeText { table, filter, parameters, columns } = request.text.clone();
        let (is_full, digest) = (request.is_full, shape.definition.digest()?);
        let description = Description { table, filter, parameters, columns, is_full, digest };
        let changes = [setting(shape.id, DESCRIPTION, &description)?, position(shape, time)?];
        self.coordinator.set_bookmarks(&changes)?;
        self.newly_marked.lock().push(Marked { shape: Arc::clone(shape), through: time });
        Ok(())
    }

    /// Removes the bookmarks of shapes that have ended, and moves those of the others on.
    pub(crate) fn move_bookmarks(&self) -> Result<()> {
        let mut marked = self.marked.lock();
        marked.append(&mut self.newly_marked.lock());
        let (mut due, mut changes, mut moved) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut ended = Vec::new();
        for (index, Marked { shape, through }) in marked.iter().enumerate() {
            let feed = &shape.feed;
            let (_, time) =
                *due.entry(Arc::as_ptr(feed)).or_insert_with(|| (feed, feed.due_bookmark()));
            // Asked after the time, since a log that has closed lacks the changes since.
            if !shape.log.is_open() {
                changes.extend([DESCRIPTION, POSITION].map(|part| (key(shape.id, part), None)));
                ended.push(index);
            } else if let Some(time) = time.filter(|time| time > through) {
                changes.push(position(shape, time)?);
                moved.push((index, time));
            }
        }
        // A shutdown stops views, which closes the logs of shapes that are to go on.
        self.coordinator.check_running()?;
        self.coordinator.set_bookmarks(&changes)?;
        due.into_values().for_each(|(feed, time)| time.into_iter().for_each(|it| feed.release(it)));
        moved.into_iter().for_each(|(index, time)| marked[index].through = time);
        ended.into_iter().rev().for_each(|index| drop(marked.swap_remove(index)));
        Ok(())
    }

    /// Starts the shapes of the last run, as far as they still mean the same and have their history.
    pub(crate) fn resume(&self) -> Result<()> {
        // It holds the history until the feeds do.
        let resumption = self.coordinator.take_resumption();
        let Resumption { bookmarks, downtime, .. } = &resumption;
        let session_context = &self.session_context(&Interrupt::default())?;
        let transaction = &Transaction::begin(&self.coordinator);
        tracing::debug!(shapes = bookmarks.len() / 2, "resuming");
        let mut by_relation = BTreeMap::<_, Vec<_>>::new();
        for pair in bookmarks.chunk_by(|a, b| a.0.first_chunk::<8>() == b.0.first_chunk()) {
            match self.find_again(pair, transaction, session_context) {
                Ok(mut found) => {
                    let downtimes = &mut found.position.downtimes;
                    downtimes.push(downtime.clone());
                    downtimes.drain(..downtimes.len().saturating_sub(MAX_DOWNTIMES));
                    by_relation.entry(found.definition.collection).or_default().push(found);
                }
                Err(error) => tracing::debug!(%error, "a shape does not go on"),
            }
        }
        let mut changes = BTreeMap::from_iter(bookmarks.iter().map(|it| (it.0.clone(), None)));
        for all in by_relation.into_values() {
            if let Err(error) = self.follow_again(&all, transaction, session_context) {
                tracing::warn!(%error, "the shapes of a relation do not go on");
                continue;
            }
            for Found { id, position, .. } in all {
                changes.remove(&key(id, DESCRIPTION));
                changes.extend([setting(id, POSITION, &position)?]);
            }
        }
        self.coordinator.set_bookmarks(&Vec::from_iter(changes))
    }

    fn find_again(
        &self,
        bookmarks: &[(Vec<u8>, Vec<u8>)],
        transaction: &Transaction,
        session_context: &SessionContext,
    ) -> Result<Found> {
        let [(key, description), (_, position)] = bookmarks else {
            bail!(DATA_CORRUPTED, "a shape lacks a bookmark");
        };
        let id = key.first_chunk().map_or(0, |id| u64::from_be_bytes(*id));
        let Description { table, filter, parameters, columns, is_full, digest } =
            serde_json::from_slice(description).map_err(Error::internal)?;
        let position: Position = serde_json::from_slice(position).map_err(Error::internal)?;
        let text = ShapeText { table, filter, parameters, columns };
        let (definition, _) = self.bind(&text, is_full, transaction, session_context)?;
        let collection = transaction.snapshot().collection(definition.collection);
        let shard = &collection.ok_or_else(|| Error::internal("a relation has no shard"))?.shard;
        // What a view had not saved would be computed again by another plan.
        if definition.digest()? != digest || shard.redefined_at() > position.through {
            bail!(OBJECT_NOT_IN_PREREQUISITE_STATE, "its relation has been altered");
        }
        shard.hold(position.through).map(|_| Found { id, definition, position })
    }

    fn follow_again(
        &self,
        all: &[Found],
        transaction: &Transaction,
        session_context: &SessionContext,
    ) -> Result<()> {
        let followers = Vec::from_iter(all.iter().map(|Found { definition, position, .. }| {
            let log = Log::after(position.start, position.downtimes.clone());
            (Arc::clone(definition), Arc::new(log))
        }));
        let time = all.iter().map(|it| it.position.through).fold(Time::MAX, Time::min);
        let settings = &self.settings(transaction)?;
        let feed = Feed::start(
            transaction,
            time,
            followers.clone(),
            &self.spool,
            (session_context, settings),
        )?;
        for (Found { id, position, .. }, (definition, log)) in all.iter().zip(followers) {
            self.feeds.lock().insert(definition.collection, Arc::clone(&feed));
            let shape = self.new_shape(*id, &definition, (Arc::clone(&feed), log));
            // Of two with one definition, the earlier had ended.
            let earlier = self.shapes.lock().insert(definition, Arc::clone(&shape));
            earlier.inspect(|it| feed.leave(&it.log));
            self.newly_marked.lock().push(Marked { shape, through: position.through });
        }
        Ok(())
    }

    pub(crate) fn settings(&self, transaction: &Transaction) -> Result<Settings> {
        let catalog = transaction.catalog();
        Settings::defaults(catalog.role_named(&self.config.role)?.id, catalog)
    }
}
