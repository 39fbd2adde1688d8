//! Expressions: what operators apply to.

use freshet_repr::{Result, bail};
use sqlparser::tokenizer::Token;

use super::Reader;
use super::call::call;
use super::depth::{Nesting, QUERY_LEVELS};
use crate::tree::{Case, Constant, Expr, ObjectName, Query, Selector, Span, Subscript, TypeName};

pub(super) fn string(text: String, span: Span) -> Expr {
    Expr::Constant(Constant::String(text), span.position())
}

pub(super) fn number(value: i64, span: Span) -> Expr {
    Expr::Constant(Constant::Number(value.to_string()), span.position())
}

pub(super) fn cast(operand: Expr, ty: TypeName) -> Expr {
    Expr::Cast(Box::new(operand), Box::new(ty))
}

pub(super) enum Parenthesized {
    Query(Box<Query>),
    List(Vec<Expr>),
}

impl Reader {
    pub(super) fn operand(&mut self) -> Result<Expr> {
        if let Some(secret) = self.secret()? {
            return Ok(secret);
        }
        let position = self.position();
        let constant = match self.peek() {
            Token::Number(digits, _) => Constant::Number(digits.clone()),
            Token::EscapedStringLiteral(text) => Constant::String(text.clone()),
            // A bit string of either base, behind its letter.
            Token::HexStringLiteral(digits) => {
                let (digits, span) = (digits.clone(), self.span());
                self.advance();
                return Ok(cast(
                    string(digits, span),
                    TypeName {
                        name: crate::tree::Ident::with_span(span, "bit").into(),
                        ..TypeName::default()
                    },
                ));
            }
            Token::Placeholder(name) => {
                let parameter = Expr::Parameter(name.clone(), position);
                self.advance();
                return self.indirection(parameter);
            }
            Token::LParen => return self.in_parentheses(),
            _ => match self.word() {
                "null" => Constant::Null,
                "true" => Constant::Boolean(true),
                "false" => Constant::Boolean(false),
                _ => return self.worded(),
            },
        };
        self.advance();
        Ok(Expr::Constant(constant, position))
    }

    /// Parentheses around a query, or around what `list` reads.
    ///
    /// `((SELECT 1) + 1)` and `((SELECT 1) UNION SELECT 2)` differ only after the inner query. So that
    /// is read as an expression, and if no operator has taken it, the outer query goes on from it.
    pub(super) fn query_or(
        &mut self,
        list: impl FnOnce(&mut Self) -> Result<Vec<Expr>>,
    ) -> Result<Parenthesized> {
        if *self.peek() == Token::LParen && self.starts_query(1) {
            return self.subquery().map(Parenthesized::Query);
        }
        let position = self.position();
        self.expect_token(&Token::LParen)?;
        let inside = self.descend(Nesting::Query, 0, |reader| {
            let mut items = list(reader)?;
            if matches!(items[..], [Expr::Subquery(_)])
                && let Some(Expr::Subquery(first)) = items.pop()
            {
                reader.deepen(Nesting::Query, QUERY_LEVELS)?;
                let mut query = reader.rest_of_query(first)?;
                query.position = position;
                return Ok(Parenthesized::Query(query));
            }
            Ok(Parenthesized::List(items))
        })?;
        self.expect_token(&Token::RParen).map(|()| inside)
    }

    fn in_parentheses(&mut self) -> Result<Expr> {
        match self.query_or(|reader| reader.list(Self::expression))? {
            Parenthesized::Query(query) => self.indirection(Expr::Subquery(query)),
            Parenthesized::List(mut only) if only.len() == 1 => self.indirection(only.remove(0)),
            Parenthesized::List(fields) => self.row(fields),
        }
    }

    fn row(&mut self, mut fields: Vec<Expr>) -> Result<Expr> {
        let span = self.span();
        if !self.eat("overlaps") {
            return Ok(Expr::Row(fields));
        }
        self.eat("row");
        let other = self.parenthesized_list(Self::expression)?;
        for (side, count) in [("left", fields.len()), ("right", other.len())] {
            if count != 2 {
                bail!(
                    SYNTAX_ERROR,
                    "wrong number of parameters on {side} side of OVERLAPS expression"
                );
            }
        }
        fields.extend(other);
        Ok(call("overlaps", span, fields))
    }

    fn indirection(&mut self, root: Expr) -> Result<Expr> {
        let selectors = self.selectors()?;
        Ok(if selectors.is_empty() { root } else { Expr::Indirection(Box::new(root), selectors) })
    }

    /// Fields and subscripts.
    pub(super) fn selectors(&mut self) -> Result<Vec<Selector>> {
        let mut selectors = Vec::new();
        loop {
            if self.eat_token(&Token::LBracket) {
                let subscript = self.subscript()?;
                match selectors.last_mut() {
                    Some(Selector::Subscripts(earlier)) => earlier.push(subscript),
                    _ => selectors.push(Selector::Subscripts(vec![subscript])),
                }
            } else if !self.eat_token(&Token::Period) {
                break;
            } else if self.eat_token(&Token::Mul) {
                selectors.push(Selector::AllFields);
                break;
            } else {
                selectors.push(Selector::Field(self.label()?));
            }
            self.deepen(Nesting::Expression, 1)?;
        }
        Ok(selectors)
    }

    fn subscript(&mut self) -> Result<Subscript> {
        let bound = |reader: &mut Self| match reader.peek() {
            Token::Colon | Token::RBracket => Ok(None),
            _ => reader.expression().map(Some),
        };
        let subscript = match (bound(self)?, self.eat_token(&Token::Colon)) {
            (lower, true) => Subscript::Slice(lower, bound(self)?),
            (Some(index), false) => Subscript::Index(index),
            (None, false) => return Err(self.unexpected()),
        };
        self.expect_token(&Token::RBracket).map(|()| subscript)
    }

    /// Whatever starts with a word.
    fn worded(&mut self) -> Result<Expr> {
        let position = self.position();
        let subquery = |reader: &mut Self| {
            reader.advance();
            let mut query = reader.subquery()?;
            query.position = position;
            Ok(query)
        };
        match (self.word(), *self.peek_at(1) == Token::LParen) {
            ("default", _) => self.expect("default").map(|()| Expr::Default(position)),
            ("case", _) => self.case(),
            ("array", true) => subquery(self).map(Expr::ArraySubquery),
            ("array", false) => self.behind("array", Self::array),
            ("exists", true) => subquery(self).map(Expr::Exists),
            ("row", true) => {
                self.advance();
                let fields = self.parenthesized_list_or_empty(Self::expression)?;
                self.row(fields)
            }
            _ => match self.special_call()? {
                Some(call) => Ok(call),
                None if self.at_typed_literal() => self.typed_literal(),
                None if self.at_call() => match self.call()? {
                    call if *self.peek() == Token::LBracket => self.indirection(call),
                    call => Ok(call),
                },
                None => self.column(),
            },
        }
    }

    fn column(&mut self) -> Result<Expr> {
        if self.at_function_name() && !self.at_identifier() {
            // It could have been a call up to here.
            self.advance();
            return Err(self.unexpected());
        }
        let position = self.position();
        let mut parts = vec![self.identifier()?];
        while self.eat_token(&Token::Period) {
            if self.eat_token(&Token::Mul) {
                return Ok(Expr::Star(ObjectName(parts), position));
            }
            parts.push(self.label()?);
        }
        self.indirection(Expr::Column(ObjectName(parts)))
    }

    fn array(&mut self) -> Result<Expr> {
        self.expect_token(&Token::LBracket)?;
        let inner = |reader: &mut Self| reader.descend(Nesting::Expression, 1, Self::array);
        let items = match self.peek() {
            Token::RBracket => Vec::new(),
            Token::LBracket => self.list(inner)?,
            _ => self.list(Self::expression)?,
        };
        self.expect_token(&Token::RBracket).map(|()| Expr::Array(items))
    }

    fn case(&mut self) -> Result<Expr> {
        let position = self.position();
        self.advance();
        let operand = (!self.at("when")).then(|| self.expression()).transpose()?;
        let mut branches = Vec::new();
        while branches.is_empty() || self.at("when") {
            let condition = self.behind("when", Self::expression)?;
            branches.push((condition, self.behind("then", Self::expression)?));
        }
        let otherwise = self.after("else", Self::expression)?;
        self.expect("end")?;
        Ok(Expr::Case(Box::new(Case { position, operand, branches, otherwise })))
    }
}
