//! The writes in the body of a routine.

use freshet_catalog::Object;
use freshet_repr::Result;
use freshet_repr::quote::quote_identifier as quote;
use freshet_syntax::tree::{
    AssignedColumn, Expr, Insert, Modify, QueryBody, SelectItem, Syntax, Target,
};

use super::{QueryWriter, STEP, listed, no_form, quoted};

impl QueryWriter<'_> {
    /// `table` is the one that it writes.
    pub fn statement(&mut self, syntax: &Syntax, table: Option<&Object>) -> Result<String> {
        self.indent = 1;
        match (syntax, table) {
            (Syntax::Select { query, as_of: None }, _) => {
                self.query(query, None).map(|it| it.replace(" AS \"?column?\"", ""))
            }
            (Syntax::Insert(insert), Some(table)) => self.scoped(|this| this.insert(insert, table)),
            (Syntax::Modify(modify), Some(table)) => self.scoped(|this| this.modify(modify, table)),
            _ => no_form(),
        }
    }

    /// The value of `RETURN`.
    pub fn returned(&mut self, syntax: &Syntax) -> Result<String> {
        let Syntax::Select { query, .. } = syntax else { return no_form() };
        query
            .first_select()
            .and_then(|it| it.items.first())
            .map_or_else(no_form, |it| self.alone(&it.value))
    }

    /// The value of a query as the default of a parameter, which is cast to `ty` unseen.
    pub fn default(&mut self, syntax: &Syntax, ty: Option<&freshet_repr::Type>) -> Result<String> {
        let Syntax::Select { query, .. } = syntax else { return no_form() };
        query
            .first_select()
            .and_then(|it| it.items.first())
            .map_or_else(no_form, |it| self.assigned(&it.value, ty))
    }

    fn assigned(&mut self, value: &Expr, ty: Option<&freshet_repr::Type>) -> Result<String> {
        let is_literal = matches!(
            value,
            Expr::Constant(
                freshet_syntax::tree::Constant::Null | freshet_syntax::tree::Constant::String(_),
                _
            )
        );
        Ok(self.as_operand(value, ty.filter(|_| is_literal))?.alone(self.writer.pretty))
    }

    fn target(&mut self, written: &Target, table: &Object, joint: &str) -> String {
        self.indent += STEP;
        self.add_range(0, written.alias.as_ref().map_or(&table.name, |it| &it.value));
        let alias = written
            .alias
            .as_ref()
            .map(|it| format!("{joint}{}", quote(&it.value)))
            .unwrap_or_default();
        format!(
            "{}{}{alias}",
            if written.is_only { "ONLY " } else { "" },
            self.writer.naming.qualified(table)
        )
    }

    fn stored(&mut self, table: &Object, column: &str, value: &Expr) -> Result<String> {
        self.assigned(
            value,
            table.item.columns().iter().find(|it| it.name == column).map(|it| &it.ty),
        )
    }

    fn insert(&mut self, insert: &Insert, table: &Object) -> Result<String> {
        let Insert {
            with: None,
            overriding: None,
            on_conflict: None,
            source: Some(query),
            columns,
            returning,
            ..
        } = insert
        else {
            return no_form();
        };
        let width = match &query.body {
            QueryBody::Values(rows) => rows[0].len(),
            _ => query.first_select().map_or_else(no_form, |it| self.own_names(it))?.concat().len(),
        };
        let mut names = columns.iter().map(whole).collect::<Result<Vec<_>>>()?;
        names.extend(
            table
                .item
                .columns()
                .iter()
                .take(if columns.is_empty() { width } else { 0 })
                .map(|it| &*it.name),
        );
        let head = format!(
            " INSERT INTO {} ({}) ",
            self.target(&insert.table, table, " AS "),
            quoted(&names)
        );
        let source = match &query.body {
            QueryBody::Values(rows)
                if query.with.is_empty()
                    && query.order_by.is_empty()
                    && query.limit.is_none()
                    && query.offset.is_none() =>
            {
                let rows = listed(rows, |row| {
                    Ok(format!(
                        "({})",
                        listed(row.iter().zip(&names), |(value, name)| self
                            .stored(table, name, value))?
                    ))
                })?;
                self.clause(2, &format!("VALUES {rows}"))
            }
            _ => self.subquery(query)?,
        };
        Ok(head + &source + &self.returning(returning.as_deref())?)
    }

    fn modify(&mut self, modify: &Modify, table: &Object) -> Result<String> {
        let Modify { with: None, cursor: None, assignments, from, selection, returning, .. } =
            modify
        else {
            return no_form();
        };
        let target = self.target(&modify.table, table, " ");
        self.name_ranges(from)?;
        let head = match assignments {
            Some(assignments) => {
                let assignment = |(columns, value): &(Vec<AssignedColumn>, Expr)| match &columns[..]
                {
                    [column] => Ok(format!(
                        "{} = {}",
                        quote(whole(column)?),
                        self.stored(table, &column.name.value, value)?
                    )),
                    _ => no_form(),
                };
                format!(
                    " UPDATE {target} SET {}{}",
                    listed(assignments, assignment)?,
                    self.sources(" FROM", from)?
                )
            }
            None => format!(" DELETE FROM {target}{}", self.sources(" USING", from)?),
        };
        Ok(head
            + &self.where_clause(selection.as_ref())?
            + &self.returning(returning.as_deref())?)
    }

    fn returning(&mut self, items: Option<&[SelectItem]>) -> Result<String> {
        let Some(items) = items else { return Ok(String::new()) };
        let spell = |item: &SelectItem| match self.star(&item.value) {
            Some(columns) => {
                listed(columns, |it| Ok(self.column(it, freshet_repr::Type::Void).sql))
            }
            None => Ok(self.listed_value(&item.value)?.alone(self.writer.pretty)),
        };
        let items = items.iter().map(spell).collect::<Result<Vec<_>>>()?;
        Ok(self.clause(1, " RETURNING") + &self.wrapped(items))
    }
}

fn whole(column: &AssignedColumn) -> Result<&str> {
    if column.selectors.is_empty() { Ok(&column.name.value) } else { no_form() }
}
