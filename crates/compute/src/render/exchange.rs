//! Sending buffers to their workers.

use timely::communication::Push;
use timely::dataflow::channels::Message;
use timely::dataflow::channels::pact::DistributorPact;
use timely::dataflow::channels::pushers::exchange::Distributor;
use timely::progress::Stamp;

use crate::arrangement::RoutedBuffer;

/// The buffers for each worker. Timely's own exchange reserves 8 kB for each pair of workers.
pub struct BufferDistributor<R>(Vec<Vec<RoutedBuffer<R>>>);

pub fn to_their_workers<R>() -> DistributorPact<impl FnOnce(usize) -> BufferDistributor<R>> {
    DistributorPact(|workers| {
        BufferDistributor(std::iter::repeat_with(Vec::new).take(workers).collect())
    })
}

impl<R> Distributor<Vec<RoutedBuffer<R>>> for BufferDistributor<R> {
    fn partition<T: Clone, P: Push<Message<T, Vec<RoutedBuffer<R>>>>>(
        &mut self,
        buffers: &mut Vec<RoutedBuffer<R>>,
        _: &Stamp<T>,
        _: &mut [P],
    ) {
        buffers.drain(..).for_each(|routed| self.0[routed.worker].push(routed));
    }

    fn flush<T: Clone, P: Push<Message<T, Vec<RoutedBuffer<R>>>>>(
        &mut self,
        stamp: &Stamp<T>,
        pushers: &mut [P],
    ) {
        for (buffers, pusher) in self.0.iter_mut().zip(pushers).filter(|it| !it.0.is_empty()) {
            Message::push_at(&mut std::mem::take(buffers), stamp.clone(), pusher);
        }
    }
}
