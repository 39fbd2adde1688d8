//! The operators that logical and physical plans have in common. Each takes the columns of its
//! input, and gives those of its output.

use freshet_expr::{Aggregate, ColumnOrder, Frame, FrameBound, FrameUnits, Scalar};
use freshet_expr::{Window, WindowCall};
use freshet_repr::DatumKind;

use super::columns::{ColumnType, Columns};
use super::{Checked, Scope, require};
use crate::logical::{Slice, TableCall};
use crate::predicate::reads_only;

impl Scope {
    pub(super) fn map(&self, mut input: Columns, scalars: &[Scalar]) -> Checked<Columns> {
        for scalar in scalars {
            let ty = self.scalar(scalar, &input)?;
            input.0.push(ty);
        }
        Ok(input)
    }

    pub(super) fn flat_map(
        &self,
        input: Columns,
        calls: &[TableCall],
        ordinality: bool,
    ) -> Checked<Columns> {
        let mut appended = Vec::new();
        for TableCall { function, arguments } in calls {
            self.call(function, arguments, &input)?;
            appended.extend(function.columns().iter().map(|column| ColumnType::of(&column.ty)));
        }
        appended.extend(ordinality.then_some(ColumnType::INT));
        Ok(input.beside(&Columns(appended)))
    }

    pub(super) fn reduce(
        &self,
        input: &Columns,
        key: &[Scalar],
        aggregates: &[Aggregate],
    ) -> Checked<Columns> {
        let mut output = self.scalars(key, input)?;
        for aggregate in aggregates {
            output.0.push(self.aggregate(aggregate, input)?);
        }
        Ok(output)
    }

    pub(super) fn window(&self, input: Columns, window: &Window) -> Checked<Columns> {
        let Window { partition_by, order_by, calls } = window;
        input.check_key(partition_by.iter().copied().chain(order_by.iter().map(|by| by.column)))?;
        let mut appended = Vec::new();
        for (call, frame) in calls {
            self.frame(&input, frame, order_by)?;
            appended.push(match call {
                WindowCall::Function(function, arguments) => {
                    self.call(function, arguments, &input)?
                }
                WindowCall::Aggregate(aggregate) => self.aggregate(aggregate, &input)?,
            });
        }
        Ok(input.beside(&Columns(appended)))
    }

    fn frame(&self, input: &Columns, frame: &Frame, order_by: &[ColumnOrder]) -> Checked<()> {
        for bound in [&frame.start, &frame.end] {
            let (FrameBound::Preceding(edge) | FrameBound::Following(edge)) = bound else {
                continue;
            };
            let edge = self.scalar(edge, input)?;
            let expected = match (frame.units, order_by) {
                (FrameUnits::Rows | FrameUnits::Groups, _) => ColumnType::INT,
                (FrameUnits::Range, [only]) => edge_of_range(input.read(only.column)?),
                (FrameUnits::Range, _) => return Err("a range needs one order column".into()),
            };
            edge.unify(expected, "a frame")?;
        }
        Ok(())
    }

    pub(super) fn top_k(
        &self,
        input: Columns,
        group: &[usize],
        order_by: &[ColumnOrder],
        slice: &Slice,
    ) -> Checked<Columns> {
        input.check_key(group.iter().copied().chain(order_by.iter().map(|by| by.column)))?;
        for count in slice.offset.iter().chain(&slice.limit) {
            self.alike([count], ColumnType::INT, &input, "a limit")?;
            let is_per_group = reads_only(count, |column| group.contains(&column));
            require!(is_per_group, "a limit reads a column outside its group");
        }
        Ok(input)
    }
}

/// The type of a key plus an offset. A time becomes an interval, so as not to wrap at midnight.
fn edge_of_range(key: ColumnType) -> ColumnType {
    match key {
        ColumnType::Known(DatumKind::Date) => ColumnType::Known(DatumKind::Timestamp),
        ColumnType::Known(DatumKind::Time) => ColumnType::Known(DatumKind::Interval),
        ColumnType::Known(_) | ColumnType::Unknown | ColumnType::Mixed => key,
    }
}
