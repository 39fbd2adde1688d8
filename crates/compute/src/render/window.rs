//! Window functions. Ranks and running aggregates keep tallies. Where each row reads only its neighbours,
//! a change evaluates just those. Otherwise it evaluates its partition again.

mod placed;
mod running;
mod sliding;

use freshet_expr::{Scalar, Window};
use freshet_repr::{Diff, Error, RowRef, error, memory};

use self::running::Running;
use self::sliding::Sliding;
use super::{Renderer, Rows};

/// Equal rows are stored once but evaluated one by one, so their number needs a bound of its own.
const MAX_PARTITION_ROWS: Diff = 50_000_000;

fn too_many_rows() -> Error {
    error!(PROGRAM_LIMIT_EXCEEDED, "a window partition has more than {MAX_PARTITION_ROWS} rows")
}

impl<'scope> Renderer<'scope> {
    pub(super) fn window(&mut self, input: Rows<'scope>, window: Window) -> Rows<'scope> {
        let key: Vec<_> = window.partition_by.iter().copied().map(Scalar::Column).collect();
        let rows = self.key_rows(input, &key, |_| true);
        let mut evaluator = self.evaluator.clone();
        if let Some(sweep) = window.sweep().filter(|_| self.depth == 0) {
            return self.stateful(rows, "RunningWindow", Running::new(window, sweep, evaluator));
        } else if self.depth == 0 && window.reads_neighbours_only(self.time_zone.is_fixed()) {
            return self.stateful(rows, "SlidingWindow", Sliding::new(window, evaluator));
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
