//! The rows that `INSERT`, `UPDATE` and `DELETE` write.

pub mod merge;
pub mod per_row;
pub mod target;
pub mod with;

use freshet_catalog::{DefaultKind, Event, Privileges, Table};
use freshet_expr::{Comparison, Scalar};
use freshet_plan::logical::Relation;
use freshet_repr::{Result, Row, bail, error};
use freshet_syntax::tree::{
    AssignedColumn, Assignments, Expr, Insert, Modify, Overriding, Query, QueryBody, Selector,
    locate,
};

use crate::object::{missing_column, repeated_column};
use crate::planner::first_of_each;
use crate::query::{Output, check_row_length};
use crate::typing::Typed;
use crate::write::per_row::{Returned, returned_values};
use crate::write::target::Changed;
use crate::{Binder, Clause, WriteAction};

/// How a value comes to be stored in a column.
#[derive(Clone, Copy)]
enum Storing<'a> {
    Insert(Option<Overriding>),
    /// With the columns of the old row.
    Update(&'a [Scalar]),
}

/// Whether `column` takes a value other than `DEFAULT`. If not, that is an error, or else ignored.
fn takes_value(table: &Table, column: usize, storing: Storing<'_>) -> Result<bool> {
    let Some(default) = &table.defaults[column] else { return Ok(true) };
    let name = &table.columns[column].name;
    let what = match (default.kind, storing) {
        (DefaultKind::Identity { .. }, Storing::Insert(Some(overriding))) => {
            return Ok(overriding == Overriding::SystemValue);
        }
        (DefaultKind::Plain | DefaultKind::Identity { always: false, .. }, _) => return Ok(true),
        (DefaultKind::Identity { .. }, _) => "an identity column defined as GENERATED ALWAYS",
        (DefaultKind::Generated, _) => "a generated column",
    };
    let mut error = match storing {
        Storing::Update(_) => {
            error!(GENERATED_ALWAYS, "column \"{name}\" can only be updated to DEFAULT")
        }
        Storing::Insert(_) => {
            error!(GENERATED_ALWAYS, "cannot insert a non-DEFAULT value into column \"{name}\"")
        }
    };
    if matches!((default.kind, storing), (DefaultKind::Identity { .. }, Storing::Insert(_))) {
        error = error.with_hint("Use OVERRIDING SYSTEM VALUE to override.");
    }
    Err(error.with_detail(format!("Column \"{name}\" is {what}.")))
}

/// The columns that a statement gives values.
struct Listed<'q> {
    /// Of the base, each once.
    columns: Vec<usize>,
    /// For each value, its place among those, and the part of that column which it is.
    parts: Vec<(usize, &'q [Selector])>,
}

impl<'q> Listed<'q> {
    fn new(
        binder: &mut Binder<'_>,
        target: &Changed<'_>,
        event: Event,
        named: Vec<(usize, &'q [Selector])>,
    ) -> Result<Listed<'q>> {
        let (mut listed, mut seen) = (
            Listed { columns: Vec::new(), parts: Vec::new() },
            vec![None::<(usize, bool)>; target.width()],
        );
        for &(own, selectors) in &named {
            let column = target.place(own, event)?;
            let (at, is_whole) =
                *seen[column].get_or_insert((listed.columns.len(), selectors.is_empty()));
            if at == listed.columns.len() {
                listed.columns.push(column);
            } else if is_whole || selectors.is_empty() {
                let name = &target.base.item.columns()[column].name;
                let is_repeated = named.iter().filter(|it| it.0 == own).count() > 1;
                return Err(match event {
                    Event::Insert if is_repeated => repeated_column(name),
                    _ => error!(SYNTAX_ERROR, "multiple assignments to same column \"{name}\""),
                });
            }
            listed.parts.push((at, selectors));
        }
        target.require(binder, event, named.into_iter().map(|it| it.0).collect()).map(|()| listed)
    }

    /// Those that a row of `values` fills. A `None` among the values is `DEFAULT`.
    fn inserted(
        binder: &mut Binder<'_>,
        target: &Changed<'_>,
        written: &'q [AssignedColumn],
        values: &[Option<Typed>],
    ) -> Result<Listed<'q>> {
        let named = named_columns(target, written)?;
        let room = if named.is_empty() { target.places.len() } else { named.len() };
        if let Some(extra) = values.get(room) {
            let position = extra.as_ref().map(|value| value.position).unwrap_or_default();
            fail!(position, SYNTAX_ERROR, "INSERT has more expressions than target columns");
        } else if values.len() < named.len() {
            bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions");
        }
        let named = if named.is_empty() {
            (0..values.len()).map(|at| (at, &[][..])).collect()
        } else {
            named
        };
        Listed::new(binder, target, Event::Insert, named)
    }

    /// The value of each of its columns.
    fn assign(
        &self,
        binder: &mut Binder<'_>,
        target: &Changed<'_>,
        values: Vec<Option<Typed>>,
        storing: Storing<'_>,
    ) -> Result<Vec<Scalar>> {
        let mut row = Vec::with_capacity(self.columns.len());
        for (value, &(at, selectors)) in values.into_iter().zip(&self.parts) {
            let (place, catalog) = (self.columns[at], binder.names.catalog);
            let column = &target.base.item.columns()[place];
            let value = match (value, selectors) {
                (None, []) => None,
                (None, _) => bail!(
                    FEATURE_NOT_SUPPORTED,
                    "cannot set a part of column \"{}\" to DEFAULT",
                    column.name
                ),
                (Some(value), []) => Some(binder.typing().assign(value, column, "expression")?),
                (Some(value), _) => {
                    let whole = row.get(at).cloned().unwrap_or_else(|| match storing {
                        Storing::Update(old) => old[place].clone(),
                        Storing::Insert(_) => Scalar::null(column.ty.clone()),
                    });
                    let whole = Typed::of(whole, column, value.position);
                    Some(binder.replaced(whole, selectors, value, Some(&column.name))?)
                }
            };
            let takes_value = |table| takes_value(table, place, storing);
            let value = match value {
                Some(value) if target.base.item.table().map_or(Ok(true), takes_value)? => value,
                _ => target.default_of(catalog, place),
            };
            if at == row.len() { row.push(value) } else { row[at] = value }
        }
        Ok(row)
    }
}

fn named_columns<'q>(
    target: &Changed<'_>,
    written: impl IntoIterator<Item = &'q AssignedColumn>,
) -> Result<Vec<(usize, &'q [Selector])>> {
    let (columns, mut next) = (target.object.item.columns(), 0);
    let find = |AssignedColumn { name, selectors }: &'q AssignedColumn| {
        // Lists tend to follow the table's order, so the search starts after the last find.
        let found = (next..columns.len()).chain(0..next).find(|at| columns[*at].name == name.value);
        let at =
            found.ok_or_else(|| locate(missing_column(target.object)(&name.value), name.span))?;
        next = at + 1;
        Ok((at, &selectors[..]))
    };
    written.into_iter().map(find).collect()
}

/// The whole new row, from the values of some of its `columns`.
pub fn complete(
    width: usize,
    columns: &[usize],
    values: impl IntoIterator<Item = Scalar>,
    other: impl Fn(usize) -> Scalar,
) -> Vec<Scalar> {
    let mut row = vec![None; width];
    columns.iter().zip(values).for_each(|(column, value)| row[*column] = Some(value));
    row.into_iter()
        .enumerate()
        .map(|(column, value)| value.unwrap_or_else(|| other(column)))
        .collect()
}

/// The lists of the `VALUES` that `query` is, if no clause follows them.
fn bare_values(query: &Query) -> Option<&[Vec<Expr>]> {
    let Query { body: QueryBody::Values(lists), offset: None, limit: None, .. } = query else {
        return None;
    };
    (query.order_by.is_empty() && query.locks.is_empty()).then_some(lists)
}

/// The visible columns of the rows to insert.
pub fn insert_source(
    binder: &mut Binder<'_>,
    into: &Changed<'_>,
    insert: &Insert,
) -> Result<Relation> {
    let (catalog, storing) = (binder.names.catalog, Storing::Insert(insert.overriding));
    let whole = |columns: &[usize], values| {
        complete(into.width(), columns, values, |it| into.default_of(catalog, it))
    };
    named_columns(into, &insert.columns)?;
    let relation = match &insert.source {
        None => {
            into.require(binder, Event::Insert, Vec::new())?;
            Relation::Values { rows: vec![whole(&[], Vec::new())], arity: into.width() }
        }
        Some(query) if let Some(lists) = bare_values(query) => {
            let clause = if lists.len() == 1 { Clause::InsertRow } else { Clause::Values };
            let rows = |binder: &mut Binder<'_>| {
                let (mut relation, columns) = insert_values(binder, lists, into, insert)?;
                if !columns.iter().copied().eq(0..into.width()) {
                    relation = relation
                        .select(whole(&columns, (0..columns.len()).map(Scalar::Column).collect()));
                }
                Ok(Output::new(relation, Vec::new()))
            };
            binder.with(&query.with, |binder| binder.in_level(clause, rows))?.relation
        }
        Some(query) => {
            let output = binder.unresolved(query)?;
            let values: Vec<_> =
                output.fields.iter().map(|field| Some(field.value.clone())).collect();
            let listed = Listed::inserted(binder, into, &insert.columns, &values)?;
            let values = binder.in_level(Clause::Subscript, |binder| {
                listed.assign(binder, into, values, storing)
            })?;
            output.sorted().select(whole(&listed.columns, values))
        }
    };
    binder.close(relation)
}

/// With the columns that they fill.
fn insert_values(
    binder: &mut Binder<'_>,
    lists: &[Vec<Expr>],
    into: &Changed<'_>,
    insert: &Insert,
) -> Result<(Relation, Vec<usize>)> {
    let (mut rows, mut listed) = (Vec::with_capacity(lists.len()), None);
    for list in lists {
        let values = binder.expanded(list, value_or_default)?;
        let listed = match &mut listed {
            Some(listed) => listed,
            none => none.insert(Listed::inserted(binder, into, &insert.columns, &values)?),
        };
        let position = values.iter().flatten().next().map(|first| first.position);
        check_row_length(values.len(), listed.parts.len(), position)?;
        rows.push(listed.assign(binder, into, values, Storing::Insert(insert.overriding))?);
    }
    let columns = listed.map(|it| it.columns).unwrap_or_default();
    Ok((binder.planner.rows_of(rows, columns.len())?, columns))
}

fn value_or_default(binder: &mut Binder<'_>, expr: &Expr) -> Result<Option<Typed>> {
    (!matches!(expr, Expr::Default(_))).then(|| binder.expr(expr)).transpose()
}

pub struct Modification {
    pub source: Relation,
    pub returned: Option<Returned>,
    pub action: WriteAction,
}

/// An `UPDATE` or a `DELETE`. `key` is that of the row which its cursor is on.
pub fn modification(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,
    modify: &Modify,
    key: Option<&Row>,
) -> Result<Modification> {
    let Modify { assignments, from, selection, returning, .. } = modify;
    let (arity, event) =
        (target.arity(), if assignments.is_some() { Event::Update } else { Event::Delete });
    let (key_columns, mut assigned) =
        (target.base.item.table().map(Table::key_columns), Vec::new());
    let (relation, returned) = binder.in_level(Clause::Update, |binder| {
        let (mut rows, base) = target.existing_rows(binder)?;
        if let Some((key, columns)) = key.zip(key_columns.as_ref()) {
            let types = target.base.item.stored_columns();
            let is_equal = |(at, value): (&usize, _)| {
                Scalar::Column(*at)
                    .compare(Comparison::Eq, Scalar::literal(value, types[*at].ty.clone()))
            };
            rows.extend(0, |rows| rows.filter(columns.iter().zip(key.iter()).map(is_equal)));
        }
        let mut rows = binder.join_all(rows, from)?;
        if let Some(condition) = selection {
            let condition = binder.clause_condition(condition, Clause::Where)?;
            binder.planner.filter(&mut rows, condition)?;
        }
        let mut columns: Vec<usize> = (0..arity).collect();
        if let Some(assignments) = assignments {
            columns.extend(0..target.width());
            let has_parts =
                assignments.iter().flat_map(|it| &it.0).any(|it| !it.selectors.is_empty());
            let old = (0..if has_parts { target.width() } else { 0 })
                .map(|at| Scalar::Column(binder.slot_at(&mut rows, at)));
            let old = Vec::from_iter(old);
            for (column, value) in assigned_columns(binder, target, assignments, &old)? {
                columns[arity + column] = binder.planner.place_column(&mut rows, value)?;
                assigned.push(column);
            }
        } else {
            target.require(binder, event, Vec::new())?;
        }
        let returning = returning.as_ref().map(|it| returned_values(binder, target, &rows, it));
        let (returned, others) = returning.transpose()?.unzip();
        columns.extend(others.unwrap_or_default());
        target.restrict(binder, (&base, &rows.relation), Some(event))?;
        let mut relation = rows.relation.project(columns);
        if let Some(key_columns) = key_columns.clone().filter(|_| !from.is_empty()) {
            // A row that joins with several others is still written once.
            relation = first_of_each(relation, key_columns, Vec::new());
        }
        Ok((relation, returned))
    })?;
    Ok(Modification {
        source: binder.close(relation)?,
        returned,
        action: target.action(binder, event, assigned)?,
    })
}

/// Each assigned column of the base with its value. `old` are those of the row as it is.
pub(crate) fn assigned_columns(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,
    assignments: &Assignments,
    old: &[Scalar],
) -> Result<Vec<(usize, Scalar)>> {
    let named = named_columns(target, assignments.iter().flat_map(|(names, _)| names))?;
    let parts = named.iter().filter(|(_, selectors)| !selectors.is_empty());
    parts.for_each(|(at, _)| binder.names.needs.add_at(Privileges::SELECT, target.object, [*at]));
    let (listed, mut values) = (Listed::new(binder, target, Event::Update, named)?, Vec::new());
    for (names, source) in assignments {
        let column = listed.columns[listed.parts[values.len()].0];
        let ty = &target.base.item.columns()[column].ty;
        values.extend(assigned_values(
            binder,
            source,
            (names.len(), ty.element().unwrap_or(ty).is_record()),
        )?);
    }
    let values = listed.assign(binder, target, values, Storing::Update(old))?;
    Ok(listed.columns.into_iter().zip(values).collect())
}

/// The right side of `SET column = …` or `SET (columns) = …`.
fn assigned_values(
    binder: &mut Binder<'_>,
    source: &Expr,
    (count, is_record): (usize, bool),
) -> Result<Vec<Option<Typed>>> {
    let values = match source {
        Expr::Row(list) if count > 1 || (list.len() == 1 && !is_record) => {
            binder.expanded(list, value_or_default)?
        }
        _ if count == 1 => vec![value_or_default(binder, source)?],
        Expr::Subquery(query) => binder.row_subquery(query)?.into_iter().map(Some).collect(),
        _ => bail!(
            FEATURE_NOT_SUPPORTED,
            "source for a multiple-column UPDATE item must be a sub-SELECT or ROW() expression"
        ),
    };
    if values.len() != count {
        bail!(SYNTAX_ERROR, "number of columns does not match number of values");
    }
    Ok(values)
}
