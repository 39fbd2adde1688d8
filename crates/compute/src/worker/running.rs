//! One dataflow on one worker. Its orders wait here behind a large input or a save, so that those of
//! other dataflows can pass.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::export::Export;
use crate::memory_account::MemoryAccount;
use crate::protocol::{Dataflow, DataflowId, Footprint, Order, Response, Trial};
use crate::render::{Rendered, Reporter};

/// An input of this size makes its dataflow a heavy one.
const HEAVY_INPUT_BYTES: usize = 128 << 10;

pub struct Running {
    /// Timely's number for it.
    pub index: usize,
    pub rendered: Rendered,
    pub account: Rc<MemoryAccount>,
    pub imports: Vec<DataflowId>,
    pub reporter: Reporter,
    /// How far its inputs have been advanced.
    next: Trial,
    queue: VecDeque<Order>,
}

impl Running {
    pub fn new(
        dataflow: &Dataflow,
        index: usize,
        rendered: Rendered,
        account: Rc<MemoryAccount>,
        reporter: Reporter,
    ) -> Running {
        let imports = dataflow.imports.iter().map(|import| import.from).collect();
        let next = Trial { upper: dataflow.first_upper(), number: 0 };
        Running { index, rendered, account, imports, reporter, next, queue: VecDeque::new() }
    }

    pub fn is_behind(&self) -> bool {
        self.reporter.reported.get() < self.next || self.has_queued()
    }

    pub fn has_queued(&self) -> bool {
        !self.queue.is_empty()
    }

    pub fn queued_inputs(&self) -> impl Iterator<Item = usize> {
        self.queue.iter().filter_map(Order::acknowledged_bytes)
    }

    pub fn measure(&self) -> Footprint {
        self.rendered.state.trim();
        // The file also has what only the saved state still needs.
        Footprint {
            disk_bytes: self.rendered.state.file.used(),
            ..self.rendered.meters.footprint()
        }
    }

    pub fn take(&mut self, order: Order) {
        if self.has_queued() || order.acknowledged_bytes().is_some() || order == Order::Save {
            self.queue.push_back(order);
        } else {
            self.follow(order);
        }
    }

    /// Takes large inputs while there is `room`, and adds their sizes to `taken`.
    pub fn follow_queued(&mut self, room: &mut usize, taken: &mut Vec<usize>) {
        while let Some(order) = self.queue.front() {
            if let Some(bytes) = order.acknowledged_bytes() {
                if *room == 0 || self.account.turn.must_wait() {
                    return;
                } else if bytes > HEAVY_INPUT_BYTES {
                    self.account.turn.note_heavy();
                }
                *room = room.saturating_sub(bytes);
                taken.push(bytes);
            } else if *order == Order::Save && self.reporter.reported.get() < self.next {
                return;
            }
            self.queue.pop_front().into_iter().for_each(|order| self.follow(order));
        }
    }

    fn follow(&mut self, order: Order) {
        let Rendered { inputs, export, state, .. } = &mut self.rendered;
        match order {
            Order::Input { input, updates, .. } => inputs.send(input, updates),
            Order::Try { trial, input, commits, changes } => {
                inputs.try_out(trial, input, commits, changes)
            }
            Order::Advance(next) => {
                self.next = next;
                inputs.advance(next);
                export.iter_mut().for_each(Export::allow_merging);
            }
            Order::Compact { since } => export.iter_mut().for_each(|it| it.allow_compaction(since)),
            // No worker can complete a later time before this one has advanced its own inputs.
            Order::Save => {
                let Reporter { dataflow, worker, .. } = self.reporter;
                let responses = self.reporter.accounts.responses.clone();
                state.save(move |part| {
                    _ = responses.send(Response::Saved { dataflow, worker, part })
                });
            }
            Order::Recorded => state.release_earlier(),
        }
    }
}
