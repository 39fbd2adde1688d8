//! `WITH`. Its items may write only if it leads a statement.

use std::sync::Arc;

use freshet_plan::logical::RecursionLimit;
use freshet_repr::{Error, Result};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::depth::{Nesting, QUERY_LEVELS};
use crate::tree::{Alias, Cte, Recursion, Syntax, With, WithItem, WithWrites};

/// The items, each with the statement in its parentheses.
type Items = Vec<(Alias, Syntax)>;

fn into_with(recursion: Recursion, items: Items) -> Result<With> {
    let cte = |(alias, statement): (Alias, Syntax)| {
        let Syntax::Select { query, .. } = statement else {
            let feature = "a data-modifying statement in a WITH that does not lead its statement";
            return Err(alias.name.position().mark(Error::unsupported(feature)));
        };
        Ok(Arc::new(Cte { alias, query }))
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
        if items.iter().all(|(_, statement)| reads(statement)) {
            return self.after_with(Some(into_with(recursion, items)?), position);
        }
        if let Recursion::Mutual(_) = recursion {
            let feature = "a data-modifying statement in WITH MUTUALLY RECURSIVE";
            return Err(Error::unsupported(feature));
        }
        let item = |(alias, statement)| match reads(&statement) {
            true => into_with(recursion, vec![(alias, statement)]).map(WithItem::Query),
            false => Ok(WithItem::Write(alias, statement)),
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

    fn with_item(&mut self) -> Result<(Alias, Syntax)> {
        let alias = self.name_and_columns()?;
        self.expect("as")?;
        self.eat_any(&["materialized", "not materialized"]);
        let statement = self.descend(Nesting::Query, QUERY_LEVELS, |reader| {
            reader.parenthesized(Self::led_by_with)
        })?;
        self.deepen(Nesting::Query, 1)?;
        if let word @ ("search" | "cycle") = self.word() {
            let clause = word.to_ascii_uppercase();
            return Err(self.unsupported(format_args!("{clause} in a recursive query")));
        }
        Ok((alias, statement))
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
