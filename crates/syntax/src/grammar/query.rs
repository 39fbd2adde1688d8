//! A query as a whole: set operations, and the clauses after them.
//!
//! In `a UNION b INTERSECT c LIMIT 1`, the intersection binds tighter, and the limit goes to the union.

use freshet_repr::{Result, error};
use sqlparser::ast::{self, SetQuantifier};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::depth::{Nesting, QUERY_LEVELS};
use super::operand::number;
use crate::tree::{
    Direction, Limit, LockStrength, LockWait, Position, Query, QueryBody, RowLock, SetOperation,
    SetOperator, SortBy, With,
};

fn query_of(body: QueryBody, position: Position) -> Box<Query> {
    let (with, order_by, offset, limit, locks) = Default::default();
    Box::new(Query { position, with, body, order_by, offset, limit, locks })
}

/// Fails if a query has a clause both within its parentheses and after them.
fn check_once(is_repeated: bool, clause: &str, position: Position) -> Result<()> {
    if is_repeated {
        fail!(position, SYNTAX_ERROR, "multiple {clause} clauses not allowed");
    }
    Ok(())
}

impl Reader {
    /// Whether a query starts this far ahead, other than by a parenthesis.
    pub(super) fn starts_query(&self, ahead: usize) -> bool {
        match self.word_at(ahead) {
            "values" => *self.peek_at(ahead + 1) == Token::LParen,
            word => matches!(word, "select" | "table" | "with"),
        }
    }

    /// Where a list of names could be next too: whether a query in parentheses is.
    pub(super) fn at_subquery(&self) -> bool {
        *self.peek() == Token::LParen && (self.starts_query(1) || *self.peek_at(1) == Token::LParen)
    }

    pub(crate) fn query(&mut self) -> Result<Box<Query>> {
        let position = self.position();
        let with = self.with_of_queries()?;
        self.query_after(with, position)
    }

    /// The query that starts at `position`, once its `WITH` has been read.
    pub(super) fn query_after(
        &mut self,
        with: Option<With>,
        position: Position,
    ) -> Result<Box<Query>> {
        let first = self.set_operand()?;
        let mut query = self.rest_of_query(first)?;
        query.with.splice(..0, with);
        query.position = position;
        Ok(query)
    }

    /// A query in parentheses.
    pub(super) fn subquery(&mut self) -> Result<Box<Query>> {
        let position = self.position();
        let mut query =
            self.descend(Nesting::Query, QUERY_LEVELS, |reader| reader.parenthesized(Self::query))?;
        query.position = position;
        Ok(query)
    }

    fn set_operand(&mut self) -> Result<Box<Query>> {
        let position = self.position();
        let body = match self.word() {
            "select" | "table" => QueryBody::Select(self.select()?),
            "values" => {
                self.advance();
                QueryBody::Values(self.list(|reader| reader.parenthesized_list(Self::expression))?)
            }
            _ => return self.subquery(),
        };
        Ok(query_of(body, position))
    }

    /// Reads on from the first operand of a query.
    pub(super) fn rest_of_query(&mut self, first: Box<Query>) -> Result<Box<Query>> {
        let mut query = self.set_operations(first, |_| true)?;
        let (position, order_by) = (self.position(), self.order_by()?);
        check_once(!order_by.is_empty() && !query.order_by.is_empty(), "ORDER BY", position)?;
        query.order_by.extend(order_by);
        let locks_first = self.at("for");
        self.row_locks(&mut query.locks)?;
        let limit_first = self.limit(&mut query)?;
        let position = self.position();
        if let Some(offset) = self.after("offset", Self::expression)? {
            self.eat_any(&["row", "rows"]);
            check_once(query.offset.replace(offset).is_some(), "OFFSET", position)?;
        }
        if !limit_first {
            self.limit(&mut query)?;
        }
        if !locks_first {
            self.row_locks(&mut query.locks)?;
        }
        Ok(query)
    }

    /// Applies to `left` the operators that follow, as long as they are `wanted`.
    fn set_operations(
        &mut self,
        mut left: Box<Query>,
        wanted: fn(SetOperator) -> bool,
    ) -> Result<Box<Query>> {
        while matches!(self.word(), "union" | "intersect" | "except") {
            let written = self.parser.parse_set_operator(&self.peek().clone());
            let operator = match written {
                Some(ast::SetOperator::Union) => SetOperator::Union,
                Some(ast::SetOperator::Intersect) => SetOperator::Intersect,
                Some(ast::SetOperator::Except) => SetOperator::Except,
                Some(ast::SetOperator::Minus) | None => break,
            };
            if !wanted(operator) {
                break;
            }
            self.advance();
            let all = self.parser.parse_set_quantifier(&written) == SetQuantifier::All;
            let right = self.descend(Nesting::Query, 0, |reader| {
                let first = reader.set_operand()?;
                match operator {
                    SetOperator::Intersect => Ok(first),
                    SetOperator::Union | SetOperator::Except => {
                        reader.set_operations(first, |next| next == SetOperator::Intersect)
                    }
                }
            })?;
            self.deepen(Nesting::Query, 1)?;
            let position = left.position;
            let operation = SetOperation { operator, all, left, right };
            left = query_of(QueryBody::SetOperation(operation), position);
        }
        Ok(left)
    }

    /// Empty if the clause is not next.
    pub(super) fn order_by(&mut self) -> Result<Vec<SortBy>> {
        self.list_by("order", Self::sort_by)
    }

    pub(crate) fn sort_keys(&mut self) -> Result<Vec<SortBy>> {
        self.list(Self::sort_by)
    }

    pub(super) fn sort_by(&mut self) -> Result<SortBy> {
        let value = self.expression()?;
        let direction = match self.parser.parse_asc_desc() {
            None if self.eat("using") => Direction::Using(self.operator()?),
            None | Some(true) => Direction::Ascending,
            Some(false) => Direction::Descending,
        };
        let nulls = self.eat_any(&["nulls first", "nulls last"]);
        Ok(SortBy { value, direction, nulls_first: nulls.map(|words| words == "nulls first") })
    }

    /// Reads `LIMIT` or `FETCH FIRST`, and says whether one was next.
    fn limit(&mut self, query: &mut Query) -> Result<bool> {
        let position = self.position();
        let limit = match self.eat_any(&["limit all", "limit", "fetch"]) {
            None => return Ok(false),
            Some("limit all") => return Ok(true),
            Some("limit") => Limit { count: self.expression()?, with_ties: false },
            Some(_) => self.fetch_first()?,
        };
        if *self.peek() == Token::Comma {
            let error = error!(SYNTAX_ERROR, "LIMIT #,# syntax is not supported");
            return Err(position.mark(error.with_hint("Use separate LIMIT and OFFSET clauses.")));
        }
        check_once(query.limit.replace(limit).is_some(), "LIMIT", position).map(|()| true)
    }

    fn fetch_first(&mut self) -> Result<Limit> {
        self.expect_any(&["first", "next"])?;
        let count = match (self.word(), self.word_at(1)) {
            ("row" | "rows", "only" | "with") => number(1, self.span()),
            _ => self.expression()?,
        };
        self.expect_any(&["row", "rows"])?;
        Ok(Limit { count, with_ties: !self.either("only", "with ties")? })
    }

    fn row_locks(&mut self, locks: &mut Vec<RowLock>) -> Result<()> {
        if self.eat("for read only") {
            return Ok(());
        }
        while self.eat("for") {
            let strength =
                match self.expect_any(&["update", "no key update", "share", "key share"])? {
                    "update" => LockStrength::Update,
                    "no key update" => LockStrength::NoKeyUpdate,
                    "share" => LockStrength::Share,
                    _ => LockStrength::KeyShare,
                };
            let of = self.after("of", |reader| reader.list(Self::name))?.unwrap_or_default();
            let wait =
                self.choose(&[("nowait", LockWait::NoWait), ("skip locked", LockWait::SkipLocked)]);
            locks.push(RowLock { strength, of, wait: wait.unwrap_or(LockWait::Block) });
        }
        Ok(())
    }
}
