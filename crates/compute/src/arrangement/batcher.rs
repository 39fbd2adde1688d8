//! Turning the updates of complete stamps into a batch.

use std::cell::Cell;
use std::rc::Rc;

use differential_dataflow::batcher::{self, Extract};
use differential_dataflow::trace::Builder as _;
use differential_dataflow::trace::implementations::ord_neu::OrdValBatch;
use freshet_repr::memory::{Pledge, SMALL};
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use super::buffer::UpdateBuffer;
use super::{Builder, Layout, RoutedBuffer, Weight};
use crate::memory_account::MemoryAccount;
use crate::protocol::Footprint;
use crate::stamp::Stamp;

/// Beyond this many updates, they are spread over bins that each fit in the processor's cache.
const ONE_BIN_UPDATES: usize = 16_384;
const BIN_BITS: u32 = 8;
/// A bin is consolidated at this size, and again whenever it has grown threefold.
const FIRST_TIDYING: usize = 8192;
/// Near its budget, all bins are consolidated whenever they have grown by an eighth and this much.
const LEAST_TIDYING_BYTES: u64 = 256 << 10;
/// Beyond this size, a batch is allocated at once.
const RESERVING_BYTES: u64 = 4 << 20;

#[derive(Default)]
struct Bin<R> {
    buffer: UpdateBuffer<R>,
    /// Its size after it was last consolidated.
    tidy: usize,
}

pub struct Batcher<R> {
    /// One, or one for each value of the first bits of a hash.
    bins: Vec<Bin<R>>,
    frontier: Antichain<Stamp>,
    /// What waits here, which can be far more than what is arranged.
    waiting: Rc<Cell<Footprint>>,
    /// The bytes that were left when all bins were last consolidated.
    tidy_bytes: u64,
    /// The batch will be a copy, and making it cannot be refused: its time is complete by then.
    copy: Pledge,
    account: Rc<MemoryAccount>,
}

impl<R: Weight> Batcher<R> {
    pub fn new(waiting: Rc<Cell<Footprint>>, account: Rc<MemoryAccount>) -> Batcher<R> {
        Batcher {
            bins: vec![Bin::default()],
            frontier: Antichain::new(),
            waiting,
            tidy_bytes: 0,
            copy: Pledge::default(),
            account,
        }
    }

    fn add(&mut self, buffer: UpdateBuffer<R>) {
        if let [only] = &mut self.bins[..] {
            if only.buffer.len() == 0 {
                return only.buffer = buffer;
            }
            if only.buffer.len() + buffer.len() <= ONE_BIN_UPDATES {
                return buffer
                    .drain(|key, value, stamp, diff| only.buffer.push(key, value, stamp, diff));
            }
            let earlier = std::mem::take(&mut only.buffer);
            self.bins.resize_with(1 << BIN_BITS, Bin::default);
            self.add(earlier);
        }
        buffer.drain(|key, value, stamp, diff| {
            let bin = &mut self.bins[(key.hash >> (32 - BIN_BITS)) as usize];
            bin.buffer.push(key, value, stamp, diff);
            if bin.buffer.len() > FIRST_TIDYING.max(3 * bin.tidy) {
                bin.consolidate();
            }
        });
    }

    fn measure(&mut self) {
        let of = |Bin { buffer, .. }: &Bin<R>| Footprint {
            rows: buffer.len() as u64,
            bytes: buffer.size() as u64,
        };
        self.waiting.set(self.bins.iter().map(of).sum());
        self.copy.set(self.waiting.get().bytes);
    }
}

impl<R: Weight> Bin<R> {
    #[cold]
    fn consolidate(&mut self) {
        let empty = self.buffer.with_same_room();
        std::mem::replace(&mut self.buffer, empty)
            .drain_sorted(|key, value, stamp, diff| self.buffer.push(key, value, stamp, diff));
        self.tidy = self.buffer.len();
    }
}

impl<R: Weight> batcher::Batcher<Vec<RoutedBuffer<R>>> for Batcher<R> {
    fn insert(&mut self, buffers: &mut Vec<RoutedBuffer<R>>) {
        let account = Rc::clone(&self.account);
        let activation = account.activation();
        buffers.drain(..).for_each(|routed| self.add(routed.buffer));
        self.measure();
        let bytes = self.waiting.get().bytes;
        // The pledge counts as taken already. A small batch has none, and needs no look.
        if activation.lacks_room(SMALL.min(bytes as usize)) {
            return;
        }
        // Updates that cancel must not cost a dataflow its life. After a restart, all of them do.
        if bytes > self.tidy_bytes / 8 * 9 + LEAST_TIDYING_BYTES && activation.is_near_budget() {
            self.bins.iter_mut().for_each(Bin::consolidate);
            self.measure();
            self.tidy_bytes = self.waiting.get().bytes;
        }
    }
}

impl<R: Weight> Extract for Batcher<R> {
    type Time = Stamp;
    type Output = OrdValBatch<Layout<R>>;

    fn extract<'a>(
        &'a mut self,
        upper: AntichainRef<'_, Stamp>,
    ) -> (Option<Self::Output>, AntichainRef<'a, Stamp>) {
        let account = Rc::clone(&self.account);
        let _turn = account.activation();
        let mut builder = Builder::default();
        // A large array that doubles is resident twice.
        let is_large = self.waiting.get().bytes > RESERVING_BYTES;
        if is_large {
            let sizes = self.bins.iter().map(|bin| bin.buffer.bytes_before(upper));
            builder.reserve(sizes.fold([0; 2], |[a, b], [keys, values]| [a + keys, b + values]));
        }
        self.frontier.clear();
        for bin in &mut self.bins {
            if !bin.buffer.stamps().iter().all(|stamp| upper.less_equal(stamp)) {
                std::mem::take(&mut bin.buffer).drain_sorted(|key, value, stamp, diff| match upper
                    .less_equal(stamp)
                {
                    true => bin.buffer.push(key, value, stamp, diff),
                    false => builder.add(key, value, stamp, diff),
                });
                bin.tidy = bin.buffer.len();
            }
            for stamp in bin.buffer.stamps() {
                self.frontier.insert_ref(stamp);
            }
        }
        if self.frontier.is_empty() && self.bins.len() > 1 {
            self.bins = vec![Bin::default()];
        }
        self.measure();
        self.tidy_bytes = self.waiting.get().bytes;
        if is_large {
            builder.shrink_to_fit();
        }
        (builder.done(), self.frontier.borrow())
    }
}
