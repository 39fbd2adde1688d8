//! `SEARCH` and `CYCLE`, which add columns to both terms of a recursive query.
//!
//! With `CYCLE id SET seen USING path`, the first term also gives `false, ARRAY[ROW(id)]`. The second reads only rows
//! that are not `seen`, and gives `ROW(id) = ANY (path), path || ROW(id)`.

use freshet_plan::logical::Relation;
use freshet_repr::Result;
use freshet_repr::quote::double_quote;
use freshet_syntax::parse_expression;
use freshet_syntax::tree::{
    Alias, Case, Cte, Cycle, Expr, FromItem, Ident, ObjectName, Operator, Position, Query,
    QueryBody, Search, Select, SelectItem, Span, Traversal,
};

use super::cte::name_fields;
use crate::query::ordering::Projection;
use crate::query::{Output, Tail, resolve_fields};
use crate::scope::Field;
use crate::{Binder, Clause};

/// The name by which a term's own `FROM` knows the item.
fn own_alias<'q>(item: &'q FromItem, cte: &str) -> Option<&'q str> {
    match item {
        FromItem::Relation { name, alias, .. }
            if name.unqualified().is_some_and(|it| it.value == cte) =>
        {
            Some(alias.as_ref().map_or(name.bare(), |it| &it.name.value))
        }
        FromItem::Join(join) => own_alias(&join.left, cte).or_else(|| own_alias(&join.right, cte)),
        FromItem::Relation { .. }
        | FromItem::Subquery { .. }
        | FromItem::Functions { .. }
        | FromItem::Stage { .. } => None,
    }
}

fn listed(clause: &str, by: &[Ident], columns: &[String]) -> Result<String> {
    for (at, name) in by.iter().enumerate() {
        if !columns.contains(&name.value) {
            fail!(
                name.position(),
                SYNTAX_ERROR,
                "{clause} column \"{name}\" not in WITH query column list"
            );
        } else if by[..at].contains(name) {
            fail!(
                name.position(),
                DUPLICATE_COLUMN,
                "{clause} column \"{name}\" specified more than once"
            );
        }
    }
    Ok(Vec::from_iter(by.iter().map(|it| double_quote(&it.value))).join(", "))
}

/// Each new column with its value in the first term and in the second. That reads the old value under the same name.
fn added_columns<'c>(
    traversal: &'c Traversal,
    columns: &[String],
) -> Result<Vec<(&'c Ident, [Expr; 2])>> {
    let (mut added, parse) = (Vec::new(), |text: String| parse_expression(&text));
    let path = |name: &Ident, row: &str| -> Result<_> {
        Ok([
            parse(format!("ARRAY[ROW({row})]"))?,
            parse(format!("array_append({}, ROW({row}))", double_quote(&name.value)))?,
        ])
    };
    if let Some(Search { is_depth_first, by, sequence }) = &traversal.search {
        let (row, own) = (listed("search", by, columns)?, double_quote(&sequence.value));
        let levels = || {
            Ok([
                parse(format!("ROW(0::int8, {row})"))?,
                parse(format!("ROW(({own}).f1 + 1, {row})"))?,
            ])
        };
        added.push((sequence, if *is_depth_first { path(sequence, &row) } else { levels() }?));
    }
    if let Some(Cycle { by, mark, values: [closes, other], path: trail }) = &traversal.cycle {
        let row = listed("cycle", by, columns)?;
        let marked = |condition| {
            let branches = vec![(condition, closes.clone())];
            Expr::Case(Box::new(Case {
                position: mark.position(),
                operand: None,
                branches,
                otherwise: Some(other.clone()),
            }))
        };
        let is_seen = parse(format!("ROW({row}) = ANY ({})", double_quote(&trail.value)))?;
        added.extend([
            (mark, [marked(parse("false".into())?), marked(is_seen)]),
            (trail, path(trail, &row)?),
        ]);
    }
    for (at, (name, _)) in added.iter().enumerate() {
        if columns.contains(&name.value) || added[..at].iter().any(|it| it.0 == *name) {
            fail!(
                name.position(),
                SYNTAX_ERROR,
                "column name \"{name}\" already used in WITH query column list"
            );
        }
    }
    Ok(added)
}

impl Binder<'_> {
    /// For an expression that was made up here, whose positions are not those of the query's text.
    pub(super) fn unmentioned(&mut self, expr: &Expr) -> Result<crate::typing::Typed> {
        let mentions = self.names.mentions.take();
        let value = self.expr(expr);
        self.names.mentions = mentions;
        value
    }
    /// Adds the columns to `base`, and returns the second term with them. `None` if the item has neither clause.
    pub(super) fn traversing_step(
        &mut self,
        cte: &Cte,
        base: &mut Output,
        step: &Query,
    ) -> Result<Option<Box<Query>>> {
        if cte.traversal.search.is_none() && cte.traversal.cycle.is_none() {
            return Ok(None);
        }
        resolve_fields(&mut self.typing(), &mut base.fields)?;
        name_fields(&mut base.fields, &cte.alias)?;
        let mut names = Vec::from_iter(base.fields.iter().map(|it| it.name.clone()));
        let added = added_columns(&cte.traversal, &names)?;
        let first = std::mem::replace(base, Output::new(Relation::unit(), Vec::new()));
        *base = self.in_level(Clause::SelectList, |binder| {
            let rows = binder.add_range(first, None, None)?;
            let mut fields = binder.star(&ObjectName::default(), Position::default())?;
            for (name, [value, _]) in &added {
                fields.push(Field { name: name.value.clone(), value: binder.unmentioned(value)? });
            }
            binder.project(rows, Projection::of(fields), Tail::default())
        })?;

        let (mut inner, own) = (step.clone(), &cte.alias.name);
        let QueryBody::Select(select) = &mut inner.body else {
            fail!(
                own.position(),
                SYNTAX_ERROR,
                "with a SEARCH or CYCLE clause, the right side of the UNION must be a SELECT"
            );
        };
        let Some(alias) =
            select.from.iter().find_map(|it| own_alias(it, &own.value)).map(str::to_owned)
        else {
            fail!(
                own.position(),
                FEATURE_NOT_SUPPORTED,
                "with a SEARCH or CYCLE clause, the recursive reference to WITH query \"{own}\" must be at the top level of its right-hand SELECT"
            );
        };
        let old = |name: &Ident| {
            Expr::Column(ObjectName(vec![Ident::new(&alias), Ident::new(&name.value)]))
        };
        let item = |value| SelectItem { value, alias: None, span: Span::default() };
        select.items.extend(added.iter().map(|(name, _)| item(old(name))));
        if let Some(Cycle { mark, values: [closes, _], .. }) = &cte.traversal.cycle {
            let differs = Operator { name: "<>".into(), position: mark.position() };
            let goes_on = Expr::Infix(Box::new(old(mark)), differs, Box::new(closes.clone()));
            select.selection =
                Some(Expr::And(select.selection.take().into_iter().chain([goes_on]).collect()));
        }
        let mut items =
            Vec::from_iter(names.iter().map(|name| item(Expr::Column(Ident::new(name).into()))));
        names.extend(added.iter().map(|(name, _)| name.value.clone()));
        items.extend(added.into_iter().map(|(_, [_, value])| item(value)));
        let alias = Alias {
            name: Ident::new("step"),
            columns: names.into_iter().map(|it| (Ident::new(it), None)).collect(),
        };
        let from = vec![FromItem::Subquery {
            query: Box::new(inner),
            is_lateral: false,
            alias: Some(alias),
        }];
        let (with, order_by, offset, limit, locks) = Default::default();
        let body = QueryBody::Select(Box::new(Select { items, from, ..Select::default() }));
        Ok(Some(Box::new(Query {
            position: step.position,
            with,
            body,
            order_by,
            offset,
            limit,
            locks,
        })))
    }
}
