//! What `sqlparser` is told about PostgreSQL. It reads the clauses of a query, and hands every
//! expression back to [`Reader`].

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use freshet_repr::Error;
use sqlparser::ast::Expr;
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

use super::keywords::{Reservation, label_needs_as};
use super::reader::{Reader, reservation_of, word_of};

/// The dialect, with the state that one statement's expressions share.
#[derive(Debug, Default)]
pub(super) struct Postgres {
    /// Where a query in parentheses starts with another parenthesis.
    pub(super) nested_queries: BTreeSet<u64>,
    /// The error of an expression, on its way out through `sqlparser`.
    pub(super) error: RefCell<Option<Error>>,
    /// How many expressions enclose the one being read.
    pub(super) depth: Cell<usize>,
    /// The depth of the deepest leaf of the expression being read.
    pub(super) deepest: Cell<usize>,
    /// How many tokens the tree holds twice.
    pub(super) repeated_tokens: Cell<usize>,
    /// The index of the token that starts the next item of a `GROUP BY`.
    pub(super) next_group_item: Cell<Option<usize>>,
}

impl Dialect for Postgres {
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        Some(Reader { parser, dialect: self }.clause_expression().map_err(|error| {
            self.error.replace(Some(error));
            // The only error on which `sqlparser` does not go back to try another reading.
            ParserError::RecursionLimitExceeded
        }))
    }

    /// The "prefix" above is the whole expression.
    fn get_next_precedence(&self, _: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(0))
    }

    fn is_column_alias(&self, _: &Keyword, parser: &mut Parser) -> bool {
        !label_needs_as(word_of(&parser.get_current_token().token))
    }

    fn is_table_factor_alias(&self, _: bool, _: &Keyword, parser: &mut Parser) -> bool {
        reservation_of(&parser.get_current_token().token) == Reservation::Free
    }

    fn is_table_factor(&self, _: &Keyword, parser: &mut Parser) -> bool {
        match reservation_of(&parser.get_current_token().token) {
            Reservation::Free => true,
            Reservation::FunctionOnly => parser.peek_token_ref().token == Token::LParen,
            Reservation::Reserved => false,
        }
    }

    // These two serve `sqlparser`'s tokenizer, which is not used.
    fn is_identifier_start(&self, _: char) -> bool {
        false
    }

    fn is_identifier_part(&self, _: char) -> bool {
        false
    }

    fn supports_array_typedef_with_brackets(&self) -> bool {
        true
    }

    fn supports_cte_materialization(&self) -> bool {
        true
    }

    fn supports_empty_projections(&self) -> bool {
        true
    }

    fn supports_left_associative_joins_without_parens(&self) -> bool {
        false
    }

    fn supports_order_by_using_operator(&self) -> bool {
        true
    }

    fn supports_table_inheritance_markers(&self) -> bool {
        true
    }
}
