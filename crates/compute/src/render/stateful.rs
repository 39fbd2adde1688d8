//! Operators that keep each key's rows in a form of their own. Outside loops, times follow one
//! another, so they need only the present.

use std::cell::RefCell;
use std::rc::Rc;

use freshet_repr::{Diff, Result, Row, RowRef};

use super::backlog::by_key;
use super::operator::OutputBuffer;
use super::{Keyed, Renderer, Rows};
use crate::arrangement;
use crate::protocol::Footprint;

/// About what it takes to keep a row, besides twice its bytes.
const ROW_BYTES: usize = 96;

pub type Emit<'a> = &'a mut dyn FnMut(Result<Row>, Diff);

pub trait Stateful: 'static {
    /// Takes the changes of one key at one time.
    fn apply(&mut self, key: RowRef<'_>, changes: &[(RowRef<'_>, Diff)], emit: Emit<'_>);

    fn footprint(&self) -> Footprint;
}

impl<'scope> Renderer<'scope> {
    pub(super) fn stateful(
        &mut self,
        rows: Keyed<'scope>,
        name: &str,
        state: impl Stateful,
    ) -> Rows<'scope> {
        let state: Rc<RefCell<dyn Stateful>> = Rc::new(RefCell::new(state));
        let gauge = Rc::clone(&state);
        self.metering.add_gauge(move || gauge.borrow().footprint());
        let batches = self.sort(rows, name).stream;
        let flagged =
            by_key(batches, None, name, &self.account, move |batch, keys, _, activation, send| {
                let (mut changes, mut rows, mut buffer) =
                    (Vec::new(), Vec::new(), OutputBuffer::default());
                for (key, values) in keys {
                    changes.clear();
                    for at in values {
                        let (row, updates) =
                            (arrangement::value(batch, at), arrangement::updates(batch, at));
                        changes.extend(updates.map(|(stamp, diff)| (stamp, row, *diff)));
                    }
                    changes.sort_by_key(|(stamp, ..)| stamp.time);
                    for changes in changes.chunk_by(|a, b| a.0 == b.0) {
                        rows.clear();
                        rows.extend(changes.iter().map(|(_, row, diff)| (*row, *diff)));
                        if activation.lacks_room(
                            rows.iter().map(|(row, _)| 2 * row.bytes().len() + ROW_BYTES).sum(),
                        ) {
                            return;
                        }
                        state.borrow_mut().apply(key.row, &rows, &mut |result, diff| {
                            let item = result
                                .map_or_else(|error| (true, error.to_row()), |row| (false, row));
                            let bytes = item.1.bytes().len();
                            buffer.push((item, changes[0].0.clone(), diff), bytes);
                            if buffer.is_full() {
                                send(&mut buffer);
                            }
                        });
                    }
                }
                send(&mut buffer);
            });
        self.split_errors(flagged)
    }
}
