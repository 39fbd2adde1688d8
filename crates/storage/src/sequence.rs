//! Where sequences go on after a restart. These records are written outside of any commit.

use freshet_repr::Result;

use crate::engine::{Family, Storage};
use crate::layout;

/// A sequence's last value, and whether that has been given out.
pub type SequenceValue = (i64, bool);

impl Storage {
    /// Sets or removes the record of each counter, and returns once that is durable.
    pub fn save_sequences(
        &self,
        values: impl IntoIterator<Item = (u64, Option<SequenceValue>)>,
    ) -> Result<()> {
        let mut writer = self.0.writer();
        for (counter, value) in values {
            let key = [&[layout::SEQUENCE][..], &counter.to_be_bytes()].concat();
            match value {
                Some((value, is_called)) => {
                    let value = layout::numbers(&[value as u64, is_called.into()]);
                    writer.put(Family::Records, &key, &value)
                }
                None => writer.delete(Family::Records, &key),
            }
        }
        writer.write_durably()
    }
}
