//! The rows that `INSERT`, `UPDATE` and `DELETE` write.

use std::sync::Arc;

use freshet_catalog::{Item, Object, Table};
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Error, Result, bail};
use sqlparser::ast::{Expr, Ident, Query, SetExpr, TableAlias, TableWithJoins, Values, With};

use super::coerce::Typed;
use super::expression::is_default;
use super::ordering::first_of_each;
use super::query::{Output, Tail, check_row_length, value_lists};
use super::{Binder, Clause};

fn default_of(table: &Table, column: usize) -> Scalar {
    match &table.defaults[column] {
        Some(default) => default.value.clone(),
        None => Scalar::null(table.columns[column].ty.clone()),
    }
}

/// The columns that a row of `values` fills. A `None` among the values is `DEFAULT`.
fn filled(table: &Table, listed: Option<&[usize]>, values: &[Option<Typed>]) -> Result<Vec<usize>> {
    let room = listed.map_or(table.columns.len(), <[usize]>::len);
    if let Some(extra) = values.get(room) {
        let position = extra.as_ref().map(|value| value.position).unwrap_or_default();
        fail!(position, SYNTAX_ERROR, "INSERT has more expressions than target columns");
    }
    match listed {
        Some(_) if values.len() < room => {
            bail!(SYNTAX_ERROR, "INSERT has more target columns than expressions")
        }
        Some(listed) => Ok(listed.to_vec()),
        None => Ok((0..values.len()).collect()),
    }
}

/// The whole new row, from the values of some of its `columns`.
fn complete(
    table: &Table,
    columns: &[usize],
    values: impl IntoIterator<Item = Scalar>,
) -> Vec<Scalar> {
    let mut row = vec![None; table.columns.len()];
    columns.iter().zip(values).for_each(|(column, value)| row[*column] = Some(value));
    let fill = |(column, value): (usize, Option<Scalar>)| {
        value.unwrap_or_else(|| default_of(table, column))
    };
    row.into_iter().enumerate().map(fill).collect()
}

/// The `VALUES` that `query` is, if no clause follows them.
fn bare_values(query: &Query) -> Option<&Values> {
    let Query { order_by: None, limit_clause: None, fetch: None, body, locks, .. } = query else {
        return None;
    };
    match &**body {
        SetExpr::Values(values) if locks.is_empty() => Some(values),
        SetExpr::Query(inner) if locks.is_empty() && inner.with.is_none() => bare_values(inner),
        _ => None,
    }
}

impl Binder<'_> {
    /// The visible columns of the rows to insert. Without a `source`, it is `DEFAULT VALUES`.
    pub fn insert_source(
        &mut self,
        source: Option<&Query>,
        table: &Table,
        listed: Option<&[usize]>,
    ) -> Result<Relation> {
        let relation = match source {
            None => Relation::Values {
                rows: vec![complete(table, &[], [])],
                arity: table.columns.len(),
            },
            Some(query) if let Some(values) = bare_values(query) => {
                let rows = |binder: &mut Self| binder.insert_values(values, table, listed);
                self.with(query.with.as_ref(), rows)?.relation
            }
            Some(query) => {
                let output = self.unresolved(query, Tail::default())?;
                let values: Vec<_> =
                    output.fields.iter().map(|field| Some(field.value.clone())).collect();
                let columns = filled(table, listed, &values)?;
                let row = complete(table, &columns, self.assign_all(values, table, &columns)?);
                output.sorted().select(row)
            }
        };
        self.close(relation)
    }

    fn insert_values(
        &mut self,
        values: &Values,
        table: &Table,
        listed: Option<&[usize]>,
    ) -> Result<Output> {
        let lists = value_lists(values)?;
        let clause = if lists.len() == 1 { Clause::InsertRow } else { Clause::Values };
        self.in_level(clause, |binder| {
            let (mut rows, mut columns) = (Vec::with_capacity(lists.len()), Vec::new());
            for list in lists {
                let values = binder.values_or_defaults(list)?;
                if rows.is_empty() {
                    columns = filled(table, listed, &values)?;
                }
                let position = values.iter().flatten().next().map(|first| first.position);
                check_row_length(values.len(), columns.len(), position)?;
                rows.push(binder.assign_all(values, table, &columns)?);
            }
            let mut relation = binder.rows_of(rows, columns.len())?;
            if !columns.iter().copied().eq(0..table.columns.len()) {
                relation = relation.select(complete(table, &columns, (0..).map(Scalar::Column)));
            }
            Ok(Output::new(relation, Vec::new()))
        })
    }

    fn values_or_defaults(&mut self, list: &[Expr]) -> Result<Vec<Option<Typed>>> {
        let mut values = Vec::with_capacity(list.len());
        for expr in list {
            match self.expansion(expr)? {
                Some(fields) => values.extend(fields.into_iter().map(|field| Some(field.value))),
                None => values.push(self.value_or_default(expr)?),
            }
        }
        Ok(values)
    }

    fn value_or_default(&mut self, expr: &Expr) -> Result<Option<Typed>> {
        (!is_default(expr)).then(|| self.expr(expr)).transpose()
    }

    fn assign_all(
        &mut self,
        values: Vec<Option<Typed>>,
        table: &Table,
        columns: &[usize],
    ) -> Result<Vec<Scalar>> {
        let assign = |(value, column): (Option<Typed>, &usize)| match value {
            Some(value) => self.assign(value, &table.columns[*column], "expression"),
            None => Ok(default_of(table, *column)),
        };
        values.into_iter().zip(columns).map(assign).collect()
    }

    /// The stored columns of each row to delete or, with `assignments`, to update; for an update,
    /// then the visible columns of the new row.
    pub fn modification(
        &mut self,
        with: Option<&With>,
        target: &Arc<Object>,
        alias: Option<&Ident>,
        from: &[TableWithJoins],
        selection: Option<&Expr>,
        assignments: Option<&[(Vec<usize>, &Expr)]>,
    ) -> Result<Relation> {
        let Item::Table(table) = &target.item else {
            return Err(Error::internal("the target of a write is no table"));
        };
        let alias = alias.map(|name| TableAlias {
            explicit: true,
            name: name.clone(),
            columns: Vec::new(),
            at: None,
        });
        let bind = |binder: &mut Self| {
            let rows = binder.object_range(target, &target.name, alias.as_ref())?;
            let mut rows = binder.join_all(rows, from)?;
            if let Some(condition) = selection {
                let condition = binder
                    .in_clause(Clause::Where, |binder| binder.condition(condition, "WHERE"))?;
                binder.filter(&mut rows, condition)?;
            }
            let mut columns: Vec<usize> = (0..table.arity()).collect();
            if let Some(assignments) = assignments {
                columns.extend(0..table.columns.len());
                for (assigned, source) in assignments {
                    let values = binder.assigned_values(source, assigned.len())?;
                    for (column, value) in
                        assigned.iter().zip(binder.assign_all(values, table, assigned)?)
                    {
                        columns[table.arity() + column] = binder.place_column(&mut rows, value)?;
                    }
                }
            }
            let mut relation = rows.relation.project(columns);
            if !from.is_empty() {
                // A row that joins with several others is still written once.
                relation = first_of_each(relation, table.key_columns(), Vec::new());
            }
            Ok(Output::new(relation, Vec::new()))
        };
        let output = self.with(with, |binder| binder.in_level(Clause::Update, bind))?;
        self.close(output.relation)
    }

    /// The right side of `SET column = …` or `SET (columns) = …`.
    fn assigned_values(&mut self, source: &Expr, count: usize) -> Result<Vec<Option<Typed>>> {
        let values = match source {
            Expr::Tuple(list) if count > 1 || list.len() == 1 => self.values_or_defaults(list)?,
            _ if count == 1 => vec![self.value_or_default(source)?],
            Expr::Subquery(query) => self.row_subquery(query)?.into_iter().map(Some).collect(),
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
}
