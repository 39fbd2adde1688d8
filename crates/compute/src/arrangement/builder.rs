//! Making a batch of sorted, consolidated updates.

use differential_dataflow::trace;
use differential_dataflow::trace::implementations::BatchContainer;
use differential_dataflow::trace::implementations::ord_neu::OrdValBatch;
use differential_dataflow::trace::implementations::ord_neu::val_batch::OrdValStorage;
use freshet_repr::{Diff, Row, RowRef};

use super::{Hashed, KeyColumn, Layout, Weight};
use crate::stamp::Stamp;

pub struct Builder<R: Weight = Diff> {
    storage: OrdValStorage<Layout<R>>,
    updates: usize,
    /// Whether the last value's one update is not stored, because it equals the update before.
    is_repeat: bool,
}

impl<R: Weight> Default for Builder<R> {
    fn default() -> Self {
        let (keys, (vals, upds)) = (KeyColumn::with_capacity(0), Default::default());
        Builder { storage: OrdValStorage { keys, vals, upds }, updates: 0, is_repeat: false }
    }
}

impl<R: Weight> Builder<R> {
    /// Room for the bytes of keys, and for those of values.
    pub fn reserve(&mut self, [keys, values]: [usize; 2]) {
        self.storage.keys.rows.bytes.reserve_exact(keys);
        self.storage.vals.vals.bytes.reserve_exact(values);
    }

    pub fn shrink_to_fit(&mut self) {
        self.storage.keys.rows.bytes.shrink_to_fit();
        self.storage.vals.vals.bytes.shrink_to_fit();
    }

    #[inline]
    pub fn add(&mut self, key: Hashed<'_>, value: RowRef<'_>, stamp: &Stamp, diff: R) {
        let OrdValStorage { keys, vals, upds } = &mut self.storage;
        let is_first = self.updates == 0;
        self.updates += 1;
        let is_new_key = keys.last() != Some(key);
        if is_new_key {
            if !is_first {
                vals.offs.push_ref(vals.vals.len());
            }
            keys.push_ref(key);
        }
        if is_new_key || vals.vals.last() != Some(value) {
            if !is_first {
                upds.offs.push_ref(upds.diffs.len());
            }
            vals.vals.push_ref(value);
            self.is_repeat =
                upds.times.last() == Some(stamp) && upds.diffs[..].last() == Some(&diff);
            if self.is_repeat {
                return;
            }
        } else if std::mem::take(&mut self.is_repeat) {
            let last = upds.diffs.len() - 1;
            upds.times.push_own(&upds.times.index(last).clone());
            upds.diffs.push(upds.diffs[last].clone());
        }
        upds.times.push_ref(stamp);
        upds.diffs.push(diff);
    }
}

impl<R: Weight> trace::Builder for Builder<R> {
    /// The updates of one key.
    type Input = ((u32, Row), Vec<(Row, Stamp, R)>);
    type Time = Stamp;
    type Output = OrdValBatch<Layout<R>>;

    fn push(&mut self, ((hash, key), updates): &mut Self::Input) {
        for (value, stamp, diff) in updates.drain(..) {
            self.add(Hashed { hash: *hash, row: key.as_ref() }, value.as_ref(), &stamp, diff);
        }
    }

    fn done(self) -> Option<Self::Output> {
        let Builder { mut storage, updates, .. } = self;
        (updates > 0).then(|| {
            storage.vals.offs.push_ref(storage.vals.vals.len());
            storage.upds.offs.push_ref(storage.upds.diffs.len());
            OrdValBatch { storage, updates }
        })
    }
}
