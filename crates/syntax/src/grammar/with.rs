//! `WITH`. Its items may write only if it leads a statement.

use std::sync::Arc;

use freshet_plan::logical::RecursionLimit;
use freshet_repr::{Error, Result};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::depth::{Nesting, QUERY_LEVELS};
use crate::tree::{
    Alias, Constant, Cte, Cycle, Expr, Recursion, Search, Syntax, Traversal, With, WithItem,
    WithWrites,
};

/// The items, each with the statement in its parentheses, and whether it says `MATERIALIZED`.
type Items = Vec<Item>;
type Item = (Alias, Syntax, Traversal, Option<bool>);

fn into_with(recursion: Recursion, items: Items) -> Result<With> {
    let cte = |(alias, statement, traversal, is_materialized): Item| {
        let Syntax::Select { query, .. } = statement else {
            let feature = "a data-modifying statement in a WITH that does not lead its statement";
            return Err(alias.name.position().mark(Error::unsupported(feature)));
        };
        Ok(Arc::new(Cte { alias, query, traversal, is_materialized }))
    };
    Ok(With { recursion, items: items.into_iter().map(cte).collect::<Result<_>>()? })
}

impl Reader {
    /// The `WITH` of a query within a statement, if one is next.
    pub(super) fn with_of_queries(&mut self) -> Result<Option<With>> {
        let with = self.after("with", Self::with_items)?;
        with.map(|(recursion, items)| into_with(recursion, items)).transpose()
    }

    /// A query, `INSERT`, `UPDATE` or `DELETE`, with the `WITH` that may lead it.
    pub(super) fn led_by_with(&mut self) -> Result<Syntax> {
        let position = self.position();
        let Some((recursion, items)) = self.after("with", Self::with_items)? else {
            return self.after_with(None, position);
        };
        let reads = |statement: &Syntax| matches!(statement, Syntax::Select { .. });
        if items.iter().all(|(_, statement, ..)| reads(statement)) {
            return self.after_with(Some(into_with(recursion, items)?), position);
        }
        if let Recursion::Mutual(_) = recursion {
            let feature = "a data-modifying statement in WITH MUTUALLY RECURSIVE";
            return Err(Error::unsupported(feature));
        }
        let item = |item: Item| match item {
            (_, Syntax::Select { .. }, ..) => into_with(recursion, vec![item]).map(WithItem::Query),
            (_, Syntax::Merge(_), ..) => Err(Error::unsupported("MERGE in a WITH query")),
            (alias, statement, ..) => Ok(WithItem::Write(alias, statement)),
        };
        let items = items.into_iter().map(item).collect::<Result<_>>()?;
        Ok(Syntax::With(Box::new(WithWrites { items, body: self.after_with(None, position)? })))
    }

    fn with_items(&mut self) -> Result<(Recursion, Items)> {
        // An item may be called `recursive`.
        let recursion = if self.eat("mutually recursive") {
            Recursion::Mutual(self.recursion_limit()?)
        } else if self.is_identifier(1) && self.eat("recursive") {
            Recursion::Recursive
        } else {
            Recursion::None
        };
        Ok((recursion, self.list(Self::with_item)?))
    }

    fn with_item(&mut self) -> Result<Item> {
        let alias = self.name_and_columns()?;
        self.expect("as")?;
        let is_materialized =
            self.eat_any(&["materialized", "not materialized"]).map(|it| it == "materialized");
        let statement = self.descend(Nesting::Query, QUERY_LEVELS, |reader| {
            reader.parenthesized(Self::led_by_with)
        })?;
        self.deepen(Nesting::Query, 1)?;
        let (search, cycle) =
            (self.after("search", Self::search)?, self.after("cycle", Self::cycle)?);
        if (search.is_some() || cycle.is_some()) && !matches!(statement, Syntax::Select { .. }) {
            fail!(alias.name.position(), SYNTAX_ERROR, "WITH query is not recursive");
        }
        Ok((alias, statement, Traversal { search, cycle }, is_materialized))
    }

    fn search(&mut self) -> Result<Search> {
        let is_depth_first = self.either("depth first by", "breadth first by")?;
        Ok(Search {
            is_depth_first,
            by: self.list(Self::identifier)?,
            sequence: self.behind("set", Self::identifier)?,
        })
    }

    fn cycle(&mut self) -> Result<Cycle> {
        let (by, mark) = (self.list(Self::identifier)?, self.behind("set", Self::identifier)?);
        let values = match self.after("to", Self::operand)? {
            Some(value) => [value, self.behind("default", Self::operand)?],
            None => [true, false].map(|it| Expr::Constant(Constant::Boolean(it), mark.position())),
        };
        Ok(Cycle { by, mark, values, path: self.behind("using", Self::identifier)? })
    }

    /// `([RETURN AT | ERROR AT] RECURSION LIMIT [=] n)`, if it is next.
    pub(super) fn recursion_limit(&mut self) -> Result<Option<RecursionLimit>> {
        if !self.eat_token(&Token::LParen) {
            return Ok(None);
        }
        let kind = match self.eat_any(&["return at", "error at"]) {
            Some("return at") => RecursionLimit::ReturnAt,
            _ => RecursionLimit::ErrorAt,
        };
        self.expect("recursion limit")?;
        self.eat_token(&Token::Eq);
        let Token::Number(digits, _) = self.peek() else { return Err(self.unexpected()) };
        let Ok(rounds @ 1..) = digits.parse::<i64>() else {
            fail!(
                self.position(),
                INVALID_PARAMETER_VALUE,
                "RECURSION LIMIT must be a positive bigint"
            );
        };
        self.advance();
        self.expect_token(&Token::RParen).map(|()| Some(kind(rounds.unsigned_abs())))
    }
}
