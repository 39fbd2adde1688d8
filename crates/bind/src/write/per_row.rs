//! What a write computes for each row as it goes: `RETURNING` and `ON CONFLICT DO UPDATE`.

use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::Result;
use freshet_syntax::tree::{Assignments, Expr, SelectItem};

use crate::planner::rows::Rows;
use crate::planner::slot::Slot;
use crate::query::{Output, output_column};
use crate::scope::Field;
use crate::write::{Changed, assigned_columns, changed_range};
use crate::{Binder, Clause, ConflictUpdate, OutputColumn, PerRow, ROW};

pub type Returned = (PerRow, Vec<OutputColumn>);

fn one_row(arity: usize) -> Relation {
    Relation::Get { collection: ROW, arity }
}

/// The `RETURNING` of an `INSERT`.
pub fn inserted(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,
    items: &[SelectItem],
) -> Result<Returned> {
    binder.in_level(Clause::Returning, |binder| {
        let rows = written_range(binder, target)?;
        Ok(returned_values(binder, target, &rows, items)?.0)
    })
}

/// The row that an `INSERT` writes or meets. It is always there, and comes without a row id.
fn written_range(binder: &mut Binder<'_>, target: &Changed<'_>) -> Result<Rows> {
    let mut rows = changed_range(binder, target)?;
    rows.places.retain(|_, place| *place < target.table.columns.len());
    binder.scopes.level().ranges[0].witness = None;
    Ok(rows)
}

/// `rows` start with the changed table's. Also gives those of their other columns that are
/// needed; the result reads them after the written row.
pub(crate) fn returned_values(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,
    rows: &Rows,
    items: &[SelectItem],
) -> Result<(Returned, Vec<usize>)> {
    let mut fields = binder
        .in_clause(Clause::Returning, |binder| binder.select_list(items, Default::default()))?;
    for field in &mut fields {
        field.value = binder.typing().resolve(field.value.clone())?;
    }
    let columns = fields.iter().map(output_column).collect();
    let values: Vec<_> = fields.into_iter().map(|field| field.value.scalar).collect();
    let (width, mut others) = (target.table.columns.len(), Vec::new());
    let mut row = Rows::unit();
    for (id, slot) in binder.planner.slots.reachable(&values, |_, _| true) {
        let (Slot::Column { .. }, Some(&place)) = (&*slot, rows.places.get(&id)) else {
            continue;
        };
        others.extend((place >= width).then_some(place));
        row.places.insert(id, if place < width { place } else { width + others.len() - 1 });
    }
    row.extend(width + others.len(), |_| one_row(width + others.len()));
    Ok(((per_row(binder, row, values)?, columns), others))
}

pub fn conflict_update(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,
    (assignments, condition): &(Assignments, Option<Expr>),
) -> Result<ConflictUpdate> {
    let width = target.table.columns.len();
    binder.in_level(Clause::Update, |binder| {
        let mut places = written_range(binder, target)?.places;
        let fields = Field::of_columns(&target.table.columns, None);
        let excluded = Output::new(Relation::empty(width), fields);
        let excluded = binder.add_range(excluded, Some("excluded"), None)?;
        places.extend(excluded.places.into_iter().map(|(slot, place)| (slot, width + place)));
        let pair = || Rows { places: places.clone(), ..Rows::new(one_row(2 * width), 2 * width) };
        let existing = binder.scopes.level().ranges[0].columns.iter();
        let mut values: Vec<_> = existing.map(|field| field.value.scalar.clone()).collect();
        for (column, value) in assigned_columns(binder, target, assignments)? {
            values[column] = value;
        }
        let condition = condition.as_ref().map(|condition| {
            let condition = binder.clause_condition(condition, Clause::Where)?;
            per_row(binder, pair(), vec![condition])
        });
        let condition = condition.transpose()?;
        Ok(ConflictUpdate { condition, values: per_row(binder, pair(), values)? })
    })
}

fn per_row(binder: &mut Binder<'_>, mut row: Rows, mut values: Vec<Scalar>) -> Result<PerRow> {
    binder.planner.place_filtered(&mut row, &mut values, None)?;
    Ok(match row.relation {
        Relation::Get { .. } => PerRow::Values(values),
        relation => PerRow::Query(binder.close(relation.select(values))?),
    })
}
