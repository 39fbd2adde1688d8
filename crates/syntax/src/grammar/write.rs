//! `INSERT`, `UPDATE`, `DELETE` and `TRUNCATE`.

use freshet_repr::{Result, error};
use sqlparser::tokenizer::Token;

use super::Reader;
use crate::tree::{
    Arbiter, AssignedColumn, Assignments, Expr, Insert, Modify, ObjectName, OnConflict, Overriding,
    SelectItem, Syntax, Target, Truncate, With, locate,
};

impl Reader {
    pub(super) fn insert(&mut self, with: Option<With>) -> Result<Syntax> {
        let name = self.behind("insert into", Self::name)?;
        let table = Target { is_only: false, name, alias: self.after("as", Self::identifier)? };
        let has_columns = !self.at_subquery();
        let columns =
            if has_columns { self.optional_list(Self::assigned_column)? } else { Vec::new() };
        let overriding = self.overriding();
        let source = if columns.is_empty() && overriding.is_none() && self.eat("default") {
            self.expect("values")?;
            None
        } else {
            Some(self.query()?)
        };
        let on_conflict = self.at("on conflict").then(|| self.on_conflict(&table)).transpose()?;
        let returning = self.returning()?;
        let insert = Insert { with, table, columns, overriding, source, on_conflict, returning };
        Ok(Syntax::Insert(Box::new(insert)))
    }

    pub(super) fn overriding(&mut self) -> Option<Overriding> {
        self.choose(&[
            ("overriding system value", Overriding::SystemValue),
            ("overriding user value", Overriding::UserValue),
        ])
    }

    pub(super) fn on_conflict(&mut self, table: &Target) -> Result<OnConflict> {
        let span = self.span();
        self.expect("on conflict")?;
        let arbiter = if *self.peek() == Token::LParen {
            let parts = self.parenthesized_list(Self::arbiter_part)?;
            let predicate = self.after("where", Self::expression)?.map(Box::new);
            Some(Arbiter::Key { parts, predicate })
        } else {
            self.after("on constraint", Self::identifier)?.map(Arbiter::Constraint)
        };
        if self.behind("do", |reader| reader.either("nothing", "update"))? {
            return Ok(OnConflict { arbiter, update: None });
        }

        let update = (self.assignments(table)?, self.after("where", Self::expression)?);
        if arbiter.is_none() {
            let error = error!(
                SYNTAX_ERROR,
                "ON CONFLICT DO UPDATE requires inference specification or constraint name"
            );
            return Err(locate(error.with_hint("For example, ON CONFLICT (column_name)."), span));
        }
        Ok(OnConflict { arbiter, update: Some(update) })
    }

    fn arbiter_part(&mut self) -> Result<Expr> {
        let (part, _) = self.classed_expression()?;
        let order = match self.word() {
            "asc" | "desc" => "ASC/DESC",
            "nulls" => "NULLS FIRST/LAST",
            _ => return Ok(part),
        };
        fail!(
            self.position(),
            INVALID_COLUMN_REFERENCE,
            "{order} is not allowed in ON CONFLICT clause"
        )
    }

    pub(super) fn assignments(&mut self, table: &Target) -> Result<Assignments> {
        self.expect("set")?;
        let names = [Some(table.name.bare()), table.alias.as_ref().map(|alias| &*alias.value)];
        self.list(|reader| {
            // Other dialects allow `SET t.a`. PostgreSQL takes it for a field of the column `t`.
            if let (Token::Word(word), Token::Period) = (reader.peek(), reader.peek_at(1))
                && names.contains(&Some(&word.value))
            {
                let (column, table) = (&word.value, names[0].unwrap_or_default());
                fail!(
                    reader.position(),
                    UNDEFINED_COLUMN,
                    "column \"{column}\" of relation \"{table}\" does not exist"
                );
            }
            let columns = match reader.peek() {
                Token::LParen => reader.parenthesized_list(Self::assigned_column)?,
                _ => vec![reader.assigned_column()?],
            };
            reader.expect_token(&Token::Eq)?;
            Ok((columns, reader.expression()?))
        })
    }

    /// `UPDATE` or `DELETE`.
    pub(super) fn modify(&mut self, with: Option<With>) -> Result<Syntax> {
        let is_update = self.either("update", "delete from")?;
        let table = self.target()?;
        let assignments = is_update.then(|| self.assignments(&table)).transpose()?;
        let from = self.after(if is_update { "from" } else { "using" }, Self::sources)?;
        let (from, cursor) =
            (from.unwrap_or_default(), self.after("where current of", Self::identifier)?);
        let selection =
            if cursor.is_none() { self.after("where", Self::expression)? } else { None };
        let modify = Modify {
            with,
            table,
            assignments,
            from,
            selection,
            cursor,
            returning: self.returning()?,
        };
        Ok(Syntax::Modify(Box::new(modify)))
    }

    pub(super) fn truncate(&mut self) -> Result<Syntax> {
        self.advance();
        self.eat("table");
        let tables = self.list(|reader| Ok((reader.at("only"), reader.table_name()?)))?;
        let identity = self.eat_any(&["restart identity", "continue identity"]);
        let restart_identity = identity == Some("restart identity");
        let cascade = self.cascades();
        Ok(Syntax::Truncate(Truncate { tables, restart_identity, cascade }))
    }

    /// `ONLY t`, `t` or `t *`.
    pub(super) fn table_name(&mut self) -> Result<ObjectName> {
        let only = self.eat("only");
        if only && *self.peek() == Token::LParen {
            return self.parenthesized(Self::name);
        }
        let name = self.name()?;
        if !only {
            self.eat_token(&Token::Mul);
        }
        Ok(name)
    }

    pub(super) fn target(&mut self) -> Result<Target> {
        let (is_only, name) = (self.at("only"), self.table_name()?);
        let has_alias = self.eat("as") || (self.at_identifier() && self.word() != "set");
        Ok(Target { name, is_only, alias: has_alias.then(|| self.identifier()).transpose()? })
    }

    pub(super) fn assigned_column(&mut self) -> Result<AssignedColumn> {
        Ok(AssignedColumn { name: self.identifier()?, selectors: self.selectors()? })
    }

    fn returning(&mut self) -> Result<Option<Vec<SelectItem>>> {
        self.after("returning", |reader| reader.list(Self::select_item))
    }
}
