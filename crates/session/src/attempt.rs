//! Running an implicit transaction again after a lost conflict: what the session goes back to.

use freshet_coordinator::Footprint;

use crate::locks::LockCounts;
use crate::portal::Portals;
use crate::prepared::PreparedStatements;
use crate::session::Session;
use crate::settings::SettingsStack;
use crate::transaction::Transaction;

const LOSSES_BEFORE_PRECEDENCE: u32 = 2;
/// With precedence it loses only if it has had to wait for somebody, or has touched other tables.
const MAX_LOSSES: u32 = 20;

pub struct Attempt {
    pub losses: u32,
    /// Of the tries after the first.
    footprint: Footprint,
    /// The session as it was before the first statement.
    settings: SettingsStack,
    prepared: PreparedStatements,
    portals: Portals,
    locks: LockCounts,
}

impl Attempt {
    pub fn new(session: &Session) -> Attempt {
        Attempt {
            losses: 0,
            footprint: Footprint::default(),
            settings: session.settings.clone(),
            prepared: session.prepared.clone(),
            portals: session.portals.before_transaction(),
            locks: session.effects.locks.borrow().counts(),
        }
    }

    /// What the next try should have precedence on, if it is time for that.
    pub fn precedence(&self) -> Option<&Footprint> {
        (self.losses >= LOSSES_BEFORE_PRECEDENCE).then_some(&self.footprint)
    }

    /// Call it before the commit.
    pub fn note_footprint(&mut self, transaction: &Transaction) {
        if self.losses > 0 {
            transaction.add_to_footprint(&mut self.footprint);
        }
    }

    /// Undoes the try that has lost. False if there is to be no other.
    pub fn restart(mut self, session: &mut Session) -> bool {
        if self.losses >= MAX_LOSSES {
            return false;
        }
        session.block.transaction.as_ref().inspect(|transaction| self.note_footprint(transaction));
        session.roll_back();
        session.settings = self.settings.clone();
        session.prepared = self.prepared.clone();
        session.portals = self.portals.before_transaction();
        session.effects.locks.borrow_mut().restore_counts(self.locks.clone());
        self.losses += 1;
        session.attempt = Some(self);
        true
    }
}
