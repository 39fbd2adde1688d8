//! Expressions: what operators apply to.

use freshet_repr::Result;
use sqlparser::ast::helpers::attached_token::AttachedToken;
use sqlparser::ast::{
    AccessExpr, Array, CaseWhen, CastKind, DataType, Expr, FunctionArguments, Ident, ObjectName,
    Subscript, Value,
};
use sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use super::calls::{call, function};
use super::keywords::Reservation;
use super::marks::DEFAULT;
use super::reader::{Reader, reservation_of, word_of};
use super::types::named_type;

pub(super) fn string_literal(text: String, span: Span) -> Expr {
    Expr::Value(Value::SingleQuotedString(text).with_span(span))
}

pub(super) fn cast(operand: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(operand), data_type, format: None }
}

impl Reader<'_, '_> {
    /// An expression that `sqlparser` asks for, in the middle of some clause.
    pub(super) fn clause_expression(&mut self) -> Result<Expr> {
        let index = self.parser.index();
        let behind = |count| word_of(&self.parser.token_at(index.wrapping_sub(count)).token);
        let is_group_item = (behind(1) == "by" && behind(2) == "group")
            || self.dialect.next_group_item.get() == Some(index);
        let expression = if is_group_item { self.group_item()? } else { self.expression()? };
        match self.peek() {
            // `sqlparser` would read on.
            Token::Period | Token::LBracket | Token::LParen => return Err(self.unexpected()),
            Token::Comma if is_group_item => {
                self.dialect.next_group_item.set(Some(self.parser.index() + 1));
            }
            _ => {}
        }
        Ok(expression)
    }

    fn group_item(&mut self) -> Result<Expr> {
        let kind = match (self.word(), self.peek_at(1)) {
            ("cube", Token::LParen) => Expr::Cube,
            ("rollup", Token::LParen) => Expr::Rollup,
            _ if self.at("grouping sets") => {
                self.eat("grouping sets");
                return self.sets(Expr::GroupingSets, Self::group_item);
            }
            (_, Token::RParen) if *self.peek() == Token::LParen => {
                self.parenthesized(|_| Ok(()))?;
                return Ok(Expr::Tuple(Vec::new()));
            }
            _ => return self.expression(),
        };
        self.advance();
        self.sets(kind, Self::expression)
    }

    fn sets(
        &mut self,
        kind: fn(Vec<Vec<Expr>>) -> Expr,
        item: fn(&mut Self) -> Result<Expr>,
    ) -> Result<Expr> {
        let items = self.descend(|reader| reader.parenthesized_list(item))?;
        let set = |item| match item {
            Expr::Tuple(members) => members,
            member => vec![member],
        };
        Ok(kind(items.into_iter().map(set).collect()))
    }

    pub(super) fn operand(&mut self) -> Result<Expr> {
        let span = self.span();
        let value = match self.peek() {
            Token::Number(digits, _) => Value::Number(digits.clone(), false),
            Token::EscapedStringLiteral(text) => Value::SingleQuotedString(text.clone()),
            Token::Placeholder(name) => {
                let parameter = Expr::Value(Value::Placeholder(name.clone()).with_span(span));
                self.advance();
                return self.indirection(parameter);
            }
            Token::LParen => return self.in_parentheses(),
            _ => match self.word() {
                "null" => Value::Null,
                "true" => Value::Boolean(true),
                "false" => Value::Boolean(false),
                _ => return self.worded(),
            },
        };
        self.advance();
        Ok(Expr::Value(value.with_span(span)))
    }

    /// As in PostgreSQL, parentheses leave no trace in the tree.
    fn in_parentheses(&mut self) -> Result<Expr> {
        let inner = if self.at_subquery() {
            Expr::Subquery(self.subquery()?)
        } else {
            let mut items = self.parenthesized_list(Self::expression)?;
            if items.len() > 1 {
                return self.row(items);
            }
            items.remove(0)
        };
        self.indirection(inner)
    }

    fn row(&mut self, mut fields: Vec<Expr>) -> Result<Expr> {
        let span = self.span();
        if !self.eat("overlaps") {
            return Ok(Expr::Tuple(fields));
        }
        self.eat("row");
        let other = self.parenthesized_list(Self::expression)?;
        for (side, count) in [("left", fields.len()), ("right", other.len())] {
            if count != 2 {
                freshet_repr::bail!(
                    SYNTAX_ERROR,
                    "wrong number of parameters on {side} side of OVERLAPS expression"
                );
            }
        }
        fields.extend(other);
        Ok(call("overlaps", span, fields))
    }

    /// Fields and subscripts.
    fn indirection(&mut self, root: Expr) -> Result<Expr> {
        let mut access_chain = Vec::new();
        loop {
            if self.eat_token(&Token::LBracket) {
                access_chain.push(AccessExpr::Subscript(self.subscript()?));
            } else if !self.eat_token(&Token::Period) {
                break;
            } else if let Some(star) = self.star() {
                access_chain.push(AccessExpr::Dot(Expr::Wildcard(star)));
                break;
            } else {
                access_chain.push(AccessExpr::Dot(Expr::Identifier(self.label()?)));
            }
            self.deepen()?;
        }
        if access_chain.is_empty() {
            return Ok(root);
        }
        Ok(Expr::CompoundFieldAccess { root: Box::new(root), access_chain })
    }

    fn star(&mut self) -> Option<AttachedToken> {
        let star = TokenWithSpan::new(Token::Mul, self.span());
        self.eat_token(&Token::Mul).then_some(AttachedToken(star))
    }

    fn subscript(&mut self) -> Result<Subscript> {
        let bound = |reader: &mut Self| match reader.peek() {
            Token::Colon | Token::RBracket => Ok(None),
            _ => reader.expression().map(Some),
        };
        let subscript = match (bound(self)?, self.eat_token(&Token::Colon)) {
            (lower_bound, true) => {
                Subscript::Slice { lower_bound, upper_bound: bound(self)?, stride: None }
            }
            (Some(index), false) => Subscript::Index { index },
            (None, false) => return Err(self.unexpected()),
        };
        self.expect_token(&Token::RBracket)?;
        Ok(subscript)
    }

    /// Whatever starts with a word.
    fn worded(&mut self) -> Result<Expr> {
        let span = self.span();
        let is_call = *self.peek_at(1) == Token::LParen;
        match self.word() {
            "default" => {
                self.advance();
                Ok(Expr::Identifier(Ident::with_span(span, DEFAULT)))
            }
            "case" => self.case(),
            "cast" => {
                self.advance();
                self.parenthesized(|reader| {
                    let operand = reader.expression()?;
                    reader.expect("as")?;
                    Ok(cast(operand, reader.data_type()?))
                })
            }
            "array" => {
                let name = self.label()?;
                if is_call {
                    let query = FunctionArguments::Subquery(self.subquery()?);
                    return Ok(Expr::Function(function(name.into(), query)));
                }
                self.array()
            }
            "exists" if is_call => {
                self.advance();
                Ok(Expr::Exists { subquery: self.subquery()?, negated: false })
            }
            "row" if is_call => {
                self.advance();
                let fields = self.parenthesized_list_or_empty(Self::expression)?;
                self.row(fields)
            }
            _ => match self.special_call()? {
                Some(call) => Ok(call),
                None => self.named(is_call),
            },
        }
    }

    /// A column, a call, or a literal after the name of its type.
    fn named(&mut self, is_call: bool) -> Result<Expr> {
        let first = match reservation_of(self.peek()) {
            Reservation::FunctionOnly => {
                let name = self.label()?;
                if is_call { name } else { return Err(self.unexpected()) }
            }
            _ => self.identifier()?,
        };
        if !matches!(self.peek(), Token::Period | Token::LParen | Token::EscapedStringLiteral(_)) {
            return self.indirection(Expr::Identifier(first));
        }
        let mut parts = vec![first];
        while self.eat_token(&Token::Period) {
            if let Some(star) = self.star() {
                return Ok(Expr::QualifiedWildcard(parts.into(), star));
            }
            parts.push(self.label()?);
        }
        if self.at_string() || self.at_modifiers_and_string() {
            self.typed_literal(parts)
        } else if *self.peek() == Token::LParen {
            self.call(parts.into())
        } else {
            self.indirection(Expr::CompoundIdentifier(parts))
        }
    }

    fn at_modifiers_and_string(&self) -> bool {
        let is_modifier = |ahead: &usize| {
            matches!(self.peek_at(*ahead), Token::Number(..) | Token::Comma | Token::Minus)
        };
        *self.peek() == Token::LParen && {
            let end = 1 + (1..).take_while(is_modifier).count();
            matches!(
                (self.peek_at(end), self.peek_at(end + 1)),
                (Token::RParen, Token::EscapedStringLiteral(_))
            )
        }
    }

    fn typed_literal(&mut self, mut name: Vec<Ident>) -> Result<Expr> {
        let modifiers = self.type_modifiers()?;
        let span = self.span();
        let text = string_literal(self.string()?, span);
        if let ([Ident { value, quote_style: None, .. }], true) = (&mut *name, modifiers.is_empty())
        {
            match &**value {
                "interval" => return Ok(cast(text, self.interval_type(name.into())?)),
                // Only here does `char` have no length.
                "char" | "character" | "nchar" => "bpchar".clone_into(value),
                _ => {}
            }
        }
        Ok(cast(text, named_type(ObjectName::from(name), modifiers)))
    }

    fn array(&mut self) -> Result<Expr> {
        self.expect_token(&Token::LBracket)?;
        let elem = match self.peek() {
            Token::RBracket => Vec::new(),
            Token::LBracket => self.list(|reader| reader.descend(Self::array))?,
            _ => self.list(Self::expression)?,
        };
        self.expect_token(&Token::RBracket)?;
        Ok(Expr::Array(Array { elem, named: true }))
    }

    fn case(&mut self) -> Result<Expr> {
        let case_token = AttachedToken(self.parser.next_token());
        let operand = if self.at("when") { None } else { Some(Box::new(self.expression()?)) };
        let mut conditions = Vec::new();
        while conditions.is_empty() || self.at("when") {
            self.expect("when")?;
            let condition = self.expression()?;
            self.expect("then")?;
            conditions.push(CaseWhen { condition, result: self.expression()? });
        }
        let else_result = self.after("else", Self::expression)?.map(Box::new);
        let end_token = AttachedToken(self.parser.peek_token());
        self.expect("end")?;
        Ok(Expr::Case { case_token, end_token, operand, conditions, else_result })
    }
}
