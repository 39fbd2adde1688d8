//! `SELECT`: binds its clauses in PostgreSQL's order, then builds them in the order they run.

use freshet_repr::{Result, bail};
use freshet_syntax::tree::{Distinct, Position, Select, SelectItem};

use crate::expression::column_name::column_name;
use crate::planner::rows::Rows;
use crate::query::ordering::{Duplicates, Projection, distinct_rows};
use crate::query::{Output, Tail, check_width};
use crate::scope::Field;
use crate::view::mentions::{ItemMention, SelectList};
use crate::{Binder, Clause};

impl Binder<'_> {
    pub(crate) fn select(&mut self, select: &Select, tail: Tail<'_>) -> Result<Output> {
        let Select { position, distinct, items, into, from, selection, group_by, having, windows } =
            select;
        if let Some((_, table)) = into {
            fail!(table.position(), SYNTAX_ERROR, "SELECT ... INTO is not allowed here");
        }

        self.scopes.level().locks = tail.locks.to_vec();
        let references = self.ctes.mark();
        let mut rows = self.join_all(Rows::unit(), from)?;
        self.define_windows(windows)?;
        let mut targets = self.select_list(items, *position)?;
        if let Some(condition) = selection {
            let condition = self.clause_condition(condition, Clause::Where)?;
            self.planner.filter(&mut rows, condition)?;
        }
        let having =
            having.as_ref().map(|it| self.clause_condition(it, Clause::Having)).transpose()?;
        let grouping = group_by.as_ref().map(|it| self.group_by(it, &mut targets)).transpose()?;
        let order = self.order_by(tail.order_by, &mut targets)?;
        let duplicates = match distinct {
            None => Duplicates::Keep,
            Some(Distinct::Rows) => distinct_rows(&mut self.typing(), &mut targets, &order)?,
            Some(Distinct::On(keys)) => self.distinct_on(keys, &mut targets, &order)?,
        };
        tail.refuse_locks(duplicates != Duplicates::Keep, "DISTINCT clause")?;
        tail.refuse_locks(grouping.is_some(), "GROUP BY clause")?;
        tail.refuse_locks(having.is_some(), "HAVING clause")?;
        let order = order.into_iter().map(|(key, _)| key).collect();
        let projection = Projection { targets, order, duplicates };
        let outputs = projection.scalars();

        let windows = self.scopes.levels[self.scopes.depth()].windows.values();
        let windows = windows.flat_map(|window| window.keys());
        let calls = self.aggregate_calls(outputs.iter().chain(&having).chain(windows));
        tail.refuse_locks(!calls.is_empty(), "aggregate functions")?;
        if !calls.is_empty() && self.ctes.recurses_since(references, self.scopes.depth()) {
            bail!(
                INVALID_RECURSION,
                "aggregate functions are not allowed in a recursive query's recursive term"
            );
        }
        if grouping.is_some() || having.is_some() || !calls.is_empty() {
            rows = self.grouped(rows, grouping.unwrap_or_default(), &calls)?;
        }
        if let Some(having) = having {
            self.planner.filter(&mut rows, having)?;
        }
        let marks = self.row_marks(tail, &outputs)?;
        if !marks.is_empty() {
            return self.project_locked(rows, (projection, marks), tail);
        }
        self.planner.compute_windows(&mut rows, &outputs)?;
        self.project(rows, projection, tail)
    }

    /// `position` is that of the word before the list.
    pub(crate) fn select_list(
        &mut self,
        items: &[SelectItem],
        position: Position,
    ) -> Result<Vec<Field>> {
        let (mut fields, mut mentioned) = (Vec::new(), Vec::new());
        for SelectItem { value: expr, alias, span } in items {
            let first = fields.len();
            if let Some(expansion) = self.expansion(expr)? {
                fields.extend(expansion);
            } else {
                let value =
                    if span.start < span.end { self.expr(expr) } else { self.unmentioned(expr) };
                let (value, alias) = (value?, alias.as_ref().map(|it| it.value.clone()));
                let name = alias.unwrap_or_else(|| column_name(expr, &self.subquery_column));
                fields.push(Field { name, value });
            }
            check_width(fields.len())?;
            // An item that the binder has made up has no place in the text.
            if self.names.mentions.is_some() && span.start < span.end {
                let names = fields[first..].iter().map(|field| field.name.clone()).collect();
                mentioned.push(ItemMention { span: *span, names, has_alias: alias.is_some() });
            }
        }
        if let Some(mentions) = &mut self.names.mentions {
            mentions.selects.push(SelectList { position: position.0, items: mentioned });
        }
        Ok(fields)
    }
}
