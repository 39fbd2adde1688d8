//! Window functions. Ranks and running aggregates keep tallies. Where each row reads only its neighbours,
//! a change evaluates just those. Otherwise it evaluates its partition again.

mod running;
mod sliding;

use freshet_expr::{Scalar, Sweep, Window};
use freshet_repr::{Datum, Diff, Error, RowRef, error, key, memory};
use smallvec::SmallVec;

use self::running::Running;
use self::sliding::Sliding;
use super::stateful::mark_parts;
use super::{Renderer, Rows};

/// Equal rows are stored once but evaluated one by one, so their number needs a bound of its own.
const MAX_PARTITION_ROWS: Diff = 50_000_000;

fn too_many_rows() -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "a window partition has more than {MAX_PARTITION_ROWS} rows")
}

/// Makes two parts of a row: bytes that sort as the sweep goes, and the row. Unless it goes by peers,
/// those bytes break ties as `compare_rows` does.
fn ordering(window: &Window, sweep: Sweep) -> impl FnMut(RowRef<'_>, &mut Vec<u8>) -> bool + use<> {
    let (order_by, partition_by) = (window.order_by.clone(), window.partition_by.clone());
    move |row, bytes| {
        let columns: SmallVec<[_; 16]> = row.iter().collect();
        order_by.iter().for_each(|by| by.push_key(bytes, columns[by.column]));
        if !sweep.by_peers {
            let is_tied =
                |at| partition_by.contains(&at) || order_by.iter().any(|by| by.column == at);
            (0..columns.len())
                .filter(|at| !is_tied(*at))
                .for_each(|at| key::push(bytes, columns[at]));
            bytes.extend_from_slice(if columns.iter().any(Datum::has_spellings) {
                row.bytes()
            } else {
                &[]
            });
        }
        if sweep.is_backward {
            // None is a prefix of another, so this reverses their order.
            bytes.iter_mut().for_each(|byte| *byte = !*byte);
        }
        let place = bytes.len();
        bytes.extend_from_slice(row.bytes());
        mark_parts(bytes, place);
        true
    }
}

impl<'scope> Renderer<'scope> {
    pub(super) fn window(&mut self, input: Rows<'scope>, window: Window) -> Rows<'scope> {
        let key: Vec<_> = window.partition_by.iter().copied().map(Scalar::Column).collect();
        let rows = self.key_rows(input, &key, |_| true);
        let mut evaluator = self.evaluator.clone();
        if let Some(sweep) = window.sweep().filter(|_| self.depth == 0) {
            let (order, steps) = (ordering(&window, sweep), self.paged_map(true));
            return self.stateful(
                rows,
                "RunningWindow",
                order,
                Running::new(window, sweep, evaluator, steps),
            );
        } else if self.depth == 0 && window.reads_neighbours_only(self.time_zone.is_fixed()) {
            let order = ordering(&window, Sweep { by_peers: false, is_backward: false });
            let sliding = Sliding {
                window,
                evaluator,
                rows: self.paged_map(true),
                repeats: self.paged_map(false),
            };
            return self.stateful(rows, "SlidingWindow", order, sliding);
        }
        self.try_reduce(rows, "Window", move |_, partition| {
            let count = partition.iter().fold(0i64, |sum, (_, count)| sum.saturating_add(*count));
            if count > MAX_PARTITION_ROWS {
                return Err(too_many_rows());
            }
            memory::check_room(count.max(0) as usize * size_of::<RowRef<'_>>())?;
            let copies = partition
                .iter()
                .map(|(row, count)| std::iter::repeat_n(*row, (*count).max(0) as usize));
            let rows: Vec<_> = copies.flatten().collect();
            let rows =
                evaluator.run(&[], |scratch| window.eval_partition(&rows, scratch.context))?;
            Ok(rows.into_iter().map(|row| (row, 1)).collect())
        })
    }
}
