//! Set-returning functions. One row can give very many, so the operator yields as it goes.

use std::collections::VecDeque;
use std::rc::Rc;

use freshet_plan::logical::{Expansion, TableCall};
use freshet_repr::Diff;
use timely::dataflow::channels::pact::Pipeline;
use timely::dataflow::operators::Operator;

use super::operator::OutputBuffer;
use super::{Renderer, Rows};
use crate::stamp::Stamp;

const ROWS_BEFORE_YIELD: usize = 16_384;

impl<'scope> Renderer<'scope> {
    pub(super) fn flat_map(
        &mut self,
        input: Rows<'scope>,
        calls: Vec<TableCall>,
        ordinality: bool,
    ) -> Rows<'scope> {
        let (scope, mut evaluator) = (self.scope, self.evaluator.clone());
        let account = Rc::clone(&self.account);
        let flagged = input.inner.unary(Pipeline, "FlatMap", move |_, info| {
            let activator = scope.activator_for(info.address);
            let mut queue = VecDeque::new();
            let mut current: Option<(Expansion, Stamp, Diff)> = None;
            move |input, output| {
                input.for_each(|capability, changes| {
                    queue.push_back((capability.retain_stamp(0), std::mem::take(changes)));
                });
                let (mut fuel, activation) = (ROWS_BEFORE_YIELD, account.activation());
                if account.turn.must_wait() && current.is_some() {
                    return activator.activate();
                }
                while let Some((capabilities, changes)) = queue.front_mut() {
                    let mut session = output.session(&*capabilities);
                    let mut buffer = OutputBuffer::default();
                    loop {
                        let must_yield = fuel == 0 || activation.is_over();
                        if must_yield || buffer.is_full() {
                            session.give_container(&mut buffer.take());
                        }
                        if must_yield {
                            account.turn.note_heavy();
                            return activator.activate();
                        }
                        fuel -= 1;
                        if let Some((mut expansion, stamp, diff)) = current.take() {
                            match expansion.next_row() {
                                Ok(None) => {}
                                Ok(Some(row)) => {
                                    let bytes = row.bytes().len();
                                    buffer.push(((false, row), stamp.clone(), diff), bytes);
                                    current = Some((expansion, stamp, diff));
                                }
                                Err(error) => buffer.push(((true, error.to_row()), stamp, diff), 0),
                            }
                            continue;
                        }
                        let Some((row, stamp, diff)) = changes.pop() else { break };
                        let started = evaluator.run(&[row.as_ref()], |scratch| {
                            Expansion::new(
                                &calls,
                                ordinality,
                                &scratch.columns,
                                scratch.arena,
                                scratch.context,
                            )
                        });
                        match started {
                            Ok(expansion) => current = Some((expansion, stamp, diff)),
                            Err(error) => buffer.push(((true, error.to_row()), stamp, diff), 0),
                        }
                    }
                    session.give_container(&mut buffer.take());
                    drop(session);
                    queue.pop_front();
                }
            }
        });
        self.split_errors(flagged)
    }
}
