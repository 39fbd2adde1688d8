//! A query as a whole: its body, with `WITH` before it and `ORDER BY` and `LIMIT` after.

use std::sync::Arc;

use freshet_catalog::Object;
use freshet_expr::Scalar;
use freshet_plan::logical::Relation;
use freshet_repr::{Error, Result, Type, bail};
use freshet_syntax::ast::{
    Expr, Fetch, LimitClause, LockClause, Offset, OrderBy, OrderByExpr, OrderByKind, Query,
    SetExpr, Values,
};

use super::coerce::Typed;
use super::rows::{RowOrder, Rows};
use super::scope::Field;
use super::{Binder, BoundQuery, Clause, Position, refuse};
use crate::OutputColumn;

/// PostgreSQL's limit on the width of a result.
pub(super) const MAX_COLUMNS: usize = 1664;

/// The result of a query. It may read slots of the queries around it.
pub(super) struct Output {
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
        let in_order = matches!(&self.relation, Relation::TopK { group, .. } if group.is_empty());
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

pub(super) fn output_column(field: &Field) -> OutputColumn {
    OutputColumn { column: field.column(), origin: field.value.origin }
}

/// The clauses after a query's body. Parentheses around the body do not separate them from it.
#[derive(Clone, Copy, Default)]
pub(super) struct Tail<'q> {
    pub order_by: &'q [OrderByExpr],
    pub offset: Option<&'q Expr>,
    /// `Some(None)` is `FETCH FIRST ROW`.
    pub limit: Option<Option<&'q Expr>>,
    pub with_ties: bool,
    pub locks: &'q [LockClause],
    /// The `WITH RECURSIVE` item that this query defines.
    pub defines: Option<usize>,
}

impl<'q> Tail<'q> {
    fn add_order(&mut self, OrderBy { kind, interpolate }: &'q OrderBy) -> Result<()> {
        refuse(interpolate.is_some(), "INTERPOLATE")?;
        let OrderByKind::Expressions(keys) = kind else {
            return Err(Error::unsupported("ORDER BY ALL"));
        };
        if !std::mem::replace(&mut self.order_by, keys).is_empty() {
            bail!(SYNTAX_ERROR, "multiple ORDER BY clauses not allowed");
        }
        Ok(())
    }

    fn add_limit(&mut self, limit: Option<&'q Expr>) -> Result<()> {
        if self.limit.replace(limit).is_some() {
            bail!(SYNTAX_ERROR, "multiple LIMIT clauses not allowed");
        }
        Ok(())
    }

    fn add_slice(&mut self, clause: &'q LimitClause) -> Result<()> {
        let LimitClause::LimitOffset { limit, offset, limit_by } = clause else {
            bail!(SYNTAX_ERROR, "LIMIT #,# syntax is not supported");
        };
        refuse(!limit_by.is_empty(), "LIMIT BY")?;
        if let Some(Offset { value, rows: _ }) = offset
            && self.offset.replace(value).is_some()
        {
            bail!(SYNTAX_ERROR, "multiple OFFSET clauses not allowed");
        }
        let Some((count, with_ties)) = limit.as_ref().map(freshet_syntax::limit_count) else {
            return Ok(());
        };
        self.with_ties = with_ties;
        self.add_limit(Some(count))
    }

    /// Refuses `FOR UPDATE` and its kin where a result row is not one row of a table.
    pub fn refuse_locks(&self, present: bool, feature: &str) -> Result<()> {
        match self.locks.first() {
            Some(LockClause { lock_type, .. }) if present => {
                bail!(FEATURE_NOT_SUPPORTED, "FOR {lock_type} is not allowed with {feature}")
            }
            _ => Ok(()),
        }
    }
}

impl Binder<'_> {
    pub fn query(&mut self, query: &Query) -> Result<BoundQuery> {
        let output = self.resolved(query)?;
        Ok(BoundQuery { columns: output.columns(), relation: self.close(output.sorted())? })
    }

    /// All of a table or view.
    pub fn scan(&mut self, object: &Arc<Object>) -> Result<BoundQuery> {
        self.needs.add_whole(freshet_catalog::Privileges::SELECT, object);
        let columns = object.item.relation().map_or(&[][..], |(_, columns)| columns);
        let rows = self.in_level(Clause::SelectList, |binder| {
            binder.object_range(object, (&object.name, None), false)
        })?;
        let output = Output::new(rows.relation, Field::of_columns(columns, Some(object)));
        Ok(BoundQuery { columns: output.columns(), relation: self.close(output.visible())? })
    }

    /// Binds a query, and takes its columns of unknown type for text.
    pub(super) fn resolved(&mut self, query: &Query) -> Result<Output> {
        let mut output = self.unresolved(query, Tail::default())?;
        self.resolve_fields(&mut output.fields)?;
        Ok(output)
    }

    pub(super) fn resolve_fields(&mut self, fields: &mut [Field]) -> Result<()> {
        for (place, field) in fields.iter_mut().enumerate() {
            if field.value.ty == Type::Unknown {
                let resolved = self.resolve(field.value.clone())?;
                field.value = Typed { scalar: Scalar::Column(place), ..resolved };
            }
        }
        Ok(())
    }

    pub(super) fn unresolved<'q>(
        &mut self,
        query: &'q Query,
        mut tail: Tail<'q>,
    ) -> Result<Output> {
        let Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse(for_clause.is_some() || format_clause.is_some(), "an output format in a query")?;
        refuse(settings.is_some(), "SETTINGS")?;
        refuse(!pipe_operators.is_empty(), "pipe syntax")?;
        order_by.iter().try_for_each(|order| tail.add_order(order))?;
        limit_clause.iter().try_for_each(|clause| tail.add_slice(clause))?;
        if let Some(Fetch { with_ties, percent, quantity }) = fetch {
            refuse(*percent, "FETCH FIRST with PERCENT")?;
            tail.add_limit(quantity.as_ref())?;
            tail.with_ties = *with_ties;
        }
        if !locks.is_empty() {
            tail.locks = locks;
        }
        self.with(with.as_ref(), |binder| binder.body(body, tail))
    }

    pub(super) fn body<'q>(&mut self, body: &'q SetExpr, tail: Tail<'q>) -> Result<Output> {
        match body {
            SetExpr::Query(query) => self.unresolved(query, tail),
            SetExpr::Select(select) => {
                self.in_level(Clause::SelectList, |binder| binder.select(select, tail))
            }
            SetExpr::SetOperation { left, op, set_quantifier, right } => {
                tail.refuse_locks(true, "UNION/INTERSECT/EXCEPT")?;
                let output = self.set_operation(left, op, set_quantifier, right, tail)?;
                self.order_result(output, tail, false)
            }
            SetExpr::Values(values) => {
                tail.refuse_locks(true, "VALUES")?;
                let output = self.in_level(Clause::Values, |binder| binder.values(values))?;
                self.order_result(output, tail, true)
            }
            SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
                Err(Error::unsupported("a data-modifying statement inside a query"))
            }
            SetExpr::Table(_) => Err(Error::unsupported("this form of TABLE")),
        }
    }

    fn values(&mut self, values: &Values) -> Result<Output> {
        let mut columns: Vec<Vec<Typed>> = Vec::new();
        let lists = value_lists(values)?;
        for (number, list) in lists.iter().enumerate() {
            let row = self.expanded(list)?;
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
            let (scalars, common) = self.unify("VALUES", column)?;
            rows.iter_mut().zip(scalars).for_each(|(row, scalar)| row.push(scalar));
            let value = Typed { scalar: Scalar::Column(place), ..common };
            fields.push(Field { name: format!("column{}", place + 1), value });
        }
        Ok(Output::new(self.rows_of(rows, fields.len())?, fields))
    }

    /// The relation of these rows of expressions.
    pub(super) fn rows_of(&mut self, rows: Vec<Vec<Scalar>>, arity: usize) -> Result<Relation> {
        let mut inputs = Vec::new();
        for mut row in rows {
            let mut source = Rows::unit();
            if row.iter().any(|scalar| !matches!(scalar, Scalar::Literal(_))) {
                self.expand_sets(&mut source, &row)?;
                self.place_filtered(&mut source, &mut row, None)?;
            }
            match inputs.last_mut() {
                _ if source.arity > 0 => inputs.push(source.relation.select(row)),
                Some(Relation::Values { rows, .. }) => rows.push(row),
                _ => inputs.push(Relation::Values { rows: vec![row], arity }),
            }
        }
        Ok(if inputs.len() == 1 { inputs.remove(0) } else { Relation::Union { inputs } })
    }
}

pub(super) fn value_lists(values: &Values) -> Result<Vec<&[Expr]>> {
    let Values { explicit_row, value_keyword, rows } = values;
    if *explicit_row || *value_keyword || rows.iter().any(|row| row.content.is_empty()) {
        bail!(SYNTAX_ERROR, "syntax error in VALUES");
    }
    Ok(rows.iter().map(|row| &row.content[..]).collect())
}

pub(super) fn check_row_length(length: usize, first: usize, at: Option<Position>) -> Result<()> {
    if length != first {
        fail!(at.unwrap_or_default(), SYNTAX_ERROR, "VALUES lists must all be the same length");
    }
    Ok(())
}

pub(super) fn check_width(columns: usize) -> Result<()> {
    if columns > MAX_COLUMNS {
        bail!(TOO_MANY_COLUMNS, "target lists can have at most {MAX_COLUMNS} entries");
    }
    Ok(())
}
