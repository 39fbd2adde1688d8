//! `DISCARD`, with which a pool makes a session as good as new.

use freshet_repr::Result;
use freshet_syntax::tree::Discard;

use crate::locks::LockCounts;
use crate::session::Session;
use crate::settings::Scope;

impl Session<'_> {
    /// Returns the command tag.
    pub fn discard(&mut self, what: Discard) -> Result<&'static str> {
        Ok(match what {
            Discard::All => {
                self.refuse_in_block("DISCARD ALL")?;
                self.portals.clear();
                self.deallocate_all();
                self.set("session_authorization", None, Scope::Session)?;
                self.set("role", None, Scope::Session)?;
                self.settings.reset_all(&self.catalog())?;
                self.effects.locks.borrow_mut().restore_counts(LockCounts::new());
                self.sequences.discard();
                self.discard_temporary()?;
                "DISCARD ALL"
            }
            // A statement is optimized anew for each run.
            Discard::Plans => "DISCARD PLANS",
            Discard::Sequences => {
                self.sequences.discard();
                "DISCARD SEQUENCES"
            }
            Discard::Temp => self.discard_temporary().map(|()| "DISCARD TEMP")?,
        })
    }
}
