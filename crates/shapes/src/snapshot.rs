//! The first contents of a shape, which its new clients share.

use std::time::{Duration, Instant};

use freshet_coordinator::Coordinator;
use freshet_repr::{Result, Time, bail};
use freshet_session::{SessionContext, Transaction};

use crate::log::{Offset, Stretch};
use crate::message::Writer;
use crate::spool::{Piece, Spool};
use crate::{Shape, Shapes};

/// An older snapshot gives way to a fresh one, which spares new clients a long log.
const FRESH: Duration = Duration::from_secs(300);
/// But not while somebody may be paging through it.
const PAUSE_OF_A_READER: Duration = Duration::from_secs(30);

pub struct Snapshot {
    /// The second half of a handle.
    pub generation: u64,
    taken: Option<Taken>,
}

struct Taken {
    time: Time,
    pieces: Vec<Piece>,
    taken_at: Instant,
    paged_at: Option<Instant>,
}

impl Snapshot {
    pub fn new(coordinator: &Coordinator) -> Snapshot {
        Snapshot { generation: coordinator.new_stamp(), taken: None }
    }

    /// Makes sure that a new client can read all of it, and the log after it.
    pub fn prepare(
        &mut self,
        shapes: &Shapes,
        shape: &Shape,
        session_context: &SessionContext,
    ) -> Result<()> {
        let Shapes { coordinator, spool, .. } = shapes;
        if let Some(taken) = &self.taken {
            let is_wanted = taken.taken_at.elapsed() < FRESH
                || taken.paged_at.is_some_and(|at| at.elapsed() < PAUSE_OF_A_READER);
            if is_wanted
                && taken.pieces.iter().all(|piece| spool.has(*piece))
                && shape.log.reaches_back_to(Offset::after(taken.time))
            {
                return Ok(());
            }
            *self = Snapshot::new(coordinator);
        }

        let (transaction, definition) = (Transaction::begin(coordinator), &*shape.definition);
        if transaction.snapshot().collection(definition.collection).is_none()
            || (transaction.catalog().owner_of(definition.collection))
                .and_then(|object| object.item.relation())
                .is_none_or(|(present, _)| present != definition.collection)
        {
            bail!(SERIALIZATION_FAILURE, "the relation has just been changed");
        }

        let mut writer = Writer::new(definition, spool, None);
        for row in transaction.query(definition.rows(), None, session_context)? {
            session_context.interrupt.check()?;
            let (row, copies) = row?;
            writer.first(row.as_ref(), copies)?;
        }
        let (time, pieces) = (transaction.time(), writer.finish()?);
        self.taken = Some(Taken { time, pieces, taken_at: Instant::now(), paged_at: None });
        Ok(())
    }

    /// The piece after `offset`, if it is still there.
    pub fn read(&mut self, offset: Offset, spool: &Spool) -> Result<Option<Stretch>> {
        let Some(taken) = &mut self.taken else { return Ok(None) };
        let (index, mut messages) = (offset.part as usize, Vec::new());
        let is_there = match taken.pieces.get(index) {
            Some(piece) => spool.read(*piece, &mut messages)?,
            None => index == 0,
        };
        let mut next = Offset::after(taken.time);
        if index + 1 < taken.pieces.len() {
            next = Offset { time: 0, part: offset.part + 1 };
            taken.paged_at = Some(Instant::now());
        }
        Ok(is_there.then_some((messages, next, None)))
    }
}
