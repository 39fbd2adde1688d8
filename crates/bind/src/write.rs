//! The rows that `INSERT`, `UPDATE` and `DELETE` write.

pub mod per_row;
pub mod with;

use std::sync::Arc;

use freshet_catalog::{DefaultKind, Object, Privileges, Table};
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Result, bail, error};
use freshet_syntax::tree::{
    Alias, Assignments, Expr, Ident, Insert, Modify, Overriding, Query, QueryBody, Target,
};

use crate::object::{column_numbers, missing_column, repeated_column, table_of};
use crate::planner::first_of_each;
use crate::planner::rows::Rows;
use crate::query::{Output, check_row_length};
use crate::typing::Typed;
use crate::write::per_row::{Returned, returned_values};
use crate::{Binder, Clause, Typing};

/// The table that a statement writes.
pub struct Changed<'a> {
    pub object: &'a Arc<Object>,
    pub table: &'a Table,
    pub alias: Option<&'a Ident>,
}

impl<'a> Changed<'a> {
    pub fn new(object: &'a Arc<Object>, written: &'a Target) -> Result<Changed<'a>> {
        Ok(Changed { object, table: table_of(object)?, alias: written.alias.as_ref() })
    }
    pub fn name(&self) -> &str {
        self.alias.map_or(&self.object.name, |alias| &alias.value)
    }
}

/// How a value comes to be stored in a column.
#[derive(Clone, Copy)]
enum Storing {
    Insert(Option<Overriding>),
    Update,
}

/// Whether `column` takes a value other than `DEFAULT`. If not, that is an error, or else ignored.
fn takes_value(table: &Table, column: usize, storing: Storing) -> Result<bool> {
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
        Storing::Update => {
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

/// The columns that a row of `values` fills. A `None` among the values is `DEFAULT`.
fn filled(table: &Table, listed: &[usize], values: &[Option<Typed>]) -> Result<Vec<usize>> {
    let room = if listed.is_empty() { table.columns.len() } else { listed.len() };
    if let Some(extra) = values.get(room) {
        let position = extra.as_ref().map(|value| value.position).unwrap_or_default();
        fail!(position, SYNTAX_ERROR, "INSERT has more expressions than target columns");
    }
    if values.len() < listed.len() {
        bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions");
    }
    Ok(if listed.is_empty() { (0..values.len()).collect() } else { listed.to_vec() })
}

/// The whole new row, from the values of some of its `columns`.
pub fn complete(
    table: &Table,
    columns: &[usize],
    values: impl IntoIterator<Item = Scalar>,
) -> Vec<Scalar> {
    let mut row = vec![None; table.columns.len()];
    columns.iter().zip(values).for_each(|(column, value)| row[*column] = Some(value));
    let fill = |(column, value): (usize, Option<Scalar>)| {
        value.unwrap_or_else(|| table.default_of(column))
    };
    row.into_iter().enumerate().map(fill).collect()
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
    let Changed { object, table, .. } = *into;
    let listed =
        &*column_numbers(&table.columns, &insert.columns, missing_column(object), repeated_column)?;
    let (storing, mut given) = (Storing::Insert(insert.overriding), Vec::new());
    let relation = match &insert.source {
        None => {
            Relation::Values { rows: vec![complete(table, &[], [])], arity: table.columns.len() }
        }
        Some(query) if let Some(values) = bare_values(query) => {
            let rows = |binder: &mut Binder<'_>| {
                insert_values(binder, values, table, (listed, &mut given), storing)
            };
            binder.with(&query.with, rows)?.relation
        }
        Some(query) => {
            let output = binder.unresolved(query)?;
            let values: Vec<_> =
                output.fields.iter().map(|field| Some(field.value.clone())).collect();
            given = filled(table, listed, &values)?;
            let values = assign_all(&mut binder.typing(), values, table, &given, storing)?;
            output.sorted().select(complete(table, &given, values))
        }
    };
    binder.names.needs.add_at(Privileges::INSERT, object, given);
    binder.close(relation)
}

fn insert_values(
    binder: &mut Binder<'_>,
    lists: &[Vec<Expr>],
    table: &Table,
    (listed, columns): (&[usize], &mut Vec<usize>),
    storing: Storing,
) -> Result<Output> {
    let clause = if lists.len() == 1 { Clause::InsertRow } else { Clause::Values };
    binder.in_level(clause, |binder| {
        let mut rows = Vec::with_capacity(lists.len());
        for list in lists {
            let values = binder.expanded(list, value_or_default)?;
            if rows.is_empty() {
                *columns = filled(table, listed, &values)?;
            }
            let position = values.iter().flatten().next().map(|first| first.position);
            check_row_length(values.len(), columns.len(), position)?;
            rows.push(assign_all(&mut binder.typing(), values, table, columns, storing)?);
        }
        let mut relation = binder.planner.rows_of(rows, columns.len())?;
        if !columns.iter().copied().eq(0..table.columns.len()) {
            relation = relation.select(complete(table, columns, (0..).map(Scalar::Column)));
        }
        Ok(Output::new(relation, Vec::new()))
    })
}

fn value_or_default(binder: &mut Binder<'_>, expr: &Expr) -> Result<Option<Typed>> {
    (!matches!(expr, Expr::Default(_))).then(|| binder.expr(expr)).transpose()
}

fn assign_all(
    typing: &mut Typing<'_, '_>,
    values: Vec<Option<Typed>>,
    table: &Table,
    columns: &[usize],
    storing: Storing,
) -> Result<Vec<Scalar>> {
    let assign = |(value, &column): (Option<Typed>, &usize)| {
        let value = value.map(|it| typing.assign(it, &table.columns[column], "expression"));
        Ok(match value.transpose()? {
            Some(value) if takes_value(table, column, storing)? => value,
            _ => table.default_of(column),
        })
    };
    values.into_iter().zip(columns).map(assign).collect()
}

pub(crate) fn changed_range(binder: &mut Binder<'_>, target: &Changed<'_>) -> Result<Rows> {
    let alias = target.alias.map(|name| Alias { name: name.clone(), columns: Vec::new() });
    binder.object_range(target.object, (&target.object.name, alias.as_ref()), false)
}

/// The rows of an `UPDATE` or a `DELETE`.
pub fn modification(
    binder: &mut Binder<'_>,
    target: &Changed<'_>,
    Modify { assignments, from, selection, returning, .. }: &Modify,
) -> Result<(Relation, Option<Returned>)> {
    let table = target.table;
    let (relation, returned) = binder.in_level(Clause::Update, |binder| {
        let rows = changed_range(binder, target)?;
        let mut rows = binder.join_all(rows, from)?;
        if let Some(condition) = selection {
            let condition = binder.clause_condition(condition, Clause::Where)?;
            binder.planner.filter(&mut rows, condition)?;
        }
        let mut columns: Vec<usize> = (0..table.arity()).collect();
        if let Some(assignments) = assignments {
            columns.extend(0..table.columns.len());
            for (column, value) in assigned_columns(binder, target, assignments)? {
                columns[table.arity() + column] = binder.planner.place_column(&mut rows, value)?;
            }
        }
        let returning = returning.as_ref().map(|it| returned_values(binder, target, &rows, it));
        let (returned, others) = returning.transpose()?.unzip();
        columns.extend(others.unwrap_or_default());
        let mut relation = rows.relation.project(columns);
        if !from.is_empty() {
            // A row that joins with several others is still written once.
            relation = first_of_each(relation, table.key_columns(), Vec::new());
        }
        Ok((relation, returned))
    })?;
    Ok((binder.close(relation)?, returned))
}

/// Each assigned column with its value.
pub(crate) fn assigned_columns(
    binder: &mut Binder<'_>,
    Changed { object, table, .. }: &Changed<'_>,
    assignments: &Assignments,
) -> Result<Vec<(usize, Scalar)>> {
    let names: Vec<_> = assignments.iter().flat_map(|(names, _)| names).cloned().collect();
    let repeated = |it: &str| error!(SYNTAX_ERROR, "multiple assignments to same column \"{it}\"");
    let numbers = column_numbers(&table.columns, &names, missing_column(object), repeated)?;
    binder.names.needs.add_at(Privileges::UPDATE, object, numbers.iter().copied());
    let mut all = Vec::new();
    for (names, source) in assignments {
        let values = assigned_values(binder, source, names.len())?;
        let columns = &numbers[all.len()..];
        all.extend(assign_all(&mut binder.typing(), values, table, columns, Storing::Update)?);
    }
    Ok(numbers.into_iter().zip(all).collect())
}

/// The right side of `SET column = …` or `SET (columns) = …`.
fn assigned_values(
    binder: &mut Binder<'_>,
    source: &Expr,
    count: usize,
) -> Result<Vec<Option<Typed>>> {
    let values = match source {
        Expr::Row(list) if count > 1 || list.len() == 1 => {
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
