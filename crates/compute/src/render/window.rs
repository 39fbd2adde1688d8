//! Window functions. A change evaluates its partition again, and emits the rows that differ.

use freshet_expr::{Scalar, Window};
use freshet_repr::bail;

use super::{Renderer, Rows};

/// Equal rows are stored once but evaluated one by one, so their number needs a bound of its own.
const MAX_PARTITION_ROWS: i64 = 50_000_000;

impl<'scope> Renderer<'scope> {
    pub(super) fn window(&mut self, input: Rows<'scope>, window: Window) -> Rows<'scope> {
        let key: Vec<_> = window.partition_by.iter().copied().map(Scalar::Column).collect();
        let rows = self.key_rows(input, &key, |_| true);
        let mut evaluator = self.evaluator.clone();
        self.try_reduce(rows, "Window", move |_, partition| {
            if partition.iter().fold(0i64, |sum, (_, count)| sum.saturating_add(*count))
                > MAX_PARTITION_ROWS
            {
                bail!(
                    PROGRAM_LIMIT_EXCEEDED,
                    "a window partition has more than {MAX_PARTITION_ROWS} rows"
                );
            }
            let copies = partition
                .iter()
                .map(|(row, count)| std::iter::repeat_n(row.0, (*count).max(0) as usize));
            let rows: Vec<_> = copies.flatten().collect();
            let rows =
                evaluator.run(&[], |scratch| window.eval_partition(&rows, scratch.context))?;
            Ok(rows.into_iter().map(|row| (row, 1)).collect())
        })
    }
}
