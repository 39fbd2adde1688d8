//! Turning the updates of complete stamps into a batch.

use std::cell::Cell;
use std::rc::Rc;

use differential_dataflow::batcher::{self, Extract};
use differential_dataflow::trace::Builder as _;
use differential_dataflow::trace::implementations::ord_neu::OrdValBatch;
use timely::progress::Antichain;
use timely::progress::frontier::AntichainRef;

use super::pile::Pile;
use super::{Builder, Layout, Parcel, Weight};
use crate::allowance::Allowance;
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
    pile: Pile<R>,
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
    allowance: Rc<Allowance>,
}

impl<R: Weight> Batcher<R> {
    pub fn new(waiting: Rc<Cell<Footprint>>, allowance: Rc<Allowance>) -> Batcher<R> {
        Batcher {
            bins: vec![Bin::default()],
            frontier: Antichain::new(),
            waiting,
            tidy_bytes: 0,
            allowance,
        }
    }

    fn add(&mut self, pile: Pile<R>) {
        if let [only] = &mut self.bins[..] {
            if only.pile.len() == 0 {
                return only.pile = pile;
            }
            if only.pile.len() + pile.len() <= ONE_BIN_UPDATES {
                return pile
                    .drain(|key, value, stamp, diff| only.pile.push(key, value, stamp, diff));
            }
            let earlier = std::mem::take(&mut only.pile);
            self.bins.resize_with(1 << BIN_BITS, Bin::default);
            self.add(earlier);
        }
        pile.drain(|key, value, stamp, diff| {
            let bin = &mut self.bins[(key.hash >> (32 - BIN_BITS)) as usize];
            bin.pile.push(key, value, stamp, diff);
            if bin.pile.len() > FIRST_TIDYING.max(3 * bin.tidy) {
                bin.consolidate();
            }
        });
    }

    fn measure(&self) {
        let of = |Bin { pile, .. }: &Bin<R>| Footprint {
            rows: pile.len() as u64,
            bytes: pile.size() as u64,
        };
        self.waiting.set(self.bins.iter().map(of).sum());
    }
}

impl<R: Weight> Bin<R> {
    #[cold]
    fn consolidate(&mut self) {
        let empty = self.pile.with_same_room();
        std::mem::replace(&mut self.pile, empty)
            .drain_sorted(|key, value, stamp, diff| self.pile.push(key, value, stamp, diff));
        self.tidy = self.pile.len();
    }
}

impl<R: Weight> batcher::Batcher<Vec<Parcel<R>>> for Batcher<R> {
    fn insert(&mut self, parcels: &mut Vec<Parcel<R>>) {
        let allowance = Rc::clone(&self.allowance);
        let turn = allowance.turn();
        parcels.drain(..).for_each(|parcel| self.add(parcel.pile));
        self.measure();
        // The batch will be a copy, and making it cannot be refused: its time is complete by then.
        let bytes = self.waiting.get().bytes;
        if turn.lacks_room(bytes as usize) {
            return;
        }
        // Updates that cancel must not cost a dataflow its life. After a restart, all of them do.
        if bytes > self.tidy_bytes / 8 * 9 + LEAST_TIDYING_BYTES && turn.is_near_budget() {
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
        let allowance = Rc::clone(&self.allowance);
        let _turn = allowance.turn();
        let mut builder = Builder::default();
        // A large array that doubles is resident twice.
        let is_large = self.waiting.get().bytes > RESERVING_BYTES;
        if is_large {
            let sizes = self.bins.iter().map(|bin| bin.pile.bytes_before(upper));
            builder.reserve(sizes.fold([0; 2], |[a, b], [keys, values]| [a + keys, b + values]));
        }
        self.frontier.clear();
        for bin in &mut self.bins {
            if !bin.pile.stamps().iter().all(|stamp| upper.less_equal(stamp)) {
                std::mem::take(&mut bin.pile).drain_sorted(|key, value, stamp, diff| {
                    match upper.less_equal(stamp) {
                        true => bin.pile.push(key, value, stamp, diff),
                        false => builder.add(key, value, stamp, diff),
                    }
                });
                bin.tidy = bin.pile.len();
            }
            for stamp in bin.pile.stamps() {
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
