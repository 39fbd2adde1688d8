//! The items of `FROM`.
//!
//! Joins group to the left, but one that awaits its condition takes all before that as its right
//! side: `a JOIN b CROSS JOIN c ON p` joins `a` to the product of `b` and `c`.

use freshet_repr::Result;
use sqlparser::tokenizer::Token;

use super::Reader;
use super::depth::{Nesting, QUERY_LEVELS};
use crate::keywords::is_value_function;
use crate::tree::{Alias, Expr, FromItem, Ident, Join, JoinCondition, JoinKind, TypeName};

impl Reader {
    /// The list after `FROM`, or after the `USING` of a `DELETE`.
    pub(super) fn sources(&mut self) -> Result<Vec<FromItem>> {
        self.list(|reader| {
            let item = reader.joins()?;
            reader.deepen(Nesting::Query, usize::from(*reader.peek() == Token::Comma))?;
            Ok(item)
        })
    }

    pub(super) fn joins(&mut self) -> Result<FromItem> {
        let mut left = self.join_operand()?;
        while matches!(
            self.word(),
            "join" | "cross" | "natural" | "inner" | "left" | "right" | "full"
        ) {
            let implied = match self.eat_any(&["cross", "natural"]) {
                Some("cross") => Some(JoinCondition::Cross),
                natural => natural.map(|_| JoinCondition::Natural),
            };
            let is_cross = matches!(implied, Some(JoinCondition::Cross));
            let kind = if is_cross { JoinKind::Inner } else { self.join_kind() };
            self.expect("join")?;
            self.deepen(Nesting::Query, 1)?;
            let (right, condition) = match implied {
                Some(condition) => (self.join_operand()?, condition),
                None => (self.descend(Nesting::Query, 1, Self::joins)?, self.join_condition()?),
            };
            left = FromItem::Join(Box::new(Join { kind, left, right, condition, alias: None }));
        }
        Ok(left)
    }

    fn join_kind(&mut self) -> JoinKind {
        let outer =
            [("left", JoinKind::Left), ("right", JoinKind::Right), ("full", JoinKind::Full)];
        let kind = self.choose(&outer);
        self.eat(if kind.is_some() { "outer" } else { "inner" });
        kind.unwrap_or(JoinKind::Inner)
    }

    fn join_condition(&mut self) -> Result<JoinCondition> {
        if self.expect_any(&["on", "using"])? == "on" {
            return self.expression().map(JoinCondition::On);
        }
        let columns = self.parenthesized_list(Self::identifier)?;
        let alias = self.eat_as().then(|| self.identifier()).transpose()?;
        Ok(JoinCondition::Using { columns, alias })
    }

    fn join_operand(&mut self) -> Result<FromItem> {
        if self.at_stage() {
            let (path, options) = (self.stage_path()?, self.scan_options()?);
            return Ok(FromItem::Stage { path, options, alias: self.alias()? });
        }
        let is_lateral = self.eat("lateral");
        if *self.peek() == Token::LParen {
            if !is_lateral && !self.starts_query(1) {
                return self.nested_item();
            }
            let query = self.subquery()?;
            return Ok(FromItem::Subquery { query, is_lateral, alias: self.alias()? });
        }
        let calls = if *self.peek_at(2) == Token::LParen && self.eat("rows from") {
            self.parenthesized_list(Self::table_call)?
        } else if let Some(call) = self.special_call()? {
            vec![call]
        } else if is_lateral || self.at_call() {
            vec![self.table_call()?]
        } else {
            let (is_only, name, alias) = (self.at("only"), self.table_name()?, self.alias()?);
            self.refuse(&["tablesample"])?;
            return Ok(FromItem::Relation { name, is_only, alias });
        };
        let has_ordinality = self.eat("with ordinality");
        Ok(FromItem::Functions { calls, has_ordinality, alias: self.alias()? })
    }

    /// Parentheses around a join, or around a query that starts with another parenthesis.
    fn nested_item(&mut self) -> Result<FromItem> {
        self.advance();
        let mut item = self.descend(Nesting::Query, 1, |reader| match reader.joins()? {
            FromItem::Subquery { query, is_lateral: false, alias: None } => {
                reader.deepen(Nesting::Query, QUERY_LEVELS - 1)?;
                let query = reader.rest_of_query(query)?;
                Ok(FromItem::Subquery { query, is_lateral: false, alias: None })
            }
            join @ FromItem::Join(_) => Ok(join),
            FromItem::Relation { .. }
            | FromItem::Subquery { .. }
            | FromItem::Functions { .. }
            | FromItem::Stage { .. } => Err(reader.unexpected()),
        })?;
        self.expect_token(&Token::RParen)?;
        let alias = match &mut item {
            FromItem::Join(join) => &mut join.alias,
            FromItem::Relation { alias, .. }
            | FromItem::Subquery { alias, .. }
            | FromItem::Stage { alias, .. }
            | FromItem::Functions { alias, .. } => alias,
        };
        if alias.is_none() {
            *alias = self.alias()?;
        }
        Ok(item)
    }

    /// A call without what aggregates and window functions add.
    fn table_call(&mut self) -> Result<Expr> {
        let mut call = match self.special_call()? {
            Some(call) => return Ok(call),
            None if self.at_call() => self.application()?,
            None => return Err(self.name().err().unwrap_or_else(|| self.unexpected())),
        };
        if *self.peek_at(1) == Token::LParen && self.eat("as") {
            call.columns = self.parenthesized_list(|reader| {
                reader.attribute().map(|(name, ty)| (name, Some(ty)))
            })?;
        }
        Ok(Expr::Call(call))
    }

    fn alias(&mut self) -> Result<Option<Alias>> {
        (self.at_identifier() || self.eat_as()).then(|| self.name_and_columns()).transpose()
    }

    pub(super) fn name_and_columns(&mut self) -> Result<Alias> {
        Ok(Alias { name: self.identifier()?, columns: self.optional_list(Self::maybe_typed)? })
    }

    /// A column in a list, whose type may be left out.
    pub(super) fn maybe_typed(&mut self) -> Result<(Ident, Option<TypeName>)> {
        let name = self.identifier()?;
        let has_type = matches!(self.peek(), Token::Word(_));
        Ok((name, has_type.then(|| self.type_name()).transpose()?))
    }

    /// Takes the `AS` before an alias. It leaves that of `AS OF time`, though `of` can be an alias too.
    pub(super) fn eat_as(&mut self) -> bool {
        let leads_time = || match self.peek_at(2) {
            Token::Comma | Token::RParen | Token::SemiColon | Token::EOF => false,
            Token::LParen => {
                !self.is_identifier(3) || !matches!(self.peek_at(4), Token::Comma | Token::RParen)
            }
            Token::Word(_) if !self.is_identifier(2) => {
                let word = self.word_at(2);
                matches!(word, "case" | "cast" | "null") || is_value_function(word)
            }
            _ => true,
        };
        !(self.at("as of") && !self.is_in_subquery() && leads_time()) && self.eat("as")
    }
}
