//! What a write computes for each row as it goes: `RETURNING` and `ON CONFLICT DO UPDATE`.

use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::Result;
use freshet_syntax::tree::{Expr, SelectItem};

use super::query::{Output, output_column};
use super::rows::Rows;
use super::scope::Field;
use super::slot::Slot;
use super::write::{Assignment, Changed};
use super::{Binder, Clause};
use crate::{ConflictUpdate, OutputColumn, PerRow, ROW};

pub type Returned = (PerRow, Vec<OutputColumn>);

fn one_row(arity: usize) -> Relation {
    Relation::Get { collection: ROW, arity }
}

impl Binder<'_> {
    /// The `RETURNING` of an `INSERT`.
    pub fn inserted(&mut self, target: &Changed<'_>, items: &[SelectItem]) -> Result<Returned> {
        self.in_level(Clause::Returning, |binder| {
            let rows = binder.written_range(target)?;
            Ok(binder.returning(target, &rows, items)?.0)
        })
    }

    /// The row that an `INSERT` writes or meets. It is always there, and comes without a row id.
    fn written_range(&mut self, target: &Changed<'_>) -> Result<Rows> {
        let mut rows = self.changed_range(target)?;
        rows.places.retain(|_, place| *place < target.table.columns.len());
        self.level().ranges[0].witness = None;
        Ok(rows)
    }

    /// `rows` start with the changed table's. Also gives those of their other columns that are
    /// needed; the result reads them after the written row.
    pub(super) fn returning(
        &mut self,
        target: &Changed<'_>,
        rows: &Rows,
        items: &[SelectItem],
    ) -> Result<(Returned, Vec<usize>)> {
        let mut fields = self
            .in_clause(Clause::Returning, |binder| binder.select_list(items, Default::default()))?;
        for field in &mut fields {
            field.value = self.resolve(field.value.clone())?;
        }
        let columns = fields.iter().map(output_column).collect();
        let values: Vec<_> = fields.into_iter().map(|field| field.value.scalar).collect();
        let (width, mut others) = (target.table.columns.len(), Vec::new());
        let mut row = Rows::unit();
        for (id, slot) in self.slots.reachable(&values, |_, _| true) {
            let (Slot::Column { .. }, Some(&place)) = (&*slot, rows.places.get(&id)) else {
                continue;
            };
            others.extend((place >= width).then_some(place));
            row.places.insert(id, if place < width { place } else { width + others.len() - 1 });
        }
        row.extend(width + others.len(), |_| one_row(width + others.len()));
        Ok(((self.per_row(row, values)?, columns), others))
    }

    pub fn conflict_update(
        &mut self,
        target: &Changed<'_>,
        assignments: &[Assignment<'_>],
        condition: Option<&Expr>,
    ) -> Result<ConflictUpdate> {
        let width = target.table.columns.len();
        self.in_level(Clause::Update, |binder| {
            let mut places = binder.written_range(target)?.places;
            let fields = Field::of_columns(&target.table.columns, None);
            let excluded = Output::new(Relation::empty(width), fields);
            let excluded = binder.add_range(excluded, Some("excluded"), None)?;
            places.extend(excluded.places.into_iter().map(|(slot, place)| (slot, width + place)));
            let pair = || {
                let mut rows = Rows::new(one_row(2 * width), 2 * width);
                rows.places.clone_from(&places);
                rows
            };
            let existing = binder.level().ranges[0].columns.iter();
            let mut values: Vec<_> = existing.map(|field| field.value.scalar.clone()).collect();
            for (column, value) in binder.assignments(target, assignments)? {
                values[column] = value;
            }
            let condition = condition.map(|condition| {
                let condition = binder
                    .in_clause(Clause::Where, |binder| binder.condition(condition, "WHERE"))?;
                binder.per_row(pair(), vec![condition])
            });
            let condition = condition.transpose()?;
            Ok(ConflictUpdate { condition, values: binder.per_row(pair(), values)? })
        })
    }

    fn per_row(&mut self, mut row: Rows, values: Vec<Scalar>) -> Result<PerRow> {
        let placed = values.into_iter().map(|value| self.place(&mut row, value));
        let placed = placed.collect::<Result<Vec<_>>>()?;
        Ok(match row.relation {
            Relation::Get { .. } => PerRow::Values(placed),
            relation => PerRow::Query(self.close(relation.select(placed))?),
        })
    }
}
