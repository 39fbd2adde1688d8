//! `SELECT`: binds its clauses in PostgreSQL's order, then builds them in the order they run.

use freshet_expr::Scalar;
use freshet_repr::{Error, Result, bail};
use freshet_syntax::ast::{
    Distinct, LockClause, Select, SelectFlavor, SelectItem, SelectItemQualifiedWildcardKind,
    WildcardAdditionalOptions,
};

use super::column_name::column_name;
use super::mentions::SelectList;
use super::ordering::{Duplicates, Projection};
use super::query::{Output, Tail, check_width};
use super::rows::Rows;
use super::scope::Field;
use super::slot::Slot;
use super::{Binder, Clause, Position, name_parts, refuse};

fn star_position(options: &WildcardAdditionalOptions) -> Result<Position> {
    let WildcardAdditionalOptions {
        wildcard_token,
        opt_ilike: None,
        opt_exclude: None,
        opt_except: None,
        opt_replace: None,
        opt_rename: None,
        opt_alias: None,
    } = options
    else {
        return Err(Error::unsupported("an option after *"));
    };
    Ok(Position::of(wildcard_token.0.span))
}

impl Binder<'_> {
    pub(super) fn select(&mut self, select: &Select, tail: Tail<'_>) -> Result<Output> {
        let Select {
            select_token,
            // Hints are comments.
            optimizer_hints: _,
            distinct,
            select_modifiers: None,
            top: None,
            top_before_distinct: _,
            projection,
            exclude: None,
            into,
            from,
            lateral_views,
            prewhere: None,
            selection,
            connect_by,
            group_by,
            cluster_by,
            distribute_by,
            sort_by,
            having,
            named_window,
            qualify: None,
            window_before_qualify: _,
            value_table_mode: None,
            flavor: SelectFlavor::Standard,
        } = select
        else {
            return Err(Error::unsupported("this form of SELECT"));
        };
        if into.is_some() {
            bail!(SYNTAX_ERROR, "SELECT ... INTO is not allowed here");
        }
        let foreign = [
            lateral_views.len(),
            connect_by.len(),
            cluster_by.len(),
            distribute_by.len(),
            sort_by.len(),
        ];
        refuse(foreign != [0; 5], "this form of SELECT")?;

        let references = self.ctes.mark();
        let mut rows = self.join_all(Rows::unit(), from)?;
        self.define_windows(named_window)?;
        let mut targets = self.select_list(projection, Position::of(select_token.0.span))?;
        if let Some(condition) = selection {
            let condition =
                self.in_clause(Clause::Where, |binder| binder.condition(condition, "WHERE"))?;
            self.filter(&mut rows, condition)?;
        }
        let having = having.as_ref().map(|having| {
            self.in_clause(Clause::Having, |binder| binder.condition(having, "HAVING"))
        });
        let having = having.transpose()?;
        let grouping = self.group_by(group_by, &mut targets)?;
        let order = self.order_by(tail.order_by, &mut targets)?;
        let duplicates = match distinct {
            None | Some(Distinct::All) => Duplicates::Keep,
            Some(Distinct::Distinct) => self.distinct(&mut targets, &order)?,
            Some(Distinct::On(keys)) => self.distinct_on(keys, &mut targets, &order)?,
        };
        tail.refuse_locks(duplicates != Duplicates::Keep, "DISTINCT clause")?;
        tail.refuse_locks(grouping.is_some(), "GROUP BY clause")?;
        tail.refuse_locks(having.is_some(), "HAVING clause")?;
        let order = order.into_iter().map(|(key, _)| key).collect();
        let projection = Projection { targets, order, duplicates };
        let outputs = projection.scalars();

        let windows = self.levels[self.depth()].windows.values().flat_map(|window| window.keys());
        let calls = self.aggregate_calls(outputs.iter().chain(&having).chain(windows));
        tail.refuse_locks(!calls.is_empty(), "aggregate functions")?;
        if !calls.is_empty() && self.ctes.recurses_since(references, self.depth()) {
            bail!(
                INVALID_RECURSION,
                "aggregate functions are not allowed in a recursive query's recursive term"
            );
        }
        if grouping.is_some() || having.is_some() || !calls.is_empty() {
            rows = self.group(rows, grouping.unwrap_or_default(), &calls)?;
        }
        if let Some(having) = having {
            self.filter(&mut rows, having)?;
        }
        self.check_locks(tail, &outputs)?;
        self.compute_windows(&mut rows, &outputs)?;
        self.project(rows, projection, tail)
    }

    /// `position` is that of the word before the list.
    pub(super) fn select_list(
        &mut self,
        items: &[SelectItem],
        position: Position,
    ) -> Result<Vec<Field>> {
        let (mut fields, mut mentioned) = (Vec::new(), Vec::new());
        for item in items {
            let first = fields.len();
            match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    if let Some(expansion) = self.expansion(expr)? {
                        fields.extend(expansion);
                    } else {
                        let value = self.expr(expr)?;
                        let name = match item {
                            SelectItem::ExprWithAlias { alias, .. } => alias.value.clone(),
                            _ => column_name(expr, &self.subquery_column),
                        };
                        fields.push(Field { name, value });
                    }
                }
                SelectItem::Wildcard(options) => {
                    fields.extend(self.star(&[], star_position(options)?)?)
                }
                SelectItem::QualifiedWildcard(kind, options) => {
                    star_position(options)?;
                    fields.extend(match kind {
                        SelectItemQualifiedWildcardKind::ObjectName(table) => {
                            self.star(&name_parts(table)?, Position::of_name(table))?
                        }
                        SelectItemQualifiedWildcardKind::Expr(record) => {
                            let record = self.expr(record)?;
                            self.fields_of(record)?
                        }
                    });
                }
                SelectItem::ExprWithAliases { .. } => {
                    return Err(Error::unsupported("more than one alias for a column"));
                }
            }
            check_width(fields.len())?;
            if self.mentions.is_some() {
                let names = fields[first..].iter().map(|field: &Field| field.name.clone());
                mentioned.push((names.collect(), matches!(item, SelectItem::ExprWithAlias { .. })));
            }
        }
        if let Some(mentions) = &mut self.mentions {
            mentions.selects.push(SelectList { position: position.0, items: mentioned });
        }
        Ok(fields)
    }

    /// Every read joins the transaction's read set, so a valid lock clause adds nothing to a plan.
    fn check_locks(&mut self, tail: Tail<'_>, outputs: &[Scalar]) -> Result<()> {
        for LockClause { lock_type, of, nonblock: _ } in tail.locks {
            let windows = self.slots.any(outputs, Slot::is_window);
            tail.refuse_locks(windows, "window functions")?;
            let Some(table) = of else { continue };
            let name = name_parts(table)?.join(".");
            if !self.level().ranges.iter().any(|range| range.name.as_ref() == Some(&name)) {
                fail!(
                    Position::of_name(table),
                    UNDEFINED_TABLE,
                    "relation \"{name}\" in FOR {lock_type} clause not found in FROM clause"
                );
            }
        }
        Ok(())
    }
}
