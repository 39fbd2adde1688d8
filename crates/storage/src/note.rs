//! Named values that are written outside of any commit, and so take no time from the clock.

use freshet_repr::Result;

use crate::engine::Family;
use crate::{Storage, layout};

impl Storage {
    /// Sets or removes it, and returns once that is durable.
    pub fn save_note(&self, name: &str, value: Option<&[u8]>) -> Result<()> {
        let (key, mut writer) = ([&[layout::NOTE], name.as_bytes()].concat(), self.0.writer());
        match value {
            Some(value) => writer.put(Family::Records, &key, value),
            None => writer.delete(Family::Records, &key),
        }
        writer.write_durably()
    }
}
