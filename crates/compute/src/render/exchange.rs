//! Sending parcels to their workers.

use timely::communication::Push;
use timely::dataflow::channels::Message;
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::progress::Stamp;

use crate::arrangement::Parcel;

/// The parcels for each worker. Timely's own exchange reserves 8 kB for each pair of workers.
pub struct Courier<R>(Vec<Vec<Parcel<R>>>);

pub fn to_their_workers<R>() -> DistributorPact<impl FnOnce(usize) -> Courier<R>> {
    DistributorPact(|workers| Courier(std::iter::repeat_with(Vec::new).take(workers).collect()))
}

impl<R> Distributor<Vec<Parcel<R>>> for Courier<R> {
    fn partition<T: Clone, P: Push<Message<T, Vec<Parcel<R>>>>>(
        &mut self,
        parcels: &mut Vec<Parcel<R>>,
        _: &Stamp<T>,
        _: &mut [P],
    ) {
        parcels.drain(..).for_each(|parcel| self.0[parcel.worker].push(parcel));
    }

    fn flush<T: Clone, P: Push<Message<T, Vec<Parcel<R>>>>>(
        &mut self,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        for (parcels, pusher) in self.0.iter_mut().zip(pushers).filter(|it| !it.0.is_empty()) {
            Message::push_at(&mut std::mem::take(parcels), stamp.clone(), pusher);
        }
    }
}
