//! What a write computes for each row as it goes: `RETURNING` and `ON CONFLICT DO UPDATE`.

use freshet_catalog::Event;
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Datum, Error, Result, Type};
use freshet_syntax::tree::{Assignments, Expr, SelectItem};

use crate::planner::rows::{Rows, when};
use crate::planner::slot::Slot;
use crate::query::{Output, output_column};
use crate::scope::Field;
use crate::typing::Typed;
use crate::write::target::Changed;
use crate::write::{assigned_columns, complete};
use crate::{Binder, Clause, ConflictUpdate, OutputColumn, PerRow, ROW};

/// The least id of an ordinary transaction in PostgreSQL.
const LOCKER: i64 = 3;

pub type Returned = (PerRow, Vec<OutputColumn>);

pub(super) fn one_row(arity: usize) -> Relation {
    Relation::Get { collection: ROW, arity }
}

/// The `RETURNING` of an `INSERT`.
pub fn inserted(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,

    items: &[SelectItem],
    is_upsert: bool,
) -> Result<Returned> {
    binder.in_level(Clause::Returning, |binder| {
        let mut rows = written_range(binder, target)?;
        if is_upsert && !target.is_through_views() {
            // The row that an upsert has updated is one that it has locked.
            let is_update = Scalar::Column(binder.slot_at(&mut rows, target.arity()));
            let xid = |number| Scalar::literal(Datum::Int(number), Type::Xid);
            let value =
                Typed::new(when(is_update, xid(LOCKER), xid(0)), Type::Xid, Default::default());
            binder.scopes.level().ranges[0].metadata.push(Field { name: "xmax".into(), value });
        }
        Ok(returned_values(binder, target, &rows, items)?.0)
    })
}

/// The row that an `INSERT` writes or meets. It is always there, and comes without a row id.
fn written_range(binder: &mut Binder<'_>, target: &Changed<'_>) -> Result<Rows> {
    let mut rows = target.range_over(binder, Relation::empty(target.arity()), false)?;
    rows.places.retain(|_, place| !(target.width()..target.arity()).contains(place));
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
    let (width, arity, mut others) = (target.width(), target.arity(), Vec::new());
    let of_view = arity..arity + if target.is_through_views() { target.places.len() } else { 0 };
    let (mut row, mut computed) = (Rows::unit(), Vec::new());
    for (id, slot) in binder.planner.slots.reachable(&values, |_, _| true) {
        let (Slot::Column { .. }, Some(&place)) = (&*slot, rows.places.get(&id)) else {
            continue;
        };
        let place = match of_view.contains(&place).then(|| target.places[place - arity]) {
            Some(Some(place)) => place,
            Some(None) => {
                computed.push((id, place - arity));
                continue;
            }
            None => place,
        };
        others.extend((place >= width).then_some(place));
        row.places.insert(id, if place < width { place } else { width + others.len() - 1 });
    }
    let count = width + others.len();
    row.extend(count, |_| one_row(count));
    if !computed.is_empty() {
        let lifted = binder.in_level(Clause::Returning, |binder| {
            target.range_over(binder, one_row(count), false)
        })?;
        (row.relation, row.arity) = (lifted.relation, lifted.arity);
        row.places.extend(computed.into_iter().map(|(id, column)| (id, count + column)));
    }
    Ok(((per_row(binder, row, values)?, columns), others))
}

pub fn conflict_update(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,
    (assignments, condition): &(Assignments, Option<Expr>),
) -> Result<ConflictUpdate> {
    let width = target.width();
    let columns: Option<Vec<usize>> = target.places.iter().copied().collect();
    let columns = columns.ok_or_else(|| {
        Error::unsupported("ON CONFLICT DO UPDATE through a view that computes columns")
    })?;
    binder.in_level(Clause::Update, |binder| {
        let mut existing = written_range(binder, target)?;
        let first = if target.is_through_views() { target.arity() } else { 0 };
        existing.places.values_mut().for_each(|place| *place = columns[*place - first]);
        let old =
            Vec::from_iter((0..width).map(|at| Scalar::Column(binder.slot_at(&mut existing, at))));
        let fields = Field::of_columns(target.object.item.columns(), None);
        let excluded = binder.add_range(
            Output::new(Relation::empty(columns.len()), fields),
            Some("excluded"),
            None,
        )?;
        let mut places = existing.places;
        places.extend(
            excluded.places.into_iter().map(|(slot, place)| (slot, width + columns[place])),
        );
        let pair = || Rows { places: places.clone(), ..Rows::new(one_row(2 * width), 2 * width) };
        let (assigned, values): (Vec<_>, Vec<_>) =
            assigned_columns(binder, target, assignments, &old)?.into_iter().unzip();
        let values = complete(width, &assigned, values, |at| old[at].clone());
        let condition = condition.as_ref().map(|condition| {
            let condition = binder.clause_condition(condition, Clause::Where)?;
            per_row(binder, pair(), vec![condition])
        });
        let condition = condition.transpose()?;
        let mut action = target.action(binder, Event::Update, assigned)?;
        target.check_old_row(binder, &mut action)?;
        Ok(ConflictUpdate { condition, values: per_row(binder, pair(), values)?, action })
    })
}

fn per_row(binder: &mut Binder<'_>, mut row: Rows, mut values: Vec<Scalar>) -> Result<PerRow> {
    binder.planner.place_filtered(&mut row, &mut values, None)?;
    Ok(match row.relation {
        Relation::Get { collection: ROW, .. } => PerRow::Values(values),
        relation => PerRow::Query(binder.close(relation.select(values))?),
    })
}

/// For a relation over [`ROW`] that has its policies already.
pub(super) fn per_row_of(binder: &mut Binder<'_>, relation: Relation) -> Result<PerRow> {
    let (mut node, mut columns) =
        (&relation, Vec::from_iter((0..relation.arity()).map(Scalar::Column)));
    loop {
        let mut substitute = |value: &dyn Fn(usize) -> Scalar| {
            columns.iter_mut().for_each(|it| it.substitute(value))
        };
        node = match node {
            Relation::Get { collection: ROW, .. } => return Ok(PerRow::Values(columns)),
            Relation::Project { input, columns: places } => {
                substitute(&|at| Scalar::Column(places[at]));
                input
            }
            Relation::Map { input, scalars } => {
                for (place, scalar) in
                    (input.arity()..input.arity() + scalars.len()).zip(scalars).rev()
                {
                    substitute(&|at| if at == place { scalar.clone() } else { Scalar::Column(at) });
                }
                input
            }
            _ => break,
        };
    }
    let relation = binder.set_aside(relation);
    binder.close(relation).map(PerRow::Query)
}
