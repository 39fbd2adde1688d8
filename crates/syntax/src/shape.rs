//! Bounds how deep a statement's queries nest, and finds the parentheses that hold one.
//!
//! Chains count as depth, since set operations, joins and CTEs all become deep trees. Lists do not.

use std::collections::BTreeSet;

use freshet_repr::{Error, Result, error, stack};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::marks::locate;
use super::reader::{starts_query, word_of};

/// The limit for an expression, and again for the queries around it.
const MAX_DEPTH: usize = 2000;

/// It takes less than half of a full stack, even in a debug build.
pub(super) fn max_depth() -> usize {
    MAX_DEPTH.min(stack::scaled(2 * MAX_DEPTH))
}

/// A query becomes several nodes of a plan.
const QUERY_DEPTH: usize = 8;

pub(super) fn too_deep() -> Error {
    error!(STATEMENT_TOO_COMPLEX, "stack depth limit exceeded")
        .with_hint("The statement nests too deeply, or chains too many operators. Split it up.")
}

/// What lies between two parentheses, or the whole statement.
#[derive(Default)]
struct Group {
    /// The index of the opening parenthesis.
    start: usize,
    is_query: bool,
    in_from: bool,
    set_operations_and_ctes: usize,
    joins: usize,
    most_joins: usize,
    deepest_child: usize,
}

impl Group {
    fn depth(&self) -> usize {
        let own = if self.is_query { QUERY_DEPTH } else { 1 };
        own + self.set_operations_and_ctes + self.most_joins + self.deepest_child
    }

    fn count(&mut self, token: &Token, previous: &Token) {
        let word = word_of(token);
        match word {
            "union" | "intersect" | "except" => {
                self.set_operations_and_ctes += 1;
                self.joins = 0;
            }
            "from" if word_of(previous) != "distinct" => self.in_from = true,
            "using" => self.in_from = true,
            "select" | "values" | "where" | "group" | "order" | "returning" => self.in_from = false,
            _ if word == "join" || (self.in_from && *token == Token::Comma) => {
                self.joins += 1;
                self.most_joins = self.most_joins.max(self.joins);
            }
            _ => {}
        }
    }
}

/// Gives the positions of the parentheses around queries that start with another parenthesis.
pub(super) fn check(tokens: &[TokenWithSpan]) -> Result<BTreeSet<u64>> {
    let at = |index: usize| tokens.get(index).map_or(&Token::EOF, |token| &token.token);
    let mut nested_queries = BTreeSet::new();
    let mut outer = Vec::new();
    let mut group = Group::default();
    for (index, TokenWithSpan { token, span }) in tokens.iter().enumerate() {
        let previous = at(index.wrapping_sub(1));
        match token {
            Token::LParen => {
                let is_query = starts_query(at(index + 1), at(index + 2));
                if matches!(word_of(previous), "as" | "materialized") {
                    group.set_operations_and_ctes += 1;
                }
                let inner = Group { start: index, is_query, ..Group::default() };
                outer.push(std::mem::replace(&mut group, inner));
            }
            Token::RParen => {
                let Some(parent) = outer.pop() else { continue };
                let inner = std::mem::replace(&mut group, parent);
                group.deepest_child = group.deepest_child.max(inner.depth());
                let leads = !outer.is_empty() && inner.start == group.start + 1;
                if leads && inner.is_query && continues_query(at(index + 1)) {
                    group.is_query = true;
                    nested_queries.insert(tokens[group.start].span.start.column);
                }
            }
            _ => group.count(token, previous),
        }
        if outer.len() + group.depth() > max_depth() {
            return Err(locate(too_deep(), *span));
        }
    }
    Ok(nested_queries)
}

fn continues_query(token: &Token) -> bool {
    *token == Token::RParen
        || matches!(
            word_of(token),
            "union" | "intersect" | "except" | "order" | "limit" | "offset" | "fetch" | "for"
        )
}
