//! A query as a whole: its body, with `WITH` before it and `ORDER BY` and `LIMIT` after.
//!
//! `SELECT a FROM t ORDER BY b` becomes an [`Output`] with the field `a`, whose relation keeps `b` as a
//! second column. Whoever reads it decides whether the order matters.

pub mod cte;
mod from;
pub mod grouping;
mod join;
pub mod locking;
pub mod ordering;
mod select;
mod set_operation;
mod stage;
mod table_function;
mod traversal;

use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Result, Type, bail};
use freshet_syntax::tree::{Expr, Position, Query, QueryBody, RowLock, SetOperator, SortBy};

use crate::object::columns_of;
use crate::planner::rows::RowOrder;
use crate::scope::Field;
use crate::typing::Typed;
use crate::{Binder, BoundQuery, Clause, OutputColumn, Typing};

/// PostgreSQL's limit on the width of a result.
pub(crate) const MAX_COLUMNS: usize = 1664;

/// The result of a query. It may read slots of the queries around it.
pub(crate) struct Output {
    pub relation: Relation,
    /// Past the fields lie the columns that only `order` needs.
    pub arity: usize,
    /// Each reads its own position, but one of unknown type is still its literal or parameter.
    pub fields: Vec<Field>,
    pub order: RowOrder,
}

impl Output {
    pub fn new(relation: Relation, fields: Vec<Field>) -> Output {
        Output { relation, arity: fields.len(), fields, order: RowOrder::default() }
    }

    /// The relation with the fields alone.
    pub fn visible(self) -> Relation {
        self.relation.project(0..self.fields.len())
    }

    /// The relation with exactly these expressions over the fields.
    pub fn select(self, scalars: Vec<Scalar>) -> Relation {
        self.relation.select(scalars)
    }

    /// The relation with the fields alone, its rows in the order that was asked for.
    pub fn sorted(mut self) -> Relation {
        let in_order = (self.order.is_locked && is_locked_in_order(&self.relation))
            || matches!(&self.relation, Relation::TopK { group, .. } if group.is_empty());
        if self.order.asked && !in_order {
            let order_by = std::mem::take(&mut self.order.by);
            self.relation = Relation::Sort { input: Box::new(self.relation), order_by };
        }
        self.visible()
    }

    /// Makes the order in which `VALUES` lists its rows known to what reads them.
    pub fn number_values(&mut self) {
        if let Relation::Values { rows, arity } = &mut self.relation
            && rows.len() > 1
            && self.order.by.is_empty()
        {
            (0..).zip(rows).for_each(|(number, row)| row.push(Scalar::int8(number)));
            self.order = RowOrder::ascending(*arity);
            *arity += 1;
            self.arity += 1;
        }
    }

    pub fn columns(&self) -> Vec<OutputColumn> {
        self.fields.iter().map(output_column).collect()
    }
}

/// Whether a query that locks rows has sorted them, and only computed its columns since.
fn is_locked_in_order(relation: &Relation) -> bool {
    match relation {
        Relation::Project { input, .. } | Relation::Map { input, .. } => is_locked_in_order(input),
        other => matches!(other, Relation::Lock { .. }),
    }
}

pub(crate) fn output_column(field: &Field) -> OutputColumn {
    OutputColumn { column: field.column(), origin: field.value.origin }
}

/// The clauses after a query's body.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tail<'q> {
    pub order_by: &'q [SortBy],
    pub offset: Option<&'q Expr>,
    pub limit: Option<&'q Expr>,
    pub with_ties: bool,
    pub locks: &'q [RowLock],
}

impl<'q> Tail<'q> {
    fn of(query: &'q Query) -> Tail<'q> {
        Tail {
            order_by: &query.order_by,
            offset: query.offset.as_ref(),
            limit: query.limit.as_ref().map(|limit| &limit.count),
            with_ties: query.limit.as_ref().is_some_and(|limit| limit.with_ties),
            locks: &query.locks,
        }
    }

    /// Refuses `FOR UPDATE` and its kin where a result row is not one row of a table.
    pub fn refuse_locks(&self, present: bool, feature: &str) -> Result<()> {
        let Some(lock) = self.locks.first().filter(|_| present) else { return Ok(()) };
        bail!(FEATURE_NOT_SUPPORTED, "{} is not allowed with {feature}", lock.strength.clause())
    }
}

pub(crate) fn check_row_length(length: usize, first: usize, at: Option<Position>) -> Result<()> {
    if length != first {
        fail!(at.unwrap_or_default(), SYNTAX_ERROR, "VALUES lists must all be the same length");
    }
    Ok(())
}

pub(crate) fn check_width(columns: usize) -> Result<()> {
    if columns > MAX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "target lists can have at most {MAX_COLUMNS} entries");
    }
    Ok(())
}

impl Binder<'_> {
    pub fn query(&mut self, query: &Query) -> Result<BoundQuery> {
        let output = self.resolved(query)?;
        Ok(BoundQuery { columns: output.columns(), relation: self.close(output.sorted())? })
    }

    /// All of a table or view.
    pub fn scan(&mut self, object: &Arc<Object>) -> Result<BoundQuery> {
        self.names.needs.add_whole(freshet_catalog::Privileges::SELECT, object);
        let rows = self.in_level(Clause::SelectList, |binder| {
            binder.object_range(object, (&object.name, None), false)
        })?;
        let output =
            Output::new(rows.relation, Field::of_columns(columns_of(object), Some(object)));
        Ok(BoundQuery { columns: output.columns(), relation: self.close(output.visible())? })
    }

    /// Binds a query, and takes its columns of unknown type for text.
    pub(crate) fn resolved(&mut self, query: &Query) -> Result<Output> {
        let mut output = self.unresolved(query)?;
        resolve_fields(&mut self.typing(), &mut output.fields)?;
        Ok(output)
    }

    pub(crate) fn unresolved(&mut self, query: &Query) -> Result<Output> {
        self.defining(query, None)
    }

    /// `item` is the number of the item of `WITH RECURSIVE` that `query` defines, if it does.
    pub(crate) fn defining(&mut self, query: &Query, item: Option<usize>) -> Result<Output> {
        let tail = Tail::of(query);
        self.with(&query.with, |binder| match &query.body {
            QueryBody::Select(select) => {
                binder.in_level(Clause::SelectList, |binder| binder.select(select, tail))
            }
            QueryBody::Values(lists) => {
                tail.refuse_locks(true, "VALUES")?;
                let output = binder.in_level(Clause::Values, |binder| binder.values(lists))?;
                binder.order_result(output, tail, true)
            }
            QueryBody::SetOperation(operation) => {
                tail.refuse_locks(true, "UNION/INTERSECT/EXCEPT")?;
                let output = match item.filter(|_| operation.operator == SetOperator::Union) {
                    Some(item) => binder.recursive_union(item, operation, tail)?,
                    None => binder.set_operation(operation)?,
                };
                binder.order_result(output, tail, false)
            }
        })
    }

    fn values(&mut self, lists: &[Vec<Expr>]) -> Result<Output> {
        let mut columns: Vec<Vec<Typed>> = Vec::new();

        for (number, list) in lists.iter().enumerate() {
            let row = self.expanded(list, Self::expr)?;
            if number == 0 {
                columns.resize_with(row.len(), || Vec::with_capacity(lists.len()));
            }
            check_row_length(row.len(), columns.len(), row.first().map(|first| first.position))?;
            columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
        }
        check_width(columns.len())?;
        let mut rows = vec![Vec::new(); lists.len()];
        let mut fields = Vec::new();
        for (place, column) in columns.into_iter().enumerate() {
            let (scalars, common) = self.typing().unify("VALUES", column)?;
            rows.iter_mut().zip(scalars).for_each(|(row, scalar)| row.push(scalar));
            let value = Typed { scalar: Scalar::Column(place), ..common };
            fields.push(Field { name: format!("column{}", place + 1), value });
        }
        Ok(Output::new(self.planner.rows_of(rows, fields.len())?, fields))
    }
}

pub(crate) fn resolve_fields(typing: &mut Typing<'_, '_>, fields: &mut [Field]) -> Result<()> {
    for (place, field) in fields.iter_mut().enumerate() {
        if field.value.ty == Type::Unknown {
            let resolved = typing.resolve(field.value.clone())?;
            field.value = Typed { scalar: Scalar::Column(place), ..resolved };
        }
    }
    Ok(())
}
